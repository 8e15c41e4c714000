"""Any draws along one of their coordinates: a curve with a band for each group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.assessment.summary import arrays_of
from jbayes.data import as_labels, as_text
from jbayes.errors import ModelError, listing
from jbayes.widgets.controls.arguments import one_of
from jbayes.widgets.controls.picker import paged, with_page_note
from jbayes.widgets.controls.sources import Names
from jbayes.widgets.estimates import finite_range, intervals, padded
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import (
    CHAINS,
    Y_COLUMNS,
    Chart,
    ChartAxis,
    Control,
    Mark,
    Omission,
    Page,
    mark,
)
from jbayes.widgets.times import in_words, is_timed, places, time_axis
from jbayes.widgets.view import BaseView, Request

if TYPE_CHECKING:
    import xarray as xr

MASS = Control("slider", "mass", "Interval", 95, low=50, high=99, step=1, unit="%")
CHARTS_ON_A_PAGE = 6
_SPREAD = 0.5
"""Over labels, the groups' intervals stand side by side within this share of a label's room."""


@dataclass(frozen=True, eq=False)
class _Variable:
    """One array, with a row of `entries` for each column of its (draw, entry) `draws`."""

    name: str
    draws: np.ndarray
    entries: pd.DataFrame
    """The coordinate along the x axis, and then those that tell the curves apart."""
    colour: str | None

    @property
    def along(self) -> str:
        return self.entries.columns[0]

    def panels(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """The title and the entries of each chart."""
        keys = [key for key in self.entries.columns[1:] if key != self.colour]
        groups = self.entries.groupby(keys, sort=False, dropna=False) if keys else None
        for values, own in groups or [((), self.entries)]:
            yield ", ".join(map(_named, keys, values)), own


class Curves(BaseView):
    title = "Curves"

    def __init__(self, draws: Any, along: str, var_names: Names = None, by: str | None = None):
        super().__init__()
        arrays = arrays_of(draws, var_names)
        offered = {name: _coordinates(array) for name, array in arrays.items()}
        one_of(along, list({key: 0 for own in offered.values() for key in own}), "a coordinate")
        drawn = [name for name in arrays if var_names or along in offered[name]]
        self._variables = [_variable(name, arrays[name], along, by) for name in drawn]

    def static_page(self) -> Page:
        return with_page_note(self.page({}))

    def page(self, request: Request) -> Page:
        mass = MASS.read(request)
        panels = [(each, *panel) for each in self._variables for panel in each.panels()]
        start, pagers = paged(len(panels), CHARTS_ON_A_PAGE, request)
        shown, charts = panels[start : start + CHARTS_ON_A_PAGE], []
        for variable in self._variables:
            own = [_chart(*panel, mass) for panel in shown if panel[0] is variable]
            charts += _on_one_scale(own)
        if all(len(each.draws) == 1 for each in self._variables):
            return Page(charts, controls=pagers)
        note = Omission(f"Means, with {mass:g}% intervals of equal tails.")
        return Page(charts, notes=[note], controls=[*pagers, MASS])


def _coordinates(array: xr.DataArray) -> dict[str, Any]:
    """The dimension of each coordinate that is not about the draws."""
    dims = array.dims[2:]
    own = {str(k): v.dims[0] for k, v in array.coords.items() if v.ndim == 1 and v.dims[0] in dims}
    return {str(dim): dim for dim in dims} | own


def _variable(name: str, array: xr.DataArray, along: str, by: str | None) -> _Variable:
    if array.dtype.kind not in "biuf":
        remedy = "Plot the chances that `predict(expected=True)` gives."
        raise ModelError(f"The draws of `{name}` are labels, which have no mean.", remedy)
    if not array.size:
        raise ModelError(f"`{name}` has no entries.", "Check the selection that made it.")
    dims = _coordinates(array)
    keys = [one_of(along, list(dims), f"a coordinate of `{name}`")]
    for dim in array.dims[2:]:
        keys += _keys(array, dim, [key for key in dims if dims[key] == dim], along, by)
    at = dict(zip(array.dims[2:], np.indices(array.shape[2:]), strict=True))
    entries = pd.DataFrame({key: array[key].values[at[dims[key]].ravel()] for key in keys})
    if by is not None:
        one_of(by, keys[1:], f"a coordinate that tells the curves of `{name}` apart")
    counts = entries[keys[1:]].nunique(dropna=False)
    colour = by or next(reversed(counts.index[counts <= len(CHAINS)]), None)
    if by and counts[by] > len(CHAINS):
        raise ModelError(
            f"`{by}` has {counts[by]:,} values, and there are {len(CHAINS)} colours.",
            "Select some with `.sel`, or leave out `by=` for a chart of each.",
        )
    draws = np.array(array.values, float).reshape(-1, len(entries))
    return _Variable(name, draws, entries[entries[along].notna()], colour)


def _keys(array: xr.DataArray, dim: Any, names: list[str], along: str, by: str | None) -> list[str]:
    """The coordinates that tell apart the entries of a dimension, at one value of `along`."""
    table = pd.DataFrame({name: array[name].values for name in names})
    keys = [name for name in dict.fromkeys([along, by or along]) if name in names]

    def kinds(some: list[str]) -> int:
        return len(table.drop_duplicates(some)) if some else 1

    # A table's columns say more than its row numbers do.
    own, columns = names[:1], sorted(names[1:], key=lambda name: table[name].nunique())
    numbered = table[str(dim)].dtype.kind in "iu"
    for name in columns + own * (along not in names) if numbered else own + columns:
        keys += [name] if kinds([*keys, name]) > kinds(keys) else []
    if kinds(keys) < len(table):
        raise ModelError(
            f"Several entries have the same {listing(f'`{key}`' for key in keys or names)}.",
            "Keep one of each, or average them with `by=` where they are computed.",
        )
    return [key for key in keys if key != along]


def _named(key: str, value: Any) -> str:
    """A label speaks for itself, and a number needs its coordinate's name."""
    if isinstance(value, str):
        return value
    return f"{key} = {f'{value:.6g}' if isinstance(value, float) else value}"


