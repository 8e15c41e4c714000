"""Independent Normals that a Gibbs sweep draws in place of effects that are written otherwise.

An effect that stayed with NUTS would hardly move beside those of the sweep, and every gradient
would have to read the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jbayes.compiler.gaussian.blocks import MOST_SMALL
from jbayes.compiler.plan import Plan, StandIn
from jbayes.compiler.readers import Readers
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import with_nodes
from jbayes.compiler.transforms import Entries
from jbayes.graph.nodes import Input, Node, Random, Take, causes, randoms_in
from jbayes.graph.ops import constant, expanded, gufunc, moved
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS


class _Replacement(NamedTuple):
    """A stand-in, and the `new` node that the terms then read in place of the `old` one."""

    stand_in: StandIn
    old: Node
    new: Node


Kind = Callable[[Plan], Iterator[_Replacement]]


def with_stand_ins(plan: Plan, kinds: Sequence[Kind]) -> tuple[Plan, list[StandIn]]:
    """The plan in which the stand-ins of these kinds have taken over their variables' sites."""
    replacements = [each for kind in kinds for each in kind(plan)]
    drawn = {each.stand_in.written: each.stand_in.drawn for each in replacements}
    sites = [site for site in plan.sites if site.random not in drawn]
    taken = ((site, drawn[site.random]) for site in plan.sites if site.random in drawn)
    sites += [_as_site_of(site, random) for site, random in taken]
    # Only the terms are rebuilt, so nothing else may read what is replaced.
    lines = [cause for site in sites for cause in causes(site.random)]
    if not drawn or not drawn.keys().isdisjoint(randoms_in(lines)):
        return plan, []
    terms = with_nodes(plan.terms, {each.old: each.new for each in replacements})
    return replace(plan, sites=sites, terms=terms), [each.stand_in for each in replacements]


def _as_site_of(site: Site, random: Random) -> Site:
    return replace(site, random=random, dist=random.dist, entries=Entries(random.shape))


def multiples(plan: Plan) -> Iterator[_Replacement]:
    """For a scale times standard Normals, that product."""
    readers = Readers(plan)
    for random in (s.random for s in plan.sites if not s.in_terms and _is_standard(s.random)):
        take = readers.only(random)
        picked = take if isinstance(take, Take) and take.source is random else random
        if (factor := readers.factor(picked)) and (product := readers.only(picked)):
            own = _multiple(random, factor)
            parents = [own.drawn, *picked.parents[1:]]
            new = picked.with_parents(parents) if picked.parents else own.drawn
            yield _Replacement(own, product, new)


def _is_standard(random: Random) -> bool:
    """Whether it is an array of Normals with a mean of 0 and one known sd."""
    given = random.dist.arguments
    if random.dist.family is not DISTRIBUTIONS["Normal"] or "tau" in given or not random.ndim:
        return False
    known = all(isinstance(node, Input) and not node.ndim for node in given.values())
    return known and given["mu"].value == 0


def _multiple(random: Random, factor: Node) -> StandIn:
    def times(node: Node) -> Node:
        return gufunc(prim.MULTIPLY, [factor, node], random.span)

    given = {k: v if k == "mu" else times(v) for k, v in random.dist.arguments.items()}
    centred = replace(random, dist=replace(random.dist, arguments=given))
    value = gufunc(prim.DIVIDE, [centred, factor], random.span)
    return StandIn(random, centred, value, times(random))


def zero_sums(plan: Plan) -> Iterator[_Replacement]:
    """For a small `ZeroSumNormal`, the Normals that it is once their means are taken away."""
    for random in (site.random for site in plan.sites if not site.in_terms):
        dist, span = random.dist, random.span
        if dist.family is not DISTRIBUTIONS["ZeroSumNormal"] or random.size > MOST_SMALL:
            continue
        sigma = dist.arguments["sigma"]
        for _ in dist.event if sigma.ndim else ():
            sigma = expanded(sigma, sigma.ndim)
        normal = dist.as_family(
            DISTRIBUTIONS["Normal"], random.axes, mu=constant(0, span), sigma=sigma
        )
        drawn = replace(random, dist=replace(normal, event=()))
        value: Node = drawn
        for axis in range(len(random.events), random.ndim):
            mean = gufunc(prim.MEAN, [moved(value, axis, -1)], span, [1])
            value = gufunc(prim.SUBTRACT, [value, expanded(mean, axis)], span)
        yield _Replacement(StandIn(random, drawn, value, random), random, value)
