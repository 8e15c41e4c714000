"""Predictive checks: the observed data, or held-out data, against replicates from the model."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from jbayes.graph import Graph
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
from jbayes.widgets.charts.statistic import statistic_chart
from jbayes.widgets.controls.form import Form, FormView
from jbayes.widgets.controls.predictive import MASS, SHOWN, SINGLE
from jbayes.widgets.exploring.predictors import Predictor, predictors
from jbayes.widgets.exploring.replication import Replication, draws_for, replicate
from jbayes.widgets.page import Control, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request

ALL = "all rows"
RESIDUALS = Control("toggle", "residuals", "residuals", group=" ")
FEW_ROWS = 15
HELD_OUT_ROWS = 1000
"""The size that held-out data is taken to have, in choosing the number of replicates."""
FEW_VALUES = 6
"""A numeric predictor with no more values than this can be a group."""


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
        self.close()  # Makes the caches.

    def close(self) -> None:
        self._simulation = lru_cache(2)(self._simulate)
        self._inputs = lru_cache(2)(predictors)
        self._replication = lru_cache(2)(self._replicate)

    def fill(self, form: Form) -> Page:
        if not self.names:
            raise NothingToShow(
                "No `~` line has data of its own, so there is nothing to replicate."
            )
        name = form.choose("outcome", "Outcome", self.names, clears=["by", "level"])
        sources = ["prior"] if self.fit.graph.prior else ["posterior", "prior"]
        source = form.choose("source", "Draws from", sources)
        simulation = self._simulation(self.posterior() if source == "posterior" else None, name)
        inputs = self._inputs(simulation.graph, name)
        data, coverage = self._replication(simulation, name, *_group(form, inputs))
        shapes = suitable_charts(data)
        shape = shapes[form.choose("form", "Form", list(shapes))](data)
        statistic = statistic_chart(data, form)
        order = form.choose("order", "Rows by", orders(data, inputs))
        # A handful of values says most one by one, and replicates of their counts only criss-cross.
        few = len(data.observed) < FEW_ROWS
        form(MASS, group=" ")
        form(SHOWN, group=" ", value=0 if few and data.kind != "continuous" else SHOWN.value)
        form(SINGLE, group=" ")
        centred = not coverage.by_sets and form(RESIDUALS, value=is_narrow(coverage))
        node = simulation.graph.variables[name].node
        whole = Selection(name, node, node.axes, np.arange(node.size))
        rows = row_chart(data, coverage, whole, inputs, order, centred)
        notes = list(data.notes)
        if len(data.rows) > MOST_ROWS:
            count = len(data.rows)
            notes.append(f"Of {count:,} values, {MOST_ROWS:,} random ones are drawn row by row.")
        charts = [rows, shape, statistic] if few else [shape, statistic, rows]
        return Page(charts, None if self.new is None else coverage.table(), notes=notes)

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
        data = replicate(simulation, name, among, "observed" if self.new is None else "held out")
        return data, PredictiveCoverage.of(data)


def _group(form: Form, inputs: list[Predictor]) -> tuple[Predictor | None, float]:
    """The group that the user has narrowed the rows to, if any."""
    groups = {
        each.name: each
        for each in inputs
        if len(each.distinct) > 1 and (each.levels is not None or len(each.distinct) <= FEW_VALUES)
    }
    group = groups.get(form.choose("by", "Group", [ALL, *groups], clears=["level"]))
    if group is None:
        return None, 0.0
    levels = group.choices()
    (usual,) = group.describe(np.array([group.typical]))
    return group, levels[form.choose("level", "=", list(levels), value=usual)]
