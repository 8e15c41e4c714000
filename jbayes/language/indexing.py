"""Square brackets: labels, positions, slices, masks and new axes."""

from __future__ import annotations

import ast
import math
from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError, Span, pointing_at
from jbayes.graph.axes import UNIT, Axis, describe, same_rows
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import constant, expanded, permuted, repeated, stacked, take
from jbayes.language.conversions import numeric, whole_number
from jbayes.language.ordering import require_order
from jbayes.language.positions import positions
from jbayes.language.protocols import Reads
from jbayes.language.syntax import dotted, items_of, span_of, text_of


def _is(item: ast.expr, value: object) -> bool:
    return isinstance(item, ast.Constant) and item.value is value


def subscript(read: Reads, tree: ast.Subscript) -> Node:
    """`source[items]`, with NumPy's rule for where the indexed axes go."""
    span, owner = span_of(tree), text_of(tree.value)
    name = dotted(tree.value)
    if name and (picked := _columns(read, name, tree.slice, span)):
        return picked
    by_level = read.builder.per_level_variable(name, span, read.raw) if name else None
    node = by_level or read(tree.value)
    items = _spelled_out(items_of(tree.slice), node, owner, span)
    arrays: dict[int, Node] = {}
    place = 0
    for item in items:
        if _is(item, None):
            node = expanded(node, place)
        elif isinstance(item, ast.Slice):
            node = _slice(read, node, place, item, owner)
        else:
            index = _index(read, item, node.axes[place], owner)
            if index.ndim == 0:
                node = take(node, [index], place, span)
                continue
            arrays[place] = index
        place += 1
    if not arrays:
        return node
    first = min(arrays)
    if max(arrays) - first >= len(arrays):
        first = 0
        node = permuted(node, [*arrays, *(i for i in range(node.ndim) if i not in arrays)])
    return take(node, read.together(list(arrays.values()), span), first, span)


def _columns(read: Reads, table: str, item: ast.expr, span: Span) -> Node | None:
    """`df["x"]` and `df[["x", "w"]]`, as pandas reads them."""
    builder, several = read.builder, isinstance(item, ast.List)
    labels = [getattr(each, "value", None) for each in getattr(item, "elts", [item])]
    if table in builder.definitions or isinstance(item, ast.Tuple) or not labels:
        return None
    if not all(isinstance(x, str) and builder.names.is_column(table, x) for x in labels):
        return None
    columns = [builder.value(f"{table}.{label}", span, read.raw) for label in labels]
    if not several:
        return columns[0]
    matrix = stacked([*map(numeric, columns)], span)
    header = replace(builder.levels([item]).axis, header=True)
    return repeated(matrix, (*matrix.axes[:-1], header))


def _spelled_out(items: list[ast.expr], node: Node, owner: str, span: Span) -> list[ast.expr]:
    """The items, with `...` replaced by the slices that it stands for."""
    spare = node.ndim - sum(not (_is(item, None) or _is(item, ...)) for item in items)
    dots = [i for i, item in enumerate(items) if _is(item, ...)]
    if spare < 0 or len(dots) > 1:
        remedy = (
            f"Declare its axes on its own line, as in `{owner}[group] ~ ...`, or drop an index."
        )
        cause = f"`{owner}` is {describe(node.axes)}, so it cannot take these indices."
        raise ModelError(cause, remedy, span)
    return [*items[: dots[0]], *[ast.Slice()] * spare, *items[dots[0] + 1 :]] if dots else items


def _index(read: Reads, item: ast.expr, axis: Axis, owner: str) -> Node:
    declared = [a for a in read.axes if a.kind == "levels"]
    names = [a.name for a in declared]
    if axis.kind == "levels" and text_of(item) in names:
        # In a line declared over it, the column stands for the levels themselves.
        at = names.index(text_of(item))
        axes = (declared[at], *[UNIT] * (len(declared) - at - 1))
        codes = np.arange(axes[0].size).reshape([a.size for a in axes])
        return positions(constant(codes, span_of(item), axes, levels=axes[0].labels), axis, owner)
    index = _read_index(read, item, axis, owner)
    if axis.header and index.ndim == 1 and index.levels is not None and read.builder.is_data(item):
        # Columns that are picked by a list of names are on that list's axis.
        listed = read.builder.levels([item]).axis if isinstance(index, Input) else UNIT
        index = replace(index, axes=(listed,)) if listed.listed else index
    if index.boolean and index.ndim == 1 and same_rows(index.axes[0], axis):
        return _mask(index, axis)
    with pointing_at(span_of(item)):
        return positions(index, axis, owner)


def _read_index(read: Reads, item: ast.expr, axis: Axis, owner: str) -> Node:
    """The item's value. A summary writes `a[north]`, so a label may well lack its quotes."""
    try:
        return read(item)
    except ModelError as error:
        name = dotted(item)
        if error.span != span_of(item) or name not in list(axis.coordinates()):
            raise
        remedy = f'A label needs quotes: `{owner}["{name}"]`.'
        raise ModelError(error.cause, remedy, error.span) from None


def _mask(mask: Node, axis: Axis) -> Node:
    if not isinstance(mask, Input) or np.isnan(mask.value).any() or not mask.value.any():
        raise ModelError(
            "A condition that picks rows must be data, without gaps, and hold for some row.",
            "Use `x if condition else 0` to weigh rows by a parameter.",
            mask.span,
        )
    rows = np.flatnonzero(mask.value)
    labels = None if axis.labels is None else axis.labels[rows]
    return constant(rows, mask.span, (Axis(len(rows), "rows", labels=labels),))


def _slice(read: Reads, node: Node, place: int, item: ast.Slice, owner: str) -> Node:
    parts = (item.lower, item.upper, item.step)
    if not any(parts):
        return node
    span, axis = span_of(item), node.axes[place]
    if axis.labels is not None and axis.kind == "levels" and axis.labels.dtype.kind in "iuf":
        raise ModelError(
            f"`{owner}` has numbers for labels, so a slice could mean labels or positions.",
            f"List the labels, `{owner}[[{axis.labels[0]}, ...]]`, or use `diff` or `cumsum`.",
            span,
        )
    if read.builder.path:
        require_order(axis, span)
    ends = [part and whole_number(read(part), "A slice's end", -math.inf) for part in parts]
    inside = all(end is None or abs(end) <= axis.size for end in ends[:2])  # type: ignore[arg-type]
    picked = np.arange(axis.size)[slice(*ends)] if inside and ends[2] != 0 else np.arange(0)
    if not picked.size:
        cause = f"This slice is empty, or runs past the {axis.size:,} entries of `{owner}`."
        raise ModelError(cause, "Positions count from 0, and the end is left out.", span)
    return sliced(node, place, picked, span)


def sliced(node: Node, place: int, picked: np.ndarray, span: Span) -> Node:
    """Some positions along an axis. They lose their labels, so `y[1:] - y[:-1]` lines up."""
    axis = Axis(len(picked), "rows" if node.axes[place].kind == "rows" else "positions")
    axis = replace(axis, kind="positions") if axis.size == 1 else axis
    return take(node, [constant(picked, span, (axis,))], place, span)
