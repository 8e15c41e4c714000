"""Gaussian variational inference, mean-field and full-rank.

The ELBO is averaged over draws that stay fixed (Giordano et al. 2024, arXiv 2304.05527). That makes
it an ordinary smooth function: L-BFGS maximises it with no step size, and can tell when it is done.
The draws are then made four times as many, until that no longer changes the answer.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from jbayes.inference.approximate.centring import recentred
from jbayes.inference.approximate.climb import Preconditioned, Preconditioner, Search, Step, climb
from jbayes.inference.approximate.density import BatchedDensity, ValueAndGrad
from jbayes.inference.approximate.gaussian import Gaussian, curved, dense_is_cheap
from jbayes.inference.approximate.optima import count_optima, optima
from jbayes.inference.approximate.running import reports

_ROUGH_BUDGET, _ROUGH_PAIRS = 2**15, (4, 16)
"""Array entries for one evaluation of a rough fit's ELBO, and the range of antithetic pairs."""
_FINE_BUDGET, _FINE_PAIRS = 2**16, (16, 1024)
"""The same for the first refinement."""
_MOST_BUDGET, _MOST_PAIRS = 2**23, 4096
"""The same for the last, past which more draws cost more than they gain."""
_FIRST_SD = 0.1
"""Narrow, for parameters in ordinary units or on a log scale."""
_RACE_GRACE = 50
"""Steps that a start which trails the best may go on for; see `race`."""
_RECENTRINGS, _RECENTRING_LOSS, _RECENTRING_GAIN = 3, 0.5, 0.1
"""The most tries at a centring. One is kept unless it loses this much ELBO, which is past a rough
fit's noise, and another follows if it gains this much."""
_SHRINK, _MOST_SHRINKS = 0.7, 60
"""A Gaussian with draws outside the support is narrowed, to a billionth of its width at most."""


