"""The statistics behind the sliders, against SciPy, closed forms and brute force."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jbayes.language import build
from jbayes.prediction import prior_predictive
from jbayes.widgets.estimates import densities, frequencies, intervals, quantiles, subsample
from jbayes.widgets.exploring import checks, sensitivity
from jbayes.widgets.exploring.conditional import Predictions, can_vary, responses, smoothed
from jbayes.widgets.exploring.predictors import new_rows, predictors
from jbayes.widgets.exploring.replication import kind_of

RNG = np.random.default_rng(0)
MASSES = np.array([0.5, 0.9, 0.98])
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=24),
        "age": np.arange(24) * 3 + 20,
        "n": 5,
        "site": np.repeat([10, 20, 30], [4, 12, 8]),
        "soil": np.repeat([0.1, 0.7, 0.4], [4, 12, 8]),
        "sex": ["F", "M"] * 12,
        "unused": 1.5,
        "k": RNG.binomial(5, 0.5, 24),
        "flag": [0, 1, 1] * 8,
        "pet": ["cat", "dog", "fish"] * 8,
    }
)


def test_densities_are_scipys_and_keep_their_mass_at_a_bound():
    data, edges = RNG.normal(size=(3, 400)), np.linspace(-6, 6, 241)
    x = (edges[1:] + edges[:-1]) / 2
    for values, curve in zip(data, densities(data, edges, 0.3), strict=True):
        exact = stats.gaussian_kde(values, 0.3 / values.std(ddof=1))(x)
        np.testing.assert_allclose(curve, exact, atol=0.004)
    flat = densities(RNG.random(200_000), np.linspace(0, 1, 51), 0.1)
    np.testing.assert_allclose(flat, 1, atol=0.02)


def test_ecdfs_and_frequencies_count_as_a_loop_does():
    data, grid = RNG.poisson(4, (5, 60)).astype(float), np.arange(2.0, 7)
    data[0, :2] = 1e30, -1e30
    np.testing.assert_allclose(checks.ecdfs(data, grid), (data[..., None] <= grid).mean(axis=1))
    counts = frequencies(data, np.arange(1.5, 7))
    np.testing.assert_array_equal(counts, (data[..., None] == grid).sum(axis=1))


def test_quantiles_are_values_of_the_data():
    data, levels = RNG.normal(size=(4, 20)), np.arange(5, 100, 5) / 100
    exact = np.sort(data)[:, :19].T
    np.testing.assert_array_equal(quantiles(data, levels), exact)


@pytest.mark.parametrize("draws", [99, 250])
def test_intervals_cover_a_further_draw_at_their_mass(draws):
    low, high = intervals(RNG.random((draws, 4000)), MASSES)
    np.testing.assert_allclose((high - low).mean(axis=1), MASSES, atol=0.005)


def test_p_values_are_uniform_under_the_model_and_split_ties():
    replicated = RNG.normal(size=2000)
    chances = [checks.p_value(own, replicated) for own in RNG.normal(size=300)]
    assert stats.kstest(chances, "uniform").pvalue > 0.01
    assert checks.p_value(0.0, np.zeros(50)) == 0.5


def test_coverage_of_counts_says_what_replicates_reach():
    replicates, observed = RNG.poisson(2, (4000, 50)), RNG.poisson(2, 50)
    low, high = intervals(replicates, np.array([0.9]))
    coverage = checks.Coverage.of_intervals(observed, replicates, low, high)
    np.testing.assert_array_equal(coverage.inside[0], observed <= high[0])
    assert coverage.expected[0] == pytest.approx(stats.poisson(2).cdf(high[0]).mean(), abs=0.005)


def test_coverage_of_labels_uses_the_fewest_that_hold_the_mass():
    chances = np.tile([0.15, 0.8, 0.05], (3, 1))
    coverage = checks.Coverage.of_labels(np.arange(3), chances, MASSES)
    assert coverage.inside.tolist() == [[0, 1, 0], [1, 1, 0], [1, 1, 1]]
    np.testing.assert_allclose(coverage.expected, [0.8, 0.95, 1])


def test_bins_are_even_and_never_split_equal_values():
    chance = RNG.random(1000)
    binned = checks.Binned.by(chance)
    assert binned.sizes.tolist() == [100] * 10
    np.testing.assert_allclose(binned.means(chance), np.sort(chance).reshape(10, -1).mean(axis=1))
    assert checks.Binned.by(np.repeat([0.2, 0.7], [5, 95])).sizes.tolist() == [5, 95]


def test_steadying_removes_jitter_and_keeps_a_step():
    x = np.linspace(-1, 1, 49)
    noisy = x**2 + RNG.normal(0, 0.02, (20, 49))
    assert np.std(smoothed(x, noisy, 0.06) - x**2) < 0.01
    assert np.abs(smoothed(x, 1.0 * (x > 0), 0.01) - (x > 0)).max() <= 0.01 + 1e-12


def test_bands_along_a_grid_are_the_true_quantiles():
    x = np.linspace(0, 1, 49)
    mean = np.r_[3 * np.sin(3 * x), 0]
    found = Predictions(x, mean + RNG.normal(size=(2000, 50)), np.tile(mean, (2000, 1)), on_axis=x)
    low, high = found.bands(found.predicted, MASSES)
    reach = stats.norm.ppf((1 + MASSES) / 2)[:, None]
    assert np.abs(np.r_[low + reach, high - reach] - mean[:-1]).max() < 0.17
    np.testing.assert_allclose(found.centre(), mean[:-1], atol=1e-9)


def test_the_stretch_holds_the_data_and_ignores_wild_replicates():
    observed = RNG.normal(size=50)
    low, high = checks.joint_extent(observed, RNG.standard_cauchy((200, 50)) ** 3)
    assert -200 < low <= observed.min() and observed.max() <= high < 200


def test_a_subsample_is_ordered_repeatable_and_even():
    rows = subsample(np.arange(100_000), 2000)
    assert len(set(rows)) == 2000 and np.all(np.diff(rows) > 0)
    assert stats.kstest(rows / 1e5, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(rows, subsample(np.arange(100_000), 2000))


NESTED = """
g ~ Normal(0, 1)
a[site] ~ Normal(g * soil, 1)
b[2] ~ Normal(0, 1)
x ~ Normal(g, 1)
eta = a[site] + b[age > 50] + x * (sex == "F")
k ~ Binomial(n, logit_p=eta)
"""


def test_predictors_are_found_with_their_kinds():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index == 2))
    found = {each.name: each for each in predictors(build(NESTED, table), "k")}
    assert set(list(found)[:2]) == {"x", "age"} and list(found)[-2:] == ["soil", "n"]
    assert [name for name in sorted(found) if found[name].levels is not None] == ["sex", "site"]
    assert [name for name in found if found[name].extensible] == ["site"]
    assert [name for name in found if found[name].modelled] == ["x"]
    assert found["soil"].within == "site" and found["site"].levels[int(found["site"].typical)] == 20
    assert found["age"].grid().tolist() == list(range(20, 90))


def test_new_rows_hold_labels_of_the_columns_own_types():
    graph = build(NESTED, TABLE)
    every = predictors(graph, "k")
    values = {each: np.array([0.0, 3.0 if each.name == "site" else 1.0]) for each in every}
    columns = new_rows(graph, every, values)
    known, new = columns["site"].labels()
    assert known == 10 and new > 30
    assert columns["sex"].labels().tolist() == ["F", "M"]


@pytest.mark.parametrize("teams", [[1, 2, 3], ["a", "b", "c"]])
def test_new_groups_in_two_columns_of_one_axis_are_new_and_differ(teams):
    data = {"home": teams[:2], "away": teams[1:], "y": [0.1, 0.2]}
    graph = build("k[levels(home, away)] ~ Normal(0, 1)\ny ~ Normal(k[home] - k[away], 1)", data)
    every = predictors(graph, "y")
    columns = new_rows(graph, every, {each: np.array([2.0]) for each in every})
    assert len({*teams, *(column.labels()[0] for column in columns.values())}) == 5


def test_a_matrix_gives_a_predictor_for_each_column():
    data = {"X": TABLE[["x", "age"]], "y": TABLE.soil}
    graph = build("b[X.columns] ~ Normal(0, 1)\nmu = X @ b\ny ~ Normal(mu, 1)", data)
    assert [each.name for each in predictors(graph, "y")] == ["X[x]", "X[age]"]
    assert list(responses(graph)) == ["y", "mu"]


@pytest.mark.parametrize(
    ("line", "kind", "positional"),
    [
        ("x ~ Normal(m * age, 1)", "continuous", False),
        ("k ~ Poisson(exp(m * arange(len(k))))", "counts", True),
        ("flag ~ Bernoulli(logit_p=m * cumsum(x))", "binary", True),
        ("flag ~ Poisson(exp(m))", "counts", False),
        ("sex ~ Bernoulli(logit_p=m)", "binary", False),
        ("pet ~ Categorical(softmax([m, 0, 0]))", "labels", False),
    ],
)
def test_an_outcomes_kind_comes_from_its_line(line, kind, positional):
    graph = build(f"m ~ Normal(0, 1)\n{line}", TABLE)
    variable, simulate = (
        graph.variables[line.split()[0]],
        partial(prior_predictive, graph, 5, 1, {}),
    )
    assert (kind_of(variable)[0], not can_vary(simulate, graph, variable)) == (kind, positional)


def test_a_measurement_of_a_latent_value_is_a_predictor():
    source = (
        "t[len(x)] ~ Normal(0, 1)\nx ~ Normal(t, soil)\nb ~ Normal(0, 1)\nk ~ Poisson(exp(b * t))"
    )
    graph = build(source, TABLE)
    assert [(p.name, p.modelled) for p in predictors(graph, "k")] == [("x", True), ("soil", False)]
    assert [p.name for p in predictors(graph, "x")] == ["soil"]


def test_completed_censored_values_have_the_uncensored_distribution():
    true, limit = RNG.exponential(size=(2, 2000))
    sides, replicates = 1.0 * (true > limit), RNG.exponential(size=(500, 2000))
    found = checks.impute_censored(np.minimum(true, limit), sides, replicates)
    assert stats.kstest(found, "expon").pvalue > 0.01
    assert np.all(np.where(sides, found >= limit, found == true))


PRIORS = """
μ ~ Normal(-1, sd=10)  # 10 stays in a comment
w ~ Normal(0, 1 / 30)
p ~ Bernoulli(0.9)
s ~ Uniform(0, 100)
j ~ DiscreteUniform(0, 8)
a[site] ~ DP(2, Normal(0, 5), K=6)
x ~ Normal(μ + w + p + j + a[site], s)
"""


def test_an_edit_changes_the_constants_and_nothing_else():
    first, second, *_ = build(PRIORS, TABLE).prior_constants
    text = sensitivity.edited(PRIORS, {first: 0.25, second: 1200.0})
    assert text == PRIORS.replace("Normal(-1, sd=10)", "Normal(0.25, sd=1200)")
    assert sensitivity.edited(PRIORS, {first: -1.0}) == PRIORS


def test_alternatives_suit_their_argument():
    graph = build(PRIORS, TABLE)
    offered = {
        (c.variable[0], c.argument, c.value): sensitivity.alternatives(graph, c, 10.0)
        for c in graph.prior_constants
    }
    assert all(value in values for (_, _, value), values in offered.items())
    ends = {key: values[[0, -1]].tolist() for key, values in offered.items()}
    assert ends["μ", "mu", -1] == [-31, 29] and ends["μ", "sd", 10] == [0.1, 1000]
    assert ends["w", "sigma", 30] == [0.3, 3000] and ends["s", "upper", 100] == [1, 10_000]
    assert ends["p", "p", 0.9] == [0.001, 0.999] and ends["a", "sigma", 5] == [0.05, 500]
    assert not np.any(offered["j", "upper", 8] % 1)
