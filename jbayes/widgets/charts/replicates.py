"""The shape of the data against the shapes of its replicates, in the form that suits its kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jbayes.data import as_text
from jbayes.widgets.charts.marginal import value_axis
from jbayes.widgets.charts.scales import Scale
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.controls.predictive import (
    MASS,
    MASSES,
    SHOWN,
    SINGLE_LEGEND,
    by_mass,
    interval_mark,
    single,
)
from jbayes.widgets.estimates import SILVERMAN, bandwidth, densities, frequencies, intervals, padded
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.replication import Replication
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Chart, ChartAxis, Mark, mark

HEIGHT = 220
MOST_COUNTS = 50
"""Bars of a rootogram, past which each holds several values."""
DENSITY_BINS, ECDF_POINTS = 120, 200
FEW_VALUES = 20
"""With fewer distinct values, a kernel density misleads and the ECDF comes first."""


def _replicate_marks(x: np.ndarray, curves: np.ndarray, tips: dict[str, str]) -> list[Mark]:
    """The replicates' interval, some of them as thin lines, and the one that is singled out."""
    few = Lookup(SHOWN, curves[: int(SHOWN.high)], np.arange(int(SHOWN.high) + 1))
    return [
        interval_mark("band", intervals(curves, MASSES), "{}% interval", tips, x=x, alpha=0.2),
        mark("lines", x=x, y=few, size=1, alpha=0.28, legend="replicates"),
        mark("line", x=x, y=single(curves), colour="contrast", size=2, legend=SINGLE_LEGEND),
    ]


def _top(observed: np.ndarray, curves: np.ndarray) -> float:
    """A height that holds the data and all but the tallest replicates."""
    return 1.06 * max(observed.max(), np.quantile(curves.max(axis=1), 0.96)) or 1.0


def density(data: Replication) -> Chart:
    scale = Scale(data.log)
    observed, replicates = scale.places(data.observed), scale.places(data.replicates)
    width = bandwidth(observed, SILVERMAN)
    low, high = checks.joint_extent(observed, replicates)
    # The curves are reflected at the ends, which suits a bound and does no harm beyond a margin.
    low = max(low - 2 * width, min(low, replicates.min()))
    high = min(high + 2 * width, max(high, replicates.max()))
    edges = np.linspace(low, high, DENSITY_BINS + 1)
    x = scale.values((edges[:-1] + edges[1:]) / 2)
    own, curves = (densities(y, edges, width) for y in (observed, replicates))
    x_axis = scale.axis(axis_label(data.name), low, high)
    y = ChartAxis("density per factor of 10" if data.log else "density", 0, _top(own, curves))
    marks = _curve_marks(data, x, own, curves, "density")
    return Chart(marks, x_axis, y, "Distribution", height=HEIGHT)


def ecdf(data: Replication) -> Chart:
    scale = Scale(data.log and data.kind == "continuous")
    observed, replicates = scale.places(data.observed), scale.places(data.replicates)
    low, high = checks.joint_extent(observed, replicates)
    whole = data.kind != "continuous" and high - low < ECDF_POINTS / 2
    grid = np.linspace(low, high, ECDF_POINTS)
    if whole:
        grid = np.arange(math.floor(low) - 1, high + 2)
    own, curves = (checks.ecdfs(y, grid) for y in (observed, replicates))
    if whole:
        grid = np.repeat(grid, 2)[1:]
        own, curves = (np.repeat(y, 2, axis=-1)[..., :-1] for y in (own, curves))
    marks = _curve_marks(data, scale.values(grid), own, curves, "share")
    x = replace(scale.axis(axis_label(data.name), grid[0], grid[-1]), whole=whole)
    return Chart(marks, x, ChartAxis("share at or below", 0, 1.02), "ECDF", height=HEIGHT)


def survival(data: Replication) -> Chart:
    """Kaplan-Meier curves, as far as the data was followed."""
    assert data.follow_up is not None
    times = data.follow_up.times
    low, high = padded(min(times.min(), 0), times.max(), 0)
    grid = np.linspace(low, high, ECDF_POINTS)
    own, curves = (each.survival(grid) for each in (data.follow_up, data.replicated_follow_up))
    marks = _curve_marks(data, grid, own, curves, "survival")
    x, y = ChartAxis(axis_label(data.name), low, high), ChartAxis("Kaplan–Meier estimate", 0, 1.02)
    return Chart(marks, x, y, "Survival", height=HEIGHT)


def _curve_marks(
    data: Replication, x: np.ndarray, own: np.ndarray, curves: np.ndarray, what: str
) -> list[Mark]:
    tips = {data.name: "x", what: "y"}
    observed = mark("line", x=x, y=own, colour="ink", size=2.2, legend=data.legend, tips=tips)
    return [*_replicate_marks(x, curves, {data.name: "x"}), observed]


