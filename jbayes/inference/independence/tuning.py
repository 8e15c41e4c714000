"""Finds a proposal that covers the posterior, or shows that there is none to be had.

It starts from the Normal at the mode. Each round then tries it on fresh points, half of them far
out, and either passes it or fits another to all the points so far.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jbayes.inference import modes
from jbayes.inference.independence import newton
from jbayes.inference.independence.density import CHEAP, Density
from jbayes.inference.independence.proposal import Proposal
from jbayes.statistics.pareto import log_mean_exp

# The climbs.
_STARTS = 4
"""As many as NUTS has chains by default."""
_CLIMBING, _USUAL_ITERATIONS = 4000, 12
"""The evaluations that the climbs of a costly model may take, and the iterations of one climb."""
_NEGLIGIBLE_MASS = 20
"""A peak whose log mass is this far below the best one's does not matter."""
_LEAST_SHARE = 0.05
"""Of the first points, for a lesser peak, whose mass the Normal may understate."""

# The rounds.
ROUNDS = 2, 8
"""The fewest and the most."""
_POINTS, _CHEAP_POINTS, _DEFENSIVE = 750, 2000, 0.5
"""Of one round, and the share of them that goes to the outskirts."""
_LEAST_EFFICIENCY, _HOPELESS, _HOPEFUL_ROUNDS = 0.5, 0.05, 3
"""Of importance weights. A proposal needs the first, and the second after so many rounds."""
_MOST_RATIO, _MOST_EXCESS = 8, 0.001
"""The posterior's density may pass the first times the proposal's by only this much mass."""
_FAR = 4.0 ** np.arange(1.5, 10)
"""In standard deviations: the distances at which a proposal that has passed is tried once more."""

# The fits.
_EFFECTIVE_A_PARAMETER, _MOST_COMPONENTS = 2, 6
"""The effective points that each parameter of a mixture needs, and its most components."""
_FITTED_POINTS = 1500
"""EM runs on a resample of this size."""


class Tuned(NamedTuple):
    """A proposal that has passed, with what its trial showed."""

    proposal: Proposal
    log_mass: float
    """The log of the density's integral."""
    acceptance: float
    starts: np.ndarray
    """A draw of the posterior for each chain."""


def tune(
    density: Density, rng: np.random.Generator, chains: int
) -> Generator[int, None, Tuned | None]:
    """Yields the number of the round at each pause, starting from 0 for the climbs."""
    proposal = yield from _laplace(density, rng)
    pool, count = _Pool(), _CHEAP_POINTS if density.cost < CHEAP else _POINTS
    for number in range(1, ROUNDS[1] + 1):
        if proposal is None:
            break
        exploring = replace(proposal, defensive=_DEFENSIVE)
        x, defensive = exploring.draw(rng, count)
        lp = yield from _evaluated(density, x, number)
        if np.isinf(lp[~defensive]).any():
            break  # The density has a wall, which NUTS reports.
        pool.add(exploring, x, lp)
        ratios = np.exp(pool.lp - pool.log_mass - proposal.log_density(pool.x))
        efficiency = 1 / (pool.weights @ ratios)
        covers = efficiency > _LEAST_EFFICIENCY and excess(ratios, pool.weights) < 1
        if covers and number >= ROUNDS[0]:
            if (yield from _excess_far_out(density, proposal, pool.log_mass, number)) > 1:
                break
            one, other = (ratios[pool.resample(rng, _FITTED_POINTS)] for _ in range(2))
            acceptance = np.mean(np.minimum(1 / one, 1 / rng.permutation(other)))
            starts = pool.x[rng.choice(len(pool.x), chains, p=pool.weights)]
            return Tuned(proposal, pool.log_mass, min(float(acceptance), 1), starts)
        if number >= _HOPEFUL_ROUNDS and not efficiency > _HOPELESS:
            break
        proposal = pool.best_fit(proposal, rng)
    return None


