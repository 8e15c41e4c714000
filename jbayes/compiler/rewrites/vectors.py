"""A long model as a short one: a linear predictor as one product, and like lines as one array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.linear import sums_in, weighted_sum, weights_of
from jbayes.compiler.rewrites.lookups import with_joint_lookups
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Input, Node, ancestors
from jbayes.graph.ops import constant, matmul, stacked
from jbayes.limits import ARRAY_ENTRIES

MANY = 6
"""Fewer like parts compile as fast one by one, since joining and parting arrays takes kernels."""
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
    nodes = ancestors([term.node])
    sums, most = set(sums_in(nodes)), 0
    made: dict[Node, Node] = {}
    for node in nodes:
        if any(parent in made for parent in node.parents):
            made[node] = node.with_parents([made.get(parent, parent) for parent in node.parents])
        if node in sums and (found := change(made.get(node, node))):
            made[node], most = found[0], max(most, found[1])
    if not made:
        return term
    return term.rearranged(made[term.node], note.format(most))


def _as_product(node: Node) -> tuple[Node, int] | None:
    """A sum with its multiples of single unknowns as a matrix product, and how many those are."""
    weights, span = weights_of(node), node.span
    numbers = [part for part in weights if not (part.ndim or isinstance(part, Input))]
    if not MANY <= len(numbers) <= ARRAY_ENTRIES / node.size:
        return None
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        return None
    columns = np.stack([np.broadcast_to(weights.pop(part), node.shape) for part in numbers])
    matrix = constant(columns.T, span, (*node.axes, Axis(len(numbers))))
    product = matmul(matrix, stacked(numbers, span), span)
    return weighted_sum({product: np.ones(()), **weights}, span), len(numbers)
