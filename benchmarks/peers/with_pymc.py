"""The models in PyMC, sampled by nutpie with its defaults.

A tuned model has its group effects non-centred, takes the edited constant as data, and has the
low-rank metric if its parameters are strongly correlated.
"""

import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.link.numba.dispatch  # noqa: F401 (imported on the first compile otherwise)
import pytensor.tensor as pt
from models import levels

PACKAGES = ("pymc", "nutpie")
CORRELATED = ("wells", "diamonds", "election", "veteran")


def centred(name, mu, sigma, size):
    return pm.Normal(name, mu, sigma, shape=size)


def non_centred(name, mu, sigma, size):
    return pm.Deterministic(name, mu + sigma * pm.Normal(f"{name}_z", shape=size))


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
    tuned = effects is non_centred
    near_data = {"initval": log_radon.std()} if tuned else {}
    alpha, b = pm.Uniform("alpha", 0.5, 10), pm.Normal("b", 0, scale)
    sig_0, sigma = (pm.Uniform(name, 0, 100, **near_data) for name in ("sig_0", "sigma"))
    mu_0 = pm.Normal("mu_0", 0, 10, initval=log_radon.mean() if tuned else None)
    atoms = effects("atoms", mu_0, sig_0, 100)
    if tuned:
        log_left = -pm.Exponential("e", 1, shape=99) / alpha
    else:
        log_left = pt.log1p(-pm.Beta("v", 1, alpha, shape=99))
    log_w = pt.concatenate([pt.log1mexp(log_left), [0]]) + pt.concatenate([[0], log_left.cumsum()])
    rest, n = log_radon - b * floor, np.bincount(county)
    totals = np.bincount(county, log_radon) - b * np.bincount(county, floor)
    table = (totals[:, None] * atoms - 0.5 * n[:, None] * atoms**2) / sigma**2
    common = pm.logp(pm.Normal.dist(0, sigma), rest).sum()
    pm.Potential("log_radon", common + pt.logsumexp(table + log_w, axis=1).sum())


def fitter(name, data, parameters, seed, draws, tuned=False, **settings):
    compiled = None
    settings.setdefault("adaptation", "low_rank" if name in CORRELATED else "diag")

    def fit(scale):
        nonlocal compiled
        if tuned and compiled:
            compiled = compiled.with_data(scale=float(scale))
        else:
            with pm.Model() as model:
                constant = pm.Data("scale", float(scale)) if tuned else scale
                globals()[name](constant, non_centred if tuned else centred, **data)
            compiled = nutpie.compile_pymc_model(model)
        started = time.perf_counter()
        sizes = {"draws": draws or 1000, "tune": draws, "chains": 4}
        trace = nutpie.sample(compiled, seed=seed, progress_bar=False, **sizes, **settings)
        sampling = time.perf_counter() - started
        values = {parameter: trace.posterior[parameter].values for parameter in parameters}
        return values, trace.sample_stats["diverging"].sum(), sampling

    return fit
