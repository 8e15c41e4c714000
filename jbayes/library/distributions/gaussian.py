"""Vectors that are jointly Normal."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import scipy

from jbayes.library import linalg, xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.distributions.free import into_zero_sum, out_of_zero_sum
from jbayes.library.gather import gathered
from jbayes.library.numerics import (
    LOG_ROOT_2PI,
    either,
    masked,
    select,
    tolerance,
    trailing,
)
from jbayes.library.xp import Array, traced

_COMMON_ENTRIES, _MOST_PATTERNS = 1000, 4
"""Rows with one pattern of gaps get a factor of their own if they have so many entries. Each
such pattern adds to the compile, so they are few."""
_MOST_PROJECTED = 8
"""Gaps in a row. The compile grows as their square."""

SD = Param("sd", core="n", keyword_only=True, optional=True, domain=POSITIVE)
"""With `corr`. The front end joins the two into `cov` or `chol`, so no instance is given them."""


class MvNormal(Distribution):
    """Mean `mu` and covariance `cov`, its lower Cholesky factor `chol`, or `sd` and `corr`."""

    params: ClassVar[tuple[Param, ...]] = (
        Param("mu", core="n"),
        Param("cov", ("chol", "corr"), "nn", keyword_only=True),
        SD,
    )
    gaussian = True
    event_rank = 1
    coordinates = "real"
    matrix_scale = True
    _matrix = "cov"
    """The spelling that errors use."""

    def _prepare(self) -> None:
        if self.cov is None:
            above = ~np.tri(self.size, dtype=bool)
            wrong = select(
                np.eye(self.size, dtype=bool), self.chol <= 0, above & (abs(self.chol) > 0)
            )
            broken = xp.any(wrong, axis=(-2, -1))
            self._require("`chol` must be lower triangular, with a positive diagonal", broken)
            self.chol: Array = masked(trailing(broken, 2), self.chol, np.eye(self.size))
            return
        self.chol, broken = linalg.factor(self.cov)
        if not traced(self.cov):
            unknown = np.isnan(self.cov).any(axis=(-2, -1))
            self.chol, broken = masked(trailing(unknown, 2), self.chol, np.nan), broken & ~unknown
        self._require(f"`{self._matrix}` must be symmetric and positive definite", broken)

    def location_scale(self) -> tuple[Array, Array]:
        return self.mu, self.chol

    def _excluded(self, x: Array) -> Array:
        return np.False_

    def _logpdf(self, x: Array) -> Array:
        return self._centred(self.chol, linalg.solve_lower(self.chol, x - self.mu), self.size)

    def _centred(self, lower: Array, white: Array, count: Array) -> Array:
        volume = xp.sum(xp.log(linalg.diagonal(lower)), axis=-1)
        return self._spherical(xp.sum(xp.square(white), axis=-1), count) - volume

    def _spherical(self, squares: Array, count: Array) -> Array:
        """The log density of `count` whitened entries, whose squares have this sum."""
        return -0.5 * squares - count * LOG_ROOT_2PI

    def _mean(self) -> Array:
        return self.mu

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.mu + linalg.multiply(self.chol, rng.standard_normal(shape))

    def _covariance(self) -> Array:
        return self.chol @ xp.swapaxes(self.chol, -1, -2) if self.cov is None else self.cov

    def _known_factor(self, known: np.ndarray) -> Array:
        """The factor of a covariance in which the other entries are independent and standard."""
        pairs = known[..., None] & known[..., None, :]
        return linalg.factor(select(pairs, self._covariance(), np.eye(self.size)))[0]

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        residual = select(known, x - self.mu, 0.0)
        rows = known.size // self.size
        if rows == 1 or rows not in known.shape[:-1]:
            return self._of_rows(residual, known)
        # Rows that share their covariance and a common pattern of gaps share a factor too.
        axis, parts = known.shape.index(rows) - known.ndim, []
        shared = np.shape(self.chol)[:axis][-1:] in ((), (1,))
        shared &= self._same_shape(axis)
        if not shared or len(groups := _groups(known.reshape(rows, -1))) == 1:
            return self._of_rows(residual, known)
        for group in groups:
            flags = np.take(known, group, axis)
            parts.append(self._of_rows(gathered(residual, group, -1 - axis), flags))
        order = np.argsort(np.concatenate(groups))
        return gathered(xp.concatenate(parts, axis=axis + 1), order, -2 - axis)

    def _same_shape(self, axis: int) -> bool:
        """Whether `_spherical` is the same along this axis of the values."""
        return True

    def _of_rows(self, residual: Array, known: np.ndarray) -> Array:
        if (known == (first := known.reshape(-1, self.size)[0])).all():
            known = first
        if not _few_gaps(known):
            lower = self._known_factor(known)
            return self._centred(lower, linalg.solve_lower(lower, residual), known.sum(-1))
        white, volume = _projected(self.chol, residual, known)
        return self._centred(self.chol, white, known.sum(-1)) - volume

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        # Matheron's rule: a joint draw, moved by the regression on what it got wrong.
        draw = self._sample(rng, x.shape)
        wrong = np.where(known, x - draw, 0.0)
        if _few_gaps(known):
            return draw + linalg.multiply(self.chol, _projected(self.chol, wrong, known)[0])
        lower = self._known_factor(known)
        white = linalg.solve_lower(lower, wrong)
        return draw + linalg.multiply(self._covariance(), linalg.solve_transposed(lower, white))

    def given_others(self, x: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The log density of each entry given the other `known` ones.

        One inverse serves them all (Sundararajan and Keerthi 2001).
        """
        lower = self.chol if known.all() else self._known_factor(known)
        inverse, residual = np.empty(lower.shape), x - self.mu
        for draw in np.ndindex(lower.shape[:-2]):
            inverse[draw] = scipy.linalg.lapack.dtrtri(lower[draw].T)[0].T
        white = linalg.multiply(inverse, np.where(known, residual, 0.0))
        variance = 1 / np.einsum("...ij,...ij->...j", inverse, inverse)
        error = linalg.multiply(inverse.mT, white) * variance
        if not known.all():
            covariance = self._covariance()
            shared = inverse @ (covariance[..., ~known] * known[:, None])
            error[..., ~known] = residual[..., ~known] - linalg.multiply(shared.mT, white)
            variance[..., ~known] = linalg.diagonal(covariance)[..., ~known] - (shared**2).sum(-2)
        return -0.5 * (error**2 / variance + np.log(variance)) - LOG_ROOT_2PI


