"""Distributions made from others."""

from itertools import pairwise
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jbayes.errors import ModelError
from jbayes.library.distributions import DISTRIBUTIONS, Choice

D = SimpleNamespace(**DISTRIBUTIONS)
inf = np.inf
N, G, PO = stats.norm(1, 2), stats.gamma(2.5), stats.poisson(3)


def normal(s):
    return D.Normal(mu=s, sigma=2)


def gamma(s):
    return D.Gamma(alpha=2.5 * s, beta=1)


def poisson(s):
    return D.Poisson(mu=3 * s)


def counts(pmf):
    return None, {float(k): pmf(k) for k in range(60) if pmf(k)}


def cut(law, lower, upper):
    return lambda x: law.pdf(x) * ((x >= lower) & (x <= upper)) / (law.sf(lower) - law.sf(upper))


# A distribution as a function of a traced number that is 1; its density; its point masses.
CASES = {
    "truncated": (lambda s: D.Truncated(d=normal(s), lower=-s, upper=4), cut(N, -1, 4), {}),
    "truncated above": (lambda s: D.Truncated(d=normal(s), upper=0.5), cut(N, -inf, 0.5), {}),
    "truncated gamma": (lambda s: D.Truncated(d=gamma(s), lower=2), cut(G, 2, inf), {}),
    "truncated twice": (
        lambda s: D.Truncated(d=D.Truncated(d=gamma(s), lower=2), lower=-1, upper=4),
        cut(G, 2, 4),
        {},
    ),
    "truncated count": (
        lambda s: D.Truncated(d=poisson(s), lower=2, upper=5.5),
        *counts(lambda k: (2 <= k <= 5) * PO.pmf(k) / (PO.cdf(5) - PO.cdf(1))),
    ),
    "censored": (
        lambda s: D.Censored(d=normal(s), lower=0, upper=4),
        lambda x: N.pdf(x) * ((x > 0) & (x < 4)),
        {0.0: N.cdf(0), 4.0: N.sf(4)},
    ),
    "censored count": (
        lambda s: D.Censored(d=poisson(s), upper=5),
        *counts(lambda k: PO.pmf(k) * (k < 5) + PO.sf(4) * (k == 5)),
    ),
    "mixture": (
        lambda s: D.Mixture(w=[0.3, 0.7], d=D.Normal(mu=s * np.array([1, -2]), sigma=[2, 1])),
        lambda x: 0.3 * N.pdf(x) + 0.7 * stats.norm(-2).pdf(x),
        {},
    ),
    "listed mixture": (
        lambda s: D.Mixture(logit_w=s * np.log([3, 7]), d=[normal(s), gamma(s)]),
        lambda x: 0.3 * N.pdf(x) + 0.7 * G.pdf(x),
        {},
    ),
    "mixture of truncations": (
        lambda s: D.Mixture(w=[0.5, 0.5], d=D.Truncated(d=normal(s), lower=[0, 2])),
        lambda x: (cut(N, 0, inf)(x) + cut(N, 2, inf)(x)) / 2,
        {},
    ),
    "truncated mixture": (
        lambda s: D.Truncated(d=D.Mixture(w=[0.5, 0.5], d=[normal(s), gamma(s)]), lower=2),
        lambda x: (x >= 2) * (N.pdf(x) + G.pdf(x)) / (N.sf(2) + G.sf(2)),
        {},
    ),
    "mixture with a point mass": (
        lambda s: D.Mixture(w=[0.5, 0.5], d=[normal(s), D.Censored(d=normal(s), lower=0)]),
        lambda x: N.pdf(x) * (1 + (x > 0)) / 2,
        {0.0: N.cdf(0) / 2},
    ),
    "zero inflated": (
        lambda s: D.ZeroInflated(d=poisson(s), p_zero=0.2 * s),
        *counts(lambda k: 0.8 * PO.pmf(k) + 0.2 * (k == 0)),
    ),
    "hurdle count": (
        lambda s: D.ZeroInflated(d=D.Truncated(d=poisson(s), lower=1), logit_p_zero=s - 1),
        *counts(lambda k: 0.5 * PO.pmf(k) / PO.sf(0) if k else 0.5),
    ),
    "continuous hurdle": (
        lambda s: D.ZeroInflated(d=normal(s), p_zero=0.2),
        lambda x: 0.8 * N.pdf(x),
        {0.0: 0.2},
    ),
    "censored zero inflation": (
        lambda s: D.Censored(d=D.ZeroInflated(d=gamma(s), p_zero=0.2), upper=4),
        lambda x: 0.8 * G.pdf(x) * (x < 4),
        {0.0: 0.2, 4.0: 0.8 * G.sf(4)},
    ),
    "shifted": (
        lambda s: D.Shifted(d=D.Truncated(d=gamma(s), lower=1), by=s),
        lambda x: cut(G, 1, inf)(x - 1),
        {},
    ),
    "shifted count": (lambda s: D.Shifted(d=poisson(s), by=2), *counts(lambda k: PO.pmf(k - 2))),
    "shifted point mass": (
        lambda s: D.Shifted(d=D.ZeroInflated(d=normal(s), p_zero=0.2), by=3),
        lambda x: 0.8 * N.pdf(x - 3),
        {3.0: 0.2},
    ),
    "censored shift": (
        lambda s: D.Censored(d=D.Shifted(d=normal(s), by=1 - 2 * s), upper=4),
        lambda x: N.pdf(x + 1) * (x < 4),
        {4.0: N.sf(5)},
    ),
    "choice": (lambda s: Choice(condition=s - 2, yes=gamma(s), no=normal(s)), G.pdf, {}),
}
X = np.array([-3.0, -0.5, 0, 0.25, 1, 3, 4.5, 5, 9])
EDGES = np.array([-40.0, -3, -1, -0.5, 0, 0.25, 0.5, 1, 2, 3, 4, 4.5, 5, 9, 60])


