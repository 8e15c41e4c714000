import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from jbayes.data import to_column
from jbayes.data.frozen import digest
from jbayes.errors import ModelError
from jbayes.storage.codec import Encoder, round_trip

DAYS = pd.date_range("2020-03-28", periods=3)
COLUMNS = {
    "float": [1.5, np.nan, -np.inf],
    "float32": np.float32([0.1, 2, 3]),
    "large": [2**62 + 1, -1, 0],
    "uint8": np.uint8([255, 0, 1]),
    "bool": [True, False, True],
    "text": ["é", None, "a/b\0"],
    "object": pd.array(["a", 1, np.nan], dtype=object),
    "Int64": pd.array([2**62 + 1, None, 3], dtype="Int64"),
    "Float64": pd.array([0.5, None, 3], dtype="Float64"),
    "boolean": pd.array([True, None, False], dtype="boolean"),
    "string": pd.array(["b", None, "b"], dtype="string"),
    "arrow": pd.array([1, None, 3], dtype="int64[pyarrow]"),
    "ordered": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
    "binned": pd.cut([1, 5, 9], [0, 3, 10]),
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5, minutes=30))),
    "spans": pd.to_timedelta([1, None, 3], unit="h"),
    "months": pd.period_range("2020-01", periods=3, freq="M"),
    "days": [datetime.date(2020, 1, d) for d in (1, 2, 3)],
    "decimal": [decimal.Decimal("1.10")] * 3,
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_values_levels_and_index(name):
    series = pd.Series(COLUMNS[name])
    column = to_column(name, series.set_axis(pd.Index(series, tupleize_cols=False)))
    back = round_trip(column)
    np.testing.assert_array_equal(back.values, column.values, strict=True)
    pd.testing.assert_index_equal(back.index, column.index, exact=True)
    if column.levels is not None:
        pd.testing.assert_index_equal(back.levels, column.levels, exact=True)
    assert digest(back) == digest(column)


def test_a_table_keeps_its_column_names():
    back = round_trip(to_column("X", pd.DataFrame({"b": [1, 2], "a": [3, 4]})))
    assert list(back.inner[0]) == ["b", "a"] and back.values.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.zeros((4, 0)),
        np.array(2.5),
        np.array([["a", "bc"]]),
        np.array(["2020-01-01"], dtype="datetime64[D]"),
    ],
    ids=repr,
)
def test_an_array_keeps_its_shape_and_type(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


def test_plain_values_come_back_equal():
    value = {"K": 3, 1: [None, 2.0, ("a", True)], "r": range(1, 9, 2), "t": DAYS[0], "b": b"x"}
    assert round_trip(value) == value


def test_equal_arrays_are_stored_once():
    encoder = Encoder()
    encoder.encode([np.arange(9.0), np.arange(9.0).reshape(3, 3), np.arange(9.0) + 1])
    assert len(encoder.arrays) == 2


def test_an_object_that_would_need_a_pickle_is_refused():
    with pytest.raises(ModelError, match="`object` cannot be saved"):
        Encoder().encode({"label": object()})
