"""Simulation-based calibration: `python benchmarks/calibration.py [--fits 200] [MODEL ...]`.

Parameters and data are simulated by hand in NumPy and fitted with `jbayes.fit`. If the posterior is
right, each true value's rank among its draws is uniform (Talts et al. 2018). Every model also ranks
a quantity that mixes parameters with data, without which the prior itself would pass (Modrák et al.
2023). The last rows plant an error each, and must fail on a quarter of the fits.
"""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy import special, stats

import jbayes
from jbayes.compiler.rewrites import merging
from jbayes.library.distributions.base import Distribution

LEVEL = 0.001
"""The chance that a model with a right posterior is called miscalibrated."""


@dataclass(frozen=True)
class Model:
    """`simulate` gives the data, and the true value of each expression to rank."""

    covers: str
    source: str
    simulate: Callable[[np.random.Generator], tuple[dict, dict]]


MODELS: dict[str, Model] = {}


def model(covers: str, source: str) -> Callable:
    return lambda simulate: MODELS.setdefault(simulate.__name__, Model(covers, source, simulate))


def hidden(values: np.ndarray, *gaps: int) -> np.ndarray:
    return np.where(np.isin(np.arange(len(values)), gaps), np.nan, values)


@model(
    "Jacobians, where the data say little",
    """
    rate[10] ~ Gamma(2, 1)
    p ~ Beta(2, 3)
    count ~ Poisson(rate)
    hits ~ Binomial(2, p)
    """,
)
def scales(rng):
    rate, p = rng.gamma(2, size=10), rng.beta(2, 3)
    count = rng.poisson(rate)
    truth = {"sum(rate)": rate.sum(), "p": p, "sum((count - rate)^2)": np.sum((count - rate) ** 2)}
    return {"count": count, "hits": rng.binomial(2, p)}, truth


@model(
    "Jacobians of positive, bounded, ordered and simplex values",
    """
    rate ~ Gamma(2, 1)
    p ~ Beta(2, 3)
    w[3] ~ Dirichlet(2)
    cuts[2] ~ Ordered(Normal(0, 1.5))
    low ~ Truncated(Normal(p, 1), lower=0, upper=rate)
    count ~ Poisson(rate)
    hits ~ Binomial(4, p)
    pick ~ Categorical(w)
    grade ~ OrderedLogistic(low, cuts)
    """,
)
def constraints(rng):
    rate, p, w = rng.gamma(2), rng.beta(2, 3), rng.dirichlet([2, 2, 2])
    cuts = np.sort(rng.normal(0, 1.5, 2))
    low = stats.truncnorm.rvs(-p, rate - p, p, random_state=rng)
    count, pick = rng.poisson(rate), rng.choice(3, p=w)
    grade = np.searchsorted(cuts, low + rng.logistic(size=3))
    data = {"count": count, "hits": rng.binomial(4, p), "pick": pick, "grade": grade}
    truth = {"rate": rate, "p": p, "w": w, "cuts": cuts, "low": low, "w[pick]": w[pick]}
    return data, truth | {"abs(count - rate)": abs(count - rate)}


@model(
    "qr",
    """
    a ~ Normal(0, 2)
    b[2] ~ Normal(0, 1)
    sigma ~ HalfNormal(1)
    y ~ Normal(a + X @ b, sigma)
    """,
)
def regression(rng):
    X = rng.normal(1, 1, (40, 2))
    a, b, sigma = rng.normal(0, 2), rng.normal(size=2), abs(rng.normal())
    y = rng.normal(a + X @ b, sigma)
    misfit = {"sum((y - a - X @ b)^2)": np.sum((y - a - X @ b) ** 2)}
    return {"X": X, "y": y}, {"a": a, "b": b, "sigma": sigma} | misfit


