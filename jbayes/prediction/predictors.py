"""The columns on which a quantity depends, and how it reads each of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, did_you_mean
from jbayes.graph import Axis, Graph, Input, Node, Op, Random, Take
from jbayes.graph.axes import same_rows
from jbayes.graph.dependence import read_whole, unfolded
from jbayes.graph.nodes import causes, in_order, is_op, mixes_rows
from jbayes.graph.series import Earlier
from jbayes.language.new_data import notebook_calls
from jbayes.language.user_functions import Invocation
from jbayes.library import primitives as prim
from jbayes.prediction.expectation import expectation, with_expectations
from jbayes.prediction.groups import columns_of, group_effects
from jbayes.prediction.outcomes import columns_behind

Kind = Literal["number", "flag", "labels", "group", "steps", "argument"]
_NEAR = 1e-3


@dataclass(frozen=True)
class Predictor:
    """A column of the data, or one column of a matrix."""

    name: str
    """As `effect` takes it: `age`, `df.age` or `X[age]`."""
    short_name: str
    column: str
    place: int | None = None
    """Which of a matrix's columns it is."""
    kind: Kind = "number"
    """A number has a slope, and a flag is 0 or 1. The labels of a group have pooled effects. With
    `steps` the quantity has no slope, and an `argument` goes to its distribution as it is, as a
    number of trials does: those two have an effect only between given values."""

    def of(self, column: Column) -> Column:
        """Its own part of its column."""
        if self.place is None:
            return column
        return replace(column, values=column.values[:, self.place], inner=())


def expected_value(graph: Graph, text: str) -> Node:
    """The mean of an observed variable, or a quantity's over the noise of the outcomes."""
    node = graph.expression(text)
    if isinstance(node, Random) and node.data is not None:
        return expectation(node, by_label=False)
    outcomes = [variable.node for variable in graph.variables.values() if variable.is_outcome]
    return with_expectations(graph, node, outcomes, text)


def predictors(graph: Graph, name: str) -> Iterator[Predictor]:
    """The predictors that vary, and on which the mean of an outcome or a quantity depends.

    `effect` needs no `values` for those whose kind is "number", "flag", "labels" or "group".
    """
    reads = Reads(graph, expected_value(graph, name))
    rows = [axis for axis in reads.root.axes if axis.kind == "rows"]
    for each in _every(graph):
        column = each.of(graph.inputs[each.column])
        own = Axis(len(column.values), "rows", labels=column.index)
        is_data = each.column in graph.columns or any(same_rows(own, axis) for axis in rows)
        if is_data and each.column in reads.columns and len(distinct(column)) > 1:
            yield reads.classified(each)


def distinct(column: Column) -> np.ndarray:
    """The values that occur, in order."""
    values = np.sort(pd.unique(column.values.ravel()))
    return values[~np.isnan(values)]


def levels_of(column: Column) -> pd.Index:
    """The same values as the user gave them."""
    codes = distinct(column)
    labels = as_labels(codes) if column.levels is None else column.levels[codes.astype(int)]
    return labels.astype(bool) if column.boolean else labels


def is_dated(column: Column) -> bool:
    return isinstance(column.levels, pd.DatetimeIndex | pd.TimedeltaIndex)


def _every(graph: Graph) -> Iterator[Predictor]:
    for name, column in graph.inputs.items():
        if column.values.ndim == 1 and not name.endswith(".columns"):
            yield Predictor(name, column.split(name)[1], name)
        elif column.values.ndim == 2:
            header = column.inner[0] if column.inner else None
            for place in range(column.values.shape[1]):
                label = str(place if header is None else header[place])
                yield Predictor(f"{name}[{label}]", label, name, place)


def named(graph: Graph, name: str) -> list[Predictor]:
    """The predictor that a name stands for, under each of the names by which the model reads it."""
    every = list(_every(graph))
    found = [each for each in every if each.name == name]
    found = found or [each for each in every if each.short_name == name]
    if not found:
        raise _no_column(graph, str(name), every)
    first = found[0].of(graph.inputs[found[0].column]).values

    def is_same(other: Predictor) -> bool:
        values = other.of(graph.inputs[other.column]).values
        return other.short_name == found[0].short_name and np.array_equal(values, first, True)

    if not all(map(is_same, found)):
        options = quoted([each.name for each in found])
        raise ModelError(f"`{name}` names several columns.", f"Choose among {options}.")
    return [found[0], *(each for each in every if each != found[0] and is_same(each))]


def _no_column(graph: Graph, name: str, every: Sequence[Predictor]) -> ModelError:
    names = [each.name for each in every]
    remedy = did_you_mean(name, names, f"It reads {quoted(names, 12)}.")
    if (variable := graph.variables.get(name)) and variable.role != "parameter":
        behind = sorted(Reads(graph, variable.node).columns)
        remedy = f"It is computed from {quoted(behind)}. Name a column, and `{name}` follows it."
    elif own := [each.name for each in every if each.column == name]:
        remedy = f"It is a matrix. Name one of its columns: {quoted(own)}."
    return ModelError(f"`{name}` is not a column that the model reads.", remedy)


