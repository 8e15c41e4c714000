"""Predictions along a predictor over the data, and the predictive distribution at one point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.widgets.charts.marginal import Bins, value_axis
from jbayes.widgets.charts.scales import LINEAR, Scale
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.controls.predictive import MASS, MASSES, PERCENTS, by_mass, interval_mark
from jbayes.widgets.estimates import finite_range, intervals, padded, steps_around, subsample
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.conditional import Predictions, Response
from jbayes.widgets.exploring.predictors import Predictor
from jbayes.widgets.exploring.replication import Kind, event, kind_of, on_log_axis
from jbayes.widgets.formatting import WHOLE, axis_label, format_number, percent
from jbayes.widgets.page import CHAINS, Chart, ChartAxis, Mark, mark
from jbayes.widgets.times import dates_at, in_words, time_axis

HEIGHT, SMOOTH_HEIGHT = 320, 200
MOST_POINTS = 1000
MOST_CURVES = len(CHAINS)
FEW_POINTS, MANY_POINTS = 30, 250
"""Few points are drawn large and where they are. Many are drawn small and faint."""
LEAST_BINNED_ROWS = 60
HALF_WIDTH = 0.32
"""Of a level's bar, in distances between levels."""
_BINARY_ENDS = -0.07, 1.07


@dataclass(frozen=True)
class Observations:
    """A response's data against one predictor, which the predictions are drawn over."""

    name: str
    kind: Kind
    labels: Any
    along: str
    x: np.ndarray
    y: np.ndarray
    """NaN where there is no observation."""
    level_names: list[str] | None = None
    """The names of the places, if they are a group's levels."""
    dates: pd.Index | None = None
    """If the places are days, dates of their kind."""
    x_scale: Scale = LINEAR
    y_scale: Scale = LINEAR

    def words(self, x: np.ndarray) -> Any:
        """Places as a tooltip shows them."""
        if self.dates is not None:
            return in_words(dates_at(x, self.dates))
        return x if self.level_names is None else [self.level_names[int(code)] for code in x]

    @property
    def y_label(self) -> str:
        if self.kind == "binary":
            return f"chance of {event(self.name, self.labels)}"
        return "chance" if self.kind == "labels" else axis_label(self.name)

    @property
    def present(self) -> np.ndarray:
        """The rows that have a place on the chart."""
        known = ~np.isnan(self.x + self.y)
        return known & (self.x > 0) if self.x_scale.log else known

    def scatter(self, chosen: np.ndarray, spacing: float, **style: Any) -> Mark:
        """Some rows of the data. Values that would hide one another are moved a little apart."""
        rows = subsample(np.flatnonzero(chosen & self.present), MOST_POINTS)
        x, y = self.x[rows], self.y[rows]
        # A hash of the row's number, so that a point keeps its jitter whichever rows are chosen.
        dx, dy = np.sin(np.outer([12.9898, 78.233], rows + 1)) * 43758.5453 % 1 - 0.5
        place = {"x": x, "y": y}
        if self.present.sum() > FEW_POINTS:
            place = {"x": x + dx * spacing, "y": y + dy * 0.07 if self.kind == "binary" else y}
        return mark("points", {self.along: self.words(x), self.name: y}, **place, **style)

    def spacing(self, x: np.ndarray) -> float:
        """How far to jitter the data, when it falls on a few places."""
        if self.level_names:
            return 0.5
        if len(x) > 12 or self.dates is not None or self.x_scale.log:
            return 0
        return 0.12 if len(x) == 2 else 0.3

    def x_axis(self, x: np.ndarray) -> ChartAxis:
        label = axis_label(self.along)
        if self.level_names:
            return ChartAxis(label, -0.6, len(x) - 0.4, list(enumerate(self.level_names)))
        if self.dates is not None:
            return time_axis(self.along, dates_at(x, self.dates))
        if self.x_scale.log:
            low, high = self.x_scale.places(x[[0, -1]])
            return self.x_scale.axis(label, low, high, margin=0.025)
        margin = max(0.025 * np.ptp(x), 0.7 * self.spacing(x))
        return ChartAxis(label, x[0] - margin, x[-1] + margin, whole=not np.any(x % 1))


