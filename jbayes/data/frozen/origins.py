"""Which code is the user's own, as against an installed library's, and what such code reads."""

from __future__ import annotations

import dis
import functools
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_STANDARD_LIBRARY = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_OWN_STACK = {"jbayes", "jax", "jaxlib", "numpy", "numpyro", "pandas", "scipy", "xarray"}
"""Libraries even when they run from a checkout: jbayes relies on their classes' identity."""
_HEAP_TYPE = 1 << 9
"""The flag of a class that was made at run time, as by a `class` statement."""
_GLOBAL_OPERATIONS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"}


def is_library_path(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    folders = path.replace("\\", "/").split("/")
    return path.startswith(_STANDARD_LIBRARY) or not _PACKAGE_FOLDERS.isdisjoint(folders)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are those of an installed module, and not of a notebook or script."""
    name = str(namespace.get("__name__", "__main__"))
    package = name.partition(".")[0]
    if package in _OWN_STACK or name == "__main__":
        return name != "__main__"
    if path := namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None):
        return is_library_path(str(path))
    if package != name and package in sys.modules:
        return is_library(vars(sys.modules[package]))
    return getattr(namespace.get("__spec__"), "origin", None) in ("built-in", "frozen")


def is_users_package(name: str) -> bool:
    """Whether a top-level module is the user's own. It is not imported to find that out."""
    if name in sys.modules:
        return not is_library(vars(sys.modules[name]))
    spec = importlib.util.find_spec(name)
    if spec is None:
        return False
    file, folders = spec.has_location and spec.origin, spec.submodule_search_locations
    return not is_library(
        {"__name__": name, "__file__": file, "__path__": folders, "__spec__": spec}
    )


def is_users_function(value: Any) -> bool:
    """Whether a value is a Python function from a notebook, a script or the user's own module."""
    return isinstance(value, types.FunctionType) and not (
        is_library(value.__globals__) or is_library_path(value.__code__.co_filename)
    )


def is_users_class(kind: type) -> bool:
    """Whether a class was defined outside the installed libraries."""
    if not kind.__flags__ & _HEAP_TYPE or library_name(kind):
        return False
    # A class that was made under `exec` claims to be a built-in one.
    if kind.__module__ == "builtins" or kind.__module__ not in sys.modules:
        return kind.__module__.partition(".")[0] not in _OWN_STACK
    written = any(map(is_users_function, vars(kind).values()))
    return written or not is_library(vars(sys.modules[kind.__module__]))


def library_name(value: Any) -> str | None:
    """The name by which a function or class can be imported from a library, if it can."""
    try:
        module: Any = sys.modules[value.__module__]
        for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
            found = functools.reduce(lambda x, key: getattr(x, key, None), name.split("."), module)
            if found is value and is_library(vars(module)):
                return f"{module.__name__}.{name}"
    except Exception:  # An object may answer an unknown attribute with any error.
        pass
    return None


class Import(NamedTuple):
    """The arguments of `__import__` for one import statement."""

    name: str
    fromlist: tuple[str, ...] | None
    level: int


class Reads(NamedTuple):
    """What a function's code, with the code nested in it, names."""

    globals: frozenset[str]
    words: frozenset[str]
    """Every name and every string, any of which may be a module's attribute."""
    imports: tuple[Import, ...]


@functools.lru_cache(maxsize=1024)
def reads(code: types.CodeType) -> Reads:
    """Read from the bytecode, so that the attribute in `table.y` is not taken for a global `y`."""
    names: set[str] = set()
    words: set[str] = set()
    imports = []
    for block in _nested(code):
        words.update(block.co_names, (c for c in block.co_consts if isinstance(c, str)))
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in _GLOBAL_OPERATIONS:
                names.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                imports.append(Import(step.argval, steps[at - 1].argval, steps[at - 2].argval))
                words.update(step.argval.split("."))
    return Reads(frozenset(names), frozenset(words), tuple(imports))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
