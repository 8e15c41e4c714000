"""An axis of a Matplotlib figure: its ends, where its ticks fall, and how they are written.

js/axes.js and js/fitting.js do the same in the browser. Lengths are in points.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Locator, MaxNLocator, NullLocator

from jbayes.widgets.estimates import finite_range, padded
from jbayes.widgets.formatting import LEAST_GROUPED
from jbayes.widgets.page import ChartAxis, Mark
from jbayes.widgets.render.labels import FEWEST_LETTERS, distinct
from jbayes.widgets.render.lettering import LEADING, Font, printable
from jbayes.widgets.times import date_ticks

MARGIN = 0.04
"""Beyond the marks, as a share of their range, at an end that is not given."""
SPACING, UPRIGHT_SPACING = 40, 24
"""The least that is wanted between round numbers."""
GAP = 5
"""Between two labels."""
MOST_LINES = 3
LONGEST_SLANTED = 100
_MOST_DATES = 8
_LOG_STEPS = (1, 2, 5), (1, 3), (1,)
"""The multiples of a power of ten that a log axis marks, from the most to the fewest."""

Labelled = dict[float, str]


def with_ends(axis: ChartAxis, marks: Sequence[Mark], names: Sequence[str]) -> ChartAxis:
    """The axis with both ends. Those that it lacks come from the marks' columns of these names."""
    columns = [np.ravel(m.columns[name]) for m in marks for name in names if name in m.columns]
    values = np.concatenate([[], *columns]).astype(float)
    values = values[np.abs(values) < 1e300]  # A margin beyond these would overflow.
    if axis.scale == "log":
        low, high = np.power(10, padded(*finite_range(np.log10(values[values > 0])), MARGIN))
    else:
        low, high = padded(*finite_range(values), MARGIN)
    low, high = (
        own if given is None else given for own, given in [(low, axis.low), (high, axis.high)]
    )
    low, high = padded(low, high)
    return replace(axis, low=low, high=high)


@dataclass(frozen=True)
class Ticks:
    """The ticks of an axis that has both its ends."""

    axis: ChartAxis
    labelled: Labelled
    between: Callable[[float, float], Labelled] | None = None
    """If they are round numbers or dates, those for other ends, which the user may yet set."""
    slant: float = 0
    """Of the labels, in radians."""

    def depth(self, font: Font, upright: bool) -> float:
        """How far the labels stand out from the axis."""
        labels = self.labelled.values()
        if self.slant:
            sine, cosine = math.sin(self.slant), math.cos(self.slant)
            return max(sine * font.width(text) + cosine * font.height(text) for text in labels)
        return max(map(font.width if upright else font.height, labels), default=0)

    def overhang(self, font: Font, length: float) -> tuple[float, float]:
        """How far the labels of a level axis reach past its two ends."""
        at = length * _shares(self.axis, list(self.labelled))
        widths = np.array([font.width(label) for label in self.labelled.values()])
        left = widths * (math.cos(self.slant) if self.slant else 0.5)
        right = 0 if self.slant else left
        return np.max(left - at, initial=0), np.max(at + right - length, initial=0)

    def put_on(self, axis: Axis, font: Font) -> None:
        if self.between:
            axis.set_major_locator(locator := _Locator(self.between))
            axis.set_major_formatter(locator.label)
        else:
            axis.set_ticks(list(self.labelled), list(self.labelled.values()))
        axis.set_minor_locator(NullLocator())
        style = font.style | {"linespacing": LEADING - 0.1}
        if self.slant:
            style |= {"rotation": math.degrees(self.slant), "rotation_mode": "anchor"}
            style |= {"ha": "right", "va": "top" if self.slant < math.pi / 2 else "center"}
        for tick in axis.get_major_ticks():
            tick.label1.update(style)


def upright_ticks(axis: ChartAxis, font: Font, length: float, room: float) -> Ticks:
    """For a y axis of this length, whose labels may be as wide as `room`."""
    if axis.hidden or axis.ticks is None:
        return _round(axis, max(int(length / UPRIGHT_SPACING), 3))
    labelled, spacing = _named(axis, length)
    lines = _lines(spacing, font)
    # Where they go on two lines each, long labels leave more of the width to the chart.
    narrow = _fitted(labelled, font, 0.6 * room, min(lines, 2))
    whole = all(narrow[at].split() == label.split() for at, label in labelled.items())
    labelled = narrow if whole else _fitted(labelled, font, room, lines)
    return Ticks(axis, _thinned(labelled, font.size / spacing))


def level_ticks(axis: ChartAxis, font: Font, length: float) -> Ticks:
    """For an x axis of this length."""
    if axis.hidden or axis.ticks is None:
        tries = [_round(axis, most) for most in range(int(np.clip(length / SPACING, 4, 9)), 0, -1)]
        return next((ticks for ticks in tries if _stand_apart(ticks, font, length)), tries[-1])
    labelled, spacing = _named(axis, length)
    room = spacing - GAP
    words = [word for label in labelled.values() for word in label.split()]
    if max(map(font.width, words), default=0) <= room:
        return Ticks(axis, _fitted(labelled, font, room, MOST_LINES))
    # Numbers can be read between those that are left out, and names cannot.
    if all(len(text) < FEWEST_LETTERS and not any(map(str.isalpha, text)) for text in words):
        widest = max(map(font.width, labelled.values()))
        return Ticks(axis, _thinned(labelled, (widest + GAP) / spacing))
    slant = math.pi / (4 if spacing >= 1.6 * font.size else 2)
    lines = _lines(math.sin(slant) * spacing, font)
    labelled = _fitted(labelled, font, min(LONGEST_SLANTED, 0.6 * length), lines)
    return Ticks(axis, _thinned(labelled, 0.9 * font.size / spacing), slant=slant)


