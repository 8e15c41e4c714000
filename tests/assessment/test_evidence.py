"""The evidence against closed forms, its error against its scatter, and its refusals."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import betaln, logsumexp

import jbayes
from jbayes import ModelError
from jbayes.compiler import compile_model
from jbayes.inference.bridge import bridge
from jbayes.language import build
from jbayes.snapshot import Draws

COIN = "p ~ Beta(a, b)\ny ~ Binomial(10, p)"
COUNTS = {"y": [0, 1, 2, 3, 8]}


def fit(source, data, scope=None, seed=1, **options):
    return jbayes.fit(source, data, scope=scope, seed=seed, quiet=True, **options).wait()


def agrees(result, log_z, most=0.03):
    evidence = result.evidence()
    assert evidence.se < most
    assert evidence.log_z == pytest.approx(log_z, abs=4 * evidence.se + 1e-6)


def test_two_successes_in_ten():
    result = fit(COIN, {"y": 2}, {"a": 1.0, "b": 1.0})
    agrees(result, np.log(1 / 11))
    assert result.evidence() == result.evidence()
    assert repr(result.evidence()).startswith("log evidence -2.39")


def test_constants_of_ordered_truncated_and_lkj():
    source = """
    m[3] ~ Ordered(Normal(0, 1))
    t ~ Truncated(Normal(0, 1), lower=1)
    L ~ LKJCholesky(n=2, eta=2)
    u ~ Normal(sum(m), 1)
    v ~ Normal(t, 1)
    w ~ MvNormal([0, 0], chol=L)
    """
    w = np.array([[1.0, 0.8], [-0.5, -1.0]])

    def correlated(r):
        return 0.75 * (1 - r**2) * stats.multivariate_normal.pdf(w, cov=[[1, r], [r, 1]]).prod()

    z = stats.norm.pdf(1.5, 0, 2) * integrate.quad(correlated, -1, 1)[0]
    z *= integrate.quad(lambda t: stats.norm.pdf([t, t - 2]).prod(), 1, 12)[0] / stats.norm.sf(1)
    agrees(fit(source, {"u": 1.5, "v": 2.0, "w": w}), np.log(z))


def test_a_hierarchy_with_rewrites_and_gaps():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(12), 4)
    y = 1 + rng.normal(size=12)[g] + rng.normal(size=48)
    y[[5, 20]] = np.nan
    seen = ~np.isnan(y)

    def joint(s):
        cov = 9 + s**2 * (g[seen, None] == g[seen]) + np.eye(46)
        return np.exp(
            stats.multivariate_normal.logpdf(y[seen], cov=cov) + stats.halfnorm.logpdf(s) + 80
        )

    source = "m ~ Normal(0, 3)\ns ~ HalfNormal(1)\na[g] ~ Normal(0, s)\ny ~ Normal(m + a[g], 1)"
    agrees(fit(source, {"g": g, "y": y}), np.log(integrate.quad(joint, 0, 8)[0]) - 80)


def test_a_count_that_is_sampled_by_metropolis():
    y, n = np.array([7, 9, 6]), np.arange(9, 200)
    terms = stats.poisson.logpmf(n, 15) + stats.binom.logpmf(y[:, None], n, 0.5).sum(0)
    terms += 3 * n * np.log(2) + betaln(20 + y.sum(), 20 + 3 * n - y.sum()) - betaln(20, 20)
    result = fit("n ~ Poisson(15)\np ~ Beta(20, 20)\ny ~ Binomial(n, p)", {"y": y})
    assert result.compiled.treatment["n"] == "Metropolis"
    agrees(result, logsumexp(terms))


def test_it_is_exact_when_all_is_summed_out():
    result = fit("k ~ Bernoulli(0.3)\ny ~ Normal(k, 1)", {"y": [0.4]})
    agrees(result, np.log([0.7, 0.3] @ stats.norm.pdf(0.4, [0, 1])), most=1e-9)


def test_an_indicator_agrees_with_two_fits():
    prior = "mu ~ Uniform(0, 1000)\ny ~ "
    geometric, poisson = "Geometric(1 / (1 + mu))", "Poisson(mu)"
    factor = jbayes.bayes_factor(fit(prior + geometric, COUNTS), fit(prior + poisson, COUNTS))
    assert factor.value == pytest.approx(13.838, rel=4 * factor.se + 1e-4)  # By quadrature.
    assert factor.reading.startswith("strong evidence for")
    both = fit(f"M ~ Bernoulli(0.1)\n{prior}{geometric} if M else {poisson}", COUNTS, draws=4000)
    share = both["M"].mean().item()
    assert share / (1 - share) * 9 == pytest.approx(factor.value, rel=0.08)


@pytest.mark.parametrize("stickiness", [0.0, 0.95])
def test_the_error_is_the_scatter_however_sticky_the_chains(stickiness):
    target = compile_model(build(COIN, {"y": 0}, {"a": 1.0, "b": 1.0})).target
    scores = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        noise = rng.normal(size=(1000, 4))
        for i in range(1, 1000):
            noise[i] = stickiness * noise[i - 1] + np.sqrt(1 - stickiness**2) * noise[i]
        p = -np.expm1(stats.norm.logsf(noise.T) / 11)
        x = np.log(p / (1 - p))[..., None]
        log_z, se = bridge(target, Draws(x, x[..., :0], np.ones(1)), rng)
        scores.append((log_z + np.log(11)) / se)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.35


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("m ~ Flat()\ny ~ Normal(m, 1)", {}, "`m` is improper"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)\ntarget += -m^2", {}, r"`target \+=` is unknown"),
        ("m[2] ~ Ordered(Normal([0, 3], 1))\ny ~ Normal(sum(m), 1)", {}, "`m` is unknown"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"method": "advi"}, "approximation"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"prior": True, "method": "advi"}, "prior"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"draws": 20}, "has not converged"),
        ("s ~ Normal(1, 3)\ny ~ Normal(30, s)", {}, "outside its domain"),
        ("m ~ Normal(0, 3)\ny ~ Normal(m^2, 0.2)", {"init": {"m": 1.7}}, "another peak.*`m`"),
    ],
)
def test_refusals(source, options, words):
    cheap = {"method": "advi"} if "is " in words else {}
    with pytest.raises(ModelError, match=words):
        fit(source, COUNTS, **cheap, **options).evidence()


def test_a_mixture_whose_chains_all_chose_one_order():
    y = np.random.default_rng(0).normal(np.repeat([-3, 3], 30))
    source = "m[2] ~ Normal(0, 5)\nw ~ Beta(2, 2)\ny ~ Mixture([w, 1 - w], Normal(m, 1))"
    with pytest.raises(ModelError, match="another peak"):
        fit(source, {"y": y}, init={"m": [-3, 3]}).evidence()
