"""The models in Stan: vectorised, with its GLM densities, and with the edited constant as data."""

import re
from typing import NamedTuple

import numpy as np
from models import is_group, levels, parent, seasonal_basis


class Program(NamedTuple):
    """The data block is written from the data."""

    parameters: str
    model: str
    effects: tuple = ()
    """Normal vectors, each a name, a size, a mean and a scale, which may be centred or not."""
    derived: str = ""


RADON = Program(
    "real mu_a, b; real<lower=0> sigma_a, sigma;",
    """mu_a ~ normal(0, 10); sigma_a ~ normal(0, 1); b ~ normal(0, scale); sigma ~ normal(0, 1);
    log_radon ~ normal_id_glm(X, a[county], [b]', sigma);""",
    [("a", "N_county", "mu_a", "sigma_a")],
)
ELECTION = ("age", "edu", "age_edu", "state", "region")
VOLATILITY = "s ~ exponential(10); nu ~ gamma(2, 0.1); y ~ student_t(nu, 0, exp(h));"
DRIVERS = """sigma ~ student_t(4, 0, 1);
    y ~ normal(mu + beta * x + lambda * w + seasonal, sigma[3]);"""
FIXED = "a ~ normal(0, 5); b ~ normal(0, 2);"
TWO_FACTORS = [("u", "N_fine", "0", "s[1]"), ("v", "N_coarse", "0", "s[2]")]

