"""Switch points in one pass, against the log likelihood of every row at every state."""

import numpy as np
import pytest
from densities import located, traced
from scipy import special, stats

from jbayes.compiler import compile_model
from jbayes.compiler.switches import SwitchPoint
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

RNG = np.random.default_rng(0)
T, G = RNG.integers(-2, 24, 30), np.arange(30) % 3
Y = np.where(np.arange(30) == 4, np.nan, RNG.poisson(np.where(T < 9, 0, 2)))
M, S, TIMES = np.array([0.4, 2.0]), np.arange(20)[:, None], np.arange(20) * 1.5 - 3

# The rate as written, its (state, row) values, and whether it takes one pass.
RATES = [
    ("m[0] if t < s else m[1]", np.where(T < S, *M), True),
    ("m[0] if t <= s else m[1]", np.where(T <= S, *M), True),
    ("m[s <= t] + (t >= s) * g", M[1 * (S <= T)] + (T >= S) * G, True),
    ("m[t - s > 0]", M[1 * (T > S)], True),
    ("m[20 - s > t]", M[1 * (20 - S > T)], True),
    ("m[t >= times[s]]", M[1 * (TIMES[S] <= T)], True),
    ("m[1] * (t >= s)", M[1] * (T >= S), True),
    ("m[0] if g == 0 else m[t < s]", np.where(G == 0, M[0], M[1 * (T < S)]), True),
    ("m[t < s] + (t <= s)", M[1 * (T < S)] + (T <= S), False),
    ("m[t < abs(s - 9)]", M[1 * (abs(S - 9) > T)], False),
    ("m[t < s + g]", M[1 * (T < S + G)], False),
    ("m[0] + (t > s) * (t - s)", M[0] + np.maximum(T - S, 0), False),
]


def at_one_point(source, draws):
    graph = build(f"m[2] ~ Flat()\n{source}", {"y": Y, "t": T, "g": G}, {"times": TIMES})
    compiled = compile_model(graph)
    x, z, centring = located(compiled, {"m": M})
    x, z = (np.tile(each, (1, draws, 1)) for each in (x, z))
    return Posterior(compiled, Draws(x, z, centring), 1)


def check(posterior, rates, groups):
    rows = np.where(np.isnan(Y), 0, stats.poisson.logpmf(np.nan_to_num(Y), rates))
    together = groups[:, None] == groups
    others = np.where(together & ~np.eye(30, dtype=bool), rows[:, None], 0).sum(-1)
    table = (others + rows)[:, np.unique(groups, return_index=True)[1]] - np.log(20)
    found = posterior.compiled.fast(posterior.block(0, slice(0, 1)).state())
    assert found == pytest.approx(special.logsumexp(table, axis=0).sum())
    left_out = special.logsumexp(others + rows, axis=0) - special.logsumexp(others, axis=0)
    assert posterior.log_likelihood("y", np.arange(30))[0, 0] == pytest.approx(left_out)
    shares = (posterior.values("s").reshape(1, 2000, -1) == S[..., None]).mean(axis=1)
    assert shares == pytest.approx(special.softmax(table, axis=0), abs=0.04)


@pytest.mark.parametrize(("rate", "rates", "one_pass"), RATES, ids=[each[0] for each in RATES])
def test_a_switch_point_equals_its_table(rate, rates, one_pass):
    posterior = at_one_point(f"s ~ DiscreteUniform(0, 19)\ny ~ Poisson({rate})", 2000)
    assert isinstance(posterior.compiled.fast.tables[0], SwitchPoint) == one_pass
    check(posterior, rates, 0 * G)


def test_each_group_has_its_own_switch_point():
    posterior = at_one_point("s[g] ~ DiscreteUniform(0, 19)\ny ~ Poisson(m[t >= s[g]])", 2000)
    assert isinstance(posterior.compiled.fast.tables[0], SwitchPoint)
    check(posterior, M[1 * (T >= S)], G)


def test_impossible_rows_leave_the_gradient_finite():
    compiled = at_one_point("s ~ DiscreteUniform(0, 19)\ny ~ Poisson(m[1] * (t >= s))", 1).compiled
    x, z, centring = located(compiled, {"m": M})
    value, gradient = traced(compiled, x[0], z[0], centring)
    steps = np.vstack([np.zeros(2), 1e-7 * np.eye(2)])
    at, *moved = compiled.fast(compiled.fast.state(x + steps, z, centring))
    assert [value, *gradient] == pytest.approx([at, *((moved - at) / 1e-7)], abs=1e-4)


def test_the_cost_is_linear_in_the_years():
    source = "a ~ HalfFlat(); s ~ DiscreteUniform(0, len(y)); y ~ Poisson(a if t < s else 1)"
    compiled = compile_model(build(source, {"y": np.ones(20_000), "t": np.arange(20_000)}))
    assert compiled.treatment["s"] == "summed out"
    assert compiled.cost < 50 * 20_000
