"""The numerical parts behind the optimising methods, each against an independent answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

from jbayes.inference.approximate.climb import Preconditioned, climb, finish
from jbayes.inference.approximate.gaussian import Gaussian, curved
from jbayes.inference.approximate.normalizing import Flow
from jbayes.statistics import pareto


@pytest.mark.parametrize("draws", [100, 4000])
def test_smoothing_is_arviz(draws):
    from arviz_stats.base import array_stats

    log_weights = (
        np.random.default_rng(0).standard_t(5, (12, draws)) * np.linspace(0.1, 3, 12)[:, None]
    )
    weights, k = pareto.smooth(log_weights)
    expected, expected_k = array_stats.psislw(-log_weights, axis=-1)
    np.testing.assert_allclose(k, expected_k, atol=1e-8)
    np.testing.assert_allclose(weights - logsumexp(weights, 1, keepdims=True), expected, atol=1e-8)


def test_smoothing_weights_without_a_tail():
    rows = np.zeros((3, 1000))
    rows[1, ::2], rows[2, 0] = -1, 1e4
    weights, k = pareto.smooth(rows)
    np.testing.assert_array_equal(k, [0, 0, np.inf])
    np.testing.assert_array_equal(weights, rows - rows.max(axis=1, keepdims=True))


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

    end = finish(climb(chart_at, Gaussian(np.full(6, 3.0), root), np.ones(6), 1e-10))
    assert end.converged
    np.testing.assert_allclose(end.q.mean, 1, atol=1e-4)


@pytest.fixture
def flow():
    rng = np.random.default_rng(0)
    plain = Flow.identity(Gaussian(np.array([1.0, -2, 0]), rng.normal(size=(3, 3))), rng)
    return replace(plain, weights=[w + 0.15 * rng.normal(size=w.shape) for w in plain.weights])


def test_a_flow_knows_its_density_and_its_score(flow):
    noise, nudges = np.array([[0.3, -1.2, 0.8]]), 1e-6 * np.eye(3)
    _, score, log_q, _ = flow.push(noise)
    ahead, behind = flow.push(noise + nudges), flow.push(noise - nudges)
    jacobian = (ahead[0] - behind[0]) / 2e-6
    assert log_q == pytest.approx(stats.norm.logpdf(noise).sum() - np.linalg.slogdet(jacobian)[1])
    assert jacobian @ score[0] == pytest.approx((ahead[2] - behind[2]) / 2e-6, abs=1e-6)


def test_a_flow_follows_the_path_derivative(flow):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(5, 3))
    y, score, _, _ = flow.push(noise)
    pull = flow.base.pull(rosenbrock(flow.base.place(y))[1]) - score
    for kind, gradient in enumerate(flow.slope(rosenbrock, noise)[1]):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        ahead, behind = (
            replace(
                flow,
                weights=[w + s * nudge if i == kind else w for i, w in enumerate(flow.weights)],
            )
            for s in (1, -1)
        )
        moved = (ahead.push(noise)[0] - behind.push(noise)[0]) / 2
        assert np.sum(gradient * nudge) == pytest.approx(np.sum(pull * moved) / 5, rel=1e-5)
