import numpy as np
import pytest

from jbayes.compiler import compile_model
from jbayes.compiler.rewrites import REMOVING
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws


@pytest.fixture(scope="session")
def known():
    """Makes a posterior whose draws are all at given values, so predictions have closed forms."""

    def make(source, data, scope=None, shape=(2, 2000), **values):
        compiled = compile_model(build(source, data, scope), without=REMOVING)
        target = compiled.target
        x, z = np.zeros((*shape, target.size)), np.zeros((*shape, target.discrete_size))
        return Posterior(compiled, Draws(*target.locate(values, x, z), target.initial_centring), 1)

    return make


@pytest.fixture(scope="session")
def has_moments():
    """Checks the mean and sd of (chain, draw, ...) independent draws, to 4.5 standard errors."""

    def check(draws, mean, sd, tails=1.0):
        draws = np.asarray(draws, dtype=float)
        draws = draws.reshape(-1, *draws.shape[2:])
        error = 4.5 * np.asarray(sd) / np.sqrt(len(draws))
        assert np.all(np.abs(draws.mean(0) - mean) <= error + 1e-9), (draws.mean(0), mean)
        assert np.all(np.abs(draws.std(0) - sd) <= tails * error + 1e-9), (draws.std(0), sd)

    return check