@model(
    "centring, sweep, statistics",
    """
    a ~ Normal(0, 1)
    tau ~ HalfNormal(1)
    u[g] ~ Normal(0, tau)
    y ~ Bernoulli(logit_p=a + u[g])
    """,
)
def groups(rng):
    g = np.repeat(np.arange(6), [1, 2, 5, 10, 20, 40])
    a, tau = rng.normal(), abs(rng.normal())
    u = rng.normal(0, tau, 6)
    y = rng.binomial(1, special.expit(a + u[g]))
    misfit = {"sum((y - invlogit(a + u[g]))^2)": np.sum((y - special.expit(a + u[g])) ** 2)}
    return {"g": g, "y": y}, {"a": a, "tau": tau, "u": u, "mean(u)": u.mean()} | misfit


@model(
    "centring of a multivariate Normal, LKJ",
    """
    sd[2] ~ LogNormal(-0.5, 0.5)
    L ~ LKJCholesky(n=2, eta=2)
    u[g, 2] ~ MvNormal(0, chol=diag(sd) @ L)
    y ~ Normal(u[g, 0] + u[g, 1] * x, 0.7)
    """,
)
def slopes(rng):
    g, x = np.repeat(np.arange(5), 4), rng.normal(size=20)
    sd, rho = rng.lognormal(-0.5, 0.5, 2), 2 * rng.beta(2, 2) - 1
    u = rng.multivariate_normal([0, 0], np.outer(sd, sd) * [[1, rho], [rho, 1]], 5)
    mean = u[g, 0] + u[g, 1] * x
    y = rng.normal(mean, 0.7)
    misfit = {"sum((y - u[g, 0] - u[g, 1] * x)^2)": np.sum((y - mean) ** 2)}
    return {"g": g, "x": x, "y": y}, {"sd": sd, "L[1, 0]": rho, "u[:, 1]": u[:, 1]} | misfit


@model(
    "merging, censoring",
    """
    p[arm] ~ Beta(2, 2)
    k ~ Censored(Binomial(3, p[arm]), upper=2)
    """,
)
def repeats(rng):
    arm, p = np.arange(48) % 2, rng.beta(2, 2, 2)
    k = np.minimum(rng.binomial(3, p[arm]), 2)
    return {"arm": arm, "k": k}, {"p": p, "abs(mean(k - 3 * p[arm]))": abs(np.mean(k - 3 * p[arm]))}


@model(
    "imputation of a covariate, a flag and an outcome",
    """
    m ~ Normal(0, 1)
    q ~ Beta(2, 2)
    b[2] ~ Normal(0, 1.5)
    x ~ Normal(m, 1)
    flag ~ Bernoulli(q)
    y ~ Normal(b[0] * x + b[1] * flag, 0.5)
    """,
)
def gaps(rng):
    m, q, b = rng.normal(), rng.beta(2, 2), rng.normal(0, 1.5, 2)
    x, flag = rng.normal(m, 1, 12), rng.binomial(1, q, 12)
    noise = rng.normal(0, 0.5, 12)
    y = b[0] * x + b[1] * flag + noise
    data = {"x": hidden(x, 0, 1, 2), "flag": hidden(flag, 1, 3), "y": hidden(y, 2, 4)}
    truth = {"m": m, "q": q, "b": b, "x[:3]": x[:3], "flag[[1, 3]]": flag[[1, 3]], "y[2]": y[2]}
    return data, truth | {"sum((y - b[0] * x - b[1] * flag)^2)": np.sum(noise**2)}


@model(
    "summing out a change point",
    """
    switch ~ DiscreteUniform(0, 20)
    early ~ Gamma(3, 1)
    late ~ Gamma(3, 1)
    rate = early if arange(len(y)) < switch else late
    y ~ Poisson(rate)
    """,
)
def change(rng):
    switch, (early, late) = rng.integers(21), rng.gamma(3, size=2)
    rate = np.where(np.arange(20) < switch, early, late)
    y = rng.poisson(rate)
    misfit = {"sum((y - rate)^2)": np.sum((y - rate) ** 2)}
    return {"y": y}, {"switch": switch, "early": early, "late": late} | misfit


