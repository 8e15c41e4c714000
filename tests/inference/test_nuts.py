import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jbayes.errors import ModelError
from jbayes.statistics.convergence import ess_bulk, ess_tail, mcse_mean, rhat


def assert_mean(values, expected):
    assert (np.abs(values.mean((0, 1)) - expected) < 4.5 * mcse_mean(values)).all()


def assert_quantiles(values, distribution):
    masses = np.array([0.002, 0.05, 0.3, 0.5, 0.8, 0.99])
    assert_mean(values[..., None] <= distribution.ppf(masses), masses)


@pytest.fixture(scope="module")
def crooked(handmade):
    """A log-Gamma, a Student t, and a Normal whose mean is curved in a third."""

    def lp(x):
        bend = -0.5 * (x[2] ** 2 + (x[3] - 0.3 * x[2] ** 2) ** 2)
        return 3 * x[0] - jnp.exp(x[0]) - 3 * jnp.log1p(x[1] ** 2 / 5) + bend

    return handmade(lp, 4)


@pytest.mark.parametrize("accept", [0.6, 0.95])
def test_draws_are_exact_however_coarse_the_step(sample, crooked, accept):
    draws = sample(crooked, draws=50_000, target_accept=accept).draws
    x = draws.x
    assert_quantiles(x[..., 0], stats.loggamma(3))
    assert_quantiles(x[..., 1], stats.t(5))
    assert_quantiles(x[..., 3] - 0.3 * x[..., 2] ** 2, stats.norm())
    assert draws.stats["acceptance_rate"].mean() == pytest.approx(accept, abs=0.06)


def test_statistics_describe_the_draws(sample, walk):
    draws = sample(walk, draws=5000).draws
    found, steps = draws.stats, np.diff(draws.x, prepend=0)
    np.testing.assert_allclose(found["lp"], -0.5 * (steps**2).sum(2))
    assert_quantiles(2 * (found["energy"] + found["lp"]), stats.chi2(5))
    assert (found["n_steps"] < 2 ** found["tree_depth"]).all()
    assert (found["n_steps"] >= 2 ** (found["tree_depth"] - 1)).all()
    assert np.ptp(found["step_size"], axis=1).max() == 0, "nothing adapts after warm-up"
    assert not found["diverging"].any()


@pytest.mark.parametrize("beyond", [np.nan, np.inf, -np.inf])
def test_a_density_that_is_not_finite_is_rejected(sample, handmade, beyond):
    target = handmade(lambda x: jnp.where(x[0] > -3, -0.5 * (x[0] + 2) ** 2, beyond), 1)
    snapshot = sample(target, draws=10_000)
    assert_quantiles(snapshot.draws.x[..., 0], stats.truncnorm(-1, np.inf, loc=-2))
    assert snapshot.draws.stats["diverging"].any()
    assert snapshot.draws.stats["n_steps"].mean() < 30, "a wall is no reason for tiny steps"


def flip(key, x, z):
    return jax.random.bernoulli(key, jax.nn.sigmoid(2 * x.sum() - 2), (1,)).astype(float)


def test_a_discrete_step_between_transitions(sample, handmade):
    target = handmade(lambda x, z: -0.5 * ((x - 2 * z) ** 2).sum(), 1, flip)
    draws = sample(target, draws=10_000).draws
    assert_mean(draws.z, 0.5)
    assert_quantiles((draws.x - 2 * draws.z)[..., 0], stats.norm())


def test_no_continuous_parameter(sample, handmade):
    draws = sample(handmade(lambda x, z: -2 * z.sum(), 0, flip)).draws
    assert draws.x.shape == (4, 1000, 0)
    assert_mean(draws.z, 1 / (1 + np.e**2))


def test_no_parameter_at_all(sample, handmade):
    snapshot = sample(handmade(None, 0), draws=7, chains=3)
    assert (snapshot.status, snapshot.draws.x.shape) == ("done", (3, 7, 0))


def test_thinning_keeps_every_nth_draw_and_every_divergence(sample, crooked):
    full = sample(crooked, draws=3500, target_accept=0.4).draws
    thinned = sample(crooked, draws=500, thin=7, target_accept=0.4).draws
    np.testing.assert_array_equal(thinned.x, full.x[:, 6::7])
    diverged = full.stats["diverging"].reshape(4, 500, 7).any(2)
    assert diverged.any()
    np.testing.assert_array_equal(thinned.stats["diverging"], diverged)


def test_a_slow_run_goes_on_until_it_can_be_trusted(sample, handmade):
    def sticky(key, x, z):
        return jnp.where(jax.random.bernoulli(key, 0.03), 1 - z, z)

    target = handmade(lambda x, z: -0.5 * x[0] ** 2, 1, sticky)
    z = sample(target).draws.z
    assert 1000 < z.shape[1] <= 10_000
    assert min(ess_bulk(z), ess_tail(z)) >= 400
    assert rhat(z) <= 1.01
    assert sample(target, draws=1000).draws.z.shape[1] == 1000


def test_seeds_and_chains_differ(sample, walk):
    x = np.concatenate([sample(walk, seed=seed, draws=5).draws.x for seed in (0, 1, 2**63 - 1)])
    assert len(np.unique(x[:, -1, 0])) == 12


def test_a_start_of_no_density_is_an_error(sample, handmade):
    target = handmade(lambda x: jnp.log(x[0]) - x[0], 1)
    with pytest.raises(ModelError, match="Leave `init` out"):
        sample(target, init={"x": -1.0})
