"""The one widget. It carries views to the browser, and keeps a static result beside itself."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython.display import DisplayHandle, display
from ipywidgets import Layout

from jbayes.runtime.shell import headless, kernel
from jbayes.widgets.live.feed import Feed, attempt
from jbayes.widgets.live.wire import JS
from jbayes.widgets.page import Page
from jbayes.widgets.render.still import bundle
from jbayes.widgets.view import View

if TYPE_CHECKING:
    from jbayes.fit import Fit


class Panel(anywidget.AnyWidget):
    """A live view of a fit. `close()` takes it off the page and leaves its static result."""

    _esm = (JS / "loader.js").read_text("utf-8")
    layout: Layout
    _feed: Feed | None = None
    heading = traitlets.Unicode().tag(sync=True)
    """The fit's name and method, on a dashboard."""
    twin = traitlets.Unicode().tag(sync=True)
    """The class of the static results, which the browser hides while the widget is live."""

    def __init__(
        self,
        views: Sequence[View],
        fit: Fit | None,
        heading: str = "",
        still: Callable[[], Page] | None = None,
    ) -> None:
        self.views, self._fit, self._still = views, fit, still or views[0].still
        self._handles: list[DisplayHandle] = []
        super().__init__(heading=heading, twin=f"jbayes-{uuid.uuid4().hex}")
        self.on_msg(self._hear)

    def close(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed, self._handles = None, []
        self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return f"<jbayes view: {self.heading or self.views[0].title}>"

    def _ipython_display_(self) -> None:
        if not kernel() or headless():
            if self._fit and kernel():
                self._fit.run.wait()
            display(bundle(attempt(self._still), self._fit, self.heading), raw=True)
            return
        if self.comm is None:
            self._model_id, self.layout = None, Layout()
            self.open()
        # Where the widget cannot be shown, the empty HTML keeps its description off the page.
        live, metadata = super()._repr_mimebundle_() or ({}, {})
        display(live | {"text/html": "<span></span>"}, metadata=metadata, raw=True)
        first = bundle(Page(), self._fit, self.heading, self.twin, pending=True)
        self._handles.append(display(first, raw=True, display_id=True))
        self.send({"type": "shown", "times": len(self._handles)})
        self._fed().greet()

    def _fed(self) -> Feed:
        self._feed = self._feed or Feed(self.views, self._fit, self.send, self._save)
        return self._feed

    def _save(self) -> None:
        if handles := self._handles:
            result = bundle(attempt(self._still), self._fit, self.heading, self.twin)
            for handle in handles:
                handle.update(result, raw=True)

    def _hear(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        match message["type"]:
            case "hello":
                self.send({"type": "shown", "times": len(self._handles)})
                self._fed().greet()
            case "ask":
                self._fed().ask(message["tab"], message["number"], message["request"])
            case "stop" if self._fit:
                self._fit.run.stop()
            case "continue" if self._fit:
                self._fit.run.start()
            case "gone" if message["times"] == len(self._handles) > 0:
                self.close()
