"""The order in which to eliminate the unknowns of a sparse symmetric matrix, in a few stages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from jbayes.library.sparse import bands

_NONE = np.zeros(0, int)
_MOST_JOINED = 3
"""Sets of unknowns in any stage but the last, such as a level, a slope and a season."""
_MOST_FILL = 3e7
"""Entries of a pattern, or of a stage's table. More would take long even to plan."""
STAGE, _STEP, _LOOPED, _BLAS, _SCATTERED = 10_000, 15, 0.7, 0.15, 4
"""Roughly in nanoseconds: a stage with its share of the compile, a step along a band, and one
product in a plain loop, in a matrix product and in a scatter."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Unknowns that form band matrices side by side, none of which touches another."""

    pivots: np.ndarray
    """The unknowns as (row, matrix). -1 pads a shorter matrix."""
    band: int
    border: np.ndarray
    """The later unknowns that each matrix touches, as (column, matrix), or that any does, as
    (column, 1). They are in increasing order, with -1 after the last."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of its table, whose last column is the right-hand side."""
        return len(self.pivots), self.band + len(self.border) + 2, self.pivots.shape[1]

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a solution and a log determinant's gradient take."""
        (rows, width, matrices), (count, borders) = self.shape, self.border.shape
        dense = bands.is_dense(rows, self.band, matrices)
        inner = _BLAS * rows * (rows + width) if dense else _LOOPED * (self.band + 2) * 3 * width
        outer = count**2 * (_BLAS if borders == 1 else _LOOPED)
        own = rows * (_STEP + matrices * (inner + outer))
        return STAGE + own + _SCATTERED * count**2 * borders


def cheapest_stages(
    pattern: scipy.sparse.csr_array, sets: Sequence[np.ndarray], budget: float
) -> list[Stage]:
    """Stages for the unknowns in the `sets`, one set after another; none if over the budget.

    Within a set the unknowns are alike, as the levels of a factor or the steps of a walk are.
    """
    plans: dict[int, list[Stage]] = {0: []}  # The cheapest that eliminate so many of the sets.
    for first in range(len(sets)):
        if first > max(plans) or (
            first and (pattern := _filled(pattern, sets[first - 1 :])) is None
        ):
            break
        ends = {*range(first + 1, len(sets))[:_MOST_JOINED], len(sets)}
        for last in sorted(ends) if first in plans else ():
            own, rest = np.concatenate(sets[first:last]), np.concatenate([_NONE, *sets[last:]])
            for stage in _layouts(pattern, own, np.sort(rest)):
                tried = [*plans[first], stage]
                if cost(tried) < min(budget, cost(plans.get(last, []))):
                    plans[last] = tried
    return plans.get(len(sets), [])


def _filled(
    pattern: scipy.sparse.csr_array, sets: Sequence[np.ndarray]
) -> scipy.sparse.csr_array | None:
    """The pattern after the first of the sets is eliminated, unless that is too large."""
    rest = np.concatenate(sets[1:])
    touched = _components(pattern, sets[0], rest)[1]
    if min(np.sum(np.diff(touched.indptr) ** 2.0), len(rest) ** 2) > _MOST_FILL:
        return None
    fill = (touched.T @ touched).tocoo()
    return pattern + scipy.sparse.csr_array(
        (fill.data, (rest[fill.row], rest[fill.col])), pattern.shape
    )


def cost(stages: Sequence[Stage]) -> float:
    """Of all the stages. Having none stands for a matrix that is too dear."""
    return sum(stage.cost for stage in stages) or math.inf


def _components(
    pattern: scipy.sparse.csr_array, own: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """The connected part that each unknown is in, and which of the `rest` each part touches."""
    rows = pattern[own]
    _, parts = scipy.sparse.csgraph.connected_components(rows[:, own], directed=False)
    members = scipy.sparse.csr_array((np.ones(len(own)), (parts, np.arange(len(own)))))
    return parts, (members @ rows[:, rest]).sorted_indices()


def _layouts(pattern: scipy.sparse.csr_array, own: np.ndarray, rest: np.ndarray) -> Iterator[Stage]:
    """A matrix for each connected part, with its own border or a shared one; or one for all."""
    own = own[scipy.sparse.csgraph.reverse_cuthill_mckee(pattern[own][:, own], True)]
    parts, touched = _components(pattern, own, rest)
    order = np.argsort(parts, kind="stable")
    own, inner = own[order], pattern[own[order]][:, own[order]].tocoo()
    band, shared = int(np.max(inner.row - inner.col, initial=0)), rest[np.unique(touched.indices)]
    sizes, counts = np.bincount(parts), np.diff(touched.indptr)
    if len(own) * (band + len(shared)) <= _MOST_FILL:
        yield Stage(own[:, None], band, shared[:, None])
    if len(sizes) > 1 and sizes.max() * len(sizes) * (band + counts.max() + 1) <= _MOST_FILL:
        pivots = _side_by_side(own, sizes)
        yield Stage(pivots, band, _side_by_side(rest[touched.indices], counts))
        if pivots.size * len(shared) <= _MOST_FILL:
            yield Stage(pivots, band, shared[:, None])


def _side_by_side(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Runs of these lengths as columns, padded with -1."""
    table = np.full((len(counts), counts.max()), -1)
    table[np.arange(counts.max()) < counts[:, None]] = values
    return table.T
