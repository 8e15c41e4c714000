"""`ode(rates, start, time, *args, t0=0, by=)`.

Its node goes row by row: each row has its own start, `t0` and arguments, and rows that share them
share a solve. So gaps, merged rows and predictions need know nothing of groups.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.frozen import digest
from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph import ops
from jbayes.graph.axes import Axis, describe, same_axis, where_in
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.graph.rows import row_sources, row_table
from jbayes.language.calls.call import Call
from jbayes.language.conversions import numeric
from jbayes.language.function_nodes import host_value, trace_of
from jbayes.language.grouping import Grouping
from jbayes.language.series import by_columns, column_on, group_ids
from jbayes.language.syntax import dotted, text_of
from jbayes.language.user_functions import failure, read_argument
from jbayes.library import primitives as prim
from jbayes.library.xp import Array


def solution(this: Call) -> Node:
    """The states at each row, one column a state."""
    read = this.read
    name = dotted(this.args[0]) if this.args else None
    rates = read.builder.names.function(name) if name else None
    if rates is None or len(this.args) < 3:
        raise this.misuse(
            "`ode` needs the name of a function `rates(t, state, *args)` from another cell, then"
            " the starting states, then the times."
        )
    time, start = read.number(this.args[2]), read.number(this.args[1])
    if time.ndim > 1:
        raise this.misuse(f"The times must be one column, not {describe(time.axes)}.")
    time = time if time.ndim else ops.expanded(time, 0)
    t0 = read.number(this.keywords["t0"]) if "t0" in this.keywords else ops.constant(0, this.span)
    given = [t0, start, *(read_argument(read, tree) for tree in this.args[3:])]
    given = [_at_rows(this, value) if isinstance(value, Node) else value for value in given]

    trees = *this.args, *this.keywords.values()
    # On new rows, a vector that is as long as they are by chance must not pass for a column.
    learned, key = read.builder.learned.statistics, ("ode", this.key(*trees))
    fitting = key not in learned
    places = [_place(v, time.axes[0]) for v in given] if fitting else learned[key].value[1:]
    by_row = {i: ops.moved(given[i], int(at), 0) for i, at in enumerate(places) if at >= 0}
    t0, start, *args = (by_row.get(i, value) for i, value in enumerate(given))
    if t0.ndim > (0 in by_row):
        raise this.misuse(f"`t0` must be one number for each group, not {describe(t0.axes)}.")
    if start.ndim > 1 + (1 in by_row):
        raise this.misuse(f"The start must be a list of states, not {describe(start.axes)}.")
    start = start if start.ndim > (1 in by_row) else ops.expanded(start, start.ndim)
    _require_after(time, t0)
    if fitting:
        _require_constant(this, time.axes[0], list(by_row.values()))
        learned[key] = ops.constant([_span(time, t0), *places], this.span)

    # Other data reaches the function as it would any notebook function, as NumPy values.
    moving = {
        i: numeric(arg)
        for i, arg in enumerate(args)
        if i + 2 in by_row or (isinstance(arg, Node) and not isinstance(arg, Input))
    }
    for i, arg in enumerate(args):
        if i not in moving and isinstance(arg, Input):
            read.builder.require_present(arg)
    shapes = [arg.shape[i + 2 in by_row :] for i, arg in moving.items()]
    function = _checked(this, rates, args, list(moving), start.shape[-1], shapes)

    from jbayes.library.ode import Equation

    equation = Equation(function, start.shape[-1], shapes, learned[key].value[0], digest([rates]))
    groups = ops.constant(_groups(time.size, list(by_row.values())), this.span, time.axes)
    nodes, cores = [groups, time, t0, start, *moving.values()], [0, 0, 0, 1, *map(len, shapes)]
    states = start.axes[-1] if start.axes[-1].kind == "levels" else Axis(start.shape[-1])
    values = tuple(... if i in moving else host_value(arg) for i, arg in enumerate(args))
    call = prim.NotebookCall(text_of(this.args[0]), rates, values)
    return ops.gufunc(prim.ODE.bound(equation, call), nodes, this.span, cores, (states,))


def _at_rows(this: Call, node: Node) -> Node:
    """The node at each row's level, if it has an entry for each level of `by`."""
    by = by_columns(this.keywords.get("by"))
    for place, axis in enumerate(node.axes):
        for tree in by if axis.kind == "levels" and not axis.header else ():
            grouping = this.read.builder.levels([tree])
            if same_axis(axis, grouping.axis):
                positions = Grouping(axis, grouping.column).positions()
                return ops.take(node, [positions], place, node.span)
    return node


