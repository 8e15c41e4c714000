"""The numbers that a page draws, as a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jbayes.widgets.page import X_COLUMNS, Y_COLUMNS, Chart, ChartAxis, Mark, Page

_PLACES = X_COLUMNS + Y_COLUMNS
_OWN = ("chart", "layer", "line")


def tidy(page: Page) -> pd.DataFrame:
    """One row for each point, bar or interval: its chart, its layer, and what it stands for."""
    parts = [
        pd.concat([_rows(mark, chart, subject) for mark in marks])
        .sort_index(kind="stable")
        .assign(chart=name, layer=layer)
        for chart, name, subject in _named(page)
        for layer, marks in _layers(chart).items()
    ]
    head = pd.DataFrame(columns=["chart", "layer"])
    table = pd.concat([head, *(part for part in parts if len(part))], ignore_index=True)
    table.attrs["notes"] = [*page.problems, *page.notes]
    return table


def _layers(chart: Chart) -> dict[str, list[Mark]]:
    """The marks by their names, but for guides, labels and what is drawn twice."""
    layers: dict[str, list[Mark]] = {}
    for mark in chart.marks:
        if mark.tips or mark.legend or mark.name:
            layers.setdefault(mark.name or mark.legend or mark.kind, []).append(mark)
    return {name: [each for each in some if each.tips] or some for name, some in layers.items()}


def _named(page: Page) -> Iterator[tuple[Chart, str, str]]:
    """Each chart, its name, and what it is about: for one with no title, what the last was."""
    subject = ""
    for chart in page.charts:
        if chart.title:
            name = subject = chart.title
        elif subject and chart.subtitle:
            name = f"{subject}, {chart.subtitle}"
        else:
            labels = [label for mark in chart.marks[:1] for label in mark.tips]
            labels = labels if len(labels) == 2 else [chart.x.label, chart.y.label]
            name = ", ".join(filter(None, labels))
        yield chart, name, subject


def _rows(mark: Mark, chart: Chart, subject: str) -> pd.DataFrame:
    places = [name for name in mark.columns if name in _PLACES]
    wanted = _wanted(mark, chart)
    names = list(dict.fromkeys([*places, *wanted.values()]))
    arrays = np.broadcast_arrays(*(np.array(mark.columns[name], ndmin=1) for name in names))
    columns = {name: array.ravel() for name, array in zip(names, arrays, strict=True)}
    drawn = ~np.isnan([columns[name].astype(float) for name in places]).any(axis=0)
    if mark.kind in ("line", "band") and chart.x.high is not None:
        # A forecast goes on past the end of the axis, which is its horizon.
        drawn &= columns["x"] <= chart.x.high
    table = {}
    if mark.kind == "lines":
        table["line"] = np.indices(arrays[0].shape)[0].ravel()[drawn]
    for label, name in wanted.items():
        axis = chart.x if name in X_COLUMNS else chart.y if name in Y_COLUMNS else ChartAxis()
        # Small multiples share their columns, and a user's column may be called anything.
        label = "value" if label == subject else f"{label}_" if label in _OWN else label
        table[label] = _values(columns[name][drawn], axis, named=not mark.tips)
    return pd.DataFrame(table, index=np.flatnonzero(drawn))


def _wanted(mark: Mark, chart: Chart) -> dict[str, str]:
    """What hovering tells, which is free of jitter and scaling; failing that, the coordinates."""
    tips, found = dict(mark.tips), {}
    if chart.x.scale == "time" and chart.x.label in tips:
        tips[chart.x.label] = next(name for name in X_COLUMNS if name in mark.columns)
    if not set(tips.values()) <= set(_PLACES):
        return tips
    for axis, names in (chart.x, X_COLUMNS), (chart.y, Y_COLUMNS):
        own = [name for name in names if name in mark.columns]
        # Along a hidden axis, places mean nothing.
        if not own or axis.hidden or set(own) & set(tips.values()):
            continue
        label = axis.label or names[0]
        if np.array_equal(mark.columns[own[0]], mark.columns[own[-1]]):
            found[label] = own[0]
        else:
            lead = f"{label} " if "from" in found | tips else ""
            found |= {f"{lead}from": own[0], f"{lead}to": own[-1]}
    return found | tips


def _values(column: np.ndarray, axis: ChartAxis, named: bool) -> Any:
    """Dates on a time axis; and, if `named`, the labels of the ticks that the values all lie on."""
    if axis.scale == "time":
        return pd.to_datetime(np.round(86_400_000 * column.astype(float)), unit="ms")
    labels = dict(axis.ticks or ())
    if named and labels and all(at in labels for at in column):
        return [labels[at] for at in column]
    return column
