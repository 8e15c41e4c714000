"""The inputs that a quantity depends on row by row, and new rows that vary one of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels, as_text
from jbayes.graph import Axis, Graph, Node
from jbayes.graph.nodes import Input, Random, Take, causes, in_order
from jbayes.graph.smooths import Smooth
from jbayes.language.new_data import names_behind
from jbayes.widgets.times import dates_at, is_dated, places

GRID, FINE_GRID = 49, 145
"""Points along a numeric predictor, and along the input of a smooth."""
NEW = "a new group"
MOST_LEVELS = 500
"""Of a group with more levels, the most frequent are offered."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A column of the data, or one column of a matrix."""

    name: str
    column: str
    place: int
    """Which of a matrix's entries in each row it is."""
    values: np.ndarray
    """One for each row, NaN at the gaps. For a group, positions in `levels`."""
    levels: pd.Index | None = None
    modelled: bool = False
    """Whether it has a `~` line, so that it may be unknown."""
    extensible: bool = False
    """Whether parameters are declared over its levels, so that there may be a new one."""
    within: str = ""
    """The group whose line reads it once for each level."""
    smooth: bool = False
    """Whether it is the input of a `Spline` or a `GP`."""
    dates: pd.Index | None = None
    """If a smooth reads dates or durations, those. The values are then in days."""

    @cached_property
    def distinct(self) -> np.ndarray:
        """The values that occur, in order."""
        values = np.sort(pd.unique(self.values))
        return values[np.isfinite(values)]

    @cached_property
    def whole(self) -> bool:
        return not np.any(self.distinct % 1)

    @cached_property
    def typical(self) -> float:
        """The most frequent level, or the middle value; NaN if there is none."""
        present = self.values[np.isfinite(self.values)]
        if not present.size:
            return np.nan
        if self.levels is not None:
            return float(np.bincount(present.astype(int)).argmax())
        return float(np.quantile(present, 0.5, method="lower"))

    def choices(self, most: int = MOST_LEVELS) -> dict[str, float]:
        """Its values by their names, in order; if there are too many, the most frequent."""
        values = self.distinct
        if len(values) > most:
            values = np.sort(pd.Series(self.values).value_counts().index[:most])
        return dict(zip(self.describe(values), values.tolist(), strict=True))

    def describe(self, values: np.ndarray) -> list[str]:
        """Values as the user would write them."""
        if self.dates is not None:
            text = as_text(dates_at(np.nan_to_num(values), self.dates))
            return np.where(np.isnan(values), "missing", text).tolist()
        if self.levels is None:
            return ["missing" if np.isnan(value) else f"{value:.6g}" for value in values]
        codes = np.nan_to_num(values).astype(int)
        known = as_text(self.levels[codes.clip(max=len(self.levels) - 1)])
        names = np.where(codes < len(self.levels), known, NEW)
        return np.where(np.isnan(values), "missing", names).tolist()

    def word(self, value: float) -> str:
        return self.describe(np.array([value]))[0]

    def grid(self) -> np.ndarray:
        """Evenly spaced values over its range, whole if all of its own are."""
        low, high = self.distinct[[0, -1]]
        if self.whole and high - low < 3 * GRID and not (self.smooth and self.dates is None):
            return np.arange(low, high + 1)
        grid = np.linspace(low, high, FINE_GRID if self.smooth else GRID)
        return grid.round() if self.whole and high - low >= 3 * GRID else grid


def predictors(graph: Graph, name: str) -> list[Predictor]:
    """What a variable's rows depend on. The ones that are most worth plotting along come first."""
    node = graph.variables[name].node
    if not node.axes or node.axes[0].kind != "rows":
        return []
    own = [node, *_measurements(graph, node)]
    nodes = in_order(own, causes)
    inputs = [each for each in nodes if isinstance(each, Input) and each.axes]
    read = {column for each in inputs for column in each.columns}
    read |= {each.name for each in nodes if isinstance(each, Random) and each is not node}
    columns, smooths, found = graph.inputs, smooths_behind(graph, name), []
    for label, column in columns.items():
        axis_alone = column.listed and label not in graph.columns and label in graph.levels
        if label in read and column.values.shape[:1] == node.shape[:1] and not axis_alone:
            axes = list(_axes_named_by(label, column, nodes))
            axes += [each.by for each in smooths if each.by and each.by.name == label]
            if smooth := any(label in each.columns for each in smooths):
                # A process looks its rows' values up by position.
                axes = [axis for axis in axes if axis.kind == "levels"]
            by = [each.axes[0] for each in inputs if label in each.columns]
            groups = [str(axis.name) for axis in by if axis.kind == "levels" and axis.name != label]
            traits: dict[str, Any] = {
                "modelled": label in graph.variables and graph.variables[label].role == "observed",
                "extensible": any(axis.kind == "levels" and not axis.listed for axis in axes)
                and graph.with_baseline.isdisjoint(axis.name for axis in axes),
                "within": next((group for group in groups if group in columns), ""),
            }
            if smooth and not axes:
                traits["smooth"] = True
                if is_dated(column.levels) or isinstance(column.levels, pd.TimedeltaIndex):
                    days = np.append(places(column.levels), np.nan)
                    traits["dates"] = column.levels
                    column = Column(days[np.nan_to_num(column.values, nan=-1).astype(int)])
            found += [replace(each, **traits) for each in _split(label, column, bool(axes))]
    arguments = [each for line in own for each in causes(line) if isinstance(each, Input)]
    exposures = {column for each in arguments for column in each.columns}
    return sorted(found, key=lambda each: _interest_order(each, exposures))


