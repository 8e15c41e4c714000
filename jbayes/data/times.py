"""Times as numbers in which evenly spaced times are evenly spaced."""

from __future__ import annotations

import numpy as np
import pandas as pd

_ROUNDING = 0.02
"""Times such as 1990.083 and 1990.167 are rounded, so that their steps differ by this ratio."""
_LAST_WEEKDAY = 4
_DAYS_TO_SEE_A_WEEKEND = 10
"""With fewer distinct days, a weekend may be absent by chance."""


def ticks(times: pd.Index) -> np.ndarray:
    """Distinct times in increasing order, counted in their own unit.

    Months differ in length, days do where the clocks change, and weekdays skip the weekend.

    >>> np.diff(ticks(pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30"]))).tolist()
    [1, 2]
    """
    if isinstance(times, pd.PeriodIndex | pd.TimedeltaIndex):
        return times.asi8  # type: ignore[union-attr]
    if not isinstance(times, pd.DatetimeIndex):
        return np.arange(len(times))
    local = times.tz_localize(None)
    days = local.to_numpy().astype("datetime64[D]")
    if not np.diff(days).all() or (times[1:] - times[:-1]).nunique() == 1:
        return times.asi8  # type: ignore[attr-defined]
    months = days.astype("datetime64[M]").astype(int)
    apart = np.diff(days).astype(int)
    if np.diff(months).all() and (apart % apart.min(initial=np.iinfo(int).max)).any():
        return months
    if len(days) >= _DAYS_TO_SEE_A_WEEKEND and local.day_of_week.max() <= _LAST_WEEKDAY:
        return np.busday_count(days[0], days) if apart.min() == 1 else days.astype(int)
    return days.astype(int)


def skips(intervals: np.ndarray) -> np.ndarray:
    """Which of these positive intervals skip a step, if the times are otherwise evenly spaced.

    They are if each interval is a multiple of the shortest, and none is commoner than that.

    >>> skips(np.array([7, 7, 14])).tolist(), skips(np.array([7, 9, 14])).tolist()
    ([False, False, True], [False, False, False])
    """
    if not len(intervals):
        return np.zeros(0, bool)
    ratios = intervals / np.median(intervals[intervals < 1.5 * intervals.min()])
    steps = np.rint(ratios)
    commonest = np.unique(steps, return_counts=True)[1].argmax()
    even = commonest == 0 and np.allclose(ratios, steps, rtol=_ROUNDING)
    return even & (steps > 1)
