"""Takes Gaussian effects out of the position of NUTS, where that is estimated to be quicker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import wraps

from jbayes.compiler.gaussian.covariance import covariance_integral, unknown_covariance
from jbayes.compiler.gaussian.gibbs import with_sweep
from jbayes.compiler.gaussian.marginal import sparse_integral
from jbayes.compiler.gaussian.polynomials import TooLarge
from jbayes.compiler.gaussian.residuals import is_gaussian
from jbayes.compiler.gaussian.system import Analysis, System, system_of
from jbayes.compiler.multimodality import multimodal_sites
from jbayes.compiler.plan import Plan
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random
from jbayes.library.sparse import ordering

LEAST_EFFECTS = 4
_MOST_PLAIN = 50
_GAIN = 10
_LEAST_SWEPT = 200
_BLOCK_COST = 60


def _unless_too_large(rewrite: Callable[[Plan], Plan]) -> Callable[[Plan], Plan]:
    @wraps(rewrite)
    def tried(plan: Plan) -> Plan:
        with contextlib.suppress(TooLarge):
            return rewrite(plan)
        return plan

    return tried


@_unless_too_large
def integrate_processes(plan: Plan) -> Plan:
    """Integrates out each long `MvNormal` whose covariance is unknown."""
    for random in _parameters(plan):
        if unknown_covariance(random) is not None and not is_gaussian(random.dist):
            analysis = Analysis(plan, [random], apart=True)
            if analysis.linear([random]) and (system := system_of(analysis, [random])):
                if integral := covariance_integral(system):
                    plan = plan.without_sites(integral, priors=False)
    return plan


@_unless_too_large
def integrate_effects(plan: Plan) -> Plan:
    """Integrates out the effects whose precision is cheap to factorise."""
    wanted = _gaussian(plan)
    if sum(random.size for random in wanted) < LEAST_EFFECTS:
        return plan
    analysis = Analysis(plan, wanted)
    randoms = analysis.linear(wanted)
    randoms = analysis.linear([r for r in randoms if r.size > _MOST_PLAIN or analysis.is_scaled(r)])
    if not (system := system_of(analysis, randoms)):
        return plan
    stages = system.stages(randoms)
    if ordering.cost(stages) > _GAIN * _plain_cost(system):
        return plan
    return plan.without_sites(sparse_integral(system, stages))


@_unless_too_large
def sweep_effects(plan: Plan) -> Plan:
    """Draws crossed effects, and the coefficients beside them, by Gibbs sampling."""
    wanted = _gaussian(plan)
    if plan.integrals or sum(random.size for random in wanted) < _LEAST_SWEPT:
        return plan
    analysis = Analysis(plan, wanted)
    randoms = analysis.linear(wanted)
    if sum(random.size for random in randoms) == sum(site.size for site in plan.sites):
        return plan
    system = system_of(analysis, randoms)
    blocks = _blocks(system) if system and system.size >= _LEAST_SWEPT else []
    if (
        not system
        or len(blocks) < 2
        or sum(map(ordering.cost, blocks)) > _GAIN * _plain_cost(system)
    ):
        return plan
    swept = with_sweep(plan, analysis, system, blocks)
    # A search for modes would hold the effects fixed, and so prove nothing.
    return plan if multimodal_sites(swept) else swept


def _parameters(plan: Plan) -> list[Random]:
    """Those whose entries are all unknown and unconstrained."""
    return [
        site.random
        for site in plan.sites
        if site.random.data is None and site.sampled is None
        if before_sampling(site.random).coordinates in ("real", "cosines")
    ]


def _gaussian(plan: Plan) -> list[Random]:
    return [random for random in _parameters(plan) if is_gaussian(random.dist)]


def _plain_cost(system: System) -> float:
    return system.pattern.nnz + 20 * system.size


def _blocks(system: System) -> list[list[ordering.Stage]]:
    """Each unknown, from the largest down, joins every block that can afford it, or starts one."""
    blocks: list[Sequence[Random]] = []
    budget = _BLOCK_COST * system.size
    for random in system.randoms:
        joined = [
            [*block, random] if ordering.cost(system.stages([*block, random])) < budget else block
            for block in blocks
        ]
        blocks = joined if joined != blocks else [*blocks, [random]]
    return [system.stages(block) for block in blocks]
