"""The models in NumPyro: float64, NUTS with its defaults, and a CPU device for each chain."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from models import levels
from numpyro import factor, sample
from numpyro.infer import MCMC, NUTS

PACKAGES = ("numpyro", "jax")

numpyro.set_host_device_count(4)
numpyro.enable_x64()
jax.devices()


def each(name, distribution, size):
    with numpyro.plate(f"{name}_plate", size):
        return sample(name, distribution)


def bioassay(scale, dose, n, deaths):
    alpha = sample("alpha", dist.Normal(0, scale))
    beta = sample("beta", dist.Normal(0, 100))
    sample("deaths", dist.Binomial(n, logits=alpha + beta * dose), obs=deaths)


def schools(scale, school, effect, se):
    mu = sample("mu", dist.Normal(0, scale))
    tau = sample("tau", dist.HalfCauchy(5))
    theta = each("theta", dist.Normal(mu, tau), levels(school))
    sample("effect", dist.Normal(theta[school], se), obs=effect)


def radon(scale, county, floor, log_radon, **_):
    mu_a = sample("mu_a", dist.Normal(0, 10))
    sigma_a = sample("sigma_a", dist.HalfNormal(1))
    a = each("a", dist.Normal(mu_a, sigma_a), levels(county))
    b = sample("b", dist.Normal(0, scale))
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("log_radon", dist.Normal(a[county] + b * floor, sigma), obs=log_radon)


radon_us = radon


def wells(scale, switched, arsenic, educ, **others):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 10), 3)
    eta = a + b[0] * (others["dist"] / 100) + b[1] * arsenic + b[2] * (educ / 4)
    sample("switched", dist.Bernoulli(logits=eta), obs=switched)


def irt(scale, item, person, correct):
    sigma_theta = sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = sample("sigma_b", dist.HalfCauchy(2))
    mu_b = sample("mu_b", dist.Normal(0, scale))
    theta = each("theta", dist.Normal(0, sigma_theta), levels(person))
    a = each("a", dist.LogNormal(0, sigma_a), levels(item))
    b = each("b", dist.Normal(mu_b, sigma_b), levels(item))
    sample("correct", dist.Bernoulli(logits=a[item] * (theta[person] - b[item])), obs=correct)


def diamonds(scale, X, Y):
    b = each("b", dist.Normal(0, 1), 24)
    intercept = sample("Intercept", dist.StudentT(3, 8, scale))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("Y", dist.Normal(intercept + jnp.dot(X - X.mean(0), b), sigma), obs=Y)


def election(scale, vote, black, female, previous, **groups):
    b = each("b", dist.Normal(0, scale), 5)
    s = each("s", dist.Uniform(0, 100), 5)
    eta = b[0] + b[1] * black + b[2] * female + b[3] * previous + b[4] * (black * female)
    for number, (name, codes) in enumerate(groups.items()):
        eta += each(f"u_{name}", dist.Normal(0, s[number]), levels(codes))[codes]
    sample("vote", dist.Bernoulli(logits=eta), obs=vote)


def sleep(scale, unit, days, reaction):
    mu_a = sample("mu_a", dist.Normal(250, 100))
    mu_b = sample("mu_b", dist.Normal(0, scale))
    a = each("a", dist.Normal(mu_a, sample("sigma_a", dist.HalfNormal(50))), levels(unit))
    b = each("b", dist.Normal(mu_b, sample("sigma_b", dist.HalfNormal(50))), levels(unit))
    sigma = sample("sigma", dist.HalfNormal(50))
    sample("reaction", dist.StudentT(4, a[unit] + b[unit] * days, sigma), obs=reaction)


def epilepsy(scale, unit, X, seizures):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 2), 4)
    u = each("u", dist.Normal(0, sample("s", dist.HalfNormal(1))), levels(unit))
    phi = sample("phi", dist.Gamma(2, 0.1))
    mu = jnp.exp(a + jnp.dot(X, b) + u[unit])
    sample("seizures", dist.NegativeBinomial2(mu, phi), obs=seizures)


def wine(scale, unit, X, rating):
    cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (4,)))
    factor("cuts_prior", dist.Normal(0, 5).log_prob(cuts).sum())
    b = each("b", dist.Normal(0, scale), 2)
    u = each("u", dist.Normal(0, sample("s", dist.Gamma(4, 4))), levels(unit))
    sample("rating", dist.OrderedLogistic(jnp.dot(X, b) + u[unit], cuts), obs=rating)


def veteran(scale, X, time, died):
    a = sample("a", dist.Normal(0, scale))
    b = each("b", dist.Normal(0, 2), 3)
    k = sample("k", dist.LogNormal(0, 1))
    log_hazard = k * (np.log(time) - a - jnp.dot(X, b))
    factor("time", (died * (jnp.log(k) + log_hazard) - jnp.exp(log_hazard)).sum())


def coal(scale, year, disasters):
    early, late = sample("early", dist.Exponential(scale)), sample("late", dist.Exponential(1))
    present, counts = ~np.isnan(disasters), np.nan_to_num(disasters)
    before, after = (dist.Poisson(rate).log_prob(counts) * present for rate in (early, late))
    gain = before - after
    factor("disasters", after.sum() + logsumexp(jnp.cumsum(gain) - gain))


def radon_dp(scale, county, floor, log_radon, **_):
    alpha = sample("alpha", dist.Uniform(0.5, 10))
    base = dist.Normal(sample("mu_0", dist.Normal(0, 10)), sample("sig_0", dist.Uniform(0, 100)))
    atoms, v = each("atoms", base, 100), each("v", dist.Beta(1, alpha), 99)
    log_w = jnp.append(jnp.log(v), 0) + jnp.append(0, jnp.cumsum(jnp.log1p(-v)))
    b = sample("b", dist.Normal(0, scale))
    sigma = sample("sigma", dist.Uniform(0, 100))
    rest, n = log_radon - b * floor, np.bincount(county)
    totals = jax.ops.segment_sum(rest, county, len(n))
    table = (totals[:, None] * atoms - 0.5 * n[:, None] * atoms**2) / sigma**2
    factor(
        "log_radon", dist.Normal(0, sigma).log_prob(rest).sum() + logsumexp(table + log_w, 1).sum()
    )


def fitter(name, data, parameters, seed, draws):
    compiles = []

    def note(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            compiles.append((seconds, time.perf_counter()))

    jax.monitoring.register_event_duration_secs_listener(note)

    def fit(scale):
        compiles.clear()
        sampler = NUTS(lambda: globals()[name](scale, **data))
        sizes = {"num_warmup": draws or 1000, "num_samples": draws or 1000, "num_chains": 4}
        mcmc = MCMC(sampler, **sizes, progress_bar=False)
        mcmc.run(jax.random.key(seed))
        samples = mcmc.get_samples(group_by_chain=True)
        values = {parameter: np.asarray(samples[parameter]) for parameter in parameters}
        # Sampling starts when the sampler, by far the longest compile, is ready.
        sampling = time.perf_counter() - max(compiles)[1]
        return values, np.sum(mcmc.get_extra_fields()["diverging"]), sampling

    return fit
