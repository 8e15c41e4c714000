"""Forecasts, replicates and the prior of models with `lag`."""

from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jbayes.assessment.criteria import kfold, loo
from jbayes.compiler import compile_model
from jbayes.errors import ModelError
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.prediction import predict, predictive, prior
from jbayes.snapshot import Draws

GAP = np.nan
Y = np.random.default_rng(0).normal(size=12)
AHEAD = pd.DataFrame(index=range(12, 16))
AR = "r ~ Normal(0, 1); y ~ Normal(r * lag(y), 1)"
ARMA = """p ~ Normal(0, 1); q ~ Normal(0, 1); y ~ Normal(mu, 0.7)
    mu = p * lag(y, init=0) + q * lag(y - mu, init=0) - 0.3 * lag(y - mu, 2, init=0)"""
WIDENING = np.sqrt(np.cumsum(0.64 ** np.arange(4)))


def arma(y):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    model, shock = SARIMAX(y, order=(1, 0, 2)), np.array([1, 0.5, -0.3])
    model.initialize_known(np.zeros(3), 0.49 * np.outer(shock, shock))
    return model.filter([0.8, 0.5, -0.3, 0.49])


def test_an_arma_forecasts_as_statsmodels_does(known, has_moments):
    exact = arma(Y).get_forecast(4)
    found = predict(known(ARMA, {"y": Y}, p=0.8, q=0.5), AHEAD)
    has_moments(found["y"], exact.predicted_mean, exact.se_mean)
    has_moments(found["y"] - found["mu"], 0, 0.7)
    padded = known(ARMA, {"y": np.r_[Y, [GAP] * 4]}, p=0.8, q=0.5)
    has_moments(padded.values("y[12:]"), exact.predicted_mean, exact.se_mean)


@pytest.mark.parametrize("gaps", [[], [3, 4]])
def test_the_fitted_rows_are_predicted_one_step_ahead(known, has_moments, gaps):
    data = {"y": np.where(np.isin(np.arange(12), gaps), GAP, Y)}
    fit, exact = known(ARMA, data, p=0.8, q=0.5, y=Y), arma(Y)
    found = predict(fit, var_names=["y", "mu", "mean(y)"])
    has_moments(found["y"], exact.fittedvalues, 0.7)
    has_moments(found["mu"], exact.fittedvalues, 0)
    has_moments(found["mean(y)"], exact.fittedvalues.mean(), 0.7 / np.sqrt(12))
    assert "one step ahead" in found.attrs["notes"]
    checks = predictive(fit, var_names="y")
    has_moments(checks.values(checks.rows("y")), exact.fittedvalues, 0.7)
    assert "one step ahead" in checks.notes[0]


def test_the_first_rows_are_neither_scored_nor_replicated(known):
    fit = known(AR, {"y": Y}, shape=(1, 200), r=0.8)
    scores = loo(fit)
    np.testing.assert_allclose(scores.pointwise, stats.norm.logpdf(Y[1:], 0.8 * Y[:-1]))
    assert scores.pointwise.index[0] == 1 and "one step ahead" in repr(scores)
    assert np.all(predict(fit)["y"][..., 0] == Y[0])
    assert np.isnan(predictive(fit).observed("y")[0])


def test_values_in_the_new_rows_are_read_only_if_they_are_given(known, has_moments):
    fit, new = known(AR, {"y": Y}, r=0.8), {"y": [5, 3, GAP, GAP]}
    found = predict(fit, new, given="y")
    has_moments(found["y"], [0.8 * Y[-1], 4, 2.4, 1.92], [1, 1, *WIDENING[:2]])
    has_moments(found["y"][..., 3] - 0.8 * found["y"][..., 2], 0, 1)
    assert "given the new data's values" in found.attrs["notes"]
    has_moments(predict(fit, new)["y"], Y[-1] * 0.8 ** np.arange(1, 5), WIDENING)


def test_the_prior_feeds_its_draws_back_in(has_moments):
    y = prior(build(AR, {"y": Y[:5]}), 4000, 1, {"r": 0.8})["y"]
    has_moments(y, Y[0] * 0.8 ** np.arange(5), [0, *WIDENING])
    garch = """a ~ Beta(1, 1); y ~ Normal(0, sqrt(v))
        v = 0.2 + a * lag(y^2, init=2) + 0.5 * lag(v, init=2)"""
    drawn = prior(build(garch, {"y": Y}), 4000, 1, {"a": 0.2})
    has_moments(drawn["y"] / np.sqrt(drawn["v"]), 0, 1)
    y, v = drawn["y"].values, drawn["v"].values
    np.testing.assert_allclose(v[..., 1:], 0.2 + 0.2 * y[..., :-1] ** 2 + 0.5 * v[..., :-1])


