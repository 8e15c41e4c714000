"""Far tails, edges and their gradients, against arbitrary precision."""

from types import SimpleNamespace

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jbayes.library import linalg, numerics, quick_log
from jbayes.library.distributions import DISTRIBUTIONS, Choice

D = SimpleNamespace(**DISTRIBUTIONS)
inf = np.inf


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(nu, t):
    return lower_beta(nu / 2, 0.5, nu / (nu + t * t)) / 2


# Our log probability, the probability in arbitrary precision, and rows of arguments.
FAR = {
    "Normal": (
        lambda mu, x: D.Normal(mu=mu, sigma=1).logsf(x),
        lambda mu, x: mp.ncdf(mu - x),
        [(0, 0), (0, 9), (0, 24.9), (0, 25.1), (0, 40), (0, 1e6), (3, -1)],
    ),
    "Gamma above": (
        lambda a, x: D.Gamma(alpha=a, beta=1).logsf(x),
        upper_gamma,
        [(2, 2000), (1, 3), (3, 4.5), (0.001, 0.5), (0.001, 1.01), (500, 499), (40.5, 1e5)],
    ),
    "Gamma below": (
        lambda a, x: D.Gamma(alpha=a, beta=1).logcdf(x),
        lower_gamma,
        [(2, 1e-200), (900, 3), (3, 3.999999), (1e4, 9900), (0.01, 1e-5)],
    ),
    "Poisson": (
        lambda mu: D.Poisson(mu=mu).logsf(np.array(400.0)),
        lambda mu: lower_gamma(401, mu),
        [(0.01,), (5,), (400,)],
    ),
    "StudentT": (
        lambda nu, t: D.StudentT(nu=nu, mu=0, sigma=1).logsf(t),
        student,
        [(3, 1e120), (200, 900), (4, 0.01), (0.5, 3), (1e4, 2), (2, 1.2)],
    ),
    "Beta": (
        lambda a, b, x: D.Beta(alpha=a, beta=b).logcdf(x),
        lower_beta,
        [(300, 2, 0.01), (2, 3, 0.2), (2, 3, 0.6), (1, 1, 0.5), (0.01, 0.02, 0.9), (90, 80, 0.5)],
    ),
    "Binomial": (
        lambda p: D.Binomial(n=500, p=p).logsf(np.array(449.0)),
        lambda p: lower_beta(450, 51, p),
        [(0.01,), (0.9,)],
    ),
    "NegativeBinomial": (
        lambda mu, a: D.NegativeBinomial(mu=mu, alpha=a).logsf(np.array(999.0)),
        lambda mu, a: lower_beta(1000, a, mu / (mu + a)),
        [(0.5, 3), (900, 1), (2, 40.5)],
    ),
    "Weibull": (
        lambda k, x: D.Weibull(shape=k, scale=1).logcdf(x),
        lambda k, x: -mp.expm1(-(x**k)),
        [(30, 1e-30), (2, 0.5)],
    ),
    "HalfNormal": (
        lambda x: D.HalfNormal(sigma=1).logcdf(x),
        lambda x: mp.erf(x / mp.sqrt(2)),
        [(1e-30,), (1e-6,), (1e-4,)],
    ),
    "Bernoulli": (
        lambda t: D.Bernoulli(logit_p=t).logpdf(np.array(0.0)),
        lambda t: 1 / (1 + mp.exp(t)),
        [(40,), (900,), (0,), (-5,)],
    ),
    "OrderedLogistic": (
        lambda eta, c: D.OrderedLogistic(eta=eta, cutpoints=c[:, None] * np.arange(2.0)).logpdf(
            np.array(1.0)
        ),
        lambda eta, c: mp.sinh(c / 2) / (2 * mp.cosh(eta / 2) * mp.cosh((eta - c) / 2)),
        [(-40, 1), (800, 1), (0, 1e-12)],
    ),
    "NegativeBinomial near Poisson": (
        lambda mu, a: D.NegativeBinomial(mu=mu, alpha=a).logpdf(np.array(7.0)),
        lambda mu, a: mp.rf(a, 7) / 5040 * (a / (a + mu)) ** a * (mu / (a + mu)) ** 7,
        [(5, 1e18), (5, 1e-9), (1e-9, 2)],
    ),
    "StudentT near Normal": (
        lambda nu: D.StudentT(nu=nu, mu=0, sigma=1).logpdf(np.array(0.0)),
        lambda nu: mp.rf(nu / 2, 0.5) / mp.sqrt(nu * mp.pi),
        [(1e18,), (0.01,)],
    ),
    "Truncated": (
        lambda mu, a, b: D.Truncated(d=D.Normal(mu=mu, sigma=1), lower=a, upper=b).log_mass,
        lambda mu, a, b: (
            mp.ncdf(-abs(a + b - 2 * mu) / 2 + (b - a) / 2)
            - mp.ncdf(-abs(a + b - 2 * mu) / 2 - (b - a) / 2)
        ),
        [(0, 50, 51), (0, -51, -50), (0.1, -1, 2), (1000, 0, 1)],
    ),
    "Truncated at 0": (
        lambda mu: D.Truncated(d=D.Poisson(mu=mu), lower=1).logpdf(np.array(2.0)),
        lambda mu: mu**2 / 2 / mp.expm1(mu),
        [(1e-30,), (3,), (900,)],
    ),
    "log_gamma": (numerics.log_gamma, mp.gamma, [(1e-30,), (0.5,), (1,), (7.3,), (1e9,)]),
}


