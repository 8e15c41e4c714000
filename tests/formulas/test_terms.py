"""What the terms mean, against patsy's design matrices. Draws of the prior stand in for a fit."""

import re

import numpy as np
import patsy
import pytest

import jbayes


def coefficient(fit, column):
    """The draws that go with a column of patsy's, such as `f[T.b]:x`."""
    parts = re.findall(r"(\w+)(?:\[(?:T\.)?(\w+)\])?", column.replace("I(z ** 2)", "z2"))
    words = {word for word, _ in parts}
    (name,) = [n for n in fit.graph.variables if {*n.removeprefix("b_").split("_")} == words]
    levels = {word: level for word, level in parts if level and word != "flag"}
    return fit[name].sel(levels).values.ravel()


@pytest.mark.parametrize(
    "terms",
    [
        "1", "x + z", "f * h * e", "z * w * x", "z * w * f", "f / z", "f / h / z", "0 + f / z",
        "f * z - 1", "(f + h) / z", "(f + h + z + w)**2", "f * h * z - f:h:z", "z + z:f", "z:f",
        "z:w", "z + z:w", "0 + f + h", "0 + f:h", "0 + f:h + f:h:z", "f + f:h", "flag * z * f",
        "f * (z + I(z**2))", "x + I(z**2)", "-1 + z + 1", "h + f:z",
    ],
)  # fmt: skip
def test_coefficients_are_those_of_the_design_matrix(df, from_prior, terms):
    fit, design = from_prior(f"y ~ {terms}", df), patsy.dmatrix(terms, df, return_type="dataframe")
    expected = design.values @ [coefficient(fit, column) for column in design]
    found = np.broadcast_to(fit["mu"].values[0].T, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    "terms",
    ["f:h", "f:h:e", "h:e + f:h", "f * h + z:f:h", "flag:f", "f:h + f:z + h:z", "0 + flag * z"],
)
def test_terms_without_their_margins_span_the_same_with_nothing_redundant(df, from_prior, terms):
    fit, design = from_prior(f"y ~ {terms}", df), patsy.dmatrix(terms, df)
    mu, rank = fit["mu"].values[0].T, np.linalg.matrix_rank
    assert rank(mu) == rank(np.hstack([mu, design])) == design.shape[1]
    assert not any("cannot tell" in finding for finding in fit.diagnose())


@pytest.mark.parametrize(
    ("terms", "effects"),
    [
        ("(z | g)", {"Intercept": "1", "z": "z"}),
        ("(z || g)", {"Intercept": "1", "z": "z"}),
        ("(1 | g) + (0 + z | g)", {"Intercept": "1", "z": "z"}),
        ("(0 + z + w | g)", {"z": "z", "w": "w"}),
        ("(z * w | g)", {"Intercept": "1", "z": "z", "w": "w", "z:w": "z * w"}),
        ("(poly(z, 2) | g)", {"Intercept": "1", "z": "z", "z^2": "z**2"}),
        ("(flag | g)", {"Intercept": "1", "flag": "flag"}),
        ("(0 + h | g)", {"u": "h == 'u'", "v": "h == 'v'"}),
        ("(h * z | g)", {"Intercept": "1", "h[v]": "h=='v'", "z": "z", "z:h[v]": "z * (h=='v')"}),
    ],
)  # fmt: skip
def test_group_effects_are_labelled_by_term_at_zero(df, from_prior, terms, effects):
    fit = from_prior(f"y ~ 0 + {terms}", df)
    u = fit["u_g"]
    assert list(u[u.dims[-1]].values) == list(effects) == list(fit["sd_g"][u.dims[-1]].values)
    columns = np.column_stack([np.broadcast_to(df.eval(x), len(df)) for x in effects.values()])
    expected = (u.sel(g=df.g.values).values * columns).sum(axis=-1)
    np.testing.assert_allclose(fit["mu"], expected, rtol=1e-7, atol=1e-7)


def test_each_category_has_its_own_predictor(df, from_prior):
    fit = from_prior('C(f, ref="b") ~ z * h + (z | g) + (1 | e) + s(x)', df, "categorical")
    h, z, g = (df.h == "v").values, df.z.values, df.g.values

    def entry(name):
        return fit[name].values[0]

    u = fit["u_g"].sel(g=g).values[0][:, :, 2]
    expected = (
        entry("Intercept['c']")[:, None] + np.outer(entry("b_h['v', 'c']"), h)
        + np.outer(entry("b_z['c']"), z) + np.outer(entry("b_z_h['v', 'c']"), z * h)
        + u[..., 0] + u[..., 1] * z + entry("u_e[e, 'c']") + entry("s_x_c")
    )  # fmt: skip
    np.testing.assert_allclose(entry("eta[:, 'c']"), expected, atol=1e-7)
    assert not entry("eta[:, 'b']").any()


