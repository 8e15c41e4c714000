"""The table of posterior means, intervals and convergence figures."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.backend.threads import one_blas_thread
from jbayes.errors import ModelError
from jbayes.methods import METHODS
from jbayes.posterior.selection import Selection, selections
from jbayes.progress import walk
from jbayes.statistics import convergence

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior

_VALUES_AT_ONCE = 12_500_000
"""It bounds a summary's memory at 100 MB. Each slice may have to compute all the entries anew."""


def summarise(
    posterior: Posterior,
    var_names: str | Iterable[str] | None = None,
    method: str = "nuts",
    hdi_prob: float = 0.95,
) -> pd.DataFrame:
    """One row for each entry. The columns are those that mean something for the method."""
    if not 0 < hdi_prob < 1:
        raise ModelError(f"`hdi_prob` must be between 0 and 1, not {hdi_prob}.")
    chosen = selections(posterior, var_names)
    steps = walk(chosen, [len(each.flat) for each in chosen])
    tables = [rows(posterior, each, method, hdi_prob) for each in steps]
    return pd.concat(tables) if tables else statistics(np.empty((1, 1, 0)), method, hdi_prob)


def rows(
    posterior: Posterior, chosen: Selection, method: str = "nuts", hdi_prob: float = 0.95
) -> pd.DataFrame:
    """The summary of one selection, computed a slice of its entries at a time."""

    def of_slice(flat: np.ndarray) -> pd.DataFrame:
        key = ("summary", chosen.name, hash(flat.tobytes()), method, hdi_prob)
        if key not in posterior.computed:
            values = unwrapped(posterior, chosen.node, flat)
            table = statistics(values, method, hdi_prob, chosen.labels)
            posterior.computed[key] = table.set_axis(replace(chosen, flat=flat).names())
        return posterior.computed[key]

    count = math.ceil(math.prod(posterior.shape) * len(chosen.flat) / _VALUES_AT_ONCE)
    slices = np.array_split(chosen.flat, max(1, min(count, len(chosen.flat))))
    return pd.concat(list(map(of_slice, walk(slices))))


def unwrapped(posterior: Posterior, node: Any, flat: np.ndarray) -> np.ndarray:
    """(chain, draw, entry) values. An angle's lie within half a turn of their mean direction."""
    values = posterior.values(node, flat)
    if node not in posterior.compiled.circles:
        return values
    lower, upper = posterior.compiled.circles[node]
    shares = (values - lower) / (upper - lower)
    centre = np.angle(np.exp(2j * np.pi * shares).sum(axis=(0, 1))) / (2 * np.pi) % 1
    return values - (upper - lower) * np.round(shares - centre)


def statistics(
    values: np.ndarray, method: str, hdi_prob: float, labels: pd.Index | None = None
) -> pd.DataFrame:
    """The summary of (chain, draw, entry) values."""
    traits, tail = METHODS[method], 100 * (1 - hdi_prob) / 2
    names = (
        ["mean"] if traits.mode else ["mean", "sd", f"hdi_{tail:.4g}%", f"hdi_{100 - tail:.4g}%"]
    )
    names += convergence.FIGURES if traits.chains else ()

    def describe(batch: np.ndarray) -> list[np.ndarray]:
        pooled = batch.reshape(len(batch), math.prod(batch.shape[1:]))
        found = [pooled.mean(axis=1)]
        if not traits.mode:
            centred = pooled - found[0][:, None]
            found += [np.sqrt(np.vecdot(centred, centred) / (pooled.shape[1] - 1))]
            found += hdi(pooled.T, hdi_prob)
        if traits.chains:
            *others, rhat = convergence.figures(batch)
            # The chains agree on a constant, such as a reference level or a correlation's diagonal.
            fixed = (np.ptp(pooled, axis=1) == 0) & ~np.isnan(others[0])
            found += [*others, np.where(fixed, 1.0, rhat)]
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


def _most_probable(positions: np.ndarray, labels: pd.Index) -> str:
    counts = np.bincount(positions[np.isfinite(positions)].astype(int), minlength=1)
    return f"{labels[int(counts.argmax())]} ({counts.max() / len(positions):.0%})"
