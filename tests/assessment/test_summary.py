import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats

import jbayes
from jbayes import ModelError
from jbayes.assessment import idata
from jbayes.assessment.summary import hdi, statistics, summarise
from jbayes.compiler import REWRITES, compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

TABLE = pd.DataFrame(
    {"g": ["b, c", "a", "a"], "y": [1.0, np.nan, 2.0], "sex": ["F", "M", None]}, index=[30, 20, 10]
)
SOURCE = """
a[g, 2] ~ Normal(0, 1)
sex ~ Bernoulli(0.8)
mu = a[g, 0] + (sex == "M")
y ~ Normal(mu, 1)
b ~ Normal(a["a", 1], 1)
"""


def invented(source, data, shape=(2, 200)):
    """A posterior whose positions are standard Normal."""
    compiled = compile_model(build(source, data), without=REWRITES)
    x = np.random.default_rng(0).normal(size=(*shape, compiled.size))
    return Posterior(compiled, Draws(x, x[..., :0], compiled.initial_centring), 1)


@pytest.fixture(scope="module")
def posterior():
    return invented(SOURCE, TABLE)


def test_the_figures_are_those_of_arviz():
    x = np.exp(np.random.default_rng(0).normal(size=(4, 500)).cumsum(1) / 30)
    axes = {"chain_axis": 0, "draw_axis": 1}
    expected = [
        x.mean(),
        x.std(ddof=1),
        *array_stats.hdi(x.ravel(), 0.95),
        array_stats.mcse(x, **axes),
        array_stats.ess(x, **axes),
        array_stats.ess(x, **axes, method="tail", prob=(0.05, 0.95)),
        array_stats.rhat(x, **axes),
    ]
    table = statistics(x[..., None], "nuts", 0.95)
    assert list(table.columns[:4]) == ["mean", "sd", "hdi_2.5%", "hdi_97.5%"]
    assert list(table.iloc[0]) == pytest.approx(np.array(expected), rel=1e-3)


def test_the_hdi_of_an_exponential_starts_at_zero():
    quantiles = -np.log1p(-(np.arange(10_000) + 0.5) / 10_000)
    assert np.ravel(hdi(quantiles[:, None], 0.9)) == pytest.approx([0, np.log(10)], abs=2e-3)


@pytest.mark.parametrize(
    ("method", "columns"), [("map", ["mean"]), ("advi", ["mean", "sd", "hdi_5%", "hdi_95%"])]
)
def test_figures_that_mean_nothing_for_a_method_are_left_out(posterior, method, columns):
    assert list(summarise(posterior, "b", method, 0.9)) == columns


def test_rows_are_labelled_and_imputed_entries_go_by_their_row_labels(posterior):
    table = summarise(posterior)
    parameters = ["a[a, 0]", "a[a, 1]", "a[b, c, 0]", "a[b, c, 1]", "b"]
    assert list(table.index) == [*parameters, "mu[30]", "mu[20]", "mu[10]", "sex[10]", "y[20]"]
    assert table.loc["y[20]", "mean"] == pytest.approx(posterior.values("y")[..., 1].mean())
    share = posterior.values("sex")[..., 2].mean()
    assert table.loc["sex[10]", "most_probable"] == f"M ({share:.0%})"


def test_var_names_take_entries_and_expressions(posterior):
    table = summarise(posterior, ["a[b, c, 1]", "mu[10]", "2 * b"])
    pd.testing.assert_frame_equal(
        table[:2], summarise(posterior).loc[table.index[:2], table.columns]
    )
    assert table.loc["2 * b", "mean"] == pytest.approx(2 * posterior.values("b").mean())
    with pytest.raises(ModelError, match="Did you mean `sex`"):
        summarise(posterior, "sexx")


def test_changing_a_summary_does_not_change_the_next(posterior):
    table = summarise(posterior, "b")
    table.iloc[0, 0] = 99
    assert summarise(posterior, "b").iloc[0, 0] < 1


@pytest.mark.parametrize("draws", [1, 3])
def test_too_few_draws_give_no_convergence_figures(draws):
    table = summarise(invented(SOURCE, TABLE, (1, draws)), "b")
    assert np.isfinite(table["mean"]).all() and table["r_hat"].isna().all()


def test_infinite_and_undefined_values_do_not_break_the_table(posterior):
    table = summarise(posterior, ["log(b)", "exp(1000 * b)", "0 * b"])
    assert table.loc["log(b)"].isna().all() and table.loc["exp(1000 * b)", "mean"] == np.inf
    assert list(table.loc["0 * b"][:4]) == [0, 0, 0, 0]


def test_memory_does_not_grow_as_draws_times_rows():
    x = np.linspace(0, 1, 200_000)
    large = invented("b ~ Normal(0, 1)\nmu = b * x\ny ~ Normal(mu, 1)", {"x": x, "y": x}, (4, 250))
    tracemalloc.start()
    table, groups = summarise(large, ["b", "mu[199999]"]), idata.groups(large, "nuts")
    unasked, peak = summarise(large), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(unasked.index) == list(groups["posterior"]) == ["b"]
    assert table.iloc[0, 0] == pytest.approx(table.iloc[1, 0])
    assert peak < 0.05 * 8 * 1000 * len(x)


def test_medians_and_equal_tails():
    values = np.random.default_rng(0).gamma(2, size=(4, 500, 3))
    table = statistics(values, "nuts", 0.9, interval="eti", point="median")
    wanted = np.quantile(values, [0.5, 0.05, 0.95], axis=(0, 1)).T
    np.testing.assert_allclose(table[["median", "eti_5%", "eti_95%"]], wanted)
    theirs = array_stats.mcse(values, chain_axis=0, draw_axis=1, method="median")
    np.testing.assert_allclose(table.mcse_median, theirs, rtol=0.05)
    for options in ({"interval": "quantile"}, {"point": "mode"}, {"hdi_prob": 95}):
        with pytest.raises(ModelError):
            statistics(values, "nuts", **{"hdi_prob": 0.9, **options})


def test_any_draws_are_summarised_as_a_fits_are(posterior):
    draws = xr.Dataset({name: posterior.array(name) for name in ("a", "b")})
    options = {"interval": "eti", "point": "median"}
    wanted = summarise(posterior, ["a", "b"], **options)
    pd.testing.assert_frame_equal(jbayes.summary(draws.assign(n=3), **options), wanted)
    turned = draws["a"].transpose("g", "draw", ..., "chain")
    pd.testing.assert_frame_equal(jbayes.summary(turned, **options), wanted[:-1])
    assert list(jbayes.summary(draws, "b").index) == ["b"]
    assert jbayes.summary(draws["b"].sel(chain=1) > 0)["mean"].item() == (draws["b"][1] > 0).mean()
    assert list(jbayes.summary(draws["b"][:1, :1])) == ["mean"]
    labels = jbayes.summary(posterior.array("sex"))
    assert list(labels.most_probable[:2]) == ["F (100%)", "M (100%)"]
    assert labels.iloc[:, :5].isna().all(axis=None)
    for wrong, words in ((draws.mean("draw"), "no dimension"), (np.ones(3), "is a ndarray")):
        with pytest.raises(ModelError, match=words):
            jbayes.summary(wrong)


def test_a_call_needs_no_brackets_before_its_subscript():
    table = summarise(
        invented("a[1] ~ Normal(0, 1); y ~ Normal(a[0], 1)", {"y": [1.0]}),
        ["exp(a)", "exp(a) - exp(a)"],
    )
    assert list(table.index) == ["exp(a)[0]", "(exp(a) - exp(a))[0]"]
