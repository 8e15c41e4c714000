"""The inputs and the settings of a smooth."""

from __future__ import annotations

import ast

import numpy as np
import pandas as pd

from jbayes.errors import ModelError
from jbayes.graph.axes import describe, where_in
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import expanded, moved, stacked
from jbayes.language import links
from jbayes.language.conversions import numeric, recoded
from jbayes.language.protocols import Reads
from jbayes.language.syntax import span_of, text_of


def read_points(read: Reads, tree: ast.expr, as_given: bool = False) -> Node:
    """A column, a list of columns or a matrix, as (row, input) numbers."""
    trees = tree.elts if isinstance(tree, ast.List) and tree.elts else [tree]
    nodes = [_in_days(read.as_given(each) if as_given else read(each)) for each in trees]
    if all(node.ndim == 0 for node in nodes):
        nodes = [read(tree)]
    if len(nodes) > 1:
        node = stacked(nodes, span_of(tree))
    else:
        node = expanded(nodes[0], 1) if nodes[0].ndim == 1 else nodes[0]
        node = moved(node, 0, -1) if links.is_list_of_columns(node) else node
    if node.ndim != 2:
        cause = f"A smooth is a function of columns, but this is {describe(nodes[0].axes)}."
        raise ModelError(cause, "Give a column, or a list such as `[east, north]`.", span_of(tree))
    return node


def _in_days(node: Node) -> Node:
    """Numbers as they are, and dates and durations as days."""
    times = node.levels.to_timestamp() if isinstance(node.levels, pd.PeriodIndex) else node.levels
    if isinstance(times, pd.DatetimeIndex):
        times = times - pd.Timestamp(0, tz=times.tz)
    if isinstance(times, pd.TimedeltaIndex):
        return recoded(node, np.asarray(times / pd.Timedelta(days=1)))
    return numeric(node)


def data_points(read: Reads, tree: ast.expr) -> Input:
    """The points as the data has them, gaps and all."""
    points = read_points(read, tree, as_given=True)
    if not isinstance(points, Input):
        raise ModelError(
            f"A smooth takes its range from data, but `{text_of(tree)}` depends on a parameter.",
            "Give it a column. A parameter can scale a `GP`'s input through `length`.",
            span_of(tree),
        )
    if (infinite := np.isinf(points.value)).any():
        cause = f"`{text_of(tree)}` is infinite{where_in(points.axes, infinite)}."
        raise ModelError(cause, "Look for the log of 0, or drop those rows.", span_of(tree))
    return points


def read_period(read: Reads, tree: ast.expr | None, inputs: int) -> np.ndarray | None:
    """A period for each input, if one is given."""
    if tree is None:
        return None
    node = read.number(tree)
    known = isinstance(node, Input) and node.shape in ((), (inputs,))
    if not (known and isinstance(node, Input) and np.all((node.value > 0) & (node.value < np.inf))):
        raise ModelError(
            "`period` must be a positive number, known before sampling.",
            "Write it in the unit of the input. Dates count in days, so a year is 365.25.",
            span_of(tree),
        )
    return np.broadcast_to(node.value, inputs)
