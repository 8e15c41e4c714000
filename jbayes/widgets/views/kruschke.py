"""Posteriors as Kruschke draws them: a histogram, its HDI, a reference value and a ROPE.

The marks made here are the saved picture. js/views/kruschke.js remakes them under the controls.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.assessment.summary import hdi
from jbayes.widgets.charts.marginal import Bins, value_axis
from jbayes.widgets.controls.picker import Entry, Names, PickerView, value_for
from jbayes.widgets.estimates import density, spaced
from jbayes.widgets.formatting import format_number, percent
from jbayes.widgets.page import Chart, ChartAxis, Control, Mark, Page, mark
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request
from jbayes.widgets.views.text import summary_table

POINTS = ("mean", "median", "mode")
MOST_DRAWS = 10_000
"""Of a longer run, the browser gets this many evenly spaced order statistics."""
HEIGHT = 165


@dataclass(frozen=True)
class Card:
    """All that is needed to annotate one histogram, whose tallest bar is 1 high."""

    ordered: np.ndarray
    bars: Mark
    points: dict[str, float]
    scale: float | None
    """The size of the differences that matter; None for whole numbers."""
    ref: float | None
    rope: tuple[float, float] | None


class Kruschke(PickerView):
    title = "Posterior"
    script = "kruschke"
    eager = True
    default_size = 6

    def __init__(
        self,
        fit: ViewedFit,
        var_names: Names = None,
        size: int | None = None,
        ref: Any = None,
        rope: Any = None,
        hdi_prob: float = 0.95,
        point: str = "mean",
        with_table: bool = True,
    ) -> None:
        super().__init__(fit, var_names, size)
        self.ref, self.rope, self.mass, self.point = ref, rope, hdi_prob, point
        self.with_table = with_table

    def applies(self) -> bool:
        return self.fit.options.method != "map"

    def page(self, request: Request) -> Page:
        if not self.applies():
            raise NothingToShow(
                "MAP finds one point, so there is no spread to draw. See `summary`."
            )
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        charts, cards, notes = [], [], list(picked.notes)
        for entry in picked.entries(posterior):
            ordered = np.sort(entry.values[np.isfinite(entry.values)])
            if lost := 1 - ordered.size / entry.values.size:
                notes.append(f"`{entry.name}` is not finite in {percent(lost)} of the draws.")
            if ordered.size:
                chart, card = self._chart(entry, ordered)
                charts.append(chart)
                cards.append(card)
        controls = [*picked.controls, *self._controls()]
        table = summary_table(posterior, picked.parts * self.with_table, self.fit.options.method)
        return Page(charts, table, notes=notes, controls=controls, layout="cards", data=cards)

    def _chart(self, entry: Entry, ordered: np.ndarray) -> tuple[Chart, Card | None]:
        labels = entry.of.labels
        bins = Bins.of(ordered, entry.of.discrete, labels)
        shares, (left, right) = bins.shares(ordered), bins.sides()
        columns = {"share": shares, "value": bins.describe(labels), "top": shares / shares.max()}
        tips = {entry.name: "value", "probability": "share"}
        bars = mark("bars", left=left, right=right, bottom=0, alpha=0.85, tips=tips, **columns)
        x = value_axis("", bins.edges[0], bins.edges[-1], bins.discrete, labels)
        chart = Chart([bars], x, ChartAxis(low=0, high=1.2, hidden=True), entry.name, height=HEIGHT)
        if bins.discrete and (labels is not None or len(shares) <= 2):
            return _alternatives(chart, bins, entry, ordered), None
        card = Card(
            ordered[spaced(len(ordered), MOST_DRAWS)],
            bars,
            {"mean": ordered.mean(), "median": np.median(ordered), "mode": _mode(ordered, bins)},
            None if bins.discrete else float(np.ptp(bins.edges)) / 1.5,
            value_for(self.ref, entry),
            value_for(self.rope, entry),
        )
        return _annotated(chart, card, self.mass, self.point), card

    def _controls(self) -> list[Control]:
        ref = None if isinstance(self.ref, dict) else self.ref
        low, high = self.rope if isinstance(self.rope, tuple) else (None, None)
        mass = round(100 * self.mass, 6)
        controls = [
            Control("select", "point", "Centre", self.point, POINTS),
            Control(
                "slider",
                "mass",
                "HDI",
                mass,
                low=min(50, mass),
                high=max(99, mass),
                step=1,
                unit="%",
            ),
            Control("number", "ref", "Reference", ref),
            Control("number", "rope_low", "ROPE from", low),
            Control("number", "rope_high", "to", high),
        ]
        return [replace(control, local=True, group=" ") for control in controls]


def _mode(ordered: np.ndarray, bins: Bins) -> float:
    if bins.discrete or ordered[0] == ordered[-1]:
        values, counts = np.unique(ordered, return_counts=True)
        return values[counts.argmax()]
    grid, height = density(ordered, bins.edges[0], bins.edges[-1], 512)
    return grid[height.argmax()]


def _alternatives(chart: Chart, bins: Bins, entry: Entry, ordered: np.ndarray) -> Chart:
    """Labels and yes-or-no values have no interval: each bar carries its probability."""
    bars, best, labels = chart.marks[0].columns, _mode(ordered, bins), entry.of.labels
    text = [percent(share) * (len(bars["top"]) <= 6) for share in bars["share"]]
    shares = mark("text", x=bins.centres, y=bars["top"], text=text, lift=9, colour="ink")
    most = f"{best:.0f}" if labels is None else labels[int(best)]
    return replace(chart, marks=[*chart.marks, shares], subtitle=f"most probable: {most}")


def _annotated(chart: Chart, card: Card, mass: float, point: str) -> Chart:
    """Each label has a lane of its own, above or below the bars, so none can overlap."""
    ordered, ref, rope, bars = card.ordered, card.ref, card.rope, card.bars.columns
    (low,), (high,) = hdi(ordered[:, None], mass)
    start, end = _ends(card)

    def number(value: float) -> str:
        return (
            format_number(value, card.scale)
            if card.scale or value % 1
            else format_number(value, 100)
        )

    def label(text: str, at: float, lane: float, colour: str) -> Mark:
        half = min(len(text) / 72, 0.5) * (end - start)
        at = min(max(at, start + half), end - half)
        return mark("text", x=at, y=lane, text=[text], colour=colour)

    inside = (bars["right"] >= low) & (bars["left"] <= high)
    marks = [
        replace(
            card.bars, columns={**bars, "top": np.where(inside, np.nan, bars["top"])}, alpha=0.35
        ),
        replace(card.bars, columns={**bars, "top": np.where(inside, bars["top"], np.nan)}),
        mark("segments", x0=low, x1=high, y0=-0.09, y1=-0.09, size=3.5, colour="ink"),
        mark("points", x=card.points[point], y=-0.09, size=9, colour="ink"),
        label(
            f"{100 * mass:g}% HDI  {number(low)} to {number(high)}", (low + high) / 2, -0.25, "ink"
        ),
    ]
    lane = 1.16
    if ref is not None:
        below, above = percent(np.mean(ordered < ref)), percent(np.mean(ordered > ref))
        marks.append(
            mark("segments", x0=ref, x1=ref, y0=0, y1=1.04, colour="contrast", dashed=True)
        )
        marks.append(
            label(f"{below} < {ref:.12g} < {above}".replace("-", "−"), ref, lane, "contrast")
        )
        lane += 0.19
    if rope is not None:
        within = percent(np.mean((ordered >= rope[0]) & (ordered <= rope[1])))
        zone = {"left": rope[0], "right": rope[1], "bottom": 0, "top": 1.04}
        marks.append(mark("bars", **zone, colour="teal", alpha=0.25))
        marks.append(label(f"{within} in ROPE", (rope[0] + rope[1]) / 2, lane, "teal"))
        lane += 0.19
    x, y = replace(chart.x, low=start, high=end), ChartAxis("", -0.37, lane - 0.08, hidden=True)
    return replace(chart, marks=marks, x=x, y=y, subtitle=f"{point} {number(card.points[point])}")


def _ends(card: Card) -> tuple[float, float]:
    """The axis reaches out to a reference value or a ROPE, unless that would crush the bars."""
    low, high = card.bars.columns["left"][0], card.bars.columns["right"][-1]
    reach = 1.5 * (high - low)
    extra = [at for at in (card.ref, *(card.rope or ())) if at is not None]
    near = [low, high, *(at for at in extra if low - reach <= at <= high + reach)]
    margin = 0.04 * (max(near) - min(near))
    return min(near) - margin, max(near) + margin