@pytest.mark.filterwarnings("ignore:The fit has no who")
def test_each_group_of_a_panel_goes_on_from_its_own_last_row(known, has_moments):
    table = pd.DataFrame({"who": list("ab") * 6, "day": np.repeat(np.arange(6), 2), "y": Y})
    source = "a[who] ~ Normal(0, 2); y ~ Normal(0.8 * lag(y, by=who, along=day{}), 1)"
    new = {"who": ["b", "z", "a", "b"], "day": [7, 0, 6, 6]}
    fit = known(source.format(", init=a[who]"), table[::-1], a=0)
    sd = [WIDENING[1], np.hypot(1.6, 1), 1, 1]
    has_moments(predict(fit, new)["y"], [0.64 * Y[-1], 0, 0.8 * Y[-2], 0.8 * Y[-1]], sd)
    with pytest.raises(ModelError, match="skips steps"):
        predict(fit, {"who": ["a"], "day": [8]})
    fit = known(source.format("").replace("0.8", "(0.8 + a[who] * 0)"), table, a=0)
    with pytest.raises(ModelError, match="those first values of `y`"):
        predict(fit, new)
    found = predict(fit, {"who": ["z", "z"], "day": [0, 1], "y": [5, GAP]})
    has_moments(found["y"], [5, 4], [0, 1])


def test_a_latent_series_takes_the_years_that_a_forecast_skips(known, has_moments):
    source = """n[year] ~ Normal(0.8 * lag(n, init=0), 1); y ~ Normal(n[year], 1)
        total[year] = n + lag(total, init=0)"""
    fit = known(source, {"year": 2000 + np.arange(12), "y": Y}, n=Y)
    found = predict(fit, {"year": [2015, 2013]}, var_names=["y", "n", "total"])
    has_moments(found["y"], Y[-1] * 0.8 ** np.array([4, 2]), np.hypot(WIDENING[[3, 1]], 1))
    np.testing.assert_allclose(found["total"], found["n"].cumsum("year"))


@pytest.mark.parametrize(
    "lines",
    [
        "Y = stack([u, v], axis=1); Y ~ MvNormal(lag(Y) @ [[0.5, 0], [r, 0.2]], cov=eye(2))",
        """Y = stack([u, v], axis=1)
        Y ~ Normal(stack([lag(u) / 2 + r * lag(v), lag(v) / 5], axis=1), 1)""",
        "u ~ Normal(lag(u) / 2 + r * lag(v), 1); v ~ Normal(lag(v) / 5 + 0 * r * lag(u), 1)",
    ],
)
def test_a_vector_autoregression_forecasts_however_it_is_spelled(known, has_moments, lines):
    fit = known(f"r ~ Normal(0, 1); {lines}", {"u": Y, "v": Y[::-1]}, r=2)
    A = np.array([[0.5, 2], [0, 0.2]])
    found = predict(fit, AHEAD[:2], var_names=["u", "v"])
    second = np.stack([found[name][..., 1] for name in "uv"], axis=-1)
    has_moments(second, A @ A @ [Y[-1], Y[0]], np.sqrt(np.diag(np.eye(2) + A @ A.T)))


def test_a_transformed_series_and_a_count_that_sets_the_next_total(known, has_moments):
    fit = known("r ~ Normal(0, 1); w = log(y); w ~ Normal(r * lag(w), 1)", {"y": np.exp(Y)}, r=0.8)
    found = np.log(predict(fit, AHEAD, var_names="y")["y"])
    has_moments(found, Y[-1] * 0.8 ** np.arange(1, 5), WIDENING)
    fit = known("p ~ Beta(1, 1); y ~ Binomial(lag(y), p)", {"y": [90, 60, 40]}, p=0.7)
    left = 0.7 ** np.arange(1, 5)
    has_moments(predict(fit, AHEAD.reset_index())["y"], 40 * left, np.sqrt(40 * left * (1 - left)))


def test_a_chain_of_labels_is_simulated_by_its_transitions(known):
    source = 'P[sky, sky] ~ Dirichlet(1); sky ~ Categorical(P[lag(sky, init="dry")])'
    P = np.array([[0.9, 0.1], [0.3, 0.7]])
    found = predict(known(source, {"sky": ["dry", "wet", "wet"]}, P=P), AHEAD.reset_index())["sky"]
    exact = [np.linalg.matrix_power(P, k)[1, 1] for k in range(1, 5)]
    np.testing.assert_allclose((found == "wet").mean(["chain", "draw"]), exact, atol=0.035)


