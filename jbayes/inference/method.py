"""The one shape of an inference method: a generator of reports that knows nothing of threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from jbayes.options import Options
from jbayes.snapshot import Draws, Snapshot
from jbayes.target import Target

MethodState = Mapping[str, Any]
"""A flat mapping from names to NumPy arrays and numbers, none of which is changed afterwards."""

PACE = 0.1
"""Seconds of work between two reports, so that views move and Stop answers."""


@dataclass(frozen=True)
class Job:
    """What a method is given. It runs in float64."""

    target: Target
    options: Options
    """`seed` is set. To extend a run, `draws` is raised to the new total."""
    state: MethodState | None = None
    """The state of an earlier report, to go on from."""
    each: Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]] = map
    """Like `map`, but perhaps in parallel."""
    draws: Draws | None = None
    """The results so far, which the state therefore need not hold."""
    one_thread: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Holds BLAS to one thread, which is faster on small matrices. Never yield inside it."""
    stopped: Callable[[], bool] = lambda: False
    """For a method that waits on something else: whether the run has been stopped."""


@dataclass(frozen=True)
class Report:
    """What a method yields, about every `PACE` seconds. It may be closed at any of them.

    The runner fills in the snapshot's `status` and `seconds`. The last report is the result.
    """

    snapshot: Snapshot
    state: MethodState


Implementation = Callable[[Job], Iterator[Report]]
"""The code of a row of `jbayes.methods`."""
