"""Categorical and ordinal distributions. A label is coded as its position, from 0."""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.domains import INCREASING, POSITIVE, SIMPLEX
from jbayes.library.distributions.scalar import Cumulative
from jbayes.library.distributions.tails import Tails, normal_beyond, summed_tails, symmetric
from jbayes.library.numerics import (
    log,
    log1mexp,
    log_difference,
    log_sigmoids,
    logsumexp,
    masked,
    pick,
    select,
    trailing,
)
from jbayes.library.xp import Array

_SMALL = 1e-50
"""Odds between this and its inverse can be used as they are, without overflow."""


def log_weights(p: Array | None, logit_p: Array | None) -> Array:
    """Normalised log probabilities along the last axis, from whichever spelling was given."""
    return logit_p - trailing(logsumexp(logit_p)) if p is None else log(p)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities along the last axis, which are NaN if the largest logit is not finite."""
    # NumPy is slow along a short last axis, so in memory it is the first.
    axes = range(logits.ndim - 1)
    logits = logits.transpose(-1, *axes)
    with np.errstate(over="ignore", invalid="ignore"):
        found = np.exp(logits, order="C")
        total = found.sum(axis=0)
        if not _SMALL < total.min(initial=1) <= total.max(initial=1) < 1 / _SMALL:
            found = np.exp(logits - logits.max(axis=0), order="C")
            total = found.sum(axis=0)
    return np.multiply(found, 1 / total, out=found).transpose(*(axis + 1 for axis in axes), 0)


def choose(rng: np.random.Generator, log_p: np.ndarray, shape: Shape) -> np.ndarray:
    """Positions drawn in proportion to `exp(log_p)`, by halving: no array is `shape` by k."""
    running = np.cumsum(np.exp(log_p), axis=-1)
    target = rng.random(shape) * running[..., -1]
    low, high = np.zeros(shape), np.full(shape, running.shape[-1] - 1.0)
    for _ in range((running.shape[-1] - 1).bit_length()):
        middle = (low + high) // 2
        reached = pick(running, middle) > target
        low = np.where(reached, low, np.minimum(middle + 1, high))
        high = np.where(reached, middle, high)
    return high


class Labelled(Cumulative):
    """One of `categories` positions."""

    discrete = True
    categories: int

    def bounds(self) -> tuple[Array, Array]:
        return 0.0, self.categories - 1.0

    def support(self) -> str:
        return f"a label, or a position from 0 to {self.categories - 1}"

    def chances(self) -> np.ndarray:
        """The probability of each category along a first axis, and NaN outside the domain."""
        return masked(self._invalid, self._chances(), np.nan)

    def _chances(self) -> np.ndarray:
        raise NotImplementedError


class Categorical(Labelled):
    """One category, with probabilities `p`, or log weights `logit_p` that need no normalising."""

    params = (Param("p", ("logit_p",), core="k", domain=SIMPLEX),)

    def _prepare(self) -> None:
        self.categories = np.shape(self.logit_p if self.p is None else self.p)[-1]

    @cached_property
    def _log_p(self) -> Array:
        return log_weights(self.p, self.logit_p)

    def _logpdf(self, x: Array) -> Array:
        return pick(self._log_p, x)

    def _tails(self, x: Array) -> Tails:
        return summed_tails(self._log_p, x)

    def _chances(self) -> np.ndarray:
        return np.moveaxis(softmax(self.logit_p) if self.p is None else self.p, -1, 0)

    def _mean(self) -> Array:
        return xp.exp(self._log_p) @ np.arange(float(self.categories))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return choose(rng, self._log_p, shape)


class Ordinal(Labelled):
    """How many of the `cutpoints` lie below `eta` plus noise. A family writes `_noise`."""

    params: ClassVar[tuple[Param, ...]] = (
        Param("eta"),
        Param("cutpoints", core="c", domain=INCREASING),
    )
    ordinal = True

    def _prepare(self) -> None:
        self.categories = np.shape(self.cutpoints)[-1] + 1

    def _noise(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise NotImplementedError

    def _cumulative(self, out: np.ndarray) -> None:
        """Fills a first axis with the chance of lying below each cutpoint."""
        for k in range(len(out)):
            out[k] = np.exp(self._tails(np.float64(k))[0])

    def _chances(self) -> np.ndarray:
        found = np.empty((self.categories, *self.loop_shape))
        self._cumulative(found[:-1])
        np.subtract(1, found[-2], out=found[-1, ...])
        for k in range(self.categories - 2, 0, -1):
            found[k] -= found[k - 1]
        return found

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        latent = self.eta + self._noise(rng, shape)
        return sum(latent > self.cutpoints[..., k] for k in range(self.categories - 1))

    def _mean(self) -> Array:
        return sum(xp.exp(self._tails(np.float64(k))[1]) for k in range(self.categories - 1))


class OrderedLogistic(Ordinal):
    """An ordered category: how many of the `cutpoints` lie below `eta` plus logistic noise."""

    def _logpdf(self, x: Array) -> Array:
        # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), which never cancels.
        end = np.full((*np.shape(self.cutpoints)[:-1], 1), np.inf)
        floors = xp.concatenate([-end, self.cutpoints], axis=-1)
        ceilings = xp.concatenate([self.cutpoints, end], axis=-1)
        under, _ = log_sigmoids(pick(ceilings, x) - self.eta)
        over, _ = log_sigmoids(self.eta - pick(floors, x))
        return under + over + pick(log1mexp(floors - ceilings), x)

    def _tails(self, x: Array) -> Tails:
        return log_sigmoids(pick(self.cutpoints, x) - self.eta)

    def _cumulative(self, out: np.ndarray) -> None:
        # σ(c - eta) = exp(c) / (exp(c) + exp(eta)), so one exponential serves all the cutpoints.
        if not (abs(self.cutpoints) < -np.log(_SMALL)).all():
            return super()._cumulative(out)
        with np.errstate(over="ignore"):
            odds = np.exp(self.eta)
        for k, cut in enumerate(np.moveaxis(np.exp(self.cutpoints), -1, 0)):
            np.divide(cut, np.add(cut, odds, out=out[k, ...]), out=out[k, ...])
        return None

    def _noise(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.logistic(size=shape)


class OrderedProbit(Ordinal):
    """The same with `Normal(0, sigma)` noise. `sigma` is 1 by default."""

    params = (*Ordinal.params, Param("sigma", optional=True, domain=POSITIVE))

    @property
    def _scale(self) -> Array:
        return 1.0 if self.sigma is None else self.sigma

    def _standardised(self, x: Array) -> Array:
        """The cutpoint above category `x`, or the nearest to it, in sds from `eta`."""
        return (pick(self.cutpoints, xp.clip(x, 0, self.categories - 2)) - self.eta) / self._scale

    def _logpdf(self, x: Array) -> Array:
        # Mirrored where need be, so that the two tails that are subtracted are the smaller ones.
        floor, ceiling = self._standardised(x - 1), self._standardised(x)
        first, last = x == 0, x == self.categories - 1
        high = last | (~first & (floor + ceiling > 0))
        near, far = select(high, -floor, ceiling), select(high, -ceiling, floor)
        whole, beyond = (symmetric(z, normal_beyond)[0] for z in (near, far))
        return log_difference(whole, select(first | last, -np.inf, beyond))

    def _tails(self, x: Array) -> Tails:
        return symmetric(self._standardised(x), normal_beyond)

    def _noise(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._scale * rng.standard_normal(shape)
