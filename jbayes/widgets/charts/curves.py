"""Predictions along a predictor over the data, and the predictive distribution at one point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jbayes.widgets.charts.marginal import Bins, value_axis
from jbayes.widgets.charts.replicates import MASS, MASSES, PERCENTS, by_mass
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.estimates import intervals, subsample
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.conditional import Predictions, Response
from jbayes.widgets.exploring.predictors import Predictor
from jbayes.widgets.exploring.replication import Kind, event, kind_of
from jbayes.widgets.formatting import format_number, percent, shorten
from jbayes.widgets.page import SERIES, Chart, ChartAxis, Mark, mark

HEIGHT = 320
MOST_POINTS = 1000
MOST_CURVES = 8
_BINARY_ENDS = -0.07, 1.07


@dataclass(frozen=True)
class Scene:
    """What a sweep is drawn over."""

    name: str
    kind: Kind
    labels: Any
    along: str
    data_x: np.ndarray
    data_y: np.ndarray
    """NaN where there is no observation."""
    level_names: list[str] | None = None
    """The names of the places, if they are a group's levels."""

    @property
    def y_label(self) -> str:
        if self.kind == "binary":
            return shorten(f"chance of {event(self.name, self.labels)}", 40)
        return "chance" if self.kind == "labels" else shorten(self.name, 40)

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.data_x + self.data_y)

    def scatter(self, chosen: np.ndarray, spacing: float, **style: Any) -> Mark:
        """Some rows of the data. Values that would hide one another are moved a little apart."""
        rows = subsample(np.flatnonzero(chosen & self.present), MOST_POINTS)
        x, y = self.data_x[rows], self.data_y[rows]
        across, up = np.sin(np.outer([12.9898, 78.233], rows + 1)) * 43758.5453 % 1 - 0.5
        crowded = self.present.sum() > 30
        place = {"x": x + across * spacing * crowded}
        place["y"] = y + up * 0.07 * (crowded and self.kind == "binary")
        at = x if self.level_names is None else [self.level_names[int(code)] for code in x]
        tips = {self.along: "at", self.name: "value"}
        return mark("points", at=at, value=y, tips=tips, **place, **style)

    def spacing(self, x: np.ndarray) -> float:
        """How far to jitter the data, when it falls on a few places."""
        return 0.5 if self.level_names else 0.12 if len(x) == 2 else 0.3 * (len(x) <= 12)

    def across(self, x: np.ndarray) -> ChartAxis:
        label = shorten(self.along, 40)
        if self.level_names:
            ticks = [
                (float(at), shorten(word, max(96 // len(x), 12)))
                for at, word in enumerate(self.level_names)
            ]
            return ChartAxis(label, -0.6, len(x) - 0.4, ticks)
        margin = max(0.025 * np.ptp(x), 0.7 * self.spacing(x))
        return ChartAxis(label, x[0] - margin, x[-1] + margin, whole=not np.any(x % 1))


def scene_of(label: str, response: Response, along: Predictor | None, x: Any = ()) -> Scene:
    """The data of a response against a predictor, whose levels, if any, are those at `x`."""
    nothing = np.full(response.rows, np.nan)
    observed = nothing if response.observed is None else response.observed
    kind, labels = kind_of(response.variable)
    if along is None or along.levels is None:
        name, values = (along.name, along.values) if along else ("", nothing)
        return Scene(label, kind, labels, name, values, observed)
    places = np.full(len(along.levels) + 1, np.nan)
    places[x.astype(int)] = np.arange(len(x))
    values = places[np.nan_to_num(along.values, nan=-1).astype(int)]
    return Scene(label, kind, labels, along.name, values, observed, along.describe(x))


def curve_charts(
    scene: Scene, found: Predictions, at: float, alike: np.ndarray, text: str
) -> list[Chart]:
    """The curves, and on the same upright axis the distribution at the point.

    `alike` marks the rows of the data that share the point's groups, which `words` name.
    """
    x = found.x if scene.level_names is None else np.arange(len(found.x), dtype=float)
    point = mark("vline", x=at, colour="contrast", size=1.5, dashed=True)
    if scene.kind == "labels":
        marks, up = [point, *_chances(scene, found, x)], ChartAxis("chance", 0, 1.02)
        chart = Chart(marks, scene.across(x), up, _title(scene), height=HEIGHT)
        return [chart, _side(scene, found, up)]
    count, spacing = int(np.sum(alike & scene.present)), scene.spacing(x)
    dot, alpha = (8, 0.9) if count <= 30 else (5, 0.7) if count <= 250 else (3.5, 0.45)
    others = scene.scatter(~alike, spacing, colour="muted", size=3.5, alpha=0.3)
    others = replace(others, legend="other rows" * bool(len(others.columns["x"])))
    own = scene.scatter(alike, spacing, colour="ink", size=dot, alpha=alpha)
    own = replace(own, legend=shorten(text or "observed", 44) * bool(count))
    *bands, centre = _bands(scene, found, x)
    there = {
        "x": at,
        "y": found.expected[:, -1].mean(),
        "tips": {scene.along: "x", "expected": "y"},
    }
    chosen = mark("points", colour="contrast", size=11, legend="chosen point", **there)
    marks = [*bands, others, own, *_shares(scene), centre, point, chosen]
    up = _y_axis(scene, found)
    chart = Chart(marks, scene.across(x), up, _title(scene), _expected(scene, found), HEIGHT)
    return [chart, _side(scene, found, up)]


def _title(scene: Scene) -> str:
    return f"{shorten(scene.name)} along {shorten(scene.along)}"


def _bands(scene: Scene, found: Predictions, x: np.ndarray) -> list[Mark]:
    """The predictive interval, the interval of the expected value, and that value."""
    at = x if scene.level_names is None else scene.level_names
    layers = [(found.expected, "{}% for the expected value", 0.38)]
    if found.predicted is not None and scene.kind != "binary":
        layers = [(found.predicted, "{}% predictive", 0.2), *layers]
        layers = layers[:1] if found.expected is found.predicted else layers
    marks = []
    for values, legend, alpha in layers:
        whole = values is found.predicted and found.chances is not None
        low, high = found.bands(values, MASSES)
        style = {"alpha": alpha, "legend": by_mass(legend), "at": at}
        if scene.level_names is None:
            across = np.repeat(np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]], 2)[1:-1] if whole else x
            low, high, style["at"] = (np.repeat(y, 1 + whole, axis=-1) for y in (low, high, x))
            ends = {"x": across, "low": Lookup(MASS, low), "high": Lookup(MASS, high)}
            tips = {scene.along: "at", "from": "low", "to": "high"}
            marks.append(mark("band", tips=tips, **ends, **style))
        else:
            ends = {"left": x - 0.32, "right": x + 0.32}
            ends |= {"bottom": Lookup(MASS, low), "top": Lookup(MASS, high)}
            tips = {scene.along: "at", "from": "bottom", "to": "top"}
            marks.append(mark("bars", tips=tips, **ends, **style))
    y, style = found.centre(), {"size": 2.5, "legend": "expected", "at": at}
    if scene.level_names is None:
        return [*marks, mark("line", x=x, y=y, tips={scene.along: "at", "expected": "y"}, **style)]
    tips = {scene.along: "at", "expected": "y0"}
    return [*marks, mark("segments", x0=x - 0.32, x1=x + 0.32, y0=y, y1=y, tips=tips, **style)]


def _shares(scene: Scene) -> list[Mark]:
    """Zeros and ones say little one by one."""
    present = scene.present
    if scene.kind != "binary" or scene.level_names or present.sum() < 60:
        return []
    rows = subsample(np.flatnonzero(present), 20_000)
    binned = checks.Binned.by(scene.data_x[rows])
    x, y = binned.means(scene.data_x[rows]), binned.means(scene.data_y[rows])
    tips = {scene.along: "x", "share": "y", "rows": "rows"}
    style = {"marker": "ring", "colour": "ink", "size": 8, "legend": "share among all rows"}
    return [mark("points", x=x, y=y, rows=binned.sizes, tips=tips, **style)]


def _chances(scene: Scene, found: Predictions, x: np.ndarray) -> list[Mark]:
    assert found.chances is not None
    chances = found.chances.table[:, :-1]
    likeliest = np.sort(np.argsort(-chances.max(axis=1), kind="stable")[:MOST_CURVES])
    columns = {"x": x, "at": scene.level_names or x, "tips": {scene.along: "at", "chance": "y"}}
    return [
        mark(
            "points" if scene.level_names else "line",
            y=chances[label],
            colour=SERIES[turn % len(SERIES)],
            dashed=turn >= len(SERIES),
            marker="ring" if turn >= len(SERIES) else "circle",
            size=8 if scene.level_names else 2.5,
            legend=shorten(str(scene.labels[label])),
            **columns,
        )
        for turn, label in enumerate(likeliest)
    ]


def _y_axis(scene: Scene, found: Predictions) -> ChartAxis:
    """The data's own range while the predictions stay in it, so that a drag moves the curves."""
    if scene.kind == "binary":
        return ChartAxis(scene.y_label, *_BINARY_ENDS)
    values = found.expected if found.predicted is None else found.predicted
    ends = np.ravel(intervals(values[:: max(len(values) // 500, 1)], np.array([0.97])))
    every = np.r_[scene.data_y, ends]
    every = every[np.isfinite(every)]
    low, high = (every.min(), every.max()) if every.size else (0.0, 1.0)
    margin = 0.06 * (high - low) or abs(low) / 100 or 0.5
    margin = max(margin, 0.55 * (scene.kind == "counts"))
    return ChartAxis(scene.y_label, low - margin, high + margin, whole=scene.kind == "counts")


def _expected(scene: Scene, found: Predictions) -> Any:
    """The expected value at the point and its interval, in words, for each mass."""
    values = found.expected[:, -1]
    if not np.isfinite(values).all():
        return "This distribution has no expected value here."
    if found.expected is found.predicted:
        return f"expected {format_number(values.mean(), 10 * values.std())}"
    low, high = intervals(values, MASSES)
    write = (
        percent
        if scene.kind == "binary"
        else partial(format_number, scale=_scale(low, high, False))
    )
    return _in_words(f"expected {write(values.mean())}, ", low, high, write)


def _scale(low: np.ndarray, high: np.ndarray, whole: bool) -> float | None:
    return 100 if whole else high[-1] - low[-1] or None


def _in_words(lead: str, low: np.ndarray, high: np.ndarray, write: Callable[..., str]) -> Any:
    each = zip(PERCENTS, low, high, strict=True)
    return Lookup(MASS, [f"{lead}{mass}% from {write(a)} to {write(b)}" for mass, a, b in each])


def _side(scene: Scene, found: Predictions, up: ChartAxis) -> Chart:
    bins, shares, inside, text = _distribution(scene, found)
    (bottom, top), names = bins.sides(), bins.describe(scene.labels)
    if scene.kind == "binary":
        bottom, top = bins.centres - 0.05, bins.centres + 0.05
    if scene.labels is not None:
        low, high = _BINARY_ENDS if scene.kind == "binary" else bins.edges[[0, -1]]
        up = value_axis("", low, high, True, scene.labels)
    sides = {"left": 0, "bottom": bottom, "top": top, "colour": "contrast"}
    tips = {scene.name: "value", "chance": "right"}
    marks = [
        mark("bars", right=shares, alpha=0.35, value=names, tips=tips, **sides),
        mark("bars", right=inside, alpha=0.75, **sides),
    ]
    across = ChartAxis("chance", 0, 1.08 * (shares.max() or 1))
    return Chart(marks, across, replace(up, label=""), "At the point", text, HEIGHT)


def _distribution(scene: Scene, found: Predictions) -> tuple[Bins, np.ndarray, Any, Any]:
    """At the point: bins, the chance of each, that of those inside the interval, and words."""
    values = (found.expected if found.predicted is None else found.predicted)[:, -1]
    if found.chances is None:
        bins = Bins.of(values, scene.kind == "counts")
        shares, (low, high) = bins.shares(values), intervals(values, MASSES)
    else:
        bins = Bins(np.r_[found.chances.values, found.chances.values[-1] + 1] - 0.5, True)
        shares = found.chances.table[:, -1]
        low, high = (end[:, -1] for end in found.chances.intervals(MASSES))
    if scene.labels is not None:
        best = int(shares.argmax()) if scene.kind == "labels" else 1
        return (
            bins,
            shares,
            shares,
            f"{percent(shares[best])} for {shorten(str(scene.labels[best]))}",
        )
    within = (bins.edges[1:] >= low[:, None]) & (bins.edges[:-1] <= high[:, None])
    text = _in_words(
        "", low, high, lambda value: format_number(value, _scale(low, high, bins.discrete))
    )
    return bins, shares, Lookup(MASS, np.where(within, shares, 0)), text


def distribution_chart(scene: Scene, found: Predictions) -> Chart:
    """With nothing to plot along, the predictive distribution over the data's own."""
    bins, shares, inside, text = _distribution(scene, found)
    (left, right), observed = bins.sides(), scene.data_y[~np.isnan(scene.data_y)]
    sides = {"left": left, "right": right, "bottom": 0}
    tooltip = {"value": bins.describe(scene.labels), "tips": {scene.name: "value", "chance": "top"}}
    own = bins.shares(observed)
    steps = {"x": np.repeat(bins.edges, 2), "y": np.r_[0, np.repeat(own, 2), 0]}
    marks = [
        mark("bars", top=shares, alpha=0.3, legend="predictive", **sides, **tooltip),
        mark("bars", top=inside, alpha=0.6, **sides),
        *[mark("line", colour="ink", size=1.8, legend="observed", **steps)] * bool(observed.size),
    ]
    ends = np.r_[bins.edges, observed]
    across = value_axis(
        shorten(scene.name, 40), ends.min(), ends.max(), bins.discrete, scene.labels
    )
    up = ChartAxis("share", 0, 1.06 * (max(shares.max(), own.max()) or 1))
    return Chart(marks, across, up, f"A new {shorten(scene.name)}", text, 280, wide=True)
