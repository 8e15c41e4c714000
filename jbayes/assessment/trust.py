"""Checks that a run is converged MCMC, before a result is computed from its draws."""

from __future__ import annotations

import numpy as np

from jbayes.assessment.fitted import Fitted
from jbayes.statistics.convergence import FEWEST_DRAWS, LEAST_ESS, by_entry, figures

_DOUBTFUL_RHAT = 1.02
"""A little above `MOST_RHAT`, which one of many parameters passes by chance."""
_MOST_DIVERGING = 0.01
"""A smaller share of divergent transitions seldom moves an average."""


def doubt(fit: Fitted) -> str:
    """Why the draws are unreliable, in words that follow "This fit", or "". Waits for the run."""
    target, draws = fit.posterior.compiled.target, fit.snapshot.draws
    if not fit.options.traits.chains:
        return f"is an approximation, by {fit.options.method}"
    assert draws is not None
    if draws.x.shape[1] < 2 * FEWEST_DRAWS:
        return "has not converged: it has hardly any draws"
    _, bulk, _, rhat = by_entry(figures, target.monitor(draws.x, draws.z, draws.centring))
    if (worst := np.fmax.reduce(rhat, initial=1.0)) > _DOUBTFUL_RHAT:
        return f"has not converged: R-hat is {worst:.2f}"
    if (fewest := np.fmin.reduce(bulk, initial=np.inf)) < LEAST_ESS:
        return f"has not converged: ESS is {fewest:.0f}, short of {LEAST_ESS}"
    if (share := np.mean(draws.stats.get("diverging", 0))) > _MOST_DIVERGING:
        return f"has not converged: {share:.1%} of its transitions diverged"
    return ""
