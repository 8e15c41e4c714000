"""Where the parts of a figure go. Lengths are in points.

Text is measured and wrapped here. Matplotlib's own layouts wrap nothing, and draw everything twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from jbayes.widgets.page import X_COLUMNS, Y_COLUMNS, Chart, Mark, Page
from jbayes.widgets.render.lettering import Font
from jbayes.widgets.render.marks import PIXEL
from jbayes.widgets.render.ticks import Ticks, level_ticks, upright_ticks, with_ends

PAD = 4
"""About a chart, and between its parts."""
ROW_PAD = 10
"""Between rows, so that a label is not read with the chart below it."""
TICK = 5
"""From an axis to its labels."""
NARROWEST_CARD, NARROWEST_HALF, NARROWEST_FRAME = 140, 190, 12
LABELS_SHARE = 0.45
"""The most of a chart's width that the labels of its rows may take."""
KEY_LENGTH, KEY_GAP, COLUMN_GAP, ROW_GAP = 1.6, 0.5, 1.3, 0.3
"""Of a legend, in sizes of its type."""
_AXIS_PIXELS, _LABEL_PIXELS = 28, 18
"""What a live chart's height includes below its frame: its ticks, and any label."""


@dataclass(frozen=True)
class Legend:
    keys: dict[str, Mark]
    columns: int
    height: float

    @classmethod
    def of(cls, marks: Iterable[Mark], font: Font, room: float) -> Legend:
        """With as many columns as there is room for."""
        key = (KEY_LENGTH + KEY_GAP + COLUMN_GAP) * font.size
        keys = {font.wrap(mark.legend, room - key): mark for mark in marks if mark.legend}
        labels, rows = list(keys), 1
        while rows < len(labels):
            if sum(key + max(map(font.width, each)) for each in _columns(labels, rows)) <= room:
                break
            rows += 1
        columns = list(_columns(labels, rows))
        # A key of one line takes only the size of its type.
        tall = {key: font.height(key) if "\n" in key else font.size for key in keys}
        heights = (PAD / 2 + sum(tall[k] + ROW_GAP * font.size for k in each) for each in columns)
        return cls(keys, len(columns), max(heights, default=0))


def _columns(labels: list[str], rows: int) -> Iterator[list[str]]:
    """As Matplotlib divides them: evenly, with the longer columns first."""
    for left in range(math.ceil(len(labels) / rows), 0, -1):
        size = math.ceil(len(labels) / left)
        yield labels[:size]
        labels = labels[size:]


@dataclass
class Cell:
    """A chart with its text wrapped to fit. `left`, `right` and `top` are those of its frame."""

    chart: Chart
    x: Ticks
    y: Ticks
    legend: Legend
    left: float
    right: float
    height: float
    margin: float
    """What the y axis's ticks and label take, which is the same down a column."""
    outdent: float
    """How far left of the frame the heading starts."""
    top: float = 0.0
    """From the top of the figure."""
    heading: float = 0.0
    """The room above the frame, which is the same along a row."""


def title_font(font: Font) -> Font:
    return font.sized(font.size + 1, bold=True)


def label_font(font: Font) -> Font:
    return font.sized(font.size + 0.5)


def shares_a_legend(page: Page) -> bool:
    """Whether the charts are small multiples, as js/sheet.js decides it."""
    keys = {tuple(mark.legend for mark in chart.marks if mark.legend) for chart in page.charts}
    return page.layout != "halves" or (len(page.charts) > 1 and len(keys) == 1)


def arrange(page: Page, font: Font, width: float) -> tuple[list[Cell], float]:
    """The charts in their places, and the height that they take."""
    rows = [[(_for_paper(chart), span) for chart, span in row] for row in _rows(page, width)]
    uprights = [[_upright(chart, font, b - a) for chart, (a, b) in row] for row in rows]
    # Charts that stand one above another have their y axes in line.
    margins: dict[tuple[float, float], float] = {}
    for row, upright in zip(rows, uprights, strict=True):
        for (_, span), (_, margin) in zip(row, upright, strict=True):
            margins[span] = max(margins.get(span, 0), margin)
    cells: list[Cell] = []
    top, own_legend = 0.0, not shares_a_legend(page)
    for row, upright in zip(rows, uprights, strict=True):
        placed = [
            _cell(replace(chart, y=y.axis), y, font, span, margins[span], own_legend)
            for (chart, span), (y, _) in zip(row, upright, strict=True)
        ]
        heading = max(_heading_height(cell, font) for cell in placed)
        top += heading + (ROW_PAD if cells and cells[-1].chart.x.label else PAD)
        cells += [replace(cell, top=top, heading=heading) for cell in placed]
        top += PAD + max(cell.height + _foot_height(cell, font) for cell in placed)
    return cells, top


