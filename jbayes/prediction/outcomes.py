"""What an outcome, or a column behind one, stands for in a quantity that is predicted.

A quantity of outcomes and data alone, such as `mean(y)`, is of the draws. One that has a parameter
too, such as `exp(-r * time)`, asks about a value of the outcome, and uses one that the new data
supplies. Where `log_y = log(y)` is what is observed, `y` is drawn as `exp(log_y)`.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph import Graph, Input, Node, Random, ops
from jbayes.graph.labels import whole_number
from jbayes.graph.nodes import ancestors, in_order
from jbayes.graph.observed import check_support
from jbayes.language import lines
from jbayes.language.builder import Builder, names_in
from jbayes.language.checking import source_of
from jbayes.language.reader import Reader
from jbayes.language.syntax import dotted, parse_expression, span_of, text_of
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.xp import Array
from jbayes.prediction.lines import uncensored
from jbayes.prediction.tables import NewData

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": xp.exp,
    "log1p": xp.expm1,
    "log10": lambda value: 10.0**value,
    "logit": xp.expit,
    "probit": xp.ndtr,
}
"""Of the functions whose values fill the real line, so that every draw has one origin."""
_UNDO: dict[type, tuple[Callable[[Array, Array], Array], Callable[[Array, Array], Array]]] = {
    ast.Add: (operator.sub, operator.sub),
    ast.Sub: (operator.add, lambda result, left: left - result),
    ast.Mult: (operator.truediv, operator.truediv),
    ast.Div: (operator.mul, lambda result, left: left / result),
}
"""For each operator, its left and its right operand, from the result and the other operand."""


def _column_in(tree: ast.AST) -> str | None:
    """The name that a tree spells, with `df["y"]` as `df.y`."""
    match tree:
        case ast.Subscript(value=table, slice=ast.Constant(value=str(column))) if dotted(table):
            return f"{dotted(table)}.{column}"
    return dotted(tree) if isinstance(tree, ast.expr) else None


def _names(tree: ast.expr) -> list[str]:
    picks = (_column_in(part) for part in ast.walk(tree) if isinstance(part, ast.Subscript))
    return [*names_in(tree), *filter(None, picks)]


def names_behind(graph: Graph, text: str, through_randoms: bool = False) -> list[str]:
    """The names that an expression reads, through `=` lines, and each after those that it reads."""
    builder = source_of(graph).builder

    def read(name: str) -> Iterable[str]:
        own = [builder.derived_lines.get(name), builder.random_lines.get(name)]
        if own[1] is not None and not through_randoms:
            return ()
        return [each for line in own if line for each in _names(line.value)]

    known = text in graph.variables or text in builder.names.copies()
    return in_order([text] if known else _names(parse_expression(text)), read)


def columns_behind(graph: Graph, name: str) -> frozenset[str]:
    """The columns that hold an observed variable's values, but for covariates."""
    if name not in source_of(graph).builder.derived_lines:
        return frozenset([name])
    copies = graph.inputs
    arguments = [leaf for random in graph.randoms for leaf, _ in uncensored(random.dist).leaves()]
    inputs = (n for n in ancestors([*arguments, *graph.potentials]) if isinstance(n, Input))
    covariates = {column for node in inputs for column in node.columns}
    own = graph.given[name].columns - covariates - source_of(graph).builder.random_lines.keys()
    return frozenset(column for column in own if copies[column].values.ndim)


def require_possible(graph: Graph, new: NewData, name: str) -> None:
    """Refuse new values of an outcome that the fit would have refused."""
    for column in graph.given[name].columns & new.unreadable.keys():
        raise new.unreadable[column]
    variable = graph.variables[name]
    assert isinstance(variable.node, Random)
    try:
        check_support(replace(variable.node, data=variable.data))
    except ModelError as error:
        remedy = "Correct those values, or make them gaps (NaN), which are left out."
        raise ModelError(f"In the new data, {error.cause}", remedy, error.span) from None


