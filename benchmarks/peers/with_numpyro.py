"""The models in NumPyro: float64, NUTS, and a CPU device for each chain.

The whole run is compiled as one function of the edited constant, so an edit needs no compile.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from models import REGRESSIONS, levels, parent, seasonal_basis, summed
from numpyro import deterministic, factor, sample
from numpyro.infer import MCMC, NUTS, init_to_uniform
from suite import MODELS

PACKAGES = ("numpyro", "jax")

numpyro.set_host_device_count(4)
numpyro.enable_x64()
jax.devices()


def each(name, distribution, size):
    with numpyro.plate(f"{name}_plate", size):
        return sample(name, distribution)


def centred(name, mu, sigma, size):
    return each(name, dist.Normal(mu, sigma), size)


def non_centred(name, mu, sigma, size):
    return deterministic(name, mu + sigma * each(f"{name}_z", dist.Normal(), size))


def flat(name, size=None):
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), (size,) if size else ()))


def walk(name, effects, start, sigma, size):
    if effects is non_centred:
        steps = effects(f"{name}_steps", 0, sigma, size - 1)
        return jnp.cumsum(jnp.append(sample(f"{name}_start", start), steps))
    path = flat(name, size)
    steps = dist.Normal(0, sigma).log_prob(jnp.diff(path))
    factor(f"{name}_prior", start.log_prob(path[0]) + steps.sum())
    return path


def insteval(scale, effects, s, d, dept, service, y):
    mu, b = sample("mu", dist.Normal(3, 2)), sample("b", dist.Normal(0, 1))
    sigma, sd = sample("sigma", dist.HalfNormal(2)), each("sd", dist.HalfNormal(1), 3)
    u, v = effects("u", 0, sd[0], levels(s)), effects("v", 0, sd[1], levels(d))
    lecturer = mu + v + effects("w", 0, sd[2], levels(dept))[parent(d, dept)]
    sample("y", dist.Normal(b * service + u[s] + lecturer[d], sigma), obs=y)


def chem97(scale, effects, lea, school, gcsecnt, score):
    m, sd = each("m", dist.Normal(0, 10), 2), each("sd", dist.HalfNormal(2), 2)
    lower = sd[:, None] * sample("L", dist.LKJCholesky(2, 2))
    u = m[:, None] + lower @ sample("z", dist.Normal().expand([2, levels(school)]).to_event(2))
    v = effects("v", 0, sample("sl", dist.HalfNormal(1)), levels(lea))
    mu = (u[0] + v[parent(school, lea)])[school] + u[1][school] * gcsecnt
    sample("score", dist.Normal(mu, sample("sigma", dist.HalfNormal(3))), obs=score)


def level(scale, effects, y):
    s, sigma = sample("s", dist.HalfNormal(1)), sample("sigma", dist.HalfNormal(1))

    def kalman(state, seen):
        h, variance = state
        total = variance + sigma**2
        gain = variance / total
        return (h + gain * (seen - h), gain * sigma**2 + s**2), (h, total)

    ahead, total = jax.lax.scan(kalman, (1.0, 1.0), y)[1]
    sample("y", dist.Normal(ahead, jnp.sqrt(total)), obs=y)


def volatility(scale, effects, y):
    h = walk("h", effects, dist.Normal(0, 2), sample("s", dist.Exponential(10)), len(y))
    sample("y", dist.StudentT(sample("nu", dist.Gamma(2, 0.1)), 0, jnp.exp(h)), obs=y)


def gp(scale, effects, x, y):
    ell, amp = sample("ell", dist.InverseGamma(5, 5)), sample("amp", dist.HalfNormal(2))
    noise = (sample("sigma", dist.HalfNormal(1)) ** 2 + 1e-6) * np.eye(len(x))
    cov = amp**2 * jnp.exp(-0.5 * (x[:, None] - x) ** 2 / ell**2) + noise
    sample("y", dist.MultivariateNormal(np.zeros(len(x)), cov), obs=y)


def traffic(scale, effects, node1, node2, y, E, scaling_factor, **_):
    beta0, sigma = sample("beta0", dist.Normal(0, 1)), sample("sigma", dist.HalfNormal(1))
    rho = sample("rho", dist.Beta(0.5, 0.5))
    theta, phi = each("theta", dist.Normal(), len(y)), flat("phi", len(y))
    factor("edges", -0.5 * jnp.sum((phi[node1 - 1] - phi[node2 - 1]) ** 2))
    factor("total", dist.Normal(0, 0.001 * len(y)).log_prob(phi.sum()))
    eta = beta0 + sigma * (jnp.sqrt(1 - rho) * theta + jnp.sqrt(rho / scaling_factor) * phi)
    factor("y", jnp.sum(y * eta - E * jnp.exp(eta)))


def ovarian(scale, effects, x, y, scale_icept, scale_global, slab_scale, slab_df, **nu):
    beta0, size = sample("beta0", dist.Normal(0, scale_icept)), x.shape[1]
    tau = sample(
        "tau", dist.FoldedDistribution(dist.StudentT(nu["nu_global"], 0, 2 * scale_global))
    )
    lam = each("lam", dist.FoldedDistribution(dist.StudentT(nu["nu_local"])), size)
    c2 = slab_scale**2 * sample("caux", dist.InverseGamma(slab_df / 2, slab_df / 2))
    beta = effects("beta", 0, jax.lax.rsqrt(1 / (tau * lam) ** 2 + 1 / c2), size)
    sample("y", dist.Bernoulli(logits=beta0 + jnp.dot(x, beta)), obs=y)


def drivers(scale, effects, x, w, y, year, **_):
    sigma = sample(
        "sigma", dist.ImproperUniform(dist.constraints.positive_ordered_vector, (), (3,))
    )
    factor("sigma_prior", dist.StudentT(4).log_prob(sigma).sum())
    mu = walk("mu", effects, dist.Normal(y.mean(), 10), sigma[1], len(y))
    if effects is non_centred:
        sums = effects("sums", 0, sigma[0], len(year))
        seasonal = jnp.dot(seasonal_basis(year), jnp.append(flat("months", 11), sums))
    else:
        seasonal = flat("seasonal", len(y))
        factor("sums", dist.Normal(0, sigma[0]).log_prob(jnp.dot(year, seasonal)).sum())
    sample("y", dist.Normal(mu + flat("beta") * x + flat("lambda") * w + seasonal, sigma[2]), obs=y)


def ticks(scale, effects, YEAR, cHEIGHT, TICKS, BROOD, LOCATION, INDEX):
    b, s = each("b", dist.Normal(0, 3), levels(YEAR)), each("s", dist.HalfNormal(1), 3)
    eta = b[YEAR] + sample("bh", dist.Normal(0, 1)) * cHEIGHT
    for number, codes in enumerate([BROOD, LOCATION, INDEX]):
        eta += effects("uvw"[number], 0, s[number], levels(codes))[codes]
    factor("TICKS", jnp.sum(TICKS * eta - jnp.exp(eta)))


def regression(family, scale, effects, y, X, fine=None, coarse=None, t=None):
    eta = sample("a", dist.Normal(0, 5)) + jnp.dot(X, each("b", dist.Normal(0, 2), X.shape[1]))
    if t is not None:
        s, both = each("s", dist.HalfNormal(2), 4).reshape(2, 2), []
        for k, codes in enumerate([fine, coarse]):
            white = sample(f"z{k}", dist.Normal().expand([2, levels(codes)]).to_event(2))
            both.append(s[k, :, None] * sample(f"L{k}", dist.LKJCholesky(2, 2)) @ white)
        base, slope = (summed(u, v, fine, coarse) for u, v in zip(*both, strict=True))
        eta += base + slope * t
    elif fine is not None:
        s = each("s", dist.HalfNormal(2), 2)
        u, v = effects("u", 0, s[0], levels(fine)), effects("v", 0, s[1], levels(coarse))
        eta += summed(u, v, fine, coarse)
    if family == "bernoulli":
        sample("y", dist.Bernoulli(logits=eta), obs=y)
    elif family == "normal":
        sample("y", dist.Normal(eta, sample("noise", dist.HalfNormal(2))), obs=y)
    else:
        noise = sample("noise", dist.HalfNormal(2))
        sample("y", dist.NegativeBinomialLogits(noise, eta - jnp.log(noise)), obs=y)


def bioassay(scale, effects, dose, n, deaths):
    alpha = sample("alpha", dist.Normal(0, scale))
    beta = sample("beta", dist.Normal(0, 100))
    sample("deaths", dist.Binomial(n, logits=alpha + beta * dose), obs=deaths)


def schools(scale, effects, school, effect, se):
    mu = sample("mu", dist.Normal(0, scale))
    tau = sample("tau", dist.HalfCauchy(5))
    theta = effects("theta", mu, tau, levels(school))
    sample("effect", dist.Normal(theta[school], se), obs=effect)


def radon(scale, effects, county, floor, log_radon, **_):
    mu_a = sample("mu_a", dist.Normal(0, 10))
    sigma_a = sample("sigma_a", dist.HalfNormal(1))
    a = effects("a", mu_a, sigma_a, levels(county))
    b = sample("b", dist.Normal(0, scale))
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("log_radon", dist.Normal(a[county] + b * floor, sigma), obs=log_radon)


radon_us = radon


def wells(scale, effects, switched, arsenic, educ, **others):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 10), 3)
    eta = a + b[0] * (others["dist"] / 100) + b[1] * arsenic + b[2] * (educ / 4)
    sample("switched", dist.Bernoulli(logits=eta), obs=switched)


def irt(scale, effects, item, person, correct):
    sigma_theta = sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = sample("sigma_b", dist.HalfCauchy(2))
    mu_b = sample("mu_b", dist.Normal(0, scale))
    theta = effects("theta", 0, sigma_theta, levels(person))
    a = deterministic("a", jnp.exp(effects("log_a", 0, sigma_a, levels(item))))
    b = effects("b", mu_b, sigma_b, levels(item))
    sample("correct", dist.Bernoulli(logits=a[item] * (theta[person] - b[item])), obs=correct)


def diamonds(scale, effects, X, Y):
    b = each("b", dist.Normal(0, 1), 24)
    intercept = sample("Intercept", dist.StudentT(3, 8, scale))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("Y", dist.Normal(intercept + jnp.dot(X - X.mean(0), b), sigma), obs=Y)


def election(scale, effects, vote, black, female, previous, **groups):
    b = each("b", dist.Normal(0, scale), 5)
    s = each("s", dist.Uniform(0, 100), 5)
    eta = b[0] + b[1] * black + b[2] * female + b[3] * previous + b[4] * (black * female)
    for number, (name, codes) in enumerate(groups.items()):
        eta += effects(f"u_{name}", 0, s[number], levels(codes))[codes]
    sample("vote", dist.Bernoulli(logits=eta), obs=vote)


def sleep(scale, effects, unit, days, reaction):
    mu_a = sample("mu_a", dist.Normal(250, 100))
    mu_b = sample("mu_b", dist.Normal(0, scale))
    a = effects("a", mu_a, sample("sigma_a", dist.HalfNormal(50)), levels(unit))
    b = effects("b", mu_b, sample("sigma_b", dist.HalfNormal(50)), levels(unit))
    sigma = sample("sigma", dist.HalfNormal(50))
    sample("reaction", dist.StudentT(4, a[unit] + b[unit] * days, sigma), obs=reaction)


def epilepsy(scale, effects, unit, X, seizures):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 2), 4)
    u = effects("u", 0, sample("s", dist.HalfNormal(1)), levels(unit))
    phi = sample("phi", dist.Gamma(2, 0.1))
    mu = jnp.exp(a + jnp.dot(X, b) + u[unit])
    sample("seizures", dist.NegativeBinomial2(mu, phi), obs=seizures)


def wine(scale, effects, unit, X, rating):
    cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (4,)))
    factor("cuts_prior", dist.Normal(0, 5).log_prob(cuts).sum())
    b = each("b", dist.Normal(0, scale), 2)
    u = effects("u", 0, sample("s", dist.Gamma(4, 4)), levels(unit))
    sample("rating", dist.OrderedLogistic(jnp.dot(X, b) + u[unit], cuts), obs=rating)


def veteran(scale, effects, X, time, died):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 2), 3)
    k = sample("k", dist.LogNormal(0, 1))
    log_hazard = k * (np.log(time) - a - jnp.dot(X, b))
    factor("time", (died * (jnp.log(k) + log_hazard) - jnp.exp(log_hazard)).sum())


def coal(scale, effects, year, disasters):
    early, late = sample("early", dist.Exponential(scale)), sample("late", dist.Exponential(1))
    present, counts = ~np.isnan(disasters), np.nan_to_num(disasters)
    before, after = (dist.Poisson(rate).log_prob(counts) * present for rate in (early, late))
    gain = before - after
    factor("disasters", after.sum() + logsumexp(jnp.cumsum(gain) - gain))


def radon_dp(scale, effects, county, floor, log_radon, **_):
    alpha = sample("alpha", dist.Uniform(0.5, 10))
    mu_0, sig_0 = sample("mu_0", dist.Normal(0, 10)), sample("sig_0", dist.Uniform(0, 100))
    atoms, cut = effects("atoms", mu_0, sig_0, 100), each("e", dist.Exponential(1), 99) / alpha
    log_w = jnp.append(jnp.log(-jnp.expm1(-cut)), 0) - jnp.append(0, jnp.cumsum(cut))
    b = sample("b", dist.Normal(0, scale))
    sigma = sample("sigma", dist.Uniform(0, 100))
    rest, n = log_radon - b * floor, np.bincount(county)
    totals = jax.ops.segment_sum(rest, county, len(n))
    table = (totals[:, None] * atoms - 0.5 * n[:, None] * atoms**2) / sigma**2
    factor(
        "log_radon", dist.Normal(0, sigma).log_prob(rest).sum() + logsumexp(table + log_w, 1).sum()
    )


def fitter(name, data, parameters, seed, draws, **variant):
    effects, compiled = centred if variant["centred"] else non_centred, None
    build = partial(regression, REGRESSIONS[name]) if name in REGRESSIONS else globals()[name]

    def chain(key, scale):
        model = partial(build, scale, effects, **data)
        sizes = {"num_warmup": draws or 1000, "num_samples": draws or 1000}
        start = init_to_uniform(radius=MODELS[name].radius)
        sampler = NUTS(model, dense_mass=variant["dense"], init_strategy=start)
        mcmc = MCMC(sampler, **sizes, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    def fit(scale):
        nonlocal compiled
        inputs = jax.random.split(jax.random.key(seed), 4), np.full(4, scale)
        compiled = compiled or jax.pmap(chain).lower(*inputs).compile()
        started = time.perf_counter()
        samples, diverging = jax.tree.map(np.asarray, compiled(*inputs))
        sampling = time.perf_counter() - started
        return (
            {parameter: samples[parameter] for parameter in parameters},
            diverging.sum(),
            sampling,
        )

    return fit
