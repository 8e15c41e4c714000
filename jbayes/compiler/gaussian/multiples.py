"""Centres the effects that a model writes as a scale times standard Normals, for a Gibbs sweep.

Given those Normals the scale could hardly move, and every gradient would have to read the rows.
"""

from __future__ import annotations

from dataclasses import replace

from jbayes.compiler.plan import Multiple, Plan
from jbayes.compiler.readers import Readers
from jbayes.compiler.terms import with_nodes
from jbayes.graph.nodes import Input, Node, Random, Take, causes, randoms_in
from jbayes.graph.ops import gufunc
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS


def with_multiples(plan: Plan) -> tuple[Plan, list[Multiple]]:
    """The plan in which each such product is a variable, and the site of its Normals is its own."""
    readers, found, new = Readers(plan), dict[Random, Multiple](), dict[Node, Node]()
    factors = []
    for random in (s.random for s in plan.sites if not s.in_terms and _is_standard(s.random)):
        take = readers.only(random)
        picked = take if isinstance(take, Take) and take.source is random else random
        if (factor := readers.factor(picked)) and (product := readers.only(picked)):
            own = found[random] = _multiple(random, factor)
            parents = [own.centred, *picked.parents[1:]]
            new[product] = picked.with_parents(parents) if picked.parents else own.centred
            factors.append(factor)
    # Only the terms are rebuilt, so nothing else may read what is replaced.
    lines = [cause for site in plan.sites for cause in causes(site.random)]
    if not found or not found.keys().isdisjoint(randoms_in([*factors, *lines])):
        return plan, []
    sites = [site for site in plan.sites if site.random not in found]
    moved = ((site, found[site.random].centred) for site in plan.sites if site.random in found)
    sites += [replace(site, random=centred, dist=centred.dist) for site, centred in moved]
    return replace(plan, sites=sites, terms=with_nodes(plan.terms, new)), list(found.values())


def _is_standard(random: Random) -> bool:
    """Whether it is an array of Normals with a mean of 0 and one known sd."""
    given = random.dist.arguments
    if random.dist.family is not DISTRIBUTIONS["Normal"] or "tau" in given or not random.ndim:
        return False
    known = all(isinstance(node, Input) and not node.ndim for node in given.values())
    return known and given["mu"].value == 0


def _multiple(random: Random, factor: Node) -> Multiple:
    def times(node: Node) -> Node:
        return gufunc(prim.MULTIPLY, [factor, node], random.span)

    given = {k: v if k == "mu" else times(v) for k, v in random.dist.arguments.items()}
    centred = replace(random, dist=replace(random.dist, arguments=given))
    value = gufunc(prim.DIVIDE, [centred, factor], random.span)
    return Multiple(random, centred, value, times(random))
