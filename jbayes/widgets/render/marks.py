"""A page's marks as Matplotlib's artists."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jbayes.widgets.page import PALETTE, X_COLUMNS, Y_COLUMNS, Mark
from jbayes.widgets.render.lettering import Font, printable

PIXEL = 0.65
"""In points. A page of 720 pixels becomes one of six and a half inches."""
_AREAS = ("band", "bars", "vband")
_CORNERS = {
    "segments": [("x0", "y0"), ("x1", "y1")],
    "vline": [("x", "start"), ("x", "end")],
    "hline": [("start", "y"), ("end", "y")],
    "bars": [("left", "bottom"), ("left", "top"), ("right", "top"), ("right", "bottom")],
    "vband": [("left", "start"), ("left", "end"), ("right", "end"), ("right", "start")],
}
"""The columns that hold the points of each piece. "start" and "end" are the sides of the frame."""


def draw(axes: Axes, mark: Mark, font: Font, layer: float) -> None:
    """Add a mark to axes that have their place and their ends."""
    names = [name for name in mark.columns if name in X_COLUMNS + Y_COLUMNS]
    arrays = np.broadcast_arrays(*(np.array(mark.columns[name], float, ndmin=1) for name in names))
    at = {n: np.where(np.isfinite(a), a, np.nan) for n, a in zip(names, arrays, strict=True)}
    if not arrays[0].size:
        return
    named: dict[str, Any] = {"zorder": layer, "label": printable(mark.legend)}
    if mark.kind == "text":
        texts = np.broadcast_to(np.array(mark.columns["text"], object), at["x"].shape)
        for x, y, text in zip(at["x"], at["y"], texts, strict=True):
            _text(axes, mark, font, x, y, printable(text))
    elif mark.kind in ("line", "points"):
        axes.add_line(Line2D(at["x"], at["y"], **_stroke(mark), **named))
    elif mark.kind == "band":
        axes.fill_between(at["x"], at["low"], at["high"], **_fill(mark), **named)
    elif mark.kind == "lines":
        lines = np.stack([at["x"], at["y"]], axis=-1)
        axes.add_collection(LineCollection(list(lines), **_stroke(mark), **named), False)
    else:
        at |= {"start": np.zeros(len(arrays[0])), "end": np.ones(len(arrays[0]))}
        pieces: Any = np.array([[at[x], at[y]] for x, y in _CORNERS[mark.kind]]).transpose(2, 0, 1)
        pieces = pieces[~np.isnan(pieces).any(axis=(1, 2))]
        across, up = axes.get_xaxis_transform(), axes.get_yaxis_transform()
        frames = {"vline": across, "vband": across, "hline": up}
        named["transform"] = frames.get(mark.kind, axes.transData)
        if mark.kind in _AREAS:
            axes.add_collection(PolyCollection(pieces, snap=False, **_fill(mark), **named), False)
        else:
            axes.add_collection(LineCollection(pieces, **_stroke(mark), **named), False)


def key(mark: Mark) -> Artist:
    """What stands for a mark in a legend. Faint, tiny and huge marks are made plain."""
    if mark.kind in _AREAS:
        return Patch(**_fill(replace(mark, alpha=max(mark.alpha, 0.2))))
    style: Any = _stroke(mark) | {"alpha": max(mark.alpha, 0.6)}
    if mark.kind == "points":
        style["markersize"] = np.clip(PIXEL * mark.size, 3.5, 6)
    else:
        style |= {"solid_capstyle": "butt", "lw": np.clip(style["lw"], 1, 4)}
    return Line2D([], [], **style)


def _fill(mark: Mark) -> dict[str, Any]:
    return {"facecolor": PALETTE[mark.colour], "alpha": mark.alpha, "linewidth": 0}


def _stroke(mark: Mark) -> dict[str, Any]:
    style: dict[str, Any] = {"color": PALETTE[mark.colour], "alpha": mark.alpha}
    if mark.kind != "points":
        return style | {"lw": PIXEL * mark.size, "linestyle": "--" if mark.dashed else "-"}
    return style | {
        "linestyle": "none",
        "marker": "|" if mark.marker == "tick" else "o",
        "markersize": PIXEL * mark.size,
        "markeredgewidth": 0 if mark.marker == "circle" else 0.8,
        "fillstyle": "full" if mark.marker == "circle" else "none",
    }


def _text(axes: Axes, mark: Mark, font: Font, x: float, y: float, text: str) -> None:
    """A centred label is moved sideways, and if need be made smaller, to stay within the frame."""
    if not text or np.isnan(x + y):
        return
    shift = 0.0
    if mark.align == "center":
        frame = 72 * axes.bbox.width / axes.figure.dpi
        font = font.sized(font.size * min(frame / font.width(text), 1))
        at = frame * (axes.transScale + axes.transLimits).transform((x, y))[0]
        half = font.width(text) / 2
        shift = min(max(at, half), frame - half) - at
    place: Any = {"ha": mark.align, "va": "center_baseline", "textcoords": "offset points"}
    colour = PALETTE[mark.colour]
    axes.annotate(text, (x, y), (shift, PIXEL * mark.lift), color=colour, **place, **font.style)
