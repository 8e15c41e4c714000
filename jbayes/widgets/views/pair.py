"""Scatter plots of pairs of entries. Divergences gather where the sampler cannot enter."""

from __future__ import annotations

from typing import Any

import numpy as np

from jbayes.widgets.charts.marginal import value_axis
from jbayes.widgets.controls.picker import Entry, PickerView
from jbayes.widgets.estimates import extent, finite_range, spaced
from jbayes.widgets.formatting import format_number
from jbayes.widgets.page import Chart, ChartAxis, Mark, Omission, Page, mark
from jbayes.widgets.view import NothingToShow, Request

MOST_POINTS = 1000
SAVED_POINTS = 500
JITTER = 0.3
LABEL_HEIGHT = 20


class Pairs(PickerView):
    title = "Pairs"
    default_size = 4

    def applies(self) -> bool:
        return not self.fit.options.traits.mode

    def static_page(self) -> Page:
        return self.page({"points": SAVED_POINTS})

    def page(self, request: Request) -> Page:
        if not self.applies():
            raise NothingToShow("MAP finds one point, so there are no draws to scatter.")
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        shown = list(picked.entries())
        diverging = np.ravel(posterior.draws.stats.get("diverging", [])).astype(bool)
        divergent, count = np.flatnonzero(diverging), int(np.prod(posterior.shape))
        most = request.get("points", MOST_POINTS)
        kept = spaced(count, most), divergent[spaced(len(divergent), most)]
        height = {2: 340, 3: 230}.get(len(shown), 165)
        charts = [
            _scatter(x_entry, y_entry, *kept, height, x_entry is shown[0], y_entry is shown[-1])
            for row, y_entry in enumerate(shown)
            for x_entry in shown[:row]
        ]
        notes = list(picked.notes)
        if len(shown) == 1:
            notes.append(f"A pair plot needs a second entry beside `{shown[0].name}`.")
        elif charts and count > most:
            more = ", and the divergent ones" if len(divergent) else ""
            notes.append(Omission(f"Showing {most:,} of {count:,} draws{more}."))
        return Page(charts, notes=notes, controls=picked.controls, layout="triangle")


def _scatter(
    x_entry: Entry,
    y_entry: Entry,
    drawn: np.ndarray,
    divergent: np.ndarray,
    height: int,
    first: bool,
    last: bool,
) -> Chart:
    x, y = x_entry.values.ravel(), y_entry.values.ravel()
    with np.errstate(all="ignore"):
        correlation = np.mean((x - x.mean()) * (y - y.mean())) / (x.std() * y.std())
    x_at, y_at = _jittered(x_entry, 0), _jittered(y_entry, 1)

    def points(kept: np.ndarray, **style: Any) -> Mark:
        tips = {x_entry.name: x[kept], y_entry.name: y[kept]}
        return mark("points", tips, x=x_at[kept], y=y_at[kept], **style)

    marks = [
        points(drawn, size=3.5, alpha=0.3, legend="draw"),
        points(divergent, size=5, colour="alert", legend="divergence" if len(divergent) else ""),
    ]
    subtitle = f"r = {format_number(correlation, 1) or '–'}"
    axes = _axis(x_entry, divergent, last), _axis(y_entry, divergent, first)
    return Chart(marks, *axes, subtitle=subtitle, height=height + LABEL_HEIGHT if last else height)


def _jittered(entry: Entry, seed: int) -> np.ndarray:
    """Whole numbers are jittered, or their points would hide one another."""
    values = entry.values.ravel()
    if not entry.of.discrete:
        return values
    return values + np.random.default_rng(seed).uniform(-JITTER, JITTER, values.size)


def _axis(entry: Entry, divergent: np.ndarray, labelled: bool) -> ChartAxis:
    values = entry.values.ravel()
    low, high = finite_range(np.append(extent(values), values[divergent]))
    margin = 0.04 * (high - low) + (JITTER + 0.1 if entry.of.discrete else 0)
    label = entry.name if labelled else ""
    return value_axis(label, low - margin, high + margin, entry.of.discrete, entry.of.labels)
