"""What an optimiser has reached, step by step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.widgets.estimates import spaced
from jbayes.widgets.formatting import format_number
from jbayes.widgets.page import Chart, ChartAxis, Page, mark
from jbayes.widgets.view import NothingToShow, Request, View, why_no_draws

MOST_POINTS = 500
_WARM_START = "The method starts from a Normal approximation, which is fitted by raising its ELBO."


class Objective(View):
    title = "Objective"
    eager = True

    def applies(self) -> bool:
        return not self.fit.options.traits.chains

    def page(self, request: Request) -> Page:
        snapshot = self.fit.snapshot
        history = np.empty((0, 2)) if snapshot.objective is None else snapshot.objective
        history = history[np.isfinite(history[:, 1])]
        if not len(history):
            done = snapshot.status == "done"
            raise NothingToShow("It took no steps." if done else why_no_draws(snapshot.status))
        warm = history[:, 0] <= snapshot.figures.get("warm_steps", 0)
        method, own = self.fit.options.traits, history[~warm]
        if not warm.any():
            # The first steps gain so much that they flatten the rest, which gets its own chart.
            late = _curve(own[len(own) // 2 :], method.objective, "Second half", _latest(own))
            return Page([_curve(own, method.objective, "All steps"), late])
        charts = [_curve(history[warm], "ELBO", "Warm start")]
        if len(own):
            chart = _curve(own, method.objective, "After the warm start", _latest(own))
            shrinking = method.particles and own[:, 1].min() > 0
            axis = ChartAxis(method.objective, scale="log")
            charts.append(replace(chart, y=axis) if shrinking else chart)
        return Page(charts, notes=[_WARM_START])


def _latest(history: np.ndarray) -> str:
    late = history[len(history) // 2 :, 1]
    return f"latest {format_number(late[-1], max(np.ptp(late), abs(late[-1]) / 1e4))}"


def _curve(history: np.ndarray, name: str, title: str, subtitle: str = "") -> Chart:
    steps, values = history[spaced(len(history), MOST_POINTS)].T
    marks = [
        mark("line", x=steps, y=values, tips={"step": "x", name: "y"}, name=name),
        mark("points", x=steps[-1], y=values[-1], size=7),
    ]
    # A start can be wrong by many orders of magnitude, so the axis may cut it off.
    later = values[len(values) // 8 :]
    reach = 3 * np.ptp(later) or np.inf
    low, high = max(values.min(), later.min() - reach), min(values.max(), later.max() + reach)
    margin = 0.05 * (high - low) or 0.5
    y = ChartAxis(name, low - margin, high + margin)
    return Chart(marks, ChartAxis("step", whole=True), y, title, subtitle, height=240)