PROGRAMS = {
    "insteval": Program(
        "real mu, b; real<lower=0> sigma; vector<lower=0>[3] sd;",
        """mu ~ normal(3, 2); b ~ normal(0, 1); sigma ~ normal(0, 2); sd ~ normal(0, 1);
        y ~ normal_id_glm(X, u[s] + (mu + v + w[dept_of_d])[d], [b]', sigma);""",
        [("u", "N_s", "0", "sd[1]"), ("v", "N_d", "0", "sd[2]"), ("w", "N_dept", "0", "sd[3]")],
    ),
    "chem97": Program(
        """vector[2] m; vector<lower=0>[2] sd; cholesky_factor_corr[2] L; real<lower=0> sl, sigma;
        vector[N_school] z1, z2;""",
        """vector[N_school] level = m[1] + sd[1] * z1 + v[lea_of_school];
        vector[N_school] slope = m[2] + sd[2] * L[2, 1] * z1 + sd[2] * L[2, 2] * z2;
        m ~ normal(0, 10); sd ~ normal(0, 2); L ~ lkj_corr_cholesky(2);
        sl ~ normal(0, 1); sigma ~ normal(0, 3); z1 ~ std_normal(); z2 ~ std_normal();
        score ~ normal(level[school] + slope[school] .* gcsecnt, sigma);""",
        [("v", "N_lea", "0", "sl")],
    ),
    "level": Program(
        "real<lower=0> s, sigma;",
        """vector[N] ahead, total; real h = 1; real variance_h = 1;
        real q = square(s); real r = square(sigma);
        for (t in 1:N) {
          real sum_t = variance_h + r; real gain = variance_h / sum_t;
          ahead[t] = h; total[t] = sum_t;
          h += gain * (y[t] - h); variance_h = gain * r + q;
        }
        s ~ normal(0, 1); sigma ~ normal(0, 1); y ~ normal(ahead, sqrt(total));""",
    ),
    "volatility": Program(
        "real<lower=0> s, nu; real start; vector[N - 1] z;",
        f"start ~ normal(0, 2); z ~ std_normal(); {VOLATILITY}",
        derived="vector[N] h = cumulative_sum(append_row(start, s * z));",
    ),
    "gp": Program(
        "real<lower=0> ell, amp, sigma;",
        """matrix[N, N] K = gp_exp_quad_cov(to_array_1d(x), amp, ell);
        ell ~ inv_gamma(5, 5); amp ~ normal(0, 2); sigma ~ normal(0, 1);
        y ~ multi_normal_cholesky(
            rep_vector(0, N), cholesky_decompose(add_diag(K, square(sigma) + 1e-6)));""",
    ),
    "traffic": Program(
        "real beta0; real<lower=0> sigma; real<lower=0, upper=1> rho; vector[N] theta, phi;",
        """beta0 ~ normal(0, 1); sigma ~ normal(0, 1); rho ~ beta(0.5, 0.5); theta ~ std_normal();
        target += -0.5 * dot_self(phi[node1] - phi[node2]); sum(phi) ~ normal(0, 0.001 * N);
        y ~ poisson_log(log_E + beta0 + sigma * sqrt(1 - rho) * theta
            + sigma * sqrt(rho / scaling_factor) * phi);""",
    ),
    "ovarian": Program(
        "real beta0; real<lower=0> tau, caux; vector<lower=0>[d] lam; vector[d] z;",
        """beta0 ~ normal(0, scale_icept); tau ~ student_t(nu_global, 0, 2 * scale_global);
        lam ~ student_t(nu_local, 0, 1); caux ~ inv_gamma(0.5 * slab_df, 0.5 * slab_df);
        z ~ std_normal(); y ~ bernoulli_logit_glm(x, beta0, beta);""",
        derived="""vector[d] beta
            = z .* inv_sqrt(inv_square(tau * lam) + inv(square(slab_scale) * caux));""",
    ),
    "drivers": Program(
        """positive_ordered[3] sigma; real beta, lambda, start;
        vector[N - 1] z; vector[11] months; vector[N - 11] shocks;""",
        f"start ~ normal(mean(y), 10); z ~ std_normal(); shocks ~ std_normal(); {DRIVERS}",
        derived="""vector[N] mu = cumulative_sum(append_row(start, sigma[2] * z));
        vector[N] seasonal = basis * append_row(months, sigma[1] * shocks);""",
    ),
    "ticks": Program(
        "vector[N_YEAR] b; real bh; vector<lower=0>[3] s;",
        """b ~ normal(0, 3); bh ~ normal(0, 1); s ~ normal(0, 1);
        TICKS ~ poisson_log(b[YEAR] + bh * cHEIGHT + u[BROOD] + v[LOCATION] + w[INDEX]);""",
        [
            ("u", "N_BROOD", "0", "s[1]"),
            ("v", "N_LOCATION", "0", "s[2]"),
            ("w", "N_INDEX", "0", "s[3]"),
        ],
    ),
    "pupils": Program(
        """real a; vector[K] b; vector<lower=0>[4] s; cholesky_factor_corr[2] L, M;
        real<lower=0> noise; vector[N_fine] z1, z2; vector[N_coarse] w1, w2;""",
        f"""vector[N_fine] level = a + s[1] * z1 + (s[3] * w1)[coarse_of_fine];
        vector[N_fine] slope = s[2] * L[2, 1] * z1 + s[2] * L[2, 2] * z2
            + (s[4] * M[2, 1] * w1 + s[4] * M[2, 2] * w2)[coarse_of_fine];
        {FIXED} s ~ normal(0, 2); noise ~ normal(0, 2);
        L ~ lkj_corr_cholesky(2); M ~ lkj_corr_cholesky(2);
        z1 ~ std_normal(); z2 ~ std_normal(); w1 ~ std_normal(); w2 ~ std_normal();
        y ~ normal_id_glm(X, level[fine] + slope[fine] .* t, b, noise);""",
    ),
    "vaccines": Program(
        "real a; vector[K] b; vector<lower=0>[2] s;",
        f"""{FIXED} s ~ normal(0, 2);
        y ~ bernoulli_logit_glm(X, (a + u + v[coarse_of_fine])[fine], b);""",
        TWO_FACTORS,
    ),
    "anger": Program(
        "real a; vector[K] b; vector<lower=0>[2] s;",
        f"{FIXED} s ~ normal(0, 2); y ~ bernoulli_logit_glm(X, u[fine] + (a + v)[coarse], b);",
        TWO_FACTORS,
    ),
    "films": Program(
        "real a; vector[K] b; vector<lower=0>[2] s; real<lower=0> noise;",
        f"""{FIXED} s ~ normal(0, 2); noise ~ normal(0, 2);
        y ~ normal_id_glm(X, u[fine] + (a + v)[coarse], b, noise);""",
        TWO_FACTORS,
    ),
    "visits": Program(
        "real a; vector[K] b; real<lower=0> noise;",
        f"{FIXED} noise ~ normal(0, 2); y ~ neg_binomial_2_log_glm(X, a, b, noise);",
    ),
    "bioassay": Program(
        "real alpha, beta;",
        """alpha ~ normal(0, scale); beta ~ normal(0, 100);
        deaths ~ binomial_logit(n, alpha + beta * dose);""",
    ),
    "schools": Program(
        "real mu; real<lower=0> tau;",
        "mu ~ normal(0, scale); tau ~ cauchy(0, 5); effect ~ normal(theta[school], se);",
        [("theta", "N_school", "mu", "tau")],
    ),
    "radon": RADON,
    "radon_us": RADON,
    "wells": Program(
        "real a; vector[3] b;",
        "a ~ normal(0, scale); b ~ normal(0, 10); switched ~ bernoulli_logit_glm(X, a, b);",
    ),
    "irt": Program(
        "real<lower=0> sigma_theta, sigma_a, sigma_b; real mu_b;",
        """sigma_theta ~ cauchy(0, 2); sigma_a ~ cauchy(0, 2); sigma_b ~ cauchy(0, 2);
        mu_b ~ normal(0, scale);
        correct ~ bernoulli_logit(a[item] .* (theta[person] - b[item]));""",
        [
            ("theta", "N_person", "0", "sigma_theta"),
            ("log_a", "N_item", "0", "sigma_a"),
            ("b", "N_item", "mu_b", "sigma_b"),
        ],
        "vector[N_item] a = exp(log_a);",
    ),
    "diamonds": Program(
        "vector[24] b; real Intercept; real<lower=0> sigma;",
        """b ~ normal(0, 1); Intercept ~ student_t(3, 8, scale); sigma ~ student_t(3, 0, 10);
        Y ~ normal_id_glm(X, Intercept, b, sigma);""",
    ),
    "election": Program(
        "vector[5] b; vector<lower=0, upper=100>[5] s;",
        f"""b ~ normal(0, scale);
        vote ~ bernoulli_logit_glm(X, {" + ".join(f"u_{g}[{g}]" for g in ELECTION)}, b);""",
        [(f"u_{group}", f"N_{group}", "0", f"s[{n}]") for n, group in enumerate(ELECTION, 1)],
    ),
    "sleep": Program(
        "real mu_a, mu_b; real<lower=0> sigma_a, sigma_b, sigma;",
        """mu_a ~ normal(250, 100); mu_b ~ normal(0, scale);
        sigma_a ~ normal(0, 50); sigma_b ~ normal(0, 50); sigma ~ normal(0, 50);
        reaction ~ student_t(4, a[unit] + b[unit] .* days, sigma);""",
        [("a", "N_unit", "mu_a", "sigma_a"), ("b", "N_unit", "mu_b", "sigma_b")],
    ),
    "epilepsy": Program(
        "real a; vector[4] b; real<lower=0> s, phi;",
        """a ~ normal(0, scale); b ~ normal(0, 2); s ~ normal(0, 1);
        phi ~ gamma(2, 0.1); seizures ~ neg_binomial_2_log_glm(X, a + u[unit], b, phi);""",
        [("u", "N_unit", "0", "s")],
    ),
    "wine": Program(
        "ordered[4] cuts; vector[2] b; real<lower=0> s;",
        """cuts ~ normal(0, 5); b ~ normal(0, scale); s ~ gamma(4, 4);
        rating ~ ordered_logistic(X * b + u[unit], cuts);""",
        [("u", "N_unit", "0", "s")],
    ),
    "veteran": Program(
        "real a; vector[3] b; real<lower=0> k;",
        """vector[N] log_hazard = k * (log_time - a - X * b);
        a ~ normal(0, scale); b ~ normal(0, 2); k ~ lognormal(0, 1);
        target += dot_product(died, log(k) + log_hazard) - sum(exp(log_hazard));""",
    ),
    "coal": Program(
        "real<lower=0> early, late;",
        """early ~ exponential(scale); late ~ exponential(1);
        target += sum(counts) * log(late) - sum(present) * late
            + log_sum_exp(counts_before * log(early / late) - years_before * (early - late));""",
    ),
    "radon_dp": Program(
        """real<lower=0.5, upper=10> alpha; real mu_0, b; real<lower=0, upper=100> sig_0, sigma;
        vector<lower=0>[99] e;""",
        """vector[100] log_w
            = append_row(log1m_exp(-e / alpha), 0) - append_row(0, cumulative_sum(e / alpha));
        vector[100] slope = atoms / square(sigma); vector[100] curve = 0.5 * atoms .* slope;
        mu_0 ~ normal(0, 10); b ~ normal(0, scale); e ~ exponential(1);
        log_radon ~ normal_id_glm(X, 0, [b]', sigma);
        for (j in 1:N_county)
          target += log_sum_exp(log_w + (radons[j] - b * floors[j]) * slope - homes[j] * curve);""",
        [("atoms", "100", "mu_0", "sig_0")],
    ),
}
CENTRED = {
    "volatility": Program(
        "real<lower=0> s, nu; vector[N] h;",
        f"h[1] ~ normal(0, 2); h[2:] ~ normal(h[:(N - 1)], s); {VOLATILITY}",
    ),
    "drivers": Program(
        "positive_ordered[3] sigma; real beta, lambda; vector[N] mu, seasonal;",
        f"""vector[N + 1] sums = cumulative_sum(append_row(0, seasonal));
        mu[1] ~ normal(mean(y), 10); mu[2:] ~ normal(mu[:(N - 1)], sigma[2]);
        sums[13:] ~ normal(sums[:(N - 11)], sigma[1]); {DRIVERS}""",
    ),
}
"""Those whose centred form takes more than centring their `effects`."""
COUNTS = (
    *("n", "deaths", "switched", "correct", "vote", "seizures", "rating", "y", "TICKS"),
    *("node1", "node2", "dept_of_d", "lea_of_school", "coarse_of_fine"),
)


