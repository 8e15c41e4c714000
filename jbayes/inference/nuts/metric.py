"""The metric that minimises Fisher divergence, from draws and their gradients.

See Seyboldt et al. (arXiv 2603.18845). For a Normal posterior it is exact as soon as the draws
span the space, however poorly they have mixed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_TINY = 1e-12
"""Relative to a variance of about 1: the floor that keeps roots and inverses finite."""
_ROUNDING = 1e-14
"""Draws whose sd is under this share of their size differ by rounding alone."""
_MOST_RANK, _MOST_ENTRIES = 128, 2**20
"""Of the directions, which every leapfrog step multiplies by twice."""
_DRAWS_A_DIRECTION = 2
"""With fewer draws for each direction that is looked at, the widest ones are only noise."""
_POWER_ITERATIONS = 2
"""Enough to bring out the directions that are much wider than the rest, and only those matter."""
_THRESHOLD_RANGE = 0.1, 0.7
"""For the log of a direction's variance. Under the first it gains nothing, and past the second, a
factor of 2, it is kept however few the draws."""
_RIDGE_FLOOR = 1e-3
"""It keeps the covariance of draws that never moved positive definite."""


class _Cost(NamedTuple):
    """In the units of `Target.cost`, which take about a nanosecond each on a CPU."""

    fixed: float
    a_coordinate: float

    def at(self, size: int) -> float:
        return self.fixed + self.a_coordinate * size


_STEP_COST, _DIRECTION_COST = _Cost(1000, 10), _Cost(10, 0.35)
"""Of a leapfrog step besides the density, and of each direction in it, as measured."""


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


def directions(x: np.ndarray, gradient: np.ndarray, width: int, cost: float) -> np.ndarray:
    """The low-rank part of the metric, from (draw, size) arrays standardised by its diagonal.

    Each row is `w`, then a sign: positions stretch by 1 + sign * w w'. In many dimensions only the
    `width` directions in which the diagonal is farthest off are looked at. `cost` is the target's.
    """
    draws, size = x.shape
    width = min(width, draws // _DRAWS_A_DIRECTION)
    # Where the diagonal is right, a draw and its gradient cancel, and so does their noise.
    basis = np.eye(size) if size <= width else _leading_subspace(x + gradient, width)
    within = gradient @ basis
    variances, axes = np.linalg.eigh(_geometric_mean(_covariance(x @ basis), _covariance(within)))
    variances = variances.clip(_TINY)
    least, most = _THRESHOLD_RANGE
    noise = 2 * np.sqrt(size / draws)  # The edge of the Marchenko-Pastur law.
    # For independent gradients g and h, the mean of (g'h)^2 is the sum of the squared precisions.
    beyond = _lagged_products(gradient) - _lagged_products(within)
    stiffness = max(size - len(variances), np.sum(beyond**2) / max(len(beyond), 1))
    kept = _worth_keeping(variances, min(most, least + noise), stiffness, size, cost)
    stretch = np.sqrt(variances[kept]) - 1
    unit = (basis @ axes[:, kept]).T
    return np.column_stack([unit * np.sqrt(np.abs(stretch))[:, None], np.sign(stretch)])


def _worth_keeping(
    variances: np.ndarray, threshold: float, stiffness: float, size: int, cost: float
) -> np.ndarray:
    """The places of so many of the lowest and the highest variances as make a draw cheapest.

    The step falls as the fourth root of the sum of the squared precisions, of which `stiffness`
    is the part from directions that were not looked at. The widest sd counts only by its root: it
    costs effective draws, of which most runs have some to spare. A log variance within `threshold`
    of 0 is noise.
    """
    steep, wide = (np.arange(1 + np.sum(sign * np.log(variances) > threshold)) for sign in (-1, 1))
    left = np.append(np.cumsum(variances[::-1] ** -2)[::-1], 0)[steep] + steep + stiffness
    widest = np.append(variances[::-1], 1)[wide].clip(1)
    rank = steep[:, None] + wide
    step = cost + _STEP_COST.at(size) + rank * _DIRECTION_COST.at(size)
    draw = np.where(rank <= most_rank(size), step * left[:, None] ** 0.25 * widest**0.25, np.inf)
    low, high = np.unravel_index(np.argmin(draw), draw.shape)
    return np.r_[:low, len(variances) - high : len(variances)]


def _lagged_products(rows: np.ndarray) -> np.ndarray:
    """Of each row in the first half with its like in the second."""
    half = len(rows) // 2
    return np.einsum("ij,ij->i", rows[:half], rows[half : 2 * half])


def _leading_subspace(rows: np.ndarray, width: int) -> np.ndarray:
    axes = rows[:: len(rows) // max(width, 1)][:width].T
    for _ in range(_POWER_ITERATIONS):
        axes = rows.T @ np.linalg.qr(rows @ axes).Q
    return np.linalg.qr(axes).Q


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
