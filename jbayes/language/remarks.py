"""Finds the constants in the priors, and likely mistakes in a model or its data."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.data.hints import blank_labels, lookalikes, quoted, sentinel
from jbayes.data.times import as_clock, skips
from jbayes.graph.model import Graph, PriorConstant
from jbayes.graph.nodes import Random, Take, ancestors
from jbayes.graph.series import Previous
from jbayes.language.reader import literal
from jbayes.language.recording import recording_of
from jbayes.language.steps import equal_steps
from jbayes.language.syntax import Statement, dotted, is_generated, span_of, text_of
from jbayes.library.distributions import DISTRIBUTIONS

LIKE_A_PRECISION = 0.01
"""BUGS's vague priors have precisions from here down, and few real priors are so narrow."""
_UNEVEN = 1.5
"""A ratio of steps that rounded times stay under, and a skipped time exceeds."""
_DATED = pd.DatetimeIndex, pd.PeriodIndex
_MOST_GROUPS = 3
"""Of lookalike labels in one column. One remedy serves for them all."""


def prior_constants(
    graph: Graph, arguments: Sequence[tuple[str, str, ast.expr]]
) -> Iterator[PriorConstant]:
    """The numbers in the parameters' distributions, in the order written."""
    found = [
        PriorConstant(graph.variables[name].owner or name, spelling, value, span_of(tree))
        for name, spelling, argument in arguments
        if name in graph.smooths
        or (name in graph.variables and graph.variables[name].role == "parameter")
        for tree, value in _literals(argument)
    ]
    return iter(sorted(found, key=lambda each: (each.span.line, each.span.start)))


def _literals(tree: ast.expr) -> Iterator[tuple[ast.expr, float]]:
    pending = [tree]
    while pending:
        tree = pending.pop()
        if (value := literal(tree)) is not None:
            if not is_generated(tree):
                yield tree, value
        elif isinstance(tree, ast.BinOp):
            pending += [tree.left] if isinstance(tree.op, ast.Pow) else [tree.left, tree.right]
        elif isinstance(tree, ast.List):
            pending += tree.elts
        elif isinstance(tree, ast.Call) and dotted(tree.func) in ("log", "sqrt", "exp", "logit"):
            pending += tree.args


def remarks(
    graph: Graph, statements: Sequence[Statement], confusable: Sequence[str]
) -> Iterator[str]:
    """Warnings about likely mistakes, for `diagnose` to show."""
    yield from _precisions(statements)
    yield from _single_memberships(graph)
    yield from _uneven_steps(graph)
    yield from dict.fromkeys(_ignored_dates(graph))
    yield from _unused_intervals(graph, statements)
    yield from confusable
    for name, column in graph.columns.items():
        labels = () if column.levels is None else column.levels
        for group in lookalikes(labels)[:_MOST_GROUPS]:
            yield (
                f"The labels {quoted(group)} of `{name}` differ only by case or spaces, and count"
                " as different. If they are one, clean them with"
                ' `.str.normalize("NFKC").str.strip().str.lower()`.'
            )
        if blanks := blank_labels(labels):
            yield (
                f"{quoted(blanks)} in `{name}` counts as a label like any other. If it marks a gap,"
                " replace it with NaN."
            )
        if column.levels is None and (code := sentinel(column.values)) is not None:
            yield (
                f"`{name}` holds {code:g}, far from its other values. If that marks a gap, replace"
                " it with NaN."
            )
    for random in graph.randoms:
        categories = random.dist.categories
        if categories and random.levels is None and random.known.sum() > categories.size:
            assert random.data is not None
            if np.nanmin(random.data) == 1:
                yield (
                    f"`{random.name}` is read as positions from 0, but is never 0. If its codes"
                    " start at 1, make it a `pd.Categorical` that lists every category."
                )


