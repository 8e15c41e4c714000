"""`--cache`: a run that is saved as it goes, and picked up again by the same cell."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from jbayes.compiler import Compiled, compile_model
from jbayes.errors import ModelError, listing
from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.snapshot import Snapshot
from jbayes.storage import netcdf
from jbayes.storage.differences import differences
from jbayes.storage.restoring import restore, switched_off
from jbayes.storage.results import Results, with_lengths
from jbayes.storage.saving import save

LEAST_SECONDS = 1.0
"""Between two writes."""
SHARE = 0.03
"""The most of a run's time that writing takes."""

_CLAIMS: dict[Path, object] = {}
"""For each file, a token of the run that last asked for it, even if that run was refused."""


class Cache:
    """A run and its file. `options.seed` is used only if the file does not have its own."""

    def __init__(self, compiled: Compiled, options: Options, seed_given: bool, name: str) -> None:
        assert options.cache is not None
        self.path, self.options = Path(options.cache), options
        self.error: ModelError | None = None
        """Why the latest write failed, if it did."""
        self._name, self._lock = name, threading.RLock()
        self._file, self._token = self.path.resolve(), object()
        self._due, self._stamp, state, kept = 0.0, _stamp(self.path), None, None
        if not os.access(self.path.parent, os.W_OK) or not self.path.parent.is_dir():
            raise ModelError(
                f"The cache `{self.path}` cannot be written: its folder is missing or read-only.",
                "Create the folder, or choose another path.",
            )
        self._claim()
        if self._stamp:
            record, tree = netcdf.read(self.path)
            with netcdf.intact(self.path):
                if not seed_given:
                    self.options = replace(options, seed=record["options"]["seed"])
                lengths, without = record.get("lengths"), switched_off(record)
                if lengths or {*without} != {*compiled.without}:
                    graph = with_lengths(compiled.graph, lengths) if lengths else compiled.graph
                    compiled = compile_model(graph, without, options.traits.mode)
                self._require_same(record, compiled)
                state, kept = restore(record, tree, compiled)
        xr.DataArray(0)  # The first one imports more, which must not fall to the run's thread.
        netcdf.remove_partial_files(self.path)
        self.results = Results(compiled, self.options.seed, kept)
        self.run = Run(compiled.target, self.options, state)
        self._written: Snapshot = self.run.snapshot
        self.run.subscribe(self._on_snapshot)

    def renew(self) -> None:
        """The run has been asked for again, so write its file if that has been deleted."""
        self._claim()
        if self._deleted():
            self.write()

    def write(self) -> None:
        """Bring the file up to date. A failure is reported, and never reaches the run."""
        with self._lock:
            snapshot, state, began = self.run.snapshot, self.run.state, time.monotonic()
            deleted = self._deleted()
            # The user may have deleted the file to make room for another run.
            if deleted and _CLAIMS[self._file] is not self._token:
                if snapshot is not self._written:
                    cause = f"The cache `{self.path}` was deleted, and another run asked for it."
                    self.error = ModelError(cause, f"Keep this one with `{self._name}.save(path)`.")
                return
            retry = began >= self._due if self.error else deleted and self.path.parent.is_dir()
            if state is None or (snapshot is self._written and not retry):
                return
            warned = self.error is not None
            try:
                if not self._overtaken(snapshot):
                    brief = snapshot.status != "done"
                    save(self.path, self.results, state, self.options, self._name, brief)
                    self._stamp = _stamp(self.path)
                self.error = None
            except Exception as error:
                why = error if isinstance(error, ModelError) else ModelError(repr(error))
                self.error = ModelError(f"The cache is not up to date. {why.cause}", why.remedy)
            self._written, ended = snapshot, time.monotonic()
            self._due = ended + max(LEAST_SECONDS, (ended - began) / SHARE)
            if self.error and not warned:
                warnings.warn(str(self.error), stacklevel=1)

    def _claim(self) -> None:
        _CLAIMS[self._file] = self._token

    def _deleted(self) -> bool:
        return self._stamp is not None and _stamp(self.path) is None

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.status in ("queued", "compiling"):  # It was started, resumed or extended.
            self._claim()
        due = snapshot.status == "running" and time.monotonic() >= self._due
        if due or not snapshot.active:
            self.write()

    def _overtaken(self, snapshot: Snapshot) -> bool:
        """Whether someone else has since put more of this run in the file."""
        if _stamp(self.path) in (None, self._stamp):
            return False
        record, _ = netcdf.read(self.path)
        self._require_same(record, self.results.compiled)
        theirs = record["run"]["draws"]["x"].shape[1] if record["run"] else 0
        return theirs > (snapshot.draws.x.shape[1] if snapshot.draws else 0)

    def _require_same(self, record: Mapping[str, Any], compiled: Compiled) -> None:
        if changed := differences(record, compiled, self.options):
            raise ModelError(
                f"`{self.path}` holds another run, which differs in {listing(changed)}.",
                "It has been left as it is, and `jbayes.load` opens it. Give this run another"
                " path, or delete the file if you no longer need it.",
            )


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        about = path.stat()
    except OSError:
        return None
    return about.st_ino, about.st_mtime_ns, about.st_size
