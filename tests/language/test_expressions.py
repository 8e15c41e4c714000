"""Each operator and function against NumPy or SciPy: on data, on draws and under a trace."""

import jax
import numpy as np
import pandas as pd
import pytest
from densities import located, log_density, traced
from scipy import special, stats

from jbayes.compiler import compile_model
from jbayes.graph.evaluate import Evaluator
from jbayes.language import build
from jbayes.library.functions import FUNCTIONS

rng = np.random.default_rng(0)
u, v, M, c = rng.uniform(0.1, 0.9, 3), rng.normal(size=3), rng.normal(size=(3, 3)), 0.7
W = rng.normal(size=(3, 2, 4))
VALUES = {"u": u, "v": v, "M": M, "W": W, "c": c}
PRIORS = "u[3] ~ Flat()\nv[3] ~ Flat()\nM[3, 3] ~ Flat()\nW[3, 2, 4] ~ Flat()\nc ~ Flat()"

EXPECTED = {
    "c + v * u^2": c + v * u**2,
    "-v^2": -(v**2),
    "2^-1 * u^c / 3": u**c / 6,
    "2^3^2 * c": 512 * c,
    "v // u + v % u": v // u + v % u,
    "max(v - c, 0)": np.maximum(v - c, 0),
    "min(u, v)": np.minimum(u, v),
    "(u > 0) + (v > 0)": 1.0 + (v > 0),
    "0.2 < u <= 0.5": (u > 0.2) & (u <= 0.5),
    "(v > 0 and u > 0.3) or not c": (v > 0) & (u > 0.3),
    "u if v > 0 else pi": np.where(v > 0, u, np.pi),
    "where(v != v[0], -inf, u)": np.where(v != v[0], -np.inf, u),
    "exp(v) + log(u) + log1p(u) + expm1(v)": np.exp(v) + np.log(u) + np.log1p(u) + np.expm1(v),
    "log10(u) + sqrt(u) + abs(v)": np.log10(u) + np.sqrt(u) + np.abs(v),
    "sin(v) + 2 * cos(v) + 3 * tanh(v)": np.sin(v) + 2 * np.cos(v) + 3 * np.tanh(v),
    "invlogit(v) + logit(u)": special.expit(v) + special.logit(u),
    "probit(u) + invprobit(v)": stats.norm.ppf(u) + stats.norm.cdf(v),
    "cloglog(u) + invcloglog(v)": stats.gumbel_l.ppf(u) + stats.gumbel_l.cdf(v),
    "log(invcloglog(v - 50)) + cloglog(1e-30 * u)": v - 50 + np.log(1e-30 * u),
    "softplus(1000 * v)": np.logaddexp(0, 1000 * v),
    "softmax(M)": special.softmax(M, -1),
    "softmax(W, axis=0)": special.softmax(W, 0),
    "logsumexp(1000 * M)": special.logsumexp(1000 * M),
    "logsumexp(W, axis=1)": special.logsumexp(W, 1),
    "sum(W) + sum(c)": W.sum() + c,
    "sum(W, axis=-2)": W.sum(1),
    "mean(M, axis=0) + mean(M)": M.mean(0) + M.mean(),
    "std(W, axis=2) + std(v)": W.std(2, ddof=1) + v.std(ddof=1),
    "var(W, axis=2) + var(v)": W.var(2, ddof=1) + v.var(ddof=1),
    "median(W, axis=2) + median(M)": np.median(W, 2) + np.median(M),
    "quantile(M, [0, 0.3], axis=0) + quantile(v, 0.9)": (
        np.quantile(M, [0, 0.3], axis=0) + np.quantile(v, 0.9)
    ),
    "min(M, axis=1) + max(M)": M.min(1) + M.max(),
    "cumsum(v)": v.cumsum(),
    "cumsum(W, axis=0)": W.cumsum(0),
    "diff(W)": np.diff(W),
    "lag(W, init=7)": np.concatenate([np.full_like(W[:1], 7), W[:-1]]),
    "diff(M, axis=0)": np.diff(M, axis=0),
    "dot(M, v) + v @ M + u @ v": M @ v + v @ M + u @ v,
    "M @ W[:, 0]": M @ W[:, 0],
    "W.T @ M": W.T @ M,
    "M[:2, :2] @ W": M[:2, :2] @ W,
    "stack([u, v], axis=1)": np.stack([u, v], 1),
    "stack([u, c])": np.stack([u, np.full(3, c)]),
    "[[1, c], [c, 2]]": [[1, c], [c, 2]],
    "concat([0, v, [c, 1]])": [0, *v, c, 1],
    "concat([M, W[:, 0]], axis=1)": np.hstack([M, W[:, 0]]),
    "clip(v, -0.5, u)": np.clip(v, -0.5, u),
    "len(W) * c + arange(3) + arange(1, 7, 2)": 3 * c + np.array([1, 4, 7]),
    "diag(v) + eye(3) + diag(M)": np.diag(v) + np.eye(3) + np.diag(M),
    "cholesky(M @ M.T + eye(3))": np.linalg.cholesky(M @ M.T + np.eye(3)),
    "stick_breaking(u)": np.append(u, 1) * np.append(1, np.cumprod(1 - u)),
    "center(M)": M - M.mean(0),
    "standardize(M)": stats.zscore(M, ddof=1),
    "logpdf(Gamma(2, c), u)": stats.gamma(2, scale=1 / c).logpdf(u),
    "logpdf(MvNormal(0, cov=diag(u)), v)": stats.norm(0, u**0.5).logpdf(v).sum(),
    "logcdf(Normal(v, u), 0.3)": stats.norm(v, u).logcdf(0.3),
    "v[-1] + v[::-1] + v[[0, 0, 2]]": v[-1] + v[::-1] + v[[0, 0, 2]],
    "v[:, None] - v[None]": v[:, None] - v,
    "W[..., 1] + W[1, :, 2]": W[..., 1] + W[1, :, 2],
    "W[[0, 2], :, [1, 3]]": W[[0, 2], :, [1, 3]],
    "W[:, [0, 1], [1, 3]]": W[:, [0, 1], [1, 3]],
    "u[(c > 0) + 1]": u[2],
}


