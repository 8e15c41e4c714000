"""The pictures under the prior sliders: what a prior predicts, and one posterior over another."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.analysis.exploring import checks, sweeps
from jbayes.analysis.exploring.predictors import predictors
from jbayes.analysis.exploring.replication import replicate, subsample
from jbayes.errors import ModelError
from jbayes.widgets.curves import scene_of
from jbayes.widgets.marginal import Bins, cut, value_axis
from jbayes.widgets.numbers import density, extent, written
from jbayes.widgets.page import Axis, Chart, mark
from jbayes.widgets.replicates import forms
from jbayes.widgets.statistic import histogram

if TYPE_CHECKING:
    from jbayes.analysis.posterior import Posterior
    from jbayes.analysis.selection import Selection
    from jbayes.graph import Graph

HEIGHT = 190
CURVES = 60
MOST_ROWS = 1000


def prior_charts(graph: Graph, simulate: sweeps.Simulate) -> tuple[list[Chart], list[str]]:
    """The first outcome's replicates, and its expected curves or else its replicates' means."""
    offered = sweeps.responses(graph).items()
    label, response = next(((k, r) for k, r in offered if r.variable.is_outcome), ("", None))
    if response is None:
        return [], []
    data = replicate(simulate(None), response.variable.name, most=MOST_ROWS)
    shape = next(form for name, form in forms(data).items() if name != "calibration")(data)
    second = _curves(graph, simulate, label, response) if data.kind != "labels" else None
    if second is None:
        means = (checks.STATISTICS["mean"](y) for y in (data.observed, data.replicates))
        second = replace(histogram(data, "mean", *means), title="Mean of each replicate")
    charts = []
    for chart in (replace(shape, title="Prior predictive"), second):
        # Everything that comes from the prior has one colour, so that one legend serves the page.
        marks = [
            replace(each, colour="teal", legend="prior" * (each.kind in ("lines", "bars")))
            if each.colour == "accent"
            else each
            for each in chart.marks
        ]
        charts.append(replace(chart, marks=marks, height=HEIGHT))
    return charts, data.notes


def _curves(
    graph: Graph, simulate: sweeps.Simulate, label: str, response: sweeps.Response
) -> Chart | None:
    inputs = predictors(graph, response.variable.name)
    along = next((each for each in inputs[:1] if len(each.distinct) > 1), None)
    if along is None or along.levels is not None or sweeps.goes_by_position(response.variable):
        return None
    found = sweeps.sweep(simulate, graph, response, {p: p.typical for p in inputs}, along)
    scene, curves = scene_of(label, response, along), found.expected[:CURVES, :-1]
    if not np.isfinite(curves).all() or not np.ptp(curves, axis=1).any():
        return None
    few = scene.present.sum() <= 30
    rows = np.zeros(response.rows, bool)
    rows[subsample(np.flatnonzero(scene.present), 300)] = True
    style = {"colour": "ink", "size": 7 if few else 3, "alpha": 0.9 if few else 0.5}
    points = scene.scatter(rows, scene.spacing(found.x), legend="observed", **style)
    low, high = checks.stretch(scene.data_y[scene.present], curves)
    up = Axis(scene.y_label, low - 0.05 * (high - low), high + 0.05 * (high - low))
    marks = [mark("lines", x=found.x, y=curves, size=1, alpha=0.4), points]
    return Chart(marks, scene.across(found.x), up, "Expected value under the prior")


def overlay(part: Selection, prior: Any, before: Posterior, after: Posterior | None) -> Chart:
    """One entry's original posterior, its new one if there is one yet, and its prior."""
    old, new, drawn = (_values(each, part) for each in (before, after, prior))
    both = np.r_[old, new]
    if part.discrete or not np.ptp(old):
        bins = Bins.of(both, part.discrete, part.labels)
        low, high, x = bins.edges[0], bins.edges[-1], np.repeat(bins.edges, 2)[1:-1]
        curves = [np.repeat(bins.shares(values), 2) for values in (old, new, drawn)]
    else:
        ends = np.ravel([extent(values) for values in (old, new) if values.size])
        low, high = ends.min(), ends.max()
        x = density(old, low, high)[0]
        curves = [density(values, low, high)[1] for values in (old, new, drawn)]
    was, now, believed = (
        curve if values.size else np.nan * x
        for curve, values in zip(curves, (old, new, drawn), strict=True)
    )
    (name,) = part.names()
    tips = {name: "x", "share" if part.discrete else "density": "y"}
    marks = [
        mark("band", x=x, low=0, high=was, colour="muted", alpha=0.3, legend="original posterior"),
        mark("line", x=x, y=was, colour="muted", size=1, tips=tips),
        mark("band", x=x, low=0, high=now, alpha=0.25),
        mark("line", x=x, y=now, size=2.2, legend="new posterior", tips=tips),
        mark("line", x=x, y=believed, colour="teal", dashed=True, legend="prior", tips=tips),
    ]
    words = " → ".join(_brief(values, both.std()) for values in (old, new) if values.size)
    across = value_axis("", low, high, part.discrete, part.labels)
    up = Axis(low=0, high=1.08 * np.nanmax([was, now]) or 1.0, hidden=True)
    return Chart(marks, across, up, cut(name), words * (part.labels is None), height=115)


def _values(source: Any, part: Selection) -> np.ndarray:
    """The finite draws. There are none from an improper prior, or from a refit that is starting."""
    try:
        node = source.graph.expression(part.name) if source else None
        values = source.values(node, part.flat).ravel() if source else np.empty(0)
    except ModelError:
        return np.empty(0)
    return values[np.abs(values) < 1e150]


def _brief(values: np.ndarray, scale: float) -> str:
    spread = values.std()
    scale = 10 * scale or abs(values.mean())
    return written(values.mean(), scale) + f" ± {written(spread, scale)}" * bool(spread)
