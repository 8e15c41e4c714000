"""The marginal likelihood of a fit, and the reasons why a model or a run may not have one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np

from jbayes.assessment.domains import domain_violations
from jbayes.assessment.fitted import Fitted
from jbayes.assessment.trust import doubt
from jbayes.backend import threads
from jbayes.compiler import Compiled
from jbayes.errors import ModelError, listing
from jbayes.formulas import SCALED_PRIORS
from jbayes.graph import Graph
from jbayes.graph.evaluate import before_sampling
from jbayes.inference.approximate.missed import missed_peak
from jbayes.inference.bridge import bridge
from jbayes.snapshot import Draws
from jbayes.target import Target

MOST_ERROR = 0.25
"""Past this, a handful of draws carry the estimate, and its error cannot be trusted either."""


@dataclass(frozen=True, repr=False)
class Evidence:
    """The log of the probability that the model, priors included, gives to the observed data."""

    log_z: float
    se: float
    """The Monte Carlo error of `log_z`."""

    def __repr__(self) -> str:
        return f"log evidence {self.log_z:,.3f} ± {max(self.se, 0.001):.3f}"


def evidence(fit: Fitted) -> Evidence:
    """By bridge sampling, in the sampler's own coordinates."""
    posterior, options = fit.posterior, fit.options
    rng = np.random.default_rng([options.seed or 0, 2])
    _require_constants(posterior.graph)
    if reason := doubt(fit):
        raise ModelError(
            f"The evidence needs draws from the posterior itself. This fit {reason}.",
            "`diagnose()` says what to try." if options.traits.chains else "Use the method nuts.",
        )
    if names := sorted(posterior.graph.label_dependent):
        raise ModelError(
            f"The components behind {listing(f'`{name}`' for name in names)} can swap labels. The"
            " chains visit few of those copies of the posterior, and the evidence counts them all.",
            "Compare the fits by `loo` or `kfold`.",
        )
    if violation := next(domain_violations(posterior), None):
        raise ModelError("The evidence needs the priors' normalising constants.", violation)
    target, draws = _without_gibbs(posterior.compiled, posterior.draws)
    with np.errstate(all="ignore"), threads.one_blas_thread():
        if (entry := missed_peak(target, draws, rng)) is not None:
            name, span = target.owner(entry)
            raise ModelError(
                f"The posterior has another peak, at other values of `{name}`, that no chain found."
                " The evidence would leave it out.",
                "If labels or signs can switch, fix them: with `Ordered`, or a positive prior.",
                span,
            )
        log_z, se = bridge(target, draws, rng)
    if not (se < MOST_ERROR and np.isfinite(log_z)):
        raise ModelError(
            "This posterior is too unlike a Gaussian for bridge sampling from this many draws.",
            "`extend` the fit to ten times as many, or compare the fits by `loo`.",
        )
    if f"# {SCALED_PRIORS}" in posterior.graph.source:
        warnings.warn(
            "These priors came from the data, through a formula, and the evidence depends on their"
            " width. Compare the fits by `loo`, or write priors of your own in the model's text and"
            f" delete its comment `# {SCALED_PRIORS}`.",
            stacklevel=3,
        )
    return Evidence(log_z, se)


def _without_gibbs(compiled: Compiled, draws: Draws) -> tuple[Target, Draws]:
    """What Gibbs steps draw is integrated out: that is dear, but few evaluations are needed."""
    if not (sweep := compiled.plan.gibbs):
        return compiled.target, draws
    if not (plan := sweep.integrated(compiled.plan)):
        raise ModelError(
            f"The evidence would integrate over {sum(r.size for r in sweep.randoms):,} crossed"
            " effects, which takes too much memory.",
            "Compare the fits by `loo` or `kfold`.",
        )
    return Compiled(plan, compiled.without), replace(draws, z=draws.z[..., : plan.z_size])


def _require_constants(graph: Graph) -> None:
    if graph.prior:
        raise ModelError("A fit of the prior has no evidence.", "Fit the model without `prior`.")
    if graph.potentials:
        raise ModelError(
            "The evidence needs every normalising constant, and that of `target +=` is unknown.",
            "Write the term as a `~` line, or compare the fits by `loo`.",
            graph.potentials[0].span,
        )
    for random in graph.randoms:
        distribution, name = before_sampling(random), graph.written(random.name)
        if not distribution.proper:
            raise ModelError(
                f"The prior of `{name}` is improper, so the evidence is not defined.",
                "Give it a proper prior. The evidence depends on its width, so choose it well.",
                random.dist.span,
            )
        if not distribution.normalised:
            raise ModelError(
                f"The evidence needs every normalising constant, and that of `{name}` is unknown.",
                "`Ordered` knows its constant when all entries have the same distribution.",
                random.dist.span,
            )
