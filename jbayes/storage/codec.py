"""Columns, labels, arrays and plain values as JSON plus numeric arrays, with no pickle.

Decoding builds only the types that are listed here and in `labels.py`, so a file can run no code.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.storage import zones
from jbayes.storage.labels import SCALARS, Storable

Json = Any
_PLAIN = (type(None), bool, int, float, str)


class Encoder:
    """Turns values into JSON that refers, by name, to the arrays that it gathers in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._storable = Storable()

    def encode(self, value: Any) -> Json:
        """A JSON scalar, or a list of a tag and its parts."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufcSU":
            value = float(value) if isinstance(value, np.floating) else value.item()
        if type(value) in _PLAIN:
            return value
        tag, *parts = self._take_apart(value)
        return [tag, *(parts if tag == "array" else map(self.encode, parts))]

    def _take_apart(self, value: Any) -> tuple[Any, ...]:
        match value:
            case list() | tuple():
                return "list" if isinstance(value, list) else "tuple", *value
            case frozenset():
                return "frozenset", *value
            case np.ndarray():
                return self._array(value)
            case np.datetime64() | np.timedelta64():
                return "ticks", value.astype(np.int64), value.dtype.str
            case Column():
                return "column", vars(value)
            case pd.RangeIndex():
                return "index", range(value.start, value.stop, value.step), value.name
            case pd.Index():
                return "index", _values(value), value.name
            case pd.api.extensions.ExtensionArray():
                return _extension(value)
            case Mapping():
                return "dict", *value.items()
        for tag, scalar in SCALARS.items():
            if isinstance(value, scalar.kind):
                return tag, *scalar.parts(value)
        cause = f"A value of type `{type(value).__name__}` cannot be saved."
        raise ModelError(cause, "Use text, numbers or dates.")

    def _array(self, value: np.ndarray) -> tuple[Any, ...]:
        if value.dtype.kind not in "biufmM":
            distinct, codes = pool(value)
            kind = value.dtype.str if value.dtype.kind in "USc" else "O"
            return "objects", kind, [*map(self._storable, distinct)], codes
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


def pool(objects: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The objects without repeats, and the position among them of each entry."""
    flat = objects.ravel().tolist()
    # By identity, for they may be unhashable, or equal and yet read differently, as 1.0 and 1.00.
    codes, found = pd.factorize(np.fromiter(map(id, flat), np.uint64, len(flat)))
    places = np.empty(len(found), int)
    places[codes] = np.arange(len(flat))
    return [flat[place] for place in places], codes.astype(np.int32).reshape(objects.shape)


def _extension(array: Any) -> tuple[Any, ...]:
    kind = array.dtype
    if isinstance(kind, pd.IntervalDtype):
        return "intervals", _values(array.left), _values(array.right), array.closed
    if isinstance(kind, pd.PeriodDtype):
        return "periods", array.asi8, str(kind)
    if isinstance(kind, pd.DatetimeTZDtype):
        utc, east = np.asarray(array.tz_convert(None)), zones.offsets(pd.DatetimeIndex(array))
        return "times", utc, zones.name_of(kind.tz), east
    if isinstance(kind, np.dtype):
        return "as_is", np.asarray(array)
    try:
        codes, distinct = pd.factorize(array)
    except NotImplementedError:  # Arrow's lists and records.
        return "as_is", np.fromiter(array, dtype=object, count=len(array))
    plain = getattr(kind, "numpy_dtype", object) if kind.kind in "biuf" else object
    # Pandas would read Arrow's usual name for text as that of its own type.
    name = re.sub(r"^string(?=\[)", "utf8", str(kind))
    return "nullable", np.asarray(distinct, dtype=plain), codes, name


def _objects(kind: str, distinct: list[Any], codes: np.ndarray) -> np.ndarray:
    each = np.fromiter(distinct, dtype=object, count=len(distinct))
    return each[codes.reshape(-1)].reshape(codes.shape).astype(kind)


def _nullable(distinct: np.ndarray, codes: np.ndarray, kind: str) -> Any:
    try:
        return pd.array(distinct, dtype=kind).take(codes, allow_fill=True)  # type: ignore[call-overload]
    except (ImportError, NotImplementedError, TypeError, ValueError):
        # Arrow is not installed here, or pandas cannot read its own name for the type.
        return np.append(distinct.astype(object), np.array(pd.NA))[codes]


_BUILD: dict[str, Callable[..., Any]] = {
    **{tag: scalar.build for tag, scalar in SCALARS.items()},
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *pairs: dict(pairs),
    "ticks": lambda count, kind: np.int64(count).view(kind),
    "as_is": lambda array: array,
    "objects": _objects,
    "column": lambda own: Column(**{f.name: own[f.name] for f in fields(Column) if f.name in own}),
    "index": lambda x, name: pd.Index(x, getattr(x, "dtype", None), name=name, tupleize_cols=False),
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "periods": lambda ordinals, kind: pd.arrays.PeriodArray(ordinals, dtype=kind),
    "times": lambda utc, zone, east: zones.zoned(utc, zone, east).array,
    "nullable": _nullable,
    # Only release 0.1 wrote these, and "zoned".
    "scalar": lambda array: array[()],
    "boxed": lambda array: pd.Series(array).iloc[0],
}


def decode(
    encoded: Json, arrays: Mapping[str, np.ndarray], shown: zones.ShownTimes | None = None
) -> Any:
    """The value that `Encoder.encode` was given."""
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    if tag == "array":
        name, kind, shape = parts
        return arrays[name].view(kind).reshape(shape)
    values = [decode(part, arrays, shown) for part in parts]
    if tag == "zoned":
        return (shown or zones.ShownTimes()).zoned(*values).array
    return _BUILD[tag](*values)


def round_trip(value: Any) -> Any:
    """The value as it would come back from a file."""
    encoder = Encoder()
    return decode(json.loads(json.dumps(encoder.encode(value))), encoder.arrays)
