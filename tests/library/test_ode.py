"""`ode` against closed forms and SciPy's solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from densities import located, refusal, traced
from scipy import integrate, special, stats

import jbayes
from jbayes.compiler import compile_model
from jbayes.compiler.solves import require_steps_to_spare
from jbayes.graph.evaluate import Evaluator
from jbayes.language import build


def decay(t, state, k):
    return -k * state


def predation(t, state, rates):
    prey, predators = state
    return (rates[0] - rates[1] * predators) * prey, (rates[3] * prey - rates[2]) * predators


def infusion(t, state, k, begin, end):
    return [jnp.where((begin < t) & (t < end), 1.0, 0.0) - k * state[0]]


def explosion(t, state, k):
    return k * state**2


def fed(t, state, k, days, supply):
    return k + jnp.interp(t, days, supply)


def transit(t, state, k):
    return -k * jnp.diff(state, prepend=0)


SCOPE = {each.__name__: each for each in (decay, predation, infusion, explosion, transit)}


def solved(line, data, **draws):
    """The line's value at some draws of its parameters."""
    priors = "".join(f"{k}{list(np.shape(v)[1:]) or ''} ~ Normal(0, 1);" for k, v in draws.items())
    graph = build(f"{priors} mu = {line}", data, SCOPE, prior=True)
    return Evaluator(1, lambda random: np.array(draws[random.name]))(graph.variables["mu"].node)


def test_cycles_match_scipy_whatever_the_units_of_the_states_and_of_time():
    times, start = np.array([20, 3.5, 0, 11, 3.5, 7]), np.array([30.0, 4])
    rates = np.array([0.55, 0.028, 0.8, 0.024])
    exact = integrate.solve_ivp(
        predation, (0, 20), start, "DOP853", dense_output=True, args=(rates,), rtol=1e-12, atol=0
    ).sol(times)
    units = np.array([[1, 1], [1e-12, 1e9], [1e15, 1e-6]])
    scaled = [rates / [1, b, 1, a] / 3e7 for a, b in units]
    data = {"t": 1e9 + 3e7 * times}
    found = solved("ode(predation, z, t, r, t0=1e9)", data, z=start * units, r=scaled)
    np.testing.assert_allclose(found / units[:, None], [exact.T] * 3, rtol=5e-5)


def test_a_pulse_from_rest_fast_decay_and_too_stiff_a_one():
    t, k = np.array([1, 12.1, 13, 24]), np.array([[0.3], [500], [1e7]])
    found = solved("ode(infusion, [0], t, k, 12, 12.5)", {"t": t}, k=k[:, 0])[..., 0]
    since = np.maximum(t - [[12], [12.5]], 0)
    exact = (np.exp(-k * since[1]) - np.exp(-k * since[0])) / k
    np.testing.assert_allclose(found[:2], exact[:2], rtol=5e-5, atol=1e-15)
    assert np.isnan(found[2, 1:]).all()
    died_away = solved("ode(infusion, [1], t, k, 0, 0)", {"t": np.linspace(1, 24, 99)}, k=[15.0])
    assert 0 <= died_away.min() < 1e-10


BRIEF = 1e-4
DOSES = np.array([3, 12.5, 17])
PULSES = {
    "repeated": (lambda t: t % 0.1 < BRIEF, 240),
    "normal": (lambda t: jax.scipy.stats.norm.pdf(t, 1.01, BRIEF) * BRIEF, 1),
    "sigmoids": (
        lambda t: jax.nn.sigmoid(30 * (t - 7) / BRIEF) * jax.nn.sigmoid(30 - 30 * (t - 7) / BRIEF),
        1,
    ),
    "periodic": (
        lambda t: jnp.exp(1e6 * (jnp.cos(t + 1) - 1)),
        6 * np.pi * special.i0e(1e6) / BRIEF,
    ),
    "table": (lambda t: jnp.interp(t, 9 + BRIEF * np.arange(3), np.array([0.0, 1, 0])), 1),
    "loop in a branch": (
        lambda t: jax.lax.cond(
            t > 4,
            lambda: jax.lax.fori_loop(
                0, 3, lambda i, n: n + (abs(t - jnp.take(DOSES, i)) < BRIEF), 0.0
            ),
            lambda: 0.0,
        ),
        4,
    ),
}


