"""The metric that minimises Fisher divergence, from draws and their gradients.

See Seyboldt et al. (arXiv 2603.18845). For a Normal posterior it is exact as soon as the draws
span the space, however poorly they have mixed.
"""

from __future__ import annotations

import numpy as np

_TINY = 1e-12


def most_rank(size: int) -> int:
    """How many directions a metric may have."""
    return max(1, min(size, 128, 2**20 // max(size, 1)))


def scales(x: np.ndarray, gradient: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The diagonal metric of (..., draw, size) arrays; `otherwise` where the draws did not move."""
    spread, steepness = x.std(-2), gradient.std(-2)
    moved = spread > 1e-14 * np.abs(x[..., 0, :])
    # Where the density is flat or a straight slope, only the draws tell the scale.
    found = np.where(spread * steepness > _TINY**2, np.sqrt(spread / steepness), spread)
    return np.where(moved & np.isfinite(found), found, otherwise)


def directions(x: np.ndarray, gradient: np.ndarray, width: int) -> np.ndarray:
    """What the diagonal leaves undone, from (draw, size) arrays that are centred and scaled by it.

    Each row is `w`, then a sign: positions stretch by 1 + sign * w w'. In many dimensions only the
    `width` widest directions of the draws and the `width` steepest are looked at.
    """
    draws, size = x.shape
    width = min(width, draws // 4)
    basis = np.eye(size) if size <= 2 * width else _basis(x, gradient, width)
    x, gradient = x @ basis, gradient @ basis
    variances, axes = np.linalg.eigh(_balance(_covariance(x), _covariance(gradient)))
    variances = variances.clip(_TINY)
    # A direction costs time at every step, so it must stand out from the noise.
    strength = np.abs(np.log(variances))
    order = np.argsort(-strength)[: most_rank(size)]
    order = order[strength[order] > min(0.7, 0.1 + 2 * np.sqrt(size / draws))]
    stretch = np.sqrt(variances[order]) - 1
    unit = (basis @ axes[:, order]).T
    return np.column_stack([unit * np.sqrt(np.abs(stretch))[:, None], np.sign(stretch)])


def _basis(x: np.ndarray, gradient: np.ndarray, width: int) -> np.ndarray:
    found = []
    for rows in x, gradient:
        axes = rows[:: len(rows) // max(width, 1)][:width].T
        for _ in range(2):
            axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
        found.append(axes)
    return np.linalg.qr(np.hstack(found)).Q


def _covariance(rows: np.ndarray) -> np.ndarray:
    product = rows.T @ rows / len(rows)
    return product + _TINY * (1e-3 + product.diagonal().max(initial=0)) * np.eye(len(product))


def _balance(of_draws: np.ndarray, of_gradients: np.ndarray) -> np.ndarray:
    """The matrix `S` for which `S @ of_gradients @ S` is `of_draws`."""
    root = np.linalg.cholesky(of_draws)
    values, vectors = np.linalg.eigh(root.T @ of_gradients @ root)
    half = root @ vectors * values.clip(_TINY**2) ** -0.25
    return half @ half.T
