"""The two calls in the expansion of `Markov`, which no model can spell, and their checks.

Each step takes the row of the transition matrix that the state before it gives. Those rows are
numbered from 1, and `lag` gives a first step 0, which stands for `start`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span
from jbayes.graph import ops
from jbayes.graph.axes import Axis, describe, join, where_in
from jbayes.graph.nodes import Input, Node, Random, Take, in_order, is_op, name_of
from jbayes.graph.possible import values_at
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.language.shorthands import NEXT_STATE, ROW_NUMBER
from jbayes.language.syntax import span_of, text_of
from jbayes.language.undefined import or_no_column
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.distributions.domains import SIMPLEX
from jbayes.library.numerics import masked, pick
from jbayes.library.xp import Array

_RESCALE = "Divide counts, or rounded chances, by their sum."


def _chances(numbers: Array, start: Array, matrix: Array) -> Array:
    # An observed state that is out of range has an error of its own.
    before = xp.clip(numbers - 1, 0, matrix.shape[-1] - 1)[..., None]
    # One bad row spoils them all. It would otherwise only rule its own state out.
    matrix = masked(xp.any(SIMPLEX.broken(matrix), axis=-1)[..., None, None], matrix, 0.0)
    return xp.where(numbers[..., None] == 0, start, pick(xp.swapaxes(matrix, -1, -2), before))


_CHANCES = prim.Primitive("transition", _chances)


def _row_number(read: Reads, tree: ast.Call) -> Node:
    """The position of each state, whatever its label, plus 1."""
    states, span = read(tree.args[0]), span_of(tree)
    if not states.ndim:
        remedy = f"Declare them on the left: `{read.builder.line}[len(y)] ~ Markov(...)`."
        error = ModelError("Nothing says how many steps this chain has.", remedy, span)
        raise or_no_column(error, read.builder, [read.builder.line])
    return ops.gufunc(prim.ADD, [states, ops.constant(1, span)], span)


def _next_state(read: Reads, tree: ast.Call) -> Node:
    """The probabilities of each step's state, from the row numbers, `P` and any `start`."""
    span, (numbers, given, *first) = span_of(tree), tree.args
    matrix = _matrix(read, given)
    states = matrix.axes[-1]
    start = _start(read, first[0], states) if first else ops.constant([1 / states.size], span)
    args = [read(numbers), ops.repeated(start, (*start.axes[:-1], states)), matrix]
    read.check_axes([args[0].axes, start.axes[:-1], matrix.axes[:-2]], args, span_of(given))
    return ops.gufunc(_CHANCES, args, span, [0, 1, 2], (states,))


def _matrix(read: Reads, tree: ast.expr) -> Node:
    """`P`, whose last two axes are the states from and to."""
    matrix, name = read.number(tree), text_of(tree)
    if matrix.ndim > 2 and all(a.listed for a in matrix.axes[:2]) and not matrix.axes[-1].listed:
        matrix = ops.permuted(matrix, [*range(2, matrix.ndim), 0, 1])  # A list of lists of columns.
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ModelError(
            f"The transition matrix must be square, but `{name}` is {describe(matrix.axes)}.",
            "Give it a row and a column for each state, as in `P[3, 3] ~ Dirichlet(1)`.",
            span_of(tree),
        )
    matrix = _in_order(matrix, -2, matrix.axes[-1], tree)
    matrix = per_level(matrix, read.groupings) if matrix.ndim > 2 else matrix
    _require_chances(matrix, matrix.axes[-1], name, span_of(tree))
    return matrix


def _require_chances(matrix: Node, rows: Axis, name: str, span: Span) -> None:
    """Refuse a row that is known, before sampling, not to be probabilities."""
    values = values_at([matrix], {})[matrix]
    if not (broken := SIMPLEX.broken(values)).any():
        return
    at = tuple(np.argwhere(broken)[0])
    remedy = f"Row i holds the chances of going from state i to each state. {_RESCALE}"
    if isinstance(matrix, Input) and not SIMPLEX.broken(values.mT).any():
        remedy = f"Its columns sum to 1. If those are the states that it leaves, write `{name}.T`."
    where = where_in(matrix.axes[:-2], broken[..., at[-1]])
    cause = f"Row {rows.name_entries(np.array(at[-1:]))} of `{name}` {_fault(values[at])}{where}."
    raise ModelError(cause, remedy, span)


def check_transitions(line: Random) -> None:
    """The same for `Categorical(P[lag(z)])`, where a bad row would only rule its state out."""

    def picked_from(node: Node) -> Sequence[Node]:
        if isinstance(node, Take) and node.after:
            return [node.source]
        return node.args[1:] if is_op(node, prim.WHERE) else ()

    if line.dist.family is DISTRIBUTIONS["Categorical"] and "p" in line.dist.arguments:
        for node in in_order([line.dist.arguments["p"]], picked_from):
            if node.ndim > 1 and not picked_from(node):
                _require_chances(node, node.axes[-2], name_of(node), node.span)


def _fault(chances: np.ndarray) -> str:
    return "has a negative entry" if chances.min() < 0 else f"sums to {chances.sum():.7g}, not to 1"


def _start(read: Reads, tree: ast.expr, states: Axis) -> Node:
    start, span = read(tree), span_of(tree)
    if start.ndim == 2 and start.axes[0].listed and not start.axes[1].listed:
        start = ops.moved(start, 0, -1)  # A list of columns.
    if start.shape[-1:] != (states.size,) or start.levels is not None:
        raise ModelError(
            f"`start` needs a chance for each of the {states.size} states, but this is"
            f" {describe(start.axes) if start.levels is None else 'text'}.",
            f"For a certain first state, write a list such as `{[1] + [0] * (states.size - 1)}`.",
            span,
        )
    start = _in_order(start, -1, states, tree)
    start = per_level(start, read.groupings) if start.ndim > 1 else start
    if isinstance(start, Input) and (broken := SIMPLEX.broken(start.value)).any():
        cause = f"`start` {_fault(start.value[broken][0])}{where_in(start.axes[:-1], broken)}."
        raise ModelError(cause, _RESCALE, span)
    return start


def _in_order(node: Node, place: int, states: Axis, tree: ast.expr) -> Node:
    """The node with an axis in the order of the states, if both have labels."""
    axis, span = node.axes[place], span_of(tree)
    if states.labels is None or axis.labels is None:
        if axis.kind == "levels" or (states.kind == "levels" and not states.listed):
            join(states, ops.axes_to_match(node)[place], span)
        return node
    if axis.labels.equals(states.labels) or isinstance(axis.labels, pd.RangeIndex):
        return node
    if not axis.labels.is_unique or (order := axis.labels.get_indexer(states.labels)).min() < 0:
        raise ModelError(
            f"The rows of `{text_of(tree)}` are labelled {quoted(axis.labels)}, but the states,"
            f" which are the columns of the transition matrix, are {quoted(states.labels)}.",
            "Give both the same labels.",
            span,
        )
    return ops.take(node, [ops.constant(order, span)], node.ndim + place, span)


CALLS = {ROW_NUMBER: _row_number, NEXT_STATE: _next_state}
