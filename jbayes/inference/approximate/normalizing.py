"""A normalizing flow, trained in the whitened coordinates of the best Gaussian.

Each layer bends every coordinate (sinh-arcsinh: skew and tails) and then shifts and scales half of
them by a small network of the others (RealNVP). It starts as the identity, so it can only improve
on the Gaussian. The layers carry the flow's own score forwards, which gives the gradient whose
noise vanishes as the fit becomes exact (Roeder et al. 2017). All of it is NumPy: a compile would
take longer than the training.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jbayes.inference.approximate.climb import Search, Step
from jbayes.inference.approximate.density import BatchedDensity, Slopes
from jbayes.inference.approximate.elbo import fit_gaussian
from jbayes.inference.approximate.gaussian import Gaussian, standard_log_density
from jbayes.inference.approximate.running import reports
from jbayes.inference.method import Job, Report

_LAYERS, _HIDDEN, _WINDOW = 4, 16, 50

Weights = list[np.ndarray]
Backward = Callable[[np.ndarray], tuple[np.ndarray, Weights]]
"""From the gradient at a layer's output to those at its input and its weights."""
Passed = tuple[np.ndarray, np.ndarray, np.ndarray, Backward]
"""A layer's output, the flow's score there, the log Jacobian of each entry, and the way back."""


def _bend(y: np.ndarray, score: np.ndarray, skew: np.ndarray, log_tail: np.ndarray) -> Passed:
    tail, inner, root = np.exp(log_tail), np.arcsinh(y), np.hypot(1, y)
    out = np.sinh(tail * inner + skew)
    cosh = np.hypot(1, out)
    slope = cosh * tail / root

    def backward(up: np.ndarray) -> tuple[np.ndarray, Weights]:
        return up * slope, [np.sum(up * cosh, axis=0), np.sum(up * cosh * inner, axis=0) * tail]

    return out, (score - (out / cosh * tail - y / root) / root) / slope, np.log(slope), backward


def _couple(y: np.ndarray, score: np.ndarray, moves: np.ndarray, *weights: np.ndarray) -> Passed:
    first, bias, last, offset = weights
    fixed, fan = y * ~moves, (1 + np.sum(~moves)) ** -0.5
    hidden = np.tanh(fan * fixed @ first + bias)
    log_scale, shift = (hidden @ last / _HIDDEN**0.5 + offset[:, None]) * moves
    scale = np.exp(log_scale)

    def through(by_log_scale: np.ndarray, by_shift: np.ndarray) -> tuple[np.ndarray, Weights]:
        up = np.stack([by_log_scale, by_shift]) * moves
        inner = np.sum(up @ last.mT, axis=0) * (1 - hidden**2) / _HIDDEN**0.5
        by_last = hidden.T @ up / _HIDDEN**0.5
        by_weights = [fan * fixed.T @ inner, inner.sum(axis=0), by_last, up.sum(axis=1)]
        return fan * inner @ first.T * ~moves, by_weights

    def backward(up: np.ndarray) -> tuple[np.ndarray, Weights]:
        down, by_weights = through(up * y * scale, up)
        return up * scale + down, by_weights

    score = score / scale - through(1 + score * y, score / scale)[0]
    return y * scale + shift, score, log_scale, backward


