"""Follows a parameter forwards, through nodes that are each the only one to read the last."""

from __future__ import annotations

from collections import defaultdict

from jbayes.compiler.plan import Plan
from jbayes.graph.nodes import Node, ancestors, causes, is_op, randoms_in
from jbayes.graph.signs import is_positive
from jbayes.library import primitives as prim


class Readers:
    """Of each node in a plan's terms and in its sites' lines."""

    def __init__(self, plan: Plan) -> None:
        self._of = defaultdict[Node, list[Node]](list)
        randoms = [site.random for site in plan.sites]
        for node in dict.fromkeys([*ancestors(plan.roots), *randoms]):
            for parent in causes(node) if node in randoms else node.parents:
                self._of[parent].append(node)

    def only(self, node: Node) -> Node | None:
        """Its reader, if it has exactly one."""
        return self._of[node][0] if len(self._of[node]) == 1 else None

    def factor(self, node: Node) -> Node | None:
        """The unknown positive number by which its only reader multiplies it, if it does."""
        if not is_op(product := self.only(node), prim.MULTIPLY):
            return None
        other = product.args[product.args[0] is node]
        return other if not other.ndim and randoms_in([other]) and is_positive(other) else None
