"""What the graph shows of a node's range, so that only a doubtful argument gets a guard."""

from __future__ import annotations

import math

import numpy as np

from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Op, Random, Take, ancestors, is_op
from jbayes.library import primitives as prim

_SHARES = prim.INVLOGIT, prim.INVPROBIT, prim.INVCLOGLOG


def upper_end(root: Node) -> float:
    """A number that no entry passes, if none can be negative; and otherwise NaN."""
    ends: dict[Node, float] = {}
    for node in ancestors([root]):
        ends[node] = 1.0 if node.boolean else _from_parents(node, [ends[p] for p in node.parents])
    return ends[root]


def _from_parents(node: Node, ends: list[float]) -> float:
    if isinstance(node, Input | Random):
        lower, upper = (
            [node.filled] * 2 if isinstance(node, Input) else before_sampling(node).bounds()
        )
        return (
            float(np.max(np.where(np.isnan(upper), np.inf, upper)))
            if np.min(lower) >= 0
            else math.nan
        )
    if isinstance(node, Take):
        return ends[0]
    assert isinstance(node, Op)
    first = node.args[0]
    if is_op(node, *_SHARES) or node.primitive.name == "transition":
        return 1.0
    if is_op(node, prim.EXP, prim.SOFTPLUS, prim.ABS):
        return 1.0 if is_op(first, prim.LOG_SOFTMAX, prim.LOG_STICKS) else math.inf
    if node.primitive.moves or is_op(node, prim.REPEAT, prim.WHERE):
        return float(np.max(ends[is_op(node, prim.WHERE) :]))
    if is_op(node, prim.SUBTRACT) and isinstance(first, Input) and first.filled.min() >= ends[1]:
        return ends[0]
    if is_op(node, prim.MULTIPLY):
        return math.prod(ends)
    if is_op(node, prim.ADD, prim.DIVIDE, prim.SUM, prim.DOT, prim.SQRT, prim.POWER):
        return sum(ends) + math.inf
    return math.nan


def is_shares(node: Node) -> bool:
    """Whether the entries along its last axis are sure to be shares that sum to 1."""
    while isinstance(node, Take) and node.after:
        node = node.source
    if isinstance(node, Random):
        return before_sampling(node).coordinates == "simplex"
    if is_op(node, prim.EXP):
        return is_op(node.args[0], prim.LOG_SOFTMAX, prim.LOG_STICKS)
    return isinstance(node, Op) and node.primitive.name == "transition"
