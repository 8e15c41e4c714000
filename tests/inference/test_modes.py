"""Starting points, the search for modes, angles and jumps, against sums on a grid."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from densities import traced
from jax.experimental.ode import odeint
from scipy import special, stats

import jbayes
from jbayes.compiler import compile_model
from jbayes.compiler.ridges import ridges
from jbayes.language import build

RNG = np.random.default_rng
ROBUST = "m ~ Normal(0, 500); y ~ StudentT(4, m, 2)"


def fitted(source, data, **options):
    return jbayes.fit(source, data, **{"seed": 1, "quiet": True, **options}).wait()


def compiled(source, data, scope=None):
    return compile_model(build(source, data, scope))


def on_grid(values, logs):
    return np.sum(special.softmax(logs) * values)


@pytest.mark.parametrize(
    ("origin", "method"), [(-310, "nuts"), (95, "nuts"), (95, "map"), (95, "advi")]
)
def test_zeros_that_stand_for_failed_readings_do_not_capture_a_robust_mean(origin, method):
    y = np.append(RNG(1).normal(origin, 2, 45), np.zeros(15))
    grid = origin + np.linspace(-4, 4, 801)
    logs = stats.t.logpdf(y[:, None], 4, grid, 2).sum(0) + stats.norm.logpdf(grid, 0, 500)
    fit = fitted(ROBUST, {"y": y}, method=method)
    assert float(fit["m"].mean()) == pytest.approx(on_grid(grid, logs), abs=0.04)
    if method == "nuts":
        assert fit.diagnose() == []
        assert fit.evidence().log_z == pytest.approx(special.logsumexp(logs, b=0.01), abs=0.03)


def test_two_modes_of_like_mass_each_get_a_chain_and_are_reported():
    half = RNG(1).normal(0, 2, 30)
    data = {"y": np.append(half, half + 95)}
    assert "chains disagree" in fitted(ROBUST, data).diagnose()[0]
    assert fitted(ROBUST, data, method="advi").snapshot.figures["optima"] == 2


@pytest.mark.parametrize("seed", [1, 4])
def test_a_robust_line_through_calendar_years_is_not_captured_by_zeros(seed):
    year = np.linspace(1990, 2020, 90)
    y = np.where(np.arange(90) % 3, RNG(0).normal(80 - 3 * (year - 2005)), 0)
    source = "a ~ Normal(0, 1e4); b ~ Normal(0, 100); y ~ StudentT(3, a + b * year, 1)"
    fit = fitted(source, {"year": year, "y": y}, seed=seed, draws=100)
    assert float(fit["b"].mean()) == pytest.approx(-3, abs=0.1)


def test_a_ridge_is_the_direction_of_least_curvature():
    cov = np.array([[1e6, -499.999, 0], [-499.999, 0.25, 0], [0, 0, 9]])
    precision = np.linalg.inv(cov)
    (ridge,) = ridges(lambda x: -np.sum(x @ precision * x, axis=-1) / 2, np.zeros(3), np.arange(3))
    assert ridge @ np.linalg.solve(cov, ridge) == pytest.approx(1, rel=0.01)
    np.testing.assert_allclose(np.abs(ridge), [1000, 0.5, 0], rtol=0.01, atol=1e-3)


def test_a_vector_finds_a_cluster_that_is_far_off_in_every_entry():
    centre = [70, -30, 15]
    rows = np.r_[RNG(0).normal(centre, 1, (80, 3)), RNG(1).normal(0, 1, (20, 3))]
    source = """
    m[3] ~ Normal(0, 100)
    Y ~ Mixture([0.5, 0.5], [MvNormal(m, cov=eye(3)), MvNormal(0 * m, cov=1e4 * eye(3))])
    """
    found = fitted(source, {"Y": rows}, draws=100)["m"].mean(["chain", "draw"])
    np.testing.assert_allclose(found, rows[:80].mean(axis=0), atol=0.05)


def test_the_parameters_of_an_adaptive_solver_are_not_scanned():
    scope = {
        "solved": lambda t, k: odeint(lambda y, _, k: -k * y, 10.0, jnp.asarray(t), k),
        "exact": lambda t, k: 10 * jnp.exp(-k * t),
    }
    data = {"t": np.arange(5.0), "y": 10 * np.exp(-np.arange(5.0))}
    source = "m ~ Normal(0, 9); k ~ LogNormal(m, 1); y ~ Normal({}(t, k), 1)"
    searched = [compiled(source.format(name), data, scope).may_be_multimodal for name in scope]
    assert searched == [False, True]


def test_each_group_finds_its_own_mode():
    rng, group = RNG(2), np.repeat(np.arange(30), 15)
    truth = rng.normal(80, 20, 30)
    y = np.where(np.arange(450) % 5 == 0, 0, rng.normal(truth[group]))
    source = "m ~ Normal(0, 100); s ~ HalfNormal(30); a[g] ~ Normal(m, s); y ~ StudentT(3, a[g], 1)"
    fit = fitted(source, {"g": group, "y": y}, draws=100)
    np.testing.assert_allclose(fit["a"].mean(["chain", "draw"]), truth, atol=1.2)


def test_a_frequency_is_found_among_hundreds_of_peaks():
    rng = RNG(3)
    t = rng.uniform(0, 60, 80)
    source = """
        w ~ Uniform(0, 12); b[2] ~ Normal(0, 2)
        y ~ Normal(b[0] * sin(w * t) + b[1] * cos(w * t), 0.5)"""
    fit = fitted(source, {"t": t, "y": rng.normal(np.sin(8.4 * t + 2), 0.5)}, draws=100)
    np.testing.assert_allclose(fit["w"], 8.4, atol=0.03)


def test_a_spare_component_is_sent_to_split_a_merged_one():
    rng, truth = RNG(4), np.array([200.0, 209, 500, 511])
    source = "m[4] ~ Ordered(Normal(0, 1000)); s ~ HalfNormal(20); w[4] ~ Dirichlet(1)\n"
    fit = fitted(
        source + "y ~ Mixture(w, Normal(m, s))", {"y": rng.normal(np.repeat(truth, 30))}, draws=100
    )
    np.testing.assert_allclose(fit["m"].mean(["chain", "draw"]), truth, atol=0.6)


@pytest.mark.parametrize("method", ["advi", "laplace"])
def test_an_approximation_does_not_average_a_narrow_peak_away(method):
    rng = RNG(3)
    t = rng.uniform(0, 60, 80)
    data = {"t": t, "y": rng.normal(1.5 * np.sin(8.4 * t + 2), 0.5)}
    source = """
        w ~ Uniform(0, 12); p ~ Uniform(0, 2 * pi); a ~ HalfNormal(3); s ~ HalfNormal(2)
        y ~ Normal(a * sin(w * t + p), s)"""
    for seed in range(3):
        fit = fitted(source, data, method=method, seed=seed, draws=50)
        assert float(fit["w"].mean()) == pytest.approx(8.4, abs=0.02)


@pytest.mark.parametrize(("method", "seed"), [("nuts", 1), ("nuts", 16), ("map", 7), ("map", 21)])
def test_a_wide_component_that_covers_a_cluster_from_another_is_freed(method, seed):
    rng = RNG(seed)
    truth = rng.uniform(-60, 60) + np.cumsum(np.exp(rng.uniform(np.log(5), np.log(60), 4)))
    ends = np.round(200 * np.cumsum(0.06 + 0.76 * rng.dirichlet(np.ones(4)))).astype(int)
    y = rng.normal(np.repeat(truth, np.diff(ends, prepend=0)))
    source = """
        m[4] ~ Ordered(Normal(0, 100)); s[4] ~ HalfNormal(10); w[4] ~ Dirichlet(1)
        y ~ Mixture(w, Normal(m, s))"""
    fit = fitted(source, {"y": y}, method=method, seed=seed, draws=100)
    means = [cluster.mean() for cluster in np.split(y, ends[:-1])]
    np.testing.assert_allclose(fit["m"].mean(["chain", "draw"]), means, atol=0.1)


def test_the_better_of_two_switch_points_is_found():
    t, y = np.arange(120), RNG(0).normal(np.repeat([50, 58, 49.5], [30, 40, 50]))
    squares = [k * y[:k].var() + (120 - k) * y[k:].var() for k in t[1:]]
    source = "k ~ DiscreteUniform(1, 119); m[2] ~ Normal(0, 100)\n"
    for seed in range(5):
        fit = fitted(
            source + "y ~ Normal(m[0] if t < k else m[1], 1)", {"t": t, "y": y}, seed=seed, draws=50
        )
        assert float(fit["k"].median()) == 1 + np.argmin(squares)


@pytest.mark.parametrize(
    ("mean", "rugged"),
    [("a", False), ("a if x < k else 0", False), ("a * exp(-a * x)", False), ("sin(a * x)", True)],
)
def test_only_narrow_peaks_are_worth_thousands_of_evaluations(mean, rugged):
    source = f"a ~ Normal(0, 9); k ~ DiscreteUniform(0, 3); y ~ StudentT(4, {mean}, 1)"
    model, asked = compiled(source, {"x": [1.0, 2, 3], "y": [0.5, 1, 2]}), []

    def density(x, z):
        asked.append(len(x))
        return np.nan_to_num(model.fast(model.fast.state(x, z, np.ones(1))), nan=-np.inf)

    model.scanner(RNG(0), density).explore(*model.start(RNG(0), 8))
    assert (sum(asked) > 1000) == rugged


def test_classes_ordered_by_weight_take_each_order_as_often_as_they_should():
    """The classes are beyond doubt, so the first is the lighter with a Beta's probability."""
    Y = np.repeat([[1] * 12, [0] * 12], [45, 55], axis=0)
    source = """
        g[2] ~ Ordered(Gamma(1, 1)); P[2, 12] ~ Beta(1, 1)
        z[len(Y)] ~ Categorical(g / sum(g)); Y ~ Bernoulli(P[z])"""
    fit = fitted(source, {"Y": Y})
    assert float(fit["P[0, 0] > 0.5"].mean()) == pytest.approx(
        stats.beta.cdf(0.5, 46, 56), abs=0.03
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y ~ Normal(a + b * x, s)", False),
        ("k ~ Bernoulli(invlogit(a + s * u[g]))", False),
        ("k ~ Poisson(x * exp(a + b * x))", False),
        ("y ~ StudentT(4, 0, exp(a + b * x))", False),
        ("y ~ StudentT(4, a, s)", True),
        ("y ~ Normal(a * b, s)", True),
        ("y ~ Normal(a * exp(-s * x), 1)", True),
        ("y ~ Normal(x / (s + x), 1)", True),
        ("y ~ Normal(abs(x - a), s)", True),
        ("c ~ Cauchy(0, 0.01); y ~ Normal(c, 1)", True),
    ],
)
def test_only_a_model_whose_form_allows_modes_is_searched(line, expected):
    priors = "a ~ Normal(0, 9); b ~ Normal(0, 9); s ~ HalfNormal(9); u[g] ~ Normal(0, 1)\n"
    data = {"x": [1.0, 2, 3], "g": list("ppq"), "y": [0.5, 1, 2], "k": [0, 1, 1]}
    assert compiled(priors + line, data).may_be_multimodal == expected


