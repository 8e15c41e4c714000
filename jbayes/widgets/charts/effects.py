"""A forest of average effects, and the sentence that heads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jbayes.assessment.summary import hdi
from jbayes.widgets.charts.intervals import AXIS_HEIGHT, ZERO, interval_marks, row_axis, row_places
from jbayes.widgets.estimates import finite_range, padded
from jbayes.widgets.exploring.effect_rows import EffectRow
from jbayes.widgets.exploring.effect_units import Units
from jbayes.widgets.formatting import format_number
from jbayes.widgets.page import CHAINS, Chart, ChartAxis, Mark

ROW_HEIGHTS, LINE_LETTERS = (26, 39, 54), 28
"""For labels of one, two and three lines, and about how many letters go on one."""
LANE_HEIGHT = 10
"""Each category has a lane of its own in a row."""


def effects_chart(
    draws: np.ndarray,
    rows: Sequence[EffectRow],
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
    quantity = units.of("" if count > 1 else labels[0])
    name = f"change in {quantity}" + (f" ({units.unit})" if units.unit else "")
    x = ChartAxis(name, *padded(*finite_range(np.hstack([0, *drawn])), 0.05))
    y = row_axis("", at, [row.label for row in rows])
    lines = min(max(len(row.label) for row in rows) // LINE_LETTERS, len(ROW_HEIGHTS) - 1)
    height = AXIS_HEIGHT + len(rows) * max(ROW_HEIGHTS[lines], round(LANE_HEIGHT * (count + 1.5)))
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
    draws: np.ndarray, rows: Sequence[EffectRow], labels: Sequence[str], units: Units, mass: float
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
    largest = f"{quantity} changes by {size}{interval} {when}"
    return f"No effect here is clearly above or below 0; the largest is that {largest}."