def test_no_pulse_is_stepped_over():
    def rates(t, state):
        return [pulse(t) / BRIEF for pulse, _ in PULSES.values()]

    graph = build(f"r = ode(rates, {[0] * len(PULSES)}, t)", {"t": [23.95]}, {"rates": rates}, True)
    areas = [area for _, area in PULSES.values()]
    np.testing.assert_allclose(graph.variables["r"].node.value[0], areas, rtol=2e-5)


def test_a_parameter_that_moves_a_brief_pulse_has_its_gradient():
    priors = "k ~ Normal(0, 1); a ~ Normal(0, 9); w ~ Normal(0, 1); e ~ Normal(0, 1); y ~ Normal"
    data, found = {"t": [13, 24], "y": [1, 2]}, []
    for mean in (
        "ode(infusion, [1], t, k, a, a + w / 1e3, t0=e)[:, 0]",
        "exp(-k * (t - e)) + exp(-k * (t - a)) * expm1(k * w / 1e3) / k",
    ):
        compiled = compile_model(build(f"{priors}(1e3 * ({mean}), 1)", data, SCOPE))
        x, z, centring = located(compiled, {"k": 0.6, "a": 12, "w": 0.5, "e": 0.1})
        found.append(np.hstack(traced(compiled, x[0], z[0], centring)))
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_a_long_chain_of_empty_states_fills():
    t = np.array([[3], [10]])
    found = solved(f"ode(transit, {[1] + [0] * 59}, t, k)", {"t": t[:, 0]}, k=[5.0])
    np.testing.assert_allclose(found[0], stats.poisson.pmf(range(60), 5 * t), 1e-4, 1e-12)


def test_an_executable_that_is_shared_reads_the_groups_and_the_inputs_of_each_fit():
    source = "k ~ Normal(0, 1); y ~ Normal(ode(fed, [a], t, k, days, supply, by=a)[:, 0], 1)"
    gradients = {}
    for starts, supply in (([1, 1, 2], [0.0, 0]), ([1, 2, 2], [3.0, 3])):
        data = {"a": starts, "t": [1, 2, 3], "y": [0, 0, 0]}
        scope = {"fed": fed, "days": np.array([0.0, 9]), "supply": np.array(supply)}
        program = compile_model(build(source, data, scope)).density()
        gradient = gradients.setdefault(program.key, jax.jit(jax.grad(program.run, 1)))
        assert len(gradients) == 1
        with jax.enable_x64():
            slope = gradient(program.constants, np.ones(1), np.ones(0), np.ones(1))
        mu = starts + supply[0] * np.arange(1, 4) + np.arange(1, 4)
        assert slope[0] == pytest.approx(-1 - mu @ np.arange(1, 4))


PANEL = pd.DataFrame({"who": list("abab") * 3, "t": [4.0, 1, 0, 3, 2, 2, 2, 6, 1, 5, 3, 0.5]})
PANEL["dose"], PANEL["began"] = np.tile([10, 20], 6), np.tile([0, 0.5], 6)
RATES = np.tile([0.3, 0.6], 6)
PANEL["y"] = PANEL.dose * np.exp(-RATES * (PANEL.t - PANEL.began)) + np.tile([0.05, 0, -0.05], 4)


def test_the_gradient_in_starts_rates_and_t0_is_that_of_the_closed_form():
    priors = "k[who] ~ LogNormal(0, 1); f ~ LogNormal(0, 1); early ~ HalfNormal(1); y ~ Normal"
    values, found = {"k": [0.25, 0.7], "f": 1.1, "early": 0.2}, []
    for mean in (
        "ode(decay, [f * dose], t, k, t0=began - early, by=who)[:, 0]",
        "f * dose * exp(-k[who] * (t - began + early))",
    ):
        compiled = compile_model(build(f"{priors}({mean}, 0.5)", PANEL, SCOPE))
        x, z, centring = located(compiled, values)
        found.append(np.hstack(traced(compiled, x[0], z[0], centring)))
    np.testing.assert_allclose(*found, rtol=5e-5)


