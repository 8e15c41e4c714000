"""A Normal outcome whose mean is linear in the parameters, as the R of a QR decomposition.

With `[X, y] = QR`, the sum of squares of `y - X b` is that of `R @ [-b, 1]`, whatever the rows.
"""

from __future__ import annotations

import numpy as np

from jbayes.compiler.rewrites.linear import Piece, pieces_of
from jbayes.compiler.terms import Term
from jbayes.graph.nodes import Input
from jbayes.graph.ops import concatenated, constant, expanded, gufunc, matmul
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.xp import Array

_MOST_COLUMNS = 500
_MOST_LEVELS = 20
"""Past this, group effects are cheaper to gather, once rows are merged, than to multiply."""
_BLOCK = 4096


def qr_reduction(term: Term) -> tuple[Term, str] | None:
    """Make the cost of a linear regression independent of its rows."""
    if term.dist is None or term.dist.family is not DISTRIBUTIONS["Normal"] or term.node.ndim != 1:
        return None
    y, arguments = term.parts()
    mean, rows, span = arguments.pop("mu"), term.node.size, term.span
    ((spelling, scale),) = arguments.items()
    if not isinstance(y, Input) or scale.size > 1:
        return None
    pieces = pieces_of(mean)
    free = {piece: piece.node for piece in pieces if piece.node is not None}
    width = sum(node.size for node in free.values())
    levels = sum(node.size for piece, node in free.items() if piece.index is not None)
    if not 0 < width <= min(_MOST_COLUMNS, rows // 2) or levels > _MOST_LEVELS or rows < 32:
        return None
    rest = y.value - sum(piece.weight for piece in pieces if piece.node is None)
    factor = _triangular([*free, Piece(rest)], rows)
    if not np.isfinite(factor).all():
        return None
    stacked = concatenated([n if n.ndim else expanded(n, 0) for n in free.values()], span)
    fitted = matmul(constant(factor[:, :-1], span), stacked, span)

    def run(fitted: Array, target: Array, rows: Array, scale: Array) -> Array:
        distance = xp.sum(xp.square(target - fitted), axis=-1)
        dist = DISTRIBUTIONS["Normal"](None, mu=0.0, **{spelling: scale})
        return rows * dist.logpdf(0.0) - distance * (0.5 / xp.square(dist.sigma))

    args = [fitted, constant(factor[:, -1], span), constant(rows, span), scale]
    node = gufunc("regression", run, args, span, [1, 1, 0, 0])
    note = f"reduced {rows:,} rows to {len(factor):,} by a QR decomposition"
    return Term(term.name, span, node), note


def _triangular(pieces: list[Piece], rows: int) -> np.ndarray:
    """The R factor of the pieces' columns, from blocks of rows that stay in the cache."""
    factor: list[Array] = []
    for start in range(0, rows, _BLOCK):
        with np.errstate(all="ignore"):
            block = np.hstack([p.columns(slice(start, min(start + _BLOCK, rows))) for p in pieces])
        if not np.isfinite(block).all():
            return block
        factor = [np.linalg.qr(np.vstack([*factor, block]), mode="r")]
    return factor[0]
