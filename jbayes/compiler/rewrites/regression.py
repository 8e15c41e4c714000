"""A Normal outcome whose mean is linear in the parameters, as the R of a QR decomposition.

With `[X, y] = QR`, the sum of squares of `y - X b` is that of `R @ [-b, 1]`, whatever the rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.compiler.terms import Term
from jbayes.graph.nodes import Input, Node, Op, Take, in_order
from jbayes.graph.ops import concatenated, constant, expanded, gufunc, matmul
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.xp import Array

_MOST_COLUMNS = 200
_BLOCK = 4096


@dataclass(frozen=True)
class _Piece:
    """`weight` times a parameter, its entries at `index`, or `matrix @` it; else times 1."""

    weight: np.ndarray
    parameter: Node | None = None
    index: np.ndarray | None = None
    matrix: np.ndarray | None = None

    def times(self, factor: np.ndarray) -> _Piece:
        return _Piece(self.weight * factor, self.parameter, self.index, self.matrix)

    def columns(self, rows: slice, count: int) -> np.ndarray:
        weight = np.broadcast_to(self.weight[rows] if self.weight.size > 1 else self.weight, count)
        if self.parameter is None or (self.index is None and self.matrix is None):
            return weight[:, None]
        if self.matrix is not None:
            return weight[:, None] * self.matrix[rows]
        assert self.index is not None
        return weight[:, None] * (self.index[rows, None] == np.arange(self.parameter.size))


def _pieces(node: Node, parts: list[list[_Piece] | None]) -> list[_Piece] | None:
    """A node as a sum of pieces, given its parents'; None if it is not linear."""
    one = np.ones(())
    if isinstance(node, Input):
        return [_Piece(node.filled)]
    if node.size == 1:
        return [_Piece(one, node)]
    if isinstance(node, Take) and node.source.ndim == 1 and isinstance(node.indices[0], Input):
        return [_Piece(one, node.source, index=node.indices[0].filled)]
    if not isinstance(node, Op):
        return None
    if node.name == "dot":
        matrix, vector = sorted(node.args, key=lambda arg: -arg.ndim)
        linear = isinstance(matrix, Input) and vector.ndim == 1
        return [_Piece(one, vector, matrix=matrix.filled)] if linear else None  # type: ignore[attr-defined]
    if not parts or any(part is None for part in parts):
        return None
    first, last = parts[0] or [], parts[-1] or []
    match node.name, node.args:
        case "+", _:
            return first + last
        case "-", _:
            return first + [piece.times(-one) for piece in last]
        case "neg", _:
            return [piece.times(-one) for piece in first]
        case "repeat", _:
            return first
        case "*", (Input() as factor, _):
            return [piece.times(factor.filled) for piece in last]
        case "*", (_, Input() as factor):
            return [piece.times(factor.filled) for piece in first]
        case "/", (_, Input() as divisor):
            return [piece.times(1 / divisor.filled) for piece in first]
    return None


def _linear(mean: Node) -> list[_Piece] | None:
    def parents(node: Node) -> tuple[Node, ...]:
        arithmetic = isinstance(node, Op) and not any(node.cores) and node.size > 1
        return node.parents if arithmetic else ()

    found: dict[Node, list[_Piece] | None] = {}
    for node in in_order([mean], parents):
        with np.errstate(all="ignore"):
            pieces = _pieces(node, [found[parent] for parent in parents(node)])
        found[node] = pieces if pieces is None or len(pieces) <= _MOST_COLUMNS else None
    return found[mean]


def qr_reduction(term: Term) -> tuple[Term, str] | None:
    """Make the cost of a linear regression independent of its rows."""
    if term.dist is None or term.dist.family is not DISTRIBUTIONS["Normal"] or term.node.ndim != 1:
        return None
    y, arguments = term.parts()
    mean = arguments.pop("mu")
    ((spelling, scale),) = arguments.items()
    pieces = _linear(mean) if isinstance(y, Input) and scale.size == 1 else None
    free = [piece for piece in pieces or [] if piece.parameter is not None]
    parameters = [piece.parameter for piece in free if piece.parameter is not None]
    width, rows = sum(parameter.size for parameter in parameters), term.node.size
    # Group effects are cheaper to gather, once rows are merged, than to multiply.
    indexed = sum(p.parameter.size for p in free if p.parameter and p.index is not None)
    if not free or width > _MOST_COLUMNS or indexed > 20 or rows < max(32, 2 * width):
        return None
    assert isinstance(y, Input) and pieces is not None
    rest = y.value - sum(piece.weight for piece in pieces if piece.parameter is None)
    factor = _triangular([*free, _Piece(rest)], rows)
    if not np.isfinite(factor).all():
        return None
    span = term.span
    stacked = concatenated([p if p.ndim else expanded(p, 0) for p in parameters], span)
    fitted = matmul(constant(factor[:, :-1], span), stacked, span)

    def run(fitted: Array, target: Array, rows: Array, scale: Array) -> Array:
        distance = xp.sum(xp.square(target - fitted), axis=-1)
        dist = DISTRIBUTIONS["Normal"](None, mu=0.0, **{spelling: scale})
        return rows * dist.logpdf(0.0) - distance * (0.5 / xp.square(dist.sigma))

    args = [fitted, constant(factor[:, -1], span), constant(rows, span), scale]
    node = gufunc("regression", run, args, span, [1, 1, 0, 0])
    note = f"reduced {rows:,} rows to {len(factor):,} by a QR decomposition"
    return Term(term.name, span, node), note


def _triangular(pieces: list[_Piece], rows: int) -> np.ndarray:
    """The R factor of the pieces' columns, from blocks of rows that stay in the cache."""
    factors = []
    for start in range(0, rows, _BLOCK):
        count = min(_BLOCK, rows - start)
        with np.errstate(all="ignore"):
            block = np.hstack(
                [piece.columns(slice(start, start + count), count) for piece in pieces]
            )
        if not np.isfinite(block).all():
            return block
        factors.append(np.linalg.qr(block, mode="r"))
    return np.linalg.qr(np.vstack(factors), mode="r")
