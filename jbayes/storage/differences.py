"""Whether a file holds the run that is being asked for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from jbayes.compiler import Compiled
from jbayes.data import Column
from jbayes.data.frozen import digest
from jbayes.data.neighbours import PAIRS
from jbayes.errors import ModelError
from jbayes.language.syntax import parse, structure_of
from jbayes.options import Options
from jbayes.storage.codec import round_trip
from jbayes.storage.restoring import check_density
from jbayes.storage.saving import describe

_PARTS = {"data": "the data", "notebook": "the value", "options": "the option"}


def differences(saved: Mapping[str, Any], compiled: Compiled, options: Options) -> list[str]:
    """In words, each thing that decides the draws and is not as in the saved record."""
    now = round_trip(describe(compiled.graph, options))
    if not _same_statements(saved["source"], now["source"]):
        return ["the model's text"]
    # A later release may have options that the file does not know.
    earlier = {**saved, "options": Options(**saved["options"]).decisive()}
    comparable = saved.get("hashed_by") == now["hashed_by"]
    if not comparable:
        for record, part in itertools.product((earlier, now), ("data", "notebook")):
            record[part] = {name: _as_given(column) for name, column in record[part].items()}
    found = [
        f"{words} `{name.removesuffix(PAIRS)}`"
        for part, words in _PARTS.items()
        for name in _changed(earlier[part], now[part])
    ]
    functions = list(_changed(saved["functions"], now["functions"]))
    if comparable:
        return found + [f"the function `{name}`" for name in functions]
    if found or _same_density(saved, compiled):
        return found
    suspects = " or ".join(f"`{name}`" for name in functions or now["functions"])
    return [f"the function {suspects}" if suspects else "the model's density"]


def _as_given(column: Column) -> list[Any]:
    """A column's values and labels, without the types and traits that each release works out."""
    indexes = column.levels, column.index, *column.inner
    return [column.values, *(None if each is None else [*map(str, each)] for each in indexes)]


def _changed(saved: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    return (name for name in {**saved, **now} if digest(saved.get(name)) != digest(now.get(name)))


def _same_density(saved: Mapping[str, Any], compiled: Compiled) -> bool:
    try:
        if saved["run"]:
            check_density(compiled, saved["run"])
    except ModelError:
        return False
    return True


def _same_statements(saved: str, now: str) -> bool:
    """Whether two texts differ only in comments, spacing and redundant brackets."""
    try:
        return saved == now or _structure(saved) == _structure(now)
    except ModelError:
        return False


def _structure(source: str) -> list[Any]:
    return [(s.kind, s.name, *map(structure_of, (*s.axes, s.value))) for s in parse(source)]