def extra_data(name, data):
    """What a program's `transformed data` would compute."""
    match name:
        case "insteval":
            return {"X": data["service"][:, None], "dept_of_d": parent(data["d"], data["dept"]) + 1}
        case "chem97":
            return {"lea_of_school": parent(data["school"], data["lea"]) + 1}
        case "traffic":
            return {"log_E": np.log(data["E"])}
        case "drivers":
            return {"basis": seasonal_basis(data["year"])}
        case "pupils" | "vaccines":
            nesting = parent(data["fine"], data["coarse"]) + 1
            return {"K": data["X"].shape[1], "coarse_of_fine": nesting}
        case "anger" | "films" | "visits":
            return {"K": data["X"].shape[1]}
        case "radon" | "radon_us":
            return {"X": data["floor"][:, None]}
        case "radon_dp":
            columns = {"homes": None, "floors": data["floor"], "radons": data["log_radon"]}
            sums = {key: np.bincount(data["county"], values) for key, values in columns.items()}
            return {"X": data["floor"][:, None], **sums}
        case "wells":
            return {"X": np.column_stack([data["dist"] / 100, data["arsenic"], data["educ"] / 4])}
        case "diamonds":
            return {"X": data["X"] - data["X"].mean(0)}
        case "election":
            black, female, previous = data["black"], data["female"], data["previous"]
            return {"X": np.column_stack([0 * black + 1, black, female, previous, black * female])}
        case "wine":
            return {"rating": data["rating"] + 1}
        case "veteran":
            return {"log_time": np.log(data["time"])}
        case "coal":
            counts, present = np.nan_to_num(data["disasters"]), 1.0 * ~np.isnan(data["disasters"])
            before = {"counts_before": counts.cumsum() - counts}
            before["years_before"] = present.cumsum() - present
            return {"counts": counts, "present": present, **before}
    return {}


