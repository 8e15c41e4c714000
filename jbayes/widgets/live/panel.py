"""The one widget. It carries views to the browser, and keeps a static result beside itself."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets
from IPython.display import DisplayHandle, display
from ipywidgets import Layout

from jbayes.runtime import preload
from jbayes.runtime.shell import headless, kernel
from jbayes.widgets.live.transport import JS
from jbayes.widgets.live.updater import Updater
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.export import Export
from jbayes.widgets.render.static import Output, static_result
from jbayes.widgets.view import BaseView, Request, page_or_message


class Panel(Export, anywidget.AnyWidget):
    """A live view of a fit. `close()` takes it off the page and leaves its static result."""

    _esm = (JS / "loader.js").read_text("utf-8")
    layout: Layout
    _updater: Updater | None = None
    _requests: list[Request]
    heading = traitlets.Unicode().tag(sync=True)
    """The fit's name and method, on a dashboard."""
    static_class = traitlets.Unicode().tag(sync=True)
    """The class of the static results, which the browser hides while the widget is live."""

    def __init__(
        self,
        views: Sequence[BaseView],
        fit: ViewedFit | None,
        heading: str = "",
        static_page: Callable[[], Page] | None = None,
    ) -> None:
        self.views, self._fit, self._static_page = views, fit, static_page or views[0].static_page
        self._handles: list[list[DisplayHandle]] = []
        self._tab, self._requests = 0, [{} for _ in views]
        super().__init__(heading=heading, static_class=f"jbayes-{uuid.uuid4().hex}")
        self.on_msg(self._on_message)

    def close(self) -> None:
        if self._updater:
            self._updater.close()
        self._updater, self._handles = None, []
        self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return f"<jbayes view: {self.heading or self.views[0].title}>"

    def _ipython_display_(self) -> None:
        if not kernel() or headless():
            if self._fit and kernel():
                self._fit.run.wait()
            for data, metadata in self._static_result():
                display(data, metadata=metadata, raw=True)
            return
        if self.comm is None:
            self._model_id, self.layout = None, Layout()
            self.open()
        # Where the widget cannot be shown, empty HTML and LaTeX keep its description off the page.
        live, metadata = super()._repr_mimebundle_() or ({}, {})
        display(
            live | {"text/html": "<span></span>", "text/latex": ""}, metadata=metadata, raw=True
        )
        first = static_result(Page(), self._fit, self.heading, self.static_class, pending=True)
        self._handles.append([display(each.data, raw=True, display_id=True) for each in first])
        preload.before_next_cell(preload.FOR_DRAWING)
        self._connect()

    def _connect(self) -> None:
        self.send({"type": "shown", "times": len(self._handles)})
        self._started_updater().send_everything()

    def _started_updater(self) -> Updater:
        if self._updater is None:
            self._updater = Updater(self.views, self._fit, self.send, self._save)
            for tab, request in enumerate(self._requests):
                self._updater.remember(tab, request)
        return self._updater

    def _static_result(self, static_class: str = "") -> list[Output]:
        page = page_or_message(self._static_page)
        return static_result(page, self._fit, self.heading, static_class)

    def _save(self) -> None:
        if handles := self._handles:
            result = self._static_result(self.static_class)
            for pair in handles:
                for handle, (data, metadata) in zip(pair, result, strict=True):
                    handle.update(data, metadata=metadata, raw=True)

    def _in_sight(self) -> tuple[BaseView, Request]:
        return self.views[self._tab], self._requests[self._tab]

    def _on_message(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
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
            case "gone" if message["times"] == len(self._handles) > 0:
                self.close()
