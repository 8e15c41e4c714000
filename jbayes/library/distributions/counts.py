"""Distributions of whole numbers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.bounded import beta_draws
from jbayes.library.distributions.domains import (
    CHANCE,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    WHOLE,
)
from jbayes.library.distributions.scalar import Cumulative, Scalar
from jbayes.library.distributions.tails import Tails, beta_tails, gamma_tails, summed_tails
from jbayes.library.numerics import (
    exp,
    log,
    log1m,
    log1mexp,
    log_choose,
    log_gamma,
    log_rising,
    log_sigmoids,
    masked,
    never,
    select,
    times,
    trailing,
)
from jbayes.library.xp import Array, traced

P = Param("p", ("logit_p",), domain=PROBABILITY)


def log_chances(p: Array | None, logit_p: Array | None) -> tuple[Array, Array]:
    """log(p) and log(1 - p), from whichever spelling was given."""
    return log_sigmoids(logit_p) if p is None else (log(p), log1m(p))


def poisson_draws(rng: np.random.Generator, mu: Array, shape: Shape) -> Array:
    # NumPy's test of acceptance loses its precision at rates where the skew is negligible.
    huge = mu > 1e10
    draws = rng.poisson(masked(huge, mu, 0.0), shape)
    if never(huge):
        return draws
    return np.where(huge, np.round(mu * (1 + rng.standard_normal(shape) / np.sqrt(mu))), draws)


class Count(Scalar):
    """A whole number from 0."""

    discrete = True
    ends = 0.0, np.inf
    in_words = "a whole number from 0"

    @cached_property
    def _chances(self) -> tuple[Array, Array]:
        return log_chances(self.p, self.logit_p)


class Bernoulli(Count, Cumulative):
    """1 with probability `p`, and otherwise 0."""

    params = (P,)
    ends = 0.0, 1.0
    in_words = "0 or 1"

    def _logpdf(self, x: Array) -> Array:
        sign = 2 * x - 1
        if self.p is None:
            return log_sigmoids(sign * self.logit_p)[0]
        return log((1 - x) + sign * self.p)

    def _tails(self, x: Array) -> Tails:
        return self._chances[1], self._chances[0]

    def _mean(self) -> Array:
        return 1 / (1 + xp.exp(-self.logit_p)) if self.p is None else self.p

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.random(shape) < self._mean()


class Binomial(Count, Cumulative):
    """Successes in `n` trials, each with probability `p`."""

    params = (Param("n", domain=COUNT), P)
    in_words = "a whole number from 0 to `n`"

    def bounds(self) -> tuple[Array, Array]:
        return 0.0, self.n

    def _logpdf(self, x: Array) -> Array:
        log_p, log_q = self._chances
        return times(x, log_p) + times(self.n - x, log_q) + log_choose(self.n, x)

    def _tails(self, x: Array) -> Tails:
        log_p, log_q = self._chances
        if never(x != 0):
            return _at_zero(times(self.n, log_q))
        return beta_tails(xp.maximum(self.n - x, 1.0), x + 1, log_q, log_p)

    def _mean(self) -> Array:
        return self.n * xp.exp(self._chances[0])

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(self.n.astype(np.int64), np.exp(self._chances[0]), shape)


class Rated(Count, Cumulative):
    """A count with a mean, given as `mu` or as its logarithm."""

    def _mean(self) -> Array:
        return exp(self.log_mu) if self.mu is None else self.mu

    def _log_mean(self) -> Array:
        return self.log_mu if self.mu is None else log(self.mu)


class Poisson(Rated):
    """Mean `mu`."""

    params = (Param("mu", ("log_mu",), domain=NON_NEGATIVE),)

    def _logpdf(self, x: Array) -> Array:
        return times(x, self._log_mean()) - self._mean() - log_gamma(x + 1)

    def _tails(self, x: Array) -> Tails:
        if never(x != 0):
            return _at_zero(-self._mean())
        return gamma_tails(x + 1, self._log_mean())[::-1]

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return poisson_draws(rng, self._mean(), shape)


class NegativeBinomial(Rated):
    """Mean `mu` and variance `mu + mu**2 / alpha`."""

    params = (
        Param("mu", ("log_mu",), keyword_only=True, domain=NON_NEGATIVE),
        Param("alpha", keyword_only=True, domain=POSITIVE),
    )

    @cached_property
    def _chances(self) -> tuple[Array, Array]:
        if self.mu is None:
            return log_sigmoids(xp.log(self.alpha) - self.log_mu)
        odds = self.mu * (1 / self.alpha)
        log_p = -quick_log.log1p(odds)
        return log_p, log(odds) + log_p

    def _logpdf(self, x: Array) -> Array:
        log_p, log_q = self._chances
        return self.alpha * log_p + times(x, log_q) + log_rising(self.alpha, x) - log_gamma(x + 1)

    def _tails(self, x: Array) -> Tails:
        if never(x != 0):
            return _at_zero(self.alpha * self._chances[0])
        return beta_tails(self.alpha, x + 1, *self._chances)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        rate = rng.standard_gamma(self.alpha, shape) * (self._mean() / self.alpha)
        return poisson_draws(rng, masked(np.isnan(rate), rate, 0.0), shape)


class Geometric(Count, Cumulative):
    """Failures before the first success, counted from 0. Its mean is `(1 - p) / p`."""

    params = (Param("p", ("logit_p",), domain=CHANCE),)

    def _logpdf(self, x: Array) -> Array:
        log_p, log_q = self._chances
        return log_p + times(x, log_q)

    def _tails(self, x: Array) -> Tails:
        upper = (x + 1) * self._chances[1]
        return log1mexp(upper), upper

    def _mean(self) -> Array:
        return xp.exp(self._chances[1] - self._chances[0])

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.floor(rng.standard_exponential(shape) / abs(self._chances[1]))


class BetaBinomial(Count, Cumulative):
    """Successes in `n` trials that share one probability from `Beta(alpha, beta)`."""

    params = (
        Param("n", keyword_only=True, domain=COUNT),
        Param("alpha", keyword_only=True, domain=POSITIVE),
        Param("beta", keyword_only=True, domain=POSITIVE),
    )
    in_words = "a whole number from 0 to `n`"

    def bounds(self) -> tuple[Array, Array]:
        return 0.0, self.n

    def _logpdf(self, x: Array) -> Array:
        ways = log_rising(self.alpha, x) + log_rising(self.beta, self.n - x)
        return ways - log_rising(self.alpha + self.beta, self.n) + log_choose(self.n, x)

    def _tails(self, x: Array) -> Tails:
        if traced(self.n):
            raise ModelError(
                "The tails of a `BetaBinomial` are sums up to `n`, which must be plain data.",
                "Make `n` data, and fit without `--batch`.",
            )
        counts = np.arange(np.nanmax(self.n, initial=0) + 1)
        return summed_tails(self.map(lambda v, _: trailing(v)).logpdf(counts), x)

    def _mean(self) -> Array:
        return self.n * self.alpha / (self.alpha + self.beta)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(self.n.astype(np.int64), beta_draws(rng, self.alpha, self.beta, shape))


class DiscreteUniform(Cumulative):
    """Each whole number from `lower` to `upper`, both included, equally likely."""

    params = (Param("lower", domain=WHOLE), Param("upper", domain=WHOLE))
    discrete = True
    in_words = "a whole number from `lower` to `upper`"

    def _prepare(self) -> None:
        empty = self.lower > self.upper
        self._require("`lower` must be at most `upper`", empty)
        self._count = select(empty, 1.0, self.upper - self.lower + 1)

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    def _logpdf(self, x: Array) -> Array:
        return -xp.log(self._count)

    def _tails(self, x: Array) -> Tails:
        return log((x - self.lower + 1) / self._count), log((self.upper - x) / self._count)

    def _mean(self) -> Array:
        return 0.5 * (self.lower + self.upper)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.lower + np.floor(self._count * rng.random(shape))


def _at_zero(log_none: Array) -> Tails:
    """The tails at 0, which is where counts are mostly truncated, with no continued fraction."""
    return log_none, log1mexp(log_none)
