"""What prediction needs of the front end: the graph for new data, and what its lines read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import Span
from jbayes.graph import Graph, Node
from jbayes.graph.nodes import in_order
from jbayes.language.builder import Builder
from jbayes.language.checking import build, outcomes_of, source_of
from jbayes.language.reader import Reader
from jbayes.language.syntax import dotted, names_in, parse_expression, span_of, text_of
from jbayes.language.user_functions import Invocation


def on_new_data(
    fitted: Graph,
    columns: Mapping[str, Column],
    steps: Mapping[str, Callable[[pd.Index], pd.Index]],
    calls: Mapping[Span, Invocation],
    hidden: Iterable[str] = (),
    points: Mapping[str, np.ndarray] | None = None,
) -> Graph:
    """The model with these columns in place of the fitted ones, and its outcomes unknown.

    It keeps the fitted statistics. New labels follow the fitted ones, with any `steps` between,
    and notebook functions are called as the `calls` say. The caller must refuse the gaps in
    whatever it reads. Further lines may be `hidden`, and a `GP` drawn at further `points`.
    """
    learned = source_of(fitted).builder.learned
    graph = build(
        fitted.source,
        {name: columns.get(name, column) for name, column in fitted.columns.items()},
        {name: columns.get(name, value) for name, value in fitted.notebook.items()},
        fitted=replace(learned, steps=steps, calls=dict(calls), points=dict(points or {})),
        hidden=outcomes_of(fitted) | dict.fromkeys(hidden, True),
        gaps=False,
    )
    return _with_drawn_outcomes(graph)


def on_replicates(fitted: Graph) -> Graph:
    """The model on the fitted data, with its outcomes unknown."""
    return _with_drawn_outcomes(fitted.holding_out(outcomes_of(fitted)))


def _with_drawn_outcomes(graph: Graph) -> Graph:
    """The last step of building: in an expression, `mean(y)` is now of the draws of `y`."""
    source_of(graph).builder.drawn = frozenset(graph.hidden)
    return graph


def reads_an_outcome(graph: Graph) -> bool:
    """Whether some line is computed from an outcome."""
    return any(outcomes_of(graph).keys() & read for read in source_of(graph).builder.reads.values())


def notebook_calls(graph: Graph) -> dict[Span, Invocation]:
    """Each call of a notebook function, in the model or in an expression that has been read."""
    return dict(source_of(graph).builder.learned.calls)


def definition(graph: Graph, name: str) -> tuple[str, Span] | None:
    """The right-hand side and the place of a name's `=` line, if it has one."""
    line = source_of(graph).builder.definitions.derived.get(name)
    return None if line is None else (text_of(line.value), line.span)


def computed_sizes(graph: Graph) -> list[Node]:
    """The declared sizes that are computed from a number of rows."""
    return list(source_of(graph).builder.sizes)


def _names(tree: ast.expr) -> list[str]:
    """The names that an expression reads, with `df["y"]` as `df.y` too."""
    found = list(names_in(tree))
    for part in ast.walk(tree):
        match part:
            case ast.Subscript(value=table, slice=ast.Constant(value=str(label))) if dotted(table):
                found.append(f"{dotted(table)}.{label}")
    return found


def names_behind(graph: Graph, text: str, through_randoms: bool = False) -> list[str]:
    """The names that an expression reads, through `=` lines, and each after those that it reads."""
    builder = source_of(graph).builder

    def read(name: str) -> Iterable[str]:
        own = [builder.definitions.derived.get(name), builder.definitions.random.get(name)]
        if own[1] is not None and not through_randoms:
            return ()
        return [each for line in own if line for each in _names(line.value)]

    known = text in graph.variables or text in graph.inputs
    return in_order([text] if known else _names(parse_expression(text)), read)


def calls_behind(graph: Graph, name: str) -> list[Span]:
    """Where a variable's line and those that it rests on call anything, its own line first."""
    builder, names = source_of(graph).builder, names_behind(graph, name, True)[::-1]
    kinds = builder.definitions.random, builder.definitions.derived
    parts = (ast.walk(lines[each].value) for each in names for lines in kinds if each in lines)
    return [span_of(part) for line in parts for part in line if isinstance(part, ast.Call)]


def names_feeding(graph: Graph, kind: str) -> set[str]:
    """The names that the lines of a kind, "~" or "+=", read, directly or through `=` lines."""
    builder, statements = source_of(graph).builder, source_of(graph).statements
    own = builder.definitions.random.values() if kind == "~" else statements
    read = {name for line in own if line.kind == kind for name in _names(line.value)}
    return {each for name in read & graph.variables.keys() for each in names_behind(graph, name)}


class _Substituting(Builder):
    """A finished builder, for which some names stand for other nodes."""

    def __init__(self, builder: Builder, nodes: Mapping[str, Node]) -> None:
        vars(self).update(vars(builder.for_expression()))
        self.nodes, self.drawn = dict(nodes), frozenset()

    def _value(self, name: str, span: Span, raw: bool) -> Node:
        is_own = self.definitions.line(name) or name in self.names.copies()
        if name in self.nodes and not (raw and is_own):
            return self.nodes[name]
        return super()._value(name, span, raw)


def substituted(graph: Graph, text: str, nodes: Mapping[str, Node]) -> Node:
    """An expression with these nodes for some names. Lines keep their fitted statistics."""
    builder = _Substituting(source_of(graph).builder, nodes)
    plain = builder.definitions.derived.keys() - builder.definitions.random.keys() - nodes.keys()
    behind = [name for name in names_behind(graph, text) if name in plain]
    stale = [name for name in behind if nodes.keys() & names_behind(graph, name)]
    builder.forget(stale)
    builder.nodes |= {name: builder.derived(name) for name in stale}
    if text in builder.nodes:
        return builder.nodes[text]
    builder.drawn = source_of(graph).builder.drawn | builder.nodes.keys()
    return Reader(builder)(parse_expression(text))
