import numpy as np
import pytest
from arviz_stats.base import array_stats

from jbayes.statistics import convergence
from jbayes.statistics.convergence import ess_bulk, ess_tail, mcse_mean, rhat

AXES = {"chain_axis": 0, "draw_axis": 1}
ORACLES = {
    rhat: lambda x: array_stats.rhat(x, **AXES),
    ess_bulk: lambda x: array_stats.ess(x, method="bulk", **AXES),
    ess_tail: lambda x: array_stats.ess(x, method="tail", prob=(0.05, 0.95), **AXES),
    mcse_mean: lambda x: array_stats.mcse(x, method="mean", **AXES),
}


def autoregressive(rng, chains, draws, correlations):
    x = rng.normal(size=(chains, draws, len(correlations)))
    for t in range(1, draws):
        x[:, t] += correlations * x[:, t - 1]
    return x


@pytest.mark.parametrize("figure", ORACLES)
@pytest.mark.parametrize(("chains", "draws"), [(4, 500), (2, 101), (3, 9), (2, 4), (8, 33)])
def test_figures_equal_arviz(figure, chains, draws):
    rng = np.random.default_rng(draws)
    smooth = autoregressive(rng, chains, draws, np.linspace(-0.9, 1, 12))
    apart = smooth + np.arange(chains)[:, None, None]
    x = np.concatenate([smooth, np.exp(3 * np.tanh(smooth)), np.round(2 * smooth), apart], axis=2)
    with np.errstate(all="ignore"):
        expected = ORACLES[figure](x)
    assert figure(x) == pytest.approx(expected, rel=1e-7, nan_ok=True)


@pytest.mark.parametrize("figure", [rhat, ess_bulk])
def test_ranks_tell_apart_values_that_differ_in_their_last_bits(figure):
    steps = np.random.default_rng(0).integers(-50, 50, size=(4, 100, 3))
    x = np.array([1.0, -1.0, 0.0]) + steps * 2.0**-51
    assert figure(x) == pytest.approx(ORACLES[figure](steps.astype(float)), rel=1e-7)


def test_awkward_columns():
    x = np.random.default_rng(0).normal(size=(4, 100, 5))
    x[..., 0], x[0, 3, 1], x[..., 2], x[1, 5, 3] = 0.1, np.nan, np.arange(4)[:, None], np.inf
    x[..., 4] *= 1e-20
    assert ess_bulk(x)[0] == ess_tail(x)[0] == 400
    assert np.isnan([rhat(x)[0], rhat(x)[1], ess_bulk(x)[1]]).all()
    assert rhat(x)[2] == np.inf, "chains stuck at different values"
    assert (rhat(x)[3:] < 1.03).all()
    assert mcse_mean(x)[4] == pytest.approx(1e-20 * mcse_mean(1e20 * x)[4], rel=1e-9, abs=0)


def test_shapes():
    assert rhat(np.zeros((4, 50, 2, 3))).shape == (2, 3)
    assert ess_bulk(np.zeros((4, 50, 0))).shape == (0,)
    assert np.isnan(ess_tail(np.ones((4, 3))))


def test_one_chain_that_drifts_is_caught():
    assert rhat(np.linspace(0, 1, 200)[None]) > 1.5


@pytest.mark.parametrize("seed", range(5))
def test_suspects_include_the_slow_the_stuck_and_the_uneven(seed):
    rng = np.random.default_rng(seed)
    correlations = np.zeros(300)
    correlations[17] = 0.8
    x = autoregressive(rng, 4, 1000, correlations)
    x[0, :, 40] += 0.4
    x[2, :, 200] *= 1.6
    x[..., 5], x[0, 0, 17] = 1.0, 1e9
    assert {17, 40, 200} <= set(convergence.suspects(x))
    assert len(convergence.suspects(x)) <= 8
