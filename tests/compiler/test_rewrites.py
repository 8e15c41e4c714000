"""Nothing that should not matter changes the density: rewrites, order, labels and names."""

import numpy as np
import pandas as pd
import pytest
from densities import log_density, traced, with_effects

from jbayes.compiler import REWRITES, compile_model
from jbayes.graph.nodes import Random
from jbayes.language import build


def table(seed, rows=240):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=rows)
    return pd.DataFrame(
        {
            "g": rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rows),
            "h": rng.integers(3, size=rows),
            "x": x,
            "w": rng.normal(size=rows),
            "se": 1.0 + x,
            "y": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "k": rng.poisson(0.3, rows),
            "t": rng.integers(2, size=rows),
            "agreed": np.arange(rows) % 40 < np.where(x, 8, 12),
            "i": np.arange(rows) % 120,
            "j": np.arange(rows) % 40,
        }
    )


TOP = "b[3] ~ Normal(0, 2)\ns ~ HalfNormal(1)\n"
FACTORS = """
c[h] ~ Baseline(Normal(0, 1), level=1)
d[h, x] ~ Baseline(Normal(0, 1), level=[None, 0])
e[x, agreed] ~ Normal(0, 1)
f[j % 13] ~ Normal(0, 1)
factors = c[h] - d[h, x] * w + e[x, agreed] / 2 + f[j % 13] + c[h] * se
"""
MODELS = {
    "qr": (TOP + "y ~ Normal(b[0] - (w * b[1] + 2) / 3 - b[2] * w * x + w, tau=s)", "QR"),
    "qr by levels": (
        TOP + "c[h] ~ Flat()\ny ~ Normal(c[h] * w + stack([x, w, se], axis=1) @ b, s)",
        "QR",
    ),
    "qr within groups": (
        TOP + "a[g] ~ Normal(0, s)\nc[h] ~ Flat()\nd[x] ~ Flat()\n"
        "y ~ Normal(b[0] - a[g] / 2 + c[h] + (b[1] + d[x]) * w + se, s)",
        "within groups",
    ),
    "qr by many small tables": (
        TOP + FACTORS + "y ~ Normal(factors + b[0] * w, s)",
        "rows to 28 by a QR",
    ),
    "small tables": (
        TOP + FACTORS + "t ~ Bernoulli(invlogit(factors + b[0] * w + s * se))",
        "added up 6 terms",
    ),
    "cells": (TOP + "a[g] ~ Normal(b[0], s)\ny ~ Normal(a[g] + b[1] * x, se * s)", "statistics"),
    "trials": (TOP + "t ~ Bernoulli(invlogit(b[h]) * invlogit(s * x))", "statistics"),
    "counts": (TOP + "k ~ NegativeBinomial(mu=exp(b[h] + x), alpha=s)", "merged"),
    "merged and summed": (
        TOP + "z[g] ~ Categorical([0.2, 0.3, 0.5])\nk ~ Poisson(s * exp(b[z[g]]))",
        "merged",
    ),
    "linear and summed": (
        TOP + "z[h] ~ Categorical([0.2, 0.3, 0.5])\na[h] = b[z]\ny ~ Normal(a[h] + s * x, s)",
        "statistics",
    ),
    "sweep": (
        TOP + "u[g] ~ Normal(0.5, s)\nv[h] ~ Normal(0, s)\n"
        "t ~ Bernoulli(logit_p=b[0] + u[g] + b[1] * w + v[h] * w)",
        "moved into the intercept",
    ),
    "sweep of many levels": (
        TOP + "u[40] ~ Normal(0, s)\ny ~ Normal(b[0] + u[j], 1)",
        "moved into the intercept",
    ),
    "nested": (
        TOP + "u[40] ~ Normal(b[2], s)\nv[x] ~ Normal(0, s)\nc[g] ~ Normal(0, s)\n"
        "e[120] ~ StudentT(4, 0, s)\nf[4] ~ Normal(0, 1)\n"
        "k ~ Poisson(log_mu=stack([x, w, se], axis=1) @ b + e[i] - 2 * u[j] + v[x] * w"
        " + c[g] + f[j % 4])",
        "on the rest of its predictor",
    ),
    "nested and scaled": (
        TOP + "r ~ Beta(2, 2)\nu[40] ~ Normal(0.5, 2)\nf[40] ~ GaussianRandomWalk(sigma=1)\n"
        "m = s * (sqrt(1 - r) * u + sqrt(r) * f)\nk ~ Poisson(exp(b[0] + b[1] * w + m[j]))",
        "on the rest of its predictor",
    ),
    "one-sided": (
        TOP + "u[40] ~ Normal(b[1], 9 * s)\nagreed ~ Bernoulli(logit_p=b[0] + u[j])",
        "in logarithms",
    ),
    "more columns than rows": (
        TOP + "r[5] ~ HalfNormal(1)\nc[5] ~ Normal(0, s * r)\n"
        "o = [1, 0]\ntarget += logpdf(Normal([[1, 2, 3, 4, 5], [2, 1, 0, 1, 1]] @ c, 1), o + b[0])",
        "non-centred",
    ),
    "correlated": (
        TOP + "L ~ LKJCholesky(n=2, eta=2)\nu[g, 2] ~ MvNormal(0, chol=s * L)\n"
        "y ~ Normal(b[0] + u[g, 0] + (b[1] + u[g, 1]) * w, 1)",
        "moved into the intercept",
    ),
    "correlated around a mean": (
        TOP
        + "L ~ LKJCholesky(n=3, eta=2)\nu[h, 3] ~ MvNormal(b, chol=s * L)\ny ~ Normal(u[h, x], 1)",
        "centred as far",
    ),
    "scales": (
        TOP + "r[h] ~ HalfNormal(s)\nq[h] ~ LogNormal(b[0], r)\ny ~ Normal(q[h] * w, 1)",
        "centred as far",
    ),
    "walk": (TOP + "f[h] ~ GaussianRandomWalk(sigma=s)\ny ~ Normal(f[h] * b[0], 1)", "centred"),
    "sticks": (TOP + "a[g] ~ DP(s, Normal(b[0], s), K=5)\ny ~ Normal(a[g], 1)", "log space"),
}


