"""The average effect of a predictor on the mean of an outcome."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Node, Random, ops
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import causes
from jbayes.graph.row_groups import Cells
from jbayes.language.new_data import notebook_calls
from jbayes.posterior.draws import Posterior, check_result
from jbayes.prediction import expectation
from jbayes.prediction.averaging import totals
from jbayes.prediction.planning import Query, merger_for, on_fitted_rows, on_new_rows
from jbayes.prediction.predictors import (
    Predictor,
    Reads,
    distinct,
    expected_value,
    is_dated,
    named,
    predictors,
)
from jbayes.prediction.results import Averages, rows_first
from jbayes.prediction.row_order import Rows
from jbayes.prediction.scenarios import Changes, Scenarios, Shift
from jbayes.prediction.simulation import Simulation
from jbayes.progress import walk

if TYPE_CHECKING:
    import xarray as xr

SCALES = ("difference", "ratio", "odds")
_STEP = 1e-5
"""Of a central difference, in sds of the predictor. Its error is then about 1e-10."""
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
) -> xr.DataArray:
    """The (chain, draw, ...) change in an outcome's mean with `x`, averaged over rows."""
    if scale not in SCALES:
        remedy = did_you_mean(str(scale), SCALES, f"It is one of {quoted(SCALES)}.")
        raise ModelError(f"There is no scale {scale!r}.", remedy)
    graph = posterior.graph
    aliases = named(graph, x)
    name, reads = _outcome(graph, var, aliases)
    aliases.sort(key=lambda each: each.column not in reads.columns)
    predictor, settings = reads.classified(aliases[0]), _settings(graph, at)
    query = Query(
        graph, posterior, posterior.shape, posterior.seed, var_names=[name], groups=groups
    )
    query = replace(query, own_noise=True, inputs_checked_later=True)
    for each in (*aliases, *(each for setting in settings for each in setting.predictors)):
        _require_own_rows(query, reads, each)
    base = on_fitted_rows(query) if new is None else on_new_rows(query, new)
    compared = _compared(base, predictor, values)
    if compared is not None and any(aliases[0] in setting.predictors for setting in settings):
        raise ModelError(f"`at` sets `{x}`, whose effect is asked for.", "Use `values=` alone.")

    rows = rows_first(base.extension.new_part(expected_value(base.graph, name)))
    averages = Averages.of(base, rows.axes[0], by, _frequencies(base, name) if weights is None else weights)  # fmt: skip
    count = np.prod([len(each.values) for each in (*settings, *filter(None, [compared]))], dtype=float)  # fmt: skip
    if count > _MOST_SCENARIOS:
        cause = f"This asks for {count:,.0f} settings of the predictors; the limit is"
        raise ModelError(f"{cause} {_MOST_SCENARIOS:,}.", "Give fewer `values=` or fewer in `at=`.")
    axes = [axis for each in (compared, *settings) if each and (axis := each.axis)]
    check_result(rows, (*base.shape, int(count), averages.cells.size, *rows.shape[1:]))
    change = _Change(base, name, scale, averages.cells, averages.shares(name))
    grid = [
        [(each, value) for setting, value in zip(settings, point, strict=True) for each in setting.predictors]
        for point in itertools.product(*(setting.values for setting in settings))
    ]  # fmt: skip
    if compared is None:
        found = change.slopes(aliases, grid, reads.across_rows(predictor.column))
    else:
        found = change.contrasts(aliases, grid, compared.values)
    shape = (*base.shape, *(axis.size for axis in axes), *found.shape[4:])
    result = averages.label(found.reshape(shape), rows, "effect", axes)
    notes = [*_notes(base, name, predictor, compared, reads, scale), *base.notes]
    if (undefined := np.isnan(result.values).any((0, 1)) & averages.filled(rows)).any():
        share = np.isnan(result.values[:, :, undefined]).mean()
        cause = f"The mean of `{name}` does not exist, or an argument of its line is out of range,"
        if share == 1:
            raise ModelError(f"{cause} at these values of `{x}`.", "Choose other `values=`.")
        base.warnings.append(f"{cause} in {share:.2%} of the draws. Those are NaN.")
    for problem in base.warnings:
        warnings.warn(problem, stacklevel=3)
    return result.assign_attrs(predictor=x, outcome=name, scale=scale, notes="\n".join(notes))


