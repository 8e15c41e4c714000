"""Which entries depend on which, and which rows of a table the other rows read.

Marks, such as gaps or the owners of terms, travel through the graph entry by entry.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.graph.axes import Axis, same_rows
from jbayes.graph.evaluate import aligned, arguments_of, compute
from jbayes.graph.nodes import (
    Input,
    Loop,
    Node,
    Op,
    Random,
    Take,
    ancestors,
    causes,
    core_axes,
    head,
    in_order,
    is_op,
    tail,
)
from jbayes.library import primitives as prim
from jbayes.library.smooths.banded import BANDED_DOT


def propagate(node: Node, marks: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """For each entry, the greatest mark among the parents' entries that it reads; 0 is none."""
    if all(mark is None for mark in marks):
        return None
    given = [
        np.zeros((1,) * parent.ndim, bool) if mark is None else mark
        for parent, mark in zip(node.parents, marks, strict=True)
    ]
    found = _through_take(node, given) if isinstance(node, Take) else _through_op(node, given)
    return np.broadcast_to(found, node.shape) if found.any() else None


def _through_op(node: Node, marks: Sequence[np.ndarray]) -> np.ndarray:
    assert isinstance(node, Op)
    if node.primitive.moves:
        return compute(node, marks)
    if isinstance(node, Loop):
        return _through_loop(node, marks)
    each = [
        mark.max(axis=tuple(range(-core, 0)))
        for mark, core in zip(arguments_of(node, marks), node.cores, strict=True)
    ]
    if node.primitive == prim.WHERE and isinstance(node.args[0], Input):
        condition = node.args[0].value
        taken = np.where(condition != 0, each[1], each[2])
        each = [each[0], np.where(np.isnan(condition), False, taken)]
    return functools.reduce(np.maximum, each)[(..., *(None,) * node.core)]


def _through_loop(node: Loop, marks: Sequence[np.ndarray]) -> np.ndarray:
    """A row reads its own arguments, and those of the earlier rows of its series."""
    rows = functools.reduce(np.maximum, (m.reshape(len(m), -1).max(axis=1) for m in marks))
    raised = np.cumsum(node.recursion.steps == 0) * (int(rows.max()) + 1)
    return (np.maximum.accumulate(rows + raised) - raised).astype(rows.dtype)[:, None]


def _through_take(node: Take, marks: Sequence[np.ndarray]) -> np.ndarray:
    source, picks = marks[0], []
    for place, index in enumerate(node.indices, node.first):
        if not isinstance(index, Input):
            source = source.max(axis=place, keepdims=True)
        picks.append(index.value if isinstance(index, Input) else np.zeros((1,) * index.ndim))
    rank = node.ndim - node.first - node.after
    through = [
        aligned(mark, index, 0, rank)[(..., *(None,) * node.after)]
        for mark, index in zip(marks[1:], node.indices, strict=True)
    ]
    return functools.reduce(np.maximum, through, compute(node, [source, *picks]))


def propagate_exactly(node: Node, marks: Sequence[np.ndarray]) -> np.ndarray | None:
    """`propagate` for masks, but for a running sum's later entries and terms that are always 0."""
    if not any(map(np.any, marks)):
        return None
    if is_op(node, prim.CUMSUM):
        return np.logical_or.accumulate(marks[0], axis=-1)
    if is_op(node, prim.CHOLESKY):
        rows = np.logical_or.accumulate(np.tril(marks[0]).any(axis=-1), axis=-1)
        return rows[..., None] & _nonzero(node)
    if is_op(node, prim.DOT):
        a, b = (1.0 * _nonzero(arg) for arg in node.args)
        return compute(node, [a * marks[0], b]) + compute(node, [a, b * marks[1]]) > 0
    if is_op(node, prim.SUM):
        marks = [marks[0] & _nonzero(node.args[0])]
    if is_op(node, BANDED_DOT):
        # A row reads only the coefficients that its other arguments point to.
        marks = [np.zeros_like(marks[0]), *marks[1:]]
    return propagate(node, marks)


def _nonzero(node: Node) -> np.ndarray:
    """The entries that can be other than 0."""
    found: Any = True
    if isinstance(node, Input):
        found = node.value != 0
    elif is_op(node, prim.CHOLESKY):
        found = np.tri(node.shape[-1], dtype=bool)
    elif is_op(node, prim.MULTIPLY, prim.DIVIDE):
        a, b = arguments_of(node, [*map(_nonzero, node.args)])
        found = a if node.primitive == prim.DIVIDE else a & b
    elif is_op(node, prim.WHERE):
        found = propagate(node, [None, *map(_nonzero, node.args[1:])])
    elif isinstance(node, Op) and node.primitive.moves:
        found = propagate(node, [*map(_nonzero, node.args)])
    return np.broadcast_to(False if found is None else found, node.shape)


