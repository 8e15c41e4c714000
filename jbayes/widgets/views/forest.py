"""The intervals of a parameter's entries, one under another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.assessment.summary import hdi, rows, unwrapped
from jbayes.errors import listing
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection, default_variables
from jbayes.widgets.controls.picker import PickerView
from jbayes.widgets.estimates import pooled
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Chart, ChartAxis, Control, Page, mark
from jbayes.widgets.view import Request

ROW_HEIGHT, AXIS_HEIGHT = 16, 68
LABELLED_ROWS = 6
"""With fewer rows, the y axis is too short for its label."""
MOST_SORTED = 10_000
"""Sorting by mean computes every entry, not only those of one page."""
ORDER = Control("select", "order", "Order", "by label", ("by label", "by mean"), clears=["page"])
MASS = Control("slider", "mass", "HDI", 95, low=55, high=99, step=1, unit="%")


class Forest(PickerView):
    title = "Forest"
    default_size = 30

    def default(self, everything: list[Selection]) -> list[Selection]:
        numeric = [chosen for chosen in everything if chosen.labels is None]
        many = [chosen for chosen in numeric if chosen.axes]
        many.sort(key=lambda chosen: all(axis.kind != "levels" for axis in chosen.axes))
        return many or numeric or everything

    def arrange(self, chosen: Selection, posterior: Posterior, request: Request) -> Selection:
        if ORDER.read(request) == "by label" or not 1 < len(chosen.flat) <= MOST_SORTED:
            return chosen
        # The summary of a mode is the mean alone, and costs no sorting of draws.
        means = rows(posterior, chosen, "map")["mean"].to_numpy()
        return replace(chosen, flat=chosen.flat[np.argsort(-means, kind="stable")])

    def page(self, request: Request) -> Page:
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        mass = MASS.read(request)
        # Entries that are named one by one are there to be compared, so they share an axis.
        singly = {chosen.name for chosen in self.asked or () if len(chosen.flat) == 1}
        groups: dict[str, list[Selection]] = {}
        for part in picked.parts:
            apart = part.axes and part.name not in singly
            groups.setdefault(part.name if apart else "", []).append(part)
        by_mean, notes = ORDER.read(request) == "by mean", list(picked.notes)
        charts = [_forest(group, posterior, mass, by_mean) for group in groups.values()]
        unasked = self.asked is None and not (request.get("names") or request.get("search"))
        single = [f"`{each.name}`" for each in default_variables(posterior) if not each.axes]
        if unasked and single and all(part.axes for part in picked.parts):
            notes.append(f"Single numbers are drawn when they are picked: {listing(single)}.")
        for part in picked.parts if by_mean else ():
            if part.node.size > MOST_SORTED:
                notes.append(f"`{part.name}` has so many entries that each page is sorted alone.")
        return Page(charts, notes=notes, controls=[*picked.controls, ORDER, MASS])


def _forest(parts: list[Selection], posterior: Posterior, mass: float, by_mean: bool) -> Chart:
    first = parts[0]
    one_variable = bool(first.axes) and all(part.name == first.name for part in parts)
    each = [pooled(unwrapped(posterior, part.node, part.flat)) for part in parts]
    draws = np.hstack(each).astype(float)
    draws[~np.isfinite(draws)] = np.nan
    names = [name for part in parts for name in part.names()]
    mean = draws.mean(axis=0)
    rank = np.argsort(np.argsort(-mean, kind="stable")) if by_mean else np.arange(len(names))
    at = -rank.astype(float)
    (low, high), (near, far) = hdi(draws, mass / 100), hdi(draws, 0.5)
    lane = {"y0": at, "y1": at}
    tips = {"entry": names, "mean": mean, "from": "x0", "to": "x1"}
    bars = [
        mark("segments", tips, x0=low, x1=high, legend=f"{mass:g}% HDI", alpha=0.7, **lane),
        mark("segments", tips, x0=near, x1=far, legend="50% HDI", size=4.5, **lane),
    ]
    marks, centre = (bars, "mean") if len(draws) > 1 else ([], "mode")
    tips = {"entry": names, centre: "x"}
    marks.append(mark("points", tips, x=mean, y=at, size=6, colour="ink", legend=centre))
    if np.any(low < 0) and np.any(high > 0):
        marks.insert(0, mark("vline", x=0, colour="muted", dashed=True, size=1))
    words = [word for part in parts for word in part.subscripts()] if one_variable else names
    levels = [axis.name or "" for axis in first.axes if axis.kind == "levels" and one_variable]
    label = axis_label(", ".join(levels)) if len(at) >= LABELLED_ROWS else ""
    y = ChartAxis(label, 0.3 - len(at), 0.7, sorted(zip(at, words, strict=True), reverse=True))
    title = first.name if one_variable else ""
    x = ChartAxis(title or "value")
    return Chart(marks, x, y, title, height=AXIS_HEIGHT + ROW_HEIGHT * len(at), wide=True)
