"""Each distribution of single numbers against SciPy, in NumPy and under a trace."""

import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

from jbayes.errors import ModelError
from jbayes.library.distributions import DISTRIBUTIONS, KINDS

D = SimpleNamespace(**DISTRIBUTIONS)


def listed(p):
    return stats.rv_discrete(values=(np.arange(len(p)), p))()


def folded(whole):
    """The absolute value of a symmetric law."""
    return SimpleNamespace(
        logpdf=lambda x: np.where(x < 0, -np.inf, whole.logpdf(x) + np.log(2)),
        logcdf=lambda x: np.log(np.maximum(2 * whole.cdf(x) - 1, 0)),
        logsf=lambda x: np.minimum(whole.logsf(x) + np.log(2), 0),
        ppf=lambda p: whole.ppf((1 + p) / 2),
        mean=lambda: 2 * whole.expect(lambda x: x, lb=0),
    )


CUTS = np.array([-1.0, 0.2, 2.0])
MANY = np.sin(np.arange(12.0))
CASES = [
    ("Normal", {"mu": 1, "sigma": 2}, stats.norm(1, 2)),
    ("Normal", {"mu": 1, "sd": 2}, stats.norm(1, 2)),
    ("Normal", {"mu": 1, "tau": 4}, stats.norm(1, 0.5)),
    ("StudentT", {"nu": 4, "mu": 1, "sigma": 2}, stats.t(4, 1, 2)),
    ("Cauchy", {"alpha": 1, "beta": 2}, stats.cauchy(1, 2)),
    ("Laplace", {"mu": 1, "b": 2}, stats.laplace(1, 2)),
    ("Logistic", {"mu": 1, "s": 2}, stats.logistic(1, 2)),
    ("Gumbel", {"mu": 1, "beta": 2}, stats.gumbel_r(1, 2)),
    ("SkewNormal", {"mu": 1, "sigma": 2, "alpha": 1.5}, stats.skewnorm(1.5, 1, 2)),
    ("ExGaussian", {"mu": 1, "sigma": 2, "nu": 3}, stats.exponnorm(1.5, 1, 2)),
    ("AsymmetricLaplace", {"mu": 1, "b": 2, "kappa": 2}, stats.laplace_asymmetric(2, 1, 0.5)),
    ("AsymmetricLaplace", {"mu": 1, "b": 2, "q": 0.2}, stats.laplace_asymmetric(0.5, 1, 0.5)),
    ("GenExtreme", {"mu": 1, "sigma": 1.1, "xi": 0.3}, stats.genextreme(-0.3, 1, 1.1)),
    ("GenExtreme", {"mu": 1, "sd": 2, "xi": -0.3}, stats.genextreme(0.3, 1, 2)),
    ("LogLogistic", {"shape": 2.5, "scale": 3}, stats.fisk(2.5, 0, 3)),
    ("Gompertz", {"concentration": 0.3, "rate": 0.25}, stats.gompertz(0.3, 0, 4)),
    ("Wald", {"mu": 2, "lam": 5}, stats.invgauss(0.4, 0, 5)),
    ("Wald", {"mu": 2, "phi": 2.5, "alpha": 1}, stats.invgauss(0.4, 1, 5)),
    ("HalfNormal", {"tau": 0.25}, stats.halfnorm(0, 2)),
    ("HalfStudentT", {"nu": 3.5, "sigma": 2}, folded(stats.t(3.5, 0, 2))),
    ("HalfCauchy", {"beta": 2}, stats.halfcauchy(0, 2)),
    ("LogNormal", {"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, 0, np.e)),
    ("Exponential", {"lam": 4}, stats.expon(0, 0.25)),
    ("Gamma", {"alpha": 2, "beta": 4}, stats.gamma(2, 0, 0.25)),
    ("Gamma", {"alpha": 2, "mu": 4}, stats.gamma(2, 0, 2)),
    ("InverseGamma", {"alpha": 3.3, "beta": 4}, stats.invgamma(3.3, 0, 4)),
    ("Weibull", {"shape": 1.5, "scale": 3}, stats.weibull_min(1.5, 0, 3)),
    ("Pareto", {"alpha": 3, "m": 2}, stats.pareto(3, 0, 2)),
    ("Uniform", {"lower": -1, "upper": 3}, stats.uniform(-1, 4)),
    ("Beta", {"alpha": 0.7, "beta": 3}, stats.beta(0.7, 3)),
    ("Beta", {"mu": 0.2, "kappa": 4}, stats.beta(0.8, 3.2)),
    ("Beta", {"logit_mu": 1, "kappa": 9}, stats.beta(9 * expit(1), 9 * expit(-1))),
    ("VonMises", {"mu": 0, "kappa": 2}, stats.vonmises_line(2)),
    ("Bernoulli", {"p": 0.3}, stats.bernoulli(0.3)),
    ("Bernoulli", {"logit_p": 0}, stats.bernoulli(0.5)),
    ("Binomial", {"n": 12, "p": 0.3}, stats.binom(12, 0.3)),
    ("Binomial", {"n": 12, "logit_p": 0.4}, stats.binom(12, expit(0.4))),
    ("Poisson", {"mu": 6.5}, stats.poisson(6.5)),
    ("Poisson", {"log_mu": 1}, stats.poisson(np.e)),
    ("Geometric", {"p": 0.3}, stats.geom(0.3, -1)),
    ("Geometric", {"logit_p": -1}, stats.geom(expit(-1), -1)),
    ("NegativeBinomial", {"mu": 6, "alpha": 2}, stats.nbinom(2, 0.25)),
    ("NegativeBinomial", {"log_mu": 1, "alpha": 0.5}, stats.nbinom(0.5, 0.5 / (0.5 + np.e))),
    ("BetaBinomial", {"n": 9, "alpha": 2, "beta": 0.5}, stats.betabinom(9, 2, 0.5)),
    ("DiscreteUniform", {"lower": -2, "upper": 5}, stats.randint(-2, 6)),
    ("Categorical", {"p": [0.2, 0.5, 0.3]}, listed([0.2, 0.5, 0.3])),
    ("Categorical", {"logit_p": MANY}, listed(softmax(MANY))),
    (
        "OrderedLogistic",
        {"eta": 0.5, "cutpoints": CUTS},
        listed(np.diff([0, *expit(CUTS - 0.5), 1])),
    ),
    (
        "OrderedProbit",
        {"eta": 0.5, "cutpoints": CUTS, "sigma": 2},
        listed(np.diff([0, *stats.norm(0.5, 2).cdf(CUTS), 1])),
    ),
]
every_case = pytest.mark.parametrize(
    ("name", "arguments", "law"), CASES, ids=[f"{n}-{'-'.join(a)}" for n, a, _ in CASES]
)


def floats(arguments):
    return {key: np.asarray(value, dtype=float) for key, value in arguments.items()}


def points(law, discrete):
    """Seven points inside the support, and then some that may be outside."""
    inside = law.ppf(np.array([0.001, 0.05, 0.3, 0.45, 0.7, 0.95, 0.999]))
    return np.append(inside, [-4.0, 13.0, 0.5 if discrete else -0.5])


def figures(d, x):
    return [d.logpdf(x), *(d.tails(x) if d.has_cdf else ())]


def test_the_table_covers_every_scalar_family():
    scalar = [f for kind in list(KINDS.values())[:5] for f in kind if f.proper]
    assert {f.__name__ for f in scalar} == {name for name, _, _ in CASES}


@every_case
def test_density_and_tails_with_their_gradients(name, arguments, law, traced):
    arguments = floats(arguments)
    trials = {"n": arguments.pop("n")} if "n" in arguments else {}
    family = functools.partial(DISTRIBUTIONS[name], **trials)
    d = family(**arguments)
    x = points(law, d.discrete)
    expected = [law.logpmf(x) if d.discrete else law.logpdf(x)]
    if d.has_cdf:
        expected += [law.logcdf(x), law.logsf(x)]
    finite, weights = np.isfinite(expected), np.linspace(1, 2, np.size(expected)).reshape(-1, 10)

    def total(arguments, x):
        return (weights * figures(family(**arguments), x))[finite].sum()

    def program(*given):
        values, pull = jax.vjp(lambda a, x: figures(family(**a), x), *given)
        return values, pull(list(weights * finite))

    got, (by_argument, by_x) = traced(program, arguments, x)
    assert_allclose(figures(family(**arguments), x), expected, rtol=1e-9, atol=1e-12)
    assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
    assert np.isfinite(by_x).all()
    if not d.discrete:
        step = 1e-6 * x
        change = (total(arguments, x + step) - total(arguments, x - step)) / 2
        assert_allclose(by_x @ step, change, rtol=1e-4, atol=1e-10)
    for key, value in arguments.items():
        if name != "DiscreteUniform":
            step = 1e-7 * (np.arange(value.size) - 1.0).reshape(value.shape)
            up, down = (total({**arguments, key: value + s}, x) for s in (step, -step))
            assert_allclose(np.sum(by_argument[key] * step), (up - down) / 2, 1e-5, 1e-12)


@every_case
def test_draws_and_mean(name, arguments, law):
    d = DISTRIBUTIONS[name](**arguments)
    draws = d.sample(np.random.default_rng(1), (2, 10_000))
    assert draws.dtype == float and draws.shape == (2, 10_000)
    assert not d.outside(draws).any()
    x = points(law, d.discrete)
    assert_allclose((draws.reshape(-1, 1) <= x).mean(0), np.exp(law.logcdf(x)), atol=0.012)
    assert_allclose(d.mean(), law.mean() if np.isfinite(law.mean()) else np.nan, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "arguments"), [case[:2] for case in CASES if not DISTRIBUTIONS[case[0]].discrete]
)
def test_free_coordinates(name, arguments, traced):
    family, u = DISTRIBUTIONS[name], np.array([-2.0, 0.0, 1.5])
    d = family(**arguments)
    x, density, jacobian = d.from_free(u)
    assert_allclose(d.to_free(x), u, atol=1e-12)
    assert_allclose(density, d.logpdf(x) + jacobian)
    got, slopes = traced(
        lambda a, u: jax.jvp(family(**a).from_free, (u,), (u * 0 + 1,)), floats(arguments), u
    )
    assert_allclose(got, (x, density, jacobian), atol=1e-12)
    assert_allclose(np.log(slopes[0]), jacobian, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "arguments"), [case[:2] for case in CASES if not DISTRIBUTIONS[case[0]].discrete]
)
def test_standardised_coordinates_do_not_depend_on_location_and_scale(name, arguments):
    def standardised(arguments):
        d = DISTRIBUTIONS[name](**arguments)
        loc, scale = d.location_scale()
        return d.from_free(loc + scale * np.array([-1.0, 0.3, 2.0]))[1] + np.log(scale)

    if DISTRIBUTIONS[name](**arguments).location_scale() is None:
        assert name in ("Pareto", "Uniform", "Beta", "VonMises", "GenExtreme", "Wald")
        return
    shapes = {"Cauchy": (), "ExGaussian": ("sigma", "nu")}.get(
        name, ("nu", "alpha", "kappa", "q", "concentration")
    )
    moved = {key: value if key in shapes else value * 1.7 for key, value in arguments.items()}
    assert_allclose(standardised(moved), standardised(arguments))


