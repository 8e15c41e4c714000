"""A long model as a short one: a linear predictor as one product, and like lines as one array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.linear import Piece, small_lookup, sums_in, weighted_sum, weights_of
from jbayes.compiler.rewrites.lookups import with_joint_lookups
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Input, Node, ancestors
from jbayes.graph.ops import concatenated, constant, matmul, stacked
from jbayes.graph.rebuilding import rebuilt
from jbayes.limits import ARRAY_ENTRIES

MANY = 6
"""Fewer like parts compile as fast one by one, since joining and parting arrays takes kernels."""
_MOST_CELLS, _MOST_ENTRIES = 8, 1_000_000
"""A larger table, or one whose columns would not stay in the cache, is quicker to gather."""
Change = Callable[[Node], tuple[Node, int] | None]
"""From a sum to a node of the same value, and how many of its terms that took together."""


def as_vectors(plan: Plan) -> Plan:
    """Keep the time to compile from growing with the terms of a sum, or with lines of one form."""
    terms = _with_sums(plan, _as_product, "added up {:,} terms by one matrix product")
    forms = Counter((line.dist.family, *line.dist.arguments, line.shape) for line in plan.lines)
    batched = terms != list(plan.terms) or max(forms.values(), default=0) >= MANY
    return replace(plan, terms=terms, batched=batched)


def join_lookups(plan: Plan) -> Plan:
    """Keep the time of a gradient from growing with the factors in a sum."""
    note = "looked up {:,} factors by the combinations of their levels"
    return replace(plan, terms=_with_sums(plan, with_joint_lookups, note))


def _with_sums(plan: Plan, change: Change, note: str) -> list[Term]:
    # Summing out reads the form of its terms, and a sweep keeps the values of their sums.
    kept = [*(x.random for x in plan.marginalised), *(plan.gibbs.sums if plan.gibbs else ())]
    # An integral knows its own nodes, and those that it gives a value, by their identity.
    kept += [integral.volume for integral in plan.integrals]
    kept += [node for node in plan.means if node.parents]
    return [t if depends_on(t.node, kept) else _changed(t, change, note) for t in plan.terms]


def _changed(term: Term, change: Change, note: str) -> Term:
    sums, sizes = set(sums_in(ancestors([term.node]))), []

    def changed(old: Node, new: Node) -> Node:
        if old not in sums or not (found := change(new)):
            return new
        sizes.append(found[1])
        return found[0]

    (node,) = rebuilt([term.node], then=changed)
    if not sizes:
        return term
    return term.rearranged(node, note.format(max(sizes)))


def _as_product(node: Node) -> tuple[Node, int] | None:
    """A sum with its single unknowns and small tables as a product, and how many those are."""
    weights, span = weights_of(node), node.span
    numbers = [part for part in weights if not (part.ndim or isinstance(part, Input))]
    most = min(_MOST_CELLS, _MOST_ENTRIES // node.size)
    whole = (part for part in weights if part.shape == node.shape)
    tables = {part: piece for part in whole if (piece := small_lookup(part, most))}
    if len(numbers) + len(tables) < MANY or len(numbers) > ARRAY_ENTRIES / node.size:
        return None
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        return None
    rows = slice(0, node.size)
    pieces = [Piece(weights.pop(part)) for part in numbers]
    pieces += [piece.times(weights.pop(part)) for part, piece in tables.items()]
    columns = np.vstack([piece.columns(rows).T for piece in pieces])
    matrix = constant(columns.T, span, (*node.axes, Axis(len(columns))))
    vectors = [stacked(numbers, span)] if numbers else []
    vectors += [piece.node for piece in tables.values() if piece.node is not None]
    product = matmul(matrix, concatenated(vectors, span) if vectors[1:] else vectors[0], span)
    return weighted_sum({product: np.ones(()), **weights}, span), len(pieces)
