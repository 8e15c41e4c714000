"""Chains of states against brute force, and long ones against the forward algorithm."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from densities import located, log_density, traced
from scipy import special, stats

from jbayes.compiler import compile_model
from jbayes.compiler.chains import Chain
from jbayes.errors import ModelError
from jbayes.language import build
from jbayes.library import markov
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

norm, bernoulli, expit = stats.norm.logpdf, stats.bernoulli.logpmf, special.expit
RNG = np.random.default_rng(0)
P = np.array([[0.7, 0.3], [0.2, 0.8]])
ONWARD = np.array([[0.6, 0.3, 0.1], [0, 0.5, 0.5], [0, 0, 1]])
SCOPE = {"P": P, "Q": np.array([P, P[::-1]]), "ONWARD": ONWARD}
M, X, Y = np.array([-0.6, 0.9, 0.3]), RNG.normal(size=7), RNG.normal(size=7)
G, DAY = np.array([0, 1, 1, 0, 1, 0, 1]), np.array([2, 3, 0, 0, 2, 1, 1])
BEFORE = np.array([5, 4, -1, -1, 6, 3, 2])
"""The row of the same `G` and the `DAY` before."""
C = np.array([np.nan, np.nan, 1, np.nan, np.nan, np.nan, 0])
DATA = {"y": Y, "x": X, "g": G, "day": DAY, "c": C}


def lag(z, k=1):
    return np.pad(z, [(0, 0), (k, 0)])[:, :-k]


def chain(z, matrix=P, start=0.5):
    first = np.broadcast_to(start, len(matrix))[z[:, :1]]
    return np.log(np.hstack([first, matrix[z[:, :-1], z[:, 1:]]]))


def with_gaps(z):
    whole = np.tile(C, (len(z), 1))
    whole[:, np.isnan(C)] = z
    return whole.astype(int)


# The lines, the states of each unknown entry, and for (path, entry) states: the log densities of
# the states, and the means of `y`.
MODELS = {
    "Markov": ("z[len(y)] ~ Markov(P); mu = m[z]", [2] * 7, lambda z: (chain(z), M[z])),
    "impossible steps": (
        "z[len(y)] ~ Markov(ONWARD, start=[0.9, 0.1, 0]); mu = m[z]",
        [3] * 7,
        lambda z: (chain(z, ONWARD, [0.9, 0.1, 0]), M[z]),
    ),
    "an emission that reads the past": (
        "z[len(y)] ~ Categorical(P[lag(z, init=0)]); mu = m[z] + x * lag(m[z], init=m[0])",
        [2] * 7,
        lambda z: (chain(z, P, P[0]), M[z] + X * M[lag(z)]),
    ),
    "a shuffled panel": (
        "z[len(y)] ~ Markov(Q[g], start=P[g], by=g, along=day); mu = m[z]",
        [2] * 7,
        lambda z: (np.log(np.where(BEFORE < 0, P[G, z], SCOPE["Q"][G, z[:, BEFORE], z])), M[z]),
    ),
    "transitions by row": (
        "a = invlogit(m[2] * x); z[len(y)] ~ Markov([[1 - a, a], [a, 1 - a]]); mu = m[z]",
        [2] * 7,
        lambda z: (bernoulli(z != lag(z), np.r_[0.5, expit(M[2] * X[1:])]), M[z]),
    ),
    "second order": (
        "z[len(y)] ~ Bernoulli(invlogit(m[lag(z, init=0) + lag(z, 2, init=0)])); mu = z",
        [2] * 7,
        lambda z: (bernoulli(z, expit(M[lag(z) + lag(z, 2)])), z),
    ),
    "coupled": (
        "z[len(y)] ~ Bernoulli(P[lag(z, init=0), lag(w, init=0)])\n"
        "w[len(y)] ~ Bernoulli(invlogit(m[lag(w, init=0) + z])); mu = z - x * w",
        [2] * 14,
        lambda s: (
            bernoulli(z := s[:, :7], P[lag(z), lag(w := s[:, 7:])])
            + bernoulli(w, expit(M[lag(w) + z])),
            z - X * w,
        ),
    ),
    "two columns in one sum": (
        "z[len(y), 2] ~ Markov(P); mu = z @ m[:2]",
        [2] * 14,
        lambda z: (chain(z[:, ::2]) + chain(z[:, 1::2]), z.reshape(-1, 7, 2) @ M[:2]),
    ),
    "several rows a step": (
        "z[day] ~ Markov(ONWARD); mu = m[z[day]]",
        [3] * 4,
        lambda z: (chain(z, ONWARD, 1 / 3), M[z[:, DAY]]),
    ),
    "partly observed": (
        "c ~ Markov(ONWARD.T / sum(ONWARD, axis=0)[:, None]); mu = m[c]",
        [3] * 5,
        lambda z: (chain(c := with_gaps(z), (ONWARD / ONWARD.sum(0)).T, 1 / 3), M[c]),
    ),
}


def source_of(name):
    return f"m[3] ~ Flat()\n{MODELS[name][0]}\ny ~ Normal(mu, 1)"


def brute_force(name):
    """Every path, its log prior, and its log likelihood in each row."""
    paths = np.array(list(itertools.product(*map(range, MODELS[name][1]))))
    with np.errstate(divide="ignore"):
        prior, mu = MODELS[name][2](paths)
    return paths, prior.sum(1), norm(Y, mu)


def at_one_point(source, data, m, draws, mode=False):
    compiled = compile_model(build(source, data, SCOPE), mode=mode)
    x, z, centring = located(compiled, {"m": m})
    x, z = (np.tile(each, (1, draws, 1)) for each in (x, z))
    return Posterior(compiled, Draws(x, z, centring), 1)


def paths_of(posterior):
    graph = posterior.graph
    randoms = [graph.variables[name].node for name in "zwc" if name in graph.variables]
    return np.hstack([posterior.values(r)[0][:, ~r.known] for r in randoms]).astype(int)


@pytest.mark.parametrize("name", MODELS)
def test_a_chain_equals_the_sum_over_its_paths(name):
    paths, prior, rows = brute_force(name)
    joint = prior + rows.sum(1)
    whole, chances = special.logsumexp(joint), special.softmax(joint)
    posterior = at_one_point(source_of(name), DATA, M, 4000)
    density = posterior.compiled.fast
    assert [type(table) for table in density.tables] == [Chain]
    assert density(posterior.block(0, slice(0, 1)).state()) == pytest.approx(whole)

    drawn = paths_of(posterior)
    moments = paths.T @ (chances[:, None] * paths)
    np.testing.assert_allclose(drawn.T @ drawn / 4000, moments, atol=0.035, rtol=0.04)
    assert np.isfinite(joint[np.ravel_multi_index(drawn.T, MODELS[name][1])]).all()

    mode = at_one_point(source_of(name), DATA, M, 1, mode=True)
    best = np.ravel_multi_index(paths_of(mode).T, MODELS[name][1])
    assert joint[best] == pytest.approx(joint.max())
    left_out = whole - special.logsumexp(joint[:, None] - rows, axis=0)
    assert mode.log_likelihood("y", np.arange(7))[0, 0] == pytest.approx(left_out)


@pytest.mark.parametrize("name", ["Markov", "impossible steps", "a shuffled panel"])
def test_a_gap_in_the_outcome_leaves_its_state_in_the_chain(name):
    _, prior, rows = brute_force(name)
    seen = np.array([0, 1, 1, 0, 0, 1, 0], bool)
    found = log_density(source_of(name), DATA | {"y": np.where(seen, Y, np.nan)}, {"m": M}, SCOPE)
    assert found == pytest.approx(special.logsumexp(prior + rows[:, seen].sum(1)))


def forward(y, means, matrix, start):
    """The log likelihood of a hidden Markov model."""
    with np.errstate(divide="ignore"):
        weights, steps = np.log(start), np.log(matrix)
    for row in norm(y[:, None], means):
        weights = np.logaddexp.reduce((weights + row)[:, None] + steps, axis=0)
    return np.logaddexp.reduce(weights)


@pytest.mark.parametrize("states", [2, 6])
def test_a_long_chain_is_exact_where_probabilities_underflow(states):
    # The chain cannot go back, so what looks at first like the last state must be the first.
    matrix = np.triu(np.ones((states, states))) / np.arange(states, 0, -1)[:, None]
    means, start = np.linspace(0, 40, states), np.full(states, 1 / states)
    y = np.repeat([40.0, 0, 40], [50, 200, 83]) + np.random.default_rng(1).normal(size=333)
    source = f"m[{states}] ~ Flat(); z[len(y)] ~ Markov(P); y ~ Normal(m[z], 1)"
    compiled = compile_model(build(source, {"y": y}, {"P": matrix}))
    x, z, centring = located(compiled, {"m": means})
    expected = forward(y, means, matrix, start)
    assert compiled.fast(compiled.fast.state(x, z, centring)) == pytest.approx(expected, rel=1e-12)
    value, gradient = traced(compiled, x[0], z[0], centring)
    assert value == pytest.approx(expected, rel=1e-12)
    slopes = [
        forward(y, means + step, matrix, start) - forward(y, means - step, matrix, start)
        for step in 1e-4 * np.eye(states)
    ]
    assert gradient == pytest.approx(np.array(slopes) / 2e-4, abs=1e-3)


def test_lanes_keep_the_steps_in_order():
    y, matrix = np.random.default_rng(2).normal(size=301), np.array([[0.9, 0.1], [0.3, 0.7]])
    source = "m[2] ~ Flat(); z[len(y)] ~ Markov([[0.9, 0.1], [0.3, 0.7]]); y ~ Normal(m[z], 1)"
    posterior = at_one_point(source, {"y": y}, M[:2], 1, mode=True)
    assert posterior.compiled.fast.tables[0].lanes > 1
    rows, whole = np.array([0, 17, 300]), forward(y, M[:2], matrix, [0.5, 0.5])
    for row, found in zip(rows, posterior.log_likelihood("y", rows)[0, 0], strict=True):
        gap = {"y": np.where(np.arange(301) == row, np.nan, y)}
        assert found == pytest.approx(whole - log_density(source, gap, {"m": M[:2]}))
    best = np.log([0.5, 0.5])
    for row in norm(y[:, None], M[:2]):
        last, best = best + row, np.max((best + row)[:, None] + np.log(matrix), axis=0)
    path = paths_of(posterior)
    assert np.sum(chain(path, matrix) + norm(y, M[path])) == pytest.approx(last.max())


def test_many_draws_at_once_step_along_the_chain():
    links = np.random.default_rng(3).normal(size=(3, 3, 1, 4))
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    weights = links[lag(paths), paths, 0, np.arange(4)].sum(1)
    many = np.broadcast_to(links, (3, 3, 20_000, 4))
    uniforms = np.random.default_rng(4).random((20_000, 4))
    drawn = markov.path(many, uniforms, best=False)
    counts = np.bincount(np.ravel_multi_index(drawn.T, [3] * 4), minlength=81)
    assert stats.chisquare(counts, 20_000 * special.softmax(weights)).pvalue > 0.001
    assert np.all(markov.path(many, uniforms, best=True) == paths[weights.argmax()])
    with jax.enable_x64():  # As the NumPyro model draws them.
        one = jax.jit(markov.path, static_argnums=2)(many[:, :, :50], uniforms[:50], False)
    assert np.array_equal(one, drawn[:50])
    assert markov.log_sum(many, 1) == pytest.approx(special.logsumexp(weights))


@pytest.mark.parametrize(
    ("lines", "treatments"),
    [
        ("z[len(y)] ~ Markov(P); mu = cumsum(z)", {"z": "Metropolis"}),
        ("z[len(y), 7] ~ Markov(P); mu = sum(z, axis=1)", {"z": "Metropolis"}),
        ("z[len(y)] ~ Poisson(1 + lag(z, init=0)); mu = z", {"z": "Metropolis"}),
        (
            "k ~ Bernoulli(0.5); z[len(y)] ~ Markov(Q[k]); mu = z",
            {"k": "Metropolis", "z": "summed out"},
        ),
        (
            "w[len(y)] ~ Bernoulli(0.1); z[len(y)] ~ Markov(P); mu = z + 5 * w",
            {"w": "summed out", "z": "summed out"},
        ),
    ],
)
def test_what_is_too_wide_falls_to_metropolis(lines, treatments):
    compiled = compile_model(build(f"{lines}; y ~ Normal(mu, 1)", {"y": np.zeros(40)}, SCOPE))
    assert compiled.treatment == treatments
    hidden = [random.name for random in compiled.plan.hidden_states]
    assert hidden == ([] if "Poisson" in lines else ["z"])


def test_an_observed_chain_has_the_labels_of_its_data():
    weather = pd.Series(["wet", "dry", "dry", None, "wet", "wet"])
    found = log_density("T[2, 2] ~ Dirichlet(1); w ~ Markov(T)", {"w": weather}, {"T": P})
    assert found == pytest.approx(np.log(0.5 * P[1, 0] * P[0, 0] * (P @ P)[0, 1] * P[1, 1]))


@pytest.mark.parametrize("gaps", [1, 6], ids=["table", "chain"])
def test_an_observed_state_is_scored_given_the_last_one_seen(gaps):
    source = "m[2, 2] ~ Dirichlet(1); w ~ Markov(m)"
    posterior = at_one_point(source, {"w": [1, *[np.nan] * gaps, 0, 0]}, P, 1)
    found = posterior.log_likelihood("w", [0, gaps + 1, gaps + 2])[0, 0]
    assert np.exp(found) == pytest.approx([0.5, np.linalg.matrix_power(P, gaps + 1)[1, 0], P[0, 0]])


def test_one_bad_row_leaves_no_path():
    source = "p ~ Flat(); z[len(y)] ~ Markov([[0.5, 0.5], [p, p]]); y ~ Normal(z, 1)"
    assert log_density(source, DATA, {"p": 0.3}) == -np.inf


def test_a_labelled_matrix_labels_the_states():
    names = ["wet", "dry"]
    scope = {
        "T": pd.DataFrame(P, names, names).sort_index(),
        "first": pd.Series({"dry": 0.9, "wet": 0.1}),
    }
    source = "m[T.columns] ~ Flat(); z[len(y)] ~ Markov(T, start=first); y ~ Normal(m[z], 1)"
    found = log_density(source, {"y": Y}, {"m": M[:2]}, scope)
    assert found == pytest.approx(forward(Y, M[:2], P, [0.1, 0.9]))
    variable = build(source, {"y": Y}, scope).variables["z"]
    assert (list(variable.labels), variable.definition) == (names, "Markov(T, start=first)")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("z[len(y)] ~ Markov([[0.5, 0.5], [0.3, 0.6]])", "Row 1 of .* sums to 0.9, not to 1"),
        ("z[len(y)] ~ Markov([[1.5, -0.5], [0.4, 0.6]])", "Row 0 of .* has a negative entry"),
        ("p ~ Beta(1, 1); z[len(y)] ~ Markov([[p, 1 - p], [1, 1]])", "Row 1 of .* sums to 2"),
        ("z[len(y)] ~ Categorical(P.T[lag(z, init=0)])", "Row 0 of `P.T` sums to 0.9"),
        ("z[len(y)] ~ Categorical(lag(P.T[z], init=[1, 0]))", "Row 0 of `P.T` sums to 0.9"),
        ("z[len(y)] ~ Markov(P.T)", "Its columns sum to 1"),
        ("z[len(y)] ~ Markov(T)", "Row 'b' of `T` sums to 2"),
        ("z[len(y)] ~ Markov(U)", "rows of `U` are labelled"),
        ("z[len(y)] ~ Markov(ONWARD[:2])", "must be square"),
        ("z[len(y)] ~ Markov(0.5)", "must be square"),
        ("z[len(y)] ~ Markov(P, start=[0.2, 0.3, 0.5])", "a chance for each of the 2 states"),
        ("z[len(y)] ~ Markov(P, start=1)", r"such as `\[1, 0\]`"),
        ("z[len(y)] ~ Markov(P, start=[0.2, 0.3])", "`start` sums to 0.5"),
        ("z[len(y)] ~ Markov(P, along=g)", "the same value twice"),
        ("z ~ Markov(P)", "how many steps"),
        ("V[2, 2] ~ Dirichlet(1); day ~ Markov(V); z = 0", "has 4 labels"),
    ],
)
def test_a_markov_line_is_checked(line, words):
    table = pd.DataFrame([[0.5, 0.5], [1, 1]], ["a", "b"], ["a", "b"])
    scope = SCOPE | {"T": table, "U": table.set_axis(["a", "c"])}
    with pytest.raises(ModelError, match=words):
        build(f"{line}\ny ~ Normal(z, 1)", DATA, scope)
