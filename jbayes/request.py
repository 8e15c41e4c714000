"""What a fit was asked for, in a form that can be compared and saved, and is within limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes import limits
from jbayes.compiler.tracing import computation
from jbayes.data.frozen import digest, is_opaque
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph.evaluate import instantiate
from jbayes.graph.nodes import Input, Node, Random, is_op
from jbayes.inference.nuts.remote import is_connected
from jbayes.library import primitives as prim
from jbayes.options import Options
from jbayes.posterior.selection import stored, uncertain_entries

if TYPE_CHECKING:
    from jbayes.compiler import Compiled
    from jbayes.graph import Graph, Variable
    from jbayes.posterior.draws import Posterior


def identity(graph: Graph, options: Options) -> tuple[Any, ...]:
    """Equal for two requests that one run answers."""
    where = options.device, options.executor, options.cache
    functions = [value for value in graph.notebook.values() if callable(value)]
    if any(map(is_opaque, functions)):
        return (object(),)  # Nothing shows that they are unchanged, so it equals no other.
    results = digest(list(_results(graph))) if functions else None
    return graph.fingerprint, results, digest(options.decisive()), *where


def _results(graph: Graph) -> Iterator[Any]:
    """What the notebook's functions gave. It also shows a change in a file that one reads."""
    for node in graph.nodes:
        if isinstance(node, Input):
            yield node.value, node.levels
        elif is_op(node, prim.NOTEBOOK):
            yield computation(node.primitive.run, *(argument.shape for argument in node.args))
        elif isinstance(node, Random) and node.dist.opaque:
            yield computation(instantiate(node.dist, 0, _value_or_ones).logpdf, node.shape)


def _value_or_ones(node: Node) -> np.ndarray:
    return node.value if isinstance(node, Input) else np.ones(node.shape)


def inherited(options: Options) -> Options:
    """The options that suit another fit: no file is shared, and values may no longer fit."""
    start = options.init if isinstance(options.init, str) else None
    executor = options.executor if is_connected(options.executor) else None
    return replace(options, init=start, cache=None, wait=False, executor=executor)


def with_scope(graph: Graph, scope: Mapping[str, Any]) -> dict[str, Any]:
    """The fit's notebook values under a new scope, where a new `lab` also replaces `lab.rate`."""
    kept = {k: v for k, v in graph.notebook.items() if k.partition(".")[0] not in scope}
    return {**kept, **scope}


def check_size(compiled: Compiled, options: Options, total: int | None = None) -> None:
    """Refuse a run whose draws would be past the limit. `total` is that of an extended one.

    What has a value for each row of the data does not count unless the sampler holds it, since it
    is computed on demand and can be read in parts.
    """
    chains, draws = options.traits.shape(options.chains, total or options.draws)
    held, variables = stored(compiled), compiled.graph.variables
    sizes = {
        name: uncertain_entries(variables[name])
        for name in compiled.treatment.keys() & variables.keys()
        if name in held or all(axis.kind != "rows" for axis in variables[name].axes)
    }
    entries = max(1, compiled.size + compiled.discrete_size, *sizes.values())
    if chains * draws * entries <= limits.RESULT_ENTRIES:
        return
    most = limits.RESULT_ENTRIES // (chains * entries)
    remedy = f"Ask for at most {most:,} draws in all." if most else "Ask for fewer chains."
    if most and options.traits.chains:
        remedy += " With `thin`, the chains run as long and keep fewer."
    largest = max(sorted(sizes), key=sizes.__getitem__, default=None)
    raise ModelError(
        f"The result would have {chains * draws * entries:,} entries: chains × draws × unknowns is"
        f" {chains:,} × {draws:,} × {entries:,}. The limit is {limits.RESULT_ENTRIES:,}.",
        remedy,
        variables[largest].span if largest else None,
    )


def with_plain_start(options: Options, graph: Graph) -> Options:
    """The options, with a dict or an earlier fit in `init` checked and turned into arrays."""
    start = options.init
    if start is None or isinstance(start, str):
        return options
    free = {
        name: variable
        for name, variable in graph.variables.items()
        if variable.role != "derived" and uncertain_entries(variable)
    }
    if not isinstance(start, Mapping):
        chains = options.chains if options.traits.chains else None
        return replace(options, init=_from_posterior(start.posterior, free, chains))
    for name in start.keys() - free.keys():
        remedy = did_you_mean(str(name), free, f"The parameters are {listing(free, 12)}.")
        raise ModelError(f"`init` names `{name}`, which is not a parameter.", remedy)
    values = {name: _value(free[name], start[name], options.chains) for name in start}
    return replace(options, init=values)


def _value(variable: Variable, given: Any, chains: int) -> np.ndarray:
    """A starting value in the variable's shape, or one for each chain."""
    labels = variable.axes[0].labels if variable.axes else None
    try:
        if isinstance(given, pd.Series | Mapping) and labels is not None:
            given = pd.Series(given).loc[labels]
        value = np.asarray(given)
        if variable.labels is not None:
            positions = pd.Series(range(len(variable.labels)), variable.labels)
            value = positions.loc[value.ravel()].to_numpy().reshape(value.shape)
        leading = (chains,) * (value.ndim > len(variable.shape))
        value = np.broadcast_to(value, (*leading, *variable.shape)).astype(float)
        return np.asarray_chkfinite(value)
    except (KeyError, TypeError, ValueError):
        kind = (
            "finite numbers"
            if variable.labels is None
            else f"labels among {listing(variable.labels)}"
        )
        raise ModelError(
            f"The value of `{variable.name}` in `init` does not fit it.",
            f"Give {kind} in the shape {variable.shape}, or one for all its entries.",
            variable.span,
        ) from None


def _from_posterior(
    earlier: Posterior, free: Mapping[str, Variable], chains: int | None
) -> dict[str, np.ndarray]:
    """For each chain a different draw, of the parameters that both models have."""
    count = earlier.shape[0] * earlier.shape[1]
    picks = np.linspace(count - 1, 0, chains, endpoint=False).astype(int) if chains else count - 1
    values = {
        name: earlier.values(name).reshape(count, *variable.shape)[picks].astype(float)
        for name, variable in free.items()
        if variable.role == "parameter" and _alike(variable, earlier.graph.variables.get(name))
    }
    if not values:
        raise ModelError(
            "The fit in `init` has no parameter with the name and the axes of one in this model.",
            "Give a dict of values, or map or advi.",
        )
    return values


def _alike(ours: Variable, theirs: Variable | None) -> bool:
    return (
        theirs is not None
        and ours.shape == theirs.shape
        and all(
            a.labels is None or a.labels.equals(b.labels)
            for a, b in zip(ours.axes, theirs.axes, strict=True)
        )
    )
