"""Statistics that compare observations with replicates. Data sets lie along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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


def quantiles(data: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The (level, ...) quantiles of each data set, as values that occur in it."""
    ranks = np.ceil(levels * data.shape[-1] - 1e-9).astype(int) - 1
    return np.moveaxis(np.sort(data, axis=-1)[..., ranks], -1, 0)


def intervals(draws: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (mass, ...) ends of equal-tailed intervals of draws that lie along the first axis.

    One more draw falls below the k-th of n with chance k / (n + 1), so these ranks keep their
    coverage however few the draws are, and counts stay whole.
    """
    ordered, count = np.sort(draws, axis=0), len(draws)
    ranks = np.clip(np.round((1 - masses) / 2 * (count + 1)).astype(int) - 1, 0, (count - 1) // 2)
    return ordered[ranks], ordered[count - 1 - ranks]


def tallies(places: np.ndarray, size: int) -> np.ndarray:
    """How often each data set holds each of the positions from 0 to `size` - 1."""
    sets = places.reshape(-1, places.shape[-1])
    shifted = np.clip(sets, -1, size).astype(int) + 1 + (size + 2) * np.arange(len(sets))[:, None]
    counts = np.bincount(shifted.ravel(), minlength=len(sets) * (size + 2))
    return counts.reshape(*places.shape[:-1], size + 2)[..., 1:-1]


def frequencies(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each data set's counts in equal bins, each of which holds its left edge."""
    return tallies(np.floor((data - edges[0]) / (edges[1] - edges[0])), len(edges) - 1)


def ecdfs(data: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Each data set's share of values at or below each point of an even grid."""
    places = np.ceil((data - grid[0]) / (grid[1] - grid[0]) - 1e-9)
    return tallies(np.maximum(places, 0), len(grid)).cumsum(axis=-1) / data.shape[-1]


def densities(data: np.ndarray, edges: np.ndarray, width: float) -> np.ndarray:
    """Each data set's Gaussian kernel density at the bins' centres, reflected at the two ends."""
    step, size = edges[1] - edges[0], len(edges) - 1
    at, to = np.arange(size)[:, None], np.arange(size)
    mirrored = np.stack([at - to, at + to + 1, 2 * size - 1 - at - to])
    kernel = np.exp(-0.5 * (mirrored * step / max(width, 0.7 * step)) ** 2).sum(axis=0)
    kernel /= kernel.sum(axis=1, keepdims=True)
    return frequencies(data, edges) @ kernel / (data.shape[-1] * step)


def bandwidth(values: np.ndarray) -> float:
    """Silverman's rule."""
    low, high = np.quantile(values, [0.25, 0.75])
    return float(0.9 * min(values.std(), (high - low) / 1.34 or np.inf) * values.size**-0.2)


def stretch(observed: np.ndarray, replicates: np.ndarray) -> tuple[float, float]:
    """The values worth drawing: the data, and most of the replicates unless they dwarf it."""
    some = replicates.ravel()[:: max(replicates.size // 20_000, 1) | 1]
    low, high = quantiles(some, np.array([0.005, 0.995]))
    near, far = quantiles(some, np.array([0.1, 0.9]))
    least, most = (observed.min(), observed.max()) if observed.size else (near, far)
    reach = min(2 * (far - near) or np.inf, 30 * (most - least) or np.inf)
    low = min(least, max(low, min(near, least) - reach, least - 15 * reach))
    high = max(most, min(high, max(far, most) + reach, most + 15 * reach))
    margin = 0.0 if high > low else abs(low) / 100 or 0.5
    return float(low - margin), float(high + margin)


@dataclass(frozen=True)
class Binned:
    """Rows in bins of nearly equal size, in the order of some value."""

    bins: np.ndarray
    sizes: np.ndarray

    @classmethod
    def by(cls, values: np.ndarray, most: int = 10) -> Binned:
        """Equal values share a bin, and a bin holds about 15 rows or more."""
        count = int(np.clip(len(values) // 15, 1, most))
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
    """For each mass, which observations the model foresaw."""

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


def completed(observed: np.ndarray, sides: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """The data, with a replicate from beyond the bound for each value that is only a bound.

    `sides` is 1 for a lower bound, -1 for an upper one, and else 0. A bound that no replicate
    passes stays, and shows as the misfit that it is.
    """
    (bounds,) = np.nonzero(sides)
    beyond = sides[bounds] * (replicates[:, bounds] - observed[bounds]) >= 0
    luck = beyond * np.random.default_rng(0).random(beyond.shape)
    found, passed = observed.copy(), beyond.any(axis=0)
    found[bounds[passed]] = replicates[luck.argmax(axis=0), bounds][passed]
    return found


def steadied(curves: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """Curves on an even grid without their Monte Carlo jitter. No point moves more than `error`.

    A local quadratic keeps a smooth curve as it is, and the limit keeps a step sharp.
    """
    size = curves.shape[-1]
    if size < 15:
        return curves
    apart = (np.arange(size) - np.arange(size)[:, None]) / (size / 10)
    weights = np.exp(-0.25 * apart**2)
    powers = weights[..., None] * apart[..., None] ** np.arange(3)
    smoother = np.linalg.pinv(powers)[:, 0] * weights
    with np.errstate(invalid="ignore"):
        change = np.clip(curves @ smoother.T - curves, -error, error)
    return curves + np.nan_to_num(change)
