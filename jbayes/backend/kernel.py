"""Compiles a function of a model's programs once for each structure, whatever the constants."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes.backend import cache, native
from jbayes.backend.releases import enable_x64
from jbayes.backend.threads import one_blas_thread, own_settings
from jbayes.target import Program

_SLOTS = threading.Lock()
# A GPU would otherwise add a group's rows in any order, and a seed would not fix the draws.
_OPTIONS: dict[str, Any] = {
    "cpu": native.PLAIN_OPTIONS,
    "gpu": {"xla_gpu_exclude_nondeterministic_ops": True},
}


class _Executable(NamedTuple):
    compiled: jax.stages.Compiled
    calls_lapack: bool
    from_disk: bool

    @classmethod
    def of(cls, compiled: jax.stages.Compiled, from_disk: bool) -> _Executable:
        return cls(compiled, "lapack_" in (compiled.as_text() or ""), from_disk)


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
        self._shared: Any = _only_on(self._devices[0])
        self._split: Any = self._shared
        if len(self._devices) > 1:
            mesh = jax.sharding.Mesh(np.array(self._devices), ("device",))
            self._shared = jax.NamedSharding(mesh, jax.P())
            self._split = jax.NamedSharding(mesh, jax.P("device"))
        with own_settings():
            self._constants = jax.device_put([p.constants for p in programs], self._shared)
        keys = [program.key for program in programs]
        name = function.__module__, function.__qualname__
        self._key = repr((name, keys, native, sorted(static.items()), _signature(self._constants)))
        self._executables: dict[Any, _Executable] = {}

    def __call__(self, *arguments: Any) -> Any:
        with enable_x64(True):
            executable = self._executable(arguments)
            try:
                return self._run(executable, arguments)
            except jax.errors.JaxRuntimeError:
                if not executable.from_disk:
                    raise
            return self._run(self._executable(arguments, broken=executable), arguments)

    def _run(self, executable: _Executable, arguments: Any) -> Any:
        with one_blas_thread() if executable.calls_lapack else contextlib.nullcontext():
            return jax.tree.map(np.asarray, executable.compiled(self._constants, *arguments)[0])

    def _executable(self, arguments: Any, broken: _Executable | None = None) -> _Executable:
        """The one for arguments like these: from memory, from disk, or made now.

        An entry on disk may load and yet fail to run. Given as `broken`, it is compiled again.
        """
        signature = _signature(arguments)
        if broken or signature not in self._executables:
            key = f"{self._key} {signature}"
            with _SLOTS:
                lock, slot = _slot(key, self._devices)
            with lock, own_settings():
                if not slot and not broken and (loaded := cache.load(key, self._devices)):
                    slot.append(_Executable.of(loaded, from_disk=True))
                if not slot or (broken and slot[0].from_disk):
                    slot[:] = [_Executable.of(self._build(key, arguments), from_disk=False)]
                self._executables[signature] = slot[0]
        return self._executables[signature]

    def _build(self, key: str, arguments: Any) -> jax.stages.Compiled:
        return cache.compile_and_save(key, self._devices, lambda: self._compile(arguments))

    def _compile(self, arguments: Any) -> jax.stages.Compiled:
        bound = bind(self._function, self._runs, self._static)
        platform = self._devices[0].platform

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

        if platform == "cpu" and self._native and (whole := native.attempt(bound, lower)):
            return whole
        plain = lower(lambda *every: (bound(*every),))
        options = _OPTIONS.get(platform, {})
        try:
            return plain.compile(options)
        except Exception:
            known = {k: v for k, v in options.items() if _accepts(self._devices[0], k, v)}
            if known == options:
                raise
        return plain.compile(known)


def _only_on(device: Any) -> jax.sharding.Sharding:
    """The sharding of one device. Its constructor's name depends on the release of JAX."""
    with own_settings():
        return jax.device_put(np.float32(0), device).sharding


def _accepts(device: Any, option: str, value: Any) -> bool:
    """Whether this release of XLA has the option. Every release renames or drops some."""
    sharding = _only_on(device)
    try:
        jax.jit(jax.lax.neg, in_shardings=sharding).lower(np.float32(0)).compile({option: value})
    except Exception:
        return False
    return True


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
