"""`by=` and `along=`: which entries form a series, and in what order."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data.dates import spells_dates
from jbayes.data.times import skips, ticks
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axis, describe, join, where_in
from jbayes.graph.labels import require_exact
from jbayes.graph.nodes import Input
from jbayes.graph.series import Previous
from jbayes.language.grouping import per_level
from jbayes.language.ordering import require_order, unordered
from jbayes.language.protocols import Reads
from jbayes.language.syntax import span_of, text_of
from jbayes.library.series import Series


def by_columns(by: ast.expr | None) -> list[ast.expr]:
    """The columns that `by=` names: none, one or a list."""
    return [] if by is None else by.elts if isinstance(by, ast.List | ast.Tuple) else [by]


def group_ids(size: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """An id for each row, shared by rows that are equal in all the columns."""
    ids = np.zeros(size, int)
    for column in columns:
        ids = pd.factorize(ids * size + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return ids


def read_series(
    read: Reads, axis: Axis, by: ast.expr | None, along: ast.expr | None, span: Span
) -> Previous:
    """How the entries of `axis` follow one another, which the graph keeps too."""
    if along and axis.kind == "levels" and text_of(along) == axis.name:
        # The levels are in order already, and a forecast fills in those that it skips.
        along = along if axis in read.axes and not read.builder.rebuilding else None
    trees = by_columns(by)
    keys = [column_on(read, tree, axis, "by") for tree in trees]
    groups = group_ids(axis.size, (key.value for key in keys))
    names = tuple(map(text_of, trees))
    columns = frozenset[str]().union(*(key.columns for key in keys))
    fitted = read.builder.fitted.series.get(span)
    if along is None:
        series, times = Series.sorted_by(np.arange(axis.size), groups), axis.coordinates()
        if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
            _require_later(fitted, axis, times, groups, "The index", span, times.asi8)  # type: ignore[union-attr]
        _require_sorted(axis, series, span)
    else:
        column = column_on(read, along, axis, "along")
        clock = _clock(column, text_of(along))
        series, times = Series.sorted_by(clock, groups), _labels(column)
        _require_later(fitted, axis, times, groups, f"`{text_of(along)}`", span_of(along), clock)
        columns |= column.columns
    labels = [_labels(key) for key in keys]
    previous = Previous(
        value=series.previous.astype(float),
        axes=(axis,),
        span=span,
        columns=columns,
        mixes_rows=True,
        times=times,
        groups=pd.MultiIndex.from_arrays(labels) if len(keys) > 1 else next(iter(labels), None),
        along=None if along is None else text_of(along),
        by=names,
    )
    if along is not None:
        _require_single_steps(previous, clock, span_of(along))
    read.builder.learned.series[span] = previous
    return previous


def column_on(read: Reads, tree: ast.expr, axis: Axis, keyword: str) -> Input:
    """The data that has a value for each entry of the axis."""
    node, span, text = read.as_given(tree), span_of(tree), text_of(tree)
    if axis.kind == "levels":
        node = per_level(node, [each for each in read.groupings if each.axis is axis])
    if not isinstance(node, Input) or node.shape != (axis.size,):
        what = describe(node.axes) if isinstance(node, Input) else "not data"
        cause = f"`{keyword}` needs a column with a value for each of {axis}, but this is {what}."
        raise ModelError(cause, "Name a column of the same table, without quotes.", span)
    join(axis, node.axes[0], span)
    if (gaps := np.isnan(node.value)).any():
        cause = f"`{text}` is missing{where_in((axis,), gaps)}, so the series is not defined."
        raise ModelError(cause, f"Fill `{text}` in, or drop those rows.", span)
    if node.levels is None and keyword == "by":
        require_exact(replace(node, span=span), text)
    return node


def _labels(column: Input) -> pd.Index:
    if column.levels is None:
        return pd.Index(column.value)
    return column.levels[column.value.astype(int)]


def _clock(column: Input, text: str) -> np.ndarray:
    """Each entry's time, as a number."""
    levels = column.levels
    if levels is None:
        return column.value
    if levels.dtype.kind in "iuf":
        return levels.to_numpy()[column.value.astype(int)]
    if column.ordered:
        return ticks(levels)[column.value.astype(int)]
    if spells_dates(levels):
        remedy = f'Convert it: `df["{text}"] = pd.to_datetime(df["{text}"])`.'
        raise ModelError(f"`{text}` holds dates as text.", remedy, column.span)
    raise unordered(text, column.span)


