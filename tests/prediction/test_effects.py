"""Effects against statsmodels at its own estimates, and against closed forms."""

import tracemalloc

import numpy as np
import numpyro
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit, logit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from jbayes import ModelError, progress
from jbayes.language import build
from jbayes.prediction import differences, predict
from jbayes.prediction.effects import effect
from jbayes.prediction.predictors import predictors

RNG = np.random.default_rng(0)
D = pd.DataFrame({"x": RNG.normal(size=60), "z": RNG.gamma(2, size=60), "g": list("abc") * 20})
D = D.assign(y=RNG.normal(size=60), won=RNG.random(60) < 0.5, k=RNG.poisson(2, 60), n=12)
D = D.assign(u=D.g.map({"a": 0.5, "b": 2.0, "c": -1.0}), flag=np.arange(60) % 4 // 3, t=D.z + 1)
X, Z = D.x.to_numpy(), D.z.to_numpy()
B = "b[3] ~ Normal(0, 5)\n"
LOGISTIC = B + "won ~ Bernoulli(invlogit(b[0] + b[1] * x + b[2] * z))"
b = [0.3, 0.8, -0.5]


@pytest.fixture(scope="module")
def at(known):
    """A posterior that is certain of some values."""
    return lambda source, data=D, scope=None, **values: known(source, data, scope, (1, 4), **values)


def one(draws):
    assert draws.dims[:2] == ("chain", "draw")
    return draws.values[0, 0]


def close(value, rel=1e-6):
    return pytest.approx(np.asarray(value), rel=rel, abs=1e-9)


@pytest.mark.parametrize(("link", "fitter"), [("invlogit", smf.logit), ("invprobit", smf.probit)])
def test_binary_regressions_match_statsmodels(at, link, fitter):
    d = sm.datasets.spector.load_pandas().data
    theirs = fitter("GRADE ~ GPA + TUCE + PSI", d).fit(disp=0)
    text = f"b[4] ~ Flat()\nGRADE ~ Bernoulli({link}(b[0] + b[1]*GPA + b[2]*TUCE + b[3]*PSI))"
    ours = at(text, d, b=theirs.params.values)
    found = [one(effect(ours, name)) for name in ("GPA", "TUCE", "PSI")]
    assert found == close(theirs.get_margeff(dummy=True).margeff)
    means = d.mean().drop("GRADE").to_dict()
    assert one(effect(ours, "GPA", at=means)) == close(theirs.get_margeff("mean").margeff[0])
    assert one(predict(ours, d, expected=True)["GRADE"]) == close(theirs.predict(d))


def test_counts_with_a_matrix_match_statsmodels(at):
    d = sm.datasets.randhie.load_pandas().data[::40]
    columns = sm.add_constant(d[["lncoins", "idp", "disea"]])
    theirs = sm.Poisson(d.mdvis, columns).fit(disp=0)
    text = "b[X.columns] ~ Flat()\ny ~ Poisson(exp(X @ b))"
    ours = at(text, {"X": columns, "y": d.mdvis}, b=theirs.params.values)
    found = [one(effect(ours, name)) for name in ("lncoins", "X[idp]", "disea")]
    assert found == close(theirs.get_margeff(dummy=True).margeff)
    assert one(effect(ours, "disea", scale="ratio")) == close(np.exp(theirs.params["disea"]))
    with pytest.raises(ModelError, match="Name one of its columns"):
        effect(ours, "X")


def test_categories_match_statsmodels(at):
    d = sm.datasets.anes96.load_pandas().data
    theirs = smf.mnlogit("PID ~ age + educ", d).fit(disp=0)
    text = """
    b[3, 7] ~ Flat()
    PID ~ Categorical(logit_p=b[0] + b[1] * age[:, None] + b[2] * educ[:, None])
    """
    ours = at(text, d, b=np.column_stack([np.zeros(3), theirs.params]))
    found = effect(ours, "educ")
    assert found.dims[2:] == ("PID_label",)
    assert one(found) == close(theirs.get_margeff().margeff[1])
    assert one(predict(ours, d[:5], expected=True)["PID"]) == close(theirs.predict(d[:5]))


@pytest.mark.parametrize(
    ("family", "link"), [("OrderedLogistic", "logit"), ("OrderedProbit", "probit")]
)
def test_ordered_labels_match_statsmodels(at, family, link):
    d = sm.datasets.fair.load_pandas().data[::7]
    words = ["awful", "poor", "fair", "good", "great"]
    d = d.assign(rate=pd.Categorical.from_codes(d.rate_marriage.astype(int) - 1, words, True))
    model = OrderedModel(d.rate, d[["age", "educ"]], distr=link)
    theirs = model.fit(method="bfgs", disp=0)
    cuts = model.transform_threshold_params(theirs.params)[1:-1]
    text = f"""
    b[2] ~ Flat(); c[4] ~ Ordered(Normal(0, 9))
    rate ~ {family}(b[0] * age + b[1] * educ, c)
    """
    ours = at(text, d, b=theirs.params.values[:2], c=cuts)
    young, old = (theirs.predict(d[["age", "educ"]].assign(age=age)).mean() for age in (20, 40))
    found = effect(ours, "age", (20, 40))
    assert list(found.rate_label.values) == words
    assert one(found) == close(old - young)


@pytest.mark.parametrize(
    "term", ["a[g]", "a[g] * z[:, None]", "a[g] * b", "b * exp(b[0] * z)[:, None]"]
)
def test_chances_of_categories_agree_with_predictions(at, term):
    text = f"{B}a[g, 3] ~ Normal(0, 1)\nv = k % 3\n"
    text += f"v ~ Categorical(logit_p=[0, 1, 2] - b * x[:, None] + {term} + 2 * z[:, None])"
    fit = at(text, b=b, a=np.arange(9).reshape(3, 3) % 4)
    low, high = (one(predict(fit, D.assign(x=x), expected=True)["v"]) for x in (0, 1))
    assert one(effect(fit, "x", (0, 1))) == close((high - low).mean(axis=0))


def test_whatever_is_derived_follows_with_the_fitted_statistics(at):
    text = B + "s = standardize(x)\nq = s^2\ny ~ Normal(b[0] * s + b[1] * q + b[2] * x * log(z), 1)"
    fit, sd = at(text, b=b), D.x.std()
    slopes = b[0] / sd + 2 * b[1] * (X - X.mean()) / sd**2 + b[2] * np.log(Z)
    assert one(effect(fit, "x")) == close(slopes.mean())
    assert one(effect(fit, "x", new=D[:5])) == close(slopes[:5].mean())
    assert one(effect(fit, "z")) == close((b[2] * X / Z).mean())
    with pytest.raises(ModelError, match="computed from 'x'"):
        effect(fit, "q")


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_slope_is_exact_in_any_unit_and_over_many_decades(at, unit):
    z = unit * np.exp(6 * X)
    fit = at(B + "y ~ Normal(b[0] + b[1] * log(z), 1)", D.assign(z=z), b=b)
    assert one(effect(fit, "z")) / np.mean(b[1] / z) == close(1)


def test_values_near_zero_do_not_spoil_a_slope(at):
    z = np.r_[0, 1e-30, 1e-12, 1e5 * Z[3:]]
    fit = at(B + "y ~ Normal(50 + b[0] * z + b[1] * log(z + 1), 1)", D.assign(z=z.round()), b=b)
    assert one(effect(fit, "z")) == close(np.mean(b[0] + b[1] / (z.round() + 1)))
    fit = at(B + "y ~ Normal(50 + b[0] * z, 1)", D.assign(z=z), b=b)
    assert one(effect(fit, "z")) == close(b[0])


def test_a_latent_value_in_each_row_keeps_its_draw(at):
    text = B + "e[len(k)] ~ Normal(b[1] * x, 1)\n"
    fit = at(text + "k ~ Poisson(exp(e))", b=b, e=Z / 3)
    assert one(effect(fit, "x")) == close(b[1] * np.exp(Z / 3).mean())
    assert one(predict(at(text + "y ~ Normal(e, 1)", e=Z), expected=True)["y"]) == close(Z)


def test_a_numpyro_class(at):
    scope = {"Counts": numpyro.distributions.GammaPoisson}
    fit = at(B + "k ~ Counts(2.0, exp(-b[1] * x))", D, scope, b=b)
    assert one(effect(fit, "x")) == close(np.mean(2 * b[1] * np.exp(b[1] * X)))


def test_levels_values_at_by_and_weights(at):
    fit = at("a[g] ~ Normal(0, 5)\n" + LOGISTIC.replace("b[0]", "a[g]"), a=[0, 1, -1], b=b)

    def chance(a=None, x=X, z=Z):
        return expit((np.tile([0, 1, -1], 20) if a is None else a) + b[1] * x + b[2] * z)

    found = effect(fit, "g")
    assert list(found.g.values) == ["b", "c"]
    assert one(found) == close([(chance(a) - chance(0)).mean() for a in (1, -1)])
    assert one(effect(fit, "g", ("c", "b"))) == close((chance(1) - chance(-1)).mean())
    change = pd.Series(chance(x=2) - chance(x=0))
    assert one(effect(fit, "x", (0, 2), by="g")) == close(change.groupby(D.g).mean())
    assert one(effect(fit, "x", (0, 2), by="z > 2")) == close(change.groupby(Z > 2).mean())
    assert one(effect(fit, "x", (0, 2), weights=D.t)) == close(np.average(change, weights=D.t))
    found = effect(fit, "g", at={"z": [0, 1, 5], "x": 1}, by=["g", "won"])
    assert found.dims[2:] == ("g", "z", "g_", "won")
    assert one(found.sel(g="c", z=5)) == close(np.full((3, 2), chance(-1, 1, 5) - chance(0, 1, 5)))
    rows = pd.DataFrame({"x": [0.0, 1.0], "z": 1, "site": ["n", "s"]})
    wanted = chance(1, rows.x, 1) - chance(0, rows.x, 1)
    assert one(effect(fit, "g", ("a", "b"), new=rows, by="site")) == close(wanted)


def test_scales(at):
    fit = at(LOGISTIC, b=b)
    low, high = (expit(b[0] + b[1] * x + b[2] * Z).mean() for x in (0, 1))
    assert one(effect(fit, "x", (0, 1), scale="ratio")) == close(high / low)
    assert one(effect(fit, "x", (0, 1), scale="odds")) == close(np.exp(logit(high) - logit(low)))
    assert one(effect(fit, "x", at={"x": 0.5, "z": 1}, scale="odds")) == close(np.exp(b[1]))
    trials = at(B + "k ~ Binomial(n, invlogit(b[0] + b[1] * flag))", b=b)
    change = expit(b[0] + b[1]) - expit(b[0])
    assert one(effect(trials, "flag")) == close(12 * change)
    assert one(effect(trials, "flag", at={"n": 1})) == close(change)
    assert one(effect(trials, "flag", scale="odds")) == close(np.exp(b[1]))
    with pytest.raises(ModelError, match="no odds"):
        effect(at(B + "k ~ Poisson(exp(b[0] * x))", b=b), "x", scale="odds")
    with pytest.raises(ModelError, match="no ratio"):
        effect(at(B + "y ~ Normal(b[0] * x, 1)", b=b), "x", (-1, 1), scale="ratio")


def truncated(mu):
    return stats.truncnorm.mean(-mu, np.inf, mu)


@pytest.mark.parametrize(
    ("line", "mean"),
    [
        ("k ~ Poisson(exp(mu + log(t)))", lambda mu: D.t * np.exp(mu)),
        ("k ~ ZeroInflated(Poisson(exp(mu)), p_zero=invlogit(x))", lambda m: None),
        ("k ~ NegativeBinomial(mu=exp(mu), alpha=2)", np.exp),
        ("t ~ Censored(Exponential(exp(-mu)), right=won)", np.exp),
        ("t ~ LogNormal(mu, 0.5)", lambda mu: np.exp(mu + 0.125)),
        ("t ~ Truncated(Normal(mu, 1), lower=0)", truncated),
        ("t ~ Censored(Normal(mu, 1), lower=0)", lambda mu: truncated(mu) * stats.norm.cdf(mu)),
        ("t ~ Shifted(Exponential(exp(-mu)), 1)", lambda mu: 1 + np.exp(mu)),
        ("y ~ Cauchy(mu, 1)", lambda mu: mu),
        ("y ~ Mixture([0.3, 0.7], [Normal(mu, 1), Normal(-2 * mu, 1)])", lambda mu: -1.1 * mu),
        ("y ~ Normal(mu, 1) if flag else Laplace(3 * mu, 1)", lambda mu: (3 - 2 * D.flag) * mu),
    ],
)
def test_the_mean_of_composed_outcomes(at, line, mean):
    fit = at(f"{B}mu = b[0] + b[1] * x\n{line}", b=b)
    means = [mean(np.full(60, b[0] + b[1] * x)) for x in (-1, 1)]
    if means[0] is None:
        means = [expit(-x) * np.exp(b[0] + b[1] * x) for x in (-1, 1)]
    assert one(effect(fit, "x", (-1, 1))) == close(np.mean(means[1] - means[0]))


def test_weighted_rows_count_as_their_copies(at):
    copies = D.loc[D.index.repeat(D.k)].reset_index()
    text = B + "won ~ Weighted(Bernoulli(invlogit(b[0] + b[1] * x + b[2] * z)), k)"
    fit, wanted = at(text, b=b), one(effect(at(LOGISTIC, copies, b=b), "x"))
    assert one(effect(fit, "x")) == close(wanted)
    assert one(effect(fit, "x", new=D)) == close(wanted)
    assert one(effect(fit, "x", new=copies[["x", "z"]])) == close(wanted)


@pytest.mark.parametrize(
    ("lines", "slope"),
    [
        ("a[g] ~ Normal(c * u, 1)", lambda a: 0.7 * np.exp(a)),
        ("a[g] ~ LogNormal(c * u, 1)", lambda a: 0.7 * a * np.exp(a)),
        ("a[g] ~ Normal(0, exp(c * u))", lambda a: 0.7 * a * np.exp(a)),
    ],
)
def test_a_groups_effect_follows_its_own_predictor(at, lines, slope):
    a = np.array([0.2, 1.0, 0.6])
    fit = at(f"c ~ Normal(0, 1)\n{lines}\nk ~ Poisson(exp(a[g]))", a=a, c=0.7)
    assert one(effect(fit, "u")) == close(slope(a).mean(), 1e-5)
    assert one(effect(fit, "u", new={"g": ["b"]})) == close(slope(a)[1], 1e-5)


def test_gaps_keep_their_draws_and_move_with_the_predictor(known):
    d = D.assign(x=D.x.mask(D.index < 5), z=D.z.mask(D.index > 55))
    text = LOGISTIC + "\nx ~ Normal(0, 1)\nz ~ Gamma(2, 1)"
    fit = known(text, d, None, (1, 4), b=b, x=X, z=Z)
    x, z = fit.values("x")[0, 0], fit.values("z")[0, 0]
    p = expit(b[0] + b[1] * x + b[2] * z)
    assert one(effect(fit, "x")) == close(np.mean(b[1] * p * (1 - p)))
    change = expit(b[0] + b[1] + b[2] * z) - expit(b[0] + b[2] * z)
    assert one(effect(fit, "x", (0, 1))) == close(change.mean())
    counts = known(
        B + "y ~ Normal(b[1] * k, 1)\nk ~ Poisson(2)",
        d.assign(k=D.k.mask(d.x.isna())),
        None,
        (1, 4),
        b=b,
    )
    assert one(effect(counts, "k")) == close(b[1])


@pytest.mark.parametrize("smooth", ["Spline(x, 1)", "GP(x, 0.7, 1)", "GP(x, 0.7, 1, by=g)"])
def test_smooths_agree_with_predictions(known, smooth):
    text = f"f ~ {smooth}\ny ~ Normal(f, 1)"
    white = build(text, D).smooths["f"].white
    fit = known(text, D, None, (1, 4), **{white.name: RNG.normal(size=white.shape)})
    rows, h = D[np.abs(X) < 1.5], 1e-3
    both = pd.concat([rows.assign(x=rows.x + step) for step in (-h, h)])
    below, above = one(predict(fit, both, expected=True)["y"]).reshape(2, -1)
    assert one(effect(fit, "x", new=rows)) == pytest.approx(
        (above - below).mean() / 2 / h, abs=0.02
    )
    slopes = one(effect(fit, "x", by="x"))
    assert np.abs(slopes).max() < 10 * np.abs(slopes).mean()


def test_a_process_is_drawn_jointly_beyond_the_data(known):
    fit = known("f ~ GP(x, 1, 1)\ny ~ Normal(f, 1)", D, None, (1, 2000))
    found = effect(fit, "x", (30, 30.5))
    assert float(found.std()) == pytest.approx(np.sqrt(2 - 2 * np.exp(-0.125)), rel=0.08)


def test_dates(known, at):
    d = D.assign(day=pd.date_range("2020-01-01", periods=60), number=np.arange(60.0))
    text = "f ~ Spline({}, 1, 5)\ny ~ Normal(f, 1)"
    white = build(text.format("day"), d).smooths["f"].white
    values = {white.name: RNG.normal(size=white.shape)}
    dated, numbered = (at(text.format(name), d, **values) for name in ("day", "number"))
    assert one(effect(dated, "day")) == close(one(effect(numbered, "number")), 1e-4)
    found = effect(dated, "day", ("2020-01-02", pd.Timestamp("2020-01-10 12:00")))
    assert one(found) == close(one(effect(numbered, "number", (1, 9.5))))
    step = at(B + 'y ~ Normal(b[1] * (day >= "2020-02-01"), 1)', d, b=b)
    assert one(effect(step, "day", ("2019-01-01", "2021-01-01"))) == close(b[1])
    with pytest.raises(ModelError, match="no slope"):
        effect(step, "day")


def test_series(at):
    lagged = at(B + "y ~ Normal(b[0] * x + b[1] * lag(x), 1)", b=b)
    assert one(effect(lagged, "x")) == close(b[0] + b[1])
    assert one(effect(lagged, "x", new={"x": [1.0, 2.0]})) == close(b[0] + b[1] / 2)
    found = effect(at(B + "y ~ Normal(b[0] * lag(y) + b[1] * x, 1)", b=b), "x")
    assert one(found) == close(b[1])
    assert "same step" in found.notes
    errors = at(B + "mu = b[1] * x\ny ~ AR(0.5, 1, mu=mu)", b=b)
    with pytest.raises(ModelError, match='var="mu"'):
        effect(errors, "x")
    assert one(effect(errors, "x", var="mu")) == close(b[1])


def test_several_outcomes_and_a_mediator(at):
    fit = at(B + "y ~ Normal(b[0] * x, 1)\nt ~ Normal(b[1] * x + b[2] * z, 1)", b=b)
    assert one(effect(fit, "z")) == close(b[2])
    assert one(effect(fit, "x", var="t")) == close(b[1])
    with pytest.raises(ModelError, match="Choose one"):
        effect(fit, "x")
    chain = B + "z ~ Normal(b[0] * x, 1)\ny ~ Normal(b[1] * z{}, 1)"
    assert "direct effect" in effect(at(chain.format(" + b[2] * x"), b=b), "x").notes
    with pytest.raises(ModelError, match='var="z"'):
        effect(at(chain.format(""), b=b), "x")
    assert one(effect(at(chain.format(""), b=b), "x", var="z")) == close(b[0])


def test_notebook_functions_must_work_row_by_row(at):
    scope = {"square": lambda v: v**2, "scaled": lambda v: (v - v.mean()) / v.std()}
    fit = at(B + "y ~ Normal(b[0] * square(k) + b[1] * scaled(x), 1)", D, scope, b=b)
    assert one(effect(fit, "k")) == close(2 * b[0] * D.k.mean())
    with pytest.raises(ModelError, match="row by row"):
        effect(fit, "x")
    with pytest.raises(ModelError, match="no slope"):
        effect(at(B + "y ~ Normal(b[0] * many(k), 1)", D, {"many": lambda k: k >= 2}, b=b), "k")


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("y ~ Normal(b[0] * x, 1)", {"x": "xx"}, "not a column"),
        ("y ~ Normal(b[0] * x, 1)", {"scale": "odd"}, "Did you mean `odds`"),
        ("y ~ Normal(b[0] * x, 1)", {"values": 3}, "two values"),
        ("y ~ Normal(b[0] * x, 1)", {"values": ("a", "b")}, "numbers"),
        ("y ~ Normal(b[0] * x, 1)", {"values": (0, 1), "at": {"x": 1}}, "values=` alone"),
        ("y ~ Normal(b[0] * x, 1)", {"by": "g"}, r'by=df\["'),
        ("y ~ Normal(b[0] * x, 1)", {"by": D.g[::-1]}, "another index"),
        ("y ~ Normal(b[0] * x, 1)", {"weights": "x"}, "negative"),
        ("y ~ Normal(b[0] * x + z, 1)", {"new": {"x": [1]}}, "has no `z`"),
        ("y ~ Normal(b[0] * z, exp(x))", {}, "does not depend on `x`"),
        ("y ~ Normal(b[0] * lag(y) + x, 1)", {"x": "y"}, "is an outcome"),
        ("v = log(t); v ~ Normal(b[0] * x, 1)", {"var": "t"}, "`LogNormal`"),
        ("y ~ Normal(b[0] * sqrt(k), 1)", {"x": "k"}, "no slope"),
        ("y ~ Normal(b[0] * (x > 0), 1)", {}, "no slope"),
        ("y ~ Normal(b[0] * x / sum(x), 1)", {}, "all the rows"),
        ("y ~ Normal(b[0] * log(z), 1)", {"x": "z", "values": (-1, 1)}, "not a number"),
        ('y ~ Normal(b[0] * (g == "a"), 1)', {"x": "g", "values": ("a", "d")}, "no g 'd'"),
        ("a[k] ~ Normal(0, 1); y ~ Normal(a[k], 1)", {"x": "k", "values": (0, 99)}, "no entry"),
        ("c[len(y)] ~ Bernoulli(invlogit(x)); y ~ Normal(b[c], 1)", {}, "acts through `c`"),
        ("y ~ MvNormal(b[0], cov=exp(-abs(x[:, None] - x)))", {}, "covariance"),
    ],
)
def test_refusals(at, line, options, message):
    with pytest.raises(ModelError, match=message):
        effect(at(B + line, b=b), **{"x": "x", **options})


