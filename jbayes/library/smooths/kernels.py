"""The stationary kernels of a Gaussian process: Matérn's, and their limit `expquad`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.xp import Array

SMOOTHNESS = {
    "expquad": math.inf,
    "matern52": 2.5,
    "matern32": 1.5,
    "exponential": 0.5,
    "periodic": math.inf,
}
"""Matérn's ν for each name. `periodic` is `expquad` with a period."""
_NEARLY_0 = 1e-36
"""Added to a squared distance, so that its root has a finite slope."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A correlation as a function of distance. Inputs and lengths lie along the last axis."""

    smoothness: float
    period: np.ndarray | None = None
    """With one, each input is a point on a circle of radius 1, and distances are chords."""

    def wrapped(self, points: np.ndarray) -> np.ndarray:
        """The points, within one period if there is one."""
        return points if self.period is None else points % self.period

    def squares(self, differences: np.ndarray) -> np.ndarray:
        """The squared distance along each input."""
        if self.period is None:
            return differences**2
        return (2 * np.sin(np.pi * differences / self.period)) ** 2

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The `squares` from each point of `a` to each of `b`."""
        return self.squares(a[:, None] - b)

    def correlation(self, squares: np.ndarray, length: Array) -> Array:
        """At these `squares`, against which the lengths broadcast."""
        inputs = range(squares.shape[-1])
        scaled = sum(squares[..., i] * length[..., i] ** -2.0 for i in inputs)
        if self.smoothness == math.inf:
            return xp.exp(-0.5 * scaled)
        r = xp.sqrt(2 * self.smoothness * scaled + _NEARLY_0)
        factor = 1 if self.smoothness < 1 else 1 + r if self.smoothness < 2 else 1 + r + r * r / 3
        return factor * xp.exp(-r)

    def log_spectrum(self, frequencies: np.ndarray, length: Array) -> Array:
        """The log spectral density on a line or a plane, up to a constant."""
        scaled = xp.sum(xp.square(frequencies * length), axis=-1)
        if self.smoothness == math.inf:
            return -0.5 * scaled
        power = self.smoothness + frequencies.shape[-1] / 2
        return -power * xp.log1p(scaled / (2 * self.smoothness))

    def cutoff(self, share: float, inputs: int) -> float:
        """At length 1, the frequency above which this share of the variance lies."""
        if self.smoothness == math.inf:
            return math.sqrt(scipy.special.chdtri(inputs, share))
        # The spectrum is a Student t distribution, so its squared radius is an F distribution.
        return math.sqrt(inputs * scipy.special.fdtri(inputs, 2 * self.smoothness, 1 - share))

    def reach(self, level: float) -> float:
        """At length 1, the distance at which the correlation has fallen to this level."""
        distances = np.arange(0, 50, 0.125)
        return distances[np.argmax(self.correlation(distances[:, None] ** 2, np.ones(1)) < level)]
