"""Refits of a model under edited priors, of which one runs at a time."""

import threading
import time
from collections.abc import Callable
from typing import Any

from jbayes.runtime import waiting
from jbayes.snapshot import Snapshot
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import ENDED

MOST_DRAWS = 1000
"""For each chain of a refit, however long the fit itself is."""
PAUSE = 0.4
"""Seconds between two pictures of a refit that is under way."""


class Refit:
    """The latest edit of a fit. Starting another stops it."""

    def __init__(self, fit: ViewedFit, changed: Callable[[], None]) -> None:
        self._original, self._changed = fit, changed
        self._fit: ViewedFit | None = None
        self._unsubscribe: Callable[[], Any] = lambda: None
        self._notified_at, self._closed, self._lock = 0.0, False, threading.Lock()

    def of(self, source: str) -> ViewedFit:
        """The fit of this text, started if it is not the latest."""
        with self._lock:
            if self._fit is not None and self._fit.graph.source == source:
                return self._fit
            self._stop()
            if self._closed or source == self._original.graph.source:
                return self._original
            draws = self._original.options.draws
            draws = draws and min(draws, MOST_DRAWS)
            fit = self._original.refit(source=source, urgent=True, quiet=True, draws=draws)
            self._fit, self._notified_at = fit, time.monotonic()
            self._unsubscribe = fit.run.subscribe(self._on_progress)
            return fit

    def wait(self) -> bool:
        """Wait for the latest refit to end, and say whether there is one."""
        if fit := self._fit:
            waiting.block(fit.run)
        return fit is not None

    def close(self) -> None:
        """Stop for good, so that a page that is under way on another thread starts nothing."""
        with self._lock:
            self._closed = True
            self._stop()

    def _stop(self) -> None:
        self._unsubscribe()
        if self._fit is not None:
            self._fit.run.stop()
        self._fit = None

    def _on_progress(self, snapshot: Snapshot) -> None:
        due = time.monotonic() > self._notified_at + PAUSE
        if snapshot.status in ENDED or (snapshot.draws and due):
            self._notified_at = time.monotonic()
            self._changed()
