"""A density's normalising constant from its draws, by bridge sampling.

The bridge is Meng and Wong's (1996) optimal one. The density is first averaged with its mirror
image, which removes its skew (Meng and Schilling 2002). The error is Frühwirth-Schnatter's (2004),
with the chains' autocorrelation. The proposal is a Student t: against a Gaussian, a few draws in
the posterior's tails make most of the error, and a run that lacks them understates it.
"""

from __future__ import annotations

import math

import numpy as np

from jbayes.backend.gradients import Gradients
from jbayes.inference.approximate.gaussian import Gaussian
from jbayes.progress import walk
from jbayes.snapshot import Draws
from jbayes.statistics.convergence import ess_bulk, mcse_mean
from jbayes.target import Target

_BUDGET = 1e9
"""Array entries to spend on draws. A model that costs more has so much data that few will do."""
_MOST_DENSE = 1500
"""With more parameters the proposal is diagonal, since a full one costs their number cubed."""


def bridge(target: Target, draws: Draws, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the density's integral, and the Monte Carlo error of that."""
    evaluate = Gradients.of(
        target.density(), target.cost, target.size, each=lambda call, at: map(call, walk(at))
    )

    def density(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.nan_to_num(evaluate(x, z, draws.centring)[0], nan=-np.inf, neginf=-np.inf)

    chains, length, size = draws.x.shape
    if not size + target.discrete_size:
        return float(density(draws.x[0, :1], draws.z[0, :1])[0]), 0.0
    thin = int(chains * length / max(_BUDGET / target.cost, 600, 8 * size, 24 * chains)) or 1
    # A proposal fitted to the very draws that judge it would look better than it is.
    cut = length // 3
    (x0, z0), (x, z) = (
        [np.concatenate(array[:, part]) for array in (draws.x, draws.z)]
        for part in (slice(0, cut, thin), slice(cut, None, thin))
    )
    q = _proposal(x0, np.nan_to_num(evaluate(x0, z0, draws.centring)[1]))
    freedom = 2 + 3 * size

    def log_ratio(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        noise = np.linalg.solve(q.root, (x - q.mean).T).T if q.dense else (x - q.mean) / q.root
        mirrored = np.logaddexp(*(density(x, z) for x in walk([x, 2 * q.mean - x]))) - math.log(2)
        return mirrored - _student(noise, freedom) + q.log_volume() - _log_frequency(z, z0)

    stretch = np.sqrt(freedom / rng.chisquare(freedom, (len(x), 1)))
    x1 = q.place(stretch * rng.standard_normal(x.shape))
    z1 = np.take_along_axis(z0, rng.integers(len(z0), size=z.shape), axis=0)
    own, proposed = (log_ratio(*points) for points in walk([(x, z), (x1, z1)]))
    return _solve(own.reshape(chains, -1), proposed)


def _student(noise: np.ndarray, freedom: int) -> np.ndarray:
    half = noise.shape[1] / 2
    constant = math.lgamma(freedom / 2 + half) - math.lgamma(freedom / 2)
    constant -= half * math.log(freedom * math.pi)
    return constant - (freedom / 2 + half) * np.log1p(np.sum(noise**2, axis=1) / freedom)


def _proposal(x: np.ndarray, gradients: np.ndarray) -> Gaussian:
    """The Gaussian nearest in Fisher divergence, which is exact for Gaussian draws however few.

    Its covariance is the geometric mean of that of the draws and the inverse of the gradients'.
    """
    spread, steepness = x.std(axis=0), gradients.std(axis=0)
    scale = np.sqrt(spread / np.maximum(steepness, 0.5 / spread))
    if not 0 < len(scale) <= min(_MOST_DENSE, len(x) // 2):
        return Gaussian(x.mean(axis=0), scale)

    def root(rows: np.ndarray) -> np.ndarray:
        centred = (rows - rows.mean(axis=0)) / math.sqrt(len(rows))
        return np.asarray(np.linalg.qr(centred, mode="r"))

    # Square roots throughout, since covariances can be too ill-conditioned to hold.
    wide = root(x / scale)
    _, stiffness, turn = np.linalg.svd(root(gradients * scale) @ wide.T)
    shape = wide.T @ turn.T / np.sqrt(np.maximum(stiffness, 0.5))
    return Gaussian(x.mean(axis=0), scale[:, None] * shape)


def _log_frequency(z: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The log probability of each row of `z`, if each entry is drawn from its column of `seen`."""
    total = np.zeros(len(z))
    for column, known in zip(z.T, np.sort(seen.T), strict=True):
        count = np.searchsorted(known, column, "right") - np.searchsorted(known, column, "left")
        total += np.log(count / len(known))
    return total


def _solve(own: np.ndarray, proposed: np.ndarray) -> tuple[float, float]:
    """From the log of density over proposal, at (chain, draw) draws and at as many proposals."""
    log_z = float(np.median(own[np.isfinite(own)])) if np.isfinite(own).any() else 0.0
    # Sticky chains count for less than independent proposals.
    worth = np.log(np.clip(np.nan_to_num(ess_bulk(own[..., None])[0] / own.size, nan=1), 1e-3, 1))
    for _ in range(1000):
        inward = 1 / (np.exp(worth) + np.exp(log_z - proposed))
        outward = 1 / (1 + np.exp(worth + own - log_z))
        change = float(np.log(inward.mean() / outward.mean()))
        log_z += change
        if not abs(change) > 1e-12:
            break
    from_chains = np.nan_to_num(mcse_mean(outward[..., None])[0]) / outward.mean()
    from_proposals = inward.std() / math.sqrt(inward.size) / inward.mean()
    return log_z, math.hypot(from_chains, from_proposals)
