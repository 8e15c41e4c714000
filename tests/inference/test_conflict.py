"""Priors that contradict the data, so that the posterior has a mode on the side of each."""

import numpy as np
import pytest
from scipy import special, stats

import jbayes
from jbayes.compiler import compile_model
from jbayes.language import build

RNG = np.random.default_rng(0)
X, G, NOISE = RNG.normal(size=200), np.arange(200) % 40, 0.3 * RNG.normal(size=200)
GROUPED = 14.5 + 0.2 * RNG.normal(size=40)[G] + NOISE
MEAN = "a ~ Normal(0, 1); y ~ Normal(a, s)"


def sides(source, y):
    graph = build(f"s ~ HalfCauchy(5); {source}", {"x": X + 2, "g": G, "y": y})
    return {random.name: values for random, values in compile_model(graph).plan.conflict.items()}


@pytest.mark.parametrize("distance", [32, 45])
@pytest.mark.parametrize("options", [{}, {"without": "independence"}, {"method": "advi"}])
def test_the_fit_is_on_the_side_that_has_the_mass(distance, options):
    y = distance + NOISE
    s = np.geomspace(0.1, 100, 5001)
    log = stats.cauchy.logpdf(s, 0, 5) - 198 * np.log(s) - 100 * y.var() / s**2
    mass = special.softmax(log + stats.norm.logpdf(y.mean(), 0, np.sqrt(1 + s**2 / 200)))
    fit = jbayes.fit(f"s ~ HalfCauchy(5); {MEAN}", {"y": y}, seed=1, quiet=True, **options).wait()
    assert float(fit["s"].mean()) == pytest.approx(mass @ s, rel=0.03)
    assert (mass @ s < 1) == (distance == 32)


@pytest.mark.parametrize(
    ("source", "y", "fitted"),
    [
        ("b ~ Normal(0, 100); a ~ Normal(0, 1); y ~ Normal(b + a * x, s)", 33 * X + NOISE, 33),
        ("a ~ Normal(0, 0.01); y ~ Normal(a, s)", 0.33 + NOISE / 100, 0.33),
        ("a ~ HalfNormal(1); y ~ Normal(a * x, s)", 33 * (X + 2) + NOISE, 33),
        ("a ~ Normal(0, 0.3); y ~ LogNormal(a, s)", np.exp(10 + NOISE), 10),
        ("a ~ Normal(0, 0.3); y ~ Weibull(shape=s, scale=exp(a))", np.exp(11 + NOISE), 11),
        ("a ~ Normal(0, 0.3); y ~ LogLogistic(shape=s, scale=exp(a))", np.exp(11 + NOISE), 11),
        ("a ~ Normal(0, 1); u[g] ~ Normal(a, s); y ~ Normal(u[g], 1)", GROUPED, 14.5),
        ("a ~ Normal(0, 1); u[g] ~ Normal(0, 1); y ~ Normal(a + s * u[g], 1)", GROUPED, 14.5),
        ("a ~ Normal(0, 0.4); u[g] ~ Normal(a, s); y ~ Poisson(exp(u[g]))", 330 + G % 3, 5.8),
        ("a[200] ~ Normal(0, 1); y ~ Normal(a, s)", 5 + NOISE / 10, 5),
    ],
)
def test_the_side_of_the_data_is_found_for_any_coefficient_and_dispersion(source, y, fitted):
    of_data, of_priors = sides(source, y)["a"]
    assert of_data == pytest.approx(fitted, rel=0.02) and np.all(of_priors < fitted / 10)


@pytest.mark.parametrize(
    ("source", "y"),
    [
        (MEAN, 3 + NOISE),
        (MEAN, 15 + NOISE),  # With 200 rows, the priors' side has no mode nearer than 28.
        ("a ~ Normal(0, 1); y ~ Normal(a, 1)", 32 + NOISE),
        ("b ~ Normal(0, 100); a ~ Normal(0, 1); y ~ Normal(b + a * x, s)", 50 + NOISE),
        ("h[len(y)] ~ Normal(lag(h, init=0), s); a ~ Normal(0, 1); y ~ Normal(a + h, 1)", NOISE),
        ("a ~ Flat(); y ~ Normal(a, s)", 1e4 + NOISE),
    ],
)
def test_no_search_is_made_where_there_is_one_mode(source, y):
    assert sides(source, y) == {}
