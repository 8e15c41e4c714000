"""The numerical parts behind the optimising methods, each against an independent answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

from jbayes.backend.kernel import Kernel
from jbayes.inference.approximate.climb import Preconditioned, climb, finish
from jbayes.inference.approximate.gaussian import Gaussian, curved
from jbayes.inference.approximate.normalizing import Flow, path_derivative, score
from jbayes.statistics import pareto


@pytest.mark.parametrize("draws", [100, 4000])
def test_smoothing_is_arviz(draws):
    from arviz_stats.base import array_stats

    log_weights = (
        np.random.default_rng(0).standard_t(5, (12, draws)) * np.linspace(0.1, 3, 12)[:, None]
    )
    elpd, k = pareto.left_out(-log_weights)
    expected, expected_k = array_stats.psislw(-log_weights, axis=-1)
    np.testing.assert_allclose(k, expected_k, atol=1e-8)
    np.testing.assert_allclose(elpd, logsumexp(expected - log_weights, 1), atol=1e-8)


def test_smoothing_weights_without_a_tail():
    rows = np.zeros((3, 1000))
    rows[1, ::2], rows[2, 0] = -1, 1e4
    elpd, k = pareto.left_out(-rows)
    np.testing.assert_array_equal(k, [0, 0, np.inf])
    np.testing.assert_allclose(elpd, np.log(1000) - logsumexp(rows, 1), atol=1e-12)


def rosenbrock(x):
    return -optimize.rosen(x.T), -np.array([optimize.rosen_der(row) for row in x])


@pytest.mark.parametrize("root", [np.ones(6), np.eye(6)], ids=["diagonal", "dense"])
def test_climbing_a_curved_valley(root):
    def chart_at(frame):
        frame = curved(rosenbrock, frame)

        def objective(y):
            values, gradients = rosenbrock(frame.place(y)[None])
            return values[0], frame.pull(gradients[0])

        return Preconditioned(frame, 6, objective, lambda y: replace(frame, mean=frame.place(y)))

    end = finish(climb(rosenbrock, Gaussian(np.full(6, 3.0), root), chart_at, 1e-10))
    assert end.converged
    np.testing.assert_allclose(end.q.mean, 1, atol=1e-4)


@pytest.fixture
def flow():
    rng = np.random.default_rng(0)
    plain = Flow.identity(Gaussian(np.array([1.0, -2, 0]), rng.normal(size=(3, 3))), rng)
    return replace(plain, weights=plain.weights + 0.15 * rng.normal(size=plain.weights.shape))


def test_a_flow_knows_its_density_and_its_score(flow):
    noise, nudges = np.random.default_rng(1).normal(size=(5, 3)), 1e-6 * np.eye(3)
    path, log_q = flow.path(noise)
    found = Kernel(score)(flow.weights, flow.masks, np.array(path))[0]
    ahead, behind = flow.path(noise[0] + nudges), flow.path(noise[0] - nudges)
    jacobian = (ahead[0][-1] - behind[0][-1]) / 2e-6
    expected = stats.norm.logpdf(noise[0]).sum() - np.linalg.slogdet(jacobian)[1]
    assert log_q[0] == pytest.approx(expected)
    assert jacobian @ found == pytest.approx((ahead[1] - behind[1]) / 2e-6, abs=1e-6)


def test_a_flow_follows_the_path_derivative(flow):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(5, 3))
    path, *rest = flow.elbo(rosenbrock, noise)[1]
    pull = flow.base.pull(rosenbrock(flow.base.place(path[-1]))[1])
    pull -= Kernel(score)(flow.weights, flow.masks, path)
    gradient = Kernel(path_derivative)(flow.weights, flow.masks, path, *rest)
    for nudge in 1e-6 * rng.normal(size=(6, *gradient.shape)):
        ahead, behind = (replace(flow, weights=flow.weights + s * nudge) for s in (1, -1))
        moved = (ahead.path(noise)[0][-1] - behind.path(noise)[0][-1]) / 2
        assert np.sum(gradient * nudge) == pytest.approx(np.sum(pull * moved) / 5, rel=1e-5)
