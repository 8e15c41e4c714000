"""A linear predictor as one product of matrices, which is far quicker than its terms one by one."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from jbayes import limits
from jbayes.compiler.rewrites.linear import Piece, pieces_of, sums_in, weights_of
from jbayes.graph import Axis, Input, Node, Op, Take, ops
from jbayes.graph.nodes import in_order, is_op
from jbayes.graph.rebuilding import rebuilt
from jbayes.graph.rows import row_parents
from jbayes.library import primitives as prim
from jbayes.library.distributions.labels import softmax
from jbayes.prediction.expectation import CHANCES

_MOST_LEVELS = 32
"""Of an effect with more, a gather is quicker than a column for each."""
_MOST_ENTRIES = limits.ARRAY_ENTRIES // 10
_MOST_ODDS = 1e300
_TIMES_VECTOR = prim.Primitive("times a vector", lambda rows, values: values[:, 0] @ rows[0].T)


def _times_vectors(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One product for all draws and categories. In memory it is (category, draw, row), since NumPy
    is slow along a short last axis."""
    stacked = values[:, 0].swapaxes(0, 1)
    product = stacked.reshape(-1, stacked.shape[-1]) @ rows[0].T
    return product.reshape(*stacked.shape[:2], -1).transpose(1, 2, 0)


_TIMES_VECTORS = prim.Primitive("times vectors", _times_vectors)


def _chances_of_product(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The softmax of that product, in one array and from the odds against the first category."""
    stacked = values[:, 0].swapaxes(0, 1)
    found = np.empty((*stacked.shape[:2], rows.shape[1]))
    odds, differences = found[1:], (stacked[1:] - stacked[0]).reshape(-1, stacked.shape[-1])
    np.matmul(differences, rows[0].T, out=odds.reshape(len(differences), rows.shape[1]))
    total = np.exp(odds, out=odds).sum(axis=0)
    if not total.max() < _MOST_ODDS:
        return softmax(_times_vectors(rows, values))
    total += 1
    odds *= np.divide(1, total, out=found[0])
    return found.transpose(1, 2, 0)


_CHANCES_OF_PRODUCT = prim.Primitive("chances of a product", _chances_of_product)


def with_products(node: Node) -> Node:
    """A node with rows on its first axis, in which each sum over those is such a product."""
    by_row = {
        each for each, axis in in_order([(node, -node.ndim)], row_parents) if axis == -each.ndim
    }
    tables = {each for each in by_row if each.ndim == 2 and is_op(each, prim.ADD, prim.SUBTRACT)}
    tables -= {parent for each in tables for parent in each.parents}
    sums = set(sums_in(by_row))

    def as_product(old: Node, new: Node) -> Node:
        is_chances = isinstance(new, Op) and new.primitive is CHANCES
        if is_chances and is_op(product := new.parents[0], _TIMES_VECTORS):
            return replace(product, primitive=_CHANCES_OF_PRODUCT, axes=new.axes)
        return _of_vector(new) if old in sums else _of_table(new) if old in tables else new

    return rebuilt([node], then=as_product)[0]


def _has_columns(piece: Piece, most: float = _MOST_LEVELS) -> bool:
    if piece.by_row or not np.isfinite(piece.weight).all():
        return False
    return piece.node is None or piece.node.size <= most or piece.index is None


def _design(pieces: list[Piece], rows: Node) -> Input | None:
    """The columns of the pieces side by side, if a product with those is sound and affordable."""
    count = sum(1 if piece.node is None else piece.node.size for piece in pieces)
    if not 1 < count <= _MOST_ENTRIES // rows.size or all(piece.node is None for piece in pieces):
        return None
    matrix = np.hstack([piece.columns(slice(0, rows.size)) for piece in pieces])
    axes = (*rows.axes, Axis(count))
    return ops.constant(matrix, rows.span, axes) if np.isfinite(matrix).all() else None


def _of_vector(vector: Node) -> Node:
    span, pieces, others = vector.span, list[Piece](), []
    for (part, weight), piece in zip(weights_of(vector).items(), pieces_of(vector), strict=True):
        if _has_columns(piece):
            pieces.append(piece)
        elif np.all(weight == 1):
            others.append(part)
        else:
            factor = ops.constant(np.broadcast_to(weight, vector.shape), span, vector.axes)
            others.append(ops.gufunc(prim.MULTIPLY, [factor, part], span))
    if (design := _design(pieces, vector)) is None:
        return vector
    nodes = [piece.node or ops.constant(1, span) for piece in pieces]
    values = ops.concatenated([x if x.ndim else ops.expanded(x, 0) for x in nodes], span)
    product = ops.gufunc(_TIMES_VECTOR, [design, values], span, [1, 1])
    return functools.reduce(lambda a, b: ops.gufunc(prim.ADD, [a, b], span), others, product)


def _picks_rows(node: Node) -> bool:
    return isinstance(node, Take) and (node.source.ndim, node.first, node.after) == (2, 0, 1)


def _of_table(table: Node) -> Node:
    """The same for (row, category) values, in which each category has the same design."""
    (rows, inner), span = table.axes, table.span
    coefficients: dict[Node | None, Node] = {None: ops.constant([1], span)}

    def stand_in(values: Node, *axes: Axis) -> Node:
        """A node for one category's part of some (category, n) values."""
        coefficients[node := Node(axes=axes, span=span)] = values
        return node

    def is_sum(node: Node) -> bool:
        linear = isinstance(node, Op) and (node.primitive.signs or node.primitive == prim.MULTIPLY)
        return bool(linear) and node.shape == table.shape

    column: dict[Node, Node] = {}
    for node in in_order([table], lambda each: each.parents if is_sum(each) else ()):
        if is_sum(node):
            column[node] = node.with_parents([column[p] for p in node.parents], axes=(rows,))
        elif isinstance(node, Input) and node.shape in ((), (rows.size, 1)):
            column[node] = ops.constant(node.filled.squeeze(), span, (rows,)[: node.ndim])
        elif node.ndim < 2:
            column[node] = stand_in(ops.expanded(node, node.ndim))
        elif _picks_rows(node) and node.shape == table.shape:
            source = stand_in(ops.moved(node.parents[0], 0, 1), node.parents[0].axes[0])
            column[node] = node.with_parents([source, node.parents[1]], axes=(rows,))
        else:
            return table
    pieces = pieces_of(column[table])
    known = all(_has_columns(each, np.inf) and each.node in coefficients for each in pieces)
    if not known or (design := _design(pieces, column[table])) is None:
        return table
    values = ops.concatenated([coefficients[piece.node] for piece in pieces], span)
    values = ops.repeated(values, (inner, values.axes[-1]))
    return ops.gufunc(_TIMES_VECTORS, [design, values], span, [1, 2], (inner,))
