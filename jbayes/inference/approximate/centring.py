"""Chooses the partial centring of group effects for a Gaussian fit, from a mean-field one."""

from __future__ import annotations

import numpy as np

from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian
from jbayes.inference.centring import ANCHOR_REACH, with_observations
from jbayes.target import Centring

_PAIRS = 16
"""Of antithetic draws. Only means are taken of them, and rough ones will do."""


def recentred(
    density: BatchedDensity, q: Gaussian, rng: np.random.Generator
) -> tuple[np.ndarray, Gaussian]:
    """A centring with a pseudo-observation for each effect, and `q` roughly mapped to it.

    A mean-field fit has each effect's precision given all else. What the prior does not explain of
    that precision, and of the effect's mean, is the data's.
    """
    target, effects = density.target, density.target.recentrable & ~density.target.circular
    noise = rng.standard_normal((_PAIRS, target.size))
    x = q.place(np.vstack([noise, -noise]) / np.sqrt(np.mean(noise**2, axis=0)))
    u, loc, log_scale = centred = target.to_centred(x, x[:, :0], density.centring)
    prior = np.exp(-2 * log_scale)
    old = Centring(density.centring, target.size)
    before = (prior + old.precision) ** (old.weights - 1)  # The square of du/dx.
    precision = np.maximum(q.root**-2 - np.mean(before * prior, axis=0), 0) / before.mean(axis=0)
    root = np.sqrt(before)
    tilt = np.mean(
        root * (prior * (u - loc) + precision * (u - u.mean(axis=0))), axis=0
    ) / root.mean(axis=0)
    offset = np.clip(tilt / np.sqrt(precision), -ANCHOR_REACH, ANCHOR_REACH) / np.sqrt(precision)
    anchor = u.mean(axis=0) + offset
    known = effects & np.isfinite(anchor) & np.isfinite(precision)
    centring = with_observations(target, centred, *np.where(known, [precision, anchor], 0))
    moved = target.from_centred(centred, centring)
    mean = np.where(target.recentrable, moved.mean(axis=0), q.mean)
    return centring, Gaussian(
        mean, np.select([effects, target.circular], [1, moved.std(0)], q.root)
    )
