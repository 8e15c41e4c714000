"""Gaussian elimination of symmetric band matrices, of which many lie side by side.

A table has the axes (row, column, matrix). A row holds its diagonal entry, the `band` entries to
the right of that, and then any further columns, which are carried along.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.xp import Array

Pair = tuple[Array, Array]
"""What a loop carries: entries among the next rows, and from those to the further columns."""
UNROLLED = 4
"""Up to this many rows are written out one by one."""
LEAST_DENSE = 40
"""From this size, LAPACK gains more on a full matrix than a call out of the sampler costs."""


def is_dense(rows: int, band: int, matrices: int) -> bool:
    """Whether LAPACK works on the table under a trace."""
    return matrices == 1 and rows >= LEAST_DENSE and 3 * band > rows


def eliminated(table: Array, band: int) -> Array:
    """The rows that are left when all below the diagonal is eliminated: `D Lᵀ`, of `L D Lᵀ`."""
    if not band:
        return table
    if not xp.traced(table) and len(table) > UNROLLED:
        return _by_draw(_lapack_eliminated, table, band)
    if is_dense(len(table), band, table.shape[2]):
        return _dense_eliminated(table[..., 0], band)[..., None]

    def step(pending: Pair, given: Array) -> tuple[Pair, Array]:
        within, across = pending
        near, far = given[: band + 1] + _padded(within[0], 1), given[band + 1 :] + across[0]
        ratios = (near[1:] / near[0])[:, None]
        within = _padded(within[1:, 1:], 2) - ratios * near[1:]
        return (within, _padded(across[1:], 1) - ratios * far), xp.concatenate([near, far])

    sizes = band, table.shape[1] - band - 1
    return _scan(step, tuple(np.zeros((band, size, *table.shape[2:])) for size in sizes), table)


def substituted(ratios: Array, right: Array) -> Array:
    """The solution of `Lᵀ x = right`, where `ratios` is the band of `Lᵀ` beside its diagonal."""
    band = ratios.shape[1]
    if not band:
        return right
    table = xp.concatenate([right[:, None], ratios], axis=1)
    if not xp.traced(table) and len(table) > UNROLLED:
        return _by_draw(_lapack_substituted, table, band)[:, 0]

    def step(later: Array, row: Array) -> tuple[Array, Array]:
        x = row[0] - xp.sum(row[1:] * later, axis=0)
        return xp.concatenate([x[None], later[:-1]]), x

    return _scan(step, np.zeros(ratios.shape[1:]), table, reverse=True)


def inverted(rows: Array, band: int, outer: Array) -> Array:
    """The entries of the inverse at the places of the eliminated `rows`, by Takahashi's recursion.

    `outer` is the inverse among the unknowns of the further columns, as (column, column, matrix).
    """
    if is_dense(len(rows), band, rows.shape[2]):
        return _dense_inverted(rows[..., 0], band, outer[..., 0])[..., None]
    ratios, count = rows[:, 1:] / rows[:, :1], len(outer)
    if outer.shape[2] == 1:
        through = xp.einsum("ab,rbm->ram", outer[..., 0], ratios[:, band:])
    else:
        through = xp.sum(outer * ratios[:, None, band:], axis=2)

    def step(carry: Pair, row: Array) -> tuple[Pair, Array]:
        within, across = carry
        near, far = row[1 : band + 1], row[band + 1 : band + 1 + count]
        beside = -xp.sum(within * near, axis=1) - xp.sum(across * far, axis=1)
        beyond = -xp.sum(near[:, None] * across, axis=0) - row[band + 1 + count :]
        own = row[0] - xp.sum(near * beside, axis=0) - xp.sum(far * beyond, axis=0)
        found = xp.concatenate([own[None], beside, beyond])
        edge, first = found[:band], np.arange(band)[:, None] == 0
        moved = xp.where(first, edge[:, None], _padded(within, 2, (1, 0))[:-1, :-1])
        within = xp.where(first[:, None], edge, moved)
        return (within, xp.concatenate([beyond[None], across])[:-1]), found

    start = tuple(np.zeros((band, size, rows.shape[2])) for size in (band, count))
    table = xp.concatenate([1 / rows[:, :1], ratios, through], axis=1)
    return _scan(step, start, table, reverse=True)


def _padded(x: Array, axes: int, widths: tuple[int, int] = (0, 1)) -> Array:
    """With zeros on its first axes. Inside a loop, XLA pads thrice as fast as it concatenates."""
    return xp.pad(x, [widths] * axes + [(0, 0)] * (x.ndim - axes))


def _scan(step: Callable[..., Any], carry: Any, table: Array, reverse: bool = False) -> Array:
    if len(table) > UNROLLED:
        import jax

        return jax.lax.scan(step, carry, table, reverse=reverse)[1]
    found, order = [], slice(None, None, -1 if reverse else 1)
    for number in range(len(table))[order]:
        carry, row = step(carry, table[number])
        found.append(row)
    return xp.stack(found[order])


def _by_draw(work: Callable[[np.ndarray, int], None], table: np.ndarray, band: int) -> np.ndarray:
    """Gives LAPACK the matrices of one draw end to end, so that a failure spoils no other draw."""
    copy = np.array(table.transpose(3, 1, 2, 0), order="C")
    for each in copy:
        work(each.reshape(len(each), -1), band)
    return copy.transpose(3, 1, 2, 0)


def _lapack_eliminated(columns: np.ndarray, band: int) -> None:
    if band == 1:  # The general routine takes ten times as long on a tridiagonal matrix.
        pivots, ratios, failed = scipy.linalg.lapack.dpttrf(columns[0], columns[1, :-1])
        columns[1, :-1] = ratios
    else:
        lower, failed = scipy.linalg.lapack.dpbtrf(columns[: band + 1], lower=True)
        pivots, columns[: band + 1] = lower[0] ** 2, lower / lower[0]
    near, far = columns[: band + 1], columns[band + 1 :]
    far[:] = scipy.linalg.lapack.dtbtrs(near, far.T, "L", "N", "U")[0].T
    near[0] = np.nan if failed else pivots
    near[1:] *= near[0]


def _lapack_substituted(columns: np.ndarray, band: int) -> None:
    columns[:1] = scipy.linalg.lapack.dtbtrs(columns, columns[:1].T, "L", "T", "U")[0].T


def _square(rows: Array) -> Array:
    """The upper triangle that has this band: each row moves one place further to the right."""
    size = len(rows)
    wide = xp.pad(rows, [(0, 0), (0, size + 1 - rows.shape[1])])
    return xp.triu(wide.ravel()[: size * size].reshape(size, size))


def _band(upper: Array, band: int) -> Array:
    size = len(upper)
    return xp.pad(xp.triu(upper).ravel(), (0, size)).reshape(size, size + 1)[:, : band + 1]


def _dense_eliminated(table: Array, band: int) -> Array:
    import jax

    lower = jax.lax.linalg.cholesky(_square(table[:, : band + 1]).T, symmetrize_input=False)
    carried = jax.scipy.linalg.solve_triangular(lower, table[:, band + 1 :], lower=True)
    rows = xp.concatenate([_band(lower.T, band), carried], axis=1)
    return rows * rows[:, :1]


def _dense_inverted(rows: Array, band: int, outer: Array) -> Array:
    import jax

    unit = _square(rows[:, : band + 1] / rows[:, :1])
    inverse = jax.scipy.linalg.solve_triangular(unit, np.eye(len(rows)), unit_diagonal=True)
    solved = inverse @ (rows[:, band + 1 :] / rows[:, :1])
    beyond = -solved @ outer
    within = (inverse / rows[:, 0]) @ inverse.T - beyond @ solved.T
    return xp.concatenate([_band(within, band), beyond], axis=1)
