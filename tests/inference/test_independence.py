"""Independence Metropolis: right where it runs, and declined where it would not be."""

import numpy as np
import pytest
from scipy import special, stats

import jbayes
from jbayes.compiler import compile_model, compiled
from jbayes.inference.independence import newton, tuning
from jbayes.inference.independence.proposal import Proposal
from jbayes.inference.independence.sampler import independence
from jbayes.inference.method import Job
from jbayes.language import build
from jbayes.options import Options

RATE = "r ~ Gamma(0.5, 1)\nk ~ Poisson(r)", {"k": [0, 0, 0]}


def fit(source, data=None, **options):
    return jbayes.fit(source, data, **{"seed": 1, "quiet": True, **options}).wait()


def used(result):
    return "independence" in result.snapshot.device


def is_declined(source, data, seed):
    reports = independence(Job(compile_model(build(source, data)), Options(seed=seed)))
    return not any(report.snapshot.draws for report in reports)


def assert_follows(draws, cdf):
    """In both tails too, to four errors of 1,500 independent draws."""
    masses = np.array([0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995])
    below = (cdf(np.ravel(draws))[:, None] < masses).mean(axis=0)
    assert np.all(np.abs(below - masses) < 4 * np.sqrt(masses * (1 - masses) / 1500)), below


@pytest.mark.parametrize("size", [1, 2, 6])
def test_a_proposal_draws_from_its_own_density(size):
    rng = np.random.default_rng(size)
    roots = np.eye(size) + 0.2 * rng.normal(size=(2, size, size))
    proposal = Proposal(np.array([0.3, 0.7]), 0.5 * rng.normal(size=(2, size)), roots, 0.6)
    x = proposal.draw(rng, 100_000)[0]
    weights = np.exp(stats.norm.logpdf(x).sum(axis=1) - proposal.log_density(x))
    for value, truth in [(weights, 1), (weights * x[:, 0], 0), (weights * x[:, -1] ** 2, 1)]:
        assert abs(value.mean() - truth) < 4 * stats.sem(value) < 0.1


def test_newton_finds_the_mode_and_its_covariance_in_any_units():
    mean, sds = np.array([3e6, -2e-5, 40.0]), np.array([1e4, 1e-7, 1.0])
    correlation = np.array([[1, -0.999, 0.1], [-0.999, 1, -0.1], [0.1, -0.1, 1]])
    white = stats.multivariate_normal(np.zeros(3), correlation)
    climbing = newton.climb(
        lambda x: white.logpdf((x - mean) / sds).reshape(x.shape[:-1]), np.eye(3)
    )
    with np.errstate(all="ignore"), pytest.raises(StopIteration) as end:
        while True:
            next(climbing)
    for peak in end.value.value:
        assert peak.sound and np.abs((peak.x - mean) / sds).max() < 0.01
        assert peak.result @ peak.result.T / np.outer(sds, sds) == pytest.approx(
            correlation, abs=0.01
        )


def test_a_skewed_posterior_is_right_and_nothing_is_compiled(monkeypatch):
    monkeypatch.setattr(compiled.Compiled, "density", None)
    result = fit(*RATE)
    assert used(result) and result.diagnose() == []
    assert any("independence Metropolis" in note for note in result.model.rewrites)
    assert_follows(result["r"], stats.gamma(0.5, scale=1 / 4).cdf)


def test_the_compiled_density_gives_the_same_draws(monkeypatch):
    monkeypatch.setattr("jbayes.inference.independence.density._NUMPY", 10**4)
    result = fit(*RATE)
    cost = 10**4 * result.compiled.cost_in_numpy
    monkeypatch.setattr(compiled, "_MOST_IN_NUMPY", (0, 0))
    monkeypatch.setattr(compiled.Compiled, "cost", cost)
    assert fit(*RATE)["r"].values == pytest.approx(result["r"].values, rel=1e-6)


def test_a_long_tail_in_one_of_many_coordinates_gets_its_mass():
    """A scale that may be 0, as a group's often may: a tenth of its mass is a plateau far below."""
    result = fit(
        "b[6] ~ Normal(0, 1); s ~ HalfNormal(1)\n"
        "target += -0.5 * b^2\ntarget += log(0.02 + exp(-50 * (s - 1)^2))"
    )
    grid = np.linspace(0, 6, 60_001)
    mass = np.cumsum(stats.norm.pdf(grid) * (0.02 + np.exp(-50 * (grid - 1) ** 2)))
    assert np.mean(result["s"].values < 0.5) == pytest.approx(mass[5000] / mass[-1], abs=0.025)


