"""Finding the parameters that are angles, so that the sampler can pass from one end to the other.

A `VonMises` variable is one. So is a `Uniform` one that the model reads only through periodic
functions, whose period divides its width: a phase, or a mean direction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import Term
from jbayes.compiler.transforms import Rotation
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Dist, Input, Node, Op, Take, ancestors, causes
from jbayes.library import primitives as prim
from jbayes.library.distributions.bounded import Uniform, VonMises

_TOLERANCE = 2e-3
"""In periods. It lets 3.14 stand for π."""


def join_circles(plan: Plan) -> Plan:
    """Gives each angle a rotation, so that warm-up can choose where its circle is cut open."""
    sites = [
        replace(site, transforms=(Rotation(),), note="sampled on a circle")
        if _is_angle(site, plan.sites, plan.terms)
        else site
        for site in plan.sites
    ]
    return replace(plan, sites=sites)


def _is_angle(site: Site, sites: Sequence[Site], terms: Sequence[Term]) -> bool:
    known = before_sampling(site.random)
    if known.coordinates == VonMises.coordinates:
        return True
    if not isinstance(known, Uniform) or np.ptp(width := known.upper - known.lower) != 0:
        return False
    priors = [other.dist for other in sites]
    results = [term.node for term in terms]
    results += [node for dist in priors for node, _ in dist.leaves() if not _wraps(dist, node)]
    directions = {term.node: term.dist for term in terms if term.dist is not None}
    # How far each node moves when the variable goes from one end of its interval to the other.
    rises: dict[Node, np.ndarray] = {site.random: np.max(width)}
    for node in ancestors([*results, *(c for other in sites for c in causes(other.random))]):
        moving = [parent for parent in node.parents if parent in rises]
        if not moving or (node in directions and moving == [site.random] == [node.parents[0]]):
            continue
        periodic = isinstance(node, Op) and node.primitive.period == 2 * math.pi
        if periodic or (node in directions and all(_wraps(directions[node], p) for p in moving)):
            if not all(_whole_turns(rises[parent]) for parent in moving):
                return False
        elif (rise := _linear_rise(node, rises)) is None:
            return False
        else:
            rises[node] = rise
    wrapped = [node for dist in priors for node, _ in dist.leaves() if _wraps(dist, node)]
    return rises.keys().isdisjoint(results) and all(
        _whole_turns(rises[node]) for node in wrapped if node in rises
    )


def _wraps(dist: Dist, argument: Node) -> bool:
    return dist.traits.circular and argument is dist.arguments["mu"]


def _whole_turns(rise: np.ndarray) -> bool:
    turns = rise / (2 * math.pi)
    return bool(np.all(np.abs(turns - np.round(turns)) < _TOLERANCE) and np.any(np.round(turns)))


def _linear_rise(node: Node, rises: dict[Node, np.ndarray]) -> np.ndarray | None:
    """The node's rise from its parents', if it is linear in them with known coefficients."""
    first, last = node.parents[0], node.parents[-1]
    if isinstance(node, Take):
        alike = first in rises and not rises[first].ndim and rises.keys().isdisjoint(node.indices)
        return rises[first] if alike else None
    assert isinstance(node, Op)
    own = [rises.get(parent, np.zeros(())) for parent in node.parents]
    if signs := node.primitive.signs:
        return np.asarray(sum(sign * rise for sign, rise in zip(signs, own, strict=True)))
    match node.primitive, first, last:
        case (prim.MULTIPLY, Input() as factor, _) | (prim.MULTIPLY, _, Input() as factor):
            return np.asarray(sum(own) * factor.filled)
        case prim.DIVIDE, _, Input() as divisor:
            return np.asarray(own[0] / divisor.filled)
    return None
