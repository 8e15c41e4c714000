"""The pictures under the prior sliders: what a prior predicts, and one posterior over another."""

from __future__ import annotations

from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.prediction import Simulation
from jbayes.widgets.charts.curves import FEW_POINTS, Observations, observations_of
from jbayes.widgets.charts.marginal import MOST_BARS, Bins, value_axis
from jbayes.widgets.charts.scales import Scale
from jbayes.widgets.estimates import density, extent, padded, quantiles, subsample
from jbayes.widgets.exploring import checks, conditional
from jbayes.widgets.exploring.predictors import predictors
from jbayes.widgets.exploring.replication import HUGE
from jbayes.widgets.formatting import WHOLE, format_number
from jbayes.widgets.page import Chart, ChartAxis, mark

HEIGHT = 180
CURVES = 80
MOST_ROWS, MOST_POINTS = 1000, 300
"""How many rows are simulated, and how many are marked. Both are done at each drag."""
BARS = 32
_ORIGINAL = "original posterior"


def prior_charts(graph: Graph, simulate: conditional.Simulate) -> tuple[list[Chart], list[str]]:
    """The main outcome's values, and its expected curves or else the means of its replicates."""
    offered = conditional.responses(graph)
    for label, response in offered.items():
        rows = subsample(np.flatnonzero(~response.unscored), MOST_ROWS)
        drawn = response.draws(simulate(None), rows)
        data = observations_of(label, response, None)
        observed, labels = data.y[rows][~np.isnan(data.y[rows])], data.labels
        values = drawn[np.abs(drawn) < HUGE]
        if not values.size:
            raise ModelError(f"The arguments of `{label}` overflow or leave their domain.")
        discrete = data.kind != "continuous"
        title = "Prior predictive"
        first = _prior_histogram(observed, values, discrete, labels, label, title, data.y_scale)
        notes = []
        if len(rows) == MOST_ROWS < response.rows:
            notes.append(
                f"The prior predictive uses {len(rows):,} random rows of {response.rows:,}."
            )
        if sum(each.variable.is_outcome for each in offered.values()) > 1:
            notes.append(f"The prior predictive is of `{label}`. `ppc(prior=True)` has the others.")
        second = _curves(graph, simulate, label, response, notes) if data.kind != "labels" else None
        return [first, second or _means(data, observed, drawn)], notes
    return [], []


def _means(data: Observations, observed: np.ndarray, drawn: np.ndarray) -> Chart:
    name, title = f"mean of {data.name}", "Mean of each replicate"
    if data.labels is not None:
        name, last = f"share of {data.labels[-1]}", len(data.labels) - 1
        observed, drawn, title = observed == last, drawn == last, "Share in each replicate"
    own = observed.mean(keepdims=True) if observed.size else observed
    means = np.nan_to_num(drawn, posinf=HUGE, neginf=-HUGE).clip(-HUGE, HUGE).mean(axis=1)
    return _prior_histogram(own, means, False, None, name, title, data.y_scale)


def _prior_histogram(
    observed: np.ndarray,
    drawn: np.ndarray,
    discrete: bool,
    labels: Any,
    name: str,
    title: str,
    scale: Scale,
) -> Chart:
    """A histogram of values from the prior, above a tick for each observed one."""
    drawn = subsample(drawn, checks.ENOUGH_VALUES)
    least, most = checks.joint_extent(scale.places(observed), scale.places(drawn))
    least, most = (least, most) if labels is None else (0, len(labels) - 1)
    if discrete and most - least < MOST_BARS:
        bins = Bins.of(np.round([least, most]), True, labels)
    else:
        bins = Bins(scale.values(np.linspace(least, most, BARS + 1)), False)
    shares = bins.shares(drawn)
    top, seen = 1.06 * (shares.max() or 1), np.unique(subsample(observed, MOST_POINTS))
    ticks = {"marker": "tick", "size": 10, "tips": {"observed": seen}}
    tips = {name: bins.describe(labels), "share": "top"}
    marks = [
        bins.bars(shares, colour="teal", alpha=0.55, tips=tips, name="prior"),
        mark("points", x=seen, y=-0.06 * top, colour="ink", legend="observed", **ticks),
    ]
    low, high = quantiles(drawn, np.array([0.05, 0.95]))
    size = WHOLE if discrete else None if scale.log else high - low
    text = (format_number(end, size) for end in (low, high))
    subtitle = "90% from {} to {}".format(*text) if labels is None else ""
    ends = padded(bins.edges[0], bins.edges[-1], 0.02)
    across = value_axis(name, *ends, discrete, labels)
    across = scale.axis(across.label, least, most, margin=0.02) if scale.log else across
    return Chart(marks, across, ChartAxis("share", -0.12 * top, top), title, subtitle, HEIGHT)