def rootogram(data: Replication) -> Chart:
    """Counts on a square-root scale, on which rare and common values stray about equally far."""
    low, high = checks.joint_extent(data.observed, data.replicates)
    low, high = math.ceil(low), math.floor(high)
    step = math.ceil((high - low + 1) / MOST_COUNTS)
    edges = np.arange(low - 0.5, high + step, step)
    own, counts = (frequencies(y, edges) for y in (data.observed, data.replicates))
    starts = (edges[:-1] + 0.5).astype(int)
    text = [f"{at}" if step == 1 else f"{at} to {at + step - 1}" for at in starts]
    marks = _bars(data, edges, text, own, counts, np.sqrt)
    # The ticks depend on the data alone, so that they stay put while a prior is dragged.
    unit = math.ceil(math.sqrt(own.max()) / 4)
    unit = unit if unit < 5 else 5 * round(unit / 5)
    ticks = [(float(root), f"{root**2:,}") for root in range(0, 20 * unit, unit)]
    y = ChartAxis("rows (square-root scale)", 0, _top(np.sqrt(own), np.sqrt(counts)), ticks)
    x = ChartAxis(axis_label(data.name), edges[0], edges[-1], whole=True)
    return Chart(marks, x, y, "Rootogram", height=HEIGHT)


def bars(data: Replication) -> Chart:
    edges, text = np.arange(len(data.labels) + 1) - 0.5, list(as_text(data.labels))
    own, counts = (frequencies(y, edges) for y in (data.observed, data.replicates))
    marks = _bars(data, edges, text, own, counts, lambda count: count)
    x = value_axis(axis_label(data.name), edges[0], edges[-1], True, data.labels)
    y = ChartAxis("rows", 0, _top(own, counts), whole=True)
    return Chart(marks, x, y, "Counts", height=HEIGHT)


def _bars(
    data: Replication,
    edges: np.ndarray,
    text: list[str],
    own: np.ndarray,
    counts: np.ndarray,
    scale: Callable[[np.ndarray], np.ndarray],
) -> list[Mark]:
    x, gap = (edges[:-1] + edges[1:]) / 2, 0.08 * (edges[1] - edges[0])
    low, high = (Lookup(MASS, end) for end in intervals(scale(counts), MASSES))
    mean = counts.mean(axis=0)
    tips = {data.name: text, data.legend: own, "expected": mean}
    sides = {"left": edges[:-1] + gap, "right": edges[1:] - gap, "bottom": 0, "top": scale(own)}
    _, few, one = _replicate_marks(x, scale(counts), {})
    return [
        mark("bars", tips, colour="muted", alpha=0.4, legend=data.legend, **sides),
        few,
        mark("segments", x0=x, x1=x, y0=low, y1=high, size=2.5, legend=by_mass("{}% interval")),
        mark("points", tips, x=x, y=scale(mean), size=7, legend="expected"),
        one,
    ]


def calibration(data: Replication) -> Chart:
    """Among rows of about the same predicted chance, how often the event happened."""
    chance = data.chances[:, 1]
    binned = checks.Binned.by(chance)
    x, own, curves = (binned.means(y) for y in (chance, data.observed, data.replicates))
    tips = {"predicted": "x", "observed": "y", "rows": binned.sizes}
    seen = {"x": x, "y": own, "colour": "ink"}
    marks = [
        mark("segments", x0=0, y0=0, x1=1, y1=1, colour="muted", dashed=True, size=1),
        *_replicate_marks(x, curves, {"predicted": "x"}),
        mark("line", size=1.2, **seen),
        mark("points", tips, size=7, legend=data.legend, **seen),
    ]
    every = np.r_[x, own, *np.quantile(curves, [0.01, 0.99], axis=0)]
    across = ChartAxis(f"predicted chance of {data.event}", x.min() - 0.03, x.max() + 0.03)
    up = ChartAxis("observed share", every.min() - 0.03, every.max() + 0.03)
    return Chart(marks, across, up, "Calibration", height=HEIGHT)


def suitable_charts(data: Replication) -> dict[str, Callable[[Replication], Chart]]:
    """The charts that suit the data, by name, the best first."""
    if data.follow_up is not None:
        return {"survival": survival, "density": density, "ECDF": ecdf}
    if data.kind == "continuous":
        if len(np.unique(data.observed)) < FEW_VALUES:
            return {"ECDF": ecdf, "density": density}
        return {"density": density, "ECDF": ecdf}
    if data.kind == "counts":
        return {"rootogram": rootogram, "ECDF": ecdf}
    varied = data.kind == "binary" and len(checks.Binned.by(data.chances[:, 1]).sizes) > 1
    return {"calibration": calibration, "bars": bars} if varied else {"bars": bars}
