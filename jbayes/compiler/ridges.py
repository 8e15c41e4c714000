"""The directions in which strongly correlated coordinates can move together.

An intercept and the slope of a predictor far from 0 lie on a narrow ridge, which no move of one
coordinate can follow.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_STEPS = 10.0 ** np.arange(-12, 4)
_DROP = 1e-3
"""The most by which a finite difference's step lowers the log density."""
_FLAT = 0.02
"""The curvature, as a share of the coordinates' own, below which a direction is a ridge."""


def ridges(
    heights: Callable[[np.ndarray], np.ndarray], x: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """The ridges through `x` among some coordinates, as rows about one standard deviation long.

    `heights` gives the log densities of (..., size) points.
    """

    def drop(moves: np.ndarray) -> np.ndarray:
        level, ahead, behind = heights(x + np.stack([0 * moves, moves, -moves]))
        return 2 * level - ahead - behind

    axes = (coordinates[:, None] == np.arange(len(x))).astype(float)
    drops = drop(_STEPS[:, None, None] * axes)
    longest = np.cumprod(np.abs(drops) < _DROP, axis=0).sum(axis=0) - 1
    axes, own = axes * _STEPS[longest, None], drops[longest, np.arange(len(axes))]
    usable = np.isfinite(own) & (own != 0)
    axes, own = axes[usable], own[usable]
    i, j = np.triu_indices(len(axes), 1)
    curvature = np.diag(own)
    curvature[j, i] = (drop(axes[i] + axes[j]) - own[i] - own[j]) / 2
    unit = np.abs(own) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(unit[:, None] * curvature * unit, posinf=0))
    flat = np.abs(values) < _FLAT
    lengths = np.maximum(np.abs(values[flat]), 1e-12) ** -0.5
    return lengths[:, None] * (vectors[:, flat].T * unit) @ axes