@every_case
def test_unknown_arguments_rule_nothing_out(name, arguments, law):
    d = DISTRIBUTIONS[name](**{key: value * np.nan for key, value in floats(arguments).items()})
    assert not any(np.any(broken) for broken in d.violations().values())
    assert not d.outside(points(law, d.discrete)[:7]).any()
    assert d.outside(np.array(np.inf))
    assert np.isnan(d.sample(np.random.default_rng(0), (3,))).all()


@every_case
def test_arguments_broadcast_against_values(name, arguments, law):
    family = DISTRIBUTIONS[name]
    d = family(**{key: np.stack([value] * 4)[:, None] for key, value in floats(arguments).items()})
    x = points(law, d.discrete)
    for got, each in zip(figures(d, x), figures(family(**arguments), x), strict=True):
        assert_allclose(got, np.tile(each, (4, 1)))
    assert d.mean().shape == (4, 1)
    assert len(np.unique(d.sample(np.random.default_rng(0), (4, 50)), axis=0)) == 4


INVALID = [
    ("Normal", {"mu": 0, "sigma": [0, -1, np.inf]}, "`sigma` must be positive"),
    ("Normal", {"mu": 0, "tau": [0, -1]}, "`tau` must be positive"),
    ("StudentT", {"nu": [0, -1], "mu": 0, "sigma": 1}, "`nu` must be positive"),
    ("Gamma", {"alpha": [0, -1], "beta": 1}, "`alpha` must be positive"),
    ("Uniform", {"lower": [1, 2], "upper": 1}, "`lower` must be below `upper`"),
    ("Uniform", {"lower": 0, "upper": np.inf}, "`upper` must be finite"),
    ("Bernoulli", {"p": [1.2, -0.1]}, "`p` must be between 0 and 1"),
    ("Binomial", {"n": [-1, 2.5], "p": 0.5}, "`n` must be a whole number"),
    ("Geometric", {"p": [0, 1.5]}, "`p` must be above 0"),
    ("Poisson", {"mu": -3}, "`mu` must be finite and at least 0"),
    ("DiscreteUniform", {"lower": 2, "upper": 1}, "`lower` must be at most `upper`"),
    ("Categorical", {"p": [[1, 1], [-0.5, 1.5]]}, "`p` must be probabilities that sum to 1"),
    ("Categorical", {"logit_p": [[-np.inf, -np.inf], [0, np.inf]]}, "`logit_p` must have"),
    ("OrderedLogistic", {"eta": 0, "cutpoints": [[1, 0], [1, 1]]}, "must be increasing"),
    ("AsymmetricLaplace", {"mu": 0, "b": 1, "q": [1, 2]}, "`q` must be below 1"),
    ("GenExtreme", {"mu": 0, "sigma": [0, -1], "xi": 0}, "`sigma` must be positive"),
]


