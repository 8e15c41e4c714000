"""The static result beside a live widget, which is what the notebook's file holds of it."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Callable
from typing import Any

from IPython.display import DisplayHandle, display

from jbayes.snapshot import Snapshot
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.static import Output, static_result
from jbayes.widgets.view import page_or_message

_NO_RUN = Snapshot(status="done")


def snapshot_of(fit: ViewedFit | None) -> Snapshot:
    """The state of a view's run. A view of no fit has nothing to wait for."""
    return fit.run.snapshot if fit else _NO_RUN


def version(snapshot: Snapshot) -> str:
    """A name by which the browser tells whether the saved result is of the state that it shows."""
    return f"{snapshot.status}-{round(snapshot.seconds * 1e6)}"


class SavedResult:
    """Outputs that follow a run. Any thread may update them.

    A reloaded page no longer follows updates of its outputs. So `announce` gets each version too,
    for the browser to put in their place.
    """

    def __init__(
        self,
        page: Callable[[], Page],
        fit: ViewedFit | None,
        heading: str,
        announce: Callable[[dict[str, Any]], None],
    ) -> None:
        self.name = f"jbayes-{uuid.uuid4().hex}"
        """A class of its HTML. Another is this name followed by the version."""
        self._page, self._fit, self._heading, self._announce = page, fit, heading, announce
        self._handles: list[list[DisplayHandle]] = []
        self._drawn: Snapshot | None = None
        self._outputs: list[Output] = []
        self._lock = threading.Lock()
        self._unsubscribe: Callable[[], Any] = lambda: None

    @property
    def times(self) -> int:
        """In how many places it has been displayed."""
        return len(self._handles)

    def display(self) -> None:
        """Add it to the cell's outputs as it stands, which at first is with no result."""
        with self._lock:
            if not self._outputs:
                self._outputs = static_result(Page(), self._fit, self._heading, self.name, True)
                self._announce({"version": "", "outputs": []})
            self._handles.append(
                [
                    display(data, metadata=metadata, raw=True, display_id=True)
                    for data, metadata in self._outputs
                ]
            )

    def update(self) -> None:
        """Bring it up to date, if it is displayed anywhere."""
        if not self._handles:
            return
        with self._lock:
            if (snapshot := snapshot_of(self._fit)) is self._drawn:
                return
            self._outputs = self._draw(f"{self.name} {self.name}-{version(snapshot)}")
            self._drawn = snapshot
            for handles in self._handles:
                for handle, (data, metadata) in zip(handles, self._outputs, strict=True):
                    handle.update(data, metadata=metadata, raw=True)
            outputs = [output._asdict() for output in self._outputs]
            self._announce({"version": version(snapshot), "outputs": outputs})

    def finish(self) -> None:
        """With the widget closing, update it now, and once more when the run ends."""
        self.update()
        self._announce = lambda _: None
        if self._fit and self._handles:
            self._unsubscribe = self._fit.run.subscribe(self._on_progress)
            self._on_progress(self._fit.run.snapshot)

    def forget(self) -> None:
        """Its outputs have been cleared."""
        self._handles = []

    def _on_progress(self, snapshot: Snapshot) -> None:
        if not snapshot.active:
            self._unsubscribe()
            self.update()

    def _draw(self, classes: str) -> list[Output]:
        try:
            return static_result(page_or_message(self._page), self._fit, self._heading, classes)
        except Exception as error:
            logging.getLogger("jbayes").exception("The static result could not be drawn.")
            page = Page(problems=[f"The figure could not be drawn. {error!r}"])
            return static_result(page, self._fit, self._heading, classes)
