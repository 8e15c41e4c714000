import numpy as np
import pandas as pd
import pytest

import jbayes
from jbayes import ModelError
from jbayes.prediction import extension, predict, predictive

pytestmark = pytest.mark.filterwarnings("ignore:The fit has no")

rng = np.random.default_rng(1)
N = 200
PATH = np.cumsum(rng.normal(size=N))
SERIES = pd.DataFrame({"y": PATH + 0.1, "x": rng.uniform(0, 10, N), "t": 2 * np.arange(N)})
AHEAD = pd.DataFrame(index=range(N, N + 4))
STEPS = np.arange(1, 5)


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ("f[len(y)] ~ GaussianRandomWalk(sigma=2)", {"f": PATH}),
        ("e[len(y)] ~ Normal(0, 2)\nf = cumsum(e)", {"e": np.diff(PATH, prepend=0)}),
        (
            "e[len(y) - 1] ~ Normal(0, 2)\nf0 ~ Normal(0, 1)\nf = cumsum(concat([f0, e]))",
            {"e": np.diff(PATH), "f0": PATH[0]},
        ),
    ],
)
def test_a_latent_walk_goes_on_from_its_last_value(known, has_moments, lines, values):
    result = predict(known(lines + "\ny ~ Normal(f, 1)", SERIES, **values), AHEAD)
    has_moments(result["y"], PATH[-1], np.sqrt(4 * STEPS + 1))
    assert list(result["y"]["row"]) == list(AHEAD.index)
    assert "continue" in result.attrs["notes"]


def test_an_observed_walk_ignores_the_new_outcomes(known, has_moments):
    fit = known("s ~ HalfNormal(1)\ny ~ GaussianRandomWalk(sigma=s, mu=1)", SERIES, s=2)
    has_moments(predict(fit, AHEAD.assign(y=999))["y"], PATH[-1] + 0.1 + STEPS, 2 * np.sqrt(STEPS))


@pytest.mark.parametrize(
    "times",
    [
        2 * np.arange(N + 4),
        np.arange(N + 4) / 10,
        pd.date_range("2000-01-01", periods=N + 4, freq="MS"),
        pd.date_range("2000-01-01", periods=N + 4, freq="MS") + pd.Timedelta(days=14),
        pd.period_range("2000-01", periods=N + 4, freq="M"),
        pd.period_range("2000-01", periods=3 * (N + 4), freq="M")[::3],
        pd.to_timedelta(6 * np.arange(N + 4), "h"),
    ],
)
def test_a_walk_over_levels_takes_the_steps_that_are_skipped(known, has_moments, times):
    source = "f[t] ~ GaussianRandomWalk(sigma=2)\nmu = f[t]\ny ~ Normal(mu, 1)"
    fit = known(source, SERIES.assign(t=times[:N]), f=PATH, shape=(1, 2000))
    result = predict(fit, {"t": times[[N + 3, 5, N]]})
    has_moments(result["mu"], PATH[[-1, 5, -1]], [4, 0, 2])


def test_a_walk_whose_fitted_levels_skip_steps_warns_of_new_ones_that_do(known, has_moments):
    months = pd.date_range("2000-01-01", periods=N + 5, freq="MS").delete(9)
    source = "f[t] ~ GaussianRandomWalk(sigma=2)\nmu = f[t]\ny ~ Normal(mu, 1)"
    fit = known(source, SERIES.assign(t=months[:N]), f=PATH, shape=(1, 2000))
    has_moments(predict(fit, {"t": months[N:]})["mu"], PATH[-1], 2 * np.sqrt(STEPS))
    with pytest.warns(UserWarning, match="`t` goes from 2016-10-01 to 2017-01-01, but that is"):
        predict(fit, {"t": months[[N, N + 3]]})


def test_a_walk_over_an_ordered_categorical_follows_its_order(known, has_moments):
    names = ["one", "two", "three", "four", "five"]
    table = {"t": pd.Categorical(names[:3], names[:3], ordered=True), "y": np.zeros(3)}
    fit = known("f[t] ~ GaussianRandomWalk(sigma=1)\nmu = f[t]\ny ~ Normal(mu, 1)", table, f=1.0)
    new = {"t": pd.Categorical(["five", "four"], names, ordered=True)}
    has_moments(predict(fit, new)["mu"], 1, np.sqrt([2, 1]))
    with pytest.raises(ModelError, match="no place in that order"):
        predict(fit, {"t": ["four"]})


