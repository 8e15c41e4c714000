"""Integrals over Gaussian effects, and Gibbs draws of them, against the plain density."""

import numpy as np
import pytest
from densities import traced
from scipy import stats
from threadpoolctl import threadpool_limits

import jbayes
from jbayes.assessment import trust
from jbayes.compiler import REWRITES, Compiled, compile_model
from jbayes.compiler.rewrites import integration
from jbayes.language import build

RNG = np.random.default_rng(0)
G = np.r_[np.arange(6), RNG.integers(0, 6, 34)]
DATA = {
    "g": G,
    "top": G // 2,
    "h": np.arange(40) % 5,
    "x": RNG.normal(size=40),
    "t": np.round(RNG.uniform(0, 5, 40), 1),
    "se": RNG.uniform(0.5, 2, 40),
    "y": RNG.normal(size=40) + G,
    "gappy": np.where(RNG.random(40) < 0.2, np.nan, RNG.normal(size=40)),
    "pair": np.where(np.arange(80).reshape(40, 2) == 7, np.nan, RNG.normal(size=(40, 2))),
    "whole": RNG.normal(size=(40, 2)),
    "sums": sum(np.eye(37, 40, k) for k in range(4)),
}
SCALES = "m ~ Normal(0, 2); s ~ HalfNormal(1); r ~ HalfNormal(1)\n"
KERNEL = "s^2 * exp(-abs(t[:, None] - t) / r) + 0.01 * eye(40)"
LONG = " + ".join(f"k[{i}] * sin({i + 1} * x)" for i in range(7))
MODELS = {
    "intercepts": ("a[g] ~ Normal(m, s)\ny ~ Normal(a[g] + m * x, r * se)", "a"),
    "non-centred": ("a[g] ~ Normal(0, 1)\ny ~ Normal((m + s * a[g]) / 2 - exp(r * x), tau=r)", "a"),
    "nested": (
        "b[top] ~ Normal(m, r)\na[g] ~ Normal(b[top], s)\ngappy ~ Normal(a[g], 1)",
        "a b",
    ),
    "slopes": (
        "L ~ LKJCholesky(n=2, eta=2)\nu[g, 2] ~ MvNormal([m, 1], chol=[s, r][:, None] * L)\n"
        "v[top] ~ Normal(0, r)\ny ~ Normal(u[g, 0] + u[g, 1] * x + v[top], s)",
        "u v",
    ),
    "crossed": (
        "q[h] ~ HalfNormal(1)\na[g] ~ Normal(0, s); b[h] ~ Normal(0, r); c[h] ~ Normal(0, s)\n"
        "se ~ LogNormal(m + a[g] + b[h] + c[h] * x, q[h])",
        "a b c",
    ),
    "an infinite branch": (
        "a[g] ~ Normal(m, s)\ny ~ Normal(a[g] * log(h) if h > 0 else a[g], r)",
        "a",
    ),
    "weights, a baseline and correlations": (
        "R[2, 2] ~ LKJ(2)\nu[g, 2] ~ MvNormal(0, sd=[s, r], corr=R)\n"
        "b[h] ~ Baseline(Normal(m, s))\n"
        "gappy ~ Weighted(Normal(u[g, 0] + u[g, 1] * x + b[h], r), se * h)",
        "u b_free",
    ),
    "matrix": ("a[g, 2] ~ Normal(m, s)\npair ~ Normal(a[g], r)", "a"),
    "vector outcome": (
        "a[g, 2] ~ Normal(m, s)\nwhole ~ MvNormal(a[g], cov=[[1 + r, 0.5], [0.5, 1]])",
        "a",
    ),
    "walk": ("w[len(y)] ~ GaussianRandomWalk(sigma=s * se, mu=m, by=h)\ngappy ~ Normal(w, r)", "w"),
    "autoregression": (
        "p ~ Uniform(0, 0.5)\nw[len(y)] ~ AR([p, -0.3], s, mu=m * x, by=top)\n"
        "a[g] ~ Normal(0, r)\ny ~ Normal(w + a[g], r)",
        "w a",
    ),
    "lag": ("w[len(y)] ~ Normal(m + 0.5 * r * lag(w, init=0), s)\ny ~ Normal(w, 1)", "w"),
    "season": (
        "w[len(y)] ~ GaussianRandomWalk(sigma=s, init_dist=Normal(m, 3))\nc[len(y)] ~ Flat()\n"
        "target += 0.5 * logpdf(Normal(0, r), sums @ c)\ny ~ Normal(w + c, 1)",
        "w c",
    ),
    "spline": ("f ~ Spline(x, s, k=6, by=top)\ny ~ Normal(m + f, r)", "f_white"),
    "covariance": (f"f[len(y)] ~ MvNormal(m * x, cov={KERNEL})\ngappy ~ Normal(2 * f, s)", "f"),
    "process": ("f ~ GP(t, r, s, 'matern32')\ny ~ Normal(m + f, se)", "f_white"),
    "long sums": (
        f"k[7] ~ Normal(0, 1)\nf ~ GP(t, exp(k[0]), s)\ny ~ Normal(f + {LONG}, exp(({LONG}) / 9))",
        "f_white",
    ),
}
LEFT = {
    "heavy tails": "a[g] ~ Normal(m, s)\ny ~ StudentT(4, a[g], r)",
    "a link": "a[g] ~ Normal(m, s)\ny ~ Normal(exp(a[g]), r)",
    "no unique mean": "a[len(y)] ~ Flat(); b[len(y)] ~ Flat()\ny ~ Normal(a + b, r)",
    "in a line with gaps": "a[g] ~ Normal(m, s)\ngappy ~ Normal(a[g], r)\ny ~ Normal(gappy, 1)",
    "in a series": """a[g] ~ Normal(m, s); w[5] ~ Normal(a[0] + m * lag(w, init=0), r)
y ~ Normal(a[g], exp(w[h]))""",
    "a zero factor": f"a[len(y)] ~ MvNormal(0, cov={KERNEL})\ny ~ Normal(a * (t > m), r)",
    "a square": "a[g] ~ Normal(m, s)\ny ~ Normal(a[g] * a[g], r)",
    "a divisor": "a[g] ~ Normal(m, s)\ny ~ Normal(a[g] + 1 / a[0], r)",
    "in the scale": "a[g] ~ Normal(m, s)\ny ~ Normal(a[g], abs(a[g]))",
    "in another prior": "a[g] ~ Normal(m, s)\nb[g] ~ Laplace(a, 1)\ny ~ Normal(a[g] + b[g], r)",
    "a second outcome": "a[g] ~ Normal(m, s)\ny ~ Normal(a[g], r)\nh ~ Poisson(exp(a[g]))",
    "an indicator": "a[g] ~ Normal(m, s)\nk ~ Bernoulli(0.5)\ny ~ Normal(a[g] + k, r)",
    "truncation": "a[g] ~ Normal(m, s)\nse ~ Truncated(Normal(a[g], r), lower=0)",
    "a negative weight": "a[g] ~ Normal(m, s)\ntarget += -0.01 * logpdf(Normal(a[g], r), y)",
    "an unknown weight": "a[g] ~ Normal(m, s)\ntarget += r * logpdf(Normal(a[g], 1), y)",
}


