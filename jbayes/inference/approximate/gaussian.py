"""A Gaussian as a mean and a root of its covariance, and one shaped by a density's curvature."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from jbayes.inference.approximate.density import BatchedDensity, ValueAndGrad

_STEP = 1e-4
"""Of finite differences, in standard deviations."""
_FLATTEST = 1e-8
"""Finite differences cannot tell a curvature below this share of the expected one from none."""
_WIDEST = 1e7
"""In units of a position's own size. It keeps rounding errors from steering along a level ridge."""
_HESSIAN_BUDGET, _HESSIAN_SIZES = 2e8, (24, 200)
"""Array entries for one Hessian, and the sizes below which it is always, and above never, taken."""
_PASSES = 4
"""Of measuring the curvature. Each corrects a scale by up to `_FLATTEST ** -0.5`."""
_PROBES = 8
"""Random directions, which give the norms of the Hessian's rows well enough to precondition."""


@dataclass(frozen=True)
class Gaussian:
    """The law of `mean + root @ noise`. A vector as `root` stands for a diagonal matrix."""

    mean: np.ndarray
    root: np.ndarray

    @property
    def dense(self) -> bool:
        return self.root.ndim == 2

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1) if self.dense else self.root

    def stretch(self, y: np.ndarray) -> np.ndarray:
        """Rows in whitened coordinates, as offsets from the mean."""
        return y @ self.root.T if self.dense else y * self.root

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Rows of gradients, in whitened coordinates."""
        return gradients @ self.root if self.dense else gradients * self.root

    def place(self, y: np.ndarray) -> np.ndarray:
        return self.mean + self.stretch(y)

    def log_volume(self) -> float:
        """The log determinant of `root`."""
        return float(np.linalg.slogdet(self.root)[1] if self.dense else np.log(self.root).sum())

    def as_dense(self) -> Gaussian:
        return self if self.dense else replace(self, root=np.diag(self.root))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.place(rng.standard_normal((count, self.mean.size)))

    def draw_with_density(
        self, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal((count, self.mean.size))
        return self.place(noise), standard_log_density(noise) - self.log_volume()


def standard_log_density(noise: np.ndarray) -> np.ndarray:
    return -0.5 * (np.sum(noise**2, axis=-1) + noise.shape[-1] * math.log(2 * math.pi))


def dense_is_cheap(density: BatchedDensity) -> bool:
    """Whether a whole Hessian costs no more than a few steps of an optimiser."""
    return density.target.size <= density.afford(_HESSIAN_BUDGET, *_HESSIAN_SIZES)


def curved(density: ValueAndGrad, frame: Gaussian) -> Gaussian:
    """The Gaussian at `frame`'s mean under which the density's curvature is about 1 in size.

    This is the preconditioner that makes the scales of the data irrelevant. `frame` is a first
    guess, and may be wrong by many orders of magnitude. The result is dense if `frame` is.
    """
    for _ in range(_PASSES):
        frame, sure = (_by_hessian if frame.dense else _by_probes)(density, frame)
        frame = _narrowed(frame)
        if sure:
            break
    return frame


def _narrowed(frame: Gaussian) -> Gaussian:
    """`frame` with each very wide direction as an axis of its own, and none past `_WIDEST`."""
    unit = 1 + np.abs(frame.mean)
    if not frame.dense:
        return replace(frame, root=np.minimum(frame.root, _WIDEST * unit))
    if not 100 < np.max(frame.sd / unit) < np.inf:
        return frame
    _, widths, turn = np.linalg.svd(frame.root / unit[:, None])
    return replace(frame, root=frame.root @ turn.T / np.maximum(widths / _WIDEST, 1))


def hessian_products(density: ValueAndGrad, frame: Gaussian, directions: np.ndarray) -> np.ndarray:
    """Minus the Hessian times each direction, all whitened. NaN where the density ends."""
    offsets = _STEP * frame.stretch(directions)
    values, gradients = density(frame.mean + np.concatenate([-offsets, offsets]))
    gradients[np.isinf(values)] = np.nan
    behind, ahead = np.split(gradients, 2)
    return frame.pull(behind - ahead) / (2 * _STEP)


def _by_hessian(density: ValueAndGrad, frame: Gaussian) -> tuple[Gaussian, bool]:
    hessian = hessian_products(density, frame, np.eye(frame.mean.size))
    ended = ~np.isfinite(hessian).all(axis=1)
    hessian[ended], hessian[:, ended] = 0.0, 0.0
    hessian[ended, ended] = 100.0
    diagonal = np.abs(np.diag(hessian))
    # Equilibrating first keeps the small eigenvalues from drowning in the large ones' rounding.
    scale = np.maximum(diagonal, _FLATTEST) ** -0.5
    balanced = scale[:, None] * (hessian + hessian.T) / 2 * scale
    np.fill_diagonal(balanced, np.where(np.diag(hessian) < 0, -1.0, 1.0))
    values, vectors = np.linalg.eigh(balanced)
    root = (frame.root * scale) @ vectors / np.sqrt(np.maximum(np.abs(values), _FLATTEST))
    sure = min(np.abs(values).min(), diagonal.min(), 1 / diagonal.max()) > _FLATTEST
    return replace(frame, root=root), bool(sure)


def _by_probes(density: ValueAndGrad, frame: Gaussian) -> tuple[Gaussian, bool]:
    """One pass of equilibration: random signs estimate the length of each row of the Hessian."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, frame.mean.size))
    rows = np.nan_to_num(
        hessian_products(density, frame, signs), nan=10.0, posinf=1e100, neginf=1e100
    )
    lengths = np.maximum(np.sqrt(np.mean(rows**2, axis=0)), _FLATTEST)
    root = frame.root / np.sqrt(lengths)
    return replace(frame, root=root), bool(np.abs(np.log(root / frame.root)).max() < 1)
