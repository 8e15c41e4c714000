"""Distributions cut off at bounds: truncation drops what lies beyond, and censoring keeps it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Param, Shape, not_a_parameter
from jbayes.library.distributions.domains import FLAG, fractional
from jbayes.library.distributions.readings import (
    AT_LEAST,
    AT_MOST,
    MASS,
    UNKNOWN_BOUND,
    UNKNOWN_FLAG,
)
from jbayes.library.distributions.real import Normal
from jbayes.library.distributions.scalar import Cumulative, quantile
from jbayes.library.distributions.tails import Tails, certain
from jbayes.library.numerics import (
    LOG_2,
    both,
    broadcast_against,
    either,
    log_difference,
    logaddexp,
    masked,
    never,
    select,
)
from jbayes.library.xp import Array

D = Param("d", kind="distribution")


def log_between(start: Tails, end: Tails) -> Array:
    """The log mass between two points, from whichever of their tails does not cancel."""
    right = start[0] > -LOG_2
    return log_difference(select(right, start[1], end[0]), select(right, end[1], start[0]))


class Limited(Cumulative):
    """A distribution `d` with a `lower` and an `upper` bound, infinite unless given."""

    def _prepare(self) -> None:
        name = type(self).__name__
        if len(self.arguments) == 1:
            raise ModelError(
                f"`{name}` is not told where to cut.", f"Write `{name}(d, lower=..., upper=...)`."
            )
        if not self.d.has_cdf:
            raise ModelError(
                f"`{name}` needs a cumulative distribution function, and "
                f"`{type(self.d).__name__}` has none here.",
                self.d.without_cdf,
            )
        self.discrete = self.d.discrete
        self._inherit(self.d)
        self.low = np.array(-np.inf) if self.lower is None else self.lower
        self.high = np.array(np.inf) if self.upper is None else self.upper
        if self.lower is not None and self.upper is not None:
            crossed = self.low > self.high if self.discrete else self.low >= self.high
            self._require("`lower` must be below `upper`", crossed)

    def _excluded(self, x: Array) -> Array:
        return either(
            self.lower is not None and x < self.low, self.upper is not None and x > self.high
        )

    def support(self) -> str:
        ends = {"at least `lower`": self.lower, "at most `upper`": self.upper}
        return " and ".join([self.d.support(), *(k for k, v in ends.items() if v is not None)])


class Truncated(Limited):
    """`d`, given that it lies from `lower` to `upper`, both included."""

    params = (
        D,
        Param("lower", keyword_only=True, optional=True, decides="weight"),
        Param("upper", keyword_only=True, optional=True, decides="weight"),
    )

    def _prepare(self) -> None:
        super()._prepare()
        if self.discrete:
            self.low, self.high = xp.ceil(self.low), xp.floor(self.high)
        lower, upper = self.bounds()
        self._require("the bounds must leave some of the distribution", lower > upper)

    def bounds(self) -> tuple[Array, Array]:
        # A count's bounds are for listing its values, so one that is not known yet is ignored.
        larger, smaller = (xp.fmax, xp.fmin) if self.discrete else (xp.maximum, xp.minimum)
        lower, upper = self.d.bounds()
        if self.lower is not None:
            lower = self.low if never(lower != -np.inf) else larger(lower, self.low)
        if self.upper is not None:
            upper = self.high if never(upper != np.inf) else smaller(upper, self.high)
        return lower, upper

    def outside(self, x: Array) -> Array:
        return self.d.outside(x) | self._excluded(x)

    def atom(self, x: Array) -> Array:
        return self.d.atom(x)

    def continuous_logpdf(self, x: Array) -> Array:
        return masked(self._excluded(x), self._normalise(self.d.continuous_logpdf(x)))

    def readings(self, x: np.ndarray) -> np.ndarray:
        return np.where(self._excluded(x), 0, self.d.readings(x))

    def free_shape(self) -> Shape:
        return self.d.free_shape()

    @cached_property
    def _start(self) -> Tails:
        return (-np.inf, 0.0) if self.lower is None else self.d.tails(self.low, strict=True)

    @cached_property
    def _end(self) -> Tails:
        return (0.0, -np.inf) if self.upper is None else self.d.tails(self.high)

    @cached_property
    def log_mass(self) -> Array:
        """The log probability that `d` gives to the interval."""
        if self.lower is None or self.upper is None:
            return self._end[0] if self.lower is None else self._start[1]
        return log_between(self._start, self._end)

    def _normalise(self, value: Array) -> Array:
        return value + masked(self.log_mass == -np.inf, -self.log_mass)

    def _logpdf(self, x: Array) -> Array:
        return self._normalise(self.d.logpdf(x))

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        here = self.d.tails(x, strict)
        lower, upper = log_between(self._start, here), log_between(here, self._end)
        below, above = (x <= self.low, x > self.high) if strict else (x < self.low, x >= self.high)
        return certain((self._normalise(lower), self._normalise(upper)), below, above)

    def _quantile(self, p: Array, shape: Shape) -> np.ndarray:
        from_above = self._start[0] > -LOG_2
        upper = logaddexp(self._end[1], self.log_mass + np.log1p(-p))
        lower = logaddexp(self._start[0], self.log_mass + np.log(p))
        x = quantile(self.d, np.where(from_above, upper, lower), from_above, shape)
        return masked(~(self.log_mass > -np.inf), np.clip(x, self.low, self.high), np.nan)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        x = np.array(self.d.sample(rng, shape))
        again = broadcast_against(self._excluded(x), shape)
        rest, places = self.at(again), np.flatnonzero(again)
        # Drawing again is far cheaper than inverting, for as long as it often succeeds.
        while places.size:
            x.flat[places] = draws = rest.d.sample(rng, places.shape)
            again = broadcast_against(rest._excluded(draws), places.shape)
            rest, places = rest.at(again), places[again]
            if again.mean() > 0.98:
                x.flat[places] = rest._quantile(rng.random(places.size), places.shape)
                break
        return x

    def _mean(self) -> Array:
        lower, upper = self.bounds()
        if isinstance(self.d, Normal):
            low, high = (xp.exp(self._normalise(self.d.logpdf(v))) for v in (lower, upper))
            return self.d.mu + self.d.sigma**2 * (low - high)
        if self.discrete and self.upper is None and never((lower > 1) | (self.d.bounds()[0] < 0)):
            return self.d.mean() / xp.exp(self.log_mass)  # Only zeros are left out.
        endless = np.isnan(self.d.mean()) & np.isinf(upper - lower)
        return masked(endless, self._summed() if self.discrete else self._integrated(), np.nan)

    def _summed(self) -> Array:
        """The mean of a count: its least value, plus the sum of its upper tails."""
        first, last = self.bounds()
        if np.any(last - first > 100):
            first, last = (self._quantile(p, self.loop_shape) for p in (1e-13, 1 - 1e-13))
        stride = 2 * ((last - first) // 2000) + 1
        steps = int(np.nanmax((last - first) // stride, initial=0)) + 1
        middle = first + stride // 2
        return first + stride * sum(np.exp(self.logsf(middle + k * stride)) for k in range(steps))

    def _integrated(self) -> Array:
        """A central point, plus the integral of the upper tail, less that of the lower.

        The nodes are those of double-exponential quadrature (Takahasi and Mori 1974).
        """
        left, right = (self._quantile(p, self.loop_shape) for p in (0.2, 0.8))
        (lower, upper), centre, scale = self.bounds(), (left + right) / 2, right - left
        total = centre
        for t in np.arange(-3.5, 4.01, 0.125):
            far, weight = scale * np.exp(np.pi / 2 * np.sinh(t)), np.pi / 16 * np.cosh(t)
            for sign, room in ((-1, centre - lower), (1, upper - centre)):
                distance = 1 / (1 / far + 1 / room)
                tail = self.tails(centre + sign * distance)[sign > 0]
                total = total + sign * weight * np.nan_to_num(distance**2 / far) * np.exp(tail)
        return total


class Censored(Limited):
    """`d`, recorded as `lower` or `upper` when it passes them, or censored in flagged rows.

    Where `right` is true the outcome is at least the recorded value, and where `left` is true it
    is at most that. Where it is missing, it lies within `interval=(low, high)`. Flags and intervals
    describe the fitted rows, so predictions are of the uncensored outcome.
    """

    params = (
        D,
        Param("lower", keyword_only=True, optional=True, decides="bound"),
        Param("upper", keyword_only=True, optional=True, decides="bound"),
        Param("left", keyword_only=True, optional=True, domain=FLAG, decides="flag"),
        Param("right", keyword_only=True, optional=True, domain=FLAG, decides="flag"),
        Param("interval", kind="interval", keyword_only=True, optional=True),
    )

    def _prepare(self) -> None:
        super()._prepare()
        self.mixed = not self.discrete
        self._flags = [np.False_ if v is None else v == 1 for v in (self.left, self.right)]
        self._require("`left` and `right` must not both be true", both(*self._flags))
        if self.discrete:
            off = fractional(self.low) | fractional(self.high)
            self._require("the bounds of a count must be whole numbers", off)

    def bounds(self) -> tuple[Array, Array]:
        lower, upper = (xp.clip(end, self.low, self.high) for end in self.d.bounds())
        return lower, upper

    def outside(self, x: Array) -> Array:
        (lower, upper), (left, right) = self.d.bounds(), self._sides(x)
        # A bound or a flag that is not known yet may censor any row.
        unsure = either(*(xp.isnan(v) for k, v in self.arguments.items() if k != "d"))
        massless = ~self.d.atom(x)
        under, over = (x < lower) | (x == lower) & massless, (x > upper) | (x == upper) & massless
        beyond = both(left, under) | both(right, over) | xp.isinf(x)
        exact = self.d.outside(x) & ~(left | right | unsure)
        return either(beyond, self.discrete and fractional(x), self._excluded(x)) | exact

    def _sides(self, x: Array) -> tuple[Array, Array]:
        lower, upper = (np.False_ if end is None else x == end for end in (self.lower, self.upper))
        return lower | self._flags[0], upper | self._flags[1]

    def atom(self, x: Array) -> Array:
        return either(self.d.atom(x), *self._sides(x))

    def continuous_logpdf(self, x: Array) -> Array:
        return masked(either(self._excluded(x), *self._flags), self.d.continuous_logpdf(x))

    def readings(self, x: np.ndarray) -> np.ndarray:
        (lower, upper), (left, right) = self.d.bounds(), self._sides(x)
        own = self.d.readings(x)
        own = np.where(either(*self._flags), own & MASS, own)
        # At an end of its support, `d` has nothing beyond the value to add to it.
        found = np.where(left & ~(x <= lower), AT_MOST, own)
        found = np.where(right & ~(x >= upper), AT_LEAST, found)
        if not self.discrete:
            found = found | np.where(np.isnan(self.low) | np.isnan(self.high), UNKNOWN_BOUND, 0)
        for flag in (self.left, self.right):
            if flag is not None:
                found = found | np.where(np.isnan(flag), UNKNOWN_FLAG, 0)
        return np.where(self._excluded(x), 0, found)

    def _logpdf(self, x: Array) -> Array:
        (left, right), density = self._sides(x), self.d.logpdf(x)
        # Without flags the tail is needed at the bound alone, which is often one number.
        if self.lower is not None or self.left is not None:
            density = select(left, self.d.logcdf(self.low if self.left is None else x), density)
        if self.upper is not None or self.right is not None:
            _, tail = self.d.tails(self.high if self.right is None else x, strict=True)
            density = select(right, tail, density)
        return density

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        below, above = (x <= self.low, x > self.high) if strict else (x < self.low, x >= self.high)
        return certain(self.d.tails(x, strict), below, above)

    def free_shape(self) -> Shape:
        if self.discrete:
            return ()
        raise not_a_parameter(
            "A censored value", "Give the uncensored value a name and a `~` line, and `clip` it."
        )

    def _mean(self) -> Array:
        if self.lower is None and self.upper is None:
            return self.d.mean()
        inside = Truncated(d=self.d, lower=self.lower, upper=self.upper)
        parts = [(inside.log_mass, inside.mean())]
        parts += [(inside._start[0], self.low), (inside._end[1], self.high)]
        return sum(masked(log_p == -np.inf, xp.exp(log_p) * value, 0.0) for log_p, value in parts)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.clip(self.d.sample(rng, shape), self.low, self.high)
