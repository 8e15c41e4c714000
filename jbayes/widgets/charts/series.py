"""A series along its time, with its gaps and its forecast; of labels, their chances."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.controls.predictive import MASSES, interval_mark
from jbayes.widgets.estimates import count_positions, finite_range, intervals, padded, steps_around
from jbayes.widgets.exploring.conditional import Response
from jbayes.widgets.exploring.replication import kind_of
from jbayes.widgets.exploring.series import MOST_TIMES, History, Stretch, Track
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import SERIES, Chart, ChartAxis, Control, Mark, mark
from jbayes.widgets.times import in_words, places, time_axis

HEIGHT, STATES_HEIGHT = 300, 170
FEW_TIMES, MANY_TIMES = 40, 250
"""Up to these, the marks are large, and of middling size."""
_EXPECTED = "expected"
_SHOWN_MASS = np.array([0.96])
"""The y axis holds this much of each time's draws."""
_PAINTED_WIDTH = 800
"""About how many pixels a wide chart has, so that the bars of neighbouring gaps nearly join."""


@dataclass(frozen=True)
class Forecast:
    """It is drawn whole, and the horizon's slider moves the end of the axis, with no kernel."""

    stretch: Stretch
    horizon: Control


def _when(track: Track, times: pd.Index) -> dict[str, Any]:
    """The tip that tells the time."""
    return {track.line.name: in_words(times, track.line.labels)}


def title(name: str, track: Track) -> str:
    which = f", {', '.join(track.line.keys)} = {track.name}" if track.name else ""
    return f"{name} over time{which}"


def x_axis(track: Track, forecast: Forecast | None) -> ChartAxis:
    line, times = track.line, track.line.times[track.drawn]
    if forecast is None:
        return time_axis(line.name, times, line.labels)
    later = forecast.stretch.times
    axis = time_axis(line.name, times.append(later), line.labels)
    first = time_axis(line.name, times, line.labels).high
    return replace(axis, high=Lookup(forecast.horizon, [first, *places(later).tolist()]))


def _y_axis(axis: ChartAxis, gaps: Stretch | None, forecast: Forecast | None) -> ChartAxis:
    """The axis, widened for the gaps and for the forecast as far as the horizon."""
    ends = np.r_[axis.low, axis.high, _reach(gaps).ravel()]
    low, high = finite_range(ends)
    if forecast is None:
        return replace(axis, low=low, high=high)
    lows, highs = _reach(forecast.stretch)
    lows, highs = np.fmin.accumulate(np.r_[low, lows]), np.fmax.accumulate(np.r_[high, highs])
    low, high = (Lookup(forecast.horizon, end.tolist()) for end in (lows, highs))
    return replace(axis, low=low, high=high)


def _reach(stretch: Stretch | None) -> np.ndarray:
    if stretch is None:
        return np.empty((2, 0))
    ends = np.concatenate(intervals(stretch.draws, _SHOWN_MASS))
    return np.where(np.isfinite(ends), ends, np.nan)


def _band(track: Track, stretch: Stretch, legend: str, **style: Any) -> Mark:
    ends, tips = intervals(stretch.draws, MASSES), _when(track, stretch.times)
    return interval_mark("band", ends, legend, tips, x=places(stretch.times), **style)


def _centre(track: Track, stretch: Stretch, legend: str, kind: Any = "line", **style: Any) -> Mark:
    average: Any = np.mean if legend == _EXPECTED else np.median
    tips, y = _when(track, stretch.times) | {legend: "y"}, average(stretch.draws, axis=0)
    return mark(kind, tips, x=places(stretch.times), y=y, legend=legend, **style)


def _gap_marks(track: Track, gaps: Stretch | None) -> list[Mark]:
    """A bar for each imputed value."""
    if gaps is None:
        return []
    x, ends = places(gaps.times), intervals(gaps.draws, MASSES)
    width = float(np.clip(0.6 * _PAINTED_WIDTH / track.length, 1.2, 10))
    style = {"x0": x, "x1": x, "colour": "teal", "alpha": 0.45, "size": width}
    return [
        interval_mark("segments", ends, "{}% imputed", _when(track, gaps.times), **style),
        _centre(track, gaps, "imputed", "points", colour="teal", size=max(0.7 * width, 3)),
    ]


