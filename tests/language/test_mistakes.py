"""Each bad model, where its caret points, and what it says."""

import io

import numpy as np
import pandas as pd
import pytest
from densities import refusal

TABLE = pd.DataFrame(
    {
        "y": [1.0, 2, 3],
        "x": [0.5, -1, 2],
        "g": ["c", "a", "b"],
        "h": ["u", "u", "v"],
        "code": [1, 2, 3],
        "gappy": [1, np.nan, 2.5],
        "who": ["a", None, "b"],
        "Score": [1.0, 2, 3],
        "day": pd.date_range("2020", periods=3),
        "rating": ["low", "high", "medium"],
    }
)
DATA = [TABLE, {"tall": np.ones((3, 1)), "other": pd.Series([1.0, 2, 3], [2, 1, 0]), "two": [1, 2]}]
SCOPE = {"np": np, "f": lambda b: 1 if b > 0 else 0, "ys": [1, 2], "thing": object()}
SCOPE |= {"pi": 0.3, "times": [3, 1, 2]}

MISTAKES = [
    ("y ~ Normal(m, sigm); sigma ~ HalfFlat()", "sigm", "Did you mean `sigma`?"),
    ("y ~ Nromal(m, 1)", "Nromal", "Did you mean `Normal`?"),
    ("y ~ Normal(sigmoid(m), 1)", "sigmoid", "Write `invlogit`"),
    ("y ~ Normal(m, sgma=1)", "sgma=1", "Did you mean `sigma`?"),
    ("y ~ Normal(m, 1, tau=2)", "tau=2", "`sigma` twice"),
    ("y ~ Normal(m)", "Normal(m)", "needs `sigma`"),
    ("y ~ Weibull(m, 2)", "m", "so name them"),
    ("y ~ m + x", "m + x", "A distribution must stand here"),
    ("t = Normal(0, 1)", "Normal", "not a value"),
    ("y ~ Normal(m, -1)", "Normal(m, -1)", "`sigma` must be positive"),
    ("y ~ Normal(m, x)", "Normal(m, x)", "in row 1"),
    ("y ~ Normal(sum(m * x, 0), 1)", "sum(m * x, 0)", "`sum(x, *, axis)`"),
    ("target += logsumexp([m * x, y])", "logsumexp([m * x, y])", "`axis=0` for each row"),
    ("m ~ Normal(0, 2)", "m", "defined twice"),
    ("a = b + m; b = a", "b", "depends on itself"),
    ("x = standardize(x); y ~ Normal(m * x, 1)", "x", "a new name"),
    ("t = 2 * m; t ~ Normal(0, 1)", "t", "computed from parameters"),
    ("draw ~ Normal(m, 1)", "draw", "Rename it"),
    # Roles
    ("q ~ Normal(m, 1)", "q", "observes nothing"),
    ("ys ~ Normal(m, 1)", "ys", "only when it is passed as data"),
    ("score ~ Normal(m, 1); y ~ Normal(m, 1)", "score", "column `Score`"),
    ("x ~ Normal(0, 10); y ~ Normal(m * x, 1)", "x", "meant as a prior"),
    ("q ~ Flat(); y ~ Normal(m, 1)", "q", "improper"),
    # Shapes and axes
    ("tall ~ Normal(m * x, 1)", "Normal(m * x, 1)", "(n, 1)"),
    ("y ~ Normal(m * tall, 1)", "Normal(m * tall, 1)", "(n, 1)"),
    ("y ~ Normal(m * two, 1)", "Normal(m * two, 1)", "3 rows meets one of 2 rows"),
    ("y ~ Normal(m * x + other, 1)", "m * x + other", "different indexes"),
    ("t[g] ~ Normal(m, 1); y ~ Normal(t, x^2)", "Normal(t, x^2)", "write `t[g]`"),
    ("t[g] ~ Normal(m, 1); y ~ Normal(2 * t, 1)", "Normal(2 * t, 1)", "write `t[g]`"),
    ("t[g] ~ Normal(m, 1); y ~ Normal(t + x, 1)", "t + x", "write `t[g]`"),
    ("t[g] ~ Flat(); u[code] ~ Flat(); target += t + u", "t + u", "its own column"),
    ("t[g] ~ Normal([1, 2, 3], 1)", "Normal([1, 2, 3], 1)", "a list of the labels"),
    ("t[h] ~ Normal(m * x, 1)", "m * x", "varies within h 'u'"),
    ("b[3] ~ Flat(); y ~ Normal(b[code], 1)", "code", "look 1-based. Declare `b[code]`"),
    ("b[3] ~ Flat(); y ~ Normal(b[g], 1)", "g", "Declare `b[g]`"),
    ("b[3] ~ Flat(); y ~ Normal(b[3], 1)", "3", "positions 0 to 2"),
    ("b[3] ~ Flat(); y ~ Normal(b[code - 2], 1)", "code - 2", "can be -1"),
    ("b[3] ~ Flat(); y ~ Normal(b[1:7], 1)", "1:7", "runs past"),
    ("b[3] ~ Flat(); y ~ Normal(b[m], 1)", "m", "cannot be checked"),
    ("b[3] ~ Flat(); k ~ Binomial(3, 0.5); y ~ Normal(b[k], 1)", "k", "can be 3"),
    ("b[g] ~ Flat(); y ~ Normal(b[0], 1)", "0", "never by position"),
    ("b[g] ~ Flat(); y ~ Normal(b['A'], 1)", "'A'", "Did you mean `a`?"),
    ("y ~ Normal(m[g], 1)", "m[g]", "Declare its axes"),
    ("y ~ Normal(m * (h == 'w'), 1)", "h == 'w'", "no label 'w'"),
    ("b[2.5] ~ Flat()", "2.5", "whole number"),
    ("p ~ Dirichlet(1)", "Dirichlet(1)", "how many entries"),
    # Order
    ("c[2] ~ Ordered(Normal(0, 1)); rating ~ OrderedLogistic(m, c)", "rating", "ordered=True"),
    ("w[g] ~ GaussianRandomWalk(sigma=1)", "w", "ordered=True"),
    ("w[g] ~ Flat(); target += cumsum(w)", "cumsum(w)", "ordered=True"),
    ("w[g] ~ Flat(); target += w[1:] - w[:-1]", "1:", "ordered=True"),
    ("w[g] ~ Ordered(Normal(0, 1))", "w", "ordered=True"),
    # Values
    ("x ~ Poisson(exp(m))", "x", "is 0.5 and -1.0 in rows 0 and 1"),
    ("code ~ Binomial(2, invlogit(m))", "code", "is 3 in row 2"),
    ("z = y - 1; z ~ Beta(exp(m), 1)", "z", "strictly between"),
    ("p[4] ~ Dirichlet(1); g ~ Categorical(p)", "g", "has 3 labels"),
    ("p[4] ~ Dirichlet(1); k = code + 1; k ~ Categorical(p)", "k", "look 1-based"),
    ("y ~ Normal(m * gappy, 1)", "gappy", "1 missing value in row 1"),
    ("y ~ Normal(m * (gappy > 1), 1)", "gappy > 1", "`gappy ~ Normal("),
    ("a[who] ~ Flat(); y ~ Normal(a[who], 1)", "who", "`who ~ Categorical("),
    ("y ~ Normal(m * log(x), 1)", "log(x)", "not a number in row 1"),
    ("y ~ Normal(m * (log(x) > 0), 1)", "log(x) > 0", "not a number in row 1"),
    ("z = log(x); z ~ Normal(m, 1)", "z", "not a number in row 1"),
    ("y ~ Normal(m * g, 1)", "g", "holds labels"),
    ("y ~ Normal(m * day, 1)", "day", ".dt.days"),
    ("y ~ Normal(m * thing, 1)", "thing", "not a number, a list"),
    ("y ~ Normal(f(m), 1)", "f(m)", "jax.numpy"),
    ("y ~ Normal(np.exp(m), 1)", "np.exp(m)", "built-in `exp`"),
    ("y ~ Normal(m * (code == '1'), 1)", "code == '1'", "`code` holds numbers"),
    ("y ~ Normal(m * pi, 1)", "pi", "the notebook's own"),
    ("y ~ Normal(std(m), 1)", "std(m)", "no standard deviation"),
    ("y ~ Censored(Normal(m, 1), upper=x > 0)", "x > 0", "right="),
    ("w[times] ~ GaussianRandomWalk(sigma=1)", "w", "lists 3, 1 and 2"),
    ("xbar[h] = mean(x)", "mean(x)", "groupby"),
    ("y ~ Normal(m * other[code - 1], 1)", "code - 1", "could be a label"),
    ("two[3] ~ Normal(m, 1)", "two", "a name that no column has"),
    ("x ~ HalfNormal(1); y ~ Normal(m, x)", "x", "meant as a prior"),
    ("u[g] ~ MvNormal([m, m], cov=eye(2))", "MvNormal([m, m], cov=eye(2))", "`u[group, 2]`"),
    ("tall ~ MvNormal(0, cov=m)", "m", "`diag(...)`"),
    # Habits from other languages
    ("y[1:] ~ Normal(m * y[:-1], 1)", "1:", "`later = y[1:]`"),
    ("b[0] ~ Normal(0, 1)", "0", "cannot pick a part"),
    ("y[i] ~ Normal(m, 1)", "i", "drop each `[i]`"),
    ("logit(p) = m * x", "logit(p)", "`p = invlogit(...)`"),
    ("mu <- m * x", "mu", "in place of `<-`"),
    ("[x, y] ~ MvNormal(m, cov=eye(2))", "[x, y]", "stack("),
    ("y ~ Normal(m, 1) T[0, ]", "T", "Truncated("),
    ("y ~ pm.Normal(m, 1)", "pm.Normal", "Write `Normal`"),
    ("b ~ Normal(0, 1, shape=3)", "shape=3", "on the left"),
    ("y ~ Gamma(mu=m, sigma=1)", "mu=m", "shape / mu"),
    ("b[tall.shape[1]] ~ Flat()", "tall.shape", "`len(X.T)`"),
    ("y ~ Normal(m + 2x, 1)", "x", "a product needs its `*`"),
    ("y ~ Normal(m(x - 1), 1)", "m", "`m * (...)`"),
    ("y ~ Normal(e^m, 1)", "e", "`exp(...)`"),
    ("y ~ Normal(m * (g in ['a']), 1)", "in", " or g =="),
    # Limits
    ("b[100000, 100000] ~ Flat()", "b", "The limits are"),
    ("target += m * arange(1e12)", "arange(1e12)", "The limits are"),
    ("target += m * eye(100000)", "eye(100000)", "The limits are"),
    ("b[3000000] ~ Flat(); target += b", "b", "unknowns; the limit"),
]