@pytest.mark.parametrize("case", FAR)
def test_exact_in_the_far_tails_with_gradients(case, traced):
    ours, probability, rows = FAR[case]
    columns = tuple(np.array(rows, dtype=float).T)

    def in_logs(row, i):
        """The log probability as a function of the relative change of one argument."""
        return lambda h: mp.log(
            probability(*(mp.mpf(v) * (1 + h * (j == i)) for j, v in enumerate(row)))
        )

    with mp.workdps(50):
        h = mp.mpf(10) ** -15
        expected = [float(in_logs(row, 0)(0)) for row in rows]
        slopes = [
            [float((in_logs(row, i)(h) - in_logs(row, i)(-h)) / (2 * h)) for row in rows]
            for i in range(len(columns))
        ]

    def program(columns):
        values, pull = jax.vjp(ours, *columns)
        return values, pull(np.ones(len(rows)))

    got, gradient = traced(program, columns)
    assert_allclose(ours(*columns), expected, rtol=1e-9, atol=1e-11)
    assert_allclose(got, expected, rtol=1e-9, atol=1e-11)
    assert_allclose(np.multiply(gradient, columns), slopes, rtol=1e-7, atol=1e-9)


def normal(mu=0.0):
    return D.Normal(mu=mu, sigma=1.0)