@pytest.fixture
def at_any_size(monkeypatch):
    for name, value in {"_LEAST_EFFECTS": 3, "_GAIN": 1e6, "_MOST_COEFFICIENTS": 10}.items():
        monkeypatch.setattr(integration, name, value)


class Units:
    """In place of a generator: no noise in the first draw, and then each unit vector."""

    def standard_normal(self, shape):
        return np.eye(*shape, k=-1)


def dense_answer(graph, values, randoms):
    """The log integral, mean and covariance of the plain density, which is exactly quadratic."""
    plain, size = compile_model(graph, REWRITES), sum(random.size for random in randoms)
    steps = np.vstack([np.zeros(size), np.eye(size)])
    points = (steps[:, None] + steps).reshape(-1, size)
    parts = np.split(points, np.cumsum([random.size for random in randoms])[:-1], axis=1)
    given = {r.name: part.reshape(-1, *r.shape) for r, part in zip(randoms, parts, strict=True)}
    empty = np.zeros((len(points), plain.size)), np.zeros((len(points), 0))
    state = plain.fast.state(*plain.locate(values | given, *empty), plain.initial_centring)
    heights = plain.fast(state) - sum(placed.jacobian for placed in state.placed.values())
    heights = heights.reshape(size + 1, -1)
    rises = heights[0, 1:] - heights[0, 0]
    precision = -(heights[1:, 1:] - heights[0, 0] - rises - rises[:, None])
    slope, covariance = rises + np.diag(precision) / 2, np.linalg.inv(precision)
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1]
    return heights[0, 0] + (slope @ covariance @ slope + volume) / 2, covariance @ slope, covariance


