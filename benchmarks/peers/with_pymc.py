"""The models in PyMC, sampled by nutpie, with the edited constant as data."""

import time
from functools import partial

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.link.numba.dispatch
import pytensor.tensor as pt
from models import REGRESSIONS, levels, parent, seasonal_basis, summed

PACKAGES = ("pymc", "nutpie")


def centred(name, mu, sigma, size):
    return pm.Normal(name, mu, sigma, shape=size)


def non_centred(name, mu, sigma, size):
    return pm.Deterministic(name, mu + sigma * pm.Normal(f"{name}_z", shape=size))


def walk(name, effects, mean, spread, sigma, size):
    if effects is centred:
        start = pm.Normal.dist(mean, spread)
        return pm.GaussianRandomWalk(name, sigma=sigma, init_dist=start, shape=size)
    start = pm.Normal(f"{name}_start", mean, spread, shape=1)
    return pt.concatenate([start, sigma * pm.Normal(f"{name}_z", shape=size - 1)]).cumsum()


def insteval(scale, effects, s, d, dept, service, y):
    mu, b = pm.Normal("mu", 3, 2), pm.Normal("b", 0, 1)
    sigma, sd = pm.HalfNormal("sigma", 2), pm.HalfNormal("sd", 1, shape=3)
    u, v = effects("u", 0, sd[0], levels(s)), effects("v", 0, sd[1], levels(d))
    lecturer = mu + v + effects("w", 0, sd[2], levels(dept))[parent(d, dept)]
    pm.Normal("y", b * service + u[s] + lecturer[d], sigma, observed=y)


def chem97(scale, effects, lea, school, gcsecnt, score):
    m, sd = pm.Normal("m", 0, 10, shape=2), pm.HalfNormal("sd", 2, shape=2)
    rho = 2 * pm.Beta("r", 2, 2) - 1  # That is LKJ(2), of two variables.
    z1, z2 = (pm.Normal(name, shape=levels(school)) for name in ("z1", "z2"))
    v = effects("v", 0, pm.HalfNormal("sl", 1), levels(lea))
    base = m[0] + sd[0] * z1 + v[parent(school, lea)]
    slope = m[1] + sd[1] * (rho * z1 + pt.sqrt(1 - rho**2) * z2)
    sigma = pm.HalfNormal("sigma", 3)
    pm.Normal("score", base[school] + slope[school] * gcsecnt, sigma, observed=score)


def level(scale, effects, y):
    def kalman(seen, h, variance, q, r):
        gain = variance / (variance + r)
        return h + gain * (seen - h), gain * r + q

    q, r, one = pm.HalfNormal("s", 1) ** 2, pm.HalfNormal("sigma", 1) ** 2, pt.ones(())
    states = pytensor.scan(kalman, [pt.as_tensor(y[:-1])], [one, one], [q, r], return_updates=False)
    ahead, variance = (pt.concatenate([[one], each]) for each in states)
    pm.Potential("y", -0.5 * ((y - ahead) ** 2 / (variance + r) + pt.log(variance + r)).sum())


def volatility(scale, effects, y):
    h = walk("h", effects, 0, 2, pm.Exponential("s", 10), len(y))
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=0, sigma=pt.exp(h), observed=y)


def gp(scale, effects, x, y):
    ell, amp = pm.InverseGamma("ell", 5, 5), pm.HalfNormal("amp", 2)
    noise = (pm.HalfNormal("sigma", 1) ** 2 + 1e-6) * np.eye(len(x))
    cov = amp**2 * pt.exp(-0.5 * (x[:, None] - x) ** 2 / ell**2) + noise
    pm.MvNormal("y", np.zeros(len(x)), cov=cov, observed=y)


def traffic(scale, effects, node1, node2, y, E, scaling_factor, **_):
    beta0, sigma, rho = pm.Normal("beta0"), pm.HalfNormal("sigma", 1), pm.Beta("rho", 0.5, 0.5)
    theta, phi = pm.Normal("theta", shape=len(y)), pm.Flat("phi", shape=len(y))
    pm.Potential("edges", -0.5 * ((phi[node1 - 1] - phi[node2 - 1]) ** 2).sum())
    pm.Potential("total", -0.5 * (phi.sum() / (0.001 * len(y))) ** 2)
    eta = beta0 + sigma * (pt.sqrt(1 - rho) * theta + pt.sqrt(rho / scaling_factor) * phi)
    pm.Potential("y", (y * eta - E * pt.exp(eta)).sum())


def ovarian(scale, effects, x, y, scale_icept, scale_global, slab_scale, slab_df, **nu):
    beta0, size = pm.Normal("beta0", 0, scale_icept), x.shape[1]
    tau = pm.HalfStudentT("tau", nu=nu["nu_global"], sigma=2 * scale_global)
    lam = pm.HalfStudentT("lam", nu=nu["nu_local"], sigma=1, shape=size)
    c2 = slab_scale**2 * pm.InverseGamma("caux", slab_df / 2, slab_df / 2)
    beta = effects("beta", 0, 1 / pt.sqrt(1 / (tau * lam) ** 2 + 1 / c2), size)
    pm.Bernoulli("y", logit_p=beta0 + pt.dot(x, beta), observed=y)


