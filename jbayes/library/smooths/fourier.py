"""A Gaussian process on a box as a sum of waves, whose variances are its spectrum.

It is the Hilbert-space basis of Solin and Särkkä (2020), but with cosines as well as sines, so that
it is stationary and does not vanish at an edge. Low frequencies are spaced by ratio, so a long
length costs few more waves. The waves are held as B-splines, so a row costs the same however many
there are.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from jbayes.library import xp
from jbayes.library.smooths.bsplines import DEGREE, BSplines, Grid
from jbayes.library.smooths.kernels import Kernel
from jbayes.library.xp import Array

_CELLS_A_WAVE = 4
"""Of the shortest wave. B-splines then miss 1% of it, and 0.04% of one that is twice as long."""
_LEAST_CELLS = 8
"""Even a nearly straight function has a bend that fewer would miss."""
_MARGIN = 1.2
"""In reaches of the kernel. One would do if the margin were the same at every frequency."""
LEAST_VARIANCE = 1e-14
"""Of a wave. It keeps each coefficient's scale above 0 and above rounding, at any length."""
_LAGS = np.r_[0, np.geomspace(1e-5, 0.01, 60), np.linspace(0.01, 1, 200)]
"""The shares of the box at which two covariances are compared."""


@dataclass(frozen=True, eq=False)
class Waves:
    """Products of a wave in each input: a cosine for a frequency from 0, and else a sine.

    The first is the constant 1.
    """

    kernel: Kernel
    width: np.ndarray
    """The sides of the box."""
    frequencies: np.ndarray
    log_steps: np.ndarray
    """The log volume of the frequencies for which each stands."""

    def __len__(self) -> int:
        return len(self.frequencies)

    def variances(self, length: Array) -> Array:
        """Of each wave's coefficient. They add up to 1, even at a length that is not served."""
        if self.kernel.period is None:
            logs = self.kernel.log_spectrum(self.frequencies, length[..., None, :])
            return xp.softmax(logs + self.log_steps, axis=-1) + LEAST_VARIANCE
        squares, cosines = self.transform
        return self.kernel.correlation(squares, length[..., None, :]) @ cosines + LEAST_VARIANCE

    @functools.cached_property
    def transform(self) -> tuple[np.ndarray, np.ndarray]:
        """A periodic kernel's spectrum is its discrete Fourier transform: the points and matrix."""
        turns = np.round(self.frequencies * self.width / (2 * np.pi))
        points = turns / (2 * turns.max(axis=0) + 1) * self.width
        return self.kernel.squares(points), np.cos(points @ self.frequencies.T) / len(self)

    def error(self, lengths: np.ndarray) -> np.ndarray:
        """At each length, the most that its correlation is off, along the sides or the diagonal."""
        directions = np.unique(np.vstack([np.diag(self.width), self.width]), axis=0)
        lags = np.concatenate(_LAGS[:, None, None] * directions)
        found = self.variances(lengths) @ np.cos(self.frequencies @ lags.T)
        true = self.kernel.correlation(self.kernel.squares(lags), lengths[..., None, :])
        return np.max(abs(found - true), axis=-1)

    def tabulated(self, low: np.ndarray) -> tuple[Grid, np.ndarray]:
        """B-splines on the box that starts at `low`, and each wave's coefficients in them."""
        sides, matrix = [], np.ones((1, len(self)))
        for start, width, own in zip(low, self.width, self.frequencies.T, strict=True):
            pairs = math.ceil(_CELLS_A_WAVE / 2 * own.max() * width / (2 * np.pi) - 1e-9)
            cells = max(2 * pairs, _LEAST_CELLS)
            sides.append(BSplines.even(start, width, cells, self.kernel.period is not None))
            centres = sides[-1].knots[2:-2, None] - width / 2
            waves = np.cos(centres * own + np.pi / 2 * (own < 0)) * np.where(own, math.sqrt(2), 1)
            # B-splines damp a wave by their own Fourier transform.
            waves /= np.sinc(own * width / cells / (2 * np.pi)) ** (DEGREE + 1)
            matrix = (matrix[:, None] * waves).reshape(-1, len(self))
        return Grid(tuple(sides)), matrix


def waves_for(
    kernel: Kernel, width: np.ndarray, lengths: np.ndarray, tolerance: float, most: int
) -> Waves | None:
    """Waves whose correlation is off by about `tolerance`, unless that takes more than `most`.

    `lengths` has the shortest to be served in its first row, and the longest in its last.
    """
    inputs, periodic = len(width), kernel.period is not None
    tops = kernel.cutoff(tolerance, inputs) / lengths[0]
    if periodic:
        counts = np.ceil(tops) + 2
    else:
        # The trapezoid rule in log frequency needs about so many points for each factor of e.
        density, margin = -math.log(tolerance) / 5, _MARGIN * kernel.reach(tolerance)
        counts = np.ceil(_count(tops, width, margin * lengths[-1], density))
    # A ball fills more than this share of its cube, in the few inputs that have a basis at all.
    if np.prod(2 * counts) / inputs > most:
        return None
    sides = [
        _harmonics(counts[i], width[i])
        if periodic
        else _graded(counts[i], width[i], margin * lengths[-1, i], density)
        for i in range(inputs)
    ]
    picks = np.indices([side.shape[1] for side in sides]).reshape(inputs, -1)
    frequencies, steps = np.stack([side[:, at] for side, at in zip(sides, picks, strict=True)], -1)
    inside = periodic | (
        np.sum((np.maximum(abs(frequencies) - steps / 2, 0) / tops) ** 2, axis=-1) < 1
    )
    found = Waves(kernel, width, frequencies[inside], np.log(steps[inside]).sum(axis=-1))
    return found if len(found) <= most else None


def _count(frequency: Array, width: Array, margin: Array, density: float) -> Array:
    """How many frequencies lie between 0 and this one.

    Near 0 they are those of a circle that is longer than the box by the margin. Only shorter
    lengths have variance at higher ones, and those need less margin.
    """
    turns = frequency / (2 * np.pi)
    return turns * width + density * np.arcsinh(turns * margin / density)


def _graded(count: float, width: float, margin: float, density: float) -> np.ndarray:
    """0 and so many frequencies of each sign, and the steps between them."""
    wanted, turns = np.arange(count + 1), np.zeros(int(count) + 1)
    while True:
        # Newton's method, which rises to the root of a concave function from below.
        slope = width + margin / np.hypot(1, turns * margin / density)
        short = wanted - _count(2 * np.pi * turns, width, margin, density)
        if np.all(short <= 1e-13 * wanted):
            return 2 * np.pi * np.array([np.r_[turns, -turns[1:]], 1 / np.r_[slope, slope[1:]]])
        turns = turns + short / slope


def _harmonics(count: float, period: float) -> np.ndarray:
    turns = np.r_[: count + 1, -count:0]
    return 2 * np.pi / period * np.array([turns, np.ones(len(turns))])
