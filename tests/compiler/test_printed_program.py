"""The printed NumPyro program: its density against ours, and its text."""

import ast

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from printed import densities

from jbayes.compiler.printer import print_program
from jbayes.errors import ModelError
from jbayes.language import build
from jbayes.library.distributions import DISTRIBUTIONS

RNG = np.random.default_rng(0)
DATA = {
    "x": RNG.normal(size=14),
    "y": RNG.gamma(3, size=14),
    "k": RNG.integers(0, 3, 14),
    "g": list("abcab" * 3)[:14],
    "gappy": np.where(np.arange(14) % 6 == 1, np.nan, RNG.gamma(3, size=14)),
    "pair": np.where(np.arange(28).reshape(14, 2) % 9 == 1, np.nan, RNG.normal(size=(14, 2))),
}
SCOPE = {"bend": lambda x, by: jnp.tanh(x) * by, "borders": [("a", "b"), ("b", "c")]}
SCALARS = """Normal(m, tau=s) | StudentT(3, m, s) | Cauchy(m, s) | Laplace(m, s) | Logistic(m, s)
| Gumbel(m, s) | SkewNormal(m, s, alpha=2) | ExGaussian(m, s, nu=2) | HalfNormal(s)
| AsymmetricLaplace(m, b=s, q=0.3) | GenExtreme(m, s, 0.01) | HalfStudentT(3, s) | HalfCauchy(s)
| LogNormal(m, s) | Exponential(s) | Gamma(2, mu=s) | InverseGamma(2, s) | Weibull(shape=2, scale=s)
| LogLogistic(shape=2, scale=s) | Gompertz(concentration=2, rate=s) | Wald(s, 2)
| Pareto(alpha=s, m=0.1) | Uniform(0, s + 1) | Beta(mu=0.3, kappa=s) | VonMises(m, s)"""
COUNTS = """Bernoulli(logit_p=m) | Binomial(4, invlogit(m)) | Poisson(exp(m)) | Geometric(logit_p=m)
| NegativeBinomial(mu=s, alpha=2) | BetaBinomial(n=4, alpha=s, beta=2) | DiscreteUniform(0, 4)
| Categorical(softmax([m, s, 0])) | OrderedLogistic(m, [0, s]) | OrderedProbit(m, [0, s], 2)"""


def scored(families, value):
    return "\n".join(f"target += logpdf({each.strip()}, {value})" for each in families.split("|"))


MODELS = {
    "numbers": scored(SCALARS, 0.6),
    "counts": scored(COUNTS, 1),
    "vectors": """
        w[3] ~ Dirichlet(s); R[2, 2] ~ LKJ(2); L ~ LKJCholesky(n=2, eta=2)
        c[2] ~ Ordered(HalfNormal(1))
        u[g] ~ ZeroSumNormal(s); v[g] ~ ICAR(borders, s); t[2] ~ MvStudentT(4, m, chol=L)
        pair ~ MvNormal(t, sd=c, corr=R); f ~ Flat(); h ~ HalfFlat()
        y ~ Normal(f + u[g] + v[g] + bend(m, 2), h)
        target += logpdf(Multinomial(3, w), [1, 0, 2])
        target += logpdf(DirichletMultinomial(3, w), [1, 0, 2])
    """,
    "composed": """
        t ~ Truncated(Gamma(2, s), lower=1)
        x ~ Mixture([0.3, 0.7], [Normal(m, 1), Shifted(Logistic(0, s), t)])
        y ~ Weighted(Censored(Weibull(shape=2, scale=s), right=k == 0), k + 1)
        k ~ ZeroInflated(Truncated(Poisson(s), upper=4), p_zero=0.2)
    """,
    "far tails and arguments of 0": """
        a ~ VonMises(0, 0)
        y ~ Censored(Wald(s / 500, 2), right=k == 0)
        gappy ~ Censored(Gompertz(concentration=s, rate=2), right=k == 0)
        target += logpdf(NegativeBinomial(mu=k, alpha=s), k) + logpdf(Poisson(s * k), k)
    """,
    "gaps and states": """
        z[g] ~ Bernoulli(invlogit(m)); c[len(y)] ~ Markov([[0.9, 0.1], [0.3, 0.7]])
        gappy ~ LogNormal(m, s); x ~ Normal(z[g] * log(gappy), 1); y ~ Normal(c * m, 3)
    """,
    "series and smooths": """
        h = s + 0.5 * lag(h, init=1, by=g) * x**2; e[len(x)] ~ AR([0.3, 0.2], s)
        r[len(x)] ~ GaussianRandomWalk(sigma=s); f ~ Spline(x, s, k=5); q ~ GP(x, s, 1)
        y ~ Normal(e + r + f + q, h); gappy ~ Normal(m * lag(gappy), 2)
    """,
}


