import contextlib
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jbayes
from jbayes import ModelError
from jbayes.prediction import predict, predictive, thinned

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

rng = np.random.default_rng(0)
N = 120
TABLE = pd.DataFrame(
    {
        "g": np.tile(list("abc"), N // 3),
        "sex": rng.choice(["F", "M"], N),
        "x": rng.normal(5, 2, N),
        "y": rng.normal(size=N),
        "u": np.tile([0.0, 1.0, 2.0], N // 3),
        "region": np.tile(["north", "north", "south"], N // 3),
    }
)
GROUPS = """
m ~ Normal(0, 5)
a[g] ~ Normal(m, 2)
b ~ Normal(0, 5)
mu = a[g] + b * x + 10 * (sex == "F")
y ~ Normal(mu, 0.5)
"""
LINE = "b ~ Normal(0, 5)\nmu = b * {}\ny ~ Normal(mu, 0.5)\n"
NEW = {"g": ["c", "a"], "x": [1.0, 2.0], "sex": ["M", "M"]}


def first(result, name="mu"):
    return result[name].values[0, 0]


@pytest.fixture(scope="module")
def groups(known):
    return known(GROUPS, TABLE, m=7, a=[1, 2, 3], b=0.5)


@pytest.mark.parametrize(
    "new",
    [
        NEW,
        NEW | {"sex": "M"},
        NEW | {"y": [1e6, np.nan]},
        NEW | {"y": "?"},
        NEW | {"g": pd.Categorical(["c", "a"], ["z", "c", "a"])},
        NEW | {"x": np.array([[1.0], [2.0]])},
        NEW | {"x": pd.array([1, 2], "Int64"), "other": [[], {}]},
        pd.DataFrame(NEW),
        pl.DataFrame(NEW),
        {"frame": pd.DataFrame(NEW)},
        [pd.DataFrame(NEW)[["g", "x"]], {"sex": "M"}],
        pd.DataFrame(NEW).set_index("g"),
    ],
)
def test_every_form_of_new_data_gives_the_same_draws(groups, new, has_moments):
    result = predict(groups, new)
    assert list(result) == ["mu", "y"]
    has_moments(result["y"], [3.5, 2], 0.5)
    np.testing.assert_array_equal(result["y"], predict(groups, NEW)["y"])


def test_as_many_rows_as_the_fit(groups):
    new = TABLE[::-1].assign(x=0.0)
    result = predict(groups, new)
    expected = new.g.map({"a": 1, "b": 2, "c": 3}) + 10 * (new.sex == "F")
    np.testing.assert_allclose(first(result), expected)
    assert result["y"].dims == ("chain", "draw", "row")
    assert list(result["row"]) == list(new.index)


def test_single_values_make_one_row(groups):
    assert first(predict(groups, {"g": "b", "x": 2, "sex": "F"})) == pytest.approx([13])


def test_the_fitted_rows_are_replicated(known, has_moments):
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == 3))
    result = predict(known(LINE.format("x") + "r = y - mu", table, b=2))
    has_moments(result["y"], 2 * TABLE.x.to_numpy(), 0.5)
    np.testing.assert_allclose(result["r"], result["y"] - result["mu"])


def test_draws_follow_the_seed_and_not_the_request(groups):
    whole = predict(groups, NEW)["y"]
    np.testing.assert_array_equal(predict(groups, NEW, var_names="y")["y"], whole)
    np.testing.assert_array_equal(predictive(groups, NEW).values("y", [1]), whole[..., 1:])
    assert not np.any(predict(groups, NEW, seed=2)["y"] == whole)
    assert not np.any(whole[0] == whole[1])
    assert predict(groups, NEW, draws=50)["y"].shape == (1, 50, 2)


def test_an_unseen_label_gets_one_draw_for_all_its_rows(groups, has_moments):
    with pytest.warns(UserWarning, match="no g 'new' and 'other'"):
        result = predict(groups, {"g": ["new", "b", "new", "other"], "x": 0, "sex": "M"})
    mu = result["mu"].values
    has_moments(mu, [7, 2, 7, 7], [2, 0, 2, 2])
    np.testing.assert_array_equal(mu[..., 0], mu[..., 2])
    assert abs(np.corrcoef(mu[..., 0].ravel(), mu[..., 3].ravel())[0, 1]) < 0.07
    assert "'new'" in result.attrs["notes"]


def test_unseen_codes_and_correlated_effects(known, has_moments):
    source = """
    v[k, 2] ~ MvNormal([1, 2], cov=[[1, 0.9], [0.9, 1]])
    mu = v[k, 0] + v[k, 1] * x
    y ~ Normal(mu, 1)
    """
    fit = known(source, TABLE.assign(k=TABLE.u + 1), v=[[1, 2], [3, 4], [5, 6]])
    with pytest.warns(UserWarning, match="no k 0"):
        result = predict(fit, {"k": [3, 0], "x": -1})
    has_moments(result["mu"], [-1, -1], [0, np.sqrt(0.2)])


def test_an_unseen_label_joins_a_cluster_of_the_process(known):
    source = "a[g] ~ DP(1, Normal(0, 5), K=3)\ny ~ Normal(a[g], 1)"
    fit = known(source, TABLE, a_atoms=[-1, 0, 1], a_sticks=[0.2, 0.5])
    with pytest.warns(UserWarning):
        a = predict(fit, {"g": ["new"]}, var_names="a")["a"]
    np.testing.assert_array_equal(a[..., :3], fit.values("a"))
    shares = [np.isclose(a.sel(g="new"), atom).mean() for atom in (-1, 0, 1)]
    assert shares == pytest.approx([0.2, 0.4, 0.4], abs=0.03)


@pytest.mark.parametrize(
    "lines",
    [
        "a[g] ~ ZeroSumNormal(1)",
        "a[g] ~ Dirichlet(2)",
        "z[g] ~ Normal(0, 1)\na[g] = z - mean(z)",
        "z[g] ~ Normal(0, 1)\na[g] = softmax(z)",
    ],
)
def test_no_new_level_where_the_levels_form_a_whole(known, lines):
    fit = known(lines + "\ny ~ Normal(a[g], 1)", TABLE, shape=(1, 5))
    assert predict(fit, {"g": ["b"]})["y"].shape == (1, 5, 1)
    with pytest.raises(ModelError, match=r"no g 'new'(.|\n)*pd\.Categorical"):
        predict(fit, {"g": ["b", "new"]})


def test_no_new_level_that_moves_a_statistic_of_the_levels(known):
    source = "b ~ Normal(0, 1)\nscore = b * center(levels(u))\ny ~ Normal(score[u], 1)"
    with pytest.raises(ModelError, match="no u 7"):
        predict(known(source, TABLE, shape=(1, 5), b=1), {"u": [1, 7]})


PER_LEVEL = """
d[region] ~ Normal(0, 1)
c ~ Normal(0, 1)
a[g] ~ Normal(d[region] + c * u, 0.1)
mu = a[g]
y ~ Normal(mu, 1)
"""


def test_values_read_once_for_each_level(known, has_moments):
    fit = known(PER_LEVEL, TABLE, d=[10, 20], c=2, a=[1, 2, 3])
    assert first(predict(fit, {"g": ["b"]})) == pytest.approx([2])
    new = {"g": ["p", "q", "c"], "u": [3, 1, np.nan], "region": ["south", "west", None]}
    with pytest.warns(UserWarning):
        has_moments(predict(fit, new)["mu"], [26, 2, 3], [0.1, np.hypot(1, 0.1), 0])
    assert not predictive(fit, new).continues
    with pytest.raises(ModelError, match="has no `u`"):
        predict(fit, {"g": ["p"], "region": "south"})
    with pytest.raises(ModelError, match="varies within g 'a'"):
        predict(fit, {"g": ["a"], "u": 9})


def test_a_covariate_observed_once_for_each_level(known, has_moments):
    fit = known("m ~ Normal(0, 9)\nu[g] ~ Normal(m, 1)\n" + LINE.format("u"), TABLE, m=5, b=2)
    with pytest.warns(UserWarning):
        result = predict(fit, {"g": ["c", "p", "q"], "u": [np.nan, np.nan, 4]})
    has_moments(result["mu"], [4, 10, 8], [0, 2, 0])


def test_statistics_are_those_of_the_fit(known):
    fit = known(LINE.format("(standardize(x) + x / max(x))"), TABLE, b=1)
    x = np.array([0.0, 50.0])
    expected = (x - TABLE.x.mean()) / TABLE.x.std() + x / TABLE.x.max()
    np.testing.assert_allclose(first(predict(fit, {"x": x})), expected)


def test_a_statistic_of_some_rows_needs_none_of_them(known):
    fit = known(LINE.format('(x - mean(x[g == "a"]) - max(x[:5]))'), TABLE, shape=(1, 2), b=1)
    expected = 1 - TABLE.x[TABLE.g == "a"].mean() - TABLE.x[:5].max()
    assert first(predict(fit, {"x": [1], "g": "b"})) == pytest.approx([expected])


def test_a_covariate_keeps_its_values_and_has_its_gaps_drawn(known, has_moments):
    fit = known("m ~ Normal(0, 9)\nx ~ Normal(m, 1)\n" + LINE.format("x"), TABLE, m=5, b=2)
    result = predict(fit, {"x": [1, np.nan]})
    has_moments(result["x"], [1, 5], [0, 1])
    np.testing.assert_allclose(result["mu"], 2 * result["x"])
    assert "x" not in predict(fit, {"x": [1, 2]}).data_vars
    result = predict(fit, pd.DataFrame(index=["p", "q", "r"]))
    has_moments(result["y"], 10, np.hypot(2, 0.5))
    assert list(result["row"]) == ["p", "q", "r"]
    assert "no `x`" in result.attrs["notes"]


def test_a_gap_is_drawn_given_the_rest_of_its_row(known, has_moments):
    source = "X ~ MvNormal(m, cov=[[1, 0.8], [0.8, 1]])\nm[2] ~ Normal(0, 1)\n"
    source += "y ~ Normal(X @ m, 1)"
    fit = known(source, {"X": TABLE[["x", "u"]], "y": TABLE.y}, m=[0, 0])
    has_moments(predict(fit, {"X": [[2, np.nan]]})["X"], [[2, 1.6]], [[0, 0.6]])
    has_moments(predict(fit, {"x": [2]})["X"], [[2, 1.6]], [[0, 0.6]])


def test_a_missing_label_is_drawn_as_a_label(known):
    source = "w[g] ~ Dirichlet(1)\ng ~ Categorical(w)\na[g] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)"
    result = predict(known(source, TABLE, w=[0.1, 0.2, 0.7]), {"g": ["a", None]})
    assert (result["g"][..., 0] == "a").all()
    assert (result["g"][..., 1] == "c").mean() == pytest.approx(0.7, abs=0.03)


def test_outcomes_come_back_as_labels_and_counts(known):
    table = TABLE.assign(n=5, k=2, said=np.where(TABLE.y > 0, "yes", "no"))
    source = "p ~ Beta(1, 1)\nsaid ~ Bernoulli(p)\nk ~ Binomial(n, p)"
    fit = known(source, table, p=0.8)
    result = predict(fit, {"n": [0, 100], "said": "no"})
    assert (result["said"] == "yes").mean() == pytest.approx(0.8, abs=0.02)
    assert result["k"].dtype == np.int64
    assert result["k"].mean(["chain", "draw"]).values == pytest.approx([0, 80], abs=0.3)
    assert list(predict(fit, {"said": ["no"]}, var_names="said")) == ["said"]


def test_flags_of_censoring_are_not_needed(known, has_moments):
    source = "b ~ Normal(0, 1)\ny ~ Censored(Normal(b * x, 1), right=u == 0, left=u == 1)"
    has_moments(predict(known(source, TABLE, b=2), {"x": [1, 2]})["y"], [2, 4], 1)


def test_a_matrix_is_matched_by_its_column_names(known):
    source = "b[X.columns] ~ Normal(0, 1)\nmu = X @ b\ny ~ Normal(mu, 1)"
    fit = known(source, {"X": TABLE[["x", "u"]], "y": TABLE.y}, b=[1, 10])
    swapped = pd.DataFrame({"u": [1, 2], "x": [3, 4]})
    for new in ({"X": swapped}, swapped, {"X": [[3, 1], [4, 2]]}):
        assert first(predict(fit, new)) == pytest.approx([13, 24])
    with pytest.raises(ModelError, match="shape"):
        predict(fit, {"X": np.ones((2, 3))})


def test_other_tables_stay_as_fitted(known):
    source = """
    a[survey.g] ~ Normal(0, 1)
    y ~ Normal(a[survey.g], 1)
    overall = sum(a[census.g] * people) / sum(people)
    """
    census = pd.DataFrame({"g": ["a", "c"], "people": [3, 1]})
    fit = known(source, {"survey": TABLE, "census": census}, a=[1, 2, 3])
    result = predict(fit, pd.DataFrame({"g": ["b"]}))
    assert (first(result, "overall"), result["y"].shape[2]) == (pytest.approx(1.5), 1)
    result = predict(fit, {"census": pd.DataFrame({"g": list("bbc"), "people": [1, 1, 2]})})
    assert (first(result, "overall"), list(result)) == (pytest.approx(2.5), ["overall"])


def test_a_row_level_latent_is_never_reused(known, has_moments):
    source = "e[len(y)] ~ Normal(0, 2)\n" + LINE.format("x + e")
    fit = known(source, TABLE, b=0, e=np.full(N, 50.0), shape=(1, 2000))
    has_moments(predict(fit, TABLE)["mu"], 0, 2)
    has_moments(predict(fit)["mu"], 50, 0)


@pytest.mark.parametrize("new", [TABLE, TABLE[:3]])
def test_a_latent_of_fixed_size_is_refused(known, new):
    fit = known(f"e[{N}] ~ Normal(0, 2)\n" + LINE.format("x + e"), TABLE, shape=(1, 5))
    with pytest.raises(ModelError, match=r"e\[len\("):
        predict(fit, new)


def test_a_notebook_value_for_each_row_must_be_supplied(known):
    fit = known(LINE.format("x * w * k"), TABLE, {"w": np.ones(N), "k": 3}, b=1)
    assert first(predict(fit, {"x": [1, 2], "w": 2})) == pytest.approx([6, 12])
    with pytest.raises(ModelError, match="no `w`, which the fit read from the notebook"):
        predict(fit, TABLE)


def test_a_derived_quantity_without_its_column_is_left_out(known):
    fit = known(LINE.format("x") + "scaled = mu * u\ntotal = sum(mu)", TABLE, b=1)
    result = predict(fit, {"x": [1, 2]})
    assert list(result) == ["mu", "y", "total"]
    assert first(result, "total") == pytest.approx(3)
    assert "`scaled` is left out" in result.attrs["notes"]
    with pytest.raises(ModelError, match="no `u`"):
        predict(fit, {"x": [1, 2]}, var_names="scaled")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"g": ["a"], "sex": "F"}, "has no `x`"),
        ({"g": ["a"], "sex": "F", "X": 1}, "rename `X`"),
        ({"x": [1.0], "sex": "F"}, "has no `g`"),
        (pd.DataFrame(NEW | {"x": [1, None]}, ["p", "q"]), "`x` is missing in row 'q'"),
        (NEW | {"g": ["a", None]}, "`g` is missing in row 1"),
        (NEW | {"sex": "f"}, "'f', where the fit has 'F'"),
        (NEW | {"g": ["a ", "b"]}, "'a ', where the fit has 'a'"),
        (NEW | {"x": ["1,5", "2,5"]}, "decimal commas"),
        (NEW | {"x": [1, 2, 3]}, "differ in length"),
        (NEW | {"x": pd.Series([1, 2]), "g": pd.Series(["a", "b"], [1, 0])}, "different indexes"),
        (TABLE[:0], "no rows"),
        (np.ones(3), "no names"),
    ],
)
def test_bad_new_data(groups, new, message):
    with pytest.raises(ModelError, match=message):
        predict(groups, new)


