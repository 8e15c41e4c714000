"""A wrapper that fixes whether each observation is scored as a point mass or by a density."""

from __future__ import annotations

import numpy as np

from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.numerics import masked, select
from jbayes.library.xp import Array


class FixedMeasure(Distribution):
    """`d`, whose `logpdf` is a probability at `mass_at` and a density at `density_at`.

    So it is -inf at `mass_at` wherever `d`'s arguments give it no point mass there. The two are
    infinite in the rows where they do not apply. In all else it is `d`. No model names it:
    `jbayes.graph.masses` puts it around a line that needs it.
    """

    params = (
        Param("d", kind="distribution"),
        Param("mass_at", optional=True),
        Param("density_at", optional=True),
    )
    sound_outside = True

    def _prepare(self) -> None:
        self.has_cdf = self.d.has_cdf
        self._inherit(self.d)

    def _logpdf(self, x: Array) -> Array:
        density = self.d.logpdf(x)
        if self.mass_at is not None:
            density = masked((x == self.mass_at) & ~self.d.atom(x), density)
        if self.density_at is not None:
            density = select(x == self.density_at, self.d.continuous_logpdf(x), density)
        return density

    def atom(self, x: Array) -> Array:
        return self.d.atom(x)

    def tails(self, x: Array, strict: bool = False) -> tuple[Array, Array]:
        return self.d.tails(x, strict)

    def bounds(self) -> tuple[Array, Array]:
        return self.d.bounds()

    def outside(self, x: Array) -> Array:
        return self.d.outside(x)

    def support(self) -> str:
        return self.d.support()

    def free_shape(self) -> Shape:
        return self.d.free_shape()

    def _mean(self) -> Array:
        return self.d.mean()

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.d.sample(rng, shape)
