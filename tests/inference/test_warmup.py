import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.adaptation.metric_estimators import fisher_score_low_rank
from scipy import stats

import jbayes
from jbayes.inference import centring
from jbayes.inference.nuts import metric
from jbayes.statistics.convergence import ess_bulk, mcse_mean, rhat

EFFECT = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SE = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
SCHOOLS = """
mu ~ Normal(0, 5)
tau ~ HalfCauchy(5)
theta[8] ~ Normal(mu, tau)
effect ~ Normal(theta, se)
"""


def covariance_of(x, gradient, width, cost=1e6):
    x, gradient = x - x.mean(0), gradient - gradient.mean(0)
    scale = metric.scales(x, gradient, np.nan)
    rows = metric.directions(x / scale, gradient * scale, width, cost)
    root = scale[:, None] * (np.eye(len(scale)) + rows[:, :-1].T * rows[:, -1] @ rows[:, :-1])
    return root @ root.T


def mismatch(found, truth):
    return np.abs(np.log(np.linalg.eigvals(np.linalg.solve(truth, found)).real)).max()


def test_the_metric_of_a_normal_is_exact_from_draws_that_have_not_mixed():
    rng = np.random.default_rng(0)
    scale = np.array([1e-3, 1, 1e3, 5])
    truth = np.outer(scale, scale) * (0.9999 + 1e-4 * np.eye(4))
    x = rng.multivariate_normal(np.zeros(4), truth, 2000).cumsum(0)
    assert mismatch(covariance_of(x, -np.linalg.solve(truth, x.T).T, 16), truth) < 1e-3


def test_the_metric_equals_blackjaxs():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 3)) @ np.array([[1, 2, 3], [0, 0.4, 0.1], [0, 0, 0.2]])
    gradient = -np.tanh(np.linalg.solve(np.cov(x.T), x.T).T / 5)
    with jax.enable_x64(True):
        sigma, axes, values = map(np.asarray, fisher_score_low_rank(x, gradient, 3, cutoff=1.0))
    theirs = np.outer(sigma, sigma) * (np.eye(3) + axes * (values - 1) @ axes.T)
    assert mismatch(covariance_of(x, gradient, 16), theirs) < 0.02


def test_a_few_directions_are_found_among_many():
    rng = np.random.default_rng(2)
    wide, narrow = np.linalg.qr(rng.choice([-1, 1], (300, 2))).Q.T
    truth = np.eye(300) + 50 * np.outer(wide, wide) - 0.98 * np.outer(narrow, narrow)
    x = rng.multivariate_normal(np.zeros(300), truth, 600)
    assert mismatch(covariance_of(x, -np.linalg.solve(truth, x.T).T, 16), truth) < 0.7


def test_pseudo_observations_recover_normal_data():
    rng = np.random.default_rng(3)
    precision, anchor = np.array([0.3, 4, 1e6]), np.array([1.0, -1, 0.5])
    loc, log_scale = rng.normal(size=(2, 40_000, 1))
    total = np.exp(-2 * log_scale) + precision
    u = rng.normal((loc * np.exp(-2 * log_scale) + precision * anchor) / total, total**-0.5)
    found = centring.learn(u, *(np.broadcast_to(a, u.shape) for a in (loc, log_scale)))
    np.testing.assert_allclose(found, [precision, anchor], rtol=0.08)


@pytest.mark.parametrize("shrink", [1, 0.5, 0.01])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_funnel_is_sampled_exactly_however_strong_the_data(shrink, seed):
    se = shrink * SE
    fit = jbayes.fit(SCHOOLS, {"effect": EFFECT, "se": se}, seed=seed, quiet=True).wait()
    grid = np.linspace(-8, 6, 1500)
    density = stats.halfcauchy(scale=5).pdf(np.exp(grid)) * np.exp(grid)
    covariances = np.eye(8) * (se**2 + np.exp(2 * grid)[:, None, None]) + 25
    squares = np.linalg.solve(covariances, EFFECT) @ EFFECT
    density *= np.exp(-0.5 * (np.linalg.slogdet(covariances)[1] + squares))
    log_tau = np.log(fit["tau"].values)
    assert abs(log_tau.mean() - np.average(grid, weights=density)) < 4 * mcse_mean(log_tau)
    assert ess_bulk(log_tau) > 800
    assert log_tau.shape == (4, 1000)
    assert not fit.snapshot.draws.stats["diverging"].any()


