"""Takes any Python object apart, by the protocol of `pickle`, and puts one together again."""

from __future__ import annotations

import copyreg
import enum
import gc
import io
import logging
import pathlib
import sys
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jbayes.data.foreign import is_a
from jbayes.data.frozen.origins import is_library, is_users_class, library_name

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_LOCKS = type(threading.Lock()), type(threading.RLock())
_PICKLE_PROTOCOL = 4
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


class Parts(NamedTuple):
    """What `object.__reduce__` documents, with lists for its iterators."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    state: Any = None
    items: Any = ()
    entries: Any = ()
    set_state: Callable[[Any, Any], Any] | None = None


class Fixtures:
    """Names the objects that are no part of a function's state, and so are never copied.

    They are what a library defines at its top level, such as `scipy.stats.norm` and NumPy's global
    random state, and things that hold no value, such as locks and loggers.
    """

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._seen: set[int] = set()

    def add(self, namespace: Mapping[str, Any]) -> None:
        """Take in the top level of a module, if it is a library's."""
        name = namespace.get("__name__")
        # An interactive shell keeps its latest result among the built-ins.
        if id(namespace) not in self._seen and name != "builtins" and is_library(namespace):
            for key, value in list(namespace.items()):
                self._names.setdefault(id(value), f"{name}.{key}")
        self._seen.add(id(namespace))

    def name(self, value: Any) -> str | None:
        """A name that is the same in every process, or None if the value is no fixture."""
        kind = type(value)
        if kind is types.ModuleType:
            return value.__name__ if is_library(vars(value)) else None
        if issubclass(kind, type):
            return None if is_users_class(value) else f"{value.__module__}.{value.__qualname__}"
        if _holds_no_value(value):
            return kind.__name__
        if callable(value) and (name := library_name(value)):
            return name
        if kind is np.ufunc and python_function_of(value) is None:
            return value.__name__
        if module := sys.modules.get(kind.__module__):
            self.add(vars(module))
        return self._names.get(id(value))


def _holds_no_value(value: Any) -> bool:
    if type(value) in (object, *_LOCKS) or isinstance(value, logging.Logger):
        return True
    printed_to = isinstance(value, io.TextIOBase) and (value.closed or not value.readable())
    return printed_to or is_a(value, "jax", "Device")


def python_function_of(ufunc: np.ufunc) -> Any:
    """The function inside a ufunc that `numpy.frompyfunc` made. No attribute gives it."""
    return next(filter(callable, gc.get_referents(ufunc)), None)


def take_apart(value: Any) -> Parts:
    """Raises for what cannot or must not be duplicated, such as a connection or an open file."""
    kind: Any = type(value)
    if is_users_class(kind) and all(map(is_users_class, kind.__mro__[:-1])):
        # The class's own `__getstate__` may leave out what could not be written to a file.
        return Parts(object.__new__, (kind,), object.__getstate__(value), set_state=set_attributes)
    owns_resource = hasattr(kind, "__del__") or hasattr(kind, "__exit__")
    if owns_resource and not isinstance(value, pathlib.PurePath | io.StringIO | io.BytesIO):
        raise TypeError(f"A {kind.__name__} owns a resource.")
    if isinstance(value, enum.Enum):
        return Parts(getattr, (kind, value.name))
    reducer = copyreg.dispatch_table.get(kind)
    reduced = reducer(value) if reducer else kind.__reduce_ex__(value, _PICKLE_PROTOCOL)
    if isinstance(reduced, str):
        raise TypeError(f"A {kind.__name__} is known only by its name.")
    parts = Parts(*reduced)
    if parts.make is _NEW and parts.arguments == (kind,) and _is_pure_python(kind):
        parts = parts._replace(make=object.__new__)  # Its own `__new__` may want arguments.
    return parts._replace(items=list(parts.items or ()), entries=list(parts.entries or ()))


def _is_pure_python(kind: type) -> bool:
    constructors = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return not any(isinstance(new, types.BuiltinFunctionType) for new in constructors)


def fill(made: Any, parts: Parts) -> None:
    """Give the object that `parts.make` returned its state and its contents."""
    if parts.state is not None:
        set_state = parts.set_state or getattr(type(made), "__setstate__", set_attributes)
        set_state(made, parts.state)
    for item in parts.items:
        made.append(item)
    for key, item in parts.entries:
        made[key] = item


def set_attributes(made: Any, state: Any) -> None:
    """The inverse of `object.__getstate__`."""
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(made).update(attributes)
    for name, item in (slots or {}).items():
        object.__setattr__(made, name, item)