def _precisions(statements: Sequence[Statement]) -> Iterator[str]:
    for line in statements:
        tree = line.value
        if isinstance(tree, ast.Call) and dotted(tree.func) == "Normal" and len(tree.args) == 2:
            sd, text = literal(tree.args[1]), text_of(tree.args[1])
            if sd is not None and sd <= LIKE_A_PRECISION and literal(tree.args[0]) == 0:
                yield (
                    f"Line {line.span.line} gives `{line.name}` a standard deviation of {text}. Was"
                    f" a precision meant, as in BUGS? Write `tau={text}`, or `sigma={text}` if not."
                )


def _unused_intervals(graph: Graph, statements: Sequence[Statement]) -> Iterator[str]:
    for line in statements:
        given = graph.columns.get(line.name) if line.kind == "~" else None
        if given and recording_of(line).bounds and not np.isnan(given.values).any():
            yield (
                f"`interval=` on line {line.span.line} has no effect, since `{line.name}` is never"
                " missing. Make it NaN in the rows that are known only to lie between the bounds."
            )


def _uneven_steps(graph: Graph) -> Iterator[str]:
    for random, axis in equal_steps(graph):
        steps = np.abs(np.diff(as_clock(times := axis.coordinates())))
        if steps.size and steps.max() > _UNEVEN * steps.min():
            before, after = as_text(times)[steps.argmax() + np.arange(2)]
            yield (
                f"`{random.name}` takes one step from {before} to {after}, though its other times"
                " lie closer. To walk through the absent ones, add their rows with the outcome NaN,"
                " or declare it over a list of all the times."
            )


def _ignored_dates(graph: Graph) -> Iterator[str]:
    """Series that go by the order of their rows, where the rows' dates say otherwise."""
    for previous in graph.series:
        (axis,) = previous.axes
        unknown = any(axis in random.axes for random in graph.recurrences)
        if previous.along is not None or (axis.kind == "levels" and unknown):
            continue  # The first is refused, and the second is among the uneven steps.
        later = np.flatnonzero(previous.series.previous >= 0)
        earlier = previous.series.previous[later]
        for name, dates in _dates_of(graph, previous):
            clock = as_clock(dates)
            steps = clock[later] - clock[earlier]
            if not steps.all():
                continue  # Dates that repeat are not what the series steps by.
            if (faulty := steps < 0).any():
                remedy = f"Sort the table by {name}, or give `along=`."
            else:
                faulty = skips(steps)
                remedy = "If steps are missing between them, add their rows with the outcome NaN."
            if faulty.any():
                before, after = as_text(dates[[earlier[faulty][0], later[faulty][0]]])
                yield (
                    f"The series on line {previous.span.line} takes each row as one step, but"
                    f" {name} goes from {before} to {after}. {remedy}"
                )
                break


def _dates_of(graph: Graph, previous: Previous) -> Iterator[tuple[str, pd.Index]]:
    """A series' levels, or else its index and the model's columns, where they are times."""
    if (axis := previous.axes[0]).kind == "levels":
        if previous.times.dtype.kind in "iuf" or isinstance(previous.times, _DATED):
            yield f"`{axis.name}`", previous.times.sort_values()
        return
    found = {"the index": previous.times}
    for name, column in graph.columns.items():
        complete = column.values.shape == previous.shape and not np.isnan(column.values).any()
        if complete and column.levels is not None:
            found[f"`{name}`"] = column.levels[column.values.astype(int)]
    for name, times in found.items():
        if isinstance(times, _DATED) and not times.hasnans:
            yield name, times


def _single_memberships(graph: Graph) -> Iterator[str]:
    indices = ancestors(i for node in graph.nodes if isinstance(node, Take) for i in node.indices)
    outcomes = [v.name for v in graph.variables.values() if v.is_outcome and v.shape]
    for z in indices:
        single = isinstance(z, Random) and z.ndim == 0 and z.data is None
        if single and outcomes and z.dist.family is DISTRIBUTIONS["Categorical"]:  # type: ignore[attr-defined]
            name = z.name  # type: ignore[attr-defined]
            yield (
                f"`{name}` on line {z.span.line} is one choice, shared by every row. Was"
                f" `{name}[len({outcomes[0]})]` meant, one for each row?"
            )
