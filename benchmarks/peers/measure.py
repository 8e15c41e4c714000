"""One tool on one model, in a process of its own. Prints lines of JSON as it goes.

The stages are the first fit, and the fit after a prior's constant has been raised by 1%, which
leaves the posterior all but unchanged.
"""

import importlib
import json
import os
import resource
import sys
import time

import models
import numpy as np
import xarray
from report import MASSES, megabytes
from suite import MODELS, TOOLS, VARIANTS

# A peer that samples for longer is not run again: its edit is taken to cost the sampling alone.
SLOW_SECONDS = 8


def judge(values):
    """The worst R-hat, and each entry's ESS and quantiles."""
    from arviz_stats.base import array_stats

    draws = np.concatenate([v.reshape(*v.shape[:2], -1) for v in values.values()], axis=2)
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, **axes, method="bulk")
    tail = array_stats.ess(draws, **axes, method="tail", prob=(0.05, 0.95))
    # A chain that never moved gives NaN.
    return {
        "rhat": float(np.nan_to_num(array_stats.rhat(draws, **axes), nan=np.inf).max()),
        "ess": float(np.nan_to_num(bulk, nan=1).min()),
        "each_ess": np.nan_to_num(np.minimum(bulk, tail), nan=1).round(1).tolist(),
        "quantiles": np.quantile(draws, MASSES, axis=(0, 1)).T.tolist(),
    }


def main(model, tool, variant, seed, draws, data):
    # Whatever a tool prints goes to standard error.
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    module = importlib.import_module(TOOLS[tool].module)
    parameters, scale = MODELS[model].parameters.split(), MODELS[model].scale
    arrays = models.load(model, data)
    fit = module.fitter(model, arrays, parameters, seed, draws, **VARIANTS.get(variant, {}))
    xarray.DataArray(np.zeros(1), {"i": [0]})  # The first one imports further libraries.
    versions = {name: sys.modules[name].__version__ for name in module.PACKAGES}
    print(json.dumps({"versions": versions}), file=results)
    for stage, change in [("first", 1.0), ("edit", 1.01)]:
        print(json.dumps({"fitting": True}), file=results)
        started = time.perf_counter()
        values, divergences, sampling = fit(change * (scale or 1))
        seconds = time.perf_counter() - started
        print(json.dumps({"fitting": False}), file=results)
        # Of the largest process, which for CmdStan is the compiler.
        usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        found = {"seconds": seconds, "sampling": sampling, "divergences": int(divergences)}
        found |= {"megabytes": max(map(megabytes, usage)), **judge(values)}
        print(json.dumps({stage: found}), file=results)
        if scale is None or (tool != "jbayes" and sampling > SLOW_SECONDS):
            break


if __name__ == "__main__":
    main(**json.load(sys.stdin))
