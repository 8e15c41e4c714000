"""The pictures under the prior sliders: what a prior predicts, and one posterior over another."""

from __future__ import annotations

from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.widgets.charts.curves import Scene, scene_of
from jbayes.widgets.charts.marginal import MOST_BARS, Bins, value_axis
from jbayes.widgets.estimates import density, extent, quantiles, subsample
from jbayes.widgets.exploring import checks, conditional
from jbayes.widgets.exploring.predictors import predictors
from jbayes.widgets.exploring.replication import HUGE
from jbayes.widgets.formatting import format_number, shorten
from jbayes.widgets.page import Chart, ChartAxis, mark

HEIGHT = 180
CURVES = 80
MOST_ROWS = 1000


def prior_charts(graph: Graph, simulate: conditional.Simulate) -> tuple[list[Chart], list[str]]:
    """The main outcome's values, and its expected curves or else the means of its replicates."""
    for label, response in conditional.responses(graph).items():
        rows = subsample(np.arange(response.rows), MOST_ROWS)
        drawn = conditional.replicates(simulate(None), response, rows)
        scene = scene_of(label, response, None)
        observed, labels = scene.data_y[rows][~np.isnan(scene.data_y[rows])], scene.labels
        values = drawn[np.abs(drawn) < HUGE]
        if not values.size:
            raise ModelError(f"The arguments of `{label}` overflow or leave their domain.")
        first = _prior_histogram(
            observed, values, scene.kind != "continuous", labels, label, "Prior predictive"
        )
        second = _curves(graph, simulate, label, response) if scene.kind != "labels" else None
        notes = [f"The prior predictive uses {len(rows):,} random rows of {response.rows:,}."]
        return [first, second or _means(scene, observed, drawn)], notes * (
            len(rows) < response.rows
        )
    return [], []


def _means(scene: Scene, observed: np.ndarray, drawn: np.ndarray) -> Chart:
    name, title = f"mean of {scene.name}", "Mean of each replicate"
    if scene.labels is not None:
        name, last = f"share of {scene.labels[-1]}", len(scene.labels) - 1
        observed, drawn, title = observed == last, drawn == last, "Share in each replicate"
    own = observed.mean(keepdims=True) if observed.size else observed
    means = np.nan_to_num(drawn, posinf=HUGE, neginf=-HUGE).clip(-HUGE, HUGE).mean(axis=1)
    return _prior_histogram(own, means, False, None, name, title)


def _prior_histogram(
    observed: np.ndarray, drawn: np.ndarray, discrete: bool, labels: Any, name: str, title: str
) -> Chart:
    """A histogram of values from the prior, above a tick for each observed one."""
    drawn = subsample(drawn, 20_000)
    ends = np.array(
        checks.joint_extent(observed, drawn) if labels is None else [0, len(labels) - 1]
    )
    few = discrete and np.ptp(ends) < MOST_BARS
    bins = (
        Bins.of(ends.round(), True, labels)
        if few
        else Bins(np.linspace(ends[0], ends[1], 33), False)
    )
    (left, right), shares = bins.sides(), bins.shares(drawn)
    top, seen = 1.06 * (shares.max() or 1), np.unique(subsample(observed, 300))
    tooltip = {"value": bins.describe(labels), "tips": {name: "value", "share": "top"}}
    sides = {"left": left, "right": right, "bottom": 0, "top": shares}
    ticks = {"marker": "tick", "size": 10, "tips": {"observed": "x"}}
    marks = [
        mark("bars", colour="teal", alpha=0.55, **sides, **tooltip),
        mark("points", x=seen, y=-0.06 * top, colour="ink", legend="observed", **ticks),
    ]
    low, high = quantiles(drawn, np.array([0.05, 0.95]))
    text = (format_number(end, 100 if discrete else high - low) for end in (low, high))
    subtitle = "90% from {} to {}".format(*text) * (labels is None)
    margin = 0.02 * np.ptp(bins.edges)
    across = value_axis(
        shorten(name, 40), bins.edges[0] - margin, bins.edges[-1] + margin, discrete, labels
    )
    return Chart(marks, across, ChartAxis("share", -0.12 * top, top), title, subtitle, HEIGHT)


def _curves(
    graph: Graph, simulate: conditional.Simulate, label: str, response: conditional.Response
) -> Chart | None:
    inputs = predictors(graph, response.variable.name)
    along = next((each for each in inputs[:1] if len(each.distinct) > 1), None)
    if along is None or along.levels is not None:
        return None
    if not conditional.can_vary(simulate, graph, response.variable):
        return None
    found = conditional.predict_along(
        simulate, graph, response, {p: p.typical for p in inputs}, along
    )
    scene, curves = scene_of(label, response, along), found.expected[:CURVES, :-1]
    if not np.all(np.abs(curves) < HUGE) or not np.ptp(curves, axis=1).any():
        return None
    few = scene.present.sum() <= 30
    rows = np.zeros(response.rows, bool)
    rows[subsample(np.flatnonzero(scene.present), 300)] = True
    style = {"colour": "ink", "size": 7 if few else 3, "alpha": 0.9 if few else 0.5}
    points = scene.scatter(rows, scene.spacing(found.x), legend="observed", **style)
    low, high = checks.joint_extent(scene.data_y[scene.present], curves)
    up = ChartAxis(scene.y_label, low - 0.05 * (high - low), high + 0.05 * (high - low))
    marks = [mark("lines", x=found.x, y=curves, colour="teal", size=1, alpha=0.45), points]
    return Chart(marks, scene.across(found.x), up, "Expected value under the prior", height=HEIGHT)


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
        mark("line", x=x, y=now, size=2.2, legend="new posterior" * bool(new.size), tips=tips),
        mark("line", x=x, y=believed, colour="teal", dashed=True, legend="prior", tips=tips),
    ]
    text = " → ".join(_mean_and_sd(values) for values in (old, new) if values.size)
    across = value_axis("", low, high, part.discrete, part.labels)
    up = ChartAxis(low=0, high=1.08 * np.nanmax([was, now]) or 1.0, hidden=True)
    return Chart(marks, across, up, shorten(name), text * (part.labels is None), height=115)


def _values(source: Any, part: Selection) -> np.ndarray:
    """The finite draws. There are none from an improper prior, or from a refit that is starting."""
    try:
        node = source.graph.expression(part.name) if source else None
        values = source.values(node, part.flat).ravel() if source else np.empty(0)
    except ModelError:
        return np.empty(0)
    return values[np.abs(values) < HUGE]


def _mean_and_sd(values: np.ndarray) -> str:
    mean, spread = values.mean(), values.std()
    scale = 10 * spread or abs(mean)
    return format_number(mean, scale) + f" ± {format_number(spread, scale)}" * bool(spread)
