"""Summaries of arrays for drawing: ranges, samples of rows, quantiles, histograms and densities.

Where a function takes several data sets at once, each lies along the last axis.
"""

from __future__ import annotations

import math

import numpy as np

TAIL_REACH = 0.6
"""How far past the central 95% a picture goes, in its widths. This holds a normal's draws."""
SCOTT, SILVERMAN = 1.06, 0.9
"""Factors of a kernel's bandwidth: the best for a normal shape, and one that keeps more detail."""
NORMAL_IQR = 1.34
LEAST_BANDWIDTH = 0.7
"""In bins. A narrower kernel would show the bins themselves."""


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest finite value, or 0 and 1 if there is none."""
    values = values[np.isfinite(values)]
    return (values.min(), values.max()) if values.size else (0.0, 1.0)


def padded(low: float, high: float, share: float = 0.0) -> tuple[float, float]:
    """A range widened on each side by a share of its width. A single point is given some width."""
    margin = share * (high - low) if high > low else abs(low) / 100 or 0.5
    return float(low - margin), float(high + margin)


def extent(values: np.ndarray) -> tuple[float, float]:
    """The range that is worth drawing: all of the values, unless their tails are very long."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    least, low, high, most = np.quantile(values, [0, 0.025, 0.975, 1])
    reach = TAIL_REACH * (high - low) or most - least
    return padded(max(least, low - reach), min(most, high + reach))


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions among `count`, the first and the last included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def steps_around(x: np.ndarray) -> np.ndarray:
    """The left and the right end of a level step about each place."""
    return np.repeat(np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]], 2)[1:-1]


def subsample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows, in order. They are drawn at random, but the same each time."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def pooled(values: np.ndarray) -> np.ndarray:
    """(chain, draw, ...) values as a (draw, entry) matrix."""
    return values.reshape(values.shape[0] * values.shape[1], -1)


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


def count_positions(places: np.ndarray, size: int) -> np.ndarray:
    """How often each data set holds each of the positions from 0 to `size` - 1."""
    sets = places.reshape(-1, places.shape[-1])
    shifted = np.clip(sets, -1, size).astype(int) + 1 + (size + 2) * np.arange(len(sets))[:, None]
    counts = np.bincount(shifted.ravel(), minlength=len(sets) * (size + 2))
    return counts.reshape(*places.shape[:-1], size + 2)[..., 1:-1]


def frequencies(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each data set's counts in equal bins, each of which holds its left edge."""
    return count_positions(np.floor((data - edges[0]) / (edges[1] - edges[0])), len(edges) - 1)


def bandwidth(values: np.ndarray, factor: float) -> float:
    """The rule of thumb for a Gaussian kernel, from the smaller of two measures of spread."""
    low, high = np.quantile(values, [0.25, 0.75])
    spread = min(values.std(), (high - low) / NORMAL_IQR or np.inf)
    return float(factor * spread * values.size**-0.2)


def densities(data: np.ndarray, edges: np.ndarray, width: float) -> np.ndarray:
    """Each data set's Gaussian kernel density at the centres of equal bins.

    It is reflected at the two ends, so that bounds stay sharp.
    """
    size = len(edges) - 1
    step = (edges[-1] - edges[0]) / size
    places = np.floor((data - edges[0]) / step)
    counts = count_positions(np.where(data > edges[-1], size, places.clip(max=size - 1)), size)
    sigma = np.clip(width / step, LEAST_BANDWIDTH, size / 4)
    offsets = np.arange(-math.ceil(3 * sigma), math.ceil(3 * sigma) + 1)
    kernel = np.bincount(offsets % (2 * size), np.exp(-0.5 * (offsets / sigma) ** 2), 2 * size)
    # Beside their mirror image the counts are periodic, so reflection is a circular convolution.
    spectrum = np.fft.rfft(np.concatenate([counts, counts[..., ::-1]], axis=-1))
    smooth = np.fft.irfft(spectrum * np.fft.rfft(kernel / kernel.sum()))[..., :size]
    return smooth.clip(0) / (data.shape[-1] * step)


def density(
    values: np.ndarray, low: float, high: float, points: int = 96
) -> tuple[np.ndarray, np.ndarray]:
    """A grid between two ends, and the kernel density of one set of draws on it."""
    values, edges = values[np.isfinite(values)], np.linspace(low, high, points + 1)
    height = densities(values, edges, bandwidth(values, SCOTT)) if values.size else np.zeros(points)
    return (edges[:-1] + edges[1:]) / 2, height
