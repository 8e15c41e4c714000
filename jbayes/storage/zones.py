"""Time zones in a file: a name to try, and each time's offset from UTC, which has the last word.

A name may mean nothing on another machine, or something else, and many zones have none.
"""

from __future__ import annotations

import contextlib
import datetime
import importlib
import re
import zoneinfo
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

Clock = pd.Series
"""Seconds east of UTC, indexed by naive times in UTC."""

_KEY = r"[\w+-]+(?:/[\w+-]+)*"
_SHOWN = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+[+-]\d\d:[\d:]+")
_SCREENED = 50
"""Times at which each of the 600 named zones is tried, before it is tried at all of them."""
_dateutil, _pytz = (partial(importlib.import_module, name) for name in ("dateutil.tz", "pytz"))


def _fixed(seconds: float, name: str | None = None) -> datetime.timezone:
    offset = datetime.timedelta(seconds=seconds)
    return datetime.timezone(offset) if name is None else datetime.timezone(offset, name)


# How each library spells a zone, and the zones that it may mean, best first.
_SPELLINGS: tuple[tuple[str, Callable[..., Any]], ...] = (
    (rf"pytz:({_KEY})", lambda key: _pytz().timezone(key)),
    (r"UTC", lambda: datetime.UTC),
    (rf"(?:pytz:)?({_KEY})", zoneinfo.ZoneInfo),
    (r"UTC([+-]\d\d:[\d:]+)", lambda east: datetime.time.fromisoformat(f"00:00{east}").tzinfo),
    (rf"tzfile\('(?:.*zoneinfo/)?({_KEY})'\)", lambda key: _dateutil().gettz(key)),
    (r"tzutc\(\)", lambda: _dateutil().tzutc()),
    (r"tzlocal\(\)", lambda: _dateutil().tzlocal()),
    (r"tzoffset\(.*, (-?\d+)\)", lambda seconds: _dateutil().tzoffset(None, int(seconds))),
    (r"pytz\.FixedOffset\((-?\d+)\)", lambda minutes: _pytz().FixedOffset(int(minutes))),
    (r"pytz\.FixedOffset\((-?\d+)\)", lambda minutes: _fixed(60 * int(minutes))),
    (r"fixed:(-?\d+):(.*)", lambda seconds, name: _fixed(int(seconds), name)),
)


def name_of(zone: Any) -> str:
    """The zone as text, from which `zoned` can usually find it."""
    if isinstance(zone, datetime.timezone) and zone is not datetime.UTC:
        return f"fixed:{zone.utcoffset(None).total_seconds():.0f}:{zone}"
    return f"pytz:{zone.zone}" if getattr(zone, "zone", None) else str(zone)


def offsets(times: pd.DatetimeIndex) -> np.ndarray:
    """Each time's seconds east of UTC, with 0 at a gap."""
    apart = times.tz_localize(None) - times.tz_convert(None)
    return np.nan_to_num(apart.total_seconds().to_numpy()).astype(np.int32)


def zoned(utc: np.ndarray, name: str, east: np.ndarray) -> pd.DatetimeIndex:
    """The times in the named zone, or in any other that gives them these offsets."""
    return _in_zone(utc, _choose(name, [pd.Series(east, utc)[~np.isnat(utc)]]))


class ShownTimes:
    """The times that a file's groups spell out as text.

    Release 0.1 saved only a zone's name, so these are the one record of its offsets.
    """

    def __init__(self, texts: Callable[[], Iterable[np.ndarray]] = tuple) -> None:
        self._texts = texts

    def zoned(self, utc: np.ndarray, name: str) -> pd.DatetimeIndex:
        """The times in the zone in which they were shown, or else in the named one."""
        certain = name == "UTC" or ("/" in name and any(_named(name)))
        instants = utc.astype("datetime64[us]")
        clocks = [] if certain else [each[each.index.isin(instants)] for each in self._clocks]
        most = max(map(len, clocks), default=0)
        return _in_zone(utc, _choose(name, [each for each in clocks if len(each) == most > 0]))

    @cached_property
    def _clocks(self) -> list[Clock]:
        clocks = []
        for texts in self._texts():
            shown = filter(_SHOWN.fullmatch, map(str, pd.unique(texts.ravel())))
            if times := [*map(datetime.datetime.fromisoformat, shown)]:
                east = np.array([time.utcoffset() for time in times], "timedelta64[s]")
                wall = np.array([time.replace(tzinfo=None) for time in times], "datetime64[us]")
                clocks.append(pd.Series(east.astype(int), wall - east))
        return clocks


def _in_zone(utc: Any, zone: datetime.tzinfo) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone)


def _named(name: str) -> Iterator[datetime.tzinfo]:
    for spelling, find in _SPELLINGS:
        zone = None
        if match := re.fullmatch(spelling, name):
            with contextlib.suppress(ImportError, KeyError, OSError, ValueError):
                zone = find(*match.groups())
        if zone is not None:
            yield zone


def _choose(name: str, clocks: list[Clock]) -> datetime.tzinfo:
    """The named zone if it agrees with one of the clocks, or else a zone that fits the first."""
    for zone in _named(name):
        if not clocks or any(_agrees(zone, clock) for clock in clocks):
            return zone
    if not clocks or clocks[0].empty:
        return datetime.UTC
    clock = clocks[0]
    if clock.nunique() == 1:
        return _fixed(int(clock.iloc[0]))
    few = clock.iloc[:: 1 + len(clock) // _SCREENED]
    every = map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones()))
    return next((z for z in every if _agrees(z, few) and _agrees(z, clock)), datetime.UTC)


def _agrees(zone: datetime.tzinfo, clock: Clock) -> bool:
    return np.array_equal(offsets(_in_zone(clock.index, zone)), clock.to_numpy())