def test_a_line_over_two_axes_is_simulated_from_each_first_year(has_moments):
    site, year = np.indices((3, 4)).reshape(2, -1)
    data = {"site": np.array(list("abc"))[site], "year": year, "y": Y}
    y = prior(build(AR.replace("y ~", "y[site, year] ~"), data), 4000, 1, {"r": 0.8})["y"]
    has_moments(y, Y[::4, None] * 0.8 ** np.arange(4), [0, *WIDENING[:3]])


def test_a_long_past_goes_through_the_compiled_loop(known, has_moments):
    y = np.resize(Y, 600)
    exact, fit = arma(y), known(ARMA, {"y": y}, shape=(1, 500), p=0.8, q=0.5)
    np.testing.assert_allclose(fit.values("mu")[0, -1], exact.fittedvalues, atol=1e-6)
    ahead = exact.get_forecast(4)
    has_moments(predict(fit, AHEAD)["y"], ahead.predicted_mean, ahead.se_mean)


def test_two_lines_of_one_loop_are_stepped_with_the_outcome(known, has_moments):
    source = """r ~ Normal(0, 1); e = y - mu; mu = r * v + lag(e, init=0) / 3
        v = 1 + lag(e^2, init=1) / 9 + lag(v, init=1) / 2; y ~ Normal(mu, sqrt(v))"""
    found = predict(known(source, {"y": Y}, r=0.5), AHEAD)
    e, v = 0, 1 + 1 / 9 + 1 / 2
    for y in (*Y, *np.moveaxis(found["y"].values[..., :3], -1, 0)):
        e = y - 0.5 * v - e / 3
        v = 1 + e**2 / 9 + v / 2
    np.testing.assert_allclose(found["v"][..., 3], v)
    has_moments(found["y"][..., 3] - 0.5 * v - e / 3, 0, np.sqrt(v.mean()), tails=2)


def test_new_values_are_refused_only_if_they_would_inform_another_series(known, has_moments):
    source = "e[len(y)] ~ Normal({}, 1); y ~ Normal(e + 0.8 * lag(y), 1)"
    found = predict(known(source.format(0), {"y": Y}, e=0), {"y": [5, 3]}, given="y")
    has_moments(found["y"], [0.8 * Y[-1], 4], np.sqrt(2))
    with pytest.raises(ModelError, match="drop `y`"):
        predict(known(source.format("lag(e, init=0)"), {"y": Y}, e=0), {"y": [5, 3]}, given="y")


MONTHS = pd.date_range("2020-01-01", periods=20, freq="MS")


@pytest.mark.parametrize("along", ["", ", along=t"])
def test_new_rows_must_follow_the_fitted_ones(known, along):
    table = pd.DataFrame({"y": Y, "t": MONTHS[2:14]}, index=MONTHS[2:14])
    fit = known(f"r ~ Uniform(-1, 1); y ~ AR(r, 1{along})", table, shape=(1, 5), r=0.8)
    for months, first in [(MONTHS[:2], "2020-01-01"), (MONTHS[13:], "2021-02-01")]:
        with pytest.raises(ModelError, match=f"is {first} in a new row, .* up to 2021-02-01"):
            predict(fit, pd.DataFrame({"t": months}, index=months))


@pytest.mark.parametrize("index", [MONTHS, MONTHS.to_period(), pd.RangeIndex(1990, 2010)])
def test_a_forecast_warns_of_an_index_that_skips_steps(known, index):
    fit = known(AR, pd.DataFrame({"y": Y}, index=index[:12]), shape=(1, 5), r=0.8)
    assert "one step" not in predict(fit, pd.DataFrame(index=index[12:])).attrs["notes"]
    with pytest.warns(UserWarning, match="taken as one step"):
        predict(fit, pd.DataFrame(index=index[13:]))


def test_results_keep_an_index_of_periods(known):
    months = MONTHS.to_period()
    fit = known(AR, pd.DataFrame({"y": Y}, index=months[:12]), shape=(1, 5), r=0.8)
    forecast = predict(fit, pd.DataFrame(index=months[12:]))["y"]
    assert forecast.sel(row=slice("2021-02", "2021-04")).sizes["row"] == 3
    assert forecast.mean(["chain", "draw"]).to_series().index.equals(months[12:])


def test_a_forecast_warns_if_it_is_given_fitted_rows(known):
    table = pd.DataFrame({"y": Y})
    fit = known(AR, table, shape=(1, 5), r=0.8)
    assert "repeat" not in predict(fit, table + 1).attrs["notes"]
    with pytest.warns(UserWarning, match="repeat fitted ones"):
        predict(fit, table[-3:])