def _outcome(graph: Graph, var: str | None, aliases: Sequence[Predictor]) -> tuple[str, Reads]:
    """The quantity that is asked about: `var`, or else the one outcome that the predictor reaches."""
    names = [var] if var else [name for name, each in graph.variables.items() if each.is_outcome]
    if not names:
        remedy = 'Name a quantity that has a value for each row: `var="mu"`.'
        raise ModelError("The model has no outcome.", remedy)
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


def _require_own_rows(query: Query, reads: Reads, predictor: Predictor) -> None:
    """Refuse a column that is measured against its other rows, since all rows change at once."""
    graph, name = query.graph, predictor.column
    remedy = "Use `center` or `standardize`, which keep the fitted statistics; or compare two calls"
    remedy += " of `predict`."
    if total := reads.total_of(name):
        cause = f"This reads all the rows of `{name}` at once, and would change along with them."
        raise ModelError(cause, remedy, total.span)
    spans = {node.span for node in reads.following(name)}
    for call in (call for call in notebook_calls(graph).values() if call.span in spans):
        places = tuple(at for at, axis in call.axes().items() if axis.kind == "rows")
        if places and not merger_for(query, []).reading(Rows(call, places)).apart:
            cause = f"`{call.name}` does not work row by row, so `{name}` cannot be changed in it."
            raise ModelError(cause, remedy, call.span)
    own = graph.variables.get(str(query.var_names and query.var_names[0]))
    if own and own.name in graph.recurrent and reads.across_rows(name):
        raise ModelError(
            f"`{own.name}` reads its own past and that of `{name}`, which cannot change without it.",
            'Name the part of its mean that has no past, as in `mu = a + b * x`, and add `var="mu"`.',
            own.span,
        )


@dataclass(frozen=True, eq=False)
class _Setting:
    """The values that a predictor is given in turn, and their axis in the result if they have one."""

    predictors: Sequence[Predictor]
    values: Sequence[Any]
    axis: Axis | None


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


def _compared(base: Simulation, predictor: Predictor, values: Any) -> _Setting | None:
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
        cause = f"The outcome does not change smoothly with `{predictor.name}`, so it has no slope."
        raise ModelError(cause, "Give the two values to compare: `values=(low, high)`.")
    if kind in ("number", "flag"):
        return None if kind == "number" else _Setting([predictor], [0, 1], None)
    column = predictor.of(base.extension.fitted.inputs[predictor.column])
    codes = distinct(column)
    labels = as_labels(codes) if column.levels is None else column.levels[codes.astype(int)]
    own = list(labels.astype(bool) if column.boolean else labels)
    if len(own) < 2:
        cause = f"`{predictor.name}` has only the level {quoted(labels)} in the fitted rows."
        raise ModelError(cause, "An effect compares two levels.")
    return _Setting([predictor], own, _axis(name, own[1:]))


def _frequencies(base: Simulation, name: str) -> np.ndarray | None:
    """How many times each row counts in the fit, if the rows have that."""
    node = base.graph.expression(name)
    if not isinstance(node, Random) or node.weights is None or node.weights.ndim != 1:
        return None
    values = node.weights[-base.extension.new_part(node).shape[0] :]
    return None if np.isnan(values).all() else np.nan_to_num(values)


