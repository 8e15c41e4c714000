"""The predictions that would be wrong, and what to do in their place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span, nearest
from jbayes.graph import Input, Node, Random
from jbayes.graph.gaps import GapError, needed, require_present
from jbayes.graph.nodes import ancestors, in_order
from jbayes.graph.observed import where_in
from jbayes.graph.ops import density
from jbayes.posterior.block import Block
from jbayes.prediction.extension import Extension, behind, picked, read_whole
from jbayes.prediction.outcomes import names_behind

if TYPE_CHECKING:
    from jbayes.prediction.simulation import Simulated, Simulation

DRAWS = 3
"""How many draws are compared with the fit's."""


class ChangedError(ModelError):
    """With the new rows, the fitted ones are not what they were."""


def _drawn_behind(simulation: Simulation, node: Node) -> list[Random]:
    """The variables whose lines are drawn from to compute a node."""

    def parents(each: Node) -> list[Node]:
        if not isinstance(each, Random):
            return list(each.parents)
        line = simulation.line(each)
        return [leaf for leaf, _ in line.part[0].leaves()] if line.fresh.any() else []

    randoms = (each for each in in_order([node], parents) if isinstance(each, Random))
    return [random for random in randoms if simulation.line(random).fresh.any()]


def require_inputs(simulation: Simulation, node: Node) -> None:
    """Refuse a node that rests on a missing value which has no `~` line, or on `target +=`."""
    randoms = _drawn_behind(simulation, node)
    needs = [(node, np.asarray(True))]
    for random in randoms:
        needs += needed(simulation.line(random).part[0])
        needs += simulation.measured[random].needs() if random in simulation.measured else []
    try:
        for each, used in needs:
            require_present(each, simulation.graph.inputs, used)
    except GapError as error:
        raise _missing(simulation.extension, error) from None
    _require_own_lines(simulation, randoms)


def _missing(extension: Extension, error: GapError) -> GapError:
    name, new = error.column, extension.new
    table = next((table for table in new.tables if name in table.columns), None)
    if table is None:
        return error
    column, levels = table.columns[name], extension.fitted.levels
    if name in table.absent:
        where = " from the notebook" if name in extension.fitted.notebook else ""
        cause = f"The new data has no `{name}`, which the fit read{where} for each row."
        close = nearest(name, set(new.offered) - table.columns.keys())
        remedy = f"Add it, or rename `{close}`." if close else "Add it."
    else:
        gaps = np.isnan(column.values).reshape(table.rows.size, -1).any(axis=1)
        cause = f"In the new data, `{name}` is missing{where_in((table.rows,), gaps)}."
        remedy = "Fill it in, or drop those rows."
    if column.values.ndim > 1:
        if name in table.absent:
            header = column.inner[0] if column.inner else None
            shape = ", ".join(map(str, column.values.shape[1:]))
            what = f"a table with the columns {quoted(header)}" if header is not None else ""
            what = what or f"an array of shape (rows, {shape})"
            remedy = f'Pass it under its name, `{{"{name}": ...}}`, as {what}.'
    elif axes := [k for k in levels if name in k.removeprefix("levels(").rstrip(")").split(", ")]:
        remedy += (
            f" A fitted label ({quoted(levels[axes[0]], 3)}) predicts for that group, and any other"
            " label for a new group."
        )
    elif (labels := extension.fitted.inputs[name].levels) is not None:
        remedy += f" Its labels are {quoted(labels)}."
    elif not any(name in given.columns for given in extension.fitted.given.values()):
        # A column that a line observes in part cannot take a second line.
        remedy += f" To predict without it, give it a line such as `{name} ~ ...` and fit again."
    return GapError(cause, remedy, error.span, name)


def _require_own_lines(simulation: Simulation, randoms: list[Random]) -> None:
    """Refuse to draw a parameter from its line if a term is a further part of its prior."""
    graph = simulation.graph
    observes = any(variable.is_outcome for variable in graph.variables.values())
    for term in graph.potentials:
        reads = any(isinstance(node, Input) and node.columns for node in ancestors([term]))
        weighed = behind([term]) if observes or not reads else []
        if drawn := [r for r in randoms if r.data is None and r in weighed]:
            remedy = "Add the new rows to the fitted data with the outcome missing, and fit again."
            if simulation.base is None:
                remedy = "Fit with `--prior`, which samples the terms too, or fix that parameter."
            raise ModelError(
                f"`{drawn[0].name}` cannot be drawn from its `~` line, because this term weighs it"
                " too.",
                remedy,
                term.span,
            )


def first_draws(simulation: Simulation) -> Simulated:
    """A block of a few draws, on which to check things."""
    block = next(simulation.blocks([]))
    return type(block)(simulation, 0, slice(0, min(DRAWS, block.count)))


