import jax
import numpy as np
import pytest
import scipy

from jbayes.library.cosines import from_cosines, to_cosines


@pytest.mark.parametrize("size", [7, 129, 130, 256])
def test_the_traced_transform_and_its_gradient_are_scipys(size):
    u, weights = np.random.default_rng(size).normal(size=(2, 3, size))

    def both(u):
        x, back = jax.vjp(from_cosines, u)
        return x, back(weights)[0], to_cosines(x)

    with jax.enable_x64(True):
        x, gradient, again = jax.jit(both)(u)
    assert np.allclose(x, scipy.fft.idct(u, norm="ortho")) and np.allclose(again, u)
    assert np.allclose(gradient, scipy.fft.dct(weights, norm="ortho"))
