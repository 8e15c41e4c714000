"""The inputs that a quantity depends on row by row, and new rows that vary one of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels, as_text
from jbayes.data.dates import spells_dates
from jbayes.graph import Axis, Graph, Node
from jbayes.graph.nodes import Input, Random, Take, causes, in_order
from jbayes.graph.smooths import Smooth
from jbayes.language.new_data import names_behind
from jbayes.widgets.estimates import spaced
from jbayes.widgets.exploring.censoring import flags_of
from jbayes.widgets.exploring.spacing import is_skewed, spread
from jbayes.widgets.page import Omission
from jbayes.widgets.times import ROUND_TIMES, dates_at, is_timed, places

GRID, FINE_GRID = 49, 145
"""Points along a numeric predictor, and along dates or the input of a smooth."""
_STOPS = 81
"""Of a numeric predictor's slider: about one for each pixel that it moves."""
FEW_VALUES = 6
"""A numeric predictor with no more values than this can be a group."""
_FEW_DATES = 12
"""A group with no more dates than this has a bar for each, as any other group has."""
_MOST_ZEROS = 0.1
"""The share of a column's rows that a log axis may leave out."""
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
    """If it holds dates or durations and is no group, those. The values are then in days."""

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

    @property
    def numeric(self) -> bool:
        """Whether its values stand for themselves, and not for levels or dates."""
        return self.levels is None and self.dates is None

    @property
    def new(self) -> float:
        """The value of a level that the fit has not seen."""
        return np.nan if self.levels is None else float(len(self.levels))

    @cached_property
    def skewed(self) -> bool:
        """Whether a log axis suits it, but for a few zeros."""
        positive = self.distinct[self.distinct > 0]
        if not self.numeric or len(positive) < 3 or self.distinct[0] < 0:
            return False
        few_zeros = np.mean(self.values == 0) <= _MOST_ZEROS
        return bool(few_zeros) and is_skewed(positive[0], self.typical, positive[-1])

    @property
    def log(self) -> bool:
        """Whether a log axis suits it, and holds all its rows."""
        return self.skewed and self.distinct[0] > 0

    @cached_property
    def level_names(self) -> np.ndarray:
        """Written all together, since pandas leaves out a time of day that none of them has."""
        assert self.levels is not None
        return as_text(self.levels).to_numpy(object)

    @cached_property
    def dated_levels(self) -> pd.Index | None:
        """Its levels, if they are times or text that spells dates."""
        if self.levels is None or not (is_timed(self.levels) or spells_dates(self.levels[:1])):
            return None
        if is_timed(self.levels):
            return self.levels
        dates = pd.to_datetime(self.levels, errors="coerce", format="ISO8601", utc=True)
        return None if dates.hasnans else dates.tz_localize(None)

    @cached_property
    def calendar(self) -> pd.Index | None:
        """If it is drawn on an axis of time, its times. So is a group with many dates."""
        dates = self.dated_levels
        in_order = dates is not None and dates.is_monotonic_increasing
        return dates if in_order and len(self.distinct) > _FEW_DATES else self.dates

    def placed(self, values: Any) -> np.ndarray:
        """Where values lie on a numeric axis or one of time. A new level lies nowhere."""
        if self.levels is None or self.calendar is None:
            return np.asarray(values)
        days = np.append(places(self.calendar), np.nan)
        return days[np.fmin(values, self.new).astype(int)]

    def value_within(self, group: Predictor, level: float) -> float:
        """Its value in one level of a group above it; NaN if that is not known."""
        own = self.values[(group.values == level) & ~np.isnan(self.values)]
        return own[0] if own.size else np.nan

    def is_constant_within(self, group: Predictor) -> bool:
        """Whether it has one value in each level of a finer group, as a subject's dose has."""
        if group not in self._constant_within:
            coarser = self.levels is None or len(self.distinct) < len(group.distinct)
            known = ~np.isnan(self.values + group.values)
            levels, values = group.values[known].astype(int), self.values[known]
            each = np.empty(levels.max(initial=0) + 1)
            each[levels] = values
            self._constant_within[group] = coarser and np.array_equal(each[levels], values)
        return self._constant_within[group]

    @cached_property
    def _constant_within(self) -> dict[Predictor, bool]:
        return {}

    def some(self, most: int = MOST_LEVELS) -> np.ndarray:
        """Its values in order. Of too many, the most frequent, or times from all of its range."""
        if self.calendar is not None or len(self.distinct) <= most:
            return self.distinct[spaced(len(self.distinct), most)]
        return np.sort(pd.Series(self.values).value_counts().index[:most])

    def describe(self, values: np.ndarray) -> list[str]:
        """Values as the user would write them, and no two alike."""
        known = np.nan_to_num(values)
        text: Any
        if self.levels is not None:
            names = self.level_names[known.astype(int).clip(max=len(self.levels) - 1)]
            text = np.where(known < self.new, names, NEW)
        elif self.dates is not None:
            # One with a time of day has them all written with theirs.
            timed = self.distinct[self.distinct % 1 != 0][:1]
            text = as_text(dates_at(np.r_[known, timed], self.dates))[: len(values)]
        else:
            text = [f"{value:.{self._figures if value % 1 else 16}g}" for value in known]
        return np.where(np.isnan(values), "missing", text).tolist()

    @cached_property
    def _figures(self) -> int:
        """Enough to tell its values apart, if they are so few that they may be groups."""
        few = self.distinct if len(self.distinct) <= FEW_VALUES else ()
        return next(n for n in range(6, 18) if len({f"{each:.{n}g}" for each in few}) == len(few))

    def word(self, value: float) -> str:
        return self.describe(np.array([value]))[0]

    @cached_property
    def stops(self) -> np.ndarray:
        """The values that its slider steps through. A constant's go from half to double."""
        distinct = self.distinct
        if len(distinct) == 1:
            distinct = np.sort(distinct * [0.5, 2]) if distinct[0] else np.arange(2.0)
        if not self.skewed:
            return self._spread(distinct, _STOPS, self.whole, log=False)
        return np.union1d(
            distinct[0], self._spread(distinct[distinct > 0], _STOPS, self.whole, True)
        )

    def grid(self, through: float = np.nan, log: bool = False) -> np.ndarray:
        """The places of a curve over its range, or as far as `through` if that lies outside."""
        distinct = self.distinct[self.distinct > 0] if log else self.distinct
        outside = through < distinct[0] or through > distinct[-1]
        distinct = np.union1d(distinct, through) if outside else distinct
        fine = self.smooth or self.dates is not None
        whole = self.whole and not (self.smooth and self.dates is None)
        return self._spread(distinct, FINE_GRID if fine else GRID, whole, log)

    def _spread(self, distinct: np.ndarray, count: int, whole: bool, log: bool) -> np.ndarray:
        low, high = distinct[[0, -1]]
        if whole and high - low < 3 * GRID:
            return np.arange(np.ceil(low), np.floor(high) + 1)
        units = ROUND_TIMES if self.dates is not None else None
        found = spread(distinct, count, log, units)
        return np.unique(found.round()) if whole else found