def _as_fitted(extension: Extension, node: Node, block: Block) -> np.ndarray:
    """The fit's values of one of its nodes, at the entries that are carried."""
    for place, positions in enumerate(extension.origins(node)):
        node = node if len(positions) == node.shape[place] else picked(node, place, positions)
    return block.value(node)


def _agree(now: np.ndarray, then: np.ndarray, tolerance: float = 1e-7) -> bool:
    now = now[tuple(map(slice, then.shape))]
    return now.shape == then.shape and np.allclose(now, then, tolerance, 1e-7, equal_nan=True)


def require_merged(simulation: Simulation, name: str) -> None:
    """Refuse a quantity that rests on a function among whose fitted rows the new have no place."""
    merger = simulation.extension.merger
    if merger and merger.merges and simulation.shape[1]:
        for merge in merger.behind([name, *names_behind(simulation.graph, name, True)]):
            merge.require_sound(first_draws(simulation).value)


def require_same_fit(simulation: Simulation, names: list[str]) -> None:
    """Refuse new data that changes the density of what was fitted."""
    extension, block = simulation.extension, first_draws(simulation)
    for random in _at_stake(simulation, names):
        line = simulation.line(random)
        assert line.fitted is not None
        old, carried = line.fitted, line.sources >= 0
        then = _as_fitted(extension, density(old.dist, old), block.fitted)
        values = np.ones((block.count, *random.shape))
        values[:, carried] = block.fitted.entries(old, line.sources[carried])
        try:
            with np.errstate(all="ignore"):
                now = block.distribution(random).marginal_logpdf(values, carried)
        except ModelError:
            now = np.zeros(())
        # A joint density may come from a nearly singular matrix, factored in another way.
        if now.ndim != then.ndim or not _agree(now, then, 1e-4 if old.dist.event else 1e-7):
            raise _changes(extension, random)


def _at_stake(simulation: Simulation, names: list[str]) -> Iterator[Random]:
    """The lines with carried entries that could read new ones, among those behind the names."""
    extension = simulation.extension
    wanted = [simulation.expression(name) for name in names]
    evidence = [line.random for group in simulation.measured.values() for line in group.evidence]
    used = set(behind([*wanted, *evidence]))
    for random in simulation.graph.randoms:
        line = simulation.line(random)
        exposed = extension.appends or any(map(extension.grown, random.dist.event))
        if exposed and random in used and (line.sources >= 0).any():
            yield random


def require_same_values(simulation: Simulation, name: str) -> None:
    """Refuse a derived quantity that sums over the context, or that new rows change there."""
    extension, node = simulation.extension, simulation.expression(name)
    if simulation.base is None or not extension.appends or isinstance(node, Random):
        return
    if name in simulation.totals:
        return
    if not any(axis in extension.new_rows for axis in node.axes):
        lines = set(behind(simulation.graph.randoms))
        read = (a for each in ancestors([node]) if each not in lines for a in read_whole(each))
        if any(axis in extension.new_rows for axis in read):
            raise _changed_by_rows(name, node.span)
    block, old = first_draws(simulation), extension.fitted.expression(name)
    now, then = block.value(node), _as_fitted(extension, old, block.fitted)
    if isinstance(old, Input) and old.missing is not None:
        # The column behind an outcome is drawn at its gaps.
        then = np.where(np.isnan(then), now[tuple(map(slice, then.shape))], then)
    if not _agree(now, then):
        raise _changed_by_rows(name, node.span)


def _changes(extension: Extension, random: Random) -> ModelError:
    if any(map(extension.grown, random.dist.event)) or extension.mixes_levels():
        grown = (a.name for node in behind([random]) for a in node.axes if extension.grown(a))
        name = next(grown, None) or next(iter(extension.unseen))
        labels = extension.unseen[name]
        return ChangedError(
            f"The fit has no {name} {quoted(labels)}, and this line holds for the fitted levels as"
            " a whole, so it cannot take one more.",
            "Use the fitted labels; or make the column a `pd.Categorical` that lists the new ones"
            " too, and fit again.",
            random.span,
        )
    return _changed_by_rows(random.name, random.span)


def _changed_by_rows(name: str, span: Span) -> ModelError:
    return ChangedError(
        f"`{name}` reads all the rows at once, and new rows would change it for the fitted ones.",
        "Make each row depend on itself or on earlier rows alone: fix a basis's knots in the"
        " notebook, and use `mean`, `std` or `standardize` on data, which keep their fitted"
        " values. Or add the new rows to the data with the outcome missing, and fit again.",
        span,
    )
