"""Compiles a function of a model's programs once for each structure, whatever the constants."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes.inference import cache, native
from jbayes.target import Program
from jbayes.threads import one_blas_thread

_SLOTS = threading.Lock()
# A GPU would otherwise add a group's rows in any order, and a seed would not fix the draws.
_OPTIONS: dict[str, Any] = {
    "cpu": native.PLAIN_OPTIONS,
    "gpu": {"xla_gpu_exclude_nondeterministic_ops": True},
}


class _Executable(NamedTuple):
    compiled: jax.stages.Compiled
    calls_lapack: bool


class Kernel:
    """`function(*programs, *arguments, **static)`, compiled when first called.

    Each program arrives bound to its constants. Arguments and results are trees of NumPy arrays:

        def climb(density, x, z, centring, *, steps): ...
        kernel = Kernel(climb, target.density(), steps=10)
        x = kernel(x, z, centring)

    `function` is defined at the top of a module and closes over nothing; `static` values have a
    `repr` that tells them apart. `device` is a JAX device, the CPU when left out, or a tuple of
    devices that share out the first axis of every argument and result. `native` suits a long loop
    of small operations on the CPU (see `native.py`).
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *programs: Program,
        device: Any = None,
        native: bool = False,
        **static: Any,
    ) -> None:
        self._function, self._static, self._native = function, static, native
        self._runs = [program.run for program in programs]
        self._devices = device if isinstance(device, tuple) else (device or jax.devices("cpu")[0],)
        self._shared: Any = jax.sharding.make_single_device_sharding(self._devices[0])
        self._split: Any = self._shared
        if len(self._devices) > 1:
            mesh = jax.sharding.Mesh(np.array(self._devices), ("device",))
            self._shared = jax.NamedSharding(mesh, jax.P())
            self._split = jax.NamedSharding(mesh, jax.P("device"))
        with jax.enable_x64(True):
            self._constants = jax.device_put([p.constants for p in programs], self._shared)
        keys = [program.key for program in programs]
        name = function.__module__, function.__qualname__
        self._key = repr((name, keys, native, sorted(static.items()), _signature(self._constants)))
        self._executables: dict[Any, _Executable] = {}

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            executable = self._executable(arguments)
            with one_blas_thread() if executable.calls_lapack else contextlib.nullcontext():
                results = executable.compiled(self._constants, *arguments)[0]
                return jax.tree.map(np.asarray, results)

    def _executable(self, arguments: Any) -> _Executable:
        """The one for arguments like these: from memory, from disk, or made now."""
        signature = _signature(arguments)
        if signature not in self._executables:
            key = f"{self._key} {signature}"
            with _SLOTS:
                lock, slot = _slot(key, self._devices)
            with lock:
                if not slot:
                    compiled = cache.load(key, self._devices) or self._build(key, arguments)
                    slot.append(_Executable(compiled, "lapack_" in (compiled.as_text() or "")))
            self._executables[signature] = slot[0]
        return self._executables[signature]

    def _build(self, key: str, arguments: Any) -> jax.stages.Compiled:
        bound = bind(self._function, self._runs, self._static)
        compiled, platform = None, self._devices[0].platform

        def lower(function: Callable[..., Any]) -> jax.stages.Lowered:
            layout = (self._shared, *[self._split] * len(arguments))
            if len(self._devices) > 1:
                specs = tuple(sharding.spec for sharding in layout)
                function = jax.shard_map(
                    function,
                    mesh=self._split.mesh,
                    in_specs=specs,
                    out_specs=self._split.spec,
                    check_vma=False,
                )
            jitted = jax.jit(function, in_shardings=layout, out_shardings=self._split)
            return jitted.lower(self._constants, *arguments)

        with jax.enable_x64(True):
            if (
                platform == "cpu"
                and self._native
                and native.possible(lowered := lower(native.whole(bound)))
            ):
                # A release of XLA that refuses still gives the same function the plain way.
                with contextlib.suppress(jax.errors.JaxRuntimeError):
                    compiled = lowered.compile(native.OPTIONS)
            options = _OPTIONS.get(platform, {})
            compiled = compiled or lower(lambda *every: (bound(*every),)).compile(options)
        cache.save(key, self._devices, compiled)
        return compiled


def bind(
    function: Callable[..., Any], runs: list[Callable[..., Any]], static: dict[str, Any]
) -> Callable[..., Any]:
    """`function` as a function of its programs' constants and then its arguments."""

    def bound(constants: Any, *arguments: Any) -> Any:
        return function(*map(functools.partial, runs, constants), *arguments, **static)

    return bound


@functools.lru_cache(maxsize=48)
def _slot(key: str, devices: Any) -> tuple[threading.Lock, list[_Executable]]:
    """Where the executable for `key` is held, for as long as it is among the latest used."""
    return threading.Lock(), []


def _signature(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(a), getattr(a, "dtype", type(a))) for a in leaves)
