"""How the waits grow with the rows and the parameters. Prints a Markdown table.

python benchmarks/scale.py [SECONDS for one step, default 60]

Each size gets a fresh process and a cold compile cache. Imports are not timed.
"""

import importlib
import multiprocessing
import os
import resource
import sys
import time

import numpy as np

import jbayes
from jbayes.runtime.preload import MODULES

SIZES = [(100, 10), (10_000, 10), (1_000_000, 10), (10_000, 5_000), (1_000_000, 5_000)]
STEPS = ["Checking", "First result", "Summary", "Diagnose", "Predict 100 rows", "LOO"]
LAZY = ["arviz_stats.base", "jbayes.assessment.criteria", "jbayes.prediction"]

GROUPED = """
mu       ~ Normal(0, 10)
tau      ~ HalfNormal(1)
a[group] ~ Normal(mu, tau)
b        ~ Normal(0, 10)
sigma    ~ HalfNormal(1)
y ~ Normal(a[group] + b * x, sigma)
"""
LINEAR = """
a     ~ Normal(0, 10)
b     ~ Normal(0, 10)
sigma ~ HalfNormal(1)
mu = a + b * x
y ~ Normal(mu, sigma)
"""


def simulated(rows, groups):
    rng = np.random.default_rng(1)
    group, x = np.arange(rows) % groups, rng.normal(size=rows)
    return {"group": group, "x": x, "y": rng.normal(rng.normal(size=groups)[group] + 2 * x)}


def steps(source, data):
    """Pauses after each step."""
    fit = jbayes.fit(source, data, seed=1, quiet=True)
    yield
    yield fit["b"]
    yield fit.summary()
    yield fit.diagnose()
    yield fit.predict({name: data[name][:100] for name in ("group", "x")})
    yield fit.loo()


def work(source, rows, groups, pipe):
    for module in (*MODULES, *LAZY):
        importlib.import_module(module)
    sys.modules["jax"].devices()
    sys.modules["xarray"].DataArray(np.zeros(1))  # The first one imports further libraries.
    data = simulated(rows, groups)
    pipe.send("ready")
    started = time.perf_counter()
    for _ in steps(source, data):
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        gigabytes = peak / (2**30 if sys.platform == "darwin" else 2**20)
        pipe.send(f"{seconds:.2f} s, {gigabytes:.1f} GB")
        started = time.perf_counter()


def measure(source, rows, groups, limit):
    """A cell for each step, up to the first that passes the limit."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=work, args=(source, rows, groups, theirs))
    worker.start()
    theirs.close()
    try:
        ours.recv()
        cells = []
        while len(cells) < len(STEPS) and ours.poll(limit):
            cells.append(ours.recv())
    finally:
        worker.kill()
    return [*cells, f"over {limit:.0f} s", *"–" * len(STEPS)][: len(STEPS)]


def cost_of_gaps():
    """Median seconds for a compiled fit of 1,000 outcomes, alone and with 10,000 missing ones."""
    padded = simulated(11_000, 80)
    padded["y"][1000:] = np.nan
    tables = {name: column[:1000] for name, column in padded.items()}, padded

    def seconds(data, seed):
        started = time.perf_counter()
        jbayes.fit(GROUPED, data, seed=seed, quiet=True)["b"]
        return time.perf_counter() - started

    return np.median([[seconds(data, seed) for data in tables] for seed in range(9)], axis=0)


def main(limit=60):
    os.environ["JBAYES_CACHE_DIR"] = "off"
    cases = [("Varying intercepts", GROUPED, rows, size - 4, size) for rows, size in SIZES]
    cases.append(("Linear, with `mu` for each row", LINEAR, 1_000_000, 1, 3))
    print(f"| Model | Rows | Parameters | {' | '.join(STEPS)} |\n{'| --- ' * (len(STEPS) + 3)}|")
    for title, source, rows, groups, parameters in cases:
        cells = measure(source, rows, groups, float(limit))
        print(f"| {title} | {rows:,} | {parameters:,} | {' | '.join(cells)} |", flush=True)
    plain, gappy = cost_of_gaps()
    print(
        f"\n10,000 missing outcomes take a fit of 1,000 rows from {plain:.3f} s to {gappy:.3f} s."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