EFFECTS = [
    ("a[g] ~ Normal(m, s)", "a[g]"),
    ("b[h] ~ Normal(0, 1)", "r * b[h] * x"),
    ("c[top, h] ~ Normal(0, tau=s)", "c[top, h] - c[top, 0] / 2"),
    ("d[g, 2] ~ MvNormal(0, cov=[[1 + s, 0.5], [0.5, 1]])", "sum(d[g] * whole, axis=-1)"),
    ("e[h] ~ Normal(0, r)", "(e - mean(e))[h] if x > 0 else 0"),
    ("k[2] ~ Normal(m, s)", "whole @ k"),
    ("w[len(y)] ~ GaussianRandomWalk(sigma=s, by=g)", "w"),
    ("v[len(y)] ~ Normal(r * lag(v, init=0, by=top) / (1 + r), s)", "v * t"),
    ("p[h] ~ AR(0.5, r, mu=m)", "p[h] + concat([0], diff(p))[h]"),
    ("f ~ Spline(t, s, k=5)", "f"),
]
OUTCOMES = [
    "y ~ Normal({}, r)",
    "gappy ~ Normal(m + {}, sd=se * s)",
    "se ~ LogNormal({}, exp(m * x))",
    "y ~ Normal({}, 1)\ngappy ~ Normal(2 * y + m, r)",
    "target += mean(logpdf(Normal({}, r), y))",
    "y ~ Normal({} + s * lag(y, by=h), r)",
]


@pytest.mark.parametrize("seed", range(10))
def test_any_sum_of_effects_has_the_integral_of_the_plain_density(seed, at_any_size):
    rng = np.random.default_rng(seed)
    lines, parts = zip(*rng.choice(EFFECTS, 3, replace=False), strict=True)
    outcome = rng.choice(OUTCOMES).format(" + ".join(f"({part})" for part in parts))
    assert len(checked_integral("\n".join([*lines, outcome]))) == 3


@pytest.mark.parametrize("name", MODELS)
def test_the_integral_and_the_draws_are_those_of_the_plain_density(name, at_any_size):
    source, names = MODELS[name]
    assert checked_integral(source) == set(names.split())


@pytest.mark.parametrize("name", ["slopes", "autoregression"])
def test_a_few_effects_are_integrated_out_for_an_independence_sampler(name):
    source, names = MODELS[name]
    assert checked_integral(source) <= set(names.split())


def checked_integral(source):
    """The names that are integrated out, once their density, mean and covariance are checked."""
    compiled = compile_model(graph := build(SCALES + source, DATA))
    (integral,) = compiled.plan.integrals
    x = np.random.default_rng(1).normal(0, 0.5, (1, compiled.size))
    state = compiled.fast.state(x, x[:, :0], compiled.initial_centring)
    values = {site.random.name: state.full(site.random)[0] for site in state.placed}
    height, mean, covariance = dense_answer(graph, values, integral.randoms)
    jacobian = sum(placed.jacobian for placed in state.placed.values())
    assert compiled.fast(state) - jacobian == pytest.approx(height, abs=1e-6)
    drawn = integral.draw(state, Units(), 3 * len(mean))
    drawn = np.hstack([drawn[random] for random in integral.randoms])
    assert np.allclose(drawn[0], mean, atol=1e-6)
    assert np.allclose((drawn - drawn[0]).T @ (drawn - drawn[0]), covariance, atol=1e-6)
    return {random.name for random in integral.randoms}


