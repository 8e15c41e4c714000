"""A graph with some of its nodes replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from jbayes.graph.nodes import Node, in_order


def rebuilt(
    roots: Iterable[Node],
    replacements: Mapping[Node, Node] | None = None,
    then: Callable[[Node, Node], Node] = lambda old, new: new,
    keep: Callable[[Node], bool] = lambda node: False,
) -> list[Node]:
    """The roots, computed from the `replacements`. Whatever reads none stays the same object.

    `then(old, new)` may replace any other node, once `new` has its new parents. A node that is to
    be kept, or has a replacement, is not looked into.
    """
    roots, made = list(roots), dict(replacements or {})
    for node in in_order(roots, lambda each: () if each in made or keep(each) else each.parents):
        if node not in made and not keep(node):
            parents = tuple(made.get(parent, parent) for parent in node.parents)
            made[node] = then(node, node if parents == node.parents else node.with_parents(parents))
    return [made.get(root, root) for root in roots]
