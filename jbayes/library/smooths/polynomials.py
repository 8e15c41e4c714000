"""A process with the `expquad` kernel as the polynomial through its values at a few nodes.

Where the length is not much shorter than the box, most waves would be nearly alike on it, and which
of them count would change with the length. A few polynomials serve every longer length as they are.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from jbayes.library.smooths.bsplines import BSplines, Grid
from jbayes.library.smooths.kernels import Kernel
from jbayes.library.smooths.kriging import Anchors

_CELLS_A_NODE = 2
"""The B-splines' error is then far below the polynomial's."""
_PLACES = np.linspace(-1, 1, 41)
"""Where two covariances are compared, on a side that runs from -1 to 1."""
_SAMPLED_ROWS, _EVEN_SHARE = 5000, 0.01
"""The rows that stand for all, and the weight of the whole box beside them, which keeps the
polynomials small where there are no rows."""


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Products of Legendre polynomials in each input."""

    kernel: Kernel
    width: np.ndarray
    counts: tuple[int, ...]
    """Of the nodes along each input."""

    def __len__(self) -> int:
        return math.prod(self.counts)

    def error(self, lengths: np.ndarray) -> np.ndarray:
        """At each length, a bound on how far its correlation is off: the sum over the inputs."""
        each = zip(self.counts, np.moveaxis(2 * lengths / self.width, -1, 0), strict=True)
        return np.sum([_error(self.kernel, count, length) for count, length in each], axis=0)

    def tabulated(self, low: np.ndarray, points: np.ndarray) -> tuple[Grid, np.ndarray, Anchors]:
        """B-splines, the polynomials' coefficients in them, and the nodes.

        The polynomials are nearly orthogonal over the `points`, and the first is constant.
        """
        sides, tables, nodes, values = [], [], [], []
        for start, width, count in zip(low, self.width, self.counts, strict=True):
            sides.append(BSplines.even(start, width, _CELLS_A_NODE * count + 8))
            fine, own = np.linspace(0, 1, 4 * sides[-1].size), legendre.leggauss(count)[0]
            design = Grid((BSplines(0, sides[-1].knots),)).design(width * fine[:, None]).toarray()
            tables.append(np.linalg.lstsq(design, _orthonormal(2 * fine - 1, count))[0])
            nodes.append(start + width * (own + 1) / 2)
            values.append(_orthonormal(own, count))
        grid, table = Grid(tuple(sides)), functools.reduce(np.kron, tables)
        rows = grid.design(points[:: math.ceil(len(points) / _SAMPLED_ROWS)]) @ table
        gram = rows.T @ rows / len(rows) + _EVEN_SHARE * np.eye(len(self))
        turned = np.linalg.inv(np.linalg.cholesky(gram)).T
        mesh = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(len(self), -1)
        return grid, table @ turned, Anchors(mesh, functools.reduce(np.kron, values) @ turned)


def polynomials_for(
    kernel: Kernel, width: np.ndarray, shortest: np.ndarray, tolerance: float, most: int
) -> Polynomials | None:
    """The fewest whose correlation is within `tolerance`, unless that takes more than `most`."""
    if kernel.smoothness < math.inf or kernel.period is not None:
        return None
    counts = []
    for length in 2 * shortest / width:
        enough = (n for n in range(3, most + 1) if _error(kernel, n, length) < tolerance)
        counts.append(next(enough, most + 1))
    return Polynomials(kernel, width, tuple(counts)) if math.prod(counts) <= most else None


def _orthonormal(x: np.ndarray, count: int) -> np.ndarray:
    return legendre.legvander(x, count - 1) * np.sqrt(2 * np.arange(count) + 1)


def _error(kernel: Kernel, count: int, length: np.ndarray) -> np.ndarray:
    nodes = legendre.leggauss(count)[0]
    through = _orthonormal(_PLACES, count) @ np.linalg.inv(_orthonormal(nodes, count))
    own, true = (
        kernel.correlation(kernel.between(x[:, None], x[:, None]), length[..., None, None, None])
        for x in (nodes, _PLACES)
    )
    return np.max(abs(through @ own @ through.T - true), axis=(-2, -1))
