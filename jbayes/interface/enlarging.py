"""Gives a `GP` a larger basis, if the lengths of a run or of the prior call for one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from jbayes.assessment.smooths import LENGTH_DRAWS, better_lengths, prior_lengths
from jbayes.compiler import compile_model
from jbayes.graph import Graph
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
        larger = with_lengths(posterior.graph, lengths)
        compiled = compile_model(larger, options.without, options.traits.mode)

        def replace() -> Target:
            nonlocal left
            left, results.compiled = left - 1, compiled
            return compiled.target

        return replace

    return review


def for_prior(graph: Graph, seed: int, fixed: Mapping[str, Any]) -> Graph:
    """The model with bases that serve the prior's lengths, and not only the posterior's."""
    from jbayes.prediction import prior_predictive

    if not graph.smooths:
        return graph
    lengths = prior_lengths(prior_predictive(graph, LENGTH_DRAWS, seed, fixed))
    return with_lengths(graph, lengths) if lengths else graph
