"""Weights and intervals, against rows written out in full and against SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from densities import located, log_density, traced, with_effects
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from numpyro.infer.util import log_density as numpyro_density
from scipy import special, stats

import jbayes
from jbayes import ModelError
from jbayes.compiler import REWRITES, compile_model
from jbayes.compiler.numpyro_model import numpyro_model
from jbayes.language import build
from jbayes.prediction import predictive
from jbayes.widgets.exploring.replication import replicate

NAN, INF = np.nan, np.inf
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"g": np.arange(90) % 6, "x": RNG.normal(size=90), "w": RNG.integers(0, 4, 90)})
ROWS = ROWS.assign(y=RNG.normal(ROWS.x), k=RNG.poisson(2, 90), flag=RNG.random(90) < 0.3)
ROWS = ROWS.assign(gappy=ROWS.y.mask(ROWS.index % 7 == 0), low=ROWS.y - 1)
VALUES = {"m": 0.3, "s": 1.2, "a": RNG.normal(size=6)}
PRIORS = "m ~ Normal(0, 1); s ~ HalfNormal(1); a[g] ~ Normal(0, s)\n"


def fit(source, data, **options):
    return jbayes.fit(source, data, seed=1, quiet=True, **options).wait()


@pytest.mark.parametrize(
    ("outcome", "distribution", "rewrite"),
    [
        ("y", "Normal(a[g] + m * x, s)", "QR"),
        ("gappy", "StudentT(4, a[g] + m * x, s)", ""),
        ("flag", "Bernoulli(invcloglog(a[g] + m))", "merged"),
        ("k", "Censored(Poisson(exp(a[g] + m * x)), right=flag)", ""),
        ("y", "Mixture([0.3, 0.7], [Normal(m, s), Cauchy(a[g], 1)])", ""),
        ("gappy", "Censored(Normal(a[g] + m, s), interval=(low, inf))", ""),
        ("Y", "MvNormal([m, 0], cov=[[1 + s, 0.5], [0.5, 1]] + a[0]^2)", ""),
    ],
)
def test_weights_count_as_repeated_rows(outcome, distribution, rewrite):
    head = f"{PRIORS}Y = stack([x, {'gappy' if outcome == 'Y' else 'y'}], axis=1)\n{outcome} ~ "
    weighted, repeated = f"{head}Weighted({distribution}, w)", ROWS.loc[ROWS.index.repeat(ROWS.w)]
    expected = log_density(head + distribution, repeated, VALUES, without=REWRITES)
    assert log_density(weighted, ROWS, VALUES) == pytest.approx(expected)
    assert rewrite in " ".join(with_effects(build(weighted, ROWS)).notes)


def test_a_gap_is_one_draw_whatever_its_weight():
    source = "m ~ Flat(); x ~ Weighted(Normal(m, 1), w); y ~ Normal(x, 1)"
    data = {"x": [1, NAN, NAN], "w": [3, 5, NAN], "y": [0, 1, 2]}
    x = np.array([1, 0.5, -1])
    expected = stats.norm(0.3).logpdf(x) @ [3, 1, 1] + stats.norm(x).logpdf(data["y"]).sum()
    assert log_density(source, data, {"m": 0.3, "x": x}) == pytest.approx(expected)


def test_crossed_effects_are_drawn_by_gibbs_steps_under_weights():
    rng = np.random.default_rng(1)
    data = {"g": rng.integers(0, 400, 6000), "h": rng.integers(0, 400, 6000)}
    data |= {
        "f": rng.integers(0, 3, 6000),
        "y": rng.normal(size=6000),
        "w": rng.gamma(2, size=6000),
    }
    source = """s[3] ~ HalfNormal(1); b[f] ~ Baseline(Normal(0, 1))
