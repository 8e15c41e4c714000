"""Series, hidden states, smooths and maps: `python benchmarks/dependence.py [MODEL ...]`.

Each model runs at its size and at ten times that, in a fresh process with an empty compile cache.
"""

import importlib
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from scipy import signal

import jbayes
from jbayes.runtime.preload import MODULES

HORIZON = 5
"""A forecast is this many times shorter than its series."""


def arma(rng, size):
    source = """c ~ Normal(0, 1); phi ~ Uniform(-1, 1); theta ~ Uniform(-1, 1); s ~ HalfNormal(1)
    expected = c + phi * lag(y, init=c) + theta * lag(y - expected, init=0)
    y ~ Normal(expected, s)"""
    return source, {"y": signal.lfilter([1, 0.4], [1, -0.6], rng.normal(size=size))}


def garch(rng, size):
    source = """m ~ Normal(0, 1); w ~ HalfNormal(1); a ~ Uniform(0, 1); b ~ Uniform(0, 1 - a)
    v = w + a * lag((y - m)^2, init=1) + b * lag(v, init=1)
    y ~ Normal(m, sqrt(v))"""
    v, y = 1.0, []
    for shock in rng.normal(size=size):
        y.append(v**0.5 * shock)
        v = 0.1 + 0.15 * y[-1] ** 2 + 0.75 * v
    return source, {"y": y}


def ar2(rng, size):
    source = "p[2] ~ Normal(0, 0.3); s ~ HalfNormal(1); m ~ Normal(0, 1); y ~ AR(p, s, m)"
    return source, {"y": signal.lfilter([1], [1, -0.5, -0.2], rng.normal(size=size))}


def hmm(rng, size):
    source = """P[2, 2] ~ Dirichlet(1); mu[2] ~ Ordered(Normal(0, 3)); sigma ~ HalfNormal(2)
    z[len(y)] ~ Markov(P); y ~ Normal(mu[z], sigma)"""
    return source, {"y": rng.normal(2.0 * (np.cumsum(rng.random(size) < 0.07) % 2))}


def spline(rng, size, line="f ~ Spline(x, s)"):
    source = f"""a ~ Normal(0, 2); s ~ HalfNormal(1); sigma ~ HalfNormal(1); {line}
    y ~ Normal(a + f, sigma)"""
    x = rng.uniform(0, 10, size)
    return source, {"x": x, "y": rng.normal(1 + np.sin(x), 0.5)}


def gp(rng, size):
    return spline(rng, size, "length ~ LogNormal(0.5, 0.5); f ~ GP(x, length, s)")


def icar(rng, size):
    source = """a ~ Normal(0, 3); s ~ HalfNormal(1); phi[area] ~ ICAR(pairs, s)
    k ~ Poisson(exp(a + phi[area]))"""
    grid = np.arange(round(size**0.5) ** 2).reshape(round(size**0.5), -1)
    pairs = [np.column_stack([each[:-1].flat, each[1:].flat]) for each in (grid, grid.T)]
    field = rng.normal(size=grid.shape).cumsum(0).cumsum(1).ravel()
    counts = rng.poisson(10 * np.exp(0.5 * (field - field.mean()) / field.std()))
    return source, {"area": grid.ravel(), "k": counts, "pairs": np.vstack(pairs)}


SERIES = {arma: 5000, garch: 5000, ar2: 5000, hmm: 10_000}
SIZES = SERIES | {spline: 100_000, gp: 100_000, icar: 400}
MODELS = {make.__name__: make for make in SIZES}


def measured(work):
    """The result, and its seconds with the peak memory so far."""
    began = time.perf_counter()
    result, seconds = work(), time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result, f"{seconds:.1f} s, {peak:.1f} GB"


def row(name, size):
    for module in MODULES:
        importlib.import_module(module)
    source, data = MODELS[name](np.random.default_rng(0), size)
    fit, fitting = measured(lambda: jbayes.fit(source, data, seed=1, quiet=True).wait())
    ahead, forecast = pd.DataFrame(index=range(size, size + size // HORIZON)), "–"
    if MODELS[name] in SERIES:
        forecast = measured(lambda: fit.predict(ahead, var_names="y", draws=4000))[1]
    sampled = [each for each, how in fit.compiled.treatment.items() if how == "sampled"]
    least = fit.summary(sampled).ess_bulk.min()
    print(f"| {name} | {size:,} | {fitting} | {least:,.0f} | {forecast} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        sys.exit(row(sys.argv[2], int(sys.argv[3])))
    print("| Model | Rows | Fit | Least ESS | Forecast |\n|---|--:|--:|--:|--:|", flush=True)
    for name in sys.argv[1:] or MODELS:
        for size in (SIZES[MODELS[name]], 10 * SIZES[MODELS[name]]):
            with tempfile.TemporaryDirectory() as empty:
                command = [sys.executable, __file__, "--child", name, str(size)]
                subprocess.run(command, env=os.environ | {"JBAYES_CACHE_DIR": empty}, check=True)
