"""The average effect of a predictor on the mean of an outcome."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.data import as_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Random
from jbayes.graph.nodes import causes
from jbayes.library.smooths.processes import ExactProcess
from jbayes.posterior.draws import Posterior, check_result
from jbayes.prediction import expectation
from jbayes.prediction.differences import SCALES, Differences, no_slope
from jbayes.prediction.outcomes import columns_behind
from jbayes.prediction.planning import Query, merger_for, on_fitted_rows, on_new_rows
from jbayes.prediction.predictors import (
    Predictor,
    Reads,
    expected_value,
    is_dated,
    levels_of,
    named,
    predictors,
)
from jbayes.prediction.results import Averages, rows_first
from jbayes.prediction.row_order import Rows
from jbayes.prediction.scenarios import Changes

if TYPE_CHECKING:
    import xarray as xr

_MOST_SCENARIOS = 10_000
"""Each builds the model again and takes a pass over all the rows."""


def effect(
    posterior: Posterior,
    x: str,
    values: Any = None,
    by: Any = None,
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    scale: str = "difference",
    var: str | None = None,
    weights: Any = None,
    groups: Any = None,
    warn: Callable[[str], None] = partial(warnings.warn, stacklevel=3),  # noqa: B008
) -> xr.DataArray:
    """The (chain, draw, ...) change in an outcome's mean with `x`, averaged over rows."""
    if scale not in SCALES:
        remedy = did_you_mean(str(scale), SCALES, f"It is one of {quoted(SCALES)}.")
        raise ModelError(f"There is no scale {scale!r}.", remedy)
    if not isinstance(var, str | None):
        raise ModelError("An effect is on one quantity.", 'Name it: `var="y"`.')
    graph = posterior.graph
    aliases = named(graph, x)
    name, reads = _outcome(graph, var, aliases)
    aliases.sort(key=lambda each: each.column not in reads.columns)
    predictor, settings = reads.classified(aliases[0]), _settings(graph, at)
    query = Query.about(posterior, name, groups)
    for each in (*aliases, *(each for setting in settings for each in setting.predictors)):
        _require_own_rows(query, name, reads, each)
    base = on_fitted_rows(query) if new is None else on_new_rows(query, new)
    compared = _compared(graph, predictor, values)
    if compared is not None and any(aliases[0] in setting.predictors for setting in settings):
        raise ModelError(f"`at` sets `{x}`, whose effect is asked for.", "Use `values=` alone.")
    if base.extension.merger and base.extension.merger.merges:
        cause = "The new rows are sorted in among the fitted ones, where they cannot be changed."
        raise ModelError(cause, "Leave out `new=`, or compare two calls of `predict`.")
    rows = rows_first(base.extension.new_part(expected_value(base.graph, name)))
    if weights is None and (counts := base.weights(name)) is not None:
        weights = np.nan_to_num(counts)
    averages = Averages.of(base, rows.axes[0], by, weights)
    every = settings if compared is None else [compared, *settings]
    check_result(rows, (*base.shape, _count(every), averages.cells.size, *rows.shape[1:]))

    differences = Differences(base, name, scale, averages.cells, averages.shares(name))
    grid = [[*itertools.chain(*at)] for at in itertools.product(*(s.changes for s in settings))]
    if compared is None:
        found = differences.slopes(aliases, grid, reads)
    else:
        found = differences.contrasts(aliases, grid, compared.values)
    axes = [each.axis for each in every if each.axis]
    found = found.reshape(*base.shape, *(axis.size for axis in axes), *found.shape[4:])
    undefined = _undefined(found, averages.filled(rows, name), name)
    for problem in base.warnings + undefined:
        warn(problem)
    notes = [*_notes(name, predictor, compared, reads, scale), *base.notes, *undefined]
    result = averages.label(found, rows, name, axes).rename("effect")
    return result.assign_attrs(predictor=x, outcome=name, scale=scale, notes="\n".join(notes))


def _count(settings: Sequence[_Setting]) -> int:
    if (count := math.prod(len(each.values) for each in settings)) > _MOST_SCENARIOS:
        raise ModelError(
            f"This asks for {count:,} sets of values; the limit is {_MOST_SCENARIOS:,}.",
            "Give fewer `values=`, or fewer in `at=`.",
        )
    return count


