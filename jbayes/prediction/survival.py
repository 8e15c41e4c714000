"""Survival curves: the chance that an outcome exceeds each of some times."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.data import as_labels, to_column
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Random
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.posterior.draws import Posterior
from jbayes.prediction.expectation import exceedance, unwrapped
from jbayes.prediction.planning import Query, on_fitted_rows, on_new_rows
from jbayes.prediction.refusals import require_inputs
from jbayes.prediction.results import dataset

if TYPE_CHECKING:
    import xarray as xr


def survival(
    posterior: Posterior,
    times: Any,
    new: Any = None,
    var: str | None = None,
    by: Any = None,
    weights: Any = None,
    groups: Any = None,
) -> xr.DataArray:
    """The (chain, draw, row, time) chances, or their means over the rows in each group."""
    graph, points = posterior.graph, _times(times)
    name = _outcome(graph, var)
    query = Query.about(posterior, name, groups)
    simulation = on_fitted_rows(query) if new is None else on_new_rows(query, new)
    random = simulation.graph.variables[name].node
    assert isinstance(random, Random)
    axis = Axis(len(points), "levels", "times", as_labels(points))
    node = exceedance(random, points, axis)
    require_inputs(simulation.sampler, simulation.extension.new_part(node))
    simulation.expected = True  # The node is no draw of the outcome.
    found = dataset(simulation, by, weights, {name: node})
    array = found[name].rename("survival")
    # The name is the times', though the new data or a grouping may have it too.
    array = array.rename({"time": "time_"}) if "time" in array.coords else array
    notes = [f"The chance that `{name}` exceeds each time.", *filter(None, [found.attrs["notes"]])]
    return array.rename({array.dims[-1]: "time"}).assign_attrs(outcome=name, notes="\n".join(notes))


def _times(times: Any) -> np.ndarray:
    is_table = isinstance(times, pd.DataFrame | dict)
    column = None if is_table else to_column("times", times)
    if column is None or column.levels is not None or column.values.ndim > 1:
        raise ModelError(
            "`times` must be a number or a list of numbers.",
            "Give them in the outcome's unit, and new rows after them: `survival([1, 5], new)`.",
        )
    if not column.values.size or np.isnan(column.values).any():
        raise ModelError("`times` is empty or has a gap.", "Give one number or more.")
    return np.atleast_1d(column.values)


def _outcome(graph: Graph, var: str | None) -> str:
    """The variable that `var` names, or the only outcome; it must have tails."""
    observed = {k: v for k, v in graph.variables.items() if v.role == "observed"}
    names = [str(var)] if var else [name for name, each in observed.items() if each.is_outcome]
    if len(names) != 1 or names[0] not in observed:
        known = listing(f"`{name}`" for name in observed) or "nothing"
        remedy = f"This model observes {known}. Choose one with `var=`."
        cause = f"`{var}` is not observed." if var else "A survival curve is of one outcome."
        raise ModelError(cause, did_you_mean(str(var), observed, remedy))
    (name,) = names
    random = observed[name].node
    assert isinstance(random, Random)
    if random.levels is not None:
        remedy = "`predict(expected=True)` gives the chance of each label."
        raise ModelError(f"`{name}` holds labels, which exceed no time.", remedy, random.span)
    if not with_unknown_arguments(unwrapped(random.dist, limits=False)).has_cdf:
        raise ModelError(
            f"The distribution of `{name}` has no cumulative distribution function here.",
            f'Take the share of its draws beyond each time: `predict(var_names="{name} > 5")`.',
            random.span,
        )
    return name
