"""Turns `init`, given as a dict or as an earlier fit, into checked arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Graph, Variable
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import uncertain_entries


def with_initial_values(options: Options, graph: Graph) -> Options:
    """The options, with a dict or an earlier fit in `init` checked and turned into arrays."""
    start = options.init
    if start is None or isinstance(start, str):
        return options
    free = {
        name: variable
        for name, variable in graph.variables.items()
        if variable.role != "derived" and uncertain_entries(variable)
        if all(variable.node is not smooth.white for smooth in graph.smooths.values())
    }
    if not isinstance(start, Mapping):
        chains = options.chains if options.traits.chains else None
        return replace(options, init=_from_posterior(start.posterior, free, chains))
    for name in start.keys() - free.keys():
        known = dict.fromkeys(map(graph.written, free))
        remedy = did_you_mean(str(name), known, f"The parameters are {listing(known, 12)}.")
        raise ModelError(f"`init` names `{name}`, which is not a parameter.", remedy)
    values = {name: _value(free[name], start[name], options.chains) for name in start}
    for name in start:
        if part := graph.free_part(name):
            values[part.name] = graph.without_baseline(name, values.pop(name))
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
        leading = (chains,) if value.ndim > len(variable.shape) else ()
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
