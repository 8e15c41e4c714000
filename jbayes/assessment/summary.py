"""The table of posterior means, intervals and convergence figures."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.backend.threads import one_blas_thread
from jbayes.data import as_text, to_column
from jbayes.errors import ModelError, did_you_mean
from jbayes.methods import METHODS
from jbayes.posterior.selection import Selection, selections, stored
from jbayes.progress import walk
from jbayes.statistics import convergence

if TYPE_CHECKING:
    import xarray as xr

    from jbayes.posterior.draws import Posterior

_VALUES_AT_ONCE = 12_500_000
"""It bounds a summary's memory at 100 MB. Each slice may have to compute all the entries anew."""


def summarise(
    posterior: Posterior,
    var_names: str | Iterable[str] | None = None,
    method: str = "nuts",
    hdi_prob: float = 0.95,
    interval: str = "hdi",
    point: str = "mean",
) -> pd.DataFrame:
    """One row for each entry. The columns are those that mean something for the method."""
    _check(hdi_prob, interval, point)
    chosen = selections(posterior, var_names)
    steps = walk(chosen, [len(each.flat) for each in chosen])
    tables = [rows(posterior, each, method, hdi_prob, interval, point) for each in steps]
    empty = np.empty((1, 1, 0))
    return pd.concat(tables or [statistics(empty, method, hdi_prob, None, interval, point)])


def rows(
    posterior: Posterior,
    chosen: Selection,
    method: str = "nuts",
    hdi_prob: float = 0.95,
    interval: str = "hdi",
    point: str = "mean",
) -> pd.DataFrame:
    """The summary of one selection, computed a slice of its entries at a time."""

    def of_slice(flat: np.ndarray) -> pd.DataFrame:
        key = ("summary", chosen.name, hash(flat.tobytes()), method, hdi_prob, interval, point)
        if key not in posterior.computed:
            values = unwrapped(posterior, chosen.node, flat)
            table = statistics(values, method, hdi_prob, chosen.labels, interval, point)
            if "r_hat" in table:
                # The chains should have moved these, and so may be stuck where they agree.
                still = (values == values[:1, :1]).all(axis=(0, 1))
                table.loc[still & _moved_by_chains(posterior, chosen.node, flat), "r_hat"] = np.nan
            posterior.computed[key] = table.set_axis(replace(chosen, flat=flat).names())
        return posterior.computed[key]

    count = math.ceil(math.prod(posterior.shape) * len(chosen.flat) / _VALUES_AT_ONCE)
    slices = np.array_split(chosen.flat, max(1, min(count, len(chosen.flat))))
    return pd.concat(list(map(of_slice, walk(slices))))


def _moved_by_chains(posterior: Posterior, node: Any, flat: np.ndarray) -> np.ndarray:
    """Which of these entries the sampler holds, itself or apart from a baseline."""
    graph = posterior.graph
    for name in map(graph.written, stored(posterior.compiled)):
        if name in graph.variables and (variable := graph.variables[name]).node is node:
            unknown = True if variable.data is None else np.isnan(variable.data)
            return (graph.varying(name) & unknown).flat[flat]
    return np.zeros(len(flat), bool)


def unwrapped(posterior: Posterior, node: Any, flat: np.ndarray) -> np.ndarray:
    """(chain, draw, entry) values. An angle's lie within half a turn of their mean direction."""
    values = posterior.values(node, flat)
    if node not in posterior.compiled.circles:
        return values
    lower, upper = posterior.compiled.circles[node]
    shares = (values - lower) / (upper - lower)
    centre = np.angle(np.exp(2j * np.pi * shares).sum(axis=(0, 1))) / (2 * np.pi) % 1
    return values - (upper - lower) * np.round(shares - centre)


def summary(
    draws: Any,
    var_names: str | Iterable[str] | None = None,
    hdi_prob: float = 0.95,
    *,
    interval: str = "hdi",
    point: str = "mean",
) -> pd.DataFrame:
    """The table of `fit.summary` for a `DataArray` of (chain, draw, ...), or a `Dataset` of them.

    >>> import xarray as xr
    >>> draws = xr.DataArray(np.arange(100.0).reshape(4, 25), dims=["chain", "draw"], name="b")
    >>> float(summary(draws, point="median").loc["b", "median"])
    49.5
    """
    if callable(getattr(type(draws), "summary", None)):
        return draws.summary(var_names, hdi_prob, interval=interval, point=point)
    arrays = arrays_of(draws, var_names)
    method = "map" if all(math.prod(each.shape[:2]) == 1 for each in arrays.values()) else "nuts"
    return pd.concat(of_array(*each, method, hdi_prob, interval, point) for each in arrays.items())


