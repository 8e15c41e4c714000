"""Predictions from a fit's draws or from the prior, for the fitted rows or for new ones.

`planning` runs the steps. `tables` reads the new data, `context` finds the fitted rows that it
needs, and `extension` builds the graph on both. `sampler` draws that graph's variables, and
`simulation` names the results. `invariance` finds what the new rows would change, and `refusals`
refuses what would be wrong. `results` labels the draws, or has `averaging` sum them over rows.

`expectation` puts an outcome's mean or tails in place of its draws. `effects` compares those means
between `scenarios`, in which some `predictors` are changed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.language.new_data import on_replicates, reads_an_outcome
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import thinned
from jbayes.prediction.planning import Query, on_fitted_rows, on_new_rows
from jbayes.prediction.results import dataset
from jbayes.prediction.simulation import Simulation

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Simulation", "planned", "predict", "predictive", "prior", "prior_predictive", "thinned"]

Names = str | Sequence[str] | None
Fixed = Mapping[str, Any] | None


def predict(
    posterior: Posterior,
    new: Any = None,
    *,
    var_names: Names = None,
    given: Names = None,
    fixed: Fixed = None,
    draws: int | None = None,
    seed: int | None = None,
    expected: bool = False,
    groups: Any = None,
    by: Any = None,
    weights: Any = None,
) -> xr.Dataset:
    """Draws of the outcomes and the derived quantities.

    `given` names the outcomes to take as measurements, where the model leaves that open. Calls
    with one `seed` share their noise; by default each table has its own. With `by` or `weights`,
    the rows are averaged.
    """
    if expected not in (True, False):
        raise ModelError(f"`expected` is True or False, not {expected!r:.60}.")
    posterior = posterior if draws is None else thinned(posterior, draws)
    query = _query(posterior, fixed, var_names, given, seed)
    averaged = by is not None or weights is not None
    query = replace(query, expected=bool(expected), groups=groups, averaged=averaged)
    return dataset(_replicates(query) if new is None else on_new_rows(query, new), by, weights)


def prior(graph: Graph, draws: int, seed: int, fixed: Fixed = None) -> xr.Dataset:
    """Draws of the parameters, the derived quantities and the outcomes, as one chain."""
    return dataset(_replicates(Query(graph, None, (1, draws), seed, fixed or {})))


def predictive(
    posterior: Posterior,
    new: Any = None,
    fixed: Fixed = None,
    var_names: Names = None,
    given: Names = None,
    seed: int | None = None,
) -> Simulation:
    """What `predict` draws from, for a view that needs only some of it."""
    query = _query(posterior, fixed, var_names, given, seed)
    return on_fitted_rows(query) if new is None else on_new_rows(query, new)


def prior_predictive(
    graph: Graph,
    draws: int,
    seed: int,
    fixed: Fixed = None,
    new: Any = None,
    var_names: Names = None,
) -> Simulation:
    """What `prior` draws from, for a view that needs only some of it."""
    query = Query(graph, None, (1, draws), seed, fixed or {}, _listed(var_names))
    return on_fitted_rows(query) if new is None else on_new_rows(query, new)


def planned(graph: Graph, new: Any, name: str) -> Simulation:
    """A prediction of no draws. It shows any slip in the new data, and waits for no run."""
    return on_new_rows(Query(graph, None, (1, 0), 0, var_names=[name]), new)


def _listed(names: Names) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _query(
    posterior: Posterior, fixed: Fixed, var_names: Names, given: Names, seed: int | None
) -> Query:
    own_noise, seed = seed is None, posterior.seed if seed is None else seed
    names = _listed(var_names), _listed(given)
    return Query(posterior.graph, posterior, posterior.shape, seed, fixed or {}, *names, own_noise)


def _replicates(query: Query) -> Simulation:
    """The fitted rows anew. An expression of an outcome follows its replicates."""
    hide = query.var_names or reads_an_outcome(query.graph)
    return on_fitted_rows(query, on_replicates(query.graph) if hide else None)