def integral(f, atoms, upto=inf, power=0):
    total = sum(p * x**power for x, p in atoms.items() if x <= upto)
    ends = EDGES[upto >= EDGES] if f else []
    pieces = pairwise(ends)
    return total + sum(integrate.fixed_quad(lambda x: x**power * f(x), *e, n=80)[0] for e in pieces)


@pytest.mark.parametrize("case", CASES)
def test_density_tails_mean_and_draws(case, traced):
    make, f, atoms = CASES[case]
    d = make(1.0)
    density = np.array([atoms.get(x, f(x) if f else 0) for x in X])
    cdf = np.array([integral(f, atoms, x) for x in X])
    before = cdf - [atoms.get(x, 0) for x in X]

    def figures(s):
        d = make(s)
        return d.logpdf(X), *d.tails(X)

    def total(s):
        values = jax.numpy.stack(figures(s))
        return jax.numpy.where(values > -inf, values, 0).sum(), values

    slope, got = traced(jax.grad(total, has_aux=True), 1.0)
    for each in (got, figures(1.0)):
        assert_allclose(np.exp(each), [density, cdf, 1 - cdf], atol=1e-9)
    up, down = (np.nan_to_num(figures(1 + h), neginf=0).sum() for h in (1e-6, -1e-6))
    assert slope == pytest.approx((up - down) / 2e-6, rel=1e-5)
    assert_allclose(np.exp(d.tails(X, strict=True)), [before, 1 - before], atol=1e-9)
    assert np.array_equal(d.outside(X), density == 0)
    assert d.mean() == pytest.approx(integral(f, atoms, power=1), rel=1e-5)
    draws = d.sample(np.random.default_rng(2), (20_000, 1))
    assert_allclose((draws <= X).mean(0), cdf, atol=0.012)

    unknown = make(np.nan)
    assert not any(np.any(broken) for broken in unknown.violations().values())
    assert not unknown.outside(draws).any()


@pytest.mark.parametrize("case", [case for case, (_, _, atoms) in CASES.items() if not atoms])
def test_free_coordinates(case, traced):
    make, u = CASES[case][0], np.array([-2.0, 0.3, 1.5])
    d = make(1.0)
    x, density, jacobian = d.from_free(u)
    assert_allclose(d.to_free(x), u)
    assert_allclose(density, d.logpdf(x) + jacobian)
    got, slopes = traced(lambda s, u: jax.jvp(make(s).from_free, (u,), (u * 0 + 1,)), 1.0, u)
    assert_allclose(got, (x, density, jacobian), atol=1e-12)
    assert_allclose(np.log(slopes[0]), jacobian, atol=1e-12)


def test_each_entry_may_have_its_own_kind_of_interval(traced):
    lower, upper = np.array([-inf, 1, -inf, 1]), np.array([inf, inf, 3, 3])
    u = np.array([1e6, 0, 0, 0])

    def value(lower, upper, u):
        return D.Truncated(d=normal(1.0), lower=lower, upper=upper).from_free(u)[0]

    assert_allclose(value(lower, upper, u), [1e6, 2, 2, 2])
    slopes = traced(jax.grad(lambda *given: value(*given).sum(), (0, 1, 2)), lower, upper, u)
    assert_allclose(slopes, [[0, 1, 0, 0.5], [0, 0, 1, 0.5], [1, 1, 1, 0.5]])


