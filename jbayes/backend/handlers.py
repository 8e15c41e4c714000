"""A stack of NumPyro's effect handlers for a background thread.

NumPyro keeps one stack for the whole process. A model that a run traces would meet the handlers of
one that the notebook runs meanwhile, and each would record the other's sites.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import MutableSequence
from typing import Any

_LOCK, _OWN = threading.Lock(), threading.local()


class _Stack(MutableSequence[Any]):
    """The thread's own stack if it has asked for one, and otherwise NumPyro's."""

    def __init__(self, shared: list[Any]) -> None:
        self._shared = shared

    @property
    def _items(self) -> list[Any]:
        return getattr(_OWN, "stack", self._shared)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, place: Any) -> Any:
        return self._items[place]

    def __setitem__(self, place: Any, value: Any) -> None:
        self._items[place] = value

    def __delitem__(self, place: Any) -> None:
        del self._items[place]

    def insert(self, index: int, value: Any) -> None:
        self._items.insert(index, value)


def use_own_handlers() -> None:
    """From now on, this thread's NumPyro handlers are apart from those of all others."""
    from numpyro import primitives

    _OWN.stack = []
    with _LOCK:
        if isinstance(shared := getattr(primitives, "_PYRO_STACK", None), list):
            stack = _Stack(shared)
            for name, module in list(sys.modules.items()):
                if name.startswith("numpyro.") and vars(module).get("_PYRO_STACK") is shared:
                    vars(module)["_PYRO_STACK"] = stack