def test_a_label_that_is_only_compared_is_reported(groups):
    with pytest.warns(UserWarning, match="no sex 'X'"):
        assert first(predict(groups, NEW | {"sex": "X"})) == pytest.approx([3.5, 2])


def test_arguments_out_of_range_are_reported(known):
    fit = known("b ~ HalfNormal(1)\nu ~ Poisson(b * x)", TABLE.assign(x=1.0), b=1)
    with pytest.warns(UserWarning, match="50.00% of the draws of `u` are NaN"):
        predict(fit, {"x": [1, -1]})


def test_a_result_past_the_limit_is_refused(groups):
    with pytest.raises(ModelError, match="draws=200"):
        predict(groups, {"g": "a", "sex": "F", "x": np.zeros(200_000)})


def test_a_summary_never_holds_draws_by_rows(groups):
    tracemalloc.start()
    result = predict(groups, {"g": "a", "sex": "M", "x": np.zeros(20_000)}, var_names="mean(y)")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["mean(y)"].std() == pytest.approx(0.5 / np.sqrt(20_000), rel=0.1)
    assert peak < 8 * 4000 * 20_000 * 0.75


def test_what_a_view_reads(groups, has_moments):
    few = thinned(groups, 1000)
    simulation = predictive(few, NEW | {"y": [4, np.nan]}, fixed={"b": 0, "a": {"a": -1}})
    np.testing.assert_allclose(simulation.mean("y"), np.broadcast_to([3, -1], (1, 1000, 2)))
    np.testing.assert_array_equal(simulation.observed("y"), [4, np.nan])
    simulation = predictive(few)
    rows = simulation.rows("y", [5, 2])
    expected = groups.values("mu")[0, 0, [5, 2]]
    np.testing.assert_allclose(simulation.mean(rows)[0, 0], expected)
    has_moments(simulation.values(rows), expected, 0.5)


