"""A datum that goes by several names is observed once, and a gap in it has one value."""

import itertools

import numpy as np
import pandas as pd
import pytest
from densities import log_density, refusal
from scipy import special, stats

import jbayes
from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

GAP = np.nan
SERIES = np.array([0.4, 1.1, GAP, 0.3, GAP, GAP, -0.8, 0.2, GAP, GAP])
AR = "r ~ Normal(0, 1); later = y[1:]; later ~ Normal(r * y[:-1], 0.7)"
TABLE = pd.DataFrame({"u": [1.5, GAP, 0.5, 2.0], "v": [0.7, 1.2, GAP, 0.9], "y": [1.0, 2, 0, 1]})
norm = stats.norm.logpdf


def at_random_positions(source, data, count=3):
    """Draws of a model from arbitrary positions of the sampler, with no sampling."""
    compiled = compile_model(build(source, data))
    x = np.random.default_rng(0).normal(size=(1, count, compiled.size))
    z = np.zeros((1, count, compiled.discrete_size))
    return Posterior(compiled, Draws(x, z, compiled.initial_centring), 1)


def completed(series, *values):
    whole = np.array(series, dtype=float)
    whole[np.isnan(whole)] = values
    return whole


def test_an_autoregression_has_the_exact_posterior_and_forecast(tmp_path):
    r = np.linspace(-4, 4, 801)[:, None]
    seen = np.flatnonzero(~np.isnan(SERIES))
    steps = np.diff(seen)
    sd = 0.7 * np.sqrt(sum(r ** (2 * k) * (k < steps) for k in range(3)))
    log = norm(r[:, 0]) + norm(SERIES[seen[1:]], r**steps * SERIES[seen[:-1]], sd).sum(1)
    weights, r = special.softmax(log), r[:, 0]
    fit = jbayes.fit(AR, {"y": SERIES}, seed=1, quiet=True).wait()
    y = fit["y"].values.reshape(-1, 10)
    assert fit["r"].mean() == pytest.approx(weights @ r, abs=0.03)
    assert y[:, 2].mean() == pytest.approx(weights @ (r * 1.4 / (1 + r**2)), abs=0.05)
    forecast = weights @ (0.49 * (1 + r**2) + (0.2 * r**2) ** 2)
    assert np.mean(y[:, 9] ** 2) == pytest.approx(forecast, rel=0.1)
    assert fit.evidence().log_z == pytest.approx(special.logsumexp(log) + np.log(0.01), abs=0.05)
    np.testing.assert_array_equal(fit["later"].values.reshape(-1, 9), y[:, 1:])
    assert list(fit.summary().index) == ["r", *(f"later[{i}]" for i in (1, 3, 4, 7, 8))]
    assert fit.compiled.size == 4

    ahead = fit.predict({"y": [GAP]})["later"].values.ravel()
    assert np.std(ahead - fit["r"].values.ravel() * y[:, 9]) == pytest.approx(0.7, rel=0.05)
    fit.save(tmp_path / "fit.nc")
    assert jbayes.load(tmp_path / "fit.nc")["y"].equals(fit["y"])


@pytest.mark.parametrize(
    "lines",
    [
        "later = y[1:]; later ~ Normal(r * y[:-1], 0.7)",
        "mu = r * before; before = y[:-1]; later ~ Normal(mu, 0.7); later = y[1:]",
        "w = y; later = w[arange(1, 8)]; later ~ Normal(r * w[:-1], 0.7)",
        "ly = log(exp(y)); later = ly[1:]; later ~ Normal(r * ly[:-1], 0.7)",
    ],
)
def test_an_autoregression_however_it_is_spelled(lines):
    y = completed(SERIES[:8], 0.5, -0.1, 0.9)
    found = log_density(f"r ~ Flat(); {lines}", {"y": SERIES[:8]}, {"r": 0.6, "later": y[1:]})
    assert found == pytest.approx(norm(y[1:], 0.6 * y[:-1], 0.7).sum())


def test_two_series_that_read_each_other():
    source = """r ~ Flat(); a = u[1:]; b = v[1:]
        a ~ Normal(r * v[:-1], 1); b ~ LogNormal(r * u[:-1], 1)"""
    u, v = completed(TABLE.u, 0.3), completed(TABLE.v, 1.7)
    found = log_density(source, TABLE, {"r": 0.5, "a": u[1:], "b": v[1:]})
    expected = norm(u[1:], v[:-1] / 2) + stats.lognorm.logpdf(v[1:], 1, scale=np.exp(u[:-1] / 2))
    assert found == pytest.approx(expected.sum())