def excess(ratios: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mass that a proposal fails to cover, in units of the most that is allowed.

    `ratios` are of the posterior's density to the proposal's, at weighted draws of the posterior.
    """
    return float(np.average(_uncovered(ratios), weights=weights)) / _MOST_EXCESS


def _uncovered(ratios: np.ndarray) -> np.ndarray:
    return 1 - _MOST_RATIO / np.maximum(ratios, _MOST_RATIO)


def _excess_far_out(
    density: Density, proposal: Proposal, log_mass: float, number: int
) -> Generator[int, None, float]:
    """The `excess` on lines through the centre, far beyond the reach of random points.

    Where a likelihood levels off under a wide prior, a low plateau can hold much of the mass. Each
    coordinate moves alone on one line, and takes the others along on another.
    """
    centre, root = proposal.means[proposal.shares.argmax()], proposal.whole[1]
    together = root / np.linalg.norm(root, axis=1, keepdims=True)
    lines = np.vstack([proposal.normals, together]) @ root.T
    distances = np.r_[-_FAR, _FAR]
    x = np.vstack([centre, (centre + distances[:, None, None] * lines).reshape(-1, len(centre))])
    lp = yield from _evaluated(density, x, number)
    uncovered = _uncovered(np.exp(lp - log_mass - proposal.log_density(x)))[1:]
    # Each point stands for a stretch of its line, and the bulk for about a Normal's width.
    widths = np.abs(distances) * np.log(_FAR[1] / _FAR[0]) / np.sqrt(2 * np.pi)
    masses = widths @ (np.exp(lp[1:] - lp[0]) * uncovered).reshape(len(distances), -1)
    return float(np.nan_to_num(masses, nan=np.inf).max()) / _MOST_EXCESS


def _evaluated(density: Density, x: np.ndarray, number: int) -> Generator[int, None, np.ndarray]:
    """The log densities at rows of points, with pauses."""
    lp = np.empty(len(x))
    for start in range(0, len(x), density.stride):
        lp[start : start + density.stride] = density(x[start : start + density.stride])
        yield number
    return lp


def _laplace(density: Density, rng: np.random.Generator) -> Generator[int, None, Proposal | None]:
    """The Normal at each mode that has any weight, unless NUTS is to report that there are several.

    The two of priors that contradict the data are sampled together, each by its mass.
    """
    target = density.target

    def climb(x: np.ndarray, _: np.ndarray) -> Generator[int, None, list[modes.Peak]]:
        return newton.climb(density, x)

    if target.may_be_multimodal:
        scanner = target.scanner(rng, lambda x, _: density(x))
        starts = scanner.explore(*target.start(rng, modes.CANDIDATES))
        peaks = yield from modes.find_peaks(scanner, *starts, climb, at_once=2)
    else:
        afforded = _CLIMBING // (_USUAL_ITERATIONS * newton.evaluations(target.size))
        count = _STARTS if density.cost < CHEAP else int(np.clip(afforded, 1, _STARTS))
        # A coefficient of a column in large units is far better off at 0 than anywhere near it.
        x = np.vstack([target.start(rng, _STARTS)[0], np.zeros(target.size)])
        peaks = yield from newton.climb(density, x[np.argsort(-density(x))[:count]])
        peaks.sort(key=lambda peak: -peak.height)
    peaks = modes.by_mode(peaks, _NEGLIGIBLE_MASS, modes.SAME_MODE)[0]
    unsound = any(not peak.sound or target.on_spike(peak.x, peak.z) for peak in peaks)
    if unsound or (len(peaks) > 1 and target.may_hide_modes):
        return None
    shares = np.maximum([np.exp(peak.height - peaks[0].height) for peak in peaks], _LEAST_SHARE)
    means, roots = np.array([peak.x for peak in peaks]), np.array([peak.result for peak in peaks])
    return Proposal(shares / shares.sum(), means, roots)


class _Pool:
    """Every point so far, weighted as if drawn from all the proposals (Cornuet et al. 2012)."""

    def __init__(self) -> None:
        self._rounds: list[tuple[Proposal, np.ndarray, np.ndarray]] = []
        self._proposed = np.empty(0)
        """At each point, the log of the proposals' summed densities."""

    def add(self, proposal: Proposal, x: np.ndarray, lp: np.ndarray) -> None:
        """Every round must have as many points."""
        earlier = [each.log_density(x) for each, _, _ in self._rounds]
        before = np.append(self._proposed, np.logaddexp.reduce([0 * x[:, 0] - np.inf, *earlier]))
        self._rounds.append((proposal, x, lp))
        self.x, self.lp = (np.concatenate([each[i] for each in self._rounds]) for i in (1, 2))
        self._proposed = np.logaddexp(before, proposal.log_density(self.x))
        log_weights = self.lp - self._proposed + np.log(len(self._rounds))
        self.log_mass = float(log_mean_exp(log_weights))
        self.weights = np.exp(log_weights - self.log_mass)
        self.weights /= self.weights.sum()

    def resample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """So many points' numbers, by systematic resampling."""
        marks = (rng.random() + np.arange(count)) / count
        return np.searchsorted(self.weights.cumsum(), marks).clip(max=len(self.x) - 1)

    def best_fit(self, proposal: Proposal, rng: np.random.Generator) -> Proposal:
        """The present proposal or a new one, by Akaike's criterion."""
        picks, copies = np.unique(self.resample(rng, _FITTED_POINTS), return_counts=True)
        effective = min(1 / np.sum(self.weights**2), _FITTED_POINTS)
        x, weights = self.x[picks], copies * effective / _FITTED_POINTS
        each = (proposal.size + 1) * (proposal.size + 2) // 2
        most = min(int(effective / (_EFFECTIVE_A_PARAMETER * each)), _MOST_COMPONENTS)
        fits = [
            proposal.refitted(x, weights, count) for count in sorted({1, most}) if 0 < count <= most
        ]
        scores = [weights @ fit.log_density(x) - each * len(fit.shares) for fit in fits]
        # The present one has seen the earlier points, unless it is the Normal at the mode.
        seen = (
            each * len(proposal.shares) * (1 - 1 / len(self._rounds)) * (len(proposal.shares) > 1)
        )
        return [proposal, *fits][np.argmax([weights @ proposal.log_density(x) - seen, *scores])]
