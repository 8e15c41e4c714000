"""A penalised cubic spline, as independent Normal coefficients of fixed functions.

The prior is that of a smoothing spline (Wahba, 1978): its log density falls with the integral of
the squared second derivative.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from jbayes.library.smooths.basis import Basis
from jbayes.library.smooths.bsplines import DEGREE, BSplines, Grid

MOST_KNOTS = 1000
"""A gradient costs their square."""


@dataclass(frozen=True, eq=False)
class SplineBasis(Basis):
    """Under standard Normal coefficients, the curve has a mean square of 1 over the fitted rows."""

    grid: Grid
    means: np.ndarray
    """The mean of each function over the rows of each group."""
    knots: int
    complete: bool
    """Whether every distinct input is a knot, so that more knots would change nothing."""

    def design(self, points: np.ndarray) -> scipy.sparse.csr_array:
        return self.grid.design(points)


def spline_basis(x: np.ndarray, groups: np.ndarray, k: int, period: float | None) -> SplineBasis:
    """The basis for these inputs, with up to `k` knots. A row in no group has -1 for it."""
    distinct = np.unique(x if period is None else x % period)
    if period is None:
        knots = np.quantile(distinct - distinct[0], np.linspace(0, 1, min(k, len(distinct))))
        side = BSplines(distinct[0], np.pad(knots, DEGREE, "edge"))
    else:
        side = BSplines.even(distinct[0], period, k, periodic=True)
    grid = Grid((side,))
    design = grid.design(x[:, None])
    mean = design.mean(axis=0)
    gram = (design.T @ design).toarray() / len(x)

    def standardised(functions: np.ndarray) -> np.ndarray:
        functions = functions - mean @ functions
        return functions / np.sqrt(np.sum(functions * (gram @ functions)))

    if period is None:
        # B-splines with the means of their inner knots as coefficients add up to x.
        parts = [standardised(np.convolve(side.knots[1:-1], np.ones(DEGREE), "valid")[:, None])]
        if len(side.breaks) > 2:
            bends = _bends(side.breaks)
            parts.append(standardised(bends - parts[0] @ (parts[0].T @ gram @ bends)))
    else:
        parts = [standardised(_waves(k))]
    matrix = np.hstack(parts) / np.sqrt(len(parts))
    rows = np.flatnonzero(groups >= 0)
    shares = 1 / np.bincount(groups[rows])[groups[rows]]
    averages = scipy.sparse.csr_array((shares, (groups[rows], rows)), (groups.max() + 1, len(x)))
    count = k if period else len(side.breaks)
    return SplineBasis(matrix, grid, averages @ design @ matrix, count, count >= len(distinct))


def _bends(breaks: np.ndarray) -> np.ndarray:
    """Natural splines that are orthonormal under the penalty, as coefficients of B-splines.

    Second derivatives are integrated, since inverting the penalty loses all digits on uneven knots.
    """
    steps = np.diff(breaks / breaks[-1])
    beside = np.diag(steps[1:-1], 1) / 6
    penalty = np.diag(steps[:-1] + steps[1:]) / 3 + beside + beside.T
    # Any rotation gives the same prior. This one orders the functions from smooth to rough.
    rotation = scipy.fft.dst(np.eye(len(penalty)), 1, norm="ortho")
    found = np.pad(np.linalg.solve(np.linalg.cholesky(penalty).T, rotation), ((1, 1), (0, 0)))
    for order in (2, 3):
        knots = np.pad(breaks / breaks[-1], order - 1, "edge")
        areas = (knots[order:] - knots[:-order]) / order
        found = np.pad(np.cumsum(areas[:, None] * found, axis=0), ((1, 0), (0, 0)))
    return found


def _waves(k: int) -> np.ndarray:
    """The same for a periodic spline on even knots, whose penalty's eigenvectors are waves."""
    angles = 2 * np.pi * np.arange(1, k) / k
    phases = np.outer(np.arange(k + DEGREE), angles)
    penalty = (1 - np.cos(angles)) ** 2 * (2 + np.cos(angles))
    return (np.cos(phases) + np.sin(phases)) / np.sqrt(penalty)
