"""Models as scientists write them, against their log densities written out in SciPy."""

import numpy as np
import pandas as pd
import pytest
from densities import log_density
from scipy import special, stats

from jbayes.language import build

rng = np.random.default_rng(0)
x, y, t = rng.normal(size=6), rng.normal(size=6), rng.gamma(2, size=6)
at = np.array([2, 0, 1, 2, 0, 1])
"""Each row's position among the sorted groups."""
u, b, m = np.array([0.3, -0.2, 0.9]), np.array([0.4, -0.7]), 0.5
Y, C = rng.normal(size=(6, 2)), rng.multinomial(np.arange(1, 7), [0.2, 0.3, 0.5])
V, k = rng.normal(size=(3, 2)), np.array([0, 3, 1, 0, 2, 5])
names = np.array(["ash", "elm", "oak"])
DF = pd.DataFrame({"x": x, "y": y, "t": t, "k": k, "g": names[at], "code": at + 1, "u": u[at]})
DF["odd"] = np.arange(6) % 2
DF["grade"] = pd.Categorical.from_codes(at, ["low", "mid", "high"], ordered=True)
near = np.exp(-(np.subtract.outer(u, u) ** 2))
DATA = {"df": DF, "Y": Y, "C": C, "X": pd.DataFrame(Y, columns=["x1", "x2"])}
SCOPE = {
    "near": pd.DataFrame(near, names, names).iloc[[1, 2, 0], [2, 0, 1]],
    "by_code": DF.groupby("code").u.first().iloc[::-1],
    "lookup": {"oak": u[2], "ash": u[0], "elm": u[1]},
    "backwards": ["x2", "x1"],
    "first": [0.0, 1.0],
    "second": [2.0, 3.0],
    "times": lambda first, second: first * second,
    "pick": lambda values, index: values[index],
}
PRIORS = {"m": "m ~ Flat()", "b": "b[2] ~ Flat()"}


def normal(value, mean, sd=1):
    return stats.norm(mean, sd).logpdf(value).sum()


