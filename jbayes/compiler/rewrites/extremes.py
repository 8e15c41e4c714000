"""Coordinates for the shape of a `GenExtreme` in which the data never leave its support.

Each standardised observation z needs 1 + xi z > 0, so xi lies between -1 / max(z) and -1 / min(z).
A step of NUTS that crosses either end diverges, and where xi is negative the posterior is close by.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import in_placing_order
from jbayes.compiler.rewrites.shifts import observed_under
from jbayes.compiler.terms import prior_of
from jbayes.compiler.transforms import Context, Image, Transform
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Node, Random, randoms_in
from jbayes.graph.ops import constant, density
from jbayes.library import xp
from jbayes.library.distributions.real import Flat
from jbayes.library.distributions.skewed import GenExtreme
from jbayes.library.numerics import log_sigmoids, select
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False)
class WithinSupport(Transform):
    """(e^x - 1) / (a + b e^x), which runs from -1 / a to 1 / b and is smooth as either nears 0."""

    standardised: tuple[tuple[Node, np.ndarray], ...]
    """The z of each line, and a mask of those that have a density."""
    least: tuple[float, float]
    """The a and b that the prior's own bounds set."""

    @property
    def reads(self) -> list[Node]:
        return [z for z, _ in self.standardised]

    def _reaches(self, context: Context) -> list[Array]:
        def reach(sign: int, least: float) -> Array:
            each = (
                xp.max(select(rows, sign * context.evaluate(z), 0.0), tuple(range(-z.ndim, 0)))
                for z, rows in self.standardised
            )
            return functools.reduce(xp.maximum, each, least)

        return [reach(1, self.least[0]), reach(-1, self.least[1])]

    def forward(self, x: Array, context: Context) -> Image:
        (a, b), (log_p, log_q) = self._reaches(context), log_sigmoids(x)
        p, q = xp.exp(log_p), xp.exp(log_q)
        below = a * q + b * p
        return Image((p - q) / below, log_p + log_q + xp.log(a + b) - 2 * xp.log(below))

    def inverse(self, u: Array, context: Context) -> Array:
        a, b = self._reaches(context)
        return xp.log1p(a * u) - xp.log1p(-b * u)


def bound_shapes(plan: Plan) -> Plan:
    """Samples each single `xi` last, between the ends that the other parameters leave it."""
    sites = {site.random: site for site in plan.sites}
    found = defaultdict[Random, list[tuple[Node, np.ndarray]]](list)
    for line, dist, values, rows in observed_under(plan, GenExtreme):
        shape = dist.arguments["xi"]
        if not isinstance(shape, Random) or shape not in sites or shape.ndim:
            continue
        leaves = (constant(0, dist.span) if leaf is shape else leaf for leaf, _ in dist.leaves())
        data = constant(values, line.span, line.axes)
        z = density(dist.with_leaves(leaves, dist.axes), data, "standardised")
        placed = all(random in sites or random.known.all() for random in randoms_in([z]))
        if placed and shape not in behind([z]) and rows.any():
            found[shape].append((z, rows))
    priors = []
    for shape, standardised in found.items():
        site, (lower, upper) = sites[shape], before_sampling(shape).bounds()
        # Were one z to read another bounded shape, neither might be placed first.
        alone = found.keys().isdisjoint(behind(z for z, _ in standardised))
        if alone and lower < 0 < upper and not (site.transforms or site.in_terms):
            priors.append(prior_of(shape))
            sites[shape] = replace(
                site,
                dist=site.dist.as_family(Flat, ()),
                transforms=(WithinSupport(tuple(standardised), (-1 / lower, 1 / upper)),),
                in_terms=True,
                note="sampled within the bounds that keep the data inside the support",
            )
    return in_placing_order(replace(plan, terms=[*plan.terms, *priors]), sites) if priors else plan
