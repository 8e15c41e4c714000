"""How long predictions take. Run `python benchmarks/prediction.py`; it needs a few minutes."""

import time
import tracemalloc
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


def questions(rows):
    """Each is averaged over all the rows, for 4,000 draws."""
    data, tasks = table(rows), {}
    data["arm"] = np.resize(["control", "low", "high"], rows)
    data["grade"] = np.minimum(data["count"], 3)
    linear, logistic, counts, ordinal, categorical = (
        jbayes.fit(jbayes.formula(text, data, family=family), data, seed=1, draws=1000, quiet=True)
        for text, family in (
            ("y ~ x + arm", "normal"),
            ("won ~ x * arm + (1 | g)", "bernoulli"),
            ("count ~ x + arm", "poisson"),
            ("grade ~ x + arm", "ordinal"),
            ("grade ~ x + arm", "categorical"),
        )
    )
    tasks["`effect`: a slope, Normal"] = lambda: linear.effect("x")
    tasks["`effect`: a slope, logistic with 80 groups"] = lambda: logistic.effect("x")
    tasks["`effect`: three levels, logistic with 80 groups"] = lambda: logistic.effect("arm")
    tasks["`effect`: a slope in each of 80 groups, Poisson"] = lambda: counts.effect("x", by=data.g)
    tasks["`effect`: a slope, ordinal with four labels"] = lambda: ordinal.effect("x")
    tasks["`effect`: a slope, categorical with four labels"] = lambda: categorical.effect("x")
    tasks["poststratified to 80 groups, logistic"] = lambda: logistic.predict(
        data, expected=True, by="g", weights="count", var_names="won"
    )
    for fit in (linear, logistic, counts, ordinal, categorical):
        fit.wait()
    for task, run in tasks.items():
        report(f"{rows:,} rows × 4,000 draws: {task}", run, repeats=2)
    tracemalloc.start()
    logistic.effect("x")
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"| Peak memory of the logistic slope: {peak:,.0f} MB | | |")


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
    questions(100_000)
