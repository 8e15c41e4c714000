"""Executables on disk, so that a model compiled once starts at once in the next kernel."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import platformdirs

MOST_BYTES = 256 * 2**20
_DIGEST_BYTES = 32
_JAX_CACHE_HIT = "/jax/compilation_cache/cache_hits"
_LOG_LEVEL = threading.Lock()
_ONLY_FATAL = 3
_this_thread = threading.local()


def load(key: str, devices: Sequence[Any]) -> jax.stages.Compiled | None:
    """The executable saved under `key`, or None if there is none that is whole."""
    # Whatever is wrong with an entry, compiling again puts it right.
    with contextlib.suppress(Exception):
        from jax.experimental import serialize_executable

        if path := _path(key, devices):
            stored = path.read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == _digest(path, payload):
                path.touch()
                _prepare_lapack(payload)
                code, arguments, results = pickle.loads(payload)
                with _xla_log_off():
                    return serialize_executable.deserialize_and_load(
                        code, arguments, results, devices[0].client, devices
                    )
    return None


def compile_and_save(
    key: str, devices: Sequence[Any], compile: Callable[[], jax.stages.Compiled]
) -> jax.stages.Compiled:
    """What `compile` gives, which replaces any entry under `key`."""
    _listen_to_jax()
    _this_thread.served_by_jax = False
    compiled = compile()
    # An executable out of JAX's own cache runs, but saved again it lacks its machine code.
    if _this_thread.served_by_jax:
        _discard(key, devices)
    else:
        _save(key, devices, compiled)
    return compiled


@functools.cache
def _listen_to_jax() -> None:
    def heard(event: str, **_: Any) -> None:
        if event == _JAX_CACHE_HIT:
            _this_thread.served_by_jax = True

    with contextlib.suppress(AttributeError):
        jax.monitoring.register_event_listener(heard)


def _discard(key: str, devices: Sequence[Any]) -> None:
    with contextlib.suppress(OSError):
        if path := _path(key, devices):
            path.unlink()


def _save(key: str, devices: Sequence[Any], compiled: jax.stages.Compiled) -> None:
    """Keep `compiled` if that can be done, and drop the entries that were used longest ago."""
    # A full disk, or a program that calls back into Python, only means compiling next time.
    with contextlib.suppress(Exception):
        from jax.experimental import serialize_executable

        if path := _path(key, devices):
            payload = pickle.dumps(serialize_executable.serialize(compiled))
            handle, partial = tempfile.mkstemp(".xla", dir=path.parent)
            with open(handle, "wb") as file:
                file.write(_digest(path, payload) + payload)
            os.replace(partial, path)
            _trim(path.parent)


def private_folder(name: str) -> Path | None:
    """A folder of the cache, or None if the cache is off or others can write there."""
    chosen = os.environ.get("JBAYES_CACHE_DIR") or platformdirs.user_cache_dir("jbayes")
    if chosen == "off":
        return None
    folder = Path(chosen).expanduser() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An entry is machine code, so nobody else may be able to put one here.
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return folder


def _path(key: str, devices: Sequence[Any]) -> Path | None:
    if not (folder := private_folder("executables")):
        return None
    hardware = [(d.id, d.device_kind, d.client.platform_version) for d in devices]
    name = hashlib.sha256(repr((key, hardware, _installation())).encode()).hexdigest()
    return folder / f"{name}.xla"


def _digest(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _trim(folder: Path) -> None:
    total = 0
    for path in sorted(folder.glob("*.xla"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


@functools.cache
def _installation() -> str:
    """All that shapes an executable besides its program: our code, JAX and the processor."""
    versions = jax.__version__, jaxlib.__version__, platform.python_version()
    digest = hashlib.sha256(repr((versions, os.environ.get("XLA_FLAGS"), processor())).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def processor() -> str:
    """The CPU's instruction set where the system tells, since machines may share a home folder."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return f"{platform.machine()} {platform.node()}"


@contextlib.contextmanager
def _xla_log_off() -> Iterator[None]:
    """From JAX 0.8.2 to 0.10.1, XLA takes LLVM's tuning hints for features that the CPU lacks, and
    logs errors about SIGILL for code that it made here. An entry's name covers the real features.
    """
    set_level = getattr(getattr(jaxlib, "utils", None), "absl_set_min_log_level", None)
    usual = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "")
    asked_for = jax.config.values.get("jax_logging_level") not in (None, "NOTSET")
    if set_level is None or asked_for or usual not in ("1", "2"):
        yield
        return
    with _LOG_LEVEL:
        set_level(_ONLY_FATAL)
        try:
            yield
        finally:
            set_level(int(usual))


def _prepare_lapack(payload: bytes) -> None:
    """JAX binds LAPACK while it lowers for a CPU. An executable that ran before would crash."""
    if b"lapack_" in payload:
        traced = jax.jit(jax.numpy.linalg.cholesky).trace(jax.ShapeDtypeStruct((2, 2), "float32"))
        traced.lower(lowering_platforms=("cpu",))