class Reads:
    """How the columns reach a node: through `=` lines and the lines of parameters.

    An observed variable is its data. A smooth is read as one function of its inputs.
    """

    def __init__(self, graph: Graph, root: Node) -> None:
        self.graph, self.root = graph, root
        self.smooths = {graph.variables[name].node: each for name, each in graph.smooths.items()}
        self.behind = {node: self._own(node) for node in in_order([root], self._parents)}
        """The columns that reach each node."""
        before = None
        # A latent series that reads its own past is a cycle, which takes more than one pass.
        while before != self.behind:
            before = dict(self.behind) if graph.recurrences else self.behind
            for node, own in self.behind.items():
                self.behind[node] = own.union(*map(self.behind.__getitem__, self._parents(node)))
        outcomes = (name for name, variable in graph.variables.items() if variable.is_outcome)
        self.columns = self.behind[root].difference(*(columns_behind(graph, n) for n in outcomes))
        """Those that reach the root, but for the past of an outcome."""

    def _own(self, node: Node) -> frozenset[str]:
        if smooth := self.smooths.get(node):
            return frozenset([*smooth.columns, *(columns_of(smooth.by.name) if smooth.by else ())])
        return node.columns if isinstance(node, Input) else frozenset()

    def _parents(self, node: Node) -> Sequence[Node]:
        if node in self.smooths or isinstance(node, Earlier):
            return ()
        if isinstance(node, Input):
            return [node.recipe] if node.recipe else ()
        observed = isinstance(node, Random) and node.name in self.graph.given
        return [self.graph.given[node.name]] if observed else causes(node)  # type: ignore[attr-defined]

    def following(self, column: str) -> list[Node]:
        """The nodes that change with a column."""
        return [node for node, names in self.behind.items() if column in names]

    def across_rows(self, column: str) -> bool:
        """Whether a row may read the column in other rows."""
        crossed = sum(axis.kind == "rows" for axis in self.root.axes) > 1
        return crossed or any(map(mixes_rows, self.following(column)))

    def nears_a_pole(self, column: str) -> bool:
        """Whether it comes close to 0 in a log, a root or a divisor, against its own range."""
        steps = (node for node in unfolded([self.root]) if isinstance(node, Op))
        args = (n.args[at] for n in steps if (at := n.primitive.singular) is not None)
        values = (abs(a.filled) for a in args if isinstance(a, Input) and column in a.columns)
        return any(each.min() < _NEAR * each.max() for each in values)

    def calls(self, column: str) -> list[Invocation]:
        """The calls of notebook functions that read the column."""
        spans = {node.span for node in self.following(column)}
        return [call for call in notebook_calls(self.graph).values() if call.span in spans]

    def total_of(self, column: str) -> Node | None:
        """A node that sums the column over all its rows, or the like, for the rows to read."""
        for node in self.following(column):
            whole = isinstance(node, Op) and any(a.kind == "rows" for a in read_whole(node))
            if whole and not node.axes and any(axis.kind == "rows" for axis in self.root.axes):
                return node
        return None

    @cached_property
    def _groups(self) -> set[str]:
        axes = (axis for axes in group_effects(self.graph).values() for axis in axes)
        return {name for axis in axes for name in columns_of(axis.name)}

    def classified(self, predictor: Predictor) -> Predictor:
        """The predictor with its kind."""
        name = predictor.column
        column, nodes = predictor.of(self.graph.inputs[name]), self.following(name)
        picks = [
            (node.source, index)
            for node in nodes
            if isinstance(node, Take) and node not in self.smooths
            for index in node.indices
            if name in self.behind[index] and not isinstance(index, Earlier)
        ]
        values, kind = distinct(column), "number"
        grouped = [s.by.name for n, s in self.smooths.items() if s.by and n in self.behind]
        if name in grouped or any(self._names_entries(*pick, predictor) for pick in picks):
            kind = "labels"
        elif column.levels is not None and not is_dated(column):
            kind = "steps" if isinstance(column.levels, pd.PeriodIndex) else "labels"
        elif column.levels is None and np.isin(values, (0, 1)).all():
            kind = "labels" if column.boolean else "flag"
        elif picks or any(map(_jumps, nodes)) or any(self._at_a_pole(n, name) for n in nodes):
            kind = "steps"
        arguments = (
            self.root.parents if is_op(self.root, prim.DENSITY, prim.FOREIGN_DENSITY) else ()
        )
        if (own := [each for each in arguments if name in self.behind[each]]) and all(
            isinstance(each, Input) for each in own
        ):
            kind = "argument"
        kind = "group" if kind == "labels" and name in self._groups else kind
        return replace(predictor, kind=kind)  # type: ignore[arg-type]

    def _at_a_pole(self, node: Node, column: str) -> bool:
        """Whether it is the root of data that is 0 in some row, where the slope is infinite."""
        arg = node.args[0] if is_op(node, prim.SQRT) else None
        return isinstance(arg, Input) and column in arg.columns and not arg.value.all()

    def _names_entries(self, source: Node, index: Node, predictor: Predictor) -> bool:
        """Whether each value picks its own entry, as in `a[year]` but not in `b[age > 65]`."""
        column = self.graph.inputs[predictor.column]
        if (
            self.behind[index] != {predictor.column}
            or column.boolean
            or predictor.place is not None
        ):
            return False
        if isinstance(source, Input) and not source.columns:
            return False  # A table that turns labels into numbers.
        count = len(distinct(column))
        return not isinstance(index, Input) or len(distinct(Column(index.value))) == count


def _jumps(node: Node) -> bool:
    return isinstance(node, Op) and (node.boolean or is_op(node, prim.FLOOR_DIVIDE, prim.MODULO))
