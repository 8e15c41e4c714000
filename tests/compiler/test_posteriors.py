"""Whole fits with gaps and discrete parameters, against closed forms and sums on a grid."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jbayes
from jbayes.statistics.convergence import mcse_mean

GRID = (np.arange(200) + 0.5) / 200


def fitted(source, data, **options):
    return jbayes.fit(source, data, seed=1, quiet=True, **options).wait()


def agrees(draws, expected, slack=0.0):
    """The means are within 4.5 Monte Carlo errors."""
    values = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    error = np.abs(values.mean((0, 1)) - np.ravel(expected))
    assert np.all(error <= 4.5 * np.nan_to_num(mcse_mean(values)) + slack), error


def test_occupancy():
    rng = np.random.default_rng(0)
    seen = rng.binomial(1, 0.4 * rng.binomial(1, 0.6, (40, 1)), (40, 4))
    data = pd.DataFrame({"site": np.repeat(np.arange(40), 4), "seen": seen.ravel()})
    fit = fitted(
        "psi ~ Beta(1, 1); p ~ Beta(1, 1); z[site] ~ Bernoulli(psi); seen ~ Bernoulli(z[site] * p)",
        data,
    )
    psi, p, k = GRID[:, None, None], GRID[:, None], seen.sum(1)
    present = psi * p**k * (1 - p) ** (4 - k)
    each = present + (1 - psi) * (k == 0)
    weights = special.softmax(np.log(each).sum(-1))[..., None]
    agrees(fit["psi"], (weights * psi).sum())
    agrees(fit["p"], (weights * p).sum())
    agrees(fit["z"], (weights * present / each).sum((0, 1)), 1e-9)


def test_n_mixture():
    rng = np.random.default_rng(1)
    counts = rng.binomial(rng.poisson(6, (15, 1)), 0.6, (15, 4))
    data = pd.DataFrame({"site": np.repeat(np.arange(15), 4), "count": counts.ravel()})
    source = (
        "lam ~ Uniform(0, 20); p ~ Beta(4, 4); N[site] ~ Poisson(lam); count ~ Binomial(N[site], p)"
    )
    fit = fitted(source, data)
    assert fit.compiled.treatment["N"] == "Metropolis"
    n = np.arange(70)
    given = stats.binom.pmf(counts[:, :, None, None], n, GRID[:, None]).prod(1)
    prior = stats.poisson.pmf(n, 20 * GRID[:, None])
    each = np.einsum("spn,ln->slp", given, prior)
    with np.errstate(divide="ignore"):
        weights = special.softmax(np.log(each).sum(0) + stats.beta.logpdf(GRID, 4, 4))
    agrees(fit["lam"], weights.sum(1) @ (20 * GRID))
    agrees(fit["p"], weights.sum(0) @ GRID)
    sizes = np.einsum("spn,ln,n->slp", given, prior, n) / np.maximum(each, 1e-300)
    agrees(fit["N"], (sizes * weights).sum((1, 2)))


def test_spike_and_slab_by_metropolis():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 10))
    y = X[:, :3] @ [1, 0.15, -0.12] + rng.normal(size=400)
    source = "z[10] ~ Bernoulli(0.3); b[10] ~ Normal(0, 0.5); y ~ Normal(X @ (z * b), 1)"
    fit = fitted(source, {"X": X, "y": y})
    assert fit.compiled.treatment["z"] == "Metropolis"
    states, logs = np.array(list(itertools.product([False, True], repeat=10))), []
    for z in states:
        precision, score = X[:, z].T @ X[:, z] + 4 * np.eye(z.sum()), X[:, z].T @ y
        fitness = score @ np.linalg.solve(precision, score) - np.linalg.slogdet(precision / 4)[1]
        logs.append(fitness / 2 + stats.bernoulli.logpmf(z, 0.3).sum())
    agrees(fit["z"], special.softmax(logs) @ states, 0.003)


def test_a_count_that_moves_a_bound():
    fit = fitted("n ~ Poisson(2); u ~ Uniform(0, n + 1); y ~ Normal(u, 1)", {"y": [3.0]})
    n = np.arange(40)
    mass = stats.poisson.pmf(n, 2) * (stats.norm.cdf(n - 2) - stats.norm.cdf(-3)) / (n + 1)
    agrees(fit["n"], n @ mass / mass.sum())


def test_a_missing_category_comes_back_as_a_label():
    data = pd.DataFrame(
        {"kind": ["cat", "dog", "dog", None, None], "y": [0.1, 2.2, 1.7, 1.4, np.nan]},
        index=list("vwxyz"),
    )
    source = "p[kind] ~ Dirichlet(1); kind ~ Categorical(p); y ~ Normal(2 * (kind == 'dog'), 1)"
    fit = fitted(source, data)
    odds = 3 / 2 * stats.norm.pdf(1.4, 2) / stats.norm.pdf(1.4, 0)
    dog = odds / (1 + odds)
    agrees(fit["kind"].sel(row=["v", "y", "z"]) == "dog", [0, dog, (3 + dog) / 6])


def test_a_covariate_measured_with_error():
    rng = np.random.default_rng(3)
    truth = rng.normal(size=60)
    data = {"x": truth + rng.normal(0, 0.7, 60), "y": 2 * truth + rng.normal(0, 0.5, 60)}
    source = (
        "b ~ Normal(0, 5); t[len(x)] ~ Normal(0, 1); x ~ Normal(t, 0.7); y ~ Normal(b * t, 0.5)"
    )
    b, shrunk = 4 * GRID[:, None], 1 / 1.49
    spread = np.sqrt(0.25 + b**2 * 0.49 * shrunk)
    logs = stats.norm.logpdf(data["y"], b * shrunk * data["x"], spread).sum(1)
    agrees(fitted(source, data)["b"], special.softmax(logs + stats.norm.logpdf(b[:, 0], 0, 5)) @ b)


@pytest.mark.parametrize("feeds", ["", "; y ~ Normal(X[:, 1], 1)"])
def test_one_entry_of_a_multivariate_row(feeds):
    data = {"X": np.array([[1.0, np.nan], [0.0, 0.0]]), "y": [3.0, 0.0]}
    fit = fitted("X ~ MvNormal(0, cov=[[1, 0.5], [0.5, 1]])" + feeds, data)
    mean, variance = (0.5, 0.75) if not feeds else ((0.5 / 0.75 + 3) * 3 / 7, 3 / 7)
    agrees(fit["X"], [1, mean, 0, 0])
    agrees(fit[f"(X[0, 1] - {mean})^2"], variance)


def test_with_all_outcomes_missing_the_posterior_is_the_prior():
    fit = fitted("m ~ Normal(3, 2); y ~ Normal(m, 1)", {"y": [np.nan, np.nan]})
    agrees(fit["m"], 3)
    agrees(fit["(y - 3)^2"], [5, 5])


@pytest.mark.parametrize(
    ("source", "y", "expected"),
    [
        ("m ~ Normal(1e6, 1); y ~ Normal(m, 1)", [1e6 + 2], 1e6 + 1),
        (
            "m ~ Normal(0, 1e8); s ~ HalfFlat(); y ~ Normal(m, s)",
            3e6 + 1e4 * np.arange(-9, 10),
            3e6,
        ),
        ("m ~ Gamma(0.001, 0.001); y ~ Poisson(m)", [40_000, 40_100], 80_100.001 / 2.001),
        ("m ~ Pareto(alpha=3, m=1); y ~ Uniform(0, m)", [5e4, 2], 5e4 * 5 / 4),
        ("m ~ Poisson(3); y ~ Binomial(m, 0.5)", [400], 401.5),
    ],
)
def test_far_from_zero(source, y, expected):
    fit = fitted(source, {"y": np.array(y)})
    agrees(fit["m"], expected)
    assert fit.summary().loc["m", "r_hat"] < 1.02


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y ~ Normal(0, -s)", "`sigma` must be positive"),
        ("y ~ Normal(s * log(dose), 1)", "in row 1: `log\\(dose\\)` is infinite in row 1"),
        ("y ~ Poisson(s * dose)", "density in row 1"),
        ("b ~ Normal(0, 5); y ~ Normal((dose - 1)^b, s)", "density in row 1"),
        ("z ~ Bernoulli(0.5); y ~ Poisson(s * dose * (1 + z))", "density in row 1"),
    ],
)
def test_no_starting_point_names_the_line_the_rows_and_the_cause(line, words):
    with pytest.raises(jbayes.ModelError, match=words) as caught:
        fitted(f"s ~ HalfFlat()\n{line}", {"y": [np.nan, 2, 1], "dose": [1, 0, 2]})
    assert caught.value.span.line == 2


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (5000, 100)])
def test_a_dirichlet_process_finds_its_clusters_on_any_scale(centre, unit):
    rng = np.random.default_rng(4)
    groups, truth = np.repeat(np.arange(12), 10), np.tile([-3.0, 0, 3], 4)
    data = {"g": groups, "y": centre + unit * (truth[groups] + rng.normal(0, 0.5, 120))}
    source = f"""
        m ~ Normal(0, 10000); t ~ HalfNormal({5 * unit}); s ~ Uniform(0, 10000)
        a[g] ~ DP(0.5, Normal(m, t), K=12)
        y ~ Normal(a[g], s)"""
    fit = fitted(source, data, draws=150, warmup=200)
    clusters = fit["a_cluster"].values.reshape(-1, 12)
    together = (clusters[:, :, None] == clusters[:, None]).mean(0)
    np.testing.assert_allclose(together, truth[:, None] == truth, atol=0.35)
    np.testing.assert_allclose((fit["a"].mean(["chain", "draw"]) - centre) / unit, truth, atol=0.25)


def test_the_mode_of_what_the_optimiser_does_not_see():
    source = (
        "m ~ Flat(); k ~ Bernoulli(0.5); y ~ Normal(m + 9 * k * x, 1); n ~ Poisson(3.7 + 0 * m)"
    )
    data = {"x": [0, 0, 1, 0], "y": [1, 3, 11, np.nan], "n": [1, 1, 1, np.nan]}
    fit = fitted(source, data, method="map")
    assert [fit[name].item() for name in ("k", "y[3]", "n[3]")] == pytest.approx(
        [1, 2, 3], abs=1e-4
    )
