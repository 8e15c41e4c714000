"""How long predictions take. Run `python benchmarks/prediction.py`; it needs about a minute."""

import time
import warnings

import numpy as np
import pandas as pd

import jbayes
from jbayes.prediction import predictive, thinned

GROUPS = """
m ~ Normal(0, 5)
s ~ HalfNormal(1)
a[g] ~ Normal(m, s)
b ~ Normal(0, 5)
"""
NORMAL = GROUPS + "sigma ~ HalfNormal(1)\ny ~ Normal(a[g] + b * x, sigma)"
MEASURED = """
b ~ Normal(0, 5)
t[len(x)] ~ {}
x ~ Normal(t, 0.5)
y ~ Normal(b * t, 1)
"""


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    g, x = rng.integers(80, size=rows), rng.normal(size=rows)
    mu = np.sin(g) + 0.5 * x
    outcomes = {"y": rng.normal(mu), "won": rng.logistic(mu) > 0, "count": rng.poisson(np.exp(mu))}
    return pd.DataFrame({"g": [f"group {k}" for k in g], "x": x} | outcomes)


def fitted(source, rows=1000):
    return jbayes.fit(source, table(rows), seed=1, quiet=True).wait()


def report(task, run, repeats=3):
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        run()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    print("| {} | {:.3f} | {:.3f} |".format(task, *min(times)), flush=True)


def whole(task, source, rows):
    fit, new = fitted(source), table(rows, seed=1)[["g", "x"]]
    report(f"{rows:,} rows × 4,000 draws: {task}", lambda: fit.predict(new, draws=4000))


def slider(rows):
    few = thinned(fitted(NORMAL, rows).posterior, 1000)
    new = {"g": "another group", "x": np.linspace(-2, 2, 60)}

    def drag():
        simulation = predictive(few, new, var_names="y")
        return simulation.values("y"), simulation.mean("y")

    report(f"A slider's 60 rows × 1,000 draws, from a fit of {rows:,} rows", drag)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The fit has no")
    print("| Prediction | Seconds | CPU seconds |\n|---|---|---|")
    whole("Normal, 80 groups", NORMAL, 10_000)
    whole("Bernoulli", GROUPS + "won ~ Bernoulli(invlogit(a[g] + b * x))", 10_000)
    whole("Poisson", GROUPS + "count ~ Poisson(exp(a[g] + b * x))", 10_000)
    whole("a measured Normal latent (exact)", MEASURED.format("Normal(0, 1)"), 1000)
    whole("a measured StudentT latent (slice sampled)", MEASURED.format("StudentT(4, 0, 1)"), 100)
    slider(1000)
    slider(100_000)