def reach(nodes: Iterable[Node], seeds: Mapping[Node, np.ndarray]) -> dict[Node, np.ndarray]:
    """The marks that reach these nodes and their ancestors from the seeds. Others are left out."""
    marks = dict(seeds)
    for node in ancestors(nodes):
        if node not in seeds:
            mark = propagate(node, [marks.get(parent) for parent in node.parents])
            if mark is not None:
                marks[node] = mark
    return marks


def reach_through_data(node: Node, kind: type[Input]) -> np.ndarray | None:
    """The entries that read an input of this kind, through operations that were folded too."""

    def own(each: Node) -> Node:
        return (each.recipe if isinstance(each, Input) else None) or each

    marks: dict[Node, np.ndarray | None] = {}
    for each in in_order([node], lambda each: own(each).parents):
        given = [marks[parent] for parent in own(each).parents]
        marks[each] = (
            np.ones(each.shape, bool) if isinstance(each, kind) else propagate(own(each), given)
        )
    return marks[node]


def owners(
    nodes: Sequence[Node], source: Node, entries: np.ndarray
) -> dict[Node, tuple[np.ndarray, np.ndarray]]:
    """For each node that reads any, the first and last of the source's `entries` behind each entry.

    They are numbered from 0 in the order of the mask `entries`, and are -1 where there is none.
    """
    count = int(entries.sum())
    numbers = np.where(entries, np.cumsum(entries).reshape(entries.shape), 0)
    last = reach(nodes, {source: numbers})
    first = reach(nodes, {source: np.where(entries, count + 1 - numbers, 0)})
    return {
        node: (np.where(first[node] > 0, count - first[node], -1), last[node].astype(int) - 1)
        for node in nodes
        if node in last
    }


def behind(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all their ancestors, including the arguments of `~` lines."""
    return in_order(nodes, causes)


def unfolded(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they rest on, with the operations that were folded into data."""

    def steps(node: Node) -> Sequence[Node]:
        return [node.recipe] if isinstance(node, Input) and node.recipe else causes(node)

    return in_order(nodes, steps)


def read_whole(node: Node) -> list[Axis]:
    """The axes along which one entry of the node reads several. A transposition reads none."""
    kept = tail(node.axes, node.core) if isinstance(node, Op) and node.primitive.moves else ()
    return [axis for axis in core_axes(node) if axis not in kept]


def matched_by_position(node: Node, table: Axis) -> Iterator[Node]:
    """The node's causes whose plain positions, as of `z[100]`, line up with the table's rows."""
    if isinstance(node, Random):
        loops, given = node.events, node.dist.leaves()
    elif isinstance(node, Op):
        loops, given = head(node.axes, node.core), list(zip(node.args, node.cores, strict=True))
    elif isinstance(node, Take):
        loops, given = head(node.axes, node.after), [(index, 0) for index in node.indices]
    else:
        return
    for cause, core in given:
        pairs = zip(head(cause.axes, core)[::-1], loops[::-1], strict=False)
        if any(
            own.kind == "positions" and own.size > 1 and same_rows(a, table) for own, a in pairs
        ):
            yield cause


@dataclass(frozen=True)
class RowsRead:
    """Which of a table's rows a further row would read."""

    in_order: bool
    """All of them, or its own position among them: it must come after them."""
    per_level: np.ndarray
    """The positions of those that stand for their levels, in lines that are declared over these."""


def rows_read(nodes: Iterable[Node], table: Axis) -> RowsRead:
    """What these nodes read of other rows of a table, by their own operations.

    Notebook functions are left out, since the graph cannot tell what they read.
    """
    ordered, picked = False, [np.empty(0, int)]
    for node in nodes:
        if isinstance(node, Input):
            ordered |= _counts_rows(node, table)
            continue
        ordered |= any(matched_by_position(node, table))
        if is_op(node, prim.NOTEBOOK) or not any(same_rows(a, table) for a in read_whole(node)):
            continue
        if reads_by_level(node):
            rows = node.indices[0].value  # type: ignore[attr-defined]
            picked.append(rows[~np.isnan(rows)].astype(int))
        else:
            ordered = True
    return RowsRead(ordered, np.unique(np.concatenate(picked)))


def _counts_rows(node: Input, table: Axis) -> bool:
    """Whether it may be made from the number of the table's rows, as `arange(len(y))` is."""
    if not node.mixes_rows or node.columns or node.recipe:
        return False
    rows = [node.counts] if node.counts else [axis for axis in node.axes if axis.kind == "rows"]
    return not rows or any(same_rows(axis, table) for axis in rows)


def reads_by_level(node: Node) -> bool:
    """Whether it takes one row to stand for each level, as a line declared over them does."""
    if not (isinstance(node, Take) and [axis.kind for axis in read_whole(node)] == ["rows"]):
        return False
    (index,) = node.indices
    kinds = {axis.kind for axis in index.axes if axis.size > 1 or axis.kind == "levels"}
    return kinds == {"levels"} and isinstance(index, Input) and not index.columns
