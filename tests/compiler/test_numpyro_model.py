"""The exported model under NumPyro's own tools, against closed forms."""

import jax
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, SVI, DiscreteHMCGibbs, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density, potential_energy
from scipy import stats
from scipy.special import logsumexp

from jbayes.compiler.printer import numpyro_model
from jbayes.language import build

KEY = jax.random.key(0)
Y = np.array([0.3, 1.9, 1.1, 2.4])
CONJUGATE = "mu ~ Normal(0, 1)\ntwice = 2 * mu\ny ~ Normal(mu, 1)"


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    """NumPyro sets up by many small compiles, which would be most of these tests' time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def exported(source, data, scope=None):
    return numpyro_model(build(source, data, scope))


def density(model, **values):
    return float(jax.jit(lambda v: log_density(model, (), {}, v)[0])(values))


def sampled(kernel, draws=2000):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=draws, progress_bar=False)
    mcmc.run(KEY)
    return jax.tree.map(np.asarray, mcmc.get_samples())


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-5), (True, 1e-12)])
def test_log_density_in_the_callers_precision(x64, tolerance):
    source = """
        s ~ HalfNormal(2)
        a[g] ~ Normal(0, s)
        w[2] ~ Dirichlet([2, 3])
        z[len(y)] ~ Categorical(w)
        y ~ Normal(a[g] + z, 1)
        t ~ Censored(Gamma(s, 1), upper=2)
        k ~ Poisson(s)
        target += -s**2
    """
    data = {"y": Y, "g": ["b", "a", "b", "a"], "t": [1, 2, 0.5, 2], "k": [1, np.nan, 0, 3]}
    s, a, w = 1.5, np.array([0.2, -0.4]), np.array([0.25, 0.75])
    rows = stats.norm(a[[1, 0, 1, 0], None] + [0, 1]).logpdf(Y[:, None]) + np.log(w)
    expected = (
        stats.halfnorm(0, 2).logpdf(s)
        + stats.norm(0, s).logpdf(a).sum()
        + stats.dirichlet([2, 3]).logpdf(w)
        + logsumexp(rows, axis=1).sum()
        + stats.gamma(s).logpdf([1, 0.5]).sum()
        + 2 * stats.gamma(s).logsf(2)
        + stats.poisson(s).logpmf([1, 0, 3]).sum()
        - s**2
    )
    with jax.enable_x64(x64):
        got = density(exported(source, data), s=s, a=a, w=w)
    assert got == pytest.approx(expected, rel=tolerance)


def test_a_bound_that_is_a_parameter_moves_the_transform():
    model = exported("h ~ Exponential(1)\nx ~ Uniform(0, h)\ny ~ Normal(x, 1)", {"y": Y})
    energy = jax.jit(lambda u: potential_energy(model, (), {}, u))({"h": np.log(3), "x": 0.0})
    expected = -3 + np.log(3) - np.log(4) + stats.norm(1.5).logpdf(Y).sum()
    assert -energy == pytest.approx(expected, rel=1e-5)


def test_nuts_gives_the_posterior_of_every_kind_of_unknown():
    """Unrelated models share one run. Those that observe nothing must return their priors."""
    source = f"""{CONJUGATE}
h ~ Uniform(1, 2)
inside ~ Uniform(0, h)
c[2] ~ Ordered(Normal(0, 1))
p ~ Beta(1, 1)
on ~ Bernoulli(p)
seen ~ Normal(2 * on, 1)
x ~ Normal(0, 1)
v ~ Normal(x, 1)
gappy ~ Normal(mu, 1)
odd ~ Kumaraswamy(1, 3)
"""
    data = [{"y": Y}, {"seen": 1.5}, {"x": [0.5, np.nan], "v": [0.0, 3]}, {"gappy": [np.nan, 0.3]}]
    scope = {"Kumaraswamy": numpyro.distributions.Kumaraswamy}
    with jax.enable_x64():
        draws = sampled(NUTS(exported(source, data, scope)))
    means = {name: value.mean(0) for name, value in draws.items()}
    on = 1 / (1 + np.exp(-1))
    expected = {
        "mu": 1,
        "twice": 2,
        "inside": 0.75,
        "c": np.array([-1, 1]) / np.sqrt(np.pi),
        "on": on,
        "p": (1 + on) / 3,
        "x": [0.5, 1.5],
        "gappy": [1, 0.3],
        "odd": 0.25,
    }
    for name, value in expected.items():
        error = 5 * draws[name].std(0) / np.sqrt(1000) + 1e-9
        assert np.all(abs(means[name] - value) < error), name
    assert draws["gappy"][:, 0].var() == pytest.approx(1 + 1 / 6, rel=0.1)
    assert np.all(draws["inside"] < draws["h"])


def test_predictive_from_the_prior_and_from_draws():
    model = exported(CONJUGATE, {"y": [0.3, np.nan]})
    prior = Predictive(model, num_samples=2000)(KEY, prior=True)
    assert_allclose(np.cov(np.asarray(prior["y"]).T), [[2, 1], [1, 2]], atol=0.2)
    given = {"mu": np.full(2000, 5.0), "y": np.zeros((2000, 2))}
    new = Predictive(model, given)(KEY, predict=True)
    assert_allclose([np.mean(new["y"], 0), np.std(new["y"], 0)], [[5, 5], [1, 1]], atol=0.08)
    assert_allclose(new["twice"], 10)


def test_a_dirichlet_process_gives_its_members_their_atoms():
    source = "a[g] ~ DP(1, Normal(0, 5), K=3)\ny ~ Normal(a[g], 0.1)"
    model = exported(source, {"g": ["u", "v"], "y": [4.0, -1]})
    given = {"a_sticks": np.full((1, 2), 0.5), "a_atoms": np.array([[-1.0, 0, 4]])}
    draws = jax.jit(Predictive(model, given))(KEY)
    assert_allclose([draws["a_cluster"][0], draws["a"][0]], [[2, 0], [4, -1]])


def test_an_autoguide_finds_a_gaussian_posterior():
    model = exported(CONJUGATE, {"y": Y})
    guide = autoguide.AutoNormal(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.005), Trace_ELBO(20))
    fitted = svi.run(KEY, 2000, progress_bar=False).params
    assert fitted["mu_auto_loc"] == pytest.approx(Y.sum() / 5, abs=0.06)
    assert fitted["mu_auto_scale"] == pytest.approx(5**-0.5, abs=0.05)


def test_too_many_states_to_sum_out_are_left_to_numpyros_gibbs_sampler():
    source = "on[30] ~ Bernoulli(0.5)\nmu ~ Normal(0, 1)\ny ~ Normal(sum(on) + mu, 1)"
    draws = sampled(DiscreteHMCGibbs(NUTS(exported(source, {"y": 20.0}))))
    k = np.arange(31)
    expected = np.average(k, weights=stats.binom(30, 0.5).pmf(k) * stats.norm(k, 2**0.5).pdf(20))
    assert draws["on"].sum(1).mean() == pytest.approx(expected, abs=0.25)


def test_data_that_was_traced_in_single_precision_is_exact_in_double():
    model = exported("m ~ Normal(0, 1)\ny ~ Normal(m * x, 1)", {"x": Y / 3, "y": Y})
    kept = jax.make_jaxpr(lambda m: log_density(model, (), {}, {"m": m})[0])(0.5)
    with jax.enable_x64():
        expected = stats.norm.logpdf(0.5) + stats.norm.logpdf(Y, Y / 6).sum()
        assert kept.consts and density(model, m=0.5) == pytest.approx(expected, rel=1e-13)
