"""Distributions of waiting times."""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.domains import NON_NEGATIVE, POSITIVE
from jbayes.library.distributions.mills import exponentially_modified_tails
from jbayes.library.distributions.positive import Positive, Weibull
from jbayes.library.distributions.scalar import Cumulative
from jbayes.library.distributions.tails import Tails, extreme_tails
from jbayes.library.numerics import LOG_ROOT_2PI, log1mexp, log_sigmoids, masked, select
from jbayes.library.xp import Array


class LogLogistic(Positive, Cumulative):
    """Survival `1 / (1 + (x / scale) ** shape)`, so `scale` is its median."""

    params = Weibull.params
    closed = False
    location_scale = Weibull.location_scale

    def _of_log(self, u: Array, x: Array) -> Array:
        return sum(log_sigmoids(self.shape * (u - xp.log(self.scale)))) + xp.log(self.shape)

    def _tails(self, x: Array) -> Tails:
        return log_sigmoids(self.shape * (xp.log(x) - xp.log(self.scale)))

    def _mean(self) -> Array:
        angle = math.pi / self.shape
        return select(self.shape > 1, self.scale * angle / xp.sin(angle), np.nan)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale * np.exp(rng.logistic(size=shape) / self.shape)


class Gompertz(Positive, Cumulative):
    """A hazard that starts at `concentration * rate`, and grows as `exp(rate * x)`."""

    params = (
        Param("concentration", keyword_only=True, domain=POSITIVE),
        Param("rate", keyword_only=True, domain=POSITIVE),
    )

    def location_scale(self) -> tuple[Array, Array]:
        return -xp.log(self.rate), 1.0

    def _logpdf(self, x: Array) -> Array:
        start = quick_log.log(self.concentration) + quick_log.log(self.rate)
        return start + self.rate * x + masked(x == 0, self._tails(x)[1], 0.0)

    def _tails(self, x: Array) -> Tails:
        growth = self.rate * x
        return extreme_tails(quick_log.log(self.concentration) + growth + log1mexp(-growth))

    def _mean(self) -> Array:
        # exp(c) E1(c), by its continued fraction where exp(c) would overflow.
        c = self.concentration
        fraction = 1 / (c + 1 - 1 / (c + 3 - 4 / (c + 5)))
        return select(c < 500, xp.exp(c) * xp.exp1(c), fraction) / self.rate

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.log1p(rng.standard_exponential(shape) / self.concentration) / self.rate


class Wald(Cumulative):
    """The inverse Gaussian, with mean `mu` and variance `mu**3 / lam`. `phi` is `lam / mu`.

    `alpha`, 0 by default, is added to it.
    """

    params = (
        Param("mu", domain=POSITIVE),
        Param("lam", ("phi",), domain=POSITIVE),
        Param("alpha", keyword_only=True, optional=True, domain=NON_NEGATIVE),
    )
    closed = False

    def _prepare(self) -> None:
        if self.lam is None:
            self.lam: Array = self.mu * self.phi
        self._shift = 0.0 if self.alpha is None else self.alpha
        self.coordinates = "log" if self.alpha is None else None

    def bounds(self) -> tuple[Array, Array]:
        return self._shift, np.inf

    def support(self) -> str:
        return "positive" if self.alpha is None else "above `alpha`"

    def _filler(self) -> Array:
        return self._shift + self.mu

    def _of_wait(self, wait: Array, log_wait: Array) -> Array:
        constant = 0.5 * quick_log.log(self.lam) - LOG_ROOT_2PI
        return constant - 1.5 * log_wait - 0.5 * self.lam / wait * xp.square(wait / self.mu - 1)

    def _logpdf(self, x: Array) -> Array:
        return self._of_wait(x - self._shift, quick_log.log(x - self._shift))

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        wait = xp.exp(u)
        return self._shift + wait, self._of_wait(wait, u) + u, u

    def _tails(self, x: Array) -> Tails:
        root = xp.sqrt(self.lam / (wait := x - self._shift))
        return exponentially_modified_tails(root * (1 - wait / self.mu), 2 * root)[::-1]

    def _mean(self) -> Array:
        return self._shift + self.mu

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        # Michael, Schucany and Haas (1976), from the larger root, which does not cancel.
        w = 0.5 * self.mu / self.lam * rng.standard_normal(shape) ** 2
        root = 1 + w + np.sqrt(w) * np.sqrt(w + 2)
        larger = rng.random(shape) * (1 + root) < 1
        return self._shift + self.mu * np.where(larger, root, 1 / root)
