"""Coordinates for group effects in which a Gaussian fits, judged from a mean-field fit."""

from __future__ import annotations

import numpy as np

from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian
from jbayes.inference.centring import cuts, from_centred


def recentred(
    density: BatchedDensity, q: Gaussian, rng: np.random.Generator
) -> tuple[np.ndarray, Gaussian]:
    """Pseudo-observations that stand for each effect's data, and about `q` in their coordinates.

    A mean-field fit has each effect's precision given all else. What the prior does not explain of
    that precision, and of the effect's mean, is the data's.
    """
    target, free = density.target, density.target.recentrable & ~density.target.circular
    noise = rng.standard_normal((16, target.size))
    x = q.place(np.vstack([noise, -noise]) / np.sqrt(np.mean(noise**2, axis=0)))
    u, loc, log_scale = centred = target.to_centred(x, x[:, :0], density.centring)
    prior = np.exp(-2 * log_scale)

    def stretch(centring: np.ndarray) -> np.ndarray:
        """The square of du/dx."""
        weights, precision, _ = centring.reshape(3, -1)
        return (prior + precision) ** (weights - 1)

    before = stretch(density.centring)
    precision = np.maximum(q.root**-2 - np.mean(before * prior, axis=0), 0) / before.mean(axis=0)
    root = np.sqrt(before)
    tilt = np.mean(
        root * (prior * (u - loc) + precision * (u - u.mean(axis=0))), axis=0
    ) / root.mean(axis=0)
    # A faint observation far away would only be a slope, and a steep one at large scales.
    anchor = u.mean(axis=0) + np.clip(tilt / np.sqrt(precision), -4, 4) / np.sqrt(precision)
    known = free & np.isfinite(anchor) & np.isfinite(precision)
    centring = np.concatenate([1.0 * ~free, np.where(known, [precision, anchor], 0).ravel()])
    centring[: target.size][target.circular] = cuts(target, u)
    moved = from_centred(target, centred, centring)
    mean = np.where(target.recentrable, moved.mean(axis=0), q.mean)
    return centring, Gaussian(mean, np.select([free, target.circular], [1, moved.std(0)], q.root))
