"""No probability is weighed against a density, whatever chooses between the two.

The oracle records each value to within a tiny width, so that every term is a probability.
"""

import itertools

import jax
import numpy as np
import pytest
from densities import located, log_density, refusal, traced
from numpy.testing import assert_allclose
from numpyro.infer import util
from scipy import stats
from scipy.special import logsumexp

import jbayes
from jbayes import ModelError
from jbayes.assessment import criteria
from jbayes.compiler import compile_model
from jbayes.compiler.printer import numpyro_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.prediction import predict
from jbayes.snapshot import Draws

WIDTH = 1e-30
M, P = 0.7, 0.3
DATA = {
    "y": np.array([0.0, 1.0, 2.5, 0.0, 3.0]),
    "g": np.array([0, 0, 1, 2, 2]),
    "on": np.array([1, 1, 0, 0, 1]),
    "cut": np.array([0, 1, 0, 0, 1]),
}
Y, G, ON, CUT = DATA.values()
SCOPE = {"limits": np.array([0.0, 1.0]), "caps": np.array([3.0, 9.0])}
PRIORS = "m ~ Flat()\np ~ Beta(1, 1)\n"
NEAR, FAR = stats.norm(M, 1), stats.norm(2, 3)


def plain(law):
    return WIDTH * law.pdf(Y)


def inflated(law, p):
    return p * (Y == 0) + (1 - p) * plain(law)


def censored(law, lower=-np.inf, upper=np.inf):
    inside = plain(law) * ((lower <= Y) & (upper >= Y))
    return inside + law.cdf(Y) * (lower == Y) + law.sf(Y) * (upper == Y)


A, B = "Normal(m, 1)", "Normal(2, 3)"
ZEROS = f"ZeroInflated({B}, p_zero=p)"
# A distribution that depends on `z`, and each row's probability given its `z`.
CASES = {
    "zeros": (f"{A} if z else {ZEROS}", lambda z: np.where(z, plain(NEAR), inflated(FAR, P))),
    "bound": (
        f"Censored({A}, lower=0) if z else {B}",
        lambda z: np.where(z, censored(NEAR, 0), plain(FAR)),
    ),
    "flags": (
        f"Censored({A}, right=cut) if z else {B}",
        lambda z: np.where(z, censored(NEAR, upper=np.where(CUT, Y, np.inf)), plain(FAR)),
    ),
    "both have the mass": (
        f"Censored({A}, lower=0) if z else {ZEROS}",
        lambda z: np.where(z, censored(NEAR, 0), inflated(FAR, P)),
    ),
    "nested": (
        f"{A} if z == 1 else ({ZEROS} if on else {B})",
        lambda z: np.where(z, plain(NEAR), inflated(FAR, P * ON)),
    ),
    "asked twice": (
        f"({ZEROS} if z == 0 else {A}) if z == 1 else {B}",
        lambda z: np.where(z, plain(NEAR), plain(FAR)),
    ),
    "in a mixture": (
        f"Mixture([0.4, 0.6], [{A}, {ZEROS} if z else {B}])",
        lambda z: 0.4 * plain(NEAR) + 0.6 * inflated(FAR, P * z),
    ),
    "in a truncation": (
        f"Truncated({A} if z else {ZEROS}, lower=-1)",
        lambda z: np.where(
            z, plain(NEAR) / NEAR.sf(-1), inflated(FAR, P) / (P + (1 - P) * FAR.sf(-1))
        ),
    ),
    "in a censoring": (
        f"Censored({A} if z else {ZEROS}, upper=3)",
        lambda z: np.where(
            z, censored(NEAR, upper=3), P * (Y == 0) + (1 - P) * censored(FAR, upper=3)
        ),
    ),
    "chosen bound": (f"Censored({A}, lower=limits[z])", lambda z: censored(NEAR, z * 1.0)),
    "chosen upper bound": (
        f"Censored({A}, upper=caps[z])",
        lambda z: censored(NEAR, upper=SCOPE["caps"][z]),
    ),
    "chosen weight": (f"ZeroInflated({A}, p_zero=z * p)", lambda z: inflated(NEAR, P * z)),
    "weight of 0 in some rows": (
        "ZeroInflated(Normal(m * z, 1), p_zero=on * p)",
        lambda z: inflated(stats.norm(M * z), P * ON),
    ),
    "weight of 0": (
        f"{A} if z else ZeroInflated({B}, p_zero=0)",
        lambda z: np.where(z, plain(NEAR), plain(FAR)),
    ),
    "chosen component": (
        f"Mixture([z, 1 - z], [{A}, {ZEROS}])",
        lambda z: np.where(z, plain(NEAR), inflated(FAR, P)),
    ),
    "mass cut off": (
        f"Mixture([0.4, 0.6], [Normal(m * z, 1), Truncated({ZEROS}, lower=0.5)])",
        lambda z: 0.4 * plain(stats.norm(M * z)) + 0.6 * plain(FAR) * (Y > 0.5) / FAR.sf(0.5),
    ),
}
# How the indicators are declared, and which of them each row reads.
LEVELS = {
    "model": ("z ~ Bernoulli(0.4)", np.zeros(5, int)),
    "group": ("k[g] ~ Bernoulli(0.4)\nz = k[g]", G),
    "row": ("z[len(y)] ~ Bernoulli(0.4)", np.arange(5)),
}


