"""Posteriors as Kruschke draws them: a histogram, its HDI, a reference value and a ROPE.

`LAYOUT` says what the annotations look like, and travels with the page. `_annotated` fills in their
numbers for a request, and js/views/kruschke.js does so as the controls move, because a typed value
must be answered while the kernel is busy.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.assessment.summary import sorted_hdi
from jbayes.widgets.charts.marginal import Bins, value_axis
from jbayes.widgets.controls.picker import Entry, Picker, value_for
from jbayes.widgets.controls.sources import FitSource, Names, Source
from jbayes.widgets.estimates import density, padded, spaced
from jbayes.widgets.formatting import WHOLE, format_number, percent, plain
from jbayes.widgets.page import Chart, ChartAxis, Control, Mark, Page, Table, mark
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request
from jbayes.widgets.views.text import summary_table

POINTS = ("mean", "median", "mode")
MOST_DRAWS = 10_000
"""Of a longer run, the browser counts masses among this many evenly spaced order statistics."""
PERCENTS = range(50, 100)
"""The HDI slider's stops, besides that of `hdi_prob`."""
HDI_HEAD = "% HDI from"
MODE_GRID = 512
MOST_LABELLED_BARS = 6
HEIGHT = 165


@dataclass(frozen=True)
class Layout:
    """Heights are in units of the tallest bar. Each label has its own, so that none overlap."""

    marks: dict[str, Mark]
    """Marks that lack only the columns that depend on the numbers."""
    outside_alpha: float = 0.35
    """Of the bars outside the HDI."""
    label_heights: tuple[float, ...] = (1.16, 1.35)
    """Of the first and the second label above the bars."""
    tops: tuple[float, ...] = (1.08, 1.27, 1.46)
    """The top of the axis, under no such label, one and two."""
    letters: int = 36
    """About how many fit across a card."""
    reach: float = 1.5
    """How many of the histogram's widths the axis goes past it, for a reference value or a ROPE."""
    margin: float = 0.04


_ENDS = {"from": "x0", "to": "x1"}
_SIDES = {"value": "x0", "below": "below", "above": "above"}
_WITHIN = {"from": "left", "to": "right", "probability": "share"}
LAYOUT = Layout(
    {
        "hdi": mark("segments", _ENDS, y0=-0.09, y1=-0.09, size=3.5, colour="ink"),
        "point": mark("points", {"value": "x"}, y=-0.09, size=9, colour="ink"),
        "hdi_label": mark("text", y=-0.25, text="{mass}% HDI  {low} to {high}", colour="ink"),
        "ref": mark("segments", _SIDES, y0=0, y1=1.04, colour="contrast", dashed=True, name="ref"),
        "ref_label": mark("text", text="{below} < {ref} < {above}", colour="contrast"),
        "rope": mark("bars", _WITHIN, bottom=0, top=1.04, colour="teal", alpha=0.25, name="ROPE"),
        "rope_label": mark("text", text="{within} in ROPE", colour="teal"),
    }
)
BOTTOM = -0.37


@dataclass(frozen=True)
class Card:
    """All that is needed to annotate one histogram."""

    ordered: np.ndarray
    bars: Mark
    points: dict[str, float]
    scale: float | None
    """The size of the differences that matter; None for whole numbers."""
    table_scale: float
    """The same in the table, which has room for another digit."""
    percents: list[float]
    intervals: np.ndarray
    """The HDI at each of the `percents`, from all of the draws."""
    ref: float | None
    rope: tuple[float, float] | None
    """These two are the entry's own, by its name. They hold while their boxes are empty."""
    layout: Layout = LAYOUT

    def hdi(self, mass: float) -> np.ndarray:
        """The interval at the slider's stop that is nearest to a percentage."""
        return self.intervals[np.abs(np.subtract(self.percents, mass)).argmin()]


