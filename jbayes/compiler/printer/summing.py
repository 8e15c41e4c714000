"""The lines that sum out a table of discrete unknowns, and draw them."""

from __future__ import annotations

from typing import Any

import numpy as np

from jbayes.compiler.chains import Chain
from jbayes.compiler.elimination import StateTable
from jbayes.compiler.printer.protocols import Prints
from jbayes.compiler.printer.source import ATOM, Code, quoted, unprintable
from jbayes.compiler.terms import filled

_MOST_CELLS = 200_000_000
"""States times entries. The program holds them all at once."""


def sum_out(show: Prints, table: StateTable, key: str) -> None:
    """Leaves each of the table's variables with a draw from its conditional distribution."""
    source, randoms = show.source, [latent.random for latent in table.latents]
    first, chain = table.latents[0], isinstance(table, Chain)
    if table.states ** (1 + chain) * sum(term.node.size for term in table.terms) > _MOST_CELLS:
        raise unprintable(f"a sum over so many states of `{first.random.name}`", first.random.span)
    names = [source.variables.get(r.name) or source.name(r.name) for r in randoms]
    function, nodes = source.name(f"log_terms_{names[0]}"), [term.node for term in table.terms]
    with show.function(function, names, nodes, randoms):
        for random, name in zip(randoms, names, strict=True):
            show.set(random, Code(name, ATOM, "int"))
        source.add(f"return [{', '.join([str(show(node)) for node in nodes])}]")
    site = quoted(source.sites.fresh(f"{first.random.name}_summed_out"))
    if not chain and table.widths == [1] and first.entries.all():
        assert first.states is not None
        own = table.groups[0].reshape(first.random.shape)
        groups = ", ".join(_groups(show, names[0], each) for each in (own, *table.terms.values()))
        states = f"jnp.arange({first.states[0]:.0f}, {first.states[-1] + 1:.0f})"
        source.add(f"{names[0]} = sum_out({site}, {function}, {states}, [{groups}], {key})")
    else:
        layout = source.thing(f"{names[0]}_layout", _layout(table))
        helper = "sum_out_chain" if chain else "sum_out_jointly"
        source.add(f"[{', '.join(names)}] = {helper}({site}, {function}, {layout}, {key})")
    for random, name in zip(randoms, names, strict=True):
        show.set(random, Code(name, ATOM, "int"))


def _groups(show: Prints, name: str, groups: np.ndarray) -> str:
    if not groups.ndim:
        return str(groups)
    if np.array_equal(groups, np.arange(len(groups))):
        return f"np.arange({len(groups)})"
    return show.source.array(f"{name}_read", groups, "int").text


def _layout(table: StateTable) -> dict[str, Any]:
    """What the helpers need to know of the table. A chain's groups are its steps, in order."""
    order = table.in_order if isinstance(table, Chain) else np.arange(table.count)
    order, states = np.append(order, -1), np.hstack(table.settings).astype(int)
    count = 1 + max(int(order[groups].max()) for groups in table.groups)
    used = np.zeros((states.shape[1], count), bool)
    layout: dict[str, Any] = {"states": states, "groups": [], "columns": [], "known": []}
    starts = np.cumsum([0, *table.widths])
    for latent, groups, slots, start in zip(
        table.latents, table.groups, table.slots, starts, strict=False
    ):
        used[start + slots, order[groups]] = True
        for name, values in (("groups", order[groups]), ("columns", start + slots)):
            layout[name].append(np.full(latent.random.shape, -1))
            layout[name][-1][latent.entries] = values
        layout["known"].append(filled(latent.random).astype(int))
    layout["allowed"] = ~((states != states[0]) @ ~used)
    return layout | {"terms": [np.asarray(order[groups]) for groups in table.terms.values()]}
