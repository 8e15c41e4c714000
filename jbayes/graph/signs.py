"""Whether a node is sure to be positive."""

from __future__ import annotations

import numpy as np

from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Random, Take, ancestors, is_op
from jbayes.library import primitives as prim


def is_positive(factor: Node) -> bool:
    """Whether it is never 0 or below, where it has a value at all."""
    positive: set[Node] = set()
    found: bool | np.bool
    for node in ancestors([factor]):
        if isinstance(node, Random):
            known = before_sampling(node)
            found = node.data is None and not known.discrete and np.all(known.bounds()[0] >= 0)
        elif isinstance(node, Input):
            found = np.all((node.value > 0) & (node.value < np.inf))
        elif isinstance(node, Take):
            found = node.source in positive
        elif is_op(node, prim.SUBTRACT) and isinstance(share := node.args[1], Random):
            top = node.args[0].value if isinstance(node.args[0], Input) else np.nan
            found = share in positive and np.all(top >= before_sampling(share).bounds()[1])
        else:
            keeps = is_op(node, prim.ADD, prim.MULTIPLY, prim.DIVIDE, prim.SQRT, prim.POWER)
            found = is_op(node, prim.EXP, prim.INVLOGIT) or (keeps and positive >= {*node.parents})
        positive.update([node] if found else [])
    return factor in positive
