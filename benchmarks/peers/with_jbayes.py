"""The models in jbayes, under its default settings."""

import importlib
import time

import jax

import jbayes
from jbayes.runtime.preload import MODULES

PACKAGES = ("jbayes", "jax")

RADON = """
mu_a      ~ Normal(0, 10)
sigma_a   ~ HalfNormal(1)
a[county] ~ Normal(mu_a, sigma_a)
b         ~ Normal(0, {scale})
sigma     ~ HalfNormal(1)
log_radon ~ Normal(a[county] + b * floor, sigma)
"""
FIXED = "a ~ Normal(0, 5)\nb[len(X[0])] ~ Normal(0, 2)"
TWO_FACTORS = f"""{FIXED}
s[2] ~ HalfNormal(2)
u[fine] ~ Normal(0, s[0])
v[coarse] ~ Normal(0, s[1])
eta = a + X @ b + u[fine] + v[coarse]
"""
SOURCES = {
    "insteval": """
mu ~ Normal(3, 2)
b ~ Normal(0, 1)
sigma ~ HalfNormal(2)
sd[3] ~ HalfNormal(1)
u[s] ~ Normal(0, sd[0])
v[d] ~ Normal(0, sd[1])
w[dept] ~ Normal(0, sd[2])
y ~ Normal(mu + b * service + u[s] + v[d] + w[dept], sigma)
""",
    "chem97": """
m[2] ~ Normal(0, 10)
sd[2] ~ HalfNormal(2)
L ~ LKJCholesky(n=2, eta=2)
sl ~ HalfNormal(1)
sigma ~ HalfNormal(3)
u[school, 2] ~ MvNormal(m, chol=sd[:, None] * L)
v[lea] ~ Normal(0, sl)
score ~ Normal(u[school, 0] + u[school, 1] * gcsecnt + v[lea], sigma)
""",
    "level": """
s ~ HalfNormal(1)
sigma ~ HalfNormal(1)
h[len(y)] ~ GaussianRandomWalk(sigma=s, init_dist=Normal(1, 1))
y ~ Normal(h, sigma)
""",
    "volatility": """
s ~ Exponential(10)
nu ~ Gamma(2, 0.1)
h[len(y)] ~ GaussianRandomWalk(sigma=s, init_dist=Normal(0, 2))
y ~ StudentT(nu, 0, exp(h))
""",
    "gp": """
ell ~ InverseGamma(5, 5)
amp ~ HalfNormal(2)
sigma ~ HalfNormal(1)
f[len(x)] ~ MvNormal(0, cov=amp^2 * exp(-0.5 * ((x[:, None] - x) / ell)^2) + 1e-6 * eye(len(x)))
y ~ Normal(f, sigma)
""",
    "traffic": """
beta0 ~ Normal(0, 1)
sigma ~ HalfNormal(1)
rho ~ Beta(0.5, 0.5)
theta[len(y)] ~ Normal(0, 1)
phi[len(y)] ~ Flat()
target += -0.5 * (phi[node1 - 1] - phi[node2 - 1])^2
target += logpdf(Normal(0, 0.001 * len(y)), sum(phi))
y ~ Poisson(E * exp(beta0 + sigma * (sqrt(1 - rho) * theta + sqrt(rho / scaling_factor) * phi)))
""",
    "ovarian": """
beta0 ~ Normal(0, scale_icept)
tau ~ HalfStudentT(nu_global, 2 * scale_global)
lam[d] ~ HalfStudentT(nu_local, 1)
caux ~ InverseGamma(slab_df / 2, slab_df / 2)
c2 = slab_scale^2 * caux
beta[d] ~ Normal(0, tau * sqrt(c2 * lam^2 / (c2 + tau^2 * lam^2)))
y ~ Bernoulli(invlogit(beta0 + x @ beta))
""",
    "drivers": """
sigma[3] ~ Ordered(HalfStudentT(4, 1))
beta ~ Flat()
lambda ~ Flat()
seasonal[len(y)] ~ Flat()
mu[len(y)] ~ GaussianRandomWalk(sigma=sigma[1], init_dist=Normal(mean(y), 10))
target += logpdf(Normal(0, sigma[0]), year @ seasonal)
y ~ Normal(mu + beta * x + lambda * w + seasonal, sigma[2])
""",
    "ticks": """
b[YEAR] ~ Normal(0, 3)
bh ~ Normal(0, 1)
s[3] ~ HalfNormal(1)
u[BROOD] ~ Normal(0, s[0])
v[LOCATION] ~ Normal(0, s[1])
w[INDEX] ~ Normal(0, s[2])
TICKS ~ Poisson(log_mu=b[YEAR] + bh * cHEIGHT + u[BROOD] + v[LOCATION] + w[INDEX])
""",
    "pupils": f"""{FIXED}
s[4] ~ HalfNormal(2)
L ~ LKJCholesky(n=2, eta=2)
M ~ LKJCholesky(n=2, eta=2)
u[fine, 2] ~ MvNormal(0, chol=s[:2, None] * L)
v[coarse, 2] ~ MvNormal(0, chol=s[2:, None] * M)
noise ~ HalfNormal(2)
y ~ Normal(a + X @ b + u[fine, 0] + v[coarse, 0] + (u[fine, 1] + v[coarse, 1]) * t, noise)
""",
    "vaccines": f"{TWO_FACTORS}y ~ Bernoulli(logit_p=eta)",
    "anger": f"{TWO_FACTORS}y ~ Bernoulli(logit_p=eta)",
    "films": f"{TWO_FACTORS}noise ~ HalfNormal(2)\ny ~ Normal(eta, noise)",
    "visits": f"""{FIXED}
noise ~ HalfNormal(2)
y ~ NegativeBinomial(mu=exp(a + X @ b), alpha=noise)
""",
    "bioassay": """
alpha  ~ Normal(0, {scale})
beta   ~ Normal(0, 100)
deaths ~ Binomial(n, invlogit(alpha + beta * dose))
""",
    "schools": """
mu  ~ Normal(0, {scale})
tau ~ HalfCauchy(5)
theta[school] ~ Normal(mu, tau)
effect ~ Normal(theta[school], se)
""",
    "radon": RADON,
    "radon_us": RADON,
    "wells": """
a    ~ Normal(0, {scale})
b[3] ~ Normal(0, 10)
switched ~ Bernoulli(invlogit(a + b[0] * dist / 100 + b[1] * arsenic + b[2] * educ / 4))
""",
    "irt": """
sigma_theta ~ HalfCauchy(2)
sigma_a     ~ HalfCauchy(2)
sigma_b     ~ HalfCauchy(2)
mu_b        ~ Normal(0, {scale})
theta[person] ~ Normal(0, sigma_theta)
a[item]       ~ LogNormal(0, sigma_a)
b[item]       ~ Normal(mu_b, sigma_b)
correct ~ Bernoulli(logit_p=a[item] * (theta[person] - b[item]))
""",
    "diamonds": """
b[24]     ~ Normal(0, 1)
Intercept ~ StudentT(3, 8, {scale})
sigma     ~ HalfStudentT(3, 10)
Y ~ Normal(Intercept + center(X) @ b, sigma)
""",
    "election": """
b[5] ~ Normal(0, {scale})
s[5] ~ Uniform(0, 100)
u_age[age]         ~ Normal(0, s[0])
u_edu[edu]         ~ Normal(0, s[1])
u_age_edu[age_edu] ~ Normal(0, s[2])
u_state[state]     ~ Normal(0, s[3])
u_region[region]   ~ Normal(0, s[4])
fixed  = b[0] + b[1] * black + b[2] * female + b[3] * previous + b[4] * black * female
varied = u_age[age] + u_edu[edu] + u_age_edu[age_edu] + u_state[state] + u_region[region]
vote ~ Bernoulli(logit_p=fixed + varied)
""",
    "sleep": """
mu_a    ~ Normal(250, 100)
mu_b    ~ Normal(0, {scale})
sigma_a ~ HalfNormal(50)
sigma_b ~ HalfNormal(50)
a[unit] ~ Normal(mu_a, sigma_a)
b[unit] ~ Normal(mu_b, sigma_b)
sigma   ~ HalfNormal(50)
reaction ~ StudentT(4, a[unit] + b[unit] * days, sigma)
""",
    "epilepsy": """
a       ~ Normal(0, {scale})
b[4]    ~ Normal(0, 2)
s       ~ HalfNormal(1)
u[unit] ~ Normal(0, s)
phi     ~ Gamma(2, 0.1)
seizures ~ NegativeBinomial(mu=exp(a + X @ b + u[unit]), alpha=phi)
""",
    "wine": """
cuts[4] ~ Ordered(Normal(0, 5))
b[2]    ~ Normal(0, {scale})
s       ~ Gamma(4, 4)
u[unit] ~ Normal(0, s)
rating  ~ OrderedLogistic(X @ b + u[unit], cuts)
""",
    "veteran": """
a    ~ Normal(0, {scale})
b[3] ~ Normal(0, 2)
k    ~ LogNormal(0, 1)
time ~ Censored(Weibull(shape=k, scale=exp(a + X @ b)), right=died == 0)
""",
    "coal": """
switch ~ DiscreteUniform(0, 110)
early  ~ Exponential({scale})
late   ~ Exponential(1)
disasters ~ Poisson(early if year - 1851 < switch else late)
""",
    "radon_dp": """
alpha ~ Uniform(0.5, 10)
mu_0  ~ Normal(0, 10)
sig_0 ~ Uniform(0, 100)
a[county] ~ DP(alpha, Normal(mu_0, sig_0), K=100)
b     ~ Normal(0, {scale})
sigma ~ Uniform(0, 100)
log_radon ~ Normal(a[county] + b * floor, sigma)
""",
}

# What a notebook imports while its user types.
for module in MODULES:
    importlib.import_module(module)
jax.devices()


def fitter(name, data, parameters, seed, draws):
    def fit(scale):
        source, started = SOURCES[name].format(scale=scale), time.perf_counter()
        fit = jbayes.fit(source, data, seed=seed, draws=draws, warmup=draws, quiet=True).wait()
        # The peers hand over every effect, so those that were integrated out are drawn too.
        unknowns = [v for v in fit.graph.variables.values() if v.role == "parameter"]
        drawn = {v.name: fit.posterior.values(v.name) for v in unknowns if not v.discrete}
        values = {name: drawn[name] if name in drawn else fit[name].values for name in parameters}
        sampling = time.perf_counter() - started  # All of it is scaled up, if any is.
        return values, fit.snapshot.draws.stats["diverging"].sum(), sampling

    return fit
