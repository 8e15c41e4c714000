import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from jbayes.errors import ModelError
from jbayes.inference import devices
from jbayes.inference.convergence import mcse_mean
from jbayes.options import Options


@pytest.fixture
def pretend(monkeypatch):
    """The CPU stands in for an accelerator."""
    monkeypatch.setattr(devices, "accelerators", lambda: tuple(jax.devices("cpu")))


def test_chains_side_by_side_take_the_path_that_they_take_alone(sample, handmade, pretend):
    target = handmade(lambda x: -np.arange(1, 7) @ jax.numpy.logaddexp(x, -x.cumsum()) - x @ x, 6)
    alone, together = (sample(target, warmup=30, draws=10, device=d) for d in ("cpu", "gpu"))
    assert together.device.startswith("GPU")
    np.testing.assert_allclose(together.draws.x, alone.draws.x, atol=1e-3)
    np.testing.assert_array_equal(together.draws.stats["n_steps"], alone.draws.stats["n_steps"])


def test_many_chains_with_a_discrete_step(sample, handmade, pretend):
    def step(key, x, z):
        return jax.random.bernoulli(key, jax.nn.sigmoid(x - 0.5)).astype(float)

    target = handmade(lambda x, z: -0.5 * ((x - z) ** 2).sum(), 1, step)
    x = sample(target, chains=32, draws=200, device="gpu").draws.x
    assert abs(x.mean() - 0.5) < 4 * mcse_mean(x)
    assert x.var() == pytest.approx(1.25, rel=0.1)


def test_chains_are_sharded_over_devices(tmp_path):
    script = """if True:
        import jax, jbayes, numpy as np
        from jbayes.inference import devices
        devices.accelerators = lambda: tuple(jax.devices("cpu"))
        model = "p ~ Beta(1, 1)\\nk ~ Binomial(10, p)"
        options = dict(chains=6, draws=20, warmup=30, seed=1, quiet=True)
        fits = [jbayes.fit(model, {"k": 2}, device=d, **options).wait() for d in ("cpu", "gpu")]
        np.testing.assert_allclose(fits[0].snapshot.draws.x, fits[1].snapshot.draws.x, atol=1e-5)
        assert fits[1].snapshot.device.startswith("3 × GPU"), fits[1].snapshot.device
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | flags, check=True)


@pytest.mark.parametrize(
    ("cost", "seconds", "words"),
    [
        (10, [], "CPU: this model is too small"),
        (10**7, [5e-5], "CPU: a gradient takes 0.05 ms, too little"),
        (10**7, [1e-3, 4e-3], "CPU: a gradient takes 1 ms, against 4 ms on the GPU"),
        (10**7, [9e-3, 2e-4], "GPU (cpu): a gradient takes 0.2 ms, against 9 ms on the CPU"),
    ],
)
def test_auto_goes_by_the_timings_and_says_so(handmade, pretend, monkeypatch, cost, seconds, words):
    target, timings = handmade(lambda x: -x @ x, 2), iter(seconds)
    target.cost, measure = cost, devices._seconds
    monkeypatch.setattr(devices, "_seconds", lambda *given: measure(*given) and next(timings))
    choice = devices.choose(target, Options())
    assert choice.words.startswith(words)
    assert choice.vectorised == words.startswith("GPU")


def test_a_missing_accelerator_is_an_error(sample, walk, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", tuple)
    with pytest.raises(ModelError, match="finds no TPU"):
        sample(walk, device="tpu")
