"""Vectors that are jointly Normal."""

from __future__ import annotations

import numpy as np

from jbayes.library import linalg, xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.distributions.free import into_zero_sum, out_of_zero_sum
from jbayes.library.numerics import (
    LOG_ROOT_2PI,
    masked,
    select,
    tolerance,
    trailing,
)
from jbayes.library.xp import Array, traced


class MvNormal(Distribution):
    """Mean `mu` and covariance `cov`, or its lower Cholesky factor `chol`."""

    params = (Param("mu", core="n"), Param("cov", ("chol",), core="nn", keyword_only=True))
    gaussian = True
    event_rank = 1
    coordinates = "real"
    matrix_scale = True

    def _prepare(self) -> None:
        if self.cov is None:
            above = ~np.tri(self.size, dtype=bool)
            wrong = select(
                np.eye(self.size, dtype=bool), self.chol <= 0, above & (abs(self.chol) > 0)
            )
            broken = xp.any(wrong, axis=(-2, -1))
            self._require("`chol` must be lower triangular, with a positive diagonal", broken)
            self.chol: Array = masked(trailing(broken, 2), self.chol, np.eye(self.size))
            return
        self.chol, broken = linalg.factor(self.cov)
        if not traced(self.cov):
            unknown = np.isnan(self.cov).any(axis=(-2, -1))
            self.chol, broken = masked(trailing(unknown, 2), self.chol, np.nan), broken & ~unknown
        self._require("`cov` must be symmetric and positive definite", broken)

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, self.chol

    def _excluded(self, x: Array) -> Array:
        return np.False_

    def _logpdf(self, x: Array) -> Array:
        return _centred(self.chol, x - self.mu, self.size)

    def _mean(self) -> Array:
        return self.mu

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.mu + linalg.multiply(self.chol, rng.standard_normal(shape))

    def _covariance(self) -> Array:
        return self.chol @ xp.swapaxes(self.chol, -1, -2) if self.cov is None else self.cov

    def _known_factor(self, known: np.ndarray) -> Array:
        """The factor of a covariance in which the other entries are independent and standard."""
        pairs = known[..., None] & known[..., None, :]
        return linalg.factor(select(pairs, self._covariance(), np.eye(self.size)))[0]

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        return _centred(self._known_factor(known), select(known, x - self.mu, 0.0), known.sum(-1))

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        # Matheron's rule: a joint draw, moved by the regression on what it got wrong.
        draw, lower = self._sample(rng, x.shape), self._known_factor(known)
        white = linalg.solve_lower(lower, np.where(known, x - draw, 0.0))
        return draw + linalg.multiply(self._covariance(), linalg.solve_transposed(lower, white))


def _centred(lower: Array, residual: Array, count: Array) -> Array:
    constant = xp.sum(xp.log(linalg.diagonal(lower)), axis=-1) + count * LOG_ROOT_2PI
    return -0.5 * xp.sum(xp.square(linalg.solve_lower(lower, residual)), axis=-1) - constant


class ZeroSumNormal(Distribution):
    """`Normal(0, sigma)` entries less their mean, so that they sum to 0."""

    params = (Param("sigma", domain=POSITIVE),)
    event_rank = 1
    coordinates = "zero sum"
    singular = True

    def location_scale(self) -> tuple[Array, Array] | None:
        return (0.0, trailing(self.sigma)) if self.size > 1 else None

    def outside(self, x: Array) -> Array:
        off = abs(xp.sum(x, axis=-1)) > tolerance(x) * xp.sum(abs(x), axis=-1)
        return off | super().outside(x)

    def support(self) -> str:
        return "numbers that sum to 0"

    def _spherical(self, squares: Array, count: Array) -> Array:
        return -0.5 * squares / xp.square(self.sigma) - count * (xp.log(self.sigma) + LOG_ROOT_2PI)

    def _logpdf(self, x: Array) -> Array:
        return self._spherical(xp.sum(xp.square(x), axis=-1), self.size - 1)

    def free_shape(self) -> Shape:
        return (self.size - 1,)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return into_zero_sum(u), self._logpdf(u), np.zeros(())

    def to_free(self, x: Array) -> Array:
        return out_of_zero_sum(x)

    def _mean(self) -> Array:
        return 0.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        z = rng.standard_normal(shape)
        return trailing(self.sigma) * (z - z.mean(axis=-1, keepdims=True))

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        seen, rest = select(known, x, 0.0), np.maximum((~known).sum(-1), 1)
        squares = xp.sum(xp.square(seen), axis=-1) + xp.square(xp.sum(seen, axis=-1)) / rest
        part = self._spherical(squares, known.sum(-1)) - 0.5 * np.log(rest / self.size)
        return select(known.all(-1), self.logpdf(x), part)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        draw = np.where(known, x, trailing(self.sigma) * rng.standard_normal(x.shape))
        return draw - draw.sum(-1, keepdims=True) / np.maximum((~known).sum(-1, keepdims=True), 1)
