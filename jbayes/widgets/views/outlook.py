"""A series' forecast for a page, with notes on what it takes the other columns to be."""

from __future__ import annotations

from collections.abc import Mapping

from jbayes.errors import ModelError, listing
from jbayes.graph import Graph
from jbayes.widgets.charts.series import Forecast
from jbayes.widgets.exploring.conditional import Point, Response, Simulate
from jbayes.widgets.exploring.future import future
from jbayes.widgets.exploring.predictors import predictors
from jbayes.widgets.exploring.series import Track, ahead
from jbayes.widgets.page import Control, Omission


class Outlook:
    """What follows a variable's track, as far as the end of the `horizon` slider."""

    def __init__(self, graph: Graph, name: str, track: Track, horizon: Control) -> None:
        self.track, self.horizon = track, horizon
        self.future = future(graph, name, track.line, track.steps, int(horizon.high))
        inputs = predictors(graph, name)
        self.calendar = [each.name for each in inputs if each.column in self.future.calendar]
        self.held = [each for each in inputs if each.column in self.future.held and not each.within]
        """The predictors whose future values somebody must choose."""

    def forecasts(
        self, simulate: Simulate, shown: Mapping[str, Response], point: Point
    ) -> tuple[dict[str, Forecast], list[str]]:
        """Each response's forecast, and notes. Predictors not in `point` keep their last values."""
        try:
            simulation, times = simulate(self.future.table(point)), self.future.times
            found = {k: ahead(simulation, each, self.track, times) for k, each in shown.items()}
        except ModelError as error:
            return {}, [f"There is no forecast. {error.cause} {error.remedy}"]
        notes: list[str] = []
        values = {each: point.get(each, each.values[self.future.last]) for each in self.held}
        if values:
            text = (f"`{p.name}` at {p.word(v)}" for p, v in values.items())
            where = "" if point else ", as in the last row"
            notes.append(Omission(f"The forecast holds {listing(text, 8)}{where}."))
        if self.calendar:
            names = listing((f"`{name}`" for name in self.calendar), 8)
            notes.append(f"The forecast continues the regular pattern of {names}.")
        return {key: Forecast(each, self.horizon) for key, each in found.items()}, notes
