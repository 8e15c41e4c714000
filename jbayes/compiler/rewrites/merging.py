"""Merges duplicate rows into weighted ones, and Normal or Bernoulli rows into their statistics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import Term
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import constant, gufunc
from jbayes.graph.rows import row_kinds, row_parents, row_sources
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.distributions.counts import log_chances
from jbayes.library.numerics import masked, times
from jbayes.library.xp import Array

LEAST_ROWS = 32
"""A term of fewer rows costs too little to be worth reducing."""
_MOST_DISTINCT = 0.75
"""The share of rows that may differ. Past it, the weights cost what the merging saves."""


def merge_rows(plan: Plan) -> Plan:
    """Count each distinct row once, with a weight."""
    return plan.with_terms(_merged)


def sufficient_statistics(plan: Plan) -> Plan:
    """Keep a count and a mean, and for a Normal a sum of squares, of rows with equal arguments."""
    return plan.with_terms(_summarised)


def _kinds(term: Term, roots: list[tuple[Node, int]]) -> np.ndarray | None:
    rows = term.node.shape[0] if term.node.ndim else 0
    if rows < LEAST_ROWS:
        return None
    return row_kinds(row_sources(roots), rows, int(_MOST_DISTINCT * rows))


def padded_cells(kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each merged row: its id from `row_kinds`, its first original row, and its weight's share.

    The last kind is repeated up to a round number, so that other data seldom needs a compile.
    """
    count = int(kinds.max()) + 1
    step = max(4, 2 ** (count.bit_length() - 4))
    cells = np.minimum(np.arange(-(-count // step) * step), count - 1)
    first = np.zeros(count, int)
    first[kinds[::-1]] = np.arange(len(kinds))[::-1]
    return cells, first[cells], 1 / np.bincount(cells)[cells]


def _merged(term: Term) -> Term | None:
    kinds = _kinds(term, [(term.node, -term.node.ndim)])
    if kinds is None:
        return None
    cells, first, share = padded_cells(kinds)
    note = f"merged {len(kinds):,} rows into the {cells[-1] + 1:,} that differ"
    return replace(term.at(first).weighted(np.bincount(kinds)[cells] * share), note=note)


def _summarised(term: Term) -> Term | None:
    family = term.dist and term.dist.family
    if family not in (DISTRIBUTIONS["Normal"], DISTRIBUTIONS["Bernoulli"]) or term.node.ndim != 1:
        return None
    y, _ = term.parts()
    kinds = _kinds(term, row_parents((term.node, -1))[1:]) if isinstance(y, Input) else None
    if kinds is None:
        return None
    assert isinstance(y, Input)
    cells, first, share = padded_cells(kinds)
    count = np.bincount(kinds)
    mean = np.bincount(kinds, y.value) / count
    squares = np.bincount(kinds, (y.value - mean[kinds]) ** 2)
    statistics = [count[cells] * share, mean[cells], squares[cells] * share]
    _, arguments = term.at(first).parts()

    def run(count: Array, mean: Array, squares: Array, *values: Array) -> Array:
        dist = family(None, **dict(zip(arguments, values, strict=True)))  # type: ignore[misc]
        if not dist.discrete:
            return count * dist.logpdf(mean) - squares * (0.5 / xp.square(dist.sigma))
        log_p, log_q = log_chances(dist.p, dist.logit_p)
        both = times(count * mean, log_p) + times(count * (1 - mean), log_q)
        return masked(next(iter(dist.violations().values()), np.False_), both)

    inputs = [constant(each, term.span) for each in statistics]
    node = gufunc(prim.DENSITY.bound(run), [*inputs, *arguments.values()], term.span)
    note = f"summarised {len(kinds):,} rows by the statistics of {cells[-1] + 1:,} cells"
    return Term(term.name, term.span, node, note=note)
