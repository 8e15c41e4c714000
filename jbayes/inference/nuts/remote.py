"""Runs the chains' tasks on a Dask cluster.

A task carries all the state that it needs, so when a worker dies Dask runs it again elsewhere, with
the same draws. Workers need jbayes and JAX, but neither the model's text nor the notebook.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import textwrap
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jbayes.backend.kernel import Kernel, bind
from jbayes.errors import ModelError
from jbayes.inference.method import PACE, Job
from jbayes.inference.nuts.chains import Task
from jbayes.target import Program

_POLL = 0.2
"""Seconds between looks at whether the run was stopped, while a task is awaited."""
_ROUND_TRIPS, _PACE_RANGE = 10, (3 * PACE, 2)
"""A task should last so many round trips, within these seconds, so that little time is latency."""
_REASON_CHARACTERS = 120
"""Dask quotes the whole message that it could not send."""


class ClusterLost(ModelError):
    """The client can no longer be given work."""


def is_connected(client: Any) -> bool:
    """Whether a client has its scheduler, as far as it tells."""
    return getattr(client, "status", "running") == "running"


def _lost(error: BaseException) -> ClusterLost:
    return ClusterLost(
        "The Dask client is closed, or cannot reach its cluster: "
        + textwrap.shorten(f"{type(error).__name__}: {error}", _REASON_CHARACTERS),
        "`resume()` goes on in this kernel, and `resume(executor=client)` on another cluster.",
    )


@dataclass
class SerialisedKernel:
    """A kernel in portable form, which each worker compiles for its own processor."""

    code: bytes
    constants: list[np.ndarray]
    native: bool

    @staticmethod
    def of(
        function: Callable[..., Any], programs: Sequence[Program], shapes: list[Any], native: bool
    ) -> SerialisedKernel:
        constants, structure = jax.tree.flatten([program.constants for program in programs])
        bound = bind(function, [program.run for program in programs], {})
        flat = jax.jit(
            lambda leaves, *arguments: bound(jax.tree.unflatten(structure, leaves), *arguments)
        )
        arguments = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
        export = jax.export.export(flat, platforms=["cpu"])
        try:
            code = export(constants, *arguments).serialize()
        except (NotImplementedError, ValueError) as error:
            raise ModelError(
                f"This model cannot be sent to the cluster: {str(error).splitlines()[0]}",
                "Leave `executor` out, or write its notebook functions in JAX alone.",
            ) from error
        return SerialisedKernel(bytes(code), constants, native)

    def __reduce__(self) -> tuple[Any, ...]:
        """It moves between workers without what it was compiled to."""
        return SerialisedKernel, (self.code, self.constants, self.native)

    @functools.cached_property
    def kernel(self) -> Kernel:
        run = jax.export.deserialize(bytearray(self.code)).call
        program = Program(hashlib.sha256(self.code).hexdigest(), run, self.constants)
        return Kernel(_call, program, native=self.native)


class Cluster:
    """Holds a kernel on the cluster for the length of a `with` block."""

    def __init__(self, job: Job, serialised: SerialisedKernel) -> None:
        self._client, self._stopped = job.options.executor, job.stopped
        # Scattered data dies with its worker; the scheduler can make a task's result again.
        self._serialised = self._submit(_call, SerialisedKernel, *serialised.__reduce__()[1])
        began = 0.0
        for _ in range(2):
            began = time.perf_counter()
            self._gather([self._submit(bool, self._serialised)])
        self.pace = float(np.clip(_ROUND_TRIPS * (time.perf_counter() - began), *_PACE_RANGE))
        workers = len(self._client.nthreads())
        self.words = f"Dask cluster of {workers} {'worker' if workers == 1 else 'workers'}"

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self._serialised.release()

    def perform(self, tasks: list[Task]) -> list[np.ndarray]:
        return self._gather([self._submit(_perform, self._serialised, task) for task in tasks])

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._client.submit(function, *arguments, pure=False)
        except Exception as error:
            raise _lost(error) from error

    def _gather(self, futures: list[Any]) -> list[Any]:
        try:
            return self._results(futures)
        except Exception as error:
            if is_connected(self._client) and not isinstance(error, CancelledError):
                raise
            raise _lost(error) from error

    def _results(self, futures: list[Any]) -> list[Any]:
        """Their results. With no worker left this waits for one, unless the run is stopped."""
        while not self._stopped():
            if not (waiting := [future for future in futures if not future.done()]):
                return self._client.gather(futures)
            with contextlib.suppress(TimeoutError):
                waiting[0].exception(timeout=_POLL)
        self._client.cancel(futures)
        raise InterruptedError("The run was stopped.")


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _perform(serialised: SerialisedKernel, task: Task) -> np.ndarray:
    return task(serialised.kernel)
