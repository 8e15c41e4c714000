"""Starts a run again on another density, if its draws show that the first will not do."""

from __future__ import annotations

from collections.abc import Callable

from jbayes.assessment.smooths import better_lengths
from jbayes.assessment.trust import failed_rewrites
from jbayes.compiler import compile_model
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.runtime.run import Review
from jbayes.snapshot import Draws
from jbayes.storage.results import Results, with_lengths
from jbayes.target import Target

_MOST_ENLARGEMENTS = 6
"""Two are seldom passed. If a basis is still too small after these, `diagnose` says so."""


def review_of(results: Results, options: Options) -> Review | None:
    """It gives a `GP` a larger basis, and switches off a rewrite that fails on this posterior."""
    graph, plan = results.compiled.graph, results.compiled.plan
    # A fit with rows held out keeps the basis of the whole fit, as it keeps its statistics.
    left = _MOST_ENLARGEMENTS if graph.smooths and (graph.prior or not graph.hidden) else 0
    if not (left or plan.integrals or plan.gibbs):
        return None

    def review(draws: Draws) -> Callable[[], Target] | None:
        posterior = Posterior(results.compiled, draws, options.seed or 0)
        failed = failed_rewrites(posterior)
        lengths = better_lengths(posterior) if left and not failed else None
        if not (failed or lengths):
            return None
        larger = with_lengths(posterior.graph, lengths) if lengths else posterior.graph
        compiled = compile_model(larger, [*results.compiled.without, *failed], plan.mode)

        def replace() -> Target:
            nonlocal left
            left, results.compiled = left - bool(lengths), compiled
            return compiled.target

        return replace

    return review