@pytest.mark.parametrize(("name", "arguments", "rule"), INVALID)
def test_an_argument_outside_its_domain(name, arguments, rule, traced):
    family, arguments = DISTRIBUTIONS[name], floats(arguments)
    d = family(**arguments)
    assert any(rule in words and np.all(broken) for words, broken in d.violations().items())
    assert np.all(d.logpdf(1.0) == -np.inf)
    assert np.isnan(d.sample(np.random.default_rng(0), d.loop_shape)).all()

    def program(arguments):
        value, pull = jax.vjp(lambda a: family(**a).logpdf(1.0), arguments)
        return value, pull(jax.numpy.zeros_like(value))[0]

    value, slopes = traced(program, arguments)
    assert np.all(value == -np.inf)
    assert all(np.all(slope == 0) for slope in slopes.values())


@pytest.mark.parametrize(
    ("d", "outside", "inside"),
    [
        (D.Poisson(mu=np.nan), [1.7, -1], [2.0, 40_000]),
        (D.Binomial(n=5, p=np.nan), [6, -1], [0, 5]),
        (D.Beta(alpha=2, beta=2), [0, 1], [1e-300]),
        (D.Exponential(lam=1), [-1e-9], [0]),
        (D.LogNormal(mu=0, sigma=1), [0], [1e-300]),
        (D.Uniform(lower=0, upper=2), [2.001], [0, 2]),
        (D.Categorical(p=np.full(6, 1 / 6)), [6], [0, 5]),
    ],
)
def test_what_can_be_observed(d, outside, inside):
    assert d.outside(np.array(outside, dtype=float)).all()
    assert not d.outside(np.array(inside, dtype=float)).any()