def observations_of(
    label: str, response: Response, along: Predictor | None, x: Any = ()
) -> Observations:
    """The data of a response against a predictor, whose levels, if any, are those at `x`."""
    nothing = np.full(response.rows, np.nan)
    observed = nothing if response.observed is None else response.observed
    kind, labels = kind_of(response.variable)
    data = Observations(label, kind, labels, along.name if along else "", nothing, observed)
    data = replace(data, y_scale=Scale(on_log_axis(response.variable)))
    if along is None:
        return data
    if along.levels is None or along.calendar is not None:
        values = along.placed(along.values)
        return replace(data, x=values, dates=along.calendar, x_scale=Scale(along.log))
    places = np.full(len(along.levels) + 1, np.nan)
    places[x.astype(int)] = np.arange(len(x))
    values = places[np.nan_to_num(along.values, nan=-1).astype(int)]
    return replace(data, x=values, level_names=along.describe(x))


def curve_charts(
    data: Observations, found: Predictions, matching: np.ndarray, text: str
) -> list[Chart]:
    """The curves, and on the same y axis the distribution at the point.

    `matching` marks the rows of the data that share the point's groups, which `text` names.
    """
    x = found.x if data.level_names is None else np.arange(len(found.x), dtype=float)
    at = np.nan if found.chosen is None else x[found.chosen]
    point = mark("vline", x=at, colour="contrast", size=1.5, dashed=True)
    if data.kind == "labels":
        marks = [replace(point, colour="muted"), *_label_curves(data, found, x)]
        up = ChartAxis("chance", 0, 1.02)
        assert found.chances is not None
        text = "" if found.chances.draws is None else by_mass("with {}% intervals")
        chart = Chart(marks, data.x_axis(x), up, _title(data), text, HEIGHT)
        return [chart, _point_chart(data, found, up)]
    count, spacing = int(np.sum(matching & data.present)), data.spacing(x)
    dot, alpha = (5, 0.7) if count <= MANY_POINTS else (3.5, 0.45)
    if count <= FEW_POINTS:
        dot, alpha = 8, 0.9
    others = data.scatter(~matching, spacing, colour="muted", size=3.5, alpha=0.3)
    others = replace(others, legend="other rows" if len(others.columns["x"]) else "")
    own = data.scatter(matching, spacing, colour="ink", size=dot, alpha=alpha)
    own = replace(own, legend=(text or "observed") if count else "")
    *bands, centre = _bands(data, found, x)
    tips = {data.along: data.words(np.nan_to_num([at]))}
    there = {"x": at, "y": found.expected[:, -1].mean(), "tips": tips | {"expected": "y"}}
    legend = "" if found.chosen is None else "chosen point"
    chosen = mark("points", colour="contrast", size=11, legend=legend, **there)
    marks = [*bands, others, own, *_binned_shares(data), centre, point, chosen]
    up = _y_axis(data, found)
    chart = Chart(marks, data.x_axis(x), up, _title(data), _expected_text(data, found), HEIGHT)
    return [chart, _point_chart(data, found, up)]


def smooth_chart(data: Observations, found: Predictions, matching: np.ndarray, text: str) -> Chart:
    """A smooth alone, with a tick along the bottom for each of the `matching` rows."""
    low, high = padded(*finite_range(np.ravel(intervals(found.expected, MASSES[-1:]))), 0.08)
    rows = subsample(np.flatnonzero(matching & ~np.isnan(data.x)), MOST_POINTS)
    marks = [
        mark("hline", y=0, colour="muted", size=1, dashed=True),
        *_bands(data, found, found.x),
        mark("points", x=data.x[rows], y=low, marker="tick", colour="ink", size=12, alpha=0.5),
    ]
    up = ChartAxis(axis_label(data.name), low, high)
    return Chart(marks, data.x_axis(found.x), up, _title(data), text, SMOOTH_HEIGHT, wide=True)


def _title(data: Observations) -> str:
    return f"{data.name} along {data.along}"


