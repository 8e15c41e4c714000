import numpy as np
import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.language import build
from jbayes.prediction import prior, prior_predictive

TABLE = pd.DataFrame({"g": ["p", "q", "q"], "x": [1, 2, np.nan], "y": [9.0, 9, 9]}, [7, 8, 9])
SOURCE = """
s ~ HalfNormal(1)
a[g] ~ Normal(1, 2)
b ~ Normal(0, 3)
x ~ Normal(5, 1)
mu = a[g] + b * x
y ~ Normal(mu, s)
"""
GRAPH = build(SOURCE, TABLE)


@pytest.mark.parametrize("graph", [GRAPH, build(SOURCE, TABLE, prior=True)])
def test_the_prior_ignores_the_outcomes_and_keeps_the_covariates(graph, has_moments):
    result = prior(graph, 4000, 1)
    assert list(result) == ["s", "a", "b", "x", "mu", "y"]
    has_moments(result["x"], [1, 2, 5], [0, 0, 1])
    has_moments(result["y"], 1, np.sqrt(4 + 9 * np.array([1, 4, 26]) + 1))
    assert list(result["row"]) == [7, 8, 9]
    assert result.identical(prior(graph, 4000, 1))


@pytest.mark.parametrize("a", [[3, 4], {"q": 4, "p": 3}, pd.Series([4, 3], ["q", "p"])])
def test_fixed_parameters_simulate_from_known_values(a, has_moments):
    result = prior(GRAPH, 4000, 1, {"a": a, "b": 2, "s": 0.5})
    has_moments(result["y"], [5, 8, 14], [0.5, 0.5, np.hypot(2, 0.5)])
    has_moments(result["a"], [3, 4], 0)


def test_free_entries_are_drawn_given_the_fixed_ones(has_moments):
    graph = build("v[2] ~ MvNormal(0, cov=[[1, 0.8], [0.8, 1]])", prior=True)
    has_moments(prior(graph, 4000, 1, {"v": [2, np.nan]})["v"], [2, 1.6], [0, 0.6])


def test_a_label_can_be_fixed():
    graph = build("w[g] ~ Dirichlet(1)\nz ~ Categorical(w)\ny ~ Normal(w[z], 1)", TABLE)
    assert (prior(graph, 10, 1, {"z": "q"})["z"] == "q").all()


def test_the_prior_at_new_rows(has_moments):
    simulation = prior_predictive(GRAPH, 4000, 1, {"b": 1}, {"g": "p", "x": [0, 10]})
    has_moments(simulation.mean("y"), [1, 11], 2)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"S": 1}, "Did you mean `s`"),
        ({"mu": 1}, "it is derived"),
        ({"y": 1}, "it is observed"),
        ({"s": -1}, "cannot be fixed at -1"),
        ({"a": [1, 2, 3]}, "2 levels of `g`"),
        ({"a": {"r": 1}}, "no label 'r'"),
        ({"b": "one"}, "no label 'one'"),
    ],
)
def test_bad_fixed_values(fixed, message):
    with pytest.raises(ModelError, match=message):
        prior(GRAPH, 10, 1, fixed)


@pytest.mark.parametrize(
    ("lines", "message"),
    [("m ~ Flat()", "improper"), ("m ~ Normal(0, 9)\ntarget += -m^2", "--prior")],
)
def test_a_prior_that_cannot_be_drawn_must_be_fixed(lines, message, has_moments):
    graph = build(lines + "\ny ~ Normal(m, 1)", TABLE)
    with pytest.raises(ModelError, match=message) as caught:
        prior(graph, 10, 1)
    assert caught.value.span is not None
    has_moments(prior(graph, 4000, 1, {"m": 3})["y"], 3, 1)


def test_a_likelihood_written_as_a_term_is_left_out(has_moments):
    graph = build("m ~ Normal(0, 2)\ntarget += logpdf(Normal(m, 1), y)", TABLE)
    has_moments(prior(graph, 4000, 1)["m"], 0, 2)