@pytest.mark.parametrize("name", ["slopes", "autoregression", "covariance"])
def test_the_traced_gradient_is_that_of_the_integral(name, at_any_size):
    compiled = compile_model(build(SCALES + MODELS[name][0], DATA))
    x, centring = np.random.default_rng(2).normal(0, 0.5, compiled.size), compiled.initial_centring
    value, gradient = traced(compiled, x, x[:0], centring)
    points = x + 1e-5 * np.stack([np.eye(len(x)), -np.eye(len(x))])
    up, down = compiled.log_density(points, points[..., :0], centring)
    assert np.allclose(value, (up + down) / 2) and np.allclose(gradient, (up - down) / 2e-5)


@pytest.mark.parametrize("name", LEFT)
def test_effects_that_are_not_jointly_normal_stay_with_the_sampler(name, at_any_size):
    assert compile_model(build(SCALES + LEFT[name], DATA)).treatment["a"] == "sampled"


def crossed_data(sizes, rows, sds, seed=3):
    rng = np.random.default_rng(seed)
    g, h = (rng.permutation(np.arange(rows) % size) for size in sizes)
    effects = [rng.normal(0, sd, size) for sd, size in zip(sds, sizes, strict=True)]
    return {"g": g, "h": h, "y": 5 + effects[0][g] + effects[1][h] + rng.normal(size=rows)}


ONE_WAY = "m ~ Normal(0, 10); s ~ HalfNormal(2)\na[g] ~ Normal(m, s)\ny ~ Normal(a[g], 1)"
CROSSED = """m ~ Normal(0, 10); s[2] ~ HalfNormal(1)
a[g] ~ Normal(0, s[0]); b[h] ~ Normal(0, s[1])
y ~ Normal(m + a[g] + b[h], 1)"""


def test_a_fit_means_what_the_plain_one_does_and_survives_a_file(tmp_path):
    data = crossed_data((80, 2), 240, (1, 0))
    fit, plain = (
        jbayes.fit(ONE_WAY, data, seed=1, quiet=True, without=without)
        for without in ([], ["integration"])
    )
    assert "`a`: integrated out, and drawn afterwards." in fit.model.rewrites
    ours, theirs = fit.summary(), plain.summary()
    assert np.all(abs(ours["mean"] - theirs["mean"]) < 0.15 * theirs["sd"])
    assert np.allclose(ours["sd"], theirs["sd"], rtol=0.12)
    assert fit.loo().elpd == pytest.approx(plain.loo().elpd, abs=1.5)
    # Given s, the groups' means are jointly Normal, and the rest of the data is free of both.
    means, grid = np.bincount(data["g"], data["y"]) / 3, np.linspace(0.5, 2, 301)
    heights = [
        stats.multivariate_normal(cov=100 + (s**2 + 1 / 3) * np.eye(80)).logpdf(means)
        for s in grid[::10]
    ]
    heights = np.array(heights) + stats.halfnorm(scale=2).logpdf(grid[::10])
    within = stats.norm.logpdf(data["y"] - means[data["g"]]).sum() + 40 * np.log(2 * np.pi / 3)
    exact = np.logaddexp.reduce(heights) + np.log(0.05) + within
    assert fit.evidence().log_z == pytest.approx(exact, abs=0.03)
    for each in (fit, plain):
        each.save(path := tmp_path / f"{each is fit}.nc")
        loaded = jbayes.load(path)
        assert loaded.model.rewrites == each.model.rewrites
        assert np.array_equal(loaded.extend(10)["a"][:, :1000], each["a"])


def test_with_known_scales_nothing_is_left_to_sample():
    data = crossed_data((80, 2), 240, (1, 0))
    fit = jbayes.fit("a[g] ~ Normal(5, 1)\ny ~ Normal(a[g], 1)", data, seed=1, quiet=True).wait()
    assert fit.compiled.size == 0 and fit.diagnose() == []
    table = fit.summary()
    assert np.allclose(table["mean"], (5 + np.bincount(data["g"], data["y"])) / 4, atol=0.04)
    assert np.allclose(table["sd"], 0.5, atol=0.03)
    covariance = np.eye(240) + (data["g"][:, None] == data["g"])
    exact = stats.multivariate_normal(np.full(240, 5), covariance).logpdf(data["y"])
    assert fit.evidence().log_z == pytest.approx(exact)


