"""The pages of series, hidden states and smooths, against closed forms and the fit's own draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jbayes
from jbayes.language import build
from jbayes.widgets import sliders
from jbayes.widgets.exploring.future import later_times
from jbayes.widgets.exploring.patterns import Patterns, continued
from jbayes.widgets.exploring.timeline import rests_on_latent_series, timeline
from jbayes.widgets.page import Omission
from jbayes.widgets.render.figure import draw
from jbayes.widgets.times import places
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.ppc import Checks
from jbayes.widgets.views.priors import Priors

from .conftest import words_of

RNG = np.random.default_rng(0)
DATES = pd.date_range("2020-01-31", periods=48, freq="ME")
PANEL = pd.DataFrame(
    {
        "date": DATES.repeat(2),
        "month": DATES.month.repeat(2),
        "shop": ["east", "west"] * 48,
        "price": RNG.normal(size=96).round(1),
        "y": RNG.normal(size=96),
    }
)
PANEL.loc[[21, 23, 25], "y"] = np.nan
SOURCE = """
p ~ Normal(0, 1)
b ~ Normal(0, 1)
y ~ Normal(p * lag(y, by=shop, along=date) + b * price + 5 * (month == 3), 1)
"""


def approximate(source, data, **options):
    return jbayes.fit(source, data, method="laplace", seed=1, quiet=True, **options).wait()


@pytest.fixture(scope="module")
def sales():
    return approximate(SOURCE, PANEL.sample(frac=1, random_state=0))


def layer(chart, legend):
    """A mark's columns, and its tooltip's lines under their labels."""
    (found,) = (mark for mark in chart.marks if mark.legend == legend)
    return {label: found.columns[name] for label, name in found.tips.items()} | found.columns


def saved_text(page):
    return words_of(draw(page))


def test_the_fan_is_the_forecast_of_the_chosen_series_at_the_sliders(sales):
    pins = {"pins": ["p", "b"], "pin:p": 0.8, "pin:b": 0.5}
    page = Explore(sales, preset=pins).page({"series": "west", "at:price": 2, "horizon": 6})
    (chart,), later = page.charts, pd.date_range("2023-12-31", periods=25, freq="ME")
    mean, variance = [PANEL.y.iloc[-1]], [0]
    for date in later[1:]:
        mean.append(0.8 * mean[-1] + 0.5 * 2 + 5 * (date.month == 3))
        variance.append(0.64 * variance[-1] + 1)
    fan, reach = layer(chart, "90% forecast"), stats.norm.ppf(0.95) * np.sqrt(variance)
    np.testing.assert_array_equal(fan["x"], places(later))
    np.testing.assert_allclose([fan["low"], fan["high"]], [mean - reach, mean + reach], atol=0.4)
    assert chart.x.high == fan["x"][6] and chart.y.high > fan["high"][:7].max()
    assert "holds `price` at 2" in page.notes[1] and "pattern of `month`" in page.notes[2]
    assert {"2021", "2024", "90% forecast"} <= set(saved_text(page))
    assert "2025" not in saved_text(page)
    under_a_figure = [note for note in page.notes if isinstance(note, Omission)]
    assert under_a_figure == ["The forecast holds `price` at 2."]


@pytest.mark.parametrize("view", [Explore, Checks])
def test_the_data_and_the_gaps_stand_at_their_dates(sales, view):
    chart, west = view(sales).page({"series": "west"}).charts[0], PANEL[PANEL.shop == "west"]
    seen = layer(chart, "observed")
    drawn = pd.Series(seen["y"], seen["x"]).dropna().sort_index()
    given = pd.Series(west.y.to_numpy(), places(DATES)).dropna()
    pd.testing.assert_series_equal(drawn, given.iloc[int(view is Checks) :])
    gaps, draws = layer(chart, "90% imputed"), sales["y"].stack(all=("chain", "draw"))
    assert gaps["date"] == ["2020-11-30", "2020-12-31", "2021-01-31"]
    ends = draws.loc[[21, 23, 25]].quantile([0.05, 0.95], "all")
    np.testing.assert_allclose([gaps["y0"], gaps["y1"]], ends, atol=0.2)
    recent = view(sales).page({"history": 20}).charts[0]
    assert layer(recent, "observed")["x"].min() == places(DATES)[-20]


def test_the_prior_predictive_leaves_out_the_rows_that_are_conditioned_on(sales):
    assert Priors(sales).page({}).charts[0].title == "Prior predictive"


def test_arguments_choose_the_series_and_the_horizon(sales):
    preset = sliders._over_time(sales, ["y"], "west", 100)
    chart = Checks(sales, preset=preset).page({}).charts[0]
    assert chart.title.endswith("shop = west")
    assert layer(chart, "median forecast")["date"][-1] == "2032-04-30"
    with pytest.raises(jbayes.ModelError, match="Did you mean `west`"):
        sales.explore(series="wets")


def test_held_out_rows_are_a_forecast_and_the_page_says_so(sales):
    later = pd.date_range("2024-01-31", periods=2, freq="ME")
    new = pd.DataFrame({"date": later, "month": [1, 2], "shop": "west", "price": 0, "y": [1e3, 0]})
    page = Checks(sales, new).page({})
    assert abs(layer(page.charts[0], "median")["y"]).max() < 1
    assert "forecast from the end of the fit" in page.notes[-1]


def test_a_forecast_holds_a_predictor_at_its_last_value_however_coarse_the_slider():
    table = pd.DataFrame({"size": [6000, 900, 2500, 47.3], "y": [1, 0.5, 0.8, 0.1]})
    fit = approximate("b ~ Normal(0, 1); y ~ Normal(b * lag(y) + log(size) / 9, 1)", table)
    for view in (Explore, Checks):
        assert "holds `size` at 47.3" in view(fit).page({}).notes[-1]
    assert "holds `size` at 300." in Explore(fit).page({"at:size": 300}).notes[-1]


@pytest.mark.parametrize(
    ("source", "latent"),
    [
        ("w[date] ~ GaussianRandomWalk(sigma=1); y ~ Normal(w[date], 1)", True),
        ("e[len(y)] ~ Normal(0, 1); y ~ Normal(cumsum(e), 1)", True),
        ("b[shop] ~ Normal(0, 1); y ~ Normal(b[shop] * lag(price, init=0), 1)", False),
        ("b ~ Normal(0, 1); y ~ Normal(b * lag(y), 1)", False),
    ],
)
def test_only_an_unknown_for_each_step_is_a_latent_series(source, latent):
    assert rests_on_latent_series(build(source, PANEL), "y") == latent


def test_a_panel_offers_the_pins_of_the_chosen_series():
    fit = approximate("d[shop] ~ Normal(0, 1); y ~ Normal(d[shop] + lag(y, by=shop), 1)", PANEL[:8])
    controls = {each.key: each for each in Explore(fit).page({"series": "west"}).controls}
    assert list(controls["pins"].options) == ["d[west]"]
    with pytest.raises(jbayes.ModelError, match="a parameter to pin"):
        fit.explore(series="west", pin={"d[east]": 0})


def test_hidden_states_have_their_smoothed_and_forecast_chances():
    y, steps = np.array([-1, -0.2, 0.3, 1.5, 0.8]), np.array([[0.9, 0.1], [0.3, 0.7]])
    source = "z[len(y)] ~ Markov(P); y ~ Normal(2 * z - 1, 1)"
    fit = jbayes.fit(source, {"y": y}, scope={"P": steps.tolist()}, seed=1, quiet=True).wait()
    paths = np.indices((2,) * 8).reshape(8, -1).T
    weights = steps[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    weights *= stats.norm.pdf(y, 2 * paths[:, :5] - 1).prod(axis=1)
    for view in (Explore, Checks):
        chances = layer(view(fit).page({}).charts[1], "z = 1")["chance"][:16:2]
        np.testing.assert_allclose(chances, weights @ paths / weights.sum(), atol=0.06)
    assert "has seen all the data" in Checks(fit).page({}).notes[0]


def test_a_smooth_of_dates_has_the_curve_of_the_chosen_group():
    wave = np.sin(np.arange(96) / 15) * np.tile([1, -1], 48)
    source = "f ~ Spline(date, 1, k=6, by=shop); y ~ Normal(f, 0.3)"
    # As many draws as the view takes, so that both read the same ones.
    fit = jbayes.fit(source, PANEL.assign(y=wave), method="laplace", draws=500, seed=1, wait=True)
    page = Explore(fit).page({"at:shop": "west"})
    band = layer(page.charts[2], "90% for the expected value")
    new = {"shop": "west", "date": pd.to_datetime(band["date"])}
    ends = fit.predict(new)["f"].quantile([0.05, 0.95], ("chain", "draw"))
    np.testing.assert_allclose([band["low"], band["high"]], ends, atol=0.05)
    (slider,) = (control for control in page.controls if control.key == "at:date")
    assert "Jan 2022" in saved_text(page) and slider.options[0] == "2020-01-31"
    assert Checks(fit).page({"by": "shop", "level": "west"}).charts[-1].subtitle == "shop = west"


WALK = "GaussianRandomWalk(sigma=1)"


@pytest.mark.parametrize(
    ("source", "name", "time", "series"),
    [
        (f"w[len(y)] ~ {WALK}; y ~ Normal(w, 1)", "y", "row", [""]),
        (f"w[date] ~ {WALK}; y ~ Normal(w[date], 1)", "w", "date", [""]),
        (f"w[shop, date] ~ {WALK}; y ~ Normal(w[shop, date], 1)", "y", "date", ["east", "west"]),
        (f"w[shop, date] ~ {WALK}; y ~ Normal(w[shop, date], 1)", "w", "date", ["east", "west"]),
        ("h[len(y)] ~ AR(0.5, 1, by=shop); y ~ Normal(h, 1)", "y", "step", ["east", "west"]),
        ("b ~ Flat(); y ~ Normal(b, 1); price ~ Normal(b * lag(price), 1)", "y", None, None),
    ],
)
def test_a_series_is_found_from_the_graph(source, name, time, series):
    line = timeline(build(source, PANEL), name)
    assert (line and line.name, line and list(line.series)) == (time, series)


def test_calendars_go_on_and_other_columns_do_not():
    weekdays = pd.bdate_range(end="2024-03-29", periods=30).delete(12)
    assert later_times(weekdays, 1)[0] == pd.Timestamp("2024-04-01")
    rounded = pd.Index((1990 + np.arange(36) / 12).round(3))
    np.testing.assert_allclose(later_times(rounded, 13)[-1], 1994, atol=1e-3)
    np.testing.assert_array_equal(continued(np.arange(20.0) % 7, 3), [6, 0, 1])
    for irregular in (RNG.normal(size=50), np.arange(50.0) > 20, np.ones(50)):
        assert continued(1.0 * irregular, 3) is None


COLUMNS = {
    "month": lambda dates: dates.month,
    "month from 0": lambda dates: dates.month - 1,
    "code of the month's name": lambda dates: pd.factorize(dates.month_name(), sort=True)[0],
    "summer": lambda dates: dates.month.isin([6, 7, 8]),
    "year": lambda dates: dates.year,
    "days": lambda dates: (dates - dates[0]).days,
    "years": lambda dates: ((dates - dates[0]).days / 365.25).to_numpy().round(5),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(("unit", "size"), [("MS", 70), ("D", 1300), ("B", 900), ("W", 200)])
def test_columns_of_the_calendar_go_on_though_rows_are_absent(column, unit, size):
    dates = pd.date_range("2021-03-01", periods=size, freq=unit).delete([7, 20, 21, 22, size - 30])
    values, known = np.asarray(COLUMNS[column](dates), float), len(dates) - size // 5
    found = Patterns(dates[:known], dates[known:]).next_values(values[:known])
    np.testing.assert_allclose(found, values[known:], rtol=0, atol=1e-5)


def test_what_only_happens_to_agree_with_the_calendar_does_not_follow_it():
    days = pd.date_range("2021-01-01", "2022-12-31")
    for known, column in (
        (59, days.month > 1),
        (680, days.year > 2021),
        (680, days == "2021-12-01"),
        (680, RNG.normal(size=730)),
    ):
        patterns = Patterns(days[:known], days[known : known + 50])
        assert patterns.next_values(1.0 * column[:known]) is None
    count = Patterns(days[:31], days[31:33]).next_values(np.arange(1.0, 32))
    np.testing.assert_array_equal(count, [32, 33])


def test_a_season_is_forecast_though_rows_are_absent():
    table = pd.DataFrame({"date": DATES, "month": DATES.month, "y": 0.0}).drop([5, 30, 31])
    source = "f[date] ~ GaussianRandomWalk(sigma=0.001)\ny ~ Normal(f[date] + month - 6, 0.01)"
    page = Explore(approximate(source, table.assign(y=table.month - 6))).page({"horizon": 14})
    median = layer(page.charts[0], "median forecast")["y"][1:15]
    np.testing.assert_allclose(median, np.arange(14) % 12 - 5, atol=0.02)


@pytest.mark.parametrize(("view", "times"), [(Explore, DATES), (Checks, pd.RangeIndex(1970, 2018))])
def test_a_walk_over_a_list_is_drawn_over_time_and_forecast_to_the_end_of_the_list(view, times):
    def page(listed):
        table = pd.DataFrame({"t": times[:43], "y": 0.0}).drop([5, 30, 31])
        source = (
            "f[all] ~ GaussianRandomWalk(sigma=1, init_dist=Normal(0, 1))\ny ~ Normal(f[t], 0.001)"
        )
        return view(approximate(source, table, scope={"all": listed})).page({})

    fan = layer(page(times).charts[0], "90% forecast")
    np.testing.assert_array_equal(fan["x"], places(times[42:]))
    np.testing.assert_allclose(fan["high"], stats.norm.ppf(0.95) * np.sqrt(range(6)), atol=0.45)
    ended = page(times[:43])
    assert ended.charts[0].title == "y over time" and "no forecast" in " ".join(ended.notes)
