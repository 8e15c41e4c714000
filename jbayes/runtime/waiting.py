"""Waiting under a text progress bar: for a run, or for what is computed from its draws."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jbayes import progress
from jbayes.snapshot import Snapshot

if TYPE_CHECKING:
    from jbayes.runtime.run import Run

_INSPECTORS = ("jedi.", "IPython.core.completer", "IPython.core.oinspect", "rlcompleter")
_POLL_SECONDS, _AWAIT_SECONDS = 0.1, 0.02
"""Between two looks at a run. `await` looks more often, since the end does not wake it."""
_LOG_SECONDS = 10
"""Between two redraws of a bar in a log file, which keeps them all."""
_PATIENT_SECONDS = 2
"""Work that ends sooner shows no bar."""
_RUN_BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}{postfix}]"
_WORK_BAR = "{desc} {percentage:3.0f}%|{bar}| [{elapsed}]"


def block(run: Run, title: str | None = None, timeout: float | None = None) -> None:
    """Return when the run has ended, under a bar if there is a title. An interrupt stops it."""
    if not run.snapshot.active:
        return
    # Completers evaluate properties to learn their types.
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(str(caller).startswith(_INSPECTORS) for caller in callers):
        raise AttributeError("The run has not ended.")
    bar, deadline = None, time.monotonic() + (float("inf") if timeout is None else timeout)
    try:
        bar = _text_bar(title, _RUN_BAR) if title else None
        while run.snapshot.active:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The run is still {run.snapshot.status} after {timeout} s.")
            if bar is not None:
                _show(bar, title, run.snapshot)
            run.join(_POLL_SECONDS)
    except KeyboardInterrupt:
        run.stop()
        raise
    finally:
        if bar is not None:
            _show(bar, title, run.snapshot)
            bar.close()


@contextlib.contextmanager
def working(title: str) -> Iterator[None]:
    """Shows how far this thread's walks have come, if the block lasts long enough for that.

    Another thread draws the bar, so that it also appears during one long call to a library.
    """
    ended = threading.Event()

    def draw(share: progress.Share) -> None:
        if ended.wait(_PATIENT_SECONDS):
            return
        with _text_bar(title, _WORK_BAR, leave=False, initial=share.done) as bar:
            bar.start_t -= _PATIENT_SECONDS
            while not ended.wait(_POLL_SECONDS):
                bar.update(min(share.done, 1.0) - bar.n)

    with progress.watching() as share:
        if share is None:
            yield
            return
        # In a notebook the context says which cell a thread's output belongs to.
        thread = threading.Thread(target=contextvars.copy_context().run, args=(draw, share))
        try:
            thread.start()
            yield
        finally:
            ended.set()
            thread.join()


async def yield_until_ended(run: Run) -> None:
    """Like `block`, but the event loop goes on, so that widgets answer."""
    try:
        while run.snapshot.active:
            await asyncio.sleep(_AWAIT_SECONDS)
    except (asyncio.CancelledError, KeyboardInterrupt):
        run.stop()
        raise


def warn_of_failure(snapshot: Snapshot, name: str) -> None:
    """Tell whoever reads the draws of a failed run that they are fewer than were asked for."""
    assert snapshot.draws is not None
    warnings.warn(
        f"The run of `{name}` failed. These are the {snapshot.draws.x.shape[1]:,} draws a chain"
        f" that it had by then, and `{name}.resume()` tries to go on.\n{snapshot.error}",
        stacklevel=1,
    )


def _text_bar(title: str, layout: str, **settings: Any) -> Any:
    """A bar on standard error."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # Otherwise tqdm leaves a thread behind.

    pause = _POLL_SECONDS if sys.stderr.isatty() or "ipykernel" in sys.modules else _LOG_SECONDS
    return Bar(desc=title, total=1, bar_format=layout, mininterval=pause, miniters=0, **settings)


def _show(bar: Any, title: str | None, snapshot: Snapshot) -> None:
    """One bar stands for all the chains."""
    chains = snapshot.progress
    phase = chains[0].phase if chains and snapshot.status == "running" else snapshot.status
    behind = f" behind {snapshot.ahead}" if snapshot.ahead else ""
    bar.set_description_str(f"{title}: {phase}{behind}", refresh=False)
    # The count starts again with each phase.
    divergences = sum(chain.divergences for chain in chains)
    bar.set_postfix_str(f"{divergences} divergent" if divergences else "", refresh=False)
    bar.total = max(1, sum(chain.total for chain in chains))
    bar.update(sum(chain.done for chain in chains) - bar.n)