@model(
    "summing out memberships",
    """
    w[2] ~ Dirichlet(3)
    mu[2] ~ Ordered(Normal(0, 2))
    z[len(y)] ~ Categorical(w)
    y ~ Normal(mu[z], 1)
    """,
)
def mixture(rng):
    w, mu = rng.dirichlet([3, 3]), np.sort(rng.normal(0, 2, 2))
    z = rng.choice(2, 15, p=w)
    y = rng.normal(mu[z], 1)
    truth = {"w[0]": w[0], "mu": mu, "z[0]": z[0], "sum(z)": z.sum()}
    return {"y": y}, truth | {"sum((y - mu[z])^2)": np.sum((y - mu[z]) ** 2)}


@model(
    "Dirichlet process, sticks",
    """
    alpha ~ Gamma(2, 2)
    a[g] ~ DP(alpha, Normal(0, 2), K=8)
    y ~ Normal(a[g], 1)
    """,
)
def process(rng):
    g, alpha = np.arange(12) % 6, rng.gamma(2, 1 / 2)
    sticks = np.append(rng.beta(1, alpha, 7), 1)
    weights = sticks * np.cumprod(np.append(1, 1 - sticks[:-1]))
    a = rng.normal(0, 2, 8)[rng.choice(8, 6, p=weights)]
    y = rng.normal(a[g], 1)
    truth = {"alpha": alpha, "a[[0, 1]]": a[:2], "a[0] == a[1]": a[0] == a[1]}
    truth |= {"max(a_weights)": weights.max(), "sum((y - a[g])^2)": np.sum((y - a[g]) ** 2)}
    return {"g": g, "y": y}, truth


@model(
    "Metropolis, on one count and on many",
    """
    p ~ Beta(6, 6)
    rate ~ Gamma(8, 1)
    n[site] ~ Poisson(rate)
    total ~ Poisson(30)
    seen ~ Binomial(n[site], p)
    caught ~ Binomial(total, p)
    """,
)
def abundance(rng):
    site, p, rate = np.arange(8) % 4, rng.beta(6, 6), rng.gamma(8)
    n, total = rng.poisson(rate, 4), rng.poisson(30)
    seen = rng.binomial(n[site], p)
    truth = {"p": p, "rate": rate, "n": n, "total": total}
    truth |= {"sum((seen - p * n[site])^2)": np.sum((seen - p * n[site]) ** 2)}
    return {"site": site, "seen": seen, "caught": rng.binomial(total, p)}, truth


@model(
    "jumps of a scale with its effects, where most groups' outcomes all agree",
    """
    tau ~ LogNormal(2, 0.7)
    u[g] ~ Normal(0, tau)
    y ~ Bernoulli(logit_p=u[g])
    """,
)
def agreeing(rng):
    g, tau = np.repeat(np.arange(12), 2), rng.lognormal(2, 0.7)
    u = rng.normal(0, tau, 12)
    y = rng.binomial(1, special.expit(u[g]))
    return {"g": g, "y": y}, {"tau": tau, "u[0]": u[0], "mean(abs(u))": np.abs(u).mean()}


@model(
    "jumps between predictors that are near copies",
    """
    z[2] ~ Bernoulli(0.4)
    b[2] ~ Normal(0, 2)
    y ~ Normal(X @ (z * b), 1)
    """,
)
def copies(rng):
    X = rng.normal(size=(12, 1)) * [1, -2] + rng.normal(0, 0.1, (12, 2))
    z, b = rng.binomial(1, 0.4, 2), rng.normal(0, 2, 2)
    return {"X": X, "y": rng.normal(X @ (z * b))}, {"z": z, "b": b, "z * b": z * b}