def drivers(scale, effects, x, w, y, year, **_):
    rising = pm.distributions.transforms.Ordered(positive=True)
    start = {"default_transform": rising, "initval": np.array([0.01, 0.03, 0.1])}
    sigma = pm.HalfStudentT("sigma", nu=4, sigma=1, shape=3, **start)
    mu = walk("mu", effects, y.mean(), 10, sigma[1], len(y))
    if effects is non_centred:
        free = [pm.Flat("months", shape=11), effects("sums", 0, sigma[0], len(year))]
        seasonal = pt.dot(seasonal_basis(year), pt.concatenate(free))
    else:
        seasonal = pm.Flat("seasonal", shape=len(y))
        pm.Potential("sums", pm.logp(pm.Normal.dist(0, sigma[0]), pt.dot(year, seasonal)).sum())
    pm.Normal(
        "y", mu + pm.Flat("beta") * x + pm.Flat("lambda") * w + seasonal, sigma[2], observed=y
    )


def ticks(scale, effects, YEAR, cHEIGHT, TICKS, BROOD, LOCATION, INDEX):
    b, s = pm.Normal("b", 0, 3, shape=levels(YEAR)), pm.HalfNormal("s", 1, shape=3)
    eta = b[YEAR] + pm.Normal("bh", 0, 1) * cHEIGHT
    for number, codes in enumerate([BROOD, LOCATION, INDEX]):
        eta += effects("uvw"[number], 0, s[number], levels(codes))[codes]
    pm.Potential("TICKS", (TICKS * eta - pt.exp(eta)).sum())


def regression(family, scale, effects, y, X, fine=None, coarse=None, t=None):
    eta = pm.Normal("a", 0, 5) + pt.dot(X, pm.Normal("b", 0, 2, shape=X.shape[1]))
    if t is not None:
        s, rho = pm.HalfNormal("s", 2, shape=(2, 2)), 2 * pm.Beta("r", 2, 2, shape=2) - 1
        bases, slopes = [], []
        for k, codes in enumerate([fine, coarse]):
            one, other = (pm.Normal(f"{name}{k}", shape=levels(codes)) for name in "zw")
            bases.append(s[k, 0] * one)
            slopes.append(s[k, 1] * (rho[k] * one + pt.sqrt(1 - rho[k] ** 2) * other))
        eta += summed(*bases, fine, coarse) + summed(*slopes, fine, coarse) * t
    elif fine is not None:
        s = pm.HalfNormal("s", 2, shape=2)
        u, v = effects("u", 0, s[0], levels(fine)), effects("v", 0, s[1], levels(coarse))
        eta += summed(u, v, fine, coarse)
    if family == "bernoulli":
        pm.Bernoulli("y", logit_p=eta, observed=y)
    elif family == "normal":
        pm.Normal("y", eta, pm.HalfNormal("noise", 2), observed=y)
    else:
        pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=pm.HalfNormal("noise", 2), observed=y)


def bioassay(scale, effects, dose, n, deaths):
    alpha, beta = pm.Normal("alpha", 0, scale), pm.Normal("beta", 0, 100)
    pm.Binomial("deaths", n, logit_p=alpha + beta * dose, observed=deaths)


def schools(scale, effects, school, effect, se):
    theta = effects("theta", pm.Normal("mu", 0, scale), pm.HalfCauchy("tau", 5), levels(school))
    pm.Normal("effect", theta[school], se, observed=effect)


def radon(scale, effects, county, floor, log_radon, **_):
    a = effects("a", pm.Normal("mu_a", 0, 10), pm.HalfNormal("sigma_a", 1), levels(county))
    b, sigma = pm.Normal("b", 0, scale), pm.HalfNormal("sigma", 1)
    pm.Normal("log_radon", a[county] + b * floor, sigma, observed=log_radon)


radon_us = radon


def wells(scale, effects, switched, dist, arsenic, educ):
    a, b = pm.Normal("a", 0, scale), pm.Normal("b", 0, 10, shape=3)
    eta = a + b[0] * (dist / 100) + b[1] * arsenic + b[2] * (educ / 4)
    pm.Bernoulli("switched", logit_p=eta, observed=switched)


def irt(scale, effects, item, person, correct):
    theta = effects("theta", 0, pm.HalfCauchy("sigma_theta", 2), levels(person))
    a = pm.Deterministic(
        "a", pt.exp(effects("log_a", 0, pm.HalfCauchy("sigma_a", 2), levels(item)))
    )
    b = effects("b", pm.Normal("mu_b", 0, scale), pm.HalfCauchy("sigma_b", 2), levels(item))
    pm.Bernoulli("correct", logit_p=a[item] * (theta[person] - b[item]), observed=correct)


