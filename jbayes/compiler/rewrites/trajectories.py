"""Marks a density on which trajectories of a set duration are worth a try."""

from __future__ import annotations

from dataclasses import replace

from jbayes.compiler.density import Density
from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.substitutes import Substitution
from jbayes.target import LEAST_FOR_DURATION

_LEAST_COST, _A_COORDINATE = 5000, 10
"""Of a step, as `Target.cost` counts. Below it, NUTS is done in less time than it takes to compile,
and its draws are worth more."""


def for_set_duration(plan: Plan) -> Plan:
    """The plan, marked if it suits.

    Discrete unknowns, a process's labels and a horseshoe's rival predictors set their own pace.
    """
    size = plan.size
    rivals = any(isinstance(jump, Substitution) for jump in plan.jumps)
    if size < LEAST_FOR_DURATION or rivals or plan.z_size or plan.graph.processes:
        return plan
    return replace(plan, many_dimensions=Density(plan).cost() + _A_COORDINATE * size > _LEAST_COST)
