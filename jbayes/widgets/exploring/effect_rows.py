"""Which change in each predictor the Effects view shows: a round step, or two values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels, as_text
from jbayes.graph import Graph
from jbayes.prediction.predictors import Predictor, is_dated, levels_of
from jbayes.widgets.estimates import NORMAL_IQR
from jbayes.widgets.exploring.spacing import is_skewed
from jbayes.widgets.formatting import plain
from jbayes.widgets.times import places

_TAILS = (0.25, 0.1, 0)
"""A skewed column goes from quartile to quartile, or further out if those are equal."""
_DURATIONS = {"year": 365.25, "day": 1, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86_400}


@dataclass(frozen=True)
class EffectRow:
    """One row of the forest: a slope times a `step`, or the change between two `values`."""

    predictor: str
    change: str
    """In short: `per +10`, `Asia vs Africa`."""
    in_words: str
    step: float = 1.0
    values: tuple[Any, Any] | None = None

    @property
    def label(self) -> str:
        return f"{self.predictor}: {self.change}"


def rows_of(graph: Graph, predictor: Predictor, given: Any = None) -> list[EffectRow]:
    """A predictor's rows. The user may have `given` a step, or the values to compare."""
    name, column = predictor.name, predictor.of(graph.inputs[predictor.column])
    if isinstance(given, Sequence):
        return _contrasts(name, given)
    if given is not None:
        return [_slope(name, given, "day" if is_dated(column) else "")]
    if predictor.kind in ("labels", "group", "flag"):
        return _contrasts(name, levels_of(column))
    values = _numbers(column)
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    spread = min(values.std(), (high - low) / NORMAL_IQR or np.inf)
    if is_dated(column):
        unit = next((unit for unit, days in _DURATIONS.items() if spread >= days), "second")
        return [_slope(name, round_number(spread / _DURATIONS[unit]), unit)]
    positive = values[values > 0]
    skewed = values.min() >= 0 and is_skewed(positive.min(), median, positive.max())
    if skewed and predictor.kind == "number":
        # The mean slope of a log is that of the smallest values, and no guide to a step this long.
        return _contrasts(name, _round_quartiles(values))
    return [_slope(name, max(round_number(spread), float(not np.any(values % 1))))]


def round_number(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten, by ratio.

    >>> round_number(14.0), round_number(0.036), round_number(7500.0)
    (10.0, 0.05, 10000.0)
    """
    power = math.floor(math.log10(value))
    options = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10))
    return min(options, key=lambda each: abs(math.log(each / value)))


def _numbers(column: Column) -> np.ndarray:
    """Its known values, with dates as days."""
    known = column.values[np.isfinite(column.values)]
    return places(column.levels)[known.astype(int)] if is_dated(column) else known


def _round_quartiles(values: np.ndarray) -> list[float]:
    """With as few figures as keep them apart and within the data, and at least two."""
    pairs = (np.quantile(values, [tail, 1 - tail], method="nearest") for tail in _TAILS)
    ends = next(pair for pair in pairs if pair[0] < pair[1])
    tries = ([float(f"{end:.{figures}g}") for end in ends] for figures in range(2, 18))
    least, most = values.min(), values.max()
    return next([low, high] for low, high in tries if least <= low < high <= most)


def _slope(name: str, step: float, unit: str = "") -> EffectRow:
    size = f"{plain(abs(step))} {unit}{'s' * (abs(step) != 1)}" if unit else plain(abs(step))
    sign, way = ("+", "rise") if step > 0 else ("−", "fall")
    words = f"for each {way} of {size} in {name}"
    return EffectRow(name, f"per {sign}{size}", words, step * _DURATIONS.get(unit, 1))


def _contrasts(name: str, values: Sequence[Any] | pd.Index) -> list[EffectRow]:
    labels = as_labels(list(values))
    first, *others = map(plain, labels) if labels.dtype.kind in "iuf" else as_text(labels)
    return [
        EffectRow(
            name,
            f"{word} vs {first}",
            f"when {name} is {word} rather than {first}",
            values=(values[0], value),
        )
        for word, value in zip(others, values[1:], strict=True)
    ]
