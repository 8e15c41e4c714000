"""Adds up the effects of several factors for each combination of their levels, and not each row.

A lookup and its gradient cost about as much as a likelihood does, so the rows make only one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jbayes.compiler.rewrites.linear import weighted_sum, weights_of
from jbayes.graph.nodes import Input, Node, Take
from jbayes.graph.ops import constant, take
from jbayes.library.gather import MANY_LOOKUPS, as_table

_MOST_SHARE = 0.5
"""Of the rows: the lookups by combination that are worth making to save one by row."""


class _Table(NamedTuple):
    """Some lookups, the combination of their levels in each row, and a row for each combination."""

    lookups: list[Take]
    cells: np.ndarray
    rows: np.ndarray

    @property
    def cost(self) -> int:
        return len(self.rows) * (len(self.lookups) - 1)

    def joined(self, lookup: Take) -> _Table:
        pairs = self.cells * lookup.source.size + _levels(lookup)
        _, rows, cells = np.unique(pairs, return_index=True, return_inverse=True)
        return _Table([*self.lookups, lookup], cells, rows)


def with_joint_lookups(node: Node) -> tuple[Node, int] | None:
    """A sum in which factors that are nested or have few levels share a lookup, and their count."""
    if node.size < MANY_LOOKUPS:
        return None
    weights, span = weights_of(node), node.span
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        return None
    lookups = [part for part, w in weights.items() if w.size == 1 and isinstance(part, Take)]
    lookups = [part for part in lookups if part.shape == node.shape and _is_by_level(part)]
    tables = [table for table in _tables(lookups, node.size) if len(table.lookups) > 1]
    for table in tables:
        by_cell = {}
        for each in table.lookups:
            levels = constant(_levels(each)[table.rows], span)
            by_cell[take(each.source, [levels], 0, span)] = weights.pop(each)
        cells = constant(table.cells, span, node.axes)
        weights[take(weighted_sum(by_cell, span), [cells], 0, span)] = np.ones(())
    return (weighted_sum(weights, span), sum(len(t.lookups) for t in tables)) if tables else None


def _is_by_level(lookup: Take) -> bool:
    """Whether data pick from a vector. The margin of a complete table is read for less."""
    plain = lookup.source.ndim == 1 and isinstance(lookup.indices[0], Input)
    return plain and lookup.source.size > 1 and not as_table(_levels(lookup))


def _levels(lookup: Take) -> np.ndarray:
    index = lookup.indices[0]
    assert isinstance(index, Input)
    return np.broadcast_to(index.filled, lookup.shape).astype(int)


def _tables(lookups: list[Take], rows: int) -> list[_Table]:
    """Each lookup, from the longest, joins the table to whose cost it adds least, or begins one."""
    tables: list[_Table] = []
    empty = _Table([], np.zeros(rows, int), np.zeros(1, int))
    for lookup in sorted(lookups, key=lambda each: -each.source.size) if len(lookups) > 1 else ():
        joined = [table.joined(lookup) for table in tables]
        costs = [new.cost - old.cost for new, old in zip(joined, tables, strict=True)]
        if min(costs, default=rows) < _MOST_SHARE * rows:
            best = int(np.argmin(costs))
            tables[best] = joined[best]
        else:
            tables.append(empty.joined(lookup))
    return tables