def _lines(spacing: float, font: Font) -> int:
    """How many lines labels may have that stand so far apart."""
    return int(np.clip(spacing / (LEADING * font.size) - 0.3, 1, MOST_LINES))


def _shares(axis: ChartAxis, places: Sequence[float]) -> np.ndarray:
    """How far along the axis the places are."""
    values = np.array([axis.low, axis.high, *places], float)
    low, high, *at = np.log(values) if axis.scale == "log" else values
    return (np.array(at) - low) / (high - low)


def _named(axis: ChartAxis, length: float) -> tuple[Labelled, float]:
    """The axis's own ticks that are in sight, and the least distance between two of them."""
    assert axis.ticks is not None and axis.low is not None and axis.high is not None
    seen = {at: printable(text) for at, text in sorted(axis.ticks) if axis.low <= at <= axis.high}
    return seen, length * np.diff(_shares(axis, list(seen))).min(initial=1)


def _fitted(labelled: Labelled, font: Font, room: float, lines: int) -> Labelled:
    """As much of each label as goes into so many lines."""
    labels = list(labelled.values())
    # No letter is narrower than a quarter of its size.
    most = min(max(map(len, labels), default=0), int(4 * lines * room / font.size))
    while True:
        short = distinct(labels, most)
        fits = all(font.wrap(label, room).count("\n") < lines for label in short)
        if fits or most <= FEWEST_LETTERS:
            short = [font.wrap(label, room) for label in short] if lines > 1 else short
            return dict(zip(labelled, short, strict=True))
        most = int(0.93 * most)


def _thinned(labelled: Labelled, stride: float) -> Labelled:
    return dict(list(labelled.items())[:: max(math.ceil(stride), 1)])


def _stand_apart(ticks: Ticks, font: Font, length: float) -> bool:
    halves = np.array([font.width(label) + GAP for label in ticks.labelled.values()]) / 2
    distances = length * np.diff(_shares(ticks.axis, list(ticks.labelled)))
    return bool(np.all(distances >= halves[1:] + halves[:-1]))


def _round(axis: ChartAxis, most: int) -> Ticks:
    assert axis.low is not None and axis.high is not None
    if axis.hidden:
        return Ticks(axis, {})
    between = partial(_round_between, axis, most)
    return Ticks(axis, between(axis.low, axis.high), between)


def _round_between(axis: ChartAxis, most: int, low: float, high: float) -> Labelled:
    low, high = sorted([low, high])
    if axis.scale == "time":
        return dict(date_ticks(low, high, min(most + 1, _MOST_DATES)))
    if axis.scale == "log" and high >= 10 * low:
        decades = math.log10(high) - math.log10(low)
        steps = next((each for each in _LOG_STEPS if len(each) * decades <= most + 1), (1,))
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        stride = math.ceil(decades / (most + 1))
        places = [float(f"{step}e{n}") for n in powers if n % stride == 0 for step in steps]
    else:
        locator = MaxNLocator(most + 1, steps=[1, 2, 5, 10], integer=axis.whole, min_n_ticks=1)
        places = list(locator.tick_values(low, high))
    slack = 1e-9 * (low if axis.scale == "log" else high - low)
    places = [at for at in places if low - slack <= at <= high + slack]
    largest = max(map(abs, places), default=0)
    figures = 15 if high - low < 1e-9 * largest else 12
    return {at: _number(at if abs(at) > slack else 0, largest, figures) for at in places}


def _number(value: float, largest: float, figures: int = 12) -> str:
    """A tick, with its thousands set apart unless the ticks, up to the `largest`, may be years.

    >>> _number(2020, 2030), _number(-5000, 20_000), _number(2e-7, 1), _number(5e-5, 2e-4)
    ('2020', '−5,000', '2e−7', '0.00005')
    """
    text = f"{value:{',' if largest >= LEAST_GROUPED else ''}.{figures}g}"
    if largest >= 1e-4 and 1e-6 <= abs(value) < 1e-4:
        text = f"{value:.12f}".rstrip("0")
    digits, _, power = text.partition("e")
    return (f"{digits}e{int(power)}" if power else digits).replace("-", "−")


class _Locator(Locator):
    """Round ticks for whichever ends the axis has when it is drawn."""

    def __init__(self, between: Callable[[float, float], Labelled]) -> None:
        self.between = between
        self.known: dict[tuple[float, ...], Labelled] = {}

    def labelled(self) -> Labelled:
        assert self.axis
        if (ends := tuple(self.axis.get_view_interval())) not in self.known:
            self.known = {ends: self.between(*ends)}
        return self.known[ends]

    def __call__(self) -> list[float]:
        return list(self.labelled())

    def label(self, at: float, _: float) -> str:
        return self.labelled().get(at) or _number(at, abs(at))
