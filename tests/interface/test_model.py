import numpy as np
import pandas as pd
import pytest

from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.model import Model

MARKUP = "<img src=x onerror=alert(1)>"
SOURCE = f"""
s ~ HalfNormal(width)
a[site] ~ Normal(0, s)  # <b>bold</b>
M ~ Bernoulli(0.5)
N ~ Poisson(5)
x ~ Normal(0, 1)
eta = a[site] + M * x + twice(`{MARKUP}`) / (N + 1)
sick ~ Bernoulli(logit_p=eta)
"""


@pytest.fixture(scope="module")
def model():
    table = {"site": ["<i>", "b", "b"], "x": [1, np.nan, 2], MARKUP: 1, "sick": ["no", "yes", "no"]}
    scope = {"width": 2.5, "twice": lambda x: 2 * x, "unused": 1}
    return Model(compile_model(build(SOURCE, pd.DataFrame(table), scope)))


@pytest.mark.parametrize(
    ("name", "column", "words"),
    [
        ("a", "role", "parameter"),
        ("a", "shape", "2 levels of site"),
        ("a", "definition", "Normal(mu=0, sigma=s)"),
        ("M", "notes", "summed out"),
        ("N", "notes", "Metropolis"),
        ("x", "notes", "1 missing, imputed"),
        ("eta", "role", "derived"),
        ("sick", "role", "observed"),
        ("sick", "notes", "'yes' is 1"),
        ("site", "role", "data"),
        ("width", "definition", "2.5"),
        ("width", "role", "notebook value"),
        ("twice", "role", "notebook function"),
    ],
)
def test_the_table_says_what_was_made_of_each_name(model, name, column, words):
    assert words in model.roles.loc[name, column]
    assert words in repr(model)


def test_only_the_notebook_values_that_were_used_are_listed(model):
    assert "unused" not in model.roles.index


def test_the_equations_and_the_rewrites_are_shown(model):
    assert SOURCE.strip() in repr(model)
    assert model.rewrites and all(note in repr(model) for note in model.rewrites)


def test_a_rewrites_names_are_set_as_code():
    graph = build("mu ~ Normal(0, 1)\ny ~ Normal(mu, 1)", {"y": np.arange(500.0)})
    page = Model(compile_model(graph))._repr_html_()
    assert "<li><code>y</code>" in page and "`" not in page


def test_markup_in_names_labels_and_comments_stays_text(model):
    page = model._repr_html_()
    assert not any(tag in page for tag in ("<img", "<b>", "<i>"))
    assert "&lt;img src=x" in page and "&lt;i&gt;" in page and "&lt;b&gt;" in page


def test_the_numpyro_model_has_the_same_density():
    from numpyro.infer.util import log_density
    from scipy.stats import norm

    graph = build("mu ~ Normal(0, 10)\ny ~ Normal(mu, 2)", {"y": [1.0, 3.0]})
    found, _ = log_density(Model(compile_model(graph)).numpyro, (), {}, {"mu": 0.5})
    assert found == pytest.approx(norm.logpdf(0.5, 0, 10) + norm.logpdf([1, 3], 0.5, 2).sum())


@pytest.mark.parametrize(
    ("times", "note"),
    [
        (pd.to_datetime(["2020-03-02", "2020-01-05"]), "2 dates: 2020-01-05 to 2020-03-02"),
        (pd.to_datetime(["2020-03-02"] * 2), "1 date: 2020-03-02"),
        (pd.period_range("2020-01", periods=2, freq="M"), "2 periods: 2020-01 to 2020-02"),
        (pd.to_timedelta([1, 3], "D"), "2 durations: 1 days to 3 days"),
        (["u", "v"], "2 labels: 'u' and 'v'"),
    ],
)
def test_times_are_called_what_they_are(times, note):
    graph = build("a[t] ~ Normal(0, 1); y ~ Normal(a[t], 1)", pd.DataFrame({"t": times, "y": 0.5}))
    assert Model(compile_model(graph)).roles.notes["t"] == note


def test_the_source_begins_with_the_model_whose_lines_keep_their_numbers(model):
    assert model.source == SOURCE[1:]
    assert model.compiled.graph.variables["s"].span.line == 2
