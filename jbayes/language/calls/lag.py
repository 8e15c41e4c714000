"""`lag`: a value from earlier in its series."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import ops
from jbayes.graph.axes import UNIT, Axis, broadcast, describe, same_axis
from jbayes.graph.nodes import Input, Node
from jbayes.graph.series import Earlier, NoStart
from jbayes.language.arguments import named_arguments
from jbayes.language.conversions import numeric, whole_number
from jbayes.language.grouping import per_level
from jbayes.language.positions import label_positions
from jbayes.language.protocols import Reads
from jbayes.language.series import read_series
from jbayes.language.syntax import dotted, names_in, span_of, text_of
from jbayes.language.undefined import or_no_column
from jbayes.library import primitives as prim
from jbayes.library.distributions import Param
from jbayes.library.distributions.sequential import BY_AND_ALONG

_INIT = Param("init", keyword_only=True, optional=True)
_PARAMS = Param("x"), Param("k", optional=True), _INIT, *BY_AND_ALONG


def lag(read: Reads, tree: ast.Call) -> Node:
    """`lag(x, k, init=, by=, along=)`."""
    given = named_arguments(tree, "lag", _PARAMS)
    builder, span, along = read.builder, span_of(tree), given.get("along")
    k = whole_number(read(given["k"]), "The `k` of `lag`") if "k" in given else 1
    init = _read_init(read, given["init"]) if "init" in given else None
    if init is None and not builder.observing:
        error = ModelError(
            "`lag` needs `init=` here, the value before the first.",
            "Give a number or a parameter, as in `lag(x, init=0)`. Only in the `~` line of data can"
            " it be left out; that line then conditions on its first rows.",
            span,
        )
        raise or_no_column(error, builder, [builder.line, *names_in(given["x"])])
    with builder.lagging():
        name = dotted(given["x"]) if read.groupings else None
        x = builder.per_level_variable(name, span, read.raw) if name else None
        x = per_level(x or read(given["x"]), read.groupings)
    blank = not x.ndim or (isinstance(x, Input) and np.isnan(x.value).all())
    if blank and init and (builder.provisional or builder.sizing):
        axes = x.axes or init.axes
        return ops.constant(np.full([axis.size for axis in axes], np.nan), span, axes)
    place = _place(read, x, given["x"], along)
    axis = x.axes[place]
    by = given.get("by")
    if by and any(a.kind == "levels" and a.name == text_of(by) for a in x.axes if a is not axis):
        by = None
    previous = read_series(read, axis, by, along, span)
    earlier = previous.series.earlier(k)
    first = earlier < 0
    index = Earlier(
        value=np.where(first, np.arange(axis.size), earlier).astype(float),
        axes=(axis,),
        span=span,
        columns=previous.columns,
        mixes_rows=True,
        previous=previous,
        k=k,
    )
    if init is None:
        init = NoStart(value=np.array(np.nan), axes=(), span=span)
    else:
        x, init = _with_start(read, x, place, init)
    after = x.ndim - 1 - place
    axes = (axis, *[UNIT] * after)
    starts = ops.constant(first[(..., *[None] * after)], span, axes, mixes_rows=True)
    traits: dict[str, Any] = ops.label_traits(x) | {"boolean": x.boolean and _is_yes_or_no(init)}
    parts = [starts, init, ops.take(x, [index], place, span)]
    return ops.gufunc(prim.SELECT, parts, span, **traits)


def _read_init(read: Reads, tree: ast.expr) -> Node:
    """A start that is taken from the series' own data, as `y[0]` is, is a constant."""
    lines = read.builder.definitions
    own = not lines.recurrent.isdisjoint(lines.through_derived(names_in(tree)))
    return per_level(read.as_given(tree) if own else read(tree), read.groupings)


def _place(read: Reads, x: Node, tree: ast.expr, along: ast.expr | None) -> int:
    """The axis to go along: the one that `along` names, the rows, or the only ordered one."""
    if not x.ndim:
        error = ModelError(
            f"`{text_of(tree)}` is a single value, so it has no earlier ones.",
            "Declare a series on the left of its line, as in `level[len(y)]` or `level[year]`.",
            span_of(tree),
        )
        raise or_no_column(error, read.builder, names_in(tree))

    def places(*kinds: str) -> list[int]:
        return [i for i, axis in enumerate(x.axes) if axis.kind in kinds and not axis.header]

    named = [i for i in places("levels") if along and x.axes[i].name == text_of(along)]
    ordered = [i for i in places("levels") if x.axes[i].ordered]
    if len(ordered) > 1 and not (named or places("rows")):
        names = [x.axes[i].name for i in ordered]
        raise ModelError(
            f"`lag` could go along `{names[0]}` or along `{names[1]}` here.",
            f"Say which, as in `along={names[-1]}`.",
            span_of(tree),
        )
    long = [i for i in places("positions") if x.shape[i] > 1]
    return [*named, *places("rows"), *ordered, *long, 0][0]


def _with_start(read: Reads, x: Node, place: int, init: Node) -> tuple[Node, Node]:
    """`x` and `init` on one scale, and on axes that broadcast to those of `x`."""
    if x.levels is not None and x.levels.dtype.kind in "iuf" and init.levels is None:
        among_labels = isinstance(init, Input) and np.isin(init.value, x.levels).all()
        x = x if among_labels else numeric(x)
    span = init.span
    init = numeric(init) if x.levels is None else label_positions(init, x.levels, "the series")
    if place and init.ndim == x.ndim - 1 and _alike(init.axes[0], x.axes[0]):
        init = ops.expanded(init, place)
    elif init.ndim == 1 < x.ndim and same_axis(init.axes[0], x.axes[0]):
        init = ops.expanded(init, 1)
    axes = read.check_axes([x.axes, ops.axes_to_match(init)], [x, init], span)
    if [axis.size for axis in broadcast([x.axes, axes], span)] != list(x.shape):
        cause = f"`init` is {describe(init.axes)}, but the series is {describe(x.axes)}."
        raise ModelError(cause, "Give one value, or one for each entry of a step.", span)
    return x, init


def _alike(a: Axis, b: Axis) -> bool:
    return same_axis(a, b) or (a.kind == b.kind == "positions" and a.size == b.size)


def _is_yes_or_no(init: Node) -> bool:
    if isinstance(init, Input):
        return bool(np.isin(init.filled, (0, 1)).all())
    return init.boolean
