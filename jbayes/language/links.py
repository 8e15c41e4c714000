"""Undoing a link function, so that a distribution gets its argument in log space."""

from __future__ import annotations

import operator
from collections.abc import Callable

from jbayes.graph.nodes import Input, Node, Op, Take, is_op
from jbayes.graph.ops import gufunc, take
from jbayes.library import primitives as prim
from jbayes.library.distributions.tails import extreme_tails

_CLOGLOG_ODDS = prim.Primitive(
    "cloglog odds", lambda x: operator.sub(*extreme_tails(x)), monotone=True
)
"""`logit(invcloglog(x))`, exact in the tails."""


def is_list_of_columns(node: Node) -> bool:
    """Whether it is a list such as `[p, 1 - p]` whose items have an entry for each row or level."""
    if node.ndim < 2:
        return False
    first, last = node.axes[0], node.axes[-1]
    return first.listed and first.kind == "positions" and last.kind != "positions"


def _args(node: Node, *primitives: prim.Primitive) -> tuple[Node, ...]:
    return node.args if is_op(node, *primitives) else ()


def _is_one(node: Node) -> bool:
    return isinstance(node, Input) and node.ndim == 0 and node.value == 1


def _through_moves(node: Node, undo: Callable[[Node], Node | None]) -> Node | None:
    if isinstance(node, Take):
        source = undo(node.source)
        return source and take(source, node.indices, node.first, node.span)
    for arg in _args(node, prim.TRANSPOSE, prim.REPEAT):
        source = undo(arg)
        return source and node.with_parents([source])
    return None


def log_of(node: Node) -> Node | None:
    """`x`, if the node is `exp(x)`."""
    return next(iter(_args(node, prim.EXP)), None) or _through_moves(node, log_of)


def log_weights_of(node: Node) -> Node | None:
    """The logs of weights that come from `softmax` or `stick_breaking`, and so sum to 1."""
    logs = inner = log_of(node)
    while isinstance(inner, Take) or is_op(inner, prim.TRANSPOSE):
        inner = inner.parents[0]
    if is_op(inner, prim.LOG_SOFTMAX, prim.LOG_STICKS):
        return logs if inner.axes[-1] is node.axes[-1] else None
    return None


def logit_of(node: Node) -> Node | None:
    """The logit of a probability, if the node was made from something on that scale."""
    span = node.span
    match node.primitive if isinstance(node, Op) else None, node.parents:
        case prim.INVLOGIT, (x,):
            return x
        case prim.INVPROBIT, (x,):
            return gufunc(prim.PROBIT_ODDS, [x], span)
        case prim.INVCLOGLOG, (x,):
            return gufunc(_CLOGLOG_ODDS, [x], span)
        case prim.SUBTRACT, (one, p) if _is_one(one) and (odds := logit_of(p)):
            return gufunc(prim.NEGATE, [odds], span)
        case prim.DIVIDE, (one, below) if _is_one(one) and (terms := _args(below, prim.ADD)):
            logs = [log_of(b) for a, b in (terms, terms[::-1]) if _is_one(a)]
            return gufunc(prim.NEGATE, [logs[0]], span) if logs and logs[0] else None
    return _through_moves(node, logit_of)
