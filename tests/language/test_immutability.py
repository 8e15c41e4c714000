"""Reading an expression leaves a graph as it was, and statistics are known by their expression."""

import numpy as np
import pandas as pd
import pytest

from jbayes.graph.evaluate import Evaluator
from jbayes.language import build
from jbayes.language.checking import source_of

SOURCE = "b ~ Normal(0, 1); c[2] ~ Ordered(Normal(0, 1)); k ~ OrderedLogistic(b * center(x), c)"
DATA = pd.DataFrame({"x": [1.0, 2, 6], "k": [1, 2, 3]})


def on_other_data(fitted):
    other = pd.DataFrame({"x": [10.0, 30], "k": [1, 2]})
    return build(SOURCE, other, fitted=source_of(fitted).builder.learned)


@pytest.mark.parametrize("name", ["variables", "columns", "notebook", "levels", "given", "hidden"])
def test_its_mappings_are_read_only(name):
    with pytest.raises(TypeError):
        getattr(build(SOURCE, DATA), name)["new"] = None


def test_an_expression_teaches_the_graph_nothing():
    graph = build(SOURCE, DATA)
    learned = source_of(graph).builder.learned
    tables = (learned.statistics, learned.codes, learned.levels)
    before = [list(table) for table in tables]
    for text in ("std(x)", "levels(x)", "logpdf(OrderedLogistic(0, c), k)"):
        graph.expression(text)
    assert [list(table) for table in tables] == before


def test_two_expressions_with_a_statistic_in_the_same_place():
    graph = build(SOURCE, DATA)
    assert graph.expression("mean(\nx)").value == 3
    assert graph.expression("mean(\nk)").value == 2


@pytest.mark.parametrize(
    ("text", "expected"), [("mean( x )", 3), ("max(2 * x)", 12), ("center(-x)", [-7, -27])]
)
def test_on_other_data_a_statistic_is_of_the_fitted_data(text, expected):
    graph = on_other_data(build(SOURCE, DATA))
    np.testing.assert_allclose(graph.expression(text).value, expected)


def test_on_other_data_an_expression_keeps_the_fitted_codes():
    text, fitted = "logpdf(Categorical([0.2, 0.3, 0.5]), k)", build(SOURCE, DATA)
    found = Evaluator(0)(on_other_data(fitted).expression(text))
    np.testing.assert_allclose(np.exp(found), [0.2, 0.3])
