"""A fit as ArviZ's groups."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jbayes.analysis.selection import affordable, entries
from jbayes.graph import Graph, Node, Variable

if TYPE_CHECKING:
    from jbayes.analysis.posterior import Posterior

_DRAWS = ("chain", "draw")


def groups(
    posterior: Posterior, method: str, var_names: str | Iterable[str] | None = None
) -> dict[str, xr.Dataset]:
    """`posterior`, `sample_stats`, `observed_data` and `constant_data`."""
    graph, (chains, draws) = posterior.graph, posterior.shape
    names = [var_names] if isinstance(var_names, str) else var_names
    chosen = [variable.name for variable in affordable(posterior)] if names is None else names
    arrays = dict(_draws_of(posterior, name) for name in chosen)
    stats = {"diverging": np.zeros(posterior.shape, bool), **posterior.draws.stats}
    observed = {
        name: _labelled(graph, name, variable.node, _typed(variable, variable.data.copy()))
        for name, variable in graph.variables.items()
        if variable.data is not None
    }
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    about = {"inference_library": "jbayes", "method": method}
    return {
        "posterior": dataset(arrays).assign_coords(coords).assign_attrs(about),
        "sample_stats": xr.Dataset(
            {name: (_DRAWS, each.copy()) for name, each in stats.items()}, coords
        ),
        "observed_data": dataset(observed),
        "constant_data": dataset(_constants(graph)),
    }


def _draws_of(posterior: Posterior, name: str) -> tuple[str, xr.DataArray]:
    """A variable's draws, or for an observed one those of its gaps, under their labels."""
    graph = posterior.graph
    if (variable := graph.variables.get(name)) is None:
        return name, posterior.array(name)
    if variable.gaps is None:
        values = _typed(variable, posterior.values(name))
        return name, _labelled(graph, name, variable.node, values, variable=name)
    gaps, dim, key = entries(variable), f"{name}_gap", f"{name}_imputed"
    while key in graph.variables:
        key += "_"
    values = _typed(variable, posterior.values(name, gaps.flat))
    labels: Any = gaps.subscripts() if gaps.axes else [name]
    if len(gaps.axes) == 1:
        labels = gaps.axes[0].coordinates()[gaps.flat]
    return key, xr.DataArray(values, {dim: labels}, (*_DRAWS, dim), attrs={"variable": name})


def _typed(variable: Variable, values: np.ndarray) -> np.ndarray:
    """ArviZ tells a discrete variable by its type."""
    whole = variable.discrete and np.all(np.abs(values) < 2**53)
    return values.astype(np.int64) if whole else values


def _labelled(graph: Graph, name: str, node: Node, values: Any, **attrs: Any) -> xr.DataArray:
    dims = graph.dims(node, name)
    coords = {dim: axis.coordinates() for dim, axis in zip(dims, node.axes, strict=True)}
    return xr.DataArray(values, coords, (*_DRAWS[: values.ndim - node.ndim], *dims), attrs=attrs)


def _constants(graph: Graph) -> dict[str, xr.DataArray]:
    """The columns that the model read and does not observe."""
    return {
        name: _labelled(graph, name, graph.expression(name), np.array(column.labels()))
        for name, column in graph.columns.items()
        if name not in graph.variables
    }


def dataset(arrays: Mapping[Any, xr.DataArray]) -> xr.Dataset:
    """The arrays under names that a tree of groups can hold. `long_name` keeps any other."""
    taken = {*_DRAWS, *(_plain(dim) for array in arrays.values() for dim in array.dims)}
    named = {}
    for name, array in arrays.items():
        key = _plain(name)
        while key in taken or key in named or (key != name and key in arrays):
            key += "_"
        array = array.rename({dim: _plain(dim) for dim in array.dims if _plain(dim) != dim})
        named[key] = array if key == name else array.assign_attrs(long_name=name)
    return xr.Dataset(named)


def _plain(name: Any) -> str:
    return re.sub(r"[/\x00-\x1f]|^\.+$", "_", str(name))


def numbers(graph: Graph, draws: xr.Dataset, outcomes: bool) -> xr.Dataset:
    """The outcomes among these draws, or the rest, as a group: labels become positions."""
    arrays = {}
    for name, array in draws.items():
        variable = graph.variables.get(str(name))
        if not variable or variable.is_outcome != outcomes:
            continue
        if variable.labels is not None and array.dtype.kind not in "f":
            positions = variable.labels.get_indexer(pd.Index(array.values.ravel()))
            array = array.copy(data=positions.reshape(array.shape))
        arrays[name] = array
    return dataset(arrays)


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
