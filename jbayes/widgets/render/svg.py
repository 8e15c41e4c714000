"""A chart as a small SVG image, for where no script runs. Its colours suit light and dark pages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from html import escape
from typing import cast

import numpy as np

from jbayes.widgets.estimates import finite_range, padded, spaced
from jbayes.widgets.formatting import shorten
from jbayes.widgets.page import PALETTE, Chart, ChartAxis, Kind, Mark
from jbayes.widgets.times import date_ticks

X_COLUMNS = ("x", "x0", "x1", "left", "right")
Y_COLUMNS = ("y", "y0", "y1", "low", "high", "bottom", "top")
AREAS = ("band", "bars", "vband")
LETTER_WIDTH, LINE_HEIGHT = 6.2, 16
"""Of average text, in pixels."""
MOST_POINTS, MOST_LINES = 600, 25
"""Of one mark, which keeps a saved notebook small."""

Scale = Callable[[np.ndarray], np.ndarray]


def _linear(chart: Chart, side: str, names: tuple[str, ...]) -> Chart:
    axis = getattr(chart, side)
    if axis.scale == "time":
        axis = replace(axis, ticks=axis.ticks or date_ticks(*_ends(chart, axis, names)))
    elif axis.scale == "log":
        with np.errstate(all="ignore"):
            logs = [
                {n: np.log10(c) if n in names else c for n, c in m.columns.items()}
                for m in chart.marks
            ]
        marks = [replace(m, columns=c) for m, c in zip(chart.marks, logs, strict=True)]
        low, high = (end and math.log10(end) for end in (axis.low, axis.high))
        ticks = [(power, f"{10.0**power:g}") for power in range(-20, 20)]
        chart, axis = replace(chart, marks=marks), replace(axis, low=low, high=high, ticks=ticks)
    return replace(chart, **{side: axis})


def draw(chart: Chart, width: int, legend: bool = True) -> str:
    chart = _linear(_linear(chart, "x", X_COLUMNS), "y", Y_COLUMNS)
    keys = {mark.legend: mark for mark in chart.marks if mark.legend and legend}
    heading, top = _heading(chart, keys, width)
    x_ends, y_ends = _ends(chart, chart.x, X_COLUMNS), _ends(chart, chart.y, Y_COLUMNS)
    y_ticks = _ticks(chart.y, *y_ends, chart.height / 55)
    widest = max((len(label) for _, label in y_ticks), default=0)
    left = 12 + (LINE_HEIGHT if chart.y.label else 0) + LETTER_WIDTH * widest
    left, right, height = round(max(left, 48) if y_ticks else left), width - 16, top + chart.height
    bottom = height - 22 - (LINE_HEIGHT if chart.x.label else 0)
    x, y = _scale(*x_ends, left, right), _scale(*y_ends, bottom, top + 6)
    parts = [heading, f'<path d="M{left} {bottom}H{right}" stroke="{PALETTE["muted"]}"/>']
    for at, label in _ticks(chart.x, *x_ends, (right - left) / 60):
        parts.append(_text(x(np.array(at)), bottom + 14, label))
    for at, label in y_ticks:
        level = y(np.array(at))
        parts.append(f'<path d="M{left} {level:g}H{right}" stroke="#888" opacity=".15"/>')
        parts.append(_text(left - 5, level + 4, label, 'text-anchor="end"'))
    parts.append(_text((left + right) // 2, height - 7, chart.x.label))
    parts.append(_text(-(top + bottom) // 2, 12, chart.y.label, 'transform="rotate(-90)"'))
    # An inner image of the frame's size clips the marks to it.
    frame = f"{left} {top} {right - left} {bottom - top}"
    parts.append('<svg x="{}" y="{}" width="{}" height="{}" '.format(*frame.split()))
    parts.append(f'viewBox="{frame}">{"".join(_mark(m, x, y) for m in chart.marks)}</svg>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-size="11" '
        f'font-family="sans-serif" fill="{PALETTE["ink"]}" text-anchor="middle">'
        f"{''.join(parts)}</svg>"
    )


def _heading(chart: Chart, keys: dict[str, Mark], width: int) -> tuple[str, int]:
    """The title, subtitle and legend, flowed over lines, and the height that they take."""
    bold = 'font-weight="bold" font-size="12"'
    text = [(shorten(chart.title, width // 7), bold), (chart.subtitle, "")]
    parts, across, line = [], 8, 14
    for place, (label, style) in enumerate(text + [(label, "") for label in keys]):
        indent = 16 if place >= len(text) else 0
        letter = LETTER_WIDTH + 1 if style else LETTER_WIDTH
        length = round(len(label) * letter) + indent + 10 if label else 0
        if across > 8 and across + length > width:
            across, line = 8, line + 15
        parts += [_swatch(keys[label], across, line - 4)] if indent else []
        parts.append(_text(across + indent, line, label, f'text-anchor="start" {style}'))
        across += length
    return "".join(parts), line + 4 if any(parts) else 0


def _swatch(mark: Mark, x: int, y: int) -> str:
    """A legend's key: the mark itself, on a few pixels."""
    if mark.kind in AREAS:
        kind, columns = "bars", {"left": x, "right": x + 12, "bottom": y + 4, "top": y - 4}
    elif mark.kind == "points":
        kind, columns = "points", {"x": x + 6, "y": y}
    else:
        kind, columns = "segments", {"x0": x, "x1": x + 12, "y0": y, "y1": y}
    key = replace(mark, kind=cast(Kind, kind), columns=columns, size=max(mark.size, 2))
    return _mark(key, np.asarray, np.asarray)