def _x_axis(name: str, values: pd.Index) -> tuple[np.ndarray, Any, ChartAxis]:
    """Each value's place, what its tooltip says, and the axis."""
    if is_timed(values):
        return places(values), np.asarray(in_words(values)), time_axis(name, values.sort_values())
    if values.dtype.kind in "iuf":
        x = values.to_numpy(float)
        return x, x, ChartAxis(axis_label(name), whole=not np.any(x % 1))
    codes, labels = as_text(values).factorize()
    axis = ChartAxis(axis_label(name), -0.6, len(labels) - 0.4, list(enumerate(labels)))
    return codes.astype(float), np.asarray(labels[codes]), axis


def _chart(variable: _Variable, title: str, entries: pd.DataFrame, mass: float) -> Chart:
    every, colour = variable.entries, variable.colour
    x, words, across = _x_axis(variable.along, as_labels(every[variable.along].to_numpy()))
    is_labelled = every[variable.along].dtype.kind not in "iufMm"
    codes, groups = (
        pd.factorize(every[colour], use_na_sentinel=False) if colour else (0 * x, [None])
    )
    bands: list[Mark] = []
    means: list[Mark] = []
    for code, group in enumerate(groups):
        own = np.flatnonzero((codes == code) & every.index.isin(entries.index))
        if not len(own := own[np.argsort(x[own], kind="stable")]):
            continue
        draws = variable.draws[:, every.index[own]]
        draws[:, ~np.isfinite(draws).all(axis=0)] = np.nan
        (low,), (high,) = intervals(draws, np.array([mass / 100]))
        at = x[own] + is_labelled * _SPREAD * ((code + 0.5) / len(groups) - 0.5)
        tips = {variable.along: words[own], "mean": "y", "from": low, "to": high}
        legend = _named(colour, group) if colour else ""
        style = {"colour": CHAINS[code], "legend": legend, "name": legend or variable.name}
        if is_labelled or len(own) == 1:
            bands.append(mark("segments", x0=at, x1=at, y0=low, y1=high, colour=CHAINS[code]))
            means.append(mark("points", tips, x=at, y=draws.mean(axis=0), size=8, **style))
        else:
            bands.append(mark("band", x=at, low=low, high=high, colour=CHAINS[code], alpha=0.2))
            means.append(mark("line", tips, x=at, y=draws.mean(axis=0), size=2.5, **style))
    return Chart([*bands, *means], across, ChartAxis(axis_label(variable.name)), title)


def _on_one_scale(charts: list[Chart]) -> list[Chart]:
    """The charts of one variable are there to be compared."""
    marks = (each for chart in charts for each in chart.marks)
    heights = [v for each in marks for k, v in each.columns.items() if k in Y_COLUMNS]
    low, high = padded(*finite_range(np.concatenate([[], *heights])), 0.04)
    return [replace(chart, y=replace(chart.y, low=low, high=high)) for chart in charts]
