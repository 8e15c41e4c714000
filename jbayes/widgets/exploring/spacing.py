"""Where a slider's stops and a curve's points fall along a column, and when its axis is log."""

from __future__ import annotations

import numpy as np

_CROWDED, _LEAST_RATIO = 0.15, 20
"""A column is skewed if half its rows lie in this share of its range, which spans this ratio."""


def is_skewed(low: float, median: float, high: float) -> bool:
    """Whether a log axis shows a column far better than a linear one.

    >>> is_skewed(6e4, 7e6, 1.3e9), is_skewed(1, 50, 100), is_skewed(0, 1, 100)
    (True, False, False)
    """
    return bool(0 < _LEAST_RATIO * low <= high and median - low < _CROWDED * (high - low))


def spread(distinct: np.ndarray, count: int, log: bool, units: np.ndarray | None) -> np.ndarray:
    """At most `count` round values from the first of a column's distinct values to the last.

    Half of the steps go by its quantiles and half by its axis, so that neither the crowd of rows
    nor a long tail is passed over. Each value is a multiple of the largest of the `units`, by
    default powers of ten, that is within its step.

    >>> spread(np.array([1.0, 2, 3, 4, 1000]), 6, False, None).tolist()
    [1.0, 3.0, 40.0, 400.0, 700.0, 1000.0]
    """
    on_axis = np.log(distinct) if log else distinct
    measure = np.linspace(0, 1, len(distinct)) + (on_axis - on_axis[0]) / np.ptp(on_axis)
    found = np.interp(np.linspace(0, 2, count), measure, on_axis)
    found = np.exp(found) if log else found
    steps = np.minimum(np.diff(found)[1:], np.diff(found)[:-1]).clip(np.finfo(float).tiny)
    if units is None:
        unit = 10 ** np.floor(np.log10(steps))
    else:
        unit = units[np.searchsorted(units[1:], steps, "right")]
    inner = [float(f"{value:.15g}") for value in np.round(found[1:-1] / unit) * unit]
    return np.unique(np.clip([*distinct[[0, -1]], *inner], distinct[0], distinct[-1]))
