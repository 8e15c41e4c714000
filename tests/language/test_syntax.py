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
    ("source", "line", "at", "words"),
    [
        ("a ~ Normal(0, 1)\nb ~ Normal(0, 1\nc ~ Normal(0, 1)", 2, "(", "never closed"),
        ("a ~ Normal(0, 1))", 1, ")", "closes nothing"),
        ("m = a +\n b", 1, "+", "only inside brackets"),
        ("m = 2 x", 1, "x", "needs its `*`"),
        ("m <- a + b", 1, "m", "not a statement"),
        ("m = a & b", 1, "&", "Write `and`"),
        ("y ~ x + (1 | g)", 1, "|", "a[group] ~"),
        ("log(y) ~ Normal(0, 1)", 1, "log(y)", "log_y = log(y)"),
        ("for i in range(3):", 1, "for", "Axes replace loops"),
        ("m += 1", 1, "m", "Only `target`"),
        ("σ ~", 1, "~", "Nothing follows"),
        ("σ = f(σ=1, 2)", 1, ")", "must come first"),
        ("m = `a b", 1, "`", "second backtick"),
    ],
)
def test_errors_point_at_the_place(source, line, at, words):
    with pytest.raises(ModelError) as caught:
        parse(source)
    span = caught.value.span
    assert (span.line, span.text[span.start : span.end]) == (line, at)
    assert words in str(caught.value)


def test_an_error_shows_the_line_a_caret_and_the_remedy():
    with pytest.raises(ModelError) as caught:
        parse("a ~ Normal(0, 1)\nm = a & b")
    assert str(caught.value).splitlines() == [
        "`&` has no meaning here.",
        "  line 2:  m = a & b",
        "                 ^",
        "Write `and`.",
    ]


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
