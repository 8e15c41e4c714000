"""Long models as arrays, and rows in another order: the same density and gradient as written."""

import re

import jax
import numpy as np
import pytest
from densities import traced

from jbayes.backend.releases import enable_x64
from jbayes.compiler import compile_model
from jbayes.compiler.rewrites.linear import pieces_of
from jbayes.language import build
from jbayes.library import gather

RNG = np.random.default_rng(0)


def lines(template, count, joint="\n"):
    return joint.join(template.replace("#", str(j)) for j in range(count))


def columns(count, rows=40):
    data = {"x": RNG.normal(size=rows), "g": np.arange(rows) % 3, "t": RNG.integers(2, size=rows)}
    for j in range(count):
        data[f"x{j}"], data[f"k{j}"] = RNG.normal(size=rows), RNG.poisson(2, rows)
    return data


def predictor(n):
    terms = lines("b# * x# / 2", n, " - ")
    return f"""{lines("b# ~ Normal(#, 2)", n)}
u[g] ~ Flat()
twice = {terms}
t ~ Bernoulli(invlogit(twice + x * twice + b0 + 2 * u[g] + x))"""


def outcomes(n):
    own = "a# ~ Normal(0, s)\nr# ~ Gamma(2, 1 + #)\nk# ~ Poisson(r# * exp(a# * x + u[g]))"
    return f"s ~ HalfNormal(1)\nu[g] ~ Flat()\n{lines(own, n)}"


def bumps(n):
    return f"""{lines("a# ~ Normal(0, 1)", n)}
c[{n}] ~ Normal(0, 1)
t ~ Bernoulli(logit_p={lines("a# * sqrt(k0 * c[#]^2)", n, " + ")} + x * a1)"""


def both(source, data):
    """Asserts that the sampler sees the same with the rewrite and without it."""
    graph = build(source, data)
    compiled, plain = compile_model(graph), compile_model(graph, ["vectors"])
    x, z = RNG.normal(0, 0.3, compiled.size), np.zeros(0)
    centring = RNG.uniform(size=compiled.size * (3 if compiled.recentrable.any() else 1))

    def written(x):
        return plain.fast(plain.fast.state(x, np.zeros((len(x), 0)), centring))

    value, gradient = traced(compiled, x, z, centring)
    steps = 1e-5 * RNG.normal(size=(3, compiled.size))
    assert value == pytest.approx(written(x[None])[0], rel=1e-12)
    slopes = (written(x + steps) - written(x - steps)) / 2
    np.testing.assert_allclose(steps @ gradient, slopes, rtol=1e-5)
    return compiled


@pytest.mark.parametrize("model", [predictor, outcomes, bumps])
def test_a_long_model_is_the_same_density_in_a_program_that_does_not_grow(model):
    def operations(compiled):
        program, x = compiled.density(), np.zeros(compiled.size)
        with enable_x64(True):
            return len(jax.make_jaxpr(program.run)(program.constants, x, x[:0], x + 1).eqns)

    compiled = both(model(7), columns(7))
    assert any("as arrays" in note for note in compiled.notes)
    longer = compile_model(build(model(15), columns(15)))
    assert operations(longer) == operations(compiled)


def test_other_constants_are_the_same_long_program():
    sources = predictor(7), predictor(7).replace("Normal(3, 2)", "Normal(4, 2)")
    first, second = (compile_model(build(source, columns(7))).density() for source in sources)
    assert first.key == second.key


def test_a_sum_that_doubles_line_by_line_has_one_piece_for_each_unknown():
    steps = [f"m{j + 1} = m{j} + x * b - m{j} / -2" for j in range(40)]
    source = "\n".join(["a ~ Flat()\nb ~ Flat()\nm0 = a * x\nx0 ~ Normal(m40, 1)", *steps])
    graph = build(source, data := columns(1))
    a, b = pieces_of(graph.variables["m40"].node)
    assert (a.node.name, b.node.name) == ("a", "b")
    np.testing.assert_allclose(
        [a.weight, b.weight], np.outer([1.5**40, 2 * 1.5**40 - 2], data["x"])
    )


@pytest.mark.parametrize("layout", ["as a table", "of different groups"])
def test_rows_in_another_order(layout, monkeypatch):
    monkeypatch.setattr(gather, "TABLES_FROM_JAX", (0,))
    cells = RNG.permutation(2100) if layout == "as a table" else np.sort(RNG.choice(2100, 2100))
    data = {"g": cells // 30, "h": cells % 30, "x": RNG.normal(size=2100), "t": cells % 7 < 3}
    source = """u[g] ~ Normal(0, 1)
v[h, 2] ~ Normal(0, 1)
t ~ Bernoulli(logit_p=u[g] * exp(sum(v[h], axis=1)) + x)"""
    assert layout in both(source, data).notes[0]


@pytest.mark.parametrize(
    "positions",
    [
        np.repeat([3, 3, 0, 5], 500),
        np.tile([4, 1, 2, 0], 500),
        np.tile([1, 1, 2], 700),
        np.append(np.tile([4, 1, 2, 0], 500), [4, 1, 2, 3]),
        np.full(2000, 2),
        np.arange(6).reshape(2, 3),
        np.array([0, 2, 1, 3]),
    ],
)
def test_a_pattern_of_positions_picks_what_they_do(positions, monkeypatch):
    monkeypatch.setattr(gather, "TABLES_FROM_JAX", (0,))
    x = np.arange(24, dtype=np.float32).reshape(2, 6, 2)
    for array in x, jax.numpy.asarray(x):
        np.testing.assert_array_equal(gather.gathered(array, positions, 1), x[:, positions])


@pytest.mark.parametrize(
    ("predictor", "joined"),
    [
        ("u[g] - v[top] / 2 + a[few] + x * b[two] + x", 3),
        ("sin(u[g] + v[top]) + x * w[h] + a[few] + 3 * b[two]", 2),
        ("log(two) * a[few] + u[g] + v[top] if two > 0 else 0", 0),
        ("u[g] + w[h]", 0),
    ],
)
def test_factors_with_few_combinations_share_a_lookup(predictor, joined):
    rng, sizes = np.random.default_rng(1), {"g": 150, "h": 200, "few": 3, "two": 2, "y": 2}
    data = {name: rng.integers(size, size=2500) for name, size in sizes.items()}
    data |= {"top": data["g"] // 10, "x": rng.normal(size=2500)}
    priors = [f"{name} ~ Uniform(-1, 1)" for name in ("u[g]", "v[top]", "w[h]", "a[few]", "b[two]")]
    compiled = both("\n".join([*priors, f"y ~ Bernoulli(logit_p={predictor})"]), data)
    counts = re.findall(r"looked up (\d) factors", " ".join(compiled.notes))
    assert counts == ([str(joined)] if joined else [])
