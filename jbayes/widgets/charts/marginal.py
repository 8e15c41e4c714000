"""Histograms of one entry's draws, and the axis that its values lie on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.widgets.estimates import extent
from jbayes.widgets.page import ChartAxis, Mark, mark

MOST_BARS = 60
"""Of a discrete quantity. A card has no room for more."""
CONTINUOUS_BARS = 5, 40
"""The limits on the square-root rule."""


@dataclass(frozen=True)
class Bins:
    """Bins. Those of a discrete quantity hold whole numbers, one each if there are few."""

    edges: np.ndarray
    discrete: bool

    @classmethod
    def of(cls, values: np.ndarray, discrete: bool, labels: pd.Index | None = None) -> Bins:
        finite = values[np.isfinite(values)]
        low, high = extent(finite)
        if not discrete or not finite.size or np.any(finite % 1):
            count = int(np.clip(math.sqrt(finite.size), *CONTINUOUS_BARS))
            return cls(np.linspace(low, high, count + 1), False)
        if labels is not None and len(labels) <= MOST_BARS:
            low, high = 0, len(labels) - 1
        elif np.ptp(finite) < MOST_BARS:
            low, high = finite.min(), finite.max()
        low, high = math.floor(low), math.ceil(high)
        step = math.ceil((high - low + 1) / MOST_BARS)
        return cls(np.arange(low - 0.5, high + step, step), True)

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The left and right of each bar. Discrete values stand apart."""
        gap = np.diff(self.edges) * (0.12 if self.discrete else 0.04)
        return self.edges[:-1] + gap, self.edges[1:] - gap

    def bars(self, top: Any, bottom: Any = 0, **named: Any) -> Mark:
        """An upright bar for each bin. The keywords are those of `mark`."""
        left, right = self.sides()
        return mark("bars", left=left, right=right, bottom=bottom, top=top, **named)

    def shares(self, values: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.edges[:-1], values[values <= self.edges[-1]], "right")
        return np.bincount(places, minlength=len(self.edges))[1:] / max(values.size, 1)

    def describe(self, labels: pd.Index | None) -> list[str] | np.ndarray:
        """What each bar stands for."""
        if labels is None or len(self.centres) != len(labels):
            return self.centres
        return [str(label) for label in labels]


def value_axis(
    label: str, low: float, high: float, discrete: bool, labels: pd.Index | None
) -> ChartAxis:
    if labels is None or len(labels) > MOST_BARS:
        return ChartAxis(label, low, high, whole=discrete)
    return ChartAxis(label, low, high, list(enumerate(as_text(labels))))
