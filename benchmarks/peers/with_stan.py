"""The models in Stan, through CmdStanPy, vectorised and with Stan's GLM densities."""

import logging
import os
import tempfile
import time
from pathlib import Path

import cmdstanpy
import numpy as np
from models import GROUPS, levels

PACKAGES = ("cmdstanpy",)
logging.getLogger("cmdstanpy").disabled = True

# Each model's parameters block and model block. The data block is written from the data.
RADON = (
    """real mu_a, b; real<lower=0> sigma_a, sigma; vector[N_county] a;""",
    """mu_a ~ normal(0, 10); sigma_a ~ normal(0, 1); a ~ normal(mu_a, sigma_a);
    b ~ normal(0, {scale}); sigma ~ normal(0, 1);
    log_radon ~ normal(a[county] + b * floor_, sigma);""",
)
PROGRAMS = {
    "bioassay": (
        """real alpha, beta;""",
        """alpha ~ normal(0, {scale}); beta ~ normal(0, 100);
        deaths ~ binomial_logit(n, alpha + beta * dose);""",
    ),
    "schools": (
        """real mu; real<lower=0> tau; vector[N_school] theta;""",
        """mu ~ normal(0, {scale}); tau ~ cauchy(0, 5); theta ~ normal(mu, tau);
        effect ~ normal(theta[school], se);""",
    ),
    "radon": RADON,
    "radon_us": RADON,
    "wells": (
        """real a; vector[3] b;""",
        """a ~ normal(0, {scale}); b ~ normal(0, 10); switched ~ bernoulli_logit_glm(X, a, b);""",
    ),
    "irt": (
        """real<lower=0> sigma_theta, sigma_a, sigma_b; real mu_b;
        vector[N_person] theta; vector<lower=0>[N_item] a; vector[N_item] b;""",
        """sigma_theta ~ cauchy(0, 2); sigma_a ~ cauchy(0, 2); sigma_b ~ cauchy(0, 2);
        mu_b ~ normal(0, {scale});
        theta ~ normal(0, sigma_theta); a ~ lognormal(0, sigma_a); b ~ normal(mu_b, sigma_b);
        correct ~ bernoulli_logit(a[item] .* (theta[person] - b[item]));""",
    ),
    "diamonds": (
        """vector[24] b; real Intercept; real<lower=0> sigma;""",
        """b ~ normal(0, 1); Intercept ~ student_t(3, 8, {scale}); sigma ~ student_t(3, 0, 10);
        Y ~ normal_id_glm(X, Intercept, b, sigma);""",
    ),
    "election": (
        """vector[5] b; vector<lower=0, upper=100>[5] s;
        vector[N_age] u_age; vector[N_edu] u_edu; vector[N_age_edu] u_age_edu;
        vector[N_state] u_state; vector[N_region] u_region;""",
        """b ~ normal(0, {scale});
        u_age ~ normal(0, s[1]); u_edu ~ normal(0, s[2]); u_age_edu ~ normal(0, s[3]);
        u_state ~ normal(0, s[4]); u_region ~ normal(0, s[5]);
        vote ~ bernoulli_logit_glm(X, u_age[age] + u_edu[edu] + u_age_edu[age_edu]
            + u_state[state] + u_region[region], b);""",
    ),
    "sleep": (
        """real mu_a, mu_b; real<lower=0> sigma_a, sigma_b, sigma; vector[N_unit] a, b;""",
        """mu_a ~ normal(250, 100); mu_b ~ normal(0, {scale});
        sigma_a ~ normal(0, 50); sigma_b ~ normal(0, 50); sigma ~ normal(0, 50);
        a ~ normal(mu_a, sigma_a); b ~ normal(mu_b, sigma_b);
        reaction ~ student_t(4, a[unit] + b[unit] .* days, sigma);""",
    ),
    "epilepsy": (
        """real a; vector[4] b; real<lower=0> s, phi; vector[N_unit] u;""",
        """a ~ normal(0, {scale}); b ~ normal(0, 2); s ~ normal(0, 1); u ~ normal(0, s);
        phi ~ gamma(2, 0.1); seizures ~ neg_binomial_2_log_glm(X, a + u[unit], b, phi);""",
    ),
    "wine": (
        """ordered[4] cuts; vector[2] b; real<lower=0> s; vector[N_unit] u;""",
        """cuts ~ normal(0, 5); b ~ normal(0, {scale}); s ~ gamma(4, 4); u ~ normal(0, s);
        rating ~ ordered_logistic(X * b + u[unit], cuts);""",
    ),
    "veteran": (
        """real a; vector[3] b; real<lower=0> k;""",
        """vector[N] log_hazard = k * (log_time - a - X * b);
        a ~ normal(0, {scale}); b ~ normal(0, 2); k ~ lognormal(0, 1);
        target += dot_product(died, log(k) + log_hazard) - sum(exp(log_hazard));""",
    ),
}
COUNTS = ("n", "deaths", "switched", "correct", "vote", "seizures", "rating")


def prepared(name, data):
    """The data as Stan wants it: design matrices, positions from 1, and no reserved word."""
    data = {"floor_" if column == "floor" else column: values for column, values in data.items()}
    if name == "wells":
        data["X"] = np.column_stack([data["dist"] / 100, data["arsenic"], data["educ"] / 4])
    if name == "diamonds":
        data["X"] = data["X"] - data["X"].mean(0)
    if name == "election":
        black, female, previous = data["black"], data["female"], data["previous"]
        data["X"] = np.column_stack([np.ones(len(black)), black, female, previous, black * female])
    if name == "veteran":
        data["log_time"] = np.log(data.pop("time"))
    sizes = {f"N_{group}": levels(data[group]) for group in GROUPS if group in data}
    from_one = {column: data[column] + 1 for column in (*GROUPS, "rating") if column in data}
    return {"N": len(next(iter(data.values()))), **sizes, **data, **from_one}


def declaration(name, value):
    if np.ndim(value) == 1:
        return f"array[N] int {name};" if name in GROUPS + COUNTS else f"vector[N] {name};"
    return f"matrix[N, {value.shape[1]}] {name};" if np.ndim(value) else f"int {name};"


def fitter(name, data, parameters, seed, draws):
    data = prepared(name, data)
    inputs = " ".join(declaration(*item) for item in data.items())
    unknowns, model = PROGRAMS[name]

    def fit(scale):
        file = Path(tempfile.mkdtemp()) / "program.stan"
        blocks = {"data": inputs, "parameters": unknowns, "model": model.format(scale=scale)}
        file.write_text("\n".join(f"{block} {{\n{text}\n}}" for block, text in blocks.items()))
        program = cmdstanpy.CmdStanModel(stan_file=file, stanc_options={"O1": True})
        started = time.perf_counter()
        sizes = {"iter_warmup": draws, "iter_sampling": draws, "parallel_chains": os.cpu_count()}
        result = program.sample(data, chains=4, seed=seed, show_progress=False, **sizes)
        sampling = time.perf_counter() - started
        pooled = {parameter: result.stan_variable(parameter) for parameter in parameters}
        values = {name: array.reshape(4, draws or 1000, -1) for name, array in pooled.items()}
        return values, result.divergences.sum(), sampling

    return fit
