"""What the order of the rows means to a notebook function.

Its code cannot be read, so it is called on the fitted rows in other arrangements, at a few draws.

| If its values stay the same when | It is | And new rows |
|---|---|---|
| rows come alone, or are shuffled | computed row by row | need no other rows |
| rows are shuffled | a function of their set, as `x / x.max()` is | need no order |
| sorted rows are dropped or repeated | a function of time, as a solver is | are sorted in |
| groups of rows change places | a recursion within each group | follow their own group |
| none of these holds | a recursion over all the rows | follow the fitted ones |
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.graph import Input, Node
from jbayes.graph.nodes import name_of
from jbayes.graph.rows import row_sources, row_table
from jbayes.language.user_functions import Invocation, Place

Evaluate = Callable[[Node], np.ndarray]
"""From a node to its (draw, *shape) values at a few draws."""

SOLVER_ERROR = 1e-3
"""A solver's values may move by this share when it is asked for other times as well."""
_ROUNDING = 1e-9
"""The share by which other values may move, as sums are taken in another order."""
_SAMPLE = 24
"""Scattered rows and last rows in a sample, so that no probe runs on a million rows."""
_MOST_ORDERS = 8
"""Each order that is tried costs a few calls of the function, and each call a compile."""


def _sample_rows(size: int) -> np.ndarray:
    """Some scattered rows of a table, and its last ones, which new rows would follow."""
    scattered = np.random.default_rng(0).integers(size, size=_SAMPLE)
    return np.union1d(scattered, np.arange(max(size - _SAMPLE, 0), size))


