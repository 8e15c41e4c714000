"""A page's charts as a Matplotlib figure for a paper, made without pyplot and on any thread.

Each colour, size and font is given to its artist, because `rcParams` belong to all threads at once.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from jbayes.widgets.page import PALETTE, Page
from jbayes.widgets.render import layout, marks
from jbayes.widgets.render.layout import PAD, TICK, Cell, Legend
from jbayes.widgets.render.lettering import DESCENT, LEADING, Font

WIDTH, SINGLE_WIDTH = 6.5, 3.4
"""In inches: the text of a page, and one column of two, which suits a single small chart."""
PRINT_DPI = 300
SCREEN_ZOOM, SCREEN_COLOURS = 1.5, 64
"""A notebook's image has this many dots to a pixel, and few colours, to be sharp and yet small."""
MOST_SHARP_BYTES = 45_000
"""A larger image, such as one of many traces, is made again with one dot to a pixel."""
_REAL_FONTS = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}
"""Publishers refuse Matplotlib's usual Type 3 fonts, and in an SVG file text should be text."""
_SAVING = threading.Lock()
INK, MUTED = PALETTE["ink"], PALETTE["muted"]
_LINES: dict[str, Any] = {"va": "baseline", "linespacing": LEADING, "color": INK}


class PaperFigure(Figure):
    """A figure that is saved with TrueType fonts, and that a notebook shows without pyplot."""

    missing = ""
    """The characters that no installed font holds."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        # These can be set nowhere else. Unlike `rc_context`, this leaves all other keys alone.
        settings: Any = matplotlib.rcParams
        with _SAVING:
            before = {key: settings[key] for key in _REAL_FONTS}
            settings.update(_REAL_FONTS)
            try:
                super().savefig(*arguments, **{"dpi": PRINT_DPI, "facecolor": "auto", **options})
            finally:
                settings.update(before)

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        """The image, and its width on the screen."""
        image = self._screen_image(SCREEN_ZOOM)
        image = image if len(image) <= MOST_SHARP_BYTES else self._screen_image(1)
        return image, {"width": round(72 * self.get_figwidth() / marks.PIXEL)}

    def _screen_image(self, zoom: float) -> bytes:
        dpi, canvas, dots = self.dpi, self.canvas, zoom * 72 / marks.PIXEL
        self.dpi = dots
        try:
            pixels, size = FigureCanvasAgg(self).print_to_buffer()
        finally:
            self.dpi, self.canvas = dpi, canvas
        image, file = Image.frombuffer("RGBA", size, pixels).convert("RGB"), io.BytesIO()
        few = image.quantize(SCREEN_COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
        # The paper has been averaged with what is nearly as light.
        few.putpalette([255 if level > 250 else level for level in few.getpalette() or ()])
        few.save(file, "png", dpi=(dots, dots), optimize=True)
        return file.getvalue()


def draw(page: Page, width: float | None = None, footnote: str = "") -> PaperFigure:
    """The charts of a page, on a figure of this width in inches."""
    single = len(page.charts) == 1 and page.layout in ("cards", "triangle")
    across = 72 * (width or (SINGLE_WIDTH if single else WIDTH))
    font = Font.holding(" ".join([footnote, *_words(page)]))
    cells, bottom = layout.arrange(page, font, across)
    shared = (mark for chart in page.charts for mark in chart.marks if layout.shares_a_legend(page))
    legend = Legend.of(shared, font, across - 2 * PAD)
    bottom += PAD * bool(legend.keys)
    footnote = font.wrap(footnote, across - 2 * PAD)
    height = bottom + legend.height + font.height(footnote) + PAD
    figure = PaperFigure((across / 72, height / 72), facecolor="white")
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    figure.missing = font.missing
    for cell in cells:
        left, low = cell.left / across, 1 - (cell.top + cell.height) / height
        frame = left, low, cell.right / across - left, cell.height / height
        _chart(figure.add_axes(frame, facecolor="none"), cell, font)
    _legend(figure, legend, font, "upper center", (0.5, 1 - bottom / height))
    if footnote:
        note = figure.text(PAD / across, (PAD + DESCENT * font.size) / height, footnote)
        note.update(_LINES | font.style | {"color": MUTED})
    return figure


def _words(page: Page) -> Iterator[str]:
    yield "−…"
    for chart in page.charts:
        yield from (chart.title, chart.subtitle, chart.x.label, chart.y.label)
        yield from (label for axis in (chart.x, chart.y) for _, label in axis.ticks or ())
        for mark in chart.marks:
            yield from (mark.legend, *(mark.columns["text"] if mark.kind == "text" else ()))


def _chart(axes: Axes, cell: Cell, font: Font) -> None:
    chart = cell.chart
    _axes(axes, cell, font)
    for place, mark in enumerate(chart.marks):
        marks.draw(axes, mark, font, layer=1 + place / len(chart.marks))
    # The title and the subtitle hang from the top of the row, and the legend stands on the frame.
    title, left = layout.title_font(font), -cell.outdent / (cell.right - cell.left)
    up = cell.heading - title.height(chart.title) + DESCENT * font.size
    _legend(axes, cell.legend, font, "lower left", (left, 1 + PAD / cell.height))
    if chart.subtitle:
        where: Any = {"xycoords": "axes fraction", "textcoords": "offset points"}
        at = 0, up - font.height(chart.subtitle)
        axes.annotate(chart.subtitle, (left, 1), at, **where, **_LINES, **font.style)
    axes.set_title(chart.title, title.style, loc="center", pad=up, y=1, **_LINES)
    axes.title.update({"x": left, "ha": "left"})


def _axes(axes: Axes, cell: Cell, font: Font) -> None:
    chart = cell.chart
    for side, spine in axes.spines.items():
        spine.update({"visible": side == "bottom", "color": MUTED, "linewidth": 0.6})
    sides: Any = {"top": False, "right": False, "bottom": True, "left": False, "direction": "out"}
    axes.tick_params(length=2.5, width=0.6, pad=2, color=MUTED, labelcolor=INK, **sides)
    axes.set_axisbelow(True)
    axes.xaxis.grid(False)
    axes.yaxis.grid(True, color=MUTED, alpha=0.16, linewidth=0.6, linestyle="-")
    for name, spec, ticks in ("x", chart.x, cell.x), ("y", chart.y, cell.y):
        axis, upright = getattr(axes, f"{name}axis"), name == "y"
        axes.update({f"{name}scale": "log"} if spec.scale == "log" else {})
        axes.update({f"{name}lim": (spec.low, spec.high)})
        ticks.put_on(axis, font)
        label = layout.label_font(font)
        axis.set_label_text(spec.label, **_LINES, **label.style)
        # Left to itself, Matplotlib would measure every tick again to place the label.
        last_line = label.height(spec.label) - DESCENT * label.size
        if upright:
            at = (PAD + last_line - cell.margin) / (cell.right - cell.left), 0.5
        else:
            at = 0.5, -(TICK + ticks.depth(font, False) + PAD / 2 + last_line) / cell.height
        axis.set_label_coords(*at)


def _legend(
    owner: Axes | Figure, legend: Legend, font: Font, corner: Any, at: tuple[float, float]
) -> None:
    if not legend.keys:
        return
    drawn = owner.legend(
        [marks.key(mark) for mark in legend.keys.values()],
        [" "] * len(legend.keys),  # Before 3.10, a label that starts with `_` would be dropped.
        loc=corner,
        bbox_to_anchor=at,
        ncols=legend.columns,
        prop=font.properties,
        labelcolor=INK,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        handlelength=layout.KEY_LENGTH,
        handletextpad=layout.KEY_GAP,
        columnspacing=layout.COLUMN_GAP,
        labelspacing=layout.ROW_GAP,
    )
    for text, label in zip(drawn.get_texts(), legend.keys, strict=True):
        text.update(font.style | {"text": label})
