"""How far a long computation has come, for whoever watches the thread that it runs on.

A loop reports by going through `walk`. A walk inside another divides that one's current step, so
no loop needs to know of any other. With nobody watching, a walk is a plain loop.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = 4
"""Each holds a block's temporaries, and more would mostly wait for the interpreter."""
_this_thread = threading.local()


@dataclass
class Share:
    """The share that is `done` of the latest outermost walk, and the step that is under way."""

    done: float = 0.0
    step: tuple[float, float] | None = None
    """Its start and its width."""


@contextlib.contextmanager
def watching() -> Iterator[Share | None]:
    """The progress of this thread's walks, or None if they are watched already."""
    if hasattr(_this_thread, "share"):
        yield None
        return
    _this_thread.share = Share()
    try:
        yield _this_thread.share
    finally:
        del _this_thread.share


def walk(items: Iterable[T], costs: Sequence[float] | None = None) -> Generator[T, None, None]:
    """The items as steps of the work: equal ones, or else with these `costs`, and then lazily."""
    if costs is None:
        items = list(items)
        costs = [1] * len(items)
    share = getattr(_this_thread, "share", None) or Share()
    outer, items = share.step, iter(items)
    if outer is None:
        share.done = 0.0
    start, width = outer or (0.0, 1.0)
    unit = width / (sum(costs) or 1)
    try:
        for cost in costs:
            share.step = start, cost * unit
            yield next(items)
            start += cost * unit
            share.done = max(share.done, start)
    finally:
        share.step = outer


@contextlib.contextmanager
def stages(costs: Sequence[float]) -> Iterator[Callable[[], object]]:
    """A walk through a block of code, which calls the result between two of its stages."""
    with contextlib.closing(walk(costs, costs)) as steps:
        next(steps)
        yield steps.__next__


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map` as a walk on several threads. An interrupt waits only for the items under way."""
    items = iter(items)
    if len(first := list(itertools.islice(items, 2))) < 2:
        return list(map(function, first))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        try:
            futures = [pool.submit(function, item) for item in itertools.chain(first, items)]
            return [future.result() for future in walk(futures)]
        finally:
            pool.shutdown(cancel_futures=True)
