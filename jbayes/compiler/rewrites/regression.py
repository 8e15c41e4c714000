"""A Normal outcome whose mean is linear in the parameters, as the R of a QR decomposition.

With `[X, y] = QR`, the sum of squares of `y - X b` is that of `R @ [-b, 1]`, whatever the rows.
With an intercept for each group, it is that of the groups' means plus that of what is left of the
rows, in which the intercepts cancel.
"""

from __future__ import annotations

import functools

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.linear import Piece, pieces_of
from jbayes.compiler.rewrites.merging import LEAST_ROWS, padded_cells
from jbayes.compiler.terms import Term, depends_on, normal_of_squares, sum_of_squares
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import concatenated, constant, expanded, gufunc, matmul, take
from jbayes.graph.rows import row_kinds
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.xp import Array

_MOST_COLUMNS = 1200
"""The decomposition takes time as their square."""
_MOST_LEVELS = 20
"""Past this, group effects are cheaper to gather than to multiply."""
_BLOCK = 4096
"""Rows to decompose at once, so that they stay in the cache."""


def qr_reduction(plan: Plan, within_groups: bool = False) -> Plan:
    """Make the cost of a linear regression independent of its rows."""
    # QR mixes the rows, and summing out needs each to keep its own latents.
    latents = [latent.random for latent in plan.marginalised]
    return plan.with_terms(
        lambda term: None if depends_on(term.node, latents) else _reduced(term, within_groups)
    )


def _reduced(term: Term, within_groups: bool) -> Term | None:
    if term.dist is None or term.dist.family is not DISTRIBUTIONS["Normal"] or term.node.ndim != 1:
        return None
    y, arguments = term.parts()
    mean, rows, span = arguments.pop("mu"), term.node.size, term.span
    (scale,) = arguments.values()
    if not isinstance(y, Input) or scale.size > 1 or rows < LEAST_ROWS:
        return None
    pieces = pieces_of(mean)
    free = {piece: piece.node for piece in pieces if piece.node is not None}
    intercepts = [p for p in free if within_groups and p.index is not None and p.weight.size == 1]
    slopes = {piece: node for piece, node in free.items() if piece not in intercepts}
    width = sum(node.size for node in slopes.values())
    levels = sum(node.size for piece, node in slopes.items() if piece.index is not None)
    if not 0 < width <= min(_MOST_COLUMNS, rows // 2) or levels > _MOST_LEVELS:
        return None
    columns = [*slopes, Piece(y.value - sum(p.weight for p in pieces if p.node is None))]
    with np.errstate(all="ignore"):
        reduced = (
            _by_group(columns, intercepts, y) if intercepts else (_triangular(columns, rows), [])
        )
    if reduced is None or not np.isfinite(reduced[0]).all():
        return None
    factor, effects = reduced
    stacked = concatenated([n if n.ndim else expanded(n, 0) for n in slopes.values()], span)
    fitted = functools.reduce(
        lambda a, b: gufunc(prim.ADD, [a, b], span),
        effects,
        matmul(constant(factor[:, :-1], span), stacked, span),
    )

    node = normal_of_squares(sum_of_squares(constant(factor[:, -1], span), fitted), rows, arguments)
    note = f"reduced {rows:,} rows to {len(factor):,} by a QR decomposition"
    return Term(term.name, span, node, note=f"{note} within groups" if effects else note)


def _by_group(
    columns: list[Piece], intercepts: list[Piece], y: Input
) -> tuple[np.ndarray, list[Node]] | None:
    """The groups' means above the R of the rest, and each intercept's part in those rows."""
    indices = [constant(piece.index, y.span) for piece in intercepts]
    kinds = row_kinds([(index, -1) for index in indices], y.size, y.size // 2)
    if kinds is None:
        return None
    table, counts = np.hstack([p.columns(slice(0, y.size)) for p in columns]), np.bincount(kinds)
    means = np.column_stack([np.bincount(kinds, column) / counts for column in table.T])
    table -= means[kinds]
    within = _triangular([Piece(np.ones(()), matrix=table)], y.size)
    cells, first, share = padded_cells(kinds)
    root, below = np.sqrt(counts[cells] * share), (0, len(within))
    effects = []
    for piece, index in zip(intercepts, indices, strict=True):
        assert piece.node is not None
        picked = take(piece.node, [constant(np.pad(index.value[first], below), y.span)], 0, y.span)
        weight = constant(np.pad(piece.weight * root, below), y.span)
        effects.append(gufunc(prim.MULTIPLY, [weight, picked], y.span))
    return np.vstack([root[:, None] * means[cells], within]), effects


def _triangular(pieces: list[Piece], rows: int) -> np.ndarray:
    """The R factor of the pieces' columns, a block of rows at a time."""
    factor: list[Array] = []
    for start in range(0, rows, _BLOCK):
        block = np.hstack([p.columns(slice(start, min(start + _BLOCK, rows))) for p in pieces])
        if not np.isfinite(block).all():
            return block
        factor = [np.linalg.qr(np.vstack([*factor, block]), mode="r")]
    return factor[0]
