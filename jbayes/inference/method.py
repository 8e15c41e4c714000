"""The one shape of an inference method: a generator of reports that knows nothing of threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jbayes.options import Options
from jbayes.snapshot import Snapshot
from jbayes.target import Target

State = Mapping[str, Any]
"""A flat mapping from names to NumPy arrays and numbers, none of which is changed afterwards."""

PACE = 0.1
"""Seconds of work between two reports, so that views move and Stop answers."""


@dataclass(frozen=True)
class Job:
    """What a method is given. It runs in float64, with BLAS on one thread."""

    target: Target
    options: Options
    """`seed` is set. To extend a run, `draws` is raised to the new total."""
    state: State | None = None
    """The state of an earlier report, to go on from."""
    each: Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]] = map
    """Like `map`, but perhaps in parallel."""


@dataclass(frozen=True)
class Report:
    """What a method yields, about every `PACE` seconds. It may be closed at any of them.

    The runner fills in the snapshot's `status` and `seconds`. The last report is the result.
    """

    snapshot: Snapshot
    state: State


Method = Callable[[Job], Iterator[Report]]
