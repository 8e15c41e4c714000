"""Sliders for the predictors and the parameters, and the predictions that follow from them."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from jbayes.errors import listing
from jbayes.posterior.draws import Posterior
from jbayes.prediction import thinned
from jbayes.widgets.charts.curves import (
    MOST_CURVES,
    MOST_POINTS,
    Observations,
    curve_charts,
    distribution_chart,
    observations_of,
)
from jbayes.widgets.charts.scales import Scale
from jbayes.widgets.charts.series import series_chart
from jbayes.widgets.controls.form import Form, FormView, round_slider
from jbayes.widgets.controls.parameters import pinned_values
from jbayes.widgets.controls.point import chosen_point, held_point
from jbayes.widgets.controls.predictive import LOG, MASS
from jbayes.widgets.controls.series import chosen_track, horizon, thinning_notes
from jbayes.widgets.estimates import spaced
from jbayes.widgets.exploring import conditional, series
from jbayes.widgets.exploring.censoring import flags_of
from jbayes.widgets.exploring.conditional import Point, Predictions, Response, responses, simulator
from jbayes.widgets.exploring.predictors import (
    MOST_LEVELS,
    Predictor,
    groups_above,
    predictors,
    undrawn_rows,
)
from jbayes.widgets.exploring.replication import kind_of, on_log_axis
from jbayes.widgets.exploring.timeline import Timeline, timeline
from jbayes.widgets.page import Omission, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request
from jbayes.widgets.views.outlook import Outlook
from jbayes.widgets.views.smooths import SmoothCharts


class Explore(FormView):
    title = "Explore"

    def __init__(
        self, fit: ViewedFit, names: list[str] | None = None, preset: Request | None = None
    ):
        super().__init__(fit, preset)
        self.names = names
        self.close()  # Makes the caches.

    def close(self) -> None:
        self._thinned = lru_cache(1)(thinned)
        self._timeline = lru_cache(2)(partial(timeline, self.fit.graph))
        self._smooths = SmoothCharts(self.fit.graph)
        self._can_vary = lru_cache(1)(_can_vary)
        self._inputs = lru_cache(2)(partial(predictors, self.fit.graph))

    def fill(self, form: Form) -> Page:
        graph, offered = self.fit.graph, responses(self.fit.graph)
        if not offered:
            raise NothingToShow("Nothing in this model varies from row to row.")
        label = form.choose("outcome", "quantity", self.names or list(offered), group="Plot")
        response = offered[label]
        columns = response.variable.node.size // response.rows
        form.left_out(columns, f"columns of `{response.variable.name}`", MOST_LEVELS, "are offered")
        name, inputs = response.variable.name, self._inputs(response.variable.name)
        line = self._timeline(name)
        draws = conditional.affordable_draws(graph, response.variable)
        draws = min(draws, series.affordable_draws(response.variable)) if line else draws
        posterior = self._thinned(self.posterior(), draws)
        free = self._can_vary(posterior, name)
        varied = {each.name: each for each in inputs if free and len(each.distinct) > 1}
        options = list(dict.fromkeys([*([line.name] if line else []), *varied]))
        known = [each for each in options if f"unknown:{each}" not in form.preset] or options
        chosen = known and form.choose("along", "along", options, value=known[0], group="Plot")
        if line and chosen == line.name:
            return self._over_time(form, label, response, posterior, line)
        if not free and name in graph.smooths:
            form(MASS, group="Plot", label="interval")
            point, _ = chosen_point(form, [each for each in inputs if not each.smooth], None)
            _note_unused(form, point)
            return Page(self._smooths(form, posterior, name, point, itself=True))
        if not free:
            return self._over_rows(form, label, response, posterior)
        along = varied.get(chosen) if chosen else None
        form(MASS, group="Plot", label="interval")
        point, levels = chosen_point(form, inputs, along)
        _note_unused(form, point)
        simulate = simulator(posterior, [name], pinned_values(form, name, levels, posterior))
        skewed = bool(along and along.skewed and not point[along] <= 0)
        x_log = skewed and form.peek(LOG)
        if inputs or response.variable.axes:
            found = conditional.predict_along(simulate, graph, response, point, along, x_log)
        else:
            found = conditional.predict_rows(simulate, response, np.empty(0), 0)
        y_log = on_log_axis(response.variable, found.outcomes)
        logs = (skewed or y_log) and form(LOG, group="Plot")
        data = observations_of(label, response, along, found.x)
        data = replace(data, x_scale=Scale(x_log), y_scale=Scale(y_log and logs))
        if along is None:
            return Page([distribution_chart(data, found)], notes=[_NO_PREDICTOR])
        matching, text = _matching_rows(point, along)
        if not matching.any():
            form.notes.append("No row of the data has this combination of groups.")
        _note_omissions(form, data, along, found, matching)
        _note_censored(form, response)
        _note_held(form, point, along)
        charts = curve_charts(data, found, matching, text)
        return Page([*charts, *self._smooths(form, posterior, name, point)], layout="traces")

    def _over_time(
        self, form: Form, label: str, response: Response, posterior: Posterior, line: Timeline
    ) -> Page:
        """One series with its forecast, above the hidden states that it comes from."""
        graph, name = self.fit.graph, response.variable.name
        if kind_of(response.variable)[1] is None:
            form(MASS, group="Plot", label="interval")
        track = chosen_track(form, line)
        outlook = Outlook(graph, name, track, horizon(form, track))
        point = held_point(form, outlook.held, outlook.future.last)
        _note_unused(form, point)
        fixed = pinned_values(form, name, line.levels(track.name), posterior)
        shown = {label: response, **series.hidden_states(graph, name)}
        names = [each.variable.name for each in shown.values()]
        simulate = simulator(posterior, names, fixed)
        forecasts, notes = outlook.forecasts(simulate, shown, point)
        fitted, charts = simulate(None), []
        for key, each in shown.items():
            past = series.history(fitted, posterior, each, track)
            charts.append(series_chart(key, each, track, past, forecasts.get(key)))
        charts += self._smooths(form, posterior, name, point)
        return Page(charts, notes=[*fitted.notes, *notes, *thinning_notes(track)])

    def _over_rows(self, form: Form, label: str, response: Response, posterior: Posterior) -> Page:
        """The fitted rows, since no others lie among them."""
        name, count = response.variable.name, response.rows
        form(MASS, group="Plot", label="interval")
        row = int(form(round_slider("row", "row", count // 2, 0, count - 1, True, group="At")))
        fixed = pinned_values(form, name, {}, posterior)
        rows = spaced(count, conditional.MOST_ROWS).astype(float)
        simulate = simulator(posterior, [name], fixed)
        found = conditional.predict_rows(simulate, response, rows, row).through(row)
        numbers = Predictor("row", "", 0, np.arange(count, dtype=float))
        data = observations_of(label, response, numbers)
        note = f"`{name}` cannot be predicted between its rows, so these are the fitted ones."
        form.not_drawn(count, "rows", len(found.x), "have predictions: evenly spaced ones")
        matching = np.ones(count, bool)
        _note_omissions(form, data, numbers, found, matching)
        _note_unused(form, {})
        charts = curve_charts(data, found, matching, "")
        return Page(charts, notes=[note], layout="traces")


_MOST_HELD = 12
_NO_PREDICTOR = "No predictor varies between the rows, so this holds for any new one."


def _can_vary(posterior: Posterior, name: str) -> bool:
    graph = posterior.graph
    return conditional.can_vary(simulator(posterior, [name]), graph, graph.variables[name])


def _matching_rows(point: Point, along: Predictor) -> tuple[np.ndarray, str]:
    """The rows that share the point's groups and switches, and those in words."""
    matching, text = np.ones(len(along.values), bool), []
    for each, value in point.items():
        grouping = each.levels is not None or len(each.distinct) == 2
        implied = any(point[group] != group.new for group in groups_above(each, [*point]))
        if grouping and each is not along and not implied and value in each.distinct:
            matching &= each.values == value
            text.append(f"{each.name} = {each.word(value)}")
    return matching, ", ".join(text) if len(text) < 3 else "rows of the chosen groups"


