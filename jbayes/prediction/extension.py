"""The model on new data, and where its entries stood in the fit.

On each axis, the entries that the fit knows come first. New levels follow the fitted ones, and new
rows follow their context.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.data.hints import quoted
from jbayes.data.times import spacing
from jbayes.errors import ModelError, Span
from jbayes.graph import Axis, Graph, Input, Node, Op, Random
from jbayes.graph.axes import UNIT
from jbayes.graph.dependence import behind, read_whole, unfolded
from jbayes.graph.rebuilding import rebuilt
from jbayes.graph.rows import first_rows
from jbayes.language.new_data import notebook_calls, on_new_data
from jbayes.prediction.context import Context
from jbayes.prediction.merging import Merger
from jbayes.prediction.tables import NewData

_MOST_STEPS = 100_000
"""Skipped steps of a series that are filled in. A level further off is taken for a slip."""


@dataclass(frozen=True, eq=False)
class Extension:
    """`graph` is the `fitted` model on new data. With none, they are the same."""

    fitted: Graph
    graph: Graph
    new: NewData = field(default_factory=lambda: NewData([], {}, []))
    context: Context = field(default_factory=Context)
    merger: Merger | None = None
    """How notebook functions were given the new rows."""

    @property
    def continues(self) -> bool:
        """Whether the new rows are read as following all the fitted ones."""
        recursion = self.merger is not None and self.merger.all_rows and not self.merger.pointwise
        return self.context.in_order or recursion

    @property
    def appends(self) -> bool:
        """Whether any fitted row precedes the new ones."""
        return any(map(len, self.context.rows.values()))

    @property
    def grows(self) -> bool:
        """Whether any axis has new entries beside fitted ones, or lacks some of those."""
        resized = (old.size != a.size for old, a in self.pairs() if not self.new.table_of(old))
        return self.appends or bool(self.unseen) or any(resized)

    def fitted_size(self, axis: Axis) -> int | None:
        """How many of its first entries the fit had, if that is known."""
        if axis in self.new_rows:
            return axis.size - self.new_rows[axis].size
        if axis.kind == "levels":
            return axis.size - len(self.unseen.get(str(axis.name), ()))
        if axis.listed or axis is UNIT:
            return axis.size
        return next((old.size for old, own in self.pairs() if own is axis), None)

    def on_new_rows(self, axes: Iterable[Axis]) -> bool:
        return any(axis in self.new_rows for axis in axes)

    def origins(self, node: Node) -> list[np.ndarray]:
        """For each axis of a fitted node, the positions that come first on the new axis."""
        tables = [(self.new.table_of(axis), axis) for axis in node.axes]
        return [np.arange(a.size) if t is None else self.context.rows[t] for t, a in tables]

    def pairs(self) -> Iterator[tuple[Axis, Axis]]:
        """Each axis of each variable, as it was and as it is."""
        for name, variable in self.graph.variables.items():
            yield from zip(self.fitted.variables[name].axes, variable.axes, strict=False)

    @cached_property
    def new_rows(self) -> dict[Axis, Axis]:
        """For each axis that ends in new rows, those rows alone."""
        named = {x.name: x for x in unfolded(self.graph.nodes) if isinstance(x, Input)}
        tables = self.new.tables
        found = {named[k].axes[0]: t.rows for t in tables for k in t.columns if k in named}
        for old, axis in self.pairs():
            table = self.new.table_of(old)
            # An axis that did not change with the table was as long as it by chance.
            if table and axis.size == len(self.context.rows[table]) + table.rows.size:
                found[axis] = table.rows
            elif old.kind != "levels" and axis.size > old.size and self.continues:
                extra = axis.size - old.size
                alike = (t.rows for t in self.new.tables if t.rows.size == extra)
                found[axis] = next(alike, Axis(extra, "rows"))
        return found

    def new_part(self, node: Node) -> Node:
        """A node without its context."""
        for place, axis in enumerate(node.axes):
            rows = self.new_rows.get(axis, axis)
            if rows.size < axis.size:
                node = first_rows(node, np.arange(axis.size - rows.size, axis.size), rows, place)
        return node

    def over_new_rows(self, node: Node) -> Node | None:
        """A sum, mean or the like over rows, taken without the context; None if it cannot be."""
        if self.continues or not self.appends or self.on_new_rows(node.axes):
            return None
        lines, calls = set(behind(self.graph.randoms)), notebook_calls(self.fitted)
        pointwise = self.merger is not None and self.merger.pointwise
        unsound = []

        def is_sound(each: Node) -> bool:
            called = pointwise and each.span in calls
            return each in lines or (called and self.on_new_rows(each.axes))

        def without_context(old: Node, new: Node) -> Node:
            mixes = self.on_new_rows(read_whole(old))
            mixes = self._may_mix_rows(old) if isinstance(old, Input) else mixes
            by_row = self.on_new_rows(old.axes)
            # A total of data alone is computed already, and a function has its data bound.
            if mixes and not by_row and isinstance(old, Op) and old.span not in calls:
                return new.with_parents(list(map(self.new_part, new.parents)))
            if mixes or (by_row and new is not old):
                unsound.append(old)
            return new

        (total,) = rebuilt([node], then=without_context, keep=is_sound)
        return None if unsound or total is node else total

    def with_columns(
        self, columns: Mapping[str, Column], hidden: Iterable[str], points: Mapping[str, np.ndarray]
    ) -> Graph:
        """The `graph` with some columns replaced, and with more variables `hidden`.

        Each `GP` is also drawn at any `points` that it is given.
        """
        own = {name: _known(self.graph.levels[name]) for name in stepped(self.fitted)}
        merger = self.merger and replace(self.merger, merges={}, readings={}, arguments={})
        calls = merger.calls() if merger else notebook_calls(self.fitted)
        return on_new_data(
            self.fitted, {**self.graph.inputs, **columns}, own, calls, hidden, points
        )

    def _may_mix_rows(self, node: Input) -> bool:
        ours = any(node.columns & table.columns.keys() for table in self.new.tables)
        return node.mixes_rows and (ours or self.on_new_rows(node.axes) or not node.columns)

    @cached_property
    def unseen(self) -> dict[str, pd.Index]:
        """The new labels of each axis that has any."""
        old, new = self.fitted.levels, self.graph.levels
        return {k: new[k][len(old[k]) :] for k in old if len(new.get(k, ())) > len(old[k])}

    def grown(self, axis: Axis) -> bool:
        return axis.kind == "levels" and axis.name in self.unseen


def extend(fitted: Graph, new: NewData, context: Context, merger: Merger) -> Extension:
    """The model on the new rows, after their context. Outcomes are hidden."""
    columns = dict(new.scalars)
    for table, rows in context.rows.items():
        columns |= table.after(fitted.inputs, rows)
    steps = {
        name: partial(_steps, name, fitted.levels[name], columns.get(name), span)
        for name, span in stepped(fitted).items()
    }
    merger = replace(merger, all_rows=context.whole)
    graph = on_new_data(fitted, columns, steps, merger.calls())
    return Extension(fitted, graph, new, context, merger)


def _known(steps: pd.Index) -> Callable[[pd.Index], pd.Index]:
    return lambda labels: steps


def stepped(graph: Graph) -> dict[str, Span]:
    """The axes of levels along which a series goes, each with the place of one."""
    series = [(node, read_whole(node)) for node in graph.nodes if _is_series(node)]
    series += [(each, list(each.axes)) for each in graph.series]
    found = {a.name: node.span for node, axes in series[::-1] for a in axes if a.kind == "levels"}
    return {name: found[name] for name in graph.levels if name in found}


def _steps(
    name: str, old: pd.Index, column: Column | None, span: Span, labels: pd.Index
) -> pd.Index:
    """The labels of a series, with any steps that the new data skips."""
    if not len(unseen := labels[len(old) :]):
        return labels
    if old.inferred_type == "string" and column and column.levels is not None:
        return old.append(column.levels[len(old) :])
    if (steps := _continued(old, unseen)) is None:
        raise ModelError(
            f"This series takes one step for each `{name}`, up to {quoted(old[-1:])}, and"
            f" {quoted(unseen)} does not continue it.",
            "Add those rows to the fitted data with the outcome missing, and fit again.",
            span,
        )
    return old.append(steps)


def _is_series(node: Node) -> bool:
    if isinstance(node, Random):
        return any(d.traits.sequential for d in node.dist.parts())
    return isinstance(node, Op) and node.primitive.sequential


def _continued(old: Any, unseen: Any) -> pd.Index | None:
    """The steps after the `old` that hold the `unseen`. Evenly spaced ones keep their spacing."""
    if old.inferred_type == "string" or unseen.min() < old.max():
        return None
    steps: pd.Index
    if isinstance(old, pd.PeriodIndex) and (unit := spacing(old)):
        steps = pd.period_range(old[-1], unseen[-1])[::unit]
    elif isinstance(old, pd.DatetimeIndex) and (unit := spacing(old)):
        steps = pd.date_range(old[-1], unseen[-1], freq=unit)
    elif isinstance(old, pd.TimedeltaIndex) and (unit := spacing(old)):
        steps = pd.timedelta_range(old[-1], unseen[-1], freq=unit)
    elif old.dtype.kind in "iuf" and len(old) > 1 and np.allclose(np.diff(old), old[1] - old[0]):
        unit = old[1] - old[0]
        counts = np.asarray((unseen - old[-1]) / unit)
        places = np.round(counts).astype(int)
        if not np.allclose(counts, places) or places[-1] > _MOST_STEPS:
            return None
        steps = pd.Index(old[-1] + unit * np.arange(places[-1] + 1)).delete(places).union(unseen)
    else:
        return unseen
    return steps[1:] if unseen.isin(steps).all() else None