def _undefined(effects: np.ndarray, filled: np.ndarray, name: str) -> list[str]:
    """A note on the NaN in cells that have weight."""
    share = np.isnan(effects[:, :, np.broadcast_to(filled, effects.shape[2:])]).mean()
    cause = f"`{name}` has no mean, or an argument of its line is out of range,"
    if share == 1:
        raise ModelError(f"{cause} in every draw.", "Choose other values, or another `var=`.")
    return [f"{cause} in {share:.2%} of the draws. Those are NaN."] if share else []


def _outcome(graph: Graph, var: str | None, aliases: Sequence[Predictor]) -> tuple[str, Reads]:
    """The quantity that is asked about: `var`, or the one outcome that the predictor reaches."""
    names = [var] if var else [name for name, each in graph.variables.items() if each.is_outcome]
    if not names:
        remedy = 'Name a quantity that has a value for each row: `var="mu"`.'
        raise ModelError("The model has no outcome.", remedy)
    for name in (name for name, each in graph.variables.items() if each.is_outcome):
        if aliases[0].column in columns_behind(graph, name):
            raise ModelError(
                f"`{aliases[0].name}` is an outcome of this model, and no predictor.",
                "If it measures a latent predictor, compare two calls of `predict`.",
            )
        if var != name and var in columns_behind(graph, name):
            raise ModelError(
                f"The model observes `{name}`, from whose mean that of `{var}` does not follow.",
                f"Ask for `{name}`. If it is a log, give `{var}` itself a `LogNormal`.",
            )
    every = {name: Reads(graph, expected_value(graph, name)) for name in names}
    columns, x = {each.column for each in aliases}, aliases[0].name
    reached = [name for name in names if every[name].columns & columns]
    if len(reached) > 1:
        cause = f"`{x}` has an effect on {listing(f'`{name}`' for name in reached)}."
        raise ModelError(cause, f'Choose one: `var="{reached[0]}"`.')
    for name in reached or names:
        node = graph.expression(name)
        joint = isinstance(node, Random) and expectation.joins_rows(node)
        others = [leaf for leaf in causes(node) if leaf not in every[name].behind] if joint else []
        if any(Reads(graph, leaf).columns & columns for leaf in others):
            raise ModelError(
                f"`{x}` is in the covariance of `{name}`, so the curve along it is integrated out.",
                f"Write the curve as `f ~ GP({x}, ...)`, or compare two calls of `predict`.",
                node.span,
            )
    if not reached:
        raise _no_effect(graph, names, x, columns)
    return reached[0], every[reached[0]]


def _no_effect(graph: Graph, names: Sequence[str], x: str, columns: set[str]) -> ModelError:
    others = list(dict.fromkeys(each.name for name in names for each in predictors(graph, name)))
    remedy = f"The predictors are {quoted(others, 12)}." if others else "It has no predictors."
    if between := _mediators(graph, columns):
        remedy = (
            f'It acts on `{between[0]}`, which keeps its values: ask with `var="{between[0]}"`.'
        )
    listed = listing(f"`{name}`" for name in names)
    return ModelError(f"The mean of {listed} does not depend on `{x}`.", remedy)


def _mediators(graph: Graph, columns: set[str]) -> list[str]:
    """The observed covariates whose own lines read these columns."""
    covariates = (v for v in graph.variables.values() if v.role == "observed" and not v.is_outcome)
    return [
        variable.name
        for variable in covariates
        if not graph.given[variable.name].columns & columns
        and any(Reads(graph, leaf).columns & columns for leaf in causes(variable.node))
    ]


def _require_own_rows(query: Query, outcome: str, reads: Reads, predictor: Predictor) -> None:
    """Refuse a column that is measured against its other rows, since all rows change at once."""
    graph, name = query.graph, predictor.column
    remedy = "Use `center` or `standardize`, which keep the fitted statistics; or compare two calls"
    remedy += " of `predict`."
    if total := reads.total_of(name):
        cause = f"This reads all the rows of `{name}` at once, and would change along with them."
        raise ModelError(cause, remedy, total.span)
    for call in reads.calls(name):
        places = tuple(at for at, axis in call.axes().items() if axis.kind == "rows")
        if places and not merger_for(query, []).reading(Rows(call, places)).apart:
            cause = f"`{call.name}` does not work row by row, so `{name}` cannot be changed in it."
            raise ModelError(cause, remedy, call.span)
    if outcome in graph.recurrent and reads.across_rows(name):
        raise ModelError(
            f"`{outcome}` reads its own past and that of `{name}`, which cannot change without it.",
            'Name the part of its mean that has no past, `mu = a + b * x`, and add `var="mu"`.',
            graph.variables[outcome].span,
        )