@pytest.mark.parametrize("t", [-2, 3, 2 * N + 1])
@pytest.mark.parametrize(
    "lines", ["f[t] ~ GaussianRandomWalk(sigma=2)", "e[t] ~ Normal(0, 1)\nf[t] = cumsum(e)"]
)
def test_a_level_off_the_walks_steps_is_refused(known, lines, t):
    fit = known(lines + "\ny ~ Normal(f[t], 1)", SERIES, shape=(1, 5))
    with pytest.raises(ModelError, match="does not continue it"):
        predict(fit, {"t": [t]})


def kernel(a, b):
    return 4 * np.exp(-0.5 * (a[:, None] - b) ** 2)


@pytest.mark.parametrize("latent", [False, True])
def test_a_gaussian_process_at_new_inputs(known, has_moments, latent):
    x, new = np.linspace(0, 6, 8), np.array([0.4, 0.5, 7.0, 30.0])
    y, noise = np.sin(x), 1e-6 if latent else 0.25
    source = "a ~ HalfNormal(1)\nK = a^2 * exp(-0.5 * (x[:, None] - x)^2)\n"
    source += f"{'f' if latent else 'y'} ~ MvNormal(0, cov=K + {noise} * eye(len(x)))\n"
    source += "y ~ Normal(f, 0.5)" * latent
    result = predict(known(source, {"x": x, "y": y}, a=2, f=y), {"x": new})
    weights = np.linalg.solve(kernel(x, x) + noise * np.eye(8), kernel(x, new)).T
    cov = kernel(new, new) - weights @ kernel(x, new) + 0.25 * np.eye(4)
    assert list(result) == ["y"]
    has_moments(result["y"], weights @ y, np.sqrt(np.diag(cov)))
    has_moments(result["y"][..., 0] - result["y"][..., 1], np.subtract(*(weights @ y)[:2]),
                np.sqrt(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1]))  # fmt: skip


def lagged(x):
    return np.concatenate([[0], x[:-1]])


def traced_square(b, x):
    return (b * x) ** 2


SCOPE = {
    "lagged": lagged,
    "square": np.square,
    "traced_square": traced_square,
    "traced_share": lambda b, x: b * x / x.sum(),
    "pick": lambda a, g: a[g],
    "pick_centred": lambda a, g: a[g] - a.mean(),
    "running": np.cumsum,
    "scaled": lambda x: x / x.max(),
    "side": lambda x: np.where(x > 5, "high", "low"),
    "ranks": lambda x: np.argsort(np.argsort(x)),
}
X = SERIES.x.to_numpy()


@pytest.mark.parametrize(
    ("mean", "expected", "continues"),
    [
        ("b * arange(len(y))", [N, N + 1], True),
        ("b * (arange(len(y)) == 1)", [0, 0], True),
        ("b * cumsum(x)", X.sum() + np.array([1, 3]), True),
        ("b * running(x)", X.sum() + np.array([1, 3]), True),
        ("b * lagged(x)", [X[-1], 1], True),
        ("b * scaled(x)", np.array([1, 2]) / X.max(), None),
        ("b * square(x)", [1, 4], False),
        ("traced_square(b, x)", [1, 4], False),
    ],
)
def test_new_rows_never_restart(known, mean, expected, continues):
    source = f"b ~ Normal(0, 1)\nmu = {mean}\ny ~ Normal(mu, 1)"
    simulation = predictive(known(source, SERIES, SCOPE, (1, 5), b=1), {"x": [1, 2]})
    np.testing.assert_allclose(simulation.values("mu")[0, 0], expected)
    np.testing.assert_allclose(simulation.mean("y")[0, 0], expected)
    assert continues in (None, simulation.continues)