def test_few_group_effects_are_integrated_out_for_it():
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    source = "tau ~ HalfCauchy(5); theta[8] ~ Normal(0, tau); y ~ Normal(theta, se)"
    result, tau = fit(source, {"y": y, "se": se}), np.linspace(0, 100, 10_001)
    density = stats.cauchy.pdf(tau, 0, 5) * stats.norm.pdf(y, 0, np.hypot(tau[:, None], se)).prod(1)
    assert used(result) and result.compiled.treatment["theta"] == "integrated out"
    assert_follows(result["tau"], lambda x: np.interp(x, tau, density.cumsum() / density.sum()))
    first = np.average(y[0] * tau**2 / (tau**2 + se[0] ** 2), weights=density)
    assert float(result["theta[0]"].mean()) == pytest.approx(first, abs=0.4)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("v ~ Flat(); x[9] ~ Flat()\ntarget += logpdf(Normal(0, 3), v)\n"
                     "target += logpdf(StudentT(50, 0, exp(v / 2)), x)", id="funnel"),
        pytest.param("a ~ Normal(0, 3)\ntarget += -50 * (a^2 - 4)^2", id="two modes"),
        pytest.param("a[2] ~ Normal(0, 1)\ntarget += -5000 * (sum(a^2) - 1)^2", id="ring"),
        pytest.param("a ~ Normal(1, 1)\ntarget += log(a + 1 > 0)", id="wall"),
    ],
)  # fmt: skip
def test_an_awkward_posterior_is_declined(source):
    assert compile_model(build(source, None, None)).few_dimensions
    assert all(is_declined(source, None, seed) for seed in range(3))


@pytest.mark.parametrize("draws", [None, 800])
def test_nuts_takes_over_if_the_draws_find_what_tuning_missed(monkeypatch, draws):
    def too_narrow(density, rng, chains):
        proposal = Proposal(np.ones(1), np.array([[-1.5]]), np.array([[[0.2]]]), 0.1)
        return tuning.Tuned(proposal, np.log(0.5), 0.9, np.full((chains, 1), -1.5))
        yield

    monkeypatch.setattr(tuning, "tune", too_narrow)
    result = fit(*RATE, draws=draws)
    assert not used(result) and result.snapshot.draws.stats["n_steps"].min() > 0
    assert float(result["r"].mean()) == pytest.approx(0.125, abs=0.02)


@pytest.mark.parametrize(
    "option",
    [{"warmup": 50}, {"target_accept": 0.9}, {"init": {"r": 1}}, {"without": "independence"}],
    ids=str,
)
def test_an_option_of_nuts_gets_nuts(option):
    result = fit(*RATE, draws=20, **option)
    assert not used(result) and result.snapshot.draws.stats["n_steps"].min() > 0
    assert set(result.snapshot.draws.stats) == set(fit(*RATE).snapshot.draws.stats)


@pytest.mark.parametrize("options", [{}, {"thin": 3, "chains": 3}], ids=str)
def test_a_seed_fixes_the_draws_however_the_run_is_split(options, tmp_path):
    whole = fit(*RATE, draws=700, **options)
    fit(*RATE, draws=123, **options).extend(200).save(tmp_path / "part.nc")
    parts = jbayes.load(tmp_path / "part.nc").extend(377).wait()
    assert used(parts)
    np.testing.assert_array_equal(parts["r"], whole["r"])


@pytest.mark.parametrize("others", [1, 6])
def test_a_low_plateau_under_a_wide_prior_is_not_missed(others):
    """Answers at chance have 1.6% of the mass, at a density 12 log units below the peak's."""
    source = f"b[{others}] ~ Normal(0, 1); target += -b^2\na ~ Normal(0, 1000)\n"
    source += "y ~ Binomial(400, 0.5 + 0.5 * invlogit(a))"
    assert all(is_declined(source, {"y": [248]}, seed) for seed in range(5))


def test_both_modes_of_a_prior_that_contradicts_the_data_get_their_mass():
    y = 25 + np.tile([-1.0, 1], 50)
    s = np.geomspace(0.1, 100, 5001)
    log = stats.cauchy.logpdf(s, 0, 5) - 98 * np.log(s) - 50 / s**2
    mass = special.softmax(log + stats.norm.logpdf(25, 0, np.hypot(1, s / 10)))
    result = fit("m ~ Normal(0, 1); s ~ HalfCauchy(5); y ~ Normal(m, s)", {"y": y})
    assert np.mean(result["s"].values < 5) == pytest.approx(mass[s < 5].sum(), abs=0.04)
