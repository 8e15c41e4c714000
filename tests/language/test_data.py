"""Data as people have it: types, gaps, labels as outcomes, and the notebook's values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from densities import log_density
from scipy import stats

from jbayes.language import build

MODEL = "b ~ Flat()\ny ~ Bernoulli(logit_p=b * x)"
X = [0.5, 1.0, 2.0]


@pytest.mark.parametrize(
    "data",
    [
        {"x": X, "y": [1, None, 0]},
        {"x": np.array(X, "float32"), "y": np.ma.array([1, 7, 0], mask=[0, 1, 0])},
        {"x": tuple(X), "y": [True, pd.NA, False]},
        *(
            pd.DataFrame({"x": X, "y": pd.array(values, dtype)})
            for values, dtype in [
                ([1, None, 0], "Int64"),
                ([1, None, 0], "Float64"),
                ([1, None, 0], "int64[pyarrow]"),
                ([1, None, 0], "category"),
                ([True, None, False], "boolean"),
                (["yes", None, "no"], "string"),
                (["Yes", None, "No"], "category"),
                (["Success", np.nan, "failure"], object),
            ]
        ),
        pl.DataFrame({"x": X, "y": [1, None, 0]}),
        pl.DataFrame({"x": X, "y": [True, None, False]}),
        pl.DataFrame({"x": X, "y": pl.Series(["b", None, "a"], dtype=pl.Enum(["a", "b"]))}),
        xr.Dataset({"y": ("x", [1, np.nan, 0])}, coords={"x": X}),
        [pd.DataFrame({"x": X}), {"y": np.array([1, np.nan, 0])}],
        {"table": pd.DataFrame({"y": [1, None, 0]}, pd.Index(X, name="x"))},
    ],
)
def test_every_container_and_type_gives_the_same_density(data):
    expected = np.log(1 / (1 + np.exp(-0.5))) + np.log(1 / (1 + np.exp(2)))
    assert log_density(MODEL, data, {"b": 1}) == pytest.approx(expected)


def test_only_yes_is_still_1():
    variable = build(MODEL, {"x": X, "y": ["yes"] * 3}).variables["y"]
    assert (list(variable.labels), list(variable.data)) == (["no", "yes"], [1, 1, 1])


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, 2, 2],
        [1, 2, 3, 3],
        [10, 20, 30, 30],
        ["a", "b", "c", "c"],
        pd.Categorical(["z", "y", "x", "x"], ["z", "y", "x"]),
    ],
)
def test_categories_by_position_code_or_label(y):
    found = log_density("p[3] ~ Dirichlet(1)\ny ~ Categorical(p)", {"y": y}, {"p": [0.2, 0.3, 0.5]})
    assert found == pytest.approx(np.log(2 * 0.2 * 0.3 * 0.5**2))


@pytest.mark.parametrize(
    ("line", "y", "expected"),
    [
        ("Poisson(b)", [2.0, 40_000], stats.poisson(3).logpmf([2, 40_000]).sum()),
        ("Exponential(b)", [0, 1], stats.expon(scale=1 / 3).logpdf([0, 1]).sum()),
        ("Uniform(0, b)", [1, 4], -np.inf),
        ("Bernoulli(b)", [1, 1], -np.inf),
        ("Censored(Poisson(b), upper=5)", [5, 5], 2 * stats.poisson(3).logsf(4)),
    ],
)
def test_edges_of_a_support(line, y, expected):
    assert log_density(f"b ~ Flat()\ny ~ {line}", {"y": y}, {"b": 3}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("age > 65", [0, np.nan, 1, 1]),
        ("standardize(age)", [-1, np.nan, 0, 1]),
        ("age - min(age)", [0, np.nan, 10, 20]),
        ("not (age > 65 and age < 75)", [1, np.nan, 0, 1]),
        ("0 if isnan(age) else age", [60, 0, 70, 80]),
        ("diff(concat([0, age]))", [60, np.nan, np.nan, 10]),
        ("twice(age)", [120, np.nan, 140, 160]),
    ],
)
def test_a_gap_stays_one_gap(expression, expected):
    scope = {"twice": lambda x: 2 * np.nan_to_num(x)}
    graph = build(
        f"r = {expression}\nm ~ Flat()\nr ~ Normal(m, 1)", {"age": [60, None, 70, 80]}, scope
    )
    np.testing.assert_allclose(graph.variables["r"].data, expected)


def test_a_statistic_of_an_imputed_column_is_of_the_values_present():
    source = "x ~ Normal(mean(x), std(x))\nb ~ Flat()\ny ~ Normal(b * center(x), 1)"
    found = log_density(source, {"x": [1, 3, None], "y": [0, 0, 0]}, {"b": 1, "x": [1, 3, 8]})
    expected = (
        stats.norm(2, 2**0.5).logpdf([1, 3, 8]).sum() + stats.norm([-1, 1, 6]).logpdf(0).sum()
    )
    assert found == pytest.approx(expected)


def test_a_branch_of_a_distribution_needs_only_its_own_rows():
    source = "b ~ Flat()\ny ~ Normal(0, 2) if isnan(x) else Normal(b * x, 1)"
    found = log_density(source, {"x": [None, 2], "y": [1, 1]}, {"b": 1})
    assert found == pytest.approx(stats.norm([0, 2], [2, 1]).logpdf(1).sum())


def test_a_row_with_one_entry_missing_keeps_its_others():
    cov = np.array([[1, 0.5], [0.5, 2]])
    data = {"Y": [[0.1, 0.4], [None, 1.5], [None, None]]}
    found = log_density("m[2] ~ Flat()\nY ~ MvNormal(m, cov=S)", data, {"m": [0, 1]}, {"S": cov})
    expected = stats.multivariate_normal([0, 1], cov).logpdf([0.1, 0.4])
    assert found == pytest.approx(expected + stats.norm(1, 2**0.5).logpdf(1.5))


def test_only_data_is_observed_and_a_column_hides_no_function():
    source = "sigma ~ HalfNormal(scale)\ny ~ Normal(mean(mean), sigma)"
    graph = build(source, {"y": [1, 2], "mean": [3, 4]}, {"sigma": 0.1, "scale": 2, "mean": 9})
    assert graph.variables["sigma"].role == "parameter"
    assert list(graph.notebook) == ["scale"]


def test_data_is_copied():
    y = np.array([1.0, 2.0])
    graph = build("m ~ Flat()\ny ~ Normal(m, 1)", {"y": y})
    y[0] = 9
    assert list(graph.variables["y"].data) == [1, 2]


@pytest.mark.parametrize("wrap", ["{}", "jax.jit({})", "functools.partial({})"])
def test_a_notebook_function_keeps_the_globals_that_it_had(wrap):
    scope = {"jnp": jnp, "jax": jax, "k": np.array([2.0])}
    code = (
        "import functools\ndef inner(b): return k[0] * b\ndef f(b, x): return jnp.sin(inner(b)) * x"
    )
    exec(f"{code}\ncurve = {wrap.format('f')}", scope)
    source, data = "b ~ Flat()\ny ~ Normal(curve(b, x), 1)", {"x": X, "y": X}
    old = build(source, data, scope)
    scope["k"][0] = 3.0
    assert build(source, data, scope).fingerprint != old.fingerprint
    for k, names in ((2, old.notebook), (3, scope)):
        expected = stats.norm(np.sin(k * 0.3) * np.array(X)).logpdf(X).sum()
        assert log_density(source, data, {"b": 0.3}, names) == pytest.approx(expected, rel=1e-12)


def test_a_function_of_data_alone_need_not_be_traceable():
    scope = {"basis": lambda x, degree: np.vander(x, degree + 1) if x.max() > 0 else None}
    source = "b[2] ~ Flat()\ny ~ Normal(basis(x, degree=1) @ b, 1)"
    found = log_density(source, {"x": X, "y": X}, {"b": [1, 1]}, scope)
    assert found == pytest.approx(3 * stats.norm.logpdf(1))


def test_a_numpyro_class_stands_after_the_tilde():
    import numpyro.distributions as dist

    source = "k ~ dist.Gamma(2, 1)\ny ~ Kumaraswamy(k, x)"
    scope, y = {"dist": dist, "Kumaraswamy": dist.Kumaraswamy}, np.array([0.2, np.nan, 0.7])
    b = np.array(X)
    expected = np.nansum(np.log(1.5 * b * y**0.5 * (1 - y**1.5) ** (b - 1)))
    found = log_density(source, {"x": X, "y": y}, {"k": 1.5}, scope)
    assert found == pytest.approx(expected + stats.gamma(2).logpdf(1.5))


@pytest.mark.parametrize(
    ("source", "data", "words"),
    [
        ("m ~ Normal(0, 0.001)\ny ~ Normal(m, 1)", {}, "tau=0.001"),
        ("m[2] ~ Normal(0, 1)\nz ~ Categorical([0.5, 0.5])\ny ~ Normal(m[z], 1)", {}, "z[len(y)]"),
        ("a[g] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)", {"g": ["a", "A ", "b", "b"]}, "'A '"),
        ("b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)", {"x": [1, -999, 0, 3]}, "-999"),
        ("a[g] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)", {"g": ["a", "nan", "b", "b"]}, "'nan' in `g`"),
        ("a[g] ~ Flat()\ny ~ Normal(a[g], 1)", {"g": ["é", "e\u0301", "b", "b"]}, "normalize"),
        ("a[t] ~ GaussianRandomWalk(sigma=1)\ny ~ Normal(a[t], 1)", {"t": [1, 2, 2, 9]}, "2 to 9"),
        ("b ~ Normal(0, 1)\ny ~ Normal(b, 1)", {"Y ": [1, 2, 3, 4]}, "'Y '"),
    ],
)
def test_likely_slips_are_remarked_on(source, data, words):
    (remark,) = build(source, {"y": [1, 2, 3, 4], **data}).remarks
    assert words in remark


def test_a_notebook_class_keeps_the_globals_that_it_had():
    import numpyro.distributions as dist

    scope = {"dist": dist, "k": 1.0}
    code = """
