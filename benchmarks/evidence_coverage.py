"""How often the evidence's stated error covers the truth, on models whose evidence is known.

python benchmarks/evidence_coverage.py [--seeds 50]
"""

import argparse

import numpy as np
from scipy import integrate, stats

import jbayes


def skewed():
    return "p ~ Beta(1, 1)\ny ~ Binomial(10, p)", {"y": 0}, np.log(1 / 11)


def hierarchical():
    """Rubin's (1981) eight schools. Given `tau`, the effects are jointly Normal."""
    source = """
    mu ~ Normal(0, 5)
    tau ~ HalfCauchy(5)
    theta[school] ~ Normal(mu, tau)
    effect ~ Normal(theta[school], se)
    """
    effect, se = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def joint(tau):
        cov = 25 + np.diag(se**2 + tau**2)
        return stats.multivariate_normal.pdf(effect, cov=cov) * stats.halfcauchy.pdf(tau, scale=5)

    log_z = np.log(integrate.quad(joint, 0, np.inf, epsabs=0)[0])
    return source, {"school": list("ABCDEFGH"), "effect": effect, "se": se}, log_z


def regression():
    """With a conjugate prior on 49 coefficients and the variance, the data follow a Student t."""
    source = """
    variance ~ InverseGamma(3, 2)
    b[49] ~ Normal(0, sqrt(variance))
    y ~ Normal(X @ b, sqrt(variance))
    """
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 49)) + rng.normal(size=(100, 1))
    y = design @ rng.normal(size=49) + rng.normal(size=100)
    shape = 2 / 3 * (np.eye(100) + design @ design.T)
    return source, {"X": design, "y": y}, stats.multivariate_t.logpdf(y, shape=shape, df=6)


def counts():
    """Fifty rates with skewed posteriors. Each count is negative binomial."""
    y = np.random.default_rng(0).negative_binomial(2, 0.5, 50)
    source = "rate[len(y)] ~ Gamma(2, 1)\ny ~ Poisson(rate)"
    return source, {"y": y}, stats.nbinom.logpmf(y, 2, 0.5).sum()


MODELS = {
    "0 successes in 10": skewed,
    "eight schools": hierarchical,
    "regression, 50 dimensions": regression,
    "skewed rates, 50 dimensions": counts,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    seeds = range(parser.parse_args().seeds)
    print("| Model | Runs | Mean error | Its scatter | Stated se | In 1 se (68%) | In 2 se (95%) |")
    print("|---|---|---|---|---|---|---|")
    for name, model in MODELS.items():
        source, data, log_z = model()
        found = [jbayes.fit(source, data, seed=seed, quiet=True).evidence() for seed in seeds]
        error, se = np.array([(each.log_z - log_z, each.se) for each in found]).T
        print(
            f"| {name} | {len(found)} | {error.mean():+.4f} | {error.std():.4f} | {se.mean():.4f} "
            f"| {np.mean(abs(error) < se):.0%} | {np.mean(abs(error) < 2 * se):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
