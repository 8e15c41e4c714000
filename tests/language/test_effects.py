"""Baselines, correlated and zero-sum effects, shifts, and statistics by group."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from densities import located, log_density, refusal, traced, with_effects
from numpy.testing import assert_allclose
from scipy import stats

import jbayes
from jbayes import ModelError
from jbayes.assessment.summary import summarise
from jbayes.compiler import REWRITES, compile_model
from jbayes.graph.evaluate import Evaluator
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import Kruschke
from jbayes.widgets.views.pair import Pairs
from jbayes.widgets.views.rank import Ranks
from jbayes.widgets.views.trace import Traces

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"f": RNG.choice(list("abc"), 80), "g": RNG.integers(1, 5, 80)})
ROWS = ROWS.assign(x=RNG.normal(size=80), y=RNG.normal(ROWS.f == "b"))


def value(source, name, values, data=ROWS):
    node = build(source, data, prior=True).variables[name].node
    return Evaluator(0, lambda random: np.asarray(values[random.name], float)).full(node)


@pytest.mark.parametrize(
    ("line", "free", "whole"),
    [
        ("b[f] ~ Baseline(Normal(0, 1))", [1, 2], [0, 1, 2]),
        ("b[f] ~ Baseline(Normal(0, 1), level='b')", [1, 2], [1, 0, 2]),
        ("b[g] ~ Baseline(Normal(0, 1), level=4)", [1, 2, 3], [1, 2, 3, 0]),
        ("b[3] ~ Baseline(Normal(0, 1), level=-1)", [1, 2], [1, 2, 0]),
        ("b[f, 2] ~ Baseline(Normal(0, 1))", [[1], [2]], [[0, 0], [0, 1], [0, 2]]),
        ("b[2, f] ~ Baseline(Flat(), level=[None, 'c'])", np.eye(2), [[1, 0, 0], [0, 1, 0]]),
        ("b[f, 2] ~ Baseline(MvNormal(0, cov=eye(2)))", np.eye(2), [[0, 0], [1, 0], [0, 1]]),
    ],
)
def test_a_baseline_is_zero(line, free, whole):
    assert_allclose(value(line, "b", {"b_free": free}), whole)


def test_the_other_levels_keep_their_own_priors():
    source = "m = mean(x, by=f); b[f] ~ Baseline(Normal(m, 2), level='b'); y ~ Normal(b[f], 1)"
    means, b = ROWS.groupby("f").x.mean(), ROWS.f.map({"a": 1, "b": 0, "c": -2})
    expected = stats.norm(means[["a", "c"]], 2).logpdf([1, -2]).sum()
    expected += stats.norm(b).logpdf(ROWS.y).sum()
    assert log_density(source, ROWS, {"b_free": [1, -2]}) == pytest.approx(expected)


def test_a_baseline_goes_by_its_own_name():
    line = "b[f] ~ Baseline(Normal(0, 1))\n"
    source = line + "y ~ Normal(b[f], 1)"
    fit = jbayes.fit(source, ROWS, prior=True, chains=1, draws=10, quiet=True).wait()
    assert fit._ipython_key_completions_() == ["b", "y"]
    with pytest.raises(ModelError, match=r"The parameters are 'b'\."):
        fit.prior(other=1)
    with pytest.raises(ModelError, match=r"The parameters are b\."):
        jbayes.fit(source, ROWS, init={"other": 1})
    assert "_free" not in refusal(source + "\nc = b_fre", ROWS).remedy
    assert compile_model(build(source, ROWS)).owner(0)[0] == "b"
    assert refusal(line + source, ROWS).cause.startswith("`b` is defined twice")
    assert "baseline on line 2" in refusal("b_free ~ Normal(0, 1)\n" + source, ROWS).cause


def test_a_reference_level_needs_rows():
    data = ROWS.assign(f=pd.Categorical(ROWS.f, list("zabc")))
    assert "No row has" in refusal("b[f] ~ Baseline(Normal(0, 1)); y ~ Normal(b[f], 1)", data).cause


def test_rewrites_see_through_baselines_correlations_and_weights():
    slopes = " + ".join(f"k[{i}] * sin({i + 1} * x)" for i in range(6))
    source = f"""s[3] ~ HalfNormal(1); k[6] ~ Normal(0, 1); R[2, 2] ~ LKJ(2)
