"""The LKJ distribution (Lewandowski, Kurowicka and Joe 2009), of correlations and their factors.

Its canonical partial correlations are independent, each a symmetric Beta on (-1, 1). They give the
density, its constant, the draws and the free coordinates.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from jbayes.library import linalg, xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE, off_one
from jbayes.library.numerics import (
    LOG_2,
    log_beta,
    log_gamma_draws,
    log_sigmoids,
    select,
    tolerance,
    trailing,
)
from jbayes.library.xp import Array


class LKJCholesky(Distribution):
    """The lower Cholesky factor of an `n` × `n` correlation matrix; `eta` = 1 is uniform."""

    params: ClassVar[tuple[Param, ...]] = (
        Param("n", kind="size", keyword_only=True),
        Param("eta", keyword_only=True, domain=POSITIVE),
    )
    event_rank = 2
    coordinates = "partial correlations"
    singular = True
    ends = -1.0, 1.0
    in_words = "the lower Cholesky factor of a correlation matrix"

    def _prepare(self) -> None:
        self.size = int(self.arguments.get("n", self.size))
        self._below = np.tril_indices(self.size, -1)

    def _concentrations(self) -> Array:
        return trailing(self.eta) + (self.size - 2 - self._below[1]) / 2

    def _constant(self) -> Array:
        return -xp.sum(log_beta(0.5, self._concentrations()), axis=-1)

    def outside(self, x: Array) -> Array:
        rows = off_one(xp.square(x)) | (linalg.diagonal(x) <= 0)
        return xp.any(rows | np.any(abs(xp.triu(x, 1)) > 0, axis=-1), axis=-1)

    def _logpdf(self, x: Array) -> Array:
        powers = 2 * trailing(self.eta) + (self.size - 3 - np.arange(self.size))
        return xp.sum(powers * xp.log(linalg.diagonal(x)), axis=-1) + self._constant()

    def free_shape(self) -> Shape:
        return (len(self._below[0]),)

    def _matrix(self, entries: Array) -> Array:
        """A strictly lower triangle, filled row by row."""
        size = self.size
        zeros = np.zeros((*np.shape(entries)[:-1], size))
        pieces = []
        for i in range(size):
            pieces += [entries[..., i * (i - 1) // 2 : i * (i + 1) // 2], zeros[..., i:]]
        return xp.reshape(xp.concatenate(pieces, axis=-1), (*np.shape(zeros), size))

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x, density, log_left = self._factor(u)
        rows, columns = self._below
        return x, density, xp.sum((1 + rows - columns) / 2 * log_left, axis=-1)

    def _factor(self, u: Array) -> tuple[Array, Array, Array]:
        """The factor, the density of `u`, and log(1 - z²) for each partial correlation z."""
        log_p, log_q = log_sigmoids(2 * u)
        log_left = log_p + log_q + 2 * LOG_2
        log_length = self._matrix(log_left) @ (0.5 * np.tri(self.size, k=-1).T)
        x = (self._matrix(xp.tanh(u)) + np.eye(self.size)) * xp.exp(log_length)
        return x, xp.sum(self._concentrations() * log_left, axis=-1) + self._constant(), log_left

    def to_free(self, x: Array) -> Array:
        rows, columns = self._below
        after = xp.square(x) @ np.tri(self.size, k=-1)
        return xp.arcsinh(x[..., rows, columns] / xp.sqrt(after[..., rows, columns]))

    def _mean(self) -> Array:
        # The diagonal is a product of independent factors sqrt(1 - z²); the rest is symmetric.
        beta = self._concentrations()
        factors = self._matrix(log_beta(0.5, beta + 0.5) - log_beta(0.5, beta))
        return np.eye(self.size) * xp.exp(xp.sum(factors, axis=-1, keepdims=True))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        free, beta = shape[:-2] + self.free_shape(), self._concentrations()
        log_odds = log_gamma_draws(rng, beta, free) - log_gamma_draws(rng, beta, free)
        return self._from_free(0.5 * log_odds)[0]


def no_correlation(x: Array) -> Array:
    """Which matrices lack a diagonal of ones."""
    return xp.any(abs(linalg.diagonal(x) - 1) > tolerance(x), axis=-1)


class LKJ(LKJCholesky):
    """A correlation matrix; `eta` = 1 is uniform, and a larger one favours weak correlations."""

    params = (Param("eta", domain=POSITIVE),)
    coordinates = "correlations"
    in_words = "a correlation matrix"

    def outside(self, x: Array) -> Array:
        return no_correlation(x) | (linalg.factor(x)[1] & ~xp.any(xp.isnan(x), axis=(-2, -1)))

    def _filler(self) -> Array:
        return np.eye(self.size)

    def _logpdf(self, x: Array) -> Array:
        half_log_determinant = xp.sum(xp.log(linalg.diagonal(linalg.factor(x)[0])), axis=-1)
        return 2 * (self.eta - 1) * half_log_determinant + self._constant()

    def cholesky(self, u: Array) -> Array:
        """The factor of the value at these coordinates, with no factorisation."""
        return self._factor(u)[0]

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        lower, density, log_left = self._factor(u)
        x = select(np.eye(self.size, dtype=bool), 1.0, lower @ lower.mT)
        return x, density, xp.sum((self.size - self._below[1]) / 2 * log_left, axis=-1)

    def to_free(self, x: Array) -> Array:
        return super().to_free(linalg.cholesky(x))

    def _mean(self) -> Array:
        return np.eye(self.size)
