"""`jbayes.load`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jbayes.assessment import idata
from jbayes.assessment.diagnose import run_problems
from jbayes.assessment.summary import statistics
from jbayes.compiler import REWRITES, compile_model
from jbayes.errors import ModelError
from jbayes.fit import Fit, Names
from jbayes.language import build
from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.snapshot import Snapshot
from jbayes.storage import netcdf
from jbayes.storage.restoring import restore, snapshot_of
from jbayes.storage.results import Results
from jbayes.storage.scope import FileScope, Forbidden


def load(path: str | os.PathLike[str], scope: Mapping[str, Any] | None = None) -> Fit:
    """Open a fit that `fit.save` or `--cache` wrote. Nothing in the file is run as code.

    If the model calls notebook functions, pass them in `scope`, such as `scope=globals()`. Without
    them, or with functions that give another density, the fit has only its saved draws.

    From a namespace or a module, the file gets only pure array functions and those that you wrote.
    Any other must be passed by name, in a dict of your own: `scope={"lib.f": lib.f}`.
    """
    file = Path(path).expanduser()
    record, tree = netcdf.read(file)
    with netcdf.intact(file):
        options = Options(**record["options"])
        try:
            return _rebuilt(record, tree, options, scope or {})
        except Exception as error:  # Whatever has become of the model, its draws load.
            why = error if isinstance(error, ModelError) else ModelError(repr(error))
            return SavedDraws(record, tree.load(), options, why)


def _rebuilt(record: Any, tree: xr.DataTree, options: Options, scope: Mapping[str, Any]) -> Fit:
    notebook = FileScope(record["notebook"], record["functions"], scope)
    graph = build(record["source"], record["data"], notebook, prior=options.prior)
    without = [name for name in options.without if name in REWRITES]
    compiled = compile_model(graph, without, mode=options.traits.mode)
    state, kept = restore(record, tree, compiled)
    run = Run(compiled.target, options, state)
    run.stop()  # One that was saved before it began is stopped too.
    return Fit(Results(compiled, options.seed, kept), run, options, record["name"])


class SavedDraws(Fit):
    """A loaded fit whose model could not be rebuilt. It has only what was saved."""

    def __init__(self, record: Any, tree: xr.DataTree, options: Options, why: ModelError) -> None:
        self.name, self.options, self.source = record["name"], options, record["source"]
        self._snapshot = snapshot_of(record["run"]) if record["run"] else Snapshot("stopped")
        self._groups = {key: node.to_dataset() for key, node in tree.items() if key != "jbayes"}
        arrays = self._groups.get("posterior", {}).values()
        self._arrays = {array.attrs["variable"]: array for array in arrays}
        self._previous = self._request = None
        remedy = "Load it with the functions that it was fitted with: `scope=globals()`."
        if isinstance(why, Forbidden):
            remedy = why.remedy
        elif not record["functions"]:
            remedy = f"It was saved by jbayes {record['release']}."
        cause = f"This fit has only its saved draws. {why.cause}"
        self._refusal = ModelError(cause, remedy, why.span)

    def __getattr__(self, name: str) -> Any:
        if name in ("compiled", "graph", "run", "_results"):
            raise ModelError(*self._refusal.args)
        raise AttributeError(name)

    @property
    def snapshot(self) -> Snapshot:
        return self._snapshot

    def wait(self, timeout: float | None = None) -> Fit:
        return self

    @property
    def _widgets(self) -> Any:
        return self.graph

    def stop(self) -> Fit:
        return self

    def __getitem__(self, expression: str) -> xr.DataArray:
        if expression not in self._arrays:
            raise ModelError(*self._refusal.args)
        return self._arrays[expression].copy()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._arrays)

    @property
    def idata(self) -> Any:
        return idata.for_arviz(self._groups)

    def summary(self, var_names: Names = None, hdi_prob: float = 0.95) -> pd.DataFrame:
        names = [var_names] if isinstance(var_names, str) else var_names or self._arrays
        return pd.concat(self._rows(name, hdi_prob) for name in names or [""])

    def _rows(self, name: str, hdi_prob: float) -> pd.DataFrame:
        array = self[name]
        labels = [array[dim].to_index().astype(str) for dim in array.dims[2:]]
        subscripts = map(", ".join, itertools.product(*labels))
        table = statistics(
            array.values.reshape(*array.shape[:2], -1), self.options.method, hdi_prob
        )
        return table.set_axis([f"{name}[{each}]" if labels else name for each in subscripts])

    def diagnose_so_far(self) -> list[str]:
        table = self.summary() if self._arrays else None
        return [str(self._refusal), *run_problems(self.snapshot, self.options, table)]

    def _ipython_display_(self) -> None:
        print(f"{self!r}\n{self._refusal}")
