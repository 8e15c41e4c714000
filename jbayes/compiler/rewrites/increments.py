"""Samples the steps of a walk that is written with `cumsum` in cosines, as a walk itself is.

Each step moves all the later entries, so the data tie the steps together. They inform each
frequency nearly by itself, and the low ones far more than the high ones.
"""

from __future__ import annotations

from dataclasses import replace

from jbayes.compiler.plan import Plan
from jbayes.compiler.readers import Readers
from jbayes.compiler.rewrites.centring import in_placing_order
from jbayes.compiler.rewrites.recentring import FEW_LEVELS
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import Cosines, HierarchicalCentring, PartialCentring
from jbayes.graph.dependence import behind
from jbayes.graph.nodes import Random, causes, is_op
from jbayes.graph.ops import constant
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS


def centre_increments(plan: Plan) -> Plan:
    """Gives the transform to each long vector of like Normals that is only summed up."""
    if not (steps := [site for site in plan.sites if _is_steps(site)]):
        return plan
    readers, sites = Readers(plan), {site.random: site for site in plan.sites}
    # A factor must be placed before the steps, so it may rest on these alone.
    small = {random for random, site in sites.items() if site.size <= FEW_LEVELS}
    changed = {site.random: _in_cosines(site, readers, small) for site in steps}
    same = all(site is sites[random] for random, site in changed.items())
    return plan if same else in_placing_order(plan, sites | changed)


def _is_steps(site: Site) -> bool:
    random = site.random
    if random.ndim != 1 or site.size <= FEW_LEVELS or site.in_terms:
        return False
    return random.dist.family is DISTRIBUTIONS["Normal"] and not any(c.ndim for c in causes(random))


def _in_cosines(site: Site, readers: Readers, small: set[Random]) -> Site:
    factor, node = readers.factor(site.random), readers.only(site.random)
    summed = readers.only(node) if factor and node else node
    if not is_op(summed, prim.CUMSUM):
        return site
    centring, factor = PartialCentring(zero_mean=True), factor or readers.factor(summed)
    if factor and small.issuperset(n for n in behind([factor]) if isinstance(n, Random)):
        centring = HierarchicalCentring(
            zero_mean=True, offset=constant(0, factor.span), factor=factor
        )
    note = "sampled in cosines, each centred as far as its data call for"
    return replace(site, transforms=(centring, Cosines()), note=note)
