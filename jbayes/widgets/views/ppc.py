"""Predictive checks: the observed data, or held-out data, against replicates from the model."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from jbayes.graph import Graph, Node
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.prediction import Simulation, predictive, prior_predictive, thinned
from jbayes.widgets.charts.replicates import suitable_charts
from jbayes.widgets.charts.rowwise import (
    MOST_ROWS,
    PredictiveCoverage,
    is_narrow,
    orders,
    row_chart,
)
from jbayes.widgets.charts.series import (
    HEIGHT,
    Forecast,
    series_chart,
    title,
    with_gaps_and_fan,
    x_axis,
)
from jbayes.widgets.charts.statistic import statistic_chart
from jbayes.widgets.controls.form import Form, FormView
from jbayes.widgets.controls.predictive import LOG, MASS, SHOWN, SINGLE
from jbayes.widgets.controls.series import GROUP, chosen_track, horizon
from jbayes.widgets.exploring import series
from jbayes.widgets.exploring.conditional import Response, responses, simulator
from jbayes.widgets.exploring.predictors import FEW_VALUES, Predictor, predictors, undrawn_rows
from jbayes.widgets.exploring.replication import Replication, draws_for, replicate
from jbayes.widgets.exploring.series import History, Track, by_row
from jbayes.widgets.exploring.timeline import Timeline, rests_on_latent_series, timeline
from jbayes.widgets.page import Chart, ChartAxis, Control, Omission, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.times import in_words, is_timed, places
from jbayes.widgets.view import NothingToShow, Request
from jbayes.widgets.views.outlook import Outlook
from jbayes.widgets.views.smooths import SmoothCharts

ALL = "all rows"
RESIDUALS = Control("toggle", "residuals", "residuals", group=" ")
FEW_ROWS = 15
HELD_OUT_ROWS = 1000
"""The size that held-out data is taken to have, in choosing the number of replicates."""
_HELD_OUT_SERIES = (
    "Later times are forecast from the end of the fit, and not one step ahead. Their errors go"
    " together, so the share inside an interval can be far from its mass."
)
_LATENT_SERIES = (
    "The replicates use the fitted latent series, which has seen all the data. So they check the"
    " fit, and not how well the model forecasts."
)


def checkable(graph: Graph, held_out: bool) -> list[str]:
    """The outcomes, and for the fitted rows the predictors that have a `~` line too."""
    observed = [each for each in graph.variables.values() if each.role == "observed"]
    outcomes = [each.name for each in reversed(observed) if each.is_outcome]
    return outcomes + [each.name for each in observed if not (each.is_outcome or held_out)]


class Checks(FormView):
    title = "Checks"

    def __init__(
        self,
        fit: ViewedFit,
        new: Any = None,
        names: list[str] | None = None,
        preset: Request | None = None,
    ) -> None:
        super().__init__(fit, preset)
        self.new, self.names = new, names or checkable(fit.graph, new is not None)
        self._legend = "observed" if new is None else "held out"
        self.close()  # Makes the caches.

    def close(self) -> None:
        self._simulation = lru_cache(2)(self._simulate)
        self._inputs = lru_cache(2)(_inputs)
        self._replication = lru_cache(2)(self._replicate)
        self._smooths = SmoothCharts(self.fit.graph)
        self._timeline = lru_cache(2)(_timeline)
        self._series = lru_cache(2)(self._replicate_series)

    def fill(self, form: Form) -> Page:
        if not self.names:
            raise NothingToShow(
                "No `~` line has data of its own, so there is nothing to replicate."
            )
        name = form.choose("outcome", "Outcome", self.names, clears=["by", "level"])
        sources = ["prior"] if self.fit.graph.prior else ["posterior", "prior"]
        source = form.choose("source", "Draws from", sources)
        simulation = self._simulation(self.posterior() if source == "posterior" else None, name)
        inputs = self._inputs(simulation, name)
        group, level = _group(form, inputs)
        data, coverage = self._replication(simulation, name, group, level)
        skewed, data = data.log, replace(data, log=data.log and form.peek(LOG))
        shapes = suitable_charts(data)
        shape = shapes[form.choose("form", "Form", list(shapes))](data)
        statistic = statistic_chart(data, form)
        line = self._timeline(simulation, name)
        node = simulation.node(name)
        dated = _dated_index(node)
        options = [*([line.name] if line else []), *orders(data, inputs), *dated]
        order = form.choose("order", "Rows by", list(dict.fromkeys(options)))
        track = chosen_track(form, line) if line and order == line.name else None
        # A handful of values says most one by one, and replicates of their counts only criss-cross.
        few = len(data.observed) < FEW_ROWS
        form(MASS, group=" ")
        form(SHOWN, group=" ", value=0 if few and data.kind != "continuous" else SHOWN.value)
        form(SINGLE, group=" ")
        narrow = not track and is_narrow(data, coverage)
        centred = not coverage.by_sets and form(RESIDUALS, value=narrow)
        along = next((each for each in [*inputs, *dated.values()] if each.name == order), None)
        log = bool(skewed or (along and along.log and not track)) and form(LOG, group=" ")
        whole = Selection(name, node, node.axes, np.arange(node.size))
        notes = list(data.notes)
        if line and source == "posterior":
            notes += self._series_notes(name)
        if track:
            rows, more = self._over_time(form, simulation, whole, track, centred)
            notes = list(dict.fromkeys([*notes, *more]))
        else:
            inputs = [*inputs, dated[order]] if order in dated else inputs
            rows = [row_chart(data, coverage, whole, inputs, order, centred, log=log)]
            notes += [*_sampling_notes(data), *(undrawn_rows(along, data.rows) if along else [])]
        charts = [*rows, shape, statistic] if few or track else [shape, statistic, *rows]
        if source == "posterior":
            charts += self._smooths(form, self.posterior(), name, {group: level} if group else {})
        return Page(charts, None if self.new is None else coverage.table(), notes=notes)

    def _series_notes(self, name: str) -> list[str]:
        latent = rests_on_latent_series(self.fit.graph, name)
        if self.new is None:
            return [_LATENT_SERIES] if latent else []
        return [_HELD_OUT_SERIES] if latent or name in self.fit.graph.recurrent else []

    def _over_time(
        self, form: Form, simulation: Simulation, whole: Selection, track: Track, centred: bool
    ) -> tuple[list[Chart], list[str]]:
        """One series' rows at their times. Of the fit's own, also its gaps, states and forecast."""
        graph, name, posterior = self.fit.graph, whole.name, simulation.sampler.base
        inner = whole.node.size // whole.node.shape[0]
        offered = {k: r for k, r in responses(graph).items() if r.variable.name == name}
        label = form.choose("column", "of", list(offered) or [name], group=GROUP)
        response = offered.get(label) or Response(graph.variables[name], 0)
        data, coverage = self._series(simulation, response, track.line, track.name, track.length)
        notes, charts, gaps, forecast = [*data.notes, *_sampling_notes(data)], [], None, None
        if posterior is not None and self.new is None:
            shown = {label: response, **series.hidden_states(graph, name)}
            forecasts: dict[str, Forecast] = {}
            if not centred:
                names = [each.variable.name for each in shown.values()]
                outlook = Outlook(graph, name, track, horizon(form, track))
                forecasts, more = outlook.forecasts(simulator(posterior, names), shown, {})
                notes += more
            # Labels have their gaps and forecast as chances, in a chart of their own.
            if not coverage.by_sets:
                del shown[label]
                gaps = None if centred else series.imputed(posterior, response, track)
            for key, each in shown.items():
                past = series.history(simulation, posterior, each, track)
                charts.append(series_chart(key, each, track, past, forecasts.get(key)))
            forecast = forecasts.get(label)

        def clock(entries: np.ndarray) -> tuple[np.ndarray, list[str], ChartAxis]:
            times = track.line.times[entries // inner if by_row(response) else entries]
            return places(times), in_words(times, track.line.labels), x_axis(track, forecast)

        inputs = self._inputs(simulation, name) if self.new is None else []
        rows = replace(row_chart(data, coverage, whole, inputs, "", centred, clock), height=HEIGHT)
        if not coverage.by_sets:
            rows = with_gaps_and_fan(rows, track, response, History(None, None, gaps), forecast)
        return [replace(rows, title=title(label, track)), *charts], notes

    def _replicate_series(
        self, simulation: Simulation, response: Response, line: Timeline, name: str, length: int
    ) -> tuple[Replication, PredictiveCoverage]:
        among = np.zeros(simulation.node(response.variable.name).shape, bool)
        among.reshape(len(line.times), -1)[Track(line, name, length).entries, response.place] = True
        data = replicate(simulation, response.variable.name, among, self._legend)
        return data, PredictiveCoverage.of(data)

    def _simulate(self, posterior: Posterior | None, name: str) -> Simulation:
        graph = self.fit.graph
        count = draws_for(graph.variables[name].node.size if self.new is None else HELD_OUT_ROWS)
        if posterior is None:
            return prior_predictive(graph, count, self.fit.seed, None, self.new, [name])
        return predictive(thinned(posterior, count), self.new, var_names=[name])

    def _replicate(
        self, simulation: Simulation, name: str, group: Predictor | None, level: float
    ) -> tuple[Replication, PredictiveCoverage]:
        among = None if group is None else group.values == level
        data = replicate(simulation, name, among, self._legend)
        return data, PredictiveCoverage.of(data)


def _sampling_notes(data: Replication) -> list[str]:
    if len(data.rows) <= MOST_ROWS:
        return []
    count = len(data.rows)
    return [Omission(f"Of {count:,} values, {MOST_ROWS:,} random ones are drawn row by row.")]


def _inputs(simulation: Simulation, name: str) -> list[Predictor]:
    """The predictors in the rows that are checked, which fitted rows may precede in the graph."""
    shape = simulation.node(name).shape
    found = predictors(simulation.graph, name)
    return [replace(each, values=each.values[-shape[0] :]) for each in found]


def _dated_index(node: Node) -> dict[str, Predictor]:
    """The table's index by its name, if it holds times that the rows can be laid out by."""
    labels = node.axes[0].labels if node.axes else None
    if labels is None or not is_timed(labels) or labels.hasnans:
        return {}
    name = str(node.axes[0].name or "date")
    return {name: Predictor(name, "", 0, places(labels), dates=labels)}


