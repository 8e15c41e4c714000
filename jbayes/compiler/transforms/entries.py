"""The choice of sampled entries: from flat coordinates to an array of a variable's shape."""

from __future__ import annotations

import math

import numpy as np

from jbayes.graph.evaluate import stretched
from jbayes.library import xp
from jbayes.library.numerics import reshaped
from jbayes.library.xp import Array


class Entries:
    """Every entry of an unconstrained array of this `shape` has a coordinate."""

    sampled: np.ndarray | None = None
    """A mask of the variable's sampled entries, unless they are all of them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.size = shape, math.prod(shape)

    def forward(self, flat: Array, start: int) -> Array:
        """The (..., *shape) array whose coordinates begin at `start`."""
        if self.size == 1 and not self.shape:
            return flat[..., start]
        part = self._spread(flat[..., start : start + self.size])
        return reshaped(part, part.shape[:-1] + self.shape)

    def inverse(self, array: Array) -> Array:
        """A (..., *shape) array as (..., size) coordinates."""
        lead = array.shape[: array.ndim - len(self.shape)]
        return stretched(array, self.shape).reshape(*lead, -1)

    def counted(self, log_jacobian: Array) -> Array:
        """A transform's log Jacobian, with 0 for the entries that have no coordinate."""
        return log_jacobian

    def completed(self, value: Array, log_jacobian: Array, event_axes: int) -> tuple[Array, Array]:
        """The constrained value with its data put back, and the log Jacobian of what is sampled."""
        return value, log_jacobian

    def _spread(self, part: Array) -> Array:
        return part


class SomeEntries(Entries):
    """The gaps of a partly observed variable. The other entries borrow a neighbour's coordinate."""

    sampled: np.ndarray

    def __init__(self, chosen: np.ndarray, sampled: np.ndarray, data: np.ndarray) -> None:
        """`chosen` masks the unconstrained array, and `sampled` the variable itself."""
        self.shape, self.size = chosen.shape, int(chosen.sum())
        self.chosen, self.sampled, self.data = chosen, sampled, data
        self._sources = np.maximum(np.cumsum(chosen) - 1, 0).astype(np.int32)

    def inverse(self, array: Array) -> Array:
        return super().inverse(array)[..., np.flatnonzero(self.chosen)]

    def counted(self, log_jacobian: Array) -> Array:
        return xp.where(self.chosen, log_jacobian, 0.0)

    def completed(self, value: Array, log_jacobian: Array, event_axes: int) -> tuple[Array, Array]:
        events = self.sampled.any(axis=tuple(range(event_axes, self.sampled.ndim)))
        return xp.where(self.sampled, value, self.data), xp.where(events, log_jacobian, 0.0)

    def _spread(self, part: Array) -> Array:
        return part[..., self._sources]