def _note_omissions(
    form: Form, data: Observations, along: Predictor, found: Predictions, matching: np.ndarray
) -> None:
    """Say what the curves' chart leaves out."""
    if data.kind == "labels":
        form.not_drawn(len(data.labels), "labels", MOST_CURVES, "have curves: the likeliest")
    else:
        counts = np.bincount(matching[data.present], minlength=2)
        kept = int(counts.clip(max=MOST_POINTS).sum())
        form.not_drawn(int(counts.sum()), "rows", kept, "random ones are drawn")
        form.notes += undrawn_rows(along, ~np.isnan(data.y), data.x_scale.log)
    if along.levels is not None:
        which = "the largest" if along.calendar is None else "from all over its range"
        what = f"levels of `{along.name}`"
        form.not_drawn(len(along.distinct), what, len(found.x), f"have predictions: {which}")
    if not np.isfinite(found.expected[:, :-1]).all():
        form.notes.append("The curve is left out wherever the expected value is not finite.")
    if found.chosen is None:
        form.notes.append(f"The point has no known `{along.name}`, so it is not on the curve.")


def _note_censored(form: Form, response: Response) -> None:
    if any(np.nansum(flag.value) for flag, _ in flags_of(response.variable.node)):
        form.notes.append(Omission("Censored values are drawn at their bounds."))


def _note_held(form: Form, point: Point, along: Predictor) -> None:
    """Say where the other predictors are, since a saved figure has no sliders to show it."""
    known = ((each, at) for each, at in point.items() if each is not along and not np.isnan(at))
    if held := [f"{each.name} = {each.word(at)}" for each, at in known]:
        form.notes.append(Omission(f"At {listing(held, _MOST_HELD)}."))


def _note_unused(form: Form, point: Point) -> None:
    """Say which values of `at=` have no part in this picture."""
    given = (key.partition(":") for key in form.preset)
    names = {name for kind, _, name in given if kind in ("at", "unknown")}
    if unused := sorted(names - {each.name for each in point}):
        listed = listing(f"`{name}`" for name in unused)
        form.notes.append(f"This picture does not use the value that `at=` gives for {listed}.")
