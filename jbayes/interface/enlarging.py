"""Gives a `GP` a larger basis, if the prior's lengths call for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jbayes.assessment.smooths import LENGTH_DRAWS, prior_lengths
from jbayes.graph import Graph
from jbayes.storage.results import with_lengths


def for_prior(graph: Graph, seed: int, fixed: Mapping[str, Any]) -> Graph:
    """The model with bases that serve the prior's lengths, and not only the posterior's."""
    from jbayes.prediction import prior_predictive

    if not graph.smooths:
        return graph
    lengths = prior_lengths(prior_predictive(graph, LENGTH_DRAWS, seed, fixed))
    return with_lengths(graph, lengths) if lengths else graph
