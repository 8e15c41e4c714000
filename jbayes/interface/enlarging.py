"""Starts a run again with a larger basis for a `GP`, if its draws show that it needs one."""

from __future__ import annotations

from collections.abc import Callable

from jbayes.assessment.smooths import better_lengths
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.runtime.run import Review
from jbayes.snapshot import Draws
from jbayes.storage.results import Results, with_lengths
from jbayes.target import Target

_MOST_ENLARGEMENTS = 6
"""Two are seldom passed. If a basis is still too small after these, `diagnose` says so."""


def enlarging(results: Results, options: Options) -> Review | None:
    """The review of the run whose model these results hold, if that has anything to enlarge."""
    graph, left = results.compiled.graph, _MOST_ENLARGEMENTS
    # A fit with rows held out keeps the basis of the whole fit, as it keeps its statistics.
    if not graph.smooths or (graph.hidden and not graph.prior):
        return None

    def review(draws: Draws) -> Callable[[], Target] | None:
        posterior = Posterior(results.compiled, draws, options.seed or 0)
        if not (lengths := better_lengths(posterior) if left else None):
            return None
        compiled = with_lengths(results.compiled, posterior.graph.lengths | lengths, options)

        def replace() -> Target:
            nonlocal left
            left, results.compiled = left - 1, compiled
            return compiled.target

        return replace

    return review
