"""What can be taken out of a view: its figure, a file, and its numbers."""

from __future__ import annotations

import numbers
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from jbayes.errors import ModelError, listing
from jbayes.runtime import waiting
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.numbers import tidy
from jbayes.widgets.render.static import no_font, run_state
from jbayes.widgets.view import BaseView, NothingToShow, Request

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jbayes.widgets.render.figure import PaperFigure

FORMATS = (".pdf", ".svg", ".png")
NARROWEST, WIDEST = 2.5, 50
"""In inches."""


class Export:
    """A mixin of the widget. Each member waits for the run, and follows the controls."""

    _fit: ViewedFit | None

    def _in_sight(self) -> tuple[BaseView, Request]:
        """The view that is shown, and its controls as they stand."""
        raise NotImplementedError

    def figure(self, width: float | None = None) -> Figure:
        """The charts as a Matplotlib figure, `width` inches wide: by default 6.5, or 3.4 for one
        small chart. pyplot does not know of it."""
        figure = self._draw(width)
        if figure.missing:
            warnings.warn(no_font(figure.missing), stacklevel=2)
        return figure

    def save(self, path: str | os.PathLike[str], width: float | None = None) -> None:
        """Write the figure to a file whose name ends in .pdf, .svg or .png."""
        file = Path(path).expanduser()
        if (suffix := file.suffix.lower()) not in FORMATS:
            remedy = f"End it in {listing(FORMATS)}, or use `.figure().savefig(...)`."
            raise ModelError(f"The name `{file.name}` gives no format for a figure.", remedy)
        if not file.parent.is_dir():
            raise ModelError(f"There is no folder `{file.parent}`.", "Make it, or name another.")
        figure = self._draw(width)
        # The text of an SVG file is drawn by whatever shows it, with fonts of its own.
        if figure.missing and suffix != ".svg":
            warnings.warn(no_font(figure.missing), stacklevel=2)
        figure.savefig(file)

    @property
    def data(self) -> pd.DataFrame:
        """The numbers that are drawn: a row for each point, bar or interval of each chart."""
        return tidy(self._final_page())

    def _draw(self, width: float | None) -> PaperFigure:
        from jbayes.widgets.render.figure import draw

        if not (
            width is None or (isinstance(width, numbers.Real) and NARROWEST <= width <= WIDEST)
        ):
            raise ModelError(f"`width` is in inches, from {NARROWEST} to {WIDEST}, not {width!r}.")
        page = self._final_page()
        # Nothing that is left out may go unsaid.
        pagers = [f"Entries {each.label}." for each in page.controls if each.kind == "pager"]
        return draw(page, width, " ".join([run_state(self._fit), *pagers]).strip())

    def _final_page(self) -> Page:
        if self._fit:
            waiting.block(self._fit.run, None)
        view, request = self._in_sight()
        try:
            page = view.final_page(request)
        except NothingToShow as reason:
            page = Page(notes=[str(reason)])
        if not page.charts:
            why = " ".join([run_state(self._fit), *page.problems, *page.notes]).strip()
            raise ModelError(f"The view `{view.title}` has no chart.", why)
        return page