@pytest.mark.parametrize(("lines", "at", "words"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_mistake(lines, at, words):
    error = refusal(f"m ~ Normal(0, 1)\n{lines}", DATA, SCOPE)
    assert words in f"{error.cause} {error.remedy}"
    assert error.remedy
    assert (error.span.line, error.span.text[error.span.start : error.span.end]) == (2, at)


def test_a_bare_column_in_two_tables():
    error = refusal("m ~ Flat()\ny ~ Normal(m, 1)", {"first": TABLE, "second": TABLE.copy()})
    assert "`first.y` or `second.y`" in error.remedy


@pytest.mark.parametrize(
    ("text", "sep", "words"),
    [
        ("x;y\n1,5;2\n2,5;3\n", ";", "'1,5' and '2,5': probably decimal commas"),
        ('x,y\n"1,200",2\n"3,400",3\n', ",", "thousands separators"),
        ("x,y\n12%,2\n7%,3\n", ",", "'12%' and '7%': probably percent signs"),
        ("x,y\n1.5,2\n.,3\n", ",", "na_values=['.']"),
        ("x,y\n1.5,2\n2,n.d.\n", ",", "na_values=['n.d.']"),
        ("x,y\n<0.1,2\n2,3\n", ",", "detection limits"),
        ("x,y\n$3,2\n$4,3\n", ",", "currency signs"),
        ("x;y\n1;2\n3;4\n", ",", "sep=';'"),
        ("Survey of 2020,\nx,y\n1,2\n", ",", "a title was probably read as the header"),
        ("x,y\n1,2\n,\n3,4\n,\n", ",", 'dropna(how="all")'),
        ("x ,y\n1,2\n3,4\n", ",", "Did you mean `x `?"),
    ],
)
def test_a_spreadsheets_export(text, sep, words):
    table = pd.read_csv(io.StringIO(text), sep=sep)
    assert words in str(refusal("b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)", table))