STAPLES = [
    (
        "v[g, 2] ~ MvNormal([m * u, m], cov=eye(2)); y ~ Normal(v[g, 0] + v[g, 1] * x, 1)",
        {"m": m, "v": V},
        normal(V[:, 0], m * u) + normal(V[:, 1], m) + normal(y, V[at, 0] + V[at, 1] * x),
    ),
    *(
        (
            f"a[g] ~ MvNormal(0, cov={cov}); y ~ Normal(a[g], 1)",
            {"a": V[:, 0]},
            stats.multivariate_normal(cov=near).logpdf(V[:, 0]) + normal(y, V[at, 0]),
        )
        for cov in ("near", "exp(-(u[:, None] - u)^2)")
    ),
    *(
        (f"y ~ Normal(m * {value}, 1)", {"m": m}, normal(y, m * u[at]))
        for value in ("by_code[code]", "lookup[g]", 'df["u"]')
    ),
    (
        "a[code] ~ Normal(m * by_code, 1); y ~ Normal(a[code], 1)",
        {"m": m, "a": V[:, 0]},
        normal(V[:, 0], m * u) + normal(y, V[at, 0]),
    ),
    (
        "a[g] ~ Flat(); c[g] = a * (levels(g) != 'ash'); y ~ Normal(c[g], 1)",
        {"a": u},
        normal(y, (u * [0, 1, 1])[at]),
    ),
    (
        "a[g] ~ Flat(); c[g, odd] = a[g] + m * u + odd; y ~ Normal(c[g, odd], 1)",
        {"a": V[:, 0], "m": m},
        normal(y, (V[:, 0] + m * u)[at] + np.arange(6) % 2),
    ),
    (
        "a[g] ~ Normal(times(m, u), 1); y ~ Normal(a[g], 1)",
        {"m": m, "a": V[:, 0]},
        normal(V[:, 0], m * u) + normal(y, V[at, 0]),
    ),
    ("a[3] ~ Flat(); y ~ Normal(pick(a, code - 1), 1)", {"a": u}, normal(y, u[at])),
    ('y ~ Normal(df[["x", "t"]] @ b, 1)', {"b": b}, normal(y, b[0] * x + b[1] * t)),
    (
        "c[backwards] ~ Flat(); y ~ Normal(X[:, backwards] @ c, 1)",
        {"c": b},
        normal(y, Y @ b[::-1]),
    ),
    (
        "Y ~ Mixture([m, 1 - m], MvNormal([first, second], cov=eye(2)))",
        {"m": m},
        sum(np.logaddexp(normal(row, [0, 1]), normal(row, [2, 3])) + np.log(m) for row in Y),
    ),
    (
        "C ~ Multinomial(sum(C, axis=1), softmax([0, b[0] * x, b[1]]))",
        {"b": b},
        sum(
            stats.multinomial(row.sum(), special.softmax([0, b[0] * own, b[1]])).logpmf(row)
            for row, own in zip(C, x, strict=True)
        ),
    ),
    (
        "alive = t >= 2; t ~ Censored(Weibull(shape=m, scale=exp(x)), right=alive)",
        {"m": m},
        np.where(t < 2, (d := stats.weibull_min(m, 0, np.exp(x))).logpdf(t), d.logsf(t)).sum(),
    ),
    (
        "k ~ ZeroInflated(Truncated(Poisson(exp(m * x)), lower=1), p_zero=0.2)",
        {"m": m},
        np.log(np.where(k, 0.8 * (d := stats.poisson(np.exp(m * x))).pmf(k) / d.sf(0), 0.2)).sum(),
    ),
    (
        "later = y[1:]; later ~ Normal(m * y[:-1] + x[1:], 1)",
        {"m": m},
        normal(y[1:], m * y[:-1] + x[1:]),
    ),
    (
        "d[2] ~ Dirichlet(1); up[grade] = concat([0, cumsum(d)]); y ~ Normal(m * up[grade], 1)",
        {"m": m, "d": [0.2, 0.8]},
        normal(y, m * np.array([0, 0.2, 1])[at]),
    ),
    (
        "a[g] ~ Flat(); g ~ Categorical(softmax(a * x[:, None]))",
        {"a": u},
        special.log_softmax(u * x[:, None], axis=1)[range(6), at].sum(),
    ),
    (
        "y ~ Mixture([0.3, 0.7], Normal(m + b * x[:, None], 1))",
        {"m": m, "b": b},
        np.log(stats.norm(m + b * x[:, None]).pdf(y[:, None]) @ [0.3, 0.7]).sum(),
    ),
]


@pytest.mark.parametrize(("source", "values", "expected"), STAPLES, ids=[s[0] for s in STAPLES])
def test_staple(source, values, expected):
    source = "\n".join([source, *(PRIORS[name] for name in values if name in PRIORS)])
    assert log_density(source, DATA, values, SCOPE) == pytest.approx(expected)
    graph = build(source, DATA, SCOPE)
    assert log_density(source, graph.columns, values, graph.notebook) == pytest.approx(expected)


def test_a_groups_series_is_read_by_label_when_each_group_has_one_row():
    table = pd.DataFrame({"g": [2, 0, 1], "y": y[:3]})
    source = "a[g] ~ Normal(prior, 1)\ny ~ Normal(a[g], 1)"
    found = log_density(source, table, {"a": u}, {"prior": pd.Series(u).rename_axis("g")})
    assert found == pytest.approx(normal(u, u) + normal(y[:3], u[[2, 0, 1]]))


def test_a_tables_own_index_does_not_stand_for_a_group():
    table = pd.DataFrame({"sire": ["b", "b", "a"], "w": [1, 1, 2], "y": y[:3]}, ["a", "b", "c"])
    source = "s[sire] ~ Normal(w, 1)\ny ~ Normal(s[sire], 1)"
    assert log_density(source, table, {"s": b}) == pytest.approx(
        normal(b, [2, 1]) + normal(y[:3], b[[1, 1, 0]])
    )
