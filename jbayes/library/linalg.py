"""Batched Cholesky factors and triangular solves, in NumPy and JAX, that never raise.

One call to LAPACK keeps XLA from compiling the sampler as one machine function, so under a trace
the smallest matrices are unrolled, and small ones are worked by plain loops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import constant, masked, select, tolerance, trailing
from jbayes.library.xp import Array, traced

UNROLLED = 3
LOOPED = 20


def diagonal(matrix: Array) -> Array:
    """The diagonal of each matrix."""
    size = np.shape(matrix)[-1]
    if not traced(matrix):
        return np.diagonal(matrix, axis1=-2, axis2=-1)
    return select(np.eye(size, dtype=bool), matrix, 0.0).sum(-1)


def multiply(matrix: Array, x: Array) -> Array:
    """`matrix @ x` for each vector x."""
    return xp.einsum("...ij,...j->...i", matrix, x)


def cholesky(matrix: Array) -> Array:
    """The lower factor of each matrix; NaN where it is not symmetric and positive definite."""
    lower, failed = factor(matrix)
    return masked(trailing(failed, 2), lower, np.nan)


def factor(matrix: Array) -> tuple[Array, Array]:
    """`cholesky` with a harmless stand-in for each failure, and which matrices failed."""
    if np.shape(matrix)[-1] <= UNROLLED:
        lower, failed = _unrolled(matrix)
    elif traced(matrix):
        lower, broke = _traced_factor()(matrix)
        failed = broke > 0
    else:
        lower, failed = _replace_failures(_host_factor(np.asarray(matrix, dtype=float)))
    fixed = constant(matrix)
    scale = tolerance(matrix) * abs(diagonal(fixed))
    skew = abs(fixed - fixed.mT) > scale[..., None] + scale[..., None, :]
    return lower, failed | xp.any(skew, axis=(-2, -1))


def solved(matrix: Array, b: Array) -> tuple[Array, Array, Array]:
    """For each positive definite matrix, the solution and the log determinant, or NaN. No gradient.

    Under a trace the inverse comes last, and costs nothing unless it is used.
    """
    if not traced(matrix, b):
        lower = _host_factor(matrix)
        x = solve_transposed(lower, solve_lower(lower, b))
        return x, 2 * np.log(diagonal(lower)).sum(axis=-1), None
    from jax.lax import linalg as lax

    matrix = xp.broadcast_to(
        matrix, (*np.broadcast_shapes(matrix.shape[:-1], b.shape), b.shape[-1])
    )
    factor: Array = lax.cholesky(matrix, symmetrize_input=False)
    solve = functools.partial(lax.triangular_solve, factor, left_side=True, lower=True)
    root = solve(xp.broadcast_to(np.eye(b.shape[-1]), matrix.shape))
    x = solve(solve(xp.broadcast_to(b, matrix.shape[:-1])[..., None]), transpose_a=True)[..., 0]
    return x, 2 * xp.sum(xp.log(diagonal(factor)), axis=-1), root.mT @ root


def _unrolled(matrix: Array) -> tuple[Array, Array]:
    size = np.shape(matrix)[-1]
    zero = np.zeros(np.shape(matrix)[:-2])
    failed: Array = np.False_
    rows: list[list[Array]] = []
    for i in range(size):
        row: list[Array] = []
        for j in range(i):
            row.append(_less(matrix[..., i, j], row, rows[j]) / rows[j][j])
        pivot = _less(matrix[..., i, i], row, row)
        bad = ~(pivot > 0)
        failed = failed | bad
        rows.append([*row, xp.sqrt(masked(bad, pivot, 1.0))] + [zero] * (size - i - 1))
    entries = xp.stack([entry for row in rows for entry in row], axis=-1)
    return xp.reshape(entries, np.shape(matrix)), failed


def _less(value: Array, left: list[Array], right: list[Array]) -> Array:
    for a, b in zip(left, right, strict=False):
        value = value - a * b
    return value


def _host_factor(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if matrix.ndim == 2:
            return np.full_like(matrix, np.nan)
        return np.stack([_host_factor(part) for part in matrix])


def _replace_failures(lower: Array) -> tuple[Array, Array]:
    failed = ~xp.all((diagonal(lower) > 0) & (diagonal(lower) < np.inf), axis=-1)
    return masked(trailing(failed, 2), lower, np.eye(np.shape(lower)[-1])), failed


@functools.cache
def _traced_factor() -> Callable[[Array], tuple[Array, Array]]:
    """The factor, differentiated at the stand-in where it fails (Murray, arXiv 1602.07527)."""
    import jax
    from jax import lax

    def looped(matrix: Array) -> Array:
        index = np.arange(matrix.shape[-1])

        def eliminate(j: Array, work: Array) -> Array:
            # Rows before j hold the transposed factor, and the others what is left to factor.
            row = lax.dynamic_index_in_dim(work, j, -2)
            row = select(index < j, 0.0, row * lax.rsqrt(lax.dynamic_index_in_dim(row, j, -1)))
            return select(index[:, None] == j, row, work - row.mT * row)

        return lax.fori_loop(0, len(index), eliminate, matrix).mT

    @jax.custom_jvp
    def guarded(matrix: Any) -> tuple[Array, Array]:
        small = matrix.shape[-1] <= LOOPED
        lower = looped(matrix) if small else lax.linalg.cholesky(matrix, symmetrize_input=False)
        lower, failed = _replace_failures(lower)
        return lower, failed.astype(lower.dtype)

    @guarded.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        lower, failed = guarded(*primals)
        size = lower.shape[-1]
        inner = _solve_rows(lower, _solve_rows(lower, tangents[0]).mT)
        change = lower @ (inner * (np.tri(size) - np.eye(size) / 2))
        return (lower, failed), (change, xp.zeros_like(failed))

    return guarded


@functools.cache
def _traced_inverse() -> Callable[[Array], Array]:
    import jax
    from jax import lax

    @jax.custom_jvp
    def inverse(lower: Array) -> Array:
        index = np.arange(lower.shape[-1])

        def eliminate(j: Array, work: Array) -> Array:
            column = lax.dynamic_index_in_dim(lower, j, -1)
            row = lax.dynamic_index_in_dim(work, j, -2) / lax.dynamic_index_in_dim(column, j, -2)
            return select(index[:, None] == j, row, work - column * row)

        return lax.fori_loop(0, len(index), eliminate, xp.zeros_like(lower) + np.eye(len(index)))

    @inverse.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        result = inverse(*primals)
        return result, -result @ tangents[0] @ result

    return inverse


def _solve_rows(lower: Array, rows: Array) -> Array:
    """`solve_lower` for each row of a matrix, under a trace."""
    from jax.lax.linalg import triangular_solve

    if not traced(lower):
        return rows @ np.linalg.inv(lower).mT
    if lower.shape[-1] <= LOOPED:
        return rows @ _traced_inverse()(lower).mT
    return triangular_solve(lower, rows, lower=True, transpose_a=True)


def solve_lower(lower: Array, b: Array) -> Array:
    """The vectors x for which `lower @ x == b`. Shapes (..., n, n) and (..., n) broadcast."""
    size = np.shape(lower)[-1]
    if size <= UNROLLED:
        solved: list[Array] = []
        for i in range(size):
            row = [lower[..., i, j] for j in range(i)]
            solved.append(_less(b[..., i], row, solved) * (1 / lower[..., i, i]))
        return xp.stack(solved, axis=-1)
    shape = np.broadcast_shapes(np.shape(lower)[:-1], np.shape(b))
    if not traced(lower, b):
        x = np.empty(shape)
        for i in range(size):
            x[..., i] = (b[..., i] - np.vecdot(lower[..., i, :i], x[..., :i])) / lower[..., i, i]
        return x
    if np.size(lower) == size * size:  # Rows that share one matrix are solved together.
        return _solve_rows(lower.reshape(size, size), b.reshape(-1, size)).reshape(shape)
    lower, b = xp.broadcast_to(lower, (*shape, size)), xp.broadcast_to(b, shape)
    return _solve_rows(lower, b[..., None, :])[..., 0, :]


def solve_transposed(lower: Array, b: Array) -> Array:
    """The vectors x for which `lower.T @ x == b`."""
    return solve_lower(lower.mT[..., ::-1, ::-1], b[..., ::-1])[..., ::-1]
