"""New rows for notebook functions that need their rows in order, such as solvers.

The function is called on the fitted and the new rows sorted together, so that it starts where it
did in the fit. The new rows' values are then put back in the order in which they were asked for.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph import Graph, Node
from jbayes.graph.ops import concatenated, constant, moved, take
from jbayes.language.new_data import names_behind, notebook_calls
from jbayes.language.user_functions import Invocation
from jbayes.prediction.row_order import (
    SOLVER_ERROR,
    Evaluate,
    Order,
    Reading,
    Rows,
    close,
    reading_of,
    time_name,
)

_READINGS: WeakKeyDictionary[Graph, dict[Any, Reading]] = WeakKeyDictionary()
_REFIT = "add the new rows to the data in their places, with the outcome missing, and fit again."


@dataclass(frozen=True, eq=False)
class Merge:
    """One call on the fitted and the new rows, with what shows whether it is sound."""

    call: Invocation
    reading: Reading
    by: str
    """The column by which the rows were sorted."""
    before: Node | None = None
    """The result for the fitted rows alone; None if the new rows have no certain place."""
    results: tuple[Node, ...] = ()
    """For each order that is possible, the result for the fitted and then the new rows."""

    def require_sound(self, evaluate: Evaluate) -> None:
        """Refuse new rows that change the fitted ones, or whose values depend on a guess."""
        name, span = self.call.name, self.call.span
        if self.before is not None:
            assert self.reading.axis is not None
            nodes = (self.before, *self.results)
            before, first, *others = (
                np.moveaxis(evaluate(node), self.reading.axis + 1, 0) for node in nodes
            )
            size = len(before)
            if not close(first[:size], before, SOLVER_ERROR):
                raise ModelError(
                    f"`{name}` takes its rows in order of `{self.by}`, and new rows would change it"
                    " for the fitted ones: they come before its start, or split its steps.",
                    f"Predict at later values of `{self.by}`; or make `{name}` independent of the"
                    f" other rows, with a fixed start and steps of its own; or {_REFIT}",
                    span,
                )
            sound = (each for each in others if close(each[:size], before, SOLVER_ERROR))
            if all(close(each, first, SOLVER_ERROR) for each in sound):
                return
        raise ModelError(
            f"`{name}` reads other rows, and the fitted ones are in order of `{self.by}`. The new"
            " rows could continue them or lie among them, and the answers differ.",
            f"Give new rows that go on in that order, with the same series; or {_REFIT}",
            span,
        )


@dataclass(frozen=True, eq=False)
class Merger:
    """Makes the calls of notebook functions for one graph on new rows."""

    fitted: Graph
    evaluate: Evaluate | None
    """For nodes of the `fitted` graph."""
    from_prior: bool
    lines: Collection[str]
    """The lines and the expressions that the prediction needs."""
    all_rows: bool = False
    """Whether all the fitted rows come before the new ones."""
    merges: dict[Span, Merge] = field(default_factory=dict)
    readings: dict[Span, Reading] = field(default_factory=dict)
    arguments: dict[Span, list[Node]] = field(default_factory=dict)
    """Of each call, since one on data alone leaves no recipe."""

    def calls(self) -> dict[Span, Invocation]:
        """The fitted calls, redirected here."""
        fitted = notebook_calls(self.fitted)
        return {at: replace(c, redirect=partial(self._call, c)) for at, c in fitted.items()}

    def require_sound(self, name: str, evaluate: Evaluate) -> None:
        """Refuse a quantity if new rows cannot be sorted in among a function's fitted rows."""
        for merge in list(self.merges.values()):
            if _is_in(merge.call, [name, *names_behind(self.fitted, name, True)]):
                merge.require_sound(evaluate)

    @property
    def pointwise(self) -> bool:
        """Whether no function that is needed is a recursion over the rows."""
        return all(each.pointwise for each in self.readings.values())

    def needs(self, call: Invocation) -> bool:
        return _is_in(call, self.lines)

    def reading(self, rows: Rows) -> Reading:
        """How a fitted call reads these rows. It is probed once for each fit."""
        known = _READINGS.setdefault(self.fitted, {})
        key = (rows.call.span, rows.places, self.from_prior, self.evaluate is None)
        if key not in known:
            known[key] = reading_of(rows, self.evaluate)
        return known[key]

    def _call(self, fitted: Invocation, call: Invocation) -> Node:
        self.arguments[call.span] = [arg for arg in call.args if isinstance(arg, Node)]
        then, now = fitted.axes(), call.axes()
        resized = [at for at, axis in then.items() if at in now and now[at].size != axis.size]
        # Times may also be the levels of a column, which unseen ones follow in the same way.
        places = tuple([at for at in resized if then[at].kind != "levels"] or resized)
        one_length = len({(then[at].size, now[at].size) for at in places}) == 1
        if not (one_length and (self.all_rows or then[places[0]].kind == "levels")):
            return call.node()
        old, new = Rows(fitted, places), Rows(call, places)
        reading = self.reading(old)
        if self.needs(call):
            self.readings[call.span] = reading
        return self._merged(old, new, reading) if reading.orders else call.node()

    def _merged(self, old: Rows, new: Rows, reading: Reading) -> Node:
        call, first = new.call, reading.orders[0]
        merge = Merge(call, reading, time_name(old, first))
        if not np.array_equal(new.table[: old.size], old.table, equal_nan=True):
            if new.table.shape[1] != old.table.shape[1]:
                # An input is drawn in the new rows, so they cannot be sorted by it beforehand.
                self.merges[call.span] = merge
            return call.node()
        if reading.doubtful:
            untimed = replace(first, time=None)
            if not np.array_equal(first.sorted(new.table), untimed.sorted(new.table)):
                node = _stand_in(old, new, reading)
                if reading.axis is not None or node.shape != old.call.result.shape:  # type: ignore[union-attr]
                    self.merges[call.span] = merge
                return node
            reading = replace(reading, orders=(untimed,), repeats=False)
        once = reading.repeats and new.all_data
        arrangements = [_arranged(order, new.table, old.size, once) for order in reading.orders]
        distinct = {positions.tobytes(): (positions, back) for positions, back in arrangements}
        if not reading.repeats and list(distinct) == [np.arange(new.size).tobytes()]:
            return call.node()
        assert reading.axis is not None
        results = [_on_rows(new.at(arrangements[0][0]), reading.axis, arrangements[0][1], new)]
        for positions, back in list(distinct.values())[1:]:
            # An order that the function refuses is not the one that it needs.
            with suppress(ModelError):
                results.append(_on_rows(new.at(positions), reading.axis, back, new))
        before = new.at(np.arange(old.size))
        self.merges[call.span] = replace(merge, before=before, results=tuple(results))
        # The fitted rows keep their very own values, which a solver's error would blur.
        both = concatenated(
            [moved(node, reading.axis, -1) for node in (before, results[0])], call.span
        )
        own = np.r_[: old.size, 2 * old.size : old.size + new.size]
        return _on_rows(moved(both, -1, reading.axis), reading.axis, own, new)