def _groups(known: np.ndarray) -> list[np.ndarray]:
    """Rows of (row, entry) flags: those of each common pattern of gaps, and then the others."""
    _, pattern, counts = np.unique(
        np.packbits(known, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    pattern = pattern.ravel()
    common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    common = common[counts[common] * known.shape[1] >= _COMMON_ENTRIES]
    masks = [*(pattern == each for each in common), ~np.isin(pattern, common)]
    return [np.flatnonzero(mask) for mask in masks if mask.any()]


def _few_gaps(known: np.ndarray) -> bool:
    """Whether `_projected` is cheaper than a factor for each row."""
    most = int((~known).sum(-1).max())
    return not most or (known.size > known.shape[-1] > linalg.UNROLLED and most <= _MOST_PROJECTED)


def _projected(lower: Array, residual: Array, known: np.ndarray) -> tuple[Array, Array]:
    """The whitened residuals with each gap at its conditional mean, and the log of the volume that
    the gaps span.

    To integrate a gap out is to project its direction away, here by Gram and Schmidt's method.
    """
    gaps, volume = np.cumsum(~known, axis=-1) * ~known, 0.0
    units = [(gaps == number).astype(float) for number in range(1, gaps.max() + 1)]
    white, *directions = (linalg.solve_lower(lower, each) for each in (residual, *units))
    for unit in units:
        own = directions.pop(0)
        square = xp.sum(xp.square(own), axis=-1) + ~unit.any(-1)
        white, *directions = (
            each - own * trailing(xp.sum(own * each, axis=-1) / square)
            for each in (white, *directions)
        )
        volume = volume + 0.5 * xp.log(square)
    return white, volume


class ZeroSumNormal(Distribution):
    """`Normal(0, sigma)` entries less their mean, so that they sum to 0.

    With `axes=2`, they do so along each of the last two axes.
    """

    params = (
        Param("sigma", domain=POSITIVE),
        Param("axes", kind="rank", keyword_only=True, optional=True),
    )
    event_rank = 1
    coordinates = "zero sum"
    singular = True

    def _prepare(self) -> None:
        self.event_rank = len(self.event_shape)
        self._own = tuple(range(-self.event_rank, 0))

    @property
    def event_shape(self) -> Shape:
        """The front end gives `axes` as their lengths."""
        return self.axes or (self.size,)

    def location_scale(self) -> tuple[Array, Array] | None:
        return (0.0, trailing(self.sigma, self.event_rank)) if all(self.free_shape()) else None

    def outside(self, x: Array) -> Array:
        allowed = tolerance(x) * xp.sum(abs(x), axis=self._own, keepdims=True)
        off = (abs(xp.sum(x, axis=axis, keepdims=True)) > allowed for axis in self._own)
        return either(*(xp.any(each, axis=self._own) for each in off)) | super().outside(x)

    def support(self) -> str:
        return "numbers that sum to 0" + " along each axis" * (self.event_rank > 1)

    def _spherical(self, squares: Array, count: Array) -> Array:
        return -0.5 * squares / xp.square(self.sigma) - count * (xp.log(self.sigma) + LOG_ROOT_2PI)

    def _logpdf(self, x: Array) -> Array:
        return self._spherical(xp.sum(xp.square(x), axis=self._own), math.prod(self.free_shape()))

    def free_shape(self) -> Shape:
        return tuple(size - 1 for size in self.event_shape)

    def _along_each(self, change: Callable[[Array], Array], x: Array) -> Array:
        """Applies a function of the last axis along each of the event's."""
        for axis in self._own[:-1]:
            x = xp.swapaxes(change(xp.swapaxes(x, axis, -1)), axis, -1)
        return change(x)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return self._along_each(into_zero_sum, u), self._logpdf(u), np.zeros(())

    def to_free(self, x: Array) -> Array:
        return self._along_each(out_of_zero_sum, x)

    def _mean(self) -> Array:
        return 0.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        z = self._along_each(lambda z: z - z.mean(-1, keepdims=True), rng.standard_normal(shape))
        return trailing(self.sigma, self.event_rank) * z

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        if self.event_rank > 1:
            raise self._partly_missing()
        seen, rest = select(known, x, 0.0), np.maximum((~known).sum(-1), 1)
        squares = xp.sum(xp.square(seen), axis=-1) + xp.square(xp.sum(seen, axis=-1)) / rest
        part = self._spherical(squares, known.sum(-1)) - 0.5 * np.log(rest / self.size)
        return select(known.all(-1), self.logpdf(x), part)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        if self.event_rank > 1:
            raise self._partly_missing()
        draw = np.where(known, x, trailing(self.sigma) * rng.standard_normal(x.shape))
        return draw - draw.sum(-1, keepdims=True) / np.maximum((~known).sum(-1, keepdims=True), 1)
