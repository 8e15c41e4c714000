"""Learns coordinates in which a hierarchical model has no funnel.

An effect is best non-centred while its group's scale is below what the data resolve, and centred
above it, and one posterior often spans both. So each entry gets a Normal pseudo-observation that
stands for its data, and is standardised by the mean and sd that the prior and that observation give
together. At no precision this is non-centring, and at infinite precision it is centring.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit, logit

from jbayes.target import Target

_ROUNDS = 5


def in_full(target: Target, centring: np.ndarray) -> np.ndarray:
    """A centring with room for pseudo-observations, if the target has any use for them."""
    return (
        np.pad(centring, (0, 3 * target.size - len(centring)))
        if target.recentrable.any()
        else centring
    )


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
    # A faint observation far away would only be a slope, and a steep one at large scales.
    reach = 4 / np.sqrt(precision)
    anchor = middle + np.clip(tilt / precision, -reach, reach)
    known = np.isfinite(anchor) & np.isfinite(precision) & (precision > 0)
    return np.where(known, precision, 0), np.where(known, anchor, 0)


def improved(target: Target, centred: tuple[np.ndarray, ...], centring: np.ndarray) -> np.ndarray:
    """The centring that suits draws, as `Target.to_centred` gives them."""
    free = np.flatnonzero(target.recentrable & ~target.circular)
    draws = centred[0].size // target.size
    every = -(-draws // max(200, 40_000 // max(len(free), 1)))
    weights, precision, anchor = blocks = centring.reshape(3, -1).copy()
    weights[target.circular] = cuts(target, centred[0])
    weights[free] = 0
    precision[free], anchor[free] = learn(*(a.reshape(draws, -1)[::every, free] for a in centred))
    return blocks.ravel()


def cuts(target: Target, u: np.ndarray) -> np.ndarray:
    """The weights that cut each circle open opposite the mean direction of these draws."""
    shares = expit(u.reshape(-1, target.size)[:, target.circular])
    return 1 + np.angle(-np.exp(2j * np.pi * shares).sum(0)) / (2 * np.pi)


def from_centred(
    target: Target, centred: tuple[np.ndarray, ...], centring: np.ndarray
) -> np.ndarray:
    """The positions under `centring` of points as `Target.to_centred` gives them."""
    u, loc, log_scale = centred
    weights, precision, anchor = centring.reshape(3, -1)
    ratio = precision * np.exp(2 * log_scale)
    loc = (loc + ratio * anchor) / (1 + ratio)
    x = weights * loc + (u - loc) * np.exp((weights - 1) * (log_scale - 0.5 * np.log1p(ratio)))
    circular = target.circular
    x[..., circular] = logit((expit(u[..., circular]) + 1 - weights[circular]) % 1)
    return np.where(target.recentrable, x, u)


def _mean_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("dm,dm->m", a, b) / len(a)
