"""Each problem is planted in draws that are otherwise perfect."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jbayes
from jbayes.assessment.diagnose import Problem, diagnose
from jbayes.compiler import REWRITES, compile_model
from jbayes.language import build
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws, Snapshot

SOURCE = "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ny ~ Normal(a + b * x, 1)"
DATA = {"y": [0.0, 1.0, 1.0], "x": [-1.0, 0.0, 2.0]}
SHAPE = 4, 1000


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape or SHAPE)


def problems(
    source=SOURCE, change=lambda x: x, status="done", figures=None, method="nuts", **stats
):
    compiled = compile_model(build(source, DATA), without=REWRITES)
    x = change(noise(*SHAPE, compiled.size))
    draws = Draws(x, x[..., :0], compiled.initial_centring, {"energy": noise(), **stats})
    snapshot = Snapshot(status, draws=draws, figures={"max_tree_depth": 10, **(figures or {})})
    found = diagnose(Posterior(compiled, draws, 1), snapshot, Options(method=method))
    return [problem.text() for problem in found]


def only(found, *words):
    assert len(found) == 1, found
    assert all(word in found[0] for word in words), found
    assert "try" in found[0].lower() or "Use " in found[0]


def test_nothing_is_said_when_all_is_well():
    assert problems(diverging=np.zeros(SHAPE, bool), tree_depth=np.full(SHAPE, 3)) == []


def test_a_chain_in_another_mode_is_named_by_its_parameter():
    def apart(x):
        x[0, :, 1] += 5
        return x

    rhat, ess = problems(change=apart)
    assert "R-hat" in rhat and "`b`" in rhat and "`a`" not in rhat and "Do not use" in rhat
    assert "ESS" in ess and "extend" not in ess


def test_a_short_run_is_told_how_far_to_extend():
    found = problems(change=lambda x: x[:, :60])
    assert "ESS" in found[-1] and "fit.extend(500)" in found[-1]
    only([each.replace("Try", "try") for each in problems(change=lambda x: x[:, :2])], "2 draws")


def test_advice_uses_the_name_of_the_fit_and_a_finding_is_left_as_it_is():
    problem = Problem("`fit.x{1}` is noisy.", "Try `{fit}.extend(5)`.")
    assert problem.text("radon") == "`fit.x{1}` is noisy. Try `radon.extend(5)`."


def test_divergences_are_counted():
    only(problems(diverging=np.arange(4000).reshape(SHAPE) < 8), "8 of 4,000", "0.2%", "0.95")


def test_a_higher_target_is_not_suggested_when_it_is_already_high():
    (found,) = problems(diverging=noise() > 2, figures={"target_accept": 0.99})
    assert "--target-accept" not in found


def test_saturated_trees_are_reported():
    only(problems(tree_depth=np.where(noise() > 0, 10, 9)), "maximum tree depth of 10")


@pytest.mark.parametrize(("correlation", "low"), [(0.95, True), (0.7, False)])
def test_e_bfmi_is_twice_one_minus_the_energys_autocorrelation(correlation, low):
    found = problems(energy=lfilter([1], [1, -correlation], noise()))
    assert ["E-BFMI" in each and "4 of 4" in each for each in found] == [True] * low


def test_chains_that_mostly_began_in_poor_modes_are_reported():
    assert problems(figures={"moved_chains": 1}) == []
    only(problems(figures={"moved_chains": 3}), "3 of 4 chains")


def test_a_run_in_progress_gets_no_verdict_on_convergence():
    assert problems(change=lambda x: x[:, :20], status="running") == []


@pytest.mark.parametrize(
    ("k", "efficiency", "word"),
    [
        (0.2, 0.5, "good"),
        (0.6, 0.5, "usable"),
        (0.9, 0.5, "poor"),
        (1.2, 0.95, "usable"),
        (0.4, 0.01, "poor"),
    ],
)
def test_an_approximation_says_so_and_how_good_it_is(k, efficiency, word):
    figures = {"pareto_k": k, "efficiency": efficiency}
    found = problems(change=lambda x: x[:1, :50], method="advi", figures=figures)
    only(found, "approximate", f"Pareto k is {k}", word)


def test_weights_that_are_all_but_constant_have_no_tail_to_judge():
    figures = {"pareto_k": 3.73, "efficiency": 0.999}
    found = problems(change=lambda x: x[:1, :50], method="advi", figures=figures)
    only(found, "nearly exact: the draws are 100% efficient.")
    assert "Pareto" not in found[0]


def test_an_optimiser_that_ran_out_of_steps_or_found_several_optima_says_so():
    figures = {"converged": 0, "steps": 20, "optima": 2}
    mode, steps, optima = problems(change=lambda x: x[:1, :1], method="map", figures=figures)
    assert "mode" in mode and "after 20 steps" in steps and "2 different optima" in optima


@pytest.mark.parametrize(
    ("prior", "line", "centre"),
    [
        ("p ~ Normal(0.5, 1)", "y ~ Bernoulli(p)", [0.5]),
        ("rate ~ Normal(0, 5)", "y ~ Poisson(rate)", [3]),
        ("rate ~ Flat()", "y ~ Poisson(rate)", [0.003]),
        ("p[2] ~ Uniform(0, 1)", "y ~ Categorical(p)", [0, 0]),
        ("c[2] ~ Normal(0, 1)", "y ~ OrderedLogistic(x, c)", [-1, 1]),
        ("v ~ Normal(1, 1)", "y ~ Normal(0, sqrt(v))", [1]),
    ],
)
def test_an_argument_that_can_leave_its_domain_names_its_line(prior, line, centre):
    found = problems(f"{prior}\n{line}", lambda x: centre + 1e-3 * x)
    only(found, "line 2", "`y`", "outside its domain")


@pytest.mark.parametrize(
    "source",
    [
        "tau ~ Gamma(0.001, 0.001)\ny ~ Normal(0, tau=tau)",
        "tau ~ Gamma(0.001, 0.001)\nm ~ Normal(0, 1 / sqrt(tau))\ny ~ Poisson(exp(m))",
        "b ~ Normal(0, 1000)\ny ~ Normal(0, exp(b * x))",
        "b ~ Normal(0, 1000)\ny ~ Bernoulli(exp(b * x) / (1 + exp(b * x)))",
        "b ~ Normal(0, 1)\ny ~ Normal(log(b) if b > 0 else 0, 1)",
        "s ~ Normal(10, 0.1)\ny ~ Normal(0, s + 10)",
        "p[2] ~ Dirichlet(0.01)\ny ~ Categorical(p)",
    ],
)
def test_rounding_and_branches_not_taken_raise_no_alarm(source):
    assert problems(source) == []


PROCESS = "a[len(y)] ~ DP(1, Normal(0, 1), K={})\ny ~ Normal(a, 1)"


def test_a_short_truncation_is_reported():
    only(problems(PROCESS.format(3)), "truncation", "`a`", "K=9")


def test_components_whose_labels_switch_get_no_verdict():
    def switched(x):
        x[0, :, -1] += 5
        return x

    assert problems(PROCESS.format(30), switched) == []


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (SOURCE.replace("b ~ Normal(0, 1)", "b ~ Normal(0, 0.001)"), "precision"),
        ("z ~ Categorical([0.5, 0.5])\ny ~ Normal([0, 1][z], 1)", "z[len(y)]"),
    ],
)
def test_a_fit_asks_about_what_looks_like_a_slip(source, words):
    found = jbayes.fit(source, DATA, seed=1, quiet=True).diagnose()
    assert len(found) == 1 and words in found[0]


def test_a_discrete_parameter_that_never_moved_is_named_and_its_energy_is_not_judged():
    compiled = compile_model(build("n ~ Poisson(5)\ny ~ Normal(n, 1)", DATA))
    stats = {"energy": lfilter([1], [1, -0.95], noise())}
    for z, count in (np.full((*SHAPE, 1), 2), 1), ((noise(*SHAPE, 1) > 0) * 1, 0):
        draws = Draws(np.zeros((*SHAPE, 0)), z, compiled.initial_centring, stats)
        found = diagnose(Posterior(compiled, draws, 1), Snapshot("done", draws=draws), Options())
        assert ["ever moved `n`" in each.finding for each in found] == [True] * count


def test_the_effects_that_a_process_gives_the_rows_are_judged():
    def apart(x):
        x[0] += 5
        return x

    found = problems("m[len(y)] ~ DP(1, Normal(0, 1), K=9)\ny ~ Normal(m, 100)", apart)
    assert "R-hat" in found[0] and "`m[0]`" in found[0]