def undrawn_rows(along: Predictor, rows: np.ndarray, log: bool = False) -> list[str]:
    """Notes on those of the rows that have no place along a predictor."""
    values = along.values[rows]
    counts = {
        f"for lack of a value of `{along.name}`": np.isnan(values).sum(),
        f"as a log axis has no place for a `{along.name}` of 0": np.sum(values == 0) * log,
    }
    return [
        Omission(f"{f'{count:,} rows are' if count > 1 else 'One row is'} not drawn, {why}.")
        for why, count in counts.items()
        if count
    ]


def groups_above(predictor: Predictor, inputs: Sequence[Predictor]) -> list[Predictor]:
    """The group that reads it once for each level, the group that so reads that one, and so on."""
    groups = {each.column: each for each in inputs if each.levels is not None}
    above: list[Predictor] = []
    while group := groups.pop(predictor.within, None):
        above.append(predictor := group)
    return above


def predictors(graph: Graph, name: str) -> list[Predictor]:
    """What a variable's rows depend on. The ones that are most worth plotting along come first."""
    node = graph.variables[name].node
    if not node.axes or node.axes[0].kind != "rows":
        return []
    own = [node, *_measurements(graph, node)]
    nodes = in_order(own, _causes_without_flags)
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
            traits["smooth"] = smooth and not axes
            if is_timed(column.levels) and column.values.ndim == 1 and not axes:
                days = np.append(places(column.levels), np.nan)
                traits["dates"] = column.levels
                column = Column(days[np.nan_to_num(column.values, nan=-1).astype(int)])
            found += [replace(each, **traits) for each in _split(label, column, bool(axes))]
    arguments = [each for line in own for each in causes(line) if isinstance(each, Input)]
    exposures = {column for each in arguments for column in each.columns}
    return sorted(found, key=lambda each: _interest_order(each, exposures))


def _causes_without_flags(node: Node) -> list[Node]:
    """A flag of censoring describes a recorded value, and predicts nothing."""
    flags = [flag for flag, _ in flags_of(node)]
    return [each for each in causes(node) if each not in flags]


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
    if isinstance(levels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return taken.max() + pd.to_timedelta(1 + numbers, "D")
    if isinstance(levels, pd.PeriodIndex):
        return pd.PeriodIndex([taken.max() + 1 + int(number) for number in numbers])
    longest = "·" * int(as_text(taken).str.len().max())
    return pd.Index([f"new{longest}{number}" for number in numbers])
