"""Stein variational gradient descent (Liu and Wang 2016), in the best Gaussian's coordinates.

The kernel is an RBF plus a linear term. An RBF alone lets the particles' variance collapse
in more than a few dimensions; the linear term holds their first two moments (Liu and Wang 2018).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jbayes.inference.approximate.climb import Search, Step, warm_start
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.elbo import fit_gaussian
from jbayes.inference.approximate.running import reports
from jbayes.inference.method import Job, Report

_TOLERANCE = 0.003
"""Of the update's root mean square, in standard deviations."""
_FIRST_RATE, _LEAST_RATE = 0.3, 1e-4
"""Whitened coordinates allow a large first rate. Below the second the particles hardly move."""
_MOMENTUM, _OVERSHOOT_DECAY = 0.8, 0.7
"""When the update turns against the velocity, that is dropped and the rate falls by the second."""
_MOST_MOVE = 0.5
"""Standard deviations in one step, so that a steep tail does not throw a particle far."""
_WINDOW, _STALLED = 50, 0.95
"""The rate falls tenfold if a window's smallest update is above this share of the earlier ones'."""


@dataclass(frozen=True)
class Points:
    """A result that is a set of positions and has no density."""

    x: np.ndarray

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.x


def svgd(job: Job) -> Iterator[Report]:
    """Particles that move together until they stand for the posterior."""
    return reports(job, functools.partial(fit_svgd, count=job.options.result_draws))


def fit_svgd(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator, count: int
) -> Search[Points]:
    gaussian = yield from warm_start(fit_gaussian(density, starts, rng))
    base, estimate = gaussian.q, gaussian.density.near(gaussian.q.mean)
    y = rng.standard_normal((count, base.mean.size))
    values, gradients = estimate(base.place(y))
    while np.isinf(values).any() and np.abs(y).max() > 0:
        y[np.isinf(values)] /= 2
        values, gradients = estimate(base.place(y))
    velocity, rate, recent = np.zeros_like(y), _FIRST_RATE, []
    while True:
        update = _stein(
            y, base.pull(gradients), full_covariance=base.dense and count > 2 * y.shape[1]
        )
        recent.append(float(np.sqrt(np.mean(update**2))))
        step = Step(Points(base.place(y)), recent[-1], gaussian.density, optima=gaussian.optima)
        if recent[-1] < _TOLERANCE or rate < _LEAST_RATE:
            return replace(step, converged=recent[-1] < 10 * _TOLERANCE)
        yield step
        if np.sum(velocity * update) < 0:
            velocity, rate = 0 * velocity, _OVERSHOOT_DECAY * rate
        due = len(recent) % (2 * _WINDOW) == 0
        if due and min(recent[-_WINDOW:]) > _STALLED * min(recent[:-_WINDOW]):
            rate /= 10
        velocity = np.clip(_MOMENTUM * velocity + rate * update, -_MOST_MOVE, _MOST_MOVE)
        values, moved = estimate(base.place(y + velocity))
        inside = np.isfinite(values)[:, None]
        velocity *= inside
        y, gradients = y + velocity, np.where(inside, moved, gradients)


def _stein(y: np.ndarray, gradients: np.ndarray, full_covariance: bool) -> np.ndarray:
    """The direction in which the particles `y` lower their KL divergence fastest.

    The linear term matches covariances if `full_covariance`, and only variances otherwise.
    """
    centred = y - y.mean(axis=0)
    squares = np.sum(centred**2, axis=1)
    width = 2 * squares.mean() / np.log(len(y) + 1) * 4
    kernel = centred @ centred.T
    kernel -= (squares[:, None] + squares) / 2
    kernel = np.exp(kernel * (2 / width), out=kernel)
    mass = kernel.sum(axis=1, keepdims=True)
    radial = kernel @ (gradients - 2 / width * centred) + 2 / width * centred * mass
    if full_covariance:
        linear = centred + centred @ (centred.T @ gradients) / len(y)
    else:
        linear = centred * (1 + np.mean(centred * gradients, axis=0))
    return radial / mass.mean() + (gradients.mean(axis=0) + linear / 2) / 2
