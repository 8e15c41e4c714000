"""Learns coordinates in which a hierarchical model has no funnel.

An effect is best non-centred while its group's scale is below what the data resolve, and centred
above it, and one posterior often spans both. So each entry gets a Normal pseudo-observation that
stands for its data, and is standardised by the mean and sd that the prior and that observation give
together. At no precision this is non-centring, and at infinite precision it is centring.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from jbayes.target import Centred, Centring, Target

ANCHOR_REACH = 4
"""In its own sds: how far a pseudo-observation may lie from the draws. A faint one far away would
only be a slope, and a steep one at large scales."""
_ROUNDS = 5
"""Of Newton's method for the precision, which need only be roughly right."""
_LEAST_DRAWS, _MOST_VALUES = 200, 40_000
"""Draws are thinned to about the first, or as far as the second allows of draws times effects."""


def in_full(target: Target, centring: np.ndarray) -> np.ndarray:
    """A centring with room for pseudo-observations, if the target has any use for them."""
    return np.pad(centring, (0, Centring.length(target.recentrable) - len(centring)))


def learn(u: np.ndarray, loc: np.ndarray, log_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's precision and value, by maximum likelihood from (draw, entry) arrays."""
    middle = u.mean(0)
    spread, prior = u.var(0), np.exp(-2 * log_scale)
    leaning = prior * (loc - middle)
    precision = np.zeros(len(middle))
    for _ in range(_ROUNDS):
        # The likelihood is highest where the model's mean and variance are those of the draws.
        variance = 1 / (prior + precision)
        mean_variance = variance.mean(0)
        tilt = -_mean_product(leaning, variance) / mean_variance
        mean = (leaning + tilt) * variance
        modelled = mean_variance + _mean_product(mean, mean)
        slope = _mean_product(variance, variance + 2 * mean * mean)
        precision = np.maximum(0, precision + modelled * (modelled / spread - 1) / slope)
    variance = 1 / (prior + precision)
    tilt = -_mean_product(leaning, variance) / variance.mean(0)
    reach = ANCHOR_REACH / np.sqrt(precision)
    anchor = middle + np.clip(tilt / precision, -reach, reach)
    known = np.isfinite(anchor) & np.isfinite(precision) & (precision > 0)
    return np.where(known, precision, 0), np.where(known, anchor, 0)


def improved(target: Target, draws: Centred) -> np.ndarray:
    """The centring that suits these draws."""
    effects = np.flatnonzero(target.recentrable & ~target.circular)
    count = draws.u.size // target.size
    every = -(-count // max(_LEAST_DRAWS, _MOST_VALUES // max(len(effects), 1)))
    precision, anchor = np.zeros((2, target.size))
    thinned = (each.reshape(count, -1)[::every, effects] for each in draws)
    precision[effects], anchor[effects] = learn(*thinned)
    return with_observations(target, draws, precision, anchor)


def with_observations(
    target: Target, draws: Centred, precision: np.ndarray, anchor: np.ndarray
) -> np.ndarray:
    """The centring that standardises each effect, and cuts each circle opposite its draws' mean."""
    shares = expit(draws.u.reshape(-1, target.size)[:, target.circular])
    cut = np.zeros(target.size)
    cut[target.circular] = np.angle(-np.exp(2j * np.pi * shares).sum(0)) / (2 * np.pi)
    weights = np.where(target.recentrable & ~target.circular, 0.0, 1.0)
    return Centring.pack(weights, precision, anchor, cut)


def _mean_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("dm,dm->m", a, b) / len(a)
