import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jbayes
from jbayes import ModelError
from jbayes.prediction import predict

pytestmark = pytest.mark.filterwarnings("ignore:The fit has no")

TABLE = pd.DataFrame({"x": [1.0, 2, 1, 3], "y": [0.0, 1, 2, 3], "w": 1.0, "g": list("aabb")})
OUTCOME = "\nb ~ Normal(0, 1)\ny ~ Normal(b * t, 1)"
NOISY = "t[len(x)] ~ Normal(1, 2)\nx ~ Normal(t, 1)" + OUTCOME


def moments(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


@pytest.mark.parametrize("extra", [{}, {"y": [50, -50]}])
def test_a_covariate_measured_with_error(known, has_moments, extra):
    result = predict(known(NOISY, TABLE, b=3), {"x": [6, np.nan]} | extra)
    has_moments(result["y"], [15, 3], np.sqrt([9 * 0.8 + 1, 37]))
    has_moments(result["x"], [6, 1], [0, np.sqrt(5)])
    assert "`t`: drawn given the new `x`" in result.attrs["notes"]


def test_an_outcome_never_informs_its_own_prediction(known, has_moments):
    has_moments(predict(known(NOISY, TABLE, b=3), {"y": [50]})["y"], 3, np.sqrt(37))


def test_a_fitted_error_is_still_a_measurement(known, has_moments):
    fit = known(NOISY.replace("t, 1)", "t, s)", 1) + "\ns ~ HalfNormal(1)", TABLE, b=3, s=1)
    has_moments(predict(fit, {"x": [6], "y": [0]})["y"], 15, np.sqrt(8.2))


def test_two_outcomes_of_one_latent_are_ambiguous(known, has_moments):
    fit = known(NOISY.replace("Normal(t,", "Normal(b * t / 3,"), TABLE, b=3)
    both = {"x": [6], "y": [0]}
    with pytest.raises(ModelError, match=r"given=\['x'\]"):
        predict(fit, both)
    has_moments(predict(fit, {"x": [6]})["y"], 15, np.sqrt(8.2))
    has_moments(predict(fit, both, given="x")["y"], 15, np.sqrt(8.2))
    has_moments(predict(fit, both, given=[])["y"], 3, np.sqrt(37))
    with pytest.raises(ModelError, match="not an outcome"):
        predict(fit, both, given="b")


@pytest.mark.parametrize("s", [1, 1e-3, 1e-7])
@pytest.mark.parametrize("log", [False, True])
def test_normal_measurements_of_any_precision(known, has_moments, s, log):
    source = "t[len(x)] ~ LogNormal(1, 2)\nx ~ LogNormal(log(t), w)" if log else NOISY
    source = source.replace(OUTCOME, "").replace("t, 1)", "t, w)") + OUTCOME
    t = predict(known(source, TABLE), {"x": [np.exp(6) if log else 6], "w": s}, var_names="t")["t"]
    variance = 1 / (1 / 4 + 1 / s**2)
    has_moments(np.log(t) if log else t, variance * (1 / 4 + 6 / s**2), np.sqrt(variance))


@pytest.mark.parametrize(
    ("lines", "x", "grid", "log_density"),
    [
        (
            "t[len(x)] ~ Gamma(2, 1)\nx ~ Poisson(3 * t)",
            20,
            np.linspace(0.01, 20, 9999),
            lambda t: stats.gamma.logpdf(t, 22, scale=1 / 4),
        ),
        (
            "t[len(x)] ~ Gamma(2, 1)\nx ~ Normal(t, 1e-5)",
            9,
            9 + np.linspace(-1e-4, 1e-4, 9999),
            lambda t: stats.norm.logpdf(9, t, 1e-5),
        ),
        (
            "t[len(x)] ~ Normal(0, 100)\nx ~ Laplace(t, 0.01)",
            150,
            np.linspace(149.7, 150.3, 9999),
            lambda t: stats.laplace.logpdf(150, t, 0.01),
        ),
        (
            "t[len(x)] ~ Normal(0, 1)\nx ~ StudentT(4, t, 0.3)",
            4,
            np.linspace(-8, 8, 9999),
            lambda t: stats.norm.logpdf(t) + stats.t.logpdf(4, 4, t, 0.3),
        ),
        (
            "t[len(x)] ~ Normal(0, 3)\nx ~ Uniform(t - 2, t + 2)",
            7,
            np.linspace(5, 9, 9999),
            lambda t: stats.norm.logpdf(t, 0, 3),
        ),
        (
            "t[len(x)] ~ Poisson(8)\nx ~ Binomial(t, 0.7)",
            15,
            np.arange(15, 80),
            lambda t: stats.poisson.logpmf(t - 15, 2.4),
        ),
        (
            "z[len(x)] ~ Bernoulli(0.3)\nt ~ Normal(10 * z, 1)\nx ~ Normal(t, 4)",
            6,
            np.linspace(-8, 18, 9999),
            lambda t: (
                np.log(0.7 * stats.norm.pdf(t) + 0.3 * stats.norm.pdf(t, 10))
                + stats.norm.logpdf(6, t, 4)
            ),
        ),
    ],
)
def test_other_measurements_match_quadrature(known, has_moments, lines, x, grid, log_density):
    fit = known(lines + OUTCOME, TABLE, shape=(1, 3000))
    t = predict(fit, {"x": [x]}, var_names="t")["t"]
    has_moments(t, *moments(grid, log_density(grid)), tails=1.5)


def test_a_noisy_test_of_a_discrete_latent(known, has_moments):
    source = "t[len(y)] ~ Bernoulli(0.1)\nw ~ Bernoulli(0.9 if t else 0.2)" + OUTCOME
    t = predict(known(source, TABLE), {"w": [1, 0, np.nan]}, var_names="t")["t"]
    p = np.array([0.09 / 0.27, 0.01 / 0.73, 0.1])
    has_moments(t, p, np.sqrt(p * (1 - p)), tails=4)


def test_a_precise_measurement_of_a_sum(known, has_moments):
    source = "t[len(x)] ~ Normal(0, 1)\nv[len(x)] ~ {}\nx ~ Normal(t + v, 1e-4)" + OUTCOME
    t = predict(known(source.format("Normal(0, 2)"), TABLE), {"x": [5]}, var_names="t")["t"]
    has_moments(t, 1, np.sqrt(0.8))
    with pytest.raises(ModelError, match="several values together"):
        predict(known(source.format("Gamma(2, 2)"), TABLE), {"x": [5]})


def test_correlated_latents_with_one_measured(known, has_moments):
    source = """
    T[len(y), 2] ~ MvNormal(0, cov=[[1, 0.8], [0.8, 1]])
    X ~ Normal(T, 1)
    t = T[:, 1]
    """
    source = "\n".join(map(str.strip, source.splitlines())) + OUTCOME
    fit = known(source, {"X": np.ones((4, 2)), "y": np.ones(4)})
    has_moments(predict(fit, {"X": [[4, np.nan]]})["t"], 1.6, np.sqrt(1 - 0.32))


def test_a_gap_is_drawn_given_its_proxy_and_never_given_the_outcome(known, has_moments):
    source = "t ~ Normal(1, 2)\nx ~ Normal(t, 1)" + OUTCOME
    fit = known(source, TABLE.assign(t=[1, 2, 3, np.nan]), b=3)
    result = predict(fit, {"t": [np.nan, 2], "x": 6, "y": 99})
    has_moments(result["t"], [5, 2], [np.sqrt(0.8), 0])
    has_moments(result["y"], [15, 6], np.sqrt([8.2, 1]))


def test_a_gap_is_drawn_given_a_covariate_that_follows_from_it(known, has_moments):
    source = "t ~ Normal(1, 2)\nx ~ Normal(t, 1)" + OUTCOME.replace("b * t", "b * t + x")
    fit = known(source, TABLE.assign(t=[1, 2, 3, np.nan]), b=3)
    has_moments(predict(fit, {"x": [6]})["t"], 5, np.sqrt(0.8))


def test_a_new_level_is_drawn_given_its_own_measurement(known, has_moments):
    source = "v[g] ~ Normal(1, 2)\nw[g] ~ Normal(v, 1)\nt = v[g]" + OUTCOME
    result = predict(known(source, TABLE, v=[7, 8]), {"g": ["new", "b"], "w": [6, np.nan]})
    has_moments(result["t"], [5, 8], [np.sqrt(0.8), 0])


def test_a_measurement_after_context_rows(known, has_moments):
    fit = known(NOISY.replace("b * t", "b * t + arange(len(y))"), TABLE, b=3)
    has_moments(predict(fit, {"x": [6, 1]})["y"], [19, 8], np.sqrt(8.2))


def test_a_measured_walk_is_refused(known):
    fit = known(NOISY.replace("Normal(1, 2)", "GaussianRandomWalk(sigma=1)"), TABLE)
    with pytest.raises(ModelError, match="one at a time"):
        predict(fit, {"x": [6]})


def test_an_impossible_measurement_is_refused(known):
    fit = known("t[len(x)] ~ Bernoulli(0.5)\nx ~ Binomial(3 + t, 0.5)" + OUTCOME, TABLE)
    with pytest.raises(ModelError, match="in row 1"):
        predict(fit, {"x": [2, 5]})


def test_intervals_cover_simulated_truth():
    rng = np.random.default_rng(3)
    t = rng.normal(1, 2, 700)
    table = pd.DataFrame({"x": rng.normal(t, 1), "y": rng.normal(3 * t, 1)})
    fit = jbayes.fit(NOISY, table[:200], seed=1, quiet=True)
    result = fit.predict(table[200:], var_names=["t", "y"], draws=1000)
    for name, truth in (("t", t[200:]), ("y", table.y[200:])):
        low, high = result[name].quantile([0.1, 0.9], ["chain", "draw"]).values
        assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.8, abs=0.06)
