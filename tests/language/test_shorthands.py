"""A row in the table is all that a shorthand needs."""

import pytest
from densities import log_density, refusal

from jbayes.language import build
from jbayes.language.shorthands import SHORTHANDS, Shorthand
from jbayes.language.templates import Template
from jbayes.library.distributions import Param

DATA = {"g": list("aab"), "y": [0.3, 1.2, -0.4], "x": [1.0, 2, 6]}
LINES = Template("""
    NAME_z[AXES] ~ Normal(0, sigma=1)
    NAME[AXES] = mean(x) + max(x) + sigma * NAME_z
""")
SOURCE = "a[g] ~ Shifted(x, 2 + 1)\ny ~ Normal(a[g], 1)"


@pytest.fixture(autouse=True)
def shifted(monkeypatch):
    row = Shorthand("Shifted", (Param("x"), Param("sigma")), "A shifted normal", LINES.filled)
    monkeypatch.setitem(SHORTHANDS, row.name, row)


def test_it_means_its_lines():
    written = "a_z[g] ~ Normal(0, 1); a[g] = 3 + 6 + 3 * a_z; y ~ Normal(a[g], 1)"
    values = {"a_z": [0.5, -1]}
    assert log_density(SOURCE, DATA, values) == pytest.approx(log_density(written, DATA, values))


def test_its_variables_are_shown_as_they_were_written():
    graph = build(SOURCE, DATA)
    assert (graph.variables["a"].role, graph.variables["a"].definition) == (
        "parameter",
        "Shifted(x, 2 + 1)",
    )
    assert graph.variables["a_z"].definition == "Normal(mu=0, sigma=1)"
    assert not graph.prior_constants


@pytest.mark.parametrize(
    ("call", "at"), [("Shifted(x, nothing)", "nothing"), ("Shifted(x, [1, 2, 3])", None)]
)
def test_an_error_points_at_the_argument_or_else_at_the_call(call, at):
    span = refusal(f"a[g] ~ {call}\ny ~ Normal(a[g], 1)", DATA).span
    assert (span.line, span.text[span.start : span.end]) == (1, at or call)
