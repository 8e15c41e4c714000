"""Each chain's draws in order, with their marginal distributions and the divergences."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws
from jbayes.widgets.charts.marginal import Bins, value_axis
from jbayes.widgets.controls.picker import Entry, PickerView, value_for, with_page_note
from jbayes.widgets.controls.sources import Names
from jbayes.widgets.estimates import density, finite_range, spaced
from jbayes.widgets.page import (
    MOST_CHAINS,
    Chart,
    ChartAxis,
    Kind,
    Mark,
    Omission,
    Page,
    chain_style,
    mark,
)
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request, why_no_draws

FEW_POINTS = 300
"""For each chain, while redrawing competes with the run, and in a saved picture."""
MOST_POINTS = 1200
MOST_DIVERGENCES = 500
FEW_VALUES = 4
HEIGHT, LABEL_HEIGHT = 100, 20


class Traces(PickerView):
    title = "Traces"
    eager = True
    default_size = 5

    def __init__(
        self, fit: ViewedFit, var_names: Names = None, size: int | None = None, ref: Any = None
    ) -> None:
        super().__init__(fit, var_names, size)
        self.ref = ref

    def applies(self) -> bool:
        return self.fit.options.traits.chains

    def static_page(self) -> Page:
        return with_page_note(self.page({"points": FEW_POINTS}))

    def page(self, request: Request) -> Page:
        snapshot = self.fit.snapshot
        live = snapshot.status == "running"
        draws = snapshot.draws or (snapshot.warmup if live else None)
        if draws is None:
            raise NothingToShow(why_no_draws(snapshot.status))
        (chains, count), warmup = draws.x.shape[:2], snapshot.draws is None
        first = max(snapshot.progress[0].done - count, 0) if warmup else 0
        divergent = first + np.nonzero(draws.stats.get("diverging", [[]]))[1]
        # Doubling the stride keeps the points already drawn, so the lines do not shimmer.
        most = request.get("points", FEW_POINTS if live else MOST_POINTS)
        stride = 2 ** math.ceil(math.log2(max(count / most, 1)))
        # While the run goes on, only the draws that are drawn are worked out.
        fit, few = self.fit, Draws(draws.x[:, ::stride], draws.z[:, ::stride], draws.centring)
        posterior = Posterior(fit.compiled, few, fit.seed) if live else self.posterior()
        picked = self.pick(posterior, request)
        shown = list(picked.entries())
        label, charts = "warm-up iteration" if warmup else "draw", []
        axis = ChartAxis(label, first, first + max(count, 2), whole=True)
        for entry in shown:
            x = axis if entry is shown[-1] else replace(axis, label="")
            drawn = entry if live else replace(entry, values=entry.values[:, ::stride])
            ref = value_for(self.ref, entry)
            charts += [_trace(drawn, x, stride, divergent, ref), _marginal(entry, x, ref)]
        notes = list(picked.notes)
        if warmup:
            notes.append("Warm-up: the chains are still adapting, and these are not results.")
        if stride > 1:
            notes.append(f"The lines join one draw in {stride}.")
        if chains > MOST_CHAINS:
            notes.append(Omission(f"Showing {MOST_CHAINS} of {chains} chains."))
        return Page(charts, notes=notes, controls=picked.controls, layout="traces")


def _trace(
    entry: Entry, x: ChartAxis, stride: int, divergent: np.ndarray, ref: float | None
) -> Chart:
    values = entry.values[:MOST_CHAINS]
    at = (x.low or 0) + stride * np.arange(values.shape[1])
    low, high = finite_range(np.append(values, [] if ref is None else ref))
    room = high - low or abs(low) / 10 or 1.0
    tips = {"draw": "x", entry.name: "value"}
    kind: Kind = "line"
    lanes, style = np.zeros(len(values)), {"size": 0.9, "alpha": 0.8, "tips": tips}
    if entry.of.discrete and high - low < FEW_VALUES:
        # Lines between a few values would fill the chart, so each chain's dots get a lane.
        kind, lanes, style["size"] = "points", np.linspace(0.2, -0.2, len(values)), 2.5
        low, high, room = low - 0.25, high + 0.25, high - low + 0.5
    marks = [
        mark(kind, x=at, y=chain + lanes[n], value=chain, **style, **chain_style(n))
        for n, chain in enumerate(values)
    ]
    y = value_axis("", low - 0.14 * room, high + 0.06 * room, entry.of.discrete, entry.of.labels)
    ticks = {"x": divergent[spaced(len(divergent), MOST_DIVERGENCES)], "y": low - 0.08 * room}
    legend = "divergence" if len(divergent) else ""
    style = {"marker": "tick", "size": 9, "colour": "alert", "tips": {"draw": "x"}}
    marks.append(mark("points", legend=legend, **ticks, **style))
    if ref is not None:
        marks.append(mark("hline", y=ref, colour="ink", dashed=True, size=1, legend="reference"))
    return Chart(marks, x, y, entry.name, height=_height(x))


def _marginal(entry: Entry, trace: ChartAxis, ref: float | None) -> Chart:
    bins = Bins.of(entry.values, entry.of.discrete, entry.of.labels)
    low, high = bins.edges[[0, -1]]
    chains = entry.values[:MOST_CHAINS]
    marks: list[Mark] = []
    top = np.zeros(len(bins.centres))
    for n, chain in enumerate(chains):
        if bins.discrete:
            share = bins.shares(chain)
            bottom, top = top, top + share / len(chains)
            tips = {entry.name: "value", "probability": "share"}
            tooltip = {"share": share, "value": bins.describe(entry.of.labels), "tips": tips}
            marks.append(bins.bars(top, bottom, **tooltip, **chain_style(n)))
        else:
            grid, height = density(chain, low, high, 64)
            tips = {entry.name: "x", "density": "y"}
            marks.append(mark("line", x=grid, y=height, size=1.3, tips=tips, **chain_style(n)))
    if ref is not None:
        marks.append(mark("vline", x=ref, colour="ink", dashed=True, size=1))
    x = value_axis("value" if trace.label else "", low, high, bins.discrete, entry.of.labels)
    kind = "probability" if bins.discrete else "density"
    return Chart(marks, x, ChartAxis(low=0, hidden=True), "", kind, _height(x))


def _height(x: ChartAxis) -> int:
    return HEIGHT + LABEL_HEIGHT if x.label else HEIGHT
