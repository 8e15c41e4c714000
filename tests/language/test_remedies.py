"""What an error's remedy suggests does work."""

import pandas as pd
import pytest

from jbayes.errors import ModelError
from jbayes.language import build

TABLE = pd.DataFrame({"g": list("abcabc"), "dose": range(6), "k": [0, 1, 1, 0, 1, 0]})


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


def test_a_label_without_quotes_is_shown_with_them():
    source = "m[g] ~ Normal(0, 1); dose ~ Normal(m[g], 1); first = exp(m[{}])"
    with pytest.raises(ModelError, match=r'A label needs quotes: `m\["a"\]`'):
        build(source.format("a"), TABLE)
    assert build(source.format('"a"'), TABLE).variables["first"].node.shape == ()
    with pytest.raises(ModelError, match="Give it a prior"):
        build(source.format("other"), TABLE)