b[f] ~ Baseline(Normal(0, s[2])); u[g, 2] ~ MvNormal(0, sd=s[:2], corr=R)
y ~ Weighted(StudentT(4, b[f] + u[g, 0] + u[g, 1] * x + {slopes}, 1), g / 2)"""
    notes = " ".join(with_effects(build(source, ROWS)).notes)
    assert "`b`: centred" in notes and "`u`: centred" in notes and "matrix product" in notes


CORRELATION = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])


@pytest.mark.parametrize("corr", ["R", "R + 0", "R.T"])
def test_sd_and_corr_are_a_covariance(corr):
    source = f"s[3] ~ HalfFlat(); R[3, 3] ~ LKJ(1); Y ~ MvNormal(0, sd=s, corr={corr})"
    Y, s = RNG.normal(size=(4, 3)), np.array([1, 2, 0.5])
    Y[0, 1], covariance = np.nan, np.outer(s, s) * CORRELATION
    expected = stats.multivariate_normal(cov=covariance).logpdf(Y[1:]).sum()
    expected += stats.multivariate_normal(cov=covariance[::2, ::2]).logpdf(Y[0, ::2])
    volume = np.pi**2 / 2  # Of the 3 × 3 correlation matrices.
    found = log_density(source, {"Y": Y}, {"s": s, "R": CORRELATION})
    assert found == pytest.approx(expected - np.log(volume))


def test_the_gradient_through_correlations():
    source = "s ~ HalfNormal(1); R[2, 3, 3] ~ LKJ(2); Y ~ MvNormal(0, sd=s, corr=R[k])"
    compiled = with_effects(build(source, {"Y": RNG.normal(size=(4, 3)), "k": [0, 1, 1, 0]}))
    x, z, centring = located(compiled, {"s": 1.3, "R": [CORRELATION, np.eye(3)]})
    steps = x + 1e-6 * np.vstack([np.eye(7), -np.eye(7)])
    heights = compiled.fast(compiled.fast.state(steps, np.zeros((14, 0)), centring))
    slope = traced(compiled, x[0], z[0], centring)[1]
    assert_allclose(slope, (heights[:7] - heights[7:]) / 2e-6, atol=1e-6)


def test_a_table_that_sums_to_zero_both_ways():
    source = "s ~ HalfFlat(); z[f, g] ~ ZeroSumNormal(s, axes=2); y ~ Normal(z[f, g], 1)"
    z = RNG.normal(size=(3, 4))
    z = z - z.mean(0) - z.mean(1, keepdims=True) + z.mean()
    law = stats.multivariate_normal(
        cov=np.kron(np.eye(3) - 1 / 3, 4 * np.eye(4) - 1), allow_singular=True
    )
    rows = stats.norm(z[ROWS.f.map("abc".index), ROWS.g - 1]).logpdf(ROWS.y).sum()
    assert log_density(source, ROWS, {"s": 2, "z": z}) == pytest.approx(
        law.logpdf(z.ravel()) + rows
    )


def test_a_shift_is_sampled_up_to_the_least_value():
    y = 3 + RNG.exponential(size=30)
    fit = jbayes.fit("t ~ Flat(); y ~ Shifted(Exponential(1), t)", {"y": y}, seed=1, quiet=True)
    assert fit.wait().diagnose() == []
    distance = y.min() - fit["t"].values
    assert (distance.mean(), distance.std()) == pytest.approx((1 / 30, 1 / 30), rel=0.08)


def test_bounding_a_shift_leaves_the_density_as_it_was():
    source = """s ~ HalfNormal(1); t[g] ~ Normal(-5, s)