class _Rereader(Builder):
    """A finished builder, for which some names stand for other nodes."""

    def __init__(self, builder: Builder, nodes: Mapping[str, Node]) -> None:
        vars(self).update(vars(builder))
        self.path, self.arguments, self.finished = [], [], True
        self.nodes, self.drawn = dict(nodes), frozenset()

    def _value(self, name: str, span: Span, raw: bool) -> Node:
        if name in self.nodes and not raw:
            return self.nodes[name]
        return super()._value(name, span, raw)


def reread(graph: Graph, text: str, nodes: Mapping[str, Node]) -> Node:
    """An expression with these nodes for some names. Lines keep their fitted statistics."""
    builder = _Rereader(source_of(graph).builder, nodes)
    for name in names_behind(graph, text):
        line = builder.derived_lines.get(name)
        if line and name not in builder.random_lines and builder.nodes.keys() & _names(line.value):
            with builder.inside(line):
                builder.nodes[name] = lines.derived(builder.reader(line), line)
    if text in builder.nodes:
        return builder.nodes[text]
    builder.drawn = source_of(graph).builder.drawn | builder.nodes.keys()
    return Reader(builder)(parse_expression(text))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Reads the expressions of a `graph`, which is the `fitted` one on `new` data."""

    fitted: Graph
    graph: Graph
    new: NewData

    @cached_property
    def _columns(self) -> dict[str, frozenset[str]]:
        """For each outcome, the columns that may be what it observes."""
        absent = {name for table in self.new.tables for name in table.absent}
        names = [name for name, variable in self.fitted.variables.items() if variable.is_outcome]
        found = {name: columns_behind(self.fitted, name) for name in names}
        # Of `after` and `before` in `gain = after - before`, the one that is left out is asked for.
        return {name: own & absent or own for name, own in found.items()}

    @cached_property
    def _draws(self) -> dict[str, tuple[str, Node]]:
        """For each outcome, and each column that can be solved for, the outcome and the draws."""
        found = {name: (name, self.graph.variables[name].node) for name in self._columns}
        for name, columns in self._columns.items():
            line = source_of(self.graph).builder.derived_lines.get(name)
            others = (own for other, own in self._columns.items() if other != name)
            shared = any(columns & own for own in others)
            if (
                line
                and columns
                and not (shared or line.axes or name in source_of(self.graph).builder.grouped)
            ):
                solved = _Solver(self.graph, columns).solve(line.value, found[name][1])
                found |= {column: (name, node) for column, node in solved.items()}
        return found

    def supplied(self, text: str) -> list[str]:
        """The outcomes and columns whose new values an expression reads in place of draws."""
        names = names_behind(self.graph, text)
        if not self.new.tables or not self._has_parameter(names):
            return []
        given = {n for table in self.new.tables for n in table.columns.keys() - table.absent}
        given |= self.new.unreadable.keys() | self.new.scalars.keys()
        drawn = [name for name in names if name in self._draws]
        return [name for name in drawn if given & self._columns[self._draws[name][0]]]

    def _has_parameter(self, names: Iterable[str]) -> bool:
        variables = self.fitted.variables
        return any(name in variables and variables[name].role == "parameter" for name in names)

    def expression(self, text: str) -> Node:
        """A variable or an expression, with each outcome's draws or its supplied values."""
        variable = self.graph.variables.get(text)
        if variable and isinstance(variable.node, Random):
            return variable.node
        names = names_behind(self.graph, text)
        nodes = {n: self._draws[n][1] for n in names if n in self._draws and n not in self._columns}
        nodes |= {name: self._where_supplied(name) for name in self.supplied(text)}
        node = reread(self.graph, text, nodes) if nodes else self.graph.expression(text)
        self._require_no_echo(text, node)
        return node

    def _where_supplied(self, name: str) -> Node:
        outcome, draws = self._draws[name]
        builder = source_of(self.graph).builder
        if self.new.unreadable or self.graph.variables[outcome].discrete:
            require_possible(self.graph, self.new, outcome)
        data = builder.given[name] if name == outcome else builder.names.read(name, draws.span)
        assert data is not None
        traits, gaps = ops.label_traits(draws), np.isnan(data.value)
        if not gaps.any():
            return replace(data, axes=draws.axes, **traits)
        parts = [ops.constant(v, draws.span, draws.axes) for v in (gaps, np.nan_to_num(data.value))]
        return replace(Reader(builder).where([parts[0], draws, parts[1]], draws.span), **traits)

    def _require_no_echo(self, text: str, node: Node) -> None:
        """Refuse to pass off the data behind an outcome as draws of it."""
        read = {c for each in ancestors([node]) if isinstance(each, Input) for c in each.columns}
        if isinstance(node, Input):
            # A statistic of the data remembers no columns.
            read |= set(names_behind(self.graph, text))
        for name, columns in self._columns.items():
            line = source_of(self.graph).builder.derived_lines.get(name)
            if line is None or (text in self.graph.variables and text in self._feeding):
                continue
            if isinstance(node, Input):
                columns = columns or self.fitted.given[name].columns
            elif len(columns) > 1 or self.new.tables:
                continue
            for column in sorted(read & columns):
                raise ModelError(
                    f"`{column}` is not drawn: the model observes `{name} = {text_of(line.value)}`,"
                    f" which cannot be solved for `{column}`.",
                    f"Ask for `{name}`, or for an expression of it.",
                    line.span,
                )

    @cached_property
    def _feeding(self) -> set[str]:
        """The names that some `~` line reads."""
        lines = source_of(self.graph).builder.random_lines.values()
        read = {name for line in lines for name in _names(line.value)}
        return {
            n for name in read & self.graph.variables.keys() for n in names_behind(self.graph, name)
        }