def recorded(rows, reads):
    """The joint states, each one's log prior, and its rows' log probabilities."""
    states = np.array(list(itertools.product([0, 1], repeat=reads.max() + 1)))
    with np.errstate(divide="ignore"):
        logs = np.log([rows(state[reads]) for state in states])
    return states, stats.bernoulli.logpmf(states, 0.4).sum(1), logs


def without_widths(log_probability):
    return log_probability - np.log(WIDTH) * np.round(log_probability / np.log(WIDTH))


def at(source, data=DATA, count=2, **values):
    compiled = compile_model(build(source, data, SCOPE))
    x, z = np.zeros((1, count, compiled.size)), np.zeros((1, count, compiled.discrete_size))
    return Posterior(compiled, Draws(*compiled.locate(values, x, z), compiled.initial_centring), 0)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("case", CASES)
def test_an_indicator_gives_the_limit_of_ever_finer_records(case, level):
    (line, rows), (indicator, reads) = CASES[case], LEVELS[level]
    source = f"{PRIORS}{indicator}\ny ~ {line}"
    states, prior, logs = recorded(rows, reads)
    joint = prior + logs.sum(1)
    found = log_density(source, DATA, {"m": M, "p": P}, SCOPE)
    assert found == pytest.approx(without_widths(logsumexp(joint)))
    chances = np.exp(joint - logsumexp(joint)) @ states[:, reads]
    draws = at(source, count=2000, m=M, p=P).values("z + 0 * y")[0]
    assert_allclose(draws.mean(0), chances, atol=0.04)
    assert not draws[:, chances < 1e-9].any() and draws[:, chances > 1 - 1e-9].all()


@pytest.mark.parametrize("case", ["zeros", "weight of 0 in some rows"])
def test_the_sampler_loo_logpdf_and_numpyro_see_the_same(case):
    (line, rows), (indicator, reads) = CASES[case], LEVELS["row"]
    source = f"{PRIORS}{indicator}\ny ~ {line}"
    pointwise = without_widths(np.log(0.6 * rows(0 * reads) + 0.4 * rows(0 * reads + 1)))
    posterior = at(source, m=M, p=P)
    assert_allclose(posterior.log_likelihood("y", range(5))[0, 0], pointwise)
    x, z, centring = located(posterior.compiled, {"m": M, "p": P})
    value, slope = traced(posterior.compiled, x[0], z[0], centring)
    value = value - np.log(P * (1 - P))  # The Jacobian of `p`.
    assert value == pytest.approx(pointwise.sum()) and np.isfinite(slope).all()
    as_term = f"{PRIORS}{indicator}\ntarget += logpdf({line}, y)"
    assert log_density(as_term, DATA, {"m": M, "p": P}, SCOPE) == pytest.approx(value)
    model = numpyro_model(posterior.graph)
    exported = jax.jit(lambda given: util.log_density(model, (), {}, given)[0])({"m": M, "p": P})
    assert exported == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("case", ["zeros", "bound", "flags", "weight of 0"])
def test_a_mixture_is_the_same_as_an_indicator_for_each_row(case):
    yes, no = CASES[case][0].split(" if z else ")
    data = {name: np.tile(column, 10) for name, column in DATA.items()}
    data["y"][7] = np.nan
    lines = (
        f"z[len(y)] ~ Bernoulli(0.4)\ny ~ {yes} if z else {no}",
        f"y ~ Mixture([0.4, 0.6], [{yes}, {no}])",
    )
    one, other = (log_density(PRIORS + each, data, {"m": M, "p": P}) for each in lines)
    assert np.isfinite(one) and one == pytest.approx(other)


def test_a_choice_by_data_leaves_each_row_its_own_family():
    found = log_density(f"{PRIORS}y ~ {ZEROS} if on else {A}", DATA, {"m": M, "p": P})
    assert found == pytest.approx(
        without_widths(np.log(np.where(ON, inflated(FAR, P), plain(NEAR)))).sum()
    )


def test_a_branch_needs_its_predictors_in_its_own_rows_alone():
    line = f"{B} if isnan(x) else (Normal(m * x, 1) if z else {ZEROS})"
    source = f"{PRIORS}z[len(y)] ~ Bernoulli(0.4)\ny ~ {line}"
    data = {"y": Y, "x": [1, np.nan, 1, np.nan, 1]}
    assert np.isfinite(predict(at(source, data, m=M, p=P), data)["y"]).all()


