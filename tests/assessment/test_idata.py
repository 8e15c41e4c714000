import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jbayes

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

SOURCE = """
a[site] ~ Normal(0, 1)
`mg/L` ~ Normal(0, 1)
eta = a[site] + `mg/L` * draw
sick ~ Bernoulli(logit_p=eta)
"""


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"site": ["n", "s"] * 15, "mg/L": rng.normal(size=30), "draw": 0.5},
        index=[f"r{i}" for i in range(30)],
    ).assign(sick=rng.choice(["no", "yes"], 30))
    table.loc["r7", "mg/L"] = np.nan
    return jbayes.fit(SOURCE, table, seed=1, draws=400, quiet=True).wait()


def test_arviz_summarises_it_as_the_fit_does(fit):
    theirs = az.summary(fit.idata, var_names=["a"], round_to="none")
    ours = fit.summary("a")
    assert list(theirs.index) == list(ours.index) == ["a[n]", "a[s]"]
    columns = ["mean", "sd", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(theirs[columns].astype(float), ours[columns], rtol=1e-3)


def test_it_has_the_four_groups_under_names_that_arviz_can_hold(fit):
    idata = fit.idata
    assert set(idata["posterior"].data_vars) == {"a", "mg_L_imputed", "eta"}
    assert idata["sample_stats"]["diverging"].dtype == bool
    assert set(idata["observed_data"].data_vars) == {"mg_L", "sick"}
    assert idata["observed_data"]["mg_L"].attrs["long_name"] == "mg/L"
    assert set(idata["constant_data"].data_vars) == {"site", "draw_"}
    assert idata["constant_data"]["site"].sel(row="r1") == "s"


def test_imputed_entries_go_by_their_row_labels(fit):
    imputed = fit.idata["posterior"]["mg_L_imputed"].sel(mg_L_gap="r7")
    np.testing.assert_array_equal(imputed, fit["mg/L"].sel(row="r7"))


def test_writing_into_it_does_not_change_the_fit(fit):
    before = fit.to_idata()
    for group, name in [("posterior", "a"), ("observed_data", "mg_L"), ("sample_stats", "energy")]:
        fit.to_idata()[group][name].values[...] = 0
        assert np.nanstd(fit.to_idata()[group][name]) == np.nanstd(before[group][name]) > 0


def test_with_its_further_groups_arviz_computes_the_same_loo(fit):
    idata = fit.to_idata(log_likelihood=True, prior=True, posterior_predictive=True)
    theirs = az.loo(idata)
    elpd = theirs.elpd if hasattr(theirs, "elpd") else theirs.elpd_loo
    assert elpd == pytest.approx(fit.loo().elpd, abs=0.02)
    assert float(idata["prior"]["a"].std()) == pytest.approx(1, abs=0.05)
    for group in ("posterior_predictive", "prior_predictive", "observed_data"):
        assert set(np.unique(idata[group]["sick"])) == {0, 1}
        assert idata[group]["sick"].dims[-1] == "row"


CHECKS = {"log_likelihood": True, "prior": True, "posterior_predictive": True}
VALUES = np.random.default_rng(2).normal(size=(8, 2))


def with_gaps(values, *places):
    values = values.copy()
    for place in places:
        values[place] = np.nan
    return values


def checked(source, data):
    """Its one parameter is summed out, so the draws are independent and need no compile."""
    fit = jbayes.fit(f"m ~ Bernoulli(0.5)\n{source}", data, seed=1, draws=1000, quiet=True)
    idata = fit.to_idata(**CHECKS)
    observed = idata["observed_data"]["y"]
    for group in ("posterior_predictive", "prior_predictive", "log_likelihood"):
        dims = idata[group]["y"].dims[2:]
        assert dims == observed.dims[: len(dims) if group == "log_likelihood" else None]
        assert all(idata[group]["y"].indexes[dim].equals(observed.indexes[dim]) for dim in dims)
    return idata


def loo_pit(idata):
    return az.loo_pit(idata, y="y") if az.__version__ < "1" else az.loo_pit(idata)["y"].values


@pytest.mark.parametrize(
    "y",
    [
        with_gaps(VALUES[:, 0], 0, 5),
        pd.Series(with_gaps(VALUES[:, 0], 3), pd.Index(list("aabbccdd"), name="site")),
        pd.DataFrame(with_gaps(VALUES, 2, (4, 1)), columns=["left", "right"]),
    ],
    ids=["column", "repeated labels", "matrix"],
)
def test_with_gaps_arviz_checks_the_values_that_are_present(y):
    # The gap in `x` is drawn, and bears on nothing.
    source = "x ~ Bernoulli(0.5)\ny ~ Normal(0.3 + 0 * (m + sum(x)), 1)"
    idata = checked(source, {"y": y, "x": [0, None, 1]})
    present = np.asarray(y)[~np.isnan(np.asarray(y))]
    np.testing.assert_array_equal(idata["observed_data"]["y"], present)
    np.testing.assert_allclose(idata["log_likelihood"]["y"][0, 0], stats.norm.logpdf(present, 0.3))
    # ArviZ cannot fit a tail to weights that are all equal.
    idata["log_likelihood"]["y"].values[...] += np.random.default_rng(0).normal(0, 1e-3, (1000, 1))
    np.testing.assert_allclose(loo_pit(idata), stats.norm.cdf(present, 0.3), atol=0.03)
    if hasattr(az, "loo_metrics"):
        rmse = np.sqrt(np.mean((present - 0.3) ** 2))
        assert az.loo_metrics(idata).mean == pytest.approx(rmse, abs=0.06)


def test_arviz_summarises_rows_whose_labels_repeat():
    table = pd.DataFrame({"x": [1, 2, 3, 4], "y": [1, None, None, 3]}, list("abba"))
    idata = checked("mu = x + 0 * m\ny ~ Normal(mu, 0.001)", table)
    means = az.summary(idata, ["mu", "y_imputed"], kind="stats")["mean"].astype(float)
    rows = {f"mu[{i}]": i + 1 for i in range(4)} | {"y_imputed[1]": 2, "y_imputed[2]": 3}
    assert means.to_dict() == pytest.approx(rows, abs=0.01)
    assert list(idata["constant_data"]["row_label"].values) == list("abba")


def test_a_multivariate_row_is_one_point_unless_all_of_it_is_missing():
    y = with_gaps(VALUES, 2, (4, 1))
    idata = checked("y ~ MvNormal(0 * m * [1, 1], cov=eye(2))", {"y": y})
    rows = [0, 1, 3, 4, 5, 6, 7]
    assert list(idata["observed_data"].indexes["y_present"]) == rows
    np.testing.assert_array_equal(idata["observed_data"]["y"], y[rows])
    wanted = np.nansum(stats.norm.logpdf(y[rows]), axis=1)
    np.testing.assert_allclose(idata["log_likelihood"]["y"][0, 0], wanted)


def test_labels_with_gaps_are_whole_positions_in_every_group():
    y = pd.Categorical([0.5, None, 2.5, 0.5])
    idata = checked("y ~ Categorical(softmax([0, m]))", {"y": y})
    assert idata["observed_data"]["y"].values.tolist() == [0, 1, 0]
    for group in ("observed_data", "posterior_predictive", "prior_predictive"):
        assert idata[group]["y"].dtype.kind == "i" and set(np.unique(idata[group]["y"])) == {0, 1}


@pytest.mark.parametrize(
    "labels",
    [pd.period_range("2020", periods=2, freq="M"), pd.date_range("2020", periods=2, tz="CET")],
    ids=["periods", "zoned"],
)
def test_arviz_summarises_along_labels_of_the_types_of_pandas(labels):
    source = "a[g] ~ Bernoulli(0.5)\ny ~ Normal(a[g], 1)"
    fit = jbayes.fit(source, {"g": labels, "y": [0.0, 1]}, seed=1, draws=100, quiet=True)
    means = az.summary(fit.idata, kind="stats", round_to="none")["mean"]
    np.testing.assert_allclose(means.astype(float), fit.summary()["mean"])
    assert fit.idata["posterior"]["a"].sel(g=labels[1]).shape == (4, 100)
