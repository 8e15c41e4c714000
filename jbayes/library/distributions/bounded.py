"""Continuous distributions on a finite interval."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.domains import FINITE, NON_NEGATIVE
from jbayes.library.distributions.positive import ALPHA, BETA
from jbayes.library.distributions.scalar import Cumulative, Scalar
from jbayes.library.distributions.tails import Tails, beta_tails
from jbayes.library.numerics import TINY, log, log_beta, log_gamma_draws, log_sigmoids, masked
from jbayes.library.xp import Array


class Uniform(Cumulative):
    """Constant density from `lower` to `upper`."""

    params = (Param("lower", domain=FINITE), Param("upper", domain=FINITE))
    in_words = "between `lower` and `upper`"

    def _prepare(self) -> None:
        empty = self.lower >= self.upper
        self._require("`lower` must be below `upper`", empty)
        self._width = masked(empty, self.upper - self.lower, 1.0)

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    def _logpdf(self, x: Array) -> Array:
        return -xp.log(self._width)

    def _tails(self, x: Array) -> Tails:
        return log((x - self.lower) / self._width), log((self.upper - x) / self._width)

    def _mean(self) -> Array:
        return 0.5 * (self.lower + self.upper)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.lower + self._width * rng.random(shape)


class Beta(Cumulative):
    """A proportion, with mean `mu` = `alpha / kappa`, where `kappa` = `alpha + beta`."""

    params = (replace(ALPHA, others=("mu", "logit_mu")), replace(BETA, others=("kappa",)))
    closed = False
    coordinates = "logit"
    ends = 0.0, 1.0
    in_words = "strictly between 0 and 1"

    def _prepare(self) -> None:
        if (self.alpha is None) != (self.beta is None):
            remedy = "Write `Beta(alpha, beta)` or `Beta(mu=, kappa=)`."
            raise ModelError("`mu` and `kappa` go together.", remedy)
        if self.alpha is None:
            if self.mu is None:
                p, q = xp.expit(self.logit_mu), xp.expit(-self.logit_mu)
            else:
                self._require("`mu` must be below 1", self.mu >= 1)
                p, q = self.mu, masked(self.mu >= 1, 1 - self.mu, 0.5)
            self.alpha: Array = p * self.kappa
            self.beta: Array = q * self.kappa

    def _logpdf(self, x: Array) -> Array:
        kernel = (self.alpha - 1) * xp.log(x) + (self.beta - 1) * xp.log1p(-x)
        return kernel - log_beta(self.alpha, self.beta)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        log_p, log_q = log_sigmoids(u)
        density = self.alpha * log_p + self.beta * log_q - log_beta(self.alpha, self.beta)
        return xp.exp(log_p), density, log_p + log_q

    def _tails(self, x: Array) -> Tails:
        return beta_tails(self.alpha, self.beta, xp.log(x), xp.log1p(-x))

    def _mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.clip(beta_draws(rng, self.alpha, self.beta, shape), TINY, np.nextafter(1, 0))


def beta_draws(rng: np.random.Generator, alpha: Array, beta: Array, shape: Shape) -> Array:
    log_odds = log_gamma_draws(rng, alpha, shape) - log_gamma_draws(rng, beta, shape)
    return 1 / (1 + np.exp(-log_odds))


class VonMises(Scalar):
    """An angle from -π to π, with mean direction `mu` and concentration `kappa`."""

    params = (Param("mu"), Param("kappa", domain=NON_NEGATIVE))
    circular = True
    coordinates = "angle"
    ends = -math.pi, math.pi
    in_words = "an angle in radians, from -π to π"

    def _logpdf(self, x: Array) -> Array:
        kernel = -2 * self.kappa * xp.square(xp.sin(0.5 * (x - self.mu)))
        # At 0 JAX gives `i0e` a slope of 0, where the one from the right is wanted.
        return kernel - xp.log(2 * math.pi * xp.i0e(self.kappa + 1e-15))

    def _mean(self) -> Array:
        return xp.arctan2(xp.sin(self.mu), xp.cos(self.mu))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return (rng.vonmises(0, self.kappa, shape) + self.mu + math.pi) % (2 * math.pi) - math.pi