def test_a_vector_series_with_part_of_a_row_missing():
    source = """r ~ Flat(); Y = stack([u, v], axis=1); now = Y[1:]
        now ~ MvNormal(r * Y[:-1], cov=[[1, 0.5], [0.5, 2]])"""
    Y = np.c_[completed(TABLE.u, 0.3), completed(TABLE.v, 1.7)]
    expected = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 2]]).logpdf(Y[1:] - Y[:-1] / 2)
    found = log_density(source, TABLE, {"r": 0.5, "now": Y[1:]})
    assert found == pytest.approx(expected.sum())


def test_a_markov_chain_of_labels_is_summed_over_its_gaps():
    source = "p[sky] ~ Beta(1, 1); next = sky[1:]; next ~ Bernoulli(p[sky[:-1]])"
    p, total = np.array([0.2, 0.7]), 0
    for gaps in itertools.product([0, 1], repeat=2):
        wet = completed([0, GAP, GAP, 1, 0], *gaps).astype(int)
        total += stats.bernoulli.pmf(wet[1:], p[wet[:-1]]).prod()
    data = {"sky": ["dry", None, None, "wet", "dry", None]}
    assert log_density(source, data, {"p": p}) == pytest.approx(np.log(total))
    draws = at_random_positions(source, data, 20)
    np.testing.assert_array_equal(draws.array("sky")[..., 1:].values, draws.array("next").values)


@pytest.mark.parametrize(
    ("lines", "name", "read"),
    [
        ("w = u; w ~ Normal(m, 1)", "w", "u"),
        ("w = log(u); w ~ Normal(m, 1)", "log(u)", "u"),
        ("w = standardize(u); w ~ Normal(m, 1)", "standardize(u)", "u"),
        ("w = u[::-1]; w ~ Normal(m, 1)", "u[::-1]", "u"),
        ("w = u[y > 0]; w ~ Normal(m, 1)", "u[y > 0]", "u"),
        ("w = concat([v, u]); w ~ Normal(m, 1)", "concat([v, u])", "u * v"),
        ("w = stack([u, v], axis=1); w ~ MvNormal(m, cov=eye(2))", "stack([u, v], axis=1)", "v"),
        ("w = t.u; w ~ Normal(m, 1)", "u", "u"),
        ("w = u; w ~ Normal(m, 1)", 't["u"]', "t.u"),
        ("w = t; w ~ Normal(m, 1)", "stack([u, v, y], axis=1)", "u + v + y"),
        ("w = u; w ~ Normal(m, 1)", 't[:, "u"]', 't[:, "u"]'),
    ],
)
def test_a_column_takes_its_gaps_from_the_line_on_a_copy(lines, name, read):
    source = f"m ~ Normal(0, 1); {lines}; mu = m * ({read}); z ~ Normal(mu, 1)"
    draws = at_random_positions(source, {"t": TABLE, "z": [1.0, 2, 3, 4]})
    np.testing.assert_allclose(draws.values(name), draws.values("w"))
    assert np.isfinite(draws.values("mu")).all()
    assert draws.values("mu").std(axis=1).min() > 0
    assert not draws.graph.variables["w"].is_outcome


def test_a_matrix_takes_the_gaps_of_a_column_that_has_a_line():
    source = "u ~ Normal(0, 2); b[X.columns] ~ Flat(); z ~ Normal(X @ b, 1)"
    data, u = {"X": TABLE[["u", "y"]], "z": [1, 2, 3, 4]}, completed(TABLE.u, 0.3)
    expected = norm(u, 0, 2).sum() + norm(data["z"], 2 * u - TABLE.y).sum()
    assert log_density(source, data, {"u": u, "b": [2, -1]}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "lines",
    [
        "u ~ Normal(mean(u), std(u)); w = u[1:]; w ~ Normal(m * u[:-1], 1)",
        "u ~ Normal(0, 1); w = u; w ~ Normal(m, 1)",
        "u ~ LogNormal(0, 1); w = log(u); w ~ Normal(m, 1)",
        "u ~ Normal(0, 1); w = u > 1; w ~ Bernoulli(invlogit(m))",
        "u ~ Normal(0, 1); w = y - u; w ~ Normal(m, 1)",
        "u ~ Normal(0, 1); w = twice(u); w ~ Normal(m, 1)",
        "u ~ Normal(0, 1); t.u ~ Normal(m, 1)",
        "u ~ Normal(0, 1); t ~ Normal(m, 1)",
        "u ~ Normal(0, 1); w = stack([v, u]); w ~ Normal(m, 1)",
        "a = u[:2]; a ~ Normal(0, 1); w = u[y > 1]; w ~ Normal(m, 1)",
    ],
)
def test_two_lines_cannot_impute_one_gap(lines):
    error = refusal(f"m ~ Flat(); {lines}", {"t": TABLE}, {"twice": lambda x: 2 * x})
    assert "would get two values" in error.cause