@dataclass(frozen=True, eq=False)
class Rows:
    """A call, and the axes of its arguments that run over the rows."""

    call: Invocation
    places: tuple[Place, ...]

    @property
    def size(self) -> int:
        return self.call.axes()[self.places[0]].size

    @cached_property
    def _sources(self) -> list[tuple[Node, int]]:
        args = self.call.args
        return [s for i, j in self.places for s in row_sources([(args[i], j - args[i].ndim)])]

    @property
    def all_data(self) -> bool:
        """Whether rows differ by their data alone, and not by an unknown of their own."""
        return all(isinstance(node, Input) for node, _ in self._sources)

    @cached_property
    def table(self) -> np.ndarray:
        """The (row, column) data from which the arguments' rows are computed."""
        parts = [_sortable(node, axis) for node, axis in self._sources if isinstance(node, Input)]
        return np.column_stack(parts or [np.empty((self.size, 0))])

    @cached_property
    def owners(self) -> list[Input]:
        """The node that holds each column of the table."""
        inputs = [node for node, _ in self._sources if isinstance(node, Input)]
        return [node for node in inputs for _ in range(node.size // self.size)]

    def at(self, positions: np.ndarray) -> Node:
        """The function's result for these rows, in this order."""
        return self.call.at(self.places, positions).node()

    def resize_result(self) -> bool:
        """Whether the shape of the result follows the number of rows, or may do so."""
        assert self.call.result is not None
        try:
            return self.at(np.arange(self.size - 1)).shape != self.call.result.shape
        except ModelError:
            return True


def _sortable(node: Input, axis: int) -> np.ndarray:
    """A (row, column) table that sorts as numbers and dates do, though they are held as labels."""
    table, levels = row_table((node, axis)), node.levels
    if levels is None or levels.dtype.kind not in "ifMm":
        return table
    # As differences, long identifiers stay apart.
    values = levels - levels[0]
    if isinstance(values, pd.TimedeltaIndex):
        values = values.total_seconds()
    return np.append(np.asarray(values, float), np.nan)[np.nan_to_num(table, nan=-1).astype(int)]


@dataclass(frozen=True)
class Order:
    """Rows sorted by some columns of a `Rows.table`: by group, then by time, else as they come."""

    groups: tuple[int, ...] = ()
    time: int | None = None
    sign: int = 1
    """-1 if the times run backwards."""

    def group_codes(self, table: np.ndarray) -> np.ndarray:
        """Each row's group, numbered in order of appearance."""
        codes = np.zeros(len(table), int)
        for column in self.groups:
            own, found = pd.factorize(table[:, column], use_na_sentinel=False)
            codes = pd.factorize(codes * len(found) + own)[0]
        return codes

    def sorted(self, table: np.ndarray) -> np.ndarray:
        """The rows' positions in this order. Ties keep theirs."""
        times = [] if self.time is None else [self.sign * table[:, self.time]]
        return np.lexsort([*times, self.group_codes(table)])


@dataclass(frozen=True)
class Reading:
    """How a function must be given new rows. With no `orders`, after the fitted ones."""

    orders: tuple[Order, ...] = ()
    """All that fit the evidence. A prediction is made only if they agree on it."""
    axis: int | None = None
    """The axis of the result that runs over the rows."""
    pointwise: bool = False
    """Whether a row's value is the same whichever other rows are asked for."""
    repeats: bool = False
    """Whether rows with the same inputs have the same value."""
    doubtful: bool = False
    """Whether the sorted column may be a time or may be sorted by chance."""
    apart: bool = False
    """Whether a row has that value with no other row at all."""


def close(now: np.ndarray, then: np.ndarray, tolerance: float) -> bool:
    """Whether two (row, ...) arrays agree, on a scale that no unit or origin can widen."""
    if now.shape != then.shape:
        return False
    finite = np.nan_to_num(then, posinf=0, neginf=0)
    spread, size = np.ptp(finite, axis=0), np.abs(finite)
    slack = tolerance * (np.minimum(size, spread) + tolerance * spread) + 1e-12 * size
    with np.errstate(invalid="ignore"):
        same = (np.abs(now - then) <= slack) | (now == then) | (np.isnan(now) & np.isnan(then))
    return bool(same.all())


def reading_of(rows: Rows, evaluate: Evaluate | None) -> Reading:
    """How the fitted call reads its rows. With no draws to try it on, any sorted order will do."""
    result = rows.call.result
    assert result is not None
    along = [place for place, axis in enumerate(result.axes) if axis.size == rows.size]
    along = [place for place in along if result.axes[place].kind == "rows"] or along[:1]
    if result.levels is not None:
        return _unordered(rows, along, evaluate) or Reading()
    if len(along) != 1:
        orders = [] if along else [order for order in _sorted_by(rows) if not order.groups]
        unordered = None if orders else _unordered(rows, along, evaluate)
        return unordered or Reading(tuple(orders), doubtful=True)
    if evaluate is None:
        first = tuple(_sorted_by(rows))[:1]
        return Reading(first, along[0], pointwise=not first, repeats=True)
    if unordered := _unordered(rows, along, evaluate):
        return unordered
    trials = _Trials(rows, along[0], evaluate)
    if not rows.table.size:
        return Reading()
    orders = [order for order, _ in zip(_sorted_by(rows), range(_MOST_ORDERS), strict=False)]
    pointwise = [order for order in orders if trials.drops(order)]
    if timed := pointwise or [order for order in orders if trials.repeats(order)]:
        doubtful = trials.holds(timed[0])
        return Reading(tuple(timed), along[0], bool(pointwise) and not doubtful, True, doubtful)
    return _recursion(trials, orders)


def _unordered(rows: Rows, along: Sequence[int], evaluate: Evaluate | None) -> Reading | None:
    """The reading, if some rows in reverse keep their values `along` the result's axes."""
    result = rows.call.result
    assert result is not None

    def values(node: Node) -> np.ndarray:
        if isinstance(node, Input) and node.levels is not None:
            # Codes differ from call to call.
            return np.asarray(Column(node.value, node.levels).labels()).astype(str)[None]
        return evaluate(node)  # type: ignore[misc]

    def keeps(positions: np.ndarray) -> bool:
        then = fitted
        for axis in along:
            then = np.take(then, positions, 1 + axis)
        # A result that is not on the rows is compared along its draws.
        first = along[0] if along else -1
        now, then = (
            _tried(lambda: rows.at(positions), values, first),
            np.moveaxis(then, first + 1, 0),
        )
        return close(now, then, _ROUNDING) if result.levels is None else np.array_equal(now, then)

    if evaluate is None and result.levels is None:
        return Reading(pointwise=True)
    fitted = values(result)
    if not keeps(_sample_rows(rows.size)[::-1]):
        return None
    # A statistic that a sample shares, as it may a maximum, is not shared by both extremes.
    table = np.nan_to_num(rows.table)
    extremes = pd.unique(np.r_[np.c_[table.argmin(0), table.argmax(0)].ravel(), 0])[:_MOST_ORDERS]
    return Reading(pointwise=True, apart=all(keeps(np.array([row])) for row in extremes))


def _tried(make: Callable[[], Node], evaluate: Evaluate, axis: int) -> np.ndarray:
    """The (row, ...) values of a call whose rows lie along `axis`; none if it fails."""
    try:
        return np.moveaxis(evaluate(make()), axis + 1, 0)
    except Exception:
        # Compiled code may refuse unsorted times too, with an error of any type.
        return np.empty(0)


def _recursion(trials: _Trials, orders: Sequence[Order]) -> Reading:
    """A recursion follows its own group's rows. If it steps through time, time must go forward."""
    table = trials.rows.table
    blocks = [Order(groups) for groups in _groupings(table)[1 : _MOST_ORDERS + 1]]
    blocks = [order for order in blocks if trials.swaps(order)]
    groups = [order.groups for order in blocks] or [()]
    # A column of two values is a switch, and no time.
    timed = [o for o in orders if o.groups in groups and len(pd.unique(table[:, o.time])) > 2]
    if clocks := [order for order in timed if trials.shifts(order)]:
        return Reading(tuple(clocks), trials.axis)
    varying = np.unique(table[:, np.ptp(table, axis=0) > 0], axis=1).shape[1]
    if beside_others := [order for order in timed if varying > 1 + len(order.groups)]:
        return Reading(tuple(beside_others), trials.axis, doubtful=True)
    return Reading(tuple(blocks), trials.axis)


def _groupings(table: np.ndarray) -> list[tuple[int, ...]]:
    """The sets of columns that could say which series a row is in, from none to all of them."""
    runs = 1 + np.count_nonzero(np.diff(table, axis=0), axis=0)
    few = [i for i, column in enumerate(table.T) if 2 * len(pd.unique(column)) <= len(table)]
    few.sort(key=lambda i: runs[i])
    in_runs = tuple(i for i in few if 2 * runs[i] <= len(table))
    return list(dict.fromkeys([(), *((i,) for i in few[:_MOST_ORDERS]), in_runs]))


def _sorted_by(rows: Rows) -> Iterator[Order]:
    """The orders that the fitted rows are in: a column that only rises or falls in each group."""
    table = rows.table
    for groups in _groupings(table):
        codes = Order(groups).group_codes(table)
        by_group = np.argsort(codes, kind="stable")
        steps = np.diff(table[by_group], axis=0)[np.diff(codes[by_group]) == 0]
        for sign in (1, -1):
            monotone = np.all(sign * steps >= 0, axis=0) & np.any(steps != 0, axis=0)
            yield from (Order(groups, int(time), sign) for time in np.flatnonzero(monotone))


def time_name(rows: Rows, order: Order) -> str:
    """The column that an order sorts by, as the user wrote it."""
    node = rows.owners[order.groups[0] if order.time is None else order.time]
    return next(iter(node.columns)) if len(node.columns) == 1 else name_of(node)


@dataclass(frozen=True, eq=False)
class _Trials:
    """Whether the fitted values survive other arrangements of the rows. To fail is not to."""

    rows: Rows
    axis: int
    evaluate: Evaluate

    def _values(self, make: Callable[[], Node]) -> np.ndarray:
        return _tried(make, self.evaluate, self.axis)

    @cached_property
    def _fitted(self) -> np.ndarray:
        assert self.rows.call.result is not None
        return np.moveaxis(self.evaluate(self.rows.call.result), self.axis + 1, 0)

    def _keeps(self, positions: np.ndarray, tolerance: float = _ROUNDING) -> bool:
        then = self._fitted[positions]
        return close(self._values(lambda: self.rows.at(positions)), then, tolerance)

    def _ranks(self, order: Order) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order, and how many distinct times come before each in its group."""
        table = self.rows.table
        positions = order.sorted(table)
        times = pd.Series(order.sign * table[positions, order.time])
        ranks = times.groupby(order.group_codes(table)[positions]).rank(method="dense")
        return positions, ranks.to_numpy() - 1

    def drops(self, order: Order) -> bool:
        """Every other time is left out, from the second on."""
        positions, ranks = self._ranks(order)
        kept = (ranks % 2 == 0) | (ranks == ranks.max())
        return not kept.all() and self._keeps(positions[kept], SOLVER_ERROR)

    def repeats(self, order: Order) -> bool:
        """Every row comes twice, but for those at the first time, which solvers want once."""
        positions, ranks = self._ranks(order)
        return self._keeps(np.repeat(positions, np.where(ranks > 0, 2, 1)), SOLVER_ERROR)

    def holds(self, order: Order) -> bool:
        """Whether a step back leaves the value as it was, as it does for a running maximum."""
        positions = order.sorted(self.rows.table)
        values = self._values(lambda: self.rows.at(np.r_[positions, positions[0]]))
        first, last = self._fitted[positions[[0, -1]]]
        held = len(values) > 1 and np.array_equal(values[-1], last)
        return held and not np.array_equal(first, last)

    def swaps(self, order: Order) -> bool:
        """The groups come last to first."""
        codes = order.group_codes(self.rows.table)
        return bool(codes.any()) and self._keeps(np.argsort(-codes, kind="stable"))

    def shifts(self, order: Order) -> bool:
        """Whether the function reads only the differences of the times."""
        assert order.time is not None
        owner, call = self.rows.owners[order.time], self.rows.call
        if owner.ndim > 1 or not any(arg is owner for arg in call.args):
            return False
        later = replace(owner, value=owner.value + np.ceil(np.ptp(owner.value)))
        args = tuple(later if arg is owner else arg for arg in call.args)
        return close(self._values(replace(call, args=args).node), self._fitted, SOLVER_ERROR)
