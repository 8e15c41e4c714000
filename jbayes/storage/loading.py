"""Rebuilds the model and the run of a saved fit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import xarray as xr

from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.storage.restoring import restore, switched_off
from jbayes.storage.results import Results
from jbayes.storage.saving import BUILT_INS
from jbayes.storage.scope import FileScope


def rebuild(
    record: Mapping[str, Any], tree: xr.DataTree, options: Options, scope: Mapping[str, Any]
) -> tuple[Results, Run]:
    """The results and the stopped or finished run of a file that `netcdf.read` has read."""
    notebook = FileScope(record["notebook"], record["functions"], scope)
    source = record["source"]
    for name in record["functions"].keys() & BUILT_INS - {*record.get("passed", ())}:
        # The name has become a built-in's since the file was saved.
        source = re.sub(rf"(?<![\w.]){name}(?=\s*\()", notebook.rename(name), source)
    graph = build(source, record["data"], notebook, options.prior, lengths=record.get("lengths"))
    compiled = compile_model(graph, switched_off(record), mode=options.traits.mode)
    state, kept = restore(record, tree, compiled)
    run = Run(compiled.target, options, state)
    run.stop()  # One that was saved before it began is stopped too.
    return Results(compiled, options.seed, kept), run
