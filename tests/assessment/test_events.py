"""Comparisons need the same events, and then no conclusion depends on the unit or the origin."""

import numpy as np
import numpyro.distributions as npd
import pytest
from densities import log_density
from numpy.testing import assert_allclose

import jbayes
from jbayes import ModelError
from jbayes.assessment import criteria
from jbayes.assessment.comparable import require_same
from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

Y = np.array([0.0, 1, 2, 0, 5, np.nan, 5])
DATA = {"y": Y, "zero": Y == 0, "top": Y == 5, "some": np.arange(7) == 2}
SCOPE = {
    "HurdleGamma": getattr(npd, "HurdleGamma", None),
    "cut": lambda m, flag: npd.RightCensoredDistribution(npd.Normal(m), flag),
}
N, E, K = "Normal(m, 1)", "Exponential(m)", "Poisson(m)"


def check(*lines, data=DATA, covariates=False):
    graphs = (build(f"m ~ Gamma(2, 1)\n{line}", data, SCOPE) for line in lines)
    require_same(dict(zip("abc", graphs, strict=False)), None, covariates)


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        (f"Censored({N}, lower=0)", N, "rows 0 and 3. .* P\\(y ≤ 0\\), and b scores a density"),
        (E, f"ZeroInflated({E}, p_zero=0.1)", "rows 0 and 3. .* P\\(y = 0\\)"),
        (f"Censored({E}, right=some)", E, "row 2. .* P\\(y ≥ 2\\)"),
        (f"Censored({E}, right=some)", f"Censored({E}, right=top)", "rows 2, 4 and 6"),
        (f"Censored({N}, lower=0)", f"Censored({N}, lower=0, upper=5)", "rows 4 and 6"),
        (f"Censored({N}, right=some)", f"Censored({N}, left=some)", "different events"),
        (f"Censored({N}, right=zero)", f"ZeroInflated({N}, p_zero=0.1)", "different events"),
        (f"Censored({K}, right=some)", K, "P\\(y ≥ 2\\), .* P\\(y = 2\\)"),
        (f"Mixture([0.5, 0.5], [{N}, Censored({N}, lower=0)])", N, "rows 0 and 3"),
        (f"{N} if z else Censored({N}, lower=0); z ~ Bernoulli(0.5)", N, "rows 0 and 3"),
        (f"Censored({N}, upper=5) if arange(7) > 5 else {N}", N, "in row 6"),
        (K, N, "distributions of counts in both"),
        ("cut(m, some)", E, "row 2"),
    ],
)
def test_fits_of_different_events_are_refused(one, other, words):
    with pytest.raises(ModelError, match=words):
        check(f"y ~ {one}", f"y ~ {other}")
    with pytest.raises(ModelError, match="score `y` differently"):
        check(f"y ~ {other}", f"y ~ {other}", f"y ~ {one}")


@pytest.mark.parametrize(
    "families",
    [
        (f"Censored({N}, lower=0)", "Censored(Laplace(m, 2), lower=0, upper=9)"),
        (
            f"Censored({N}, lower=0)",
            f"ZeroInflated({E}, p_zero=0.1)",
            f"ZeroInflated({N}, p_zero=0.1)",
        ),
        (f"Censored({N}, lower=0, upper=5)", f"Censored({N}, left=zero, right=top)"),
        (f"Censored({N}, lower=-1)", N, f"Truncated({N}, lower=0)"),
        (f"ZeroInflated({N}, p_zero=0)", N, f"Mixture([0.5, 0.5], [{N}, {E}])"),
        (f"Censored({N}, right=isnan(y))", N),
        (f"ZeroInflated({K}, p_zero=0.1)", K, f"Censored({K}, lower=0, upper=5)"),
        (f"Censored({K}, upper=5)", "Binomial(5, invlogit(m))", f"Censored({K}, right=top)"),
        (f"{N} if z else Censored({N}, lower=0); z ~ Bernoulli(0.5)", f"Censored({N}, lower=0)"),
        ("cut(m, some)", f"Censored({N}, right=some)"),
        pytest.param(
            ("HurdleGamma(0.1, m, 1)", f"ZeroInflated({E}, p_zero=0.1)"),
            marks=pytest.mark.skipif(not SCOPE["HurdleGamma"], reason="needs a later NumPyro"),
        ),
    ],
)
def test_fits_that_agree_row_by_row_compare(families):
    assert check(*(f"y ~ {family}" for family in families)) is None