def _require_later(
    fitted: Previous | None,
    axis: Axis,
    times: pd.Index,
    groups: np.ndarray,
    what: str,
    span: Span,
    clock: np.ndarray,
) -> None:
    """Refuse new rows, which stand behind the `fitted` ones, at times that are not later."""
    if fitted is None or axis.kind != "rows" or not times[: fitted.size].equals(fitted.times):
        return
    ends = pd.Series(clock[: fitted.size]).groupby(groups[: fitted.size]).idxmax()
    last = ends.reindex(groups, fill_value=-1).to_numpy()
    early = (np.arange(axis.size) >= fitted.size) & (last >= 0) & (clock <= clock[last])
    if early.any():
        row = int(early.argmax())
        raise ModelError(
            f"{what} is {_shown(times[row])} in a new row, but its series was fitted up to"
            f" {_shown(times[last[row]])}. New rows must follow the fitted ones.",
            "For the fitted rows, call `predict()` with no data. For other times before the end,"
            " add them to the data with the outcome missing, and fit again.",
            span,
        )


def _require_sorted(axis: Axis, series: Series, span: Span) -> None:
    """Refuse to take an axis's own order where its labels contradict it."""
    require_order(axis, span)
    if axis.kind != "rows" or not isinstance(axis.labels, pd.DatetimeIndex | pd.PeriodIndex):
        return
    backwards = (series.previous >= 0) & (axis.labels < axis.labels[series.previous])  # type: ignore[operator]
    if backwards.any():
        raise ModelError(
            f"The table's index of dates goes backwards{where_in((axis,), backwards)}.",
            "Sort it with `df.sort_index()`. If the table holds several series, name the column"
            " that tells them apart with `by=`.",
            span,
        )


def _require_single_steps(previous: Previous, clock: np.ndarray, span: Span) -> None:
    """Refuse ties, and steps that evenly spaced times skip."""
    series, times, (axis,), by = previous.series, previous.times, previous.axes, previous.by
    later = np.flatnonzero(series.previous >= 0)
    intervals = clock[later] - clock[series.previous[later]]
    text, faulty = str(previous.along), np.zeros(axis.size, bool)
    if len(tied := later[intervals == 0]):
        faulty[tied] = faulty[series.previous[tied]] = True
        within = f" within one `{', '.join(by)}`" if by else ""
        raise ModelError(
            f"`{text}` has the same value twice{within}{where_in((axis,), faulty)}, so their order"
            " is not defined.",
            "Remove or combine the repeated rows. If they belong to different series, name the"
            " columns that tell those apart with `by=`.",
            span,
        )
    if len(skipped := later[skips(intervals)]):
        faulty[skipped] = True
        before, after = (_shown(times[at]) for at in (series.previous[skipped[0]], skipped[0]))
        raise ModelError(
            f"`{text}` is evenly spaced but skips steps{where_in((axis,), faulty)}: it goes from"
            f" {before} to {after}.",
            f"Add the missing rows as gaps: `{_filling(text, by)}`, where `times` lists every step."
            f" If only the order matters, sort the table by `{text}` and drop `along=`.",
            span,
        )


def _shown(time: object) -> str:
    return f"{time:.12g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")


def _filling(along: str, by: tuple[str, ...]) -> str:
    """The pandas that adds a row for each missing step."""
    steps = f"pd.DataFrame({{{along!r}: times}})"
    if by:
        steps = f'df[{list(by)}].drop_duplicates().merge({steps}, how="cross")'
    return f'df = {steps}.merge(df, how="left")'
