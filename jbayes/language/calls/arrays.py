"""Functions that make arrays, join them or read their shapes."""

from __future__ import annotations

import ast
import math

import numpy as np

from jbayes.errors import Span
from jbayes.graph import ops
from jbayes.graph.axes import Axis, check_size, describe, join
from jbayes.graph.nodes import Input, Node
from jbayes.language.calls.call import Call
from jbayes.language.conversions import whole_number
from jbayes.language.syntax import text_of
from jbayes.library import primitives as prim


def _items(this: Call) -> list[Node]:
    one = this.args[0] if len(this.args) == 1 else None
    trees = one.elts if isinstance(one, ast.List | ast.Tuple) else this.args
    if not trees or [*map(type, this.args)] == [ast.List, ast.Constant]:
        raise this.misuse(f"`{this.name}` takes one list, and `axis=` by name.")
    return [this.read.number(tree) for tree in trees]


def stack(this: Call) -> Node:
    joined = ops.stacked(this.read.together(_items(this), this.span), this.span)
    return ops.moved(joined, -1, this.place(joined.ndim, 0))


def concat(this: Call) -> Node:
    items = [item if item.ndim else ops.expanded(item, 0) for item in _items(this)]
    if len({item.ndim for item in items}) > 1:
        shapes = " and ".join(describe(item.axes) for item in items)
        raise this.misuse(f"These have different numbers of axes: {shapes}.")
    place = this.place(items[0].ndim, 0)
    joined = ops.concatenated([ops.moved(item, place, -1) for item in items], this.span)
    return ops.moved(joined, -1, place)


def length(this: Call) -> Node:
    (tree,) = this.trees(1)
    axes = this.read.builder.axes_of(tree) or this.read.as_given(tree).axes
    if not axes:
        raise this.misuse(f"`{text_of(tree)}` is a single value, which has no length.")
    return ops.constant(axes[0].size, this.span, counts=axes[0], mixes_rows=axes[0].kind == "rows")


def levels(this: Call) -> Node:
    if not this.args:
        raise this.misuse("`levels` needs a column.")
    axis = this.read.builder.levels(this.args).axis
    traits = {"levels": axis.labels, "ordered": axis.ordered}
    return ops.constant(np.arange(axis.size), this.span, (axis,), **traits)


def _counted(size: Node) -> Axis:
    assert isinstance(size, Input)
    return size.counts or Axis(int(size.value))


def arange(this: Call) -> Node:
    ends = this.numbers(min(max(len(this.args), 1), 3))
    values = [float(e.value) if isinstance(e, Input) and not e.ndim else math.nan for e in ends]
    start, stop, step = (*([0] if len(ends) == 1 else []), *values, 1)[:3]
    count = (stop - start) / step if step else math.nan
    if not 0 < count < math.inf:
        raise this.misuse("The ends must be numbers known before sampling, and span something.")
    mixes = any(isinstance(end, Input) and end.mixes_rows for end in ends)
    axis = _counted(ends[0]) if len(ends) == 1 and count.is_integer() else Axis(math.ceil(count))
    check_size((axis,), this.span)
    return ops.constant(start + step * np.arange(axis.size), this.span, (axis,), mixes_rows=mixes)


def _identity(axis: Axis, span: Span) -> Input:
    check_size((axis, axis), span)
    return ops.constant(np.eye(axis.size), span, (axis, axis), mixes_rows=axis.kind == "rows")


def eye(this: Call) -> Node:
    (size,) = this.numbers(1)
    whole_number(size, "The size of `eye`")
    return _identity(_counted(size), this.span)


def _square(this: Call, x: Node) -> Axis:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise this.misuse(f"This needs a square matrix, not {describe(x.axes)}.")
    return join(x.axes[-2], x.axes[-1], this.span)


def diag(this: Call) -> Node:
    (x,) = this.numbers(1)
    if x.ndim == 1:
        return ops.gufunc(prim.MULTIPLY, [_identity(x.axes[0], this.span), x], this.span)
    axis = _square(this, x)
    index = ops.constant(np.arange(axis.size), this.span, (axis,))
    return ops.take(x, [index, index], x.ndim - 2, this.span)


def factor(this: Call) -> Node:
    """`cholesky(a)`."""
    (x,) = this.numbers(1)
    axis = _square(this, x)
    return ops.gufunc(prim.CHOLESKY, [x], this.span, [2], (axis, axis))
