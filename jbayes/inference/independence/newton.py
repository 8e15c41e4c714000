"""Newton's method on finite differences, for several starts at once.

The differences are taken along the axes of the last Hessian, each scaled to one standard deviation,
so the search finds its own units.
"""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from jbayes.inference.independence.density import Values
from jbayes.inference.modes import Peak

_MOST_ITERATIONS = 40
"""Data in the millions take about twenty."""
_STEP, _STEP_BY_HEIGHT = 0.1, 1e-5
"""In standard deviations. The second, times the root of the log density, avoids rounding."""
_LENGTHS = np.array([0, 1, 2, 4, 16, 1 / 2, 1 / 4, 1 / 16, 1 / 128, 1 / 2048])
"""The multiples of Newton's step that a line search tries."""
_MOST_WIDENING = 30
"""Of an axis in one iteration, where the density has next to no curvature along it."""
_STEEPEST = 1e6
"""A curvature past this, in what were thought to be standard deviations, drowns the others."""
_SETTLED_RISE, _SETTLED_CURVATURE = 0.02, 4
"""A climb ends when it can gain less than the first, on axes that are right within the second."""


def evaluations(size: int) -> int:
    """Of one iteration from one start."""
    return len(_stencil(size)) + len(_LENGTHS)


def climb(density: Values, x: np.ndarray) -> Generator[int, None, list[Peak]]:
    """Pauses after each iteration. A peak's `result` is a root of its covariance."""
    count, size = x.shape
    x, axes, height = x.copy(), np.tile(np.eye(size), (count, 1, 1)), density(x)
    settled, stencil = np.zeros(count, bool), _stencil(size)
    for _ in range(_MOST_ITERATIONS):
        if not (at := np.flatnonzero(~settled & np.isfinite(height))).size:
            break
        step = (_STEP + _STEP_BY_HEIGHT * np.sqrt(np.abs(height[at])))[:, None]
        around = density(x[at, None] + step[..., None] * stencil @ axes[at].mT)
        slope, curvature = _differences(around - height[at, None], step, size)
        own = np.nan_to_num(np.abs(np.diagonal(curvature, 0, 1, 2)), nan=np.inf)
        wild = ~np.isfinite(curvature).all((1, 2)) | (own.max(1) > _STEEPEST)
        shrunk = axes[at] * np.clip(own**-0.5, _STEEPEST**-0.25, 1 / 2)[:, None]
        slope[wild], curvature[wild] = 0, np.eye(size)
        bends, turn = np.linalg.eigh(curvature)
        turn = turn * np.minimum(np.abs(bends) ** -0.5, _MOST_WIDENING)[:, None]
        move = slope[:, None] @ turn
        axes[at] = np.where(wild[:, None, None], shrunk, axes[at] @ turn)
        line = x[at, None] + _LENGTHS[:, None] * (move @ axes[at].mT)
        heights = density(line)
        x[at], height[at] = line[np.arange(len(at)), heights.argmax(1)], heights.max(1)
        round_ = (np.abs(np.log(bends)) < np.log(_SETTLED_CURVATURE)).all(1)
        settled[at] = ~wild & round_ & (np.sum(move**2, (1, 2)) / 2 < _SETTLED_RISE)
        yield 0
    mass = height + np.where(settled, np.linalg.slogdet(axes)[1], 0)
    return list(map(Peak, x, x[:, :0], np.linalg.norm(axes, axis=2), mass, settled, axes))


def _stencil(size: int) -> np.ndarray:
    """A step each way along each axis, and one along each pair of axes."""
    unit, (one, other) = np.eye(size), np.triu_indices(size, 1)
    return np.vstack([unit, -unit, unit[one] + unit[other]])


def _differences(rises: np.ndarray, step: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the negative Hessian, from the rises at the stencil's points."""
    up, down, both = np.split(rises, [size, 2 * size], axis=1)
    curvature, (one, other) = np.empty((len(rises), size, size)), np.triu_indices(size, 1)
    curvature[:, one, other] = curvature[:, other, one] = up[:, one] + up[:, other] - both
    curvature[:, range(size), range(size)] = -up - down
    return (up - down) / (2 * step), curvature / step[..., None] ** 2