def _fan_marks(
    track: Track, response: Response, past: History, forecast: Forecast | None
) -> list[Mark]:
    """From the last value on: the chosen interval, the central half within it, and the median."""
    if forecast is None:
        return []
    last, later = track.steps[-1:], forecast.stretch
    now = track.observed(response)[last]
    if np.isnan(now[0]) and (drawn := past.gaps or past.values):
        now = drawn.draws[:, -1]
    draws = np.column_stack([np.resize(now, len(later.draws)), later.draws])
    fan = Stretch(track.line.times[last].append(later.times), draws)
    (low,), (high,) = intervals(draws, np.array([0.5]))
    half = {"x": places(fan.times), "low": low, "high": high, "legend": "central half"}
    return [
        _band(track, fan, "{}% forecast", colour="plum", alpha=0.22),
        mark("band", colour="plum", alpha=0.4, **half),
        _centre(track, fan, "median forecast", colour="plum", size=2),
        _present(track),
    ]


def _present(track: Track) -> Mark:
    now = places(track.line.times[track.steps[-1:]])
    return mark("vline", x=now[0], colour="muted", size=1, dashed=True)


def series_chart(
    name: str, response: Response, track: Track, past: History, forecast: Forecast | None
) -> Chart:
    kind, labels = kind_of(response.variable)
    if labels is not None:
        return _chances_chart(name, response, labels, track, past, forecast)
    marks, seen = [], response.variable.data is not None
    if past.values and seen:
        marks.append(_band(track, past.values, "{}% predictive", alpha=0.15))
    if curve := past.expected if seen else past.values:
        legend = "{}% for the expected value" if seen else "{}% interval"
        marks.append(_band(track, curve, legend, alpha=0.38))
        marks.append(_centre(track, curve, _EXPECTED if seen else "median", size=1.5))
    entries = track.outline(response)
    y = track.observed(response)[entries]
    if seen:
        dot = 7 if len(y) <= FEW_TIMES else 4 if len(y) <= MANY_TIMES else 2.5
        style = {"colour": "ink", "size": dot, "alpha": 0.9, "legend": "observed"}
        x = places(times := track.line.times[entries])
        if len(track.entries) == track.length:
            marks.append(mark("line", x=x, y=y, colour="ink", size=1, alpha=0.6))
        marks.append(mark("points", _when(track, times) | {name: "y"}, x=x, y=y, **style))
    ends = padded(*finite_range(np.r_[y, _reach(past.values).ravel()]), 0.05)
    up = ChartAxis(axis_label(name), *ends, whole=kind == "counts")
    chart = Chart(marks, x_axis(track, forecast), up, title(name, track), "", HEIGHT, wide=True)
    return with_gaps_and_fan(chart, track, response, past, forecast)


def with_gaps_and_fan(
    chart: Chart, track: Track, response: Response, past: History, forecast: Forecast | None
) -> Chart:
    more = _gap_marks(track, past.gaps) + _fan_marks(track, response, past, forecast)
    return replace(chart, marks=[*chart.marks, *more], y=_y_axis(chart.y, past.gaps, forecast))


def _chances_chart(
    name: str,
    response: Response,
    labels: pd.Index,
    track: Track,
    past: History,
    forecast: Forecast | None,
) -> Chart:
    """Each label's chance, stacked. An observed label has all of it."""

    def chances(stretch: Stretch) -> np.ndarray:
        codes = np.nan_to_num(stretch.draws.T, nan=-1)
        return count_positions(codes, len(labels)) / len(stretch.draws)

    times = track.line.times[track.drawn]
    table = chances(past.values or Stretch(times, track.observed(response)[None, track.drawn]))
    if gaps := past.gaps:
        at = times.get_indexer(gaps.times)
        table[at[at >= 0]] = chances(gaps)[at >= 0]
    if forecast is not None:
        times = times.append(forecast.stretch.times)
        table = np.vstack([table, chances(forecast.stretch)])
    x = places(times)
    if len(times) <= MOST_TIMES // 4:
        # Each time has a step of its own.
        x, times, table = steps_around(x), times.repeat(2), np.repeat(table, 2, axis=0)
    tops, when, marks = table.cumsum(axis=1), _when(track, times), []
    for n, label in enumerate(as_text(labels)):
        ends = {"x": x, "low": tops[:, n] - table[:, n], "high": tops[:, n]}
        style = {"colour": SERIES[n % len(SERIES)], "alpha": 0.75 / (1 + n // len(SERIES))}
        legend = f"{name} = {label}"
        marks.append(mark("band", when | {"chance": table[:, n]}, legend=legend, **ends, **style))
    marks += [replace(_present(track), colour="ink")] if forecast else []
    up, across = ChartAxis("chance", 0, 1), x_axis(track, forecast)
    return Chart(marks, across, up, title(name, track), "", STATES_HEIGHT, wide=True)
