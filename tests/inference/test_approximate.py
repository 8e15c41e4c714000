"""The optimising methods against closed forms, and what they say when there is no answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, gammaln, logsumexp

import jbayes
from jbayes import ModelError
from jbayes.compiler import compile_model
from jbayes.inference import named
from jbayes.inference.method import Job
from jbayes.language import build
from jbayes.options import Options

DENSITIES = ["laplace", "advi", "fullrank", "flow"]
SPREADS = [*DENSITIES, "svgd"]
LINE = "a ~ Normal(0, width)\nb ~ Normal(0, width)\ny ~ Normal(a + b * x, noise)"
GROUPS = """
mu ~ Normal(0, 5 * unit)
tau ~ HalfCauchy(5 * unit)
theta[school] ~ Normal(mu, tau)
effect ~ Normal(theta[school], se)
"""
SCHOOLS = pd.DataFrame(  # Rubin (1981)
    {
        "school": list("ABCDEFGH"),
        "effect": [28, 8, -3, 7, -1, 1, 18, 12],
        "se": [15, 10, 16, 11, 9, 11, 10, 18],
    }
)
LOGISTIC = "a ~ Normal(0, 10)\nb ~ Normal(0, 10)\ny ~ Bernoulli(invlogit(a + b * x))"


def fit(source, data, method, scope=None, seed=1, **options):
    return jbayes.fit(
        source, data, scope=scope, method=method, seed=seed, quiet=True, **options
    ).wait()


def line(centre=3.0, spread=1.0, noise=1.0):
    """A regression whose posterior is Gaussian: its inputs, mean, root precision and evidence."""
    rng = np.random.default_rng(0)
    x = centre + spread * rng.normal(size=30)
    y = noise * (2 + (x - centre) / spread + rng.normal(size=30))
    width = 100 * noise * max(1, 1 / spread, centre / spread)
    rows = np.vstack([np.column_stack([np.ones(30), x]) / noise, np.eye(2) / width])
    basis, root = np.linalg.qr(rows)
    mean = np.linalg.solve(root, basis.T @ np.append(y / noise, [0, 0]))
    log_z = stats.norm.logpdf(y, mean[0] + mean[1] * x, noise).sum()
    log_z += stats.norm.logpdf(mean, 0, width).sum() + np.log(2 * np.pi / abs(np.diag(root).prod()))
    return {"x": x, "y": y}, {"width": width, "noise": noise}, mean, root, log_z


def coefficients(result):
    return np.column_stack([result[name].values.ravel() for name in "ab"])


@pytest.mark.parametrize("scales", [(3, 1, 1), (1.7e9, 1e5, 1e6), (2e-6, 1e-7, 1e-9)], ids=str)
@pytest.mark.parametrize("method", ["map", *SPREADS])
def test_a_gaussian_posterior_is_found_at_any_scale(method, scales):
    data, scope, mean, root, log_z = line(*scales)
    result = fit(LINE, data, method, scope)
    figures, white = result.snapshot.figures, (coefficients(result) - mean) @ root.T
    assert figures["converged"] and figures["optima"] == 1
    assert white.mean(axis=0) == pytest.approx([0, 0], abs=1e-3 if method == "map" else 0.08)
    if method == "advi":
        precision = np.linalg.norm(root, axis=0)
        assert coefficients(result).std(axis=0) * precision == pytest.approx([1, 1], abs=0.05)
        lost = np.log(precision.prod() / abs(np.diag(root).prod()))
        assert result.elbo == pytest.approx(log_z - lost, abs=4 * figures["elbo_se"] + 0.01)
        assert figures["pareto_k"] > 0.5
    elif method != "map":
        assert np.cov(white.T) == pytest.approx(np.eye(2), abs=0.1)
    if method in ("fullrank", "flow"):
        assert result.elbo == pytest.approx(log_z, abs=0.01)
        assert figures["efficiency"] > 0.99


COUNTS = "rate ~ Gamma(shape, 1)\ny ~ Poisson(rate)"


def test_the_mode_is_in_the_parameters_as_written():
    result = fit(COUNTS, {"y": [0, 1, 2]}, "map", {"shape": 2.0})
    assert result["rate"].values == pytest.approx(np.array([[(2 + 3 - 1) / (1 + 3)]]), rel=1e-4)
    density = stats.gamma.logpdf(1, 2) + stats.poisson.logpmf([0, 1, 2], 1).sum()
    assert result.snapshot.figures["log_density"] == pytest.approx(density)


@pytest.mark.parametrize("method", ["flow", "svgd"])
def test_skew_is_captured(method):
    logs = np.log(fit(COUNTS, {"y": [0, 0, 0]}, method, {"shape": 1.0})["rate"].values.ravel())
    exact = stats.loggamma(1, loc=-np.log(4))
    assert [logs.mean(), logs.std()] == pytest.approx([exact.mean(), exact.std()], rel=0.06)
    assert stats.skew(logs) < -0.7


def test_a_mode_at_the_end_of_a_range_is_a_mode():
    assert fit(COUNTS, {"y": [0, 0, 0]}, "map", {"shape": 1.0})["rate"].item() < 1e-6


def test_a_mode_at_a_corner_is_a_mode():
    source = "b[3] ~ Laplace(0, 0.5)\ny ~ Normal(b, 1)"
    result = fit(source, {"y": [15.0, 1.0, -2.5]}, "map")
    assert result["b"].values.ravel() == pytest.approx([13, 0, -0.5], abs=0.01)
    assert result.snapshot.figures["converged"]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("source", "data", "scope", "words"),
    [
        (GROUPS, SCHOOLS, {"unit": 1.0}, "no mode.*`tau`"),
        (COUNTS, {"y": [0, 0, 0]}, {"shape": 0.5}, "no mode.*`rate`"),
        ("m ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(m, s)", {"y": [3, 3, 3]}, {}, "no mode.*`s`"),
        ("a ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 1)", {"y": [1, 2]}, {}, "no single mode"),
        (
            LOGISTIC.replace("Normal(0, 10)", "Flat()"),
            {"x": [-2, -1, 1, 3], "y": [0, 0, 1, 1]},
            {},
            "no single mode",
        ),
    ],
    ids=["group scale", "infinite prior", "perfect fit", "ridge", "separation"],
)
def test_a_mode_that_does_not_exist_is_not_passed_off(source, data, scope, words, seed):
    with pytest.raises(ModelError, match=words):
        fit(source, data, "map", scope, seed)


@pytest.mark.parametrize("unit", [1.0, 1e6])
@pytest.mark.parametrize("method", SPREADS)
def test_a_funnel_needs_no_rewriting(method, unit):
    tau = np.linspace(1e-3, 80, 8000)
    variance = SCHOOLS.se.values**2 + tau[:, None] ** 2
    precision, pull = (1 / variance).sum(1) + 1 / 25, (SCHOOLS.effect.values / variance).sum(1)
    log_p = pull**2 / precision - np.log(precision) - np.log(variance).sum(1)
    log_p = (log_p - (SCHOOLS.effect.values**2 / variance).sum(1)) / 2 - np.log1p(tau**2 / 25)
    weights = np.exp(log_p - logsumexp(log_p))
    data = SCHOOLS.assign(effect=SCHOOLS.effect * unit, se=SCHOOLS.se * unit)
    result = fit(GROUPS, data, method, {"unit": unit})
    centre = np.log(tau[np.argmax(weights * tau)]) if method == "laplace" else weights @ np.log(tau)
    assert np.log(result["tau"] / unit).mean() == pytest.approx(centre, abs=0.2)
    assert result["mu"].mean() / unit == pytest.approx(weights @ (pull / precision), abs=0.6)
    assert 3.5 < result["theta"].std(["chain", "draw"]).mean() / unit < 7


@pytest.mark.parametrize("method", ["map", *SPREADS])
def test_gaps_and_a_summed_out_switch(method):
    y = np.random.default_rng(0).poisson(np.repeat([9.0, 2.0], 20)).astype(float)
    y[[3, 30]] = np.nan
    source = """
    switch ~ DiscreteUniform(1, 39)
    early ~ Exponential(0.1)
    late ~ Exponential(0.1)
    y ~ Poisson(early if arange(len(y)) < switch else late)
    """
    sums, counts = np.nancumsum(y), np.cumsum(~np.isnan(y))
    shapes = 1 + np.array([sums[:-1], sums[-1] - sums[:-1]])
    rates = 0.1 + np.array([counts[:-1], counts[-1] - counts[:-1]])
    log_p = np.sum(gammaln(shapes) - shapes * np.log(rates), axis=0)
    weights = np.exp(log_p - logsumexp(log_p))
    early, late = shapes / rates @ weights
    result = fit(source, {"y": y}, method)
    assert [result["early"].mean(), result["late"].mean()] == pytest.approx([early, late], rel=0.04)
    assert result["switch"].mean() == pytest.approx(weights @ np.arange(1, 40), abs=0.6)
    assert {"switch", "y[3]", "y[30]"} <= set(result.summary().index)
    if method != "map":
        assert result["y"].values[..., 3].mean() == pytest.approx(early, rel=0.07)


@pytest.mark.parametrize("method", ["map", *SPREADS])
def test_a_missing_covariate_is_imputed(method):
    source = "b ~ Normal(2, 0.001)\nx ~ Normal(0, 1)\ny ~ Normal(b * x, 1)"
    result = fit(source, {"x": [1.0, np.nan], "y": [2.0, 5.0]}, method)
    x = result["x"].values[..., 1]
    assert x.mean() == pytest.approx(2, abs=0.04)
    assert x.std() == pytest.approx(0 if method == "map" else 0.2**0.5, abs=0.03)
    assert result.predict({"x": [1.0]})["y"].shape[-1] == 1


@pytest.mark.parametrize("method", ["map", "advi", "svgd"])
def test_a_model_with_nothing_continuous(method):
    result = fit("k ~ Bernoulli(0.5)\ny ~ Normal(k, 0.1)", {"y": [1.0]}, method)
    assert (result["k"] == 1).all()
    if method == "advi":
        assert result.elbo == pytest.approx(stats.norm.logpdf(0, 0, 0.1) + np.log(0.5))


def test_many_parameters():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(600), 3)
    y = 1e4 + 50 * rng.normal(size=600)[g] + 30 * rng.normal(size=1800)
    source = "m ~ Flat()\ns ~ HalfFlat()\ne ~ HalfFlat()\na[g] ~ Normal(m, s)\ny ~ Normal(a[g], e)"
    result = fit(source, {"g": g, "y": y}, "advi")
    within, means = y.reshape(-1, 3).var(axis=1, ddof=1).mean(), y.reshape(-1, 3).mean(axis=1)
    expected = [y.mean(), np.sqrt(means.var() - within / 3), np.sqrt(within)]
    assert [result[name].mean() for name in "mse"] == pytest.approx(expected, rel=0.015)


def test_draws_stay_where_the_density_is():
    result = fit("h ~ Normal(0, 1)\ny ~ Uniform(0, h)", {"y": [0.5, 1.0]}, "advi")
    assert result["h"].shape == (1, 4000) and result["h"].min() >= 1


@pytest.mark.parametrize("method", ["advi", "fullrank", "flow", "svgd"])
def test_minibatches_give_the_answer_of_all_the_rows(method):
    rng = np.random.default_rng(0)
    x = np.sort(50 + 10 * rng.normal(size=20_011))
    y = rng.random(x.size) < expit(-4 + 0.07 * x)
    design = np.column_stack([np.ones_like(x), x])
    mode = optimize.root(lambda b: design.T @ (y - expit(design @ b)) - b / 100, [-4, 0.07]).x
    p = expit(design @ mode)
    hessian = design.T * (p * (1 - p)) @ design
    sd = np.sqrt(np.diag(np.linalg.inv(hessian)))
    drawn = coefficients(fit(LOGISTIC, {"x": x, "y": y}, method, batch=200))
    assert (drawn.mean(axis=0) - mode) / sd == pytest.approx([0, 0], abs=0.15)
    expected = np.diag(hessian) ** -0.5 if method == "advi" else sd
    assert drawn.std(axis=0) == pytest.approx(expected, rel=0.08)


def reports(method, state=None, draws=None, **options):
    data, scope, *_ = line()
    target = compile_model(build(LINE, data, scope), mode=method == "map").target
    return named(method)(Job(target, Options(method=method, seed=3, **options), state, draws=draws))


@pytest.mark.parametrize("method", ["map", *SPREADS])
def test_a_seed_fixes_the_draws_through_a_stop(method, monkeypatch):
    *_, whole = reports(method)
    monkeypatch.setattr("jbayes.inference.approximate.running.PACE", 0)
    broken = reports(method)
    stopped = [next(broken) for _ in range(2)][-1]
    assert not stopped.snapshot.figures["converged"] and len(stopped.snapshot.objective) == 2
    resumed = list(reports(method, stopped.state, stopped.snapshot.draws))
    assert min(len(report.snapshot.objective) for report in resumed) == 2
    np.testing.assert_array_equal(resumed[-1].snapshot.draws.x, whole.snapshot.draws.x)
    np.testing.assert_array_equal(resumed[-1].snapshot.objective, whole.snapshot.objective)


def test_steps_extending_and_saving(tmp_path):
    data, scope, *_ = line()
    short = fit(LINE, data, "advi", scope, steps=2)
    assert len(short.snapshot.objective) == 2
    assert any("had not converged" in problem for problem in short.diagnose())
    result = fit(LINE, data, "flow", scope, draws=100)
    before = result["a"].values
    result.save(tmp_path / "flow.nc")
    loaded = jbayes.load(tmp_path / "flow.nc")
    assert loaded.elbo == result.elbo
    loaded.extend(50)
    assert loaded["a"].shape == (1, 150)
    np.testing.assert_allclose(loaded["a"].values[:, :100], before)


def test_the_best_of_several_optima_is_kept_and_a_start_can_be_chosen():
    source = "m ~ Normal(0.2, 3)\ny ~ Normal(m^2, 0.1)"
    result = fit(source, {"y": [4.0]}, "map", chains=12)
    assert result["m"].item() == pytest.approx(2, abs=0.01)
    assert result.snapshot.figures["optima"] == 2
    assert fit(source, {"y": [4.0]}, "map", init={"m": -3})["m"].item() == pytest.approx(
        -2, abs=0.01
    )


@pytest.mark.parametrize(
    ("source", "method", "options", "words"),
    [
        ("n ~ Poisson(20)\np ~ Beta(1, 1)\ny ~ Binomial(n, p)", "advi", {}, "cannot be summed out"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", "map", {"batch": 1}, "variational"),
        ("m ~ Normal(0, 1)\ny ~ MvNormal(m, cov=eye(3))", "advi", {"batch": 1}, "batches"),
        ("m[2001] ~ Normal(0, 1)\ny ~ Normal(sum(m), 1)", "fullrank", {}, "at most 2,000"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", "svgd", {"draws": 10**5}, "particles"),
    ],
)
def test_refusals(source, method, options, words):
    with pytest.raises(ModelError, match=words):
        fit(source, pd.DataFrame({"y": [1, 2, 3]}), method, **options)