y ~ Censored(Shifted(Gamma(2, 1), t[g]), right=x > 1)"""
    values = {"s": 2, "t": [-4, -5, -6, -7]}
    assert "within the bounds" in with_effects(build(source, ROWS)).notes[0]
    found = [log_density(source, ROWS, values, without=off) for off in ((), REWRITES)]
    law = stats.gamma(2, -3 - ROWS.g)
    expected = np.where(ROWS.x > 1, law.logsf(ROWS.y), law.logpdf(ROWS.y)).sum()
    expected += stats.halfnorm.logpdf(2) + stats.norm(-5, 2).logpdf(values["t"]).sum()
    assert found == pytest.approx([expected] * 2)


MODEL = """
a ~ Normal(0, 2); b[f] ~ Baseline(Normal(0, 2)); c ~ Normal(0, 2)
R[2, 2] ~ LKJ(2)
within = x - mean(x, by=g)
y ~ Normal(a + b[f] + c * within, 1)
"""


@pytest.fixture(scope="module")
def fit():
    return jbayes.fit(MODEL, ROWS, seed=1, quiet=True, init={"b": [0, 1, 0]}).wait()


def test_constant_entries_raise_no_doubt(fit):
    table = fit.summary()
    assert table.notna().all(axis=None) and fit.diagnose() == []
    assert table.loc[["b[a]", "R[0, 0]"], "mean"].tolist() == [0, 1]
    assert not any("free" in name for name in [*table.index, *fit.model.roles.index])
    assert [each.variable for each in fit.graph.prior_constants].count("b") == 2


def test_arviz_and_the_advice_know_a_baseline_by_its_own_name():
    source = "b[3] ~ Baseline(Normal(0, 1)); y ~ Normal(b, 1)"
    short = jbayes.fit(source, {"y": [0.0, 1, 2]}, seed=1, quiet=True, draws=10).wait()
    assert list(short.idata.posterior.data_vars) == ["b"]
    assert "`b[1]`" in short.diagnose()[-1] and "`b[0]`" not in short.diagnose()[-1]


def test_a_parameter_that_never_moved_has_no_r_hat(fit):
    draws = fit.posterior.draws
    stuck = Posterior(fit.compiled, replace(draws, x=0 * draws.x + draws.x[0, 0]), 1)
    rhat = summarise(stuck)["r_hat"]
    assert rhat[["a", "b[b]"]].isna().all() and (rhat[["b[a]", "R[0, 0]"]] == 1).all()


def test_plots_pass_over_constant_entries_and_draw_them_on_request(fit):
    titles = [chart.title for chart in Kruschke(fit).page({}).charts]
    assert titles == ["a", "c", "b[b]", "b[c]", "R[0, 1]"]
    for view in (Kruschke, Traces, Ranks, Pairs, Forest):
        page = view(fit, ["b", "R"]).page({})
        assert page.charts and not page.problems


def test_evidence_counts_the_free_levels_alone(fit):
    within = ROWS.x - ROWS.groupby("g").x.transform("mean")
    X = np.column_stack([np.ones(80), ROWS.f == "b", ROWS.f == "c", within])
    exact = stats.multivariate_normal(cov=4 * X @ X.T + np.eye(80)).logpdf(ROWS.y)
    assert fit.evidence().log_z == pytest.approx(exact, abs=0.03)


def test_a_baseline_is_fixed_by_label(fit):
    b = fit.prior(b={"c": 5})["b"].values[0]
    assert np.all(b[:, [0, 2]] == [0, 5]) and b[:, 1].std() == pytest.approx(2, rel=0.1)
    with pytest.raises(ModelError, match="0 at its reference"):
        fit.prior(b={"a": 1})


def test_new_rows_keep_the_fitted_means_and_a_new_group_has_its_own(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    new = pd.DataFrame({"f": list("cbaa"), "g": [2, 9, 9, 1], "x": [1.0, 2, 4, 0]})
    fitted = ROWS.groupby("g").x.mean()
    within = new.x - [fitted[2], 3, 3, fitted[1]]
    found = jbayes.load(tmp_path / "fit.nc").predict(new, var_names="b[f] + c * within")
    expected = fit["b"].values[..., [2, 1, 0, 0]] + fit["c"].values[..., None] * within.values
    assert_allclose(found["b[f] + c * within"], expected)
    later = fit.predict(new, var_names=["0 * c + sum(1, by=f)", "0 * c + quantile(x, 0.2)"])
    sizes, quantile = (each[0, 0].values for each in later.values())
    assert_allclose(sizes, new.f.map(ROWS.f.value_counts()))
    assert quantile == pytest.approx(ROWS.x.quantile(0.2))


@pytest.mark.parametrize("function", ["mean", "sum"])
@pytest.mark.parametrize("by", [["f"], ["f", "g"], ["uneven"]])
def test_by_group_of_data_and_of_parameters(function, by):
    data = ROWS.assign(uneven=np.maximum(np.arange(80), 40))
    expected = data.groupby(by).x.transform(function).to_numpy()
    call = f"{function}(X, by=[{', '.join(by)}])"
    assert_allclose(value(f"r = {call}; X = x", "r", {}, data), expected)
    assert_allclose(value(f"r = {call}; X = c * x; c ~ Flat()", "r", {"c": 2}, data), 2 * expected)
    both = value(f"r = {call}; X = x[:, None] * c; c[2] ~ Flat()", "r", {"c": [1, 2]}, data)
    assert_allclose(both, expected[:, None] * [1, 2])


def test_a_mean_is_of_the_values_present_and_a_sum_follows_the_imputed_ones():
    data = {"g": list("aabb"), "x": [1, np.nan, 3, 5]}
    source = "x ~ Normal(mean(x, by=g), 1); total[g] = sum(x, by=g); m[g] = mean(x, by=g)"
    graph = build(source, data)
    at = Evaluator(0, lambda random: np.array([1, 7, 3, 5.0])).full
    assert [at(graph.variables[name].node).tolist() for name in ("total", "m")] == [[8, 8], [1, 4]]


def test_a_sum_of_parameters_is_predicted_for_new_groups_alone():
    data = pd.DataFrame({"set": np.arange(12) // 3, "x": np.sin(np.arange(12)), "y": [1, 0, 0] * 4})
    source = "b ~ Normal(0, 1); p = exp(b * x) / sum(exp(b * x), by=set); y ~ Poisson(p)"
    fit = jbayes.fit(source, data, seed=1, quiet=True).wait()
    p = fit.predict({"set": [7, 8, 7, 8, 8, 8], "x": [0, 1, 1, 1, 1, 1]})["p"].values
    assert_allclose(p[..., 0], 1 / (1 + np.exp(fit["b"].values)))
    assert_allclose(p[..., 1], 0.25)
    with pytest.raises(ModelError, match="would change it"):
        fit.predict({"set": [1, 1], "x": [0, 1]})


def test_a_notebook_function_keeps_a_name_that_became_built_in():
    source, scope = "m ~ Flat(); y ~ Normal(m + cloglog(x), 1)", {"cloglog": lambda x: 2 * x}
    found = log_density(source, {"x": [0.5], "y": [1.0]}, {"m": 0}, scope, without=REWRITES)
    assert found == pytest.approx(stats.norm.logpdf(0))


def test_a_notebook_distribution_keeps_its_name_where_it_takes_the_arguments():
    from numpyro.distributions import LKJ

    for line, theirs in (("R ~ LKJ(3, 2.0)", True), ("R[3, 3] ~ LKJ(eta=2)", False)):
        graph = build(line, None, {"LKJ": LKJ}, prior=True)
        assert graph.variables["R"].shape == (3, 3) and ("LKJ" in graph.notebook) == theirs
