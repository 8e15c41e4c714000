"""A large logistic regression on the accelerator: jbayes beside NumPyro on the same card.

    python benchmarks/accelerator.py [--rows 1000000] [--predictors 10] [--only TEXT ...]

Each row is a fresh process with no compile cache. It is timed from the data to the draws, then
again in the same process. Draws count only if they agree with the Laplace approximation, which at
this size is the posterior.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import version

import numpy as np
from scipy.special import expit


def simulate(rows, predictors):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, predictors)) + 0.7 * rng.normal(size=(rows, 1))
    return X, (rng.random(rows) < expit(0.3 + X @ rng.normal(0, 0.4, predictors))).astype(float)


def laplace(X, y):
    X, mode = np.column_stack([np.ones(len(X)), X]), np.zeros(X.shape[1] + 1)
    for _ in range(8):
        p = expit(X @ mode)
        covariance = np.linalg.inv((X.T * (p * (1 - p))) @ X)
        mode += covariance @ (X.T @ (y - p))
    return mode, np.sqrt(covariance.diagonal())


def with_jbayes(X, y, **options):
    import jbayes

    model = f"""
    a ~ Normal(0, 10)
    b[{X.shape[1]}] ~ Normal(0, 10)
    y ~ Bernoulli(logit_p=a + X @ b)
    """

    def sample():
        fit = jbayes.fit(model, {"X": X, "y": y}, seed=1, quiet=True, **options).wait()
        return np.dstack([fit["a"].values[..., None], fit["b"].values]), fit.snapshot.device

    return sample


def with_numpyro(X, y, doubles=True, chains=4, draws=1000, dense=False):
    import jax
    import numpyro
    from numpyro.distributions import Bernoulli, Normal

    numpyro.enable_x64(doubles)

    def model(X, y):
        a = numpyro.sample("a", Normal(0, 10))
        b = numpyro.sample("b", Normal(0, 10).expand([X.shape[1]]))
        numpyro.sample("y", Bernoulli(logits=a + X @ b), obs=y)

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model, dense_mass=dense),
        num_warmup=1000,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=False,
        jit_model_args=True,
    )

    def sample():
        mcmc.run(jax.random.key(1), jax.numpy.asarray(X), jax.numpy.asarray(y))
        found = jax.device_get(mcmc.get_samples(group_by_chain=True))
        return np.dstack([found["a"][..., None], found["b"]]), jax.devices()[0].device_kind

    return sample


CONTENDERS = {
    "jbayes": with_jbayes,
    "jbayes, 16 chains of 250": partial(with_jbayes, chains=16, draws=250),
    "jbayes, 64 chains of 100": partial(with_jbayes, chains=64, draws=100),
    "jbayes on the CPU": partial(with_jbayes, device="cpu"),
    "NumPyro": with_numpyro,
    "NumPyro, dense metric": partial(with_numpyro, dense=True),
    "NumPyro, float32": partial(with_numpyro, doubles=False),
}


def measure(name, rows, predictors):
    import jax

    from jbayes.statistics.convergence import ess_bulk, ess_tail

    X, y = simulate(rows, predictors)
    sample, seconds = CONTENDERS[name](X, y), []
    jax.devices()
    for _ in range(2):
        began = time.perf_counter()
        draws, device = sample()
        seconds.append(time.perf_counter() - began)
    mode, sd = laplace(X, y)
    errors = np.abs([draws.mean((0, 1), float) - mode, draws.std((0, 1), float) - sd]) / sd
    ess = min(ess_bulk(draws).min(), ess_tail(draws).min())
    print(json.dumps([*seconds, ess, bool(errors.max() < 0.2), device]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--predictors", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--limit", type=float, default=600, help="seconds for each contender")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return measure(options.child, options.rows, options.predictors)
    print(f"{options.rows:,} rows, {options.predictors} predictors, {os.cpu_count()} CPU cores;")
    print(f"JAX {version('jax')}, NumPyro {version('numpyro')}.\n")
    print("| Sampler | First fit (s) | Again (s) | Smallest ESS | ESS a second, again | Device |")
    print("|---|---:|---:|---:|---:|---|", flush=True)
    for name in options.only:
        command = [sys.executable, __file__, *sys.argv[1:], "--child", name]
        environment = os.environ | {"JBAYES_CACHE_DIR": "off"}
        try:
            output = subprocess.check_output(command, env=environment, timeout=options.limit)
        except subprocess.TimeoutExpired:
            print(f"| {name} | two fits took over {options.limit:.0f} s | | | | |", flush=True)
            continue
        first, again, ess, right, device = json.loads(output.splitlines()[-1])
        rate = f"{ess / again:,.0f}" if right else "wrong posterior"
        print(
            f"| {name} | {first:.1f} | {again:.1f} | {ess:,.0f} | {rate} | {device} |", flush=True
        )
    return None


if __name__ == "__main__":
    main()