@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        ("mu = b * standardize(x)", 0),
        ("mu = softmax([b * x, -b * x])[0]", 0),
        ("a[g] ~ Normal(b * log(u), 1)\nmu = a[g]", 4),
        ("mu = b * square(x)", 0),
        ("a[side(x)] ~ Normal(b, 1)\nmu = a[side(x)]", 0),
        ("mu = b * square(lagged(x))", N),
        ("mu = b * square(cumsum(x))", N),
        ("mu = b * (x - x[0])", N),
        ("e[len(x) // 2] ~ Normal(0, 1)\nmu = b * e[g]", N),
        ("mu = b * x\ntenth = mu[9]", 0),
        ("f[t] ~ GaussianRandomWalk(sigma=1)\nmu = f[t]", 0),
    ],
)
def test_the_graph_is_built_once_on_the_rows_that_are_read(known, monkeypatch, lines, rows):
    table = SERIES.assign(g=np.arange(N) % 4, u=1 + np.arange(N) % 4)
    fit = known(f"b ~ Normal(0, 1)\n{lines}\ny ~ Normal(mu, 1)", table, SCOPE, (1, 3))
    builds, build = [], extension.on_new_data
    monkeypatch.setattr(extension, "on_new_data", lambda *args: builds.append(1) or build(*args))
    simulation = predictive(fit, table[:2].assign(t=[500, 600]))
    assert (len(builds), simulation.continues) == (1, rows == N)
    assert [*map(len, simulation.extension.context.rows.values())] == [rows]


def test_a_line_that_needs_more_rows_than_are_new_is_left_out(known):
    source = "b ~ Normal(0, 1)\nmu = b * x\ntenth = mu[9]\nd = diff(mu)\ny ~ Normal(mu, 1)"
    assert list(predict(known(source, SERIES, shape=(1, 3)), {"x": [1]})) == ["mu", "y"]


@pytest.mark.parametrize(
    "mean",
    [
        *(
            "b * ranks(x)",
            "b * scaled(x)",
            "traced_share(b, x)",
            "b * x / sum(x)",
            "b * x / len(x)",
        ),
        *("center(b * x)", "b * x[-3]", "(b * x)[::-1]", "sum(b * x[len(x) - 9:len(x) - 5])"),
        *("b * arange(len(x), 0, -1)", "max(-b * x) + x", "mean(arange(1, len(x) + 1)) * b"),
    ],
)
def test_rows_that_would_change_the_fit_are_refused(known, mean):
    fit = known(f"b ~ Normal(0, 1)\ny ~ Normal({mean}, 1)", SERIES, SCOPE, (1, 5), b=1)
    with pytest.raises(ModelError, match="new rows would change it"):
        predict(fit, {"x": [0.5, 20]})


@pytest.mark.parametrize(
    "mean",
    [
        "(t[:, None] >= t) @ (b * x)",
        "sum(where(t[:, None] >= t, b * x, 0), axis=1)",
        "sum((t[:, None] >= t) * b * x / b, axis=1)",
        "cholesky(b * min(arange(len(x))[:, None], arange(len(x))) + 1) @ x",
    ],
)
def test_a_sum_over_earlier_rows_is_no_change(known, mean):
    fit = known(f"b ~ Normal(0, 1)\nmu = {mean}\ny ~ Normal(mu, 1)", SERIES, shape=(1, 2), b=1)
    mu = predict(fit, {"x": [1, 2], "t": [900, 901]})["mu"]
    np.testing.assert_allclose(mu[0, 0], X.sum() + np.array([1, 3]))


@pytest.mark.parametrize(
    ("mean", "sound"),
    [
        ("pick(a, g)", True),
        ("(g[:, None] == levels(g)) @ a", True),
        ("pick_centred(a, g)", False),
        ("exp(-(x[:, None] - levels(g))^2) @ a", False),
        ("softmax(concat([0, a]))[g]", False),
        ("concat([a, 0])[g + 1]", False),
        ("a[g] / len(a)", False),
        ("concat([a])[::-1][g]", False),
        ("a[g] + square(x / len(a))", False),
    ],
)
def test_a_line_that_reads_all_the_levels_takes_one_more_if_it_can(known, mean, sound):
    source = f"a[g] ~ Normal(0, 1)\nmu = {mean}\ny ~ Normal(mu, 1)"
    fit = known(source, SERIES.assign(g=np.arange(N) % 3), SCOPE, (1, 3), a=[1, 2, 3])
    seen = predict(fit, SERIES.assign(g=np.arange(N) % 3)[:2])["mu"]
    np.testing.assert_allclose(seen, fit.values("mu")[..., :2])
    if sound:
        found = predict(fit, {"g": [3, 1], "x": 0}, var_names=["mu", "a"])
        np.testing.assert_allclose(found["mu"], found["a"][..., [3, 1]])
    else:
        with pytest.raises(ModelError, match="cannot take one more"):
            predict(fit, {"g": [3, 1], "x": 0})