@pytest.mark.parametrize(
    "prior", ["Gamma(0.001, 0.001)", "Gamma(0.0001, 0.0001)", "InverseGamma(0.0001, 0.0001)"]
)
def test_a_precision_starts_near_one_though_its_draws_round_to_zero(prior):
    model = compiled(f"t ~ {prior}; y ~ Normal(0, tau=t)", {"y": [1.0, -2]})
    starts = [model.start(RNG(seed), 4)[0] for seed in range(20)]
    assert np.abs(starts).max() < 2.1


DOSE = np.array([0, 0, 0.5, 2, 7])


def hill(dose, half, slope):
    return 1 / (1 + (half / dose) ** slope)


@pytest.mark.parametrize(
    "curve",
    [
        "sqrt(e * h * dose)",
        "sqrt(X @ [e, h])",
        "1 - 1 / (1 + (dose / e)^h)",
        "1 / (1 + (e / dose)^h)",
        "invlogit(h * (log(dose) - log(e)))",
        "invlogit(h * log(dose / e))",
        "hill(dose, e, h)",
        "sum(sqrt((e * dose[:, None] - e * dose)^2 * h), axis=1)",
    ],
)
def test_the_gradient_is_exact_where_a_dose_of_zero_meets_a_root(curve):
    data = {"dose": DOSE, "X": np.column_stack([DOSE, DOSE**2]), "y": [0.1, 0, 0.3, 0.6, 0.8]}
    source = f"e ~ LogNormal(0, 1); h ~ LogNormal(0, 1); y ~ Normal({curve}, 1)"
    model, x, none = compiled(source, data, {"hill": hill}), np.array([0.3, -0.6]), np.zeros(0)
    steps = x + 1e-6 * np.vstack([np.eye(2), -np.eye(2)])
    values = model.fast(model.fast.state(steps, steps[:, :0], model.initial_centring))
    gradient = traced(model, x, none, model.initial_centring)[1]
    np.testing.assert_allclose(gradient, (values[:2] - values[2:]) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("method", ["nuts", "advi"])
def test_a_slope_that_is_nowhere_finite_is_refused_with_its_line_and_rows(method):
    def radius(dose, b):
        return jnp.arccos(1 - jnp.tanh(jnp.dot(jnp.diag(dose), b + 0 * dose)))

    source = "b ~ HalfNormal(1)\ny ~ Normal(radius(dose, b), 1)"
    with pytest.raises(jbayes.ModelError, match="no finite slope in rows 0 and 1") as caught:
        fitted(source, {"dose": DOSE, "y": DOSE}, scope={"radius": radius}, method=method)
    assert caught.value.span.line == 2


@pytest.mark.parametrize(
    ("prior", "method"),
    [("VonMises(0, 0)", "nuts"), ("Uniform(-pi, pi)", "nuts"), ("VonMises(0, 0)", "advi")],
)
def test_a_direction_passes_through_pi(prior, method):
    y, grid = np.array([3.0, 3.1, -3.1, 2.9, -3.0, 3.12]), np.linspace(-np.pi, np.pi, 4001)
    logs = stats.vonmises.logpdf(y[:, None], 20, grid).sum(0)
    fit = fitted(f"m ~ {prior}; y ~ VonMises(m, 20)", {"y": y}, method=method)
    assert float(fit["m > 0"].mean()) == pytest.approx(on_grid(grid > 0, logs), abs=0.04)
    centre, spread = fit.summary().loc["m", ["mean", "sd"]]
    assert [centre, spread] == pytest.approx([np.angle(np.exp(1j * y).sum()), 120**-0.5], abs=0.01)
    if method == "nuts":
        assert fit.diagnose() == []
        assert fit.evidence().log_z == pytest.approx(special.logsumexp(logs, b=1 / 4000), abs=0.03)


@pytest.mark.parametrize(
    ("lines", "circular"),
    [
        ("p ~ Uniform(0, 2 * pi); y ~ Normal(sin(x - p), 1)", True),
        ("p ~ Uniform(0, 24); y ~ Normal(cos(2 * pi * (x - p) / 24), 1)", True),
        ("p ~ Uniform(0, 2 * pi); a ~ VonMises(p, 3); y ~ VonMises(a, 1)", True),
        ("p ~ Uniform(0, pi); y ~ Normal(sin(x - p), 1)", False),
        ("p ~ Uniform(0, 2 * pi); y ~ Normal(sin(x * p), 1)", False),
        ("p ~ Uniform(0, 2 * pi); y ~ Normal(p + sin(p), 1)", False),
        ("p ~ Uniform(0, 2 * pi); y ~ VonMises(0, p)", False),
    ],
)
def test_a_uniform_is_an_angle_if_the_density_has_its_period(lines, circular):
    assert compiled(lines, {"x": [0.3, 1.7], "y": [0.1, 0.2]}).circular[0] == circular


@pytest.mark.parametrize("seed", range(3))
def test_cutting_a_circle_elsewhere_changes_no_integral(seed):
    model, grid = (
        compiled("m ~ VonMises(1, 2); y ~ VonMises(m, 1)", {"y": [2.0]}),
        np.arange(-25, 25, 0.01),
    )
    centring = np.array([1 + RNG(seed).uniform(-0.5, 0.5), 0, 0])
    logs = model.fast(model.fast.state(grid[:, None], np.zeros((len(grid), 0)), centring))
    exact = special.i0(abs(2 * np.exp(1j) + np.exp(2j))) / (
        2 * np.pi * special.i0(2) * special.i0(1)
    )
    assert special.logsumexp(logs, b=0.01) == pytest.approx(np.log(exact))


@pytest.mark.parametrize("count", [2, 10], ids=["summed out", "Metropolis"])
def test_two_near_copies_share_their_inclusion(count):
    rng = RNG(5)
    X = rng.normal(size=(120, count))
    X[:, 1] = -2 * X[:, 0] + rng.normal(0, 1e-3, 120)
    y = rng.normal(4 * X[:, 0])
    states, logs = np.array(list(itertools.product([False, True], repeat=count))), []
    for z in states:
        precision, score = X[:, z].T @ X[:, z] + np.eye(z.sum()) / 64, X[:, z].T @ y
        fitness = score @ np.linalg.solve(precision, score) - np.linalg.slogdet(64 * precision)[1]
        logs.append(fitness / 2 + stats.bernoulli.logpmf(z, 0.005).sum())
    source = f"z[{count}] ~ Bernoulli(0.005); b[{count}] ~ Normal(0, 8); y ~ Normal(X @ (z * b), 1)"
    fit = fitted(source, {"X": X, "y": y}, draws=500)
    np.testing.assert_allclose(
        fit["z"].mean(["chain", "draw"]), special.softmax(logs) @ states, atol=0.05
    )


@pytest.mark.parametrize(
    "prior", ["u[g] ~ Normal(0, s)", "u[g, 1] ~ MvNormal(0, cov=s^2 * eye(1))"]
)
def test_the_upper_tail_of_a_scale_when_every_subject_agrees_with_itself(prior):
    """Both of a subject's outcomes are 1 when its log odds beat the larger of two logistics."""
    s, b = np.exp(np.linspace(-3, 12, 301))[:, None], np.linspace(-10, 10, 81)
    larger = special.logit(np.sqrt((np.arange(500) + 0.5) / 500))
    both = special.ndtr((b[:, None] - larger) / s[..., None]).mean(-1) + 1e-300
    logs = 11 * np.log(both) + 4 * np.log(both[:, ::-1]) + stats.norm.logpdf(b, 0, 2)
    logs += stats.halfcauchy.logpdf(s, 0, 5) + np.log(s)
    effect = "u[g]" if "Mv" not in prior else "u[g, 0]"
    source = f"b ~ Normal(0, 2); s ~ HalfCauchy(5); {prior}; y ~ Bernoulli(logit_p=b + {effect})"
    subject = np.repeat(np.arange(15), 2)
    fit = fitted(source, {"g": subject, "y": subject < 11}, draws=1500)
    for least in (10, 100):
        assert float(fit[f"s > {least}"].mean()) == pytest.approx(
            on_grid(s > least, logs), rel=0.25
        )


ROUNDED = np.round(np.append(RNG(0).normal(0.25, 0.1, 50), RNG(1).normal(1.7, 0.4, 100)), 1)
TWO = "w[2] ~ Dirichlet(1); mu[2] ~ Ordered(Normal(1, 2)); s[2] ~ {}\n"
MIXED = "y ~ Mixture(w, Normal(mu, s))"
HIDDEN = "z[len(y)] ~ Markov([w, w]); y ~ Normal(mu[z], s[z])"


@pytest.mark.parametrize("outcome", [MIXED, HIDDEN])
@pytest.mark.parametrize(
    ("prior", "scale", "spike"),
    [
        ("HalfNormal(1)", 0.1, False),
        ("HalfNormal(1)", 1e-4, True),
        ("HalfNormal(1)", 1e-15, True),
        ("LogNormal([-9, -1], 0.01)", np.exp(-9), False),
    ],
)
def test_a_component_on_tied_values_is_a_spike_unless_a_prior_holds_it(
    outcome, prior, scale, spike
):
    model = compiled(TWO.format(prior) + outcome, {"y": ROUNDED})
    share = np.mean(ROUNDED == 0.2)
    point = {"w": [share, 1 - share], "mu": [0.2, 1.7], "s": [scale, np.exp(-1)]}
    assert model.on_spike(*model.locate(point, np.zeros(model.size), np.zeros(0))) == spike


@pytest.mark.parametrize("method", ["nuts", "advi"])
def test_a_mixture_of_rounded_data_keeps_off_their_ties(method):
    for seed in range(4):
        options = {"method": method, "seed": seed, "draws": 50}
        scales = fitted(TWO.format("HalfNormal(1)") + MIXED, {"y": ROUNDED}, **options)["s"]
        assert scales.mean(["chain", "draw"]).values == pytest.approx([0.1, 0.4], rel=0.25)


def test_effects_in_large_units_do_not_start_bunched():
    y, grid = RNG(0).normal(100, 1.2, 100), np.linspace(0.01, 3, 600)
    source = "m ~ Normal(0, 1e9); s ~ HalfNormal(2e6); h[len(y)] ~ Normal(m, s); y ~ Normal(h, 5e5)"
    variance = grid**2 + 0.25
    logs = -99 / 2 * np.log(variance) - 50 * y.var() / variance - grid**2 / 8
    found = fitted(source, {"y": 1e6 * y}, draws=300)["s"].mean() / 1e6
    assert found == pytest.approx(on_grid(grid, logs), abs=0.02)