def test_the_gradient_at_rest_once_settled_and_at_a_root_of_an_empty_state():
    def rates(t, state, supply, k, power):
        return supply - k * state[0], state[1] ** power

    priors = "a ~ Normal(0, 9); k ~ Normal(0, 9); h ~ Normal(0, 1); y ~ Normal"
    data, found = {"t": [30, 100, 30, 100], "off": [0, 0, 1, 1], "y": [1, 3, 4, 1]}, []
    for mean in ("ode(rates, [a / k + off, 0], t, a, k, h, by=off) @ [1, h]", "a / k + 0 * h"):
        compiled = compile_model(build(f"{priors}({mean}, 1)", data, {"rates": rates}))
        x, z, centring = located(compiled, {"a": 6, "k": 3, "h": 0.7})
        found.append(np.hstack(traced(compiled, x[0], z[0], centring)))
    np.testing.assert_allclose(*found, rtol=1e-8)


@pytest.mark.parametrize(
    ("call", "changes", "words"),
    [
        ("decay, [10], t, k[who]", {}, ["`k[who]` varies in rows 1, 3", "`by=`"]),
        ("decay, [t], t, k, by=who", {}, ["`[t]` varies within who 'a' and 'b'"]),
        ("decay, [10], t, k, t0=1, by=who", {}, ["`t` is before `t0` in rows 2 and 11"]),
        ("decay, [10], t, k, by=who", {"t": PANEL.t.mask(PANEL.t == 6)}, ["`t` has 1", "row 7"]),
        ("decay, [dose], t, k, by=who", {"dose": PANEL.dose[1:]}, ["`dose` has 1", "row 0"]),
        ("decay, [10], t, k", {}, ["returns 2 rates, but the start has 1", "`by=`"]),
        ("decay, [10], t", {}, ["`decay` failed", "called as `decay(t, state)`"]),
        ("k, [10], t", {}, ["the name of a function"]),
    ],
)
def test_refusals(call, changes, words):
    source = f"k[who] ~ LogNormal(0, 1)\ny ~ Normal(ode({call})[:, 0], 1)"
    error = refusal(source, PANEL.assign(**changes), SCOPE)
    assert error.span.line == 2 and all(word in str(error) for word in words), error


def test_a_mode_that_needs_nearly_all_the_steps_is_refused():
    source = "k ~ LogNormal(0, 1); y ~ Normal(ode(decay, [1], t, k)[:, 0], 1)"
    compiled = compile_model(build(source, {"t": [0.5, 1], "y": [0, 0]}, SCOPE))
    require_steps_to_spare(compiled.plain, compiled.plain.state(*located(compiled, {"k": 2e4})))
    with pytest.raises(jbayes.ModelError, match="too stiff"):
        require_steps_to_spare(compiled.plain, compiled.plain.state(*located(compiled, {"k": 3e4})))


def test_a_fit_predicts_is_saved_and_counts_its_failed_solves(tmp_path):
    # The data says little, so the posterior is the prior up to where the solution explodes.
    data = pd.DataFrame({"who": ["a", "a", "b"], "t": [1, 0.5, 0.25], "y": 0.0})
    source = """
    k[who] ~ Uniform(0, 2)
    mu = ode(ode, [1], t, k[who], by=who)[:, 0]
    y ~ Normal(1 / mu, 100)
    """
    scope = {"ode": explosion}
    fit = jbayes.fit(
        source, data, scope=scope, seed=1, chains=2, draws=200, target_accept=0.6, quiet=True
    ).wait()
    k = fit["k"].to_numpy()
    assert k[..., 0].max() < 1 and stats.kstest(k[..., 0].ravel()[::20], "uniform").pvalue > 0.001
    stats_ = fit.idata.sample_stats
    failed = int(stats_["undefined"].sum())
    assert 0 < failed <= stats_["diverging"].sum()
    assert fit.diagnose()[0].startswith(f"In {failed} of 400 transitions a step was rejected")

    fit.save(tmp_path / "fit.nc")
    new = {"who": ["b", "new", "a"], "t": [0.1, 0.4, 0]}
    with pytest.warns(UserWarning, match="no who 'new'"):
        found = jbayes.load(tmp_path / "fit.nc", scope=scope).predict(new, var_names=["mu", "k"])
    rates = found["k"].sel(who=new["who"]).to_numpy()
    np.testing.assert_allclose(found["mu"], 1 / (1 - rates * new["t"]), rtol=1e-5)
    np.testing.assert_array_equal(rates[..., 0], k[..., 1])
