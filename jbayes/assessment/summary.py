"""The table of posterior means, intervals and convergence figures."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.errors import ModelError
from jbayes.methods import METHODS
from jbayes.posterior.selection import Selection, selections
from jbayes.statistics.convergence import ess_bulk, ess_tail, mcse_mean, rhat

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior

_VALUES_AT_ONCE = 8_000_000
"""It bounds the memory that a summary takes: 64 MB, and a few copies for sorting."""
_THREADED_VALUES = 200_000
"""With fewer, starting threads costs more than they save."""
# The summary, the diagnosis and the dashboard all ask for the same rows of the same draws.
_tables: weakref.WeakKeyDictionary[Any, dict[Any, pd.DataFrame]] = weakref.WeakKeyDictionary()


def summarise(
    posterior: Posterior,
    var_names: str | Iterable[str] | None = None,
    method: str = "nuts",
    hdi_prob: float = 0.95,
) -> pd.DataFrame:
    """One row for each entry. The columns are those that mean something for the method."""
    if not 0 < hdi_prob < 1:
        raise ModelError(f"`hdi_prob` must be between 0 and 1, not {hdi_prob}.")
    tables = [
        rows(posterior, chosen, method, hdi_prob) for chosen in selections(posterior, var_names)
    ]
    return pd.concat(tables) if tables else statistics(np.empty((1, 1, 0)), method, hdi_prob)


def rows(
    posterior: Posterior, chosen: Selection, method: str = "nuts", hdi_prob: float = 0.95
) -> pd.DataFrame:
    """The summary of one selection, computed a slice of its entries at a time. Read only."""
    known = _tables.setdefault(posterior, {})
    key = (chosen.name, hash(chosen.flat.tobytes()), method, hdi_prob)
    if key not in known:
        slices = math.ceil(math.prod(posterior.shape) * len(chosen.flat) / _VALUES_AT_ONCE)
        parts = [
            statistics(unwrapped(posterior, chosen.node, flat), method, hdi_prob, chosen.labels)
            for flat in np.array_split(chosen.flat, max(1, min(slices, len(chosen.flat))))
        ]
        known[key] = pd.concat(parts).set_axis(chosen.names())
    return known[key]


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
    values = np.asarray(values, dtype=float)
    pooled = values.reshape(math.prod(values.shape[:2]), -1 if values.size else 0)
    with np.errstate(all="ignore"):
        columns: dict[str, Any] = {"mean": pooled.mean(axis=0)}
        if not METHODS[method].mode:
            tail = 100 * (1 - hdi_prob) / 2
            columns["sd"] = np.sqrt(((pooled - columns["mean"]) ** 2).sum(0) / (len(pooled) - 1))
            columns[f"hdi_{tail:.4g}%"], columns[f"hdi_{100 - tail:.4g}%"] = hdi(pooled, hdi_prob)
    if METHODS[method].chains:
        columns |= _convergence(values)
    if labels is not None:
        columns["most_probable"] = [_most_probable(entry, labels) for entry in pooled.T]
    return pd.DataFrame(columns)


def _convergence(values: np.ndarray) -> dict[str, np.ndarray]:
    figures = {"mcse_mean": mcse_mean, "ess_bulk": ess_bulk, "ess_tail": ess_tail, "r_hat": rhat}
    # NumPy sorts and transforms without the GIL. The pool starts no thread until it is used.
    with ThreadPoolExecutor() as pool:
        each: Any = pool.map if values.size > _THREADED_VALUES else map
        return dict(
            zip(figures, each(lambda figure: figure(values), figures.values()), strict=True)
        )


def hdi(pooled: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column of draws, the ends of the narrowest interval that holds this mass."""
    ordered = np.array(pooled.T, order="C")
    ordered.sort()
    span = min(int(mass * len(pooled)), len(pooled) - 1)
    start = np.argmin(ordered[:, span:] - ordered[:, : len(pooled) - span], axis=1)
    each = np.arange(len(ordered))
    undefined = np.where(np.isnan(ordered[:, -1]), np.nan, 0)
    return ordered[each, start] + undefined, ordered[each, start + span] + undefined


def _most_probable(positions: np.ndarray, labels: pd.Index) -> str:
    counts = np.bincount(positions[np.isfinite(positions)].astype(int), minlength=1)
    return f"{labels[int(counts.argmax())]} ({counts.max() / len(positions):.0%})"
