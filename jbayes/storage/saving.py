"""What a saved fit holds."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jbayes.assessment import idata
from jbayes.compiler import REWRITES
from jbayes.data import Column
from jbayes.data.frozen import digest
from jbayes.graph import Graph, Random
from jbayes.graph.evaluate import Evaluator
from jbayes.inference import saved
from jbayes.language.shorthands import SHORTHANDS
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import evenly_spaced, stored
from jbayes.storage import netcdf
from jbayes.storage.codec import pool
from jbayes.storage.results import Results
from jbayes.version import __version__

BUILT_INS = {*FUNCTIONS, *DISTRIBUTIONS, *SHORTHANDS}
_WITNESSES = 4
"""The draws at which the density is saved. Each holds every unknown, so they are few."""
_FIRST_YEAR, _LAST_YEAR, _MOST_YEARS = 1678, 2261, 290
"""xarray writes and reads dates as nanoseconds from the first, which must fit in 64 bits."""


def save(
    path: str | os.PathLike[str],
    results: Results,
    state: Mapping[str, Any] | None,
    options: Options,
    name: str,
    brief: bool = False,
) -> None:
    """Write a model and its run's state. `docs/saving.md` describes the file.

    A `brief` one names only the draws that the sampler holds, from which the others follow.
    """
    compiled = results.compiled
    record = describe(compiled.graph, options) | {
        "release": __version__,
        "name": name,
        "passed": sorted(BUILT_INS & compiled.graph.notebook.keys()),
        "lengths": compiled.graph.lengths,
        "without": list(compiled.without),
        "rewrites": list(REWRITES),
        "sampler": saved.STATE_VERSION,
        "sizes": [compiled.size, compiled.discrete_size],
        "state": state,
        "run": None,
    }
    groups = {}
    snapshot = saved.restore(state)[0].snapshot if state else None
    if snapshot and snapshot.draws:
        names = sorted(stored(compiled)) if brief else None
        groups = idata.groups(results(snapshot.draws), options.method, names)
        few = Posterior(compiled, evenly_spaced(snapshot.draws, _WITNESSES)[1], 0)
        witnesses = {r.name: few.values(r)[0] for r in compiled.graph.randoms if not r.known.all()}
        # `state` is for this sampler alone. These refer to its arrays in a layout that stays.
        record["run"] = {
            **{key: getattr(snapshot, key) for key in ("status", "device", "seconds", "objective")},
            "figures": snapshot.figures,
            "draws": vars(snapshot.draws),
            "witnesses": witnesses,
            "terms": terms(compiled.graph, witnesses),
        }
    netcdf.write(Path(path).expanduser(), {k: _storable(g) for k, g in groups.items()}, record)


def describe(graph: Graph, options: Options) -> dict[str, Any]:
    """All that decides a run's draws. Of a function there is only a hash, never the code."""
    values = {name: value for name, value in graph.notebook.items() if isinstance(value, Column)}
    return {
        "source": graph.source,
        "data": graph.columns,
        "notebook": values,
        "functions": {k: digest(f) for k, f in graph.notebook.items() if k not in values},
        # A function's hash is of its bytecode, so another Python or release gives another.
        "hashed_by": f"jbayes {__version__}, {sys.implementation.cache_tag}",
        "options": options.decisive(),
    }


def terms(graph: Graph, witnesses: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checksum of each line at the `witnesses`, a few saved draws, to verify a rebuilt model.

    It is a weighted sum of a `~` line's log densities, or of any other line's values.
    """

    def given(random: Random) -> Any:
        return witnesses[random.name] if random.name in witnesses else np.asarray(random.data)[None]

    value = Evaluator(1, given)
    lines = {name: variable.node for name, variable in graph.variables.items()}
    lines |= {f"target += #{number}": node for number, node in enumerate(graph.potentials, 1)}
    found = {}
    with np.errstate(all="ignore"):
        for name, node in lines.items():
            each = value.full(node)
            if isinstance(node, Random):
                each = value.distribution(node).logpdf(each)
            each = np.nan_to_num(each.reshape(len(each), -1), posinf=0, neginf=0)
            # Unequal weights notice entries that changed places; the sizes set the tolerance.
            weights = 2 + np.cos(np.arange(each.shape[1]))
            found[name] = np.stack([each @ weights, abs(each).sum(1)])
    return found


def _storable(group: xr.Dataset) -> xr.Dataset:
    """The group with text for every label that NetCDF has no type for."""

    def plain(array: xr.Variable) -> Any:
        if _has_netcdf_type(array):
            return array
        values = np.asarray(array.to_index() if array.ndim == 1 else array, dtype=object)
        labels, codes = pool(values)
        text = np.array([*map(_text, labels)], dtype=object)
        return array.dims, text[codes.ravel()].reshape(values.shape), array.attrs

    coords = {name: plain(array.variable) for name, array in group.coords.items()}
    return xr.Dataset({k: plain(v.variable) for k, v in group.items()}, coords, group.attrs)


def _has_netcdf_type(array: xr.Variable) -> bool:
    if not isinstance(array.dtype, np.dtype):
        return False
    if array.dtype.kind != "M":
        return array.dtype.kind in "biuf"
    years = pd.DatetimeIndex(array.values.ravel()).year
    first, last = years.min(), years.max()
    return first >= _FIRST_YEAR and last <= _LAST_YEAR and last - first <= _MOST_YEARS


def _text(label: Any) -> str:
    if not isinstance(label, str) and pd.api.types.is_scalar(label) and pd.isna(label):
        return ""
    return str(label).replace("\0", "").encode(errors="backslashreplace").decode()
