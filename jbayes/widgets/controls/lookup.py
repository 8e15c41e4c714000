"""Sliders that the browser answers by itself, from tables that come with the page.

A `Lookup` stands anywhere in a chart for a value that depends on one slider. So the statistics are
written once, here in the kernel, and still follow a drag while the kernel is busy.

>>> from jbayes.widgets.page import Chart
>>> width = Control("slider", "width", value=1, low=0, high=2, step=1, local=True)
>>> page = Page([Chart([], title=Lookup(width, ["thin", "middling", "wide"]))])
>>> resolve_lookups(page, {"width": 2}).charts[0].title
'wide'
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from jbayes.widgets.page import Control, Page
from jbayes.widgets.view import Request


@dataclass(frozen=True)
class _Lookup:
    control: Control
    values: Any
    """One for each of the slider's positions."""
    lengths: Any = None
    """If given, each position stands for this many of the values, from the first on."""


Lookup: Any = _Lookup
"""Typed as anything, since it stands in for any part of a chart."""


def resolve_lookups(page: Page, request: Request) -> Page:
    """The page at the sliders' positions, with the tables from which js/views/lookup.js goes on."""
    tables: list[dict[str, Any]] = []
    controls = {control.key: control for control in page.controls}

    def resolved(part: Any, path: list[Any]) -> Any:
        if isinstance(part, _Lookup):
            control = controls.get(part.control.key, part.control)
            key, at = control.key, round((control.read(request) - control.low) / control.step)
            if key in controls:
                tables.append({**vars(part), "control": key, "path": path})
            return part.values[at] if part.lengths is None else part.values[: part.lengths[at]]
        inner = {name: resolved(item, [*path, name]) for name, item in _parts(part)}
        if not inner or isinstance(part, dict):
            return inner or part
        return list(inner.values()) if isinstance(part, list) else replace(part, **inner)

    return replace(page, charts=resolved(list(page.charts), []), data=tables)


def _parts(part: Any) -> Iterator[tuple[Any, Any]]:
    if is_dataclass(part) or isinstance(part, dict):
        yield from (part if isinstance(part, dict) else vars(part)).items()
    elif isinstance(part, list) and any(map(is_dataclass, part[:1])):
        yield from enumerate(part)