def _rows(page: Page, width: float) -> Iterator[list[tuple[Chart, tuple[float, float]]]]:
    """The charts row by row, each with the left and the right of its part of the width."""
    count = len(page.charts)
    side = (math.isqrt(8 * count + 1) - 1) // 2
    halves = 2 if width >= 2 * NARROWEST_HALF else 1
    cards = max(int(width / NARROWEST_CARD), 1)
    narrow = 0.4 if any(chart.y.ticks for chart in page.charts[1::2]) else 0.28
    row: list[tuple[Chart, tuple[float, float]]] = []
    for place, chart in enumerate(page.charts):
        share = {
            "cards": 1 / (min(cards, 2) if count == 4 else min(cards, count)),
            "halves": 1 / min(halves, count),
            "mosaic": 1 / (halves if place < 2 else cards),
            "traces": narrow if place % 2 else 1 - narrow,
            "triangle": 1 / max(side, 1),
        }[page.layout]
        size, start = width if chart.wide else share * width, row[-1][1][1] if row else 0
        new_row = page.layout == "triangle" and math.sqrt(8 * place + 1).is_integer()
        if row and (new_row or start + size > width + 1):
            yield row
            row, start = [], 0
        if page.layout == "triangle":
            chart = replace(chart, height=round(_below_frame(chart) + 0.7 * size / PIXEL))
        row.append((chart, (start, start + size)))
    yield row


def _for_paper(chart: Chart) -> Chart:
    """With its ends. A card's title, which names what lies along it, becomes the axis's label."""
    x, y = with_ends(chart.x, chart.marks, X_COLUMNS), with_ends(chart.y, chart.marks, Y_COLUMNS)
    if chart.title and y.hidden and not x.label:
        x, chart = (
            replace(x, label=chart.title),
            replace(chart, height=chart.height + _LABEL_PIXELS),
        )
    return replace(chart, x=x, y=y, title="" if chart.title == x.label else chart.title)


def _below_frame(chart: Chart) -> int:
    return _AXIS_PIXELS + (_LABEL_PIXELS if chart.x.label else 0)


def _frame_height(chart: Chart) -> float:
    return PIXEL * (chart.height - _below_frame(chart))


def _upright(chart: Chart, font: Font, width: float) -> tuple[Ticks, float]:
    """The ticks of the y axis, and the margin that they and its label need."""
    height = _frame_height(chart)
    label = "" if chart.y.hidden else label_font(font).wrap(chart.y.label, height + 2 * PAD)
    ticks = upright_ticks(replace(chart.y, label=label), font, height, LABELS_SHARE * width)
    margin = label_font(font).height(label) + PAD * bool(label) + ticks.depth(font, True)
    return ticks, PAD + TICK + margin


def _cell(
    chart: Chart, y: Ticks, font: Font, span: tuple[float, float], margin: float, own_legend: bool
) -> Cell:
    start, end = span[0] + PAD, span[1] - PAD
    left, right = span[0] + margin, end - TICK
    for _ in range(2):
        left = min(left, right - NARROWEST_FRAME)
        x = level_ticks(chart.x, font, right - left)
        before, after = x.overhang(font, right - left)
        left, right = max(left, start + before), min(right, end - after)
    left = min(left, right - NARROWEST_FRAME)
    begin = start if left - start > (end - start) / 3 else left
    chart = replace(
        chart,
        title=title_font(font).wrap(chart.title, end - begin),
        subtitle=font.wrap(chart.subtitle, end - begin),
        x=replace(chart.x, label=label_font(font).wrap(chart.x.label, right - left)),
    )
    legend = Legend.of(chart.marks if own_legend else [], font, end - begin)
    return Cell(chart, x, y, legend, left, right, _frame_height(chart), margin, left - begin)


def _heading_height(cell: Cell, font: Font) -> float:
    text = title_font(font).height(cell.chart.title) + font.height(cell.chart.subtitle)
    return text + cell.legend.height + PAD


def _foot_height(cell: Cell, font: Font) -> float:
    label = label_font(font).height(cell.chart.x.label)
    return TICK + cell.x.depth(font, False) + label + PAD * bool(label) / 2
