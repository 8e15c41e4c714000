"""Summing out against brute force: every joint state, through the model with its latents given."""

import itertools

import numpy as np
import pytest
from densities import located, log_density, traced
from scipy import special, stats

from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

norm, bernoulli = stats.norm.logpdf, stats.bernoulli.logpmf
W = np.array([0.2, 0.5, 0.3])


def random_data(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation([0, 1, 2, *rng.integers(3, size=3)])
    data = {"y": rng.normal(size=6), "x": rng.normal(size=6), "g": groups}
    data["seen"] = rng.integers(2, size=6) * (groups > 0)
    data["c"] = np.where(rng.permutation(6) < 2, np.nan, rng.integers(3, size=6))
    data["d"] = np.where(rng.permutation(6) < 3, np.nan, rng.integers(2, size=6))
    return data, rng.normal(size=3)


def with_gaps(column, states):
    whole = column.copy()
    whole[np.isnan(column)] = states
    return whole.astype(int)


# The lines, the number of states of each latent entry, and the joint log density of a state.
MODELS = {
    "switch point": (
        "s ~ DiscreteUniform(0, 6)\ny ~ Normal(m[0] if arange(6) < s else m[1], 1)",
        [7],
        lambda d, m, z: norm(d["y"], np.where(np.arange(6) < z[0], *m[:2])).sum() - np.log(7),
    ),
    "two switch points": (
        "s ~ DiscreteUniform(0, 3)\nt ~ DiscreteUniform(0, 6)\n"
        "y ~ Normal(m[(arange(6) >= s) + (arange(6) >= t)], 1)",
        [4, 7],
        lambda d, m, z: norm(d["y"], m[(np.arange(6)[:, None] >= z).sum(1)]).sum() - np.log(28),
    ),
    "indicator": (
        "k ~ Bernoulli(0.3)\ny ~ Normal(m[0], 1) if k else Laplace(m[1], 2)",
        [2],
        lambda d, m, z: (
            bernoulli(z[0], 0.3)
            + (norm(d["y"], m[0]) if z[0] else stats.laplace.logpdf(d["y"], m[1], 2)).sum()
        ),
    ),
    "rows": (
        "z[len(y)] ~ Categorical(W)\ny ~ Normal(m[z] * x, 1)",
        [3] * 6,
        lambda d, m, z: (np.log(W[z]) + norm(d["y"], m[z] * d["x"])).sum(),
    ),
    "groups": (
        "z[g] ~ Categorical(W)\na[g] = m[z]\ny ~ Normal(a[g] + x, 1)",
        [3] * 3,
        lambda d, m, z: np.log(W[z]).sum() + norm(d["y"], m[z][d["g"]] + d["x"]).sum(),
    ),
    "occupancy": (
        "z[g] ~ Bernoulli(0.6)\nseen ~ Bernoulli(z[g] * invlogit(m[0] + x))",
        [2] * 3,
        lambda d, m, z: (
            bernoulli(z, 0.6).sum()
            + bernoulli(d["seen"], z[d["g"]] * special.expit(m[0] + d["x"])).sum()
        ),
    ),
    "a prior that depends on a latent": (
        "z[3] ~ Bernoulli(0.4)\nm[3] ~ Normal(0, 2 if z else 0.5)\ny ~ Normal(m[g], 1)",
        [2] * 3,
        lambda d, m, z: (
            (bernoulli(z, 0.4) + norm(m, 0, np.where(z, 2, 0.5))).sum()
            + norm(d["y"], m[d["g"]]).sum()
        ),
    ),
    "few indicators in one sum": (
        "z[3] ~ Bernoulli(0.4)\ny ~ Normal(sum(z * m) * x, 1)",
        [2] * 3,
        lambda d, m, z: bernoulli(z, 0.4).sum() + norm(d["y"], z @ m * d["x"]).sum(),
    ),
    "a latent above latents": (
        "k ~ Bernoulli(0.5)\nz[g] ~ Bernoulli(0.9 if k else 0.2)\ny ~ Normal(m[z[g]], 1)",
        [2] * 4,
        lambda d, m, z: (
            np.log(0.5)
            + bernoulli(z[1:], 0.9 if z[0] else 0.2).sum()
            + norm(d["y"], m[z[1:][d["g"]]]).sum()
        ),
    ),
    "two covariates with gaps": (
        "c ~ Categorical(W)\nd ~ Bernoulli(invlogit(m[c]))\ny ~ Normal(m[c] + d * x, 1)",
        [3, 3, 2, 2, 2],
        lambda d, m, z: (
            np.log(W[c := with_gaps(d["c"], z[:2])])
            + bernoulli(b := with_gaps(d["d"], z[2:]), special.expit(m[c]))
            + norm(d["y"], m[c] + b * d["x"])
        ).sum(),
    ),
    "a missing group label": (
        "c ~ Categorical(W)\na[levels(g, c)] = m\ny ~ Normal(a[c], 1)",
        [3, 3],
        lambda d, m, z: (np.log(W[c := with_gaps(d["c"], z)]) + norm(d["y"], m[c])).sum(),
    ),
}


def source_of(name):
    lines = MODELS[name][0]
    return lines if "m[3] ~" in lines else f"m[3] ~ Flat()\n{lines}"


def brute_force(name, data, m):
    _, sizes, joint = MODELS[name]
    states = np.array(list(itertools.product(*map(range, sizes))))
    return states, np.array([joint(data, m, z) for z in states])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_the_sum_over_all_states(name, seed):
    data, m = random_data(seed)
    expected = special.logsumexp(brute_force(name, data, m)[1])
    assert log_density(source_of(name), data, {"m": m}, {"W": W}) == pytest.approx(expected)


@pytest.mark.parametrize("name", MODELS)
def test_the_sampler_sees_the_same_density_and_its_gradient(name):
    data, m = random_data(5)
    compiled = compile_model(build(source_of(name), data, {"W": W}))
    assert compiled.discrete_size == 0
    x, z, centring = located(compiled, {"m": m})
    value, gradient = traced(compiled, x[0], z[0], centring)
    steps = np.vstack([np.zeros(3), 1e-6 * np.eye(3)])
    at, *moved = compiled.fast(compiled.fast.state(x + steps, z, centring))
    assert [value, *gradient] == pytest.approx([at, *((moved - at) / 1e-6)], abs=1e-4)


def at_one_point(name, data, m, draws):
    compiled = compile_model(build(source_of(name), data, {"W": W}))
    x, z, centring = located(compiled, {"m": m})
    return Posterior(
        compiled, Draws(np.tile(x, (1, draws, 1)), np.tile(z, (1, draws, 1)), centring), 1
    )


@pytest.mark.parametrize("name", MODELS)
def test_draws_of_the_latents_follow_their_conditional_distribution(name):
    data, m = random_data(7)
    posterior = at_one_point(name, data, m, 8000)
    drawn = np.hstack(
        [
            posterior.values(random)[0][:, ~random.known]
            for random in posterior.graph.randoms
            if random.dist.discrete
        ]
    )
    states, logs = brute_force(name, data, m)
    chances = special.softmax(logs)
    moments = np.einsum("s,si,sj->ij", chances, states, states)
    np.testing.assert_allclose(drawn.mean(0), chances @ states, atol=0.08)
    np.testing.assert_allclose(drawn.T @ drawn / 8000, moments, atol=0.06, rtol=0.05)


@pytest.mark.parametrize("name", ["rows", "groups", "occupancy", "two covariates with gaps"])
def test_a_rows_log_likelihood_is_the_density_with_it_less_that_without(name):
    data, m = random_data(3)
    outcome = "seen" if name == "occupancy" else "y"
    whole = log_density(source_of(name), data, {"m": m}, {"W": W})
    found = at_one_point(name, data, m, 2).log_likelihood(outcome, np.arange(6))[0, 0]
    for row in range(6):
        rest = data | {outcome: np.where(np.arange(6) == row, np.nan, data[outcome])}
        without = log_density(source_of(name), rest, {"m": m}, {"W": W})
        assert found[row] == pytest.approx(whole - without)


@pytest.mark.parametrize(
    ("lines", "treatment"),
    [
        ("z[30] ~ Bernoulli(0.5)\ny ~ Normal(m * sum(z), 1)", "Metropolis"),
        ("z ~ Poisson(3)\ny ~ Normal(m * z, 1)", "Metropolis"),
        ("z ~ Bernoulli(0.5)\nu ~ Uniform(0, 1 + z)\ny ~ Normal(m * u, 1)", "Metropolis"),
        ("z ~ Binomial(40, 0.5)\ny ~ Normal(m * z, 1)", "summed out"),
        ("z ~ Poisson(exp(m))\ny ~ Normal(m, 1)", "drawn afterwards"),
    ],
)
def test_treatment(lines, treatment):
    graph = build(f"m ~ Normal(0, 1)\n{lines}", {"y": [0.1, 0.4]})
    assert compile_model(graph).treatment["z"] == treatment


def test_a_dirichlet_process_equals_its_longhand_and_keeps_tiny_weights():
    data, _ = random_data(0)
    short = "alpha ~ HalfFlat()\na[g] ~ DP(alpha, Normal(0, 1), K=4)\ny ~ Normal(a[g], 1)"
    v, atoms = np.array([0.3, 0.6, 0.2]), np.array([-1.0, 0, 1, 2])
    weights = np.append(v, 1) * np.append(1, np.cumprod(1 - v))
    groups = [norm(data["y"][data["g"] == g][:, None], atoms).sum(0) for g in range(3)]
    expected = special.logsumexp(groups, axis=1, b=weights).sum()
    expected += stats.beta(1, 2).logpdf(v).sum() + norm(atoms).sum()
    found = log_density(short, data, {"alpha": 2, "a_sticks": v, "a_atoms": atoms})
    assert found == pytest.approx(expected)

    compiled = compile_model(build(short, data))
    assert compiled.graph.label_dependent == {"a_sticks", "a_weights", "a_atoms", "a_cluster"}
    x, z, centring = located(compiled, {"alpha": 1e-3})
    logs = compiled.graph.processes[0].weights.args[0]
    np.testing.assert_allclose(compiled.fast.state(x, z, centring)(logs), [[0, -1e3, -2e3, -3e3]])
