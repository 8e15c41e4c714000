"""An order of the rows in which looking up their groups' effects, and its gradient, are quick."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.nodes import Input, Take, in_order
from jbayes.graph.rows import row_parents, row_sources
from jbayes.library.gather import MANY_LOOKUPS, as_table

_STREAMS = 8
"""An addition to memory takes about as long as so many that need not wait for it."""
_MOST_REPEATS = 0.5
"""The share of rows that may be in the group of the row before, and so wait for it."""


def order_rows(plan: Plan) -> Plan:
    """Sort the rows of a complete table into a matrix. Otherwise keep a group's rows apart."""
    # Summing out and Metropolis steps follow each discrete unknown to its rows.
    latents = [latent.random for latent in plan.latents]
    terms = [term if depends_on(term.node, latents) else _ordered(term) for term in plan.terms]
    return replace(plan, terms=terms)


def _ordered(term: Term) -> Term:
    rows, roots = term.node.shape[0] if term.node.ndim else 0, [(term.node, -term.node.ndim)]
    if rows < MANY_LOOKUPS or not all(isinstance(node, Input) for node, _ in row_sources(roots)):
        return term
    takes = [node for node, _ in in_order(roots, row_parents) if isinstance(node, Take)]
    indices = dict.fromkeys(node.indices[0] for node in takes if len(node.indices) == 1)
    lookups = [i.filled.astype(int) for i in indices if isinstance(i, Input) and i.shape == (rows,)]
    balanced = [groups for groups in lookups if np.ptp(np.unique_counts(groups).counts) == 0]
    # The factor with the fewest levels changes slowest, which leaves the table's rows longest.
    order = np.lexsort([np.arange(rows), *sorted(balanced, key=np.max, reverse=True)])
    if any(as_table(groups[order]) for groups in balanced):
        how = "as a table, to look up each group once"
    elif any(np.mean(np.diff(groups) == 0) > _MOST_REPEATS for groups in lookups):
        order = np.argsort(np.arange(rows) % -(-rows // _STREAMS), kind="stable")
        how = "so that neighbours are of different groups, whose gradients add up side by side"
    else:
        return term
    return term.rearranged(term.at(order).node, f"arranged {rows:,} rows {how}")
