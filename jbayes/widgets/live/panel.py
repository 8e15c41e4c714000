"""The one widget. It carries views to the browser, and keeps a static result beside itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anywidget
import traitlets
from IPython.display import display
from ipywidgets import Layout

from jbayes.runtime import comms, preload
from jbayes.runtime.shell import headless, kernel
from jbayes.widgets.live import places
from jbayes.widgets.live.saved import SavedResult
from jbayes.widgets.live.transport import JS
from jbayes.widgets.live.updater import Updater
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.export import Export
from jbayes.widgets.render.static import static_result
from jbayes.widgets.view import BaseView, Request, page_or_message


class Panel(Export, anywidget.AnyWidget):
    """A live view of a fit. `close()` takes it off the page and leaves its static result."""

    _esm = (JS / "loader.js").read_text("utf-8")
    layout: Layout
    _updater: Updater | None = None
    _requests: list[Request]
    embedded = False
    """Whether anything but its own display has asked for it, as a `VBox` does."""
    heading = traitlets.Unicode().tag(sync=True)
    """The fit's name and method, on a dashboard."""
    static_class = traitlets.Unicode().tag(sync=True)
    """The class of the static results, which the browser hides while the widget is live."""
    saved = traitlets.Dict().tag(sync=True)
    """The `version` and the `outputs` of the static result. A reloaded page gets it unasked."""

    def __init__(
        self,
        views: Sequence[BaseView],
        fit: ViewedFit | None,
        heading: str = "",
        static_page: Callable[[], Page] | None = None,
    ) -> None:
        self.views, self._fit, self._static_page = views, fit, static_page or views[0].static_page
        self._tab, self._requests = 0, [{} for _ in views]
        self._heard_early: set[int] = set()
        super().__init__(heading=heading)
        self.on_msg(self._on_message)

    def open(self) -> None:
        """Not yet: ipywidgets would keep every view that is only saved to a file, and its fit."""

    @property
    def model_id(self) -> str:
        """Whatever shows the widget asks for this, and so opens it."""
        if self.comm is None:
            self._open()
        self.embedded = True
        return self.comm.comm_id

    def _open(self) -> None:
        self._model_id, self.layout = None, self.layout if self.layout.comm else Layout()
        announce = partial(self.set_trait, "saved")
        self._result = SavedResult(self._static_page, self._fit, self.heading, announce)
        self.static_class, self.saved = self._result.name, {}
        super().open()
        self._stop_listening = comms.listen(self.model_id, self._on_early_message)

    def close(self) -> None:
        if self.comm is None:
            return
        self._stop_listening()
        if self._updater:
            self._updater.close()
        self._updater = None
        self._result.finish()
        self.layout.close()
        super().close()
        self.embedded = False
        # ipywidgets 7 switches off a closed widget's display, but a view can be shown again.
        self.__dict__.pop("_ipython_display_", None)

    def discard(self) -> None:
        """Close a view whose outputs have been cleared, so that nothing is left to update."""
        if self.comm is not None:
            self._result.forget()
            self.close()

    __del__ = discard

    def __repr__(self) -> str:
        return f"<jbayes view: {self.heading or self.views[0].title}>"

    def _ipython_display_(self) -> None:
        if not kernel() or headless():
            if self._fit and kernel():
                self._fit.run.wait()
            page = page_or_message(self._static_page)
            for data, metadata in static_result(page, self._fit, self.heading):
                display(data, metadata=metadata, raw=True)
            return
        embedded = self.embedded
        live, metadata = super()._repr_mimebundle_() or ({}, {})
        self.embedded = embedded
        places.note(self)
        # Where the widget cannot be shown, empty HTML and LaTeX keep its description off the page.
        display(
            live | {"text/html": "<span></span>", "text/latex": ""}, metadata=metadata, raw=True
        )
        self._result.display()
        preload.before_next_cell(preload.FOR_DRAWING)
        self._connect()

    def _connect(self) -> None:
        self.send({"type": "shown", "times": self._result.times})
        self._started_updater().send_everything()

    def _started_updater(self) -> Updater:
        if self._updater is None:
            self._updater = Updater(self.views, self._fit, self.send, self._result.update)
            for tab, request in enumerate(self._requests):
                self._updater.remember(tab, request)
        return self._updater

    def _in_sight(self) -> tuple[BaseView, Request]:
        return self.views[self._tab], self._requests[self._tab]

    def _on_early_message(self, data: dict[str, Any]) -> None:
        # Closing waits its turn, since the cell that is running may display the view again.
        if data["method"] == "custom" and (message := data["content"])["type"] != "gone":
            self._heard_early.add(message["number"])
            self._answer(message)

    def _on_message(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if message["number"] in self._heard_early:
            self._heard_early.remove(message["number"])
        else:
            self._answer(message)

    def _answer(self, message: dict[str, Any]) -> None:
        self.send({"type": "heard", "number": message["number"]})
        if message["type"] in ("ask", "set"):
            self._tab, self._requests[message["tab"]] = message["tab"], message["request"]
        match message["type"]:
            case "hello":
                self._connect()
            case "ask":
                self._started_updater().ask(message["tab"], message["number"], message["request"])
            case "set" if self._updater:
                self._updater.remember(message["tab"], message["request"])
            case "stop" if self._fit:
                self._fit.run.stop()
            case "continue" if self._fit:
                self._fit.run.start()
            case "gone" if message["times"] == self._result.times > 0:
                self.discard()