def test_an_integral_that_rounding_spoils_gives_way_to_the_plain_density(tmp_path):
    y = np.random.default_rng(4).normal(0, 1e8, 70)
    source = """s ~ LogNormal(0, 0.5)
w[len(y)] ~ GaussianRandomWalk(sigma=s, init_dist=Normal(0, 1e8))
y ~ Normal(w, 1e8)"""
    fit = jbayes.fit(source, {"y": y}, seed=1, quiet=True).wait()
    assert fit.compiled.treatment["w"] == "sampled"
    assert float(np.log(fit["s"]).std()) == pytest.approx(0.5, rel=0.1)
    assert float(fit["w[0]"].std()) == pytest.approx(1e8 / 71**0.5, rel=0.1)
    fit.save(tmp_path / "fit.nc")
    assert jbayes.load(tmp_path / "fit.nc").compiled.treatment["w"] == "sampled"


def test_an_extended_run_never_starts_again_but_says_what_failed(tmp_path, monkeypatch):
    fit = jbayes.fit(ONE_WAY, crossed_data((80, 2), 240, (1, 0)), seed=1, draws=200, quiet=True)
    before = fit["s"]
    fit.extend(3000).stop().save(tmp_path / "fit.nc")
    monkeypatch.setattr(trust, "_MOST_ROUNDING", -1.0)
    loaded = jbayes.load(tmp_path / "fit.nc").resume()
    assert np.array_equal(loaded["s"][:, :200], before) and loaded["s"].shape == (4, 3200)
    assert "--without integration" in loaded.diagnose()[-1]


@threadpool_limits.wrap(1)  # On a busy machine, BLAS's threads wait minutes for each other.
def test_gibbs_draws_agree_with_the_exact_marginal_even_for_a_scale_near_zero(tmp_path):
    data = crossed_data((300, 250), 1800, (1, 0))
    fit = jbayes.fit(CROSSED, data, seed=1, quiet=True).wait()
    assert [fit.compiled.treatment[name] for name in "mab"] == ["Gibbs"] * 3
    assert fit.diagnose() == []
    design = np.hstack([np.ones((1800, 1)), np.eye(300)[data["g"]], np.eye(250)[data["h"]]])
    gram, right = design.T @ design, design.T @ data["y"]
    grid = np.stack(np.meshgrid(np.arange(0.8, 1.25, 0.05), np.arange(0.0125, 0.3, 0.025)), -1)
    heights, means = [], []
    for s in (grid := grid.reshape(-1, 2)):
        sds = np.repeat([10, *s], [1, 300, 250])
        precision = gram + np.diag(sds**-2.0)
        means.append(np.linalg.solve(precision, right))
        volume = np.linalg.slogdet(precision)[1] / 2 + np.log(sds).sum()
        heights.append(right @ means[-1] / 2 - volume + stats.halfnorm.logpdf(s).sum())
    weights = np.exp(heights - np.logaddexp.reduce(heights))
    table = fit.summary(["s", "m", "a", "b"])
    expected = np.r_[weights @ grid, weights @ means]
    assert np.all(abs(table["mean"] - expected) < 5 * table["mcse_mean"] + 1e-3)
    assert np.allclose(table["sd"][:2], np.sqrt(weights @ (grid - expected[:2]) ** 2), rtol=0.1)
    constant = stats.norm.logpdf(data["y"]).sum() + np.log(0.05 * 0.025)
    assert fit.evidence().log_z == pytest.approx(np.logaddexp.reduce(heights) + constant, abs=0.1)
    fit.save(tmp_path / "fit.nc")
    kept = jbayes.load(tmp_path / "fit.nc").extend(5)["b"]
    assert np.array_equal(kept[:, :-5], fit["b"]) and np.ptp(kept[:, -5:].values, axis=1).all()


STANDARD = """m ~ Normal(0, 10); a[g] ~ Normal(0, 1); b[h] ~ Normal(0, 2); s[2] ~ HalfNormal(1)
y ~ Normal(m + s[0] * a[g] + (b * (s[1] / 2))[h], 1)"""


