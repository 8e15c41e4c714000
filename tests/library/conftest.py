import jax
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def as_callers_run():
    """Distributions are called in float64, with NumPy's floating-point warnings silenced."""
    with jax.enable_x64(), np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def traced():
    """Runs a function under a JAX trace of all its arguments, compiled in a hurry."""

    def run(function, *args):
        program = jax.jit(function).lower(*args).compile({"xla_backend_optimization_level": 0})
        return jax.tree.map(np.asarray, program(*args))

    return run
