"""Reparameterises stick-breaking fractions, `Beta(1, alpha)`, so that they can be non-centred.

In the new coordinates, `-log(alpha)` is a location.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.graph.nodes import Input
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


def sticks_in_log_space(plan: Plan) -> Plan:
    """Gives these coordinates to each `Beta(1, parameter)`."""
    return replace(plan, sites=[_as_stick(site) for site in plan.sites])


def _as_stick(site: Site) -> Site:
    if site.in_terms or site.dist.family is not Beta or "alpha" not in site.dist.arguments:
        return site
    alpha, beta = site.dist.arguments["alpha"], site.dist.arguments["beta"]
    if isinstance(beta, Input) or not (isinstance(alpha, Input) and np.all(alpha.value == 1)):
        return site
    return replace(site, dist=replace(site.dist, family=Stick), note="sampled in log space")
