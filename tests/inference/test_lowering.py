import numpy as np
import pytest

from jbayes.inference import lowering
from jbayes.inference.kernel import Kernel

EDGES = [0.0, -0.0, 1.0, -1.0, -2.0, np.inf, -np.inf, np.nan, 2.3e-308, 1.7e308, 0.5**0.5, 2**0.5]


def apply(x, *, name):
    return getattr(lowering, name)(x)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", ["log", "log1p"])
def test_logarithms_equal_numpys_to_a_few_ulps(name, native):
    rng = np.random.default_rng(0)
    wide, near = np.exp(rng.uniform(-700, 700, 5000)), np.exp(rng.uniform(-40, 0, 5000))
    x = np.concatenate([EDGES, wide, near, -near, 1 + near, 1 - near, rng.uniform(-1, 3, 5000)])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(Kernel(apply, native=native, name=name)(x), expected, rtol=1e-15)