def _ends(chart: Chart, axis: ChartAxis, names: tuple[str, ...]) -> tuple[float, float]:
    columns = [
        np.ravel(m.columns[name]) for m in chart.marks for name in names if name in m.columns
    ]
    low, high = padded(*finite_range(np.concatenate([[], *columns]).astype(float)), 0.04)
    return low if axis.low is None else axis.low, high if axis.high is None else axis.high


def _scale(low: float, high: float, start: int, end: int) -> Scale:
    ratio = (end - start) / (high - low or 1)
    return lambda values: np.clip(start + (values - low) * ratio, -9999, 9999).round()


def _ticks(axis: ChartAxis, low: float, high: float, about: float) -> list[tuple[float, str]]:
    if axis.hidden:
        return []
    if axis.ticks is not None:
        return [tick for tick in axis.ticks if min(low, high) <= tick[0] <= max(low, high)]
    rough = max(abs(high - low) / max(about, 3), float(axis.whole), 1e-300)
    power = math.floor(math.log10(rough))
    step = min((m * 10.0**power for m in (1, 2, 5, 10)), key=lambda s: abs(math.log(s / rough)))
    places = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
    return [(at, f"{round(at, 1 - power) + 0.0:.12g}".replace("-", "−")) for at in places]


def _text(x: object, y: object, text: str, style: str = "") -> str:
    # XML forbids control characters, and one of them would blank the whole image.
    text = escape(re.sub("[\0-\x1f\ud800-\udfff\ufffe\uffff]", " ", text), quote=False)
    return f'<text x="{x:g}" y="{y:g}" {style}'.rstrip() + f">{text}</text>" if text else ""


def _mark(mark: Mark, x: Scale, y: Scale) -> str:
    names = [name for name in mark.columns if name in X_COLUMNS + Y_COLUMNS]
    scaled = [
        (x if n in X_COLUMNS else y)(np.array(mark.columns[n], float, ndmin=1)) for n in names
    ]
    columns = dict(zip(names, np.broadcast_arrays(*scaled), strict=True))
    colour = PALETTE[mark.colour]
    if mark.kind == "text":
        anchor = {"left": "start", "center": "middle", "right": "end"}[mark.align]
        style = f'fill="{colour}" text-anchor="{anchor}"'
        rows = zip(columns["x"], columns["y"], mark.columns["text"], strict=True)
        return "".join(_text(at, up + 4 - mark.lift, text, style) for at, up, text in rows)
    if mark.kind in AREAS:
        style = f'fill="{colour}"'
    else:
        size = mark.size if mark.kind != "points" or mark.marker == "circle" else 1.3
        style = f'fill="none" stroke="{colour}" stroke-width="{size:g}" stroke-linejoin="round"'
        style += ' stroke-dasharray="4 3"' if mark.dashed else ""
        style += ' stroke-linecap="round"' if mark.kind == "points" else ""
    # The pieces of one path do not darken one another, as a crowd of faint marks is meant to.
    alpha = mark.alpha**0.6 if mark.kind in ("points", "lines") else mark.alpha
    style += f' opacity="{alpha:.2g}"' if alpha < 1 else ""
    pieces = (piece for piece in _outline(mark, columns) if "nan" not in piece)
    return f'<path d="{"".join(dict.fromkeys(pieces))}" {style}/>'


def _outline(mark: Mark, columns: dict[str, np.ndarray]) -> Iterator[str]:
    """A mark's path, piece by piece, from its columns in pixels."""
    if mark.kind == "band":
        x, low, high = columns["x"], columns["low"], columns["high"]
        yield _polyline(np.r_[x, x[::-1]], np.r_[low, high[::-1]])
    elif mark.kind in ("line", "lines"):
        xs, ys = np.atleast_2d(columns["x"], columns["y"])
        yield from (_polyline(xs[row], ys[row]) for row in spaced(len(ys), MOST_LINES))
    else:
        half = mark.size / 2
        pattern = {
            "bars": "M{left:g} {bottom:g}V{top:g}H{right:g}V{bottom:g}",
            "segments": "M{x0:g} {y0:g}L{x1:g} {y1:g}",
            "vline": "M{x:g} 0V9999",
            "hline": "M0 {y:g}H9999",
            "vband": "M{left:g} 0V9999H{right:g}V0",
            "circle": "M{x:g} {y:g}h0",
            "tick": f"M{{x:g}} {{y:g}}m0 -{half:g}v{mark.size:g}",
            "ring": f"M{{x:g}} {{y:g}}m0 {half:g}a{half:g} {half:g} 0 1 1 .01 0",
        }[mark.marker if mark.kind == "points" else mark.kind]
        for row in spaced(len(next(iter(columns.values()))), MOST_POINTS):
            yield pattern.format(**{name: column[row] for name, column in columns.items()})


def _polyline(x: np.ndarray, y: np.ndarray) -> str:
    """A path of short relative steps through the points, broken where one is missing."""
    path, last = [], None
    for at, up in np.column_stack([x, y])[spaced(len(x), MOST_POINTS)].tolist():
        if math.isnan(at + up):
            last = None
        elif (at, up) != last:
            path.append(f"{at - last[0]:g} {up - last[1]:g}" if last else f"M{at:g} {up:g}l0 0")
            last = at, up
    return " ".join(path).replace(" -", "-")
