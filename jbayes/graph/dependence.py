"""Which entries depend on which: gaps, and the owners of terms, travel through the graph alike."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jbayes.graph.evaluate import aligned, arguments_of, compute
from jbayes.graph.nodes import Input, Node, Op, Take, ancestors
from jbayes.library import primitives as prim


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
    each = [
        mark.max(axis=tuple(range(-core, 0)))
        for mark, core in zip(arguments_of(node, marks), node.cores, strict=True)
    ]
    if node.primitive == prim.WHERE and isinstance(node.args[0], Input):
        condition = node.args[0].value
        taken = np.where(condition != 0, each[1], each[2])
        each = [each[0], np.where(np.isnan(condition), False, taken)]
    return functools.reduce(np.maximum, each)[(..., *(None,) * node.core)]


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


def reach(nodes: Iterable[Node], seeds: Mapping[Node, np.ndarray]) -> dict[Node, np.ndarray]:
    """The marks that reach these nodes and their ancestors from the seeds. Others are left out."""
    marks = dict(seeds)
    for node in ancestors(nodes):
        if node not in seeds:
            mark = propagate(node, [marks.get(parent) for parent in node.parents])
            if mark is not None:
                marks[node] = mark
    return marks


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