def smooths_behind(graph: Graph, name: str) -> list[Smooth]:
    """The `Spline` and `GP` lines that a variable is, or rests on."""
    names = names_behind(graph, name, True) if graph.smooths else []
    return [smooth for smooth in graph.smooths.values() if smooth.name in names]


def _measurements(graph: Graph, node: Node) -> list[Node]:
    """Lines such as `x ~ Normal(x_true, 1)`, which tell of a latent value that the node uses."""
    behind = in_order(causes(node), causes)
    latent = {each for each in behind if isinstance(each, Random) and each.data is None}
    latent = {each for each in latent - {*causes(node)} if each.shape == node.shape}
    others = (each.node for each in graph.variables.values() if each.is_outcome)
    return [line for line in others if line is not node and latent & {*causes(line)}]


def _axes_named_by(label: str, column: Column, nodes: list[Node]) -> Iterator[Axis]:
    """The axes whose entries the column's values name, unlike those of `age` in `b[age > 65]`."""
    for take in (node for node in nodes if isinstance(node, Take)):
        for place, index in enumerate(take.indices, take.first):
            if isinstance(index, Input) and index.columns == {label}:
                counts = {len(pd.unique(each.ravel())) for each in (index.value, column.values)}
                if len(counts) == 1:
                    yield take.source.axes[place]


def _interest_order(predictor: Predictor, exposures: set[str]) -> tuple[bool, ...]:
    """An argument that is data alone, such as a number of trials, is seldom what is studied."""
    return (
        len(predictor.distinct) < 2,
        predictor.column in exposures,
        bool(predictor.within),
        predictor.levels is not None,
        not predictor.smooth,
        predictor.levels is None and len(predictor.distinct) < 3,
    )


def _split(label: str, column: Column, group: bool) -> Iterator[Predictor]:
    table, levels = column.values.reshape(len(column.values), -1), column.levels
    if group and levels is None:
        codes, found = pd.factorize(table.ravel(), sort=True)
        table, levels = np.where(codes < 0, np.nan, codes).reshape(table.shape), as_labels(found)
    heads = column.inner[0] if column.values.ndim == 2 and column.inner else None
    for place, at in enumerate(np.ndindex(column.values.shape[1:])):
        subscript = ", ".join(map(str, at if heads is None else [heads[place]]))
        name = f"{label}[{subscript}]" if at else label
        yield Predictor(name, label, place, table[:, place], levels)


def new_rows(
    graph: Graph, every: Sequence[Predictor], values: Mapping[Predictor, np.ndarray]
) -> dict[str, Column]:
    """New data from each predictor's values. A position past a group's levels is a new level."""
    columns, copies = {}, graph.inputs
    for turn, label in enumerate(dict.fromkeys(each.column for each in every)):
        parts, fitted = [each for each in every if each.column == label], copies[label]
        table = np.stack([values[each] for each in parts], axis=1)
        table, levels = table.reshape(-1, *fitted.values.shape[1:]), parts[0].levels
        if levels is not None:
            unseen = int(np.nanmax(table, initial=0)) + 1 - len(levels)
            if unseen > 0:
                levels = levels.append(_unseen(graph, levels, 1000 * turn + np.arange(unseen)))
            if fitted.levels is None:
                table = Column(table, levels).labels().astype(float)
        if parts[0].dates is not None:
            codes, levels = pd.factorize(dates_at(table, parts[0].dates), sort=True)
            table = np.where(codes < 0, np.nan, codes)
        own = None if fitted.levels is None else levels
        columns[label] = replace(fitted, values=table, levels=own, index=None, listed=False)
    return columns


def _unseen(graph: Graph, levels: pd.Index, numbers: np.ndarray) -> pd.Index:
    """Labels of the levels' type that no axis has, since two columns may share one axis."""
    taken = levels.append([each for each in graph.levels.values() if each.dtype == levels.dtype])
    if levels.dtype.kind in "iuf":
        return pd.Index(taken.max() + 1 + numbers)
    if isinstance(levels, pd.DatetimeIndex):
        return taken.max() + pd.to_timedelta(1 + numbers, "D")
    longest = "·" * int(as_text(taken).str.len().max())
    return pd.Index([f"new{longest}{number}" for number in numbers])