@pytest.mark.parametrize("line", ["AR(0.8, 1)", "Normal(0.8 * lag(h, init=0), 1)"])
def test_later_levels_of_a_series_are_no_slip(known, line):
    source = f"h[year] ~ {line}; y ~ Normal(h[year], 1)"
    fit = known(source, {"y": Y, "year": np.arange(12)}, shape=(1, 5), h=Y)
    assert "The fit has no" not in predict(fit, {"year": [14]}).attrs["notes"]


def test_several_outcomes_of_a_latent_series_are_not_read(known, has_moments):
    source = "h[len(u)] ~ AR(0.8, 1); u ~ Normal(h, 1); v ~ Normal(h, 1)"
    found = predict(known(source, {"u": Y, "v": Y}, h=Y), {"u": [50], "v": [50]})
    has_moments(found["v"], 0.8 * Y[-1], np.sqrt(2))


def test_a_forecast_names_the_fitted_gap_that_it_reads(known):
    data = {"y": Y, "x": np.r_[Y[1:], GAP]}
    fit = known("r ~ Normal(0, 1); y ~ Normal(r * lag(x), 1)", data, shape=(1, 5))
    with pytest.raises(ModelError, match="fitted `x`, which is missing in row 11"):
        predict(fit, {"x": [1]})


def test_a_row_with_no_past_has_no_likelihood(known):
    fit = known("y ~ Normal(lag(x), 1)", {"y": np.r_[Y[1:], GAP], "x": Y}, shape=(1, 5))
    assert fit.log_likelihood("y", [0, 1])[0, 0] == pytest.approx(
        [0, stats.norm.logpdf(Y[2], Y[0])]
    )


def test_kfold_is_one_step_ahead_too(known):
    fit = known(AR, {"y": Y}, shape=(1, 200), r=0.8)

    def refit(graph):
        compiled = compile_model(graph)
        x, z = np.zeros((1, 5, compiled.target.size)), np.zeros((1, 5, 0))
        draws = Draws(*compiled.target.locate({"r": 0.8}, x, z), compiled.target.initial_centring)
        done = Mock(posterior=Posterior(compiled, draws, 1))
        done.wait.return_value = done
        return done

    with patch("jbayes.assessment.criteria.doubt", return_value=None):
        scores = kfold(fit, refit, 2)
    np.testing.assert_allclose(scores.pointwise, stats.norm.logpdf(Y[1:], 0.8 * Y[:-1]))


def test_a_long_chain_is_scored_in_one_pass(known, monkeypatch):
    source = "m ~ Normal(0, 1); z[len(y)] ~ Markov([[0.9, 0.1], [0.3, 0.7]]); y ~ Normal(m * z, 1)"
    fit = known(source, {"y": np.r_[Y, GAP, Y]}, shape=(2, 100), m=1)
    whole = loo(fit).pointwise
    fit.computed.clear()
    monkeypatch.setattr("jbayes.posterior.likelihood._FETCHED", 50)
    monkeypatch.setattr(fit, "log_likelihood", Mock(wraps=fit.log_likelihood))
    np.testing.assert_allclose(loo(fit).pointwise, whole)
    assert fit.log_likelihood.call_count == 1


@pytest.mark.parametrize(
    ("P", "by"), [([[0.9, 0.1], [0.3, 0.7]], ""), ([[0.999, 0.001], [0, 1]], ", by=who")]
)
def test_a_long_chain_goes_on_from_its_filtered_last_state(known, has_moments, monkeypatch, P, by):
    source = f"m ~ Normal(0, 1); z[len(y)] ~ Markov(P, [0.6, 0.4]{by}); y ~ Normal(m * z, 1)"
    y = np.random.default_rng(1).normal(0, 1, 601)
    who = np.arange(601) % 2 if by else np.zeros(601, int)
    fit = known(source, {"y": y, "who": who}, {"P": np.array(P)}, (1, 1000), m=0.03)
    ahead = np.array([0.6, 0.4])
    for each in y[who == 0]:
        filtered = ahead * stats.norm.pdf(each, [0, 0.03])
        ahead = filtered / filtered.sum() @ P
    with monkeypatch.context() as patched:
        patched.setattr("jbayes.library.markov.path", Mock(side_effect=AssertionError))
        z = predict(fit, {"who": [0]}, var_names="z")["z"][..., 0]
    has_moments(z, ahead[1], np.sqrt(ahead.prod()), tails=2)
    # It continues the path that the fit reports for the same draw.
    last = fit.values("z")[..., -1]
    assert np.array_equal(last, fit.values("z", [600])[..., 0])
    has_moments(z.values[last == 1][None], P[1][1], np.sqrt(np.prod(P[1])), tails=2)