def _bands(data: Observations, found: Predictions, x: np.ndarray) -> list[Mark]:
    """The predictive interval, the interval of the expected value, and that value."""
    layers = [(found.expected, "{}% for the expected value", 0.38)]
    if found.predicted is not None and data.kind != "binary":
        layers = [(found.predicted, "{}% predictive", 0.2), *layers]
        layers = layers[:1] if found.expected is found.predicted else layers
    marks, tips, left, right = [], {data.along: data.words(x)}, x - HALF_WIDTH, x + HALF_WIDTH
    for values, legend, alpha in layers:
        draw = partial(interval_mark, legend=legend, alpha=alpha)
        ends = found.bands(values, MASSES)
        if data.level_names is not None:
            marks.append(draw("bars", ends, tips=tips, left=left, right=right))
        elif values is found.predicted and found.chances is not None:
            twice = {data.along: data.words(np.repeat(x, 2))}
            marks.append(draw("band", np.repeat(ends, 2, axis=-1), tips=twice, x=steps_around(x)))
        else:
            marks.append(draw("band", ends, tips=tips, x=x))
    y = found.centre()
    centre = partial(mark, tips=tips | {"expected": y}, size=2.5, legend="expected")
    if data.level_names is None:
        return [*marks, centre("line", x=x, y=y)]
    return [*marks, centre("segments", x0=left, x1=right, y0=y, y1=y)]


def _binned_shares(data: Observations) -> list[Mark]:
    """Zeros and ones say little one by one."""
    present = data.present
    if data.kind != "binary" or data.level_names or present.sum() < LEAST_BINNED_ROWS:
        return []
    rows = subsample(np.flatnonzero(present), checks.ENOUGH_VALUES)
    binned = checks.Binned.by(data.x[rows])
    x = data.x_scale.values(binned.means(data.x_scale.places(data.x[rows])))
    y = binned.means(data.y[rows])
    tips = {data.along: data.words(x), "share": "y", "rows": binned.sizes}
    style = {"marker": "ring", "colour": "ink", "size": 8, "legend": "share among all rows"}
    return [mark("points", tips, x=x, y=y, **style)]


def _label_curves(data: Observations, found: Predictions, x: np.ndarray) -> list[Mark]:
    assert found.chances is not None
    chances = found.chances.table[:, :-1]
    names = as_text(data.labels)
    likeliest = np.sort(np.argsort(-chances.max(axis=1), kind="stable")[:MOST_CURVES])
    bands, curves = [], []
    for n, label in enumerate(likeliest):
        # Over levels the labels stand side by side, so that their intervals stay apart.
        at = x + HALF_WIDTH * ((2 * n + 1) / len(likeliest) - 1) if data.level_names else x
        tips, colour = {data.along: data.words(x)}, CHAINS[n]
        curve = mark(
            "points" if data.level_names else "line",
            tips | {"chance": "y"},
            x=at,
            y=chances[label],
            colour=colour,
            size=8 if data.level_names else 2.5,
            legend=names[label],
        )
        curves.append(curve)
        if found.chances.draws is not None:
            ends = intervals(found.chances.draws[:, label, :-1], MASSES)
            name = f"{names[label]}: interval"
            draw = partial(interval_mark, legend="", tips=tips, colour=colour, name=name)
            if data.level_names:
                bands.append(draw("segments", ends, x0=at, x1=at))
            else:
                bands.append(draw("band", ends, x=at, alpha=0.2))
    return [*bands, *curves]


