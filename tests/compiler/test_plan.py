"""What a rewrite can do to a plan, and the transforms that it can give a site."""

from dataclasses import replace

import numpy as np
import pytest

from jbayes.compiler import Compiled, compile_model
from jbayes.compiler.plan import make_plan
from jbayes.compiler.transforms import NonCentring, Reflection
from jbayes.language import build
from jbayes.target import Centring

Y = np.array([0.5, -1.0, 2.0])


def test_the_jacobians_of_a_chain_add_up_and_it_can_be_undone():
    plan = make_plan(build("u[3] ~ Normal(1, 2)\ny ~ Normal(u, 1)", {"y": Y}), mode=False)
    chain = NonCentring(), Reflection(np.array([0.6, 0.8, 0])), NonCentring()
    site = replace(plan.sites[0], transforms=chain)
    state = Compiled(replace(plan, sites=[site]), ()).plain.state(Y, Y[:0], np.ones(3))
    assert state.placed[site].jacobian == pytest.approx(3 * np.log(4))
    np.testing.assert_allclose(site.locate(state, state.placed[site].free, np.ones(3), 3), Y)


def test_a_centring_keeps_the_layout_of_saved_files():
    flat = Centring.pack(*np.array([[0, 1], [2, 0], [3, 0], [0, 0.25]]))
    assert flat.tolist() == [0, 1.25, 2, 0, 3, 0]
    full, short = Centring(flat, 2), Centring(flat[:2], 2)
    assert (full.weights[0], full.precision[0], full.anchor[0], full.cut[1]) == (0, 2, 3, 0.25)
    assert (short.weights[0], short.precision, short.anchor) == (0, 0, 0)


def test_another_cut_keeps_an_angle():
    compiled = compile_model(build("m ~ VonMises(1, 2)\ny ~ VonMises(m, 1)", {"y": Y}))
    x, z = Y[:, None], np.zeros((3, 0))
    old, new = (Centring.pack(*np.array([[1], [0], [0], [cut]])) for cut in (0.2, -0.4))
    points = compiled.to_centred(x, z, old)
    moved = compiled.from_centred(points, new)
    assert not np.allclose(moved, x)
    np.testing.assert_allclose(compiled.to_centred(moved, z, new).u, points.u)