@pytest.mark.parametrize("name", MODELS)
def test_its_log_density_is_ours(name):
    lines = "\n".join(line.strip() for line in MODELS[name].splitlines())
    graph = build(f"m ~ Normal(0, 1); s ~ LogNormal(0, 1)\n{lines}", DATA, SCOPE)
    theirs, ours = np.transpose(list(densities(graph)))
    assert np.isfinite(ours).all()
    assert_allclose(theirs, ours, rtol=1e-7)
    assert "jbayes" not in print_program(graph).code


def test_every_family_is_among_those():
    assert [name for name in DISTRIBUTIONS if f"{name}(" not in str(MODELS)] == []


def test_a_plain_model_reads_as_if_written_by_hand():
    source = "s ~ HalfNormal(1); a[g] ~ Normal(0, s); mu = (a[g] - 1) * log(y); x ~ Normal(mu, 2)"
    program = print_program(build(source, DATA))
    assert program.code.endswith(
        """
def model(n_g, g, y, n_rows, x=None):
    s = numpyro.sample("s", dist.HalfNormal(1))
    with numpyro.plate("g", n_g):
        a = numpyro.sample("a", dist.Normal(0, s))
    mu = numpyro.deterministic("mu", (a[g] - 1) * jnp.log(y))
    with numpyro.plate("rows", n_rows):
        numpyro.sample("x", dist.Normal(mu, 2), obs=x)
"""
    )
    assert program.data["g"][:4].tolist() == [0, 1, 2, 0]


def test_a_column_that_is_also_read_by_group_keeps_its_name_for_the_rows():
    source = (
        "m[year] ~ Normal(0, 1); a[plot] ~ Normal(m[year], 1); y ~ Normal(a[plot], exp(m[year]))"
    )
    data = {"plot": list("aabc"), "year": [7, 7, 7, 9], "y": np.zeros(4)}
    found = print_program(build(source, data)).data
    assert (found["year"].tolist(), found["year_of_plot"].tolist()) == ([0, 0, 0, 1], [0, 0, 1])


def test_odd_names_stay_text():
    odd = 'it\'s "q" \\ {0}'
    source = f"dist ~ Normal(0, 1); jnp[`{odd}`] ~ Normal(dist, 1); model = exp(jnp[`{odd}`])"
    data = {odd: ["a\nb", "c"], "class": [1.0, 2], "2 x": [0.5, 1]}
    graph = build(f"{source}; `class` ~ Normal(model * `2 x`, 1)", data)
    tree = ast.parse(print_program(graph).code)
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    assert {"dist", "jnp", "model", "class", odd} <= texts
    assert_allclose(*next(densities(graph, 1)))


def test_a_chance_past_its_ends_has_no_density():
    graph = build("m ~ Normal(0, 1); won ~ Bernoulli(m + 2)", {"won": [1, 1]})
    theirs, ours = next(densities(graph, 1))
    assert ours == -np.inf and not theirs > -np.inf


def test_what_cannot_be_printed_says_why():
    graph = build("gappy ~ Normal(0, 1); f ~ Spline(gappy, 1); y ~ Normal(f, 1)", DATA)
    with pytest.raises(ModelError, match="a smooth whose inputs are unknown"):
        print_program(graph)