def arrays_of(draws: Any, var_names: str | Iterable[str] | None = None) -> dict[str, xr.DataArray]:
    """A user's draws by name, each as (chain, draw, ...). Without `chain`, they are one chain."""
    import xarray as xr

    draws = draws.to_dataset() if isinstance(draws, xr.DataTree) else draws
    if isinstance(draws, xr.DataArray):
        every = {"value" if draws.name is None else str(draws.name): draws}
    elif isinstance(draws, xr.Dataset):
        every = {str(name): array for name, array in draws.data_vars.items()}
    else:
        raise ModelError(
            f"Draws are an xarray `DataArray` or `Dataset`, and this is a {type(draws).__name__}.",
            'Wrap an array: `xr.DataArray(values, dims=["chain", "draw"])`. Of ArviZ\'s groups,'
            " choose one: `idata.posterior`.",
        )
    names = [var_names] if isinstance(var_names, str) else list(var_names or every)
    for name in (name for name in names if name not in every):
        remedy = did_you_mean(name, every, f"They have {', '.join(every)}.")
        raise ModelError(f"These draws have no `{name}`.", remedy)
    found = {name: every[name] for name in names if "draw" in every[name].dims}
    if not found or (var_names and len(found) < len(set(names))):
        remedy = "Pass the draws before they are averaged, with the dimensions `chain` and `draw`."
        raise ModelError("This has no dimension `draw`.", remedy)
    if not all(array.sizes["draw"] and array.sizes.get("chain", 1) for array in found.values()):
        raise ModelError("There are no draws.", "Check the selection that made them.")
    found = {
        k: v if "chain" in v.dims else v.drop_vars("chain", errors="ignore").expand_dims("chain")
        for k, v in found.items()
    }
    return {name: array.transpose("chain", "draw", ...) for name, array in found.items()}


def of_array(
    name: str, array: xr.DataArray, method: str, hdi_prob: float, interval: str, point: str
) -> pd.DataFrame:
    """The summary of (chain, draw, ...) numbers or labels, with rows such as `a[HENNEPIN]`."""
    values, levels = array.values.reshape(*array.shape[:2], -1), None
    if values.dtype.kind not in "biuf":
        column = to_column(name, values)
        values, levels = column.values, column.levels
    labels = [as_text(array.get_index(dim).to_flat_index()) for dim in array.dims[2:]]
    subscripts = map(", ".join, itertools.product(*labels))
    table = statistics(values, method, hdi_prob, levels, interval, point)
    if levels is not None:
        # An array does not keep the order of its labels, so their positions mean nothing.
        table[table.columns.difference([*convergence.FIGURES[1:], "most_probable"])] = np.nan
    return table.set_axis([f"{name}[{each}]" if labels else name for each in subscripts])


def statistics(
    values: np.ndarray,
    method: str,
    hdi_prob: float,
    labels: pd.Index | None = None,
    interval: str = "hdi",
    point: str = "mean",
) -> pd.DataFrame:
    """The summary of (chain, draw, entry) values."""
    _check(hdi_prob, interval, point)
    traits, tail = METHODS[method], 100 * (1 - hdi_prob) / 2
    names = [point]
    if not traits.mode:
        names += ["sd", f"{interval}_{tail:.4g}%", f"{interval}_{100 - tail:.4g}%"]
    names += [f"mcse_{point}", *convergence.FIGURES[1:]] if traits.chains else ()

    def describe(batch: np.ndarray) -> list[np.ndarray]:
        pooled = batch.reshape(len(batch), math.prod(batch.shape[1:]))
        mean = pooled.mean(axis=1)
        found = [mean if point == "mean" else np.median(pooled, axis=1)]
        if not traits.mode:
            centred = pooled - mean[:, None]
            found += [np.sqrt(np.vecdot(centred, centred) / (pooled.shape[1] - 1))]
            found += INTERVALS[interval](pooled.T, hdi_prob)
        if traits.chains:
            error, *sizes, rhat = convergence.figures(batch)
            # The chains agree on a constant, such as a reference level or a correlation's diagonal.
            fixed = (np.ptp(pooled, axis=1) == 0) & ~np.isnan(error)
            error = error if point == "mean" else convergence.median_error(batch)
            found += [error, *sizes, np.where(fixed, 1.0, rhat)]
        return found

    with one_blas_thread():
        table = pd.DataFrame(convergence.by_entry(describe, values).T, columns=names)
    if labels is not None:
        table["most_probable"] = [_most_probable(entry.ravel(), labels) for entry in values.T]
    return table


def hdi(pooled: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column of draws, the ends of the narrowest interval that holds this mass."""
    ordered = np.array(pooled.T, order="C")
    ordered.sort()
    return sorted_hdi(ordered, mass)


def sorted_hdi(ordered: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """The same for each row of draws that are already in order."""
    count = ordered.shape[1]
    span = min(int(mass * count), count - 1)
    start = np.argmin(ordered[:, span:] - ordered[:, : count - span], axis=1)
    each = np.arange(len(ordered))
    undefined = np.where(np.isnan(ordered[:, -1]), np.nan, 0)
    return ordered[each, start] + undefined, ordered[each, start + span] + undefined


def eti(pooled: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column of draws, the ends of the interval that leaves out equal tails."""
    lower, upper = np.quantile(pooled, [(1 - mass) / 2, (1 + mass) / 2], axis=0)
    return lower, upper


INTERVALS = {"hdi": hdi, "eti": eti}


def _check(hdi_prob: float, interval: str, point: str) -> None:
    if not (isinstance(hdi_prob, numbers.Real) and 0 < hdi_prob < 1):
        raise ModelError(f"`hdi_prob` must be between 0 and 1, not {hdi_prob}.")
    if interval not in list(INTERVALS):
        remedy = 'It is "hdi" for the narrowest, or "eti" for equal tails. `hdi_prob=` is its mass.'
        raise ModelError(f"There is no interval {interval!r}.", remedy)
    if point not in ("mean", "median"):
        raise ModelError(f"There is no point estimate {point!r}.", 'It is "mean" or "median".')


def _most_probable(positions: np.ndarray, labels: pd.Index) -> str:
    counts = np.bincount(positions[np.isfinite(positions)].astype(int), minlength=1)
    return f"{labels[int(counts.argmax())]} ({counts.max() / len(positions):.0%})"
