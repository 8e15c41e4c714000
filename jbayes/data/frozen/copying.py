"""A deep copy that also copies code: functions with their globals, classes and modules.

`copy.deepcopy` shares all three. Here a copied function gets a namespace of its own, which holds
copies of the globals that it names. What an installed library defines is shared.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import functools
import random
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.foreign import is_a
from jbayes.data.frozen import origins
from jbayes.data.frozen.classes import copy_class, is_defined_again
from jbayes.data.frozen.objects import ATOMS, Fixtures, Parts, fill, python_function_of, take_apart

CACHED_FUNCTION = type(functools.cache(len))
_GENERATORS = np.random.BitGenerator, np.random.RandomState, random.Random
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "eval", "exec"}
"""Code that names one of these can read an attribute of a module without naming it."""
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ABOUT_MODULE = "__name__", "__package__", "__spec__", "__file__"


class Namespace(types.ModuleType):
    """Stands in for a notebook's globals or a user's module.

    What the code names is copied. The rest of a module is bound as it was, for good measure.
    """

    __slots__ = ("__copied__",)
    __copied__: dict[str, Any]


def namespace_of(function: types.FunctionType) -> Namespace | None:
    """The namespace of a function that is a copy, or None for an original."""
    return function.__globals__.get("__namespace__")


class Copier:
    """Makes copies that share among themselves what the originals share."""

    def __init__(self) -> None:
        self.fixtures = Fixtures()
        self.has_generators = False
        """Whether it copied a random generator, which a call of the copy would advance."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        """By the original's id. The original is held too, so that its id is not used again."""
        self._namespaces: dict[int, tuple[Any, Namespace]] = {}
        """By the id of the original globals."""
        self._modules: dict[int, types.ModuleType] = {}
        self._words = {"__getattr__"}
        self._imported: dict[str, Namespace] = {}

    def __call__(self, value: Any) -> Any:
        twin = self.copy(value)
        # A module may be handed from function to function, so any of them may name its attributes.
        while pending := [(m, names) for m in self._modules.values() if (names := self._due(m))]:
            for module, names in pending:
                self._copy_globals(vars(module), names)
        return twin

    def copy(self, value: Any) -> Any:
        """The copy of a part of a value. What cannot be copied is shared."""
        if type(value) in ATOMS:
            return value
        if id(value) not in self._copies:
            try:
                twin = self._made(value)
            except Exception:  # A reducer, a constructor or a metaclass may raise anything.
                twin = self.remember(value, value)
            self._copies.setdefault(id(value), (value, twin))
        return self._copies[id(value)][1]

    def remember(self, value: Any, twin: Any) -> Any:
        """Note a copy before it is filled, since its parts may refer to it."""
        self._copies[id(value)] = value, twin
        return twin

    def _made(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple(map(self.copy, value))
        if kind is list:
            (items := self.remember(value, [])).extend(map(self.copy, value))
            return items
        if kind is dict:
            entries = self.remember(value, {})
            entries.update((self.copy(k), self.copy(v)) for k, v in list(value.items()))
            return entries
        constant = is_a(value, "jax", "Array") or is_a(value, "jbayes.fit", "Fit")
        if kind is types.CodeType or constant or self.fixtures.name(value):
            return value
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return copy_class(value, self.copy, self.remember)
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            return self._array(value)
        if is_a(value, "scipy.sparse", "sparray", "spmatrix") or isinstance(value, pd.Index):
            return value.copy()
        if is_a(value, "xarray", "DataArray", "Dataset", "DataTree", "Variable"):
            return value.copy(deep=True)
        if is_a(value, "polars", "DataFrame", "Series"):
            return value.clone()
        if is_a(value, "numpy.lib.npyio", "NpzFile"):
            return _Archive(value)
        return self._wrapper(value) or self._object(value)

    def _array(self, value: Any) -> Any:
        twin = self.remember(value, value.copy())
        if isinstance(twin, np.ndarray) and twin.dtype == object:
            for at, item in np.ndenumerate(value):
                twin[at] = self.copy(item)
        elif isinstance(twin, pd.Series) and twin.dtype == object:
            twin.iloc[:] = self._array(value.to_numpy())
        elif isinstance(twin, pd.DataFrame):
            for number, (_, column) in enumerate(value.items()):
                if column.dtype == object:
                    twin.isetitem(number, self._array(column))
        return twin

    def _wrapper(self, value: Any) -> Any:
        """The copy of a function or of a wrapper round one, or None for anything else.

        A wrapper's own cache is left behind, since it was filled under earlier globals.
        """
        kind = type(value)
        if kind is types.FunctionType:
            dispatches = not origins.is_users_function(value) and hasattr(value, "dispatch")
            return self._dispatcher(value) if dispatches else self._function(value)
        if kind is types.MethodType:
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind in (staticmethod, classmethod):
            return kind(self.copy(value.__func__))
        if kind is property:
            return property(*map(self.copy, (value.fget, value.fset, value.fdel)))
        if kind is CACHED_FUNCTION:
            function = _outside_traces(self.copy(value.__wrapped__))
            return functools.lru_cache(**value.cache_parameters())(function)
        if kind is np.ufunc:
            return np.frompyfunc(self.copy(python_function_of(value)), value.nin, value.nout)
        if kind.__name__ == "PjitFunction":
            return (
                value if origins.library_name(value.__wrapped__) else self.copy(value.__wrapped__)
            )
        return None

    def _dispatcher(self, function: Any) -> Any:
        twin = self.remember(function, functools.singledispatch(self.copy(function.__wrapped__)))
        for kind, implementation in function.registry.items():
            twin.register(self.copy(kind), self.copy(implementation))
        return twin

    def _object(self, value: Any) -> Any:
        if type(value) is types.MappingProxyType:
            return types.MappingProxyType(self.copy(dict(value)))
        if isinstance(value, np.vectorize):
            value = copy.copy(value)
            vars(value)["_ufunc"] = {}
        self.has_generators |= isinstance(value, _GENERATORS)
        make, arguments, *rest = take_apart(value)
        twin = self.remember(value, self.copy(make)(*self.copy(arguments)))
        if twin is not value:
            fill(twin, Parts(make, arguments, *map(self.copy, rest)))
        return twin

    def _function(self, function: Any) -> Any:
        """A library's function, such as the one that `jax.vmap` returns, keeps its globals."""
        code, own = function.__code__, origins.is_users_function(function)
        self.fixtures.add(function.__globals__)
        space = vars(self._namespace(function.__globals__)) if own else function.__globals__
        originals = function.__closure__ or ()
        fresh = [
            (name, cell, self.remember(cell, types.CellType()))
            for name, cell in zip(code.co_freevars, originals, strict=True)
            if id(cell) not in self._copies
        ]
        cells = tuple(map(self.copy, originals))
        twin = self.remember(function, types.FunctionType(code, space, closure=cells))
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(twin, name, getattr(function, name))
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = self.copy(function.__kwdefaults__)
        for name, cell, new in fresh:
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                item = cell.cell_contents
                # From a subclass, `super()` would find the original of this very method.
                stays = name == "__class__" and not is_defined_again(item)
                new.cell_contents = item if stays else self.copy(item)
        vars(twin).update(self.copy(vars(function)))
        if own:
            self._copy_what_is_read(function)
        return twin

    def _copy_what_is_read(self, function: Any) -> None:
        found, source = origins.reads(function.__code__), function.__globals__
        self._words |= found.words
        self._copy_globals(source, found.globals)
        if found.globals & _ANY_GLOBAL:
            self._bind_the_rest(source)
            self._copy_globals(source, re.findall(r"\w+", " ".join(found.words)))
        for statement in found.imports:
            # An import that fails here fails in the function too, if it is ever reached.
            with contextlib.suppress(Exception):
                self._import(statement, source)

    def _import(self, statement: origins.Import, source: dict[str, Any]) -> None:
        """Copy the user's module that a function imports when it is called."""
        if statement.level or origins.is_users_package(statement.name.partition(".")[0]):
            importer = self._builtins(source)["__import__"]
            module = importer(statement.name, source, None, statement.fromlist, statement.level)
            twin = self._imported[module.__name__] = self.copy(module)
            self._namespace(source).__copied__[f"import {statement}"] = twin

    def _namespace(self, source: dict[str, Any]) -> Namespace:
        """The one stand-in for these globals, which all the functions that had them share."""
        if id(source) not in self._namespaces:
            twin = Namespace("")
            twin.__copied__, vars(twin)["__namespace__"] = {}, twin
            vars(twin).update({name: source.get(name) for name in _ABOUT_MODULE if name in source})
            vars(twin)["__name__"] = source.get("__name__", "__main__")
            plain = self._builtins(source)
            importer = functools.partial(_import_copy, plain.get("__import__"), self._imported)
            vars(twin)["__builtins__"] = plain | {"__import__": importer}
            self._namespaces[id(source)] = source, twin
        return self._namespaces[id(source)][1]

    @staticmethod
    def _builtins(source: dict[str, Any]) -> dict[str, Any]:
        found = source.get("__builtins__", builtins)
        return found if isinstance(found, dict) else vars(found)

    def _module(self, module: types.ModuleType) -> Namespace:
        self._modules[id(module)] = module
        self._bind_the_rest(vars(module))
        return self._namespace(vars(module))

    def _bind_the_rest(self, source: dict[str, Any]) -> None:
        space = vars(self._namespace(source))
        space.update({name: item for name, item in list(source.items()) if name not in space})

    def _due(self, module: types.ModuleType) -> set[str]:
        """The module's attributes that the code may read, and that are not yet copied."""
        names = vars(module).keys() & self._words - {"__builtins__", *_ABOUT_MODULE}
        if self._words & _ANY_ATTRIBUTE:
            names |= {name for name in vars(module) if not name.startswith("__")}
        return names - self._namespace(vars(module)).__copied__.keys()

    def _copy_globals(self, source: dict[str, Any], names: Iterable[str]) -> None:
        twin = self._namespace(source)
        for name in sorted({*names} - {"__builtins__", *_ABOUT_MODULE}):
            if name in source and name not in twin.__copied__:
                twin.__copied__[name] = None
                twin.__copied__[name] = vars(twin)[name] = self.copy(source[name])


class _Archive(dict):
    """The arrays of an `.npz` file, read at once."""

    @property
    def files(self) -> list[str]:
        return list(self)


def _import_copy(importer: Any, copies: dict[str, Namespace], *given: Any, **named: Any) -> Any:
    module = importer(*given, **named)
    return copies.get(getattr(module, "__name__", ""), module)


def _outside_traces(function: Any) -> Any:
    """The function, computing at once even while JAX traces, so that no cache keeps a tracer."""

    @functools.wraps(function)
    def eager(*arguments: Any, **named: Any) -> Any:
        jax = sys.modules.get("jax")
        with jax.ensure_compile_time_eval() if jax else contextlib.nullcontext():
            return function(*arguments, **named)

    return eager
