"""A distribution moved along its axis."""

from __future__ import annotations

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import FINITE, fractional
from jbayes.library.distributions.limited import D
from jbayes.library.distributions.readings import EXACT, UNKNOWN_BOUND
from jbayes.library.distributions.tails import Tails
from jbayes.library.numerics import masked
from jbayes.library.xp import Array


class Shifted(Distribution):
    """A draw from `d` plus `by`, which may be a parameter. A count is shifted by a whole number."""

    params = (D, Param("by", domain=FINITE, decides="weight"))
    sound_outside = True

    def _prepare(self) -> None:
        if self.d.event_rank:
            raise ModelError(
                "`Shifted` needs a distribution of single numbers.",
                "Add the shift to its mean, or to the variable on a `=` line.",
            )
        self.discrete, self.has_cdf = self.d.discrete, self.d.has_cdf
        self._inherit(self.d)
        if self.discrete:
            self._require("`by` must be a whole number, as it shifts a count", fractional(self.by))

    def bounds(self) -> tuple[Array, Array]:
        lower, upper = (masked(xp.isinf(end), end + self.by, end) for end in self.d.bounds())
        return lower, upper

    def outside(self, x: Array) -> Array:
        return self.d.outside(x - self.by)

    def support(self) -> str:
        return f"`by` plus a value that is {self.d.support()}"

    def atom(self, x: Array) -> Array:
        return self.d.atom(x - self.by)

    def readings(self, x: np.ndarray) -> np.ndarray:
        found = self.d.readings(x - self.by)
        if self.discrete:
            return found
        moving = np.isnan(self.by) & (self.d.readings(np.zeros(())) & EXACT != 0)
        return found | np.where(moving, UNKNOWN_BOUND, 0)

    def _logpdf(self, x: Array) -> Array:
        return self.d.logpdf(x - self.by)

    def continuous_logpdf(self, x: Array) -> Array:
        return self.d.continuous_logpdf(x - self.by)

    def tails(self, x: Array, strict: bool = False) -> Tails:
        lower, upper = self.d.tails(x - self.by, strict)
        return self._finish(lower, ()), self._finish(upper, ())

    def free_shape(self) -> Shape:
        return self.d.free_shape()

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x, density, jacobian = self.d.from_free(u)
        return x + self.by, density, jacobian

    def to_free(self, x: Array) -> Array:
        return self.d.to_free(x - self.by)

    def location_scale(self) -> tuple[Array, Array] | None:
        return self.d.location_scale()

    def _mean(self) -> Array:
        return self.d.mean() + self.by

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.d.sample(rng, shape) + self.by
