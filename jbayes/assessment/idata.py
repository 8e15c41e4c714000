"""A fit as ArviZ's groups."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jbayes.assessment.datasets import DRAWS, Dimension, Labelled, datasets
from jbayes.graph import Graph, Node, Variable
from jbayes.posterior.likelihood import Observations, observations
from jbayes.posterior.selection import Selection, affordable, entries
from jbayes.progress import walk

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior


def groups(
    posterior: Posterior,
    method: str,
    var_names: str | Iterable[str] | None = None,
    *,
    scored: bool = False,
    prior: xr.Dataset | None = None,
    predicted: xr.Dataset | None = None,
) -> dict[str, xr.Dataset]:
    """`posterior`, `sample_stats`, `observed_data` and `constant_data`.

    `scored` adds `log_likelihood`; draws from the `prior` add `prior` and `prior_predictive`; and
    `predicted` draws for the fitted rows add `posterior_predictive`.
    """
    graph = posterior.graph
    names = [var_names] if isinstance(var_names, str) else var_names
    chosen = [variable.name for variable in affordable(posterior)] if names is None else list(names)
    steps = walk(chosen, [posterior.node(name).size for name in chosen])
    stats = {"diverging": np.zeros(posterior.shape, bool), **posterior.draws.stats}
    observed, constant = _data(graph, scored or prior is not None or predicted is not None)
    found = {
        "posterior": dict(_draws_of(posterior, name) for name in steps),
        "sample_stats": {name: Labelled(values.copy()) for name, values in stats.items()},
        "observed_data": observed,
        "constant_data": constant,
    }
    if scored:
        found["log_likelihood"] = {
            each.variable.name: _scores(posterior, each) for each in observations(graph)
        }
    if prior is not None:
        found["prior"] = _simulated(graph, prior, outcomes=False)
        found["prior_predictive"] = _simulated(graph, prior, outcomes=True)
    if predicted is not None:
        found["posterior_predictive"] = _simulated(graph, predicted, outcomes=True)
    made = datasets(found)
    draws = dict(zip(DRAWS, map(np.arange, posterior.shape), strict=True))
    about = {"inference_library": "jbayes", "method": method}
    return made | {"posterior": made["posterior"].assign_coords(draws).assign_attrs(about)}


def _data(graph: Graph, checked: bool) -> tuple[dict[str, Labelled], dict[str, Labelled]]:
    """The observed variables, and the other columns that the model read.

    ArviZ's checks look for every observed variable in the other groups, which have only outcomes.
    So for a model that is to be `checked`, a predictor with a `~` line counts as a constant.
    """
    observed: dict[str, Labelled] = {}
    constant: dict[str, Labelled] = {}
    for name, column in graph.columns.items():
        if name not in graph.variables:
            dimensions = _dimensions(graph, graph.expression(name), name)
            constant[name] = Labelled(np.array(column.labels()), dimensions)
    for name, variable in graph.variables.items():
        if variable.data is not None:
            group = constant if checked and not variable.is_outcome else observed
            group[name] = _of_variable(graph, variable, variable.data.copy())
    for own in [each for array in (observed | constant).values() for each in array.dimensions]:
        if own.repeated is not None:
            constant.setdefault(f"{own.name}_label", Labelled(own.repeated.to_numpy(), (own,)))
    return observed, constant


def _dimensions(graph: Graph, node: Node, name: str) -> tuple[Dimension, ...]:
    return tuple(map(Dimension.of, graph.dims(node, name), (a.coordinates() for a in node.axes)))


def _along(name: str, chosen: Selection) -> Dimension:
    """A dimension of some entries, under their own labels if they lie along one axis."""
    if len(chosen.axes) == 1:
        return Dimension.of(name, chosen.axes[0].coordinates(), chosen.flat)
    return Dimension.of(name, pd.Index(chosen.subscripts() if chosen.axes else [chosen.name]))


def _draws_of(posterior: Posterior, name: str) -> tuple[str, Labelled]:
    """A variable's draws, or for an observed one those of its gaps, under their labels."""
    graph = posterior.graph
    if (variable := graph.variables.get(name)) is None:
        dimensions = _dimensions(graph, graph.expression(name), name)
        return name, Labelled(posterior.array(name).values, dimensions)
    if variable.gaps is None:
        values = _typed(variable, posterior.values(name))
        return name, Labelled(values, _dimensions(graph, variable.node, name), {"variable": name})
    gaps, key = entries(variable), f"{name}_imputed"
    while key in graph.variables:
        key += "_"
    values = _typed(variable, posterior.values(name, gaps.flat))
    return key, Labelled(values, (_along(f"{name}_gap", gaps),), {"variable": name})


