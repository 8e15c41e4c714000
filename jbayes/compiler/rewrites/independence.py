"""Marks a density whose posterior an independence sampler is likely to cover."""

from __future__ import annotations

from dataclasses import replace

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import centre_effects
from jbayes.compiler.rewrites.integration import integrate_few_effects
from jbayes.graph.nodes import Op, ancestors, causes

_MOST_DIMENSIONS = 32
"""Past this, a Hessian by finite differences costs a good part of a run of NUTS."""


def for_independence(plan: Plan) -> Plan:
    """The plan, marked if it suits."""
    return replace(plan, few_dimensions=True) if _suits(plan) else plan


def integrate_for_independence(plan: Plan) -> Plan:
    """Integrates out even a few effects, if what is left then suits an independence sampler."""
    changed = integrate_few_effects(plan)
    return changed if changed is not plan and _suits(centre_effects(changed)) else plan


def _suits(plan: Plan) -> bool:
    """Effects that need centring make a funnel. Others' code may never return from a far point."""
    if not 0 < plan.size <= _MOST_DIMENSIONS or plan.z_size or plan.graph.processes:
        return False
    roots = [*(term.node for term in plan.terms), *(c for line in plan.lines for c in causes(line))]
    foreign = any(isinstance(node, Op) and node.primitive.opaque for node in ancestors(roots))
    foreign = foreign or any(line.dist.foreign for line in plan.lines)
    return not (foreign or any(site.tuned for site in plan.sites))
