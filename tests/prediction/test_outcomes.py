"""Outcomes, and the columns behind them, inside the quantities that are predicted."""

import numpy as np
import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.prediction import predict, prior

TABLE = pd.DataFrame({"x": [1.0, 0, 2], "y": [1.0, 2, 6], "n": [8.0, 9, 7]})
SURVIVAL = "r ~ Gamma(1, 1)\nS = {}\nlargest = max(S)\ny ~ Exponential(r)"
BEHIND = (
    "b ~ Normal(0, 1)\nw = {}\nmu = b * x\nw ~ Normal(mu, 1)\nover = y - mu\nback = mu * std(y)"
)


@pytest.mark.parametrize("curve", ["exp(-r * y)", "plain(y)^r"])
def test_a_derived_quantity_reads_the_outcomes_that_are_supplied(known, curve):
    fit = known(SURVIVAL.format(curve), TABLE, {"plain": lambda t: np.exp(-t)}, (1, 50), r=0.5)
    result = predict(fit, {"y": [3, 1, np.nan]})
    np.testing.assert_allclose(result["S"][0, :, :2], np.exp([[-1.5, -0.5]] * 50))
    np.testing.assert_allclose(result["S"][..., 2], np.exp(-0.5 * result["y"][..., 2]))
    np.testing.assert_allclose(result["largest"], result["S"].max("row"))
    assert (result["y"].std("draw") > 1).all()
    assert "`S` uses the new data's own `y`" in result.attrs["notes"]
    np.testing.assert_allclose(predict(fit, {"y": [3]}, var_names=curve)[curve], np.exp(-1.5))
    for result in (predict(fit), predict(fit, pd.DataFrame(index=[0, 1]))):
        np.testing.assert_allclose(result["S"], np.exp(-0.5 * result["y"]))


def test_a_quantity_of_the_outcome_alone_is_of_its_draws(known):
    fit = known(SURVIVAL.format("r * y"), TABLE, shape=(1, 20))
    result = predict(fit, {"y": [3, 1]}, var_names=["y", "mean(y)", "y > 2"])
    np.testing.assert_allclose(result["mean(y)"], result["y"].mean("row"))
    np.testing.assert_array_equal(result["y > 2"], result["y"] > 2)


def test_supplied_values_that_cannot_be_read_are_not_replaced(known):
    fit = known(SURVIVAL.format("r * y"), TABLE, shape=(1, 5))
    assert list(predict(fit, {"y": ["3", "?"]})) == ["y"]
    with pytest.raises(ModelError, match=r"'\?'"):
        predict(fit, {"y": ["3", "?"]}, var_names="S")


@pytest.mark.parametrize(
    ("observed", "undone"),
    [
        ("log(y)", np.exp),
        ("standardize(y)", lambda w: 3 + np.sqrt(7) * w),
        ("1 - 2 * log1p(y)", lambda w: np.expm1((1 - w) / 2)),
        ("-log10(3 / y)", lambda w: 3 * 10**w),
        ("logit(y / 10) - x", lambda w: 10 / (1 + np.exp(-w - TABLE.x.to_numpy()))),
    ],
)
def test_the_column_behind_an_outcome_is_drawn(known, observed, undone):
    fit, names = known(BEHIND.format(observed), TABLE, shape=(1, 5)), ["w", "y", "mean(y)"]
    for new in (None, TABLE, TABLE[["x"]]):
        result = predict(fit, new, var_names=names)
        np.testing.assert_allclose(result["y"], undone(result["w"]))
        np.testing.assert_allclose(result["mean(y)"], result["y"].mean("row"))
    for result in (predict(fit), predict(fit, TABLE[["x"]]), prior(fit.graph, 5, 1)):
        np.testing.assert_allclose(result["over"], undone(result["w"]) - result["mu"])
        np.testing.assert_allclose(result["back"], np.sqrt(7) * result["mu"])
    np.testing.assert_allclose(predict(fit, TABLE)["over"], fit.values("over"))


def test_columns_that_are_observed_together(known):
    source = "m[2] ~ Normal(0, 1)\nY = stack([log(df['y']), df.n], axis=1)\nY ~ Normal(m, 1)"
    result = predict(known(source, {"df": TABLE}, shape=(1, 5)), var_names=["Y", "df['y']", "df.n"])
    np.testing.assert_allclose(result["df['y']"], np.exp(result["Y"][..., 0]))
    np.testing.assert_allclose(result["df.n"], result["Y"][..., 1])


def test_of_two_columns_the_absent_one_is_drawn(known):
    fit = known(BEHIND.format("y / n"), TABLE, shape=(1, 5))
    result = predict(fit, {"x": [1], "n": 4}, var_names=["w", "y"])
    np.testing.assert_allclose(result["y"], 4 * result["w"])


@pytest.mark.parametrize("new", [None, TABLE])
@pytest.mark.parametrize("asked", ["y", "mean(y)", "y > 2"])
@pytest.mark.parametrize(
    "source",
    [
        BEHIND.format("sqrt(y)"),
        BEHIND.format("exp(y)"),
        BEHIND.format("y / n"),
        "b ~ Normal(0, 1)\nw = y[1:]\nmu = b * y[:-1]\nw ~ Normal(mu, 1)",
    ],
)
def test_a_column_that_cannot_be_solved_for_is_never_echoed(known, source, asked, new):
    with pytest.raises(ModelError, match="Ask for `w`"):
        predict(known(source, TABLE, shape=(1, 2)), new, var_names=asked)


def test_the_prior_leaves_out_what_would_rest_on_the_observations(known):
    result = prior(known(BEHIND.format("sqrt(y)"), TABLE, shape=(1, 2)).graph, 5, 1)
    assert list(result) == ["b", "mu", "w", "back"]


def test_a_quantity_without_a_parameter_says_that_it_is_of_the_draws(known):
    fit = known("r ~ Gamma(1, 1)\ncost = 10 * y\ny ~ Exponential(r)", TABLE, r=0.5)
    result = predict(fit, {"y": [3, 1]})
    np.testing.assert_allclose(result["cost"], 10 * result["y"])
    assert "`cost` has no parameter, so it is of the draws of `y`" in result.attrs["notes"]
