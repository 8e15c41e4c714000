"""The models of `calibration.py`, each with a simulator written by hand in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Model:
    """`simulate` gives the data, and the true value of each expression to rank."""

    covers: str
    source: str
    simulate: Callable[[np.random.Generator], tuple[dict, dict]]
    scope: dict = field(default_factory=dict)


MODELS: dict[str, Model] = {}


def model(covers: str, source: str, **scope) -> Callable:
    return lambda f: MODELS.setdefault(f.__name__, Model(covers, source, f, scope))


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
    "vectors",
    "".join(f"b{j} ~ Normal({j} / 5, 1)\n" for j in range(6))
    + f"y ~ Bernoulli(logit_p={' + '.join(f'b{j} * x{j}' for j in range(6))})",
)
def terms(rng):
    X, b = rng.normal(size=(6, 20)), rng.normal(np.arange(6) / 5)
    data = {f"x{j}": x for j, x in enumerate(X)} | {"y": rng.binomial(1, special.expit(b @ X))}
    return data, {f"b{j}": each for j, each in enumerate(b)}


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


@model(
    "intervals of an outcome and of a predictor, and a shift that the data bound",
    """
    m ~ Normal(0, 1)
    b ~ Normal(0, 1)
    start ~ HalfNormal(1)
    x ~ Censored(Normal(m, 1), interval=(-inf, 0))
    t ~ Censored(Shifted(Exponential(exp(b * x / 2)), start), interval=(low, low + 1))
    """,
)
def intervals(rng):
    (m, b), start = rng.normal(size=2), abs(rng.normal())
    x = rng.normal(m, 1, 12)
    t = start + rng.exponential(np.exp(-b * x / 2))
    data = {"x": np.where(x < 0, np.nan, x), "t": hidden(t, *range(6)), "low": np.floor(t)}
    truth = {"m": m, "b": b, "start": start, "t[:2]": t[:2], "sum(x)": x.sum()}
    return data, truth


@model(
    "a shape and a shift that the data bound",
    """
    m ~ Normal(0, 1)
    s ~ LogNormal(0, 0.3)
    xi ~ Normal(0, 0.25)
    peak ~ GenExtreme(m, s, xi)
    t ~ Gamma(4, 10)
    k ~ Normal(0, 0.5)
    wait ~ Shifted(LogNormal(k, 0.5), t)
    """,
)
def bounded(rng):
    m, s, xi = rng.normal(), rng.lognormal(0, 0.3), rng.normal(0, 0.25)
    t, k = rng.gamma(4, 0.1), rng.normal(0, 0.5)
    peak, wait = stats.genextreme(-xi, m, s).rvs(30, rng), t + rng.lognormal(k, 0.5, 30)
    truth = {"m": m, "s": s, "xi": xi, "t": t, "k": k, "sum((peak - m)^2)": np.sum((peak - m) ** 2)}
    return {"peak": peak, "wait": wait}, truth
