"""How large each coefficient can be, given the sizes of the columns and how alike they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jbayes.errors import ModelError
from jbayes.formulas.contrasts import Block, Cell, Monomial, cell_count
from jbayes.formulas.origins import Origins, has_two_values

_COLLINEAR = 1e-12
"""An eigenvalue of the columns' cosines under this is rounding: the data say nothing there."""
_EXTREME = 1e100
"""Its square, summed over the rows, is still far from overflow."""
_MOST_ROWS, _MOST_CELLS = 20_000, 400
"""Enough to show how alike the columns are. A table that would pass the second counts as one."""


def units(blocks: Sequence[Block], centred: Origins) -> list[float]:
    """For each block, the coefficient at which its own part moves the predictor by 1.

    Its own part is what the other columns cannot mimic. So a least-squares slope is within this
    times the outcome's sd, however alike the columns are and wherever their zeros lie.
    """
    values = {block.numbers: centred.values(block.numbers) for block in blocks}
    for block in blocks:
        if not 1 / _EXTREME < (np.abs(_present(values[block.numbers])).max() or 1) < _EXTREME:
            cause = "This term's values are too large or too small to compute with."
            raise ModelError(cause, "Change the unit of its columns.", block.span)
    columns = _columns(blocks)
    every = list(dict.fromkeys(column for own in columns.values() for column in own))
    present, matrix = _design(every, values)
    # Levels are alike through their coding too, as all share the reference. That is taken out.
    coding = np.zeros(len(every))
    for monomial in values:
        same = [place for place, column in enumerate(every) if column[0] == monomial]
        coding[same] = _variances(present[same])
    ratios = dict(zip(every, _variances(matrix) / np.where(coding, coding, np.inf), strict=True))
    return [
        _unit(values[block.numbers], np.sqrt([ratios[column] for column in columns[block]]))
        for block in blocks
    ]


def _columns(blocks: Sequence[Block]) -> dict[Block, list[tuple[Monomial, Cell]]]:
    found, room = {}, _MOST_CELLS
    for block in sorted(blocks, key=lambda block: cell_count(block.factors)):
        room -= cell_count(block.factors) - 1
        found[block] = [(block.numbers, cell) for cell in (block.cells() if room >= 0 else [()])]
    return found


def _design(
    columns: Sequence[tuple[Monomial, Cell]], values: dict[Monomial, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """(column, row): which rows are in each column's cell, and its values. A gap is a mean."""
    factors = {factor for _, cell in columns for factor, _ in cell}
    size = max([1, *map(len, values.values()), *(len(factor.codes) for factor in factors)])
    rows = np.random.default_rng(0).permutation(size)[:_MOST_ROWS]
    present, matrix = np.ones((2, len(columns), len(rows)))
    for place, (monomial, cell) in enumerate(columns):
        for factor, level in cell:
            present[place] *= factor.codes[rows] == level
        own = np.broadcast_to(values[monomial], size)[rows]
        matrix[place] = present[place] * np.where(np.isnan(own), _present(own).mean(), own)
    return present, matrix


def _variances(columns: np.ndarray) -> np.ndarray:
    """Of the least-squares coefficients, for noise of variance 1. They are 0 for a column of 0."""
    lengths = np.linalg.norm(columns, axis=1)
    lengths[lengths == 0] = np.inf
    scaled = columns / lengths[:, None]
    inflation = np.diag(np.linalg.pinv(scaled @ scaled.T, _COLLINEAR, hermitian=True))
    return np.maximum(inflation, 1) / lengths**2


def _unit(values: np.ndarray, of_cells: np.ndarray) -> float:
    """One for all of a block's cells. A few of those may have next to no spread."""
    values = _present(values)
    unit = max(float(np.quantile(of_cells, 0.75)), 1 / (np.sqrt(np.mean(values**2)) or 1))
    if np.ptp(values) and has_two_values(values):
        # A rare 1 among zeros is still one step, as a rare level is.
        unit *= values.std() / np.ptp(values)
    return float(unit)


def _present(values: np.ndarray) -> np.ndarray:
    return np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
