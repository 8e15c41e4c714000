"""The metric that minimises Fisher divergence, from draws and their gradients.

See Seyboldt et al. (arXiv 2603.18845). For a Normal posterior it is exact as soon as the draws
span the space, however poorly they have mixed.
"""

from __future__ import annotations

import numpy as np

_TINY = 1e-12
"""Relative to a variance of about 1: the floor that keeps roots and inverses finite."""
_ROUNDING = 1e-14
"""Draws whose sd is under this share of their size differ by rounding alone."""
_MOST_RANK, _MOST_ENTRIES = 128, 2**20
"""Of the directions, which every leapfrog step multiplies by twice."""
_DRAWS_A_DIRECTION = 4
"""With fewer draws for each direction that is looked at, the widest ones are only noise."""
_POWER_ITERATIONS = 2
"""Enough to bring out the directions that are much wider than the rest, and only those matter."""
_THRESHOLD_RANGE = 0.1, 0.7
"""For the log of a direction's variance. Under the first it gains nothing, and past the second, a
factor of 2, it is kept however few the draws."""
_RIDGE_FLOOR = 1e-3
"""It keeps the covariance of draws that never moved positive definite."""


def most_rank(size: int) -> int:
    """How many directions a metric may have."""
    return max(1, min(size, _MOST_RANK, _MOST_ENTRIES // max(size, 1)))


def scales(x: np.ndarray, gradient: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The diagonal metric of (..., draw, size) arrays; `otherwise` where the draws did not move."""
    spread, steepness = x.std(-2), gradient.std(-2)
    moved = spread > _ROUNDING * np.abs(x[..., 0, :])
    # Where the density is flat or a straight slope, only the draws tell the scale.
    found = np.where(spread * steepness > _TINY**2, np.sqrt(spread / steepness), spread)
    return np.where(moved & np.isfinite(found), found, otherwise)


def directions(x: np.ndarray, gradient: np.ndarray, width: int) -> np.ndarray:
    """The low-rank part of the metric, from (draw, size) arrays standardised by its diagonal.

    Each row is `w`, then a sign: positions stretch by 1 + sign * w w'. In many dimensions only the
    `width` widest directions of the draws and the `width` steepest are looked at.
    """
    draws, size = x.shape
    width = min(width, draws // _DRAWS_A_DIRECTION)
    basis = np.eye(size) if size <= 2 * width else _leading_subspace(x, gradient, width)
    x, gradient = x @ basis, gradient @ basis
    variances, axes = np.linalg.eigh(_geometric_mean(_covariance(x), _covariance(gradient)))
    variances = variances.clip(_TINY)
    # A direction costs time at every step, so it must stand out from the noise.
    strength = np.abs(np.log(variances))
    order = np.argsort(-strength)[: most_rank(size)]
    least, most = _THRESHOLD_RANGE
    noise = 2 * np.sqrt(size / draws)  # The edge of the Marchenko-Pastur law.
    order = order[strength[order] > min(most, least + noise)]
    stretch = np.sqrt(variances[order]) - 1
    unit = (basis @ axes[:, order]).T
    return np.column_stack([unit * np.sqrt(np.abs(stretch))[:, None], np.sign(stretch)])


def _leading_subspace(x: np.ndarray, gradient: np.ndarray, width: int) -> np.ndarray:
    found = []
    for rows in x, gradient:
        axes = rows[:: len(rows) // max(width, 1)][:width].T
        for _ in range(_POWER_ITERATIONS):
            axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
        found.append(axes)
    return np.linalg.qr(np.hstack(found)).Q


def _covariance(rows: np.ndarray) -> np.ndarray:
    product = rows.T @ rows / len(rows)
    return product + _TINY * (_RIDGE_FLOOR + product.diagonal().max(initial=0)) * np.eye(
        len(product)
    )


def _geometric_mean(of_draws: np.ndarray, of_gradients: np.ndarray) -> np.ndarray:
    """The matrix `S` for which `S @ of_gradients @ S` is `of_draws`."""
    root = np.linalg.cholesky(of_draws)
    values, vectors = np.linalg.eigh(root.T @ of_gradients @ root)
    half = root @ vectors * values.clip(_TINY**2) ** -0.25
    return half @ half.T