def test_badly_scaled_and_far_away(sample, handmade):
    mean, sd = np.array([3e6, 5, -3e3]), np.array([1e5, 1e-6, 1e-2])
    y = np.random.default_rng(0).normal(5e7, 1e6, 50)

    def lp(x):
        unknown_scale = -0.5 * (((y - x[3]) * jnp.exp(-x[4])) ** 2).sum() - len(y) * x[4]
        return unknown_scale - 0.5 * (((x[:3] - mean) / sd) ** 2).sum()

    x = sample(handmade(lp, 5)).draws.x[..., :4]
    mean, sd = np.append(mean, y.mean()), np.append(sd, y.std() / np.sqrt(47))
    np.testing.assert_allclose((x.mean((0, 1)) - mean) / sd, 0, atol=0.1)
    np.testing.assert_allclose(x.std((0, 1)), sd, rtol=0.07)


@pytest.mark.parametrize(
    ("log_weight", "width", "kept"),
    [(0, 1, True), (-4, 1, True), (0, 1e-3, True), (-12, 1, False), (-200, 1, False)],
)
def test_only_a_mode_of_no_weight_loses_its_chain(sample, handmade, log_weight, width, kept):
    def lp(x):
        second = log_weight - 0.5 * (((x - 50) / width) ** 2).sum() - 5 * np.log(width)
        return jnp.logaddexp(-0.5 * x @ x, second)

    target = handmade(lp, 5, starts=np.outer([0.1, -1, 1, 50 + width], np.ones(5)))
    target.may_be_multimodal = True
    x = sample(target, draws=300).draws.x
    assert (x > 25).any() == (rhat(x).max() > 1.05) == kept


def test_divergences_raise_the_target_unless_the_user_set_it(sample, handmade):
    target = handmade(lambda x: -0.5 * (x[0] ** 2 + (x[1] - 0.9 * x[0] ** 2) ** 2 / 0.3), 2)
    held, repaired = sample(target, target_accept=0.8, draws=1000), sample(target)
    assert held.figures["target_accept"] == 0.8 < repaired.figures["target_accept"]
    assert repaired.draws.stats["diverging"].mean() < held.draws.stats["diverging"].mean() / 4


@pytest.mark.parametrize("length", [1, 7, 14, 30, 99, 1000])
def test_warm_up_takes_as_long_as_it_is_told(sample, walk, length):
    assert sample(walk, warmup=length, draws=4).figures["warmup"] == length


def test_with_no_warm_up_the_chains_begin_at_the_given_point(sample, walk):
    x = sample(walk, warmup=0, init={"x": 20.0}).draws.x
    assert np.abs(x[:, 0]).mean() > 4 > np.abs(x[:, 50:]).mean()
    np.testing.assert_allclose(x[:, 50:].var((0, 1)), [1, 2, 3, 4, 5], rtol=0.15)


@pytest.mark.parametrize("init", ["advi", {"tau": 5.0}])
def test_a_hierarchical_start_with_no_warm_up(init):
    data = {"effect": EFFECT, "se": SE}
    fit = jbayes.fit(SCHOOLS, data, init=init, warmup=0, seed=1, quiet=True)
    assert [fit["mu"].mean(), fit["tau"].mean()] == pytest.approx([4.41, 3.60], abs=0.3)


def test_a_start_at_the_mode_needs_no_burn_in():
    model = "p ~ Beta(1, 1)\nk ~ Binomial(100000, p)"
    fit = jbayes.fit(model, {"k": 300}, init="map", warmup=0, draws=500, seed=1, quiet=True)
    z = (fit["p"].values - stats.beta(301, 99701).mean()) / stats.beta(301, 99701).std()
    assert np.abs(z[:, :3]).max() < 4
    assert [z.mean(), z.std()] == pytest.approx([0, 1], abs=0.15)


def test_a_level_whose_few_rows_all_failed_does_not_trap_a_chain():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(list("abcde"), [3000, 3000, 3000, 3000, 12])}
    data["y"] = rng.random(12_012) < np.repeat([0.48, 0.55, 0.62, 0.56, 0], [3000] * 4 + [12])
    model = "b ~ Normal(0, 100)\ns ~ Uniform(0, 100)\nu[g] ~ Normal(0, s)\n"
    fit = jbayes.fit(model + "y ~ Bernoulli(logit_p=b + u[g])", data, seed=1, quiet=True).wait()
    assert fit.diagnose() == []
    assert fit.snapshot.draws.stats["n_steps"].mean() < 20


def test_a_direction_is_kept_only_where_it_saves_more_than_it_costs():
    rng = np.random.default_rng(4)
    axes = np.linalg.qr(rng.normal(size=(400, 41))).Q
    variances = np.r_[0.005, np.full(40, 0.35)]
    noise = rng.normal(size=(600, 400))
    x, gradient = (noise + noise @ axes * (variances**k - 1) @ axes.T for k in (0.5, -0.5))
    cheap, dear = (metric.directions(x, -gradient, 64, cost) for cost in (1e3, 1e7))
    assert (len(cheap), len(dear)) == (1, 41)
    assert abs(cheap[0, :-1] @ axes[:, 0]) == pytest.approx(np.sqrt(1 - 0.005**0.5), rel=0.01)
