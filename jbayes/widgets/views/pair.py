"""Scatter plots of pairs of entries. Divergences gather where the sampler cannot enter."""

from __future__ import annotations

import numpy as np

from jbayes.widgets.charts.marginal import value_axis
from jbayes.widgets.controls.picker import Entry, PickerView
from jbayes.widgets.estimates import extent, spaced
from jbayes.widgets.formatting import format_number, shorten
from jbayes.widgets.page import Chart, ChartAxis, Page, mark
from jbayes.widgets.view import NothingToShow, Request

MOST_POINTS = 1000
SAVED_POINTS = 500


class Pairs(PickerView):
    title = "Pairs"
    default_size = 4

    def applies(self) -> bool:
        return self.fit.options.method != "map"

    def static_page(self) -> Page:
        return self.page({"points": SAVED_POINTS})

    def page(self, request: Request) -> Page:
        if not self.applies():
            raise NothingToShow("MAP finds one point, so there are no draws to scatter.")
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        shown = list(picked.entries(posterior))
        diverging = np.ravel(posterior.draws.stats.get("diverging", [])).astype(bool)
        divergent, count = np.flatnonzero(diverging), int(np.prod(posterior.shape))
        most = request.get("points", MOST_POINTS)
        kept = spaced(count, most), divergent[spaced(len(divergent), most)]
        height = {2: 340, 3: 230}.get(len(shown), 165)
        charts = [
            _scatter(across, up, *kept, height, across is shown[0], up is shown[-1])
            for row, up in enumerate(shown)
            for across in shown[:row]
        ]
        notes = list(picked.notes)
        if len(shown) == 1:
            notes.append(f"A pair plot needs a second entry beside `{shown[0].name}`.")
        elif charts and count > most:
            more = ", and the divergent ones" * bool(len(divergent))
            notes.append(f"Showing {most:,} of {count:,} draws{more}.")
        return Page(charts, notes=notes, controls=picked.controls, layout="triangle")


def _scatter(
    across: Entry,
    up: Entry,
    drawn: np.ndarray,
    divergent: np.ndarray,
    height: int,
    first: bool,
    last: bool,
) -> Chart:
    x, y = across.values.ravel(), up.values.ravel()
    with np.errstate(all="ignore"):
        correlation = np.mean((x - x.mean()) * (y - y.mean())) / (x.std() * y.std())
    x_at, y_at = _spread(across, 0), _spread(up, 1)
    tips = {across.name: "across", up.name: "up"}
    marks = [
        mark("points", x=x_at[kept], y=y_at[kept], across=x[kept], up=y[kept], tips=tips, **style)
        for kept, style in [
            (drawn, {"size": 3.5, "alpha": 0.3, "legend": "draw"}),
            (
                divergent,
                {"size": 5, "colour": "alert", "legend": "divergence" * bool(len(divergent))},
            ),
        ]
    ]
    subtitle = f"r = {format_number(correlation, 1) or '–'}"
    axes = _axis(across, divergent, last), _axis(up, divergent, first)
    return Chart(marks, *axes, subtitle=subtitle, height=height + 20 * last)


def _spread(entry: Entry, seed: int) -> np.ndarray:
    """Whole numbers are jittered, or their points would hide one another."""
    values = entry.values.ravel()
    return values + entry.of.discrete * np.random.default_rng(seed).uniform(-0.3, 0.3, values.size)


def _axis(entry: Entry, divergent: np.ndarray, labelled: bool) -> ChartAxis:
    values = entry.values.ravel()
    ends = np.append(extent(values), values[divergent])
    low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    margin = 0.04 * (high - low) + 0.4 * entry.of.discrete
    label = shorten(entry.name, 20) * labelled
    return value_axis(label, low - margin, high + margin, entry.of.discrete, entry.of.labels)