def diamonds(scale, effects, X, Y):
    b = pm.Normal("b", 0, 1, shape=24)
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=scale)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("Y", intercept + pt.dot(X - X.mean(0), b), sigma, observed=Y)


def election(scale, effects, vote, black, female, previous, **groups):
    b, s = pm.Normal("b", 0, scale, shape=5), pm.Uniform("s", 0, 100, shape=5)
    eta = b[0] + b[1] * black + b[2] * female + b[3] * previous + b[4] * (black * female)
    for number, (name, codes) in enumerate(groups.items()):
        eta += effects(f"u_{name}", 0, s[number], levels(codes))[codes]
    pm.Bernoulli("vote", logit_p=eta, observed=vote)


def sleep(scale, effects, unit, days, reaction):
    a = effects("a", pm.Normal("mu_a", 250, 100), pm.HalfNormal("sigma_a", 50), levels(unit))
    b = effects("b", pm.Normal("mu_b", 0, scale), pm.HalfNormal("sigma_b", 50), levels(unit))
    sigma = pm.HalfNormal("sigma", 50)
    pm.StudentT("reaction", nu=4, mu=a[unit] + b[unit] * days, sigma=sigma, observed=reaction)


def epilepsy(scale, effects, unit, X, seizures):
    a, b = pm.Normal("a", 0, scale), pm.Normal("b", 0, 2, shape=4)
    u = effects("u", 0, pm.HalfNormal("s", 1), levels(unit))
    mu, phi = pt.exp(a + pt.dot(X, b) + u[unit]), pm.Gamma("phi", 2, 0.1)
    pm.NegativeBinomial("seizures", mu=mu, alpha=phi, observed=seizures)


def wine(scale, effects, unit, X, rating):
    ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(4.0)}
    cuts, b = pm.Normal("cuts", 0, 5, shape=4, **ordered), pm.Normal("b", 0, scale, shape=2)
    u = effects("u", 0, pm.Gamma("s", 4, 4), levels(unit))
    pm.OrderedLogistic("rating", pt.dot(X, b) + u[unit], cuts, compute_p=False, observed=rating)


def veteran(scale, effects, X, time, died):
    a, b, k = pm.Normal("a", 0, scale), pm.Normal("b", 0, 2, shape=3), pm.LogNormal("k", 0, 1)
    log_hazard = k * (np.log(time) - a - pt.dot(X, b))
    pm.Potential("time", (died * (pt.log(k) + log_hazard) - pt.exp(log_hazard)).sum())


def coal(scale, effects, year, disasters):
    rates = pm.Exponential("early", scale), pm.Exponential("late", 1)
    present, counts = ~np.isnan(disasters), np.nan_to_num(disasters)
    before, after = (pm.logp(pm.Poisson.dist(rate), counts) * present for rate in rates)
    gain = before - after
    pm.Potential("disasters", after.sum() + pt.logsumexp(pt.cumsum(gain) - gain))


def radon_dp(scale, effects, county, floor, log_radon, **_):
    alpha, b = pm.Uniform("alpha", 0.5, 10), pm.Normal("b", 0, scale)
    sig_0, sigma = (pm.Uniform(n, 0, 100, initval=log_radon.std()) for n in ("sig_0", "sigma"))
    atoms = effects("atoms", pm.Normal("mu_0", 0, 10, initval=log_radon.mean()), sig_0, 100)
    log_left = -pm.Exponential("e", 1, shape=99) / alpha
    log_w = pt.concatenate([pt.log1mexp(log_left), [0]]) + pt.concatenate([[0], log_left.cumsum()])
    rest, n = log_radon - b * floor, np.bincount(county)
    totals = np.bincount(county, log_radon) - b * np.bincount(county, floor)
    table = (totals[:, None] * atoms - 0.5 * n[:, None] * atoms**2) / sigma**2
    common = pm.logp(pm.Normal.dist(0, sigma), rest).sum()
    pm.Potential("log_radon", common + pt.logsumexp(table + log_w, axis=1).sum())


def fitter(name, data, parameters, seed, draws, **variant):
    effects, compiled = centred if variant["centred"] else non_centred, None
    build = partial(regression, REGRESSIONS[name]) if name in REGRESSIONS else globals()[name]
    settings = {"adaptation": "low_rank" if variant["dense"] else "diag"}

    def fit(scale):
        nonlocal compiled
        if compiled:
            compiled = compiled.with_data(scale=scale)
        else:
            with pm.Model() as model:
                build(pm.Data("scale", scale), effects, **data)
            compiled = nutpie.compile_pymc_model(model)
        started = time.perf_counter()
        sizes = {"draws": draws or 1000, "tune": draws, "chains": 4}
        trace = nutpie.sample(compiled, seed=seed, progress_bar=False, **sizes, **settings)
        sampling = time.perf_counter() - started
        values = {parameter: trace.posterior[parameter].values for parameter in parameters}
        return values, trace.sample_stats["diverging"].sum(), sampling

    return fit
