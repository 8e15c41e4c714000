import warnings

import numpy as np
import pandas as pd
import pytest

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
