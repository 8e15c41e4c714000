"""The parts of a forest: a mean and two HDIs on each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jbayes.assessment.summary import hdi
from jbayes.widgets.page import ChartAxis, Control, Mark, mark

AXIS_HEIGHT = 68
ORDER = Control("select", "order", "Order", "by label", ("by label", "by mean"), clears=["page"])
MASS = Control("slider", "mass", "HDI", 95, low=55, high=99, step=1, unit="%")
ZERO, ONE = (mark("vline", x=x, colour="muted", dashed=True, size=1) for x in (0, 1))


def row_places(means: np.ndarray, by_mean: bool) -> np.ndarray:
    """The height of each row, from 0 down."""
    rank = np.argsort(np.argsort(-means, kind="stable")) if by_mean else np.arange(len(means))
    return -rank.astype(float)


def row_axis(label: str, at: np.ndarray, words: Sequence[str]) -> ChartAxis:
    return ChartAxis(label, 0.3 - len(at), 0.7, sorted(zip(at, words, strict=True), reverse=True))


def interval_marks(
    draws: np.ndarray, at: np.ndarray, mass: float, about: Mapping[str, Any]
) -> list[Mark]:
    """The wide interval, the narrow one and the mean of (draw, row) values; of one draw, the point.

    `about` holds the tips that say what each row is.
    """
    mean, centre = draws.mean(axis=0), "mean" if len(draws) > 1 else "mode"
    dot = mark("points", {**about, centre: "x"}, x=mean, y=at, size=6, colour="ink", legend=centre)
    if len(draws) == 1:
        return [dot]
    (low, high), (near, far) = hdi(draws, mass / 100), hdi(draws, 0.5)
    lane, tips = {"y0": at, "y1": at}, {**about, "mean": mean, "from": "x0", "to": "x1"}
    return [
        mark("segments", tips, x0=low, x1=high, legend=f"{mass:g}% HDI", alpha=0.7, **lane),
        mark("segments", tips, x0=near, x1=far, legend="50% HDI", size=4.5, **lane),
        dot,
    ]
