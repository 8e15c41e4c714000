"""Notebook functions that read a whole column: solvers, filters and recursions."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from jbayes import ModelError
from jbayes.prediction import predict, predictive, prior_predictive

K = 0.3
TIMES = pd.DataFrame({"t": np.arange(1.0, 9), "y": 0.0})
LINE = "k ~ LogNormal(0, 1)\nmu = {}\ny ~ Normal(mu, 1)"
NEW_TIMES = [[1, 1.5, 4.25], [2.5], [12, 9, 10], [6.5, 1, 6.5, 20, 1, 3], list(TIMES.t)]


def decay(t, k):
    """Steps exactly from the first time, and like most solvers wants the times to rise."""
    assert np.all(np.diff(t) > 0)
    return jnp.exp(-k * np.r_[0, np.cumsum(np.diff(t))])


def euler(t):
    return np.cumprod(1 - K * np.diff(t, prepend=t[0]))


def scipy_decay(t):
    t = t.astype(float)
    return solve_ivp(lambda _, y: -K * y, t[[0, -1]], [1.0], t_eval=t, rtol=1e-7, atol=1e-9).y[0]


def by_subject(t, subject, k):
    """One pass over rows that are sorted by subject and time, starting anew with each subject."""
    elapsed = np.zeros(len(t))
    for i in np.flatnonzero(subject[1:] == subject[:-1]) + 1:
        elapsed[i] = elapsed[i - 1] + abs(t[i] - t[i - 1])
    return jnp.exp(-k * elapsed)


def carried(x, keep):
    """Each row adds its input to what the row before it left."""
    levels = [0.0]
    for added, kept in zip(x, keep, strict=True):
        levels.append(levels[-1] * kept + added)
    return np.array(levels[1:])


SCOPE = {
    "decay": decay,
    "euler": euler,
    "scipy_decay": scipy_decay,
    "by_subject": by_subject,
    "states": lambda t, k: jnp.stack([decay(t, k), 1 - decay(t, k)], axis=1),
    "states_first": lambda t, k: jnp.stack([decay(t, k), 1 - decay(t, k)]),
    "without_start": lambda t: scipy_decay(t)[1:],
    "adstock": lambda x: carried(x, np.full(len(x), 0.5)),
    "adstock_by": lambda x, g: carried(x, 0.5 * (g == np.roll(g, 1))),
    "dosing": lambda t, dose: carried(dose, np.exp(-K * np.diff(t, prepend=t[0]))),
    "record": np.maximum.accumulate,
    "smooth": lambda x: np.convolve(x, np.ones(3) / 3, "same"),
}


@pytest.fixture(scope="module")
def fitted(known):
    return lambda mean, data=TIMES: known(LINE.format(mean), data, SCOPE, (1, 3), k=K)


def mu(fit, new):
    return predict(fit, new, var_names="mu")["mu"].values[0, 0]


@pytest.mark.parametrize(("mean", "some"), [("k / 0.3 * scipy_decay(t)", 5), ("decay(t, k)", 2)])
def test_a_solver_starts_where_it_did_in_the_fit(fitted, mean, some):
    fit = fitted(mean)
    for new in NEW_TIMES[:some]:
        np.testing.assert_allclose(mu(fit, {"t": new}), np.exp(-K * (np.array(new) - 1)), 1e-5)
    assert not predictive(fit, {"t": [2.5]}).continues
    with pytest.raises(ModelError, match="before its start"):
        predict(fit, {"t": [0.5, 2]})


@pytest.mark.parametrize(
    "mean",
    [
        "states(t, k)[:, 0]",
        "states_first(t, k)[0]",
        "k / 0.3 * scipy_decay(concat([0.5, t]))[1:] * exp(k / 2)",
    ],
)
def test_several_states_and_a_start_written_in_the_model(fitted, mean):
    new = np.array(NEW_TIMES[3])
    np.testing.assert_allclose(mu(fitted(mean), {"t": new}), np.exp(-K * (new - 1)), 1e-5)


def test_a_solver_under_the_prior_and_in_an_expression(fitted):
    fit, text = fitted("k * scipy_decay(t)"), "2 * k * scipy_decay(t)"
    new, wanted = {"t": [4.5, 2]}, np.exp(-K * np.array([3.5, 1]))
    simulation = prior_predictive(fit.graph, 3, 1, {"k": 1}, new)
    np.testing.assert_allclose(simulation.values("mu")[0, 0], wanted, 1e-5)
    np.testing.assert_allclose(predict(fit, new, var_names=text)[text][0, 0], 2 * K * wanted, 1e-5)


@pytest.mark.filterwarnings("ignore:The fit has no")
@pytest.mark.parametrize("times", ["levels(t)", "distinct"])
def test_a_solver_over_the_distinct_times(known, times):
    source = f"distinct[t] = t\nsolved = scipy_decay({times})\n" + LINE.format("k * solved[t]")
    fit, new = known(source, pd.concat([TIMES, TIMES[::-1]]), SCOPE, (1, 3), k=1), [9, 2.5, 1, 2.5]
    np.testing.assert_allclose(mu(fit, {"t": new}), np.exp(-K * (np.array(new) - 1)), 1e-5)


def test_a_total_is_over_the_new_rows_unless_it_would_take_in_fitted_ones(known):
    source = LINE.format("k * scipy_decay(t)")
    source += "\ntotal = sum(mu)\nweighted = (mu @ t) / sum(t)"
    result = predict(known(source, TIMES, SCOPE, (1, 3), k=1), {"t": [1, 2.5]})
    assert list(result) == ["mu", "y", "total"]
    np.testing.assert_allclose(result["total"], 1 + np.exp(-1.5 * K), 1e-5)


def test_each_subject_has_its_own_series(known):
    table = pd.DataFrame({"who": np.repeat([7, 3], 4), "t": np.tile([0.0, 1, 3, 6], 2), "y": 0.0})
    source = "k[who] ~ LogNormal(0, 1)\nmu = by_subject(t, who, k[who])\ny ~ Normal(mu, 1)"
    fit = known(source, table, SCOPE, (1, 3), k=[0.1, 0.5])
    new = {"who": [3, 7, 7, 3], "t": [2, 8, 0.5, 6]}
    np.testing.assert_allclose(mu(fit, new), np.exp(-np.array([0.2, 4, 0.25, 0.6])))


def test_steps_on_the_fitted_grid_go_on_but_are_not_split(fitted):
    fit = fitted("k / 0.3 * euler(t)")
    np.testing.assert_allclose(mu(fit, {"t": [10, 3, 9]}), 0.7 ** np.array([9, 2, 8]))
    with pytest.raises(ModelError, match="split its steps"):
        predict(fit, {"t": [2.5]})


def test_a_recursion_continues_though_its_input_is_sorted(fitted):
    wanted = SCOPE["adstock"](np.r_[TIMES.t, 5, 2])[-2:]
    np.testing.assert_allclose(mu(fitted("k * adstock(t)"), {"t": [5, 2]}), K * wanted)


def test_a_recursion_continues_each_groups_own_rows(fitted):
    table = TIMES.assign(x=[3.0, 1, 4, 1, 5, 9, 2, 6], g=np.repeat(["p", "q"], 4))
    last = SCOPE["adstock_by"](table.x.values, table.g.values)[[7, 3]]
    found = mu(fitted("k * adstock_by(x, g)", table), {"x": [1, 1], "g": ["q", "p"]})
    np.testing.assert_allclose(found, K * (last / 2 + 1))


def test_a_recursion_through_time_never_steps_back(fitted):
    table = TIMES.assign(dose=[1.0, 0, 0, 2, 0, 0, 1, 0])
    fit, t = fitted("k * dosing(t, dose)", table), np.array([[11], [2.5]])
    wanted = np.sum(
        table.dose.values * np.exp(-K * (t - table.t.values)) * (t >= table.t.values), 1
    )
    np.testing.assert_allclose(mu(fit, {"t": t[:, 0], "dose": [5, 0]}), K * np.add(wanted, [5, 0]))
    with pytest.raises(ModelError, match="new rows would change it"):
        predict(fit, {"t": [2.5], "dose": [5]})


@pytest.mark.parametrize(
    ("mean", "message"),
    [("k * record(t)", "could continue them or lie"), ("k * smooth(t)", "would change it")],
)
def test_rows_whose_place_is_in_doubt_are_refused(fitted, mean, message):
    with pytest.raises(ModelError, match=message):
        predict(fitted(mean), {"t": [2.5]})


def test_a_result_that_is_not_on_the_rows_is_only_continued(known):
    source = "k ~ LogNormal(0, 1)\nlater = y[1:]\nlater ~ Normal(k * without_start(t), 1e-9)"
    fit = known(source, TIMES, SCOPE, (1, 3), k=1)
    assert predict(fit, {"t": [10]})["later"][0, 0] == pytest.approx(np.exp(-9 * K), rel=1e-4)
    with pytest.raises(ModelError):
        predict(fit, {"t": [2.5]})


def test_a_solver_that_no_outcome_needs_is_left_out(known):
    source = LINE.format("k * t") + "\nleft = k * scipy_decay(t)"
    result = predict(known(source, TIMES, SCOPE, (1, 3), k=K), {"t": [0.5]})
    assert list(result) == ["mu", "y"]
    assert "`left` is left out" in result.attrs["notes"]
