"""Skewed distributions on the real line."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import FINITE, POSITIVE
from jbayes.library.distributions.mills import (
    exponentially_modified,
    exponentially_modified_tails,
    skew_normal_tails,
)
from jbayes.library.distributions.real import MU, NU, LocationScale
from jbayes.library.distributions.scalar import SIGMA, Cumulative
from jbayes.library.distributions.tails import (
    Tails,
    extreme_tails,
    from_smaller,
    normal_beyond,
    symmetric,
)
from jbayes.library.numerics import LOG_2, LOG_ROOT_2PI, log_sigmoids, masked, select
from jbayes.library.xp import Array


class SkewNormal(LocationScale):
    """`Normal(mu, sigma)`, leaning right if `alpha` is positive and left if it is negative.

    `mu` and `sigma` are its mean and sd only where `alpha` is 0.
    """

    params = (MU, SIGMA, Param("alpha", keyword_only=True, domain=FINITE))

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, self.sigma

    def _kernel(self, z: Array) -> Array:
        return symmetric(self.alpha * z, normal_beyond)[0] - 0.5 * xp.square(z)

    def _constant(self) -> Array:
        return LOG_2 - LOG_ROOT_2PI

    def _standard_tails(self, z: Array) -> Tails:
        return skew_normal_tails(z, self.alpha)

    def _standard_mean(self) -> Array:
        return math.sqrt(2 / math.pi) * self.alpha / xp.sqrt(1 + xp.square(self.alpha))

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        leaning = self.alpha * abs(rng.standard_normal(shape))
        return (leaning + rng.standard_normal(shape)) / np.hypot(1, self.alpha)


class ExGaussian(Cumulative):
    """`Normal(mu, sigma)` plus an exponential whose mean is `nu`."""

    params = (MU, SIGMA, replace(NU, keyword_only=True))
    coordinates = "real"
    _from_free = Distribution._from_free

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, 1.0

    def _standardised(self, x: Array) -> tuple[Array, Array]:
        return (x - self.mu) * (1 / self.sigma), self.sigma / self.nu

    def _logpdf(self, x: Array) -> Array:
        return exponentially_modified(*self._standardised(x)) - quick_log.log(self.nu)

    def _tails(self, x: Array) -> Tails:
        return exponentially_modified_tails(*self._standardised(x))

    def _mean(self) -> Array:
        return self.mu + self.nu

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.normal(self.mu, self.sigma, shape) + self.nu * rng.standard_exponential(shape)


class AsymmetricLaplace(LocationScale):
    """Falls off at the rate `b * kappa` above `mu`, and `b / kappa` below it.

    `mu` is its quantile `q` = `kappa**2 / (1 + kappa**2)`, as in quantile regression.
    """

    params = (
        MU,
        Param("b", keyword_only=True, domain=POSITIVE),
        Param("kappa", ("q",), keyword_only=True, domain=POSITIVE),
    )

    def _prepare(self) -> None:
        if self.kappa is None:
            self._require("`q` must be below 1", self.q >= 1)
            self.kappa: Array = xp.sqrt(self.q / masked(self.q >= 1, 1 - self.q, 1.0))

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, 1 / self.b

    def _kernel(self, z: Array) -> Array:
        return z * select(z < 0, 1 / self.kappa, -self.kappa)

    def _constant(self) -> Array:
        return -xp.log(self.kappa + 1 / self.kappa)

    def _standard_tails(self, z: Array) -> Tails:
        below, above = log_sigmoids(2 * xp.log(self.kappa))
        return from_smaller(z < 0, select(z < 0, below, above) + self._kernel(z))

    def _standard_mean(self) -> Array:
        return 1 / self.kappa - self.kappa

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        up, down = rng.standard_exponential((2, *shape))
        return up / self.kappa - down * self.kappa


class GenExtreme(Cumulative):
    """The generalised law of a maximum, with location `mu`, scale `sigma` and shape `xi`.

    It is `Gumbel` where `xi` is 0. A positive `xi`, which is SciPy's `-c`, gives a heavy tail.
    """

    params = (MU, SIGMA, Param("xi", domain=FINITE))
    closed = False
    in_words = "above `mu - sigma / xi` if `xi` is positive, and below that if it is negative"

    def bounds(self) -> tuple[Array, Array]:
        end = self.mu - self.sigma / masked(self.xi == 0, self.xi, 1.0)
        return masked(self.xi <= 0, end), masked(self.xi >= 0, end, np.inf)

    def _filler(self) -> Array:
        return self.mu

    def standardised(self, x: Array) -> Array:
        """`x` in units of `sigma` from `mu`."""
        return (x - self.mu) * (1 / self.sigma)

    def to_free(self, x: Array) -> Array:
        """The standard Gumbel variable with the same tails, which is smooth in `xi` through 0."""
        z = self.standardised(x)
        w = self.xi * z
        # A value within rounding of the end can pass the test of `bounds` and still reach -1.
        w = select(w <= -1, np.finfo(w.dtype).epsneg - 1, w)
        small = abs(w) < _SERIES_BELOW
        ratio = quick_log.log1p(wide := select(small, 1.0, w)) / wide
        return z * select(small, 1 - w * (1 / 2 - w * (1 / 3 - w / 4)), ratio)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return self.mu + self.sigma * u * _expm1_ratio(self.xi * u), *self._of_gumbel(u)

    def _of_gumbel(self, u: Array) -> tuple[Array, Array]:
        return extreme_tails(-u)[1] - u, self.xi * u + quick_log.log(self.sigma)

    def _logpdf(self, x: Array) -> Array:
        density, jacobian = self._of_gumbel(self.to_free(x))
        return density - jacobian

    def _tails(self, x: Array) -> Tails:
        return extreme_tails(-self.to_free(x))[::-1]

    def _mean(self) -> Array:
        xi = masked(self.xi >= 1, self.xi, np.nan)
        series = np.euler_gamma + xi * (math.pi**2 / 12 + 0.4007 * xi)
        slope = select(abs(xi) < _SERIES_BELOW, series, xp.gammaln(1 - xi) / xi)
        return self.mu + self.sigma * slope * _expm1_ratio(xi * slope)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        x, (lower, upper) = self._from_free(rng.gumbel(size=shape))[0], self.bounds()
        return np.clip(x, np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf))


_SERIES_BELOW = 1e-4
"""Where a ratio of two small numbers gives way to its Taylor series."""


def _expm1_ratio(w: Array) -> Array:
    """(exp(w) - 1) / w, which is 1 at 0."""
    small = abs(w) < _SERIES_BELOW
    wide = select(small, 1.0, w)
    return select(small, 1 + w * (1 / 2 + w * (1 / 6 + w / 24)), xp.expm1(wide) / wide)
