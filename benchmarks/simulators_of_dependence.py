"""The models of `calibration.py` for series, hidden states, maps, smooths and equations."""

import numpy as np
from scipy import interpolate, linalg, signal, stats
from simulators import hidden, model


@model(
    "`lag` in a cycle of `=` lines, with gaps",
    """
    phi ~ Uniform(-1, 1)
    theta ~ Uniform(-0.8, 0.8)
    s ~ LogNormal(0, 0.5)
    mu = phi * lag(y, init=0) + theta * lag(y - mu, init=0)
    y ~ Normal(mu, s)
    """,
)
def arma(rng):
    phi, theta, s = rng.uniform(-1, 1), rng.uniform(-0.8, 0.8), rng.lognormal(0, 0.5)
    shocks = rng.normal(0, s, 25)
    y = signal.lfilter([1, theta], [1, -phi], shocks)
    truth = {"phi": phi, "theta": theta, "s": s, "y[5]": y[5], "y[24]": y[24]}
    return {"y": hidden(y, 5, 6, 23, 24)}, truth | {"sum((y - mu)^2)": np.sum(shocks**2)}


@model(
    "`lag` in a shuffled panel that conditions on its first rows",
    """
    rho ~ Normal(0, 0.5)
    a[who] ~ Normal(0, 1)
    y ~ Normal(a[who] + rho * lag(y, by=who, along=day), 1)
    """,
)
def panel(rng):
    rho, a, y = rng.normal(0, 0.5), rng.normal(size=4), np.ones((5, 4))
    for t in range(1, 5):
        y[t] = rng.normal(a + rho * y[t - 1])
    day, who = np.indices(y.shape).reshape(2, -1)
    rows = rng.permutation(20)
    data = {"who": who[rows], "day": day[rows], "y": hidden(y.ravel(), 9)[rows]}
    misfit = np.sum((y.ravel() - a[who]) ** 2)
    return data, {"rho": rho, "a": a, "sum((y - a[who])^2)": misfit}


@model(
    "centring of a latent series written with `lag`",
    """
    s ~ HalfNormal(0.5)
    rho ~ Uniform(0, 1)
    h[len(y)] ~ Normal(rho * lag(h, init=1), s)
    y ~ Poisson(exp(h))
    """,
)
def latent_lag(rng):
    s, rho = abs(rng.normal(0, 0.5)), rng.uniform()
    h = signal.lfilter([1], [1, -rho], rng.normal(0, s, 20), zi=[rho])[0]
    y = rng.poisson(np.exp(h))
    misfit = {"sum((y - exp(h))^2)": np.sum((y - np.exp(h)) ** 2)}
    return {"y": y}, {"s": s, "rho": rho, "h[19]": h[19]} | misfit


@model(
    "a chain of states, in a shuffled panel with gaps",
    """
    P[2, 2] ~ Dirichlet(2)
    mu[2] ~ Ordered(Normal(0, 2))
    z[len(y)] ~ Markov(P, start=[0.7, 0.3], by=g, along=day)
    y ~ Normal(mu[z], 1)
    """,
)
def hidden_states(rng):
    P, mu = rng.dirichlet([2, 2], 2), np.sort(rng.normal(0, 2, 2))
    z = [rng.random(3) < 0.3]
    for _ in range(11):
        z.append(rng.random(3) < P[1 * z[-1], 1])
    order = np.random.default_rng(0).permutation(36)
    (day, g), z = np.divmod(order, 3), np.ravel(z)[order].astype(int)
    y = rng.normal(mu[z])
    truth = {"P[0, 0]": P[0, 0], "P[1, 1]": P[1, 1], "mu": mu, "sum(z)": z.sum(), "y[5]": y[5]}
    misfit = {"sum((y - mu[z])^2)": np.sum((y - mu[z]) ** 2)}
    return {"y": hidden(y, 5, 20), "g": g, "day": day}, truth | misfit


