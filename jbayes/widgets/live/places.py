"""Closes the views that a cell has shown when it is run again, which clears its outputs.

The browser reports a cleared view too, but not in every front end: VS Code never does.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from jbayes.runtime.shell import kernel


class Closable(Protocol):
    embedded: bool
    """Whether it is inside another widget, which any cell may be showing."""

    def discard(self) -> None: ...


class _Place(NamedTuple):
    cell: str | None
    """None where the front end does not say, and outside a cell."""
    request: str | None


_PLACES: WeakKeyDictionary[Closable, set[_Place]] = WeakKeyDictionary()


def note(view: Closable) -> None:
    """The view is being displayed in the running cell."""
    _watch(kernel().shell)
    _PLACES.setdefault(view, set()).add(_here())


@cache
def _watch(shell: Any) -> None:
    shell.events.register("pre_run_cell", _clear)


def _here() -> _Place:
    request = kernel().get_parent()
    metadata = request.get("metadata", {})
    cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return _Place(cell, request.get("msg_id"))


def _clear(_: Any) -> None:
    here = _here()
    if here.cell is None:
        return
    for view, places in list(_PLACES.items()):
        # A cell inside a cell, as under `%%capture`, belongs to the same request.
        places -= {old for old in places if old.cell == here.cell and old != here}
        if not places and not view.embedded:
            del _PLACES[view]
            view.discard()
            _drop_from_history(view, kernel().shell)


def _drop_from_history(view: Closable, shell: Any) -> None:
    """IPython keeps a cell's last value as `Out[n]` and `_n`, and a view keeps its fit."""
    history = shell.history_manager.output_hist
    for number in [number for number, value in history.items() if value is view]:
        del history[number]
        for names in shell.user_ns, shell.user_ns_hidden:
            if names.get(f"_{number}") is view:
                del names[f"_{number}"]