def test_a_maximum_that_any_sample_has_is_not_taken_from_the_new_rows(known):
    table = SERIES.assign(x=1 + np.arange(N) % 5)
    fit = known(
        "b ~ Normal(0, 1)\nmu = b * scaled(x)\ny ~ Normal(mu, 1)", table, SCOPE, (1, 2), b=1
    )
    np.testing.assert_allclose(predict(fit, {"x": [1, 2]})["mu"][0, 0], [0.2, 0.4])


def test_a_summary_of_rows_forces_no_refusal(known):
    source = "b ~ Normal(0, 1)\nmu = b * {}\ny ~ Normal(mu, 1)\nshare = mu / sum(mu)\ntop = max(mu)"
    result = predict(known(source.format("x"), SERIES, shape=(1, 5), b=1), {"x": [1, 3]})
    np.testing.assert_allclose(result["share"][0, 0], [0.25, 0.75])
    assert result["top"][0, 0] == pytest.approx(3)
    result = predict(known(source.format("cumsum(x)"), SERIES, shape=(1, 5), b=1), {"x": [1, 3]})
    assert list(result) == ["mu", "y"]


def test_a_derived_running_total_continues(known):
    source = "b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)\ntotal = cumsum(b * x)"
    result = predict(known(source, SERIES, shape=(1, 5), b=1), {"x": [1, 3]})
    np.testing.assert_allclose(result["total"][0, 0], X.sum() + np.array([1, 4]))


def test_an_autoregression_predicts_one_step_ahead(known, has_moments):
    source = "r ~ Normal(0, 1)\nnow = y[1:]\nnow ~ Normal(r * y[:-1], 1)"
    fit = known(source, SERIES, r=0.5)
    result = predict(fit, pd.DataFrame({"y": [4, np.nan]}, ["p", "q"]))
    has_moments(result["now"], [0.5 * SERIES.y.iloc[-1], 2], 1)
    assert list(result["now"][result["now"].dims[2]]) == ["p", "q"]
    with pytest.raises(ModelError, match="`y`"):
        predict(fit, AHEAD)


def test_a_prior_written_as_a_term_is_not_ignored(known):
    source = "f[t] ~ Normal(0, 9)\ntarget += -sum(diff(f)^2)\ny ~ Normal(f[t], 1)"
    fit = known(source, SERIES, shape=(1, 5))
    assert predict(fit, {"t": [4]})["y"].shape == (1, 5, 1)
    with pytest.raises(ModelError, match="this term weighs it"):
        predict(fit, {"t": [2 * N]})


def test_a_forecast_is_the_fit_with_those_outcomes_missing():
    source = "s ~ HalfNormal(1)\nf[len(y)] ~ GaussianRandomWalk(sigma=s)\ny ~ Normal(f, 0.5)"
    past = SERIES.y[:40].to_numpy()
    forecast = jbayes.fit(source, {"y": past}, seed=1, quiet=True).predict(AHEAD)["y"]
    padded = jbayes.fit(source, {"y": np.append(past, [np.nan] * 4)}, seed=2, quiet=True)
    ours, theirs = (y.values.reshape(-1, 4) for y in (forecast, padded["y"][..., 40:]))
    assert ours.mean(0) == pytest.approx(theirs.mean(0), abs=0.2)
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=0.1)


def test_the_length_of_another_table_does_not_make_rows_continue(known):
    source = "b ~ Normal(0, 1)\nw ~ Normal(b, 1)\ny ~ Normal(b * x, sqrt(len(w)))"
    fit = known(source + "\nall = sum(b * x)", [SERIES, pd.DataFrame({"w": [1.0, 2]})], b=1)
    result = predict(fit, {"x": [1, 3]})
    assert "continue" not in result.attrs["notes"]
    np.testing.assert_allclose(result["all"], 4)
