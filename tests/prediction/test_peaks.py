"""A measurement that leaves a latent value with several peaks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jbayes import ModelError
from jbayes.prediction import predict

TABLE = pd.DataFrame({"x": [1.0, 2, 1], "w": [1.0, 2, 1], "y": [0.0, 1, 2]})
OUTCOME = "\nb ~ Normal(0, 1)\ny ~ Normal(b * t, 1)"
GRID = np.linspace(-14, 14, 280_001)
DRAWS = 1000
normal = stats.norm.logpdf


def assert_follows(draws, log_density, grid=GRID):
    """Kolmogorov's distance, which a right sampler passes all but once in 10,000 times."""
    weights = np.exp(log_density - log_density.max())
    below = np.searchsorted(np.sort(np.ravel(draws)), grid, side="right") / np.size(draws)
    assert np.abs(below - weights.cumsum() / weights.sum()).max() < 2.2 / np.sqrt(np.size(draws))


@pytest.mark.parametrize(
    ("centre", "spread", "curve", "x", "error"),
    [
        (0.4, 1, "t**2", 4, 0.01),
        (0.05, 1, "t**2", 99, 0.1),
        (1, 3, "t**2", 0.01, 1e-3),
        (0.5, 1, "abs(t)", 2, 0.01),
        (1, 3, "sin(t)", 0.6, 0.01),
        (0, 2, "t**3 - 3 * t", 1, 0.02),
    ],
)
def test_each_peak_gets_its_share(known, centre, spread, curve, x, error):
    source = f"t[len(x)] ~ Normal({centre}, {spread})\nx ~ Normal({curve}, {error})" + OUTCOME
    t = predict(known(source, TABLE, shape=(1, DRAWS)), {"x": [x]}, var_names="t")["t"]
    measured = eval(curve, {"t": GRID, "sin": np.sin})
    assert_follows(t, normal(GRID, centre, spread) + normal(x, measured, error))


@pytest.mark.parametrize(
    ("line", "evidence"),
    [
        ("StudentT(3, (t - 3)^2, 0.01)", lambda d: stats.t.logpdf(2, 3, d**2, 0.01)),
        (
            "Uniform(abs(t - 3) - 0.1, abs(t - 3) + 0.1)",
            lambda d: stats.uniform.logpdf(2, abs(d) - 0.1, 0.2),
        ),
    ],
)
def test_peaks_of_other_shapes(known, line, evidence):
    fit = known(f"t[len(x)] ~ Gamma(2, 1)\nx ~ {line}" + OUTCOME, TABLE, shape=(1, 600))
    t = predict(fit, {"x": [2]}, var_names="t")["t"]
    assert_follows(t, stats.gamma.logpdf(GRID, 2) + evidence(GRID - 3))


def test_each_row_has_its_own_peaks(known):
    fit = known("t[len(x)] ~ Normal(w, 1)\nx ~ Normal(t^2, 1e-6)" + OUTCOME, TABLE, shape=(1, 10))
    root, centre = np.linspace(1, 2, 300), np.tile([0.4, -0.2], 150)
    t = predict(fit, {"x": root**2, "w": centre}, var_names="t")["t"].values[0]
    np.testing.assert_allclose(abs(t), np.broadcast_to(root, t.shape), atol=1e-5)
    chance = 1 / (1 + np.exp(-2 * root * centre))
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        assert np.mean(t[:, rows] > 0) == pytest.approx(chance[rows].mean(), abs=0.045)


def test_a_discrete_latent_that_chooses_the_peak(known):
    source = "z[len(x)] ~ Bernoulli(0.3)\nt[len(x)] ~ Normal(0.5, 1)\n"
    source += "x ~ Normal((2 * z - 1) * t, 0.01)" + OUTCOME.replace("b * t", "b * t * z")
    result = predict(known(source, TABLE, shape=(1, DRAWS)), {"x": [1.5]}, var_names=["t", "z"])
    sides = np.logaddexp(
        np.log(0.3) + normal(1.5, GRID, 0.01), np.log(0.7) + normal(1.5, -GRID, 0.01)
    )
    assert_follows(result["t"], normal(GRID, 0.5) + sides)
    np.testing.assert_array_equal(result["z"], result["t"] > 0)


def test_a_count_with_two_peaks(known):
    fit = known(
        "t[len(x)] ~ Poisson(20)\nx ~ Normal((t - 22)^2, 0.1)" + OUTCOME, TABLE, shape=(1, DRAWS)
    )
    counts = np.arange(80)
    wanted = stats.poisson.logpmf(counts, 20) + normal(49, (counts - 22) ** 2, 0.1)
    assert_follows(predict(fit, {"x": [49]}, var_names="t")["t"], wanted, counts)


def test_two_latents_are_drawn_if_independent_and_else_refused(known):
    source = "T[len(y), 2] ~ {}\nX ~ Normal(T^2, 0.01)\nt = T[:, 0]" + OUTCOME
    data, new = {"X": np.ones((3, 2)), "y": TABLE.y}, {"X": [[4, 1]]}
    fit = known(source.format("Normal(0.4, 1)"), data, shape=(1, 500))
    assert_follows(
        predict(fit, new, var_names="t")["t"], normal(GRID, 0.4) + normal(4, GRID**2, 0.01)
    )
    fit = known(source.format("MvNormal(0.4, cov=[[1, 0.5], [0.5, 1]])"), data, shape=(1, 50))
    with pytest.raises(ModelError, match="separate peaks"):
        predict(fit, new)


def test_two_latents_with_one_peak_are_slice_sampled(known):
    source = "u[len(x)] ~ Normal(0, 1)\nt ~ Normal(u, 1)\nx ~ Laplace(t, 0.05)" + OUTCOME
    t = predict(known(source, TABLE, shape=(1, 500)), {"x": [2]}, var_names="t")["t"]
    assert_follows(t, normal(GRID, 0, np.sqrt(2)) + stats.laplace.logpdf(2, GRID, 0.05))
