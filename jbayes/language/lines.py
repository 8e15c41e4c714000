"""The three kinds of line: a derived quantity, a parameter and an observation."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import UNIT, Axes, Axis, describe, where_in
from jbayes.graph.dependence import reach_through_data
from jbayes.graph.gaps import needed, require_numbers
from jbayes.graph.nodes import Dist, Input, Node, Random, head, randoms_in
from jbayes.graph.ops import axes_to_match, repeated
from jbayes.graph.recurrence import tie
from jbayes.graph.series import NoStart
from jbayes.language.categories import outcome_labels
from jbayes.language.conversions import numeric
from jbayes.language.dists import read_distribution
from jbayes.language.grouping import per_level
from jbayes.language.ordering import require_order
from jbayes.language.positions import label_positions
from jbayes.language.protocols import Reads
from jbayes.language.recording import holding_out, recording_of, with_intervals, with_weights
from jbayes.language.syntax import Statement, called_name, lags_in, span_of, text_of
from jbayes.library.functions import FUNCTIONS


def derived(read: Reads, line: Statement) -> Node:
    """`name[axes] = expression`."""
    node = per_level(read(line.value), read.groupings)
    if not read.axes:
        return node
    if read.groupings and not node.ndim:
        _refuse_totals(read, line)
    pairs = zip(axes_to_match(node)[::-1], read.axes[::-1], strict=False)
    own = [_relabelled(axis, declared, isinstance(node, Input)) for axis, declared in pairs]
    _conform(read, line, (*head(node.axes, len(read.axes)), *own[::-1]), read.axes, [node])
    return repeated(node, read.axes)


def _refuse_totals(read: Reads, line: Statement) -> None:
    """`xbar[g] = mean(x)` looks like each group's mean, and would be the mean of all the rows."""
    for tree in ast.walk(line.value):
        function = FUNCTIONS.get(called_name(tree))
        if function and (function.kind == "reduce" or function is FUNCTIONS["quantile"]):
            raise ModelError(
                f"`{text_of(tree)}` is one value for all, but `{line.name}` is declared with one"
                f" for each level of `{read.groupings[0].axis.name}`.",
                f"For each level's own, write `mean(x, by={read.groupings[0].axis.name})`, or add a"
                " column with `groupby(...).transform(...)`. For one value, drop the `[ ]`.",
                span_of(tree),
            )


def parameter(read: Reads, line: Statement) -> Random:
    """A `~` line whose name is not data."""
    dist = _distribution(read, line, read.axes or None)
    own = tuple(replace(a, uniform=False) if a.uniform else a for a in dist.axes + dist.event)
    labelled = dist.categories if dist.categories and dist.categories.kind == "levels" else UNIT
    random = Random(
        name=line.name,
        dist=dist,
        axes=read.axes or own,
        span=line.span,
        levels=labelled.labels,
        ordered=labelled.ordered,
    )
    return line.part(read, random) if line.part else random


def closed(declared: Random, random: Random) -> Random:
    """The node by which a line was read in its own cycle, with the line's real distribution."""
    if declared.shape != random.shape:
        raise ModelError(
            f"`{random.name}` reads its own past, so its axes cannot be worked out from its line.",
            f"Declare them, as in `{random.name}[len(y)]` or `{random.name}[year]`.",
            random.span,
        )
    tie(declared, random.dist)
    return declared


def observations(read: Reads, line: Statement) -> tuple[Input, bool]:
    """The data that a `~` line observes, and whether that is once for each declared level."""
    builder, name = read.builder, line.name
    data = builder.value(name, line.span, raw=True)
    assert isinstance(data, Input)
    data = replace(data, span=line.span)
    if not data.columns & set(builder.names.columns) and not builder.rebuilding:
        raise ModelError(
            f"`{name}` is defined by `=` and by `~`, but is not made from data.",
            "Remove one of the lines. To observe a notebook value, pass it as data.",
            line.span,
        )
    if not read.axes:
        return data, False
    grouped = per_level(data, read.groupings, observed=True)
    assert isinstance(grouped, Input)
    sizes = [axis.size for axis in read.axes]
    if len(read.axes) != grouped.ndim or (grouped is data and data.size != math.prod(sizes)):
        cause = f"`{name}` is declared {describe(read.axes)}, but it is data, of shape"
        remedy = "To observe it, drop the `[ ]`. A parameter needs a name that no column has."
        raise ModelError(f"{cause} {describe(data.axes)}.", remedy, line.span)
    _conform(read, line, read.axes, grouped.axes, [])
    return replace(grouped, span=line.span), grouped is not data


