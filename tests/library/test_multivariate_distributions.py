"""Vector- and matrix-valued distributions: densities, coordinates, draws and partial rows."""

import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import null_space
from scipy.special import betaln, logsumexp

from jbayes.errors import ModelError
from jbayes.library.distributions import DISTRIBUTIONS, Choice

D = SimpleNamespace(**DISTRIBUTIONS)
A = np.array([0.7, 2.0, 3.5, 1.2])
P = A / A.sum()
MU = np.array([1.0, -2.0, 0.5, 0.0])


def covariance(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    return root @ root.T / size + np.eye(size)


def walk(size, drift=0.3):
    """The mean and covariance of a walk from Normal(1, 2) with steps of sd 0.5."""
    time = np.arange(size)
    return 1 + drift * time, 4 + 0.25 * np.minimum.outer(time, time)


def make_walk(size, s=1.0, start=None):
    start = start or D.Normal(mu=1, sigma=2 * s)
    return D.GaussianRandomWalk(size, sigma=0.5 * s, mu=0.3, init_dist=start)


def two_normals(s=1.0):
    parts = D.MvNormal(4, mu=np.stack([MU, -MU]), cov=s * covariance(4))
    return D.Mixture(4, w=[0.3, 0.7], d=parts)


def two_normals_logpdf(x, keep=slice(None)):
    cov = covariance(4)[keep][:, keep]
    parts = [stats.multivariate_normal(mu[keep], cov).logpdf(x[..., keep]) for mu in (MU, -MU)]
    return np.logaddexp(np.log(0.3) + parts[0], np.log(0.7) + parts[1])


def lkj(x, eta=2.0):
    from numpyro.distributions import LKJCholesky

    return jax.jit(lambda x: LKJCholesky(4, eta).log_prob(x))(x)


def correlations(x, eta=2.0, size=4):
    """Equation 16 of Lewandowski, Kurowicka and Joe."""
    k = np.arange(1, size)
    beta = eta + (size - k - 1) / 2
    constant = (size - k) @ ((2 * beta - 1) * np.log(2) + betaln(beta, beta))
    return (eta - 1) * np.linalg.slogdet(x)[1] - constant


def normal(mean, cov):
    return stats.multivariate_normal(mean, cov, allow_singular=True).logpdf


# A distribution as a function of a traced number that is 1, and its log density.
CASES = {
    "cov": (lambda s: D.MvNormal(4, mu=s * MU, cov=s * covariance(4)), normal(MU, covariance(4))),
    "large cov": (
        lambda s: D.MvNormal(6, mu=np.ones(6), cov=s * covariance(6) + (s - 1)),
        normal(np.ones(6), covariance(6)),
    ),
    "chol": (
        lambda s: D.MvNormal(4, mu=MU, chol=s * np.linalg.cholesky(covariance(4))),
        normal(MU, covariance(4)),
    ),
    "zero sum": (lambda s: D.ZeroSumNormal(4, sigma=2 * s), normal(np.zeros(4), 4 * np.eye(4) - 1)),
    "zero sums": (
        lambda s: D.ZeroSumNormal(4, sigma=2 * s, axes=(3, 4)),
        lambda x: normal(np.zeros(12), np.kron(np.eye(3) - 1 / 3, 4 * np.eye(4) - 1))(
            x.reshape(-1, 12)
        ),
    ),
    "walk": (lambda s: make_walk(5, s), normal(*walk(5))),
    "long walk": (lambda s: make_walk(130, s), normal(*walk(130))),
    "walk from a positive start": (
        lambda s: make_walk(4, s, D.Exponential(lam=s)),
        lambda x: -x[:, 0] + stats.norm(0.3, 0.5).logpdf(np.diff(x)).sum(-1),
    ),
    "Dirichlet": (lambda s: D.Dirichlet(4, a=s * A), lambda x: stats.dirichlet(A).logpdf(x.T)),
    "Multinomial": (
        lambda s: D.Multinomial(4, n=9, logit_p=s * np.log(A)),
        stats.multinomial(9, P).logpmf,
    ),
    "DirichletMultinomial": (
        lambda s: D.DirichletMultinomial(4, n=9, a=s * A),
        stats.dirichlet_multinomial(A, 9).logpmf,
    ),
    "Student": (
        lambda s: D.MvStudentT(4, nu=7 * s, mu=s * MU, scale=s * covariance(4)),
        stats.multivariate_t(MU, covariance(4), 7).logpdf,
    ),
    "LKJ": (lambda s: D.LKJCholesky(4, n=4, eta=2 * s), lkj),
    "correlations": (lambda s: D.LKJ(4, eta=2 * s), correlations),
    "Ordered": (
        lambda s: D.Ordered(3, d=D.Normal(mu=s, sigma=2)),
        lambda x: stats.norm(1, 2).logpdf(x).sum(-1) + np.log(6),
    ),
    "Ordered within bounds": (
        lambda s: D.Ordered(3, d=D.Uniform(lower=0, upper=2 * s * np.ones(1))),
        lambda x: np.full(len(x), np.log(6 / 8)),
    ),
    "mixture of Normals": (two_normals, two_normals_logpdf),
    "mixture of Dirichlets": (
        lambda s: D.Mixture(4, w=[0.5, 0.5], d=[D.Dirichlet(4, a=s * A), D.Dirichlet(4, a=A + 3)]),
        lambda x: logsumexp([stats.dirichlet(a).logpdf(x.T) for a in (A, A + 3)], 0, 0.5),
    ),
}


def draws(d, count):
    return d.sample(np.random.default_rng(3), (count, *d.event_shape))


@pytest.mark.parametrize("case", CASES)
def test_density_and_its_gradient(case, traced):
    make, expected = CASES[case]
    x = draws(make(1.0), 5)
    assert not make(1.0).outside(x).any()
    assert_allclose(make(1.0).logpdf(x), expected(x))
    got, slope = traced(
        lambda s, x: (make(s).logpdf(x), jax.jacrev(lambda s: make(s).logpdf(x))(s)), 1.0, x
    )
    assert_allclose(got, expected(x))
    change = (make(1 + 1e-6).logpdf(x) - make(1 - 1e-6).logpdf(x)) / 2e-6
    assert_allclose(slope, change, rtol=1e-5, atol=1e-7)


def measured(case, x):
    """The coordinates in which the density is a density."""
    if case == "zero sums":
        return x.ravel() @ np.kron(null_space(np.ones((1, 3))), null_space(np.ones((1, 4))))
    if case in ("LKJ", "correlations"):
        return x[np.tril_indices(4, -1)]
    if case == "zero sum":
        return x @ null_space(np.ones((1, 4)))
    return x[:-1] if "Dirichlet" in case else x


@pytest.mark.parametrize("case", [case for case in CASES if "Multinomial" not in case])
def test_free_coordinates(case, traced):
    make = CASES[case][0]
    d = make(1.0)
    u = np.random.default_rng(0).normal(size=(2, 3, *d.free_shape()))
    x, density, jacobian = d.from_free(u)
    assert_allclose(d.to_free(x), u, atol=1e-10)
    assert_allclose(density, d.logpdf(x) + jacobian)

    def program(s, u):
        slopes = jax.jacfwd(lambda u: measured(case, make(s).from_free(u)[0]))(u[0, 0])
        return make(s).from_free(u), slopes.reshape(len(slopes), -1)

    got, slopes = traced(program, 1.0, u)
    for each, expected in zip(got, (x, density, jacobian), strict=True):
        assert_allclose(each, expected, atol=1e-10)
    assert_allclose(np.linalg.slogdet(slopes)[1], jacobian[0, 0], atol=1e-10)


@pytest.mark.parametrize("case", [case for case in CASES if case != "long walk"])
def test_draws_follow_the_density(case):
    """Their mean is the mean, and under them the ratio to a nearby density averages 1."""
    make = CASES[case][0]
    x = draws(make(1.0), 40_000)
    assert np.all(abs(x.mean(0) - make(1.0).mean()) <= 4.5 * x.std(0) / 200 + 1e-12)
    ratio = np.exp(make(0.9).logpdf(x) - make(1.0).logpdf(x))
    assert abs(ratio.mean() - 1) < 4 * ratio.std() / 200


@pytest.mark.parametrize("case", CASES)
def test_unknown_arguments_rule_nothing_out(case):
    make = CASES[case][0]
    d = make(np.nan)
    assert not any(np.any(broken) for broken in d.violations().values())
    assert not d.outside(draws(make(1.0), 5)).any()
    assert d.free_shape() == make(1.0).free_shape()
    assert d.coordinates == make(1.0).coordinates


KNOWN = np.array([[1, 0, 1, 0], [0, 0, 1, 1], [0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]], bool)
GAUSSIANS = {
    "cov": (CASES["cov"][0], MU, covariance(4)),
    "chol": (CASES["chol"][0], MU, covariance(4)),
    "zero sum": (CASES["zero sum"][0], np.zeros(4), 4 * np.eye(4) - 1),
    "walk": (lambda s: make_walk(4, s), *walk(4)),
}


@pytest.mark.parametrize("case", GAUSSIANS)
def test_partial_rows_of_gaussians(case, traced):
    make, mean, cov = GAUSSIANS[case]
    x = np.where(KNOWN, draws(make(1.0), 5), -77.0)
    expected = [
        normal(mean[k], cov[k][:, k])(row[k]) if k.any() else 0
        for row, k in zip(x, KNOWN, strict=True)
    ]
    assert_allclose(make(1.0).marginal_logpdf(x, KNOWN), expected)
    assert_allclose(traced(lambda s: make(s).marginal_logpdf(x, KNOWN), 1.0), expected)
    filled = make(1.0).conditional(np.random.default_rng(0), np.tile(x, (20_000, 1, 1)), KNOWN)
    for i, k in enumerate(KNOWN):
        gain = cov[:, k] @ np.linalg.pinv(cov[k][:, k])
        assert_allclose(filled[:, i].mean(0), mean + gain @ (x[i] - mean)[k], atol=0.05)
        assert_allclose(np.cov(filled[:, i].T), cov - gain @ cov[k], rtol=0.05, atol=0.05)


@pytest.mark.parametrize("shape", [(), (2, 1), (700,)])
def test_rows_with_common_and_rare_patterns_of_gaps(shape, traced):
    """The covariance is shared by all rows, or by those of a draw, or by none."""

    def make(scale):
        return D.MvNormal(5, mu=np.zeros(5), cov=scale[..., None, None] * covariance(5))

    rng = np.random.default_rng(0)
    x, scale, known = rng.normal(size=(700, 5)), 1 + rng.random(shape), np.ones((700, 5), bool)
    known[::3, 1:3], known[1::10] = False, rng.random((70, 5)) < 0.6
    scale, expected = np.asarray(scale), np.zeros(np.broadcast_shapes(shape, (700,)))
    for row in np.flatnonzero(known.any(1)):
        cov, seen = covariance(5)[known[row]][:, known[row]], x[row, known[row]]
        own = np.broadcast_to(scale, expected.shape)[..., row]
        square = seen @ np.linalg.solve(cov, seen) / own + np.linalg.slogdet(cov)[1]
        expected[..., row] = -0.5 * (square + len(seen) * np.log(2 * np.pi * own))
    assert_allclose(make(scale).marginal_logpdf(x, known), expected)
    if not shape:
        slope = traced(jax.grad(lambda s: make(s).marginal_logpdf(x, known).sum()), scale)
        ends = (make(scale + h).marginal_logpdf(x, known).sum() for h in (1e-6, -1e-6))
        assert_allclose(slope, np.subtract(*ends) / 2e-6, rtol=1e-6)


def test_partial_rows_of_shares(traced):
    k, rng = KNOWN[0], np.random.default_rng(0)
    x, counts = np.array([0.1, 5, 0.3, -5]), np.array([2.0, 0.5, 3, -5])
    merged = np.array([A[0], A[2], A[1] + A[3]])

    def marginals(a):
        counted = D.Multinomial(4, n=9, p=a / a.sum()).marginal_logpdf(counts, k)
        return D.Dirichlet(4, a=a).marginal_logpdf(x, k), counted

    expected = [
        stats.dirichlet(merged).logpdf([0.1, 0.3, 0.6]),
        stats.multinomial(9, merged / A.sum()).logpmf([2, 3, 4]),
    ]
    assert_allclose(marginals(A), expected)
    assert_allclose(traced(marginals, A), expected)
    for d, row, left in ((D.Dirichlet(4, a=A), x, 0.6), (D.Multinomial(4, n=9, p=P), counts, 4)):
        filled = d.conditional(rng, np.tile(row, (20_000, 1)), k)
        assert not d.outside(filled).any()
        assert_allclose(filled.mean(0), np.where(k, row, left * A / merged[2]), rtol=0.02)
        assert_allclose(d.marginal_logpdf(filled[:5], KNOWN)[3:], [d.logpdf(filled[3]), 0])
        assert d.marginal_logpdf(row * 5, k) == -np.inf


def test_partial_rows_of_a_mixture():
    k, x = KNOWN[0], np.array([0.3, 9, 0.1, 9])
    assert_allclose(two_normals().marginal_logpdf(x, k), two_normals_logpdf(x, k))
    filled = two_normals().conditional(np.random.default_rng(0), np.tile(x, (20_000, 1)), k)
    grid = np.linspace(-10, 10, 401)
    rows = np.where(np.arange(4) == 1, grid[:, None], x)
    weights = np.exp(two_normals_logpdf(rows, [0, 1, 2]))
    assert filled[:, 1].mean() == pytest.approx(np.average(grid, weights=weights), abs=0.06)


def test_a_walk_is_forecast_from_its_last_known_value():
    d = make_walk(6, start=D.Flat())
    x, known = np.tile([5.0, 7, 0, 0, 0, 0], (20_000, 1)), np.arange(6) < 2
    ahead = d.conditional(np.random.default_rng(0), x, known)[:, 2:]
    assert_allclose(ahead.mean(0), 7 + 0.3 * np.arange(1, 5), atol=0.03)
    assert_allclose(ahead.var(0), 0.25 * np.arange(1, 5), rtol=0.04)
    assert_allclose(d.marginal_logpdf(x[0], known), stats.norm(0.3, 0.5).logpdf(2))
    with pytest.raises(ModelError, match="first entry is missing"):
        d.marginal_logpdf(x[0], ~known)


def test_a_walks_standardised_coordinates_are_standard_normal():
    d = make_walk(5)
    loc, scale = d.location_scale()
    z = ((d.to_free(draws(d, 40_000)) - loc) / scale)[:, 1:]
    assert_allclose(z.mean(0), 0, atol=0.02)
    assert_allclose(np.cov(z.T), np.eye(4), atol=0.03)


def test_rows_without_a_formula_must_be_wholly_known_or_wholly_missing():
    d, x = CASES["Ordered"][0](1.0), np.array([[0.0, 1, 2], [3, 2, 1]])
    assert_allclose(d.marginal_logpdf(x, np.array([[True], [False]])), [d.logpdf(x[0]), 0])
    with pytest.raises(ModelError, match="Only some entries"):
        d.marginal_logpdf(x, np.array([True, False, True]))


def test_lkj_constant_is_the_volume_of_the_correlation_matrices():
    assert D.LKJCholesky(n=3, eta=1).logpdf(np.eye(3)) == pytest.approx(-math.log(math.pi**2 / 2))
    assert D.LKJCholesky(n=1, eta=1).from_free(np.zeros(0))[0] == [[1]]


def test_unlike_ordered_entries_lack_a_constant_but_are_drawn_exactly():
    d = D.Ordered(2, d=D.Normal(mu=np.array([0.5, 0]), sigma=1))
    assert not d.normalised and CASES["Ordered"][0](1.0).normalised
    gap = stats.truncnorm(0.5 / 2**0.5, np.inf, -0.5, 2**0.5)
    assert stats.kstest(np.diff(draws(d, 5000))[:, 0], gap.cdf).pvalue > 0.001
    with pytest.raises(ModelError, match="too seldom in order"):
        draws(D.Ordered(2, d=D.Normal(mu=np.array([50.0, 0]), sigma=1)), 10)


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("fault", ["indefinite", "singular", "skew", "upper factor"])
def test_a_bad_covariance_has_no_density_and_spoils_no_gradient(size, fault, traced):
    spelling = "chol" if fault == "upper factor" else "cov"
    matrix = {"indefinite": 2 - np.eye(size), "singular": np.ones((size, size))}.get(
        fault, np.eye(size) + 0.1 * np.tri(size, k=-1).T
    )

    def make(matrix):
        return D.MvNormal(size, mu=np.zeros(size), **{spelling: matrix})

    def program(matrix):
        value, pull = jax.vjp(lambda m: make(m).logpdf(np.ones(size)), matrix)
        return value, pull(0.0)[0]

    assert all(make(matrix).violations().values())
    value, slope = traced(program, matrix)
    assert value == make(matrix).logpdf(np.ones(size)) == -np.inf
    assert not slope.any()


def test_a_condition_chooses_between_vectors():
    parts = [D.MvNormal(4, mu=mu, cov=covariance(4)) for mu in (MU, MU + 100)]
    d = Choice(condition=np.array([1.0, 0.0]), yes=parts[0], no=parts[1])
    x = d.sample(np.random.default_rng(0), (2, 4))
    assert_allclose(d.logpdf(x), [parts[0].logpdf(x[0]), parts[1].logpdf(x[1])])
    assert_allclose(x, d.mean(), atol=6)
