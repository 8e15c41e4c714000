"""Copies of notebook functions that later cells cannot change, and digests of what was copied."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import hashlib
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

_INSTALLED = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))


def _is_users(value: Any) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    path = value.__code__.co_filename
    return not (path.startswith((*_INSTALLED, "<frozen")) or "-packages" in path)


def _is_users_class(value: Any) -> bool:
    plain = isinstance(value, type) and not issubclass(value, enum.Enum)
    return plain and any(map(_is_users, vars(value).values()))


def _members(kind: type) -> dict[str, Any]:
    """The methods and constants that the user gave a class and its bases."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if _is_users_class(base)
        for name, member in vars(base).items()
        if _is_users(member) or not name.startswith("_")
    }


def _is_users_object(value: Any) -> bool:
    if isinstance(value, type | enum.Enum) or not hasattr(value, "__dict__"):
        return False
    own = _is_users_class(type(value)) or type(value).__module__ == "__main__"
    return own or isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(value)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)


def _closure(function: Any) -> Iterator[tuple[str, Any]]:
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return zip(function.__code__.co_freevars, cells, strict=True)


def freeze(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """A copy of a function with its own copies of the globals and closures that it reads."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)]
    if _is_users(value):
        return _freeze_function(value, seen)
    if type(value).__name__ == "PjitFunction" and _is_users(getattr(value, "__wrapped__", None)):
        # jax.jit would go on using the globals of its first call.
        return freeze(value.__wrapped__, seen)
    if isinstance(value, functools.partial):
        parts = freeze((value.func, *value.args), seen)
        return functools.partial(*parts, **freeze(value.keywords, seen))
    if isinstance(value, types.MethodType) and _is_users(value.__func__):
        return types.MethodType(freeze(value.__func__, seen), freeze(value.__self__, seen))
    if type(value) in (list, tuple):
        return type(value)(freeze(item, seen) for item in value)
    if type(value) is dict:
        return {key: freeze(item, seen) for key, item in value.items()}
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    if _is_users_object(value):
        seen[id(value)] = twin = copy.copy(value)
        vars(twin).update(freeze(vars(value), seen))
        object.__setattr__(twin, "__class__", freeze(type(value), seen))
        return twin
    if isinstance(value, staticmethod | classmethod):
        return type(value)(freeze(value.__func__, seen))
    if type(value) is property:
        return property(*freeze((value.fget, value.fset, value.fdel), seen))
    return _freeze_class(value, seen) if _is_users_class(value) else value


def _freeze_class(kind: Any, seen: dict[int, Any]) -> Any:
    """A subclass with frozen members, so that `super()` and `isinstance` work as before."""
    own = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    twin = seen[id(kind)] = type(kind)(kind.__name__, (kind,), own)
    for name, member in _members(kind).items():
        setattr(twin, name, freeze(member, seen))
    return twin


def _freeze_function(function: Any, seen: dict[int, Any]) -> Any:
    names = {"__builtins__", "__name__", *_global_names(function.__code__)}
    space = {name: function.__globals__[name] for name in names if name in function.__globals__}
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    twin = seen[id(function)] = types.FunctionType(function.__code__, space, closure=cells)
    space.update({k: freeze(v, seen) for k, v in space.items() if not k.startswith("__")})
    for cell, (name, item) in zip(cells, _closure(function), strict=True):
        cell.cell_contents = item if name == "__class__" else freeze(item, seen)
    twin.__defaults__ = freeze(function.__defaults__, seen)
    twin.__kwdefaults__ = freeze(function.__kwdefaults__, seen)
    return twin


def digest(value: Any) -> str:
    """A hash of data and functions by content, the same in every process."""
    hasher = hashlib.sha256()
    for part in _parts(value, set()):
        hasher.update(part if isinstance(part, memoryview | bytes) else f"{part}\0".encode())
    return hasher.hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    inner: Any = ()
    if isinstance(value, pd.RangeIndex | bytes):
        yield value
    elif isinstance(value, pd.Index | pd.Series | pd.DataFrame):
        inner = [pd.util.hash_pandas_object(value).to_numpy(), list(getattr(value, "columns", []))]
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield array.shape
        yield array.tolist() if array.dtype.kind in "OMm" else array.ravel().data
    elif isinstance(value, types.CodeType):
        inner = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, list | tuple | dict):
        yield len(value)
        inner = (
            sorted(value.items(), key=lambda kv: str(kv[0])) if isinstance(value, dict) else value
        )
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, functools.partial):
        inner = [value.func, value.args, value.keywords]
    elif isinstance(value, types.MethodType):
        inner = [value.__func__, value.__self__]
    elif isinstance(value, property | staticmethod | classmethod):
        inner = [value.fget if isinstance(value, property) else value.__func__]
    elif _is_users(value) or _is_users_object(value) or _is_users_class(value):
        inner = [] if id(value) in seen else _contents(value)
        seen = seen | {id(value)}
    elif hasattr(value, "__qualname__") or isinstance(value, types.ModuleType):
        yield getattr(value, "__qualname__", value.__name__)
        inner = [value.__wrapped__] if hasattr(value, "__wrapped__") else []
    else:
        yield repr(value)
    for item in inner:
        yield from _parts(item, seen)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, type):
        return [_members(value)]
    if not _is_users(value):
        return [type(value), vars(value)]
    names = sorted(set(_global_names(value.__code__)) & set(value.__globals__))
    closure = [item for name, item in _closure(value) if name != "__class__"]
    read = [value.__globals__[name] for name in names]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, read]
