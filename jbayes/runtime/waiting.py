"""Waiting for a run: with a text progress bar, and never on behalf of Tab completion."""

from __future__ import annotations

import asyncio
import sys
import time
import traceback
import warnings
from typing import TYPE_CHECKING, Any

from jbayes.snapshot import Snapshot

if TYPE_CHECKING:
    from jbayes.runtime.run import Run

_INSPECTORS = ("jedi.", "IPython.core.completer", "IPython.core.oinspect", "rlcompleter")
_POLL_SECONDS, _AWAIT_SECONDS = 0.1, 0.02
"""Between two looks at a run. `await` looks more often, since the end does not wake it."""
_LOG_SECONDS = 10
"""Between two redraws of a bar in a log file, which keeps them all."""
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}{postfix}]"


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
        bar = _TextBar(title) if title else None
        while run.snapshot.active:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The run is still {run.snapshot.status} after {timeout} s.")
            if bar:
                bar.show(run.snapshot)
            run.join(_POLL_SECONDS)
    except KeyboardInterrupt:
        run.stop()
        raise
    finally:
        if bar:
            bar.close(run.snapshot)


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


class _TextBar:
    """One bar for all the chains, on standard error."""

    def __init__(self, title: str) -> None:
        from tqdm import tqdm

        class Bar(tqdm):
            monitor_interval = 0  # Otherwise tqdm leaves a thread behind.

        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        pause = _POLL_SECONDS if watched else _LOG_SECONDS
        self._title = title
        self._bar: Any = Bar(desc=title, total=1, bar_format=_BAR, mininterval=pause, miniters=0)

    def show(self, snapshot: Snapshot) -> None:
        chains = snapshot.progress
        phase = chains[0].phase if chains and snapshot.status == "running" else snapshot.status
        self._bar.set_description_str(f"{self._title}: {phase}", refresh=False)
        if divergences := sum(chain.divergences for chain in chains):
            self._bar.set_postfix_str(f"{divergences} divergent", refresh=False)
        self._bar.total = max(1, sum(chain.total for chain in chains))
        self._bar.update(sum(chain.done for chain in chains) - self._bar.n)

    def close(self, snapshot: Snapshot) -> None:
        self.show(snapshot)
        self._bar.close()