@pytest.fixture(scope="module")
def graph():
    return build(PRIORS, prior=True)


@pytest.mark.parametrize("text", EXPECTED)
def test_expression(text, graph):
    node = graph.expression(text)
    assert node.shape == np.shape(EXPECTED[text])

    def value(values, lead):
        return Evaluator(lead, lambda random: values[random.name]).full(node)

    twice = {k: np.stack([np.multiply(x, 0.9), x]) for k, x in VALUES.items()}
    with jax.enable_x64():
        by_jax = jax.jit(lambda values: value(values, 0))(VALUES)
    folded = build(f"r = {text}", VALUES, prior=True).variables["r"].node.value
    for found in (value(twice, 1)[1], by_jax, folded):
        np.testing.assert_allclose(found, EXPECTED[text], rtol=1e-11, atol=1e-13)


def test_every_function_is_compared():
    untested = {name for name in FUNCTIONS if not any(f"{name}(" in text for text in EXPECTED)}
    assert untested == {"levels", "isnan", "ode"}  # These have tests of their own.


def test_a_long_sum_and_a_long_chain_of_lines():
    terms = " + ".join(f"{i} * b" for i in range(600))
    chain = "\n".join(f"m{i} = m{i + 1} + 1" for i in range(600))
    source = f"y ~ Normal(m0, 1)\n{chain}\nm600 = {terms}\nb ~ Flat()"
    mean = 600 + 1e-4 * sum(range(600))
    assert log_density(source, {"y": [0.0, 1]}, {"b": 1e-4}) == pytest.approx(
        stats.norm(mean).logpdf([0, 1]).sum()
    )


@pytest.mark.parametrize(
    "line",
    [
        "y ~ Normal(b * log(dose) if dose > 0 else 0, 1)",
        "t = sqrt(b * dose) / dose\ny ~ Normal(where(dose > 0, t, b), 1)",
        "y ~ Normal(log(b * (dose - 0.5)) if dose > 0 else 0, 1)",
        "y ~ Normal(b * log(dose - 0.5) if dose > 0 else 0, 1)",
        "y ~ Normal(log(b * dose), 1) if dose > 0 else Normal(b, 2)",
        "y ~ Poisson(dose * exp(b))",
        "y ~ Poisson(exp(b + log(dose)))",
        "z[len(y)] ~ Bernoulli(0.5)\ny ~ Bernoulli(z * invlogit(b))",
    ],
)
def test_a_branch_that_is_not_taken_leaves_the_gradient_alone(line):
    graph = build(f"b ~ HalfNormal(1)\n{line}", {"dose": [0, 1, 2], "y": [0, 1, 1]})
    compiled = compile_model(graph)
    x, z, centring = located(compiled, {"b": 0.8})
    value, gradient = traced(compiled, x[0], z[0], centring)
    low, at, high = compiled.fast(
        compiled.fast.state(x + np.array([[-1e-6], [0], [1e-6]]), z, centring)
    )
    assert [value, *gradient] == pytest.approx([at, (high - low) / 2e-6], rel=1e-6)


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        ("invlogit(b)", -40),
        ("1 / (1 + exp(-b))", -40),
        ("1 - invlogit(-b)", -40),
        ("invlogit([b, 0])[k]", -40),
        ("invprobit(b)", stats.norm.logsf(40)),
    ],
)
def test_a_link_is_undone_so_that_far_tails_are_exact(p, expected):
    data = pd.DataFrame({"y": [0], "k": [0]})
    assert log_density(f"b ~ Flat()\ny ~ Bernoulli({p})", data, {"b": 40}) == pytest.approx(
        expected
    )


def test_softmax_of_a_list_of_columns_is_taken_for_each_row():
    x, y = np.array([1.0, -900]), np.array([2, 1])
    found = log_density(
        "b ~ Flat()\ny ~ Categorical(softmax([0, b * x, b]))", {"x": x, "y": y}, {"b": 2}
    )
    logs = special.log_softmax(np.stack([0 * x, 2 * x, 2 + 0 * x], 1), 1)
    assert found == pytest.approx(logs[[0, 1], y].sum())
