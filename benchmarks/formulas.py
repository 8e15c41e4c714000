"""How long a wide formula takes, from its text to the summary. Run `python benchmarks/formulas.py`.

Each case runs in a new process, with the libraries imported and an empty compile cache.
"""

import contextlib
import importlib
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd

ROWS, TERMS = 10_000, 100
CASES = [(family, kind) for family in ("normal", "bernoulli") for kind in ("numbers", "mixed")]


def table(family, kind):
    """Correlated predictors. Mixed ones have any unit and origin, and a fifth are labels."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, TERMS)) + 0.5 * rng.normal(size=(ROWS, 1))
    data = pd.DataFrame(x).add_prefix("x")
    if kind == "mixed":
        data = (data + rng.uniform(-10, 10, TERMS)) * 10 ** rng.uniform(-2, 3, TERMS)
        for place in range(0, TERMS, 5):
            x[:, place] = np.digitize(x[:, place], [-0.5, 0.5]) - 1
            data[f"x{place}"] = np.array(["low", "middle", "high"])[x[:, place].astype(int) + 1]
    eta = x @ rng.normal(0, 0.15, TERMS)
    return data.assign(y=rng.normal(eta) if family == "normal" else rng.logistic(eta) > 0)


def measure(family, kind):
    import jbayes
    from jbayes.runtime.preload import MODULES

    for name in MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    data = table(family, kind)
    wall, cpu = time.perf_counter(), time.process_time()
    text = jbayes.formula("y ~ " + " + ".join(data.columns[:-1]), data, family)
    written = time.perf_counter() - wall
    fit = jbayes.fit(text, data, seed=1, quiet=True)
    ess = fit.summary().ess_bulk.min()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"| {family} | {kind} | {written:.2f} | {wall:.2f} | {cpu:.2f} | {ess:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        print("| Family | Predictors | Writing, s | In all, s | CPU, s | Least ESS |")
        print("|---" * 6 + "|", flush=True)
        for case in CASES:
            environment = os.environ | {"JBAYES_CACHE_DIR": "off"}
            subprocess.run([sys.executable, __file__, *case], env=environment, check=True)
