"""The intrinsic conditional autoregression of Besag, York and Mollié (1991).

It is sampled in a basis of wavelets. That keeps each part's sum at 0, and gives the broad features
of a field coordinates of their own, so each scale is centred or not as the data demand.
"""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.gather import gathered
from jbayes.library.numerics import LOG_ROOT_2PI, tolerance, trailing
from jbayes.library.xp import Array


class ICAR(Distribution):
    """Neighbouring areas are alike, and the geometric mean of their variances is `sigma^2`.

    See [Maps](maps.md).
    """

    params = (Param("neighbours", kind="map"), Param("sigma", domain=POSITIVE))
    event_rank = 1
    coordinates = "wavelets"
    singular = True
    in_words = "numbers that sum to 0 in each connected part"

    def outside(self, x: Array) -> Array:
        basis = self.neighbours.wavelets
        off = xp.sum(abs(x - basis.field(basis.coefficients(x))), axis=-1)
        return (off > tolerance(x) * xp.sum(abs(x), axis=-1)) | super().outside(x)

    def _logpdf(self, x: Array) -> Array:
        areas = self.neighbours
        (first, second), (factors, log_det) = areas.pairs.T, areas.scaling
        differences = gathered(x, first) - gathered(x, second)
        squares = xp.sum(factors[first] * xp.square(differences), axis=-1)
        if len(areas.islands):
            squares = squares + xp.sum(xp.square(gathered(x, areas.islands)), axis=-1)
        constant = areas.rank * (xp.log(self.sigma) + LOG_ROOT_2PI)
        return 0.5 * (log_det - squares / xp.square(self.sigma)) - constant

    def _filler(self) -> Array:
        return 0.0

    def free_shape(self) -> Shape:
        return (self.neighbours.rank,)

    def location_scale(self) -> tuple[Array, Array]:
        return 0.0, trailing(self.sigma) * self.neighbours.wavelet_sds.view()

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        x = self.neighbours.wavelets.field(u)
        return x, self._logpdf(x), np.zeros(())

    def to_free(self, x: Array) -> Array:
        return self.neighbours.wavelets.coefficients(x)

    def _mean(self) -> Array:
        return 0.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        fields = self.neighbours.fields(rng, math.prod(shape[:-1]))
        return trailing(self.sigma) * fields.reshape(shape)