u[g] ~ Normal(0, s[0]); v[h] ~ Normal(0, s[1]); y ~ Weighted(Normal(b[f] + u[g] + v[h], s[2]), w)"""
    compiled = compile_model(build(source, data), ["integration"])
    assert {random.name for random in compiled.plan.by_gibbs} == {"u", "v", "b_free"}
    assert "`y`: kept as a sum of squares." in compiled.notes
    values = {"s": [1, 2, 0.7], "b_free": [1, 2], "u": rng.normal(size=400), "v": np.ones(400)}
    found = [log_density(source, data, values, without=off) for off in (["integration"], REWRITES)]
    assert found[0] == pytest.approx(found[1])


@pytest.fixture(scope="module")
def counts():
    """A table of frequencies, and the same with a row for each observation."""
    table = pd.DataFrame({"k": [0, 1, 2, 5, 40], "n": [100, 200, 80, 2, 0]})
    return (
        fit("r ~ Gamma(1, 1); k ~ Weighted(Poisson(r), n)", table),
        fit("r ~ Gamma(1, 1); k ~ Poisson(r)", table.loc[table.index.repeat(table.n)]),
    )


@pytest.mark.parametrize("criterion", ["loo", "waic", "dic"])
def test_criteria_leave_out_one_observation_and_not_a_whole_row(counts, criterion):
    weighted, repeated = (getattr(each, criterion)() for each in counts)
    assert weighted.pointwise.sum() == pytest.approx(repeated.pointwise.sum(), abs=0.4)
    assert weighted.se == pytest.approx(repeated.se, rel=0.02)
    assert len(weighted.pointwise) == 4 and not weighted.warnings


@pytest.mark.parametrize(
    "source", ["z[g] ~ Bernoulli(0.5)\nmu = z[g]", "c ~ DiscreteUniform(0, 5)\nmu = 1.0 * (g > c)"]
)
def test_criteria_leave_out_one_copy_where_a_class_is_summed_out(source):
    rows, d = ROWS[:24], "Normal(mu, 0.7)"
    weighted = fit(f"{source}; y ~ Weighted({d}, w)", rows).loo()
    repeated = fit(f"{source}; y ~ {d}", rows.loc[rows.index.repeat(rows.w)]).loo()
    assert (weighted.elpd, weighted.se) == pytest.approx((repeated.elpd, repeated.se))


def test_evidence_and_predictions_under_weights(counts):
    weighted, _ = counts
    exact = special.gammaln(371) - 371 * np.log(383) - 80 * np.log(2) - 2 * np.log(120)
    assert weighted.evidence().log_z == pytest.approx(exact, abs=0.02)
    for new in (None, pd.DataFrame(index=range(5))):
        draws = weighted.predict(new)["k"].values
        assert (draws.mean(), draws.var()) == pytest.approx((371 / 383,) * 2, rel=0.05)


def test_fits_with_other_weights_are_not_compared(counts):
    other = counts[0].refit(data={"k": [0, 1, 2, 5, 40], "n": [1, 2, 8, 2, 0]}).wait()
    with pytest.raises(ModelError, match="different weights"):
        jbayes.compare(a=counts[0], b=other)


TIMES = pd.DataFrame(
    {
        "t": [NAN, NAN, NAN, 3.0, NAN, NAN, NAN],
        "low": [0, 1, 2, 9, 1, NAN, NAN],
        "high": [1, 3, INF, 0, 1, 2, NAN],
    }
)


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ("Censored(Gamma(2, s), interval=(low, high))", stats.gamma(2, scale=1 / 1.2)),
        ("Censored(Poisson(s), interval=[low, high])", stats.poisson(1.2)),
        ("Censored(Shifted(Exponential(s), -1), interval=(low, high))", stats.expon(-1, 1 / 1.2)),
        (
            "Truncated(Censored(Normal(0, s), interval=(low, high)), lower=0.5)",
            stats.truncnorm(0.5 / 1.2, INF, scale=1.2),
        ),
        (
            "Censored(Normal(0, s), interval=(low, high)) if 1 else"
            " Censored(Cauchy(0, s), interval=(low, high))",
            stats.norm(0, 1.2),
        ),
    ],
)
def test_intervals_against_scipy(written, law):
    """Bounds are ignored where there is a value, equal ones are one, and a missing one is open."""
    counts = hasattr(law, "pmf")
    low, high = np.array([[0, 1, 2, -INF], [1, 3, INF, 2]])
    exact = (law.logpmf if counts else law.logpdf)([3, 1]).sum()
    expected = np.log(law.cdf(high) - law.cdf(low - counts)).sum() + exact
    source = f"s ~ HalfFlat(); t ~ {written}"
    assert log_density(source, TIMES, {"s": 1.2}) == pytest.approx(expected)


def test_intervals_far_in_the_tails_and_their_gradient():
    data = {"low": [40, -INF, -300.5], "high": [41, -100, -300]}
    compiled = with_effects(
        build("m ~ Flat(); t ~ Censored(Normal(m, 1), interval=(low, high))", data)
    )
    x, z, centring = located(compiled, {"m": 0.0})
    value, slope = traced(compiled, x[0], z[0], centring)
    law = stats.truncnorm(data["low"], data["high"])
    inside = np.array([40.5, -101, -300.2])
    assert value == pytest.approx(np.sum(stats.norm.logpdf(inside) - law.logpdf(inside)))
    assert slope == pytest.approx(law.mean().sum())


def test_intervals_of_labels_and_of_a_mixture():
    grade = pd.Categorical(["b", None, None], list("abc"), ordered=True)
    data = {"y": grade, "low": [None, "b", None], "high": [None, "c", "a"]}
    source = "p[3] ~ Dirichlet(1); y ~ Censored(Categorical(p), interval=(low, high))"
    assert log_density(source, data, {"p": [0.2, 0.3, 0.5]}) == pytest.approx(
        np.log(2 * 0.3 * 0.8 * 0.2)
    )
    parts = "Censored(Normal([m, 2], 1), interval=(low, high))"
    inside = log_density(f"m ~ Flat(); t ~ Mixture([0.3, 0.7], {parts})", TIMES, {"m": 0})
    summed = "m ~ Flat(); z[len(t)] ~ Bernoulli(0.7)\nt ~ " + parts.replace("2]", "2][z]")
    assert inside == pytest.approx(log_density(summed, TIMES, {"m": 0}))


EXPONENTIAL = "r ~ Exponential(1); t ~ Censored(Exponential(r), interval=(low, high))"
GRID = np.linspace(1e-4, 8, 4000)
LIKELIHOODS = np.array(
    [np.exp(-GRID * a) - np.exp(-GRID * b) for a, b in [(0, 1), (1, 3), (2, INF), (0.5, 0.7)] * 5]
)


@pytest.fixture(scope="module")
def visits():
    """No time is known exactly, so the data has no column for it."""
    return fit(EXPONENTIAL, pd.DataFrame({"low": [0, 1, 2, 0.5] * 5, "high": [1, 3, INF, 0.7] * 5}))


def test_censored_rows_are_scored_and_imputed(visits):
    joint = np.exp(-GRID) * LIKELIHOODS.prod(0) * np.diff(GRID)[0]
    assert visits.evidence().log_z == pytest.approx(np.log(joint.sum()), abs=0.02)
    left_out = np.log(joint.sum() / (joint / LIKELIHOODS).sum(1))
    assert_allclose(visits.loo().pointwise, left_out, atol=0.03)
    assert visits.kfold(2).elpd == pytest.approx(left_out.sum(), abs=1.5)
    t, scale = visits["t"].values, joint @ (1 / GRID) / joint.sum()
    assert t[..., 3].min() >= 0.5 and t[..., 3].max() <= 0.7
    assert t[..., 2].mean() == pytest.approx(2 + scale, abs=0.1)
    assert visits.to_idata(log_likelihood=True).log_likelihood["t"].shape[2] == 20


def test_predictions_ignore_the_intervals(visits):
    scale = float((1 / visits["r"]).mean())
    for new in (None, pd.DataFrame(index=range(4)), {"low": [5] * 4, "high": [6] * 4}):
        assert visits.predict(new)["t"][..., 3].mean() == pytest.approx(scale, rel=0.1)
    assert (visits.prior()["t"][..., 3] > 0.7).mean() == pytest.approx(1 / 1.7, abs=0.05)


def test_checks_count_copies_and_complete_intervals(counts, visits):
    copies = replicate(predictive(counts[0].posterior), "k", None, "").observed
    assert np.bincount(copies.astype(int)).tolist() == [100, 200, 80, 0, 0, 2]
    times = replicate(predictive(visits.posterior), "t", None, "").observed.reshape(5, 4)
    assert np.all((times > [0, 1, 2, 0.5]) & (times < [1, 3, INF, 0.7]))


def test_checks_of_held_out_rows_use_their_weights_and_intervals(counts, visits):
    def checked(result, name, **new):
        return replicate(predictive(result.posterior, pd.DataFrame(new)), name, None, "").observed

    assert checked(counts[0], "k", k=[3, 1, 9], n=[2, 1, 0]).tolist() == [3, 3, 1]
    assert checked(counts[0], "k", k=[3, 1, 9]).tolist() == [3, 1, 9]
    with pytest.raises(ModelError, match="weight of `k` is missing, negative"):
        checked(counts[0], "k", k=[3, 1], n=[2, -1])
    times = checked(visits, "t", low=[0.2, 3, 1], high=[0.4, INF, 1])
    assert 0.2 < times[0] < 0.4 and times[1] > 3 and times[2] == 1


def test_a_saved_fit_keeps_its_intervals(visits, tmp_path):
    visits.save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc")
    assert loaded["t"].equals(visits["t"]) and loaded.loo().elpd == visits.loo().elpd


def test_a_censored_predictor_is_sampled_within_its_bounds():
    source = (
        "m ~ Flat(); x ~ Weighted(Censored(Normal(m, 1), interval=(0, 2)), 2); y ~ Normal(x, 1)"
    )
    data, x = {"x": [3, NAN], "y": [0, 1]}, np.array([3, 0.5])
    law = stats.norm(0.3)
    expected = law.logpdf(x) @ [2, 1] + np.log(law.cdf(2) - law.cdf(0))
    expected += stats.norm(x).logpdf(data["y"]).sum()
    assert log_density(source, data, {"m": 0.3, "x": x}) == pytest.approx(expected)
    compiled = with_effects(build(source, data))
    state = compiled.fast.state(
        np.full((2, 2), [[-9], [9]]), np.zeros((2, 0)), compiled.initial_centring
    )
    assert_allclose(state(compiled.graph.variables["x"].node)[:, 1], [0, 2], atol=1e-3)


def test_a_censored_count_starts_within_its_bounds():
    source = "m ~ Gamma(2, 1); n ~ Censored(Poisson(m), interval=(300, 305)); y ~ Normal(n, 50)"
    data = {"n": [3, NAN], "y": [0, 290]}
    compiled = compile_model(build(source, data))
    z = compiled.start(np.random.default_rng(0), 4)[1]
    assert np.all((z >= 300) & (z <= 305))


def test_a_series_reads_its_censored_past():
    source = "m ~ Flat(); y ~ Censored(Normal(m * lag(y, init=0), 1), interval=(1, 2))"
    law = stats.norm(0.5 * 1.5)
    expected = stats.norm([0, 1.5]).logpdf([3, 1.5]).sum() + np.log(law.cdf(2) - law.cdf(1))
    found = log_density(source, {"y": [3, NAN, NAN]}, {"m": 0.5, "y": [3, 1.5, 1.5]})
    assert found == pytest.approx(expected)


def test_the_numpyro_model():
    source = f"{EXPONENTIAL}; k ~ Weighted(Poisson(r), n)"
    data = TIMES.assign(k=range(7), n=np.arange(1, 8) / 2)
    model = numpyro_model(build(source, data))
    with jax.enable_x64():
        found = jax.jit(lambda r: numpyro_density(model, (), {}, {"r": r})[0])(0.8)
        drawn = Predictive(model, {"r": np.full(50, 0.8)}, return_sites=["t"])(jax.random.key(0))
    assert found == pytest.approx(log_density(source, data, {"r": 0.8}))
    t = np.asarray(drawn["t"])[:, 1]
    assert 1 <= t.min() < t.max() <= 3


def test_intervals_that_no_row_uses_are_remarked_on():
    (remark,) = build(EXPONENTIAL, {"t": [0.5, 2], "low": [0, 1], "high": [1, 3]}).remarks
    assert "has no effect" in remark
