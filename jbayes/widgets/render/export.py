"""What can be taken out of a view: its figure, a file, and its numbers."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jbayes.errors import ModelError, listing
from jbayes.runtime import waiting
from jbayes.widgets.controls.arguments import one_of
from jbayes.widgets.page import Omission, Page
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

    def figure(self, width: float | None = None, **controls: Any) -> Figure:
        """The charts as a Matplotlib figure, which pyplot does not know of.

        It is `width` inches wide: by default 6.5, or 3.4 for one small chart. Other keywords set
        controls for this figure alone, as in `order="by mean"` or `page=2`.
        """
        return self._draw(width, controls)

    def save(
        self, path: str | os.PathLike[str], width: float | None = None, **controls: Any
    ) -> None:
        """Write the figure to a file whose name ends in .pdf, .svg or .png."""
        file = Path(path).expanduser()
        if (suffix := file.suffix.lower()) not in FORMATS:
            remedy = f"End it in one of {listing(FORMATS)}, or use `.figure().savefig(...)`."
            raise ModelError(f"The name `{file.name}` gives no format for a figure.", remedy)
        if not file.parent.is_dir():
            raise ModelError(f"There is no folder `{file.parent}`.", "Make it, or name another.")
        # The text of an SVG file is drawn by whatever shows it, with fonts of its own.
        self._draw(width, controls, needs_fonts=suffix != ".svg").savefig(file)

    @property
    def data(self) -> pd.DataFrame:
        """The numbers that are drawn: a row for each point, bar or interval of each chart."""
        return tidy(self._final_page({}))

    def _draw(self, width: Any, controls: Request, needs_fonts: bool = True) -> PaperFigure:
        from jbayes.widgets.render.figure import draw

        if not (width is None or _is_between(width, NARROWEST, WIDEST)):
            raise ModelError(f"`width` is in inches, from {NARROWEST} to {WIDEST}, not {width!r}.")
        page = self._final_page(controls)
        # Nothing that is left out may go unsaid.
        pagers = [f"Entries {each.label}." for each in page.controls if each.kind == "pager"]
        omissions = [note.replace("`", "") for note in page.notes if isinstance(note, Omission)]
        figure = draw(page, width, " ".join([run_state(self._fit), *pagers, *omissions]).strip())
        boxes = [no_font(figure.missing)] if needs_fonts and figure.missing else []
        for problem in [*page.problems, *boxes]:
            warnings.warn(problem, stacklevel=3)
        return figure

    def _final_page(self, controls: Mapping[str, Any]) -> Page:
        if self._fit:
            waiting.block(self._fit.run, None)
        view, request = self._in_sight()
        try:
            # One at a time, since which controls there are can depend on the others.
            for key, value in controls.items():
                request = {**request, key: _setting(view.page(request), key, value)}
            page = view.final_page(request)
        except NothingToShow as reason:
            page = Page(notes=[str(reason)])
        if not page.charts:
            why = " ".join([run_state(self._fit), *page.problems, *page.notes]).strip()
            raise ModelError(f"The view `{view.title}` has no chart.", why)
        return page


def _setting(page: Page, key: str, value: Any) -> Any:
    """What a request holds for a control that a keyword sets."""
    offered = {
        control.key: control
        for control in page.controls
        if control.kind in ("select", "toggle", "slider", "pager") and control.key.isidentifier()
    }
    control = offered[one_of(key, ["width", *offered], "a setting of this figure")]
    if control.options:
        return one_of(value, control.options, f"a choice of `{key}`")
    if control.kind == "toggle":
        return bool(value)
    first = int(control.kind == "pager")
    low, high = control.low + first, control.high + first
    if not _is_between(value, low, high) or (control.step == 1 and value % 1):
        what = "a whole number" if control.step == 1 else "a number"
        raise ModelError(f"`{key}` takes {what} from {low:g} to {high:g}, not {value!r}.")
    return value - first


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, numbers.Real) and low <= float(value) <= high