def point(compiled, seed):
    """A position under a random centring, and the parameters' values there."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(0, 0.5, (1, compiled.size)), np.zeros((1, 0))
    centring = rng.uniform(size=compiled.size * (3 if compiled.recentrable.any() else 1))
    state = compiled.fast.state(x, z, centring)
    values = {site.random.name: state.full(site.random)[0] for site in state.placed}
    return (x, z, centring), state, values


@pytest.mark.parametrize("name", MODELS)
def test_switching_off_a_rewrite_leaves_the_density(name):
    source, note = MODELS[name]
    data = table(0)
    compiled = with_effects(build(source, data))
    assert any(note in each for each in compiled.notes)
    _, state, values = point(compiled, 1)
    expected = compiled.fast(state) - sum(placed.jacobian for placed in state.placed.values())
    assert compile_model(compiled.graph, REWRITES).notes == []
    for without in [REWRITES, *([rewrite] for rewrite in REWRITES)]:
        assert log_density(source, data, values, without=without) == pytest.approx(expected[0])


@pytest.mark.parametrize("name", MODELS)
def test_the_jacobian_of_the_coordinates(name):
    """The density of a position is the plain one times the volume of the map between them."""
    compiled = with_effects(build(MODELS[name][0], table(1)))
    plain = compile_model(compiled.graph, REWRITES)
    (x, z, centring), state, _ = point(compiled, 2)
    steps = np.vstack([np.zeros(compiled.size), 1e-6 * np.eye(compiled.size)])
    near = compiled.fast.state(x + steps, z, centring)
    values = {site.random.name: near.full(site.random) for site in near.placed}
    image, _ = plain.locate(values, 0 * steps, np.zeros((len(steps), 0)))
    volume = np.linalg.slogdet((image[1:] - image[0]) / 1e-6)[1]
    expected = plain.fast(plain.fast.state(image[:1], z, plain.initial_centring))[0] + volume
    value, gradient = traced(compiled, x[0], z[0], centring)
    assert [value, compiled.fast(state)[0]] == pytest.approx([expected] * 2, abs=1e-3)
    np.testing.assert_allclose(
        gradient, (compiled.fast(near)[1:] - value) / 1e-6, rtol=1e-3, atol=1e-2
    )


@pytest.mark.parametrize("name", MODELS)
def test_new_weights_keep_the_point(name):
    compiled = with_effects(build(MODELS[name][0], table(1)))
    (x, z, old), _, values = point(compiled, 3)
    u, loc, log_scale = centred = compiled.to_centred(x, z, old)
    new = old[::-1]
    weights = new[: compiled.size]
    linear = (u - (1 - weights) * loc) / (weights + (1 - weights) * np.exp(log_scale))
    moves = [] if name == "one-sided" else [(linear, weights)]
    if compiled.recentrable.any():
        moves.append((compiled.from_centred(centred, new), new))
    for x, centring in moves:
        state = compiled.fast.state(x, z, centring)
        for site in state.placed:
            np.testing.assert_allclose(
                state.full(site.random)[0], values[site.random.name], atol=1e-9
            )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODELS)
def test_order_labels_and_names_leave_the_density(name, seed):
    source, data, rng = MODELS[name][0], table(seed), np.random.default_rng(seed)
    compiled = with_effects(build(source, data))
    values = point(compiled, seed)[2]
    expected = pytest.approx(log_density(source, data, values))
    assert log_density(source, data.sample(frac=1, random_state=seed), values) == expected
    assert log_density("\n".join(rng.permutation(source.splitlines())), data, values) == expected
    named = source.replace("b[0]", "first").replace("* w", "* same") + "\nfirst = b[0]\nsame = w"
    assert log_density(named, data, values) == expected

    def by_group(node):
        return isinstance(node, Random) and node.ndim and node.axes[0].name == "g"

    backwards = data.assign(g=[-ord(label) for label in data.g])
    flipped = {
        k: v[::-1] if by_group(compiled.graph.variables[k].node) else v for k, v in values.items()
    }
    assert log_density(source, backwards, flipped) == expected


def test_other_constants_and_data_are_the_same_program():
    def program(prior, seed):
        source = f"b[3] ~ Normal({prior})\nk ~ Poisson(exp(b[h] + 0.5 * w))"
        return compile_model(build(source, table(seed))).density()

    first, second = program("0, 1", 0), program("-2, 7.5", 1)
    assert first.key == second.key
    assert first.key != program("0, exp(1)^w[0] * [1, 2, 3]", 0).key


def test_constants_inside_a_nested_function_are_in_the_key():
    import jax

    def key(weights):
        scope = {"f": lambda b: jax.jit(lambda v: v @ np.array(weights))(b)}
        graph = build("b[2] ~ Flat()\ny ~ Normal(f(b), 1)", {"y": [0.0, 1]}, scope)
        program = compile_model(graph).density()
        return program.key, [each.tolist() for each in program.constants]

    assert key([1.0, 2.0]) == key([1.0, 2.0]) != key([1.0, 3.0])


def test_gaps_that_feed_nothing_get_no_coordinates_and_no_work():
    data = table(0, 3000).assign(
        y=lambda d: d.y.where(d.index < 30), w=lambda d: d.w.where(d.index % 10 > 0)
    )
    source = "b ~ Normal(0, 1)\nw ~ Normal(0, 1)\ny ~ StudentT(4, b * w, 1)"
    compiled = with_effects(build(source, data))
    assert compiled.size == 1 + (data.w.isna() & data.y.notna()).sum()
    (term,) = [term for term in compiled.fast.terms if term.name == "y"]
    assert term.node.size == data.y.count()


def test_minibatches_average_to_the_density():
    import jax

    compiled = with_effects(build(MODELS["qr"][0], table(0).dropna().head(200)))
    (x, z, centring), state, _ = point(compiled, 0)
    program = compiled.minibatch(50)
    with jax.enable_x64():
        each = jax.jit(jax.vmap(program.run, (None, None, None, None, 0)))
        estimates = np.asarray(
            each(program.constants, x[0], z[0], centring, np.arange(200).reshape(4, 50))
        )
    assert estimates.mean() == pytest.approx(compiled.fast(state)[0])
    assert estimates.std() > 0
