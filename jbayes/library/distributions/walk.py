"""The Gaussian random walk. Its methods work in the layout of its `Runs`."""

from __future__ import annotations

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import ALL_POSITIVE
from jbayes.library.distributions.real import Normal
from jbayes.library.distributions.sequential import BY_AND_ALONG, Sequential
from jbayes.library.numerics import LOG_ROOT_2PI, broadcast_against, masked, select
from jbayes.library.xp import Array


class GaussianRandomWalk(Sequential):
    """Starts from `init_dist` (by default `Normal(0, 100)`) and takes `Normal(mu, sigma)` steps.

    The drift `mu` is 0 by default. See [Autoregressions and walks](autoregression.md).
    """

    params = (
        Param("sigma", core="t", keyword_only=True, domain=ALL_POSITIVE),
        Param("init_dist", core="t", kind="distribution", keyword_only=True, optional=True),
        Param("mu", core="t", keyword_only=True, optional=True),
        *BY_AND_ALONG,
    )

    def _prepare(self) -> None:
        start, runs = self.init_dist or Normal(mu=0.0, sigma=100.0), self.runs
        if start.discrete or start.mixed or start.event_rank:
            raise ModelError(
                "`init_dist` must be a continuous distribution of one number, without point"
                " masses.",
                "For example `init_dist=Normal(0, 10)`.",
            )
        self.start: Distribution = start.map(lambda v, c: runs.firsts(runs.arranged(v, c), c))
        """Of the first entry of each series."""
        self._inherit(self.start, lambda broken: xp.any(xp.atleast_1d(broken), axis=-1))
        self._drift = np.zeros(1) if self.mu is None else runs.arranged(self.mu)
        self._sd = runs.arranged(self.sigma)
        self.coordinates = "cosines" if start.coordinates == "real" else None

    def outside(self, x: Array) -> Array:
        first = self.runs.firsts(self.runs.arranged(x))
        return super().outside(x) | xp.any(self.start.outside(first), axis=-1)

    def support(self) -> str:
        if self.coordinates:
            return "finite"
        return f"finite numbers, the first of them {self.start.support()}"

    def _so_far(self, steps: Array) -> Array:
        """For each entry, the sum of these over the steps that lead to it."""
        if steps.shape[-1] == 1:
            return steps * self.runs.step
        return self._from_zero(xp.cumsum(steps, axis=-1))

    def _from_zero(self, x: Array) -> Array:
        return x - self.runs.spread(self.runs.firsts(x))

    def _steps(self, x: Array) -> Array:
        """The log density of all but the first entries."""
        sd, drift = (v[..., 1:] if v.shape[-1] > 1 else v for v in (self._sd, self._drift))
        each = 0.5 * xp.square((x[..., 1:] - x[..., :-1] - drift) / sd) + xp.log(sd) + LOG_ROOT_2PI
        return -xp.sum(masked(self.runs.opens[1:], each, 0.0), axis=-1)

    def _arranged_logpdf(self, x: Array) -> Array:
        return xp.sum(self.start.logpdf(self.runs.firsts(x)), axis=-1) + self._steps(x)

    def _logpdf(self, x: Array) -> Array:
        return self._arranged_logpdf(self.runs.arranged(x))

    def location_scale(self) -> tuple[Array, Array]:
        runs = self.runs
        if self._drift.shape[-1] == 1:
            trend = self._drift * runs.to_cosines(runs.step)
        else:
            trend = runs.to_cosines(self._so_far(self._drift))
        # The length of the steps of each cosine of unit length.
        stiffness = 2 * np.sin(np.pi * runs.step / (2 * runs.length)) + runs.opens
        return trend * ~runs.opens, select(runs.opens, 1.0, self._sd / stiffness)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        runs = self.runs
        x = runs.from_cosines(u)
        if self.coordinates:
            return runs.restored(x), self._arranged_logpdf(x), np.zeros(())
        # A bounded start takes the place of the mean level.
        first, density, jacobian = self.start.from_free(runs.firsts(u))
        stretch = 0.5 * np.log(runs.firsts(runs.length)).sum()
        return (
            runs.restored(self._from_zero(x) + runs.spread(first)),
            xp.sum(density, axis=-1) + self._steps(x) + stretch,
            xp.sum(jacobian, axis=-1) + stretch,
        )

    def to_free(self, x: Array) -> Array:
        runs = self.runs
        u = runs.to_cosines(x := runs.arranged(x))
        if self.coordinates:
            return u
        return select(runs.opens, runs.spread(self.start.to_free(runs.firsts(x))), u)

    def _arranged_mean(self) -> Array:
        return self.runs.spread(self.start.mean()) + self._so_far(self._drift)

    def _mean(self) -> Array:
        return self.runs.restored(self._arranged_mean())

    def _path(self, rng: np.random.Generator, shape: Shape, from_zero: bool = False) -> np.ndarray:
        count = (*shape[:-1], self.runs.number[-1] + 1)
        first = 0.0 if from_zero else self.runs.spread(self.start.sample(rng, count))
        steps = self._drift + self._sd * rng.standard_normal(shape)
        return first + self._from_zero(np.cumsum(steps, axis=-1))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.runs.restored(self._path(rng, shape))

    def _nearest(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each entry's series, the last known entry up to it and the first from it, or -1."""
        place, runs = np.arange(self.size), self.runs
        before = np.maximum.accumulate(np.where(known, place, -1), axis=-1)
        after = np.minimum.accumulate(np.where(known, place, self.size)[..., ::-1], axis=-1)
        after, opening = after[..., ::-1], place - runs.step
        before, after = (np.where((opening <= at) & (at < opening + runs.length), at, -1)
                         for at in (before, after))  # fmt: skip
        if ((before < 0) & (after >= 0)).any() and not isinstance(self.start, Normal):
            raise ModelError(
                "The walk's first entry is missing, which needs a Normal `init_dist`.",
                "Use `init_dist=Normal(...)`, or start the series at its first known value.",
            )
        return before, after

    def _variance(self) -> Array:
        """Of each entry; or, unless the start is Normal, of its distance from the start."""
        own = self.start.sigma if isinstance(self.start, Normal) else 0.0
        return xp.square(self.runs.spread(own)) + self._so_far(xp.square(self._sd))

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        return xp.sum(self._each(self.runs.arranged(x), self.runs.arranged(known)), axis=-1)

    def given_others(self, x: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The log density of each entry given the other `known` ones, on a Brownian bridge."""
        runs, known = self.runs, self.runs.arranged(known)
        if not isinstance(self.start, Normal):
            raise ModelError(
                "To leave out a walk's first entry needs a Normal `init_dist`.",
                "Use `init_dist=Normal(...)`.",
            )
        before, after = self._nearest(known)
        before = np.where(runs.opens, -1, np.roll(before, 1))
        after = np.where(np.roll(runs.opens, -1), -1, np.roll(after, -1))
        x = runs.arranged(x) - self._arranged_mean()
        clock = self._so_far(np.square(self._sd))  # The variance since the first entry.
        rise = x - np.where(before < 0, 0.0, x.take(before, -1))
        origin = -np.square(runs.spread(self.start.sigma))
        since = clock - np.where(before < 0, origin, clock.take(before, -1))
        pull = 1 / np.where(after < 0, np.inf, clock.take(after, -1) - clock)
        precision = 1 / since + pull
        slope = rise / since + (x - x.take(after, -1)) * pull
        return runs.restored(0.5 * (np.log(precision) - slope**2 / precision) - LOG_ROOT_2PI)

    def _each(self, x: Array, known: np.ndarray) -> Array:
        """The log density of each known entry given the known ones before it, and 0 for others."""
        runs = self.runs
        previous = np.where(runs.opens, -1, np.roll(self._nearest(known)[0], 1, axis=-1))
        change, drift, variance = (
            each - _take(each, previous)
            for each in (x, self._so_far(self._drift), self._so_far(xp.square(self._sd)))
        )
        steps = Normal(mu=drift, sigma=xp.sqrt(select(previous < 0, 1.0, variance))).logpdf(change)
        if isinstance(self.start, Normal):
            first = Normal(mu=self._arranged_mean(), sigma=xp.sqrt(self._variance())).logpdf(x)
        else:
            first = runs.spread(self.start.logpdf(runs.firsts(x)))
        return select(known, select(previous < 0, first, steps), 0.0)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        # A free walk, bent to pass through the known entries, is a chain of Brownian bridges.
        runs, variance = self.runs, self._variance()
        x, known = runs.arranged(x), runs.arranged(known)
        before, after = self._nearest(known)
        draw = self._path(rng, x.shape, from_zero=bool(runs.firsts(known).all()))
        left, right = (np.where(at < 0, 0.0, _take(x - draw, at)) for at in (before, after))
        since = np.where(before < 0, 0.0, _take(variance, before))
        share = np.where(after > before, (variance - since) / (_take(variance, after) - since), 0.0)
        return runs.restored(draw + left + share * (right - left))


def _take(x: Array, index: np.ndarray) -> Array:
    """The entries at these positions, and any entry for -1."""
    index = broadcast_against(np.maximum(index, 0), np.shape(x))
    return xp.take_along_axis(broadcast_against(x, index.shape), index, axis=-1)
