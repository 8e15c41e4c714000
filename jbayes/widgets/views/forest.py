"""The intervals of a parameter's entries, one under another."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jbayes.errors import listing
from jbayes.posterior.selection import Selection
from jbayes.widgets.charts.intervals import (
    AXIS_HEIGHT,
    MASS,
    ORDER,
    ZERO,
    interval_marks,
    row_axis,
    row_places,
)
from jbayes.widgets.controls.picker import Picker
from jbayes.widgets.controls.sources import Source
from jbayes.widgets.estimates import pooled
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Chart, ChartAxis, Page
from jbayes.widgets.view import Request

ROW_HEIGHT = 16
LABELLED_ROWS = 6
"""With fewer rows, the y axis is too short for its label."""
MOST_SORTED = 10_000
"""Sorting by mean computes every entry, not only those of one page."""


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
        by_mean, notes = ORDER.read(request) == "by mean", list(picked.notes)
        charts = [_forest(group, source, mass, by_mean) for group in groups.values()]
        if source.asked is None and not (request.get("names") or request.get("search")):
            single = [f"`{each.name}`" for each in source.listed() if not each.axes]
            if single and all(part.axes for part in picked.parts):
                notes.append(f"Single numbers are drawn when they are picked: {listing(single)}.")
        for part in picked.parts if by_mean else ():
            if math.prod(axis.size for axis in part.axes) > MOST_SORTED:
                notes.append(f"`{part.name}` has so many entries that each page is sorted alone.")
        return Page(charts, notes=notes, controls=[*picked.controls, ORDER, MASS])


def _forest(parts: list[Selection], source: Source, mass: float, by_mean: bool) -> Chart:
    first = parts[0]
    one_variable = bool(first.axes) and all(part.name == first.name for part in parts)
    draws = np.hstack([pooled(source.values(part)) for part in parts])
    draws[~np.isfinite(draws)] = np.nan
    names = [name for part in parts for name in part.names()]
    at = row_places(draws.mean(axis=0), by_mean)
    marks = interval_marks(draws, at, mass, {"entry": names})
    ends = np.array([marks[0].columns.get(name, 0 * at) for name in ("x0", "x1", "x")])
    if np.any(ends < 0) and np.any(ends > 0):
        marks.insert(0, ZERO)
    words = [word for part in parts for word in part.subscripts()] if one_variable else names
    levels = [axis.name or "" for axis in first.axes if axis.kind == "levels" and one_variable]
    label = axis_label(", ".join(levels)) if len(at) >= LABELLED_ROWS else ""
    y = row_axis(label, at, words)
    title = first.name if one_variable else ""
    x = ChartAxis(title or "value")
    return Chart(marks, x, y, title, height=AXIS_HEIGHT + ROW_HEIGHT * len(at), wide=True)
