"""Warnings for new rows that are taken as the next steps, though they look like other ones."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jbayes.data.hints import quoted
from jbayes.data.times import as_clock, skips
from jbayes.graph.series import Previous
from jbayes.language.steps import equal_steps
from jbayes.prediction.extension import Extension
from jbayes.prediction.tables import NewTable


def misplaced(extension: Extension) -> Iterator[str]:
    """What the times say against the order of the new levels, or of rows that have no `along`."""
    yield from dict.fromkeys(_skipped_levels(extension))
    for table in extension.new.tables if extension.continues else ():
        own = [
            each
            for each in extension.graph.series
            if each.along is None and extension.new_rows.get(each.axes[0]) is table.rows
        ]
        if own and _repeats(extension, table):
            yield (
                "The new rows repeat fitted ones, but they are taken as the steps after the last."
                " For the fitted rows, call `predict()` with no data."
            )
        elif found := next(filter(None, (_skipped(each, table) for each in own)), None):
            yield found


def _repeats(extension: Extension, table: NewTable) -> bool:
    """Whether the new rows have the labels and the values of fitted ones, outcomes included."""
    fitted, labels = extension.fitted, table.fitted.coordinates()
    given = table.columns.keys() - table.absent
    outcomes = (name for name, variable in fitted.variables.items() if variable.is_outcome)
    if not labels.is_unique or all(given.isdisjoint(fitted.given[y].columns) for y in outcomes):
        return False
    rows = labels.get_indexer(table.rows.coordinates())
    pairs = ((table.columns[name], fitted.inputs[name]) for name in given)
    return bool(np.all(rows >= 0)) and all(
        np.array_equal(new.values, old.like(new).values[rows], equal_nan=True) for new, old in pairs
    )


def _skipped(previous: Previous, table: NewTable) -> str | None:
    """A warning if the index is evenly spaced in the fitted rows, and skips steps in the new."""
    times, before = previous.times, previous.series.previous
    dated = isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) and not times.hasnans
    if not dated and (times.dtype.kind not in "iuf" or previous.by):
        return None
    clock, later = as_clock(times), np.flatnonzero(before >= 0)
    intervals = clock[later] - clock[before[later]]
    if not np.all(intervals > 0):
        return None
    skipped = later[skips(intervals)]
    if not len(skipped) or skipped[0] < previous.size - table.rows.size:
        return None
    return _one_step("The index", times, before[skipped[0]], skipped[0])


def _skipped_levels(extension: Extension) -> Iterator[str]:
    """Steps that new levels skip, and that are not filled in since the fitted ones skip some."""
    for _, axis in equal_steps(extension.graph):
        if extension.grown(axis):
            times, last = axis.coordinates(), len(extension.fitted.levels[str(axis.name)]) - 1
            skipped = last + np.flatnonzero(skips(np.abs(np.diff(as_clock(times))))[last:])
            if len(skipped):
                yield _one_step(f"`{axis.name}`", times, skipped[0], skipped[0] + 1)


def _one_step(name: str, times: pd.Index, start: int, end: int) -> str:
    return (
        f"{name} goes from {quoted(times[[start]])} to {quoted(times[[end]])}, but that is taken as"
        " one step. Give the new data a row for each step between."
    )
