"""A Gaussian process at further points, given its values at some, in time linear in the points.

A few hundred *leaders*, spread out among the points, are drawn jointly. Each other point is drawn
given those and the anchors, so that its own distribution is exact too.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from jbayes.library.smooths.kernels import Kernel

LEADERS = 256
"""Each draw of the length takes a Cholesky factor of so many more points."""
_LEADERS_IF_KNOWN = 2000
"""With one length, all the draws share one factor."""
_BLOCK = 4096
"""Followers at once, which bounds the memory."""
JITTER = 1e-8
"""Added to a correlation matrix's diagonal, so that close points leave it positive definite."""


@dataclass(frozen=True, eq=False)
class Anchors:
    """The points at which a process is known."""

    points: np.ndarray
    matrix: np.ndarray
    """It takes the coefficients to the values there."""


def spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """The positions of up to so many points, each the farthest from those before it."""
    scaled = (points - points[0]) / np.maximum(np.ptp(points, axis=0), np.finfo(float).tiny)
    nearest, chosen = np.full(len(points), np.inf), [0]
    for _ in range(min(count, len(points)) - 1):
        nearest = np.minimum(nearest, np.sum((scaled - scaled[chosen[-1]]) ** 2, axis=1))
        nearest[chosen[-1]] = -1
        chosen.append(int(np.argmax(nearest)))
    return np.array(chosen)


class Kriging:
    """Turns standard Normals, one for each of the `points`, into the process's values there."""

    def __init__(self, kernel: Kernel, anchors: Anchors, points: np.ndarray, known: bool) -> None:
        self.kernel, self.anchors, self.points = kernel, anchors, points
        self.leaders = spread_out(points, _LEADERS_IF_KNOWN if known else LEADERS)
        self.followers = np.setdiff1d(np.arange(len(points)), self.leaders)
        self.joint = np.vstack([anchors.points, points[self.leaders]])
        self.squares = kernel.between(self.joint, self.joint)
        self._latest: tuple[bytes, np.ndarray] = b"", np.empty(0)

    def __call__(
        self, coefficients: np.ndarray, noise: np.ndarray, length: np.ndarray
    ) -> np.ndarray:
        """The values, under any leading axes. `noise` has the process's own sd."""
        lead = np.broadcast_shapes(*(a.shape[:-1] for a in (coefficients, noise, length)))
        given = np.broadcast_to(
            coefficients @ self.anchors.matrix.T, (*lead, len(self.anchors.points))
        )
        noise = np.broadcast_to(noise, (*lead, len(self.points)))
        found = np.full(noise.shape, np.nan)
        for at in np.ndindex(length.shape[:-1]):
            shared = tuple(
                i if n > 1 else slice(None) for i, n in zip(at, length.shape, strict=False)
            )
            if np.isfinite(length[at]).all():
                rows = (each[shared].reshape(-1, each.shape[-1]) for each in (given, noise))
                found[shared] = self._at_length(length[at], *rows).reshape(found[shared].shape)
        return found

    def _at_length(self, length: np.ndarray, given: np.ndarray, noise: np.ndarray) -> np.ndarray:
        lower, count = self._factor(length), given.shape[1]
        white = np.hstack([_solved(lower[:count, :count], given.T).T, noise[:, self.leaders]])
        found = np.empty(noise.shape)
        found[:, self.leaders] = white @ lower[count:].T
        for start in range(0, len(self.followers), _BLOCK):
            some = self.followers[start : start + _BLOCK]
            squares = self.kernel.between(self.joint, self.points[some])
            shares = _solved(lower, self.kernel.correlation(squares, length))
            rest = np.sqrt(np.maximum(1 - np.sum(shares**2, axis=0), 0))
            found[:, some] = white @ shares + rest * noise[:, some]
        return found

    def _factor(self, length: np.ndarray) -> np.ndarray:
        key, lower = self._latest
        if key != length.tobytes():
            correlation = self.kernel.correlation(self.squares, length)
            lower = np.linalg.cholesky(correlation + JITTER * np.eye(len(correlation)))
            self._latest = length.tobytes(), lower
        return lower


def _solved(lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.solve_triangular(lower, columns, lower=True, check_finite=False)
