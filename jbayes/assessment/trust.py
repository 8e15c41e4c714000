"""Whether a run's draws can stand for the posterior in a figure that is computed from them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jbayes.statistics.convergence import ess_bulk, rhat

if TYPE_CHECKING:
    from jbayes.options import Options
    from jbayes.posterior.draws import Posterior
    from jbayes.snapshot import Snapshot

MOST_RHAT = 1.02
"""A little above what `diagnose` reports, which one of many parameters passes by chance."""
LEAST_ESS = 400
MOST_DIVERGING = 0.01


def doubt(posterior: Posterior, snapshot: Snapshot, options: Options) -> str:
    """Why they cannot, in words that follow "This fit"; empty if they can."""
    draws = snapshot.draws
    if not options.traits.chains:
        return f"is an approximation, by {options.method}"
    assert draws is not None
    if draws.x.shape[1] < 8:
        return "has not converged: it has hardly any draws"
    values = posterior.compiled.target.monitor(draws.x, draws.z, draws.centring)
    if (worst := np.fmax.reduce(rhat(values), initial=1.0)) > MOST_RHAT:
        return f"has not converged: R-hat is {worst:.2f}"
    if (fewest := np.fmin.reduce(ess_bulk(values), initial=np.inf)) < LEAST_ESS:
        return f"has not converged: ESS is {fewest:.0f}, short of {LEAST_ESS}"
    if (share := np.mean(draws.stats.get("diverging", 0))) > MOST_DIVERGING:
        return f"has not converged: {share:.1%} of its transitions diverged"
    return ""
