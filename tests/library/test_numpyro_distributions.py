"""A NumPyro class means what its built-in twin means, wherever it stands."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from densities import log_density, refusal
from numpy.testing import assert_allclose
from scipy import stats

import jbayes
from jbayes.graph.evaluate import before_sampling, instantiate
from jbayes.graph.nodes import Input
from jbayes.language import build

X = np.array([0.3, 1.2, 0.7, 2.0])
DATA = {
    "x": X,
    "y": [0.5, 2.0, 0.1, 2.0],
    "w": [0.0, 2.0, 0.1, 0.0],
    "k": [0, 3, 1, 4],
    "flag": [True, False, True, False],
    "Y": [[0.1, 0.4], [1.0, -1], [2, 0.3], [0, 0]],
}


def centred(m, x):
    return dist.Normal(m + x - x.mean(), 1)


SCOPE = {
    "dist": dist,
    "centred": centred,
    "summed": lambda m, x: dist.Normal(jnp.cumsum(m * x), 1),
    "counted": lambda m, x: dist.Normal(m * x, len(x)),
    "backwards": lambda m, x: dist.Normal(m * x[::-1], 1),
    "shifted": lambda m, x: dist.Normal(m + jnp.exp(x), 1),
}


def line(text, name="y", data=DATA):
    """The line's distribution as a function of the parameter `m`."""
    random = build(f"m ~ Gamma(2, 1)\n{name} ~ {text}", data, SCOPE).variables[name].node

    def at(m):
        def value(node):
            return node.value if isinstance(node, Input) else jnp.asarray(m) if traced else m

        traced = isinstance(m, jax.Array)
        return instantiate(random.dist, len(random.events), value)

    return at


# `{}` stands for NumPyro's class, and then for the built-in one.
POSITIVE, POISSON = ("dist.LogNormal(m, x)", "LogNormal(m, x)"), ("dist.Poisson(m)", "Poisson(m)")
TWINS = [
    ("y ~ Truncated({}, lower=0.05, upper=3)", *POSITIVE),
    ("y ~ Censored({}, right=flag)", *POSITIVE),
    ("w ~ ZeroInflated({}, p_zero=0.2)", *POSITIVE),
    ("y ~ Weighted({}, k)", *POSITIVE),
    ("y ~ {} if flag else Normal(m, 1)", *POSITIVE),
    ("y ~ Mixture([0.3, 0.7], [{}, Normal(m, 1)])", *POSITIVE),
    ("k ~ ZeroInflated(Truncated({}, lower=1), p_zero=0.2)", *POISSON),
    ("k ~ Censored({}, upper=4)", *POISSON),
    ("y ~ Shifted({}, -m)", *POSITIVE),
    ("target += logpdf({}, y)", *POSITIVE),
    ("y ~ Mixture([0.3, 0.7], {}([m * x, 0], [1, 2]))", "dist.Laplace", "Laplace"),
    ("z[len(y)] ~ {0}Bernoulli(0.3); y ~ {0}Laplace(m * z, 1)", "dist.", ""),
    (
        "Y ~ Mixture([0.3, 0.7], [{}eye(2)), MvNormal(0, cov=eye(2))])",
        "dist.MultivariateNormal(stack([x, m * x], axis=1), ",
        "MvNormal(stack([x, m * x], axis=1), cov=",
    ),
]


@pytest.mark.parametrize(("text", "theirs", "ours"), TWINS)
def test_inside_another_distribution(text, theirs, ours):
    found, expected = (
        log_density(f"m ~ Gamma(2, 1); {text.format(d)}", DATA, {"m": 1.7}, SCOPE)
        for d in (theirs, ours)
    )
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("theirs", "ours", "points"),
    [
        ("dist.Weibull(2, m)", "Weibull(shape=m, scale=2)", [-1, 1e-20, 1, 30, 900, np.inf]),
        ("dist.StudentT(m)", "StudentT(m, 0, 1)", [-1e9, -3, 0.4, 50, 1e5]),
        ("dist.Poisson(m)", "Poisson(m)", [-1, 0, 2.5, 12, 200]),
    ],
)
def test_tails_are_exact_where_the_cdf_rounds(theirs, ours, points, traced):
    theirs, ours = (line(text, "k", {"k": [1]}) for text in (theirs, ours))
    points, m = np.array(points, float), np.array(1.7)
    expected = np.array(ours(m).tails(points))
    finite = np.isfinite(expected)

    def program(m):
        values, pull = jax.vjp(lambda m: jnp.stack(theirs(m).tails(points)), m)
        return values, pull(weights)[0]

    weights = finite / np.where(finite, 1 + abs(expected), 1)
    values, slope = traced(program, m)
    up, down = ((weights * ours(m + h).tails(points))[finite].sum() for h in (1e-6, -1e-6))
    assert_allclose(values, expected, rtol=1e-6)
    assert slope == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_draws_and_means_of_a_truncated_class():
    d, law = (
        line("Truncated(dist.Normal(m, 2), lower=25)", data={"y": [30]})(np.ones(())),
        stats.truncnorm(12, np.inf, 1, 2),
    )
    draws = d.sample(np.random.default_rng(0), (1000,))
    assert stats.kstest(draws, law.cdf).pvalue > 0.01
    assert d.mean() == pytest.approx(law.mean())
    means = line("dist.InverseGamma(m, 2)")(np.array([0.5, 3, -1])).mean()
    assert_allclose(means.ravel(), [np.nan, 1, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        "dist.TruncatedNormal(0.0, m, low=0)",
        "dist.Uniform(0, m)",
    ],
)
def test_the_density_is_zero_outside_the_domain(text, traced):
    make = line(text)

    def program(m, x):
        value, pull = jax.vjp(lambda m: make(m).logpdf(x), m)
        return value, pull(1.0 * jnp.isfinite(value))[0]

    value, slope = traced(program, np.array([-1.0, 2, 2, 2]), np.array([[0.5, -1, np.inf, 0.5]]).T)
    assert np.isneginf(value[:3]).all() and np.isfinite(value[3]) and not slope[:3].any()


