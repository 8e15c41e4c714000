"""Checks that a run is converged MCMC, before a result is computed from its draws."""

from __future__ import annotations

import math

import numpy as np

from jbayes.assessment.fitted import Fitted
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import thinned
from jbayes.statistics.convergence import FEWEST_DRAWS, LEAST_ESS, by_entry, ess_bulk, figures

_DOUBTFUL_RHAT = 1.02
"""A little above `MOST_RHAT`, which one of many parameters passes by chance."""
_MOST_DIVERGING = 0.01
"""A smaller share of divergent transitions seldom moves an average."""
_LEAST_EFFICIENCY, _LEAST_JUDGED = 0.015, 400
"""Below this ESS for each draw, a run could not converge in the most draws that it takes. Fewer
draws than the second do not show it."""
_CHECKED_DRAWS, _MOST_ROUNDING, _MOST_ROUNDED = 100, 0.05, 0.015
"""Of so many draws, the share that may have so large an error in the log density. An integral gets
there when one scale is some ten million times another."""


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


def failed_rewrites(posterior: Posterior) -> list[str]:
    """The rewrites that these draws show to be unfit for this posterior."""
    compiled, draws = posterior.compiled, posterior.draws
    count = math.prod(posterior.shape)
    if compiled.plan.gibbs and count >= _LEAST_JUDGED:
        least = min(_LEAST_EFFICIENCY * count, LEAST_ESS)
        return ["gibbs"] if np.any(ess_bulk(draws.x) < least) else []
    for integral in compiled.plan.integrals:
        blocks = thinned(posterior, _CHECKED_DRAWS).blocks([], integral.width)
        with np.errstate(all="ignore"):
            errors = np.hstack([integral.rounding(b.state(), b.rng(""), b.count) for b in blocks])
        if np.isnan(errors).any() or np.mean(errors > _MOST_ROUNDING) > _MOST_ROUNDED:
            return ["integration"]
    return []