def _curves(
    graph: Graph,
    simulate: conditional.Simulate,
    label: str,
    response: conditional.Response,
    notes: list[str],
) -> Chart | None:
    inputs = predictors(graph, response.variable.name)
    along = next((each for each in inputs[:1] if len(each.distinct) > 1), None)
    if along is None or along.levels is not None:
        return None
    if not conditional.can_vary(simulate, graph, response.variable):
        return None
    point = {each: each.typical for each in inputs}
    found = conditional.predict_along(simulate, graph, response, point, along)
    data, curves = observations_of(label, response, along), found.expected[:CURVES, :-1]
    if not np.all(np.abs(curves) < HUGE):
        notes.append(
            f"The prior's curves along `{along.name}` are left out, as some are not finite."
        )
        return None
    if not np.ptp(curves, axis=1).any():
        return None
    few = data.present.sum() <= FEW_POINTS
    rows = np.zeros(response.rows, bool)
    rows[subsample(np.flatnonzero(data.present), MOST_POINTS)] = True
    style = {"colour": "ink", "size": 7 if few else 3, "alpha": 0.9 if few else 0.5}
    points = data.scatter(rows, data.spacing(found.x), legend="observed", **style)
    low, high = checks.joint_extent(*map(data.y_scale.places, (data.y[data.present], curves)))
    up = data.y_scale.axis(data.y_label, low, high, margin=0.05)
    marks = [
        mark("lines", x=found.x, y=curves, colour="teal", size=1, alpha=0.45, name="prior"),
        points,
    ]
    return Chart(marks, data.x_axis(found.x), up, "Expected value under the prior", height=HEIGHT)


def overlay(
    part: Selection, prior: Simulation, before: Posterior, after: Posterior | None
) -> Chart:
    """One entry's original posterior, its new one if there is one yet, and its prior."""
    old, new, drawn = (_values(each, part) for each in (before, after, prior))
    if part.discrete or not np.ptp(old):
        bins = Bins.of(np.r_[old, new], part.discrete, part.labels)
        low, high, x = bins.edges[0], bins.edges[-1], np.repeat(bins.edges, 2)[1:-1]
        curves = [np.repeat(bins.shares(values), 2) for values in (old, new, drawn)]
    else:
        ends = np.ravel([extent(values) for values in (old, new) if values.size])
        low, high = ends.min(), ends.max()
        x = density(old, low, high)[0]
        curves = [density(values, low, high)[1] for values in (old, new, drawn)]
    was, now, prior_curve = (
        curve if values.size else np.nan * x
        for curve, values in zip(curves, (old, new, drawn), strict=True)
    )
    (name,) = part.names()
    tips = {name: "x", "share" if part.discrete else "density": "y"}
    marks = [
        mark("band", x=x, low=0, high=was, colour="muted", alpha=0.3, legend=_ORIGINAL),
        mark("line", x=x, y=was, colour="muted", size=1, tips=tips, name=_ORIGINAL),
        mark("band", x=x, low=0, high=now, alpha=0.25),
        mark("line", x=x, y=now, size=2.2, legend="new posterior" if new.size else "", tips=tips),
        mark("line", x=x, y=prior_curve, colour="teal", dashed=True, legend="prior", tips=tips),
    ]
    text = " → ".join(_mean_and_sd(values) for values in (old, new) if values.size)
    across = value_axis("", low, high, part.discrete, part.labels)
    up = ChartAxis(low=0, high=1.08 * np.nanmax([was, now]) or 1.0, hidden=True)
    return Chart(marks, across, up, name, text if part.labels is None else "", height=115)


def _values(source: Posterior | Simulation | None, part: Selection) -> np.ndarray:
    """The finite draws. There are none from an improper prior, or from a refit that is starting."""
    if source is None:
        return np.empty(0)
    try:
        values = source.values(source.graph.expression(part.name), part.flat).ravel()
    except ModelError:
        return np.empty(0)
    return values[np.abs(values) < HUGE]


def _mean_and_sd(values: np.ndarray) -> str:
    mean, spread = values.mean(), values.std()
    scale = 10 * spread or abs(mean)
    centre = format_number(mean, scale)
    return f"{centre} ± {format_number(spread, scale)}" if spread else centre
