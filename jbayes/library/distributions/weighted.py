"""Observations that count more or less than once."""

from __future__ import annotations

import numpy as np

from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import NON_NEGATIVE
from jbayes.library.distributions.tails import Tails
from jbayes.library.numerics import times
from jbayes.library.xp import Array


class Weighted(Distribution):
    """Row i of the data counts `w[i]` times. Predictions are of one observation from `d`."""

    params = (Param("d", kind="distribution"), Param("w", domain=NON_NEGATIVE))
    sound_outside = True

    def _prepare(self) -> None:
        d = self.d
        self.event_rank, self.discrete, self.has_cdf = d.event_rank, d.discrete, d.has_cdf
        self._inherit(d)

    def _logpdf(self, x: Array) -> Array:
        return times(self.w, self.d.logpdf(x))

    def marginal_logpdf(self, x: Array, known: np.ndarray) -> Array:
        return times(self.w, self.d.marginal_logpdf(x, known))

    def continuous_logpdf(self, x: Array) -> Array:
        return times(self.w, self.d.continuous_logpdf(x))

    def atom(self, x: Array) -> Array:
        return self.d.atom(x)

    def readings(self, x: np.ndarray) -> np.ndarray:
        return self.d.readings(x)

    def tails(self, x: Array, strict: bool = False) -> Tails:
        return self.d.tails(x, strict)

    def bounds(self) -> tuple[Array, Array]:
        return self.d.bounds()

    def outside(self, x: Array) -> Array:
        return self.d.outside(x)

    def support(self) -> str:
        return self.d.support()

    def _mean(self) -> Array:
        return self.d.mean()

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.d.sample(rng, shape)

    def conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        return self.d.conditional(rng, x, known)
