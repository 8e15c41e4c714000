"""An axis of time. Dates are drawn as days, under ticks at round dates."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.widgets.estimates import padded, spaced
from jbayes.widgets.formatting import axis_label, shorten
from jbayes.widgets.page import ChartAxis

_MOST_TICKS = 9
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
    spans = pd.to_timedelta(np.round(86_400 * days), "s")
    if not is_dated(like):
        return spans
    dates = spans + pd.Timestamp(0)
    if isinstance(like, pd.PeriodIndex):
        return dates.to_period(like.freq)
    return dates.tz_localize(like.tz, np.zeros(len(days), bool), "shift_forward")


def in_words(times: pd.Index, labels: pd.Index | None = None) -> list[str]:
    """The times as the user would write them. Past the `labels`, they are steps after the last."""
    if labels is None:
        return [f"{at:.10g}" for at in times] if times.dtype.kind == "f" else list(as_text(times))
    text = as_text(labels)
    return [text[at] if at < len(text) else f"+{at - len(text) + 1}" for at in times]


def time_axis(name: str, times: pd.Index, labels: pd.Index | None = None) -> ChartAxis:
    """An axis that holds these times, which are in order."""
    x = places(times)
    low, high = padded(x[0], x[-1], 0.01)
    whole, ticks = False, None
    if is_dated(times):
        ticks = date_ticks(low, high)
    elif labels is not None:
        some = spaced(len(x), _MOST_TICKS)
        words = (shorten(word, 12) for word in in_words(times[some], labels))
        ticks = list(zip(x[some], words, strict=True))
    elif times.dtype.kind != "m":
        whole = not np.any(x % 1)
    elif high - low > _MOST_TICKS:
        name, whole = f"{name} (days)", True
    else:
        unit, n, days, _ = _tick_step(high - low)
        counts = n * np.arange(np.ceil(low / (n * days)), high / (n * days))
        name, ticks = f"{name} ({_WORDS[unit]})", [(days * c, f"{c:g}") for c in counts]
    return ChartAxis(axis_label(name), low, high, ticks, whole)


def _tick_step(span: float) -> tuple[str, int, float, str]:
    steps = ((unit, n, days, style) for unit, days, sizes, style in _UNITS for n in sizes)
    return next(step for step in steps if span / (step[1] * step[2]) < _MOST_TICKS)


def date_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Round dates between two places.

    >>> [text for _, text in date_ticks(0, 1000)][:3]
    ['Jan 1970', 'Jul 1970', 'Jan 1971']
    """
    unit, n, _, style = _tick_step(high - low)
    ends = (np.array([low, high]) * 86_400).astype("datetime64[s]").astype(f"datetime64[{unit}]")
    counts = np.arange(*(ends.astype(int) + np.array([0, 1])))
    # Years are round from the year 0, and weeks begin on a Monday.
    counts = counts[(counts + {"Y": 1970, "D": 3}.get(unit, 0)) % n == 0]
    dates = pd.DatetimeIndex(counts.astype(f"datetime64[{unit}]").astype("datetime64[s]"))
    pairs = zip(places(dates).tolist(), dates.strftime(style), strict=True)
    return [(at, text) for at, text in pairs if at >= low]
