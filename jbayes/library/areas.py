"""The sparse linear algebra of a map: its graph Laplacian, and a basis for fields on it.

A map outlives its models, and JAX remembers the precision in which it last traced an array object.
So a trace is given views of a map's arrays, and never the arrays themselves.
"""

from __future__ import annotations

import functools
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.xp import Array

_PILOT_DRAWS = 64
"""They give each wavelet's sd to a tenth, which only tunes the sampler."""


class Scaling(NamedTuple):
    """The Laplacian, scaled in each connected part (Freni-Sterrantino, Ventrucci and Rue, 2018)."""

    factors: np.ndarray
    """For each area, the geometric mean of its part's variances before scaling."""
    log_det: float
    """Of the scaled precision, over the fields that sum to 0 in each part."""


class AreaMap:
    """Areas 0 to `size - 1`, and each pair of neighbours once."""

    def __init__(self, size: int, pairs: np.ndarray) -> None:
        self.size, self.pairs = size, pairs
        ends = pairs.ravel(), np.repeat(np.arange(len(pairs)), 2)
        signs = np.tile([1.0, -1.0], len(pairs))
        self._incidence = scipy.sparse.csr_array((signs, ends), (size, len(pairs)))
        self._laplacian = self._incidence @ self._incidence.T
        count, self._part = scipy.sparse.csgraph.connected_components(
            self._laplacian, directed=False
        )
        self._sizes = np.bincount(self._part)
        self._members = scipy.sparse.csr_array((np.ones(size), (self._part, np.arange(size))))
        self.islands = np.flatnonzero(self._sizes[self._part] == 1)
        self.rank: int = size - count + len(self.islands)
        """The dimension of a field: an island is free, and every other part sums to 0."""

    @staticmethod
    def of(size: int, pairs: np.ndarray) -> AreaMap:
        """The map of these pairs, in any order. A model that is built again gets the same one."""
        return _cached(size, np.unique(np.sort(pairs, axis=1) @ [size, 1]).tobytes())

    def part_means(self, x: np.ndarray) -> np.ndarray:
        """For (area, field) values, the mean of each area's part; 0 for an island."""
        return (self._members @ x * ((self._sizes > 1) / self._sizes)[:, None])[self._part]

    @cached_property
    def _factor(self) -> Any:
        """Of the Laplacian with one area of each part tied to 0, which makes it invertible."""
        tied = np.bincount(np.unique(self._part, return_index=True)[1], minlength=self.size)
        matrix = (self._laplacian + scipy.sparse.diags_array(1.0 * tied)).tocsc()
        return scipy.sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    @cached_property
    def scaling(self) -> Scaling:
        pivots, sizes = self._factor.U.diagonal(), self._sizes
        # Centring the rows and columns of the inverse gives the Laplacian's pseudo-inverse.
        means = self._factor.solve(1 / sizes[self._part])
        variances = _inverse_diagonal(self._factor.L, pivots)[self._factor.perm_c]
        variances += self.part_means(means[:, None])[:, 0] - 2 * means
        variances[self.islands] = 1
        logs = self._members @ np.log(variances) / sizes
        # By the matrix-tree theorem, a part's eigenvalues multiply to its size times its pivots.
        log_det = np.log(pivots).sum() + np.log(sizes).sum() + (sizes - 1) @ logs
        return Scaling(np.exp(logs)[self._part], log_det)

    def fields(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(field, area) draws under the scaled precision."""
        noise = self._incidence @ rng.standard_normal((len(self.pairs), count))
        noise[self.islands] = rng.standard_normal((len(self.islands), count))
        x = self._factor.solve(noise)
        return (x - self.part_means(x)).T / np.sqrt(self.scaling.factors)

    @cached_property
    def wavelets(self) -> Wavelets:
        return Wavelets(self.size, self.pairs, self.islands)

    @cached_property
    def wavelet_sds(self) -> np.ndarray:
        pilot = self.fields(np.random.default_rng(0), _PILOT_DRAWS)
        return np.sqrt(np.mean(self.wavelets.coefficients(pilot) ** 2, axis=0))


@functools.lru_cache(4)
def _cached(size: int, keys: bytes) -> AreaMap:
    return AreaMap(size, np.column_stack(np.divmod(np.frombuffer(keys, np.int64), size)))


def _inverse_diagonal(lower: Any, pivots: np.ndarray) -> np.ndarray:
    """The diagonal of the inverse of `L D L'`, by Takahashi's recursion down the elimination tree.

    A column needs the inverse only among its own rows, which are among those of its parent.
    """
    lower.sort_indices()
    rows, values = (np.split(each, lower.indptr[1:-1]) for each in (lower.indices, lower.data))
    children: list[list[int]] = [[] for _ in pivots]
    for column, own in enumerate(rows):
        if len(own) > 1:
            children[own[1]].append(column)
    pending = [(column, np.empty((0, 0))) for column, own in enumerate(rows) if len(own) == 1]
    diagonal = np.empty(len(pivots))
    while pending:
        column, later = pending.pop()
        block, below = np.empty((len(later) + 1,) * 2), values[column][1:]
        block[1:, 1:], block[0, 1:] = later, -(later @ below)
        block[1:, 0] = block[0, 1:]
        diagonal[column] = block[0, 0] = 1 / pivots[column] - below @ block[0, 1:]
        for child in children[column]:
            at = rows[column].searchsorted(rows[child][1:])
            pending.append((child, block if len(at) == len(block) else block[at][:, at]))
    return diagonal


class Wavelets:
    """An orthonormal basis of the fields that sum to 0 in each part, and are free on islands.

    Neighbours are joined into ever larger regions, and each join gives a Haar wavelet: the contrast
    of its two halves. With every region a run of areas, a wavelet is three steps of a running sum.
    """

    def __init__(self, size: int, pairs: np.ndarray, islands: np.ndarray) -> None:
        joins, sizes = _joins(size, pairs)
        roots = np.setdiff1d(np.arange(len(sizes)), joins)
        starts = np.zeros(len(sizes), int)
        starts[roots] = np.cumsum(sizes[roots]) - sizes[roots]
        for region, (left, right) in reversed(list(enumerate(joins.tolist(), size))):
            starts[left], starts[right] = starts[region], starts[region] + sizes[left]
        a, b = sizes[np.r_[joins[:, 0], islands]], np.r_[sizes[joins[:, 1]], 0 * islands]
        first = starts[np.r_[joins[:, 0], islands]]
        down = (b > 0) * np.sqrt(a / (a + b) / np.maximum(b, 1))
        up = np.where(b > 0, down * b / a, 1.0)
        self._edges = np.stack([first, first + a, first + a + b])
        self._steps = np.stack([up, -up - down, down])
        self._areas = np.argsort(starts[:size])
        order = np.argsort(self._edges, axis=None, kind="stable")
        self._owners, self._rises = order % len(first), self._steps.flat[order]
        self._ends = self._edges.flat[order].searchsorted(starts[:size], "right") - 1

    def field(self, u: Array) -> Array:
        """The field that has these coefficients."""
        rises = gathered(u, self._owners) * self._rises.view()
        return gathered(xp.cumsum(rises, axis=-1), self._ends)

    def coefficients(self, x: Array) -> Array:
        """The inverse of `field`."""
        totals = xp.cumsum(gathered(x, self._areas), axis=-1)
        totals = xp.concatenate([0 * totals[..., :1], totals], axis=-1)
        return -xp.sum(gathered(totals, self._edges) * self._steps.view(), axis=-2)


def _joins(size: int, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two halves of each region from `size` on, and every region's number of areas.

    In each round, regions pair off along the borders that are longest for their sizes, which keeps
    them compact. Those left over join a pair.
    """
    joins, sizes = [], [1] * size
    while len(pairs):
        keys, lengths = np.unique(np.sort(pairs, axis=1) @ [2 * size, 1], return_counts=True)
        borders = np.column_stack(np.divmod(keys, 2 * size))
        borders = borders[np.argsort(np.take(sizes, borders).prod(1) / lengths, kind="stable")]
        leader: dict[int, int] = {}
        latest: dict[int, int] = {}
        for taken in (0, 1):
            for a, b in borders.tolist():
                if (a in leader) + (b in leader) == taken:
                    a, b = (b, a) if b in leader else (a, b)
                    own = leader[b] = leader.setdefault(a, a)
                    joins.append((latest.get(own, own), b))
                    latest[own] = len(sizes)
                    sizes.append(sizes[joins[-1][0]] + sizes[b])
        region = np.arange(len(sizes))
        region[list(leader)] = [latest[own] for own in leader.values()]
        pairs = region[pairs]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return np.array(joins, int).reshape(-1, 2), np.array(sizes)
