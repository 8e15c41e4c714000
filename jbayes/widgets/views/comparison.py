"""The table of `jbayes.compare` as a picture: the scores, their differences and the weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jbayes.assessment.verdict import verdict
from jbayes.widgets.formatting import percent
from jbayes.widgets.page import Chart, ChartAxis, Page, mark
from jbayes.widgets.view import BaseView, Request

SCORES = {
    "elpd": "elpd (higher is better)",
    "dic": "DIC (lower is better)",
    "log_z": "log evidence (higher is better)",
}


class Comparison(BaseView):
    title = "Comparison"

    def __init__(self, table: pd.DataFrame, notes: Sequence[str] = ()) -> None:
        super().__init__()
        self.table, self.notes = table.copy(), notes

    def page(self, request: Request) -> Page:
        table = self.table
        key = next(key for key in SCORES if key in table)
        names, at = [str(name) for name in table.index], -np.arange(len(table), dtype=float)
        score, se, gap_se, weight = (
            table[column].to_numpy(float) if column in table else np.full(len(at), np.nan)
            for column in (key, "se", "difference_se", "weight")
        )
        tips = {"model": names, key: score, "from the best": score - score[0]}
        marks = [mark("vline", x=score[0], colour="muted", dashed=True, size=1)]
        for error, level, colour, legend in [
            (se, at + 0.12, "accent", "± standard error"),
            (np.r_[np.nan, gap_se[1:]], at - 0.12, "contrast", "± error of the difference"),
        ]:
            if np.isfinite(error).any():
                ends = {"x0": score - error, "x1": score + error, "y0": level, "y1": level}
                style = {"colour": colour, "legend": legend, "size": 2.5}
                marks.append(mark("segments", tips | {"standard error": error}, **ends, **style))
        marks.append(
            mark("points", tips | {"standard error": se}, x=score, y=at + 0.12, size=9, name=key)
        )
        y = ChartAxis("", at[-1] - 0.6, 0.6, list(zip(at, names, strict=True)))
        height, by = 70 + 38 * len(at), str(table.attrs.get("by", ""))
        title = "Evidence" if key == "log_z" else by.upper()
        sides = {"left": 0, "right": weight, "bottom": at - 0.22, "top": at + 0.22}
        text = [f"\N{EN SPACE}{percent(share)}" for share in weight]
        weights = [
            mark("bars", {"model": names, "weight": "right"}, name="weight", **sides),
            mark("text", x=weight, y=at, text=text, align="left", colour="ink"),
        ]
        shares = ChartAxis("weight", 0, 1.22, [(n / 4, f"{n / 4:.0%}") for n in range(5)])
        kind = "Posterior probabilities" if key == "log_z" else "Stacking weights"
        found = verdict(table)
        charts = [
            Chart(marks, ChartAxis(SCORES[key]), y, title, found.headline, height),
            Chart(weights, shares, y, kind, height=height),
        ]
        warned = dict(table["warning"]) if "warning" in table else {}
        problems = [f"`{name}`: {text}" for name, text in warned.items() if text]
        return Page(charts, problems=problems, notes=[*found.sentences, *self.notes])
