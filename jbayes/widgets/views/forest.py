"""The intervals of a parameter's entries, one under another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jbayes.errors import listing
from jbayes.posterior.selection import Selection
from jbayes.widgets.charts.intervals import (
    AXIS_HEIGHT,
    MASS,
    ONE,
    ORDER,
    ZERO,
    interval_marks,
    row_axis,
    row_places,
)
from jbayes.widgets.charts.scales import Scale
from jbayes.widgets.controls.picker import Picker
from jbayes.widgets.controls.sources import Source
from jbayes.widgets.estimates import pooled
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Chart, ChartAxis, Control, Mark, Page
from jbayes.widgets.view import Request

ROW_HEIGHT = 16
LABELLED_ROWS = 6
"""With fewer rows, the y axis is too short for its label."""
MOST_SORTED = 10_000
"""Sorting by mean computes every entry, not only those of one page."""
TOGETHER = Control("toggle", "together", "one axis", False)
LOG = Control("toggle", "log", "log scale", False)


class Forest(Picker):
    title = "Forest"
    default_size = 30

    def default(self, everything: list[Selection]) -> list[Selection]:
        numeric = [chosen for chosen in everything if chosen.labels is None]
        many = [chosen for chosen in numeric if chosen.axes]
        many.sort(key=lambda chosen: all(axis.kind != "levels" for axis in chosen.axes))
        return many or numeric or everything

    def arrange(self, chosen: Selection, source: Source, request: Request) -> Selection:
        if ORDER.read(request) == "by label" or not 1 < len(chosen.flat) <= MOST_SORTED:
            return chosen
        return replace(chosen, flat=chosen.flat[np.argsort(-source.means(chosen), kind="stable")])

    def page(self, request: Request) -> Page:
        source = self.source.now()
        picked = self.pick_from(source, request)
        mass = MASS.read(request)
        # Entries that are named one by one are there to be compared, so they share an axis.
        singly = {chosen.name for chosen in source.asked or () if len(chosen.flat) == 1}
        groups: dict[str, list[Selection]] = {}
        for part in picked.parts:
            apart = part.axes and part.name not in singly
            groups.setdefault(part.name if apart else "", []).append(part)
        toggles = [TOGETHER] if len(groups) > 1 else []
        if toggles and TOGETHER.read(request):
            groups = {"": list(picked.parts)}
        by_mean, notes = ORDER.read(request) == "by mean", list(picked.notes)
        charts = [_forest(group, source, mass, by_mean) for group in groups.values()]
        logs = list(map(_on_log_axis, charts))
        if any(logs):
            toggles.append(LOG)
        if LOG.read(request):
            charts = [log or chart for log, chart in zip(logs, charts, strict=True)]
        if source.asked is None and not (request.get("names") or request.get("search")):
            single = [f"`{each.name}`" for each in source.listed() if not each.axes]
            if single and all(part.axes for part in picked.parts):
                notes.append(f"Single numbers are drawn when they are picked: {listing(single)}.")
        for part in picked.parts if by_mean else ():
            if math.prod(axis.size for axis in part.axes) > MOST_SORTED:
                notes.append(f"`{part.name}` has so many entries that each page is sorted alone.")
        return Page(charts, notes=notes, controls=[*picked.controls, ORDER, MASS, *toggles])


def _forest(parts: list[Selection], source: Source, mass: float, by_mean: bool) -> Chart:
    first = parts[0]
    # One variable's entries go by their labels, even with single numbers below them.
    own = [part for part in parts if part.axes]
    one_variable = bool(first.axes) and all(part.name == first.name for part in own)
    one_variable &= len(own) == len(parts) or len(first.flat) > 1
    draws = np.hstack([pooled(source.values(part)) for part in parts])
    draws[~np.isfinite(draws)] = np.nan
    names = [name for part in parts for name in part.names()]
    means = draws.mean(axis=0)
    if one_variable:
        means[[not part.axes for part in parts for _ in part.flat]] = -np.inf
    at = row_places(means, by_mean)
    marks = interval_marks(draws, at, mass, {"entry": names})
    ends = _ends(marks)
    if np.any(ends < 0) and np.any(ends > 0):
        marks.insert(0, ZERO)
    words = [
        word
        for part in parts
        for word in (part.subscripts() if one_variable and part.axes else part.names())
    ]
    levels = [axis.name or "" for axis in first.axes if axis.kind == "levels" and one_variable]
    label = axis_label(", ".join(levels)) if len(at) >= LABELLED_ROWS else ""
    y = row_axis(label, at, words)
    title = _unbracketed(first.name) if one_variable else ""
    x = ChartAxis(title or "value")
    return Chart(marks, x, y, title, height=AXIS_HEIGHT + ROW_HEIGHT * len(at), wide=True)


def _ends(marks: Sequence[Mark]) -> np.ndarray:
    """The means and the ends of the intervals."""
    columns = [each.columns.get(name, ()) for each in marks for name in ("x0", "x1", "x")]
    ends = np.hstack(columns)
    return ends[~np.isnan(ends)]


def _on_log_axis(chart: Chart) -> Chart | None:
    """A forest of positive values as ratios are drawn, with a line at 1 if that is among them."""
    ends = _ends(chart.marks)
    if not ends.size or ends.min() <= 0:
        return None
    scale = Scale(log=True)
    one = [ONE] if ends.min() < 1 < ends.max() else []
    x = scale.axis(chart.x.label, scale.places(ends.min()), scale.places(ends.max()), margin=0.04)
    return replace(chart, marks=[*one, *chart.marks], x=x)


def _unbracketed(name: str) -> str:
    """An expression without the brackets that set it off from a subscript."""
    return name[1:-1] if name.startswith("(") and name.endswith(")") else name
