"""Functions that work along an axis, and the statistics of data."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import ops
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.language import links
from jbayes.language.calls.call import Call
from jbayes.language.conversions import numeric
from jbayes.language.indexing import sliced
from jbayes.language.ordering import require_order
from jbayes.language.syntax import text_of
from jbayes.library import primitives as prim
from jbayes.library.functions import FUNCTIONS
from jbayes.library.primitives import Primitive
from jbayes.library.xp import Array

_STATISTICS: dict[str, Callable[..., Array]] = {
    "mean": np.nanmean,
    "std": lambda x, axis: np.nanstd(x, axis=axis, ddof=1),
    "min": np.nanmin,
    "max": np.nanmax,
}


def _statistic(this: Call, name: str, tree: ast.expr, x: Node, place: int | None) -> Node | None:
    """A statistic over the rows of data: of the values present, and fixed at the fit."""
    over = x.axes if place is None else x.axes[place : place + 1]
    if not isinstance(x, Input) or all(axis.kind != "rows" for axis in over):
        return None
    learned, key = this.read.builder.learned.statistics, (name, place, this.key(tree))
    if key not in learned:
        fitted = this.read.builder.on_fitted_data()
        x = fitted.number(tree, as_given=True) if fitted else x
        assert isinstance(x, Input)
        if (np.isnan(x.value) != (False if x.missing is None else x.missing)).any():
            cause = f"`{name_of(x)}` is not a number for some rows, so it has no {name}."
            raise ModelError(cause, "Look for the log or root of a negative value.", x.span)
        with warnings.catch_warnings(action="ignore"):
            value = _STATISTICS[name](x.value, axis=place)
        axes = () if place is None else x.axes[:place] + x.axes[place + 1 :]
        learned[key] = ops.constant(value, this.span, axes)
    return learned[key]


def _reduced(this: Call, name: str, tree: ast.expr, place: Callable[[Node], int | None]) -> Node:
    if name in _STATISTICS and this.read.builder.is_data(tree):
        try:
            x = numeric(this.read.as_given(tree))
        except ModelError:
            # New rows may have no part in it, as in `mean(x[group == "control"])`.
            fitted = this.read.builder.fitted.statistics.items()
            if len(own := [x for k, x in fitted if k[::2] == (name, this.key(tree))]) == 1:  # type: ignore[index]
                return own[0]
            raise
        if (found := _statistic(this, name, tree, x, place(x))) is not None:
            return found
    x, primitive = this.read.number(tree), FUNCTIONS[name].primitive
    assert primitive is not None
    axis = place(x)
    if name == "std" and (x.size if axis is None else x.shape[axis]) < 2:
        raise this.misuse("One value has no standard deviation.")
    if axis is not None:
        return ops.gufunc(primitive, [ops.moved(x, axis, -1)], this.span, [1])

    def whole(value: Array) -> Array:
        return primitive.run(value.reshape((*value.shape[: value.ndim - x.ndim], -1)))

    return ops.gufunc(primitive.bound(whole), [x], this.span, [x.ndim])


def reduce(this: Call) -> Node:
    """`sum`, `mean` and the other functions of kind "reduce"."""

    def place(x: Node) -> int | None:
        if this.axis is None and links.is_list_of_columns(x):
            raise this.misuse(
                f"This could be the {this.name} of everything, or of the list for each row. Add"
                f" `axis=0` for each row, and another `{this.name}` around it for everything."
            )
        return None if this.axis is None else this.place(x.ndim, 0)

    return _reduced(this, this.name, this.trees(1)[0], place)


def scaled(this: Call) -> Node:
    """`center(x)` and `standardize(x)`."""
    (tree,), (x,) = this.trees(1), this.numbers(1)
    mean = _reduced(this, "mean", tree, lambda v: this.place(v.ndim, 0))
    x = ops.gufunc(prim.SUBTRACT, [x, mean], this.span)
    if this.name == "center":
        return x
    sd = _reduced(this, "std", tree, lambda _: 0)
    if isinstance(sd, Input) and not np.all(sd.value > 0):
        cause = f"`{text_of(tree)}` has a column that does not vary, so it cannot be standardized."
        raise ModelError(cause, "Leave that column out; the intercept covers it.", this.span)
    return ops.gufunc(prim.DIVIDE, [x, sd], this.span)


def _along(this: Call, primitive: Primitive, x: Node, place: int) -> Node:
    done = ops.gufunc(primitive, [ops.moved(x, place, -1)], this.span, [1], (x.axes[place],))
    return ops.moved(done, -1, place)


def cumulative(this: Call, primitive: Primitive) -> Node:
    (x,) = this.numbers(1)
    if x.ndim > 1 and this.axis is None:
        raise this.misuse("This could run down the columns (`axis=0`) or along rows (`axis=1`).")
    require_order(x.axes[place := this.place(x.ndim, 0)], this.span)
    return _along(this, primitive, x, place)


def softmax(this: Call) -> Node:
    (x,) = this.numbers(1)
    place = this.place(x.ndim, 0 if links.is_list_of_columns(x) else -1)
    return ops.gufunc(prim.EXP, [_along(this, prim.LOG_SOFTMAX, x, place)], this.span)


def stick_breaking(this: Call) -> Node:
    (v,) = this.numbers(1)
    out = (Axis(v.shape[this.place(v.ndim, -1)] + 1),)
    logits = links.logit_of(v) or ops.gufunc(prim.LOGIT, [v], this.span)
    logs = ops.gufunc(prim.LOG_STICKS, [logits], this.span, [1], out)
    return ops.gufunc(prim.EXP, [logs], this.span)


def diff(this: Call) -> Node:
    (x,) = this.numbers(1)
    require_order(x.axes[place := this.place(x.ndim, -1)], this.span)
    steps = np.arange(1, x.shape[place])
    if not steps.size:
        raise this.misuse("There is only one entry, so no difference.")
    ends = [sliced(x, place, picked, this.span) for picked in (steps, steps - 1)]
    return ops.gufunc(prim.SUBTRACT, ends, this.span)