def fit_meanfield(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The nearest Gaussian without correlations."""
    return (yield from _refine((yield from rough_fit(density, starts, rng)), rng))


def fit_fullrank(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The nearest Gaussian."""
    rough = yield from rough_fit(density, starts, rng)
    density, noise = rough.density, _noise(density, rng, 2 * starts.shape[1] + 16)
    guesses = [rough.q.as_dense(), curved(_smoothed(density, rough.q), rough.q.as_dense())]
    q = max(guesses, key=lambda q: _elbo(density, q, noise))
    return (yield from _refine(replace(rough, q=q), rng))


advi = functools.partial(reports, optimiser=fit_meanfield)
fullrank = functools.partial(reports, optimiser=fit_fullrank)


def fit_gaussian(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The best Gaussian that is cheap, for other methods to build on."""
    return (fit_fullrank if dense_is_cheap(density) else fit_meanfield)(density, starts, rng)


def few_draws(density: BatchedDensity, rng: np.random.Generator) -> np.ndarray:
    """The small, fixed sample of base noise on which a rough fit estimates its ELBO."""
    return _noise(density, rng, density.afford(_ROUGH_BUDGET, *_ROUGH_PAIRS))


def rough_search(
    density: BatchedDensity, noise: np.ndarray, x: np.ndarray, sd: np.ndarray | None = None
) -> Search[Gaussian]:
    """A mean-field fit to a loose tolerance. It starts narrow, as growing is the safer way."""
    q = Gaussian(x, np.full(x.size, _FIRST_SD) if sd is None else sd)
    if sd is None and density.target.may_be_multimodal:
        # A Gaussian that is wider than the peak it starts on averages that peak away.
        q = Gaussian(x, np.fmin(q.root, curved(density, q).root))
    return _maximise(density, q, noise, 0.02 + 1e-3 * x.size)


def rough_fit(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The best rough fit from any of the starts, under a centring that suits it."""
    noise = few_draws(density, rng)
    ends = yield from optima(
        density, functools.partial(rough_search, density, noise), starts, rng, _RACE_GRACE
    )
    best = ends[0]
    for _ in range(_RECENTRINGS if density.target.recentrable.any() else 0):
        centring, q = recentred(best.density, best.q, rng)
        other = yield from rough_search(replace(density, centring=centring), noise, q.mean, q.root)
        gain = other.value - best.value
        if gain > -_RECENTRING_LOSS:
            best = other
        if not gain > _RECENTRING_GAIN:
            break
    return replace(best, optima=count_optima(ends))


def _refine(step: Step[Gaussian], rng: np.random.Generator) -> Search[Gaussian]:
    density, size, found = step.density, step.q.mean.size, step.optima
    pairs = density.afford(_FINE_BUDGET, *_FINE_PAIRS)
    budget = _MOST_BUDGET
    if step.q.dense:
        pairs, budget = max(pairs, 2 * size), budget // 2
    most = 0 if density.batches else density.afford(budget, 0, _MOST_PAIRS)
    while True:
        noise = _noise(density, rng, pairs)
        before = _elbo(density, step.q, noise)
        step = yield from _maximise(density, step.q, noise, 1e-3 + 1e-4 * size)
        pairs *= 4
        if pairs > most or step.value - before < 0.02 + 0.005 * size:
            return replace(step, optima=found)


def _noise(density: BatchedDensity, rng: np.random.Generator, pairs: int) -> np.ndarray:
    """Antithetic noise with exact first two moments, so that a Gaussian's ELBO is exact."""
    size = density.target.size
    if density.batches:
        # A parameter that few rows inform meets few of the draws, so each must be of unit size.
        pairs = density.batches.rows.shape[1]
        half = rng.choice([-1.0, 1.0], (pairs, size))
        orthogonal = np.arange(pairs)[:, None] & rng.permutation(pairs)[:size]
        half[:, :pairs] = (-1.0) ** np.bitwise_count(orthogonal)
    elif pairs >= size:
        basis, triangle = np.linalg.qr(rng.standard_normal((pairs, size)))
        half = basis * np.sign(np.diag(triangle)) * math.sqrt(pairs)
    else:
        half = rng.standard_normal((pairs, size))
        half /= np.sqrt(np.mean(half**2, axis=0))
    return np.concatenate([half, -half])


def _entropy(q: Gaussian) -> float:
    return q.log_volume() + q.mean.size * math.log(2 * math.pi * math.e) / 2


def _elbo(density: BatchedDensity, q: Gaussian, noise: np.ndarray) -> float:
    return density.mirrored(q.mean)(q.place(noise))[0].mean() + _entropy(q)


def _maximise(
    density: BatchedDensity, q: Gaussian, noise: np.ndarray, tolerance: float
) -> Search[Gaussian]:
    for _ in range(0 if density.batches else _MOST_SHRINKS):
        if np.isfinite(_elbo(density, q, noise)):
            break
        q = replace(q, root=_SHRINK * q.root)
    full = functools.partial(_fullrank_problem, density, noise)
    precondition = full if q.dense else _meanfield_preconditioner(density, noise)
    return climb(density, q, precondition, tolerance)


def _smoothed(density: BatchedDensity, q: Gaussian) -> ValueAndGrad:
    """The density averaged over two typical offsets of `q`.

    At the mean itself, group effects are too alike to show how they pin down their scale.
    """
    offset = q.root * np.random.default_rng(0).choice([-1.0, 1.0], q.mean.size)

    def average(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        one, other = density(x + offset), density(x - offset)
        return (one[0] + other[0]) / 2, (one[1] + other[1]) / 2

    return average


def _meanfield_preconditioner(density: BatchedDensity, noise: np.ndarray) -> Preconditioner:
    """The mean moves in the Hessian's coordinates, which know the correlations that `q` lacks."""
    size, dense = noise.shape[1], dense_is_cheap(density)
    hessian, framed_at = np.zeros(0), -np.inf

    def precondition(q: Gaussian) -> Preconditioned:
        nonlocal hessian, framed_at
        estimate = density.mirrored(q.mean)

        def measure(at: Gaussian) -> tuple[float, np.ndarray, np.ndarray]:
            values, gradients = estimate(at.place(noise))
            by_log_scale = 1 + at.root * np.mean(gradients * noise, axis=0)
            return values.mean() + _entropy(at), gradients.mean(axis=0), by_log_scale

        here = measure(q)
        # How many times too large each variance is: the curvature in units of `q`.
        excess = np.maximum(np.abs(1 - here[2]), 1e-4)
        frame, pace = replace(q, root=q.root / np.sqrt(excess)), (1 + np.maximum(excess, 1)) ** -0.5
        if dense:
            if not here[0] < framed_at + 1:
                guess = replace(q, root=hessian) if hessian.size else frame.as_dense()
                hessian, framed_at = curved(_smoothed(density, q), guess).root, here[0]
            frame = replace(q, root=hessian)

        def point(y: np.ndarray) -> Gaussian:
            return Gaussian(frame.place(y[:size]), q.root * np.exp(pace * y[size:]))

        def whitened(value: float, *by: np.ndarray) -> tuple[float, np.ndarray]:
            return value, np.concatenate([frame.pull(by[0]), pace * by[1]])

        return Preconditioned(
            frame, 2 * size, lambda y: whitened(*measure(point(y))), point, whitened(*here)
        )

    return precondition


def _fullrank_problem(density: BatchedDensity, noise: np.ndarray, q: Gaussian) -> Preconditioned:
    """The mean and a triangular factor move in `q`'s own coordinates, as by a natural gradient."""
    size, estimate, entropy = q.mean.size, density.mirrored(q.mean), _entropy(q)
    below = np.tril_indices(size, -1)

    def point(y: np.ndarray) -> Gaussian:
        factor = np.diag(np.exp(y[size : 2 * size] / math.sqrt(2)))
        factor[below] = y[2 * size :]
        return Gaussian(q.place(y[:size]), q.root @ factor)

    def objective(y: np.ndarray) -> tuple[float, np.ndarray]:
        log_diagonal = y[size : 2 * size] / math.sqrt(2)
        values, gradients = estimate(point(y).place(noise))
        by_factor = q.root.T @ (gradients.T @ noise) / len(noise)
        by_diagonal = (1 + np.diag(by_factor) * np.exp(log_diagonal)) / math.sqrt(2)
        gradient = [q.pull(gradients.mean(axis=0)), by_diagonal, by_factor[below]]
        return values.mean() + entropy + log_diagonal.sum(), np.concatenate(gradient)

    return Preconditioned(q, size * (size + 3) // 2, objective, point)
