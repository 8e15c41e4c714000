"""Effects that are centred on their predictor, and the swaps of a sparse regression."""

import jax
import numpy as np
import pytest
from densities import log_density
from scipy import special, stats

from jbayes.compiler import REWRITES, compile_model
from jbayes.compiler.proposals import Origin
from jbayes.language import build
from jbayes.target import Centring

RNG = np.random.default_rng(0)
TOWN = RNG.permutation(np.arange(240) % 80)
DATA = {
    "town": TOWN,
    "region": TOWN // 2,
    "judge": RNG.integers(35, size=240),
    "x": RNG.normal(size=240),
    "size": RNG.normal(size=80)[TOWN],
    "dose": RNG.integers(2, size=240),
    "y": np.where(RNG.random(240) < 0.1, np.nan, RNG.poisson(2, 240)),
}
TOP = """a ~ Normal(0, 1); b[1] ~ Normal(0, 1); s ~ HalfNormal(1); c[judge] ~ Normal(0, s)
u[town] ~ Normal(0, s); v[region] ~ Normal(0, s); z[town] ~ Normal(0, 1)
"""


def centred_on_the_rest(compiled):
    return "".join(sorted(note[1] for note in compiled.notes if "rest of its predictor" in note))


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [
        ("a + b[0] * x + u[town] + v[region]", "uv"),
        ("a * size + b[0 * town] - u[town] / 2 + 3 * v[region] + c[judge] + x", "uv"),
        ("size[:, None] @ b + s * (z[town] + exp(a) * (x + v[region]))", "vz"),
        ("a + s * z[town]", "z"),
        ("log((1 + dose) * exp(a + s * z[town]))", "z"),
        ("a + u[town] + v[region] * x", ""),
        ("a + u[town] + c[judge]", ""),
        # A factor that can be 0, and a term that is infinite where it is not used.
        ("a * z[town] + b[0]", ""),
        ("sqrt(s * (a > 0)) * z[town] + b[0]", ""),
        ("a * log(dose) + u[town] + v[region] if dose > 0 else 0", ""),
    ],
)
def test_which_effects_are_centred_and_that_the_density_stays(predictor, expected):
    source = f"{TOP}y ~ Poisson(log_mu={predictor})"
    compiled = compile_model(build(source, DATA))
    assert centred_on_the_rest(compiled) == expected
    check_density_and_inverse(source, compiled)


@pytest.mark.parametrize(
    ("steps", "walk", "changed"),
    [
        ("Normal(a, s)", "cumsum(z)", True),
        ("Normal(0.1, 2)", "a + s * cumsum(z)", True),
        ("Normal(0, 1)", "cumsum(z * sqrt(s))", True),
        ("Normal(0, 1)", "a * cumsum(z)", True),
        ("Normal(0, 1)", "exp(k) * cumsum(z)", True),
        ("Normal(0, s)", "cumsum(z) + z", False),
        ("Laplace(0, s)", "cumsum(z)", False),
    ],
)
def test_steps_that_are_summed_up_are_sampled_in_cosines(steps, walk, changed):
    source = f"""a ~ Normal(0, 1); s ~ HalfNormal(1); z[80] ~ {steps}; k ~ Bernoulli(0.5)
y ~ Poisson(log_mu=(({walk}) / 9)[town])"""
    compiled = compile_model(build(source, DATA))
    assert any("cosines" in note for note in compiled.notes) == changed
    x, centring, state = check_density_and_inverse(source, compiled)
    near = compiled.fast.state(x + 1e-6 * np.eye(compiled.size), x[:, :0], centring)
    slopes = np.hstack(
        [(near.placed[s].free - state.placed[s].free).reshape(x.size, -1) for s in near.placed]
    )
    jacobian = sum(placed.transform_jacobian for placed in state.placed.values())
    assert np.linalg.slogdet(slopes / 1e-6)[1] == pytest.approx(np.sum(jacobian), abs=1e-3)


def check_density_and_inverse(source, compiled):
    x, centring = RNG.normal(0, 0.3, (1, compiled.size)), RNG.random(3 * compiled.size)
    state = compiled.fast.state(x, x[:, :0], centring)
    values = {site.random.name: state.full(site.random)[0] for site in state.placed}
    found = compiled.fast(state) - sum(placed.jacobian for placed in state.placed.values())
    assert found[0] == pytest.approx(log_density(source, DATA, values, without=REWRITES))
    for site, placed in state.placed.items():
        back = site.locate(state, placed.free, centring, compiled.size)
        np.testing.assert_allclose(back, x[:, site.part], atol=1e-9)
    return x, centring, state


