"""`by=` and `along=`: the order of a series, and the times that are refused."""

import numpy as np
import pandas as pd
import pytest

from jbayes.data.times import skips, ticks
from jbayes.library.series import Series


@pytest.mark.parametrize("seed", range(5))
def test_series_agree_with_a_grouped_shift(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"t": rng.permutation(200), "g": rng.integers(1 + 9 * seed, size=200)})
    series = Series.sorted_by(table.t.to_numpy(), table.g.to_numpy())
    rows = table.assign(row=table.index).sort_values("t").groupby("g").row
    for k in (1, 2, 7):
        assert series.earlier(k).tolist() == rows.shift(k).fillna(-1).sort_index().tolist()
    assert series.step.tolist() == rows.cumcount().sort_index().tolist()
    assert series.first.tolist() == rows.transform("first").sort_index().tolist()


EVEN = {
    **{
        freq: pd.date_range("1990-01-01", periods=30, freq=freq)
        for freq in ("h", "D", "B", "W", "4W", "MS", "ME", "BME", "QE", "YS")
    },
    "clocks change, daily": pd.date_range("2023-03-10", periods=30, tz="Europe/Paris"),
    "clocks change, hourly": pd.date_range("2023-10-28 12:00", periods=30, freq="h", tz="CET"),
    "periods": pd.period_range("2020Q1", periods=30, freq="Q"),
    "durations": pd.to_timedelta(np.arange(30) * 5, "min"),
}


@pytest.mark.parametrize("name", EVEN)
def test_only_a_dropped_time_is_a_skipped_step(name):
    assert not skips(np.diff(ticks(EVEN[name]))).any()
    assert np.flatnonzero(skips(np.diff(ticks(EVEN[name].delete(12))))).tolist() == [11]


def test_rounded_times_are_even_and_irregular_ones_skip_nothing():
    months = np.round(1990 + np.arange(60) / 12, 3)
    assert not skips(np.diff(months)).any()
    assert skips(np.diff(np.delete(months, 5))).sum() == 1
    rng = np.random.default_rng(0)
    assert not skips(rng.exponential(size=50)).any()
    assert not skips(rng.integers(25, 70, size=50)).any()