# A function of one number, that number, and the value and slope there. At -inf the slope is that
# of the masked term, 0.
EDGES = {
    "zero exposure": (lambda r: D.Poisson(mu=0 * r).logpdf(0.0), 2, 0, 0),
    "zero rate": (lambda mu: D.Poisson(mu=mu).logpdf(0.0), 0, 0, -1),
    "zero rate, a count": (lambda mu: D.Poisson(mu=mu).logpdf(2.0), 0, -inf, 0),
    "zero log rate": (lambda t: D.Poisson(log_mu=t).logpdf(0.0), -inf, 0, 0),
    "zero rate, a tail": (lambda mu: D.Poisson(mu=mu).logcdf(2.0), 0, 0, 0),
    "overflowing rate": (lambda t: D.Poisson(log_mu=t).logpdf(1.0), 800, -inf, 0),
    "zero mean": (lambda a: D.NegativeBinomial(mu=0 * a, alpha=a).logpdf(0.0), 2, 0, 0),
    "zero log mean": (lambda a: D.NegativeBinomial(log_mu=-inf, alpha=a).logpdf(0.0), 2, 0, 0),
    "absent species": (lambda p: D.Bernoulli(p=0 * p).logpdf(0.0), 0.3, 0, 0),
    "absent but seen": (lambda p: D.Bernoulli(p=0 * p).logpdf(1.0), 0.3, -inf, 0),
    "certain trials": (lambda p: D.Binomial(n=3, p=p).logpdf(3.0), 1, 0, 3),
    "infinite logit": (lambda t: D.Binomial(n=3, logit_p=t).logpdf(3.0), inf, 0, 0),
    "too few trials": (lambda n: D.Binomial(n=n, p=0.5).logpdf(3.0), 2, -inf, 0),
    "above a bound": (lambda h: D.Uniform(lower=0, upper=h).logpdf(3.0), 2, -inf, 0),
    "exponential at 0": (lambda lam: D.Exponential(lam=lam).logpdf(0.0), 1, 0, 1),
    "gamma at 0": (lambda x: D.Gamma(alpha=0.5, beta=1).logpdf(x), 0, -inf, 0),
    "gumbel overflow": (lambda x: D.Gumbel(mu=0, beta=1).logsf(x), -800, 0, 0),
    "weibull overflow": (lambda k: D.Weibull(shape=k, scale=1).logcdf(1e9), 100, 0, 0),
    "t at its centre": (
        lambda x: D.StudentT(nu=1, mu=0, sigma=1).logcdf(x), 0, -np.log(2), 2 / np.pi,
    ),
    "uniform angle": (
        lambda k: D.VonMises(mu=0, kappa=k).logpdf(0.0), 0, -np.log(2 * np.pi), 1,
    ),
    "impossible category": (
        lambda t: D.Categorical(logit_p=t + np.array([0, -inf, 0])).logpdf(0.0), 1, -np.log(2), 0,
    ),
    "infinite bounds": (
        lambda b: D.Truncated(d=normal(b), lower=b - inf, upper=b + inf).log_mass, 0, 0, 0,
    ),
    "one infinite bound": (
        lambda mu: D.Truncated(d=normal(mu), lower=0, upper=inf).log_mass,
        0, -np.log(2), (2 / np.pi) ** 0.5,
    ),
    "bound at the support's end": (
        lambda a: D.Truncated(d=D.Gamma(alpha=a, beta=1), lower=0).log_mass, 2, 0, 0,
    ),
    "crossed bounds": (
        lambda a: D.Truncated(d=normal(), lower=a, upper=0).logpdf(0.5), 1, -inf, 0,
    ),
    "no component can": (
        lambda mu: D.Mixture(w=[0.5, 0.5], d=D.Poisson(mu=mu * np.ones(2))).logpdf(-1.0),
        1, -inf, 0,
    ),
    "no extra zeros": (
        lambda mu: D.ZeroInflated(d=D.Poisson(mu=mu), p_zero=0 * mu).logpdf(0.0), 2, -2, -1,
    ),
    "branch not taken": (
        lambda s: Choice(
            condition=s > 0, yes=D.Exponential(lam=s), no=D.Exponential(lam=s + 1)
        ).logpdf(2.0),
        0, -2, -1,
    ),
    "beta where it rounds to 1": (
        lambda u: D.Beta(alpha=1, beta=1).from_free(u)[1], 800, -800, -1,
    ),
    "gamma where it rounds to 0": (
        lambda u: D.Gamma(alpha=1, beta=1).from_free(u)[1], -800, -800, 1,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", EDGES)
def test_value_and_slope_at_an_edge(case, traced):
    f, at, value, slope = EDGES[case]

    def program(at):
        got, pull = jax.vjp(f, at)
        return got, pull(jax.numpy.where(got == -inf, 0.0, 1.0))[0]

    assert_allclose(f(np.float64(at)), value, atol=1e-12)
    assert_allclose(traced(program, np.float64(at)), (value, slope), atol=1e-12)


def test_logarithms_of_long_arrays(traced):
    x = np.concatenate([np.logspace(-300, 300, 999), np.linspace(0.5, 2, 999), [inf, np.nan]])
    small = np.concatenate([x, -np.logspace(-300, -1e-9, 999), [0]])

    def program(x, small):
        slope = jax.grad(lambda v: quick_log.log1p(v).sum())(small)
        return quick_log.log(x), quick_log.log1p(small), slope

    expected = np.log(x), np.log1p(small), 1 / (1 + small)
    for got, each in zip(traced(program, x, small), expected, strict=True):
        assert_allclose(got, each, rtol=1e-15)


def test_second_derivatives_pass_through_the_tails(traced):
    def f(v):
        gamma = D.Gamma(alpha=v[0], beta=v[1]).logsf(2.0)
        return gamma + D.Bernoulli(logit_p=v[0] - 2).logpdf(1.0) + normal(v[1]).logsf(31.0)

    at, h = np.array([2.0, 1.0]), 1e-3 * np.eye(2)
    expected = [
        [(f(at + a + b) - f(at + a - b) - f(at - a + b) + f(at - a - b)) / 4e-6 for a in h]
        for b in h
    ]
    assert_allclose(traced(jax.hessian(f), at), expected, rtol=1e-4)


def test_a_trace_does_not_depend_on_constants_or_data():
    def trace(scale, data):
        def density(u):
            rate, prior, _ = D.Gamma(alpha=scale, beta=scale).from_free(u)
            terms = D.Poisson(mu=rate).logpdf(data) + D.Binomial(n=9, logit_p=u).logpdf(data)
            return prior + terms.sum() + D.Normal(mu=scale - 1, sigma=scale).logpdf(u)

        return [equation.primitive for equation in jax.make_jaxpr(density)(0.0).eqns]

    assert trace(1.0, np.zeros(3)) == trace(7.0, np.array([1.0, 9, 3]))


@pytest.mark.parametrize("size", [1, 3, 7, 30])
def test_cholesky_and_solves(size, traced):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(4, 1, size, size))
    matrix, b = root @ root.mT + np.eye(size), rng.normal(size=(5, size))
    matrix[2] *= -1
    matrix[3, 0, 0, -1] = -9
    lower = np.linalg.cholesky(matrix[:2])

    def program(matrix, lower, b):
        solves = linalg.solve_lower(lower, b), linalg.solve_transposed(lower[0, 0], b)
        return linalg.cholesky(matrix), *solves

    for factor, solved, back in (program(matrix, lower, b), traced(program, matrix, lower, b)):
        assert_allclose(factor[:2], lower, atol=1e-12)
        assert np.isnan(factor[2:]).all()
        assert_allclose(solved, np.linalg.solve(lower, b[..., None])[..., 0], atol=1e-12)
        assert_allclose(back, np.linalg.solve(lower[0, 0].T, b.T).T, atol=1e-12)


@pytest.mark.parametrize("size", [3, 7, 30])
def test_gradients_of_cholesky_and_solves(size, traced):
    rng = np.random.default_rng(size)
    root, b, step = rng.normal(size=(3, 2, size, size))

    def f(root):
        lower = linalg.cholesky(root @ root.mT + np.eye(size))
        return (linalg.solve_lower(lower, b[0, 0]) * b[:, 1]).sum() + (lower * b).sum()

    expected = (f(root + 1e-6 * step) - f(root - 1e-6 * step)) / 2e-6
    assert np.sum(traced(jax.grad(f), root) * step) == pytest.approx(expected, rel=1e-6)
