"""The cell that is running, and the dashboards that cells have shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.display import Markdown, display

from jbayes.fit import Fit
from jbayes.runtime.shell import headless

if TYPE_CHECKING:
    from jbayes.widgets.live.panel import Panel


class _Shown(NamedTuple):
    fit: Fit
    panel: Panel
    cell: str


class Cells:
    """Call `begin` before each cell and `end` after it, with what IPython's events pass."""

    def __init__(self) -> None:
        self._text, self._cell = "", ""
        self._shown: dict[str, _Shown] = {}
        self._cleared: dict[str, Fit] = {}
        """The fits whose dashboards were among the outputs that the running cell has lost."""

    def begin(self, info: Any) -> None:
        """Running a cell clears its outputs."""
        self._text = info.raw_cell
        # Where the front end gives cells no id, the magic and the fit's name stand for it.
        self._cell = info.cell_id or " ".join(self._text.split(maxsplit=2)[:2])
        for name, shown in list(self._shown.items()):
            if shown.cell == self._cell:
                self._shown.pop(name).panel.discard()
                self._cleared[name] = shown.fit

    def end(self, _: Any) -> None:
        """A run that the cell neither replaced nor showed, as after a typo, keeps its dashboard."""
        cleared, self._cleared = self._cleared, {}
        for name, fit in cleared.items():
            if fit.snapshot.active:
                display(Markdown(f"This is the earlier run of `{name}`, which goes on."))
                self.show(name, fit)

    def in_place(self, body: str) -> str:
        """A magic's body after as many blank lines as the cell has above it, so that the numbers
        of its lines are those of the editor."""
        above = self._text.rpartition(body.rstrip())[0] if body.strip() else ""
        return "\n" * max(1, above.count("\n")) + body

    def close(self, name: str) -> None:
        """Take down the dashboard of this name, if there is one."""
        self._cleared.pop(name, None)
        if shown := self._shown.pop(name, None):
            shown.panel.close()

    def show(self, name: str, fit: Fit) -> None:
        """Display a fit's dashboard, or with nobody watching its static result."""
        from jbayes import widgets

        if panel := widgets.show(fit, headless()):
            self._shown[name] = _Shown(fit, panel, self._cell)
