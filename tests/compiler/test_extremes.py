"""The shape of a `GenExtreme` is sampled where the data allow it, with the right Jacobian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jbayes.compiler import compile_model
from jbayes.language import build

Y = np.array([0.2, 3.0, np.nan, -1.5, 0.9])
LINE = "m ~ Normal(0, 3); s ~ HalfNormal(2); y ~ Censored(GenExtreme(m, s, k), left=y > 2)"


@pytest.mark.parametrize(
    ("prior", "law"),
    [("Normal(0, 1)", stats.norm()), ("Uniform(-0.2, 0.7)", stats.uniform(-0.2, 0.9))],
)
def test_the_density_over_the_shape(prior, law):
    model = compile_model(build(f"k ~ {prior}; {LINE}", {"y": Y}))
    assert any("inside the support" in note for note in model.notes)
    (shape,) = (site for site in model.plan.sites if site.random.name == "k")
    x = np.random.default_rng(0).normal(0, 2, (50, 3))

    def at(step):
        state = model.fast.state(
            x + step * np.eye(3)[shape.start], x[:, :0], model.initial_centring
        )
        return state, {site.random.name: state(site.random) for site in model.plan.sites}

    state, values = at(0)
    k, m, s = (values[name] for name in "kms")
    gev, slope = stats.genextreme(-k, m, s), (at(1e-6)[1]["k"] - at(-1e-6)[1]["k"]) / 2e-6
    expected = gev.logpdf(Y[[0, 3, 4], None]).sum(0) + gev.logcdf(3) + law.logpdf(k)
    expected += stats.norm(0, 3).logpdf(m) + stats.halfnorm(0, 2).logpdf(s) + np.log(s * slope)
    assert np.isfinite(gev.logpdf(Y[[0, 3, 4], None])).all()
    assert_allclose(model.fast(state), expected, rtol=1e-6)
    assert_allclose(model.locate(values, 0 * x, x[:, :0])[0], x, atol=1e-8)


def test_a_shape_that_its_location_reads_is_left_alone():
    source = "k ~ Normal(0, 1); m ~ Normal(k, 1); y ~ GenExtreme(m, 1, k)"
    assert not any("support" in note for note in compile_model(build(source, {"y": Y})).notes)
