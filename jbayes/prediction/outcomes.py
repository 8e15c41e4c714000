"""What an outcome, or a column behind one, stands for in a quantity that is predicted.

A quantity of outcomes and data alone, such as `mean(y)`, is of the draws. One that has a parameter
too, such as `exp(-r * time)`, asks about a value of the outcome, and uses one that the new data
supplies. Where `log_y = log(y)` is what is observed, `y` is drawn as `exp(log_y)`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jbayes.data import Column
from jbayes.errors import ModelError, Span
from jbayes.graph import Axis, Graph, Input, Node, Op, Random, ops
from jbayes.graph.axes import where_in
from jbayes.graph.nodes import ancestors
from jbayes.graph.rows import any_in_row
from jbayes.graph.support import check_support
from jbayes.language.new_data import definition, names_behind, names_feeding, substituted
from jbayes.library import primitives as prim
from jbayes.prediction.lines import uncensored
from jbayes.prediction.tables import NewData, NewTable

_BOUNDED = (prim.EXP, prim.EXPM1, prim.INVLOGIT, prim.INVPROBIT, prim.INVCLOGLOG)
"""These have inverses, but not for every value that an outcome may be drawn at."""


def columns_behind(graph: Graph, name: str) -> frozenset[str]:
    """The columns that an observed variable's values are computed from, except covariates."""
    if definition(graph, name) is None:
        return frozenset([name])
    copies = graph.inputs
    arguments = [leaf for random in graph.randoms for leaf, _ in uncensored(random.dist).leaves()]
    inputs = (n for n in ancestors([*arguments, *graph.potentials]) if isinstance(n, Input))
    covariates = {column for node in inputs for column in node.columns}
    own = graph.given[name].columns - {random.name for random in graph.randoms}
    own = own if name in graph.recurrent and own <= covariates else own - covariates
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


def with_unread(
    graph: Graph, new: NewData, text: str, nodes: Mapping[str, Node], rows: Mapping[NewTable, Axis]
) -> Node:
    """An expression with these nodes for some names. It may read any column of the new data.

    One that the model does not read has stand-ins on the other `rows`, which are cut off later.
    """
    unread = {k: v for k, v in new.unread().items() if k not in graph.variables}
    if text in unread:
        return _as_node(text, unread[text], text, rows)
    names = unread.keys() & names_behind(graph, text) if unread else ()
    nodes = {**nodes, **{name: _as_node(name, unread[name], text, rows) for name in names}}
    return substituted(graph, text, nodes) if nodes else graph.expression(text)


def _as_node(name: str, column: Column, text: str, rows: Mapping[NewTable, Axis]) -> Input:
    values, axes = column.values, list[Axis]()
    table = next((table for table in rows if values.shape[:1] == (table.rows.size,)), None)
    if (gaps := np.isnan(values)).any():
        where = where_in((table.rows,), any_in_row(gaps)) if table else ""
        cause = f"In the new data, `{name}` is missing{where}."
        raise ModelError(cause, "Fill it in, or drop those rows.")
    if table:
        axes, values = [rows[table]], values[np.arange(-rows[table].size, 0) % len(values)]
    axes += map(Axis, values.shape[len(axes) :])
    traits = {"levels": column.levels, "ordered": column.ordered, "boolean": column.boolean}
    return ops.constant(values, Span(1, 0, len(text), text), tuple(axes), **traits)


def _solved(data: Node, draws: Node, columns: frozenset[str]) -> Iterator[tuple[Input, Node]]:
    """The columns behind some data, each with the values at which the data equals the draws.

    It undoes the data's recipe step by step, and gives up where a step is not one to one.
    """
    if not isinstance(data, Input) or data.shape != draws.shape:
        return
    recipe = data.recipe
    if recipe is None and data.name in columns:
        yield data, draws
    if not isinstance(recipe, Op):
        return
    primitive, args, span = recipe.primitive, recipe.args, recipe.span
    reading = [i for i, arg in enumerate(args) if isinstance(arg, Input) and arg.columns & columns]
    if primitive == prim.STACK:
        for place in reading:
            item = ops.take(draws, [ops.constant(place, span)], draws.ndim - 1, span)
            yield from _solved(args[place], item, columns)
    elif primitive == prim.TRANSPOSE and len(set(recipe.axes)) == recipe.ndim:
        order = [recipe.axes.index(axis) for axis in args[0].axes]
        yield from _solved(args[0], ops.permuted(draws, order), columns)
    elif len(reading) == 1 and primitive.inverses and primitive not in _BOUNDED:
        (place,) = reading
        inverse = prim.INVERSE.bound(primitive.inverses[place])
        undone = ops.gufunc(inverse, [draws, *args[:place], *args[place + 1 :]], span)
        yield from _solved(args[place], undone, columns)


