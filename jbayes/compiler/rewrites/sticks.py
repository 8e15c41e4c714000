"""Coordinates for `Beta(1, alpha)` in which `alpha` is a location, and so can be non-centred."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.graph.nodes import Dist, Input
from jbayes.library import xp
from jbayes.library.distributions.bounded import Beta
from jbayes.library.numerics import log
from jbayes.library.xp import Array


class Stick(Beta):
    """`u` is the log of t = -log(1 - v), and t is Exponential(`beta`)."""

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        t = xp.exp(u)
        return -xp.expm1(-t), xp.log(self.beta) + u - self.beta * t, u - t

    def to_free(self, x: Array) -> Array:
        return xp.log(-xp.log1p(-x))

    def location_scale(self) -> tuple[Array, Array]:
        return -xp.log(self.beta), np.ones(())

    def logit(self, u: Array) -> Array:
        t = xp.exp(u)
        return log(-xp.expm1(-t)) + t


def as_stick(dist: Dist) -> Dist:
    """The distribution in these coordinates, if it is `Beta(1, parameter)`."""
    if dist.family is not Beta or isinstance(dist.arguments["beta"], Input):
        return dist
    first = dist.arguments["alpha"]
    return (
        replace(dist, family=Stick)
        if isinstance(first, Input) and np.all(first.value == 1)
        else dist
    )
