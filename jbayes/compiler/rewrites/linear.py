"""A row-level expression as a sum of pieces, each linear in one node."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from jbayes.errors import Span
from jbayes.graph.nodes import Input, Node, Op, Take, in_order, is_op
from jbayes.graph.ops import combined, constant, gufunc, take
from jbayes.library import primitives as prim
from jbayes.library.smooths.banded import BANDED_DOT, as_sparse


@dataclass(frozen=True, eq=False)
class Product:
    """A sparse matrix, times a dense one if there is one. Only some rows are made at a time."""

    left: scipy.sparse.csr_array
    right: np.ndarray | None = None

    def __len__(self) -> int:
        return self.left.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.left[rows].toarray() if self.right is None else self.left[rows] @ self.right


@dataclass(frozen=True, eq=False)
class Piece:
    """`weight` times: a node, its entries at `index`, `matrix @` it, or 1 if there is no node."""

    weight: np.ndarray
    node: Node | None = None
    index: np.ndarray | None = None
    matrix: np.ndarray | Product | None = None

    @property
    def by_row(self) -> bool:
        """Whether the node has a value of its own for each row, so that nothing was gained."""
        plain = self.index is None and self.matrix is None
        return plain and self.node is not None and self.node.size > 1

    def times(self, factor: np.ndarray | float) -> Piece:
        return replace(self, weight=self.weight * factor)

    def columns(self, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows of the matrix that takes the node to the piece."""
        weight = self.weight[rows] if self.weight.size > 1 else self.weight
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        weight = np.broadcast_to(weight, count)[:, None]
        if self.matrix is not None:
            return weight * self.matrix[rows]
        if self.index is not None and self.node is not None:
            return weight * (self.index[rows, None] == np.arange(self.node.size))
        return weight


def summands(node: Node) -> tuple[Node, ...]:
    """The parents in which a vector is linear, if it is a sum, or a multiple by data."""
    if not isinstance(node, Op) or node.ndim != 1 or node.size == 1:
        return ()
    scaled = node.primitive == prim.MULTIPLY or (
        node.primitive == prim.DIVIDE and isinstance(node.args[1], Input)
    )
    if scaled and any(isinstance(arg, Input) for arg in node.args):
        return tuple(arg for arg in node.args if not isinstance(arg, Input))
    return node.args if node.primitive.signs else ()


def sums_in(nodes: Collection[Node]) -> list[Node]:
    """Those of the nodes that are sums, and no part of a longer one."""
    inner = {parent for node in nodes for parent in summands(node)}
    return [node for node in nodes if summands(node) and node not in inner]


def weights_of(vector: Node, whole: Collection[Node] = ()) -> dict[Node, np.ndarray]:
    """The nodes of which a vector is a weighted sum, in the order written."""
    order = in_order([vector], lambda node: () if node in whole else summands(node))
    weights = {vector: np.ones(())}
    for node in reversed(order):
        if node in whole or not (parents := summands(node)):
            continue
        assert isinstance(node, Op)
        weight = weights.pop(node)
        with np.errstate(all="ignore"):
            for parent, factor in zip(parents, _factors(node), strict=True):
                weights[parent] = np.asarray(weights.get(parent, 0) + weight * factor)
    return {node: weights[node] for node in order if node in weights}


def weighted_sum(weights: Mapping[Node, np.ndarray], span: Span) -> Node:
    """The inverse of `weights_of`."""
    parts = (
        part if np.all(weight == 1) else gufunc(prim.MULTIPLY, [constant(weight, span), part], span)
        for part, weight in weights.items()
    )
    return combined(prim.ADD, parts, span)


def _factors(node: Op) -> Sequence[np.ndarray | int]:
    """What an operation multiplies its `summands` by."""
    if node.primitive.signs:
        return node.primitive.signs
    data = next(arg.filled for arg in node.args if isinstance(arg, Input))
    return [data if node.primitive == prim.MULTIPLY else 1 / data]


def pieces_of(vector: Node, whole: Collection[Node] = ()) -> list[Piece]:
    """Pieces that add up to a node of one axis, or of none. Some nodes may be left `whole`."""
    with np.errstate(all="ignore"):
        return [
            Piece(weight, node) if node in whole else _single(node).times(weight)
            for node, weight in weights_of(vector, whole).items()
        ]


def small_lookup(node: Node, most: int) -> Piece | None:
    """The piece of a node that reads, at known places, a table with at most so many free cells.

    The table may have several axes. Cells that are fixed at 0, as a `Baseline` has, are left out.
    """
    if not (isinstance(node, Take) and node.ndim == 1 and len(node.indices) == node.source.ndim):
        return None
    table, indices = node.source, [x.filled for x in node.indices if isinstance(x, Input)]
    free = np.ones(table.shape, bool)
    if is_op(table, prim.WHERE):
        mask, fixed, _ = table.args
        if isinstance(mask, Input) and isinstance(fixed, Input) and not fixed.filled.any():
            free &= mask.filled == 0
    if len(indices) < table.ndim or not 0 < free.sum() <= most:
        return None
    at = tuple(np.broadcast_arrays(*(index.astype(int) for index in indices)))
    cells = take(table, [constant(each, node.span) for each in np.nonzero(free)], 0, node.span)
    return Piece(
        free[at].astype(float), cells, (np.cumsum(free).reshape(free.shape) - 1)[at].clip(0)
    )


def _single(node: Node) -> Piece:
    one = np.ones(())
    if isinstance(node, Input):
        return Piece(node.filled)
    if node.size > 1 and isinstance(node, Take) and node.source.ndim == 1:
        index = node.indices[0]
        return (
            Piece(one, node.source, index.filled) if isinstance(index, Input) else Piece(one, node)
        )
    if node.size > 1 and is_op(node, prim.DOT):
        matrix, vector = sorted(node.args, key=lambda arg: -arg.ndim)
        if isinstance(matrix, Input) and vector.ndim == 1:
            return Piece(one, vector, matrix=matrix.filled)
    if node.size > 1 and is_op(node, BANDED_DOT):
        table, *pattern = node.args
        if len(known := [arg.filled for arg in pattern if isinstance(arg, Input)]) == len(pattern):
            inner, left = _single(table), as_sparse(*known, columns=table.size)
            if isinstance(inner.matrix, np.ndarray):
                return Piece(one, inner.node, matrix=Product(left, inner.matrix))
            return Piece(one, table, matrix=Product(left))
    return Piece(one, node)