class Kruschke(Picker):
    title = "Posterior"
    script = "kruschke"
    eager = True
    default_size = 6

    def __init__(
        self,
        of: ViewedFit | Source,
        var_names: Names = None,
        size: int | None = None,
        ref: Any = None,
        rope: Any = None,
        hdi_prob: float = 0.95,
        point: str = "mean",
        with_table: bool = True,
    ) -> None:
        super().__init__(of, var_names, size)
        self.ref, self.rope, self.mass, self.point = ref, rope, round(100 * hdi_prob, 6), point
        self.percents = sorted({*PERCENTS, self.mass})
        self.with_table = with_table

    def applies(self) -> bool:
        return not self.source.is_point

    def page(self, request: Request) -> Page:
        if not self.applies():
            why = "MAP finds one point, so there is no spread to draw. See `summary`."
            raise NothingToShow(why)
        source = self.source.now()
        picked = self.pick_from(source, request)
        controls = self._controls()
        state = {control.key: control.read(request) for control in controls}
        charts, cards, notes = [], [], list(picked.notes)
        for entry in picked.entries():
            ordered = np.sort(entry.values[np.isfinite(entry.values)])
            if lost := 1 - ordered.size / entry.values.size:
                notes.append(f"`{entry.name}` is not finite in {percent(lost)} of the draws.")
            if ordered.size:
                chart, card = self._chart(entry, ordered)
                charts.append(_annotated(chart, card, state) if card else chart)
                cards.append(card)
        controls = [*picked.controls, *controls]
        table = None
        if self.with_table and isinstance(source, FitSource):
            table = summary_table(source.posterior, picked.parts, source.fit.options.method)
        named = {chart.title: card for chart, card in zip(charts, cards, strict=True)}
        table = table and _with_intervals(table, named, state["mass"])
        return Page(charts, table, notes=notes, controls=controls, layout="cards", data=cards)

    def _chart(self, entry: Entry, ordered: np.ndarray) -> tuple[Chart, Card | None]:
        labels = entry.of.labels
        bins = Bins.of(ordered, entry.of.discrete, labels)
        shares, tips = bins.shares(ordered), {entry.name: "value", "probability": "share"}
        columns = {"share": shares, "value": bins.describe(labels)}
        bars = bins.bars(shares / shares.max(), alpha=0.85, tips=tips, name="histogram", **columns)
        x = value_axis("", bins.edges[0], bins.edges[-1], bins.discrete, labels)
        chart = Chart([bars], x, ChartAxis(low=0, high=1.2, hidden=True), entry.name, height=HEIGHT)
        if bins.discrete and (labels is not None or len(shares) <= 2):
            return _with_probabilities(chart, bins, entry, ordered), None
        scale = float(np.ptp(bins.edges)) / 1.5
        card = Card(
            ordered[spaced(len(ordered), MOST_DRAWS)],
            bars,
            {"mean": ordered.mean(), "median": np.median(ordered), "mode": _mode(ordered, bins)},
            None if bins.discrete else scale,
            WHOLE if bins.discrete else min(ordered.std(), scale),
            self.percents,
            np.array([sorted_hdi(ordered[None], mass / 100) for mass in self.percents])[..., 0],
            value_for(self.ref, entry) if isinstance(self.ref, Mapping) else None,
            value_for(self.rope, entry) if isinstance(self.rope, Mapping) else None,
        )
        return chart, card

    def _controls(self) -> list[Control]:
        ref = None if isinstance(self.ref, dict) else self.ref
        low, high = self.rope if isinstance(self.rope, tuple) else (None, None)
        scale: dict[str, Any] = {"low": self.percents[0], "high": self.percents[-1], "step": 1}
        scale["stops"] = () if self.mass in PERCENTS else self.percents
        controls = [
            Control("select", "point", "Centre", self.point, POINTS),
            Control("slider", "mass", "HDI", self.mass, unit="%", **scale),
            Control("number", "ref", "Reference", ref),
            Control("number", "rope_low", "ROPE from", low),
            Control("number", "rope_high", "to", high),
        ]
        return [replace(control, local=True, group=" ") for control in controls]


def _mode(ordered: np.ndarray, bins: Bins) -> float:
    if bins.discrete or ordered[0] == ordered[-1]:
        values, counts = np.unique(ordered, return_counts=True)
        return values[counts.argmax()]
    grid, height = density(ordered, bins.edges[0], bins.edges[-1], MODE_GRID)
    return grid[height.argmax()]


