"""How the entries of an axis follow one another, in one series or several."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Series:
    """Entries in one or more series, which may be interleaved and stored in any order.

    >>> series = Series.sorted_by(np.array([2, 1, 1, 3]), groups=np.array([0, 1, 0, 0]))
    >>> series.previous.tolist(), series.step.tolist(), series.earlier(2).tolist()
    ([2, -1, -1, 0], [1, 0, 0, 2], [-1, -1, -1, 2])
    """

    previous: np.ndarray
    """For each entry, the position of the one before it, or -1 if it is the first of its series."""

    @classmethod
    def single(cls, size: int) -> Series:
        """One series, in the order in which its entries are stored."""
        return cls(np.arange(size) - 1)

    @classmethod
    def sorted_by(cls, times: np.ndarray, groups: np.ndarray) -> Series:
        """One series for each group, in order of time."""
        order = np.lexsort((times, groups))
        previous = np.full(len(order), -1)
        previous[order[1:]] = np.where(np.diff(groups[order]) == 0, order[:-1], -1)
        return cls(previous)

    @cached_property
    def _from_start(self) -> tuple[np.ndarray, np.ndarray]:
        # Pointer jumping: each round doubles how far back an entry points.
        step = (self.previous >= 0).astype(int)
        first = np.where(step, self.previous, np.arange(len(step)))
        while (further := step[first]).any():
            step, first = step + further, first[first]
        return first, step

    @property
    def first(self) -> np.ndarray:
        """For each entry, the position of the first entry of its series."""
        return self._from_start[0]

    @property
    def step(self) -> np.ndarray:
        """For each entry, how many come before it in its series."""
        return self._from_start[1]

    @cached_property
    def order(self) -> np.ndarray:
        """The entries' positions, one series after another, each from its start."""
        return np.lexsort((self.step, self.first))

    @cached_property
    def rank(self) -> np.ndarray:
        """For each entry, its place in `order`."""
        return np.argsort(self.order)

    def earlier(self, k: int) -> np.ndarray:
        """For each entry, the position of the one `k` steps before it, or -1."""
        return np.where(self.step >= k, self.order[np.maximum(self.rank - k, 0)], -1)
