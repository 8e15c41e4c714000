"""Long identifiers, time zones, and columns of Polars and Arrow."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from densities import log_density, refusal
from scipy import stats

from jbayes import ModelError, fit
from jbayes.data import to_column
from jbayes.language import build

A, B, C = (10**18 + k for k in (1, 2, 3))
GROUPS = "a[g] ~ Flat(); y ~ Normal(a[g], 1)"
NEW_YORK = ZoneInfo("America/New_York")


def value(expression, data, scope=None):
    graph = build(f"r = {expression}; target += 0", data, scope, gaps=False)
    if "r" not in graph.variables:  # Without the check of gaps, a line that fails is left out.
        build(f"r = {expression}; target += 0", data, scope)
    return graph.variables["r"].node.value.tolist()


@pytest.mark.parametrize(
    "ids",
    [
        [A, None, B],
        [A, np.nan, B],
        [Decimal(A), None, Decimal(B)],
        np.ma.array([A, 0, B], mask=[0, 1, 0]),
        {"p": A, "q": None, "r": B},
        *(pd.array([A, None, B], kind) for kind in ("Int64", "UInt64", "int64[pyarrow]", object)),
        pd.Categorical([A, None, B]),
        *(pl.Series([A, None, B], dtype=kind) for kind in (pl.Int64, pl.UInt64, pl.Int128)),
        pa.array([A, None, B]),
        pa.chunked_array([[A], [None, B]]),
        pa.array([A, None, B]).dictionary_encode(),
    ],
)
def test_long_identifiers_with_a_gap_stay_apart(ids):
    np.testing.assert_array_equal(value(f"g == {B}", None, {"g": ids}), [0, np.nan, 1])
    assert list(to_column("g", ids).levels) == [A, B]


@pytest.mark.parametrize("first", [2**53, -(2**63), 2**63 - 2, 2**64 - 3, 10**30])
def test_long_identifiers_in_tests_subscripts_and_lists(first):
    ids = [first, first + 1, first + 2]
    data = {"g": pd.Series(ids), "h": pd.Series([5, *ids[:0:-1]], dtype=object), "y": [0, 1, 2]}
    assert value(f"g == {ids[1]}", data) == [0, 1, 0]
    assert value(f"{ids[0]} < g <= {ids[1]}", data) == [0, 1, 0]
    assert value("g == k", data, {"k": ids[2]}) == [0, 0, 1]
    assert value(f"g == [{ids[0]}, 7, {ids[1]}]", data) == [1, 0, 0]
    assert value("(g == h) + (g < h)", data) == [first < 5, 1, 0]
    assert value(
        f"w[[{ids[2]}, {ids[0]}]]", data, {"w": dict(zip(ids, [7, 8, 9], strict=True))}
    ) == [9, 7]
    source = f"a[levels(g, h)] ~ Flat(); y ~ Normal(a[g] - a[{ids[1]}], 1)"
    assert list(build(source, data).variables["a"].axes[0].labels) == sorted([5, *ids])
    found = log_density(f"a[g] ~ Flat(); y ~ Normal(a[g] - a[{ids[1]}], 1)", data, {"a": [1, 2, 4]})
    assert found == pytest.approx(stats.norm.logpdf([0, 1, 2], [-1, 0, 2]).sum())


def test_a_long_literal_is_not_its_rounded_neighbour_and_is_still_a_number():
    assert value(f"g == {2**53 + 1}", {"g": [2**53, 1]}) == [0, 0]
    assert value(f"x * {10**20}", {"x": [1, 2]}) == [1e20, 2e20]
    assert value("t / 1e18 + (t > 1.5e18)", {"t": [10**18, 2 * 10**18]}) == [1, 3]


@pytest.mark.parametrize(
    ("source", "ids", "words"),
    [
        (GROUPS, [float(A), float(B)], 'dtype="Int64"'),
        (f"m ~ Flat(); y ~ Normal(m * (g == {A}), 1)", [float(A), float(B)], 'dtype="Int64"'),
        ("m ~ Flat(); y ~ Normal(m * (g == 10^18 + 1), 1)", [A, B], "in full"),
        ("m ~ Flat(); y ~ Normal(m * (g % 2), 1)", [A, 2 * A], "floats"),
        ("m ~ Flat(); y ~ Normal(m * (g - min(g)), 1)", [A, B], "too long for a float"),
    ],
)
def test_identifiers_that_floats_would_merge_are_refused(source, ids, words):
    assert words in str(refusal(source, {"g": ids, "y": [0, 1]}))


NARROW = np.float32([2**24, 2**24 + 1, 2**24 + 2])


@pytest.mark.parametrize(
    "ids",
    [
        NARROW,
        list(NARROW),
        np.float16([2048, 2049, 5]),
        np.ma.masked_array(NARROW, [0, 0, 1]),
        pd.Series([*NARROW[:2], None], dtype="Float32"),
        pl.Series(NARROW),
    ],
)
def test_identifiers_that_a_narrow_float_has_merged_are_refused(ids):
    assert "may have become one" in refusal(GROUPS, {"g": ids, "y": [0, 1, 2]}).cause


@pytest.mark.parametrize(
    "use",
    [f"g == {2**24 + 1}", "h == g", "g % 2", "w[g]", "w[X[:, 'g']]", "lag(h, init=0, by=g)"],
)
def test_a_narrow_float_is_no_identifier_in_any_use_but_is_still_a_number(use):
    table = pd.DataFrame({"g": NARROW, "h": 2**24 + np.arange(3)})
    scope = {"w": pd.Series([1, 2, 3], table.h), "X": table}
    error = refusal(f"m ~ Flat(); h ~ Normal(m * ({use.replace('h', 'X.h')}), 1)", table, scope)
    assert "exact to 16,777,216" in error.cause
    assert value(f"g / 2 - 2^23 + (g == 0) + (g > {2**24})", table) == [0, 0, 2]
    assert value("w[g]", {"g": table.h.astype(float)}, scope) == [1, 2, 3]
    assert value("w[g]", {"g": np.float32([2**24 - 1])}, {"w": {2**24 - 1: 7}}) == [7]


def test_new_identifiers_in_a_narrow_float_are_refused():
    for kind in (int, "category"):
        data = {"g": pd.Series(2**24 + np.arange(3), dtype=kind), "y": [0, 1, 2]}
        source = "a[g] ~ Bernoulli(0.5); y ~ Normal(a[g], 1)"
        with pytest.raises(ModelError, match="may have become one"):
            fit(source, data, chains=1, draws=4, quiet=True).predict({"g": NARROW})


def test_tuples_of_any_length_label_a_dict():
    assert list(to_column("w", {("a",): 1, ("a", 2): 2}).index) == ["a", "a, 2"]


EVENINGS = [
    dt.datetime(2020, 2, 29, 23, tzinfo=NEW_YORK),
    None,
    dt.datetime(2020, 3, 1, 1, tzinfo=NEW_YORK),
]


@pytest.mark.parametrize(
    "days",
    [
        EVENINGS,
        pd.Series(EVENINGS),
        pl.Series(EVENINGS),
        pa.array(EVENINGS),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(EVENINGS))),
    ],
)
def test_a_time_zone_is_kept(days):
    for text in ("2020-03-01", "2020-03-01T05:00Z", "2020-03-01 06:00+01:00"):
        np.testing.assert_array_equal(value(f"day < '{text}'", {"day": days}), [1, np.nan, 0])
    utc = pd.to_datetime(pd.Series(EVENINGS), utc=True)
    np.testing.assert_array_equal(value("day <= utc", {"day": days, "utc": utc}), [1, np.nan, 1])


def test_times_whose_zone_is_in_doubt_are_refused():
    zoned, naive = EVENINGS[0], dt.datetime(2020, 3, 1)
    for other in (naive, naive.replace(tzinfo=dt.UTC)):
        with pytest.raises(ModelError, match="mixes time zones"):
            value("day < '2020-03-01'", {"day": [zoned, other]})
        mended = pd.to_datetime(pd.Series([zoned, other]), utc=True).dt.tz_convert(NEW_YORK)
        assert value("day < '2020-03-01'", {"day": mended}) == [1, 1]
    with pytest.raises(ModelError, match="no time zone"):
        value("a == b", {"a": [zoned, zoned], "b": [naive, naive]})
    with pytest.raises(ModelError, match="happens twice"):
        value("a < '2020-11-01 01:30'", {"a": [zoned, zoned]})


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        [0.5, None, 2.0],
        [True, None, False],
        ["b", None, "a"],
        [Decimal("1.50"), None, Decimal("2.25")],
        [dt.date(2020, 1, 2), None, dt.date(2020, 1, 1)],
        [dt.timedelta(days=2), None, dt.timedelta(hours=1)],
        [dt.time(9), None, dt.time(8)],
        [[1.0, 2.0], None, [3.0, None]],
        [None, None, None],
    ],
)
def test_every_library_gives_the_column_that_pandas_does(values):
    expected = to_column("x", pd.Series(values, dtype=object))
    assert np.isnan(expected.values[1]).all()
    arrow = pa.array(values)
    backed = pd.Series(pd.arrays.ArrowExtensionArray(arrow))
    for other in (pl.Series(values), arrow, pa.chunked_array([arrow[:1], arrow[1:]]), backed):
        column = to_column("x", other)
        np.testing.assert_array_equal(column.labels(), expected.labels())
        assert (column.ordered, column.boolean) == (expected.ordered, expected.boolean)


@pytest.mark.parametrize(
    "make",
    [pa.table, pa.record_batch, lambda d: pl.DataFrame(d).cast({"X": pl.Array(pl.Float64, 2)})],
)
def test_a_table_with_a_matrix_in_a_column(make):
    table = make({"X": [[1.0, 2.0], [0.0, 1.0]], "y": [1.0, 2.0]})
    for data in (table, {"t": table}):
        found = log_density("b[2] ~ Flat(); y ~ Normal(X @ b, 1)", data, {"b": [1, 3]})
        assert found == pytest.approx(stats.norm.logpdf([1, 2], [7, 3]).sum())


def test_an_arrow_table_is_a_matrix_with_labelled_columns():
    table = pa.table({"p": [1, 2], "q": [3, 4]})
    assert value('X[:, "q"] + X.p + len(X.columns)', {"X": table}) == [6, 8]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"g": pl.Series([[1], [1, 2]]), "y": [0, 1]}, "unequal length"),
        ({"g": pl.Series([{"a": 1}, {"a": 2}]), "y": [0, 1]}, "records"),
        ({"g": pa.array([{"a": 1}, {"a": 2}]), "y": [0, 1]}, "records"),
        (pl.LazyFrame({"g": [1], "y": [0]}), ".collect()"),
    ],
)
def test_columns_that_are_not_plain_are_explained(data, words):
    assert words in str(refusal(GROUPS, data))


@pytest.mark.parametrize(
    ("expression", "x", "words"),
    [
        ("x < '2020-03-01'", ["2/28/2020", "3/2/2020"], "pd.to_datetime"),
        ("2 * x", ["\uff11\uff12", "3"], "NFKC"),
    ],
)
def test_text_that_stands_for_dates_or_digits_is_explained(expression, x, words):
    with pytest.raises(ModelError, match=words):
        value(expression, {"x": x})