def test_predictors_are_read_from_the_graph():
    text = """
    s ~ HalfNormal(1); c ~ Normal(0, 1); b[4] ~ Normal(0, 1)
    a[g] ~ Normal(c * u, s)
    period[year] ~ Normal(0, 5)
    mu = a[g] + period[year] + b[0] * x + b[1] * flag + b[2] * (z > 1) + b[3] * won
    k ~ Weighted(Binomial(n, invlogit(mu)), t)
    """
    graph = build(text, D.assign(year=2000 + D.k, n=12 + D.k))
    assert {each.name: each.kind for each in predictors(graph, "k")} == {
        "g": "group", "u": "number", "year": "labels", "x": "number", "flag": "flag",
        "z": "steps", "won": "labels", "n": "argument",
    }  # fmt: skip


def test_progress_rises_with_the_work(known, monkeypatch):
    fit, seen, original = known(LOGISTIC, D, None, (1, 4), b=b), [], differences.totals
    with progress.watching() as share:
        monkeypatch.setattr(
            differences, "totals", lambda *a: seen.append(share.done) or original(*a)
        )
        effect(fit, "x", at={"z": [1, 2]})
    assert [*seen, share.done] == [0, 0.25, 0.5, 0.75, 1]


def test_many_rows_take_little_memory(known):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.normal(size=20_000), "z": rng.random(20_000), "won": True})
    fit, groups = known(LOGISTIC, d, None, (2, 500), b=b), rng.integers(300, size=len(d))
    tracemalloc.start()
    found = effect(fit, "x", by=groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    p = expit(b[0] + b[1] * d.x + b[2] * d.z)
    assert found.values[1, -1] == close((b[1] * p * (1 - p)).groupby(groups).mean())
    assert peak < 8 * 1000 * len(d) / 3


def test_a_dot_in_a_columns_own_name_follows_no_table(at):
    data = D.assign(**{"log.z": np.log(Z), "old.g": D.g, "g": D.flag})
    lines = "b ~ Normal(0, 1)\na[old.g] ~ Normal(0, 1)\ny ~ Normal(a[old.g] + b * log.z, 1)"
    posterior = at(lines, data, a=[0, 1, 3], b=2)
    assert effect(posterior, "old.g").dims[2:] == ("old.g",)
    assert list(effect(posterior, "log.z", new=data, by="g").g) == [0, 1]
    found = predict(posterior, data, expected=True, weights="z").y
    assert one(found) == close(np.average(np.resize([0, 1, 3], 60) + 2 * np.log(Z), weights=Z))
    with pytest.raises(ModelError, match="`z` is not a column"):
        effect(posterior, "z")
    with pytest.raises(ModelError, match=r"has no `log\.z`"):
        predict(posterior, data.drop(columns="log.z"))


@pytest.mark.parametrize("by", [[D.g, D.flag], ["g", D.flag], D[["g", "flag"]]])
def test_rows_are_grouped_by_several_columns_that_the_model_does_not_read(at, by):
    posterior = at("a[g] ~ Normal(0, 1)\ny ~ Normal(a[g] * x * z, 1)", a=[1, 2, 3])
    found = effect(posterior, "x", by=by)
    assert found.dims[2:] == ("g", "flag")
    wanted = (D.z * np.resize([1, 2, 3], 60)).groupby([D.g, D.flag]).mean().unstack()
    assert one(found) == close(wanted)


def test_an_unseen_level_of_a_baseline_is_refused_by_its_declared_name(at):
    posterior = at("a[k] ~ Baseline(Normal(0, 1))\ny ~ Normal(a[k], 1)")
    with pytest.raises(ModelError, match="`a` has no entry"):
        effect(posterior, "k", (0, 99))
