"""A Gaussian process at the fitted inputs: exact where that is cheap, and else in a basis."""

from __future__ import annotations

import functools
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from jbayes.library import linalg, xp
from jbayes.library.smooths.banded import as_sparse
from jbayes.library.smooths.basis import Basis
from jbayes.library.smooths.bsplines import Grid
from jbayes.library.smooths.fourier import Waves, waves_for
from jbayes.library.smooths.kernels import Kernel
from jbayes.library.smooths.kriging import JITTER, LEADERS, Anchors, spread_out
from jbayes.library.smooths.polynomials import Polynomials, polynomials_for
from jbayes.library.xp import Array

PROMISED_ERROR = 0.01
"""Of a basis's covariance, as a share of the variance."""
MOST_EXACT, MOST_GRID_INPUTS = 1000, 3
"""Past the first, one Cholesky factor and its gradient take a tenth of a second. Past the second,
a row would read too many B-splines."""
_CHEAP_EXACT, _CHEAP_EXACT_IF_KNOWN = 50, 100
"""Distinct inputs. Each gradient costs their cube, or their square if the length is known."""
_TOLERANCES = 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.005
"""Many rows resolve far less than the promised error, so a basis takes the first that is cheap."""
_CHEAP_WAVES, _MOST_WAVES = 120, 2000
"""The first is for each input. A gradient costs their square."""
_POLYNOMIAL_TOLERANCE, _MOST_POLYNOMIALS = 1e-5, (32, 100)
"""In one input and in several. A gradient costs their cube, so past these, waves are cheaper."""
_FIRST_LENGTHS = np.array([[1 / 6.4, 1 / 3, 4], [1 / 7, 1 / 4, 1 / 2]])
"""In widths of the box: the lengths that a first basis serves, in one input and in several."""
_RIDGE = 1e-4
"""It keeps rounding, which differs between machines, from choosing an exact process's functions."""
_PADDING = 0.02
"""Of the inputs' range, at each end, so that a grid over that range needs no kriging."""


@dataclass(frozen=True, eq=False)
class Process(Basis):
    """A process of variance 1."""

    kernel: Kernel
    has_level = True

    @abstractmethod
    def scale(self, length: Array) -> Array:
        """What takes standard Normals to the coefficients: sds, or a Cholesky factor."""

    @abstractmethod
    def covers(self, points: np.ndarray) -> np.ndarray:
        """Whether the coefficients settle its value at each point."""

    @abstractmethod
    def anchors(self, points: np.ndarray) -> Anchors:
        """What to condition on at these points, which it does not cover."""


@dataclass(frozen=True, eq=False)
class NodalProcess(Process):
    """Its coefficients give its values at some nodes exactly."""

    nodes: Anchors
    triangular = True

    @functools.cached_property
    def fixed(self) -> tuple[np.ndarray, np.ndarray]:
        """The squared distances among the nodes, and what takes values there to coefficients."""
        points = self.nodes.points
        return self.kernel.between(points, points), np.linalg.inv(self.nodes.matrix)

    def correlation(self, length: Array) -> Array:
        """Among the nodes."""
        found = self.kernel.correlation(self.fixed[0], length[..., None, None, :])
        return found + JITTER * np.eye(self.size)

    def scale(self, length: Array) -> Array:
        inverse = self.fixed[1]
        found = inverse @ self.correlation(length) @ inverse.T
        return linalg.cholesky((found + found.mT) / 2)

    def anchors(self, points: np.ndarray) -> Anchors:
        return self.nodes


class ExactProcess(NodalProcess):
    """Its nodes are the distinct inputs."""

    def covers(self, points: np.ndarray) -> np.ndarray:
        return places_among(self.nodes.points, self.kernel.wrapped(points)) >= 0

    def design(self, points: np.ndarray) -> scipy.sparse.csr_array:
        places = places_among(self.nodes.points, self.kernel.wrapped(points))
        return as_sparse(places, np.zeros(1), np.ones(len(points)), columns=self.size)


@dataclass(frozen=True, eq=False)
class Approximation(Process):
    """A basis on a box, for some range of lengths."""

    functions: Waves | Polynomials
    grid: Grid
    lengths: np.ndarray
    """For each input, the shortest, a typical and the longest length that it was made for."""

    def covers(self, points: np.ndarray) -> np.ndarray:
        return self.grid.covers(points)

    def design(self, points: np.ndarray) -> scipy.sparse.csr_array:
        return self.grid.design(points)


@dataclass(frozen=True, eq=False)
class PolynomialProcess(NodalProcess, Approximation):
    """Between its nodes it is a polynomial."""


