"""Runs the chains' tasks on a Dask cluster.

A task carries all the state that it needs, so when a worker dies Dask runs it again elsewhere, with
the same draws. Workers need jbayes and JAX, but neither the model's text nor the notebook.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jbayes.errors import ModelError
from jbayes.inference.chains import Task
from jbayes.inference.kernel import Kernel, bind
from jbayes.inference.method import PACE, Job
from jbayes.target import Program

_POLL = 0.2


@dataclass
class Parcel:
    """A kernel in portable form, which each worker compiles for its own processor."""

    code: bytes
    constants: list[np.ndarray]
    native: bool

    @staticmethod
    def of(
        function: Callable[..., Any], programs: Sequence[Program], shapes: list[Any], native: bool
    ) -> Parcel:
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
        return Parcel(bytes(code), constants, native)

    def __reduce__(self) -> tuple[Any, ...]:
        """A parcel moves between workers without what it was compiled to."""
        return Parcel, (self.code, self.constants, self.native)

    @functools.cached_property
    def kernel(self) -> Kernel:
        run = jax.export.deserialize(bytearray(self.code)).call
        program = Program(hashlib.sha256(self.code).hexdigest(), run, self.constants)
        return Kernel(_call, program, native=self.native)


class Cluster:
    """Holds a parcel on the cluster for the length of a `with` block."""

    def __init__(self, job: Job, parcel: Parcel) -> None:
        self._client, self._stopped = job.options.executor, job.stopped
        # Scattered data dies with its worker; the scheduler can make a task's result again.
        self._parcel = self._client.submit(_call, Parcel, *parcel.__reduce__()[1], pure=False)
        began = 0.0
        for _ in range(2):
            began = time.perf_counter()
            self._gather([self._client.submit(bool, self._parcel, pure=False)])
        self.pace = float(np.clip(10 * (time.perf_counter() - began), 3 * PACE, 2))
        workers = len(self._client.nthreads())
        self.words = f"Dask cluster of {workers} worker{'s' * (workers != 1)}"

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self._parcel.release()

    def perform(self, tasks: list[Task]) -> list[np.ndarray]:
        submit = functools.partial(self._client.submit, _perform, self._parcel, pure=False)
        return self._gather([submit(task) for task in tasks])

    def _gather(self, futures: list[Any]) -> list[Any]:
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


def _perform(parcel: Parcel, task: Task) -> np.ndarray:
    return task(parcel.kernel)
