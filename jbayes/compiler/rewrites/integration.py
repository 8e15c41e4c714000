"""Takes Gaussian effects out of the position of NUTS, where that is estimated to be quicker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from jbayes.compiler.gaussian.blocks import MOST_SMALL, blocks_of
from jbayes.compiler.gaussian.covariance import covariance_integral, long_vectors
from jbayes.compiler.gaussian.gibbs import with_gibbs
from jbayes.compiler.gaussian.marginal import sparse_integral
from jbayes.compiler.gaussian.polynomials import TooLarge
from jbayes.compiler.gaussian.residuals import is_gaussian
from jbayes.compiler.gaussian.stand_ins import multiples, with_stand_ins, zero_sums
from jbayes.compiler.gaussian.system import Analysis, System, system_of
from jbayes.compiler.multimodality import multimodal_sites
from jbayes.compiler.plan import Plan
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random

_LEAST_EFFECTS = 64
"""NUTS samples fewer as quickly as their integral compiles."""
_LEAST_CROSSED = 500
"""The same for a Gibbs sweep, which takes longer to compile."""
_MOST_COEFFICIENTS = 50
"""Up to so many with a known prior scale stay with NUTS, whose metric learns their correlations."""
_SMALL_SYSTEM, _GAIN_OF_FEW, _MOST_FEW = 300_000, 30, 2000
"""For an independence sampler, which needs no gradient: the cost that NUTS's compile alone would
outweigh, the gain beyond that, and the most unknowns that are worth analysing again for it."""
_A_COORDINATE = 20
"""Roughly the nanoseconds that each adds to a leapfrog step."""
_GAIN, _GAIN_OF_SERIES = 10, 100
"""How many times more gradients NUTS needs with the effects than without. Several series that add
up, such as a level and a season, make a long and narrow posterior."""
_GAIN_OF_CROSSED = 4
"""A draw of NUTS takes some twenty steps with crossed effects, and is worth five sweeps."""
_ANALYSES = WeakKeyDictionary[Plan, Analysis]()
"""A rewrite that declines a plan leaves its analysis to the next one."""


def _unless_too_large(rewrite: Callable[[Plan], Plan]) -> Callable[[Plan], Plan]:
    def tried(plan: Plan) -> Plan:
        with contextlib.suppress(TooLarge), np.errstate(all="ignore"):
            return rewrite(plan)
        return plan

    return tried


@_unless_too_large
def integrate_processes(plan: Plan) -> Plan:
    """Integrates out each long vector whose covariance matrix is unknown."""
    for vector in long_vectors(plan, _parameters(plan)):
        # A term serves one integral, so a vector that costs less than the effects gives way.
        if vector.random.size**2 < _size(_gaussian(plan)) - vector.random.size:
            continue
        analysis = Analysis(plan, [vector.values], with_priors=False)
        system = system_of(analysis, analysis.linear([vector.values]))
        if system and (integral := covariance_integral(vector, analysis, system)):
            plan = plan.without_sites(integral, priors=False)
    return plan


@_unless_too_large
def integrate_effects(plan: Plan) -> Plan:
    """Integrates out the effects whose precision is cheap to factorise."""
    analysis, linear = _linear(plan, _LEAST_EFFECTS)
    effects = [r for r in linear if r.size > _MOST_COEFFICIENTS or analysis.is_scaled(r)]
    effects = analysis.linear(effects)
    others = plan.size - _size(effects)
    # With as many scales as effects, as in a horseshoe, NUTS would have no easier a job.
    if _size(effects) < max(_LEAST_EFFECTS, 2 * others):
        return plan
    if not (system := system_of(analysis, effects)):
        return plan
    gain = _GAIN_OF_SERIES if _has_series(plan, effects) else _GAIN
    stages = system.stages(effects, gain * _plain_cost(system) - system.cost)
    return plan.without_sites(sparse_integral(effects, system, stages)) if stages else plan


@_unless_too_large
def integrate_few_effects(plan: Plan) -> Plan:
    """Integrates out the effects that have an unknown scale, however few, if that is cheap."""
    if plan.integrals or plan.size > _MOST_FEW:
        return plan
    analysis, linear = _linear(plan, 2)
    effects = analysis.linear([random for random in linear if analysis.is_scaled(random)])
    if not effects or not (system := system_of(analysis, effects)):
        return plan
    stages = system.stages(effects, _SMALL_SYSTEM + _GAIN_OF_FEW * _plain_cost(system))
    return plan.without_sites(sparse_integral(effects, system, stages)) if stages else plan


@_unless_too_large
def draw_crossed_effects(plan: Plan) -> Plan:
    """Draws crossed effects, and the coefficients beside them, by Gibbs sampling."""
    if plan.integrals or plan.conflict or _size(_gaussian(plan)) < _LEAST_CROSSED:
        return plan
    for kinds in (multiples, zero_sums), (zero_sums,), ():
        tried, stand_ins = with_stand_ins(plan, kinds)
        changed = _with_sweep(tried) if stand_ins or not kinds else None
        if changed and changed.gibbs and all(s.drawn in changed.by_gibbs for s in stand_ins):
            return replace(changed, gibbs=replace(changed.gibbs, stand_ins=stand_ins))
    return plan


def _with_sweep(plan: Plan) -> Plan | None:
    analysis, randoms = _linear(plan, _LEAST_CROSSED)
    others = plan.size - _size(randoms)
    if _size(randoms) < max(_LEAST_CROSSED, 2 * others) or not others or _has_series(plan, randoms):
        return None
    if sum(r.size > MOST_SMALL for r in randoms) < 2:
        return None
    if not (system := system_of(analysis, randoms)):
        return None
    if not (blocks := blocks_of(system, _GAIN_OF_CROSSED * _plain_cost(system))):
        return None
    changed = with_gibbs(plan, analysis, randoms, system, blocks)
    # A search for modes would hold the effects fixed, and so prove nothing.
    return None if multimodal_sites(changed) else changed


def _parameters(plan: Plan) -> list[Random]:
    """Those whose entries are all unknown and unconstrained, and that no search needs to move."""
    return [
        site.random
        for site in plan.sites
        if site.random.data is None and site.sampled is None and site.random not in plan.conflict
        if before_sampling(site.random).coordinates in ("real", "cosines")
    ]


def _gaussian(plan: Plan) -> list[Random]:
    return [random for random in _parameters(plan) if is_gaussian(random.dist)]


def _linear(plan: Plan, least: float) -> tuple[Analysis, list[Random]]:
    """The parameters that are jointly Normal. It is not worked out unless there can be enough."""
    wanted = _gaussian(plan)
    analysis = _ANALYSES.setdefault(plan, Analysis(plan, wanted))
    return analysis, analysis.linear(wanted) if _size(wanted) >= least else []


def _size(randoms: Sequence[Random]) -> int:
    return sum(random.size for random in randoms)


def _has_series(plan: Plan, randoms: Sequence[Random]) -> bool:
    return any(r.dist.traits.sequential or r in plan.graph.recurrences for r in randoms)


def _plain_cost(system: System) -> float:
    """Of a leapfrog step with the effects, if the rows are reduced as far as they can be."""
    return system.pattern.nnz + _A_COORDINATE * (system.size + len(np.unique(abs(system.symbols))))
