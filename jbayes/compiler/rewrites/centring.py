"""Non-centring the effects of a hierarchy, so that their scale makes no funnel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import NonCentring, PartialCentring, Transform
from jbayes.graph.evaluate import before_sampling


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
    note = "centred as far as its data call for"
    if any(site.random in process.components for process in plan.graph.processes):
        # Partial centring is tuned entry by entry, which has no meaning where labels switch.
        transform, note = NonCentring(), "non-centred"
    note = f"{note}, and {site.note}" if site.note else note
    return replace(site, transforms=(transform,), note=note)
