"""Coordinates for a shift that keep it where the data allow, so that no step runs into a wall.

Under `y ~ Shifted(Exponential(r), t)` the density is greatest at `t = min(y)`, and 0 just past it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import filled, prior_of
from jbayes.graph.evaluate import Evaluator, before_sampling
from jbayes.graph.nodes import Dist, Node, Random, Take, randoms_in
from jbayes.graph.ops import constant
from jbayes.library.distributions import Distribution, FixedMeasure
from jbayes.library.distributions.limited import Censored, Truncated
from jbayes.library.distributions.real import Cauchy
from jbayes.library.distributions.shifted import Shifted

_CUT = Truncated, Censored, FixedMeasure
"""Where one of these has a density, so has its `d`."""


def observed_under(
    plan: Plan, family: type[Distribution]
) -> Iterator[tuple[Random, Dist, np.ndarray, np.ndarray]]:
    """Each line of this family, perhaps truncated or censored.

    With it come the distribution inside any such cuts, the data, and which of those have a density.
    """
    for line in () if plan.graph.prior else plan.lines:
        dist = line.dist
        while dist.family in _CUT:
            dist = dist.arguments["d"]
        if dist.family is family and line.known.any():
            values = filled(line)
            yield line, dist, values, line.known & line.scored & ~before_sampling(line).atom(values)


def bound_shifts(plan: Plan) -> Plan:
    """Samples each shift between the least and the most that leave the data possible."""
    ends: dict[Random, np.ndarray] = {}
    for shift, entries, least, most in _limits(plan):
        own = ends.setdefault(shift, np.repeat([[-np.inf], [np.inf]], shift.size, axis=1))
        np.fmax.at(own[0], entries, least)
        np.fmin.at(own[1], entries, most)
    sites, priors = [], []
    for site in plan.sites:
        random = site.random
        plain = random.data is None and site.dist is random.dist and not site.dist.event
        if plain and random in ends and np.isfinite(ends[random]).any():
            priors += [] if site.in_terms else [prior_of(random)]
            note = "sampled within the bounds that the shifted data set"
            site = replace(site, dist=_within(random, ends[random]), in_terms=True, note=note)
        sites.append(site)
    return replace(plan, sites=sites, terms=[*plan.terms, *priors])


def _limits(plan: Plan) -> Iterator[tuple[Random, np.ndarray, np.ndarray, np.ndarray]]:
    """For each shift: the entry that each observation reads, and the ends that this allows it."""
    for line, dist, values, rows in observed_under(plan, Shifted):
        by: Node = dist.arguments["by"]
        shift = by.source if isinstance(by, Take) else by
        if not isinstance(shift, Random) or randoms_in([by]) != [shift]:
            continue
        lower, upper = before_sampling(replace(line, dist=dist.arguments["d"])).bounds()
        entries = Evaluator(0, lambda random: np.arange(random.size).reshape(random.shape))(by)
        found = (
            np.broadcast_to(v, line.shape)[rows] for v in (entries, values - upper, values - lower)
        )
        yield shift, *found  # type: ignore[misc]


def _within(random: Random, ends: np.ndarray) -> Dist:
    """A distribution whose support is the variable's own between the ends, for its coordinates."""
    dist, known, span = random.dist, before_sampling(random), random.span
    lower, upper = ends.reshape(2, *random.shape)
    if not known.has_cdf:
        lower, upper = np.fmax(lower, known.bounds()[0]), np.fmin(upper, known.bounds()[1])
        dist = dist.as_family(Cauchy, (), alpha=constant(0, span), beta=constant(1, span))
    lower, upper = (constant(end, span, random.axes) for end in (lower, upper))
    return dist.as_family(Truncated, random.axes, d=dist, lower=lower, upper=upper)
