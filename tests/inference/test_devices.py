import itertools
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from jbayes.backend.kernel import Kernel, bind
from jbayes.compiler import compile_model
from jbayes.errors import ModelError
from jbayes.inference import devices
from jbayes.inference.centring import in_full
from jbayes.inference.nuts import placement
from jbayes.inference.nuts.chains import argument_shapes
from jbayes.inference.nuts.transitions import many_chains
from jbayes.language import build
from jbayes.options import Options
from jbayes.statistics.convergence import mcse_mean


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


@pytest.fixture
def large(handmade, pretend, monkeypatch):
    """A target that "auto" finds faster on the accelerator, the first time that it is timed."""
    target = handmade(lambda x: -x @ x, 2)
    target.cost, timings = 10**6, itertools.chain([9e-3, 2e-4], itertools.repeat(1e-3))
    monkeypatch.setattr(devices, "_seconds", lambda *_: next(timings))
    return target


def test_auto_chooses_as_it_did_before_though_the_timings_change(large):
    first = devices.choose(large, Options())
    assert first.vectorised and devices.choose(large, Options()) == first
    devices._verdicts.clear()  # As in the next kernel.
    assert devices.choose(large, Options()) == first
    assert not devices.choose(large, Options(chains=8)).vectorised


def test_auto_takes_the_cpu_if_the_gradient_fails_on_the_accelerator(large, monkeypatch):
    def seconds(target, x, z, device):
        if len(x) > 1:
            raise NotImplementedError("No float64 here.")
        return 1.0

    monkeypatch.setattr(devices, "_seconds", seconds)
    choice = devices.choose(large, Options())
    assert not choice.vectorised and "No float64 here" in choice.words


@pytest.mark.parametrize("calls", [0, 4])
def test_auto_goes_on_with_the_cpu_if_the_sampler_fails_on_the_accelerator(
    sample, large, monkeypatch, calls
):
    count, options = itertools.count(), {"warmup": 30, "draws": 10}

    def kernel(function, *programs, **settings):
        alone = Kernel(placement.one_chain, *programs)

        def failing(*arrays):
            if next(count) >= calls:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
            return np.concatenate([alone(*(a[[i]] for a in arrays)) for i in range(4)])

        return failing if function is many_chains else alone

    monkeypatch.setattr(placement, "Kernel", kernel)
    snapshot = sample(large, **options)
    assert re.match(r"CPU: the GPU \(cpu\) could not run .*RESOURCE_EXHAUSTED", snapshot.device)
    np.testing.assert_array_equal(snapshot.draws.x, sample(large, device="cpu", **options).draws.x)
    with pytest.raises(jax.errors.JaxRuntimeError):
        sample(large, device="gpu")


def test_a_failure_on_both_devices_is_not_held_against_the_accelerator(sample, large):
    large.lp = lambda x: 1 / 0
    with pytest.raises(ZeroDivisionError):
        sample(large)
    assert devices.choose(large, Options()).vectorised


def test_the_sampler_needs_no_bit_cast_on_a_tpu():
    source = "n ~ Poisson(3); b ~ Normal(0, 1); y ~ Bernoulli(invlogit(b * x + n))"
    target = compile_model(build(source, {"x": np.arange(99) / 99, "y": np.arange(99) % 2}))
    programs = target.density(), target.metropolis_step()
    shapes = argument_shapes(1, 1, len(in_full(target, target.initial_centring)))
    with jax.enable_x64():
        traced = jax.jit(bind(many_chains, [each.run for each in programs], {})).trace(
            [each.constants for each in programs], *map(np.zeros, shapes)
        )
        text = {name: traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "tpu")}
    assert "bitcast_convert" in text["cpu"] and "bitcast_convert" not in text["tpu"]


def test_a_fit_on_the_cpu_leaves_the_default_device_alone():
    script = """if True:
        import jax, jax.numpy as jnp, jbayes, numpyro.distributions as dist
        from jax.extend.backend import get_backend
        card = jax.devices()[1]  # It stands for a GPU.
        jax.config.update("jax_default_device", card)
        used, client = set(), type(get_backend())
        for name in "compile", "compile_and_load":
            def spy(self, *given, original=getattr(client, name), **named):
                executable = original(self, *given, **named)
                used.update(executable.local_devices())
                return executable
            setattr(client, name, spy)
        with jax.default_device("cpu"):
            key = jax.random.key(0)
        scope = {"dist": dist, "f": lambda v: jnp.tanh(v) + 0 * jax.random.normal(key)}
        source = "b ~ dist.Normal(0, 1); mu = f(b) * f(x); y ~ dist.Laplace(mu, 1)"
        data = {"x": [1, 2], "y": [0.3, 0.1]}
        fit = jbayes.fit(source, data, scope=scope, device="cpu", method="map", quiet=True)
        fit["mu"], fit.predict({"x": [3]})
        assert used == {jax.devices()[0]}, used
        jnp.ones(2) + 1
        assert card in used
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | flags, check=True)


def test_a_missing_accelerator_is_an_error(sample, walk, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", tuple)
    with pytest.raises(ModelError, match="finds no TPU"):
        sample(walk, device="tpu")
