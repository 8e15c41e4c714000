"""What an optimiser has reached, step by step."""

from __future__ import annotations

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
        name, own = self.fit.options.traits.objective, history[~warm]
        charts = [_curve(history[warm], "ELBO", "Warm start", "")] if warm.any() else []
        if len(own):
            # The first steps gain so much that they flatten the rest, which gets its own chart.
            late = own[len(own) // 2 :]
            last = late[-1, 1]
            latest = format_number(last, max(np.ptp(late[:, 1]), abs(last) / 1e4))
            charts += [
                _curve(own, name, "After the warm start" if charts else "All steps", ""),
                _curve(
                    late, name, "Second half", f"{'now' if snapshot.active else 'last'} {latest}"
                ),
            ]
        return Page(charts, notes=[_WARM_START] if warm.any() else [])


def _curve(history: np.ndarray, name: str, title: str, subtitle: str) -> Chart:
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