@dataclass(frozen=True, eq=False)
class _Change:
    """Computes (chain, draw, comparison, setting, *cells, ...) effects on the quantity `name`."""

    base: Simulation
    name: str
    scale: str
    cells: Cells
    shares: np.ndarray

    def contrasts(
        self, aliases: Sequence[Predictor], grid: Sequence[Changes], values: Sequence[Any]
    ) -> np.ndarray:
        every = [[*at, *((each, value) for each in aliases)] for value in values for at in grid]
        scenarios = Scenarios(self.base, self.name, every)
        means = np.stack([self._sums(scenarios, each, self.shares[None])[0] for each in walk(every)], 2)  # fmt: skip
        means = means.reshape(*means.shape[:2], len(values), len(grid), *means.shape[3:])
        with np.errstate(all="ignore"):
            if self.scale == "odds":
                means = means / (1 - means)
            compare = np.subtract if self.scale == "difference" else np.divide
            return compare(means[:, :, 1:], means[:, :, :1])

    def slopes(
        self, aliases: Sequence[Predictor], grid: Sequence[Changes], across_rows: bool
    ) -> np.ndarray:
        """On the other scales, the factor for one unit: the exponential of the slope of the log."""
        found = []
        for at in walk(grid):
            x = aliases[0]
            columns = Scenarios(self.base, self.name, [[]]).columns(at) if at else {}
            column = x.of(columns.get(x.column, self.base.graph.inputs[x.column]))
            step = _step(column, x.of(self.base.extension.fitted.inputs[x.column]), across_rows)
            every = [[*at, *((each, Shift(sign * step)) for each in aliases)] for sign in (-1, 1)]
            scenarios = Scenarios(self.base, self.name, every)
            own = step[-len(self.shares) :] if step.ndim else step
            weights = np.array([self.shares / (2 * own), self.shares / 2])
            weights = weights[:1] if self.scale == "difference" else weights
            below, above = (self._sums(scenarios, each, weights) for each in walk(every))
            slope, mean = above[0] - below[0], above[-1] + below[-1]
            with np.errstate(all="ignore"):
                spread = mean * (1 - mean) if self.scale == "odds" else mean
                found.append(slope if self.scale == "difference" else np.exp(slope / spread))
        return np.stack(found, 2)[:, :, None]

    def _sums(self, scenarios: Scenarios, changes: Changes, weights: np.ndarray) -> np.ndarray:
        """Weighted sums of the mean. For odds, they are shares of the most that it could be."""
        graph = scenarios.graph(changes)
        node = rows_first(scenarios.node(graph, changes))
        most = self._most(graph) if self.scale == "odds" else None
        sums = totals(self.base, node, self.cells, weights)
        if most is not None:
            sums /= totals(self.base, most, self.cells, self.shares[None])
        if self.scale != "difference" and (sums[-1] < 0).any():
            cause = f"The mean of `{self.name}` is negative in some draws, so it has no ratio."
            raise ModelError(cause, 'Use `scale="difference"`.')
        if most is not None and (sums[-1] > 1 + _STEP).any():
            raise self._no_odds()
        return sums

    def _most(self, graph: Graph) -> Node:
        """The upper end of each row's mean: 1 for a chance, and the trials for a count of them."""
        node, lower, upper = graph.expression(self.name), 0.0, 1.0
        if isinstance(node, Random) and not expectation.has_categories(node):
            with np.errstate(all="ignore"):
                dist = expectation.unwrapped(node.dist)
                lower, upper = before_sampling(replace(node, dist=dist)).bounds()
        mean = expected_value(self.base.graph, self.name)
        most = ops.constant(np.broadcast_to(upper, mean.shape), mean.span, mean.axes)
        own = self.base.extension.new_part(most)
        if np.any(lower != 0) or not np.isfinite(own.value).all():  # type: ignore[attr-defined]
            raise self._no_odds()
        return rows_first(own)

    def _no_odds(self) -> ModelError:
        cause = f"`{self.name}` is not a chance, a share or a count of trials, so it has no odds."
        return ModelError(cause, 'Use `scale="ratio"` or `scale="difference"`.')


def _step(column: Column, fitted: Column, across_rows: bool) -> np.ndarray:
    """Half the width of a central difference. Under a log, small values need a smaller one."""
    if is_dated(fitted):
        days = np.asarray((fitted.levels - fitted.levels[0]) / pd.Timedelta(days=1))  # type: ignore[index]
        return np.asarray(round(10 * _STEP * (days.std() or 1) * 86_400e3 + 0.5) / 86_400e3)
    known, values = fitted.values[np.isfinite(fitted.values)], np.abs(column.values)
    spread = (known.std() or abs(known[0]) or 1.0) if len(known) else 1.0
    near = (values > 0) & (values < spread) & (known >= 0).all()
    steps = np.fmax(_STEP * np.where(near, values, spread), _STEP**2 * values)
    return np.asarray(np.median(steps)) if across_rows or np.ptp(steps) == 0 else steps


def _notes(
    base: Simulation,
    name: str,
    predictor: Predictor,
    compared: _Setting | None,
    reads: Reads,
    scale: str,
) -> Iterator[str]:
    graph, x = base.extension.fitted, predictor.name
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
    if between := [each for each in _mediators(graph, {predictor.column}) if graph.given[each].columns & reads.columns]:  # fmt: skip
        yield f"This is a direct effect: {listing(f'`{each}`' for each in between)} did not change."
    if name in graph.recurrent:
        yield f"This is the effect in the same step: the past of `{name}` did not change."
