"""A formula that cannot be read gets a caret, the cause and the remedy."""

import numpy as np
import pandas as pd
import pytest

import jbayes


def check(data, marked, cause, remedy, family="normal"):
    """The caret is under what `marked` has between « and »."""
    with pytest.raises(jbayes.ModelError) as caught:
        jbayes.formula(marked.replace("«", "").replace("»", ""), data, family)
    error, span = caught.value, caught.value.span
    assert cause in error.cause and remedy in error.remedy, error
    shown = f"{span.text[: span.start]}«{span.text[span.start : span.end]}»{span.text[span.end :]}"
    assert shown == marked.split("\n")[span.line - 1]


@pytest.mark.parametrize(
    ("marked", "cause", "remedy"),
    [
        ("y «~»", "Nothing follows", "write `1`"),
        ("«~» x", "no outcome", "y ~ x"),
        ("y «=» x", "no `~`", "joined by `~`"),
        ("y ~ x «~» z", "second `~`", "a line of its own"),
        ("«bf(y ~ x, sigma ~ z)»", "inside a call", "bare"),
        ("y ~ x «+»", "missing after", "remove the sign"),
        ("y ~ x «z»", "operator is missing", "backticks"),
        ("y ~ x + «(»1 | g", "never closed", "Add a `)`"),
        ("y ~ x«)»", "closes nothing", "Remove"),
        ("y ~ x +\n «log(z»", "not closed", "Close it"),
        ("y ~ x «|» g", "own brackets", "(1 | g)"),
        ("y ~ x«,» data=df", "no meaning", "outside the formula"),
        ("y ~ x«^»2", "interactions of a sum", "I(x^2)"),
        ("y ~ «2» * x", "not a column", "I(...)"),
        ("y ~ «X»", "no column `X`", "Did you mean `x`?"),
        ("y ~ x - «other»", "no column `other`", "The data has"),
        ("y ~ «lg(z)»", "not a function", "`log`"),
        ("y ~ «__import__('os')»", "not a function", "Define it"),
        ("y ~ «Normal(x, 1)»", "no `Normal(...)`", "%%model"),
        ("y ~ «ns(x, 3)»", "no `ns(...)`", "s(x)"),
        ("y ~ «s(x, bs='cr')»", "no argument `bs=`", "k=10"),
        ("y ~ «s(x)»:f", "only be added", "s(x, by=g)"),
        ("y ~ x + «s(x)»", "counts twice", "Leave out"),
        ("y ~ «s(x, by=z)»", "takes labels", "C(z)"),
        ("y ~ «poly(flag, 2)»", "from 1 to 1", "s(flag)"),
        ("y ~ «C(f, ref='d')»", "No row has 'd'", "'a', 'b' and 'c'"),
        ("y ~ f + x:«C(f, ref='b')»", "another reference", "same way"),
        ("y ~ «log(k)»", "infinite", "log of 0"),
        ("y ~ «I(0 * x)»", "0 in every row", "Leave it out"),
        ("y ~ «I(x * 1e120)»", "too large", "unit"),
        ("y ~ «day»", "dates", "C(day)"),
        ("y ~ «y»", "predict itself", "Leave"),
        ("y ~ «id»", "one row", "Leave"),
        ("y ~ (1 «|» id)", "one row", "Leave"),
        ("y ~ C(x):C(z):C(w):«id»", "65,610,000 cells", "(1 | cell)"),
        ("y ~ (1 | g) + (x «|» g)", "twice", "(0 + x | g)"),
        ("y ~ (0 «|» g)", "Nothing varies", "(1 | g)"),
        ("y ~ (1 | f «|» g)", "Only an intercept and slopes", "one `|`"),
        ("y «-» x ~ z", "one outcome", "I(after - before)"),
        ("«Surv(z, flag)» ~ x", "no `Surv(...)`", "cens("),
        ("«f» ~ x", "holds labels", "categorical"),
        ("y | «trials(k)» ~ x", "takes no `trials`", "binomial"),
        ("y | «rate(k)» ~ x", "cannot follow", "weights(w)"),
        ("y | «cens(g)» ~ x", "holds 1, 2", "cens(g == ...)"),
        ("y ~ x\n«nu» ~ z", "has `sigma`", "--edit"),
        ("y ~ x\nsigma ~ x\n«sigma» ~ z", "two lines", "Join"),
    ],
)
def test_a_mistake_in_the_formula(df, marked, cause, remedy):
    check(df, marked, cause, remedy)


@pytest.mark.parametrize(
    ("marked", "cause", "remedy", "family"),
    [
        ("«k» ~ x", "number of trials", "trials(n)", "binomial"),
        ("«f» ~ x", "yes or no", 'I(f == "c")', "bernoulli"),
        ("«I(flag + 1)» ~ x", "holds 1 and 2", "== 2", "bernoulli"),
        ("«f» ~ x", "Order matters", "ordered=True", "ordinal"),
        ("«y» ~ x", "fractions", "another family", "categorical"),
        ("«g» ~ 0 + x", "cutpoints", "Leave out", "ordinal"),
        ("f ~ «offset(x)»", "all the categories alike", "ordinary term", "categorical"),
    ],
)
def test_a_formula_that_does_not_suit_its_family(df, marked, cause, remedy, family):
    check(df, marked, cause, remedy, family)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"{k},5" for k in range(30)], "decimal commas"),
        (["0", "1", "2", "."], "text among its numbers"),
        ([0, 1, 2, "?"], "text among its numbers"),
    ],
)
def test_numbers_that_were_left_as_text_are_no_factor(df, values, cause):
    check(df.assign(v=np.resize(np.array(values, object), len(df))), "y ~ «v»", cause, "C(v)")


def test_unused_labels_of_a_yes_or_no_are_named(df):
    data = df.assign(h=pd.Categorical(df.h, list("uvw")))
    check(data, "«h» ~ x", "no row has", "remove_unused_categories", "bernoulli")


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("y ~ x", "gausian", "Did you mean `gaussian`"),
        ("flag ~ x", "bernoulli(link='probit')", "invprobit"),
        ("z ~ x", "cox", "`weibull` has proportional hazards"),
        ("z ~ x + frailty(g)", "weibull", r"write `\(1 \| g\)`"),
        ("# Nothing", "normal", "empty"),
        (None, "normal", "formula's text"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "normal", "brackets deep"),
        ("y ~ " + " * ".join(f"I(x + {k})" for k in range(30)), "normal", "over 2,000 terms"),
    ],
    ids=range(8),
)
def test_other_refusals(df, formula, family, words):
    with pytest.raises(jbayes.ModelError, match=words):
        jbayes.formula(formula, df, family)
