"""The `[ ]` on the left of a line: sizes, and axes of levels."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from jbayes.errors import ModelError
from jbayes.graph.axes import Axes, Axis, check_size, describe
from jbayes.graph.nodes import Input
from jbayes.language.conversions import whole_number
from jbayes.language.grouping import Grouping, levels_axis
from jbayes.language.maps import with_mapped_areas
from jbayes.language.protocols import Reads
from jbayes.language.syntax import Statement, dotted, span_of, text_of


def declared_axes(read: Reads, line: Statement) -> tuple[Axes, tuple[Grouping, ...]]:
    """A line's axes, and the groupings by which it reads a column once for each level."""
    axes, groupings = [], []
    for tree in line.axes:
        label = isinstance(tree, ast.Constant) and (isinstance(tree.value, str) or tree.value == 0)
        if isinstance(tree, ast.Slice) or label:
            raise ModelError(
                f"On the left, `[ ]` declares the axes of `{line.name}`; it cannot pick a part of"
                " it.",
                "Name a part of the data first, `later = y[1:]`; give a size as `a[J]` and crossed"
                " groups as `a[g, h]`; build a vector with `concat` or `x if condition else y`.",
                span_of(tree),
            )
        node = read.as_given(tree)
        if isinstance(node, Input) and node.ndim == 0:
            axes.append(node.counts or Axis(whole_number(node, "A size")))
            if node.mixes_rows and not node.counts:
                read.builder.sizes.append(node)
        elif isinstance(tree, ast.Call) and dotted(tree.func) == "levels":
            axes.append(node.axes[0])
            if len(tree.args) == 1:
                groupings.append(read.builder.levels(tree.args))
        else:
            groupings.append(read.builder.levels([tree]))
            axes.append(groupings[-1].axis)
    check_size(tuple(axes), line.span)
    by_row = any(axis.kind == "rows" for axis in axes)
    return tuple(axes), () if by_row else tuple(groupings)


def grouping_of(read: Reads, trees: Sequence[ast.expr], known: dict[str, Axis]) -> Grouping:
    """The axis of the labels in these columns. It is made once, and kept by name in `known`."""
    name = ", ".join(dotted(tree) or text_of(tree) for tree in trees)
    name = f"levels({name})" if len(trees) > 1 else name
    columns = [_labels(read, tree) for tree in trees]
    if name not in known:
        builder = read.builder
        source = builder.names.copies().get(str(dotted(trees[0])))
        is_list = isinstance(trees[0], ast.List) or bool(source and source.listed)
        if (line := builder.definitions.derived.get(name)) and isinstance(line.value, ast.List):
            is_list = columns[0].levels is not None and len(columns[0].levels) == columns[0].size
        listed = len(trees) == 1 and is_list
        axis = levels_axis(name, columns, listed, builder.fitted.levels.get(name))
        if name in builder.fitted.steps:
            labels = builder.fitted.steps[name](axis.coordinates())
            axis = replace(axis, size=len(labels), labels=labels)
        known[name] = with_mapped_areas(read, axis)
        builder.learned.levels[name] = known[name].coordinates()
    return Grouping(known[name], columns[0])


def _labels(read: Reads, tree: ast.expr) -> Input:
    column = read.as_given(tree)
    if not isinstance(column, Input) or column.ndim != 1:
        what = describe(column.axes) if isinstance(column, Input) else "not data"
        cause = f"An axis is a size, or a column or list of labels; this is {what}."
        raise ModelError(cause, "Write `a[3]`, `a[group]` or `a[len(x)]`.", span_of(tree))
    return column
