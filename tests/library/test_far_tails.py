"""Skewed families and waiting times against mpmath, far out and at extreme shapes."""

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jbayes.library.distributions import DISTRIBUTIONS


def skew_normal(x, mu, sigma, alpha):
    z = (x - mu) / sigma
    h, a = abs(z), alpha if z < 0 else -alpha

    # Owen's integral from |a| up, less its largest factor, in steps of its own scale.
    def wedge(t):
        return mp.exp(-h * h * t * (abs(a) + t / 2)) / (1 + (abs(a) + t) ** 2)

    unit = 1 / (h * h * abs(a) + h + 1 / (1 + abs(a)))
    with mp.workdps(25):
        area = mp.quad(lambda t: wedge(unit * t) / wedge(0), [0, 30, mp.inf], maxdegree=5)
    thin = area * unit * wedge(0) * mp.exp(-h * h * (1 + a * a) / 2) / mp.pi
    beyond = thin if a >= 0 else 2 * mp.ncdf(-h) - thin
    tails = (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)
    return 2 * mp.npdf(z) * mp.ncdf(alpha * z) / sigma, *tails


def ex_gaussian(x, mu, sigma, nu):
    z, k = (x - mu) / sigma, sigma / nu
    term = mp.exp(k * k / 2 - k * z) * mp.ncdf(z - k)
    return term / nu, mp.ncdf(z) - term, mp.ncdf(-z) + term


def wald(x, mu, lam):
    root = mp.sqrt(lam / x)
    a, term = root * (x / mu - 1), mp.exp(2 * lam / mu) * mp.ncdf(-root * (x / mu + 1))
    return root / x * mp.npdf(a), mp.ncdf(a) + term, mp.ncdf(-a) - term


def asymmetric_laplace(x, mu, b, kappa):
    fall = mp.exp((x - mu) * b * (1 / kappa if x < mu else -kappa))
    beyond = fall * (kappa**2 if x < mu else 1) / (1 + kappa**2)
    tails = (beyond, 1 - beyond) if x < mu else (1 - beyond, beyond)
    return fall * b / (kappa + 1 / kappa), *tails


def gen_extreme(x, mu, sigma, xi):
    z = (x - mu) / sigma
    t = mp.exp(-mp.log1p(xi * z) / xi if xi else -z)
    return t ** (xi + 1) * mp.exp(-t) / sigma, mp.exp(-t), -mp.expm1(-t)


def log_logistic(x, shape, scale):
    odds = (x / scale) ** shape
    return shape / x * odds / (1 + odds) ** 2, odds / (1 + odds), 1 / (1 + odds)


def gompertz(x, concentration, rate):
    total = concentration * mp.expm1(rate * x)
    return concentration * rate * mp.exp(rate * x - total), -mp.expm1(-total), mp.exp(-total)


