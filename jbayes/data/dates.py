"""Dates and times, in one time zone."""

from __future__ import annotations

import contextlib
from typing import Any

import pandas as pd

from jbayes.data.hints import quoted
from jbayes.data.labels import as_text
from jbayes.errors import ModelError


def as_dates_like(labels: pd.Index, like: pd.DatetimeIndex) -> pd.Index:
    """Dates, or text that spells dates, in the zone of others. Other labels are left alone.

    Text without an offset is a local time in that zone.
    """
    if labels.inferred_type == "string":
        dates = list(map(_date_in, labels))
        if any(map(pd.isna, dates)):
            return labels
        dates = [_in_zone(_localised(date, like), like) for date in dates]
        unit: Any = "ns" if any(date.nanosecond for date in dates) else "us"
        return pd.DatetimeIndex(dates, dtype=like[:0].as_unit(unit).dtype)
    if isinstance(labels, pd.DatetimeIndex) and len(labels):
        return _in_zone(labels, like)
    return labels


def spells_dates(labels: pd.Index) -> bool:
    """Whether these are dates, or text that begins like 2020-03-01."""
    return bool(as_text(labels).str.match(r"\d{4}-\d\d-\d\d").all())


def _date_in(text: str) -> Any:
    """The date that ISO 8601 text spells, or NaT."""
    try:
        return pd.to_datetime(text, format="ISO8601")
    except pd.errors.OutOfBoundsDatetime:
        # pandas 2 reads it in nanoseconds, which reach back only to 1677.
        with contextlib.suppress(ValueError):
            return pd.Timestamp(text)
    except ValueError:
        pass
    return pd.NaT


def _localised(date: pd.Timestamp, like: pd.DatetimeIndex) -> pd.Timestamp:
    if date.tz is not None or like.tz is None:
        return date
    # Where the clocks go forward at midnight, the day begins at the first time that exists.
    local = date.tz_localize(like.tz, ambiguous="NaT", nonexistent="shift_forward")
    if pd.isna(local):
        raise ModelError(
            f"{date} happens twice in {like.tz}, as the clocks go back.",
            f'Add its offset from UTC, as in "{date.tz_localize(like.tz, ambiguous=True)}".',
        )
    return local


def _in_zone(dates: Any, like: pd.DatetimeIndex) -> Any:
    if (dates.tz is None) != (like.tz is None):
        raise ModelError(
            f"Times in {dates.tz or like.tz} meet times that have no time zone.",
            "Give both a zone with `.dt.tz_localize(zone)`, or neither.",
        )
    return dates if like.tz is None else dates.tz_convert(like.tz)


def as_dates(name: str, series: pd.Series) -> pd.Series:
    """Dates and times in pandas' own type, which has one time zone."""
    try:
        return pd.to_datetime(series)
    except pd.errors.OutOfBoundsDatetime as error:
        cause = f"`{name}` holds a date that pandas cannot represent: {error}."
        raise ModelError(cause, "If it marks a gap, replace it with None.") from None
    except (TypeError, ValueError):
        zones = dict.fromkeys(str(getattr(x, "tzinfo", None)) for x in series.dropna())
        raise ModelError(
            f"`{name}` mixes time zones ({quoted(zones)}), so it is not clear when a day begins.",
            "Put it in one zone: `pd.to_datetime(column, utc=True).dt.tz_convert(zone)`, which"
            " takes times that have no zone as UTC.",
        ) from None
