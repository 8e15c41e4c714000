"""Explore and Checks on dates, skewed columns and codes. Tight priors make each answer exact."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jbayes
from jbayes.widgets.exploring.spacing import spread
from jbayes.widgets.times import places
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.ppc import Checks
from jbayes.widgets.views.priors import Priors
from jbayes.widgets.views.text import Summary

from .test_sliders import control, from_prior, layer

RNG = np.random.default_rng(3)
TWO = "b ~ Normal(2, 1e-9)\n"
DAYS = pd.date_range("2020-01-01", periods=730)
STEP = TWO + 'y ~ Normal(b * (day >= "2021-03-01"), 1)'
SPELLINGS = {
    "dates": DAYS,
    "with a zone": DAYS.tz_localize("America/New_York"),
    "seconds": DAYS.as_unit("s"),
    "objects": DAYS.date,
}
POPULATION = np.exp(RNG.normal(15.5, 1.6, 400)).round()


def explored(fit, request=None, **arguments):
    return fit.explore(**arguments).views[0].page(request or {})


def chosen(page):
    point = layer(page.charts[0], "chosen point")
    return point["x"], point["y"]


def day(text):
    return places(pd.DatetimeIndex([text]))[0]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_have_a_time_axis_and_a_slider_over_their_range(spelling):
    table = pd.DataFrame({"day": SPELLINGS[spelling], "y": RNG.normal(size=730)})
    fit = from_prior(STEP, table)
    page = explored(fit, at={"day": table.day[700]})
    chart, slider = page.charts[0], control(page, "at:day")
    curve = layer(chart, "expected")
    assert chart.x.scale == "time" and list(curve["x"][[0, -1]]) == list(places(DAYS[[0, -1]]))
    np.testing.assert_allclose(curve["y"], 2 * (curve["x"] >= day("2021-03-01")), atol=1e-6)
    assert (slider.kind, len(slider.options)) == ("slider", 730)
    assert chosen(page) == pytest.approx((places(DAYS)[700], 2))
    dragged = explored(fit, {"at:day": slider.options[10]})
    assert chosen(dragged) == pytest.approx((places(DAYS)[10], 0))
    rows = Checks(fit).page({"order": "day"}).charts[2]
    assert rows.x.scale == "time"
    np.testing.assert_array_equal(layer(rows, "observed")["x"], places(DAYS))


def test_a_typed_date_need_not_be_in_the_data_and_a_slip_is_explained():
    fit = from_prior(STEP, {"day": DAYS[::7], "y": np.zeros(105)})
    page = explored(fit, {"at:day": "2022-06-30"})
    assert chosen(page) == pytest.approx((day("2022-06-30"), 2))
    assert page.charts[0].x.high > day("2022-06-30")
    assert control(page, "at:day").value == "2022-06-30"
    page = explored(fit, {"at:day": "soon"})
    assert page.charts and "takes a date, not 'soon'" in page.problems[0]


@pytest.mark.parametrize("days", [DAYS, DAYS.strftime("%Y-%m-%d")], ids=["dates", "text"])
def test_a_parameter_for_each_day_is_drawn_over_all_the_days(days):
    fit = from_prior("a[day] ~ Normal(0, 1)\ny ~ Normal(a[day], 1)", {"day": days, "y": DAYS.day})
    page = explored(fit, at={"day": DAYS[601]})
    assert list(layer(page.charts[0], "expected")["x"][[0, -1]]) == list(places(DAYS[[0, -1]]))
    assert chosen(page)[0] == places(DAYS)[601]
    assert chosen(page)[1] == pytest.approx(fit["a"].values[..., 601].mean(), abs=0.06)
    assert any(note.startswith("Of 730 levels of `day`") for note in page.notes)


def test_dates_may_be_centuries_old():
    years = pd.DatetimeIndex(np.arange("1500", "1800", dtype="datetime64[Y]").astype("M8[s]"))
    source = TWO + 'y ~ Normal(b * (day >= "1750-01-01"), 1)'
    page = explored(from_prior(source, {"day": years, "y": np.zeros(300)}), at={"day": years[7]})
    assert control(page, "at:day").value == "1507-01-01"
    assert layer(page.charts[0], "expected")["y"][[0, -1]] == pytest.approx([0, 2], abs=1e-6)


def test_rows_can_be_laid_out_by_an_index_of_dates():
    fit = from_prior(TWO + "y ~ Normal(b, 1)", pd.DataFrame({"y": RNG.normal(size=730)}, DAYS))
    chart = Checks(fit).page({"order": "date"}).charts[2]
    np.testing.assert_array_equal(layer(chart, "observed")["x"], places(DAYS))


@pytest.mark.parametrize("least", [60_011, 0])
def test_a_skewed_predictor_is_followed_through_its_quantiles(least):
    pop = np.r_[least, 1_318_683_096, POPULATION.clip(60_011, 1e9)]
    fit = from_prior(TWO + "y ~ Normal(b * log(1 + pop), 1)", {"pop": pop, "y": np.log1p(pop)})
    page = explored(fit)
    stops, curve = control(page, "at:pop").stops, layer(page.charts[0], "expected")
    assert (stops[0], stops[-1]) == (pop.min(), pop.max())
    assert np.histogram(pop, stops)[0].max() < 0.05 * len(pop)
    assert page.charts[0].x.scale == "log"
    assert any("One row is not drawn, as a log axis" in note for note in page.notes) == (not least)
    linear = explored(fit, {"log": False}).charts[0]
    assert linear.x.scale == "linear" and layer(linear, "observed")["x"].min() == least
    x, y = chosen(page)
    assert np.mean(pop < x) == pytest.approx(0.5, abs=0.03)
    assert np.interp(x, curve["x"], curve["y"]) == y == pytest.approx(2 * np.log1p(x))
    inner = np.quantile(pop, np.linspace(0.05, 0.95, 19))
    np.testing.assert_allclose(np.interp(inner, curve["x"], curve["y"]), 2 * np.log(inner), 0.01)
    for typed in (0, 1_234_567.5, 5e9):
        page = explored(fit, {"at:pop": typed})
        assert chosen(page) == pytest.approx((typed, 2 * np.log1p(typed)))
        assert control(page, "at:pop").read({"at:pop": typed}) == typed < page.charts[0].x.high


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sets(
        st.floats(-(2.0**40), 2.0**40, width=32, allow_subnormal=False), min_size=2, max_size=30
    )
)
def test_stops_rise_from_the_least_value_to_the_greatest(values):
    distinct = np.array(sorted(values))
    stops = spread(distinct, 41, bool(distinct[0] > 0), None)
    assert (stops[0], stops[-1]) == (distinct[0], distinct[-1])
    assert len(stops) <= 41 and np.all(np.diff(stops) > 0)


def test_a_skewed_outcome_has_log_axes_if_its_predictions_are_positive():
    x = RNG.normal(size=500)
    table = {"x": x, "income": np.exp(10 + 2 * x + RNG.normal(size=500))}
    fit = from_prior(TWO + "income ~ LogNormal(10 + b * x, 1)", table)
    main, side = Explore(fit).page({"at:x": 1.0}).charts
    shape, _, rows = Checks(fit).page({"residuals": True, "order": "row"}).charts
    prior = Priors(fit).page({}).charts
    assert {a.scale for a in (main.y, side.y, shape.x, rows.y, prior[0].x, prior[1].y)} == {"log"}
    bars = side.marks[0].columns
    centres = np.log(bars["bottom"] * bars["top"]) / 2
    assert np.average(centres, weights=bars["right"]) == pytest.approx(12, abs=0.1)
    curve = layer(shape, "observed")
    assert np.trapezoid(curve["y"], np.log10(curve["x"])) == pytest.approx(1, abs=0.02)
    ratio = np.median(layer(rows, "90% interval")["y1"])
    assert ratio == pytest.approx(np.exp(stats.norm.ppf(0.95)), rel=0.03)
    assert Checks(fit).page({"log": False}).charts[0].x.scale == "linear"
    assert Explore(fit).page({"log": False}).charts[0].y.scale == "linear"
    normal = from_prior(TWO + "income ~ Normal(b * x, 1e5)", table)
    assert Checks(normal).page({}).charts[0].x.scale == "linear"


@pytest.mark.parametrize(("base", "scale"), [(9, "log"), (3, "linear")])
def test_skewed_counts_have_a_log_axis_unless_zeros_are_predicted(base, scale):
    x = np.linspace(-2, 2, 200)
    table = {"x": x, "k": 1 + RNG.poisson(np.exp(base + 2 * x))}
    fit = from_prior(TWO + f"k ~ Poisson(exp({base} + b * x))", table)
    assert Explore(fit).page({}).charts[0].y.scale == scale
    assert Checks(fit).page({"form": "ECDF"}).charts[2].y.scale == scale


@pytest.mark.parametrize(
    "codes",
    [
        [20240101, 20240108, 20240115],
        [1.0000001, 1.0000002, 1.0000003],
        [10**15 + n for n in (1, 2, 3)],
    ],
)
@pytest.mark.parametrize(
    "line", ["y ~ Normal(b * week, 1)", "a[week] ~ Normal(b, 1)\ny ~ Normal(a[week], 1)"]
)
def test_groups_that_are_long_numbers_stay_apart(codes, line):
    fit = from_prior(TWO + line, {"week": np.repeat(codes, 20), "y": np.repeat([1.0, 2, 3], 20)})
    options = control(Checks(fit).page({"by": "week"}), "level").options
    assert list(map(float, options)) == codes
    for y, level in enumerate(options, 1):
        rows = Checks(fit).page({"by": "week", "level": level, "residuals": False}).charts[2]
        assert layer(rows, "observed")["y"].tolist() == [y] * 20


GROUPS = {
    "floats": [1.0, 2.0, 3.0],
    "narrow floats": np.float32([0.1, 0.2, 0.3]),
    "nullable": pd.array([7, 8, 9], "Int64"),
    "decimals": [Decimal("1.5"), Decimal("2.0"), Decimal("2.5")],
    "switches": [False, True, False],
    "dates": DAYS[:3],
    "times": DAYS[:3] + pd.to_timedelta([0, 0, 90], "m"),
    "date objects": [dt.date(2020, 1, n) for n in (1, 2, 3)],
    "months": pd.period_range("2020-01", periods=3, freq="M"),
    "durations": pd.to_timedelta([1, 2, 36], "h"),
    "bins": pd.cut([1, 5, 9], 3),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_at_takes_a_value_or_a_row_from_the_users_table(kind):
    table = pd.DataFrame({"g": GROUPS[kind], "x": [0.0, 1, 3], "y": 0.0, "unused": "text"})
    fit = from_prior(TWO + "a[g] ~ Normal(0, 1)\ny ~ Normal(a[g] + b * x, 1)", table)
    pin = {fit.summary("a").index[1]: 5}
    values = (table.g[1], table.g.to_numpy()[1], table.g.tolist()[1])
    for at in (*({"g": value, "x": table.x[1]} for value in values), table.iloc[1], table[1:2]):
        assert chosen(explored(fit, along="x", at=at, pin=pin)) == pytest.approx((1, 7))


@pytest.fixture(scope="module")
def nested():
    site = np.arange(40) % 4
    table = pd.DataFrame({"site": site + 1, "soil": site / 2, "x": RNG.normal(size=40), "y": 0.0})
    table["w"] = np.r_[np.nan, np.nan, RNG.normal(size=38)]
    lines = "a[site] ~ Normal(b * soil, 1e-9)\nw ~ Normal(0, 1)\ny ~ Normal(a[site] + x + 3 * w, 1)"
    return from_prior(TWO + lines, table)


def test_at_sets_a_groups_own_predictor(nested):
    page = explored(nested, along="x", at={"soil": 10, "x": 0, "w": 0})
    assert chosen(page)[1] == pytest.approx(20) and control(page, "at:site").value == "a new group"
    page = explored(nested, along="x", at={"site": 3.0, "soil": 1, "x": 0, "w": 0})
    assert chosen(page)[1] == pytest.approx(2) and "`soil` is 1, as in 3" in page.notes[0]
    with pytest.raises(jbayes.ModelError, match="for 3 it is 1, not 10"):
        nested.explore(at={"site": 3, "soil": 10})


def test_an_unknown_predictor_keeps_its_slope_when_it_is_the_plotted_one(nested):
    page = explored(nested, along="w", at={"w": None, "site": 1, "x": 0})
    curve = layer(page.charts[0], "expected")
    np.testing.assert_allclose(curve["y"], 3 * curve["x"], atol=1e-6)
    bars = page.charts[1].marks[0].columns
    spread_there = np.average(((bars["bottom"] + bars["top"]) / 2) ** 2, weights=bars["right"])
    assert spread_there == pytest.approx(1 + 3**2, rel=0.12)
    assert page.notes[-3:] == [
        "2 rows are not drawn, for lack of a value of `w`.",
        "The point has no known `w`, so it is not on the curve.",
        "At x = 0, site = 1 and soil = 0.",
    ]
    assert control(explored(nested, at={"x": 0, "w": None}), "along").value == "x"


def test_rows_can_be_laid_out_by_a_predictor_with_gaps(nested):
    page = Checks(nested).page({"order": "w"})
    np.testing.assert_array_equal(
        layer(page.charts[2], "observed")["x"], nested.graph.columns["w"].values
    )
    assert page.notes == ["2 rows are not drawn, for lack of a value of `w`."]


def test_pages_say_what_they_leave_out():
    table = {"x": RNG.normal(size=120), "k": np.array(list("abcdefghijkl"))[np.arange(120) % 12]}
    fit = from_prior("c[12] ~ Normal(0, 1)\nk ~ Categorical(softmax(x[:, None] * c))", table)
    assert "Of 12 labels, 8 have curves: the likeliest." in Explore(fit).page({}).notes
    assert any(note.startswith("Of 12 posteriors, 8 are") for note in Priors(fit).page({}).notes)
    fit = from_prior(
        "c[40] ~ Normal(0, 1)\ny ~ Normal(X @ c, 1)", {"X": np.eye(40), "y": table["x"][:40]}
    )
    assert any(note.startswith("Of 40 predictors, 30 have") for note in Explore(fit).page({}).notes)
    page = explored(fit, {"along": "X[0]"}, at={"X[39]": 0.5})
    assert control(page, "at:X[39]").value == 0.5


def test_a_new_value_has_a_latent_value_of_its_own():
    source = "m[len(y)] ~ Normal(0, 10)\ny ~ Normal(m, 0.1)"
    y = np.r_[RNG.normal(0, 10, 30), 500]
    fit = jbayes.fit(source, {"y": y}, seed=1, quiet=True).wait()
    (chart,) = Explore(fit).page({}).charts
    bars = layer(chart, "predictive")
    # That of a fitted row would have an sd of 0.14.
    assert np.sqrt(bars["top"] @ bars["left"] ** 2) == pytest.approx(10, rel=0.1)
    assert 500 in layer(chart, "observed, in the tails")["x"]


def test_a_combination_of_groups_that_the_data_lack_is_noted():
    table = {"f": list("aab"), "g": list("uvv"), "x": [1.0, 2, 3], "y": [1.0, 2, 3]}
    fit = from_prior(
        "a[f] ~ Normal(0, 1)\nb[g] ~ Normal(0, 1)\ny ~ Normal(a[f] + b[g] * x, 1)", table
    )
    for level, lacking in [("u", True), ("v", False)]:
        notes = explored(fit, along="x", at={"f": "b", "g": level}).notes
        assert any(note.startswith("No row of the data") for note in notes) == lacking


def test_plots_leave_out_constant_and_repeated_entries_and_put_gaps_last():
    source = (
        "b[g] ~ Baseline(Normal(0, 1))\nR[2, 2] ~ LKJ(1)\nx ~ Normal(0, 1)\ny ~ Normal(b[g] * x, 1)"
    )
    fit = from_prior(source, {"g": list("abc"), "x": [1, np.nan, 2], "y": [1, 2, 3]})

    def forest(var_names, **request):
        charts = Forest(fit, var_names).page(request).charts
        return [name for chart in charts for name in layer(chart, "mean")["tip0"]]

    assert forest(None)[:4] == ["b[b]", "b[c]", "R[0, 1]", "x[1]"]
    assert forest("R") == forest(None, names=["R"]) == ["R[0, 1]"]
    assert forest(["b[a]", "b[c]"]) == ["b[a]", "b[c]"]
    assert forest("b", search="a") == ["b[a]"]
    assert "_free" not in Forest(fit).page({"search": "nothing + 1"}).notes[0]
    assert len(Summary(fit).page({"names": ["R"]}).table.rows) == 4
    titles = [chart.title for chart in Priors(fit, ["b", "R"]).page({}).charts[2:]]
    assert titles == ["b[b]", "b[c]", "R[0, 1]"]


def test_a_predictor_with_one_value_for_each_subject_starts_at_the_chosen_subjects():
    table = pd.DataFrame({"who": list("aabbcc"), "t": [1.0, 2, 3, 4, 5, 6], "y": 0.0})
    table["dose"] = table.who.map({"a": 1.25, "b": 3, "c": 7})
    table["arm"] = table.who.map({"a": "u", "b": "u", "c": "v"})
    source = "a[who] ~ Normal(0, 1e-9)\nc[arm] ~ Normal(0, 1e-9)\n"
    fit = from_prior(TWO + source + "y ~ Normal(c[arm] + a[who] + b * dose * t, 1)", table)
    for request, at, dose, arm in [
        ({}, {}, 1.25, "u"),
        ({"at:who": "c"}, {}, 7, "v"),
        ({"at:who": "c"}, {"dose": 2, "arm": "u"}, 2, "u"),
    ]:
        page = explored(fit, request, along="t", at=at)
        curve = layer(page.charts[0], "expected")
        np.testing.assert_allclose(curve["y"], 2 * dose * curve["x"], rtol=1e-6)
        assert (control(page, "at:dose").value, control(page, "at:arm").value) == (dose, arm)


def test_a_new_group_stands_out_the_rows_that_share_its_factors():
    table = pd.DataFrame({"who": list("aabbcc"), "t": [1.0, 2, 3, 4, 5, 6], "y": 0.0})
    table["arm"] = table.who.map({"a": "u", "b": "v", "c": "v"})
    source = "c[arm] ~ Normal(0, 1)\na[who] ~ Normal(c[arm], 1)\ny ~ Normal(a[who] + t, 1)"
    page = explored(from_prior(source, table), {}, along="t", at={"arm": "v"})
    np.testing.assert_allclose(
        np.sort(layer(page.charts[0], "arm = v")["x"]), [3, 4, 5, 6], atol=0.3
    )