def test_the_evidence_counts_the_point_masses_of_a_covariate():
    lines = [f"y ~ {d}\nw ~ Normal(m * y, 1)" for d in (N, f"Censored({N}, lower=0)")]
    data = {"y": Y[:5], "w": Y[:5]}
    check(*lines, data=data)
    with pytest.raises(ModelError, match="score `y` differently"):
        check(*lines, data=data, covariates=True)


def test_densities_of_different_dimensions_are_refused():
    shares = {"Y": [[0.2, 0.8], [0.4, 0.6]]}
    with pytest.raises(ModelError, match="different dimensions"):
        check("Y ~ Dirichlet(m)", "Y ~ MvNormal(m, cov=eye(2))", data=shares)


# The data are `origin + unit * y`. Each pair of families scores the same events.
RNG = np.random.default_rng(4)
STANDARD = np.clip(RNG.normal(0.5, 1, 30), 0, 2)
NARROW, WIDE = "Normal(origin + unit * m, unit)", "Laplace(origin + unit * m, 2 * unit)"
PAIRS = {
    "censored": (
        f"Censored({NARROW}, lower=origin, upper=origin + 2 * unit)",
        f"Censored({WIDE}, left=low, right=high)",
    ),
    "zero-inflated": (f"ZeroInflated({NARROW}, p_zero=0.3)", f"Censored({WIDE}, lower=origin)"),
    "truncated": (f"Truncated({NARROW}, lower=origin)", WIDE),
    "mixture": (
        f"Mixture([0.5, 0.5], [{WIDE}, Censored({NARROW}, lower=origin)])",
        f"Censored({WIDE}, lower=origin)",
    ),
}


def in_units(unit, origin):
    data = {"y": origin + unit * STANDARD, "low": STANDARD == 0, "high": STANDARD == 2}
    return data, {"unit": unit, "origin": origin}


def units(kind):
    """Extra zeros have no other origin."""
    origin = 0 if kind == "zero-inflated" else 1
    return [(1.0, 0.0), (1e-3, -7.0 * origin), (250.0, 1e3 * origin)]


def posterior(lines, unit, origin):
    compiled = compile_model(build(f"m ~ Normal(0, 1)\n{lines}", *in_units(unit, origin)))
    m = np.random.default_rng(0).normal(0.5, 0.2, (1, 200, 1))
    return Posterior(compiled, Draws(m, np.zeros((1, 200, 0)), compiled.initial_centring), 0)


@pytest.mark.parametrize("kind", PAIRS)
def test_differences_between_fits_do_not_depend_on_the_unit_or_the_origin(kind):
    def differences(unit, origin):
        fits = {d: posterior(f"y ~ {d}", unit, origin) for d in PAIRS[kind]}
        require_same({d: fit.graph for d, fit in fits.items()}, None, covariates=True)
        data, scope = in_units(unit, origin)
        figures = [
            [
                *(score(fit).pointwise for score in (criteria.loo, criteria.waic, criteria.dic)),
                # The evidence is the integral of this over `m`.
                [log_density(fit.graph.source, data, {"m": m}, scope) for m in (0.1, 0.9)],
            ]
            for fit in fits.values()
        ]
        return np.subtract(*map(np.concatenate, figures))

    first, *others = (differences(*each) for each in units(kind))
    assert_allclose(others, [first] * 2, atol=1e-7)


@pytest.mark.parametrize("axes", ["", "[len(y)]"])
@pytest.mark.parametrize("kind", PAIRS)
def test_an_indicator_does_not_depend_on_the_unit_or_the_origin(kind, axes):
    lines = f"z{axes} ~ Bernoulli(0.5)\ny ~ {PAIRS[kind][0]} if z else {WIDE}"
    first, *others = (posterior(lines, *each).values("z") for each in units(kind))
    assert first.any() and all(np.array_equal(first, other) for other in others)


def test_weights_and_bayes_factors_of_whole_fits_do_not_depend_on_the_unit_or_the_origin():
    def fit(family, unit, origin):
        data, scope = in_units(unit, origin)
        source = f"m ~ Normal(0, 1)\ny ~ {family}"
        return jbayes.fit(source, data, scope=scope, seed=1, quiet=True, chains=2).wait()

    pairs = [[fit(d, *each) for d in PAIRS["censored"]] for each in units("censored")[1:]]
    tables = [jbayes.compare(a=a, b=b)[["difference", "weight"]] for a, b in pairs]
    assert_allclose(*tables, atol=0.1)
    assert_allclose(*(jbayes.bayes_factor(*pair).log_value for pair in pairs), atol=0.02)
    plain = fit(WIDE, *units("censored")[2])
    for call in (jbayes.compare, jbayes.average, jbayes.bayes_factor):
        with pytest.raises(ModelError, match="score `y` differently"):
            call(pairs[1][0], plain)
