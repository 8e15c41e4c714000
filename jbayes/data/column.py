"""One value of the data or the notebook, copied into plain arrays."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.dates import as_dates
from jbayes.data.foreign import column_names, columns_of, conversion_hint, is_table, to_pandas
from jbayes.data.hints import why_not_numbers
from jbayes.data.labels import (
    EXACT_INTEGERS,
    as_labels,
    has_long_integers,
    require_apart,
    sorted_labels,
)
from jbayes.errors import ModelError

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_ORDERED = {"date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"}
_SCALARS = (numbers.Number, str, datetime.date, datetime.time, datetime.timedelta)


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
    exact: int = EXACT_INTEGERS
    """Lower if it came in a narrow float, and passes the size at which that skips integers."""
    dotted: bool = False
    """Whether a dot is part of its own name, as in `Sepal.Width`, and follows no table's."""

    def split(self, name: str) -> tuple[str, str]:
        """The table in the name by which it was read, or "" if that has none; and its own name."""
        table, dot, own = name.partition(".")
        return (table, own) if dot and not self.dotted else ("", name)

    def labels(self) -> np.ndarray:
        """The values as the user had them: numbers, or labels with None at the gaps."""
        if self.levels is None:
            return self.values
        table = np.append(self.levels.to_numpy(dtype=object), np.array(None))
        return table[np.nan_to_num(self.values, nan=-1).astype(int)]

    def like(self, other: Column) -> Column:
        """No more exact than the other, and its integers as labels if the other's had to be."""
        if self.levels is not None and other.exact < EXACT_INTEGERS:
            require_apart(other.values, other.exact, "A column of identifiers")
        if self.levels is not None or not (self.integer and has_long_integers(other.levels)):
            return replace(self, exact=other.exact) if other.exact < self.exact else self
        codes, found = pd.factorize(self.values.ravel(), sort=True)
        return replace(
            self, values=_codes(codes).reshape(self.values.shape), levels=as_labels(found)
        )


def to_column(name: str, value: Any) -> Column:
    """A copy of a number, label, list, array, Series, DataArray, table or dict of numbers."""
    if isinstance(value, Column):
        return value
    if is_table(value):
        return _matrix(name, value)
    if isinstance(value, dict) and all(map(pd.api.types.is_scalar, value.values())):
        # As objects, since a gap would turn the integers of a dict into floats.
        value = pd.Series(np.array([*value.values()], object), as_labels([*value]))
        value = value.rename_axis("key")
    if isinstance(value, pd.Series):
        named = None if value.index.name is None else str(value.index.name)
        return replace(_series(name, value), index=as_labels(value.index).rename(named))
    if isinstance(value := to_pandas(value), pd.Series):
        return _series(name, value)
    if isinstance(value, pd.MultiIndex):
        value = as_labels(value)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        column = _series(name, pd.Series(value))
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
    scalar = isinstance(value, _SCALARS)
    if not (scalar or isinstance(value, list | tuple | range) or hasattr(value, "__array__")):
        raise ModelError(
            f"`{name}` is a {type(value).__name__}, not a number, a list, an array or a table.",
            f"Convert it in another cell{conversion_hint(value)}.",
        )
    array = np.array(value, dtype=object) if isinstance(value, list | tuple) else np.asarray(value)
    flat = array.ravel()
    if np.ma.is_masked(value):
        gap: Any = np.nan if flat.dtype.kind == "f" else None
        flat = np.where(np.ma.getmaskarray(value).ravel(), gap, flat)
    column = _flat(name, pd.Series(flat.astype(object) if flat.dtype.kind in "SV" else flat))
    return replace(column, values=column.values.reshape(array.shape))


def _series(name: str, series: pd.Series) -> Column:
    """A column, or a matrix if each of its entries is a list of one length."""
    series = to_pandas(series)
    present = series.dropna() if series.dtype == object else series[:0]
    if not len(present) or not all(isinstance(row, list | np.ndarray) for row in present):
        return _flat(name, series)
    blank = np.full(np.array(present.iloc[0], dtype=object).shape, None)
    rows = [
        blank if gap else np.array(row, dtype=object)
        for row, gap in zip(series, series.isna(), strict=True)
    ]
    if any(row.shape != blank.shape for row in rows):
        raise _not_plain(name, "lists of unequal length")
    return _array(name, np.stack(rows))


