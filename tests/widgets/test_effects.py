"""The Effects view, against `fit.effect` and closed forms."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import expit

import jbayes
from jbayes import ModelError
from jbayes.widgets import dashboard
from jbayes.widgets.views import effects
from jbayes.widgets.views.effects import Effects

from .conftest import MARKUP, words_of

SOURCE = """
a[arm] ~ Normal(0, 5)
b[5]   ~ Normal(0, 2)
s      ~ HalfNormal(2)
mu = a[arm] + b[0] * age / 10 + b[1] * log(income) + b[2] * smokes + b[3] * (dose > 3)
y     ~ Normal(mu, s)
cured ~ Bernoulli(invlogit(b[4] * (age - 50) / 10))
"""


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 200
    df = pd.DataFrame(
        {
            "arm": rng.choice(["control", "drug", f"z{MARKUP}"], n),
            "age": rng.normal(50, 11, n).round(),
            "income": rng.lognormal(10, 1.5, n),
            "smokes": rng.integers(0, 2, n),
            "dose": rng.integers(1, 7, n),
            "n": rng.integers(5, 30, n),
            "day": pd.Timestamp("2010") + pd.to_timedelta(rng.integers(0, 2500, n), "D"),
            "site": rng.integers(0, 25, n),
        }
    )
    df["y"] = rng.normal(df.age / 10 - 4 * (df.arm == "drug") + 0.3 * np.log(df.income))
    df["cured"] = np.where(rng.logistic(size=n) < (df.age - 50) / 10, "yes", "no")
    df["k"] = rng.binomial(df.n, expit((df.age - 50) / 10))
    grades = pd.cut(df.age / 10 + rng.logistic(size=n), [-np.inf, 4, 6, np.inf])
    df["grade"] = grades.cat.rename_categories(["low", "mid", "high"])
    return df


def fitted(source, rows, **options):
    return jbayes.fit(source, rows, seed=1, quiet=True, **options).wait()


@pytest.fixture(scope="module")
def trial(rows):
    return fitted(SOURCE, rows, draws=250)


def shown(view, layer="95% HDI"):
    table = view.data.query("layer == @layer")
    return table.set_index(table.predictor + ": " + table.change)


def test_each_row_is_the_effect_that_its_label_states(trial, rows):
    view = trial.plot_effects(var="y")
    table, b = shown(view), trial["b"].values.reshape(-1, 5)
    (income,) = table.query("predictor == 'income'").change
    high, low = (float(each.replace(",", "")) for each in income.split(" vs "))
    np.testing.assert_allclose([low, high], rows.income.quantile([0.25, 0.75]), rtol=0.06)
    arms = trial.effect("arm", var="y").values.reshape(-1, 2)
    expected = {
        "arm: drug vs control": arms[:, 0],
        f"arm: z{MARKUP} vs control": arms[:, 1],
        "age: per +10": b[:, 0],
        f"income: {income}": b[:, 1] * np.log(high / low),
        "smokes: 1 vs 0": b[:, 2],
    }
    assert set(table.index) == set(expected)
    for label, draws in expected.items():
        ends = array_stats.hdi(draws, 0.95)
        found = table.loc[label, ["mean", "from", "to"]].astype(float)
        np.testing.assert_allclose(found, [draws.mean(), *ends], rtol=1e-6)
    low, high = -array_stats.hdi(arms[:, 0], 0.95)[::-1]
    assert (
        f"Other things equal, the mean of y is {-arms[:, 0].mean():.2f} lower (95% HDI {low:.2f} to"
        f" {high:.2f}) when arm is drug rather than control."
    ) in words_of(view.figure())


def test_a_chance_is_in_percentage_points(trial, rows):
    b = trial["b"].values[..., 4].reshape(-1, 1)
    p = expit(b * (rows.age.to_numpy() - 50) / 10)
    view = trial.plot_effects()
    assert shown(view).loc["age: per +10", "mean"] == pytest.approx(100 * (b * p * (1 - p)).mean())
    words = words_of(view.figure())
    assert "change in the chance that cured is yes (percentage points)" in words
    assert "Of 2 outcomes, 1 is shown: cured." in words
    assert "change in the mean of y" in words_of(view.figure(outcome="y"))


def test_a_refused_effect_is_noted_and_its_remedy_works(trial):
    (note,) = (n for n in trial.plot_effects(var="y").data.attrs["notes"] if "`dose`" in n)
    assert 'no slope. Give the two values to compare: `plot_effects(steps={"dose":' in note
    table = shown(trial.plot_effects(["dose", "age"], var="mu", steps={"dose": (1, 6), "age": -5}))
    b = trial["b"].mean(["chain", "draw"]).values
    assert table["mean"].to_dict() == pytest.approx(
        {"dose: 6 vs 1": b[3], "age: per −5": -b[0] / 2}
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"var_names": "agee"}, "Did you mean `age`"),
        ({"var_names": "arm", "var": "cured"}, "not among the predictors"),
        ({"steps": {"arm": 2}}, "`arm` has no slope"),
        ({"steps": {"age": 0}}, "no step of `age`"),
        ({"steps": 10}, "maps predictors"),
        ({"var": "why"}, "`why` is not defined"),
        ({"draws": 0}, "whole number"),
        ({"step": 1}, "`steps`"),
    ],
)
def test_mistakes_are_refused_at_the_call(trial, options, message):
    with pytest.raises(ModelError, match=message):
        trial.plot_effects(**options)


def test_a_run_is_followed_with_few_draws_and_a_control_computes_nothing(trial, monkeypatch):
    shapes, effect = [], effects.effect
    monkeypatch.setattr(
        effects, "effect", lambda p, *a, **k: shapes.append(p.shape) or effect(p, *a, **k)
    )
    running = copy.copy(trial)
    snapshot = replace(trial.snapshot, status="running")
    running.run = SimpleNamespace(snapshot=snapshot, steady=nullcontext, has_result=True)
    view = Effects(running)
    assert "Of 1,000 draws, 100 evenly spaced ones are used." in view.page({}).notes
    assert view.page({"mass": 80}).charts[0].marks[1].legend == "80% HDI"
    assert shapes == [(1, 100)]


def test_a_loaded_fit_shows_the_same(trial, tmp_path):
    trial.save(tmp_path / "trial.nc")
    loaded = jbayes.load(tmp_path / "trial.nc")
    pd.testing.assert_frame_equal(loaded.plot_effects().data, trial.plot_effects().data)
    assert "Effects" in [view.title for view in dashboard.tabs(loaded)]


def test_categories_have_a_lane_each(rows):
    fit = fitted(jbayes.formula("grade ~ age", rows, family="ordinal"), rows, draws=100)
    view, expected = fit.plot_effects(), 1000 * fit.effect("age").mean(["chain", "draw"])
    table = shown(view)
    assert list(table.label) == ["low", "mid", "high"]
    np.testing.assert_allclose(table["mean"], expected)
    label = "change in the chance that grade is mid (percentage points)"
    assert label in words_of(view.figure(label="mid"))


def test_trials_dates_and_many_levels_at_a_mode(rows):
    source = """
    a[site] ~ Normal(0, 1)
    f ~ Spline(day, 1)
    b ~ Normal(0, 1)
    k ~ Binomial(n, invlogit(a[site] + f + b * (age - 50)))
    """
    fit = fitted(source, rows, method="map")
    means = shown(fit.plot_effects(), "mode")["mode"] * rows.n.mean() / 100
    assert len(means) == 20
    assert means["age: per +10"] == pytest.approx(10 * fit.effect("age").item())
    assert means["day: per +2 years"] == pytest.approx(730.5 * fit.effect("day").item())
    (chart,) = Effects(fit).page({"page": 1}).charts
    assert chart.y.ticks[-1][1] == "site: 24 vs 0"
    last = 100 * fit.effect("site", (0, 24)).item() / rows.n.mean()
    assert chart.marks[-1].columns["x"][-1] == pytest.approx(last)


def test_a_predictor_that_acts_through_a_latent_series_is_left_out(rows):
    source = """
    b[2]  ~ Normal(0, 1)
    level ~ Normal(0.5 * lag(level, init=0) + b[0] * smokes, 1)
    y ~ Normal(level + b[1] * age, 1)
    """
    view = fitted(source, rows.head(20), method="map").plot_effects()
    assert list(shown(view, "mode").predictor) == ["age"]
    assert any("`smokes` is left out" in note for note in view.data.attrs["notes"])


def test_pooled_groups_are_compared_only_when_named(fit):
    assert "Effects" not in [view.title for view in dashboard.tabs(fit)]
    with pytest.raises(ModelError, match=r'no predictor .* `plot_effects\("group"\)`'):
        fit.plot_effects().figure()
    assert len(shown(fit.plot_effects("group", draws=20))) == 20
