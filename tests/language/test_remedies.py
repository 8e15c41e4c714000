"""Slips whose remedy depends on more than their own line."""

import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.language import build

TABLE = pd.DataFrame({"g": list("abcabc"), "dose": range(6), "k": [0, 1, 1, 0, 1, 0]})


@pytest.mark.parametrize(
    "source",
    [
        "p[g] ~ Dirichlet(1); k ~ Categorical(p[g])",
        "p[g] ~ Normal(0, 1); k ~ Categorical(logit_p=p[g])",
        "b ~ Normal(0, 1); k ~ Categorical(invlogit(b * dose))",
        "c[g] ~ Normal(0, 1); k ~ OrderedLogistic(0, c[g])",
    ],
)
def test_the_rows_are_not_taken_for_the_categories(source):
    with pytest.raises(ModelError, match="a number in each row"):
        build(source, TABLE)


@pytest.mark.parametrize(
    ("source", "categories"),
    [
        ("p[g, 3] ~ Dirichlet(1); k ~ Categorical(p[g])", 3),
        ("b ~ Normal(0, 1); p = invlogit(b * dose); k ~ Categorical([1 - p, p])", 2),
        ("b ~ Normal(0, 1); k ~ Categorical(logit_p=(b * dose)[None, :])", 6),
    ],
)
def test_each_remedy_gives_the_categories(source, categories):
    assert build(source, TABLE).variables["k"].node.dist.categories.size == categories


def test_a_table_left_out_of_the_data_is_named():
    with pytest.raises(ModelError, match="add `--data trial`"):
        build("b ~ Normal(0, 1); k ~ Poisson(exp(b * dose))", None, {"trial": TABLE})


def test_an_unknown_name_in_an_expression_lists_the_known_ones():
    graph = build("b ~ Normal(0, 1); k ~ Poisson(exp(b * dose))", TABLE)
    with pytest.raises(ModelError, match="model's names: b, k and dose"):
        graph.expression("exp(slope)")
