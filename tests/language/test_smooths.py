"""`Spline` and `GP` against dense linear algebra. Being linear, they seldom need sampling."""

import numpy as np
import pandas as pd
import pytest
from densities import log_density, refusal, traced, with_effects
from scipy import interpolate, special, stats

import jbayes
from jbayes.assessment.smooths import smooth_problems
from jbayes.compiler import compile_model
from jbayes.graph.evaluate import Evaluator
from jbayes.language import build
from jbayes.language.checking import source_of
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

RNG = np.random.default_rng
OUTCOME = "; y ~ Normal(f, 1)"
NU = {"expquad": None, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}


def kernel(name, a, b, length, period=None):
    apart = a.reshape(len(a), 1, -1) - b.reshape(len(b), -1)
    apart = apart if period is None else 2 * np.sin(np.pi * apart / period)
    r, nu = np.linalg.norm(apart / length, axis=-1), NU.get(name)
    if nu is None:
        return np.exp(-(r**2) / 2)
    r = np.maximum(np.sqrt(2 * nu) * r, 1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


def model(line, data, new=None, **options):
    """The graph of a smooth; with `new`, on the fitted rows and then those."""
    data = pd.DataFrame(data).assign(y=0.0)
    graph = build(line + OUTCOME, data, **options)
    if new is None:
        return graph
    both = pd.concat([data, pd.DataFrame(new).assign(y=0.0)], ignore_index=True)
    return build(graph.source, both, fitted=source_of(graph).builder.learned)


def root(graph, **values):
    """The (row, Normal) matrix that takes the standard Normals to the smooth."""
    white = graph.smooths["f"].white
    value = Evaluator(1, lambda random: np.asarray(values[random.name], float)[None])
    value.values[white] = np.eye(white.size).reshape(-1, *white.shape)
    return value.full(graph.variables["f"].node).T


@pytest.mark.parametrize("name", NU)
@pytest.mark.parametrize("period", [None, 7.0])
@pytest.mark.parametrize(("rows", "tolerance"), [(30, 1e-7), (400, 0.01)])
def test_a_process_has_its_kernel(name, period, rows, tolerance):
    x = RNG(0).uniform(0, 10, rows)
    line = f'f ~ GP(x, l, 2, kernel="{name}"{f", period={period}" if period else ""})'
    lengths = {"f": np.array([[1.5], [3], [20]])}
    graph = model(f"l ~ Gamma(2, 1); {line}", {"x": np.r_[x, x[:5]]}, lengths=lengths)
    for length in (1.5, 20):
        found = root(graph, l=length)
        assert found[rows:] == pytest.approx(found[:5])
        error = found[:rows] @ found[:rows].T / 4 - kernel(name, x, x, length, period)
        assert abs(error).max() < tolerance


@pytest.mark.parametrize(
    ("name", "length", "inputs", "known"),
    [
        ("expquad", [0.2, 40], 2, True),
        ("matern32", [0.5, 60], 2, True),
        ("expquad", [0.8, 90], 2, False),
        ("expquad", [0.7, 50, 0.9], 3, True),
    ],
)
def test_a_process_in_several_inputs(name, length, inputs, known):
    X = RNG(1).uniform(0, [1, 100, 1][:inputs], (1100, inputs))
    columns = ", ".join("abc"[:inputs])
    own = f"l = {length}" if known else "l[2] ~ Gamma(2, 1)"
    line = f'{own}; f ~ GP([{columns}], l, 1, kernel="{name}")'
    graph = model(line, dict(zip("abc", X.T, strict=False)), lengths={"f": np.tile(length, (3, 1))})
    found = root(graph, l=length)[:200]
    assert abs(found @ found.T - kernel(name, X[:200], X[:200], length)).max() < 0.01


@pytest.mark.parametrize("name", NU)
@pytest.mark.parametrize(("rows", "own"), [(25, "l = 2"), (300, "l = 2"), (300, "l ~ Gamma(2, 1)")])
def test_a_process_beyond_its_range_is_the_dense_posterior(name, rows, own):
    x = np.r_[RNG(2).uniform(0, 10, rows), 5.01, 10.3, 10.3, 11, 12, 14, 17, 500, 501, -1]
    graph = model(f'{own}; f ~ GP(x, l, 1, kernel="{name}")', {"x": x[:rows]}, {"x": x[rows:]})
    found, y = root(graph, l=2), np.sin(x[:rows])

    def posterior(K):
        gain = np.linalg.solve(K[:rows, :rows] + 0.25 * np.eye(rows), K[:rows, rows:]).T
        return gain @ y, K[rows:, rows:] - gain @ K[:rows, rows:]

    for ours, dense in zip(*map(posterior, (found @ found.T, kernel(name, x, x, 2))), strict=True):
        assert ours == pytest.approx(dense, abs=0.02)


def test_new_points_past_the_leaders_keep_their_distribution():
    x = np.r_[np.arange(5.0), np.linspace(-5.01, 10, 400)]
    line = 'l ~ Gamma(2, 1); f ~ GP(x, l, 1, kernel="matern32")'
    found = root(model(line, {"x": x[:5]}, {"x": x[5:]}), l=1)
    error = abs(found @ found.T - kernel("matern32", x, x, 1))
    assert max(error[:5].max(), np.diag(error).max()) < 1e-6
    assert error.max() < 1e-3


@pytest.mark.parametrize("rows", [20, 300])
def test_groups_are_independent_and_have_their_own_arguments(rows):
    x, g = RNG(3).uniform(0, 10, rows + 3), np.r_[np.arange(rows) % 2, 0, 2, 2]
    x[-3:] = 13, 4, 12
    line = "l[g] ~ Gamma(2, 1); s[g] ~ Gamma(2, 1); f ~ GP(x, l[g], s[g], by=g)"
    graph = model(line, {"x": x[:rows], "g": g[:rows]}, {"x": x[rows:], "g": g[rows:]})
    length, sd = [2, 3, 4], [1, 0.5, 2]
    dense = sum(
        np.outer(g == i, g == i) * sd[i] ** 2 * kernel("expquad", x, x, length[i]) for i in range(3)
    )
    found = root(graph, l=length, s=sd)
    assert found @ found.T == pytest.approx(dense, abs=0.005)
    assert (graph.smooths["f"].columns, graph.smooths["f"].by.name) == (("x",), "g")


@pytest.mark.parametrize("line", ["f ~ Spline(x, 1, period=30)", "f ~ GP(x, 40, 1)"])
def test_dates_count_in_days(line):
    days = RNG(4).integers(0, 400, 500)
    dates = pd.Timestamp("1970-01-01", tz="UTC") + pd.to_timedelta(days, "D")
    assert root(model(line, {"x": dates})) == pytest.approx(root(model(line, {"x": days})))


def test_a_spline_has_the_prior_of_a_smoothing_spline():
    x = RNG(5).lognormal(size=200)
    knots, grid = np.quantile(x, np.linspace(0, 1, 9)), np.linspace(x.min(), x.max(), 200_001)
    natural = interpolate.CubicSpline(knots, np.eye(9), bc_type="natural")
    second = natural(grid, 2)
    bends = natural(x) @ np.linalg.pinv(second.T @ second, 1e-12) @ natural(x).T
    z = stats.zscore(x)
    off_line = np.eye(200) - (1 + np.outer(z, z)) / 200
    bends = off_line @ bends @ off_line
    found = root(model("f ~ Spline(x, 3, k=9)", {"x": x}))
    dense = 9 * (np.outer(z, z) + bends / np.diag(bends).mean()) / 2
    assert found @ found.T == pytest.approx(dense, rel=1e-3, abs=1e-3)
    moved = root(model("f ~ Spline(x, 3, k=9)", {"x": 1.7e9 + 86400 * x}))
    assert moved == pytest.approx(found, abs=1e-6)


@pytest.mark.parametrize("more", ["k=3", "k=60", "period=4", "k=3, period=40", "by=g"])
@pytest.mark.parametrize("distinct", [2, 5, 300])
def test_a_spline_has_mean_0_and_the_size_sigma(more, distinct):
    x, g = np.resize(RNG(6).uniform(0, 10, distinct), 300), np.arange(300) // 150
    found = root(model(f"f ~ Spline(x, 2, {more})", {"x": x, "g": g}))
    for rows in (g == 0, g == 1) if "by" in more else (g >= 0,):
        assert found[rows].mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert np.sum(found**2) / 300 == pytest.approx(4, rel=0.02 if "by" in more else 1e-9)


def test_a_spline_goes_on_straight_or_repeats():
    x = np.linspace(0, 10, 50)
    ends = np.array([10 - 1e-6, 10, 15, 1000, 1e-6, 0, -5, -1000])
    found = root(model("f ~ Spline(x, 1)", {"x": x}, {"x": ends}))[50:]
    slopes = (np.diff(found, axis=0) / np.diff(ends)[:, None])[[0, 1, 2, 4, 5, 6]].reshape(2, 3, -1)
    assert slopes - slopes[:, :1] == pytest.approx(0, abs=1e-6)
    found = root(model("f ~ Spline(x, 1, period=3)", {"x": x}, {"x": x - 300}))
    assert found[50:] == pytest.approx(found[:50], abs=1e-9)


def test_a_spline_reads_an_imputed_input():
    x = np.r_[np.nan, RNG(7).uniform(0, 10, 29)]
    source, white = "x ~ Normal(5, 3); f ~ Spline(x, 1, k=6)" + OUTCOME, RNG(8).normal(size=5)
    whole = np.r_[14, x[1:]]
    f = root(model("f ~ Spline(x, 1, k=6)", {"x": x[1:]}, {"x": [14.0]})) @ white
    dense = stats.norm.logpdf(np.r_[white, f]).sum() + stats.norm.logpdf(whole, 5, 3).sum()
    found = log_density(source, {"x": x, "y": np.zeros(30)}, {"x": whole, "f_white": white})
    assert found == pytest.approx(dense)


@pytest.mark.parametrize(
    "line",
    [
        'f ~ GP(x, l, s, kernel="matern52"); y ~ Normal(a + b * x + f, 1)',
        "f ~ Spline(x, s * l, k=5, by=g); y ~ Poisson(exp(a + b * x + f))",
        "f ~ GP(g, l, s); y ~ Normal(a + b * x + f, 1)",
    ],
)
def test_the_rewrites_keep_the_density(line):
    rng = RNG(9)
    data = {"x": rng.uniform(0, 9, 700), "g": rng.integers(3, size=700), "y": rng.poisson(2, 700)}
    priors = "a ~ Normal(0, 1); b ~ Normal(0, 1); l ~ Gamma(9, 3); s ~ Gamma(9, 9); "
    graph = build(priors + line, data)
    compiled, plain = with_effects(graph), compile_model(graph, jbayes.compiler.REWRITES)
    size, z = compiled.size, np.zeros((1, 0))
    x = 0.1 * rng.normal(size=size) + 1e-6 * np.vstack([np.zeros(size), np.eye(size)])
    centring = np.r_[np.zeros(size), rng.gamma(1, size=size), rng.normal(size=size)]
    state = compiled.fast.state(x, z, centring)
    values = {site.random.name: state.full(site.random) for site in compiled.plan.sites}
    u = plain.locate(values, 0 * x, np.zeros((len(x), 0)))[0]
    jacobian = np.linalg.slogdet((u[1:] - u[0]) / 1e-6)[1]
    written = plain.fast(plain.fast.state(u[:1], z, plain.initial_centring))
    found = compiled.fast(state)
    assert found[0] == pytest.approx(written[0] + jacobian, abs=1e-3)
    back = compiled.from_centred(compiled.to_centred(x[:1], z, centring), centring)
    assert back == pytest.approx(x[:1])
    value, gradient = traced(compiled, x[0], z[0], centring)
    assert value == pytest.approx(found[0])
    assert gradient == pytest.approx((found[1:] - found[0]) / 1e-6, rel=1e-3, abs=0.02)


@pytest.mark.parametrize(("k", "wanted"), [(6, True), (40, False)])
def test_diagnose_says_when_k_is_too_small(k, wanted):
    x = RNG(10).uniform(0, 10, 500)
    y = RNG(11).normal(np.sin(3 * x), 1)
    graph = build(f"f ~ Spline(x, 10, k={k})" + OUTCOME, {"x": x, "y": y})
    design, compiled = root(graph), compile_model(graph)
    white = np.linalg.solve(design.T @ design + np.eye(k - 1), design.T @ y)
    at = compiled.locate({"f_white": white}, np.zeros((1, 1, k - 1)), np.zeros((1, 1, 0)))
    problems = list(smooth_problems(Posterior(compiled, Draws(*at, compiled.initial_centring), 0)))
    assert ["`k=18`" in problem for problem in problems] == [True] * wanted


def test_a_basis_is_enlarged_and_saved(tmp_path):
    x = RNG(12).uniform(0, 10, 300)
    data = {"x": x, "y": RNG(13).normal(np.sin(4 * x), 0.3)}
    source = "l ~ LogNormal(0, 1); f ~ GP(x, l, 1); y ~ Normal(f, 0.3)"
    options = {"seed": 1, "quiet": True, "chains": 2, "draws": 300, "cache": tmp_path / "fit.nc"}
    fit = jbayes.fit(source, data, **options).wait()
    assert with_effects(fit.graph).size > with_effects(build(source, data)).size
    assert "basis" in fit.model.roles.notes["f"]
    assert list(fit.summary().index) == ["l"]
    assert not list(smooth_problems(fit.posterior))

    new, lengths = np.array([5, 10.4, 30]), np.geomspace(0.3, 0.8, 30)
    logs, means, squares = [], [], []
    for length in lengths:
        K = kernel("expquad", np.r_[x, new], x, length)
        noisy = K[:300] + 0.09 * np.eye(300)
        gain, white = np.linalg.solve(noisy, K[300:].T).T, np.linalg.solve(noisy, data["y"])
        logs.append(-(white @ data["y"] + np.linalg.slogdet(noisy)[1] + np.log(length) ** 2) / 2)
        means.append(gain @ data["y"])
        squares.append(means[-1] ** 2 + 1 - np.sum(gain * K[300:], axis=1))
    weights = special.softmax(logs)
    mean, sd = weights @ means, np.sqrt(weights @ squares - (weights @ means) ** 2)
    assert fit["l"].mean() == pytest.approx(weights @ lengths, rel=0.02)
    f = fit.predict({"x": new})["f"]
    assert (f.mean(["chain", "draw"]).values - mean) / sd == pytest.approx(0, abs=0.2)
    assert f.std(["chain", "draw"]).values == pytest.approx(sd, rel=0.12)

    for again in (jbayes.load(options["cache"]), jbayes.fit(source, data, **options)):
        assert again.status == "done"
        assert np.array_equal(again.predict({"x": new})["f"], f)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("f ~ Spline([x, x], 1)", "one input"),
        ("f ~ Spline(0 * x, 1)", "does not vary"),
        ("f ~ Spline(x, 1, k=2)", "at least 3"),
        ("f ~ Spline(x, x)", "must be one number"),
        ("f ~ Spline(x, -1)", "must be positive"),
        ("f ~ Spline(g, 1)", "holds labels"),
        ("f ~ Spline(hole, 1)", "imputes them"),
        ("f ~ Spline(log(x), 1)", "is infinite in row 0"),
        ("b ~ Gamma(2, 1); f ~ Spline(b * x, 1)", "depends on a parameter"),
        ("b ~ Gamma(2, 1); f ~ Spline(x, 1, period=b)", "known before sampling"),
        ("f ~ GP(2, 1, 1)", "function of columns"),
        ("f ~ GP(hole, 1, 1)", "has no value in row 1"),
        ("f ~ GP(x, [1, 2], 1)", "must be one number"),
        ('f ~ GP(x, 1, 1, kernel="matern")', "matern52"),
        ('f ~ GP(x, 1, 1, kernel="periodic")', "needs its period"),
        ("x ~ GP(hole, 1, 1); f = x", "cannot be observed"),
    ],
)
def test_refusals(line, words):
    data = {"x": [0.0, 1, 2], "y": [1.0, 0, 2], "g": list("aab"), "hole": [1, np.nan, 3]}
    assert words in str(refusal(line + OUTCOME, data))
