"""The multivariate Student's t: a multivariate Normal over one random scale."""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Param, Shape
from jbayes.library.distributions.gaussian import SD, MvNormal
from jbayes.library.distributions.real import NU
from jbayes.library.numerics import log_gamma_draws, log_rising, select, trailing
from jbayes.library.xp import Array


class MvStudentT(MvNormal):
    """Student's t with `nu` degrees of freedom, location `mu` and the matrix `scale`.

    Every spelling gives that matrix, as for `MvNormal`. The covariance is `nu / (nu - 2)` times it.
    """

    params = (
        NU,
        Param("mu", core="n"),
        Param("scale", ("Sigma", "cov", "chol", "corr"), "nn", keyword_only=True),
        SD,
    )
    gaussian = False
    heavy_tailed = True

    def _prepare(self) -> None:
        given = (name for name in ("scale", "Sigma") if name in self.arguments)
        self._matrix = next(given, "cov")
        self.cov: Array = getattr(self, self._matrix)
        super()._prepare()

    def _spherical(self, squares: Array, count: Array) -> Array:
        constant = log_rising(0.5 * self.nu, 0.5 * count) - 0.5 * count * xp.log(math.pi * self.nu)
        return constant - 0.5 * (self.nu + count) * quick_log.log1p(squares * (1 / self.nu))

    def _same_shape(self, axis: int) -> bool:
        return np.shape(trailing(self.nu))[: axis + 1][-1:] in ((), (1,))

    def _mean(self) -> Array:
        return select(trailing(self.nu > 1), self.mu, np.nan)

    def _normal(self) -> MvNormal:
        return MvNormal(self.size, mu=np.zeros(self.size), chol=self.chol)

    def _stretch(
        self, rng: np.random.Generator, shape: Shape, squares: Array = 0.0, count: Array = 0
    ) -> Array:
        """Draws of the random scale, given the whitened squares of `count` known entries."""
        log_gamma = log_gamma_draws(rng, 0.5 * (self.nu + count), shape[:-1])
        return trailing(np.sqrt(0.5 * (self.nu + squares)) * np.exp(-0.5 * log_gamma))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.mu + self._stretch(rng, shape) * self._normal().sample(rng, shape)

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        normal, residual = self._normal(), np.where(known, x - self.mu, 0.0)
        peak, here = (normal.marginal_logpdf(v, known) for v in (0 * residual, residual))
        stretch = self._stretch(rng, x.shape, 2 * (peak - here), known.sum(-1))
        return self.mu + stretch * normal.conditional(rng, residual / stretch, known)
