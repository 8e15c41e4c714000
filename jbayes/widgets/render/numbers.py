"""The numbers that a page draws, as a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jbayes.widgets.page import X_COLUMNS, Y_COLUMNS, Chart, ChartAxis, Mark, Page

_ENDS = dict.fromkeys(["x0", "left", "y0", "low", "bottom"], "from")
_ENDS |= dict.fromkeys(["x1", "right", "y1", "high", "top"], "to")


def tidy(page: Page) -> pd.DataFrame:
    """One row for each point, bar or interval: its chart, its layer, and what it stands for."""
    parts = [
        _rows(mark, chart, subject).assign(chart=name, layer=mark.legend or mark.name or mark.kind)
        for chart, name, subject in _named(page)
        for mark in chart.marks
        # The rest are guides, labels, and marks that are drawn twice.
        if mark.tips or mark.legend
    ]
    head = pd.DataFrame(columns=["chart", "layer"])
    return pd.concat([head, *(part for part in parts if len(part))], ignore_index=True)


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
            name = ", ".join(
                filter(None, [chart.x.label, chart.y.label] if len(labels) != 2 else labels)
            )
        yield chart, name, subject


def _rows(mark: Mark, chart: Chart, subject: str) -> pd.DataFrame:
    """What hovering tells, which is free of jitter and scaling; failing that, the coordinates."""
    places = [name for name in mark.columns if name in X_COLUMNS + Y_COLUMNS]
    wanted = dict(mark.tips) or _coordinates(mark, chart, places)
    names = list(dict.fromkeys([*places, *wanted.values()]))
    arrays = np.broadcast_arrays(*(np.array(mark.columns[name], ndmin=1) for name in names))
    columns = {name: array.ravel() for name, array in zip(names, arrays, strict=True)}
    table = pd.DataFrame()
    if mark.kind == "lines":
        table["line"] = np.indices(arrays[0].shape)[0].ravel()
    for label, name in wanted.items():
        # Small multiples share their columns, and a user's column may be called anything.
        label = (
            "value" if label == subject else f"{label}_" if label in ("chart", "layer") else label
        )
        axis = chart.x if name in X_COLUMNS else chart.y if name in Y_COLUMNS else ChartAxis()
        table[label] = _values(columns[name], axis)
    return table[~np.isnan([columns[name].astype(float) for name in places]).any(axis=0)]


def _coordinates(mark: Mark, chart: Chart, places: list[str]) -> dict[str, str]:
    """The columns under their axes' labels. Along a hidden axis, places mean nothing."""
    found = {}
    for axis, names in (chart.x, X_COLUMNS), (chart.y, Y_COLUMNS):
        own = [name for name in places if name in names and not axis.hidden]
        single = own and np.array_equal(mark.columns[own[0]], mark.columns[own[-1]])
        label = axis.label or names[0]
        found |= {label: own[0]} if single else {f"{label} {_ENDS[name]}": name for name in own}
    return found


def _values(column: np.ndarray, axis: ChartAxis) -> Any:
    if axis.scale == "time":
        return pd.to_datetime(np.round(86_400_000 * column.astype(float)), unit="ms")
    return column
