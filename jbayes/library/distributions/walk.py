"""The Gaussian random walk.

It is sampled in the cosine basis. That basis diagonalises both the walk's precision and that of
evenly informative observations of it, so a diagonal metric fits the posterior, and each frequency
can be centred or not as the data's strength at that frequency demands.
"""

from __future__ import annotations

import importlib

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.distributions.real import Normal
from jbayes.library.numerics import LOG_ROOT_2PI, broadcast_against, masked, select, trailing
from jbayes.library.xp import Array, traced


class GaussianRandomWalk(Distribution):
    """Starts from `init_dist` (by default `Normal(0, 100)`) and takes `Normal(mu, sigma)` steps.

    The drift `mu` is 0 by default.
    """

    params = (
        Param("sigma", keyword_only=True, domain=POSITIVE),
        Param("init_dist", kind="distribution", keyword_only=True, optional=True),
        Param("mu", keyword_only=True, optional=True),
    )
    sequential = True
    event_rank = 1

    def _prepare(self) -> None:
        self.start: Distribution = self.init_dist or Normal(mu=0.0, sigma=100.0)
        if self.start.discrete or self.start.mixed or self.start.event_rank:
            raise ModelError(
                "`init_dist` must be a continuous distribution of one number, without point"
                " masses.",
                "For example `init_dist=Normal(0, 10)`.",
            )
        self._inherit(self.start)
        self._drift = np.zeros(()) if self.mu is None else trailing(self.mu)
        self._step = trailing(self.sigma)
        self._time = np.arange(self.size)
        self.coordinates = "cosines" if self.start.coordinates == "real" else None

    def outside(self, x: Array) -> Array:
        return super().outside(x) | self.start.outside(x[..., 0])

    def support(self) -> str:
        if self.coordinates:
            return "finite"
        return f"finite numbers, the first of them {self.start.support()}"

    def _excluded(self, x: Array) -> Array:
        return np.False_

    def _steps(self, change: Array) -> Array:
        """The log density of n - 1 changes, already less their drift."""
        squares = xp.sum(xp.square(change), axis=-1) / xp.square(self.sigma)
        return -0.5 * squares - (self.size - 1) * (xp.log(self.sigma) + LOG_ROOT_2PI)

    def _logpdf(self, x: Array) -> Array:
        return self.start.logpdf(x[..., 0]) + self._steps(x[..., 1:] - x[..., :-1] - self._drift)

    def _stiffness(self) -> np.ndarray:
        """The length of the steps of each cosine of unit length."""
        return 2 * np.sin(np.pi * self._time / (2 * self.size))

    def _trend(self) -> Array:
        """The drift's part in each cosine."""
        return self._drift * _to_cosines(self._time - (self.size - 1) / 2)

    def location_scale(self) -> tuple[Array, Array]:
        level = self._time == 0
        return self._trend(), select(level, 1.0, self._step / masked(level, self._stiffness(), 1.0))

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x = _from_cosines(u)
        steps = self._steps(self._stiffness() * (u if self.mu is None else u - self._trend()))
        if self.coordinates:
            return x, self.start.logpdf(x[..., 0]) + steps, np.zeros(())
        # A bounded start takes the place of the mean level.
        first, density, jacobian = self.start.from_free(u[..., 0])
        stretch = 0.5 * np.log(self.size)
        return x - x[..., :1] + trailing(first), density + steps + stretch, jacobian + stretch

    def to_free(self, x: Array) -> Array:
        if self.coordinates:
            return _to_cosines(x)
        return select(self._time == 0, trailing(self.start.to_free(x[..., 0])), _to_cosines(x))

    def _mean(self) -> Array:
        return trailing(self.start.mean()) + self._drift * self._time

    def _path(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """A walk from 0."""
        steps = self._drift + self._step * rng.standard_normal(shape)
        return np.cumsum(np.where(self._time == 0, 0.0, steps), axis=-1)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.start.sample(rng, shape[:-1])[..., None] + self._path(rng, shape)

    def _opens_unknown(self, known: np.ndarray) -> bool:
        """Whether any walk's first entry is unknown, which only a Normal start can bear."""
        if (known.any(-1) & ~known[..., 0]).any() and not isinstance(self.start, Normal):
            raise ModelError(
                "The walk's first entry is missing, which needs a Normal `init_dist`.",
                "Use `init_dist=Normal(...)`, or start the series at its first known value.",
            )
        return isinstance(self.start, Normal) and not known[..., 0].all()

    def _variance(self) -> Array:
        return xp.square(trailing(self.start.sigma)) + xp.square(self._step) * self._time

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        latest = np.maximum.accumulate(np.where(known, self._time, -1), axis=-1)
        previous = np.where(self._time == 0, -1, np.roll(latest, 1, axis=-1))
        gap = self._time - previous
        change = x - _take(x, np.maximum(previous, 0))
        steps = Normal(mu=self._drift * gap, sigma=self._step * np.sqrt(gap)).logpdf(change)
        if self._opens_unknown(known):
            first = Normal(mu=self._mean(), sigma=xp.sqrt(self._variance())).logpdf(x)
        else:
            first = trailing(self.start.logpdf(x[..., 0]))
        return xp.sum(select(known, select(previous < 0, first, steps), 0.0), axis=-1)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        # A free walk, bent to pass through the known entries, is a chain of Brownian bridges.
        last = self.size - 1
        before = np.maximum.accumulate(np.where(known, self._time, -1), axis=-1)
        after = np.minimum.accumulate(np.where(known, self._time, last + 1)[..., ::-1], axis=-1)
        after = after[..., ::-1]
        opens_unknown = self._opens_unknown(known)
        pinned = known[..., 0].all()
        draw = self._path(rng, x.shape) if pinned else self._sample(rng, x.shape)
        miss = np.where(known, x - draw, 0.0)
        left, right = _take(miss, np.maximum(before, 0)), _take(miss, np.minimum(after, last))
        share = np.where(after > last, 0.0, (self._time - before) / np.maximum(after - before, 1))
        if opens_unknown:
            variance = self._variance()
            share = np.where(before < 0, variance / _take(variance, np.minimum(after, last)), share)
        return draw + left + share * (right - left)


def _take(x: Array, index: np.ndarray) -> Array:
    return xp.take_along_axis(
        broadcast_against(x, index.shape), broadcast_against(index, np.shape(x)), axis=-1
    )


def _basis(size: int) -> np.ndarray:
    k = np.arange(size)[:, None]
    return np.sqrt(np.where(k, 2, 1) / size) * np.cos(np.pi * k * (k.T + 0.5) / size)


def _fft(x: Array) -> Array:
    return importlib.import_module("jax.scipy.fft" if traced(x) else "scipy.fft")


def _to_cosines(x: Array) -> Array:
    size = np.shape(x)[-1]
    return x @ _basis(size).T if size <= 128 else _fft(x).dct(x, norm="ortho")


def _from_cosines(u: Array) -> Array:
    size = np.shape(u)[-1]
    return u @ _basis(size) if size <= 128 else _fft(u).idct(u, norm="ortho")