@model(
    "coupled chains, one of second order",
    """
    p[2, 2] ~ Beta(2, 2)
    b ~ HalfNormal(2)
    z[len(y)] ~ Bernoulli(p[lag(z, 2, init=0), lag(w, init=0)])
    w[len(y)] ~ Bernoulli(0.2 + 0.6 * z)
    y ~ Normal(b * z - w, 0.7)
    """,
)
def coupled_states(rng):
    p, b, z, w = rng.beta(2, 2, (2, 2)), abs(rng.normal(0, 2)), [0, 0], [0, 0]
    for _ in range(30):
        z.append(rng.binomial(1, p[z[-2], w[-1]]))
        w.append(rng.binomial(1, 0.2 + 0.6 * z[-1]))
    z, w = np.array(z[2:]), np.array(w[2:])
    y = rng.normal(b * z - w, 0.7)
    misfit = {"sum((y - b * z + w)^2)": np.sum((y - b * z + w) ** 2)}
    return {"y": y}, {"p[0, 1]": p[0, 1], "b": b, "sum(z * w)": z @ w} | misfit


@model(
    "a switch point for each group, in one pass",
    """
    rate[2] ~ Gamma(2, 1)
    s[g] ~ DiscreteUniform(0, 20)
    y ~ Poisson(rate[t >= s[g]])
    """,
)
def switch_points(rng):
    (t, g), rate, s = np.divmod(np.arange(40), 2), rng.gamma(2, size=2), rng.integers(21, size=2)
    y = rng.poisson(mean := rate[1 * (t >= s[g])])
    misfit = {"sum((y - rate[t >= s[g]])^2)": np.sum((y - mean) ** 2)}
    return {"y": y, "t": t, "g": g}, {"rate": rate, "s": s} | misfit


# A ring of five areas with a tail, a pair, and an island.
ADJACENCY = np.zeros((9, 9))
ADJACENCY[[0, 1, 2, 3, 4, 4, 6], [1, 2, 3, 4, 0, 5, 7]] = 1
ADJACENCY += ADJACENCY.T


@model(
    "ICAR on a map of three parts",
    """
    s ~ HalfNormal(1)
    phi[area] ~ ICAR(W, s)
    k ~ Poisson(3 * exp(phi[area]))
    """,
)
def areas(rng):
    laplacian = np.diag(ADJACENCY.sum(1)) - ADJACENCY
    parts = [np.linalg.pinv(laplacian[at, at], rcond=1e-9) for at in (slice(6), slice(6, 8))]
    cov = linalg.block_diag(*(part / stats.gmean(np.diag(part)) for part in parts), 1)
    s = abs(rng.normal())
    phi = s * rng.multivariate_normal(np.zeros(9), cov)
    k = rng.poisson(3 * np.exp(phi))
    truth = {"s": s, "phi[0]": phi[0], "phi[6]": phi[6], "phi[8]": phi[8]}
    return {"area": np.arange(9), "W": ADJACENCY, "k": k}, truth | {"sum(k * phi[area])": k @ phi}


def stationary(rng, phi, size):
    return signal.lfilter([1], np.r_[1, -np.array(phi)], rng.normal(size=size + 2000))[-size:]


GROUP, TIME = np.array([1, 0, 0, 1, 0, 1, 0, 0, 1, 0]), np.array([3, 0, 2, 0, 1, 1, 5, 3, 2, 4])


@model(
    "a latent AR and a walk, in interleaved groups",
    """
    phi ~ Uniform(-0.9, 0.9)
    s[2] ~ HalfNormal(1)
    h[len(y)] ~ AR(phi, s[0], mu=1, by=g, along=t)
    w[len(y)] ~ GaussianRandomWalk(sigma=s[1], init_dist=Normal(0, 1), by=g, along=t)
    y ~ Normal(h, 0.7)
    v ~ Normal(w, 0.7)
    """,
)
def latent_series(rng):
    phi, s = rng.uniform(-0.9, 0.9), abs(rng.normal(size=2))
    h = 1 + s[0] * np.array([stationary(rng, [phi], 6) for _ in range(2)])[GROUP, TIME]
    w = np.cumsum(rng.normal(0, [1, *[s[1]] * 5], (2, 6)), axis=1)[GROUP, TIME]
    y, v = rng.normal([h, w], 0.7)
    truth = {"phi": phi, "s": s, "h[0]": h[0], "w[6]": w[6]}
    misfit = {"sum((y - h)^2 + (v - w)^2)": np.sum((y - h) ** 2 + (v - w) ** 2)}
    return {"g": GROUP, "t": TIME, "y": y, "v": v}, truth | misfit


