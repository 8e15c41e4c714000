"""The context of new rows: the fitted rows that must stand in front of them.

| The new rows read | The context is | Known from |
|---|---|---|
| only themselves | empty | the graph |
| a column once for each level | one row for each level | the graph |
| other rows, their position, or all levels where some are new | all the rows | the graph |
| a notebook function that works row by row | empty | probing the function |
| any other notebook function of rows | all the rows | probing the function |
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jbayes.graph import Axis, Graph, Input, Node, Op
from jbayes.graph.axes import same_rows
from jbayes.graph.dependence import read_whole, rows_read, unfolded
from jbayes.graph.labels import comparable
from jbayes.graph.nodes import ancestors, is_op
from jbayes.language.new_data import computed_sizes, notebook_calls
from jbayes.language.user_functions import Invocation
from jbayes.library import primitives as prim
from jbayes.prediction.merging import Merger
from jbayes.prediction.row_order import Rows
from jbayes.prediction.tables import NewData, NewTable


@dataclass(frozen=True)
class Context:
    """For each table with new rows, the positions of the fitted rows that precede them."""

    rows: Mapping[NewTable, np.ndarray] = field(default_factory=dict)
    whole: bool = False
    """Whether those are all the fitted rows."""
    in_order: bool = False
    """Whether the new rows are known to continue the fitted ones."""

    def with_all(self, in_order: bool = False) -> Context:
        rows = {table: np.arange(table.fitted.size) for table in self.rows}
        return Context(rows, True, self.in_order or in_order)


def context_for(
    graph: Graph, new: NewData, wanted: Sequence[Node], merger: Merger | None
) -> Context:
    """The context that the `~` lines and the wanted nodes need.

    Without a `merger` to probe notebook functions with, it is all the rows.
    """
    nodes, calls = _read_by_new_rows(graph, new, wanted)
    read = {table: rows_read(nodes, table.fitted) for table in new.tables}
    context = Context({table: each.per_level for table, each in read.items()})
    if (in_order := any(each.in_order for each in read.values())) or merger is None:
        return context.with_all(in_order)
    by_row = (n for n in nodes if isinstance(n, Op) and any(map(new.table_of, n.axes)))
    if any(_may_grow(graph, new, axis) for node in by_row for axis in read_whole(node)):
        context = context.with_all()
    for call in notebook_calls(graph).values():
        for table in new.tables if call in calls or merger.needs(call) else ():
            places = tuple(at for at, axis in call.axes().items() if same_rows(axis, table.fitted))
            if places:
                context = _for_function(context, Rows(call, places), merger, call in calls)
    return context


def _may_grow(graph: Graph, new: NewData, axis: Axis) -> bool:
    """Whether the new data has unseen labels for it; or may have, if they are computed."""
    if axis.kind != "levels" or axis.name not in graph.levels:
        return False
    if axis.name not in graph.inputs:
        return not axis.listed
    columns = (table.columns[axis.name] for table in new.tables if axis.name in table.columns)
    labels, known = (pd.Index(each.labels()).dropna() for each in columns), axis.coordinates()
    return any((known.get_indexer(comparable(each, known)) < 0).any() for each in labels)


def _for_function(context: Context, rows: Rows, merger: Merger, read_by_rows: bool) -> Context:
    """The context, widened for one call. A mere summary of the rows is of the new ones alone."""
    reading = merger.reading(rows)
    if reading.orders:
        needed = read_by_rows or reading.axis is not None or rows.resize_result()
    else:
        needed = read_by_rows and not reading.apart
    return context.with_all(in_order=not reading.pointwise) if needed else context


def _read_by_new_rows(
    graph: Graph, new: NewData, wanted: Sequence[Node]
) -> tuple[list[Node], list[Invocation]]:
    """The nodes and the notebook calls from which the values of new rows are computed."""
    # Observations such as `y[1:]` and `diff(y)` are on rows of their own, which follow the table's.
    observed = [
        data
        for data in graph.given.values()
        if not any(axis.kind == "levels" or new.table_of(axis) for axis in data.axes)
    ]
    # A derived quantity that sums over rows is about the new rows alone.
    derived = ancestors(node for node in wanted if any(map(new.table_of, node.axes)))
    derived = [node for node in derived if any(axis.kind == "rows" for axis in node.axes)]
    folded = [node for node in derived if isinstance(node, Input)]
    roots = [*graph.randoms, *observed, *folded, *computed_sizes(graph)]
    nodes, calls = [*derived, *unfolded(roots)], []
    # A call is recorded after those in its arguments.
    for call in reversed(notebook_calls(graph).values()):
        if any(_is_result(node, call) for node in nodes):
            calls.append(call)
            nodes += unfolded(arg for arg in call.args if isinstance(arg, Input))
    return nodes, calls


def _is_result(node: Node, call: Invocation) -> bool:
    """A call on data alone leaves no recipe, so its result is told by its columns and shape."""
    if isinstance(node, Input) and isinstance(result := call.result, Input):
        alike = node.columns == result.columns and node.shape == result.shape
        return alike and node.mixes_rows and node.recipe is None
    return is_op(node, prim.NOTEBOOK) and node.span == call.span