def test_a_mass_that_other_rows_rule_out_takes_nothing_from_the_density():
    source = f"{PRIORS}z ~ Bernoulli(0.4)\ny ~ {A} if z else ZeroInflated(Gamma(2, 1), p_zero=p)"
    y = np.array([0.0, -1, 2])
    found = log_density(source, {"y": y}, {"m": M, "p": P})
    assert found == pytest.approx(np.log(0.4) + NEAR.logpdf(y).sum())


def test_two_indicators_are_ruled_out_together():
    """The bound would be a point mass at 1, if there were not a 0 below it."""
    source = f"""m ~ Flat(); k ~ Bernoulli(0.5); z ~ Bernoulli(0.5)
y ~ {A} if k else Censored({B}, lower=2 * z - 1)"""
    y = np.array([0.0, 1])
    expected = np.log(0.5 * NEAR.pdf(y).prod() + 0.25 * FAR.pdf(y).prod())
    assert log_density(source, {"y": y}, {"m": M}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "condition", ["arange(5) > m", "sum([m, p]) < arange(5) + p", "max(arange(5) - m, 0)"]
)
def test_a_condition_on_a_continuous_parameter_is_held_to_the_masses(condition):
    source = f"{PRIORS}y ~ {B} if {condition} else {ZEROS}"
    early, late = (log_density(source, DATA, {"m": m, "p": P}) for m in (2.5, 3.5))
    assert early == -np.inf
    assert late == pytest.approx(2 * np.log(P * (1 - P)) + FAR.logpdf(Y[Y > 0]).sum())


def test_a_bound_chosen_by_a_continuous_parameter():
    source = f"{PRIORS}y ~ Censored({B}, upper=3 if m > 0 else 9)"
    assert log_density(source, DATA, {"m": -1}) == -np.inf
    assert log_density(source, DATA, {"m": 1}) == pytest.approx(
        FAR.logpdf(Y[:4]).sum() + FAR.logsf(3)
    )


def test_indicators_that_metropolis_moves():
    """A count has too many states to sum out. The zeros need it at 0, and the negatives above."""
    y = np.tile([0.0, -0.3, 0.2, 4.0], 20)
    source = """p ~ Beta(1, 1)
z[len(y)] ~ Poisson(1)
y ~ Normal(0, 0.3) if z else ZeroInflated(Gamma(4, 1), p_zero=p)"""
    fit = jbayes.fit(source, {"y": y}, seed=1, quiet=True, draws=300, chains=2).wait()
    assert fit.compiled.treatment["z"] == "Metropolis"
    assert not fit["z"].values[..., y == 0].any()
    p = np.linspace(0.001, 0.999, 500)[:, None]
    rest = (np.e - 1) * stats.norm.pdf(y, 0, 0.3) + (1 - p) * stats.gamma.pdf(y, 4)
    weights = np.where(y == 0, p, rest).prod(1)
    assert fit["p"].mean() == pytest.approx(np.average(p[:, 0], weights=weights), abs=0.02)
    assert "rule out values of `z`" in fit.loo().warnings[-1]


def test_dic_does_not_average_a_bound():
    source = f"m ~ Flat()\nz[len(y)] ~ Bernoulli(0.4)\ny ~ Censored({A}, lower=limits[z] - 1)"
    y = np.array([0.0, 1, 2])
    dic = criteria.dic(at(source, {"y": y}, count=100, m=M))
    assert_allclose(dic.pointwise, -2 * np.array([NEAR.logcdf(0), *NEAR.logpdf(y[1:])]))


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_most_probable_value_of_a_gap_is_a_point_mass_in_any_unit(unit):
    source = f"m ~ Normal(0, 1)\ny ~ ZeroInflated(LogNormal(m + log({unit}), 1), p_zero=0.4)"
    compiled = compile_model(build(source, {"y": [unit, np.nan]}), mode=True)
    draws = Draws(np.zeros((1, 1, 1)), np.zeros((1, 1, 0)), compiled.initial_centring)
    assert Posterior(compiled, draws, 0).values("y")[0, 0, 1] == 0


