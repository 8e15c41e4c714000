"""One value of the data or the notebook, copied into plain arrays."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.hints import why_not_numbers
from jbayes.errors import ModelError

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True, eq=False)
class Column:
    """A number, a column or a matrix. Its first axis is its rows."""

    values: np.ndarray
    """Float64, with NaN at the gaps. For labels, positions in `levels`."""
    levels: pd.Index | None = None
    index: pd.Index | None = None
    """The rows' labels, if they have any, under the name that the user gave them."""
    inner: tuple[pd.Index | None, ...] = ()
    """The labels of the further axes, such as a table's column names."""
    ordered: bool = False
    """Whether the order of `levels` has a meaning: an ordered categorical, or dates."""
    listed: bool = False
    """Whether it is a list of names, whose own order an axis keeps."""
    boolean: bool = False
    integer: bool = False

    def labels(self) -> np.ndarray:
        """The values as the user had them: numbers, or labels with None at the gaps."""
        if self.levels is None:
            return self.values
        table = np.append(self.levels.to_numpy(dtype=object), np.array(None))
        return table[np.nan_to_num(self.values, nan=-1).astype(int)]


def is_table(value: Any) -> bool:
    """Whether a value is a pandas or Polars table."""
    return isinstance(value, pd.DataFrame) or hasattr(value, "get_columns")


def as_labels(values: Any) -> pd.Index:
    """Values as labels. Whole floats become integers, since a gap makes a column of codes float."""
    index = pd.Index(values)
    if isinstance(index, pd.MultiIndex):
        return pd.Index([", ".join(map(str, parts)) for parts in index])
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if index.dtype.kind == "f" and np.all((np.abs(index) < 2**53) & (np.round(index) == index)):
        index = index.astype(np.int64)
    return index.rename(None)


def sorted_labels(labels: Any) -> pd.Index:
    """The distinct labels in order. Labels of mixed types go by their text."""
    distinct = as_labels(labels).unique()
    try:
        return distinct.sort_values()
    except TypeError:
        return distinct[np.argsort([str(label) for label in distinct], kind="stable")]


def to_column(name: str, value: Any) -> Column:
    """A copy of a number, label, list, array, Series, DataArray, table or dict of numbers."""
    if isinstance(value, Column):
        return value
    if is_table(value):
        return _matrix(name, value)
    if isinstance(value, dict) and all(map(pd.api.types.is_scalar, value.values())):
        value = pd.Series(value).rename_axis("key")
    if isinstance(value, pd.Series):
        named = None if value.index.name is None else str(value.index.name)
        return replace(_flat(name, value), index=as_labels(value.index).rename(named))
    if hasattr(value, "null_count"):
        return _flat(name, _from_polars(value))
    if isinstance(value, pd.MultiIndex):
        value = as_labels(value)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        column = _flat(name, pd.Series(value))
    else:
        column = _array(name, value)
    if hasattr(value, "dims") and value.ndim:
        first, *rest = (
            as_labels(value.indexes[dim]) if dim in value.indexes else None for dim in value.dims
        )
        first = None if first is None else first.rename(str(value.dims[0]))
        return replace(column, index=first, inner=tuple(rest))
    if isinstance(value, list | tuple | pd.Index) and column.values.ndim == 1:
        return replace(column, listed=len(pd.unique(column.values)) == len(column.values))
    return column


def _array(name: str, value: Any) -> Column:
    scalar = isinstance(value, numbers.Number | str | pd.Timestamp)
    if not (scalar or isinstance(value, list | tuple | range) or hasattr(value, "__array__")):
        raise ModelError(
            f"`{name}` is a {type(value).__name__}, not a number, a list, an array or a table.",
            f"Convert it in another cell{' with `.toarray()`' * hasattr(value, 'toarray')}.",
        )
    array = np.array(value, dtype=object) if isinstance(value, list | tuple) else np.asarray(value)
    flat = array.ravel()
    if np.ma.is_masked(value):
        flat = np.where(np.ma.getmaskarray(value).ravel(), None, flat)  # type: ignore[call-overload]
    column = _flat(name, pd.Series(flat.astype(object) if flat.dtype.kind in "SV" else flat))
    return replace(column, values=column.values.reshape(array.shape))


def _from_polars(series: Any) -> pd.Series:
    if hasattr(series.dtype, "categories") and type(series.dtype).__name__ == "Enum":
        order = series.dtype.categories.to_list()
        return pd.Series(pd.Categorical(series.to_list(), order, ordered=True))
    return pd.Series(series.to_numpy())


def _flat(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = as_labels(series.cat.categories)
        return Column(_codes(series.cat.codes), levels, ordered=bool(series.cat.ordered))
    present = series.dropna()
    kind = pd.api.types.infer_dtype(present) if len(present) else "empty"
    # Identifiers past 2**53 would merge as floats.
    if kind in _NUMERIC and not (kind == "integer" and present.abs().max() > 2**53):
        values = np.full(len(series), np.nan)
        values[series.notna().to_numpy()] = present.to_numpy(dtype=float)
        return Column(values, boolean=kind == "boolean", integer=kind == "integer")
    if kind == "complex" or (kind.startswith("mixed") and present.map(np.ndim).any()):
        raise ModelError(
            f"`{name}` holds complex numbers, or lists of unequal length.",
            "Give one real number or label for each entry, with NaN where one is missing.",
        )
    dated = kind in ("date", "datetime", "datetime64")
    if dated:
        series = pd.to_datetime(series)
    codes, found = pd.factorize(series)
    levels = sorted_labels(found)
    codes = np.append(levels.get_indexer(found), -1)[codes]
    return Column(_codes(codes), levels, ordered=dated or kind in ("period", "timedelta64"))


def _codes(codes: Any) -> np.ndarray:
    return np.where(np.asarray(codes) < 0, np.nan, np.asarray(codes, dtype=float))


def _matrix(name: str, table: Any) -> Column:
    names = as_labels(list(table.columns))
    if not names.is_unique or not len(names):
        raise ModelError(f"`{name}` needs columns of distinct names.", "Rename or add columns.")
    columns = [to_column(f"{name}.{label}", table[label]) for label in table.columns]
    for label, column in zip(names, columns, strict=True):
        if column.levels is not None:
            cause, remedy = why_not_numbers(f"{name}.{label}", column.levels)
            raise ModelError(f"`{name}` is used as a matrix, but {cause}", remedy)
    values = np.stack([column.values for column in columns], axis=1)
    return Column(values, index=columns[0].index, inner=(names,))
