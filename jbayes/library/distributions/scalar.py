"""What distributions of single numbers share: an interval of support, and tails."""

from __future__ import annotations

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE, fractional
from jbayes.library.distributions.free import into_interval, out_of_interval
from jbayes.library.distributions.tails import Tails, certain
from jbayes.library.numerics import broadcast_against, either, masked
from jbayes.library.xp import Array, traced

SIGMA = Param("sigma", ("sd", "tau"), domain=POSITIVE)


class Scalar(Distribution):
    """A distribution on the interval between its `bounds`."""

    closed = True
    """Whether a finite bound can itself be observed."""

    def _prepare(self) -> None:
        if "sd" in self.arguments:
            self.sigma = self.sd
        elif "tau" in self.arguments:
            self.sigma = 1 / xp.sqrt(self.tau)

    def outside(self, x: Array) -> Array:
        lower, upper = self.bounds()
        beyond = (x < lower) | (x > upper) if self.closed else (x <= lower) | (x >= upper)
        off = either(beyond, xp.isinf(x), self.discrete and fractional(x))
        return broadcast_against(off, np.shape(x))

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x, jacobian = into_interval(u, *self.bounds())
        return x, self._logpdf(x) + jacobian, jacobian

    def to_free(self, x: Array) -> Array:
        return out_of_interval(x, *self.bounds())


class Cumulative(Scalar):
    """One that can be truncated and censored. A family writes `_tails` for points inside."""

    has_cdf = True

    def tails(self, x: Array, strict: bool = False) -> Tails:
        x = x if traced(x) else np.asarray(x, dtype=float)
        lower, upper = self._tails_anywhere(x, strict)
        return self._finish(lower, np.shape(x)), self._finish(upper, np.shape(x))

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        lower, upper = self.bounds()
        if self.discrete:
            x = xp.ceil(x) - 1 if strict else xp.floor(x)
        below, above = x < lower if self.discrete else x <= lower, x >= upper
        return certain(self._tails(masked(either(below, above), x, self._filler())), below, above)

    def _tails(self, x: Array) -> Tails:
        raise NotImplementedError


def quantile(d: Distribution, log_p: Array, from_above: Array, shape: Shape) -> np.ndarray:
    """The least x whose lower tail reaches `log_p`, or whose upper tail falls to it.

    Doubles are ordered as their bits are, so 64 halvings find it exactly, at any magnitude.
    """

    def number(bits: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(bits).view(float), bits)

    reach = np.float64(1e100).view(np.int64)
    low, high = np.full(shape, -reach), np.full(shape, reach)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        lower, upper = d.tails(number(middle))
        enough = np.where(from_above, upper <= log_p, lower >= log_p)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return number(high)
