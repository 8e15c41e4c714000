"""What a walk and an autoregression share: several series in one event, and the cosine basis.

That basis nearly diagonalises both their precision and that of evenly informative observations of
them. So a diagonal metric fits the posterior, and each frequency can be centred or not as the
data's strength at that frequency demands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.library import cosines, xp
from jbayes.library.distributions.base import Distribution, Param
from jbayes.library.gather import gathered
from jbayes.library.numerics import broadcast_against
from jbayes.library.series import Series
from jbayes.library.xp import Array

BY_AND_ALONG = (
    Param("by", kind="series", keyword_only=True, optional=True),
    Param("along", kind="series", keyword_only=True, optional=True),
)
"""A model names columns for these. A distribution gets the `Series` that they make, as `along`."""


class Runs:
    """A layout of series end to end, each from its start, and those of one length side by side."""

    def __init__(self, series: Series) -> None:
        lengths = np.bincount(series.first)[series.first]
        order = np.lexsort((series.step, series.first, lengths))
        self._order = None if np.all(np.diff(order) == 1) else order
        self._rank = np.argsort(order)
        # In 32 bits, these are the same to traces in either of JAX's precisions.
        self.step, self.length = (each[order].astype(np.int32) for each in (series.step, lengths))
        self.opens = self.step == 0
        """Whether an entry is the first of its series."""
        self.number = np.cumsum(self.opens) - 1
        """Of each entry's series."""
        self._blocks = np.unique(self.length, return_counts=True)

    def arranged(self, x: Array, core: int = 0) -> Array:
        """Values for each entry, on the axis before the last `core`, in this layout."""
        return _taken(x, self._order, core)

    def restored(self, x: Array) -> Array:
        """The inverse of `arranged`."""
        return x if self._order is None else _taken(x, self._rank)

    def firsts(self, x: Array, core: int = 0) -> Array:
        """From values in this layout, the first of each series."""
        return _taken(x, np.flatnonzero(self.opens), core)

    def spread(self, x: Array) -> Array:
        """From a value for each series, one for each entry."""
        return _taken(x, self.number)

    def to_cosines(self, x: Array) -> Array:
        """Each series's coefficients, from the lowest frequency up."""
        return self._each(x, cosines.to_cosines)

    def from_cosines(self, u: Array) -> Array:
        return self._each(u, cosines.from_cosines)

    def _each(self, x: Array, transform: Callable[[Array], Array]) -> Array:
        x, parts = broadcast_against(x, self.step.shape), []
        for size, count, end in zip(*self._blocks, np.cumsum(self._blocks[1]), strict=True):
            block = x[..., end - count : end].reshape(*x.shape[:-1], count // size, size)
            parts.append(transform(block).reshape(*x.shape[:-1], count))
        return xp.concatenate(parts, axis=-1)


def _taken(x: Array, positions: np.ndarray | None, core: int = 0) -> Array:
    """One value for all entries stays one."""
    if positions is None or np.ndim(x) <= core or np.shape(x)[-1 - core] == 1:
        return x
    if len(positions) == 1:
        first: Any = (..., slice(1), *[slice(None)] * core)
        return x[first]
    return gathered(x, positions, core)


@functools.lru_cache(16)
def _runs(series: Series | None, size: int) -> Runs:
    return Runs(series or Series.single(size))


class Sequential(Distribution):
    """One whose event holds one or more series. An argument may differ by entry."""

    sequential = True
    event_rank = 1
    sound_outside = True

    def _take(self, param: Param, spelling: str, value: Any) -> Any:
        value = xp.atleast_1d(value) if param.kind == "value" else value
        return super()._take(param, spelling, value)

    @functools.cached_property
    def runs(self) -> Runs:
        return _runs(self.along, self.size)
