"""Sliders for the predictors and the parameters, and the predictions that follow from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from jbayes.posterior.draws import Posterior
from jbayes.prediction import thinned
from jbayes.widgets.charts.curves import (
    MOST_POINTS,
    Observations,
    curve_charts,
    distribution_chart,
    observations_of,
)
from jbayes.widgets.charts.series import series_chart
from jbayes.widgets.controls.form import Form, FormView, round_slider
from jbayes.widgets.controls.parameters import pinnable, pinned_values
from jbayes.widgets.controls.predictive import MASS
from jbayes.widgets.controls.series import chosen_track, horizon, thinning_notes
from jbayes.widgets.estimates import spaced
from jbayes.widgets.exploring import conditional, series
from jbayes.widgets.exploring.conditional import Point, Response, responses, simulator
from jbayes.widgets.exploring.predictors import MOST_LEVELS, NEW, Predictor, predictors
from jbayes.widgets.exploring.replication import kind_of
from jbayes.widgets.exploring.timeline import Timeline, timeline
from jbayes.widgets.page import Control, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request
from jbayes.widgets.views.outlook import Outlook
from jbayes.widgets.views.smooths import SmoothCharts

UNKNOWN = "unknown"
MOST_SLIDERS = 30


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
        name, inputs = response.variable.name, self._inputs(response.variable.name)
        line = self._timeline(name)
        draws = conditional.affordable_draws(graph, response.variable)
        draws = min(draws, series.affordable_draws(response.variable)) if line else draws
        posterior = self._thinned(self.posterior(), draws)
        free = self._can_vary(posterior, name)
        varied = {each.name: each for each in inputs if free and len(each.distinct) > 1}
        options = list(dict.fromkeys([*([line.name] if line else []), *varied]))
        chosen = form.choose("along", "along", options, group="Plot") if options else ""
        if line and chosen == line.name:
            return self._over_time(form, label, response, posterior, line)
        if not free and name in graph.smooths:
            form(MASS, group="Plot", label="interval")
            point, _ = _point(form, [each for each in inputs if not each.smooth], None)
            return Page(self._smooths(posterior, name, point, itself=True))
        if not free:
            return self._over_rows(form, label, response, posterior)
        along = varied.get(chosen)
        if kind_of(response.variable)[0] != "labels":
            form(MASS, group="Plot", label="interval")
        point, levels = _point(form, inputs, along)
        fixed = pinned_values(form, pinnable(graph, name, levels), posterior)
        simulate = simulator(posterior, [name], fixed)
        if inputs:
            found = conditional.predict_along(simulate, graph, response, point, along)
        else:
            found = conditional.predict_rows(simulate, response, np.empty(0), 0)
        data = observations_of(label, response, along, found.x)
        if along is None:
            return Page([distribution_chart(data, found)], notes=[_NO_PREDICTOR])
        at = point[along]
        if along.levels is not None:
            at = float(np.r_[np.flatnonzero(found.x == at), np.nan][0])
        charts = curve_charts(data, found, at, *_matching_rows(point, along))
        charts += self._smooths(posterior, name, point)
        return Page(charts, notes=_notes(data, inputs, along), layout="traces")

    def _over_time(
        self, form: Form, label: str, response: Response, posterior: Posterior, line: Timeline
    ) -> Page:
        """One series with its forecast, above the hidden states that it comes from."""
        graph, name = self.fit.graph, response.variable.name
        if kind_of(response.variable)[1] is None:
            form(MASS, group="Plot", label="interval")
        track = chosen_track(form, line)
        outlook = Outlook(graph, name, track, horizon(form, track))
        point = {each: _future_value(form, each, outlook) for each in outlook.held[:MOST_SLIDERS]}
        fixed = pinned_values(form, pinnable(graph, name, line.levels(track.name)), posterior)
        shown = {label: response, **series.hidden_states(graph, name)}
        names = [each.variable.name for each in shown.values()]
        simulate = simulator(posterior, names, fixed)
        forecasts, notes = outlook.forecasts(simulate, shown, point)
        fitted, charts = simulate(None), []
        for key, each in shown.items():
            past = series.history(fitted, posterior, each, track)
            charts.append(series_chart(key, each, track, past, forecasts.get(key)))
        charts += self._smooths(posterior, name, point)
        return Page(charts, notes=[*fitted.notes, *notes, *thinning_notes(track)])

    def _over_rows(self, form: Form, label: str, response: Response, posterior: Posterior) -> Page:
        """The fitted rows, since no others lie among them."""
        name, count = response.variable.name, response.rows
        form(MASS, group="Plot", label="interval")
        row = form(round_slider("row", "row", count // 2, 0, count - 1, True, group="At"))
        fixed = pinned_values(form, pinnable(self.fit.graph, name, {}), posterior)
        rows = spaced(count, conditional.MOST_ROWS).astype(float)
        simulate = simulator(posterior, [name], fixed)
        found = conditional.predict_rows(simulate, response, rows, int(row))
        numbers = Predictor("row", "", 0, np.arange(count, dtype=float))
        data = observations_of(label, response, numbers)
        note = f"`{name}` cannot be predicted between its rows, so these are the fitted ones."
        charts = curve_charts(data, found, row, np.ones(count, bool), "")
        return Page(charts, notes=[note, *_notes(data, [], None)], layout="traces")


_NO_PREDICTOR = "No predictor varies between the rows, so this distribution holds for them all."


def _can_vary(posterior: Posterior, name: str) -> bool:
    graph = posterior.graph
    return conditional.can_vary(simulator(posterior, [name]), graph, graph.variables[name])


def choices(predictor: Predictor) -> dict[str, float]:
    """What a group's picker offers."""
    assert predictor.levels is not None
    new = {NEW: float(len(predictor.levels))} if predictor.extensible else {}
    return new | ({UNKNOWN: np.nan} if predictor.modelled else {}) | predictor.choices()


