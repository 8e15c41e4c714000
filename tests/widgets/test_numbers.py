import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jbayes.widgets.charts.marginal import Bins
from jbayes.widgets.estimates import density, extent
from jbayes.widgets.formatting import format_number, percent


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [
        (1851.237, 12.0, "1851.2"),
        (-0.0001, 1.0, "0.00"),
        (1_000_000_000.1234, 0.5, "1,000,000,000.123"),
        (-1.2345e-9, None, "−1.23e−09"),
        (73_123_456, None, "73,123,456"),
        (4.2e12, 1e11, "4.200e+12"),
        (0.0, None, "0.00"),
        (float("nan"), 1.0, ""),
    ],
)
def test_numbers_are_written_to_the_figures_that_matter(value, scale, text):
    assert format_number(value, scale) == text


@pytest.mark.parametrize("truth", [stats.norm(3, 2), stats.expon(), stats.uniform()])
def test_density_follows_the_truth_up_to_its_bounds(truth):
    draws = truth.rvs(20_000, random_state=0)
    grid, height = density(draws, *extent(draws))
    np.testing.assert_allclose(height, truth.pdf(grid), atol=0.1 * truth.pdf(grid).max())


def test_shares_of_a_whole_add_up_to_it_as_written():
    assert [percent(share) for share in (0, 0.0002, 0.1234, 1)] == ["0%", "0.02%", "12.3%", "100%"]
    for count in range(5, 3996):
        both = (float(percent(n / 4000)[:-1]) for n in (count, 4000 - count))
        assert sum(both) == pytest.approx(100)


def test_long_tails_do_not_crush_the_picture():
    low, high = extent(stats.cauchy.rvs(size=4000, random_state=0))
    assert -40 < low < -12 < 12 < high < 40


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(-25, 25), min_size=1), st.sampled_from([0, 1851, 10**9]))
def test_every_whole_number_falls_in_its_own_bar(numbers, shift):
    values = np.array(numbers, dtype=float) + shift
    bins = Bins.of(values, discrete=True)
    np.testing.assert_allclose(bins.shares(values), [np.mean(values == c) for c in bins.centres])
    assert bins.shares(values).sum() == pytest.approx(1)
