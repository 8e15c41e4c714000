"""A row-level expression as a sum of pieces, each linear in one node."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import scipy

from jbayes.graph.nodes import Input, Node, Op, Take, in_order, is_op
from jbayes.library import primitives as prim
from jbayes.library.smooths.banded import BANDED_DOT, as_sparse

_MOST_PIECES = 200
"""A longer sum is left whole: shared subexpressions could double its pieces at every step."""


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


def pieces_of(vector: Node, whole: Collection[Node] = ()) -> list[Piece]:
    """Pieces that add up to a node of one axis, or of none. Some nodes may be left `whole`."""
    found = {node: [Piece(np.ones(()), node)] for node in whole}
    for node in (each for each in in_order([vector], summands) if each not in whole):
        parts = [found[parent] for parent in summands(node)]
        with np.errstate(all="ignore"):
            pieces = _combined(node, parts) if parts else [_single(node)]  # type: ignore[arg-type]
        found[node] = pieces if len(pieces) <= _MOST_PIECES else [Piece(np.ones(()), node)]
    return found[vector]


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


def _combined(node: Op, parts: list[list[Piece]]) -> list[Piece]:
    if signs := node.primitive.signs:
        return [
            p if sign > 0 else p.times(-1)
            for sign, part in zip(signs, parts, strict=True)
            for p in part
        ]
    data = next(arg.filled for arg in node.args if isinstance(arg, Input))
    return [
        piece.times(data if node.primitive == prim.MULTIPLY else 1 / data) for piece in parts[0]
    ]
