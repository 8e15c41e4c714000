"""Statistics that compare observations with replicates. Data sets lie along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jbayes.widgets.estimates import count_positions, padded, quantiles

ENOUGH_VALUES = 20_000
"""So many values fix a histogram or a quantile to within a pixel."""
MOST_BINS, ROWS_PER_BIN = 10, 15
"""With fewer rows in a bin, the share of events in it is mostly noise."""
STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda y: y.mean(axis=-1),
    "sd": lambda y: y.std(axis=-1, ddof=int(y.shape[-1] > 1)),
    "min": lambda y: y.min(axis=-1),
    "max": lambda y: y.max(axis=-1),
    "share of zeros": lambda y: (y == 0).mean(axis=-1),
}


def p_value(observed: float, replicated: np.ndarray) -> float:
    """The share of replicates above the observed value. Ties count half, so 0.5 is typical.

    >>> p_value(1.0, np.array([0.0, 1.0, 2.0, 3.0]))
    0.625
    """
    ties = np.isclose(replicated, observed, rtol=1e-12, atol=0)
    return float(np.mean(np.where(ties, 0.5, replicated > observed)))


def ecdfs(data: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Each data set's share of values at or below each point of an even grid."""
    places = np.ceil((data - grid[0]) / (grid[1] - grid[0]) - 1e-9)
    return count_positions(np.maximum(places, 0), len(grid)).cumsum(axis=-1) / data.shape[-1]


def joint_extent(observed: np.ndarray, replicates: np.ndarray) -> tuple[float, float]:
    """The values worth drawing: the data, and most of the replicates unless they dwarf it."""
    some = replicates.ravel()[:: max(replicates.size // ENOUGH_VALUES, 1) | 1]
    low, high = quantiles(some, np.array([0.005, 0.995]))
    near, far = quantiles(some, np.array([0.1, 0.9]))
    least, most = (observed.min(), observed.max()) if observed.size else (near, far)
    reach = min(2 * (far - near) or np.inf, 30 * (most - least) or np.inf)
    low = min(least, max(low, min(near, least) - reach, least - 15 * reach))
    high = max(most, min(high, max(far, most) + reach, most + 15 * reach))
    return padded(low, high)


@dataclass(frozen=True)
class Binned:
    """Rows in bins of nearly equal size, in the order of some value."""

    bins: np.ndarray
    sizes: np.ndarray

    @classmethod
    def by(cls, values: np.ndarray) -> Binned:
        """Equal values share a bin."""
        count = int(np.clip(len(values) // ROWS_PER_BIN, 1, MOST_BINS))
        cuts = np.unique(values)
        if len(cuts) > max(count, 5):
            cuts = quantiles(values, np.arange(1, count + 1) / count)
        bins = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
        return cls(bins, np.bincount(bins))

    def means(self, data: np.ndarray) -> np.ndarray:
        """Each data set's mean in each bin."""
        return data @ (self.bins[:, None] == np.arange(len(self.sizes))).astype(float) / self.sizes


@dataclass(frozen=True)
class Coverage:
    """For each mass, which observations lie inside their predictive interval or set."""

    inside: np.ndarray
    """A (mass, row) mask."""
    expected: np.ndarray
    """The share of replicates inside. Whole numbers and labels put it above the mass."""

    @classmethod
    def of_intervals(
        cls, observed: np.ndarray, replicates: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Coverage:
        some = replicates[:: max(replicates.size // 50_000, 1)]
        expected = [np.mean((some >= a) & (some <= b)) for a, b in zip(low, high, strict=True)]
        return cls((observed >= low) & (observed <= high), np.array(expected))

    @classmethod
    def of_labels(cls, observed: np.ndarray, chances: np.ndarray, masses: np.ndarray) -> Coverage:
        """By the fewest labels that hold the mass, given the (row, label) chances."""
        order = np.argsort(-chances, axis=1, kind="stable")
        ranked = np.take_along_axis(chances, order, axis=1)
        before = np.empty_like(chances)
        np.put_along_axis(before, order, ranked.cumsum(axis=1) - ranked, axis=1)
        own = before[np.arange(len(observed)), observed.astype(int)]
        expected = [np.sum(chances * (before < mass)) / len(chances) for mass in masses]
        return cls(own < masses[:, None], np.array(expected))


def impute_censored(
    observed: np.ndarray, sides: np.ndarray, replicates: np.ndarray, far: np.ndarray | None = None
) -> np.ndarray:
    """The data, with a replicate from beyond the bound for each value that is only a bound.

    `sides` is 1 for a lower bound, -1 for an upper one, and else 0. A bound that no replicate
    passes stays, and shows as the misfit that it is. An interval has a `far` bound too.
    """
    (bounds,) = np.nonzero(sides)
    beyond = sides[bounds] * (replicates[:, bounds] - observed[bounds]) >= 0
    if far is not None:
        beyond &= ~(replicates[:, bounds] > far[bounds])
    priority = beyond * np.random.default_rng(0).random(beyond.shape)
    found, passed = observed.copy(), beyond.any(axis=0)
    found[bounds[passed]] = replicates[priority.argmax(axis=0), bounds][passed]
    return found
