"""Which of its arguments' axes the result of a notebook function or class has.

Such code returns only a shape. An axis is taken to be the argument's axis of the same length, and
where lengths are equal by chance, the one that it follows when that is resized.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jbayes.errors import ModelError
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Node

Place = tuple[int, int]
"""The position of an argument, and of one of its axes."""


def argument_axes(args: Sequence[Any]) -> dict[Place, Axis]:
    """Every axis of those arguments that are nodes."""
    nodes = ((i, arg) for i, arg in enumerate(args) if isinstance(arg, Node))
    return {(i, j): axis for i, node in nodes for j, axis in enumerate(node.axes)}


def origins_of(
    shape: tuple[int, ...],
    axes: Mapping[Place, Axis],
    shape_with: Callable[[Sequence[Place], int], tuple[int, ...]],
) -> tuple[Place | None, ...]:
    """For each axis of a result, the arguments' axis of rows or levels that it is, if any.

    `shape_with(places, size)` is the result's shape when those axes have that size. It may raise a
    `ModelError`.
    """
    alike: dict[tuple[int, str, str | None], list[Place]] = defaultdict(list)
    for at, axis in axes.items():
        if axis.kind != "positions":
            alike[axis.size, axis.kind, axis.name].append(at)

    @functools.cache
    def resized(key: tuple[int, str, str | None]) -> tuple[int, ...]:
        """The shape with these axes one entry longer or shorter; empty if both fail."""
        for size in filter(None, (key[0] + 1, key[0] - 1)):
            with suppress(ModelError):
                if len(found := shape_with(alike[key], size)) == len(shape):
                    return found
        return ()

    has_rows = any(size in shape and kind == "rows" for size, kind, _ in alike)
    origins: list[Place | None] = []
    for place, size in enumerate(shape):
        keys = [key for key in alike if key[0] == size]
        beside_rows = has_rows and any(kind == "levels" for _, kind, _ in keys)
        if len(keys) > 1 or (keys and (shape.count(size) > 1 or beside_rows)):
            follows = [key for key in keys if resized(key) and resized(key)[place] != size]
            keys = follows or [key for key in keys if not resized(key)]
            keys = [key for key in keys if key[1] == "rows"][:1] or keys
        origins.append(alike[keys[0]][0] if len(keys) == 1 else None)
    return tuple(origins)
