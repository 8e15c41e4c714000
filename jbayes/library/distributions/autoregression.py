"""The stationary autoregression: as a whole series, and as one entry given those before it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from jbayes.errors import ModelError
from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Param
from jbayes.library.distributions.domains import ALL_POSITIVE, POSITIVE
from jbayes.library.distributions.real import GaussianShape, LocationScale
from jbayes.library.distributions.sequential import BY_AND_ALONG, Sequential
from jbayes.library.numerics import LOG_ROOT_2PI, either, masked, pick, select, trailing
from jbayes.library.xp import Array, traced

_STATIONARY = "`phi` must be stationary (a single one, between -1 and 1)"


class Predictor(NamedTuple):
    """The regression of each entry of a stationary series on those before it."""

    weights: Array
    """On the last axis, one for each lag. It is 0 for a lag that reaches before the start."""
    precision: Array
    """Of the residual, relative to that of an entry with all its lags."""
    least_precision: Array
    """That of the first entry, which has the stationary variance."""
    unstable: Array


def predictor(phi: Array, step: Array) -> Predictor:
    """For entries that have `step` others before them: Durbin and Levinson's recursion, reversed.

    The series is stationary if each partial autocorrelation is between -1 and 1.
    """
    order = phi.shape[-1]
    weights, precisions = [phi], [np.ones(phi.shape[:-1])]
    unstable: Array = np.False_
    for k in reversed(range(order)):
        beyond = abs(phi[..., k]) >= 1
        partial, unstable = masked(beyond, phi[..., k], 0.0), either(unstable, beyond)
        left = 1 - xp.square(partial)
        phi = (phi[..., :k] + trailing(partial) * phi[..., :k][..., ::-1]) / trailing(left)
        weights.insert(0, xp.concatenate([phi, np.zeros((*phi.shape[:-1], order - k))], axis=-1))
        precisions.insert(0, precisions[0] * left)
    lags = xp.minimum(step, order)
    own = pick(xp.stack(weights, axis=-1), trailing(lags))
    return Predictor(own, pick(xp.stack(precisions, axis=-1), lags), precisions[0], unstable)


class AR(Sequential):
    """A stationary series about `mu` (0 by default), with a coefficient in `phi` for each lag.

    `sigma` is the sd of its innovations. See [Autoregressions and walks](autoregression.md).
    """

    params = (
        Param("phi", core="tp"),
        Param("sigma", core="t", domain=ALL_POSITIVE),
        Param("mu", core="t", optional=True),
        *BY_AND_ALONG,
    )
    coordinates = "cosines"
    stepwise = True

    def _prepare(self) -> None:
        runs = self.runs
        self._phi, self._sigma = runs.arranged(self.phi, 1), runs.arranged(self.sigma)
        self._centre = np.zeros(1) if self.mu is None else runs.arranged(self.mu)
        self._own = predictor(self._phi, runs.step)
        self._require(_STATIONARY, xp.any(xp.atleast_1d(self._own.unstable), axis=-1))

    def _each(self, x: Array) -> Array:
        """The log density of each entry given those before it, in the layout of the runs."""
        own, order = self._own, self._phi.shape[-1]
        residual = x - self._centre
        padded = xp.pad(residual, [(0, 0)] * (residual.ndim - 1) + [(order, 0)])
        for lag in range(1, order + 1):
            residual = residual - own.weights[..., lag - 1] * padded[..., order - lag : -lag]
        squares = own.precision * xp.square(residual / self._sigma)
        return 0.5 * (quick_log.log(own.precision) - squares) - (xp.log(self._sigma) + LOG_ROOT_2PI)

    def _logpdf(self, x: Array) -> Array:
        return xp.sum(self._each(self.runs.arranged(x)), axis=-1)

    def location_scale(self) -> tuple[Array, Array]:
        runs = self.runs
        if self._centre.shape[-1] == 1:
            loc = self._centre * (runs.opens * np.sqrt(runs.length))
        else:
            loc = runs.to_cosines(self._centre)
        # A cosine's precision is that of the spectrum, but for the share of the first entry.
        angles = np.outer(np.pi * runs.step / runs.length, np.arange(self._phi.shape[-1]) + 1)
        real, imaginary = (xp.sum(self._phi * f(angles), axis=-1) for f in (np.cos, np.sin))
        spectrum = xp.square(1 - real) + xp.square(imaginary)
        precision = spectrum + (self._own.least_precision - spectrum) / runs.length
        return loc, self._sigma / xp.sqrt(precision)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x = self.runs.from_cosines(u)
        return self.runs.restored(x), xp.sum(self._each(x), axis=-1), np.zeros(())

    def to_free(self, x: Array) -> Array:
        return self.runs.to_cosines(self.runs.arranged(x))

    def _mean(self) -> Array:
        return 0.0 if self.mu is None else self.mu

    def _beginnings(self, known: np.ndarray) -> np.ndarray:
        """The known entries in the layout of the runs, if none follows an unknown one."""
        known = self.runs.arranged(known)
        if (known[..., 1:] & ~known[..., :-1] & ~self.runs.opens[1:]).any():
            raise ModelError(
                "This `AR` can only be continued, but it lacks entries before some that it has.",
                "Give it as one column, with a row for each step and `by=` for several series.",
            )
        return known

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        known = self._beginnings(known)
        each = self._each(select(known, self.runs.arranged(x), 0.0))
        return xp.sum(select(known, each, 0.0), axis=-1)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        own, order, known = self._own, self._phi.shape[-1], self._beginnings(known)
        x, centre = self.runs.arranged(x), self._centre
        noise = self._sigma / np.sqrt(own.precision) * rng.standard_normal(x.shape)
        given = np.where(known, x - centre, noise)
        # The recursions of all the draws, end to end, are one banded triangular system.
        bands = np.zeros((*x.shape, order + 1))
        settled = known[..., None] | trailing(self._invalid, 2)
        weights = np.where(settled, 0.0, -own.weights)
        bands[..., :order] = np.nan_to_num(weights[..., ::-1])
        # Nothing that is not finite may pass from one draw into the next.
        finite, bands = np.where(np.isfinite(given), given, 0.0), bands.reshape(-1, order + 1)
        solved, _ = scipy.linalg.lapack.dtbtrs(bands.T, finite.ravel(), "U", "T", "U")
        spoiled = 0 * given.sum(-1, keepdims=True)
        return self.runs.restored(solved.reshape(x.shape) + centre + spoiled)


class ARStep(LocationScale, GaussianShape):
    """An entry of an `AR`, given the `past` distances from `mu` of the `step` entries before it.

    No model names it. It stands for an `AR` that is observed, each of whose rows is an event.
    """

    params = (
        Param("phi", core="p"),
        Param("past", core="p"),
        Param("step"),
        Param("mu"),
        Param("sigma", domain=POSITIVE),
    )
    stepwise = True

    def _prepare(self) -> None:
        own = Predictor(self.phi, 1.0, np.nan, np.False_)
        # A forecast makes one of these at each step, and the first rows have checked `phi`.
        if traced(self.phi, self.step) or not np.all(self.step == self.phi.shape[-1]):
            own = predictor(self.phi, self.step)
        self._require(_STATIONARY, own.unstable)
        self.mu: Array = self.mu + xp.sum(own.weights * self.past, axis=-1)
        self.sigma: Array = self.sigma / xp.sqrt(own.precision)
