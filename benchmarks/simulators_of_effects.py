"""The models of `calibration.py` for the rewrites of many effects."""

import numpy as np
from scipy import signal, special
from simulators import hidden, model

DESIGN = np.random.default_rng(0)
"""Rows that all the fits of a model share, so that it is compiled once."""
X, TIMES = DESIGN.normal(size=1500), DESIGN.uniform(0, 10, 20)
ITEM = DESIGN.permutation(np.arange(1500) % 250)


@model(
    "correlated slopes and a coarser factor, integrated out",
    """
    m[2] ~ Normal(0, 1)
    s[4] ~ HalfNormal(1)
    L ~ LKJCholesky(n=2, eta=2)
    u[g, 2] ~ MvNormal(m, chol=s[:2, None] * L)
    v[top] ~ Normal(0, s[2])
    y ~ Normal(u[g, 0] + u[g, 1] * x + v[top], s[3])
    """,
)
def nested(rng):
    g, x = np.arange(400) // 4, X[:400]
    m, s, rho = rng.normal(size=2), np.abs(rng.normal(size=4)), 2 * rng.beta(2, 2) - 1
    u = m + s[:2] * (rng.normal(size=(100, 2)) @ [[1, rho], [0, np.sqrt(1 - rho**2)]])
    v = rng.normal(0, s[2], 20)
    y = rng.normal(u[g, 0] + u[g, 1] * x + v[g // 5], s[3])
    truth = {"m": m, "s": s, "L[1, 0]": rho, "u[0]": u[0], "sum(v^2)": v @ v}
    misfit = {"sum((y - u[g, 0] - v[top])^2)": np.sum((y - u[g, 0] - v[g // 5]) ** 2)}
    return {"g": g, "top": g // 5, "x": x, "y": y}, truth | misfit


@model(
    "a walk and an autoregression under noise, with gaps, integrated out",
    """
    s[3] ~ HalfNormal(1)
    phi ~ Uniform(-0.9, 0.9)
    w[len(y)] ~ GaussianRandomWalk(sigma=s[0], init_dist=Normal(0, 1))
    e[len(y)] ~ AR(phi, s[1])
    y ~ Normal(w + e, s[2])
    """,
)
def two_series(rng):
    s, phi, shocks = np.abs(rng.normal(size=3)), rng.uniform(-0.9, 0.9), rng.normal(size=(2, 50))
    shocks[:, 0] /= s[0], np.sqrt(1 - phi**2)
    w, e = np.cumsum(s[0] * shocks[0]), signal.lfilter([s[1]], [1, -phi], shocks[1])
    y = rng.normal(w + e, s[2])
    truth = {"s": s, "phi": phi, "w[20]": w[20], "e[49]": e[49], "y[7]": y[7]}
    return {"y": hidden(y, 7, 8, 30)}, truth | {"sum((y - w - e)^2)": np.sum((y - w - e) ** 2)}


@model(
    "a process written as `MvNormal`, integrated out",
    """
    size ~ HalfNormal(1)
    length ~ LogNormal(0, 0.5)
    f[len(t)] ~ MvNormal(0, cov=size^2 * exp(-abs(t[:, None] - t) / length))
    y ~ Normal(f, 0.5)
    """,
)
def covariance(rng):
    size, length = abs(rng.normal()), rng.lognormal(0, 0.5)
    f = (
        size
        * np.linalg.cholesky(np.exp(-abs(TIMES[:, None] - TIMES) / length))
        @ rng.normal(size=20)
    )
    y = rng.normal(f, 0.5)
    truth = {"size": size, "length": length, "f[3]": f[3], "sum((y - f)^2)": np.sum((y - f) ** 2)}
    return {"t": TIMES, "y": y}, truth


@model(
    "crossed effects, by Gibbs sampling",
    """
    a ~ Normal(0, 1)
    b ~ Normal(0, 1)
    s[2] ~ HalfNormal(0.5)
    sigma ~ LogNormal(0, 0.3)
    u[who] ~ Normal(0, s[0])
    v[item] ~ Normal(0, s[1])
    y ~ Normal(a + b * x + u[who] + v[item], sigma)
    """,
)
def crossed(rng):
    who, (a, b), s = np.arange(1500) // 5, rng.normal(size=2), np.abs(rng.normal(0, 0.5, 2))
    u, v, sigma = rng.normal(0, s[0], 300), rng.normal(0, s[1], 250), rng.lognormal(0, 0.3)
    y = rng.normal(a + b * X + u[who] + v[ITEM], sigma)
    truth = {"a": a, "b": b, "s": s, "sigma": sigma, "u[0]": u[0], "mean(v)": v.mean()}
    misfit = {"sum((y - u[who] - v[item])^2)": np.sum((y - u[who] - v[ITEM]) ** 2)}
    return {"who": who, "item": ITEM, "x": X, "y": y}, truth | misfit


@model(
    "the same, written non-centred",
    """
    a ~ Normal(0, 1)
    s[2] ~ HalfNormal(0.5)
    u[who] ~ Normal(0, 1)
    v[item] ~ Normal(0, 1)
    y ~ Normal(a + s[0] * u[who] + s[1] * v[item], 1)
    """,
)
def multiples(rng):
    who, a, s = np.arange(1500) // 5, rng.normal(), np.abs(rng.normal(0, 0.5, 2))
    u, v = rng.normal(size=300), rng.normal(size=250)
    y = rng.normal(a + s[0] * u[who] + s[1] * v[ITEM])
    truth = {"a": a, "s": s, "u[0]": u[0], "sum(v^2)": v @ v, "sum(y * u[who])": y @ u[who]}
    return {"who": who, "item": ITEM, "y": y}, truth


@model(
    "the same, beside a factor that sums to 0",
    """
    a ~ Normal(0, 1)
    s[3] ~ HalfNormal(0.5)
    u[who] ~ Normal(0, s[0])
    v[item] ~ Normal(0, s[1])
    w[kind] ~ ZeroSumNormal(s[2])
    y ~ Normal(a + u[who] + v[item] + w[kind], 1)
    """,
)
def zero_sum(rng):
    who, kind, a, s = np.arange(1500) // 5, ITEM % 4, rng.normal(), np.abs(rng.normal(0, 0.5, 3))
    u, v, w = rng.normal(0, s[0], 300), rng.normal(0, s[1], 250), rng.normal(0, s[2], 4)
    w -= w.mean()
    y = rng.normal(a + u[who] + v[ITEM] + w[kind])
    truth = {"a": a, "s": s, "w": w, "sum(y * w[kind])": y @ w[kind]}
    return {"who": who, "item": ITEM, "kind": kind, "y": y}, truth


@model(
    "a walk written with `cumsum`, in cosines",
    """
    a ~ Normal(2, 0.5)
    s ~ HalfNormal(0.15)
    z[len(y)] ~ Normal(0, 1)
    y ~ Poisson(log_mu=a + s * cumsum(z))
    """,
)
def increments(rng):
    a, s, z = rng.normal(2, 0.5), abs(rng.normal(0, 0.15)), rng.normal(size=60)
    y = rng.poisson(np.exp(a + s * np.cumsum(z)))
    return {"y": y}, {"a": a, "s": s, "z[30]": z[30], "sum(z)": z.sum(), "sum(y * z)": y @ z}


@model(
    "centring of nested effects, one written non-centred",
    """
    a ~ Normal(1, 0.5)
    b ~ Normal(0, 0.5)
    s[2] ~ HalfNormal(0.7)
    v[region] ~ Normal(0, s[0])
    z[town] ~ Normal(0, 1)
    y ~ Poisson(log_mu=a + b * x + v[region] + s[1] * z[town])
    """,
)
def hierarchy(rng):
    town, x = np.repeat(np.arange(70), 2), rng.normal(size=140)
    a, b, s = rng.normal(1, 0.5), rng.normal(0, 0.5), np.abs(rng.normal(0, 0.7, 2))
    v, z = rng.normal(0, s[0], 35), rng.normal(size=70)
    y = rng.poisson(np.exp(a + b * x + v[town // 2] + s[1] * z[town]))
    truth = {"a": a, "b": b, "s": s, "mean(v)": v.mean(), "sum(z^2)": z @ z}
    return {"town": town, "region": town // 2, "x": x, "y": y}, truth


@model(
    "correlated slopes under a logit, by trajectories of a set duration",
    """
    m[2] ~ Normal(0, 0.5)
    s[2] ~ LogNormal(-0.5, 0.3)
    L ~ LKJCholesky(n=2, eta=4)
    u[g, 2] ~ MvNormal(m, chol=s[:, None] * L)
    y ~ Bernoulli(logit_p=u[g, 0] + u[g, 1] * x)
    """,
)
def logit_slopes(rng):
    g, x = np.arange(1000) // 10, X[:1000]
    m, s, rho = rng.normal(0, 0.5, 2), rng.lognormal(-0.5, 0.3, 2), 2 * rng.beta(4, 4) - 1
    u = m + s * (rng.normal(size=(100, 2)) @ [[1, rho], [0, np.sqrt(1 - rho**2)]])
    y = rng.binomial(1, special.expit(u[g, 0] + u[g, 1] * x))
    truth = {"m": m, "s": s, "L[1, 0]": rho, "u[0]": u[0], "sum(y * u[g, 0])": y @ u[g, 0]}
    return {"g": g, "x": x, "y": y}, truth


@model(
    "a horseshoe with near copies, and more columns than rows",
    """
    tau ~ LogNormal(-2, 0.5)
    r[16] ~ HalfStudentT(2, 1)
    b[16] ~ Normal(0, tau * r)
    y ~ Binomial(10, invlogit(X @ b))
    """,
)
def horseshoe(rng):
    X = (rng.normal(size=(12, 1)) + rng.normal(0, 0.5, (12, 16))) * rng.choice([-1, 0.5, 2], 16)
    tau, r = rng.lognormal(-2, 0.5), np.abs(rng.standard_t(2, 16))
    b = rng.normal(0, tau * r)
    y = rng.binomial(10, special.expit(X @ b))
    truth = {"tau": tau, "b[:3]": b[:3], "max(r)": r.max(), "sum(b^2)": b @ b}
    return {"X": X, "y": y}, truth | {"sum(abs(X) @ abs(b))": np.sum(np.abs(X) @ np.abs(b))}


@model(
    "effects in logarithms, where subjects agree with themselves",
    """
    a ~ Normal(0, 1.5)
    s ~ LogNormal(3, 1.5)
    u[g] ~ Normal(0, s)
    y ~ Bernoulli(logit_p=a + u[g])
    """,
)
def one_sided(rng):
    g, a, s = np.repeat(np.arange(12), 3), rng.normal(0, 1.5), rng.lognormal(3, 1.5)
    u = rng.normal(0, s, 12)
    truth = {"a": a, "s": s, "u[0]": u[0], "min(abs(u))": np.abs(u).min()}
    return {"g": g, "y": rng.binomial(1, special.expit(a + u[g]))}, truth


@model(
    "`Baseline`, `LKJ`, and `MvNormal` by its sds and correlations",
    """
    b[f, h] ~ Baseline(Normal(0, 1), level=[1, 0])
    s[3] ~ LogNormal(-0.5, 0.5)
    R[3, 3] ~ LKJ(2)
    u[g, 3] ~ MvNormal(0, sd=s, corr=R)
    y ~ Normal(b[f, h] + u[g, f], 0.7)
    """,
)
def baseline(rng):
    f, h, g = np.indices((3, 2, 8)).reshape(3, -1)
    b, s = np.zeros((3, 2)), rng.lognormal(-0.5, 0.5, 3)
    b[[0, 2], 1] = rng.normal(size=2)
    # The correlations of a Wishart matrix of 2 * eta + size - 1 degrees of freedom are LKJ(eta).
    z = rng.normal(size=(3, 6))
    R = (z := z / np.linalg.norm(z, axis=1, keepdims=True)) @ z.T
    u = rng.multivariate_normal(np.zeros(3), np.outer(s, s) * R, 8)
    y = rng.normal(b[f, h] + u[g, f], 0.7)
    truth = {
        "b[0, 1]": b[0, 1],
        "b[2, 1]": b[2, 1],
        "s": s,
        "R[0, 1:]": R[0, 1:],
        "R[1, 2]": R[1, 2],
    }
    misfit = {"sum((y - b[f, h] - u[g, f])^2)": np.sum((y - b[f, h] - u[g, f]) ** 2)}
    return {"f": f, "h": h, "g": g, "y": y}, truth | misfit