def _with_probabilities(chart: Chart, bins: Bins, entry: Entry, ordered: np.ndarray) -> Chart:
    """Labels and yes-or-no values have no interval: each bar carries its probability."""
    bars, best, labels = chart.marks[0].columns, _mode(ordered, bins), entry.of.labels
    few = len(bars["top"]) <= MOST_LABELLED_BARS
    text = [percent(share) if few else "" for share in bars["share"]]
    shares = mark("text", x=bins.centres, y=bars["top"], text=text, lift=9, colour="ink")
    most = plain(best) if labels is None else labels[int(best)]
    return replace(chart, marks=[*chart.marks, shares], subtitle=f"most probable: {most}")


def _with_intervals(table: Table, cards: Mapping[str, Card | None], mass: float) -> Table:
    """The summary, with the intervals that the plots show in place of its own."""
    at = next(n for n, head in enumerate(table.head) if head.endswith(HDI_HEAD))
    head, rows = list(table.head), [list(row) for row in table.rows]
    head[at] = f"{plain(mass)}{HDI_HEAD}"
    for row in rows:
        card = cards.get(row[0])
        ends = [format_number(end, card.table_scale) for end in card.hdi(mass)] if card else None
        row[at : at + 2] = ends or ["", ""]
    return replace(table, head=head, rows=rows)


def _annotated(chart: Chart, card: Card, state: Request) -> Chart:
    """`state` has the value of every control."""
    ordered, bars, mass, point = card.ordered, card.bars.columns, state["mass"], state["point"]
    ref = card.ref if state["ref"] is None else state["ref"]
    typed = state["rope_low"], state["rope_high"]
    rope = card.rope if None in typed else (min(typed), max(typed))
    low, high = card.hdi(mass)
    start, end = _ends(replace(card, ref=ref, rope=rope))

    def number(value: float) -> str:
        return format_number(value, card.scale or (None if value % 1 else WHOLE))

    def placed(name: str, **columns: Any) -> Mark:
        return _with_columns(LAYOUT.marks[name], **columns)

    def label(name: str, at: float, fields: dict[str, str], **columns: float) -> Mark:
        text = LAYOUT.marks[name].columns["text"].format(**fields)
        half = min(len(text) / LAYOUT.letters, 1) * (end - start) / 2
        return placed(name, x=min(max(at, start + half), end - half), text=[text], **columns)

    inside = (bars["right"] >= low) & (bars["left"] <= high)
    faint = replace(card.bars, alpha=LAYOUT.outside_alpha)
    interval = {"mass": plain(mass), "low": number(low), "high": number(high)}
    marks = [
        _with_columns(faint, top=np.where(inside, np.nan, bars["top"])),
        _with_columns(card.bars, top=np.where(inside, bars["top"], np.nan)),
        replace(placed("hdi", x0=low, x1=high), name=f"{plain(mass)}% HDI"),
        replace(placed("point", x=card.points[point]), name=point),
        label("hdi_label", (low + high) / 2, interval),
    ]
    heights = iter(LAYOUT.label_heights)
    if ref is not None:
        shares = {"below": np.mean(ordered < ref), "above": np.mean(ordered > ref)}
        sides = {side: percent(share) for side, share in shares.items()}
        sides["ref"] = plain(ref)
        marks.append(placed("ref", x0=ref, x1=ref, **shares))
        marks.append(label("ref_label", ref, sides, y=next(heights)))
    if rope is not None:
        share = np.mean((ordered >= rope[0]) & (ordered <= rope[1]))
        marks.append(placed("rope", left=rope[0], right=rope[1], share=share))
        marks.append(
            label("rope_label", sum(rope) / 2, {"within": percent(share)}, y=next(heights))
        )
    x = replace(chart.x, low=start, high=end)
    y = ChartAxis("", BOTTOM, LAYOUT.tops[(ref is not None) + (rope is not None)], hidden=True)
    return replace(chart, marks=marks, x=x, y=y, subtitle=f"{point} {number(card.points[point])}")


def _with_columns(template: Mark, **columns: Any) -> Mark:
    return replace(template, columns={**template.columns, **columns})


def _ends(card: Card) -> tuple[float, float]:
    """The axis reaches out to a reference value or a ROPE, unless that would crush the bars."""
    low, high = card.bars.columns["left"][0], card.bars.columns["right"][-1]
    reach = LAYOUT.reach * (high - low)
    extra = [at for at in (card.ref, *(card.rope or ())) if at is not None]
    near = [low, high, *(at for at in extra if low - reach <= at <= high + reach)]
    return padded(min(near), max(near), LAYOUT.margin)
