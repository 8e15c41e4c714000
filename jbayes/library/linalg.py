"""Batched Cholesky factors and triangular solves, in NumPy and JAX, that never raise."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import constant, masked, tolerance, trailing
from jbayes.library.xp import Array, traced

UNROLLED = 4
"""Up to this size, arithmetic on single entries is quicker than a call to LAPACK."""


def diagonal(matrix: Array) -> Array:
    """The diagonal of each matrix."""
    if not traced(matrix):
        return np.diagonal(matrix, axis1=-2, axis2=-1)
    size = matrix.shape[-1]
    flat = matrix.reshape(*matrix.shape[:-2], size * size)
    return (
        xp.stack([flat[..., i * (size + 1)] for i in range(size)], axis=-1)
        if size <= UNROLLED
        else xp.diagonal(matrix, axis1=-2, axis2=-1)
    )


def cholesky(matrix: Array) -> Array:
    """The lower factor of each matrix; NaN where it is not symmetric and positive definite."""
    lower, failed = factor(matrix)
    return masked(trailing(failed, 2), lower, np.nan)


def factor(matrix: Array) -> tuple[Array, Array]:
    """`cholesky` with a harmless stand-in for each failure, and which matrices failed."""
    size = np.shape(matrix)[-1]
    if size <= UNROLLED:
        lower, failed = _unrolled(matrix)
    elif traced(matrix):
        lower, broke = _traced_factor()(matrix)
        failed = broke > 0
    else:
        lower, failed = _replace_failures(_host_factor(np.asarray(matrix, dtype=float)))
    fixed = constant(matrix)
    scale = tolerance(matrix) * abs(diagonal(fixed))
    skew = abs(fixed - xp.swapaxes(fixed, -1, -2)) > scale[..., None] + scale[..., None, :]
    return lower, failed | np.any(skew, axis=(-2, -1))


def _unrolled(matrix: Array) -> tuple[Array, Array]:
    size = np.shape(matrix)[-1]
    zero, failed = np.zeros(np.shape(matrix)[:-2]), np.False_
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
    failed = ~xp.isfinite(lower[..., -1, -1])
    return masked(trailing(failed, 2), lower, np.eye(np.shape(lower)[-1])), failed


@functools.cache
def _traced_factor() -> Callable[[Array], tuple[Array, Array]]:
    """JAX's factor, differentiated at the stand-in where it fails (Murray, arXiv 1602.07527)."""
    import jax
    from jax.lax import linalg

    @jax.custom_jvp
    def guarded(matrix: Array) -> tuple[Array, Array]:
        lower, failed = _replace_failures(linalg.cholesky(matrix, symmetrize_input=False))
        return lower, failed.astype(lower.dtype)

    @guarded.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        lower, failed = guarded(*primals)
        size = lower.shape[-1]
        solve = functools.partial(linalg.triangular_solve, lower, lower=True)
        inner = solve(solve(tangents[0], transpose_a=True), left_side=True)
        return (lower, failed), (lower @ (inner * (np.tri(size) - np.eye(size) / 2)), 0 * failed)

    return guarded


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
    from jax.lax.linalg import triangular_solve

    # Rows that share one matrix are solved by one call.
    if np.size(lower) == size * size:
        lower, b = xp.reshape(lower, (size, size)), xp.reshape(b, (-1, size))
    else:
        lower, b = xp.broadcast_to(lower, (*shape, size)), xp.broadcast_to(b, shape)[..., None, :]
    return triangular_solve(lower, b, lower=True, transpose_a=True).reshape(shape)


def solve_transposed(lower: Array, b: Array) -> Array:
    """The vectors x for which `lower.T @ x == b`."""
    return solve_lower(xp.swapaxes(lower, -1, -2)[..., ::-1, ::-1], b[..., ::-1])[..., ::-1]


def multiply(matrix: Array, x: Array) -> Array:
    """`matrix @ x` for each vector x."""
    return xp.einsum("...ij,...j->...i", matrix, x)