@dataclass(frozen=True)
class Flow:
    """The law of `base.place(layers(noise))`."""

    base: Gaussian
    moves: np.ndarray
    """For each layer, the coordinates that its coupling changes."""
    weights: Weights
    """Each has a leading axis of layers."""

    @classmethod
    def identity(cls, base: Gaussian, rng: np.random.Generator) -> Flow:
        size = base.mean.size
        halves = [rng.permutation(size) % 2 == 0 for _ in range(_LAYERS // 2)]
        moves = np.array([side for half in halves for side in (half, ~half)])
        shapes = [(size,), (size,), (size, _HIDDEN), (_HIDDEN,), (2, _HIDDEN, size), (2, size)]
        weights = [np.zeros((_LAYERS, *shape)) for shape in shapes]
        weights[2:4] = [rng.standard_normal(weight.shape) for weight in weights[2:4]]
        return cls(base, moves, weights)

    def push(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Backward]]:
        """Whitened draws, their score and their log density, and each layer's way back."""
        y, score, log_q, path = noise, -noise, standard_log_density(noise), []
        for moves, *weights in zip(self.moves, *self.weights, strict=True):
            y, score, bent, unbend = _bend(y, score, *weights[:2])
            y, score, scaled, uncouple = _couple(y, score, moves, *weights[2:])
            log_q = log_q - np.sum(bent + scaled, axis=1)
            path += [unbend, uncouple]
        return y, score, log_q, path

    def slope(self, slopes: Slopes, noise: np.ndarray) -> tuple[float, Weights]:
        """The ELBO on these draws, less the base's log volume, and its gradient."""
        y, score, log_q, path = self.push(noise)
        values, gradients = slopes(self.base.place(y))
        inside = np.isfinite(values - log_q)
        up = np.where(inside[:, None], self.base.pull(gradients) - score, 0.0) / len(noise)
        found: Weights = []
        for backward in reversed(path):
            up, by_weights = backward(up)
            found[:0] = by_weights
        kinds = len(self.weights)
        # Draws past the end of the posterior are dropped, as they are from the result.
        kept = inside.mean()
        value = np.mean((values - log_q)[inside]) + np.log(kept) if kept > 0.5 else -np.inf
        return value, [np.stack(found[kind::kinds]) for kind in range(kinds)]

    def draw_with_density(
        self, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal((count, self.base.mean.size))
        blocks = np.array_split(noise, min(count, 1 + noise.size // 2**16))
        y, log_q = map(
            np.concatenate, zip(*(self.push(block)[:3:2] for block in blocks), strict=True)
        )
        return self.base.place(y), log_q - self.base.log_volume()

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.draw_with_density(rng, count)[0]


def flow(job: Job) -> Iterator[Report]:
    """A normalizing flow, which can also bend and skew."""
    return reports(job, fit_flow)


def fit_flow(density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator) -> Search[Flow]:
    """Adam, whose rate falls to a third whenever a window of steps fails to raise the ELBO."""
    gaussian = yield from fit_gaussian(density, starts, rng)
    base, size = gaussian.q, starts.shape[1]
    slopes = replace(density, centring=gaussian.centring).near(base.mean, rng)
    pairs = 16 if density.batches else min(density.afford(2**17, 4, 32), 4 + 2048 // size)
    trial = rng.standard_normal((16 * pairs, size))
    flow = best = Flow.identity(base, rng)
    volume, record = base.log_volume(), flow.slope(slopes, trial)[0]
    last, rate = record, 0.03 / (1 + size) ** 0.25
    adam, failures = _Adam(flow.weights), 0
    for count in itertools.count(1):
        noise = rng.standard_normal((pairs, size))
        value, gradient = flow.slope(slopes, np.concatenate([noise, -noise]))
        moves = adam.moves(gradient)
        flow = replace(
            flow, weights=[w + rate * m for w, m in zip(flow.weights, moves, strict=True)]
        )
        yield Step(best, value + volume, gaussian.centring)
        if count % _WINDOW == 0:
            # The same draws judge every window, so that their own noise cancels.
            value = flow.slope(slopes, trial)[0]
            if not value > last + 0.003 + 3e-4 * size:
                rate, failures = rate / 3, failures + 1
            if not value > record - 10 - 0.1 * size:
                flow, value, adam = best, record, _Adam(flow.weights)
            last = value
            if value > record:
                best, record = flow, value
            if failures == 4:
                break
    return Step(best, record + volume, gaussian.centring, True, gaussian.optima)


class _Adam:
    """Adam's moments. A gradient is clipped to three times the recent length, or dropped if NaN."""

    def __init__(self, weights: Weights) -> None:
        self.first = [np.zeros_like(weight) for weight in weights]
        self.second = [np.zeros_like(weight) for weight in weights]
        self.length, self.count = np.inf, 0

    def moves(self, gradient: Weights) -> Weights:
        length = np.sqrt(sum(np.sum(part**2) for part in gradient))
        if not 0 < length < np.inf:
            return [np.zeros_like(part) for part in gradient]
        kept = min(length, 3 * self.length)
        self.length = 0.9 * self.length + 0.1 * kept if self.count else kept
        self.count += 1
        for first, second, part in zip(self.first, self.second, gradient, strict=True):
            first += 0.1 * (part * (kept / length) - first)
            second += 0.01 * ((part * (kept / length)) ** 2 - second)
        # Without the first moment's correction, the rate warms up over the first steps.
        bias = 1 - 0.99**self.count
        return [
            f / (np.sqrt(s / bias) + 1e-8) for f, s in zip(self.first, self.second, strict=True)
        ]
