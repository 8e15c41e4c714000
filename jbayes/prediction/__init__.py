"""Predictions from a fit's draws or from the prior, for the fitted rows or for new ones.

`planning` runs the steps. `tables` reads the new data, `context` finds the fitted rows that it
needs, and `extension` builds the graph on both. `sampler` draws that graph's variables, and
`simulation` names the results. `invariance` finds what the new rows would change, and `refusals`
refuses what would be wrong.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes import limits
from jbayes.backend.threads import one_blas_thread
from jbayes.errors import ModelError
from jbayes.graph import Graph, Node
from jbayes.language.new_data import on_replicates, reads_an_outcome
from jbayes.posterior.block import BaseBlock
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import thinned
from jbayes.prediction.planning import Query, on_fitted_rows, on_new_rows
from jbayes.prediction.simulation import Simulation
from jbayes.progress import in_parallel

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
) -> xr.Dataset:
    """Draws of the outcomes and the derived quantities.

    `given` names the outcomes to take as measurements, where the model leaves that open. Calls
    with one `seed` share their noise; by default each table has its own.
    """
    posterior = posterior if draws is None else thinned(posterior, draws)
    query = _query(posterior, fixed, var_names, given, seed)
    return _dataset(_replicates(query) if new is None else on_new_rows(query, new))


def prior(graph: Graph, draws: int, seed: int, fixed: Fixed = None) -> xr.Dataset:
    """Draws of the parameters, the derived quantities and the outcomes, as one chain."""
    return _dataset(_replicates(Query(graph, None, (1, draws), seed, fixed or {})))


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


def _dataset(simulation: Simulation) -> xr.Dataset:
    import xarray as xr

    nodes = {name: simulation.node(name) for name in simulation.wanted}
    if not nodes:
        raise ModelError(
            "The model has no outcome or derived quantity to predict.",
            "An outcome is a column with a `~` line; `target +=` cannot be drawn from.",
        )
    _check_size(simulation, nodes)
    values = {name: np.empty(simulation.shape + node.shape) for name, node in nodes.items()}

    def fill(block: BaseBlock) -> None:
        for name, node in nodes.items():
            values[name][block.chain, block.draws] = block.value(node)

    with one_blas_thread():
        in_parallel(fill, simulation.blocks(list(nodes.values())))
    undefined = list(_undefined(simulation, values))
    for problem in simulation.warnings + undefined:
        warnings.warn(problem, stacklevel=4)
    arrays = {name: simulation.label(values.pop(name), name, name) for name in nodes}
    return xr.Dataset(arrays, attrs={"notes": "\n".join(simulation.notes + undefined)})


def _check_size(simulation: Simulation, nodes: Mapping[str, Node]) -> None:
    entries = math.prod(simulation.shape) * sum(node.size for node in nodes.values())
    if entries > limits.RESULT_ENTRIES:
        raise ModelError(
            f"These draws would take {8e-9 * entries:,.0f} GB; the limit is"
            f" {8e-9 * limits.RESULT_ENTRIES:,.0f} GB.",
            'Ask for fewer draws (`draws=200`), rows or names; `var_names="mean(y)"` summarises.',
        )


def _undefined(simulation: Simulation, values: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A note for each outcome that has NaN for some draws."""
    for name in simulation.outcomes:
        if name in values and np.isnan(values[name].min()):
            yield (
                f"{np.isnan(values[name]).mean():.2%} of the draws of `{name}` are NaN: there, an"
                f" argument of `{simulation.graph.variables[name].definition}` is out of range."
            )
