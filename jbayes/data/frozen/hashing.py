"""Hashes of values by their content, with no address and no hash order in them."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import hashlib
import sys
import types
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.foreign import is_a
from jbayes.data.frozen.classes import members
from jbayes.data.frozen.copying import CACHED_FUNCTION, Copier, Namespace, namespace_of
from jbayes.data.frozen.objects import ATOMS, Fixtures, python_function_of, take_apart
from jbayes.data.frozen.origins import is_users_function


class Hasher:
    """Hashes what a `Copier` made, in which a function's namespace holds just what it reads."""

    def __init__(self, fixtures: Fixtures) -> None:
        self.complete = True
        """Whether everything so far had a content. What has none counts by its type alone."""
        self._fixtures = fixtures
        self._hashes: dict[int, tuple[Any, bytes]] = {}
        self._depth = 0

    def __call__(self, value: Any) -> bytes:
        if type(value) in ATOMS:
            return f"{hex(value) if type(value) is int else repr(value)}\0".encode()
        if id(value) not in self._hashes:
            # A value that contains itself finds this.
            self._hashes[id(value)] = value, f"cycle {self._depth}\0".encode()
            self._depth += 1
            try:
                found = self._hash(value)
            except Exception:  # A connection, a running generator, a chain too deep to follow.
                found, self.complete = f"opaque {type(value).__qualname__}\0".encode(), False
            self._depth -= 1
            self._hashes[id(value)] = value, found
        return self._hashes[id(value)][1]

    def _hash(self, value: Any) -> bytes:
        kind, hasher = type(value), hashlib.sha256()
        if kind is np.ndarray and not value.dtype.hasobject:
            hasher.update(f"array {value.dtype} {value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif kind in (list, tuple):
            hasher.update(b"sequence" + b"".join(map(self, value)))
        elif kind in (set, frozenset):
            hasher.update(b"set" + b"".join(sorted(map(self, value))))
        elif kind is dict:
            for key in sorted(value, key=self):
                hasher.update(self(key) + self(value[key]))
        else:
            readers = self._fixture, _data, _scipy, self._code, _object
            content = next(filter(None, (read(value) for read in readers)))
            hasher.update(b"object" + self(content))
        return hasher.digest()

    def _fixture(self, value: Any) -> list[Any] | None:
        name = self._fixtures.name(value)
        return ["library", name] if name and not isinstance(value, np.ndarray) else None

    def _code(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if isinstance(value, Namespace):
            return ["namespace", value.__copied__]
        if kind is types.FunctionType:
            return self._function(value)
        if kind is types.CodeType:
            signature = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            names = value.co_names, value.co_varnames
            body = value.co_code, value.co_consts, value.co_exceptiontable
            return ["code", *body, names, signature]
        if kind is types.CellType:
            with contextlib.suppress(ValueError):
                return ["cell", value.cell_contents]
            return ["empty cell"]
        if isinstance(value, type):
            return ["class", value.__name__, value.__bases__, _class_content(value)]
        if kind is types.MethodType:
            return ["method", value.__func__, value.__self__]
        if kind in (staticmethod, classmethod, CACHED_FUNCTION):
            return [kind.__name__, value.__wrapped__]
        if kind is property:
            return ["property", value.fget]
        if kind is np.ufunc:
            return ["ufunc", python_function_of(value), value.nin, value.nout]
        if isinstance(value, types.ModuleType) or kind.__name__ == "PjitFunction":
            twin = Copier()(value)
            return [value.__wrapped__ if twin is value else twin]
        return None

    def _function(self, function: Any) -> list[Any]:
        state = [function.__defaults__, function.__kwdefaults__, function.__closure__]
        if not is_users_function(function):
            if hasattr(function, "dispatch"):
                return ["dispatcher", dict(function.registry)]
            name = function.__globals__.get("__name__"), function.__code__.co_qualname
            return ["library function", name, state]
        namespace = namespace_of(function)
        if namespace is None:  # It belongs to something that was shared.
            return [Copier()(function)]
        # `functools.wraps` brings along whatever the wrapped function has cached.
        attributes = {k: v for k, v in vars(function).items() if not k.startswith("__")}
        wrapped = getattr(function, "__wrapped__", None)
        return ["function", function.__code__, state, attributes, wrapped, namespace]


def _class_content(kind: type) -> dict[str, Any]:
    if not issubclass(kind, enum.Enum):
        return members(kind)
    methods = {k: v for k, v in vars(kind).items() if is_users_function(v) or type(v) is property}
    return methods | {name: member.value for name, member in kind.__members__.items()}


def _data(value: Any) -> list[Any] | None:
    """The content of an array or a table. Their attributes also hold caches, which come and go."""
    if isinstance(value, np.ma.MaskedArray):
        return ["masked", value.data, np.ma.getmaskarray(value)]
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        extra = None if isinstance(value, np.memmap) else getattr(value, "__dict__", None)
        content = [array.shape, array.tolist()] if array.dtype.hasobject else array
        return [type(value), content, extra]
    if isinstance(value, pd.Index):
        return ["index", list(value.names), _labels(value)]
    if isinstance(value, pd.Series):
        return ["series", value.name, value.index, value.attrs, _column(value)]
    if isinstance(value, pd.DataFrame):
        columns = [_column(column) for _, column in value.items()]
        return ["table", value.columns, value.index, value.attrs, columns]
    if is_a(value, "jax", "Array"):
        jax = sys.modules["jax"]
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        content = np.asarray(jax.random.key_data(value) if is_key else value)
        return ["jax", str(value.dtype), content]
    if is_a(value, "scipy.sparse", "sparray", "spmatrix"):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        return [type(value), value.shape, entries.coords, entries.data]
    if is_a(value, "xarray", "DataArray", "Dataset", "Variable"):
        return [type(value), value.to_dict(data="array")]
    if is_a(value, "xarray", "DataTree"):
        return ["tree", value.to_dict()]
    if is_a(value, "polars", "DataFrame"):
        return ["polars table", value.get_columns()]
    if is_a(value, "polars", "Series"):
        numbers = value.dtype.is_numeric() and not value.null_count()
        return [value.name, str(value.dtype), value.to_numpy() if numbers else value.to_list()]
    if is_a(value, "torch", "Tensor"):
        return ["tensor", value.numpy(force=True)]
    return None


def _scipy(value: Any) -> list[Any] | None:
    """The content of those SciPy objects whose state has scratch memory, addresses or caches."""
    if is_a(value, "scipy.interpolate", "UnivariateSpline"):
        return [type(value), value.get_knots(), value.get_coeffs(), value.ext]
    if is_a(value, "scipy.spatial", "cKDTree"):
        return [type(value), value.data, value.boxsize]
    if is_a(value, "scipy.spatial", "Delaunay"):
        return [type(value), value.points, value.simplices]
    return None


def _labels(index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step)
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        # The times on the wall stand for the zone, however that is spelled.
        return [_labels(index.tz_convert(None)), _labels(index.tz_localize(None))]
    with contextlib.suppress(TypeError):
        return pd.util.hash_pandas_object(index).to_numpy()
    return index.tolist()


def _column(column: pd.Series) -> list[Any]:
    kind = column.dtype
    if isinstance(kind, pd.CategoricalDtype):
        return [kind.categories, kind.ordered, column.cat.codes.to_numpy()]
    if isinstance(kind, np.dtype) and pd.api.types.infer_dtype(column, skipna=False) != "string":
        return [column.to_numpy()]
    return [str(kind), _labels(pd.Index(column))]


def _object(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.MappingProxyType:
        return ["mapping", dict(value)]
    if kind is types.BuiltinFunctionType and isinstance(value.__self__, types.ModuleType | None):
        return ["built-in", value.__module__, value.__qualname__]
    if is_a(value, "jbayes.fit", "Fit"):
        return ["fit", value.graph.fingerprint, value.options.decisive()]
    if isinstance(value, set | frozenset):
        return [kind, set(value), vars(value)]
    if dataclasses.is_dataclass(kind) and kind.__module__.startswith("jbayes."):
        return [kind.__name__, [getattr(value, field.name) for field in dataclasses.fields(kind)]]
    parts = take_apart(value)
    return [kind, parts.make, parts.arguments, parts.state, parts.items, parts.entries]
