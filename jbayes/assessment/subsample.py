"""A criterion of very many points, from exact scores for a random sample of them.

It is the difference estimator of Magnusson, Andersen, Jonasson and Vehtari (2020): every point
gets a cheap approximate score, and the sample shows how far off those are. The approximation is a
regression on each point's log-likelihood at a few draws and at their mirror images. Such a pair
cancels the part of its noise that is linear in the parameters, which is nearly all of it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jbayes.graph import Random
from jbayes.posterior.block import Block
from jbayes.posterior.draws import Posterior
from jbayes.posterior.likelihood import Observations, Score
from jbayes.posterior.selection import thinned
from jbayes.posterior.unknowns import Unknowns
from jbayes.progress import stages, walk
from jbayes.snapshot import Draws

MOST_EXACT = 100_000
"""Points of one variable. So many take some five seconds at 4,000 draws."""
SAMPLED, INFLUENTIAL = 10_000, 2_000
"""The random points, which all fits of the same data share; and those whose log-likelihood varies
most, which are scored too, since a sample would miss the few that matter."""
_PAIRS = 32
"""Of draws, for the approximation. At a million points they cost as much as the sample."""
_COLLINEAR = 1e-7
"""A combination of the regression's terms that is this small may be no more than rounding."""


class Scores(NamedTuple):
    """A criterion's figures for some points."""

    figures: np.ndarray
    """(figure, point), the first of them the criterion."""
    exact: np.ndarray
    """Which points were scored. The others are approximated."""
    errors: np.ndarray
    """One for each random point. Their norm is the error of the criterion's sum, and the norm of
    two fits' differences is the error of the difference."""


def scores(posterior: Posterior, scored: Observations, score: Score, subsample: bool) -> Scores:
    """The figures of each point of a variable: exact ones, unless there are too many."""
    count = len(scored.flat)
    if count <= MOST_EXACT or not subsample:
        return Scores(scored.scores(posterior, score), np.ones(count, bool), np.empty(0))
    sample = np.random.default_rng(0).choice(count, SAMPLED, replace=False)
    draws = math.prod(posterior.shape)
    with stages([2 * _PAIRS * count, (SAMPLED + INFLUENTIAL) * draws]) as next_stage:
        terms = _predictors(posterior, scored)
        certain = ~np.isfinite(terms).all(1)
        terms[certain] = 0.0
        certain[np.argpartition(terms[:, -1], -INFLUENTIAL)[-INFLUENTIAL:]] = True
        usual = sample if certain[sample].all() else sample[~certain[sample]]
        terms = _orthonormal(terms, usual)
        # The regression must not reach beyond the points that it is fitted to.
        leverage = np.vecdot(terms, terms)
        certain |= leverage > leverage[usual].max()
        exact = certain.copy()
        exact[sample] = True
        next_stage()
        known = scored.scores(posterior, score, exact)
    figures = np.zeros((len(known), count))
    figures[:, exact] = known
    # With an intercept the sample's residuals sum to 0, so the correction is in the fit already.
    approximate = np.nan_to_num(figures[:, usual], posinf=0, neginf=0) @ terms[usual] @ terms.T
    residuals = np.where(certain, 0.0, figures[0] - approximate[0])[sample]
    errors = residuals * count / SAMPLED * math.sqrt(1 - SAMPLED / count)
    return Scores(np.where(exact, figures, approximate), exact, errors)


def _orthonormal(terms: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Combinations of the columns that are orthonormal in some rows."""
    terms = terms / np.maximum(np.abs(terms[rows]).max(0), 1e-100)
    _, lengths, turn = np.linalg.svd(terms[rows], full_matrices=False)
    return terms @ turn.T / np.maximum(lengths, _COLLINEAR * lengths[0])


def _predictors(posterior: Posterior, scored: Observations) -> np.ndarray:
    """For each point: 1, its mean log-likelihood, the odd part of that, and its variance."""
    few = thinned(posterior, _PAIRS)
    with np.errstate(all="ignore"):
        both = walk([few, _mirror_image(few, posterior)])
        own, mirrored = (scored.scores(each, _moments) for each in both)
        level, spread = (own + np.where(np.isfinite(mirrored).all(0), mirrored, own)) / 2
        return np.column_stack([np.ones(len(level)), level, own[0] - level, spread])


def _moments(values: np.ndarray) -> list[np.ndarray]:
    return [values.mean(axis=1), values.var(axis=1)]


def _mirror_image(few: Posterior, whole: Posterior) -> Posterior:
    """A few draws, reflected in the posterior's mean. The sampler's coordinates keep them valid."""
    draws = few.draws
    x = 2 * whole.draws.x.mean(axis=(0, 1)) - draws.x
    image = Posterior(few.compiled, Draws(x, draws.z, draws.centring), few.seed)
    image.unknowns = _Reflected(few, whole)
    return image


class _Reflected(Unknowns):
    """Reflects Gaussian variables by their values, since the sampler may not hold them."""

    def __init__(self, few: Posterior, whole: Posterior) -> None:
        super().__init__(few.compiled)
        self._few, self._whole = few, whole
        self._means: dict[Random, np.ndarray] = {}

    def __call__(self, random: Random, block: Block, places: Any = ...) -> np.ndarray:
        if not random.dist.traits.gaussian:
            return super().__call__(random, block, places)
        few, whole = self._few, self._whole
        if random not in self._means:
            total = sum(whole.unknowns(random, b).sum(0) for b in whole.blocks([], random.size))
            self._means[random] = np.asarray(total) / math.prod(whole.shape)
        own = few.unknowns(random, few.block(block.chain, block.draws), places)
        return 2 * self._means[random][places] - own