def _stand_in(old: Rows, new: Rows, reading: Reading) -> Node:
    """A node of the right shape for a call that will be refused if it is needed."""
    if reading.axis is None:
        return new.at(reading.orders[0].sorted(new.table))
    repeated = np.arange(new.size) % old.size
    return _on_rows(new.at(np.arange(old.size)), reading.axis, repeated, new)


def _is_in(call: Invocation, lines: Collection[str]) -> bool:
    return call.line in lines if call.line else any(call.span.text in text for text in lines)


def _arranged(
    order: Order, table: np.ndarray, fitted: int, once: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to give the function, in order, and where each row of the table is among them.

    With `once`, a new row that repeats an earlier one is not given again.
    """
    stands_for = np.arange(len(table))
    if once:
        _, first, kind = np.unique(table, axis=0, return_index=True, return_inverse=True)
        stands_for[fitted:] = first[kind.ravel()[fitted:]]
    positions = order.sorted(table)
    positions = positions[stands_for[positions] == positions]
    places = np.empty(len(table), int)
    places[positions] = np.arange(len(positions))
    return positions, places[stands_for]


def _on_rows(node: Node, place: int, positions: np.ndarray, rows: Rows) -> Node:
    """The node's entries at these positions, one for each of the rows."""
    axes = rows.call.axes()
    axis = axes[rows.call.origins[place] or rows.places[0]]
    picked = take(node, [constant(positions, node.span, (axis,))], place, node.span)
    return replace(picked, boolean=rows.call.result.boolean)  # type: ignore[union-attr]
