"""Expressions to nodes."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from jbayes import limits
from jbayes.data import as_labels
from jbayes.data.labels import EXACT_INTEGERS
from jbayes.errors import ModelError, Span, pointing_at
from jbayes.graph.axes import Axes, AxisError, broadcast
from jbayes.graph.labels import require_exact
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import axes_to_match, constant, gufunc, matmul, moved, permuted, stacked
from jbayes.language import calls, indexing
from jbayes.language.comparisons import on_one_scale
from jbayes.language.conversions import numeric, rounded
from jbayes.language.grouping import Grouping, per_level
from jbayes.language.protocols import Resolver
from jbayes.language.syntax import dotted, span_of, too_deep
from jbayes.library import primitives as prim
from jbayes.library.primitives import Primitive

_LARGEST_POWER = 100
"""A whole power below this is done by repeated multiplication, which is cheaper than `pow`."""

_OPERATORS: dict[type, Primitive] = {
    ast.Add: prim.ADD,
    ast.Sub: prim.SUBTRACT,
    ast.Mult: prim.MULTIPLY,
    ast.Div: prim.DIVIDE,
    ast.FloorDiv: prim.FLOOR_DIVIDE,
    ast.Mod: prim.MODULO,
    ast.Pow: prim.POWER,
    ast.Eq: prim.EQUAL,
    ast.NotEq: prim.UNEQUAL,
    ast.Lt: prim.LESS,
    ast.LtE: prim.AT_MOST,
    ast.Gt: prim.GREATER,
    ast.GtE: prim.AT_LEAST,
    ast.And: prim.AND,
    ast.Or: prim.OR,
    ast.Not: prim.NOT,
}


def _spelled_number(tree: ast.expr) -> int | float | None:
    if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub):
        value = _spelled_number(tree.operand)
        return None if value is None else -value
    if isinstance(tree, ast.Constant) and type(tree.value) in (int, float):
        return tree.value  # type: ignore[return-value]
    return None


def literal(tree: ast.expr) -> float | None:
    """The number that an expression spells out, with its sign, if it is one."""
    value = _spelled_number(tree)
    return None if value is None else rounded(value)


def _identifiers(trees: Sequence[ast.expr]) -> pd.Index | None:
    """Spelled-out integers as labels, if a float could not hold them all."""
    values = [_spelled_number(tree) for tree in trees]
    if all(isinstance(x, int) for x in values) and any(abs(x) >= EXACT_INTEGERS for x in values):  # type: ignore[arg-type]
        return as_labels(pd.Index(values, dtype=object))
    return None


@dataclass(frozen=True)
class Reader:
    """Reads the expressions of one statement, which is declared over `groupings` and `axes`.

    A `raw` reader sees each column as it was given, gaps and all, whatever `~` line it has.
    """

    builder: Resolver
    axes: Axes = ()
    groupings: tuple[Grouping, ...] = ()
    raw: bool = False

    def __call__(self, tree: ast.expr) -> Node:
        span = span_of(tree)
        self.builder.depth += 1
        try:
            if self.builder.depth > limits.NESTING:
                raise too_deep(span)
            node = self._read(tree, span)
            return replace(node, span=span) if isinstance(node, Input) else node
        finally:
            self.builder.depth -= 1

    def number(self, tree: ast.expr, as_given: bool = False) -> Node:
        """An expression that must be numeric."""
        node = self.as_given(tree) if as_given else self(tree)
        with pointing_at(span_of(tree)):
            return numeric(node)

    def as_given(self, tree: ast.expr) -> Node:
        """An expression, made of the columns as given if it is of data alone: no dependence."""
        return replace(self, raw=True)(tree) if self.builder.is_data(tree) else self(tree)

    def _read(self, tree: ast.expr, span: Span) -> Node:
        if (value := literal(tree)) is not None:
            levels = _identifiers([tree])
            return constant(value if levels is None else 0, span, levels=levels)
        if (name := dotted(tree)) is not None:
            return self.builder.value(name, span, self.raw)
        match tree:
            case ast.Constant(value=bool(flag)):
                return constant(flag, span, boolean=True)
            case ast.Constant(value=str(label)):
                return constant(0, span, levels=pd.Index([label]))
            case ast.Attribute(value=inner, attr="T"):
                node = self(inner)
                return permuted(node, range(node.ndim)[::-1])
            case ast.List(elts=[_, *_] as items):
                return self._list(items, span)
            case ast.UnaryOp(op=ast.UAdd(), operand=inner):
                return self.number(inner)
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return self.each(prim.NEGATE, [self.number(inner)], span)
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                return self._test(ast.Not(), [self.number(inner)], span)
            case ast.BinOp():
                return self._chain(tree)
            case ast.BoolOp(op=op, values=items):
                nodes = map(self.number, items)
                return functools.reduce(lambda a, b: self._test(op, [a, b], span), nodes)
            case ast.Compare():
                return self._compare(tree, span)
            case ast.IfExp(test=test, body=yes, orelse=no):
                return self.where([self.number(part) for part in (test, yes, no)], span)
            case ast.Subscript():
                return indexing.subscript(self, tree)
            case ast.Call():
                return calls.read_call(self, tree)
        remedy = "Use numbers, names, operators, function calls and lists in square brackets."
        raise ModelError("This is not an expression of the model language.", remedy, span)

    def together(self, nodes: Sequence[Node], span: Span) -> list[Node]:
        """Nodes that broadcast; where rows meet a declared level, they are read once for each."""
        # The first of two declared axes would otherwise broadcast against the rows.
        if any(grouping.axis in node.axes for grouping in self.groupings[:-1] for node in nodes):
            nodes = [per_level(node, self.groupings) for node in nodes]
        try:
            broadcast([axes_to_match(node) for node in nodes], span)
        except AxisError:
            nodes = [per_level(node, self.groupings) for node in nodes]
            self.check_axes([axes_to_match(node) for node in nodes], nodes, span)
        return list(nodes)

    def check_axes(self, shapes: Sequence[Axes], nodes: Sequence[Node], span: Span) -> Axes:
        """The shapes broadcast. If levels meet rows, the error says which name wants an index."""
        try:
            return broadcast(shapes, span)
        except AxisError as error:
            names = [n for node in nodes if (n := self.builder.name_over(node, error.levels))]
            if error.other.kind != "rows" or not names:
                raise
            remedy = f"Pick each row's entry by its label: write `{names[0]}[{error.levels.name}]`."
            raise ModelError(error.cause, remedy, span) from None

    def each(self, primitive: Primitive, args: Sequence[Node], span: Span, **traits: Any) -> Node:
        """An elementwise operation."""
        return gufunc(primitive, self.together(args, span), span, **traits)

    def where(self, args: Sequence[Node], span: Span) -> Node:
        """`yes if condition else no`."""
        boolean = args[1].boolean and args[2].boolean
        return self.each(prim.WHERE, args, span, boolean=boolean)

    def _test(self, op: ast.AST, args: Sequence[Node], span: Span) -> Node:
        return self.each(_OPERATORS[type(op)], args, span, boolean=True)

    def _list(self, items: Sequence[ast.expr], span: Span) -> Node:
        labels = [item.value for item in items if isinstance(item, ast.Constant)]
        text = len(labels) == len(items) and all(isinstance(label, str) for label in labels)
        if (listed := pd.Index(labels) if text else _identifiers(items)) is not None:
            codes, levels = pd.factorize(listed)
            return constant(codes, span, levels=levels)
        return moved(stacked(self.together([*map(self.number, items)], span), span), -1, 0)

    def _compare(self, tree: ast.Compare, span: Span) -> Node:
        sides = [self(side) for side in (tree.left, *tree.comparators)]
        tests = []
        for op, a, b in zip(tree.ops, sides, sides[1:], strict=False):
            by_order = not isinstance(op, ast.Eq | ast.NotEq)
            tests.append(self._test(op, on_one_scale(a, b, by_order, span), span))
        return functools.reduce(lambda a, b: self._test(ast.And(), [a, b], span), tests)

    def _chain(self, tree: ast.expr) -> Node:
        steps = []
        while isinstance(tree, ast.BinOp):
            steps.append(tree)
            tree = tree.left
        node = self.number(tree)
        for step in reversed(steps):
            node = self._binary(step, node, span_of(step))
        return node

    def _binary(self, step: ast.BinOp, left: Node, span: Span) -> Node:
        if isinstance(step.op, ast.MatMult):
            return matmul(left, self.number(step.right), span)
        if isinstance(step.op, ast.Mod | ast.FloorDiv) and isinstance(left, Input) and left.columns:
            require_exact(replace(left, span=span))
        exponent = literal(step.right) if isinstance(step.op, ast.Pow) else None
        if exponent is not None and exponent.is_integer() and abs(exponent) < _LARGEST_POWER:
            return self.each(prim.integer_power(int(exponent)), [left], span)
        return self.each(_OPERATORS[type(step.op)], [left, self.number(step.right)], span)