def _timeline(simulation: Simulation, name: str) -> Timeline | None:
    """The times of the rows that are checked, which for held-out ones follow the fitted."""
    line, axes = timeline(simulation.graph, name), simulation.graph.variables[name].axes
    if line is None or axes[0] not in simulation.extension.new_rows:
        return line
    return line.at(np.arange(axes[0].size)[-simulation.extension.new_rows[axes[0]].size :])


def _group(form: Form, inputs: list[Predictor]) -> tuple[Predictor | None, float]:
    """The group that the user has narrowed the rows to, if any."""
    groups = {each.name: each for each in inputs if len(each.distinct) > 1 and _can_group(each)}
    group = groups.get(form.choose("by", "Group", [ALL, *groups], clears=["level"]))
    if group is None:
        return None, 0.0
    values = np.union1d(group.some(), group.typical)
    what = f"levels of `{group.name}`"
    form.left_out(len(group.distinct), what, len(values), "are in its menu")
    levels = dict(zip(group.describe(values), values.tolist(), strict=True))
    return group, levels[form.choose("level", "=", list(levels), value=group.word(group.typical))]


def _can_group(predictor: Predictor) -> bool:
    """Levels can, and so can a few numbers, and dates that several rows share."""
    most = FEW_VALUES if predictor.numeric else max(len(predictor.values) // 2, FEW_VALUES)
    return predictor.levels is not None or len(predictor.distinct) <= most
