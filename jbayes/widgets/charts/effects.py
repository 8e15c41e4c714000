"""A forest of average effects, and the sentence that heads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jbayes.assessment.summary import hdi
from jbayes.widgets.charts.intervals import AXIS_HEIGHT, ZERO, interval_marks, row_axis, row_places
from jbayes.widgets.estimates import finite_range, padded
from jbayes.widgets.exploring.comparisons import Comparison, Units
from jbayes.widgets.formatting import format_number
from jbayes.widgets.page import CHAINS, Chart, ChartAxis, Mark

ROW_HEIGHT, LANE_HEIGHT = 32, 10
"""A row has room for a label of two lines, and for a lane for each category."""


def effects_chart(
    draws: np.ndarray,
    rows: Sequence[Comparison],
    labels: Sequence[str],
    units: Units,
    mass: float,
    by_mean: bool,
) -> Chart:
    """Of (draw, row, label) effects. Several labels share each row, and the last one sorts them."""
    at, count = row_places(draws[..., -1].mean(axis=0), by_mean), len(labels)
    about = {"predictor": [row.predictor for row in rows], "change": [row.change for row in rows]}
    marks: list[Mark] = []
    for lane, label in enumerate(labels):
        tips = about | ({"label": [label] * len(rows)} if label else {})
        shift = ((count - 1) / 2 - lane) / (count + 1.5)
        own = interval_marks(draws[..., lane], at + shift, mass, tips)
        marks += _coloured(own, label, CHAINS[lane]) if count > 1 else own
    drawn = [each.columns.get(name, ()) for each in marks for name in ("x", "x0", "x1")]
    quantity = units.of("each label" if count > 1 else labels[0])
    name = f"change in {quantity}" + (f" ({units.unit})" if units.unit else "")
    x = ChartAxis(name, *padded(*finite_range(np.hstack([0, *drawn])), 0.05))
    y = row_axis("", at, [row.label for row in rows])
    height = AXIS_HEIGHT + len(rows) * max(ROW_HEIGHT, round(LANE_HEIGHT * (count + 1.5)))
    words = sentence(draws, rows, labels, units, mass)
    return Chart([ZERO, *marks], x, y, "Average effects", words, height, wide=True)


def _coloured(marks: list[Mark], label: str, colour: str) -> list[Mark]:
    """One category's marks. The legend names the category, and `data` still the kind of mark."""
    *bars, dot = (replace(each, name=each.legend, legend="") for each in marks)
    if not bars:
        return [replace(dot, colour=colour, legend=label)]
    wide, narrow = (replace(each, colour=colour) for each in bars)
    return [wide, replace(narrow, legend=label), replace(dot, size=5)]


def sentence(
    draws: np.ndarray, rows: Sequence[Comparison], labels: Sequence[str], units: Units, mass: float
) -> str:
    """The effect whose interval lies furthest from 0, or else the largest, in plain words."""
    flat = draws.reshape(len(draws), -1)
    mean, (low, high) = flat.mean(axis=0), hdi(flat, mass / 100)
    margin = np.nan_to_num(np.maximum(low, -high))
    clear = margin.max() > 0
    best = int(np.argmax(margin if clear else np.nan_to_num(abs(mean))))
    row, lane = divmod(best, len(labels))
    quantity, when = units.of(labels[lane]), rows[row].in_words
    sign = -1 if clear and mean[best] < 0 else 1
    scale = 10 * min(high[best] - low[best], abs(mean[best]) if clear else np.inf)
    centre, *ends = (
        format_number(sign * each[best], scale) for each in (mean, *(low, high)[::sign])
    )
    size = f"{centre} {units.unit}".strip()
    interval = f" ({mass:g}% HDI {ends[0]} to {ends[1]})" if len(draws) > 1 else ""
    if clear:
        way = "lower" if sign < 0 else "higher"
        return f"Other things equal, {quantity} is {size} {way}{interval} {when}."
    return f"No effect here is clearly above or below 0: {quantity} changes by {size}{interval} {when}."
