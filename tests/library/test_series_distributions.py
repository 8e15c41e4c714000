"""Autoregressions and walks of several series, against dense covariances and statsmodels."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from statsmodels.tsa.arima_process import arma_acovf

from jbayes.errors import ModelError
from jbayes.library.distributions import DISTRIBUTIONS as D
from jbayes.library.series import Series

GROUP = np.array([2, 0, 1, 0, 2, 0, 3, 1, 0, 2, 1, 0])
TIME = np.array([1, 4, 0, 0, 0, 2, 0, 2, 1, 2, 1, 3])
SERIES, SAME = Series.sorted_by(TIME, GROUP), GROUP[:, None] == GROUP
PHI = np.array([[0.5, 0.3, -0.4], [1.2, -0.5, 0.1], [-0.7, 0, 0], [0.2, 0.2, 0.2]])
SIGMA, MU = np.array([0.5, 1, 2, 0.7]), np.array([1.0, -2, 0, 3])


def autoregressions(s):
    return D["AR"](12, phi=s * PHI[GROUP], sigma=SIGMA[GROUP], mu=MU[GROUP] + TIME, along=SERIES)


def walks(s, start=None):
    start = start or D["Normal"](mu=MU[GROUP], sigma=2.0)
    given = {"sigma": s * SIGMA[GROUP], "mu": 0.1 * GROUP, "init_dist": start}
    return D["GaussianRandomWalk"](12, along=SERIES, **given)


ACOV = np.array([arma_acovf(np.r_[1, -p], [1], 5, s**2) for p, s in zip(PHI, SIGMA, strict=True)])
CASES = {
    "AR": (autoregressions, MU[GROUP] + TIME, SAME * ACOV[GROUP, abs(TIME[:, None] - TIME)]),
    "long AR": (
        lambda s: D["AR"](130, phi=s * PHI[1:2], sigma=2.0, mu=1.0),
        np.ones(130),
        linalg.toeplitz(arma_acovf(np.r_[1, -PHI[1]], [1], 130, 4)),
    ),
    "walk": (
        walks,
        MU[GROUP] + 0.1 * GROUP * TIME,
        SAME * (4 + SIGMA[GROUP] ** 2 * np.minimum.outer(TIME, TIME)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_density_coordinates_and_gradient(case, traced):
    make, mean, cov = CASES[case]
    d = make(1.0)
    x = d.sample(np.random.default_rng(0), (3, d.size))
    exact = stats.multivariate_normal(mean, cov).logpdf(x)
    assert_allclose(d.logpdf(x), exact)
    assert_allclose(d.mean(), mean)
    u = d.to_free(x)
    assert_allclose(np.linalg.norm(u, axis=-1), np.linalg.norm(x, axis=-1))
    (value, density, _), slope = traced(
        lambda s, u: (make(s).from_free(u), jax.grad(lambda s: make(s).from_free(u)[1].sum())(s)),
        1.0,
        u,
    )
    assert_allclose(value, x)
    assert_allclose(density, exact)
    assert_allclose(slope, (make(1 + 1e-6).logpdf(x) - make(1 - 1e-6).logpdf(x)).sum() / 2e-6, 1e-5)


@pytest.mark.parametrize(
    ("case", "known"),
    [("AR", TIME < 0), ("AR", TIME < 2 - GROUP), ("walk", TIME < 0), ("walk", TIME % 2 == 1)],
)
def test_some_entries_given_the_others(case, known):
    make, mean, cov = CASES[case]
    x, inner = np.cos(np.arange(12.0)), cov[known][:, known]
    if known.any():
        exact = stats.multivariate_normal(mean[known], inner).logpdf(x[known])
        assert_allclose(make(1.0).marginal_logpdf(x, known), exact)
    drawn = make(1.0).conditional(np.random.default_rng(0), np.tile(x, (20_000, 1)), known)
    gain, sd = cov[:, known] @ np.linalg.inv(inner), np.sqrt(np.diag(cov))
    assert abs((drawn.mean(0) - mean - gain @ (x - mean)[known]) / sd).max() < 0.03
    assert abs((np.cov(drawn.T) - cov + gain @ cov[known]) / np.outer(sd, sd)).max() < 0.04


def test_each_entry_of_a_walk_given_the_others():
    (_, mean, cov), x, known = CASES["walk"], np.cos(np.arange(12.0)), np.arange(12) % 5 != 3
    precision = np.linalg.inv(cov[known][:, known])
    own = np.diag(precision)
    exact = stats.norm.logpdf(precision @ (x - mean)[known] / own, 0, own**-0.5)
    found = walks(1.0).given_others(x, known)
    assert_allclose(found[known], exact)
    gain = cov[~known][:, known] @ precision
    sd = np.sqrt(np.diag(cov[~known][:, ~known] - gain @ cov[known][:, ~known]))
    held_out = stats.norm.logpdf((x - mean)[~known], gain @ (x - mean)[known], sd)
    assert_allclose(found[~known], held_out)
    assert_allclose(D["MvNormal"](12, mu=mean, cov=cov).given_others(x, known), found)


def test_an_autoregression_is_only_continued():
    with pytest.raises(ModelError, match="only be continued"):
        autoregressions(1.0).marginal_logpdf(np.zeros(12), TIME != 1)


def test_walks_from_a_bounded_start():
    d, u = walks(1.0, D["Exponential"](lam=SIGMA[GROUP])), np.cos(np.arange(12.0))
    x, density, jacobian = d.from_free(u)
    later, first = TIME > 0, TIME == 0
    steps = stats.norm(0.1 * GROUP, SIGMA[GROUP]).logpdf(x - x[SERIES.previous])[later]
    exact = steps.sum() + stats.expon(scale=1 / SIGMA[GROUP]).logpdf(x)[first].sum()
    slopes = (d.from_free(u + 1e-6 * np.eye(12))[0] - x) / 1e-6
    assert_allclose([density - jacobian, jacobian], [exact, np.linalg.slogdet(slopes)[1]], 1e-5)
    assert_allclose(d.to_free(x), u)


def test_only_a_stationary_autoregression_has_a_density():
    phi = np.random.default_rng(0).uniform(-1.5, 1.5, (300, 1, 3))
    stationary = np.array([abs(np.roots(np.r_[1, -p[0]])).max() < 1 for p in phi])
    d = D["AR"](5, phi=phi, sigma=1.0)
    assert np.array_equal(d.logpdf(np.ones(5)) > -np.inf, stationary)
    drawn = d.sample(np.random.default_rng(0), (300, 5))
    assert np.array_equal(np.isfinite(drawn), np.repeat(stationary[:, None], 5, 1))


@pytest.mark.parametrize("phi", [[-0.5], [0.99], [1.2, -0.5]])
def test_an_autoregressions_standardised_coordinates_are_nearly_standard(phi):
    d = D["AR"](60, phi=np.array([phi]), sigma=2.0, mu=3.0)
    loc, scale = d.location_scale()
    basis = d.from_free(np.eye(60))[0]
    cov = linalg.toeplitz(arma_acovf(np.r_[1, -np.array(phi)], [1], 60, 4))
    variances = np.linalg.eigvalsh(basis @ cov @ basis.T / np.outer(scale, scale))
    assert_allclose(loc @ basis, 3)
    assert np.median(variances) == pytest.approx(1, abs=0.05)
    assert 0.1 < variances.min() < variances.max() < 10
