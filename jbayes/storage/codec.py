"""Columns, labels, arrays and plain values as JSON plus numeric arrays, with no pickle.

Decoding builds only the types that are listed here, so a file can run no code.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import ModelError

Json = Any

# The types that are kept as text: how to write each, and how to read it back. Subclasses first.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
}
_BOXED = (datetime.datetime, datetime.timedelta, pd.Period, pd.Interval)
_SINGLETONS = {"NA": pd.NA, "NaT": pd.NaT}


class Encoder:
    """Turns values into JSON that refers, by name, to the arrays that it gathers in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any) -> Json:
        """A JSON scalar, or a list of a tag and its parts."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        tag, *parts = self._take_apart(value)
        return [tag, *(parts if tag == "array" else map(self.encode, parts))]

    def _take_apart(self, value: Any) -> tuple[Any, ...]:
        for tag, singleton in _SINGLETONS.items():
            if value is singleton:
                return (tag,)
        match value:
            case str():
                return "str", str.__str__(value)
            case list() | tuple():
                return "list" if isinstance(value, list) else "tuple", *value
            case range():
                return "range", value.start, value.stop, value.step
            case np.ndarray():
                return self._array(value)
            case np.generic():
                return "scalar", np.asarray(value)
            case Column():
                return "column", vars(value)
            case pd.Index():
                return _index(value)
            case pd.api.extensions.ExtensionArray():
                return _extension(value)
            case Mapping():
                return "dict", *value.items()
        if isinstance(value, _BOXED):
            return "boxed", pd.Series([value]).array
        for tag, (kind, write, _) in _AS_TEXT.items():
            if isinstance(value, kind):
                return tag, write(value)
        raise ModelError(
            f"A value of type `{type(value).__name__}` cannot be saved.",
            "Use text, numbers or dates as labels.",
        )

    def _array(self, value: np.ndarray) -> tuple[Any, ...]:
        if value.dtype.kind in "OUST":
            return "objects", value.dtype.str if value.dtype.kind in "US" else "O", *_pool(value)
        if value.dtype.kind not in "biufmM":
            raise ModelError(f"An array of type `{value.dtype}` cannot be saved.")
        # As bytes of the same width, which NetCDF keeps without interpreting them.
        stored = value.astype(float) if value.dtype.itemsize > 8 else value
        flat = np.ascontiguousarray(stored).reshape(-1).view(f"u{stored.dtype.itemsize}")
        equal = (name for name, other in self.arrays.items() if _same(flat, other))
        name = next(equal, f"array_{len(self.arrays)}")
        self.arrays[name] = flat
        return "array", name, stored.dtype.str, list(value.shape)


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a[:8], b[:8]) and np.array_equal(a, b)


def _values(index: Any) -> Any:
    """The values of an Index, as NumPy's array if their type is NumPy's."""
    return index.to_numpy() if isinstance(index.dtype, np.dtype) else index.array


def _pool(objects: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct objects, and the position among them of each entry."""
    seen: dict[tuple[type, Any], int] = {}
    # NaN equals nothing, so every NaN goes under one key.
    keys = ((type(o), np.nan if isinstance(o, float) and o != o else o) for o in objects.flat)
    codes = np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.int32)
    return [value for _, value in seen], codes.reshape(objects.shape)


def _index(index: pd.Index) -> tuple[Any, ...]:
    if isinstance(index, pd.RangeIndex):
        return "index", range(index.start, index.stop, index.step), index.name
    return "index", _values(index), index.name


def _extension(array: Any) -> tuple[Any, ...]:
    kind = array.dtype
    if isinstance(kind, pd.IntervalDtype):
        return "intervals", _values(array.left), _values(array.right), array.closed
    if isinstance(kind, pd.PeriodDtype):
        return "periods", array.asi8, str(kind)
    if isinstance(kind, pd.DatetimeTZDtype):
        return "zoned", np.asarray(array.tz_convert(None)), str(kind.tz)
    if isinstance(kind, np.dtype):
        return "as_is", np.asarray(array)
    codes, distinct = pd.factorize(array)
    plain = getattr(kind, "numpy_dtype", object) if kind.kind in "biuf" else object
    return "nullable", np.asarray(distinct, dtype=plain), codes, str(kind)


def _objects(kind: str, distinct: list[Any], codes: np.ndarray) -> np.ndarray:
    pool = np.fromiter(distinct, dtype=object, count=len(distinct))
    return pool[codes.reshape(-1)].reshape(codes.shape).astype(kind)


def _plain_index(values: Any, name: Any) -> pd.Index:
    return pd.Index(values, getattr(values, "dtype", None), name=name, tupleize_cols=False)


def _nullable(distinct: np.ndarray, codes: np.ndarray, kind: str) -> Any:
    return pd.array(distinct, dtype=kind).take(codes, allow_fill=True)  # type: ignore[call-overload]


_BUILD: dict[str, Callable[..., Any]] = {
    **{tag: read for tag, (_, _, read) in _AS_TEXT.items()},
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "str": str,
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "range": range,
    "dict": lambda *pairs: dict(pairs),
    "scalar": lambda array: array[()],
    "boxed": lambda array: pd.Series(array).iloc[0],
    "as_is": lambda array: array,
    "objects": _objects,
    "column": lambda saved: Column(
        **{f.name: saved[f.name] for f in fields(Column) if f.name in saved}
    ),
    "index": _plain_index,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "periods": lambda ordinals, kind: pd.arrays.PeriodArray(ordinals, dtype=kind),
    "zoned": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).array,
    "nullable": _nullable,
}


def decode(encoded: Json, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that `Encoder.encode` was given."""
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    if tag == "array":
        name, kind, shape = parts
        return arrays[name].view(kind).reshape(shape)
    return _BUILD[tag](*(decode(part, arrays) for part in parts))
