"""Imports the heavy libraries between cells, while the user types.

Two threads that import one package can each see the other's half-built modules. So the loader
works only while no cell runs, and a cell starts once the current import is complete.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections import deque
from collections.abc import Iterable

_FOR_SAMPLING = (
    "scipy.special",
    "jax",
    "jbayes.runtime.run",
    "jbayes.compiler.tracing",
    "jax.scipy.special",
    "numpy.fft",
)
_OPTIONAL = (
    "jax.experimental.serialize_executable",
    "jax.experimental.xla_metadata",
    # JAX itself imports these at its first compile.
    "jax.experimental.multihost_utils",
    "jaxlib.mlir.dialects.builtin",
    "jaxlib.mlir.dialects.mhlo",
)
"""They only save time, so a release of JAX that has moved them fits all the same."""
FOR_DRAWING = "jbayes.widgets.render.figure"
MODULES = (
    "pandas",
    "jbayes.compiler",
    *_FOR_SAMPLING,
    *_OPTIONAL,
    "jbayes.inference.mcmc",
    "jbayes.compiler.metropolis",
    "jbayes.storage.results",
    "jbayes.notebook.identity",
    "jbayes.interface.initial_values",
    "jbayes.interface.size",
    "jbayes.assessment.diagnose",
    "jbayes.widgets.dashboard",
    "jbayes.formulas.writing",
    "bokeh.util.paths",
    "xarray",
    "dask.array",  # If it is installed, the first DataArray imports it.
    # For the static result. In steps, so that a cell never waits long for one.
    "matplotlib",
    "matplotlib.axes",
    FOR_DRAWING,
)
# Under "Run All" the next cell arrives within this time, and so waits for nothing.
_GRACE_SECONDS = 0.05
_urgent: list[str] = []


def before_next_cell(name: str) -> None:
    """Have a module that a thread will soon need imported once this cell has returned."""
    if name not in sys.modules:
        _urgent.append(name)


def for_run(method: str) -> None:
    """Import now what a run's thread would otherwise import beside the user's own code."""
    from jbayes.inference import named

    for name in _FOR_SAMPLING:
        importlib.import_module(name)
    named(method)
    for name in _OPTIONAL:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


class Preloader:
    """Call `pause` before each cell and `resume` after it. Cells may nest."""

    def __init__(self, modules: Iterable[str] = MODULES) -> None:
        self.pending = deque(modules)
        self._depth = 0
        self._halt = threading.Event()
        self._thread: threading.Thread | None = None

    def pause(self, *_: object) -> None:
        self._depth += 1
        self._halt.set()
        if self._thread:
            self._thread.join()

    def resume(self, *_: object) -> None:
        self._depth = max(0, self._depth - 1)
        if self.pending and not self._depth and not (self._thread and self._thread.is_alive()):
            self._halt.clear()
            self._thread = threading.Thread(target=self._load, name="jbayes preload")
            self._thread.start()

    def _load(self) -> None:
        while _urgent:
            _try_import(_urgent.pop())
        self._halt.wait(_GRACE_SECONDS)
        while self.pending and not self._halt.is_set() and threading.main_thread().is_alive():
            _try_import(self.pending[0])
            self.pending.popleft()


def _try_import(name: str) -> None:
    # The import is repeated where the module is needed, and a failure is shown there.
    with contextlib.suppress(Exception):
        importlib.import_module(name)