def _typed(variable: Variable, values: np.ndarray) -> np.ndarray:
    """ArviZ tells a discrete variable by its type."""
    whole = variable.discrete and np.all(np.abs(values) < 2**53)
    return values.astype(np.int64) if whole else values


def _present(variable: Variable) -> Selection | None:
    """The points of an outcome that have a value, if some do and some do not.

    ArviZ cannot score a gap, so every group that has the outcome keeps just these.
    """
    if not variable.is_outcome or variable.data is None:
        return None
    axes, node = Observations(variable).axes, Observations(variable).node
    blank = ~replace(node, data=variable.data).scored
    empty = blank.reshape(math.prod(axis.size for axis in axes), -1).all(axis=1)
    if empty.all() or not empty.any():
        return None
    return Selection(variable.name, variable.node, axes, np.flatnonzero(~empty))


def _of_variable(graph: Graph, variable: Variable, values: np.ndarray) -> Labelled:
    """Data or draws in the variable's shape, less an outcome's gaps."""
    dimensions = _dimensions(graph, variable.node, variable.name)
    if present := _present(variable):
        leading, rank = values.ndim - len(dimensions), len(present.axes)
        by_point = values.reshape(*values.shape[:leading], -1, *variable.shape[rank:])
        values = by_point.take(present.flat, axis=leading)
        dimensions = (_along(f"{variable.name}_present", present), *dimensions[rank:])
    return Labelled(_typed(variable, values), dimensions)


def _scores(posterior: Posterior, scored: Observations) -> Labelled:
    variable, values = scored.variable, scored.log_likelihood(posterior, scored.flat)
    if present := _present(variable):
        return Labelled(values, (_along(f"{variable.name}_present", present),))
    dimensions = _dimensions(posterior.graph, variable.node, variable.name)[: len(scored.axes)]
    shape = [axis.size for axis in scored.axes]
    return Labelled(values.reshape(*posterior.shape, *shape), dimensions)


def _simulated(graph: Graph, draws: xr.Dataset, outcomes: bool) -> dict[str, Labelled]:
    """The outcomes among these draws, or the rest, as a group: labels become positions."""
    found = {}
    for name, variable in graph.variables.items():
        if name not in draws.data_vars or variable.is_outcome != outcomes:
            continue
        values = draws[name].values
        if variable.labels is not None:
            labels = pd.Index(values.ravel(), tupleize_cols=False)
            positions = variable.labels.get_indexer(labels).reshape(values.shape)
            values = np.where(positions < 0, np.nan, positions)
        found[name] = _of_variable(graph, variable, values)
    return found


def for_arviz(named: Mapping[str, xr.Dataset]) -> Any:
    """A `DataTree`, or under ArviZ 0.x, whose functions refuse one, an `InferenceData`."""
    if not metadata.version("arviz").startswith("0."):
        return xr.DataTree.from_dict(dict(named))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # It announces version 1 on import.
        import arviz

    idata = arviz.InferenceData()
    for name, group in named.items():
        # The constructor would drop a group that has no variables.
        setattr(idata, name, group)
        idata._groups.append(name)
    return idata
