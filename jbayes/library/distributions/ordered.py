"""Vectors whose entries are in increasing order."""

from __future__ import annotations

import math

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.free import into_interval, out_of_interval
from jbayes.library.distributions.scalar import quantile
from jbayes.library.numerics import log_sigmoids
from jbayes.library.xp import Array


class Ordered(Distribution):
    """Entries from `d`, given that they are in increasing order.

    If the entries have different distributions, the density lacks its constant, so it serves only
    as a prior.
    """

    params = (Param("d", core="n", kind="distribution"),)
    increasing = True
    event_rank = 1

    def _prepare(self) -> None:
        if self.d.discrete or self.d.mixed or self.d.event_rank:
            raise ModelError(
                "`Ordered` needs a continuous distribution of numbers, without point masses.",
                "For example `cutpoints[4] ~ Ordered(Normal(0, 5))`.",
            )
        self._alike = self.d.loop_shape[-1:] in ((), (1,))
        self.normalised = self._alike
        self._inherit(self.d, lambda broken: xp.any(xp.atleast_1d(broken), axis=-1))
        self._ways = math.lgamma(self.size + 1) if self._alike else 0.0
        self.coordinates = self.d.coordinates and f"ordered {self.d.coordinates}"

    def bounds(self) -> tuple[Array, Array]:
        return self.d.bounds()

    def outside(self, x: Array) -> Array:
        return self._excluded(x) | xp.any(self.d.outside(x), axis=-1)

    def support(self) -> str:
        return f"in increasing order, and each {self.d.support()}"

    def _excluded(self, x: Array) -> Array:
        return xp.any(x[..., 1:] < x[..., :-1], axis=-1)

    def _logpdf(self, x: Array) -> Array:
        return xp.sum(self.d.logpdf(x), axis=-1) + self._ways

    def _hull(self) -> tuple[Array, Array]:
        """One interval for all entries, since order survives only a map that they share."""
        lower, upper = (xp.atleast_1d(end) for end in self.bounds())
        return xp.min(lower, axis=-1, keepdims=True), xp.max(upper, axis=-1, keepdims=True)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        if self.d.coordinates == "log":
            # Each is a share of the next, since a small scale is known less well than a large one.
            shares, rests = log_sigmoids(u[..., :-1])
            steps = xp.concatenate([shares, u[..., -1:]], axis=-1)
            line, gaps = xp.cumsum(steps[..., ::-1], axis=-1)[..., ::-1], xp.sum(rests, axis=-1)
        else:
            line = xp.cumsum(xp.concatenate([u[..., :1], xp.exp(u[..., 1:])], axis=-1), axis=-1)
            gaps = xp.sum(u[..., 1:], axis=-1)
        if self._alike or self.coordinates:
            x, density, jacobian = self.d.from_free(line)
        else:
            x, jacobian = into_interval(line, *self._hull())
            density = self.d.logpdf(x) + jacobian
        return x, xp.sum(density, axis=-1) + gaps + self._ways, xp.sum(jacobian, axis=-1) + gaps

    def to_free(self, x: Array) -> Array:
        if self.d.coordinates == "log":
            odds = x[..., :-1] / (x[..., 1:] - x[..., :-1])
            return xp.log(xp.concatenate([odds, x[..., -1:]], axis=-1))
        shared = self._alike or self.coordinates
        line = self.d.to_free(x) if shared else out_of_interval(x, *self._hull())
        return xp.concatenate([line[..., :1], xp.log(line[..., 1:] - line[..., :-1])], axis=-1)

    def _mean(self) -> Array:
        if not (self._alike and self.d.has_cdf):
            return np.nan
        # The k-th smallest is the quantile of a Beta(k, n + 1 - k) variable.
        t = np.sinh(np.linspace(-3.5, 3.5, 201))
        log_p, log_q = -np.logaddexp(0, -2 * t), -np.logaddexp(0, 2 * t)
        shape = (*self.loop_shape, t.size)
        values = quantile(self.d, np.minimum(log_p, log_q), t > 0, shape)
        k = np.arange(1, self.size + 1)[:, None]
        log_weights = k * log_p + (self.size + 1 - k) * log_q
        weights = np.exp(log_weights - log_weights.max(-1, keepdims=True)) * np.hypot(1, t)
        return values @ (weights.T / weights.sum(-1)) + 0 * self.d.mean()

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        x = self.d.sample(rng, shape)
        if self._alike:
            return np.sort(x, axis=-1)
        for attempt in range(1, 100_000):
            again = np.asarray(self._excluded(x))
            if not again.any():
                return x
            if attempt > 200 and attempt * again.sum() > 2000 * again.size:
                break
            x[again] = self.at(again).d.sample(rng, (int(again.sum()), self.size))
        raise ModelError(
            "Draws from these distributions are too seldom in order for `Ordered` to draw them.",
            "Give all entries one distribution, or set their locations in increasing order.",
        )