GAPPY = DATA | {"f": [0, 1, np.nan, 0, 0], "x": [0, np.nan, 1, 2, 0], "Y": [[0.2, 0.8], [0.4, 0.6]]}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (f"y ~ Censored({B}, lower=m)", "too many possible values"),
        (f"target += logpdf(Censored({B}, upper=m), y)", "too many possible values"),
        (f"k ~ Poisson(1); y ~ Censored({A}, lower=-k)", "too many possible values"),
        (f"f ~ Bernoulli(0.5); y ~ Censored({A}, right=f)", "censored is not known in row 2."),
        (f"y ~ Censored({B}, right=g > m)", "censored is not known"),
        ("g ~ Censored(Poisson(exp(m)), left=z)", "censored is not known"),
        (f"y ~ Censored({A}, right=1) if z else {A}", "censored is not known"),
        (f"y ~ Censored({A}, upper=3) if z else {ZEROS}", "point masses in rows 0, 3 and 4"),
        (f"g ~ Poisson(1) if z else {A}", "not of one kind"),
        (f"b ~ Flat() if z else {A}; y ~ Normal(b, 1)", "integrates to 1"),
        ("Y ~ Dirichlet([1, 1]) if z else MvNormal(m, cov=eye(2))", "different dimensions"),
        ("Y ~ Mixture([p, 1 - p], [Dirichlet([1, 1]), MvNormal(m, cov=eye(2))])", "dimensions"),
        (f"c[2] ~ Ordered(Censored({A}, lower=0)); y ~ Normal(c[0], 1)", "without point masses"),
        (f"c[5] ~ GaussianRandomWalk(sigma=1, init_dist={ZEROS})", "without point masses"),
        ("Y ~ Ordered(Normal([0, m], 1))", "constant that depends on `m`"),
        (f"b ~ {A} if z else {ZEROS}; y ~ Normal(b, 1)", "as a parameter"),
        (f"x ~ {A} if z else {ZEROS}; y ~ Normal(x, 1)", "as a gap"),
        ("x ~ Censored(Poisson(exp(m)), right=cut); y ~ Normal(x, 1)", "censored in row 1,"),
    ],
)
def test_what_has_no_answer_is_refused(lines, words):
    error = refusal(f"m ~ Normal(0, 1); p ~ Beta(1, 1); z ~ Bernoulli(0.5)\n{lines}", GAPPY)
    assert words in error.cause and error.remedy and error.span.line == 2


def test_an_unknown_flag_is_harmless_where_the_value_is_missing_too():
    data = {"f": GAPPY["f"], "y": np.where(np.isnan(GAPPY["f"]), np.nan, Y)}
    source = f"m ~ Flat(); f ~ Bernoulli(0.5); y ~ Censored({A}, right=f)"
    expected = 4 * np.log(0.5) + NEAR.logsf(1) + NEAR.logpdf([0, 0, 3]).sum()
    assert log_density(source, data, {"m": M}) == pytest.approx(expected)


def test_the_remedy_for_a_gap_of_mixed_kind_gives_the_right_model():
    source = f"""m ~ Flat()
x ~ ZeroInflated({A}, p_zero=0.3)
kept[len(x)] ~ Bernoulli(0.7)
amount[len(x)] ~ {A}
value = kept * amount
y ~ Normal(value if isnan(x) else x, 1)"""
    amounts, norm = np.array([0.1, 1.5, 0.2]), stats.norm
    found = log_density(source, {"x": [0, np.nan, 2], "y": [1, 2, 3]}, {"m": M, "amount": amounts})
    gap = np.log(0.3 * norm.pdf(2) + 0.7 * norm.pdf(2, 1.5))
    seen = np.log(0.3 * 0.7) + NEAR.logpdf(2) + 2 * norm.logpdf(1)
    assert found == pytest.approx(gap + seen + NEAR.logpdf(amounts).sum())


def test_a_measurement_does_not_drop_the_point_mass_of_what_it_measures():
    source = f"{PRIORS}x ~ {ZEROS}\nw ~ Normal(x, p)\ny ~ Normal(m * x, 1)"
    with pytest.raises(ModelError, match="point masses"):
        predict(at(source, {"x": Y, "w": Y, "y": Y}, m=M, p=P), {"w": [0.1, 2]})


@pytest.mark.parametrize("centre", ["m", "0"])
@pytest.mark.parametrize(
    ("term", "refused"),
    [
        ("a if z else b", True),
        ("z * a + (1 - z) * b", True),
        ("log(w * exp(a) + (1 - w) * exp(b))", True),
        ("a + 0.5 * b", False),
        ("a if y == 0 else b", False),
        ("w * a + b", False),
        ("a if z else logpdf(Censored(Normal(m, 2), lower=0), y)", False),
    ],
)
def test_separate_logpdfs_may_not_weigh_a_mass_against_a_density(term, refused, centre):
    source = f"""
    m ~ Normal(0, 1); z ~ Bernoulli(0.5); w ~ Beta(1, 1)
    a = logpdf(Censored(Normal({centre}, 1), lower=0), y)
    b = logpdf(Normal({centre}, 1), y)
    target += {term}
    """
    data = {"y": [0, 0.4, 0, 1.3]}
    if refused:
        assert "depend on its unit" in refusal(source, data).cause
    else:
        assert len(build(source, data).potentials) == 1
