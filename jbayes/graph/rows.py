"""Choosing some rows of a node, so that the others are never computed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jbayes.errors import Span
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Dist, Input, Node, Op, Take, in_order
from jbayes.graph.ops import constant, folded, take

Along = tuple[Node, int]
"""A node and one of its axes, counted from the right."""


def _has(node: Node, axis: int, size: int) -> bool:
    return -axis <= node.ndim and node.shape[axis] == size


def parent_axes(node: Node, axis: int) -> list[int | None] | None:
    """Where each parent has this axis, if entries along it are computed one by one."""
    places: list[int | None]
    if isinstance(node, Op) and axis < -node.core:
        places = [axis + node.core - core for core in node.cores]
    elif isinstance(node, Take) and node.first <= axis + node.ndim < node.ndim - node.after:
        places = [None, *[axis + node.after] * len(node.indices)]
    elif isinstance(node, Take):
        before = axis + node.ndim < node.first
        places = [axis + node.ndim - node.source.ndim if before else axis]
        places += [None] * len(node.indices)
    else:
        return None
    return [
        place if place is not None and _has(parent, place, node.shape[axis]) else None
        for parent, place in zip(node.parents, places, strict=True)
    ]


def row_parents(along: Along) -> list[Along]:
    """The parents that have the axis, if the node is computed row by row along it."""
    places = parent_axes(*along) or []
    return [(p, place) for p, place in zip(along[0].parents, places, strict=False) if place]


def row_sources(roots: Sequence[Along]) -> list[Along]:
    """The nodes from whose rows the roots' rows are computed, one by one."""
    return [along for along in in_order(roots, row_parents) if parent_axes(*along) is None]


def take_rows(roots: Sequence[Along], rows: Node) -> list[Node]:
    """The roots at the positions `rows`, a vector, with the choice pushed up to their sources."""
    chosen: dict[Along, Node] = {}
    for node, axis in in_order(roots, row_parents):
        places = parent_axes(node, axis)
        if places is None:
            chosen[node, axis] = take(node, [rows], axis + node.ndim, node.span)
            continue
        parents = [
            chosen[parent, place] if place else parent
            for parent, place in zip(node.parents, places, strict=True)
        ]
        axes = list(node.axes)
        axes[axis] = rows.axes[0]
        chosen[node, axis] = folded(node.with_parents(parents, axes=tuple(axes)))
    return [chosen[root] for root in roots]


def row_index(positions: np.ndarray, span: Span) -> Input:
    """These positions as a node, on an axis of rows of its own."""
    return constant(positions, span, (Axis(len(positions), "rows"),))


def any_in_row(mask: np.ndarray) -> np.ndarray:
    """For each position along the first axis, whether the mask holds anywhere."""
    return np.asarray(mask.reshape(len(mask), -1).any(axis=1))


def first_rows(node: Node, rows: np.ndarray, axis: Axis | None = None, place: int = 0) -> Node:
    """The node at these positions along its first axis, or the one at `place`."""
    index = constant(rows, node.span, (axis,) if axis else None)
    return take_rows([(node, place - node.ndim)], index)[0]


def picked(node: Node, place: int, positions: np.ndarray) -> Node:
    """The node at some positions along one axis, which become rows of their own."""
    return first_rows(node, positions, Axis(len(positions), "rows"), place)


def dist_rows(dist: Dist, size: int, loops: int) -> list[Along | Node]:
    """A distribution's leaves: with an axis, those that vary along the first of `loops` axes."""
    return [
        (leaf, -loops - core) if _has(leaf, -loops - core, size) else leaf
        for leaf, core in dist.leaves()
    ]


def select_dist(dist: Dist, events: Sequence[Axis], rows: Node) -> Dist:
    """The distribution of the events at the positions `rows` along the first of their axes."""
    leaves = dist_rows(dist, events[0].size, len(events))
    chosen = iter(take_rows([leaf for leaf in leaves if isinstance(leaf, tuple)], rows))
    new = [next(chosen) if isinstance(leaf, tuple) else leaf for leaf in leaves]
    return dist.with_leaves(new, (rows.axes[0], *events[1:]))


def row_table(along: Along) -> np.ndarray:
    """An input as a matrix with one row for each position along the axis."""
    node, axis = along
    assert isinstance(node, Input)
    return np.moveaxis(node.value, axis, 0).reshape(node.shape[axis], -1)


def row_kinds(sources: Sequence[Along], size: int, most: int) -> np.ndarray | None:
    """An id for each row, shared by rows with equal data.

    None if there are more than `most` distinct rows, or if a source is not data.
    """
    if not all(isinstance(node, Input) for node, _ in sources):
        return None
    kinds = np.zeros(size, dtype=np.int64)
    for column in (column for along in sources for column in row_table(along).T):
        # A look at the first rows spares hashing a million distinct numbers.
        if size > 100_000 and len(pd.unique(column[:50_000])) > 49_000:
            return None
        codes, found = pd.factorize(column, use_na_sentinel=False)
        kinds, found = pd.factorize(kinds * len(found) + codes)
        if len(found) > most:
            return None
    return kinds
