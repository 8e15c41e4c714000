import uuid
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.target import Program


class Handmade:
    """A Target from a plain log density `lp(x)`, or `lp(x, z)` with a Metropolis `step`."""

    cost, rows = 100, 0
    may_be_multimodal = may_hide_modes = few_dimensions = False
    many_dimensions = False

    def __init__(self, lp, size, step=None, starts=None):
        self.lp, self.size, self.step, self.starts = lp, size, step, starts
        self.discrete_size = int(step is not None)
        self.recentrable, self.initial_centring = np.zeros(size, bool), np.ones(size)
        self.circular = np.zeros(size, bool)
        self.key = uuid.uuid4().hex

    def density(self):
        return Program(self.key, lambda _, x, z, c: self.lp(x, z) if self.step else self.lp(x), [])

    def metropolis_step(self):
        def run(_, key, x, z, centring):
            return jnp.concatenate([x, self.step(key, x, z)])

        return Program(self.key, run, []) if self.step else None

    def start(self, rng, chains):
        x = rng.uniform(-2, 2, (chains, self.size)) if self.starts is None else self.starts
        return np.resize(x, (chains, self.size)).astype(float), np.zeros(
            (chains, self.discrete_size)
        )

    def scanner(self, rng, density):
        return SimpleNamespace(explore=lambda x, z: (x, z), rivals=lambda x, z: x[None][:0])

    def on_spike(self, x, z):
        return False

    def locate(self, values, x, z):
        return np.full_like(x, values["x"]), z

    def monitor(self, x, z, centring):
        return np.concatenate([x, z], axis=2)


@pytest.fixture(scope="session")
def handmade():
    return Handmade


@pytest.fixture(scope="session")
def walk():
    """Five steps of a Normal random walk: entry i has variance i + 1."""
    return Handmade(lambda x: -0.5 * (x[0] ** 2 + ((x[1:] - x[:-1]) ** 2).sum()), 5)


@pytest.fixture(scope="session")
def sample():
    def finished(target, **options):
        run = Run(target, Options(**{"seed": 1, **options}))
        run.start()
        return run.wait()

    return finished
