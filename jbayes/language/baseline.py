"""`Baseline(d, level=)`: a line of `d` without the reference levels, and one that adds their zeros.

The first is an ordinary parameter, so the compiler treats it as it would `d` alone.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import Axes, Axis, describe
from jbayes.graph.nodes import Dist, Input, Node, Random
from jbayes.graph.ops import chosen, constant, repeated, take
from jbayes.graph.rows import select_dist
from jbayes.language.positions import positions
from jbayes.language.protocols import Reads
from jbayes.language.syntax import Statement, generated, span_of, text_of
from jbayes.language.templates import Template, computed
from jbayes.library.distributions import Param

BASELINE_PARAMS = Param("d", kind="distribution"), Param("level", keyword_only=True, optional=True)

FREE = "_free"
"""Ends the name of the parameter."""

_LINES = Template(f"""
    NAME{FREE}[AXES] ~ d
    NAME[AXES] = VALUE
""")


def baseline(line: Statement, given: Mapping[str, ast.expr]) -> list[Statement]:
    """The lines that stand for a `Baseline`."""
    if not line.axes:
        remedy = f"Declare them: `{line.name}[group] ~ {text_of(line.value)}`."
        raise ModelError("A baseline needs levels to choose from.", remedy, line.span)
    name = generated(ast.Name(line.name + FREE), line.span, line.name)

    def references(read: Reads, dist: Dist) -> list[int | None]:
        return _references(read, line, given.get("level"), dist)

    def part(read: Reads, random: Random) -> Random:
        return _without(random, references(read, random.dist))

    def value(read: Reads) -> Node:
        free = read(name)  # While a cycle through `lag` is being sized, it is a blank.
        if not isinstance(free, Random):
            return free
        return _with_zeros(free, read.axes, references(read, free.dist))

    free, whole = _LINES.filled(line, {"d": given["d"], "VALUE": computed(line, value, name)})
    return [replace(free, part=part), whole]


def _references(
    read: Reads, line: Statement, level: ast.expr | None, dist: Dist
) -> list[int | None]:
    """The position of the reference on each axis along which `d` repeats, or None for none."""
    axes = read.axes[: len(read.axes) - len(dist.event)]
    if not axes or dist.categories:
        raise ModelError(
            f"A baseline needs a distribution of numbers for each level of `{line.name}`.",
            "Write `Baseline(Normal(0, 3))`. To measure another kind of effect from one level,"
            " subtract that level: `b = u - u[level]`.",
            dist.span,
        )
    found: list[int | None] = [0] * len(axes)
    if level is not None:
        trees = level.elts if isinstance(level, ast.List) else [level]
        if len(trees) != len(axes) or all(map(_is_none, trees)):
            raise ModelError(
                f"`level` must name a reference for each axis of {describe(axes)}.",
                'Over several axes it is a list, `level=["A", "low"]`, in which `None` stands for'
                " an axis that has no reference.",
                span_of(level),
            )
        found = [_position(read, line, tree, axis) for tree, axis in zip(trees, axes, strict=True)]
    for axis, place in zip(axes, found, strict=True):
        if place is not None and axis.size == 1:
            cause = f"`{line.name}` has only its reference level, so it is 0 throughout."
            raise ModelError(cause, "Leave it out; the intercept covers it.", line.span)
    for grouping in () if read.builder.rebuilding else read.groupings:
        axis = grouping.axis
        place = found[axes.index(axis)] if axis in axes else None
        if place is not None and not (axis.listed or np.any(grouping.codes() == place)):
            raise ModelError(
                f"No row has the reference level {axis.name_entries(np.array([place]))} of"
                f" `{axis.name}`, so there is nothing to compare the others with.",
                "Name another with `level=`, or drop it with `.cat.remove_unused_categories()`.",
                line.span,
            )
    return found


def _is_none(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Constant) and tree.value is None


def _position(read: Reads, line: Statement, tree: ast.expr, axis: Axis) -> int | None:
    if _is_none(tree):
        return None
    label = read.as_given(tree)
    if not isinstance(label, Input) or label.ndim or np.isnan(label.value):
        cause = "A reference is one level, known before sampling."
        raise ModelError(cause, 'Name it, as in `level="control"`.', span_of(tree))
    found = positions(label, axis, line.name)
    assert isinstance(found, Input)
    return int(found.value)


def _without(random: Random, references: Sequence[int | None]) -> Random:
    """The variable without the entries at any reference."""
    dist = replace(random.dist, axes=random.events)
    for place, reference in enumerate(references):
        if reference is not None:
            events = dist.axes
            axis, kept = events[place], np.delete(np.arange(events[place].size), reference)
            labels = None if axis.labels is None else axis.labels[kept]
            index = constant(kept, random.span, (replace(axis, size=len(kept), labels=labels),))
            dist = select_dist(dist, events[place:], index)
            dist = replace(dist, axes=events[:place] + dist.axes)
    return replace(random, dist=dist, axes=dist.axes + random.axes[len(references) :])


def _with_zeros(free: Node, axes: Axes, references: Sequence[int | None]) -> Node:
    """The entries of `free` in their places on the whole `axes`, and 0 elsewhere."""
    node, span, zero = free, free.span, np.zeros([axis.size for axis in axes], bool)
    for place, (axis, reference) in enumerate(zip(axes, references, strict=False)):
        if reference is not None:
            levels = np.arange(axis.size)
            origins = np.maximum(levels - (levels >= reference), 0)
            node = take(node, [constant(origins, span, (axis,))], place, span)
            np.moveaxis(zero, place, 0)[reference] = True
    return chosen(zero, constant(0, span), repeated(node, axes))
