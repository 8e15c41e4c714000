"""LOO, WAIC, DIC and k-fold against closed forms, and comparisons made from them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jbayes
from jbayes import ModelError
from jbayes.assessment import criteria
from jbayes.assessment.comparison import BayesFactor
from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
DATA = pd.DataFrame({"x": X, "y": 1 + 0.6 * X + RNG.normal(size=40)}, [f"r{i}" for i in range(40)])
LINE = "a ~ Normal(0, 3)\nb ~ Normal(0, slope)\ny ~ Normal(a + b * x, 1)"


def fit(source, data=DATA, slope=3.0, **options):
    options = {"seed": 1, "quiet": True, "scope": {"slope": slope}} | options
    return jbayes.fit(source, data, **options).wait()


def at(source, data, **values):
    """A posterior with these draws, which takes no sampling."""
    compiled = compile_model(build(source, data))
    count = len(next(iter(values.values())))
    x, z = compiled.locate(values, np.zeros((count, compiled.size)), np.zeros((count, 0)))
    return Posterior(compiled, Draws(x[None], z[None], compiled.initial_centring), 0)


def covariance(data, slope=3.0):
    return 9 + slope**2 * np.outer(data.x, data.x) + np.eye(len(data))


def given(y, cov, row, others):
    """The log density of one entry of a Gaussian vector given some others."""
    weights = np.linalg.solve(cov[np.ix_(others, others)], cov[others, row])
    sd = np.sqrt(cov[row, row] - weights @ cov[others, row])
    return stats.norm.logpdf(y[row], weights @ y[others], sd)


def exact_loo(y, cov):
    rows = np.flatnonzero(~np.isnan(y))
    return np.array([given(y, cov, row, rows[rows != row]) for row in rows])


@pytest.fixture(scope="module")
def sloped():
    return fit(LINE)


@pytest.fixture(scope="module")
def level():
    return fit(LINE, slope=0.01)


def test_loo_is_leaving_each_row_out(sloped):
    result, exact = sloped.loo(), exact_loo(DATA.y.values, covariance(DATA))
    np.testing.assert_allclose(result.pointwise, exact, atol=0.05)
    assert result.elpd == pytest.approx(exact.sum(), abs=0.15)
    assert result.se == pytest.approx(np.sqrt(40 * exact.var()), rel=0.03)
    assert list(result.pointwise.index) == list(DATA.index) and result.warnings == ()
    assert repr(result).startswith(f"LOO: elpd {result.elpd:.1f} ± ")


def test_waic_and_dic_by_their_definitions(sloped):
    mean = sloped["a + b * x"].values.reshape(-1, 40)
    each = stats.norm.logpdf(DATA.y.values, mean)
    waic = logsumexp(each, axis=0) - np.log(len(each)) - each.var(axis=0, ddof=1)
    assert sloped.waic().elpd == pytest.approx(waic.sum())
    typical, plugged = -2 * each.sum(1).mean(), -2 * stats.norm.logpdf(DATA.y, mean.mean(0)).sum()
    assert [sloped.dic().dic, sloped.dic().p_d] == pytest.approx(
        [2 * typical - plugged, typical - plugged]
    )
    assert sloped.dic().p_d == pytest.approx(2, abs=0.2)


def test_arviz_agrees_and_skips_gaps():
    import arviz as az

    data = DATA.assign(y=DATA.y.mask(DATA.index.isin(["r3", "r9"])))
    result = fit(LINE, data, method="fullrank")
    own, idata = result.loo(), result.to_idata(log_likelihood=True)
    np.testing.assert_allclose(own.pointwise, exact_loo(data.y.values, covariance(data)), atol=0.05)
    assert "r3" not in own.pointwise.index
    theirs = az.loo(idata, reff=1.0)
    assert own.elpd == pytest.approx(getattr(theirs, "elpd", None) or theirs.elpd_loo, abs=0.01)


def test_an_outlier_is_named_and_kfold_scores_it():
    data = DATA[:8].assign(x=[*X[:7], 30.0])
    result = fit(LINE, data, method="fullrank")
    assert "y[r7]" in result.loo().warnings[0] and result.loo().pareto_k.idxmax() == "r7"
    assert "y[r7]" in result.waic().warnings[0]
    folds = result.kfold(20)
    np.testing.assert_allclose(
        folds.pointwise, exact_loo(data.y.values, covariance(data)), atol=0.2
    )
    assert repr(folds).startswith("8-fold")


def test_kfold_conditions_on_the_other_folds(sloped):
    fold, y, cov = np.random.default_rng(0).permutation(40) % 2, DATA.y.values, covariance(DATA)
    exact = [given(y, cov, row, np.flatnonzero(fold != fold[row])) for row in range(40)]
    result = sloped.kfold(2)
    np.testing.assert_allclose(result.pointwise, exact, atol=0.08)
    assert result.warnings == ()


@pytest.mark.parametrize("walk", [False, True])
def test_the_rows_of_one_multivariate_draw_are_scored_given_each_other(walk):
    y = DATA.y.values[:9].copy()
    y[4] = np.nan
    line, cov = "MvNormal(0, cov=s^2 * (eye(9) + 1))", np.eye(9) + 1
    if walk:
        line = "GaussianRandomWalk(sigma=s, init_dist=Normal(0, s))"
        cov = np.minimum.outer(np.arange(9), np.arange(9)) + 1.0
    posterior = at(f"s ~ HalfNormal(1)\ny ~ {line}", pd.DataFrame({"y": y}), s=np.ones(30))
    np.testing.assert_allclose(criteria.loo(posterior).pointwise, exact_loo(y, cov))
    assert criteria.dic(posterior).p_d == pytest.approx(0, abs=1e-9)


MIXED = {"y": RNG.normal(np.repeat([-2, 2], 15))}
MEANS = RNG.normal([-2, 2], 0.25, size=(400, 2))
COMPONENTS = "m[2] ~ Normal(0, 5)\n"
MIXTURE = COMPONENTS + "y ~ Mixture([0.5, 0.5], Normal(m, 1))"
LATENT = COMPONENTS + "z[len(y)] ~ Categorical([0.5, 0.5])\n"


@pytest.mark.parametrize("criterion", [criteria.loo, criteria.waic])
@pytest.mark.parametrize("rest", ["y ~ Normal(m[z], 1)", "mu = m[z]\ny ~ Normal(mu, 1)"])
def test_the_spelling_of_a_mixture_does_not_matter(criterion, rest):
    one, other = (criterion(at(source, MIXED, m=MEANS)) for source in (MIXTURE, LATENT + rest))
    np.testing.assert_allclose(one.pointwise, other.pointwise, rtol=1e-9)


def test_dic_survives_label_switching():
    switched = np.vstack([MEANS[:200], MEANS[200:, ::-1]])
    steady = criteria.dic(at(MIXTURE, MIXED, m=MEANS))
    assert criteria.dic(at(MIXTURE, MIXED, m=switched)).dic == pytest.approx(steady.dic, abs=1)
    posterior = at(LATENT + "y ~ Normal(m[z], 1)", MIXED, m=switched)
    mean = posterior.values("m[z]")[0]
    p_d = 2 * (stats.norm.logpdf(MIXED["y"], mean.mean(0)) - stats.norm.logpdf(MIXED["y"], mean))
    assert criteria.dic(posterior).p_d == pytest.approx(p_d.mean(0).sum())


@pytest.mark.parametrize("argument", ["invlogit(e)", "logit_p=e", "0.5 + tanh(e / 2) / 2"])
def test_dic_averages_the_probability_however_it_is_written(argument):
    e, y = RNG.normal(1, 1, 200), np.array([1, 1, 0])
    p = 1 / (1 + np.exp(-e))
    p_d = 2 * (
        stats.bernoulli.logpmf(y, p.mean()).sum() - stats.bernoulli.logpmf(y[:, None], p).sum(0)
    )
    posterior = at(f"e ~ Normal(0, 1)\ny ~ Bernoulli({argument})", {"y": y}, e=e)
    assert criteria.dic(posterior).p_d == pytest.approx(p_d.mean())


def test_outcomes_are_scored_unless_var_says_otherwise():
    source = "m ~ Normal(0, 1)\nx ~ Normal(m, 1)\ny ~ Normal(m + x, 2)"
    posterior = at(source, DATA, m=np.zeros(30))
    x, y = stats.norm.logpdf(X).sum(), stats.norm.logpdf(DATA.y, X, 2).sum()
    found = [criteria.loo(posterior, var).elpd for var in (None, "x", ["y", "x"])]
    assert found == pytest.approx([y, x, x + y])
    with pytest.raises(ModelError, match="`m` is not observed"):
        criteria.loo(posterior, "m")
    with pytest.raises(ModelError, match="only 1"):
        criteria.dic(at(source, DATA, m=np.zeros(1)))


@pytest.mark.parametrize("criterion", [criteria.waic, criteria.dic])
def test_memory_does_not_grow_as_draws_times_rows(criterion):
    data = dict(zip("xy", RNG.normal(size=(2, 50_000)), strict=True))
    posterior = at("b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)", data, b=RNG.normal(0, 0.005, 1000))
    tracemalloc.start()
    criterion(posterior)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 50_000 * 1000 / 2


@pytest.mark.parametrize("by", ["loo", "waic", "dic"])
def test_the_table(sloped, level, by):
    table = jbayes.compare(level=level, sloped=sloped, by=by)
    gap = (getattr(level, by)().pointwise - getattr(sloped, by)().pointwise).to_numpy()
    assert list(table.index) == ["sloped", "level"] and table.attrs["by"] == by
    assert list(table["difference"]) == pytest.approx([0, gap.sum()])
    assert list(table["difference_se"]) == pytest.approx([0, np.sqrt(40 * gap.var())])
    grid = np.linspace(0, 1, 2001)[:, None]
    scores = np.log(grid + (1 - grid) * np.exp(gap / (-2 if by == "dic" else 1))).sum(axis=1)
    best = grid[scores.argmax(), 0]
    assert list(table["weight"]) == pytest.approx([best, 1 - best], abs=1e-3)


def test_weights_by_evidence_and_averaged_predictions(sloped, level):
    log_z = [stats.multivariate_normal.logpdf(DATA.y, cov=covariance(DATA, s)) for s in (3, 0.01)]
    odds = {"level": 3 * np.exp(log_z[0] - log_z[1]), "sloped": 1}
    options = {"sloped": sloped, "level": level, "by": "evidence", "prior": odds}
    table = jbayes.compare(**options)
    assert list(table.loc[["sloped", "level"], "log_z"]) == pytest.approx(log_z, abs=0.01)
    assert dict(table["weight"]) == pytest.approx({"sloped": 0.25, "level": 0.75}, abs=0.005)
    new = pd.DataFrame({"x": [10.0]}, ["far"])
    mixed = jbayes.average(new=new, **options)
    means = [each.predict(new)["y"].mean().item() for each in (sloped, level)]
    assert mixed["y"].shape == (1, 4000, 1) and mixed["y"][mixed["y"].dims[2]].item() == "far"
    assert (mixed["fit"] == "level").mean() == pytest.approx(0.75, abs=0.005)
    assert mixed["y"].mean() == pytest.approx(0.25 * means[0] + 0.75 * means[1], abs=0.1)


def test_a_fit_against_itself(sloped):
    assert list(jbayes.compare(sloped, sloped)["weight"]) == pytest.approx([0.5, 0.5])
    assert jbayes.bayes_factor(sloped, sloped).reading == "no evidence either way"


@pytest.mark.parametrize(
    ("log_value", "words"),
    [(0.5, "weak evidence for a"), (-1.5, "moderate evidence for b"), (1e4, "1e+4343")],
)
def test_the_verbal_reading(log_value, words):
    assert words in repr(BayesFactor(log_value, 0.01, ("a", "b")))


POSITIVE = DATA.assign(y=np.exp(DATA.y))


@pytest.mark.parametrize("by", ["loo", "evidence"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (POSITIVE, "`y` in a is the log of `y` in b"),
        (DATA.assign(y=2 * DATA.y + 1), "rescaled"),
        (DATA[::-1], "different order"),
        (DATA[::-1].reset_index(drop=True), "different order"),
        (DATA[:30], "has 40 values, and `y` in b has 30"),
        (DATA.assign(y=DATA.y.where(DATA.index != "r5", 0)), r"1 of 40 values, first at \[r5\]"),
        (DATA.assign(y=DATA.y.where(DATA.index != "r5")), "gaps in different places"),
    ],
)
def test_different_observations_are_refused(sloped, data, words, by):
    other = jbayes.fit(LINE, data, scope={"slope": 3.0}, method="map", quiet=True)
    other.stop()
    with pytest.raises(ModelError, match=words):
        jbayes.compare(a=sloped, b=other, by=by)


@pytest.mark.parametrize(
    ("outcome", "remedy"), [("y", 'as in `var="y"`'), ("u", "no outcome in common")]
)
def test_a_fit_with_more_outcomes_is_compared_on_one_that_both_have(sloped, outcome, remedy):
    source = f"a ~ Normal(0, 1); {outcome} ~ Normal(a, 1); x ~ Normal(a, 1)"
    other = jbayes.fit(source, DATA.assign(u=DATA.y), method="map", quiet=True)
    other.stop()
    with pytest.raises(ModelError, match=remedy):
        jbayes.compare(a=sloped, b=other)


def test_the_evidence_of_a_modelled_covariate_is_not_comparable(sloped):
    other = fit(LINE + "\nx ~ Normal(a, 5)", method="laplace")
    with pytest.raises(ModelError, match="covariates"):
        jbayes.bayes_factor(sloped, other)
    assert "approximation" in jbayes.compare(a=sloped, b=other).loc["b", "warning"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "waci"}, "Did you mean `waic`"),
        ({"prior": [1, 2]}, "only"),
        ({"by": "evidence", "prior": {"a": 1}}, "each of a and b"),
        ({"by": "evidence", "prior": [1, -1]}, "odds of 0 or more"),
        ({"c": 3}, "c is not a fit"),
    ],
)
def test_mistakes_in_a_comparison(sloped, level, options, words):
    with pytest.raises(ModelError, match=words):
        jbayes.compare(a=sloped, b=level, **options)


def test_kfold_on_a_cluster_gives_what_it_gives_here(sloped):
    distributed = pytest.importorskip("distributed")
    layout = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(protocol="tcp", **layout) as cluster,
        cluster.get_client() as client,
    ):
        remote = fit(LINE, executor=client).kfold(2)
    np.testing.assert_allclose(remote.pointwise, sloped.kfold(2).pointwise, atol=0.08)


def test_kfold_scores_whole_groups_as_new_ones():
    y = np.random.default_rng(2).normal(size=(4, 3)) + np.arange(4)[:, None] / 2
    data = pd.DataFrame({"g": np.repeat(list("abcd"), 3), "y": y.ravel()}).sample(
        frac=1, random_state=0
    )
    result = fit("m ~ Normal(0, 1)\na[g] ~ Normal(m, 0.5)\ny ~ Normal(a[g], 1)", data)
    g, y = data.g.values, data.y.values
    cov = 1 + 0.25 * np.equal.outer(*[np.asarray(g, object)] * 2) + np.eye(12)
    exact = [given(y, cov, row, np.flatnonzero(g != g[row])) for row in range(12)]
    found = result.kfold(by="g")
    np.testing.assert_allclose(found.pointwise, exact, atol=0.08)
    assert repr(found).startswith("4-fold")
    assert found.se == pytest.approx(2 * found.pointwise.groupby(data.g).sum().std(ddof=0))
    table = jbayes.compare(a=result, b=result, by="kfold", groups="g")
    assert list(table.elpd) == [found.elpd] * 2


def test_kfold_takes_the_folds_that_it_is_given(sloped):
    fold, y, cov = np.where(X > 0, "high", "low"), DATA.y.values, covariance(DATA)
    exact = [given(y, cov, row, np.flatnonzero(fold != fold[row])) for row in range(40)]
    np.testing.assert_allclose(sloped.kfold(folds=fold).pointwise, exact, atol=0.15)
    assert sloped.kfold(folds="x > 0").elpd == sloped.kfold(folds=fold).elpd


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "site"}, "Pass any other as it is"),
        ({"by": "x", "folds": "x"}, "one of them"),
        ({"folds": [0, 1]}, "each of the 40 rows"),
        ({"folds": np.ones(40)}, "none would be left"),
        ({"by": DATA.x.mask(X > 1)}, "is missing in rows"),
        ({"by": "a * x"}, "differs between draws"),
    ],
)
def test_mistakes_in_the_folds(sloped, options, words):
    with pytest.raises(ModelError, match=words):
        sloped.kfold(**options)
