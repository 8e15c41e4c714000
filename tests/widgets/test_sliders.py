"""The pages of the checks, the explorer and the prior sliders, against `predict` and refits."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jbayes
from jbayes.widgets.live.transport import encode
from jbayes.widgets.render.static import mime_bundle
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.ppc import Checks
from jbayes.widgets.views.priors import Priors

MARKUP = "<b onmouseover=alert(1)>north</b>"
SOURCE = """
g       ~ Normal(0, 2)
tau     ~ HalfNormal(1)
a[site] ~ Normal(g * soil, tau)
b       ~ Normal(0, 5)
c       ~ Normal(0, 5)
s       ~ HalfNormal(1)
w ~ Normal(0, 1)
y ~ Normal(a[site] + b * x + c * w, s)
"""
POINT = {"at:x": 1.0, "at:w": 0.5, "at:site": "s2"}


def simulated(rows, seed):
    rng = np.random.default_rng(seed)
    site, (x, w, noise) = np.arange(rows) % 6, rng.normal(size=(3, rows))
    y = np.array([-1.5, 0.5, -0.5, 1.5, 0, 2])[site] + 2 * x + w + 0.5 * noise
    names = np.array([MARKUP, "s1", "s2", "s3", "s4", "s5"])[site]
    w[[4, 17]] = np.nan
    return pd.DataFrame({"site": names, "soil": site / 4, "x": x, "w": w, "y": y})


@pytest.fixture(scope="module")
def rows():
    return simulated(120, 0)


@pytest.fixture(scope="module")
def linear(rows):
    return jbayes.fit(SOURCE, rows, seed=1, draws=1000, quiet=True).wait()


def from_prior(source, data):
    """A fit that needs no compile, since it has nothing to sample."""
    return jbayes.fit(source, data, seed=1, prior=True, quiet=True).wait()


def layer(chart, legend):
    (found,) = (mark.columns for mark in chart.marks if mark.legend == legend)
    return found


def control(page, key):
    return next(each for each in page.controls if each.key == key)


def predicted(fit, **new):
    return fit.predict(pd.DataFrame(new))["y"].stack(sample=("chain", "draw")).values


def test_rows_have_the_intervals_of_predict_and_mark_imputed_predictors(linear, rows):
    chart = Checks(linear).page({"mass": 80, "order": "row", "residuals": False}).charts[2]
    band, own = layer(chart, "80% interval"), layer(chart, "observed")
    low, high = linear.predict()["y"].quantile([0.1, 0.9], ("chain", "draw")).values
    assert np.abs(np.r_[band["y0"] - low, band["y1"] - high]).mean() < 0.04
    np.testing.assert_array_equal(own["y"], rows.y)
    outside = np.flatnonzero((rows.y < band["y0"]) | (rows.y > band["y1"]))
    assert sorted(layer(chart, "outside")["x"]) == outside.tolist()
    assert chart.subtitle.startswith(f"{120 - len(outside)} of 120")
    assert layer(chart, "imputed predictor")["x"].tolist() == [4, 17]


@pytest.mark.parametrize(
    ("asked", "statistic"),
    [
        ({"statistic": "mean"}, np.mean),
        ({"statistic": "sd"}, np.std),
        ({"statistic": "min"}, np.min),
        ({"statistic": "max"}, np.max),
        (
            {"statistic": "quantile", "quantile": 25},
            lambda y, axis: np.quantile(y, 0.25, axis, method="inverted_cdf"),
        ),
    ],
)
def test_a_groups_p_value_is_that_of_predict(linear, rows, asked, statistic):
    chart = Checks(linear).page({"by": "site", "level": "s3", **asked}).charts[1]
    chosen = (rows.site == "s3").to_numpy()
    replicated = statistic(linear.predict()["y"].values[..., chosen], axis=-1)
    exact = np.mean(replicated > statistic(rows.y.to_numpy()[chosen], axis=0))
    assert float(chart.subtitle.split("p = ")[1]) == pytest.approx(exact, abs=0.06)


def test_sliders_choose_how_many_replicates_and_which_one(linear):
    page = Checks(linear).page({"shown": 7, "single": 3})
    lines = layer(page.charts[0], "replicates")["y"]
    assert len(lines) == 7
    np.testing.assert_array_equal(layer(page.charts[0], "draw 3")["y"], lines[2])


def test_the_prior_is_far_wider_and_a_covariate_can_be_checked(linear):
    def width(request):
        band = layer(Checks(linear).page(request).charts[2], "90% interval")
        return np.median(band["y1"] - band["y0"])

    assert width({"source": "prior"}) > 5 * width({})
    assert width({"outcome": "w"}) == pytest.approx(2 * stats.norm.ppf(0.95), rel=0.03)


def test_held_out_rows_report_their_coverage(linear):
    new = simulated(300, 1)
    low, high = linear.predict(new)["y"].quantile([0.05, 0.95], ("chain", "draw")).values
    view = linear.ppc(new).views[0]
    exact = np.mean((new.y >= low) & (new.y <= high))
    new["y"] += 100
    table = view.page({}).table
    assert table.head[3] == "90% interval"
    assert float(table.rows[0][3].rstrip("%")) / 100 == pytest.approx(exact, abs=0.025)
    assert Checks(linear, new).page({}).table.rows[0][1:] == ["0.0%"] * 4


SLIPS = pd.DataFrame(
    {"k": [0, 1, 2], "said": "yes", "n": 4, "y": [1.0, 2, 3], "gone": [True, False, False]}
)
CHANCE = "p ~ Beta(1, 1)\n"


@pytest.mark.parametrize(
    ("source", "slip", "message"),
    [
        ("p[3] ~ Dirichlet(1)\nk ~ Categorical(p)", {"k": [0, -1, 2]}, "is -1 in row 1"),
        (
            "c[2] ~ Ordered(Normal(0, 1))\nk ~ OrderedLogistic(0, c)",
            {"k": [0, 9, 2]},
            "is 9 in row",
        ),
        (CHANCE + "k ~ Binomial(n, p)", {"n": [4, 4, 1]}, "is 2 in row 2"),
        (CHANCE + "k ~ Poisson(p)", {"k": [0.5, 1, 2]}, "is 0.5 in row 0"),
        (CHANCE + "y ~ Normal(p, 1)", {"y": ["1", "2", "n/a"]}, "'n/a'"),
        (CHANCE + "w = log(y)\nw ~ Normal(p, 1)", {"y": [1, 0, 2]}, "is -inf in row 1"),
        (CHANCE + "said ~ Bernoulli(p)", {"said": ["yes", "no", "maybe"]}, "no said 'maybe'"),
        (CHANCE + "y ~ Censored(Exponential(p), right=gone)", {"gone": np.nan}, "is censored"),
    ],
)
def test_held_out_values_are_checked_as_fitted_ones_are(source, slip, message):
    fit = from_prior(source, SLIPS)
    with pytest.raises(jbayes.ModelError, match=message):
        fit.ppc(SLIPS.assign(**slip))


def test_a_held_out_label_may_be_one_that_the_fit_allowed_and_never_saw():
    fit = from_prior(CHANCE + "said ~ Bernoulli(p)", SLIPS)
    view = fit.ppc(pd.DataFrame({"said": ["no", None, "yes"]})).views[0]
    assert view.page({}).table.rows[0][-1] == "100.0%"


def test_the_explorer_moves_along_a_solvers_times():
    def solve(t):
        assert np.all(np.diff(t) > 0)
        return np.r_[0, np.cumsum(np.diff(t))]

    source = "b ~ Normal(2, 1e-9)\nmu = b * solve(t)\ny ~ Normal(mu, 1)"
    data = {"t": [1.5, 2, 4, 7], "y": np.zeros(4)}
    fit = jbayes.fit(source, data, scope={"solve": solve}, prior=True, quiet=True).wait()
    curve = layer(Explore(fit).page({}).charts[0], "expected")
    assert len(curve["x"]) > 40
    np.testing.assert_allclose(curve["y"], 2 * (curve["x"] - 1.5), atol=1e-5)


def test_held_out_rows_that_lack_something_are_refused_at_once(linear, rows):
    with pytest.raises(jbayes.ModelError, match="`x`"):
        linear.ppc(rows.drop(columns="x"))
    with pytest.raises(jbayes.ModelError, match="`y`"):
        linear.ppc(rows.drop(columns="y"))


def test_the_explorers_bands_are_those_of_predict(linear):
    main, side = Explore(linear).page({"along": "x", "mass": 80, **POINT}).charts
    band, line = layer(main, "80% predictive"), layer(main, "expected")
    draws = predicted(linear, x=band["x"], w=0.5, site="s2", soil=0.5)
    exact = np.quantile(draws, [0.1, 0.9], axis=1)
    np.testing.assert_allclose([band["low"], band["high"]], exact, atol=0.09)
    np.testing.assert_allclose(line["y"], draws.mean(axis=1), atol=0.04)
    centre = float(linear['a["s2"] + b + 0.5 * c'].mean())
    assert layer(main, "chosen point")["y"] == pytest.approx(centre, abs=0.01)
    bars = side.marks[0].columns
    middles = (bars["bottom"] + bars["top"]) / 2
    assert np.average(middles, weights=bars["right"]) == pytest.approx(centre, abs=0.05)
    assert len(layer(main, "site = s2")["x"]) == 20


@pytest.mark.parametrize(
    ("asked", "new"),
    [
        ({"unknown:w": True}, {"w": np.nan, "site": "s2", "soil": 0.5}),
        ({"at:site": "a new group", "at:soil": 1.0}, {"w": 0.5, "site": "?", "soil": 1.0}),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit has no site")
def test_what_is_unknown_widens_the_bands(linear, asked, new):
    def width(request):
        band = layer(Explore(linear).page({"along": "x", **request}).charts[0], "90% predictive")
        return np.mean(band["high"] - band["low"])

    exact = np.ptp(
        np.quantile(predicted(linear, x=np.linspace(-2, 2, 9), **new), [0.05, 0.95], 1), 0
    )
    assert width(POINT | asked) == pytest.approx(exact.mean(), rel=0.08)
    assert width(POINT | asked) > 1.6 * width(POINT)


def test_along_a_groups_own_predictor_every_place_is_a_new_group(linear):
    page = Explore(linear).page({"along": "soil", **POINT})
    line = layer(page.charts[0], "expected")
    assert control(page, "at:site").options == ["a new group"]
    assert np.polyfit(line["x"], line["y"], 1)[0] == pytest.approx(
        linear["g"].values.mean(), abs=0.05
    )


def test_pinned_parameters_fix_the_curve(linear):
    pins = {"b": -1.0, "c": 0, "a[s2]": 3}
    view = linear.explore(along="x", at={"site": "s2"}, pin=pins).views[0]
    band = layer(view.page({}).charts[0], "90% for the expected value")
    np.testing.assert_allclose([band["low"], band["high"]], [3 - band["x"]] * 2)
    assert control(view.page({"pins": ["s"]}), "pin:s").low > 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.explore(along="xx"), "not a predictor"),
        (lambda fit: fit.explore(at={"site": "s22"}), "Did you mean `s2`"),
        (lambda fit: fit.explore(at={"x": None}), "no `~` line"),
        (lambda fit: fit.explore(at={"x": "high"}), "takes a number"),
        (lambda fit: fit.explore(pin={"y": 1}), "not a parameter"),
        (lambda fit: fit.explore("b"), "value for each row"),
        (lambda fit: fit.ppc(statistic="means"), "Did you mean `mean`"),
        (lambda fit: fit.ppc(mass=90), "from 0.5 to 0.99"),
        (lambda fit: fit.priors("bb"), "not defined"),
    ],
)
def test_bad_arguments_are_refused(linear, call, words):
    with pytest.raises(jbayes.ModelError, match=words):
        call(linear)


def test_a_drag_overlays_a_refit_and_leaves_the_fit_alone(linear):
    view, before = Priors(linear), linear["b"].values
    first = view.page({})
    key = next(c.key for c in first.controls if (c.group, c.label) == ("b", "sigma"))
    view.page({key: 1})
    overtaken = view.refit.of(SOURCE.replace("b       ~ Normal(0, 5)", "b       ~ Normal(0, 1)"))
    text = view.page({key: 0.1}).code
    assert overtaken.status in ("stopped", "done")
    assert text == SOURCE.replace("b       ~ Normal(0, 5)", "b       ~ Normal(0, 0.1)").strip()
    view.refit.of(f"\n{text}\n").wait()
    page, again = view.page({key: 0.1}), linear.refit(source=text)["b"].values
    card = next(chart for chart in page.charts if chart.title == "b")
    curve = layer(card, "new posterior")
    assert np.average(curve["x"], weights=curve["y"]) == pytest.approx(again.mean(), abs=0.01)
    assert again.mean() < before.mean() - 0.2 and page.notes[-1].startswith("Refitted")
    assert page.charts[0].subtitle != first.charts[0].subtitle
    np.testing.assert_array_equal(linear["b"], before)
    assert linear.graph.source == SOURCE
    view.close()


def test_closing_stops_a_refit_and_a_saved_picture_does_not(linear):
    view = Priors(linear)
    refit = view.refit.of(view.page({"prior:0": 1}).code.join("\n\n"))
    refit.extend(1_000_000)
    view.static_page()
    assert refit.status not in ("stopped", "done")
    view.close()
    refit.run.join()
    assert refit.status == "stopped" and not refit.run._listeners
    assert not [thread for thread in threading.enumerate() if thread.name == "jbayes run"]


def test_an_impossible_prior_is_explained_under_its_sliders():
    fit = from_prior("m ~ Uniform(1, 2)\ny ~ Normal(m, 1)", {"y": [1.0, 2.0]})
    page = Priors(fit).page({"prior:0": 5})
    assert "lower" in page.problems[0] and control(page, "reset").disabled is False


RNG = np.random.default_rng(2)
KINDS = pd.DataFrame(
    {
        "x": np.linspace(0, 1, 200),
        "k": RNG.poisson(2, 200),
        "yes": RNG.choice(["no", "yes"], 200),
        "pet": RNG.choice(["cat", "dog", MARKUP], 200),
        "t": RNG.exponential(size=200),
        "cut": RNG.random(200) < 0.3,
    }
)


@pytest.mark.parametrize(
    ("line", "form", "explored"),
    [
        ("k ~ Poisson(exp(m * x))", "Rootogram", "k along x"),
        ("yes ~ Bernoulli(logit_p=1 + 3 * x + m)", "Calibration", "yes along x"),
        ("yes ~ Bernoulli(logit_p=m)", "Counts", "A new yes"),
        ("pet ~ Categorical(softmax(m * x[:, None] * [0, 1, 2]))", "Counts", "pet along x"),
        ("t ~ Censored(Exponential(exp(m * x)), right=cut)", "Survival", "t along x"),
        ("t ~ Normal(m * arange(len(t)), 1)", "Distribution", "t along row"),
        ("t ~ Cauchy(m * x, 1)", "Distribution", "t along x"),
    ],
)
def test_each_kind_of_outcome_has_its_pictures(line, form, explored):
    fit = from_prior(f"m ~ Normal(0, 1)\n{line}", KINDS)
    pages = [view(fit).page({}) for view in (Checks, Explore, Priors)]
    assert [page.charts[0].title for page in pages] == [form, explored, "Prior predictive"]
    for page in pages:
        assert not page.problems and MARKUP not in mime_bundle(page, fit, "")["text/html"]
        json.dumps(encode(page, []), allow_nan=False)


def test_a_rootogram_and_the_steps_of_counts_are_exact():
    fit = from_prior("m ~ Gamma(4, 2)\nk ~ Poisson(m * (1 + x))", KINDS)
    bars = layer(Checks(fit).page({}).charts[0], "observed")
    np.testing.assert_allclose(bars["top"] ** 2, np.bincount(KINDS.k, minlength=len(bars["top"])))
    main, side = Explore(fit).page({"at:x": 0.5, "pins": ["m"], "pin:m": 2}).charts
    band, chances = layer(main, "90% predictive"), side.marks[0].columns
    (x,) = (m.columns[m.tips["x"]] for m in main.marks if m.legend == "90% predictive")
    k = chances[side.marks[0].tips["k"]]
    np.testing.assert_array_equal(band["high"], stats.poisson(2 * (1 + x)).ppf(0.95))
    np.testing.assert_allclose(chances["right"], stats.poisson(3).pmf(k), atol=1e-4)


def test_the_chances_of_labels_have_intervals_and_the_figure_says_where_it_is():
    line = "pet ~ Categorical(softmax(m * (x + k)[:, None] * [0, 1, 2]))"
    fit = from_prior(f"m ~ Uniform(0, 1)\n{line}", KINDS)
    view = fit.explore(along="x", at={"k": 1}, mass=0.8)
    band = view.data.query("layer == 'dog: interval'")
    # The last label's chance rises with `m`, so its quantiles are at those of `m`.
    for end, m in (("from", 0.1), ("to", 0.9)):
        odds = np.exp(m * (band.x.to_numpy(float) + 1))
        np.testing.assert_allclose(band[end], odds**2 / (1 + odds + odds**2), atol=0.02)
    assert len(band) > 40 and "At k = 1." in view.figure().texts[0].get_text()


def test_many_rows_are_sampled_and_the_page_says_so():
    x = np.random.default_rng(0).normal(size=100_000)
    fit = from_prior("m ~ Normal(0, 1)\ny ~ Normal(m * x, 1)", {"x": x, "y": 2 * x})
    for view in (Checks, Explore, Priors):
        page, buffers = view(fit).page({}), []
        encode(page, buffers)
        assert "100,000" in page.notes[0] and sum(map(len, buffers)) < 2_000_000


def test_without_a_picture_there_is_a_sentence_and_a_way_back(linear):
    fit = from_prior("m ~ Normal(0, 1)", None)
    assert "nothing to replicate" in Checks(fit).page({}).notes[0]
    assert "varies from row to row" in Explore(fit).page({}).notes[0]
    waiting = linear.refit(draws=1_000_000, warmup=1_000_000).stop()
    page = Checks(waiting).page({})
    assert "stopped" in page.notes[0] and control(page, "source").options == ["posterior", "prior"]
    assert len(Checks(waiting).page({"source": "prior"}).charts) == 3
