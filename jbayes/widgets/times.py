"""An axis of time. Dates and durations are placed on it as days."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.data.dates import as_dates_like
from jbayes.errors import ModelError
from jbayes.widgets.estimates import padded, spaced
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import ChartAxis

_MOST_TICKS = 9
_MILLISECONDS = 86_400_000
_UNITS = (
    ("s", 1 / 86_400, (1, 5, 15, 30), "%H:%M:%S"),
    ("m", 1 / 1440, (1, 5, 15, 30), "%d %b %H:%M"),
    ("h", 1 / 24, (1, 3, 6, 12), "%d %b %H:%M"),
    ("D", 1, (1, 2, 7, 14), "%d %b %Y"),
    ("M", 30.4, (1, 2, 3, 6), "%b %Y"),
    ("Y", 365.25, (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000), "%Y"),
)
"""For ticks: each unit of the calendar, its length in days, its round multiples and its format."""
_WORDS = {"s": "seconds", "m": "minutes", "h": "hours", "D": "days"}
ROUND_TIMES = np.array([1 / _MILLISECONDS, *(days for _, days, _, _ in _UNITS if days <= 1)])
"""What a time may be rounded to, in days."""


def is_timed(times: pd.Index | None) -> bool:
    """Whether these are dates or durations."""
    return is_dated(times) or isinstance(times, pd.TimedeltaIndex)


def is_dated(times: pd.Index | None) -> bool:
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def places(times: Any) -> np.ndarray:
    """Times as numbers: dates in days on their own clock, and durations in days."""
    if is_dated(times):
        dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
        times = dates.tz_localize(None).to_numpy() - np.datetime64(0, "D")
    return np.asarray(times / np.timedelta64(1, "D") if times.dtype.kind == "m" else times, float)


def dates_at(days: np.ndarray, like: Any) -> pd.Index:
    """The inverse of `places`, for dates or durations of the same kind as these."""
    # In milliseconds, since nanoseconds reach back only to 1678.
    spans = pd.TimedeltaIndex(np.round(_MILLISECONDS * days).astype("timedelta64[ms]"))
    if not is_dated(like):
        return spans
    dates = spans + pd.Timestamp(0).as_unit("ms")
    if isinstance(like, pd.PeriodIndex):
        return dates.to_period(like.freqstr)
    return dates.tz_localize(like.tz, np.zeros(len(days), bool), "shift_forward")


def in_words(times: pd.Index, labels: pd.Index | None = None) -> list[str]:
    """The times as the user would write them. Past the `labels`, they are steps after the last."""
    if labels is None:
        return [f"{at:.10g}" for at in times] if times.dtype.kind == "f" else list(as_text(times))
    text = as_text(labels)
    return [text[at] if at < len(text) else f"+{at - len(text) + 1}" for at in times]


def place_of(given: Any, like: pd.Index, name: str) -> float:
    """The place of a time that a user gave for the column `name`, as an object or as text."""
    try:
        if isinstance(like, pd.PeriodIndex):
            times: pd.Index = pd.PeriodIndex([pd.Period(str(given), like.freqstr)])
        elif isinstance(like, pd.DatetimeIndex):
            times = as_dates_like(pd.Index([str(given).strip()]), like)
        else:
            # As a duration, pandas would read a bare number as nanoseconds.
            bare = not any(map(str.isalpha, str(given))) and ":" not in str(given)
            times = pd.Index([]) if bare else pd.to_timedelta([given])
        if is_timed(times) and not times.hasnans:
            return float(places(times)[0])
    except (TypeError, ValueError):
        pass
    what = "a date" if is_dated(like) else "a duration"
    raise ModelError(
        f"`{name}` takes {what}, not {given!r}.", f'Write it like "{as_text(like)[0]}".'
    )


def time_axis(name: str, times: pd.Index, labels: pd.Index | None = None) -> ChartAxis:
    """An axis that holds these times, which are in order."""
    x = places(times)
    low, high = padded(x[0], x[-1], 0.01)
    if is_dated(times):
        return ChartAxis(axis_label(name), low, high, scale="time")
    whole, ticks = False, None
    if labels is not None:
        some = spaced(len(x), _MOST_TICKS)
        ticks = list(zip(x[some], in_words(times[some], labels), strict=True))
    elif times.dtype.kind != "m":
        whole = not np.any(x % 1)
    elif high - low > _MOST_TICKS:
        name, whole = f"{name} (days)", True
    else:
        unit, n, days, _ = _tick_step(high - low)
        counts = n * np.arange(np.ceil(low / (n * days)), high / (n * days))
        name, ticks = f"{name} ({_WORDS[unit]})", [(days * c, f"{c:g}") for c in counts]
    return ChartAxis(axis_label(name), low, high, ticks, whole)


def _tick_step(span: float, most: int = _MOST_TICKS) -> tuple[str, int, float, str]:
    steps = [(unit, n, days, style) for unit, days, sizes, style in _UNITS for n in sizes]
    return next((step for step in steps if span / (step[1] * step[2]) < most), steps[-1])


def date_ticks(low: float, high: float, most: int = _MOST_TICKS) -> list[tuple[float, str]]:
    """Round dates between two places.

    >>> [text for _, text in date_ticks(0, 1000)][:3]
    ['Jan 1970', 'Jul 1970', 'Jan 1971']
    """
    unit, n, _, style = _tick_step(high - low, most)
    ends = (np.array([low, high]) * 86_400).astype("datetime64[s]").astype(f"datetime64[{unit}]")
    counts = np.arange(*(ends.astype(int) + np.array([0, 1])))
    # Years are round from the year 0, and weeks begin on a Monday.
    counts = counts[(counts + {"Y": 1970, "D": 3}.get(unit, 0)) % n == 0]
    dates = pd.DatetimeIndex(counts.astype(f"datetime64[{unit}]").astype("datetime64[s]"))
    pairs = zip(places(dates).tolist(), dates.strftime(style), strict=True)
    return [(at, text) for at, text in pairs if at >= low]
