"""The next values of a column that follows the calendar, a trend or a cycle."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from jbayes.data.times import as_clock

ROUNDING = 1e-2
"""Of a step. Times such as 1990.083 are rounded."""
_LONGEST_CYCLE, _LEAST_REPEATED = 400, 8
"""A year of days; and the steps that must repeat earlier ones for that to be no accident."""
_EXACT = 1e-6
_PARTS = "day_of_week", "hour", "quarter", "month", "day", "year", "day_of_year"


class Patterns:
    """Takes columns from the `past` times to the `later` ones.

    It goes by the times where it can, since absent rows and months of unequal length break a cycle
    of rows.

    >>> days = pd.date_range("2024-01-01", "2024-04-02")
    >>> Patterns(days[:-3], days[-3:]).next_values(days.month.to_numpy(float)[:-3]).tolist()
    [3.0, 4.0, 4.0]
    """

    def __init__(self, past: pd.Index, later: pd.Index) -> None:
        self.known, self.count = len(past), len(later)
        self._times = past.append(later)

    def next_values(self, values: np.ndarray) -> np.ndarray | None:
        """A column's later values, or None if it has no pattern."""
        if np.isfinite(values).all() and np.ptp(values):
            for found in chain(self._trends(values), self._parts(values), self._seasons(values)):
                return found[self.known :]
        return continued(values, self.count)

    def _trends(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """A straight line in time, as a count of days or a year with decimals is."""
        for clock in self._clocks if self.known > _LEAST_REPEATED else ():
            line = np.polynomial.Polynomial.fit(clock[: self.known], values, 1)(clock)
            if not np.any(values % 1) and np.abs(line - line.round()).max() < _EXACT:
                line = line.round()
            slack = _slack(values, np.abs(np.diff(line)).min())
            if np.abs(line[: self.known] - values).max() <= 2 * slack:
                yield line

    def _parts(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """A part of the date, counted from any number. What only rises may be a count of rows."""
        for part in self._calendar if np.diff(values).min() <= 0 else ():
            shift = values - part[: self.known]
            # A switch from 0 to 1 may fall at the turn of a month, and count no months.
            if not np.ptp(shift) and (not shift[0] or np.ptp(values) > 1):
                yield part + shift[0]

    def _seasons(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """A value that has come with a part of the date every time, as a day's name has."""
        for first, recurs in self._cycles:
            found = values[first]
            same = np.abs(found[: self.known] - values).max() <= _EXACT * np.ptp(values)
            # What stood out on one occasion alone, as a strike does, is no season.
            if same and np.ptp(values[recurs]):
                yield found

    @cached_property
    def _dates(self) -> pd.DatetimeIndex | None:
        times = self._times
        dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
        return dates.tz_localize(None) if isinstance(dates, pd.DatetimeIndex) else None

    @cached_property
    def _clocks(self) -> list[np.ndarray]:
        """The times from the first, in their own unit and as elapsed time."""
        elapsed = [] if self._dates is None else [self._dates.to_numpy().astype(np.int64)]
        return [clock - clock[0] for clock in (as_clock(self._times), *elapsed)]

    @cached_property
    def _calendar(self) -> list[np.ndarray]:
        """The parts of the dates that a table may have a column for."""
        if (dates := self._dates) is None:
            return []
        parts = [*(getattr(dates, name) for name in _PARTS), dates.isocalendar().week]
        return [part.to_numpy(int) for part in parts]

    @cached_property
    def _cycles(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each part that comes round: every time's first like row, and the rows of returns."""
        found = []
        for part in self._calendar:
            _, first, inverse = np.unique(part, return_index=True, return_inverse=True)
            changes = 1 + np.flatnonzero(np.diff(part[: self.known]))
            returns = np.setdiff1d(changes, first)
            if first.max() < self.known and len(returns) >= _LEAST_REPEATED:
                found.append((first[inverse], returns))
        return found


def _slack(values: np.ndarray, step: float) -> float:
    """How far rounding may have moved the values. Whole numbers are taken as exact."""
    return ROUNDING * step * bool(np.any(values % 1))


def continued(values: np.ndarray, count: int) -> np.ndarray | None:
    """The next values of a trend or a cycle, such as a year or a month; None if they are neither.

    >>> continued(np.arange(24.0) // 4, 5).tolist()
    [6.0, 6.0, 6.0, 6.0, 7.0]
    """
    steps = np.diff(values[-3 * _LONGEST_CYCLE :])
    if not np.isfinite(steps).all() or not steps.any():
        return None
    slack = _slack(values, np.abs(steps).max())
    for period in range(1, min(len(steps) // 2, len(steps) - _LEAST_REPEATED, _LONGEST_CYCLE) + 1):
        if np.abs(steps[period:] - steps[:-period]).max() <= 2 * slack:
            cycles, within = np.divmod(np.arange(count), period)
            drift = np.mean((values[period:] - values[:-period])[-len(steps) :])
            return values[-period:][within] + (cycles + 1) * drift
    return None
