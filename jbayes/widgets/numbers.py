"""Small statistics for pictures, and how numbers are written."""

from __future__ import annotations

import math

import numpy as np


def written(value: float, scale: float | None = None) -> str:
    """A number to three figures of `scale`, which is the size of the differences that matter.

    >>> written(1851.237, 12.0), written(0.000012345), written(-2.0)
    ('1851.2', '1.23e−05', '−2.00')
    """
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞" if value > 0 else "−∞"
    size = abs(scale if scale and math.isfinite(scale) else value) or 1.0
    places = 2 - math.floor(math.log10(size))
    if -5 < places < (16 if abs(value) > 0.01 else 7):
        text = f"{round(value, max(places, 0)) + 0.0:.{max(places, 0)}f}"
    else:
        extra = math.floor(math.log10(abs(value) or size)) + places
        text = f"{value:.{min(max(extra, 0), 12)}e}"
    return text.replace("-", "−")


def extent(values: np.ndarray) -> tuple[float, float]:
    """The stretch that is worth drawing: all of the values, unless their tails are very long."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    least, low, high, most = np.quantile(values, [0, 0.025, 0.975, 1])
    reach = 0.6 * (high - low) or most - least
    low, high = max(least, low - reach), min(most, high + reach)
    margin = 0.0 if high > low else abs(low) / 100 or 0.5
    return float(low - margin), float(high + margin)


def density(
    values: np.ndarray, low: float, high: float, points: int = 96
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian kernel density on a grid, reflected at its ends so that bounds stay sharp."""
    values = values[np.isfinite(values)]
    step = (high - low) / points
    grid = low + step * (np.arange(points) + 0.5)
    if not values.size:
        return grid, np.zeros(points)
    bins = (values[(values >= low) & (values <= high)] - low) / step
    counts = np.bincount(bins.astype(int).clip(0, points - 1), minlength=points)
    quartiles = np.quantile(values, [0.25, 0.75])
    spread = min(values.std(), (quartiles[1] - quartiles[0]) / 1.34 or np.inf)
    width = np.clip(1.06 * spread * values.size**-0.2 / step, 0.7, points / 4)
    reach = math.ceil(3 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    smooth = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
    return grid, smooth / (values.size * step)


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions among `count`, the first and the last included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def percent(share: float | np.floating) -> str:
    """A share as a percentage, finer where it is nearly none or all."""
    places = 0 if share in (0, 1) else 2 if min(share, 1 - share) < 0.001 else 1
    # Halves go to the even digit, so that two shares of a whole still add up to it.
    units = round(round(float(share) * 10 ** (places + 2), 6), 0)
    return f"{units / 10**places:.{places}f}%"