@pytest.mark.parametrize(
    ("d", "cdf", "mean"),
    [
        (D.Truncated(d=normal(1), lower=101), stats.truncnorm(50, inf, 1, 2).cdf, 101.039968),
        (D.Truncated(d=normal(1), upper=-99), stats.truncnorm(-inf, -50, 1, 2).cdf, -99.039968),
        (D.Truncated(d=D.Gamma(alpha=1, beta=1), lower=2000), stats.expon(2000).cdf, 2001),
        (D.Truncated(d=D.Pareto(alpha=3, m=1), lower=1e9), stats.pareto(3, 0, 1e9).cdf, 1.5e9),
    ],
)
def test_truncated_draws_far_in_a_tail(d, cdf, mean):
    assert stats.kstest(d.sample(np.random.default_rng(0), (1000,)), cdf).pvalue > 0.001
    assert d.mean() == pytest.approx(mean, rel=1e-7)


def test_truncated_counts_far_in_a_tail():
    d = D.Truncated(d=D.Geometric(p=np.array([0.5, 0.25])), lower=5000)
    draws = d.sample(np.random.default_rng(0), (4000, 2))
    assert not d.outside(draws).any()
    assert_allclose(draws.mean(0), [5001, 5003], atol=0.2)
    assert_allclose(d.mean(), [5001, 5003])


def test_flags_censor_single_rows():
    x, left, right = np.array([5.0, 5, 5, 0]), np.array([0, 1, 0, 0]), np.array([0, 0, 1, 1])
    d = D.Censored(d=poisson(1), left=left, right=right)
    assert_allclose(d.logpdf(x), [PO.logpmf(5), PO.logcdf(5), PO.logsf(4), 0])
    d = D.Censored(d=gamma(1), left=left, right=right)
    assert_allclose(d.logpdf(x), [G.logpdf(5), G.logcdf(5), G.logsf(5), 0])
    assert not d.outside(x).any() and d.outside(0 * x)[:2].all()
    assert_allclose(d.sample(np.random.default_rng(0), (9000, 4)).mean(0), d.mean(), atol=0.07)
    assert D.Censored(d=gamma(1), left=1, right=1).logpdf(2.0) == -inf


def test_rows_of_a_mixture_have_their_own_weights_and_components():
    w, mu = np.array([[1.0, 0, 0], [0, 0.5, 0.5]]), np.array([[0.0, 10, 20], [30, 40, 50]])
    d = D.Mixture(w=w, d=D.Normal(mu=mu, sigma=1))
    assert_allclose(d.logpdf(np.array([0.0, 50])), stats.norm.logpdf(0) + np.log([1, 0.5]))
    assert_allclose(d.sample(np.random.default_rng(0), (9000, 2)).mean(0), [0, 45], atol=0.2)
    assert_allclose(d.mean(), [0, 45])


def test_a_bad_component_voids_a_mixture_but_not_the_other_branch():
    good, bad = normal(1), D.Normal(mu=0, sigma=-1)
    assert D.Mixture(w=[0.5, 0.5], d=[good, bad]).logpdf(0.0) == -inf
    assert_allclose(
        Choice(condition=np.array([1, 0]), yes=good, no=bad).logpdf(0.0), [N.logpdf(0), -inf]
    )


def test_an_unknown_condition_leaves_every_count_possible():
    d = Choice(condition=np.nan, yes=D.Bernoulli(p=0.5), no=D.DiscreteUniform(lower=1, upper=4))
    assert d.bounds() == (0, 4)
    assert list(d.outside(np.array([0.0, 4, 5]))) == [False, False, True]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: D.Truncated(d=D.Flat(), lower=0), "cumulative distribution"),
        (lambda: D.Censored(d=normal(1)), "not told where to cut"),
        (lambda: D.Mixture(w=[0.5, 0.5], d=[normal(1), poisson(1)]), "not of one kind"),
        (lambda: D.Mixture(w=[0.5, 0.5], d=[normal(1), D.Flat()]), "integrates to 1"),
        (lambda: D.Ordered(2, d=poisson(1)), "continuous"),
        (lambda: D.Censored(d=normal(1), lower=0).free_shape(), "as a parameter"),
        (lambda: D.ZeroInflated(d=gamma(1), p_zero=0.5).free_shape(), "as a parameter"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ModelError, match=words):
        make()