@model(
    "an observed AR(2) with gaps",
    """
    r[2] ~ Uniform(-0.9, 0.9)
    s ~ LogNormal(0, 0.5)
    m ~ Normal(0, 1)
    y ~ AR([r[0] * (1 - r[1]), r[1]], s, m)
    """,
)
def autoregression(rng):
    r, s, m = rng.uniform(-0.9, 0.9, 2), rng.lognormal(0, 0.5), rng.normal()
    y = m + s * stationary(rng, [r[0] * (1 - r[1]), r[1]], 14)
    truth = {"r": r, "s": s, "m": m, "y[0]": y[0], "y[6]": y[6], "y[13]": y[13]}
    return {"y": hidden(y, 0, 5, 6, 13)}, truth | {"sum((y - m)^2)": np.sum((y - m) ** 2)}


def growth(t, state, r, capacity):
    return r * state * (1 - state / capacity)


@model(
    "ode, with groups and unsorted times",
    """
    r[plot] ~ LogNormal(0, 0.4)
    K ~ LogNormal(2, 0.3)
    n0 ~ LogNormal(0, 0.3)
    n = ode(growth, [n0], t, r[plot], K, by=plot)[:, 0]
    y ~ LogNormal(log(n), 0.3)
    """,
    growth=growth,
)
def equations(rng):
    plot, t = np.array([0, 1, 1, 0, 0, 1]), np.array([3, 0, 4, 1, 1, 2.0])
    r, K, n0 = rng.lognormal(0, 0.4, 2), rng.lognormal(2, 0.3), rng.lognormal(0, 0.3)
    n = K / (1 + (K / n0 - 1) * np.exp(-r[plot] * t))
    y = rng.lognormal(np.log(n), 0.3)
    misfit = {"sum(log(y / n)^2)": np.sum(np.log(y / n) ** 2)}
    return {"plot": plot, "t": t, "y": y}, {"r": r, "K": K, "n0": n0} | misfit


def drawn_process(rng, correlation):
    return np.linalg.cholesky(correlation + 1e-9 * np.eye(len(correlation))) @ rng.normal(
        size=len(correlation)
    )


def smooth_truth(rng, x, f, size, **more):
    a = rng.normal()
    y = rng.normal(a + f, 0.5)
    truth = {"a": a, "size": size, "f[:3]": f[:3], "sum((y - a - f)^2)": np.sum((y - a - f) ** 2)}
    return {"x": x, "y": y}, truth | more


@model(
    "Spline",
    """
    a ~ Normal(0, 1)
    size ~ HalfNormal(1)
    f ~ Spline(x, size, k=8)
    y ~ Normal(a + f, 0.5)
    """,
)
def spline(rng):
    x, size = rng.uniform(0, 10, 60), abs(rng.normal())
    natural = interpolate.CubicSpline(
        np.quantile(x, np.arange(8) / 7), np.eye(8), bc_type="natural"
    )
    second, z = natural(np.linspace(x.min(), x.max(), 5000), 2), (x - x.mean()) / x.std()
    _, values, vectors = np.linalg.svd(second, full_matrices=False)
    bends = (np.eye(60) - (1 + np.outer(z, z)) / 60) @ natural(x) @ vectors[:6].T / values[:6]
    root = np.column_stack([z, bends / np.sqrt(np.sum(bends**2) / 60)]) / np.sqrt(2)
    return smooth_truth(rng, x, size * root @ rng.normal(size=7), size)


def gaussian_process(kernel):
    return f"""
    a ~ Normal(0, 1)
    size ~ HalfNormal(1)
    length ~ LogNormal(1, 0.25)
    f ~ GP(x, length, size, kernel="{kernel}")
    y ~ Normal(a + f, 0.5)
    """


def simulated_process(rng, rows, correlation):
    x, size, length = rng.uniform(0, 10, rows), abs(rng.normal()), rng.lognormal(1, 0.25)
    f = size * drawn_process(rng, correlation(abs(x[:, None] - x) / length))
    return smooth_truth(rng, x, f, size, length=length)


@model("GP, exact", gaussian_process("exponential"))
def exact_process(rng):
    return simulated_process(rng, 15, lambda r: np.exp(-r))


@model("GP, as polynomials", gaussian_process("expquad"))
def polynomial_process(rng):
    return simulated_process(rng, 80, lambda r: np.exp(-(r**2) / 2))


@model("GP, as waves", gaussian_process("matern32"))
def wave_process(rng):
    return simulated_process(rng, 80, lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r))