def test_flat_priors_are_constant_and_cannot_be_drawn():
    assert_allclose(D.Flat().logpdf(np.array([-3.0, 2.0])), [0, 0])
    assert_allclose(D.HalfFlat().logpdf(np.array([-3.0, 2.0])), [-np.inf, 0])
    assert_allclose(D.HalfFlat().from_free(np.array(2.0)), [np.exp(2), 2, 2])
    with pytest.raises(ModelError, match="improper"):
        D.HalfFlat().sample(np.random.default_rng(0), (2,))


@pytest.mark.parametrize("rate", [1e7, 1e9, 1e13, 1e20])
def test_poisson_draws_keep_their_spread_at_huge_rates(rate):
    draws = D.Poisson(mu=rate).sample(np.random.default_rng(0), (20_000,))
    assert (draws - rate).std() / rate**0.5 == pytest.approx(1, abs=0.02)
    assert abs((draws - rate).mean()) / rate**0.5 < 0.03


@pytest.mark.parametrize("d", [D.Gamma(alpha=1e-3, beta=1e-3), D.Beta(alpha=1e-3, beta=1e-3)])
def test_draws_from_vague_priors_stay_inside_the_support(d):
    draws = d.sample(np.random.default_rng(0), (1000,))
    assert np.isfinite(d.from_free(d.to_free(draws))[1]).all()
