"""The runner's share of the processor: a pool for the chains, and BLAS held to one thread."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

_BLAS = threading.RLock()


@contextlib.contextmanager
def pool(most: int) -> Iterator[Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]]:
    """A `map` over up to `most` threads, the caller's among them, which end with the block."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    helpers = min(most, cores or 1) - 1

    def each(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        results, waiting = [None] * len(items), enumerate(items)

        def work() -> None:
            with jax.enable_x64(True):
                for index, item in waiting:
                    results[index] = function(item)

        count = min(helpers, len(items) - 1)
        futures = [executor.submit(contextvars.copy_context().run, work) for _ in range(count)]
        work()
        for future in futures:
            future.result()
        return results

    with ThreadPoolExecutor(max(helpers, 1), "jbayes chain") as executor:
        yield each


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit holds for the whole process, so it is for short steps, taken one at a time."""
    with _BLAS, _libraries().limit(limits=1):
        yield


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
