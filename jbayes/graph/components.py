"""Finds the axes that index a mixture's components, by following the graph and not by length."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from jbayes.graph.nodes import Node, Op, Random, Take, in_order
from jbayes.graph.rows import Along, row_parents


def _sources_along(along: Along) -> list[Along]:
    """The axes of a node's parents whose entries its entries along this axis stand for."""
    node, axis = along
    if not isinstance(node, Op) or axis < -node.core:
        return row_parents(along)
    read = [
        (arg, place)
        for arg, core in zip(node.args, node.cores, strict=True)
        for place in range(-min(core, arg.ndim), 0)
    ]
    if kept := [(arg, place) for arg, place in read if arg.axes[place] is node.axes[axis]]:
        return kept
    if _is_opaque(node):
        return []
    return [(arg, place) for arg, place in read if arg.axes[place] not in node.axes]


def _causes_along(along: Along) -> list[Along]:
    """The same, and on through a `~` line to the arguments that differ by component."""
    node, axis = along
    if isinstance(node, Take) and _picks_fixed_positions(node, axis):
        return [(node.source, node.first - node.source.ndim), *row_parents(along)]
    if not isinstance(node, Random):
        return _sources_along(along)
    loop = axis + len(node.dist.event)
    if loop >= 0 or node.dist.opaque:
        return []
    return [
        (leaf, loop - core)
        for leaf, core in node.dist.leaves()
        if leaf.ndim >= core - loop and leaf.shape[loop - core] > 1
    ]


def _picks_fixed_positions(node: Take, axis: int) -> bool:
    """Whether the axis is a slice of the source's, or a list of fixed positions in it."""
    fixed = len(node.indices) == 1 and not _is_drawn(node.indices[0])
    indexed = node.first <= axis + node.ndim < node.ndim - node.after
    return fixed and indexed and node.axes[axis].kind == "positions"


def _is_opaque(node: Node) -> bool:
    return isinstance(node, Op) and node.primitive.opaque


def _behind_atoms(along: Along) -> list[Along]:
    """The causes of an axis that is known to run over the components.

    Of a notebook function only the shapes are known, so its arguments of that length count too.
    """
    node, axis = along
    if not _is_opaque(node):
        return _causes_along(along)
    return _causes_along(along) or [
        (arg, place)
        for arg in node.parents
        for place in range(-arg.ndim, 0)
        if arg.shape[place] == node.shape[axis] and arg.axes[place].kind == "positions"
    ]


def _is_drawn(node: Node) -> bool:
    return isinstance(node, Random) or bool(node.parents)


def by_component(roots: Sequence[Along], nodes: Sequence[Node]) -> set[Along]:
    """The axes of `nodes`, given parents first, that index the same components as the `roots`."""
    behind = in_order(roots, _behind_atoms)
    found = {along for along in behind if _is_drawn(along[0])}
    for node in nodes:
        if isinstance(node, Op | Take):
            axes = ((node, axis) for axis in range(-node.ndim, 0))
            found.update(along for along in axes if not found.isdisjoint(_causes_along(along)))
    return found


def holding(cluster: Random, nodes: Sequence[Node]) -> set[Node]:
    """The nodes computed from the component labels in `cluster`, except by indexing."""
    found: set[Node] = {cluster}
    for node in nodes:
        if not found.isdisjoint([node.source] if isinstance(node, Take) else node.parents):
            found.add(node)
    return found


def indexed_by(numbers: Collection[Node], nodes: Sequence[Node]) -> Iterator[Along]:
    """The axes along which any of `numbers` picks entries."""
    for node in nodes:
        if isinstance(node, Take):
            for place, index in enumerate(node.indices, node.first - node.source.ndim):
                if index in numbers:
                    yield node.source, place
