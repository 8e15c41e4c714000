"""A thread's JAX settings, a pool for the chains, and BLAS held to one thread."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from jbayes.backend.releases import enable_x64

_BLAS = threading.Lock()
_limits: dict[ThreadpoolController, Any] = {}
_holders: list[None] = []


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """JAX as jbayes needs it, on this thread alone, whatever the user has set for the process.

    Whatever is not placed on a device explicitly runs on the CPU. The first array on a GPU would
    have JAX reserve most of its memory.
    """
    with (
        jax.default_device("cpu"),
        jax.transfer_guard("allow"),
        jax.threefry_partitionable(True),
        enable_x64(True),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@contextlib.contextmanager
def pool(most: int) -> Iterator[Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]]:
    """A `map` over up to `most` threads, the caller's among them, which end with the block."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    helpers = min(most, cores or 1) - 1

    def each(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        results, waiting = [None] * len(items), enumerate(items)

        def work() -> None:
            with own_settings():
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
    """BLAS's own threads would spin against ours.

    The limit holds for the whole process, so it is lifted whenever no such block is running.
    """
    with _BLAS:
        # JAX calls SciPy's BLAS, which can be limited only once it is loaded.
        libraries = _libraries("scipy.linalg._flapack" in sys.modules)
        if libraries not in _limits:
            _limits[libraries] = libraries.limit(limits=1)
            _give_up_control(libraries)
        _holders.append(None)
    try:
        yield
    finally:
        with _BLAS:
            _holders.pop()
            while _limits and not _holders:
                _limits.popitem()[1].restore_original_limits()
                _give_up_control(libraries)


def _give_up_control(libraries: ThreadpoolController) -> None:
    """From 3.8, threadpoolctl ignores other threads until the one that set a limit ends a block."""
    with libraries.limit():
        pass


class _Controller(ThreadpoolController):
    def _find_libraries_with_dl_iterate_phdr(self) -> None:
        """Up to 3.6, threadpoolctl runs Python under the C loader's lock. If another thread then
        imports an extension, the process hangs for good. So ask Linux, as later releases do."""
        if not (maps := Path("/proc/self/maps")).exists():
            super()._find_libraries_with_dl_iterate_phdr()
            return
        for path in set(re.findall(rb" (/.+\.so[.\d]*)\n", maps.read_bytes())):
            self._make_controller_from_path(os.fsdecode(path))


@functools.cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    return _Controller().select(user_api="blas")
