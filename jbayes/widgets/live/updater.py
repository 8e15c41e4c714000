"""Keeps a browser supplied with a run's progress and with pages, from a background thread."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jbayes.snapshot import Snapshot
from jbayes.widgets.live.saved import snapshot_of, version
from jbayes.widgets.live.transport import encode, script_bundle
from jbayes.widgets.page import PALETTE
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import ENDED, BaseView, Request, page_or_message

PROGRESS_INTERVAL = 0.2
"""The fewest seconds between two reports of progress."""
PAGE_INTERVAL = 0.5
"""The fewest seconds between two pages that nobody asked for."""
SAVE_INTERVAL = 10.0
"""The fewest seconds between two static results during a run."""
CPU_SHARE = 0.05
"""The most of one core that such pages may take from the run."""


class Updater:
    """Pushes messages and never waits for an answer, because a busy kernel may not hear one.

    Its thread lives only while there is something to do. Of the requests that arrive while it
    works, only the latest is answered.
    """

    def __init__(
        self,
        views: Sequence[BaseView],
        fit: ViewedFit | None,
        send: Callable[[dict[str, Any], list[bytes]], None],
        save: Callable[[], None],
    ) -> None:
        self._views, self._fit, self._send, self._save = views, fit, send, save
        self._requests: list[tuple[int, Request]] = [(0, {})] * len(views)
        self._active, self._tab_chosen = 0, False
        self._reported: Snapshot | None = None
        self._drawn: list[Snapshot | None] = [None] * len(views)
        self._saved: Snapshot | None = None
        self._page_after, self._save_after = 0.0, time.monotonic() + SAVE_INTERVAL
        self._due: set[int | str] = set()
        """The tabs that were asked for, and "everything" if a browser has just started."""
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._reporting, self._report_after = threading.Lock(), 0.0
        self._thread: threading.Thread | None = None
        self._context = contextvars.copy_context()
        self._closed = False
        for tab, view in enumerate(views):
            view.refresh = partial(self._schedule, tab)
        self._unsubscribe = fit.run.subscribe(self._on_progress) if fit else lambda: None

    def send_everything(self) -> None:
        """Send all that a browser needs when it starts from nothing."""
        self._schedule("everything")

    def ask(self, tab: int, number: int, request: Request) -> None:
        """Bring a tab into sight and answer a request. The answer carries its `number`."""
        with self._lock:
            self._active, self._tab_chosen, self._requests[tab] = tab, True, (number, request)
        self._schedule(tab)

    def remember(self, tab: int, request: Request) -> None:
        """Note a request that needs no answer now, for the pages that are sent later."""
        with self._lock:
            self._requests[tab] = self._requests[tab][0], request

    def close(self) -> None:
        self._closed = True
        self._unsubscribe()
        self._wake.set()
        for view in self._views:
            view.close()

    def _on_progress(self, snapshot: Snapshot) -> None:
        # Progress is sent from the run's thread, so that the bars move while a slow page is made.
        self._send_progress()
        self._schedule(None, hurry=snapshot.status in ENDED)

    def _send_progress(self) -> None:
        with self._reporting:
            if (snapshot := snapshot_of(self._fit)) is self._reported:
                return
            last = self._reported
            steady = last is not None and last.status == snapshot.status == "running"
            if not steady or time.monotonic() > self._report_after:
                self._reported, self._report_after = snapshot, time.monotonic() + PROGRESS_INTERVAL
                self._emit(type="progress", **_progress(snapshot))

    def _schedule(self, job: int | str | None, hurry: bool = True) -> None:
        with self._lock:
            if job is not None:
                self._due.add(job)
            if hurry:
                self._wake.set()
            if self._thread is None and not self._closed:
                run = partial(self._context.copy().run, self._work)
                self._thread = threading.Thread(target=run, name="jbayes-view", daemon=True)
                self._thread.start()

    def _work(self) -> None:
        while not self._closed:
            with self._lock:
                self._wake.clear()
                due, self._due = self._due, set()
                snapshot = snapshot_of(self._fit)
                if not due and snapshot is self._drawn[self._active] is self._saved:
                    self._thread = None
                    return
                # The result comes forward when the run is done, unless the user chose otherwise.
                if show_result := snapshot.status == "done" and not self._tab_chosen:
                    eager = (tab for tab, view in enumerate(self._views) if tab and view.eager)
                    self._active, self._tab_chosen = next(eager, 0), True
            if "everything" in due:
                self._start_over()
            elif show_result:
                self._send_layout()
            self._send_progress()
            self._update(snapshot, self._active in due)
            self._wake.wait(PROGRESS_INTERVAL)

    def _start_over(self) -> None:
        name, packed = script_bundle()
        self._send({"type": "library", "name": name}, [packed])
        self._send_layout()
        self._reported, self._saved, self._drawn = None, None, [None] * len(self._views)

    def _send_layout(self) -> None:
        tabs = [{"title": view.title, "script": view.script} for view in self._views]
        cached = bool(self._fit and self._fit.options.cache)
        self._emit(type="layout", tabs=tabs, active=self._active, palette=PALETTE, cached=cached)

    def _update(self, snapshot: Snapshot, asked: bool) -> None:
        ended, active, now = snapshot.status in ENDED, self._active, time.monotonic()
        stale = [tab for tab, drawn in enumerate(self._drawn) if drawn is not snapshot]
        new_status = getattr(self._drawn[active], "status", None) != snapshot.status
        if asked or (active in stale and (ended or new_status or now > self._page_after)):
            self._page_after = _paced(partial(self._send_page, active, snapshot), PAGE_INTERVAL)
        if self._saved is not snapshot and (ended or now > self._save_after):
            self._saved = snapshot
            self._save_after = _paced(self._save, SAVE_INTERVAL)
        for tab in stale:
            if ended and tab != active and self._views[tab].eager:
                self._send_page(tab, snapshot)

    def _send_page(self, tab: int, snapshot: Snapshot) -> None:
        number, request = self._requests[tab]
        page = page_or_message(partial(self._views[tab].page, request))
        self._drawn[tab] = snapshot
        self._emit(
            type="page", tab=tab, number=number, request=request, status=snapshot.status, page=page
        )

    def _emit(self, **message: Any) -> None:
        buffers: list[bytes] = []
        if not self._closed:
            self._send(encode(message, buffers), buffers)


def _paced(job: Callable[[], None], pause: float) -> float:
    """Do a job, and say when it may next be done unasked."""
    start = time.thread_time()
    job()
    return time.monotonic() + max(pause, (time.thread_time() - start) / CPU_SHARE)


def _progress(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "status": snapshot.status,
        "active": snapshot.active,
        "version": version(snapshot),
        "ahead": snapshot.ahead,
        "device": snapshot.device,
        "seconds": snapshot.seconds,
        "bars": snapshot.progress,
        "error": str(snapshot.error or ""),
    }