def observed(read: Reads, line: Statement, data: Input, hidden: Any) -> tuple[Random, Input]:
    """A `~` line that observes `data`, and the data as its distribution reads it.

    `hidden` is None, or a mask (or True) of the entries to treat as missing.
    """
    builder, name = read.builder, line.name
    whole = data.missing is None and not (builder.rebuilding or builder.provisional)
    recording = recording_of(line)
    dist = _distribution(read, replace(line, value=recording.distribution), data.axes, whole)
    require_numbers(data)
    labelled = dist.categories is not None and dist.categories.kind == "levels"
    if name in builder.fitted.labels and not labelled:
        labels = builder.fitted.labels[name]
    else:
        labels = outcome_labels(name, data, dist)
    coded = numeric(data) if labels is None else label_positions(data, labels, f"`{name}`")
    assert isinstance(coded, Input)
    unscored = _unscored(line, dist, coded, builder.rebuilding)
    if hidden is not None and unscored is not None:
        hidden = hidden & ~unscored
    random = Random(
        name=name,
        dist=recording.described(dist),
        axes=data.axes,
        span=line.span,
        data=coded.value,
        unscored=unscored,
        levels=labels,
        ordered=data.ordered,
        boolean=data.boolean,
    )
    random, coded = with_intervals(read, recording, random, coded)
    random = with_weights(read, recording, random)
    return random if hidden is None else holding_out(random, hidden), coded


def _unscored(line: Statement, dist: Dist, data: Input, is_new: bool) -> np.ndarray | None:
    """The entries whose distribution reads a `lag` from before the start of its series."""
    rank = data.ndim - len(dist.event)
    events = np.zeros(data.shape[:rank], bool)
    for leaf, used in needed(dist, ~events) if any(lags_in(line.value)) else ():
        if (marks := reach_through_data(leaf, NoStart)) is not None:
            marks = marks & used
            events |= marks.any(axis=tuple(range(rank, marks.ndim)))
    if not events.any():
        return None
    entries = np.broadcast_to(events[(..., *[None] * len(dist.event))], data.shape)
    start = "Give `lag` the value before the first, as a number or a parameter: `init=0`."
    if entries.all():
        cause = f"Every entry of `{line.name}` reads a `lag` from before the start of its series."
        raise ModelError(cause, f"Check `k` and `by=`. Or: {start}", line.span)
    if (gaps := entries & np.isnan(data.value)).any():
        raise ModelError(
            f"`{line.name}` is missing{where_in(data.axes, gaps)}, at the start of a series."
            " Without `init`, the line conditions on those values.",
            f"Give the new data those first values of `{line.name}`. Or fit again: {start}"
            if is_new
            else f"{start} Or start each series where its values begin.",
            line.span,
        )
    return entries


def _distribution(read: Reads, line: Statement, axes: Axes | None, whole: bool = False) -> Dist:
    """The line's distribution. `whole` says that it observes data in which nothing is missing."""
    dist = read_distribution(read, line.value, axes or ())
    if whole and not randoms_in(leaf for leaf, _ in dist.leaves()):
        raise ModelError(
            f"`{line.name}` is data, so this line observes it, but it involves no parameter and"
            " imputes nothing.",
            "If it was meant as a prior, give the parameter a name that no column has.",
            line.span,
        )
    if axes is not None:
        _conform(read, line, dist.axes + dist.event, axes, [leaf for leaf, _ in dist.leaves()])
    for part in dist.parts():
        if part.traits.sequential or part.traits.increasing:
            require_order(part.event[-1], line.span)
    return dist


def _relabelled(axis: Axis, declared: Axis, is_data: bool) -> Axis:
    """Declaring a derived quantity labels its plain positions, unless their order is in doubt."""
    plain = axis.kind == "positions" and axis.size == declared.size
    return declared if plain and (declared.ordered or not is_data) else axis


def _conform(read: Reads, line: Statement, axes: Axes, target: Axes, nodes: Sequence[Node]) -> None:
    """Refuse a right-hand side that does not broadcast to the variable's own axes."""
    span = span_of(line.value)
    grown = len(axes) > len(target) or any(
        a.size != 1 and b.size == 1 for a, b in zip(axes[::-1], target[::-1], strict=False)
    )
    if grown:
        raise ModelError(
            f"`{line.name}` is {describe(target)}, but the right-hand side is {describe(axes)}.",
            "Give both sides the same shape. A column of shape (n, 1) becomes (n,) with `[:, 0]`,"
            " and a matrix times a vector is `X @ beta`.",
            span,
        )
    read.check_axes([target, axes], nodes, span)