class Bowl(dist.Distribution):
    support = dist.constraints.real
    def __init__(self, m):
        self.m = m
        super().__init__(m.shape)
    def log_prob(self, x):
        return -self.depth * (x - self.m) ** 2
    depth = property(lambda self: k)
"""
    exec(code, scope)
    source, data = "m ~ Flat()\ny ~ Bowl(m)", {"y": [1.0, 2.0]}
    old = build(source, data, scope)
    assert build(source, data, old.notebook).fingerprint == old.fingerprint
    scope["k"] = 2.0
    assert build(source, data, scope).fingerprint != old.fingerprint
    assert [log_density(source, data, {"m": 0}, names) for names in (old.notebook, scope)] == [
        -5,
        -10,
    ]


def test_a_float32_column_equals_the_number_that_it_was_made_from():
    data = {"dose": np.array([0.1, 0.2, 2**24], "float32"), "y": X}
    graph = build("m ~ Flat()\ny ~ Normal(m * dose, 1)", data)
    tests = {"dose == 0.1": [1, 0, 0], "0.1 < dose": [0, 1, 1], "dose >= 2^24 + 1": [0, 0, 0]}
    assert {text: list(graph.expression(text).value) for text in tests} == tests


def test_one_level_that_sums_to_zero():
    source = "s ~ HalfFlat()\na[g] ~ ZeroSumNormal(s)\ny ~ Normal(a[g], s)"
    found = log_density(source, {"g": ["a"] * 3, "y": X}, {"s": 2})
    assert found == pytest.approx(stats.norm(0, 2).logpdf(X).sum())
