"""Labelled axes, reading once for each level, and several tables."""

import numpy as np
import pandas as pd
import pytest
from densities import log_density
from scipy.stats import multivariate_normal, norm

from jbayes.language import build

HOMES = pd.DataFrame(
    {
        "county": ["b", "a", "c", "b", "a"],
        "state": [7, 7, 2, 7, 7],
        "uranium": [0.2, 0.1, 0.5, 0.2, 0.1],
        "y": [1.0, 2, 3, 4, 5],
    }
)
A, CODES, URANIUM = np.array([0.3, -0.2, 1.1]), [1, 0, 2, 1, 0], np.array([0.1, 0.2, 0.5])
LIKELIHOOD = norm(A[CODES]).logpdf(HOMES.y).sum()


def labels(column, **more):
    graph = build("a[g] ~ Normal(0, 1)", {"g": column}, prior=True, **more)
    return list(graph.variables["a"].axes[0].labels)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series(["b", "a", "b"]), ["a", "b"]),
        (pd.Series([10, 9, 1.0]), [1, 9, 10]),
        (pd.Series([True, False]), [0, 1]),
        (pd.Categorical(["x", "z"], ["z", "y", "x"]), ["z", "y", "x"]),
        (["slope", "intercept"], ["slope", "intercept"]),
        ([3, 1, 2], [3, 1, 2]),
        (["b", "a", "b"], ["a", "b"]),
        (pd.Series([2**60 + 1, 2**60]), [2**60, 2**60 + 1]),
        (pd.Series(["b", 1, "a"]), [1, "a", "b"]),
        (pd.Series(pd.to_datetime(["2021", "2020"])), list(pd.to_datetime(["2020", "2021"]))),
    ],
)
def test_order_of_levels(column, expected):
    assert labels(column) == expected


@pytest.mark.parametrize(
    ("lines", "prior"),
    [
        ("a[county] ~ Normal(g * uranium, 1)", norm(2 * URANIUM)),
        ("m = g * uranium\na[county] ~ Normal(m, 1)", norm(2 * URANIUM)),
        ("m[county] = g * uranium\na[county] ~ Normal(m + uranium, 1)", norm(3 * URANIUM)),
        ("m[county] = g * uranium\na[county] ~ Normal(m[county], 1)", norm(2 * URANIUM)),
        ("d[state] = g * state\na[county] ~ Normal(d[state], 1)", norm([14, 14, 4])),
        ("a[county] ~ Normal(g * (county == 'c'), 1)", norm([0, 0, 2])),
        ("a[county] ~ Normal(g * by_name, 1)", norm([2, 4, 6])),
    ],
)
def test_a_row_level_value_is_read_once_for_each_level(lines, prior):
    source = f"g ~ Flat()\n{lines}\ny ~ Normal(a[county], 1)"
    scope = {"by_name": pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})}
    found = log_density(source, HOMES, {"g": 2, "a": A}, scope)
    assert found == pytest.approx(prior.logpdf(A).sum() + LIKELIHOOD)


@pytest.mark.parametrize("use", ["uranium", "uranium[county]"])
def test_a_column_is_observed_once_for_each_level_and_imputed_there(use):
    homes = HOMES.assign(uranium=[np.nan, 0.1, np.nan, 0.2, 0.1])
    source = f"m ~ Flat()\nuranium[county] ~ Normal(m, 1)\ny ~ Normal({use}, 1)"
    found = log_density(source, homes, {"m": 0.4, "uranium": URANIUM})
    expected = norm(0.4).logpdf(URANIUM).sum() + norm(URANIUM[CODES]).logpdf(HOMES.y).sum()
    assert found == pytest.approx(expected)


def test_several_tables_meet_through_labels():
    counties = pd.DataFrame({"county": ["c", "a", "b"], "radium": [0.5, 0.1, 0.2]}).set_index(
        "county"
    )
    source = "a[counties.county] ~ Normal(radium, 1)\nhomes.y ~ Normal(a[homes.county], 1)"
    found = log_density(source, {"homes": HOMES, "counties": counties}, {"a": A})
    assert found == pytest.approx(norm(URANIUM).logpdf(A).sum() + LIKELIHOOD)


def test_levels_of_several_columns():
    games = pd.DataFrame({"home": ["c", "a"], "away": ["b", "c"], "y": [1.0, 2]})
    source = "a[levels(home, away)] ~ Flat()\ny ~ Normal(a[home] - a[away] + a['b'], 1)"
    expected = norm(A[[2, 0]] - A[[1, 2]] + A[1]).logpdf([1, 2]).sum()
    assert log_density(source, games, {"a": A}) == pytest.approx(expected)


def test_two_labelled_axes():
    source = """
        r[county] ~ Flat()
        c[state] = state
        t[county, state] ~ Normal(r[county] + c[state], 1)
        y ~ Normal(t[county, state], 1)"""
    t = np.arange(6.0).reshape(3, 2)
    expected = norm(A[:, None] + [2, 7]).logpdf(t).sum()
    expected += norm(t[CODES, [1, 1, 0, 1, 1]]).logpdf(HOMES.y).sum()
    assert log_density(source, HOMES, {"r": A, "t": t}) == pytest.approx(expected)


def test_declared_axes_include_the_distributions_own():
    source = (
        "u[county, 2] ~ MvNormal(0, cov=S)\ny ~ Normal(u[county, 0] + u[county, 1] * uranium, 1)"
    )
    u, cov = np.stack([A, -A], 1), np.array([[1, 0.3], [0.3, 2]])
    expected = multivariate_normal([0, 0], cov).logpdf(u).sum()
    expected += norm((A - A * URANIUM)[CODES]).logpdf(HOMES.y).sum()
    assert log_density(source, HOMES, {"u": u}, {"S": cov}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("axis", "as_table"), [("names", False), ("names", True), ("X.columns", True)]
)
def test_coefficients_keep_the_order_of_their_list(axis, as_table):
    table = HOMES[["uranium", "state"]]
    data = {"X": table if as_table else table.to_numpy(), "y": HOMES.y}
    source, scope = f"b[{axis}] ~ Flat()\ny ~ Normal(X @ b, 1)", {"names": ["uranium", "state"]}
    assert list(build(source, data, scope).variables["b"].axes[0].labels) == scope["names"]
    expected = norm(3 * HOMES.uranium - HOMES.state).logpdf(HOMES.y).sum()
    assert log_density(source, data, {"b": [3, -1]}, scope) == pytest.approx(expected)


def test_a_condition_picks_rows_and_slices_line_up():
    source = """
        b ~ Flat()
        now = y[1:]
        now ~ Normal(b * y[:-1], 1)
        some = uranium[county == "b"]
        some ~ Normal(b, 1)"""
    expected = norm([2, 4, 6, 8]).logpdf([2, 3, 4, 5]).sum() + 2 * norm(2).logpdf(0.2)
    assert log_density(source, HOMES, {"b": 2}) == pytest.approx(expected)


def test_dates_and_ordered_labels_compare():
    data = {
        "day": pd.Series(pd.to_datetime(["2020-01-01", "2020-03-01"])),
        "size": pd.Categorical(["small", "large"], ["small", "medium", "large"], ordered=True),
    }
    graph = build("r = (day >= '2020-02-01') + 2 * (size < 'medium')", data, prior=True)
    assert list(graph.variables["r"].node.value) == [2, 1]
