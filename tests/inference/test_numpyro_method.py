"""`method="numpyro"`, against a closed form."""

import time

import numpy as np
import pytest
from numpyro import handlers

import jbayes
from jbayes.errors import ModelError

SOURCE = "mu ~ Normal(0, 1)\ntwice = 2 * mu\ny ~ Normal(mu, 1)"
DATA = {"y": [0.3, 1.9, 1.1, np.nan]}


def test_it_gives_the_posterior_in_a_fit():
    fit = jbayes.fit(
        SOURCE, DATA, method="numpyro", chains=2, warmup=200, draws=700, thin=2, seed=1
    )
    while fit.snapshot.active:  # The notebook's own NumPyro models must not meet the run's.
        with handlers.trace() as sites:
            time.sleep(0.05)
        assert not sites
    assert "NumPyro" in fit.snapshot.device and fit["mu"].shape == (2, 700)
    assert fit["twice"].mean() == pytest.approx(2 * 3.3 / 4, abs=0.12)
    assert fit["mu"].std() == pytest.approx(0.5, abs=0.04)
    assert fit["y"][..., 3].var() == pytest.approx(1.25, rel=0.15)


def test_it_refuses_what_it_cannot_honour():
    with pytest.raises(ModelError, match="this machine's CPU"):
        jbayes.fit(SOURCE, DATA, method="numpyro", device="gpu")
