"""Non-centring the effects of a hierarchy, so that their scale makes no funnel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import NonCentring, PartialCentring, Transform
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random, ancestors, causes, in_order, is_op, randoms_in
from jbayes.library import primitives as prim

PARTLY_CENTRED = "centred as far as its data call for"
"""The note of a site whose centring is tuned during warm-up."""


def centre_effects(plan: Plan) -> Plan:
    """Gives a transform to each parameter whose location or scale is unknown."""
    return replace(plan, sites=[_centred(site, plan) for site in plan.sites])


def _centred(site: Site, plan: Plan) -> Site:
    if site.in_terms or site.transforms:
        return site
    family = before_sampling(replace(site.random, dist=site.dist)).location_scale()
    if family is None or not any(np.isnan(part).any() for part in family):
        return site
    transform: Transform = PartialCentring()
    note = PARTLY_CENTRED
    # Partial centring is tuned entry by entry, which has no meaning where labels switch.
    switches = any(site.random in process.components for process in plan.graph.processes)
    if switches or _outnumbers_its_rows(site, plan):
        transform, note = NonCentring(), "non-centred"
    note = f"{note}, and {site.note}" if site.note else note
    return replace(site, transforms=(transform,), note=note)


def _outnumbers_its_rows(site: Site, plan: Plan) -> bool:
    """Whether it is read only as the coefficients of a matrix with more columns than rows.

    The data then fix no entry by itself. One that is large for a while can hand its part to
    others, and a pseudo-observation that was learnt meanwhile would hold it where it was.
    """
    readers = [node for node in ancestors(plan.roots) if site.random in node.parents]
    products = all(is_op(node, prim.DOT) and node.ndim for node in readers)
    return products and 0 < sum(node.size for node in readers) < site.size


def in_placing_order(plan: Plan, sites: dict[Random, Site]) -> Plan:
    """The plan with these sites, each after those that its line and its transforms read."""
    places = {random: place for place, random in enumerate(plan.needed)}

    def reads(random: Random) -> list[Random]:
        earlier = [r for r in randoms_in(causes(random)) if places.get(r, np.inf) < places[random]]
        transforms = sites[random].transforms if random in sites else ()
        return earlier + [r for t in transforms for r in randoms_in(t.reads) if r in places]

    order = in_order(plan.needed, reads)
    needed = {random: plan.needed[random] for random in order}
    return replace(plan, sites=[sites[r] for r in order if r in sites], needed=needed)