@dataclass(frozen=True, eq=False)
class _Setting:
    """The values that a predictor is given in turn, and their axis in the result if any."""

    predictors: Sequence[Predictor]
    values: Sequence[Any]
    axis: Axis | None

    @property
    def changes(self) -> list[Changes]:
        return [[(each, value) for each in self.predictors] for value in self.values]


def _listed(values: Any) -> list[Any] | None:
    return list(values) if pd.api.types.is_list_like(values) and np.ndim(values) else None


def _axis(name: str, values: Sequence[Any]) -> Axis:
    return Axis(len(values), "levels", name, as_labels(values))


def _settings(graph: Graph, at: Mapping[str, Any] | None) -> list[_Setting]:
    if not isinstance(at, Mapping | None):
        raise ModelError("`at` maps predictors to values.", 'Write `at={"age": 40}`.')
    found = []
    for name, value in (at or {}).items():
        if (values := _listed(value)) == []:
            raise ModelError(f"`at` has no value for `{name}`.", "Give one, or a list.")
        axis = None if values is None else _axis(name, values)
        found.append(_Setting(named(graph, name), values or [value], axis))
    return found


def _compared(graph: Graph, predictor: Predictor, values: Any) -> _Setting | None:
    """The values of which each is compared with the first. None for a slope."""
    name, kind = predictor.short_name, predictor.kind
    if values is not None:
        if len(own := _listed(values) or ()) < 2:
            remedy = f'For the slope at one value, write `at={{"{predictor.name}": ...}}`.'
            raise ModelError(
                "`values` needs two values or more, to compare with the first.", remedy
            )
        return _Setting([predictor], own, _axis(name, own[1:]) if len(own) > 2 else None)
    if kind in ("steps", "argument"):
        raise no_slope(predictor)
    if kind in ("number", "flag"):
        return None if kind == "number" else _Setting([predictor], [0, 1], None)
    labels = levels_of(predictor.of(graph.inputs[predictor.column]))
    if len(own := list(labels)) < 2:
        cause = f"`{predictor.name}` has only the level {quoted(labels)} in the fitted rows."
        raise ModelError(cause, "An effect compares two levels.")
    return _Setting([predictor], own, _axis(name, own[1:]))


def _notes(
    name: str,
    predictor: Predictor,
    compared: _Setting | None,
    reads: Reads,
    scale: str,
) -> Iterator[str]:
    graph, x = reads.graph, predictor.name
    node = graph.expression(name)
    what = f"the mean of `{name}`"
    if isinstance(node, Random) and expectation.has_categories(node):
        what = f"the chance of each `{name}`"
    elif isinstance(node, Random) and node.levels is not None:
        what = f"the chance that `{name}` is {quoted(node.levels[1:])}"
    size = {"difference": "The change in", "ratio": "The factor on", "odds": "The odds ratio of"}
    if compared is None:
        unit = "day" if is_dated(graph.inputs[predictor.column]) else "unit"
        yield f"{size[scale]} {what} for each {unit} of `{x}`."
    else:
        first, *others = as_labels(compared.values)
        goal = "each other value" if len(others) > 1 else quoted(others)
        yield f"{size[scale]} {what} as `{x}` goes from {quoted([first])} to {goal}."
    between = _mediators(graph, {predictor.column})
    if between := [each for each in between if graph.given[each].columns & reads.columns]:
        yield f"This is a direct effect: {listing(f'`{each}`' for each in between)} did not change."
    smooths = (each for node, each in reads.smooths.items() if node in reads.behind)
    for smooth in (each for each in smooths if predictor.column in each.columns):
        if compared is None and isinstance(smooth.basis, ExactProcess):
            yield f"The slope of `{smooth.name}` is that of the curve through its fitted values."
    if name in graph.recurrent:
        yield f"This is the effect in the same step: the past of `{name}` did not change."
