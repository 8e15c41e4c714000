"""The rows that follow a series, for its forecast."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.data.times import spacing
from jbayes.graph import Graph
from jbayes.widgets.exploring.patterns import ROUNDING, Patterns
from jbayes.widgets.exploring.predictors import Predictor
from jbayes.widgets.exploring.timeline import Timeline
from jbayes.widgets.times import dates_at

_RECENT = 60
"""The last times, from which the step to the next is taken."""


def later_times(times: pd.Index, count: int) -> pd.Index:
    """The times after these, which are distinct and in order.

    >>> later_times(pd.to_datetime(["2024-01-15", "2024-02-15", "2024-03-15"]), 2).day.tolist()
    [15, 15]
    """
    recent: Any = times[-_RECENT:]
    ahead = np.arange(1, count + 1)
    if isinstance(recent, pd.PeriodIndex):
        step = int(np.median(np.diff(recent.astype(int)))) if len(recent) > 1 else 1
        return pd.PeriodIndex([recent[-1] + step * int(n) for n in ahead])
    if isinstance(recent, pd.DatetimeIndex):
        return pd.date_range(recent[-1], periods=count + 1, freq=_frequency(recent))[1:]
    steps = np.sort(np.diff(recent))
    if not len(steps):
        return pd.Index(recent[-1] + ahead.astype(recent.dtype))
    even = recent.dtype.kind == "f" and np.ptp(steps) < 2 * ROUNDING * steps[-1]
    return pd.Index(recent[-1] + ahead * (steps.mean() if even else steps[len(steps) // 2]))


def _frequency(dates: pd.DatetimeIndex) -> Any:
    if exact := spacing(dates):
        return exact
    if len(dates) < 2:
        return "D"
    months = np.sort(np.diff(12 * dates.year + dates.month))
    step = pd.Timedelta(np.sort(np.diff(dates.values))[(len(dates) - 1) // 2])
    if months[0]:
        count = int(months[len(months) // 2])
        return (
            pd.offsets.MonthEnd(count) if dates.is_month_end.all() else pd.DateOffset(months=count)
        )
    return "B" if step == pd.Timedelta(days=1) and dates.day_of_week.max() < 5 else step


@dataclass(frozen=True, eq=False)
class Future:
    """New rows, which are like the last of their series but for the time and the calendar."""

    times: pd.Index
    last: int
    """The row of the data that they follow."""
    columns: dict[str, Column]
    calendar: list[str]
    """The other columns that go on by their own pattern."""
    held: list[str]
    """Those of which nothing says what they will be."""
    index: pd.Index

    def table(self, point: Mapping[Predictor, float]) -> Any:
        """The new data, with these predictors held at these values."""
        columns = dict(self.columns)
        for each, value in point.items():
            column = columns[each.column]
            if each.dates is not None:
                column, value = replace(column, levels=dates_at(np.array([value]), each.dates)), 0
            elif each.levels is not None and column.levels is None:
                value = each.levels[int(value)]
            values = column.values.copy()
            values.reshape(len(values), -1)[:, each.place] = value
            columns[each.column] = replace(column, values=values)
        return columns or pd.DataFrame(index=self.index)


def future(graph: Graph, name: str, line: Timeline, entries: np.ndarray, count: int) -> Future:
    """`count` steps after these entries of a variable, which has one for each of its times."""
    axis, clock = graph.variables[name].axes[0], graph.inputs.get(line.name)
    past, rows, size = line.times[entries], entries, axis.size
    times = later_times(past, count)
    if axis.kind != "rows" and clock is not None:
        # An entry's row is the last of its time.
        own = pd.Index(clock.labels())
        places = pd.Series(np.arange(len(own)), own)[~own.duplicated("last")]
        found = places.reindex(past if line.labels is None else line.labels[past])
        past, rows, size = past[found.notna().to_numpy()], found.dropna().to_numpy(int), len(own)
    labels = axis.coordinates()
    dated = axis.kind == "rows" and labels.equals(line.times)
    index = times if dated else pd.RangeIndex(size, size + count)
    observed = {column for given in graph.given.values() for column in given.columns}
    columns, calendar, held = {}, list[str](), list[str]()
    patterns = Patterns(past, times)
    for label, column in graph.inputs.items():
        if column.values.shape[:1] != (size,) or label in observed - line.columns:
            continue
        if column.listed and label not in graph.columns and label in graph.levels:
            continue
        column, values = replace(column, index=index, listed=False), column.values[rows]
        if label != line.name:
            following = _following(column, values, patterns)
            if label not in line.columns:
                (calendar if following else held).append(label)
            columns[label] = following or replace(column, values=np.repeat(values[-1:], count, 0))
        elif column.levels is None:
            columns[label] = replace(column, values=times.to_numpy(float))
        else:
            levels = times
            if line.labels is not None:
                levels = pd.Index([f"{line.labels[-1]} + {n + 1}" for n in range(count)])
            codes = len(column.levels) + np.arange(count, dtype=float)
            columns[label] = replace(column, values=codes, levels=column.levels.append(levels))
    return Future(times, int(rows[-1]), columns, calendar, held, index)


def _following(column: Column, values: np.ndarray, patterns: Patterns) -> Column | None:
    """A column's values at the later times, if it has a pattern or is the series' dates."""
    count = patterns.count
    if isinstance(column.levels, pd.DatetimeIndex | pd.PeriodIndex) and values.ndim == 1:
        if len(values) > 1 and (np.diff(values) > 0).all():
            dates = later_times(column.levels[values.astype(int)], count)
            return replace(column, values=np.arange(count, dtype=float), levels=dates)
        return None
    parts = [patterns.next_values(part) for part in values.reshape(len(values), -1).T]
    if any(part is None for part in parts):
        return None
    found = np.stack(parts, axis=1).reshape(count, *values.shape[1:])  # type: ignore[arg-type]
    if column.levels is not None and not 0 <= found.min() <= found.max() < len(column.levels):
        return None
    return replace(column, values=found)