def _not_plain(name: str, what: str) -> ModelError:
    return ModelError(
        f"`{name}` holds {what}.",
        "Give one real number or label for each entry, with NaN where one is missing.",
    )


def _flat(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = as_labels(series.cat.categories)
        return Column(_codes(series.cat.codes), levels, ordered=bool(series.cat.ordered))
    present = series.dropna()
    kind = pd.api.types.infer_dtype(present) if len(present) else "empty"
    if kind in _NUMERIC:
        if not _are_long_integers(present, kind):
            values = np.full(len(series), np.nan)
            values[series.notna().to_numpy()] = present.to_numpy(dtype=float)
            exact = _exact_up_to(present.to_numpy()) if "float" in kind else EXACT_INTEGERS
            return Column(values, boolean=kind == "boolean", integer=kind == "integer", exact=exact)
        if series.dtype == object:
            series = pd.Series([None if pd.isna(x) else int(x) for x in series], dtype=object)
    elif kind == "complex":
        raise _not_plain(name, "complex numbers")
    elif kind.startswith("mixed"):
        if any(isinstance(entry, dict | set) for entry in present):
            cause = f"`{name}` holds records, not numbers or labels."
            raise ModelError(cause, "Give each field a column, as `unnest` does in Polars.")
        if present.map(np.ndim).any():
            raise _not_plain(name, "lists of unequal length")
    elif kind in ("date", "datetime", "datetime64"):
        series = as_dates(name, series)
    elif kind in ("timedelta", "timedelta64"):
        series = pd.to_timedelta(series)
    codes, found = pd.factorize(series)
    levels = sorted_labels(found)
    codes = np.append(levels.get_indexer(as_labels(found)), -1)[codes]
    return Column(_codes(codes), levels, ordered=kind in _ORDERED)


def _exact_up_to(floats: np.ndarray) -> int:
    """The `Column.exact` of these numbers."""
    types = {*map(type, floats)} if floats.dtype == object else {floats.dtype.type}
    ends = [2 ** (np.finfo(each).nmant + 1) for each in types & {np.float16, np.float32}]
    return min((end for end in ends if abs(floats).max() >= end), default=EXACT_INTEGERS)


def _are_long_integers(present: pd.Series, kind: str) -> bool:
    """Whether these numbers are identifiers that would merge as floats, and so must be labels."""
    if kind not in ("integer", "decimal", "mixed-integer-float"):
        return False
    if present.min() > -EXACT_INTEGERS and present.max() < EXACT_INTEGERS:
        return False
    # A float among them is only a short identifier that a gap elsewhere turned into one.
    return kind == "integer" or all(
        abs(x) < (EXACT_INTEGERS if isinstance(x, float) else np.inf) and x == int(x)
        for x in present
    )


def _codes(codes: Any) -> np.ndarray:
    return np.where(np.asarray(codes) < 0, np.nan, np.asarray(codes, dtype=float))


def _matrix(name: str, table: Any) -> Column:
    names = as_labels(column_names(table))
    if not names.is_unique or not len(names):
        raise ModelError(f"`{name}` needs columns of distinct names.", "Rename or add columns.")
    columns = [to_column(f"{name}.{k}", v) for k, v in zip(names, columns_of(table), strict=True)]
    for label, column in zip(names, columns, strict=True):
        if column.values.ndim > 1:
            cause = f"`{name}` is used as a matrix, but its column `{label}` holds lists."
            raise ModelError(cause, f"That column is a matrix itself: write `{name}.{label}`.")
        if column.levels is not None:
            cause, remedy = why_not_numbers(f"{name}.{label}", column.levels)
            raise ModelError(f"`{name}` is used as a matrix, but {cause}", remedy)
    values = np.stack([column.values for column in columns], axis=1)
    return Column(
        values, index=columns[0].index, inner=(names,), exact=min(c.exact for c in columns)
    )