def test_centred_coefficients_are_shown_once_at_their_usual_values(df, from_prior):
    fit = from_prior("y ~ z * h + x_c + (z | g)", df.assign(x_c=df.x))
    names = dict.fromkeys(name.partition("[")[0] for name in fit.summary().index)
    assert [name for name in names if name not in ("mu", "y")] == [
        "Intercept", "b_z", "b_h", "b_x_c", "b_z_h", "sigma", "sd_g", "corr_g", "u_g",
    ]  # fmt: skip
    assert {*fit.plot_posterior(["b_h", "corr_g"]).data.chart} == {"b_h[v]", "corr_g[Intercept, z]"}
    assert fit.summary("Intercept_c")["mean"].item() == pytest.approx(fit["Intercept_c"].mean())


def test_a_centred_name_is_told_from_that_of_an_interaction(df, from_prior):
    fit = from_prior("y ~ x * z + x * c", df.assign(c=df.k - 2))
    assert "b_x_c_ " in fit.graph.source
    assert {"b_x", "b_x_c", "b_x_c_"} & {*fit.summary().index} == {"b_x", "b_x_c"}


def test_cutpoints_are_reported_at_zero(df, from_prior):
    fit = from_prior("g ~ z", df, "ordinal")
    usual = fit["cutpoints - b_z * z[0]"]
    np.testing.assert_allclose(fit["cutpoints_c - eta[0]"], usual, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "family", "name"),
    [
        ("y ~ offset(o)", "normal", "mu"),
        ("k ~ offset(o)", "poisson", "eta"),
        ("flag ~ offset(o)", "bernoulli", "eta"),
        ("g ~ offset(o)", "ordinal", "eta - mean(cutpoints)"),
        ("y ~ 1; sigma ~ offset(o)", "normal", "log(sigma)"),
    ],
)
def test_the_intercepts_prior_makes_up_for_an_offsets_origin(df, from_prior, formula, family, name):
    near, far = (from_prior(formula, df.assign(o=df.x + k), family)[name] for k in (0, 100))
    np.testing.assert_allclose(near, far, atol=1e-6)


def body(formula, data, family="normal"):
    return jbayes.formula(formula, data, family).partition("\n\n")[2]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("y ~ f * x", "y ~ f + x + x:f + f"),
        ("y ~ (x + f)^2", "y ~ x * f"),
        ("y ~ 0 + x", "y ~ x + -1"),
        ("y ~ x", "y ~ 0 + Intercept + x"),
        ("y ~ (1 | f / g)", "y ~ (1 | f) + (1 | f:g)"),
        ("y ~ (1 | f + g)", "y ~ (1 | f) + (1 | factor(g))"),
        ("y ~ poly(z, 2)", "y ~ z + I(z^2)"),
        ("y ~ poly(z, 2)", "y ~ poly(z, degree=2, raw=TRUE)"),
        ("y ~ C(g, ref=2)", 'y ~ relevel(as.factor(g), ref = "2")'),
        ("y ~ log(z) + standardize(x)", "y ~ np.log(z) + scale(x)"),
        ("y ~ I(x > 0 and not flag)", "y ~ {x > 0 & !flag}"),
        ("y ~ x + f; sigma ~ x", "y ~ x +  # It's long.\n  f\n\nsigma ~ x\n"),
        ("y ~ x + z", "y ~ . - w - f - h - e - g - flag - k - day - id"),
    ],
)
def test_two_spellings_write_one_model(df, one, other):
    assert body(one, df) == body(other, df)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("normal", "gaussian()"),
        ("ordinal", "cumulative('logit')"),
        ("negbinomial", "negativebinomial"),
        ("student", "t"),
    ],
)
def test_families_have_the_names_of_brms_and_bambi(df, ours, theirs):
    assert body("k ~ x", df, ours) == body("k ~ x", df, theirs)


def test_a_binomial_with_no_trials_is_a_bernoulli(df):
    assert body("h ~ x", df, "binomial") == body("h ~ x", df, "bernoulli")


def test_nested_groups_with_labels_of_their_own_need_no_table(df):
    assert "u_f_room[room] ~" in body("y ~ (1 | f / room)", df.assign(room=df.f + df.h))
