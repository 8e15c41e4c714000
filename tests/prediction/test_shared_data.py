"""Simulations of models whose gaps are shared between names, or whose labels are long integers."""

import jax
import numpy as np
import pytest
from numpyro import handlers

import jbayes


def mode(source, data):
    return jbayes.fit(source, data, method="map", seed=1, quiet=True).wait()


def test_a_run_of_gaps_is_simulated_step_by_step():
    source = "r ~ Normal(2, 1e-4); later = y[1:]; later ~ Normal(r * y[:-1], 1e-3)"
    fit = mode(source, {"y": [1, 2, None, None, 16, None, None]})
    expected = [2, 4, 8, 16, 32, 64]
    prior = fit.prior(draws=20)
    assert list(prior) == ["r", "later"]
    np.testing.assert_allclose(prior["later"][0], [expected] * 20, rtol=0.01)
    given = {"later_gaps": np.array([4.0, 8.0])}
    with jax.enable_x64():
        model = handlers.substitute(handlers.seed(fit.model.numpyro, 0), given)
        drawn = handlers.trace(model).get_trace()["later"]["value"]
    np.testing.assert_allclose(drawn, expected, rtol=0.01)


@pytest.mark.parametrize("first", [1, 2**60])
def test_long_identifiers_in_new_data_stay_apart(first):
    source = "a[g] ~ Normal(0, 100); mu = a[g]; y ~ Normal(mu, 0.01)"
    fit = mode(source, {"g": [first, first + 1], "y": [3, 7]})
    new = np.array([first + 1, 2**64 - 1, 2**64 - 2], "uint64")
    with pytest.warns(UserWarning, match=f"{2**64 - 2} and {2**64 - 1}"):
        mu = fit.predict({"g": new})["mu"].values.ravel()
    assert mu[0] == pytest.approx(7, abs=0.01) and mu[1] != mu[2]


def test_steps_are_predicted_for_as_many_rows_as_were_fitted():
    fit = mode("m ~ Normal(0, 9); d = diff(y); d ~ Normal(m, 1)", {"y": [1, 2, 4]})
    assert fit.predict({"y": [None] * 3})["d"].shape[2:] == (3,)
