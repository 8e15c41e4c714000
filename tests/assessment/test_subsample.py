"""Criteria of many points, against those of all the points, with the limits scaled down."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jbayes.assessment import comparison, criteria, subsample
from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

ROWS, GROUPS, DRAWS, OUTLIER = 4000, 40, 200, 1234
RNG = np.random.default_rng(0)
G, X = RNG.integers(GROUPS, size=ROWS), RNG.normal(size=ROWS)
Y = RNG.normal(size=GROUPS)[G] + RNG.normal(size=ROWS)
Y[OUTLIER] += 25
DATA, COUNTS = {"g": G, "x": X, "y": Y}, np.bincount(G)
PRIORS = "s ~ HalfNormal(1)\na[g] ~ Normal(0, 1)\n"
GROUPED = PRIORS + "y ~ Normal(a[g], s)"
SLOPED = PRIORS + "b ~ Normal(0, 1)\ny ~ Normal(a[g] + b * x, s)"
MIXED = PRIORS + "z[len(y)] ~ Bernoulli(0.1)\ny ~ Normal(a[g], s * (1 + 4 * z))"
WALK = PRIORS + "y ~ GaussianRandomWalk(sigma=s)"


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"MOST_EXACT": 1000, "SAMPLED": 400, "INFLUENTIAL": 80}.items():
        monkeypatch.setattr(subsample, name, value)


def posterior(source, seed=0):
    """With draws of about the posterior's spread, which takes no sampling."""
    rng, compiled = np.random.default_rng(seed), compile_model(build(source, DATA))
    values = {
        "a": rng.normal(np.bincount(G, Y) / COUNTS, COUNTS**-0.5, (DRAWS, GROUPS)),
        "b": rng.normal(0, ROWS**-0.5, DRAWS),
        "s": rng.normal(1, (2 * ROWS) ** -0.5, DRAWS),
    }
    values = {site.random.name: values[site.random.name] for site in compiled.plan.sites}
    x, z = compiled.locate(values, np.zeros((DRAWS, compiled.size)), np.zeros((DRAWS, 0)))
    return Posterior(compiled, Draws(x[None], z[None], compiled.initial_centring), 0)


@pytest.mark.parametrize("source", [GROUPED, MIXED, WALK])
@pytest.mark.parametrize("criterion", [criteria.loo, criteria.waic])
def test_a_subsample_is_within_its_error_of_all_the_points(criterion, source):
    some, every = criterion(posterior(source)), criterion(posterior(source), subsample=False)
    assert every.subsampling_se == 0 and not every.notes
    assert 0 < some.subsampling_se < every.se / 50
    assert abs(some.elpd - every.elpd) < 3 * some.subsampling_se
    assert some.p == pytest.approx(every.p, rel=0.1)
    assert some.se == pytest.approx(every.se, rel=0.01)
    assert "`subsample=False`" in repr(some)


def test_an_influential_row_outside_the_sample_is_scored_and_named():
    assert OUTLIER not in np.random.default_rng(0).choice(ROWS, 400, replace=False)
    some, every = (criteria.loo(posterior(GROUPED), subsample=flag) for flag in (True, False))
    assert f"y[{OUTLIER}]" in some.warnings[0]
    scored = some.pareto_k.notna()
    assert 400 < scored.sum() <= 550
    np.testing.assert_allclose(some.pointwise[scored], every.pointwise[scored])


def test_the_error_is_calibrated():
    scores = []
    for seed in range(12):
        draws = posterior(GROUPED, seed)
        some, every = criteria.waic(draws), criteria.waic(draws, subsample=False)
        scores.append((some.elpd - every.elpd) / some.subsampling_se)
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.6


def test_a_comparison_has_the_error_of_the_paired_differences(monkeypatch):
    def fit(source):
        draws = posterior(source)
        return SimpleNamespace(graph=draws.graph, loo=lambda **how: criteria.loo(draws, **how))

    monkeypatch.setattr(comparison, "is_fit", bool)
    monkeypatch.setattr(comparison, "doubt", lambda fit: "")
    fits = {"grouped": fit(GROUPED), "sloped": fit(SLOPED)}
    some, every = (comparison.compare(fits, subsample=flag) for flag in (True, False))
    assert "subsampling_se" not in every and list(some.index) == list(every.index)
    ours, exact = some.iloc[1], every.iloc[1]
    assert abs(ours.difference - exact.difference) < 3 * ours.subsampling_se
    # The fits have the same draws of `a`, so their errors cancel only if their rows are the same.
    assert 0 < ours.subsampling_se < fits["grouped"].loo().subsampling_se / 2
    assert ours.difference_se == pytest.approx(
        np.hypot(exact.difference_se, ours.subsampling_se), rel=0.1
    )


@pytest.mark.parametrize(("gap", "warned"), [(0.001, True), (1.0, False)])
def test_a_difference_that_the_subsample_cannot_resolve_is_named(gap, warned, monkeypatch):
    def fit(level, error):
        found = criteria.Elpd("LOO", pd.Series(np.full(100, level)), 1.0, errors=np.full(4, error))
        return SimpleNamespace(graph=None, loo=lambda **how: found)

    monkeypatch.setattr(comparison, "is_fit", bool)
    monkeypatch.setattr(comparison, "doubt", lambda fit: "")
    monkeypatch.setattr(comparison, "require_same", lambda *fits, covariates: None)
    table = comparison.compare(worse=fit(-1 - gap, 1.0), better=fit(-1.0, 0.5))
    assert list(table["difference_se"]) == pytest.approx([0, 1])
    assert ["subsample=False" in text for text in table["warning"]] == [False, warned]