def _y_axis(data: Observations, found: Predictions) -> ChartAxis:
    """The data's own range while the predictions stay in it, so that a drag moves the curves."""
    if data.kind == "binary":
        return ChartAxis(data.y_label, *_BINARY_ENDS)
    values = found.outcomes
    ends = np.ravel(intervals(values[:: max(len(values) // 500, 1)], np.array([0.97])))
    least, most = finite_range(data.y_scale.places(np.r_[data.y, ends]))
    if data.kind != "counts" or data.y_scale.log:
        return data.y_scale.axis(data.y_label, least, most, margin=0.06)
    low, high = padded(least, most, 0.06)
    return ChartAxis(data.y_label, min(low, least - 0.55), max(high, most + 0.55), whole=True)


def _expected_text(data: Observations, found: Predictions) -> Any:
    """The expected value at the point and its interval, in words, for each mass."""
    values = found.expected[:, -1]
    if not np.isfinite(values).all():
        return "This distribution has no expected value here."
    if found.expected is found.predicted:
        return f"expected {format_number(values.mean(), 10 * values.std())}"
    low, high = intervals(values, MASSES)
    write = percent if data.kind == "binary" else _formatter(low, high, whole=False)
    return _interval_text(f"expected {write(values.mean())}, ", low, high, write)


def _formatter(low: np.ndarray, high: np.ndarray, whole: bool) -> Callable[..., str]:
    return partial(format_number, scale=WHOLE if whole else high[-1] - low[-1])


def _interval_text(lead: str, low: np.ndarray, high: np.ndarray, write: Callable[..., str]) -> Any:
    each = zip(PERCENTS, low, high, strict=True)
    return Lookup(MASS, [f"{lead}{mass}% from {write(a)} to {write(b)}" for mass, a, b in each])


def _point_chart(data: Observations, found: Predictions, up: ChartAxis) -> Chart:
    bins, shares, inside, text = _distribution(data, found)
    bottom, top = bins.sides()
    if data.kind == "binary":
        bottom, top = bins.centres - 0.05, bins.centres + 0.05
    if data.labels is not None:
        low, high = _BINARY_ENDS if data.kind == "binary" else bins.edges[[0, -1]]
        up = value_axis("", low, high, True, data.labels)
    sides = {"left": 0, "bottom": bottom, "top": top, "colour": "contrast"}
    tips = {data.name: bins.describe(data.labels), "chance": "right"}
    marks = [
        mark("bars", tips, right=shares, alpha=0.35, name="predictive", **sides),
        mark("bars", right=inside, alpha=0.75, **sides),
    ]
    across = ChartAxis("chance", 0, 1.08 * (shares.max() or 1))
    return Chart(marks, across, replace(up, label=""), "At the point", text, HEIGHT)


def _distribution(data: Observations, found: Predictions) -> tuple[Bins, np.ndarray, Any, Any]:
    """At the point: bins, the chance of each, that of those inside the interval, and a subtitle."""
    values = found.outcomes[:, -1]
    if found.chances is None:
        scale = LINEAR if data.kind == "counts" else data.y_scale
        bins = Bins.of(scale.places(values), data.kind == "counts")
        bins = replace(bins, edges=scale.values(bins.edges))
        shares, (low, high) = bins.shares(values), intervals(values, MASSES)
    else:
        bins = Bins(np.r_[found.chances.values, found.chances.values[-1] + 1] - 0.5, True)
        shares = found.chances.table[:, -1]
        low, high = (end[:, -1] for end in found.chances.intervals(MASSES))
    if data.labels is not None:
        best = int(shares.argmax()) if data.kind == "labels" else 1
        text = f"{percent(shares[best])} for {as_text(data.labels)[best]}"
        return bins, shares, shares, text
    within = (bins.edges[1:] >= low[:, None]) & (bins.edges[:-1] <= high[:, None])
    write = _formatter(low, high, bins.discrete)
    write = format_number if data.y_scale.log and not bins.discrete else write
    text = _interval_text("", low, high, write)
    return bins, shares, Lookup(MASS, np.where(within, shares, 0)), text


def distribution_chart(data: Observations, found: Predictions) -> Chart:
    """With nothing to plot along, the predictive distribution over the data's own."""
    bins, shares, inside, text = _distribution(data, found)
    observed = data.y[~np.isnan(data.y)]
    own, tips = bins.shares(observed), {data.name: bins.describe(data.labels), "chance": "top"}
    marks = [
        bins.bars(shares, alpha=0.3, legend="predictive", tips=tips),
        bins.bars(inside, alpha=0.6),
    ]
    if observed.size:
        steps = {"x": np.repeat(bins.edges, 2), "y": np.r_[0, np.repeat(own, 2), 0]}
        marks.append(mark("line", colour="ink", size=1.8, legend="observed", **steps))
    beyond = subsample(
        observed[(observed < bins.edges[0]) | (observed > bins.edges[-1])], MOST_POINTS
    )
    if beyond.size:
        style = {"marker": "tick", "size": 16, "colour": "ink", "legend": "observed, in the tails"}
        marks.append(mark("points", {data.name: "x"}, x=beyond, y=0, **style))
    places = finite_range(data.y_scale.places(np.r_[bins.edges, observed]))
    low, high = map(data.y_scale.values, padded(*places, 0.01))
    across = value_axis(axis_label(data.name), low, high, bins.discrete, data.labels)
    across = replace(across, scale="log") if data.y_scale.log else across
    up = ChartAxis("share", 0, 1.06 * (max(shares.max(), own.max()) or 1))
    return Chart(marks, across, up, f"A new {data.name}", text, 280, wide=True)