@model(
    "an angle, and the search for modes",
    """
    phase ~ Uniform(0, 2 * pi)
    y ~ Normal(cos(t - phase), 1)
    """,
)
def angle(rng):
    t, phase = np.arange(10.0), rng.uniform(0, 2 * np.pi)
    truth = {"phase": phase, "cos(phase)": np.cos(phase)}
    return {"t": t, "y": rng.normal(np.cos(t - phase))}, truth


def dropped_jacobian():
    """The density of a constrained value, as if it were that of its free coordinates."""
    right = Distribution.from_free

    def wrong(self, u):
        value, density, jacobian = right(self, u)
        return value, density - jacobian, jacobian

    return mock.patch.object(Distribution, "from_free", wrong)


def padding_counted():
    """The rows that pad a merged table count as data."""
    right = merging.padded_cells
    return mock.patch.object(merging, "padded_cells", lambda kinds: (*right(kinds)[:2], 1.0))


PLANTED = {
    "a dropped Jacobian": ("scales", dropped_jacobian),
    "padding counted as data": ("repeats", padding_counted),
}


def ranks(model: Model, fits: int, seed: int) -> dict[str, np.ndarray]:
    """For each quantity, where in [0, 1] its true value fell among the draws of each fit."""
    rng = np.random.default_rng(seed)
    found: dict[str, list[float]] = {}
    for _ in range(fits):
        data, truth = model.simulate(rng)
        fit = jbayes.fit(model.source, data, draws=250, seed=rng.integers(2**31), quiet=True)
        for text, value in truth.items():
            # Thinned to be near enough independent; ties are broken at random.
            draws = fit.posterior.values(text)[:, ::5].reshape(-1, np.size(value))
            below, equal = (draws < value).sum(axis=0), (draws == value).sum(axis=0)
            places = (below + rng.random(len(below)) * (equal + 1)) / (len(draws) + 1)
            for entry, place in enumerate(places):
                found.setdefault(f"{text}[{entry}]" if np.ndim(value) else text, []).append(place)
    return {text: np.array(places) for text, places in found.items()}


def uniformity(places: np.ndarray) -> float:
    """A p-value from three exact tests: for a bias, for a wrong width, and for any other shape."""
    scores, n = special.ndtri(places), len(places)
    bias = 2 * stats.norm.sf(abs(scores.sum()) / np.sqrt(n))
    narrow = stats.chi2.sf(np.sum(scores**2), n)
    shape = stats.kstest(places, "uniform").pvalue
    return 3 * min(bias, 2 * narrow, 2 * (1 - narrow), shape)


def verdict(found: dict[str, np.ndarray]) -> tuple[str, float]:
    """The least uniform quantity, and its p-value with Bonferroni's correction for them all."""
    worst = min(found, key=lambda text: uniformity(found[text]))
    return worst, min(1.0, len(found) * uniformity(found[worst]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--fits", type=int, default=200, help="simulated data sets for each model")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    runs = [(name, MODELS[name].covers, contextlib.nullcontext) for name in args.models]
    runs += [(n, f"**planted:** {what}", f) for what, (n, f) in PLANTED.items() if n in args.models]
    print("| Model | Covers | Fits | Quantities | In 90% interval | p | Verdict | CPU s |")
    print("|---|---|---:|---:|---:|---:|---|---:|")
    surprises = 0
    for name, covers, fault in runs:
        planted, began = fault is not contextlib.nullcontext, time.process_time()
        fits = max(args.fits // 4, 40) if planted else args.fits
        with fault():
            found = ranks(MODELS[name], fits, args.seed)
        worst, p = verdict(found)
        inside = np.mean([np.abs(places - 0.5) < 0.45 for places in found.values()])
        said = "uniform" if p > LEVEL else f"not uniform: `{worst}`"
        cells = [name, covers, fits, len(found), f"{inside:.1%}", f"{p:.2g}", said]
        print("|", *(f"{cell} |" for cell in cells), f"{time.process_time() - began:.0f} |")
        surprises += (p > LEVEL) == planted
    return int(surprises)


if __name__ == "__main__":
    sys.exit(main())
