"""One tool on one model, in a process of its own. Prints a line of JSON for each stage.

The first line says that the imports are done. The second is the first fit, and the third is the
fit after a prior's constant has been raised by 1%, which leaves the posterior all but unchanged.
"""

import importlib
import json
import resource
import sys
import time

import models
import numpy as np
import xarray
from suite import MODELS, TOOLS

SHARES = np.array([0.1, 0.5, 0.9])
# A peer that samples for longer is not run again: its edit is taken to cost the sampling alone.
SLOW_SECONDS = 8


def peak_megabytes():
    """Of the largest process, which for CmdStan is the compiler."""
    who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return max(resource.getrusage(one).ru_maxrss for one in who) / unit


def judge(values, reference):
    """The draws' smallest ESS, and whether they agree with the reference; or else be it."""
    from arviz_stats.base import array_stats

    draws = np.concatenate([v.reshape(*v.shape[:2], -1) for v in values.values()], axis=2)
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, **axes, method="bulk")
    tail = array_stats.ess(draws, **axes, method="tail", prob=(0.05, 0.95))
    rhat, ess = float(array_stats.rhat(draws, **axes).max()), np.minimum(bulk, tail)
    found = {"bulk": bulk.min(), "tail": tail.min(), "rhat": rhat}
    if reference is None:
        quantiles = np.quantile(draws, SHARES, axis=(0, 1))
        return found | {"quantiles": quantiles.tolist(), "ess": ess.tolist()}
    # Shares below quantiles have a known error even where the posterior has heavy tails.
    below = np.array([(draws < row).mean((0, 1)) for row in reference["quantiles"]])
    error = np.sqrt(np.outer(SHARES * (1 - SHARES), 1 / ess + 1 / np.array(reference["ess"])))
    close = np.all(np.abs(below - SHARES[:, None]) <= 4 * error + 0.01)
    return found | {"agrees": bool(close and rhat <= 1.05)}


def main(model, tool, seed, draws, data, reference):
    module = importlib.import_module(TOOLS[tool].module)
    parameters, scale = MODELS[model].parameters.split(), MODELS[model].scale
    arrays = models.load(model, data)
    fit = module.fitter(model, arrays, parameters, seed, draws, **TOOLS[tool].settings)
    xarray.DataArray(np.zeros(1), {"i": [0]})  # The first one imports further libraries.
    versions = {name: sys.modules[name].__version__ for name in module.PACKAGES}
    print(json.dumps({"versions": versions}), flush=True)
    for stage, constant in [("first", scale), ("edit", scale * 1.01)]:
        started = time.perf_counter()
        values, divergences, sampling = fit(constant)
        seconds, megabytes = time.perf_counter() - started, peak_megabytes()
        found = {"seconds": seconds, "sampling": sampling, "divergences": int(divergences)}
        found |= {"megabytes": megabytes, **judge(values, reference)}
        print(json.dumps({stage: found}), flush=True)
        if tool == "reference" or (tool != "jbayes" and sampling > SLOW_SECONDS):
            break


if __name__ == "__main__":
    main(**json.load(sys.stdin))
