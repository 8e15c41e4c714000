"""A chart for each smooth that a quantity rests on."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.posterior.draws import Posterior
from jbayes.prediction import thinned
from jbayes.widgets.charts.curves import observations_of, smooth_chart
from jbayes.widgets.controls.form import Form
from jbayes.widgets.estimates import spaced
from jbayes.widgets.exploring import conditional
from jbayes.widgets.exploring.conditional import Point, Response
from jbayes.widgets.exploring.predictors import FINE_GRID, predictors, smooths_behind
from jbayes.widgets.page import Chart

MOST_CHARTS = 6
_DRAWS = 500


class SmoothCharts:
    """Keeps each chart until the draws change, or one of that smooth's other inputs does."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._inputs = lru_cache(MOST_CHARTS)(partial(predictors, graph))
        self._chart = lru_cache(2 * MOST_CHARTS)(self._made)

    def __call__(
        self, form: Form, posterior: Posterior, name: str, point: Point, itself: bool = False
    ) -> list[Chart]:
        """Along each input. The rest, and the group, are at the point, or else typical."""
        given, wanted = {each.name: value for each, value in point.items()}, []
        behind = (each.name for each in smooths_behind(self.graph, name))
        for smooth in (each for each in behind if itself or each != name):
            inputs = self._inputs(smooth)
            for along in (each for each in inputs if each.smooth and len(each.distinct) > 1):
                at = (p.typical if p is along else given.get(p.name, p.typical) for p in inputs)
                wanted.append((smooth, inputs.index(along), tuple(at)))
        form.not_drawn(len(wanted), "curves of smooths", MOST_CHARTS, "are drawn: the first")
        charts = []
        for smooth, place, values in wanted[:MOST_CHARTS]:
            charts += (made := self._chart(posterior, smooth, place, values))
            if not made:
                curve = f"`{smooth}` along `{self._inputs(smooth)[place].name}`"
                form.notes.append(f"{curve} is left out, as it cannot be predicted at this point.")
        return charts

    def _made(self, posterior: Posterior, name: str, place: int, at: tuple[float]) -> list[Chart]:
        inputs, response = self._inputs(name), Response(self.graph.variables[name], 0)
        along, point = inputs[place], dict(zip(inputs, at, strict=True))
        draws = min(_DRAWS, conditional.affordable_draws(self.graph, response.variable))
        simulate = conditional.simulator(thinned(posterior, draws), [name])
        others = {each: value for each, value in point.items() if each is not along}
        same = [each.values == value for each, value in others.items() if not each.smooth]
        matching = np.all([np.isfinite(along.values), *same], axis=0)
        try:
            found = conditional.predict_along(simulate, self.graph, response, point, along)
        except ModelError:
            # The rows of a series cannot lie among the fitted ones, so those must do.
            if any(each.smooth for each in others) or not matching.any():
                return []
            x, first = np.unique(along.values[matching], return_index=True)
            some = spaced(len(x), FINE_GRID)
            rows = np.flatnonzero(matching)[first[some]]
            found = replace(conditional.predict_rows(simulate, response, rows, 0), x=x[some])
        text = ", ".join(f"{p.name} = {p.word(v)}" for p, v in others.items())
        return [smooth_chart(observations_of(name, response, along), found, matching, text)]
