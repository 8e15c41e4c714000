"""`logpdf` and `logcdf` read labels and codes as a `~` line does."""

import numpy as np
import pandas as pd
import pytest
from densities import log_density
from scipy import special

from jbayes import ModelError
from jbayes.graph.evaluate import Evaluator
from jbayes.language import build
from jbayes.language.checking import source_of

ORDINAL = "c[2] ~ Ordered(Normal(0, 5))", "OrderedLogistic(0, c)", {"c": [-1, 0.5]}
SHARES = "p[3] ~ Dirichlet(1)", "Categorical(p)", {"p": [0.2, 0.3, 0.5]}
BY_LABEL = "p[k] ~ Dirichlet(1)", "Categorical(p)", {"p": [0.2, 0.3, 0.5]}
YES_OR_NO = "p ~ Beta(1, 1)", "Bernoulli(p)", {"p": 0.2}
GRADES = pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"], ordered=True)
CUMULATIVE = np.append(special.expit([-1, 0.5]), 1)
CHANCES = np.diff(CUMULATIVE, prepend=0)


@pytest.mark.parametrize(
    ("model", "k"),
    [
        *((ORDINAL, k) for k in ([1, 3, 2, 1], [0, 2, 1, 0], [-1, 1, 0, -1], GRADES)),
        (ORDINAL, pd.Categorical([1, 1, 2, 2], [1, 2, 3], ordered=True)),
        *((SHARES, k) for k in ([10, 30, 20, 10], list("bcab"))),
        *((BY_LABEL, k) for k in ([1, 3, 2, 1], list("bcab"))),
        *((YES_OR_NO, k) for k in (["yes", "no", "no"], ["yes", "yes"], ["F", "M", "M"])),
    ],
)
def test_a_term_has_the_density_of_the_line(model, k):
    prior, dist, values = model
    line, term = (
        log_density(f"{prior}; {text}", {"k": k}, values)
        for text in (f"k ~ {dist}", f"target += logpdf({dist}, k)")
    )
    assert np.isfinite(line) and term == pytest.approx(line)


def evaluated(graph, text):
    values = {"c": np.array([-1, 0.5]), "k": np.array([0.0, 2, 1, 2])}
    return np.exp(Evaluator(0, lambda random: values[random.name])(graph.expression(text)))


@pytest.mark.parametrize(
    ("k", "x", "positions"),
    [
        ([1, 3, 2, 3], "k", [0, 2, 1, 2]),
        ([1, 3, 2, None], "k", [0, 2, 1, 2]),
        ([1, 3, 2, 3], "k[2]", 1),
        ([1, 3, 2, 3], "2", 1),
        ([1, 3, 2, 3], "[1, 2]", [0, 1]),
        ([0, 2, 1, 2], "2", 2),
        (GRADES, '"mid"', 1),
    ],
)
def test_an_expression_reads_codes_as_the_line_does(k, x, positions):
    prior, dist, _ = ORDINAL
    graph = build(f"q = logpdf({dist}, {x}); {prior}; k ~ {dist}", {"k": k})
    for text in ("q", f"logpdf({dist}, {x})"):
        np.testing.assert_allclose(evaluated(graph, text), CHANCES[positions])
    np.testing.assert_allclose(evaluated(graph, f"logcdf({dist}, {x})"), CUMULATIVE[positions])


@pytest.mark.parametrize("text", ["logpdf({}, 0)", "logcdf({}, k - 1)"])
def test_a_code_that_the_line_does_not_have_is_refused(text):
    graph = build(f"{ORDINAL[0]}; k ~ {ORDINAL[1]}", {"k": [1, 2, 3]})
    with pytest.raises(ModelError, match="`k` has no label 0"):
        graph.expression(text.format(ORDINAL[1]))


def test_other_data_keeps_the_fitted_codes():
    source = f"{ORDINAL[0]}; q = logpdf({ORDINAL[1]}, k); target += q"
    fitted = build(source, {"k": [1, 2, 3]})
    other = build(source, {"k": [1, 2]}, fitted=source_of(fitted).builder.learned)
    np.testing.assert_allclose(evaluated(other, "q"), CHANCES[:2])


def test_text_without_an_order_is_refused_as_the_line_refuses_it():
    with pytest.raises(ModelError, match="ordered=True"):
        build(f"{ORDINAL[0]}; target += logpdf({ORDINAL[1]}, k)", {"k": list("abc")})
