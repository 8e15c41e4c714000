"""A Normal outcome whose mean is linear in the parameters, as the R of a QR decomposition.

With `[X, y] = QR`, the sum of squares of `y - X b` is that of `R @ [-b, 1]`, whatever the rows.
With intercepts and slopes for each group, it is that of a few rows for each group plus that of what
is left of the rows, in which the groups' effects cancel.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.linear import Piece, pieces_of, small_lookup
from jbayes.compiler.rewrites.merging import LEAST_ROWS, padded_cells
from jbayes.compiler.squares import NormalOutcome, sum_of_squares
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import combined, concatenated, constant, gufunc, matmul, take
from jbayes.graph.rows import row_kinds
from jbayes.library import primitives as prim
from jbayes.library.xp import Array

_MOST_COLUMNS = 1200
"""The decomposition takes time as their square."""
_MOST_LEVELS = 20
"""Past this, group effects are cheaper to gather than to multiply."""
_BLOCK = 4096
"""Rows to decompose at once, so that they stay in the cache."""
_ROUNDING, _TINY = 1e-14, 1e-300
"""What is left of a column that repeats earlier ones, and a floor for a group's share of it."""


def qr_reduction(plan: Plan, within_groups: bool = False) -> Plan:
    """Make the cost of a linear regression independent of its rows."""
    # QR mixes the rows, and summing out needs each to keep its own latents.
    latents = [latent.random for latent in plan.marginalised]

    def reduced(term: Term) -> Term | None:
        if depends_on(term.node, latents):
            return None
        if not within_groups:
            return _reduced(term, lambda piece: False)
        # Slopes by another factor may cut the groups too fine.
        return _reduced(term, lambda piece: True) or _reduced(term, lambda p: p.weight.size == 1)

    return plan.with_terms(reduced)


def _reduced(term: Term, makes_groups: Callable[[Piece], bool]) -> Term | None:
    rows, span = term.node.size, term.span
    if rows < LEAST_ROWS or not (outcome := NormalOutcome.of(term)):
        return None
    y, roots = outcome.y, np.sqrt(outcome.weights)
    pieces = [_by_cell(piece).times(roots) for piece in pieces_of(outcome.mean)]
    free = {piece: piece.node for piece in pieces if piece.node is not None}
    grouped = [piece for piece in free if piece.index is not None and makes_groups(piece)]
    slopes = {piece: node for piece, node in free.items() if piece not in grouped}
    width = sum(node.size for node in slopes.values())
    levels = [node.size for piece, node in slopes.items() if piece.index is not None]
    # The factors of a wide regression have many levels in all, and still few beside its rows.
    crowded = (max(levels, default=0) if width**2 < 4 * rows else sum(levels)) > _MOST_LEVELS
    if not (width or grouped) or width > min(_MOST_COLUMNS, rows // 2) or crowded:
        return None
    columns = [*slopes, Piece(roots * y.value - sum(p.weight for p in pieces if p.node is None))]
    with np.errstate(all="ignore"):
        reduced = _by_group(columns, grouped, y) if grouped else (_triangular(columns, rows), [])
    if reduced is None or not np.isfinite(reduced[0]).all():
        return None
    factor, effects = reduced
    note = f"reduced {rows:,} rows to {len(factor):,} by a QR decomposition"
    note += " within groups" if effects else ""
    if slopes:
        stacked = concatenated(list(slopes.values()), span)
        effects.append(matmul(constant(factor[:, :-1], span), stacked, span))
    fitted = combined(prim.ADD, effects, span)

    squares = sum_of_squares(constant(factor[:, -1], span), fitted)
    return Term(term.name, span, outcome.log_density(squares), note=note)


def _by_cell(piece: Piece) -> Piece:
    """A lookup in a small table of several axes, such as an interaction, as one in a vector."""
    found = small_lookup(piece.node, _MOST_LEVELS) if piece.node and piece.by_row else None
    return found.times(piece.weight) if found else piece


def _by_group(
    columns: list[Piece], effects: list[Piece], y: Input
) -> tuple[np.ndarray, list[Node]] | None:
    """A few rows for each group above the R of the rest, and each effect's part in those rows."""
    indices = [constant(piece.index, y.span) for piece in effects]
    kinds = row_kinds([(index, -1) for index in indices], y.size, y.size // 2)
    if kinds is None:
        return None
    weights = [Piece(piece.weight) for piece in effects]
    table = np.hstack([p.columns(slice(0, y.size)) for p in (*weights, *columns)])
    cells, first, share = padded_cells(kinds)
    sizes, found = np.linalg.norm(table, axis=0), []
    # Modified Gram-Schmidt, in all the groups at once.
    for place in range(len(effects)):
        if np.linalg.norm(own := table[:, place]) > _ROUNDING * sizes[place]:
            unit = own / np.maximum(np.sqrt(np.bincount(kinds, own**2)), _TINY)[kinds]
            rows = np.column_stack([np.bincount(kinds, unit * column) for column in table.T])
            table = table - unit[:, None] * rows[kinds]
            found.append(np.sqrt(share)[:, None] * rows[cells])
    if not 0 < len(found) * kinds.max() < y.size // 2:
        return None
    within = _triangular([Piece(np.ones(()), matrix=table[:, len(effects) :])], y.size)
    upper, below, parts = np.vstack(found), (0, len(within)), []
    for piece, index, weight in zip(effects, indices, upper.T, strict=False):
        assert piece.node is not None
        places = constant(np.pad(np.tile(index.value[first], len(found)), below), y.span)
        factors = [constant(np.pad(weight, below), y.span), take(piece.node, [places], 0, y.span)]
        parts.append(gufunc(prim.MULTIPLY, factors, y.span))
    return np.vstack([upper[:, len(effects) :], within]), parts


def _triangular(pieces: list[Piece], rows: int) -> np.ndarray:
    """The R factor of the pieces' columns, a block of rows at a time."""
    factor: list[Array] = []
    for start in range(0, rows, _BLOCK):
        block = np.hstack([p.columns(slice(start, min(start + _BLOCK, rows))) for p in pieces])
        if not np.isfinite(block).all():
            return block
        factor = [np.linalg.qr(np.vstack([*factor, block]), mode="r")]
    return factor[0]