def _place(value: Any, rows: Axis) -> int:
    """Which of a value's axes is that of the times, or -1."""
    axes = value.axes if isinstance(value, Node) else ()
    return next((i for i, axis in enumerate(axes) if same_axis(axis, rows)), -1)


def _require_after(time: Node, t0: Node) -> None:
    if not isinstance(time, Input):
        return
    if (endless := np.isinf(time.value)).any():
        cause = f"`{name_of(time)}` is infinite{where_in(time.axes, endless)}."
        raise ModelError(cause, "Give a finite time, or drop those rows.", time.span)
    if isinstance(t0, Input) and (early := time.value < t0.value).any():
        raise ModelError(
            f"`{name_of(time)}` is before `t0`{where_in(time.axes, early)}, and the equation is"
            " solved forwards from there.",
            "Give the time at which the start holds as `t0=`, or drop those rows.",
            time.span,
        )


def _span(time: Node, t0: Node) -> float:
    """The time that the rows cover, as far as the data tells it."""
    tables = [row_table(s) for s in row_sources([(time, -1)]) if isinstance(s[0], Input)]
    if isinstance(time, Input) and isinstance(t0, Input):
        tables = [np.append(time.value - t0.value, 0)]
    spans = (np.ptp(table[np.isfinite(table)]) for table in tables if np.isfinite(table).any())
    return float(max(spans, default=0)) or 1.0


def _groups(size: int, nodes: Sequence[Node]) -> np.ndarray:
    """An id for each row, shared by rows at which the nodes are computed from the same values."""
    sources = row_sources([(node, -node.ndim) for node in nodes])
    if not all(isinstance(node, Input) for node, _ in sources):
        return np.arange(size)
    return group_ids(size, (column for source in sources for column in row_table(source).T))


def _require_constant(this: Call, rows: Axis, nodes: Sequence[Node]) -> None:
    """Refuse a start, `t0` or argument that varies within a group. Gaps have their own error."""
    keys = [column_on(this.read, tree, rows, "by") for tree in by_columns(this.keywords.get("by"))]
    groups = _groups(rows.size, keys)
    for node in nodes:
        present = np.ones(rows.size, bool)
        for source in row_sources([(node, -node.ndim)]):
            if isinstance(source[0], Input):
                present &= ~np.isnan(row_table(source)).any(axis=1)
        kinds = pd.Series(_groups(rows.size, [node])).where(present)
        varies = (kinds.groupby(groups).transform("first") != kinds).to_numpy() & present
        if not varies.any():
            continue
        within, remedy = "", "Name the column that tells the series apart with `by=`."
        if keys:
            codes, labels = np.unique(keys[0].value[varies]), keys[0].levels
            which = pd.Index(codes) if labels is None else labels[codes.astype(int)]
            within = f" within {name_of(keys[0])} {quoted(which)}"
            remedy = "Give each group one value, from data or from a line declared over the groups."
        raise ModelError(
            f"`{name_of(node)}` varies{within}{where_in((rows,), varies)}, but a solve has one"
            " value of it from start to end.",
            f"{remedy} An input that changes with time belongs in the function, as in"
            " `jnp.interp(t, days, temperatures)` of two arrays in the notebook.",
            node.span,
        )


def _checked(
    this: Call,
    rates: Callable[..., Any],
    args: Sequence[Any],
    moving: Sequence[int],
    states: int,
    shapes: Sequence[tuple[int, ...]],
) -> Callable[..., Array]:
    """The rates as one vector, from the time, the states and the `moving` arguments."""
    import jax.numpy as jnp

    def function(t: Array, state: Array, *values: Array) -> Array:
        given = dict(zip(moving, values, strict=True))
        found = rates(t, state, *(given.get(i, host_value(a)) for i, a in enumerate(args)))
        parts = found if isinstance(found, list | tuple) else [found]
        return jnp.concatenate([jnp.ravel(jnp.asarray(part, float)) for part in parts])

    name = text_of(this.args[0])
    try:
        size = trace_of(function, [(), (states,), *shapes]).out_avals[0].size
    except Exception as error:
        refusal = failure(name, error, this.span)
        call = f"{name}({', '.join(['t', 'state', *map(text_of, this.args[3:])])})"
        remedy = f"It is called as `{call}`. {refusal.remedy}"
        raise ModelError(refusal.cause, remedy, this.span) from None
    if size != states:
        raise ModelError(
            f"`{name}` returns {size} rates, but the start has {states} states.",
            "Return one rate for each state. If an argument has an entry for each group, name the"
            " groups with `by=`.",
            this.span,
        )
    return function