# Each row is a value and then the arguments.
CASES = {
    "SkewNormal": (skew_normal, [
        (-80, 1, 2, 3), (80, 1, 2, 3), (-9, 0, 1, -0.01), (1, 1, 2, 4), (-0.02, 0, 1, 500),
        (1e-3, 0, 1, 500), (12, 0, 1, 0),
    ]),
    "ExGaussian": (ex_gaussian, [
        (-300, 1, 2, 3), (3000, 1, 2, 3), (1, 1, 2, 2), (2, 0, 1, 1e-7), (30, 0, 1, 0.01),
        (-3, 0, 1, 1e9), (2, 0, 1e-7, 1), (-24.9, 0, 1, 300), (1e-3, 0, 1e-3, 1e3),
    ]),
    "Wald": (wald, [
        (1e-4, 2, 5), (1e4, 2, 5), (2, 2, 5), (1.1, 1, 1e5), (0.9, 1, 1e5), (1e12, 1, 1e-9),
        (50, 1e9, 1e-6),
    ]),
    "AsymmetricLaplace": (asymmetric_laplace, [
        (-900, 1, 2, 3), (900, 1, 2, 3), (2, 1, 1, 1e-6), (0, 1, 1, 1e6),
    ]),
    "GenExtreme": (gen_extreme, [
        (1e30, 1, 2, 0.3), (-5.6, 1, 2, 0.3), (7.666, 1, 2, -0.3), (-90, 1, 2, -0.3),
        (900, 0, 1, 0), (-5, 0, 1, 0), (3, 0, 1, 1e-9), (3, 0, 1, -3.3e-5), (3, 0, 1, 3.4e-5),
    ]),
    "LogLogistic": (log_logistic, [(1e-90, 5, 3), (1e90, 5, 3), (3, 0.01, 3)]),
    "Gompertz": (gompertz, [(1e-30, 0.3, 2), (40, 0.3, 2), (1, 1e9, 1e-9), (90, 1e-40, 1)]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_density_and_tails_with_their_gradients(name, traced):
    (exact, rows), family = CASES[name], DISTRIBUTIONS[name]
    columns = list(np.array(rows, float).T)
    # One direction for each row, which moves every argument by a share of its size.
    sizes = np.where(np.array(columns) == 0, 1e-3, np.abs(columns))
    direction = sizes * np.array([1, -0.3, 0.6, 0.8])[: len(columns), None]

    def figures(x, *arguments):
        d = family(**{p.name: value for p, value in zip(family.params, arguments, strict=False)})
        return d.logpdf(x), *d.tails(x)

    def program(*columns):
        values, pull = jax.vjp(lambda *given: jax.numpy.stack(figures(*given)), *columns)
        slopes = jax.vmap(pull)(np.eye(3)[..., None] * np.ones(len(rows)))
        return values, sum(slope * step for slope, step in zip(slopes, direction, strict=True))

    expected, slopes = [], []
    with mp.workdps(70):
        for row, step in zip(rows, direction.T, strict=True):
            up, down = (
                [
                    mp.log(p)
                    for p in exact(*(mp.mpf(v) + h * s for v, s in zip(row, step, strict=True)))
                ]
                for h in (mp.mpf("1e-13"), mp.mpf("-1e-13"))
            )
            expected.append([float(a + b) / 2 for a, b in zip(up, down, strict=True)])
            slopes.append([float(a - b) / 2e-13 for a, b in zip(up, down, strict=True)])
    values, found = traced(program, *columns)
    assert_allclose(np.transpose(figures(*columns)), expected, rtol=1e-9, atol=1e-30)
    assert_allclose(values.T, expected, rtol=1e-9, atol=1e-30)
    assert_allclose(found.T, slopes, rtol=1e-6, atol=1e-9)


def test_ordered_probit_far_from_its_cutpoints(traced):
    cuts, x = np.array([-1.0, 0.0, 1e-5]), np.arange(4.0)

    def logpdf(eta):
        return DISTRIBUTIONS["OrderedProbit"](eta=eta[:, None], cutpoints=cuts).logpdf(x)

    def exact(eta, k):
        low, high = (mp.mpf([-np.inf, *cuts, np.inf][j]) - eta for j in (k, k + 1))
        return mp.log(mp.ncdf(high) - mp.ncdf(low) if eta > 0 else mp.ncdf(-low) - mp.ncdf(-high))

    eta = np.array([-200, 0.3, 200])
    slopes = traced(lambda eta: jax.jacrev(logpdf)(eta).sum(-1), eta)
    with mp.workdps(40):
        expected = [[float(exact(e, k)) for k in range(4)] for e in eta]
        change = [[float(mp.diff(lambda v, k=k: exact(v, k), e)) for k in range(4)] for e in eta]
    assert_allclose(logpdf(eta), expected, rtol=1e-9, atol=1e-30)
    assert_allclose(slopes, change, rtol=1e-6, atol=1e-30)


def test_means_at_extreme_shapes():
    xi = np.array([0, 1e-9, 9e-5, -2e-4, 0.9])
    with mp.workdps(40):
        expected = [np.euler_gamma, *(float((mp.gamma(1 - mp.mpf(v)) - 1) / v) for v in xi[1:])]
    assert_allclose(DISTRIBUTIONS["GenExtreme"](mu=0, sigma=1, xi=xi).mean(), expected, 1e-10)
    assert np.isnan(DISTRIBUTIONS["GenExtreme"](mu=0, sigma=1, xi=[1, 2.5]).mean()).all()
    assert np.isnan(DISTRIBUTIONS["LogLogistic"](shape=[0.4, 1], scale=1).mean()).all()
    c = np.array([1e-30, 499, 501, 1e9])
    expected = [float(mp.exp(v) * mp.e1(v)) for v in c]
    assert_allclose(DISTRIBUTIONS["Gompertz"](concentration=c, rate=1).mean(), expected, 1e-10)


def test_wald_draws_with_almost_no_drift():
    draws = DISTRIBUTIONS["Wald"](mu=1e20, lam=2).sample(np.random.default_rng(0), (5000,))
    assert stats.kstest(draws, stats.levy(scale=2).cdf).pvalue > 0.01


def test_multivariate_families_near_their_limits():
    x, a = np.array([3.0, 0, 6]), np.array([0.2, 0.3, 0.5])
    found = DISTRIBUTIONS["DirichletMultinomial"](3, n=9, a=1e14 * a).logpdf(x)
    assert found == pytest.approx(stats.multinomial(9, a).logpmf(x), abs=1e-10)
    found = DISTRIBUTIONS["MvStudentT"](3, nu=1e14, mu=a, scale=np.eye(3)).logpdf(x)
    assert found == pytest.approx(stats.norm(a).logpdf(x).sum(), abs=1e-9)


@pytest.mark.parametrize("nu", [5.0, np.linspace(3, 9, 700)], ids=["shared", "by row"])
def test_partial_rows_of_student(nu):
    rng = np.random.default_rng(0)
    scale, x, known = np.eye(5) + 0.5, rng.normal(size=(700, 5)), np.ones((700, 5), bool)
    known[::3, 1:3], known[1:40:3, 4] = False, False
    found = DISTRIBUTIONS["MvStudentT"](5, nu=nu, mu=np.ones(5), Sigma=scale).marginal_logpdf(
        x, known
    )
    for row in (0, 1, 2, 699):
        k, own = known[row], np.broadcast_to(nu, 700)[row]
        law = stats.multivariate_t(np.ones(k.sum()), scale[k][:, k], own)
        assert found[row] == pytest.approx(law.logpdf(x[row, k]))


def test_a_gap_beside_an_outlier_has_a_wider_student():
    d = DISTRIBUTIONS["MvStudentT"](2, nu=3, mu=np.ones(2), scale=[[1, 0.6], [0.6, 1]])
    filled = d.conditional(
        np.random.default_rng(0), np.full((5000, 2), 9.0), np.array([True, False])
    )
    law = stats.t(4, 1 + 0.6 * 8, np.sqrt((3 + 64) / 4 * 0.64))
    assert stats.kstest(filled[:, 1], law.cdf).pvalue > 0.01


def test_partial_rows_of_dirichlet_multinomial():
    d = DISTRIBUTIONS["DirichletMultinomial"](3, n=9, a=[0.5, 2, 3])
    x, known = np.array([4.0, -7, -7]), np.array([True, False, False])
    assert d.marginal_logpdf(x, known) == pytest.approx(stats.betabinom(9, 0.5, 5).logpmf(4))
    filled = d.conditional(np.random.default_rng(0), np.tile(x, (20_000, 1)), known)
    shares = np.bincount(filled[:, 1].astype(int)) / 20_000
    assert_allclose(shares, stats.betabinom(5, 2, 3).pmf(range(6)), atol=0.01)
