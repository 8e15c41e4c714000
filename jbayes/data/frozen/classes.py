"""The copy of a class that the user wrote, with copies of its methods and its constants."""

from __future__ import annotations

import abc
import enum
import sys
import types
from collections.abc import Callable
from typing import Any

from jbayes.data.frozen.objects import set_attributes

_MADE_WITH_THE_CLASS = {"_abc_impl", "__abstractmethods__", "__dict__", "__weakref__"}
_CODE = types.FunctionType, staticmethod, classmethod, property


def members(kind: type) -> dict[str, Any]:
    """A class's own methods and constants, without what Python keeps there for itself."""
    return {
        name: member
        for name, member in _definition(kind).items()
        if isinstance(member, _CODE) or not (name.startswith("__") and name.endswith("__"))
    }


def copy_class(kind: Any, copy: Callable[[Any], Any], remember: Callable[[Any, Any], Any]) -> Any:
    """The class defined again, on copies of its bases. `remember` hears of it before its members.

    Enumerations, exceptions and metaclasses are known by their identity, and so are shared.
    """
    if issubclass(kind, enum.Enum | BaseException | type):
        return kind
    meta: Any = type(kind)
    bases = tuple(map(copy, kind.__bases__))
    if is_defined_again(kind):
        twin = meta(kind.__name__, bases, _definition(kind))
    else:
        copied = (base for base in bases if base not in kind.__bases__)
        twin = meta(
            kind.__name__, (kind, *copied), {"__module__": kind.__module__, "__slots__": ()}
        )
    twin.__qualname__ = kind.__qualname__
    _register_alike(kind, twin)
    remember(kind, twin)
    for name, member in members(kind).items():
        type.__setattr__(twin, name, copy(member))
    return twin


def is_defined_again(kind: type) -> bool:
    """Whether a class is copied by defining it again on its bases, and not by subclassing it.

    A metaclass that rewrites a definition may not take its own output for one.
    """
    return type(kind).__new__ in (type.__new__, abc.ABCMeta.__new__)


def _definition(kind: type) -> dict[str, Any]:
    """The body of the class. A copy has no `__del__`, which would close what the original uses."""
    return {
        name: member
        for name, member in vars(kind).items()
        if name not in {*_MADE_WITH_THE_CLASS, "__del__"}
        and not isinstance(member, types.MemberDescriptorType)
    }


def _register_alike(kind: Any, twin: Any) -> None:
    """JAX's pytrees and NumPyro's constraints are looked up by their exact class."""
    jax: Any = sys.modules.get("jax")
    transforms: Any = sys.modules.get("numpyro.distributions.transforms")

    def flatten(node: Any) -> Any:
        root = _recast(node, kind)
        return jax.tree.flatten(root, is_leaf=lambda part: part is not root)

    def unflatten(structure: Any, children: Any) -> Any:
        return _recast(structure.unflatten(children), twin)

    if jax:
        from jbayes.backend.releases import is_tree_node

        if is_tree_node(kind) and not is_tree_node(twin):
            jax.tree_util.register_pytree_node(twin, flatten, unflatten)
    if transforms and issubclass(kind, transforms.constraints.Constraint):
        transforms.biject_to.register(twin, lambda own: transforms.biject_to(_recast(own, kind)))


def _recast(instance: Any, kind: type) -> Any:
    """An instance of `kind` with the same attributes."""
    made: Any = object.__new__(kind)
    set_attributes(made, object.__getstate__(instance))
    return made