def _point(form: Form, inputs: list[Predictor], along: Predictor | None) -> tuple[Point, dict]:
    """Each predictor's value, and the names of the groups' levels."""
    point = {each: each.typical for each in inputs}
    levels: dict[str, str] = {}
    groups = {each.column: each for each in inputs}
    sliding = {along, *inputs[:MOST_SLIDERS]}
    above = along.within if along else ""
    # A group comes before whatever is read once for each of its levels.
    for each in sorted(inputs, key=lambda each: (bool(each.within), each.levels is None)):
        if each.within in groups and levels.get(each.within) != NEW:
            continue
        if each.levels is not None:
            options = choices(each)
            names = [NEW] if each.column == above else list(options)
            usual = word if (word := each.word(each.typical)) in names else names[0]
            control = Control("select", f"at:{each.name}", each.name, usual, names, group="At")
            levels[each.column] = form(control)
            point[each] = options[levels[each.column]]
        elif each in sliding:
            point[each] = _number(form, each, each.typical)
    return point, levels


def _future_value(form: Form, predictor: Predictor, outlook: Outlook) -> float:
    """What a predictor is held at in a forecast: at first, its last value."""
    last, key = predictor.values[outlook.future.last], f"at:{predictor.name}"
    last = predictor.typical if np.isnan(last) else last
    if predictor.levels is None:
        return _number(form, predictor, last, exact=True)
    usual = predictor.word(last)
    options = predictor.choices() | {usual: last}
    return options[form(Control("select", key, predictor.name, usual, list(options), group="At"))]


def _number(form: Form, predictor: Predictor, start: float, exact: bool = False) -> float:
    """A slider's value. It starts at the nearest round step, or if `exact` at `start` itself."""
    if not len(predictor.distinct):
        return np.nan
    low, high = predictor.distinct[[0, -1]]
    if low == high:
        low, high = sorted([low / 2, 2 * low]) if low else (0, 1)
    name, whole = predictor.name, predictor.whole
    toggle = Control("toggle", f"unknown:{name}", UNKNOWN, False, group="At")
    unknown = predictor.modelled and form.peek(toggle)
    slider = round_slider(f"at:{name}", name, start, low, high, whole, group="At")
    if predictor.dates is not None:
        slider = _starting_at(slider, start, predictor.grid(), form)
        slider = replace(slider, options=predictor.describe(np.array(slider.stops)))
    elif exact:
        counts = range(round(slider.low / slider.step), round(slider.high / slider.step) + 1)
        steps = [float(f"{count * slider.step:.14g}") for count in counts]
        slider = _starting_at(slider, start, steps, form)
    value = form(slider, disabled=bool(unknown))
    if predictor.modelled:
        form(toggle)
    return np.nan if unknown else value


def _starting_at(slider: Control, start: float, steps: Iterable[float], form: Form) -> Control:
    stops = np.unique([*steps, start, form.preset.get(slider.key, start)]).tolist()
    return replace(slider, value=start, low=stops[0], high=stops[-1], stops=stops)


def _matching_rows(point: Point, along: Predictor) -> tuple[np.ndarray, str]:
    """The rows that share the point's groups and switches, and those in words."""
    matching, text = np.ones(len(along.values), bool), []
    for each, value in point.items():
        grouping = each.levels is not None or len(each.distinct) == 2
        if grouping and each is not along and not each.within and value in each.distinct:
            matching &= each.values == value
            text.append(f"{each.name} = {each.word(value)}")
    return matching, ", ".join(text) if len(text) < 3 else "rows of the chosen groups"


def _notes(data: Observations, inputs: list[Predictor], along: Predictor | None) -> list[str]:
    notes, count = [], int(data.present.sum())
    if count > MOST_POINTS:
        notes.append(f"The points are a random sample of the {count:,} rows.")
    if len(inputs) > MOST_SLIDERS:
        notes.append("Predictors without a slider are at their medians; plot along one to move it.")
    for each in inputs:
        most = conditional.MOST_GROUPS if each is along else MOST_LEVELS
        if each.levels is not None and len(each.distinct) > most:
            total = len(each.distinct)
            notes.append(f"Of the {total:,} levels of `{each.name}`, these are the {most} largest.")
    return notes
