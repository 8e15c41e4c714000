"""Polars and Arrow values as pandas ones. Neither library is imported unless the user has it."""

from __future__ import annotations

import sys
from typing import Any

import pandas as pd


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` for classes given by name, without importing their module."""
    classes = (getattr(sys.modules.get(module), name, ()) for name in names)
    return issubclass(type(value), tuple(classes))


def is_table(value: Any) -> bool:
    """Whether a value is a pandas, Polars or Arrow table."""
    return (
        isinstance(value, pd.DataFrame)
        or is_a(value, "polars", "DataFrame")
        or is_a(value, "pyarrow", "Table", "RecordBatch")
    )


def column_names(table: Any) -> list[Any]:
    """The labels of a table's columns."""
    is_arrow = is_a(table, "pyarrow", "Table", "RecordBatch")
    return list(table.schema.names if is_arrow else table.columns)


def columns_of(table: Any) -> list[Any]:
    """A table's columns, in its own library's type."""
    if isinstance(table, pd.DataFrame):
        return [column for _, column in table.items()]
    return table.get_columns() if is_a(table, "polars", "DataFrame") else table.columns


def conversion_hint(value: Any) -> str:
    """How to make data of a value that is not quite data, if that is known."""
    if is_a(value, "polars", "LazyFrame"):
        return " with `.collect()`"
    return " with `.toarray()`" if hasattr(value, "toarray") else ""


def to_pandas(value: Any) -> Any:
    """A column of Polars, of Arrow or backed by Arrow as a plain Series. Others are left alone."""
    if is_a(value, "polars", "Series"):
        return _from_polars(value)
    if is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(value)
    if is_a(value, "pyarrow", "Scalar"):
        return value.as_py()
    if isinstance(value, pd.Series) and isinstance(value.dtype, pd.ArrowDtype):
        return _from_arrow(value.array.__arrow_array__()).set_axis(value.index)  # type: ignore[attr-defined]
    return value


def _from_polars(series: Any) -> pd.Series:
    polars, kind = sys.modules["polars"], series.dtype
    if kind == polars.Enum:
        order = kind.categories.to_list()
        return pd.Series(pd.Categorical(series.to_list(), order, ordered=True))
    if kind == polars.Datetime and kind.time_zone:
        return pd.Series(series.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
    if kind.is_integer() and "128" not in str(kind):
        # With a null, `to_numpy` would give floats, in which long identifiers merge.
        values, gaps = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, gaps))
    if kind.is_nested() or kind.is_integer():
        return pd.Series(series.to_list(), dtype=object)
    return pd.Series(series.to_numpy())


def _from_arrow(array: Any) -> pd.Series:
    types = sys.modules["pyarrow"].types
    if types.is_nested(array.type):
        return pd.Series(array.to_pylist(), dtype=object)
    series = array.to_pandas(integer_object_nulls=True, date_as_object=False)
    return pd.Series(series).reset_index(drop=True)
