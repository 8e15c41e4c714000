"""JAX's environment variables, set once it has been imported."""

import os
import warnings

import jax
import pytest

from jbayes.notebook.environment import JaxEnvironment


@pytest.fixture
def environ(monkeypatch):
    """A function that sets a variable. Both it and JAX's option are put back afterwards."""
    following = JaxEnvironment()
    following.follow()
    yield monkeypatch.setenv
    with warnings.catch_warnings(action="ignore"):
        monkeypatch.undo()
    following.stop()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("JAX_ENABLE_X64", "1", True),
        ("JAX_DEBUG_NANS", "True", True),
        ("JAX_ENABLE_COMPILATION_CACHE", "off", False),
        ("JAX_DEFAULT_MATMUL_PRECISION", "highest", "highest"),
        ("JAX_TRACER_ERROR_NUM_TRACEBACK_FRAMES", "7", 7),
        ("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.25", 0.25),
    ],
)
def test_an_option_follows_its_variable_there_and_back(environ, name, text, value):
    before = jax.config.values[name.lower()]
    environ(name, text)
    assert jax.config.values[name.lower()] == value != before
    del os.environ[name]
    assert jax.config.values[name.lower()] == before


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("JAX_PLATFORMS", "tpu", "Restart the kernel"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.1", "Restart the kernel"),
        ("JAX_ENABLE_X64", "double", "must be 1 or 0"),
        ("JAX_NUMPY_RANK_PROMOTION", "never", "allow"),
    ],
)
def test_a_change_that_cannot_hold_is_told_once(environ, name, text, words):
    jax.devices()
    before = jax.config.values
    with pytest.warns(UserWarning, match=f"JAX ignores this change of {name}.*{words}") as told:
        environ(name, text)
        environ(name, text)
    assert len(told) == 1 and os.environ[name] == text and jax.config.values == before


def test_stopping_leaves_the_environment_as_it_was():
    usual, following = (os.putenv, os.unsetenv), JaxEnvironment()
    following.follow()
    following.stop()
    assert (os.putenv, os.unsetenv) == usual
