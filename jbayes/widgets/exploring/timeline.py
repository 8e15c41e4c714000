"""When each entry of a variable falls, and in which series, as the graph has it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels, as_text
from jbayes.graph import Axis, Graph, Input, Node, Op, Random
from jbayes.graph.axes import same_axis
from jbayes.graph.dependence import read_whole, unfolded
from jbayes.graph.nodes import Take
from jbayes.language.new_data import calls_behind
from jbayes.widgets.exploring.predictors import MOST_LEVELS, predictors

STEP = "step"
"""What the time is called where the entries have only an order."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """For each row of a variable, or each entry of one that is declared over time."""

    name: str
    times: pd.Index
    """Numbers, dates or durations. Times that are labels are positions in `labels`."""
    keys: dict[str, pd.Index]
    """What tells the series apart."""
    columns: frozenset[str] = frozenset()
    """The columns of the data that the times and the keys are made from."""
    labels: pd.Index | None = None
    limit: Any = None
    """The last time of a series that is declared over a list, which no forecast can pass."""

    @cached_property
    def series(self) -> dict[str, np.ndarray]:
        """The entries of each series in order of time, by its name. The longest are offered."""
        order = np.asarray(self.times.argsort(kind="stable"))
        order = order[self.times.notna()[order]]
        if not self.keys:
            return {"": order}
        first, *rest = (as_text(key) for key in self.keys.values())
        names = first.str.cat(rest, sep=", ") if rest else first  # type: ignore[arg-type]
        places = pd.Series(order).groupby(names[order].to_numpy(), sort=False).indices
        longest = sorted(places.items(), key=lambda each: -len(each[1]))[:MOST_LEVELS]
        return {
            str(name): order[at] for name, at in sorted(longest, key=lambda e: order[e[1]].min())
        }

    @property
    def longest(self) -> str:
        return max(self.series, key=lambda name: len(self.series[name]))

    def levels(self, series: str) -> dict[str, str]:
        """The level of each key in one series."""
        return {name: as_text(key[self.series[series][:1]])[0] for name, key in self.keys.items()}

    def at(self, entries: np.ndarray) -> Timeline:
        keys = {name: key[entries] for name, key in self.keys.items()}
        return replace(self, times=self.times[entries], keys=keys)


def timeline(graph: Graph, name: str) -> Timeline | None:
    """The times of a variable that is a series or is computed from one."""
    node = graph.variables[name].node
    for steps, line in _series_behind(graph, name):
        own = (at for at, axis in enumerate(node.axes) if _alike(axis, steps))
        if (place := next(own, None)) is not None and steps.kind == "rows":
            return line if place == 0 else None
        if place is not None and all(axis.kind != "rows" for axis in node.axes):
            return _over_entries(node, place, line)
        if place == 0:
            return line
        if picker := _picker(graph, node, steps) if steps.listed else None:
            line = replace(line, name=picker, columns=frozenset([picker]), limit=line.times.max())
        column = graph.inputs.get(picker or str(steps.name)) if steps.kind == "levels" else None
        if column is not None and node.ndim and column.values.shape == node.shape[:1]:
            at = steps.coordinates().get_indexer(_labels(column))
            if node.axes[0].kind == "rows" and (at >= 0).all():
                return _with_groups(graph, name, line.at(at), _beside(node, steps))
    return None


def _picker(graph: Graph, node: Node, steps: Axis) -> str | None:
    """The column by which rows look up the steps of a list: `date` in `level[date]`."""
    for take in (each for each in unfolded([node]) if isinstance(each, Take)):
        for axis, index in zip(take.source.axes[take.first :], take.indices, strict=False):
            if same_axis(axis, steps) and isinstance(index, Input):
                for name in index.columns & graph.inputs.keys():
                    if (column := graph.inputs[name]).values.shape != node.shape[:1]:
                        continue
                    at = steps.coordinates().get_indexer(_labels(column))
                    if np.array_equal(at, index.value):
                        return name
    return None


def rests_on_latent_series(graph: Graph, name: str) -> bool:
    """Whether an unknown behind a variable has an entry for each step, as a level has."""
    lines = (node for node in unfolded([graph.variables[name].node]) if isinstance(node, Random))
    axes = [axis for line in lines if line.data is None for axis in line.axes]
    return any(_alike(axis, steps) for steps, _ in _series_behind(graph, name) for axis in axes)


def _alike(a: Axis, b: Axis) -> bool:
    """Plain positions, as of `h[100]`, line up with rows that are as many."""
    return same_axis(a, b) or (b.kind == "positions" and a.kind != "levels" and a.size == b.size)


def _series_behind(graph: Graph, name: str) -> Iterator[tuple[Axis, Timeline]]:
    """Each series's axis, with the times on it."""
    nodes, orders = unfolded([graph.variables[name].node]), {s.span: s for s in graph.series}
    for each in filter(None, map(orders.get, calls_behind(graph, name))):
        groups: Any = each.groups
        keys = {key: as_labels(groups.get_level_values(n)) for n, key in enumerate(each.by)}
        line = _on_axis(each.axes[0], each.times, each.along, each.series.step, keys)
        yield each.axes[0], replace(line, columns=line.columns | each.columns)
    for node in filter(_is_sequential, nodes):
        for axis in read_whole(node):
            yield axis, _on_axis(axis, axis.coordinates(), None, np.arange(axis.size), {})


