"""Distributions on the whole real line, and the standard shapes behind them."""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.domains import POSITIVE
from jbayes.library.distributions.scalar import SIGMA, Cumulative
from jbayes.library.distributions.tails import (
    Tails,
    beta_tails,
    extreme_tails,
    normal_beyond,
    symmetric,
)
from jbayes.library.numerics import LOG_2, LOG_ROOT_2PI, log_rising, log_sigmoids, masked, select
from jbayes.library.xp import Array

MU = Param("mu")
NU = Param("nu", domain=POSITIVE)


class Standard(Cumulative):
    """A shape with location 0 and scale 1. Its log density is `_kernel(z) + _constant()`."""

    def _kernel(self, z: Array) -> Array:
        raise NotImplementedError

    def _constant(self) -> Array:
        return 0.0

    def _beyond(self, z: Array) -> Array:
        """The log mass above z >= 0, if the shape is symmetric."""
        raise NotImplementedError

    def _standard_tails(self, z: Array) -> Tails:
        return symmetric(z, self._beyond)

    def _standard_mean(self) -> Array:
        return 0.0

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        raise NotImplementedError

    def _scaled(self, distance: Array, scale: Array) -> Array:
        """The log density at a distance from the location. A scalar scale is worked on once."""
        return self._kernel(distance * (1 / scale)) + (self._constant() - quick_log.log(scale))


class GaussianShape(Standard):
    def _kernel(self, z: Array) -> Array:
        return -0.5 * xp.square(z)

    def _constant(self) -> Array:
        return -LOG_ROOT_2PI

    def _beyond(self, z: Array) -> Array:
        return normal_beyond(z)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_normal(shape)


class StudentShape(Standard):
    def _kernel(self, z: Array) -> Array:
        return -0.5 * (self.nu + 1) * quick_log.log1p(xp.square(z) * (1 / self.nu))

    def _constant(self) -> Array:
        return log_rising(0.5 * self.nu, 0.5) - 0.5 * xp.log(math.pi * self.nu)

    def _beyond(self, z: Array) -> Array:
        central = z < 1e-8  # The Beta tail has a square root's cusp at 0.
        log_odds = xp.log(self.nu) - 2 * xp.log(masked(central, z, 1.0))
        tail, _ = beta_tails(0.5 * self.nu, 0.5, *log_sigmoids(log_odds))
        return select(central, -2 * z * xp.exp(self._constant()), tail) - LOG_2

    def _standard_mean(self) -> Array:
        return select(self.nu > 1, 0.0, np.nan)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_t(self.nu, shape)


class CauchyShape(Standard):
    def _kernel(self, z: Array) -> Array:
        return -quick_log.log1p(xp.square(z))

    def _constant(self) -> Array:
        return -math.log(math.pi)

    def _beyond(self, z: Array) -> Array:
        return xp.log(xp.arctan2(1.0, z) / math.pi)

    def _standard_mean(self) -> Array:
        return np.nan

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_cauchy(shape)


class LocationScale(Standard):
    """A standard shape, moved and stretched by the last two arguments."""

    coordinates = "real"
    sound_outside = True
    _from_free = Distribution._from_free

    def location_scale(self) -> tuple[Array, Array]:
        return getattr(self, self.params[-2].name), getattr(self, self.params[-1].name)

    def _logpdf(self, x: Array) -> Array:
        loc, scale = self.location_scale()
        return self._scaled(x - loc, scale)

    def _tails(self, x: Array) -> Tails:
        loc, scale = self.location_scale()
        return self._standard_tails((x - loc) / scale)

    def _mean(self) -> Array:
        loc, scale = self.location_scale()
        return loc + scale * self._standard_mean()

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        loc, scale = self.location_scale()
        return loc + scale * self._draw(rng, shape)


class Normal(LocationScale, GaussianShape):
    """Mean `mu` and standard deviation `sigma` (or `sd`), or precision `tau`."""

    params = (MU, SIGMA)
    gaussian = True


class StudentT(LocationScale, StudentShape):
    """Student's t with `nu` degrees of freedom, location `mu` and scale `sigma`."""

    params = (NU, MU, SIGMA)
    heavy_tailed = True


class Cauchy(LocationScale, CauchyShape):
    """Location `alpha` and scale `beta`. It has no mean."""

    params = (Param("alpha"), Param("beta", domain=POSITIVE))
    heavy_tailed = True


class Laplace(LocationScale):
    """The double exponential, with mean `mu` and scale `b`."""

    params = (MU, Param("b", domain=POSITIVE))

    def _kernel(self, z: Array) -> Array:
        return -abs(z)

    def _constant(self) -> Array:
        return -LOG_2

    def _beyond(self, z: Array) -> Array:
        return -z - LOG_2

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.laplace(size=shape)


class Logistic(LocationScale):
    """Mean `mu` and scale `s`."""

    params = (MU, Param("s", domain=POSITIVE))

    def _kernel(self, z: Array) -> Array:
        log_p, log_q = log_sigmoids(z)
        return log_p + log_q

    def _standard_tails(self, z: Array) -> Tails:
        return log_sigmoids(z)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.logistic(size=shape)


class Gumbel(LocationScale):
    """The law of a maximum, with mode `mu` and scale `beta`."""

    params = (MU, Param("beta", domain=POSITIVE))

    def _kernel(self, z: Array) -> Array:
        return extreme_tails(-z)[1] - z

    def _standard_tails(self, z: Array) -> Tails:
        return extreme_tails(-z)[::-1]

    def _standard_mean(self) -> Array:
        return np.euler_gamma

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.gumbel(size=shape)


class Flat(Distribution):
    """The improper constant density. It has no prior draws and no evidence."""

    proper = False
    coordinates = "real"

    def _logpdf(self, x: Array) -> Array:
        return np.zeros(())
