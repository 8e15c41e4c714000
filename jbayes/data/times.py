"""Times as numbers in which evenly spaced times are evenly spaced."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

_ROUNDING = 0.02
"""Times such as 1990.083 and 1990.167 are rounded, so that their steps differ by this ratio."""
_LAST_WEEKDAY, _SHORTEST_MONTH = 4, 28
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


def as_clock(times: pd.Index) -> np.ndarray:
    """The `ticks` of times that may repeat or be out of order. Numbers stay as they are.

    >>> np.diff(as_clock(pd.to_datetime(["2024-04-30", "2024-01-31", "2024-02-29"]))).tolist()
    [-3, 1]
    """
    if times.dtype.kind in "iuf":
        return times.to_numpy(float if times.dtype.kind == "f" else np.int64)
    codes, distinct = times.factorize(sort=True)
    return ticks(pd.Index(distinct))[codes]


def spacing(times: pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex) -> Any:
    """The step of evenly spaced times, or None. That of periods is a count of them.

    >>> spacing(pd.to_datetime(["2024-01-15", "2024-02-15", "2024-03-15"]))
    <DateOffset: months=1>
    """
    if isinstance(times, pd.PeriodIndex):
        steps = np.unique(np.diff(ticks(times))) if len(times) > 1 else [1]
        return int(steps[0]) if len(steps) == 1 else None
    if isinstance(times, pd.TimedeltaIndex):
        return pd.TimedeltaIndex(times, freq="infer").freq
    # Of the days of a month, pandas knows only the first and the last.
    months = np.diff(12 * times.year + times.month)
    within = 1 < times.day[0] <= _SHORTEST_MONTH and not times.is_month_end.all()
    if len(months) > 1 and months[0] > 0 and within:
        step = pd.DateOffset(months=int(months[0]))
        if times[1:].equals(times[:-1] + step):
            return step
    return pd.DatetimeIndex(times, "infer").freq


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