def test_unknown_arguments_rule_nothing_out():
    graph = build("p ~ Beta(1, 1); k ~ dist.Binomial(5, p)", DATA, SCOPE)
    d = before_sampling(graph.variables["k"].node)
    assert d.discrete and not any(v.any() for v in d.violations().values())
    assert d.outside(np.array([0, 5, 6, 1.5])).tolist() == [False, False, True, True]
    assert_allclose(np.ravel(d.bounds()), [0, 5])


@pytest.mark.parametrize(
    "text",
    [
        "Ordered(dist.TruncatedNormal(m, 1, high=3))",
        "Mixture([0.5, 0.5], [dist.Uniform(0, 1), dist.Uniform(0, 9)])",
        "dist.Dirichlet(m * [1, 2, 3])",
    ],
)
def test_a_parameter_covers_the_support(text):
    graph = build(f"m ~ Gamma(2, 1); a[3] ~ {text}; y ~ Normal(a[0], 1)", DATA, SCOPE)
    random = graph.variables["a"].node
    d = instantiate(
        random.dist, len(random.events), lambda n: getattr(n, "value", np.ones(n.shape))
    )
    x = d.sample(np.random.default_rng(0), (20, 3))
    again, density, jacobian = d.from_free(d.to_free(x))
    assert_allclose(again, x)
    assert_allclose(density, d.logpdf(x) + jacobian)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("centred", stats.norm(2 + X - X.mean())),
        ("summed", stats.norm(np.cumsum(2 * X))),
        ("counted", stats.norm(2 * X, 4)),
        ("backwards", stats.norm(2 * X[::-1])),
        ("shifted", stats.norm(2 + np.exp(X))),
    ],
)
def test_a_function_may_read_across_rows(name, law):
    found = log_density(f"m ~ Flat(); y ~ {name}(m, x)", DATA, {"m": 2}, SCOPE)
    assert found == pytest.approx(law.logpdf(DATA["y"]).sum())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Truncated(dist.VonMises(m, 1), lower=0)", "`dist.VonMises` has none here.*`cdf` method"),
        ("Truncated(centred(m, x), lower=0)", "does not treat each row by itself"),
        ("Truncated(dist.Normal(m, x - 1), lower=0)", "`scale` must satisfy"),
        ("dist.TruncatedNormal(m, x - 1, low=0)", "`scale` must satisfy"),
        ("Censored(dist.Beta(m, 1), right=flag)", "support"),
        ("dist.Normal(x, [1, 2])", "cannot be used with these arguments"),
    ],
)
def test_refusals(text, words):
    error = refusal(f"m ~ Gamma(2, 1)\ny ~ {text}", DATA, SCOPE)
    assert error.span.line == 2
    with pytest.raises(type(error), match=f"(?s){words}"):
        raise error


def test_a_censored_fit_has_the_exact_posterior(tmp_path):
    t = np.random.default_rng(1).exponential(2, 80)
    data = {"t": np.minimum(t, 3), "alive": t > 3}
    source = "r ~ Gamma(1, 1); t ~ Censored(dist.Exponential(r), right=alive)"
    fit = jbayes.fit(source, data, scope=SCOPE, seed=1, quiet=True)
    a, b = 1 + np.sum(t <= 3), 1 + data["t"].sum()
    assert fit["r"].mean() == pytest.approx(a / b, rel=0.015)
    fit.save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc", scope=SCOPE)
    assert loaded.predict(expected=True)["t"].mean() == pytest.approx(b / (a - 1), rel=0.015)