@dataclass(frozen=True)
class _Solver:
    """Solves the definition of an outcome for some of its columns."""

    graph: Graph
    columns: frozenset[str]

    def _reads(self, tree: ast.expr) -> bool:
        node = self._data(tree)
        return isinstance(node, Input) and bool(node.columns & self.columns)

    def _data(self, tree: ast.expr) -> Node:
        return Reader(_Rereader(source_of(self.graph).builder, {}), raw=True)(tree)

    def solve(self, tree: ast.expr, value: Node) -> dict[str, Node]:
        """The columns at which the expression has this value. Empty if there is no one answer."""
        span, builder = span_of(tree), source_of(self.graph).builder
        if self._data(tree).shape != value.shape or value.levels is not None:
            return {}
        if (name := _column_in(tree)) in self.columns:
            return {str(name): value}
        if name in builder.derived_lines:
            return self.solve(builder.derived_lines[name].value, value)
        match tree:
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return self.solve(inner, ops.gufunc(prim.NEGATE, [value], span))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _UNDO:
                if self._reads(left) != self._reads(right):
                    inner, other = (left, right) if self._reads(left) else (right, left)
                    undo = _UNDO[type(op)][inner is right]
                    return self.solve(
                        inner,
                        ops.gufunc(prim.INVERSE.bound(undo), [value, self._data(other)], span),
                    )
            case ast.Call(func=function, args=[inner]):
                return self._call(str(dotted(function)), tree, inner, value)
        return {}

    def _call(self, name: str, tree: ast.Call, inner: ast.expr, value: Node) -> dict[str, Node]:
        span, statistics = span_of(tree), source_of(self.graph).builder.learned.statistics
        if name in _INVERSES:
            return self.solve(inner, ops.gufunc(prim.INVERSE.bound(_INVERSES[name]), [value], span))
        if name in ("center", "standardize") and (span, "mean") in statistics:
            if name == "standardize":
                value = ops.gufunc(prim.MULTIPLY, [value, statistics[span, "std"]], span)
            mean = statistics[span, "mean"]
            return self.solve(inner, ops.gufunc(prim.ADD, [value, mean], span))
        if name == "stack" and isinstance(inner, ast.List | ast.Tuple):
            axes = [
                whole_number(self._data(each.value), "`axis`", -np.inf) for each in tree.keywords
            ]
            place, found = sum(axes) % value.ndim, dict[str, Node]()
            for position, item in enumerate(inner.elts):
                found |= self.solve(
                    item, ops.take(value, [ops.constant(position, span)], place, span)
                )
            return found
        return {}
