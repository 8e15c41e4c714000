"""Axes of levels, and reading a row-level value once for each level."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jbayes.data import as_labels, joined_labels, sorted_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph.axes import Axis, same_rows
from jbayes.graph.labels import comparable, require_exact
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.graph.ops import constant, take
from jbayes.graph.rows import first_rows, row_sources, row_table
from jbayes.language.positions import label_positions

_ROUNDING = 1e-12
"""Rows of one level may differ by this ratio, as when each has the same sum in another order."""


@dataclass(frozen=True)
class Grouping:
    """A declared axis of levels, with the column that puts each row in one of them."""

    axis: Axis
    column: Input

    def positions(self) -> Input:
        """Each row's position on the axis."""
        found = label_positions(self.column, self.axis.coordinates(), f"`{self.axis.name}`")
        assert isinstance(found, Input)
        return found

    def codes(self) -> np.ndarray:
        """The same as integers, with -1 at a gap."""
        return np.nan_to_num(self.positions().value, nan=-1).astype(int)


def labels_in(column: Input, every: bool = True) -> pd.Index:
    """A column's labels in order of appearance, or all of a categorical's in its own order."""
    present = pd.unique(column.value[~np.isnan(column.value)])
    if column.levels is None:
        require_exact(column)
        return as_labels(present)
    return column.levels if every else column.levels[present.astype(int)]


def levels_axis(name: str, columns: Sequence[Input], listed: bool, fitted: pd.Index | None) -> Axis:
    """The axis of the labels in any of the columns. New labels follow the `fitted` ones."""
    found = [labels_in(column, not listed and fitted is None) for column in columns]
    labels = joined_labels([comparable(each, found[0]) for each in found]).unique()
    own_order = columns[0].levels is not None and all(found[0].equals(f) for f in found)
    if fitted is not None:
        unseen = labels[fitted.get_indexer(labels) < 0]
        labels = joined_labels([fitted, sorted_labels(unseen)]) if len(unseen) else fitted
    elif not (listed or own_order):
        labels = sorted_labels(labels)
    if not len(labels):
        raise ModelError(f"`{name}` has only gaps, so no levels.", "Check it.", columns[0].span)
    ordered = listed or columns[0].ordered or pd.api.types.is_numeric_dtype(labels)
    return Axis(len(labels), "levels", name, labels, ordered=ordered, listed=listed)


def per_level(node: Node, groupings: Sequence[Grouping], observed: bool = False) -> Node:
    """A row-level node read once for each level. Any other node comes back as it is.

    An observed column is read for each cell of all the axes, and an empty cell is a gap.
    """
    if node.ndim == 0 or node.axes[0].kind != "rows":
        return node
    rows = node.axes[0]
    for grouping in groupings:
        if _indexed_by(rows, grouping):
            places = rows.coordinates().get_indexer(grouping.axis.coordinates())
            return first_rows(node, places, grouping.axis)
    usable = [g for g in groupings if same_rows(g.column.axes[0], rows)]
    if not usable:
        return node
    sizes = [len(usable)] if observed else range(1, len(usable) + 1)
    *fewer, every = (c for size in sizes for c in itertools.combinations(usable, size))

    def by_cell(some: Sequence[Grouping]) -> Node:
        first = _first_of_each(node, some, observed)
        if len(usable) == 1 and not observed:
            return first_rows(node, first, some[0].axis)
        axes = tuple(g.axis if g in some else Axis(1) for g in usable)
        gaps = (first := first.reshape([axis.size for axis in axes])) < 0
        missing = gaps if gaps.any() else None
        index = constant(np.where(gaps, np.nan, first), node.span, axes, missing=missing)
        return take(node, [index], 0, node.span)

    for some in fewer:
        with suppress(ModelError):
            return by_cell(some)
    return by_cell(every)


def between_levels(node: Node, groupings: Sequence[Grouping]) -> Node:
    """A matrix of rows against rows, such as distances, as one of levels against levels."""
    node = per_level(node, groupings[-1:])
    if not groupings or node.ndim != 2 or node.axes[0] is not groupings[-1].axis:
        return node
    grouping, (levels, other) = groupings[-1], node.axes
    if other.header and other.coordinates().is_unique:
        places = other.coordinates().get_indexer(levels.coordinates())
        return first_rows(node, places, levels, 1) if (places >= 0).all() else node
    if same_rows(other, grouping.column.axes[0]):
        return first_rows(node, _first_of_each(node, [grouping], False, 1), levels, 1)
    return node


def _indexed_by(rows: Axis, grouping: Grouping) -> bool:
    """Whether these are the rows of a Series whose index holds the levels' labels."""
    labels, own = rows.labels, grouping.column.axes[0]
    if labels is None or not labels.is_unique:
        return False
    apart = own.labels is None or not same_rows(rows, own)
    named = rows.name == str(grouping.axis.name).rpartition(".")[2]
    if not (named or (apart and labels.inferred_type == "string")):
        return False
    return bool((labels.get_indexer(grouping.axis.coordinates()) >= 0).all())


def _first_of_each(
    node: Node, groupings: Sequence[Grouping], observed: bool, place: int = 0
) -> np.ndarray:
    """For each cell, a row that stands for all of its rows, which lie along the axis at `place`."""
    codes = np.array([grouping.codes() for grouping in groupings])
    sizes = [grouping.axis.size for grouping in groupings]
    rows = np.flatnonzero((codes >= 0).all(axis=0))
    cells = np.ravel_multi_index(tuple(codes[:, rows]), sizes)
    table = np.column_stack([
        row_table(along)[rows] if isinstance(along[0], Input) else rows
        for along in row_sources([(node, place - node.ndim)])
    ] or [0 * rows])  # fmt: skip
    # Of a cell's rows, the one with the fewest gaps is written last.
    order = np.argsort(-np.isnan(table).sum(axis=1), kind="stable")
    best = np.full(int(np.prod(sizes)), -1)
    best[cells[order]] = order
    same = np.isclose(table, table[best[cells]], rtol=_ROUNDING, atol=0) | np.isnan(table)
    if not same.all():
        faulty, fault = cells[~same.all(axis=1)], "varies within"
        remedy = "This line reads it once for each level. Aggregate it with"
        remedy += " `groupby(...).transform`, or use it in a row-level line."
    elif not observed and (best < 0).any():
        faulty, fault = np.flatnonzero(best < 0), "has no row for"
        remedy = "Drop the unused levels with `.cat.remove_unused_categories()`,"
        remedy += " or give them a row."
    else:
        return np.append(rows, -1)[best]
    axis = groupings[0].axis
    where = quoted(axis.coordinates()[np.unique(np.unravel_index(faulty, sizes)[0])])
    raise ModelError(f"`{name_of(node)}` {fault} {axis.name} {where}.", remedy, node.span)