@dataclass(frozen=True, eq=False)
class WaveProcess(Approximation):
    """Its coefficients are independent."""

    functions: Waves

    @property
    def typical_scales(self) -> np.ndarray:
        return self.scale(self.lengths[1])

    def scale(self, length: Array) -> Array:
        return xp.sqrt(self.functions.variances(length))

    def anchors(self, points: np.ndarray) -> Anchors:
        # Every second break is as close as the shortest wave can tell apart.
        lines = [side.origin + side.breaks[::2] for side in self.grid.sides]
        nodes = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, len(lines))
        leaders = points[spread_out(points, LEADERS)]
        distances = np.sum(self.kernel.between(nodes, leaders) / self.lengths[1] ** 2, axis=-1)
        # Each leader's nearest nodes come first, so that no side of the box is left out.
        ranks = np.argsort(np.argsort(distances, axis=0), axis=0).min(axis=1)
        nodes = nodes[np.argsort(ranks, kind="stable")[:LEADERS]]
        return Anchors(nodes, self.design(nodes) @ self.matrix)


def places_among(known: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where each point stands among distinct ones, or -1."""
    index = pd.MultiIndex.from_arrays(list(known.T))
    return index.get_indexer(pd.MultiIndex.from_arrays(list(points.T)))


def distinct(points: np.ndarray) -> np.ndarray:
    """The points that differ, in order of appearance."""
    return points[~pd.DataFrame(points).duplicated().to_numpy()]


def first_lengths(kernel: Kernel, points: np.ndarray, shared: bool) -> np.ndarray:
    """Lengths for a basis to serve before any fit, `shared` by the inputs or not."""
    width = np.ptp(points, axis=0) if kernel.period is None else np.full(points.shape[1], 2 * np.pi)
    width = np.full_like(width, width.max()) if shared else width
    lengths = np.outer(_FIRST_LENGTHS[int(len(width) > 1)], width)
    # A rough kernel starts from longer ones, and leaves it to the posterior to ask for more.
    options = (np.maximum(lengths, 1.5**step * lengths[0]) for step in range(5))
    cheap = 2 * _CHEAP_WAVES * len(width)
    return next(
        (x for x in options if waves_for(kernel, width, x, _TOLERANCES[-1], cheap)), lengths
    )


def process_for(
    kernel: Kernel, points: np.ndarray, lengths: np.ndarray, known: bool
) -> Process | None:
    """The cheaper of the exact process and a basis that serves these lengths.

    If neither is affordable, it is the largest basis; or None, if there are too many inputs.
    """
    rows = kernel.wrapped(points)
    points = distinct(rows)
    count, inputs = points.shape
    if count <= (_CHEAP_EXACT_IF_KNOWN if known else _CHEAP_EXACT):
        return _exact(kernel, rows, lengths[1])
    if inputs > MOST_GRID_INPUTS:
        return _exact(kernel, rows, lengths[1]) if count <= MOST_EXACT else None
    low, width = points.min(axis=0), np.ptp(points, axis=0)
    low, width = low - _PADDING * width, (1 + 2 * _PADDING) * width
    width = width if kernel.period is None else kernel.period
    most = 0 if known else min(_MOST_POLYNOMIALS[inputs > 1], count - 1)
    if polynomials := polynomials_for(kernel, width, lengths[0], _POLYNOMIAL_TOLERANCE, most):
        grid, matrix, nodes = polynomials.tabulated(low, rows)
        return PolynomialProcess(matrix, kernel, polynomials, grid, lengths, nodes)
    tries = [(tolerance, _CHEAP_WAVES * inputs**2) for tolerance in _TOLERANCES[:-1]]
    # A smooth kernel is made a hundred times as accurate by a third more waves.
    tries += [(_TOLERANCES[-3 if kernel.smoothness == np.inf else -1], _MOST_WAVES)]
    tries += [(_TOLERANCES[-1], _MOST_WAVES)]
    waves = next(filter(None, (waves_for(kernel, width, lengths, *each) for each in tries)), None)
    if count <= MOST_EXACT and (waves is None or count**3 <= len(waves) ** 2):
        return _exact(kernel, rows, lengths[1])
    served = lengths
    while waves is None:
        served = np.array([1.1 * served[0], np.maximum(1.1 * served[0], served[-1] / 1.1)])
        waves = waves_for(kernel, width, served, _TOLERANCES[-1], _MOST_WAVES)
    grid, matrix = waves.tabulated(low)
    return WaveProcess(matrix, kernel, waves, grid, lengths)


def _exact(kernel: Kernel, rows: np.ndarray, typical: np.ndarray) -> ExactProcess:
    """Its functions are orthogonal over the rows, and ever rougher, as a Cholesky factor's are."""
    points = distinct(rows)
    points = points[spread_out(points, len(points))]
    weights = np.sqrt(np.bincount(places_among(points, rows)) / len(rows))[:, None]
    correlation = kernel.correlation(kernel.between(points, points), typical)
    functions = np.linalg.cholesky(correlation + _RIDGE * np.eye(len(points)))
    functions[:, 0] = 1
    orthogonal, triangle = np.linalg.qr(weights * functions)
    matrix = orthogonal * np.sign(np.diag(triangle)) / weights
    return ExactProcess(matrix, kernel, Anchors(points, matrix))