def _beside(node: Node, steps: Axis) -> list[str]:
    """The names of the other axes of levels in the lines that are declared over the steps."""
    over = (n.axes for n in unfolded([node]) if isinstance(n, Random) and steps in n.axes)
    return [str(a.name) for axes in over for a in axes if a.kind == "levels" and a is not steps]


def _is_sequential(node: Node) -> bool:
    if isinstance(node, Random):
        return any(part.traits.sequential for part in node.dist.parts())
    return isinstance(node, Op) and node.primitive.sequential


def _labels(column: Column) -> pd.Index:
    if column.levels is None:
        return as_labels(pd.Index(column.values))
    codes = np.nan_to_num(column.values, nan=-1).astype(int)
    return column.levels[codes].where(codes >= 0)


def _on_axis(
    axis: Axis, times: pd.Index, along: str | None, step: np.ndarray, keys: dict[str, pd.Index]
) -> Timeline:
    dated = isinstance(times, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    numeric = times.dtype.kind in "iuf"
    if along is None and axis.kind != "levels" and not dated:
        # An index of years tells the time, and one that was left by a filter or a sort does not.
        if numeric and times.is_monotonic_increasing and (axis.name or not keys):
            return Timeline(str(axis.name or "row"), times, keys)
        return Timeline(STEP, pd.Index(step), keys)
    name = along or str(axis.name or "date")
    columns = frozenset([name] if axis.kind == "levels" else [])
    if dated or numeric:
        return Timeline(name, as_labels(times), keys, columns)
    labels = times[np.argsort(step, kind="stable")].unique()
    return Timeline(name, pd.Index(labels.get_indexer(times)), keys, columns, labels)


def _over_entries(node: Node, place: int, line: Timeline) -> Timeline:
    """For a variable such as `level[state, year]`, whose other axes tell the series apart."""
    grid = np.indices(node.shape).reshape(node.ndim, -1)
    line = line.at(grid[place])
    others = ((n, axis) for n, axis in enumerate(node.axes) if n != place)
    keys = {str(axis.name or f"axis {n}"): axis.coordinates()[grid[n]] for n, axis in others}
    return replace(line, keys=line.keys | keys)


def _with_groups(graph: Graph, name: str, line: Timeline, others: list[str]) -> Timeline:
    """For rows that look their time up, as in `level[year]`. Groups tell tied rows apart."""
    groups = [each.column for each in predictors(graph, name) if each.levels is not None]
    for column in dict.fromkeys([*others, *groups]):
        tied = pd.MultiIndex.from_arrays([line.times, *line.keys.values()]).has_duplicates
        if column in graph.inputs and column not in line.columns and (tied or column in others):
            labels = _labels(graph.inputs[column])
            # A season is the same for all the rows of one time, and so tells none apart.
            by_time = pd.Series(labels).groupby(line.times.to_numpy())
            if column in others or by_time.nunique().max() > 1:
                keys = {**line.keys, column: labels}
                line = replace(line, keys=keys, columns=line.columns | {column})
    return line