def test_a_fit_predicts_with_its_parameters_uncertainty():
    fit = jbayes.fit(LINE.format("x"), TABLE[:3], seed=1, quiet=True)
    x, y = TABLE.x[:3], TABLE.y[:3]
    variance = 1 / (1 / 25 + x @ x / 0.25)
    result = fit.predict({"x": [20]})
    np.testing.assert_allclose(result["mu"][..., 0], 20 * fit["b"])
    assert result["y"].mean() == pytest.approx(20 * variance * (x @ y) / 0.25, abs=0.15)
    assert result["y"].std() == pytest.approx(np.sqrt(400 * variance + 0.25), rel=0.08)


def test_another_lines_columns_are_not_needed(known, has_moments):
    fit = known(LINE.format("x") + "u[g] ~ Normal(b, 1)", TABLE, b=2)
    has_moments(predict(fit, {"x": [0, 1]}, var_names="y")["y"], [0, 2], 0.5)


@pytest.mark.parametrize("prior", ["Normal(0, 5)", "Baseline(Normal(0, 5))", "Normal(0, s)"])
def test_a_category_without_rows_is_warned_of_unless_it_is_pooled(prior):
    data = TABLE.assign(g=pd.Categorical(TABLE.g, list("abcd")))
    source = f"s ~ HalfNormal(1); b[g] ~ {prior}; y ~ Normal(b[g], s)"
    fit = jbayes.fit(source, data, draws=20, seed=1, quiet=True)
    fit.predict({"g": ["a", "c"]})
    warned = pytest.warns(UserWarning, match="No fitted row has g 'd'")
    with contextlib.nullcontext() if prior.endswith("s)") else warned:
        assert fit.predict({"g": ["a", "d"]})["y"].shape == (4, 20, 2)
