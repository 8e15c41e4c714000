"""The Dirichlet and the multinomial: vectors with a fixed total."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import ALL_POSITIVE, COUNT, SIMPLEX, fractional, off_one
from jbayes.library.distributions.free import into_zero_sum, out_of_zero_sum
from jbayes.library.distributions.labels import log_weights
from jbayes.library.numerics import (
    TINY,
    log_gamma,
    log_gamma_draws,
    log_rising,
    logsumexp,
    masked,
    select,
    times,
    trailing,
)
from jbayes.library.xp import Array


class Dirichlet(Distribution):
    """Positive proportions that sum to 1, with concentrations `a`."""

    params = (Param("a", core="n", domain=ALL_POSITIVE),)
    event_rank = 1
    coordinates = "simplex"
    singular = True
    ends = 0.0, 1.0
    in_words = "positive numbers that sum to 1"

    def outside(self, x: Array) -> Array:
        return xp.any(x <= 0, axis=-1) | off_one(x)

    def _constant(self) -> Array:
        return log_gamma(xp.sum(self.a, axis=-1)) - xp.sum(log_gamma(self.a), axis=-1)

    def _logpdf(self, x: Array) -> Array:
        return xp.sum((self.a - 1) * xp.log(x), axis=-1) + self._constant()

    def free_shape(self) -> Shape:
        return (self.size - 1,)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        # Isometric log ratios treat all entries alike, as breaking a stick does not.
        log_x, stretch = log_weights(None, into_zero_sum(u)), 0.5 * math.log(self.size)
        density = xp.sum(self.a * log_x, axis=-1) + (self._constant() + stretch)
        return xp.exp(log_x), density, xp.sum(log_x, axis=-1) + stretch

    def to_free(self, x: Array) -> Array:
        log_x = xp.log(x)
        return out_of_zero_sum(log_x - xp.mean(log_x, axis=-1, keepdims=True))

    def _mean(self) -> Array:
        return self.a / xp.sum(self.a, axis=-1, keepdims=True)

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        # The unknown entries merge into one, whose concentration is the sum of theirs.
        whole = known.all(-1)
        left = select(whole, 1.0, 1 - xp.sum(select(known, x, 0.0), axis=-1))
        merged = select(whole, 1.0, xp.sum(select(known, 0.0, self.a), axis=-1))
        bad = xp.any(known & (x <= 0), axis=-1) | (left <= 0) | (whole & off_one(x))
        each = (self.a - 1) * xp.log(select(known & (x > 0), x, 1.0)) - log_gamma(self.a)
        rest = (merged - 1) * xp.log(masked(bad, left, 1.0)) - log_gamma(merged)
        total = log_gamma(xp.sum(self.a, axis=-1))
        return masked(bad, xp.sum(select(known, each, 0.0), axis=-1) + rest + total)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        shares = log_weights(None, masked(known, log_gamma_draws(rng, self.a, x.shape)))
        left = 1 - np.where(known, x, 0.0).sum(-1, keepdims=True)
        return np.maximum(left * np.exp(shares), TINY)


class Tally(Distribution):
    """How `n` trials fall into categories. The unknown entries of a value merge into one."""

    event_rank = 1
    discrete = True
    in_words = "whole numbers from 0 that sum to `n`"

    def bounds(self) -> tuple[Array, Array]:
        return 0.0, trailing(self.n)

    def outside(self, x: Array) -> Array:
        return xp.any(COUNT.broken(x), axis=-1) | (abs(xp.sum(x, axis=-1) - self.n) > 0)

    def _logpdf(self, x: Array) -> Array:
        return self._sequence(x) + (log_gamma(self.n + 1) - xp.sum(log_gamma(x + 1), axis=-1))

    def _sequence(self, x: Array) -> Array:
        """The log probability of one order of the trials that have these counts."""
        raise NotImplementedError

    def _merged(self, count: Array, known: np.ndarray) -> Array:
        """What `count` trials in the unknown categories add to `_sequence`."""
        raise NotImplementedError

    def _log_chances(self, rng: np.random.Generator, shape: Shape) -> Array:
        """The categories' log weights, drawn if they vary."""
        raise NotImplementedError

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        seen = select(known, x, 0.0)
        left = self.n - xp.sum(seen, axis=-1)
        bad = xp.any(fractional(seen) | (seen < 0), axis=-1) | (left < 0)
        seen, left = masked(trailing(bad), seen, 0.0), masked(bad, left, 0.0)
        return masked(bad, self._logpdf(seen) + self._merged(left, known) - log_gamma(left + 1))

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        left = np.maximum(self.n - np.where(known, x, 0.0).sum(-1), 0).astype(np.int64)
        p = np.nan_to_num(np.exp(log_weights(None, masked(known, self._log_chances(rng, x.shape)))))
        return rng.multinomial(left, p, x.shape[:-1])


class Multinomial(Tally):
    """How `n` trials fall into categories, with probabilities `p` or log weights `logit_p`."""

    params = (Param("n", domain=COUNT), Param("p", ("logit_p",), core="n", domain=SIMPLEX))

    @cached_property
    def _log_p(self) -> Array:
        return log_weights(self.p, self.logit_p)

    def _sequence(self, x: Array) -> Array:
        return xp.sum(times(x, self._log_p), axis=-1)

    def _merged(self, count: Array, known: np.ndarray) -> Array:
        return times(count, logsumexp(select(known, -np.inf, self._log_p)))

    def _log_chances(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._log_p

    def _mean(self) -> Array:
        return trailing(self.n) * xp.exp(self._log_p)


class DirichletMultinomial(Tally):
    """A `Multinomial` whose `n` trials share probabilities from `Dirichlet(a)`."""

    params = (Param("n", domain=COUNT), *Dirichlet.params)

    def _sequence(self, x: Array) -> Array:
        return xp.sum(log_rising(self.a, x), axis=-1) - log_rising(xp.sum(self.a, axis=-1), self.n)

    def _merged(self, count: Array, known: np.ndarray) -> Array:
        whole = known.all(-1)
        merged = select(whole, 1.0, xp.sum(select(known, 0.0, self.a), axis=-1))
        return masked(whole & (count > 0), log_rising(merged, count))

    def _log_chances(self, rng: np.random.Generator, shape: Shape) -> Array:
        return log_gamma_draws(rng, self.a, shape)

    def _mean(self) -> Array:
        return trailing(self.n) * self.a / xp.sum(self.a, axis=-1, keepdims=True)