@pytest.mark.parametrize("other", ["y", "y[1:]", "exp(y)", "t.y", "standardize(y)"])
def test_a_datum_cannot_inform_one_parameter_twice(other):
    source = f"m ~ Flat(); y ~ Normal(m, 1); w = {other}; w ~ Normal(m, 1)"
    assert "would count twice" in refusal(source, {"t": TABLE}).cause


@pytest.mark.parametrize(
    "lines",
    [
        "some = y > 0; some ~ Bernoulli(invlogit(m)); size = y[y > 0]; size ~ LogNormal(m, 1)",
        "a = u[:2]; a ~ Normal(m, 1); b = u[2:]; b ~ Normal(m * u[1], 1)",
        "k ~ Flat(); y ~ Normal(m, 1); w = y; w ~ Laplace(k, 1)",
        "y ~ Normal(m, 1); change = u - y; change ~ Normal(m, 1)",
        "shares = stack([u, v], axis=1) / (u + v)[:, None]; shares ~ Dirichlet(exp(m))",
    ],
)
def test_lines_that_share_a_column_and_no_datum_are_accepted(lines):
    assert np.isfinite(at_random_positions(f"m ~ Flat(); {lines}", TABLE).values("m")).all()


def test_the_remedy_for_a_missing_first_value_gives_a_right_model():
    series = np.r_[GAP, SERIES[1:8]]
    error = refusal(AR, {"y": series})
    assert "`rest = y[0:1]`" in error.remedy and "`rest ~ Normal(mean(y), std(y))`" in error.remedy
    y = completed(series, 0.6, 0.5, -0.1, 0.9)
    source = f"{AR}; rest = y[0:1]; rest ~ Normal(mean(y), std(y))"
    found = log_density(source, {"y": series}, {"r": 0.6, "rest": y[0], "later": y[1:]})
    first = norm(y[0], np.nanmean(series), np.nanstd(series, ddof=1))
    assert found == pytest.approx(norm(0.6) + first + norm(y[1:], 0.6 * y[:-1], 0.7).sum())


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("w = y; w ~ Normal(m * y, 1)", "does not define them"),
        ("w = y[1:7]; w ~ Normal(m * (y[:6] + y[2:8]), 1)", "does not define them"),
        ("w = y[1:]; w ~ Uniform(y[:-1] - 5, m)", "bounds"),
        ("w = y^3; w ~ Normal(0, 1); target += -sum((y - m)^2)", "cannot be undone"),
        ("w = y[1:]; w ~ Normal(m * cumsum(y[:-1]), 1)", "as a whole"),
        ("w = y[1:] / y[:-1]; w ~ Normal(m, 1)", "several values"),
        ("target += logpdf(Normal(m, 1), y)", "in place of the term"),
    ],
)
def test_gaps_that_no_line_defines_are_refused(lines, words):
    assert words in str(refusal(f"m ~ Flat(); {lines}", {"y": SERIES}))


@pytest.mark.parametrize(
    "steps", ["diff(y)", "y[1:] - y[:-1]", "diff(log(exp(y)))", "-diff(-2 * y) / 2"]
)
def test_the_steps_across_a_gap_keep_their_known_sum(steps):
    source = f"m ~ Flat(); d = {steps}; d ~ Normal(m, 1)"
    draws = at_random_positions(source, {"y": SERIES})
    d, seen = draws.values("d")[0], ~np.isnan(SERIES[1:])
    np.testing.assert_allclose((0.4 + d.cumsum(axis=1))[:, seen], [SERIES[1:][seen]] * 3)
    found = log_density(source, {"y": SERIES}, {"m": 0.2, "d_free": d[0]})
    assert found == pytest.approx(norm(d[0, :7], 0.2).sum())
    assert draws.compiled.size == 4
