"""Solves a sparse positive definite system whose entries are linear in a short vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.library import quick_log, xp
from jbayes.library.gather import gathered
from jbayes.library.sparse import bands
from jbayes.library.sparse.ordering import Stage
from jbayes.library.sparse.product import times
from jbayes.library.xp import Array


class Entries(NamedTuple):
    """`weight` times entry `source` of a vector adds to the matrix at (`row`, `column`).

    Both triangles are listed. The column after the last is the right-hand side.
    """

    row: np.ndarray
    column: np.ndarray
    source: np.ndarray
    weight: np.ndarray
    length: int
    """Of the vector."""


class SparseCholesky:
    """Eliminates the unknowns of some stages. Any others, of `size` in all, are left out."""

    def __init__(self, stages: Sequence[Stage], size: int, entries: Entries) -> None:
        self.stages, self.size, self._entries = stages, size, entries
        self._starts = np.cumsum([0, *(math.prod(stage.shape) for stage in stages)])
        self.width = int(self._starts[-1])
        """The entries of all the tables."""
        self.rows = np.concatenate([stage.pivots.ravel() for stage in stages[::-1]])
        """The unknown of each row of the tables, from the last stage to the first."""
        self._places = np.full((3, size + 1), -1)
        """Each unknown's stage, row and matrix."""
        for number, stage in enumerate(stages):
            row, matrix = np.nonzero(stage.pivots >= 0)
            self._places[:, stage.pivots[row, matrix]] = np.full(len(row), number), row, matrix

    def eliminated(self, vector: Array, right: Array = None) -> list[Array]:
        """The tables after elimination. `right` adds to the right-hand side of the `rows`."""
        sources, tables, end = [vector], [], len(self.rows)
        for stage, maps in zip(self.stages, self._maps, strict=True):
            pairs = zip(maps, sources, strict=False)
            table: Array = sum(
                times(matrix, x, stage.shape[2]) for matrix, x in pairs if matrix.nnz
            )
            table = table.reshape(*stage.shape, *vector.shape[1:])
            if (stage.pivots < 0).any():
                ones = (stage.pivots < 0)[:, None] & (np.arange(stage.shape[1]) == 0)[:, None]
                table = table + ones.reshape(ones.shape + (1,) * (table.ndim - 3))
            if right is not None:
                own, end = right[end - stage.pivots.size : end], end - stage.pivots.size
                own = own.reshape(len(table), 1, -1)
                table = table + xp.pad(own, [(0, 0), (stage.shape[1] - 1, 0), (0, 0)])
            tables.append(bands.eliminated(table, stage.band))
            sources.append(_update(stage, tables[-1]) if len(stage.border) else None)
        return tables

    @staticmethod
    def log_det(tables: Sequence[Array]) -> Array:
        """NaN unless the matrix is positive definite."""
        logs = (xp.where(t[:, 0] > 0, quick_log.log(t[:, 0]), np.nan) for t in tables)
        return sum(xp.sum(each, axis=(0, 1)) for each in logs)

    @staticmethod
    def squares(tables: Sequence[Array]) -> Array:
        """The product of the right-hand side and the solution."""
        return sum(xp.sum(xp.square(t[:, -1]) / t[:, 0], axis=(0, 1)) for t in tables)

    def solution(self, tables: Sequence[Array], noise: Array = None) -> Array:
        """It is 0 for an unknown that is left out.

        Given a standard Normal for each of the `rows`, it is a draw from the Normal distribution
        that has the solution for its mean and the matrix for its precision.
        """
        batch = tables[0].shape[3:]
        found, places = np.zeros((1, *batch)), np.zeros(self.size + 1, int)
        places[self.rows[self.rows >= 0]] = 1 + np.flatnonzero(self.rows >= 0)
        for number, stage in reversed([*enumerate(self.stages)]):
            table, band = tables[number], stage.band
            right = table[:, -1]
            if len(stage.border):
                later = _picked(found, places[stage.border])
                right = right - xp.sum(table[:, band + 1 : -1] * later, axis=1)
            if noise is not None:
                own = noise[len(found) - 1 :][: stage.pivots.size].reshape(right.shape)
                right = right + xp.sqrt(table[:, 0]) * own
            own = bands.substituted(table[:, 1 : band + 1] / table[:, :1], right / table[:, 0])
            found = xp.concatenate([found, own.reshape(-1, *batch)])
        return _picked(found, places[:-1])

    def log_det_gradient(self, tables: Sequence[Array]) -> Array:
        """With respect to the vector, under a trace."""
        gradient, later = 0.0, np.zeros(1)
        for number, stage in reversed([*enumerate(self.stages)]):
            one, other = np.broadcast_arrays(stage.border[:, None], stage.border)
            slots = np.maximum(self._slots(one, other), self._slots(other, one))
            outer = _picked(later, np.where(slots < 0, -1, slots - self._starts[number + 1]))
            inverse = bands.inverted(tables[number][:, :-1], stage.band, outer)
            inverse = xp.pad(inverse, [(0, 0), (0, 1), (0, 0)]).ravel()
            own = self._maps[number][0].T.tocsr()
            # An entry beside the diagonal stands for two.
            beside = own.indices // stage.shape[2] % stage.shape[1] > 0
            own.data = own.data * (1 + beside)
            gradient, later = gradient + times(own, inverse), xp.concatenate([inverse, later])
        return gradient

    def _slots(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Where entries stand in the tables, end to end. -1 if below the diagonal, or absent."""
        (stages, rows, matrices), slots = self._places[:, row], np.full(row.shape, -1)
        for number, stage in enumerate(self.stages):
            mine = (stages == number) & (column >= 0)
            at, matrix, wanted = rows[mine], matrices[mine], column[mine]
            theirs, beside, with_it = self._places[:, wanted]
            within = (theirs == number) & (with_it == matrix) & (beside - at <= stage.band)
            place = np.where(within, beside - at, -1)
            if len(stage.border):
                border = np.where(stage.border < 0, self.size, stage.border)
                keys = (border + (self.size + 1) * np.arange(border.shape[1])).T.ravel()
                key = wanted + (self.size + 1) * (matrix % border.shape[1])
                found = np.searchsorted(keys, key).clip(max=len(keys) - 1)
                place = np.where(keys[found] == key, stage.band + 1 + found % len(border), place)
            place = np.where(wanted == self.size, stage.shape[1] - 1, place)
            flat = self._starts[number] + (at * stage.shape[1] + place) * stage.shape[2] + matrix
            slots[mine] = np.where(place < 0, -1, flat)
        return slots

    @cached_property
    def _maps(self) -> list[list[scipy.sparse.csr_array]]:
        """For each stage, the matrices that give its table from the vector and the updates."""
        wholes = []
        for part in (self._entries, *map(self._update_entries, self.stages)):
            slots = self._slots(part.row, part.column)
            kept = slots >= 0
            entries = part.weight[kept], (slots[kept], part.source[kept])
            wholes.append(scipy.sparse.csr_array(entries, (self.width, part.length)))
        ends = zip(self._starts, self._starts[1:], strict=False)
        return [[whole[start:stop] for whole in wholes] for start, stop in ends]

    def _update_entries(self, stage: Stage) -> Entries:
        columns = np.pad(stage.border, [(0, 1), (0, 0)], constant_values=self.size)
        row, column = (a.ravel() for a in np.broadcast_arrays(stage.border[:, None], columns))
        return Entries(row, column, np.arange(len(row)), -np.ones(len(row)), len(row))


def _update(stage: Stage, table: Array) -> Array:
    """What the stage takes from its border's rows, flat: the Schur complement's second term."""
    carried, batch = table[:, stage.band + 1 :], table.shape[3:]
    ratios = carried[:, :-1] / table[:, :1]
    if stage.border.shape[1] > 1:
        return xp.sum(ratios[:, :, None] * carried[:, None], axis=0).reshape(-1, *batch)
    left, right = (
        xp.moveaxis(a, (1, 0, 2), (-3, -2, -1)).reshape(*batch, a.shape[1], -1)
        for a in (ratios, carried)
    )
    return (left @ right.mT).reshape(*batch, -1).T


def _picked(x: Array, places: np.ndarray) -> Array:
    return gathered(x, places % len(x), x.ndim - 1)