def prepared(name, data, centred):
    """The data that the program reads, with sizes, and with positions from 1."""
    groups = {column: codes for column, codes in data.items() if is_group(column, codes)}
    found = {"N": len(data.get("y", next(iter(data.values())))), "scale": 1.0}
    found |= {f"N_{group}": levels(codes) for group, codes in groups.items()}
    found |= data | {group: codes + 1 for group, codes in groups.items()} | extra_data(name, data)
    words = set(re.findall(r"\w+", " ".join(map(str, _chosen(name, centred)))))
    return {key: np.asarray(value) for key, value in found.items() if key in words}


def _chosen(name, centred):
    return CENTRED[name] if centred and name in CENTRED else PROGRAMS[name]


def declaration(name, value):
    whole = value.dtype.kind == "i"
    if value.ndim == 0:
        return f"{'int' if whole else 'real'} {name};"
    if value.ndim == 2:
        return f"matrix{list(value.shape)} {name};"
    if whole and (name in COUNTS or is_group(name, value)):
        return f"array[{len(value)}] int {name};"
    return f"vector[{len(value)}] {name};"


def program(name, data, centred):
    """The text of a program for `prepared` data."""
    own = _chosen(name, centred)
    unknowns, derived, priors = [own.parameters], [], []
    for effect, size, mean, scale in own.effects:
        if centred:
            unknowns.append(f"vector[{size}] {effect};")
            priors.append(f"{effect} ~ normal({mean}, {scale});")
        else:
            shift = "" if mean == "0" else f"{mean} + "
            unknowns.append(f"vector[{size}] {effect}_z;")
            derived.append(f"vector[{size}] {effect} = {shift}{scale} * {effect}_z;")
            priors.append(f"{effect}_z ~ std_normal();")
    blocks = {
        "data": [declaration(*item) for item in data.items()],
        "parameters": unknowns,
        "transformed parameters": [*derived, own.derived],
        "model": [own.model, *priors],
    }
    return "\n".join("\n".join([f"{block} {{", *lines, "}"]) for block, lines in blocks.items())
