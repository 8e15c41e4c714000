"""Expected values, typical and new groups, poststratification, coordinates and survival curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats
from scipy.special import expit, softmax

import jbayes
from jbayes import ModelError
from jbayes.prediction import predict
from jbayes.prediction.effects import effect
from jbayes.prediction.survival import survival

RNG = np.random.default_rng(0)
D = pd.DataFrame({"x": RNG.normal(size=24), "g": list("abc") * 8, "sex": ["f", "m"] * 12})
D = D.assign(y=RNG.normal(size=24), t=RNG.gamma(2, size=24), k=RNG.poisson(2, 24), won=D.x > 0.3)
D = D.assign(u=D.g.map({"a": 0.5, "b": 2.0, "c": -1.0}), code=D.g.map({"a": 7, "b": 8, "c": 11}))
CELLS = pd.DataFrame({"x": [0, 1, 2, 3], "region": list("snsn"), "N": [1, 2, 3, 6]}, list("pqrs"))
COUNTS = "b ~ Normal(0, 1)\nmu = exp(b * x)\nk ~ Poisson(mu)"
MU = np.exp(0.5 * CELLS.x)
SPREAD = "m ~ Normal(0, 5)\ns ~ HalfNormal(1)\n"


@pytest.fixture(scope="module")
def at(known):
    return lambda source, data=D, draws=4, **values: known(source, data, None, (1, draws), **values)


def one(draws):
    return pytest.approx(draws.values[0, 0], rel=1e-8)


def test_expected_values_and_their_linear_functions(at):
    fit = at(COUNTS + "\nany = k > 0\ntwice = 2 * k", b=0.5)
    found = predict(fit, CELLS, expected=True)
    assert MU.values == one(found["k"])
    assert 2 * MU.values == one(found["twice"])
    assert "`any` is left out" in found.notes
    assert np.exp(0.5 * D.x.values) == one(predict(fit, expected=True)["k"])
    total = predict(fit, CELLS, expected=True, var_names="sum(N * k) / sum(N)")
    assert np.average(MU, weights=CELLS.N) == one(total["sum(N * k) / sum(N)"])
    with pytest.raises(ModelError, match="not linear"):
        predict(fit, CELLS, expected=True, var_names="k^2")


def test_only_what_the_mean_reads_is_needed(at):
    fit = at("b ~ Normal(0, 1)\ny ~ Weighted(Normal(b * x, t), k)", b=2)
    assert 2 * CELLS.x.values == one(predict(fit, CELLS, expected=True)["y"])


def test_a_yes_or_no_has_the_chance_of_each_label(at):
    text = "b ~ Normal(0, 1)\nwon ~ Bernoulli(invlogit(b * x))"
    assert expit(CELLS.x.values) == one(predict(at(text, b=1), CELLS, expected=True)["won"])
    fit = at(text, D.assign(won=np.where(D.won, "yes", "no")), b=1)
    assert expit(-CELLS.x.values) == one(
        predict(fit, CELLS, expected=True)["won"].sel(won_label="no")
    )
    assert "'yes'" in effect(fit, "x").notes


def test_a_joint_draw_of_rows_has_its_conditional_mean(at):
    def kernel(a, b):
        return np.exp(-np.abs(a.values[:, None] - b.values))

    fit = at("m ~ Normal(0, 1)\ny ~ MvNormal(m, cov=exp(-abs(x[:, None] - x)) + eye(len(x)))", m=1)
    wanted = 1 + kernel(CELLS.x, D.x) @ np.linalg.solve(kernel(D.x, D.x) + np.eye(24), D.y - 1)
    assert wanted == one(predict(fit, CELLS, expected=True)["y"])


def test_a_series_is_expected_one_step_ahead(at):
    fit = at("b ~ Normal(0, 1)\ny ~ Normal(b * lag(y), 1)", b=0.5)
    found = predict(fit, expected=True)["y"]
    assert np.isnan(found[..., 0]).all()
    assert 0.5 * D.y.values[:-1] == one(found[..., 1:])
    assert 0.5 * D.y[:-1].mean() == one(predict(fit, expected=True, weights=np.ones(24))["y"])
    curve = survival(fit, [0], pd.DataFrame(index=[24]))
    assert curve.dims[2:] == ("row", "time")
    assert one(curve[..., 0, 0]) == stats.norm.cdf(0.5 * D.y.iloc[-1])
    ahead = predict(fit, pd.DataFrame(index=[24, 25]), expected=True)["y"]
    assert 0.5 * D.y.iloc[-1] == one(ahead[..., 0])


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ("a[g] ~ Normal(m, s)\nmu = a[g]", {"a": [3, 4, 5]}),
        ("a[code] ~ StudentT(1, m, s)\nmu = a[code]", {"a": [3, 4, 5]}),
        ("z[g] ~ Normal(0, 1)\nmu = m + s * z[g]", {"z": [3, 4, 5]}),
        ("a[g] ~ ZeroSumNormal(s)\nmu = m + a[g]", {"a": [3, 4, -7]}),
        ("a[g] ~ LogNormal(m, s)\nmu = log(a[g])", {"a": [3, 4, 5]}),
        ("a[g] ~ Gamma(mu=m, alpha=s)\nmu = a[g]", {"a": [3, 4, 5]}),
        ("a[g, 2] ~ MvNormal([m, 0], cov=s * eye(2))\nmu = a[g, 0] + a[g, 1] * x", {"a": 4}),
        ("d[g] ~ Normal(m, s)\na[t] ~ Normal(d[g], s)\nmu = a[t]", {"a": 4, "d": 3}),
    ],
)
def test_a_typical_group_needs_no_column(at, lines, values):
    text = f"{SPREAD}b[sex] ~ Normal(0, 5)\n{lines}\ny ~ Normal(mu + b[sex], 1)"
    fit = at(text, m=1.5, s=2, b=[0, 10], **values)
    for new in ({"x": 1, "sex": ["f", "m"]}, D[:2], D[:2].assign(g=None, code=np.nan)):
        found = predict(fit, new, expected=True, groups="typical")
        assert one(found["y"]) == [1.5, 11.5]
    assert one(predict(fit, expected=True, groups="typical")["y"]) == [1.5, 11.5] * 12
    with pytest.raises(ModelError, match="has no `sex`"):
        predict(fit, {"x": 1}, groups="typical")


def test_a_typical_group_follows_its_own_predictors(at):
    fit = at(SPREAD + "a[g] ~ Normal(m * u, s)\ny ~ Normal(a[g], 1)", m=2, s=1, a=9)
    found = predict(fit, {"u": [1, 5, 1]}, expected=True, groups="typical")
    assert one(found["y"]) == [2, 10, 2]
    assert "g" not in found.coords
    assert one(effect(fit, "u", new={"u": [1, 5]}, groups="typical")) == 2


def test_a_new_group_is_drawn_once_for_its_rows(at, has_moments):
    fit = at(SPREAD + "a[g] ~ Normal(m, s)\ny ~ Normal(a[g] + x, 1)", draws=2000, m=1, s=2, a=9)
    found = predict(fit, {"x": [0, 1]}, expected=True, groups="new")["y"]
    has_moments(found, [1, 2], 2)
    assert np.allclose(found.diff("row"), 1)
    found = predict(fit, {"x": 0, "g": ["a", "a", "b"]}, expected=True, groups="new")["y"]
    has_moments(found.diff("row"), 0, [0, 8**0.5])


def test_groups_can_be_chosen_by_name(at):
    text = SPREAD + "a[g] ~ Normal(m, s)\nb[sex] ~ Normal(3, 1)\ny ~ Normal(a[g] + b[sex], 1)"
    fit = at(text, m=1, s=1, a=[10, 20, 30], b=0)
    assert one(predict(fit, {"g": ["b"]}, expected=True, groups={"sex": "typical"})["y"]) == [23]
    for groups, message in (("usual", "cannot be"), ({"gg": "new"}, "no group")):
        with pytest.raises(ModelError, match=message):
            predict(fit, groups=groups)
    with pytest.raises(ModelError, match="no group effects"):
        predict(at(COUNTS), groups="typical")


def test_poststratification(at):
    fit = at(COUNTS, b=0.5)
    totals = (MU * CELLS.N).groupby(CELLS.region).sum() / CELLS.groupby("region").N.sum()
    found = predict(fit, CELLS, expected=True, by="region", weights="N")
    assert list(found.region.values) == ["n", "s"] and list(found) == ["k", "mu"]
    assert totals.values == one(found["k"])
    means = predict(fit, CELLS, by="region")["mu"]
    assert MU.groupby(CELLS.region).mean().values == one(means)
    rows, noisy = (predict(fit, CELLS, **options)["k"] for options in ({}, {"weights": "N"}))
    assert np.allclose(noisy, rows.weighted(rows.N).mean("row"))
    table = predict(fit, CELLS, expected=True, by=["region", "x > 2"])["k"]
    assert np.array_equal(np.isnan(table[0, 0]), [[False, False], [False, True]])


def test_a_cell_without_weight_is_like_one_without_rows(at):
    fit, cells = at(COUNTS, b=0.5), CELLS.assign(N=[0, 1, 0, 3])
    north = np.average(MU[1::2], weights=[1, 3])
    means = predict(fit, cells, expected=True, by="region", weights="N")["k"]
    np.testing.assert_allclose(means[0, 0], [north, np.nan])
    slopes = effect(fit, "x", new=cells, by="region", weights="N")
    np.testing.assert_allclose(slopes[0, 0], [0.5 * north, np.nan], rtol=1e-6)


def test_a_missing_column_of_labels_gets_the_remedy_that_suits_it(at):
    text = SPREAD + "a[g] ~ Normal(m, s)\nb[sex] ~ Baseline(Normal(0, 1))\n"
    fit = at(text + "y ~ Normal(a[g] + b[sex], 1)")
    with pytest.raises(ModelError, match=r'for a new group\. Or pass `groups="typical"`'):
        predict(fit, {"sex": ["f"]})
    with pytest.raises(ModelError, match=r"Add it\. Its labels are 'f' and 'm'\.$"):
        predict(fit, {"g": ["a"]})


@pytest.mark.parametrize("spelling", ["softmax({})", "logit_p={}"])
@pytest.mark.parametrize("slope", ["b", "b * x[:, None]"])
def test_chances_from_logits_of_any_size_are_scipys(at, spelling, slope):
    fit = at(f"b ~ Normal(0, 1)\ng ~ Categorical({spelling.format(slope + ' * [0, 1, 2]')})", b=1)
    x = np.array([0.3, -900, 900])
    found = predict(fit, {"x": x}, expected=True)["g"].values[0, 0]
    wanted = softmax(np.outer(x if "x" in slope else 1, [0, 1, 2]), axis=1)
    np.testing.assert_allclose(*np.broadcast_arrays(found, wanted), atol=1e-15)


@pytest.mark.parametrize("far", [2, -900, 900])
def test_averaged_chances_of_a_linear_predictor_are_scipys(at, far):
    a, b, x = [1, -1, 0.5], [0.3, 1, 2], np.array([0.3, -1, far])
    source = (
        "a[3] ~ Normal(0, 1)\nb[3] ~ Normal(0, 1)\ng ~ Categorical(softmax(a + b * x[:, None]))"
    )
    found = predict(at(source, a=a, b=b), {"x": x}, expected=True, weights=[1, 2, 3])["g"]
    assert np.average(softmax(a + np.outer(x, b), axis=1), 0, [1, 2, 3]) == one(found)


def test_drawn_labels_are_averaged_as_shares(at):
    for column in ("g", "k % 3"):
        fit = at(f"p[3] ~ Dirichlet(1)\nv = {column}\nv ~ Categorical(p)", p=[0.2, 0.3, 0.5])
        shares = predict(fit, pd.DataFrame({"N": np.ones(5000)}), weights="N")["v"]
        assert shares.values[0, 0] == pytest.approx([0.2, 0.3, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"N": [1, -1, 1, 1]}, "negative"),
        ({"N": [1, None, 1, 1]}, "missing in row 'q'"),
        ({"N": 0}, "all 0"),
        ({"N": list("abcd")}, "holds labels"),
        ({"region": ["n", None, "s", "s"]}, "missing in row 'q'"),
    ],
)
def test_bad_cells_are_refused(at, change, message):
    with pytest.raises(ModelError, match=message):
        predict(at(COUNTS), CELLS.assign(**change), by="region", weights="N")


def test_the_new_columns_are_coordinates_and_names(at):
    new = CELLS.assign(x=CELLS.x * 1.0, day=pd.date_range("2020", periods=4), b=9, k=0, ok=True)
    new = new.assign(**{"mg/L": [1, None, 2, 3], "draw": 5})
    names = ["k", "N * mu", 'mu * (region == "n")', "b", "mg/L"]
    found = predict(at(COUNTS, b=0.5), new.fillna(0), var_names=names)
    assert (CELLS.N * MU).values == one(found["N * mu"])
    assert (MU * (CELLS.region == "n")).values == one(found[names[2]])
    assert one(found["b"]) == 0.5
    found = predict(at(COUNTS, b=0.5), new)
    frame = (
        found["k"].isel(chain=0, draw=0, drop=True).to_dataframe().rename(columns={"draw_": "draw"})
    )
    pd.testing.assert_frame_equal(
        frame[new.columns.drop("k")],
        new.drop(columns="k"),
        check_names=False,
        check_index_type=False,
    )


def test_new_columns_beside_the_rows_that_stand_for_levels(at):
    fit = at(SPREAD + "a[g] ~ Normal(m * u, s)\ny ~ Normal(a[g], 1)", m=2, s=1, a=[1, 2, 3])
    new = pd.DataFrame({"g": ["c", "a"], "N": [1, 3]})
    found = predict(fit, new, expected=True, var_names=["N * y", "sum(N * y)", "a"])
    assert one(found["N * y"]) == [3, 3]
    assert one(found["sum(N * y)"]) == 6
    assert list(found.g_.values) == ["c", "a"]
    assert one(predict(fit, new, expected=True, weights="N")["y"]) == 1.5


def test_survival_matches_scipy_and_kaplan_meier(at):
    d = sm.datasets.heart.load_pandas().data.rename(columns={"survival": "time"})
    text = """
    b[2] ~ Normal(0, 9); k ~ HalfNormal(2)
    time ~ Censored(Weibull(shape=k, scale=exp(b[0] + b[1] * center(age))), right=1 - censors)
    """
    fit, times = at(text, d, b=[6.4, -0.09], k=0.58), [0, 30, 365, 1000]
    scales = np.exp(6.4 - 0.09 * (d.age - d.age.mean())).values
    wanted = stats.weibull_min.sf(times, 0.58, scale=scales[:, None])
    assert wanted == one(survival(fit, times))
    found = survival(fit, times, d[:3].drop(columns="censors"))
    assert found.dims == ("chain", "draw", "row", "time")
    assert list(found.time.values) == times and list(found.age.values) == list(d.age[:3])
    assert wanted[:3] == one(found)
    steps = sm.SurvfuncRight(d.time, d.censors)
    theirs = steps.surv_prob[np.searchsorted(steps.surv_times, times[1:], "right") - 1]
    average = survival(fit, times[1:], weights=np.ones(len(d)))
    assert average.values[0, 0] == pytest.approx(theirs, abs=0.07)
    assert survival(fit, 30, by="age > 50").shape == (1, 4, 2, 1)


@pytest.mark.parametrize(
    ("line", "chance"),
    [
        ("t ~ Censored(Exponential(r), upper=99)", lambda t: np.exp(-0.01 * t)),
        ("t ~ Truncated(Exponential(r), lower=0.01)", lambda t: np.exp(-0.01 * (t - 0.01))),
        ("t ~ ZeroInflated(Exponential(r), p_zero=0.2)", lambda t: 0.8 * np.exp(-0.01 * t)),
        ("k ~ Weighted(Poisson(200 * r), t)", lambda t: stats.poisson.sf(t, 2)),
        (
            "t ~ Mixture([0.4, 0.6], [Exponential(r), Exponential(1)])",
            lambda t: 0.4 * np.exp(-0.01 * t) + 0.6 * np.exp(-t),
        ),
    ],
)
def test_survival_of_composed_outcomes(at, line, chance):
    times = np.array([1, 2.5, 150])
    found = survival(at(f"r ~ Gamma(1, 1)\n{line}", r=0.01), times, pd.DataFrame(index=[0]))
    assert chance(times) == one(found[:, :, 0])


@pytest.mark.parametrize(
    ("lines", "times", "message"),
    [
        ("t ~ Exponential(r)", ["a"], "must be a number"),
        ("t ~ Exponential(r)", [np.nan], "gap"),
        ("t ~ Exponential(r); k ~ Poisson(r)", 1, "one outcome"),
        ("sex ~ Bernoulli(r)", 1, "holds labels"),
        ("y ~ MvNormal(r, cov=eye(len(y)))", 1, "no cumulative"),
    ],
)
def test_survival_refusals(at, lines, times, message):
    with pytest.raises(ModelError, match=message):
        survival(at(f"r ~ Beta(1, 1)\n{lines}"), times)


def test_a_loaded_fit_answers_as_the_fit_did(tmp_path):
    text = SPREAD + "a[g] ~ Normal(0, s)\nt ~ Exponential(exp(a[g] + m * standardize(x)))"
    fit = jbayes.fit(text, D, seed=1, quiet=True, draws=100, chains=2)
    fit.save(tmp_path / "fit.nc")
    questions = [
        lambda f: f.effect("x", by="g", scale="ratio"),
        lambda f: f.survival([1, 2], CELLS, groups="new", draws=50),
        lambda f: f.predict(CELLS, expected=True, groups="typical", by="region", weights="N"),
    ]
    loaded = jbayes.load(tmp_path / "fit.nc")
    for ask in questions:
        xr.testing.assert_allclose(ask(fit), ask(loaded))
    wanted = np.exp(-fit["m"] / D.x.std())
    assert np.allclose(questions[0](fit).sel(g="b"), wanted)


@pytest.mark.parametrize("group", ["`site (old)`", "`town, state`", "code // 2", "x > 0", "half"])
def test_every_kind_of_group_is_made_typical(at, group):
    data = D.assign(**{"site (old)": D.g, "town, state": D.g})
    lines = f"half = code // 2\na[{group}] ~ Normal(m, s)\nc[sex] ~ Normal(0, s)\n"
    lines += f"y ~ Normal(a[{group}] + c[sex], 1)"
    effects = [1, 2] if group == "x > 0" else [1, 2, 3]
    posterior = at(SPREAD + lines, data, m=7, s=1, a=effects, c=[4, 5])
    for new in (None, data):
        assert predict(posterior, new, expected=True, groups="typical").y.values == pytest.approx(7)


@pytest.mark.parametrize("group", ["code", "code + 1"])
def test_new_data_may_have_as_many_integer_groups_as_the_fit(at, group):
    lines = f"a[{group}] ~ Normal(m, s)\ny ~ Normal(a[{group}], 1)"
    posterior = at(SPREAD + lines, m=7, s=1e-9, a=[1, 2, 3])
    with pytest.warns(UserWarning, match="The fit has no code"):
        found = predict(posterior, {"code": [11, 2, 8]}, expected=True).y
    assert found.values[0, 0] == pytest.approx([3, 7, 2])