def test_a_sweep_draws_the_multiples_of_effects_that_are_written_non_centred():
    data, rng = crossed_data((300, 250), 1800, (1, 0.5)), np.random.default_rng(0)
    ours, centred = (compile_model(build(source, data)) for source in (STANDARD, CROSSED))
    assert [ours.treatment[name] for name in "mab"] == ["Gibbs"] * 3 and ours.cost == pytest.approx(
        centred.cost, rel=0.01
    )
    values = {"m": 5.0, "s": [0.7, 0.4], "a": rng.normal(size=300), "b": rng.normal(size=250)}
    blank = np.zeros((1, 2)), np.zeros((1, centred.discrete_size))
    x, z = ours.locate(values, *blank)
    same = centred.locate(values | {"a": 0.7 * values["a"], "b": 0.2 * values["b"]}, *blank)
    assert ours.log_density(x, z, np.ones(2)) == pytest.approx(
        centred.log_density(*same, np.ones(2))
    )
    state = ours.fast.state(x, z, np.ones(2))
    assert all(np.allclose(state.full(r)[0], values[r.name]) for r in ours.plan.by_gibbs)


@pytest.mark.parametrize(
    ("line", "term"),
    [
        ("c[k] ~ ZeroSumNormal(2)", "c[k]"),
        ("c[k] ~ ZeroSumNormal(s[0])", "c[k]"),
        ("c[k, j] ~ ZeroSumNormal(2, axes=2)", "c[k, j]"),
        ("t[k] ~ HalfNormal(1); c[k, j] ~ ZeroSumNormal(t)", "c[k, j]"),
    ],
)
def test_a_sweep_draws_a_small_zero_sum_factor_and_keeps_the_marginal(line, term):
    rows = np.arange(1800)
    data = crossed_data((300, 250), 1800, (1, 0.5)) | {"k": rows % 4, "j": rows // 7 % 3}
    source = f"{CROSSED.replace('b[h], 1', f'b[h] + {term}, 1')}\n{line}"
    compiled = compile_model(build(source, data))
    assert compiled.treatment["c"] == "Gibbs"
    values, marginal = {"s": [0.7, 0.4], "t": [0.5, 1, 1.5, 2]}, compiled.plan.gibbs.integrated
    x, z = compiled.locate(values, np.zeros(compiled.size), np.ones(compiled.discrete_size))
    state = compiled.fast.state(x[None], np.cumsum(z)[None] ** 0.5, np.ones(len(x)))
    assert np.allclose(state.full(compiled.graph.variables["c"].node).sum(-1), 0)

    def less_mean(column, count):
        return (np.eye(count) - 1 / count)[data[column]][:, data[column]]

    same = {name: np.equal.outer(data[name], data[name]) for name in "ghk"}
    own = 4 * less_mean("k", 4) * (less_mean("j", 3) if "axes" in line else 1)
    own = own * 0.7**2 / 4 if "s[0]" in line else own
    priors = stats.halfnorm.logpdf(values["s"]).sum() + np.log(values["s"]).sum()
    if "t[k]" in line:
        own = same["k"] * less_mean("j", 3) * np.square(values["t"])[data["k"]]
        priors += stats.halfnorm.logpdf(values["t"]).sum() + np.log(values["t"]).sum()
    covariance = 100 + 0.7**2 * same["g"] + 0.4**2 * same["h"] + own + np.eye(1800)
    with threadpool_limits(1):
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        expected = stats.multivariate_normal.logpdf(data["y"], cov=root) + priors
        ours = Compiled(marginal(compiled.plan), ()).log_density(x, z[:0], np.ones(len(x)))
    assert ours == pytest.approx(expected)


@pytest.mark.parametrize("use", ["target += logpdf(Normal(0, 1), a[0])", "t ~ Normal(a[0], 1)"])
def test_normals_that_another_line_reads_are_drawn_as_written(use):
    data = crossed_data((300, 250), 1800, (1, 0.5)) | {"t": 0.3}
    plan = compile_model(build(f"{STANDARD}\n{use}", data)).plan
    assert [each.written.name for each in plan.stand_ins] == ["b"]


def test_a_middling_factor_joins_the_large_ones_where_a_dense_block_is_too_dear():
    data = crossed_data((900, 810), 5400, (1, 0.5))
    source = CROSSED.replace("b[h], 1", "b[h] + c[top], 1") + "\nc[top] ~ Normal(0, s[0])"
    compiled = compile_model(build(source, data | {"top": data["h"] // 9}))
    assert [compiled.treatment[name] for name in "mabc"] == ["Gibbs"] * 4
