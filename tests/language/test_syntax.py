import pytest

from jbayes import limits
from jbayes.errors import ModelError
from jbayes.language.syntax import parse


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a ~ Normal(0, 1)", [("~", "a", 0)]),
        ("  a[g, 2] ~ Normal(0, 1)  # note ~ = (", [("~", "a", 2)]),
        ("m = (a +\n  b)  # two lines\ntarget += m", [("=", "m", 0), ("+=", "target", 0)]),
        ("lambda ~ Exponential(1); class = 2 * lambda", [("~", "lambda", 0), ("=", "class", 0)]),
        ("µ ~ Normal(0, σ)\r\n`log.radon` ~ Normal(µ, 1)", [("~", "µ", 0), ("~", "log.radon", 0)]),
        ("census.age ~ Normal(0, sd=1)", [("~", "census.age", 0)]),
        ('f = sex == "#~;"', [("=", "f", 0)]),
        ("y\u00a0∼ Normal(−1, 2)", [("~", "y", 0)]),
    ],
)
def test_statements(source, expected):
    assert [(s.kind, s.name, len(s.axes)) for s in parse(source)] == expected


@pytest.mark.parametrize(
    "source",
    [
        "#" * (limits.SOURCE_CHARACTERS + 1),
        "m = " + "(" * 500 + "1" + ")" * 500,
        "m = " + "-" * 50_000 + "1",
        "m = " + "2^" * 5000 + "1",
    ],
    ids=["size", "brackets", "signs", "powers"],
)
def test_limits(source):
    with pytest.raises(ModelError, match=r"limit|nested"):
        parse(source)