def tuned(compiled, name, precision, anchor):
    (site,) = [site for site in compiled.plan.sites if site.random.name == name]
    parts = np.zeros((3, compiled.size))
    parts[0], parts[1:, site.part] = ~compiled.recentrable, np.broadcast_arrays(precision, anchor)
    return site, Centring.pack(*parts, cut=0)


def test_under_normal_data_the_effects_are_standard_whatever_the_rest_is():
    data = {"g": np.repeat(np.arange(40), 3), "x": RNG.normal(size=120), "y": RNG.normal(size=120)}
    source = "b ~ Normal(0, 1); s ~ HalfNormal(1); z[g] ~ Normal(0, 1)\n"
    graph = build(source + "y ~ Normal(b * x + s * z[g], 1)", data)
    compiled = compile_model(graph, ["integration", "gibbs"])
    site, centring = tuned(compiled, "z", 3, data["y"].reshape(40, 3).mean(1))
    x = RNG.normal(size=(5, compiled.size))
    middle = x.copy()
    middle[:, site.part] = 0
    here, there = (compiled.fast(compiled.fast.state(p, x[:, :0], centring)) for p in (x, middle))
    np.testing.assert_allclose(here - there, -0.5 * np.sum(x[:, site.part] ** 2, axis=1))


def test_an_effect_keeps_its_digits_at_a_tiny_scale():
    compiled = compile_model(build(TOP + "y ~ Poisson(log_mu=a + s * z[town])", DATA))
    site, centring = tuned(compiled, "z", 2, np.ones(80))
    x = RNG.normal(size=(1, compiled.size))
    x = compiled.locate({"s": 1e-30}, x, x[:, :0])[0]
    np.testing.assert_allclose(
        compiled.fast.state(x, x[:, :0], centring)(site.random), x[:, site.part]
    )


@pytest.mark.parametrize(
    ("term", "searched"),
    [
        ("-0.5 * sum((f[1:] - f[:-1])^2) + logpdf(Normal(0, 1), sum(f))", False),
        ("0.1 * (f[0] - f[1])^2 - sum(f^2)", True),
        ("-(f^2 - 1)^2", True),
        ("logpdf(Cauchy(f, 1), 3)", True),
    ],
)
def test_a_gaussian_penalty_has_one_mode(term, searched):
    compiled = compile_model(build(f"f[3] ~ Flat()\ntarget += {term}", {}))
    assert compiled.may_be_multimodal == searched


@pytest.mark.parametrize(
    "prior", ["b[6] ~ Normal(0, r)", "z[6] ~ Normal(0, 1); b = z * r"], ids=["centred", "not"]
)
def test_a_swap_is_weighed_by_how_often_it_and_its_reverse_are_proposed(prior):
    X = (RNG.normal(size=(20, 1)) + RNG.normal(0, 0.5, (20, 6))) * [1, -2, 1, 3, 1, -1]
    y = RNG.random(20) < special.expit(X[:, 0])
    source = f"r[6] ~ HalfCauchy(1); {prior}; y ~ Bernoulli(logit_p=X @ b)"
    compiled = compile_model(build(source, {"X": X, "y": y}))
    (jump,), sites = compiled.fast.plan.jumps, compiled.plan.sites
    grid = (np.indices((4, 1000)).reshape(2, -1).T + 0.5) / [4, 1000]

    def propose(free, uniforms):
        old = Origin(compiled.fast.begin(np.zeros(0)), dict(zip(sites, free, strict=True)), None)
        moved, ratios = zip(*(jump.propose(old, uniforms)[1](s, None) for s in sites), strict=True)
        return jax.numpy.stack(moved), sum(ratios)

    with jax.enable_x64():
        proposals = jax.jit(jax.vmap(propose, (None, 0)))
        start = np.array([[0.3, 0.1, -0.2, -1, 0, -2], [1.5, 0.001, -0.002, 0.001, 0.003, 0.002]])
        ends, ratios = map(np.asarray, proposals(start, grid))
        likeliest = np.argmax(np.isclose(ratios, stats.mode(ratios.round(6)).mode, atol=1e-5))
        backs = np.asarray(proposals(ends[likeliest], grid)[0])
    forth, back = (
        np.isclose(found, point).all(axis=(1, 2)).mean()
        for found, point in [(ends, ends[likeliest]), (backs, start)]
    )
    assert not np.allclose(ends[likeliest], start)
    assert np.exp(ratios[likeliest]) == pytest.approx(back / forth, rel=0.06)