@dataclass(frozen=True)
class _Drawn:
    """An outcome, or a column that can be solved for from one."""

    outcome: str
    data: Input
    draws: Node


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Reads the expressions of a `graph`, which is the `fitted` one on `new` data."""

    fitted: Graph
    graph: Graph
    new: NewData
    rows: Mapping[NewTable, Axis] = field(default_factory=dict)
    """The axis on which the graph has each new table's rows, after their context."""

    @cached_property
    def _columns(self) -> dict[str, frozenset[str]]:
        """For each outcome, the columns that may be what it observes."""
        absent = {name for table in self.new.tables for name in table.absent}
        names = [name for name, variable in self.fitted.variables.items() if variable.is_outcome]
        found = {name: columns_behind(self.fitted, name) for name in names}
        # Of `after` and `before` in `gain = after - before`, the one that is left out is asked for.
        return {name: own & absent or own for name, own in found.items()}

    @cached_property
    def _drawn(self) -> dict[str, _Drawn]:
        found = {}
        for name, columns in self._columns.items():
            data, draws = self.graph.given[name], self.graph.variables[name].node
            shared = any(columns & own for other, own in self._columns.items() if other != name)
            if not shared and draws.levels is None:
                for column, values in _solved(data, draws, columns):
                    found[str(column.name)] = _Drawn(name, column, values)
            found[name] = _Drawn(name, data, draws)
        return found

    def supplied(self, text: str) -> list[str]:
        """The outcomes and columns whose new values an expression reads in place of draws."""
        return self.offered(text) if self.uses_new_values(text) else []

    def uses_new_values(self, text: str) -> bool:
        """Whether an expression asks about the values of outcomes that new data may have."""
        return bool(self.new.tables) and self._has_parameter(names_behind(self.graph, text))

    def offered(self, text: str) -> list[str]:
        """The outcomes and columns behind an expression for which the new data has values."""
        if not self.new.tables:
            return []
        names = names_behind(self.graph, text)
        given = {n for table in self.new.tables for n in table.columns.keys() - table.absent}
        given |= self.new.unreadable.keys() | self.new.scalars.keys()
        # A series holds the new data's values itself.
        drawn = [n for n in names if n in self._drawn]
        drawn = [n for n in drawn if self._drawn[n].outcome not in self.graph.recurrent]
        return [name for name in drawn if given & self._columns[self._drawn[name].outcome]]

    def _has_parameter(self, names: Iterable[str]) -> bool:
        variables = self.fitted.variables
        return any(name in variables and variables[name].role == "parameter" for name in names)

    def expression(self, text: str) -> Node:
        """A variable or an expression, with each outcome's draws or its supplied values."""
        variable = self.graph.variables.get(text)
        if variable and isinstance(variable.node, Random):
            return variable.node
        if variable is None and text in self.new.unread():
            return with_unread(self.graph, self.new, text, {}, self.rows)
        names = names_behind(self.graph, text)
        solved = (name for name in names if name in self._drawn and name not in self._columns)
        nodes = {name: self._drawn[name].draws for name in solved}
        nodes |= {name: self._where_supplied(self._drawn[name]) for name in self.supplied(text)}
        node = with_unread(self.graph, self.new, text, nodes, self.rows)
        self._require_no_echo(text, node)
        return node

    def _where_supplied(self, drawn: _Drawn) -> Node:
        """The new data's values, with draws in their gaps."""
        data, draws = drawn.data, drawn.draws
        if self.new.unreadable or self.graph.variables[drawn.outcome].discrete:
            require_possible(self.graph, self.new, drawn.outcome)
        traits, gaps = ops.label_traits(draws), np.isnan(data.value)
        if not gaps.any():
            return replace(data, axes=draws.axes, **traits)
        parts = [ops.constant(v, draws.span, draws.axes) for v in (gaps, np.nan_to_num(data.value))]
        return ops.gufunc(prim.WHERE, [parts[0], draws, parts[1]], draws.span, **traits)

    def _require_no_echo(self, text: str, node: Node) -> None:
        """Refuse to pass off the data behind an outcome as draws of it."""
        read = {c for each in ancestors([node]) if isinstance(each, Input) for c in each.columns}
        if isinstance(node, Input):
            # A statistic of the data remembers no columns.
            read |= set(names_behind(self.graph, text))
        for name, columns in self._columns.items():
            line = definition(self.graph, name)
            if line is None or (text in self.graph.variables and text in self._feeding):
                continue
            if isinstance(node, Input):
                columns = columns or self.fitted.given[name].columns
            elif len(columns) > 1 or self.new.tables:
                continue
            for column in sorted(read & columns):
                raise ModelError(
                    f"`{column}` is not drawn: the model observes `{name} = {line[0]}`,"
                    f" which cannot be solved for `{column}`.",
                    f"Ask for `{name}`, or for an expression of it.",
                    line[1],
                )

    @cached_property
    def _feeding(self) -> set[str]:
        """The names that some `~` line reads."""
        return names_feeding(self.graph, "~")
