"""Distributions of positive numbers."""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.distributions.real import (
    MU,
    NU,
    CauchyShape,
    GaussianShape,
    Standard,
    StudentShape,
)
from jbayes.library.distributions.scalar import SIGMA, Cumulative, Scalar
from jbayes.library.distributions.tails import Tails, extreme_tails, gamma_tails
from jbayes.library.numerics import LOG_2, TINY, log1mexp, log_gamma, log_gamma_draws, select
from jbayes.library.xp import Array

ALPHA = Param("alpha", domain=POSITIVE)
BETA = Param("beta", domain=POSITIVE)


class Positive(Scalar):
    """Sampled as its logarithm. A family writes `_logpdf`, or `_of_log` if it excludes 0."""

    coordinates = "log"
    ends = 0.0, np.inf

    def support(self) -> str:
        return "zero or positive" if self.closed else "positive"

    def _logpdf(self, x: Array) -> Array:
        log_x = xp.log(x)
        return self._of_log(log_x, x) - log_x

    def _of_log(self, u: Array, x: Array) -> Array:
        """The log density of `u`, the log of `x`."""
        return self._logpdf(x) + u

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x = xp.exp(u)
        return x, self._of_log(u, x), u

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        # Gamma(0.001, 0.001) rounds half of its draws to 0, which is outside its support.
        return np.asarray(np.clip(super().sample(rng, shape), TINY, 1 / TINY))


class Half(Positive, Standard):
    """The absolute value of a symmetric shape, stretched by the last argument."""

    @property
    def _scale(self) -> Array:
        return getattr(self, self.params[-1].name)

    def location_scale(self) -> tuple[Array, Array]:
        return xp.log(self._scale), 1.0

    def _logpdf(self, x: Array) -> Array:
        return self._scaled(x, self._scale) + LOG_2

    def _tails(self, x: Array) -> Tails:
        z = x / self._scale
        upper = self._beyond(z) + LOG_2
        return select(z < 1e-5, xp.log(2 * z) + self._constant(), log1mexp(upper)), upper

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._scale * abs(self._draw(rng, shape))


class HalfNormal(Half, GaussianShape):
    """The absolute value of `Normal(0, sigma)`."""

    params = (SIGMA,)

    def _mean(self) -> Array:
        return self.sigma * math.sqrt(2 / math.pi)


class HalfStudentT(Half, StudentShape):
    """The absolute value of `StudentT(nu, 0, sigma)`."""

    params = (NU, SIGMA)

    def _mean(self) -> Array:
        mean = 2 * self.sigma * xp.exp(self._constant()) * self.nu / (self.nu - 1)
        return select(self.nu > 1, mean, np.nan)


class HalfCauchy(Half, CauchyShape):
    """The absolute value of `Cauchy(0, beta)`."""

    params = (BETA,)


class LogNormal(Positive, GaussianShape):
    """Its logarithm is `Normal(mu, sigma)`."""

    params = (MU, SIGMA)
    closed = False

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, self.sigma

    def _of_log(self, u: Array, x: Array) -> Array:
        return self._scaled(u - self.mu, self.sigma)

    def _tails(self, x: Array) -> Tails:
        return self._standard_tails((xp.log(x) - self.mu) / self.sigma)

    def _mean(self) -> Array:
        return xp.exp(self.mu + 0.5 * self.sigma**2)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.exp(self.mu + self.sigma * self._draw(rng, shape))


class Exponential(Positive, Cumulative):
    """Rate `lam`, so its mean is `1 / lam`."""

    params = (Param("lam", domain=POSITIVE),)

    def location_scale(self) -> tuple[Array, Array]:
        return -xp.log(self.lam), 1.0

    def _logpdf(self, x: Array) -> Array:
        return xp.log(self.lam) - self.lam * x

    def _tails(self, x: Array) -> Tails:
        upper = -self.lam * x
        return log1mexp(upper), upper

    def _mean(self) -> Array:
        return 1 / self.lam

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_exponential(shape) / self.lam


class Gamma(Positive, Cumulative):
    """Shape `alpha` and rate `beta`, or in place of the rate its mean `mu` = `alpha / beta`."""

    params = (ALPHA, Param("beta", ("mu",), domain=POSITIVE))
    closed = False

    def _prepare(self) -> None:
        if self.beta is None:
            self.beta: Array = self.alpha / self.mu

    def location_scale(self) -> tuple[Array, Array]:
        return -xp.log(self.beta), 1.0

    def _of_log(self, u: Array, x: Array) -> Array:
        return self.alpha * (u + xp.log(self.beta)) - self.beta * x - log_gamma(self.alpha)

    def _tails(self, x: Array) -> Tails:
        return gamma_tails(self.alpha, xp.log(x) + xp.log(self.beta))

    def _mean(self) -> Array:
        return self.alpha / self.beta

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_gamma(self.alpha, shape) / self.beta


class InverseGamma(Positive, Cumulative):
    """The reciprocal of `Gamma(alpha, beta)`: shape `alpha` and scale `beta`."""

    params = (ALPHA, BETA)
    closed = False

    def location_scale(self) -> tuple[Array, Array]:
        return xp.log(self.beta), 1.0

    def _of_log(self, u: Array, x: Array) -> Array:
        t = xp.log(self.beta) - u
        return self.alpha * t + extreme_tails(t)[1] - log_gamma(self.alpha)

    def _tails(self, x: Array) -> Tails:
        return gamma_tails(self.alpha, xp.log(self.beta) - xp.log(x))[::-1]

    def _mean(self) -> Array:
        return select(self.alpha > 1, self.beta / (self.alpha - 1), np.nan)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.beta * np.exp(-log_gamma_draws(rng, self.alpha, shape))


class Weibull(Positive, Cumulative):
    """Survival `exp(-(x / scale) ** shape)`."""

    params = (
        Param("shape", keyword_only=True, domain=POSITIVE),
        Param("scale", keyword_only=True, domain=POSITIVE),
    )
    closed = False

    def location_scale(self) -> tuple[Array, Array]:
        return xp.log(self.scale), 1 / self.shape

    def _of_log(self, u: Array, x: Array) -> Array:
        t = self.shape * (u - xp.log(self.scale))
        return t + extreme_tails(t)[1] + xp.log(self.shape)

    def _tails(self, x: Array) -> Tails:
        return extreme_tails(self.shape * (xp.log(x) - xp.log(self.scale)))

    def _mean(self) -> Array:
        return self.scale * xp.exp(log_gamma(1 + 1 / self.shape))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale * rng.weibull(self.shape, shape)


class Pareto(Cumulative):
    """A power law from its minimum `m`, with survival `(m / x) ** alpha`."""

    params = (
        Param("alpha", keyword_only=True, domain=POSITIVE),
        Param("m", keyword_only=True, domain=POSITIVE),
    )
    in_words = "at least `m`"

    def bounds(self) -> tuple[Array, Array]:
        return self.m, np.inf

    def _logpdf(self, x: Array) -> Array:
        return xp.log(self.alpha) + self.alpha * xp.log(self.m) - (self.alpha + 1) * xp.log(x)

    def _tails(self, x: Array) -> Tails:
        upper = self.alpha * xp.log(self.m / x)
        return log1mexp(upper), upper

    def _mean(self) -> Array:
        return select(self.alpha > 1, self.m * self.alpha / (self.alpha - 1), np.nan)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.m * np.exp(rng.standard_exponential(shape) / self.alpha)


class HalfFlat(Positive):
    """The improper constant density on the positive numbers."""

    proper = False

    def _logpdf(self, x: Array) -> Array:
        return np.zeros(())
