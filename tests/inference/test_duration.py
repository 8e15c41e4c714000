"""Trajectories of a set duration: their draws, and when NUTS takes over again."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jbayes.inference import devices
from jbayes.inference.nuts import duration
from jbayes.inference.nuts.integrators import IntegratorState, integrate
from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.statistics.convergence import mcse_mean

SHAPES, UNITS = np.linspace(4, 30, 50), np.geomspace(1e-2, 1e2, 50)


def log_gammas(x):
    return jnp.sum(SHAPES * x / UNITS - jnp.exp(x / UNITS))


@pytest.fixture(scope="module")
def many(handmade):
    def target(lp):
        found = handmade(lp, len(SHAPES), starts=UNITS * np.log(SHAPES))
        found.many_dimensions = True
        return found

    return target


@pytest.fixture(scope="module")
def skewed(many):
    return many(log_gammas)


def test_the_two_stage_integrator_is_reversible_and_errs_less_than_leapfrog():
    def moved(state, drifts):
        return integrate(lambda x: (-0.5 * x @ x, -x), lambda p: p, drifts, state, 0.3)[0]

    def error(end):
        return np.linalg.norm(end.x**2 + end.momentum**2 - x**2 - momentum**2)

    x, momentum = np.random.default_rng(0).normal(size=(2, 100))
    with jax.enable_x64(True):
        start = leapfrog = IntegratorState(x, -x, momentum)
        end = moved(start, np.int32(4))
        assert np.allclose(moved(end._replace(momentum=-end.momentum), np.int32(4)).x, x)
        assert np.allclose(end.x, x * np.cos(1.2) + momentum * np.sin(1.2), atol=0.03)
        for _ in range(4):
            leapfrog = moved(leapfrog, None)
        assert error(end) < error(leapfrog) / 10


def test_the_draws_have_the_exact_moments_for_few_gradients(sample, skewed):
    snapshot = sample(skewed)
    assert snapshot.figures["duration"] > 0 and snapshot.draws.stats["n_steps"].mean() < 5
    centred = snapshot.draws.x / UNITS - special.digamma(SHAPES)
    for power, exact in (
        (1, 0),
        (2, special.polygamma(1, SHAPES)),
        (3, special.polygamma(2, SHAPES)),
    ):
        scores = ((centred**power).mean((0, 1)) - exact) / mcse_mean(centred**power)
        assert abs(scores.mean()) < 0.5 and np.mean(scores**2) < 1.8


def test_a_saved_state_resumes_to_the_same_draws(skewed):
    options = Options(seed=1, draws=100)
    (run := Run(skewed, options)).start()
    run.wait()
    longer = Options(seed=1, draws=150)
    (resumed := Run(skewed, options, run.state)).extend(50)
    (unbroken := Run(skewed, longer)).start()
    assert np.array_equal(resumed.wait().draws.x, unbroken.wait().draws.x)


def test_chains_side_by_side_take_the_same_trajectories(sample, skewed, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", lambda: tuple(jax.devices("cpu")))
    snapshot = sample(skewed, draws=200, device="gpu")
    assert snapshot.figures["duration"] > 0 and snapshot.draws.stats["n_steps"].mean() < 5
    assert np.allclose((snapshot.draws.x / UNITS).mean((0, 1)), special.digamma(SHAPES), atol=0.08)


@pytest.mark.parametrize("option", [{"warmup": 300}, {"target_accept": 0.9}], ids=str)
def test_a_tuning_that_is_asked_for_is_that_of_nuts(sample, skewed, option):
    assert "duration" not in sample(skewed, draws=10, **option).figures


def test_divergences_bring_nuts_back_and_only_its_draws_are_kept(sample, many):
    def walled(x):
        return jnp.where(x[-1] < UNITS[-1] * (np.log(SHAPES[-1]) + 0.5), log_gammas(x), -np.inf)

    snapshot = sample(many(walled))
    assert "duration" not in snapshot.figures
    assert np.ptp(snapshot.draws.stats["step_size"], axis=1).max() == 0


def test_draws_that_do_not_mix_bring_nuts_back(sample, skewed, monkeypatch):
    x = np.random.default_rng(0).normal(size=(4, 1000, 3))
    assert duration.has_mixed(x)
    x[0, 500:, 1] += 2
    assert not duration.has_mixed(x)
    monkeypatch.setattr(duration, "_MOST_BETWEEN", 0)
    snapshot = sample(skewed)
    assert "duration" not in snapshot.figures and snapshot.figures["warmup"] > 1000
