"""A mixture of Student-t distributions, fitted to weighted points (Cappé et al. 2008)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from jbayes.statistics.pareto import log_mean_exp

_FREEDOM, _FREEDOM_A_DIMENSION = 6, 3
"""Of the fitted components. In many dimensions, a heavy tail would seldom give a usual distance."""
_WIDE_SHARE, _WIDE_FREEDOM, _WIDE_SCALE = 1 / 3, 3, 1.3
"""The defensive points that go far in every coordinate, and their distribution."""
_AXIS_FREEDOM, _AXIS_SCALE = 2, 2.5
"""The others go far in one coordinate alone, as the log of a scale does that may be near 0."""
_EM_ROUNDS = 12
"""The fit need only be rough."""


@dataclass(frozen=True)
class Proposal:
    """Fitted components, beside defensive ones (Hesterberg 1995) that reach the outskirts."""

    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    """Of the components' scale matrices, each of which is `root @ root.T`."""
    defensive: float = 0.15
    """The share of the points that are not the fitted components'."""

    @property
    def size(self) -> int:
        return self.means.shape[1]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """So many points, and which of them are defensive."""
        fitted, (mean, root), normals = len(self.shares), self.whole, self.normals
        which = rng.choice(fitted + 2, count, p=self._all_shares)
        x = rng.standard_normal((count, self.size))
        freedom = np.where(which < fitted, self._freedom, _WIDE_FREEDOM)
        stretch = np.sqrt(freedom / rng.chisquare(freedom))
        x *= np.select([which < fitted, which == fitted], [stretch, _WIDE_SCALE * stretch], 1)[
            :, None
        ]
        along = np.flatnonzero(which > fitted)
        normal = normals[rng.integers(self.size, size=len(along))]
        far = _AXIS_SCALE * rng.standard_t(_AXIS_FREEDOM, len(along))
        x[along] += (far - np.vecdot(x[along], normal))[:, None] * normal
        for part, (centre, unit) in enumerate(
            [*zip(self.means, self.roots, strict=True), (mean, root)]
        ):
            own = np.minimum(which, fitted) == part
            x[own] = centre + x[own] @ unit.T
        return x, which >= fitted

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """At rows of points."""
        white, volume = _whitened(x, self.means, self.roots)
        fitted = _student(np.vecdot(white, white), self.size, self._freedom) - volume
        (white,), volume = _whitened(x, *(part[None] for part in self.whole))
        squares, along = np.vecdot(white, white), (self.normals @ white.T) ** 2
        wide = _student(squares, self.size, _WIDE_FREEDOM, _WIDE_SCALE)
        rest = (along - squares - (self.size - 1) * np.log(2 * np.pi)) / 2
        axes = log_mean_exp(rest + _student(along, 1, _AXIS_FREEDOM, _AXIS_SCALE), 0)
        parts = np.vstack([fitted, wide - volume, axes - volume])
        return log_mean_exp(parts + np.log(len(parts) * self._all_shares)[:, None], 0)

    @property
    def _freedom(self) -> int:
        return _FREEDOM + _FREEDOM_A_DIMENSION * self.size

    @property
    def _all_shares(self) -> np.ndarray:
        defensive = self.defensive * np.array([_WIDE_SHARE, 1 - _WIDE_SHARE])
        return np.append((1 - self.defensive) * self.shares, defensive)

    @cached_property
    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the fitted components together, and a root of their covariance."""
        mean = self.shares @ self.means
        spread = np.concatenate([self.roots, (self.means - mean)[..., None]], axis=2)
        # By QR, since a covariance would square a condition number that may be large already.
        rows = (np.sqrt(self.shares)[:, None, None] * spread.mT).reshape(-1, self.size)
        return mean, np.linalg.qr(rows).R.T

    @cached_property
    def normals(self) -> np.ndarray:
        """For each coordinate, the unit vector along which it alone changes, after whitening."""
        rows = np.linalg.inv(self.whole[1]).T
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def refitted(self, x: np.ndarray, weights: np.ndarray, count: int) -> Proposal:
        """So many components, by weighted EM. The weights add up to the effective sample size."""
        centre, unit = self.whole
        u = np.linalg.solve(unit, (x - centre).T).T
        middle, whole = np.average(u, 0, weights), np.cov(u.T, aweights=weights, bias=True)
        (white,), _ = _whitened(u, middle[None], np.linalg.cholesky(np.atleast_2d(whole))[None])
        # To start with, slices of equal weight along the direction that is most skewed.
        order = np.argsort(white @ ((weights * np.vecdot(white, white)) @ white))
        slices = np.empty(len(u), int)
        slices[order] = np.minimum(count * weights[order].cumsum() / weights.sum(), count - 1)
        members = 1.0 * (slices == np.arange(count)[:, None])
        for _ in range(_EM_ROUNDS if count > 1 else 1):
            members *= weights
            totals = members.sum(1) + 1e-9
            means = members @ u / totals[:, None]
            apart = u - means[:, None]
            # Each leans on the whole by a few points, so that none can collapse.
            scatter = (members[..., None] * apart).mT @ apart + self.size * whole
            roots = np.linalg.cholesky(scatter / (totals + self.size)[:, None, None])
            white, volume = _whitened(u, means, roots)
            log = np.log(totals)[:, None] - volume - np.vecdot(white, white) / 2
            members = np.exp(log - log.max(0))
            members /= members.sum(0)
        return Proposal(totals / totals.sum(), centre + means @ unit.T, unit @ roots)


def _whitened(x: np.ndarray, means: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points in each component's own units, and the log determinant of each root."""
    return (x - means[:, None]) @ np.linalg.inv(roots).mT, np.linalg.slogdet(roots)[1][:, None]


def _student(squares: np.ndarray, size: int, freedom: float, scale: float = 1) -> np.ndarray:
    """The log density of a spherical Student-t, at these squared distances."""
    spread = freedom * scale**2
    constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2)
    return (
        constant
        - size / 2 * np.log(np.pi * spread)
        - (freedom + size) / 2 * np.log1p(squares / spread)
    )
