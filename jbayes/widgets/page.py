"""What a view shows, as plain values. The browser draws it with Bokeh, and `render` as an image.

>>> curve = mark("line", x=[0, 1], y=[2, 3], legend="mean", tips={"dose": "x", "deaths": "y"})
>>> page = Page([Chart([curve], ChartAxis("dose"), ChartAxis("deaths"))])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

# Mid-tones that hold on white and on near-black. The first four stay apart for colour-blind
# readers. "ink" and "muted" are for white paper; in a live view they follow the notebook's theme.
PALETTE = {
    "accent": "#3f88c5",
    "contrast": "#e08e3c",
    "teal": "#35a798",
    "plum": "#9a72c7",
    "olive": "#8f9a27",
    "pink": "#e377b4",
    "brown": "#9c6644",
    "sky": "#62c3ee",
    "alert": "#dc4b55",
    "ink": "#2b3138",
    "muted": "#69727c",
}
SERIES = ("accent", "contrast", "teal", "plum")
CHAINS = (*SERIES, "olive", "pink", "brown", "sky")
MOST_CHAINS = len(CHAINS)
"""A chart draws no more chains than can be told apart."""

Kind = Literal[
    "line", "lines", "band", "bars", "points", "segments", "text", "vline", "hline", "vband"
]
X_COLUMNS = ("x", "x0", "x1", "left", "right")
Y_COLUMNS = ("y", "y0", "y1", "low", "high", "bottom", "top")


@dataclass(frozen=True)
class Mark:
    """One layer of a chart. Its kind says which columns it needs; a number stands for a column.

    line, points: x, y.  lines: x (m) or (k, m), y (k, m).  band: x, low, high.
    bars: left, right, bottom, top.  segments: x0, y0, x1, y1.  text: x, y, text.
    vline: x.  hline: y.  vband: left, right.
    """

    kind: Kind
    columns: Mapping[str, Any]
    colour: str = "accent"
    """A name in `PALETTE`."""
    alpha: float = 1.0
    size: float = 1.5
    """A line's width or a point's diameter, in pixels."""
    dashed: bool = False
    marker: Literal["circle", "ring", "tick"] = "circle"
    align: Literal["left", "center", "right"] = "center"
    lift: float = 0.0
    """How many pixels a text stands above its point."""
    legend: str = ""
    tips: Mapping[str, str] = field(default_factory=dict)
    """What hovering shows and `data` gives: each label, and the column that holds its value."""
    name: str = ""
    """What `data` calls it, if not what the legend does."""


def mark(kind: Kind, tips: Any = (), **named: Any) -> Mark:
    """A `Mark` from its style and its columns. A tip is a column's name, or values of its own."""
    named["tips"] = names = dict(tips)
    for place, (label, tip) in enumerate(names.items()):
        if not isinstance(tip, str):
            names[label], named[f"tip{place}"] = f"tip{place}", tip
    style = {name: named.pop(name) for name in Mark.__dataclass_fields__ if name in named}
    return Mark(kind, named, **style)


def chain_style(number: int) -> dict[str, Any]:
    return {"colour": CHAINS[number % len(CHAINS)], "legend": f"chain {number}"}


@dataclass(frozen=True)
class ChartAxis:
    """An end that is not given is taken from the marks, with a margin."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    ticks: Sequence[tuple[float, str]] | None = None
    """Positions and their labels, in place of round numbers. Give labels in full: whoever draws
    them knows the room, and wraps or shortens them so that they stay distinct."""
    whole: bool = False
    """Whether ticks fall on whole numbers only."""
    hidden: bool = False
    scale: Literal["linear", "log", "time"] = "linear"
    """Ends and columns are in the data's own units on a log axis, and so positive. On a time axis
    they are days since 1970; ticks, `data` and tips that name such a column show dates."""


@dataclass(frozen=True)
class Chart:
    """One figure. While only its columns, ends and titles change, it is redrawn in place."""

    marks: Sequence[Mark]
    x: ChartAxis = ChartAxis()
    y: ChartAxis = ChartAxis()
    title: str = ""
    subtitle: str = ""
    height: int = 280
    wide: bool = False
    """Whether it takes a whole row of the page."""


@dataclass(frozen=True)
class Control:
    """An input. Whatever the user has set reaches the view as `request[key]`.

    `value` is shown until then. A select's value is one of `options`, and chips' a list of them.
    A pager steps from 0 to `high`, and shows its label between its arrows.
    """

    kind: Literal["slider", "select", "toggle", "number", "text", "button", "chips", "pager"]
    key: str
    label: str = ""
    value: Any = None
    options: Sequence[str] = ()
    low: float = 0.0
    high: float = 1.0
    step: float = 0.01
    stops: Sequence[float] = ()
    """The values that a slider steps through, if they are not evenly spaced. One with `options`
    steps through those, as a select does, and its view reads any other text that is typed."""
    unit: str = ""
    local: bool = False
    """Whether the view's script deals with it, so that it works while the kernel is busy."""
    shared: bool = False
    """Whether it holds for every tab of a dashboard."""
    clears: Sequence[str] = ()
    """Changing it, or pressing it, unsets the keys that start with one of these."""
    group: str = ""
    """Controls of one group share a row, which it heads unless it is blank."""
    disabled: bool = False

    def read(self, request: Mapping[str, Any]) -> Any:
        """Its value under a request, which may have been made for other options or ends."""
        value = request.get(self.key, self.value)
        if self.kind == "select" or (self.kind == "slider" and self.options):
            return value if value in self.options else self.value
        if self.kind in ("slider", "pager"):
            return min(max(value, self.low), self.high)
        return value


@dataclass(frozen=True)
class Table:
    """Rows of text, each led by its label."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    flagged: Sequence[tuple[int, int]] = ()
    """The (row, column) of each cell that deserves attention."""


class Omission(str):
    """A note that the charts leave something out. Unlike the rest, it is printed under a figure."""


@dataclass(frozen=True)
class Page:
    """The parts are shown in the order written here, but for the controls, which come first."""

    charts: Sequence[Chart] = ()
    table: Table | None = None
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()
    code: str = ""
    """Text to copy."""
    html: str = ""
    """The one part that is not shown as text: whoever fills it must escape what users wrote."""
    controls: Sequence[Control] = ()
    layout: Literal["cards", "halves", "traces", "triangle", "mosaic"] = "halves"
    """Small cards; two columns; a wide and a narrow column; row n holding n charts; or two
    halves above cards."""
    badge: str = ""
    """A count or a sign for the view's tab."""
    data: Any = None
    """For the view's script: dicts, lists, numbers, strings and arrays."""
