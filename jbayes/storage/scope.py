"""What the model in a file may take from the `scope` that it is loaded with.

A file may come from anyone, and its text chooses what is called, and with which arguments. So it
gets only pure array functions, functions that the user wrote, and those passed by name.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jbayes.data import Column
from jbayes.data.frozen import is_users_function
from jbayes.errors import ModelError, listing
from jbayes.storage import pure

_ABSENT, _REFUSED = object(), object()


class Forbidden(ModelError):
    """The file calls a function that it may not. The remedy says how to allow it."""


class FileScope(dict[str, Any]):
    """A file's values and its functions, under their whole names. No attribute is within reach."""

    def __init__(
        self, values: Mapping[str, Any], functions: Iterable[str], scope: Mapping[str, Any]
    ) -> None:
        if not all(isinstance(value, Column) for value in values.values()):
            raise ModelError("The file's notebook values are not all columns.")
        found = {name: _function(name, scope) for name in functions}
        if refused := [f"`{name}`" for name, each in found.items() if each is _REFUSED]:
            raise Forbidden(
                f"The model calls {listing(refused)}. A file may call only pure array functions,"
                " and those that you wrote or passed by name.",
                f"If you trust the file, pass its functions by name: `scope={_example(found)}`."
                " Read `.source` first, to see what it does with them.",
            )
        if missing := [f"`{name}`" for name, each in found.items() if each is _ABSENT]:
            raise ModelError(f"The model calls {listing(missing)}, and the file holds no code.")
        super().__init__({**found, **values})

    def rename(self, name: str) -> str:
        """Gives a function a name of its own that ends in underscores, and returns that."""
        new = f"{name}_"
        while new in self:
            new += "_"
        self[new] = self.pop(name)
        return new

    def __contains__(self, name: object) -> bool:
        # The graph asks for a whole name first, and would then follow its attributes.
        if name not in (names := self.keys()) and str(name).partition(".")[0] in names:
            raise ModelError(f"The model reads `{name}`, which was not saved with it.")
        return name in names


def _example(names: Iterable[str]) -> str:
    """A scope that passes these functions. It is there to be pasted, so it holds only names."""
    plain = [name for name in names if all(part.isidentifier() for part in name.split("."))]
    return "{" + ", ".join(f'"{name}": {name}' for name in plain) + "}"


def _function(name: str, scope: Mapping[str, Any]) -> Any:
    """The function of this name, `_ABSENT` or `_REFUSED`."""
    # Python puts these in every namespace, such as `globals()`, whose names nobody picked.
    picked = "__builtins__" not in scope and "__name__" not in scope
    owner, *path = [name] if name in scope else name.split(".")
    found = scope.get(owner, _ABSENT)
    for attribute in path:
        if found is not _ABSENT and found is not _REFUSED:
            found = _attribute(found, attribute)
    if not callable(found):
        return _REFUSED if found is _REFUSED else _ABSENT
    return found if (picked and not path) or _is_allowed(found) else _REFUSED


def _attribute(owner: Any, name: str) -> Any:
    """An attribute, unless reading it would run code that is not the user's."""
    if name.startswith("__"):
        return _REFUSED
    if isinstance(owner, types.ModuleType):
        lazy = pure.is_module(owner.__name__) and pure.is_module(f"{owner.__name__}.{name}")
        if lazy or name in vars(owner) or is_users_function(vars(owner).get("__getattr__")):
            return getattr(owner, name, _ABSENT)
        return _REFUSED if "__getattr__" in vars(owner) else _ABSENT
    member = inspect.getattr_static(owner, name, _ABSENT)
    if member is _ABSENT:
        fallback = inspect.getattr_static(type(owner), "__getattr__", None)
        if fallback is None:
            return _ABSENT
        return getattr(owner, name, _ABSENT) if is_users_function(fallback) else _REFUSED
    if isinstance(member, property | functools.cached_property):
        harmless = is_users_function(member.fget if isinstance(member, property) else member.func)
    else:
        stored = types.MemberDescriptorType | staticmethod | classmethod
        field = isinstance(owner, tuple) and name in getattr(type(owner), "_fields", ())
        computed = hasattr(type(member), "__get__") and not callable(member)
        harmless = field or isinstance(member, stored) or not computed
    return getattr(owner, name, _ABSENT) if harmless else _REFUSED


def _is_allowed(function: Any) -> bool:
    """Whether the code that a call runs is the user's or pure, through any wrappers round it."""
    if is_users_function(function) or pure.is_pure(function):
        return True
    if isinstance(function, type):
        families = sys.modules.get("numpyro.distributions")
        if families and issubclass(function, families.Distribution):
            return True
        return any(
            is_users_function(inspect.getattr_static(function, m)) for m in ("__init__", "__new__")
        )
    if is_users_function(inspect.getattr_static(type(function), "__call__", None)):
        return True
    inner = _wrapped(function)
    return callable(inner) and _is_allowed(inner)


def _wrapped(function: Any) -> Any:
    match function:
        case functools.partial():
            return function.func
        case types.MethodType():
            return function.__func__
        case np.vectorize():
            return function.pyfunc
    # As `jax.jit`, `jax.vmap` and `functools.cache` leave it.
    return getattr(function, "__dict__", {}).get("__wrapped__")
