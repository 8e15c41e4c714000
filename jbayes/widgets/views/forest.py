"""The intervals of a parameter's entries, one under another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.assessment.summary import hdi, rows, unwrapped
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.widgets.controls.picker import PickerView
from jbayes.widgets.estimates import pooled
from jbayes.widgets.formatting import shorten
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
        singles = [part for part in picked.parts if not part.axes]
        groups = [singles, *([part] for part in picked.parts if part.axes)]
        charts = [_forest(group, posterior, mass) for group in groups if group]
        return Page(charts, notes=picked.notes, controls=[*picked.controls, ORDER, MASS])


def _forest(parts: list[Selection], posterior: Posterior, mass: float) -> Chart:
    first = parts[0]
    each = [pooled(unwrapped(posterior, part.node, part.flat)) for part in parts]
    draws = np.hstack(each).astype(float)
    draws[~np.isfinite(draws)] = np.nan
    names = [name for part in parts for name in part.names()]
    at = -np.arange(len(names), dtype=float)
    (low, high), (near, far) = hdi(draws, mass / 100), hdi(draws, 0.5)
    mean, lane = draws.mean(axis=0), {"y0": at, "y1": at}
    tips = {"entry": names, "mean": mean, "from": "x0", "to": "x1"}
    bars = [
        mark("segments", tips, x0=low, x1=high, legend=f"{mass:g}% HDI", alpha=0.7, **lane),
        mark("segments", x0=near, x1=far, legend="50% HDI", size=4.5, **lane),
    ]
    marks, centre = (bars, "mean") if len(draws) > 1 else ([], "mode")
    tips = {"entry": names, centre: "x"}
    marks.append(mark("points", tips, x=mean, y=at, size=6, colour="ink", legend=centre))
    if np.any(low < 0) and np.any(high > 0):
        marks.insert(0, mark("vline", x=0, colour="muted", dashed=True, size=1))
    ticks = list(zip(at, map(shorten, first.subscripts() if first.axes else names), strict=True))
    label = shorten(", ".join(axis.name or "" for axis in first.axes if axis.kind == "levels"))
    y = ChartAxis(label if len(at) >= LABELLED_ROWS else "", at[-1] - 0.7, 0.7, ticks)
    x = ChartAxis(first.name if first.axes else "value")
    title = first.name if first.axes else ""
    return Chart(marks, x, y, title, height=AXIS_HEIGHT + ROW_HEIGHT * len(at), wide=True)
