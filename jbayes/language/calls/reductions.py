"""Functions that work along an axis, and the statistics of data."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial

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
from jbayes.library.primitives import Primitive
from jbayes.library.xp import Array

_STATISTICS: dict[Primitive, Callable[..., Array]] = {
    prim.MEAN: np.nanmean,
    prim.STD: partial(np.nanstd, ddof=1),
    prim.VAR: partial(np.nanvar, ddof=1),
    prim.MIN: np.nanmin,
    prim.MAX: np.nanmax,
    prim.quantile(0.5): np.nanmedian,
}
"""For a reduction whose value on data is remembered, the same of the values that are present."""

Place = Callable[[Node], int | None]


def _statistic(
    this: Call, name: str, of_data: Callable[..., Array], x: Node, place: int | None
) -> Node | None:
    """A statistic over the rows of data: of the values present, and fixed at the fit."""
    over = x.axes if place is None else x.axes[place : place + 1]
    if not isinstance(x, Input) or all(axis.kind != "rows" for axis in over):
        return None
    tree, learned = this.args[0], this.read.builder.learned.statistics
    key = name, place, this.key(tree)
    if key not in learned:
        fitted = this.read.builder.on_fitted_data()
        x = fitted.number(tree, as_given=True) if fitted else x
        assert isinstance(x, Input)
        if (np.isnan(x.value) != (False if x.missing is None else x.missing)).any():
            cause = f"`{name_of(x)}` is not a number for some rows, so it has no {name.split()[0]}."
            raise ModelError(cause, "Look for the log or root of a negative value.", x.span)
        with warnings.catch_warnings(action="ignore"):
            value = of_data(x.value, axis=place)
        axes = () if place is None else x.axes[:place] + x.axes[place + 1 :]
        learned[key] = ops.constant(value, this.span, axes)
    return learned[key]


def _reduced(
    this: Call, primitive: Primitive, place: Place, of_data: Callable[..., Array] | None = None
) -> Node:
    """The reduction of the call's first argument."""
    tree, name, of_data = this.args[0], primitive.name, of_data or _STATISTICS.get(primitive)
    if of_data and this.read.builder.is_data(tree):
        try:
            x = numeric(this.read.as_given(tree))
        except ModelError:
            # New rows may have no part in it, as in `mean(x[group == "control"])`.
            fitted = this.read.builder.fitted.statistics.items()
            if len(own := [x for k, x in fitted if k[::2] == (name, this.key(tree))]) == 1:  # type: ignore[index]
                return own[0]
            raise
        if (found := _statistic(this, name, of_data, x, place(x))) is not None:
            return found
    axis = place(x := this.read.number(tree))
    if primitive in (prim.STD, prim.VAR) and (x.size if axis is None else x.shape[axis]) < 2:
        raise this.misuse("One value has no standard deviation.")
    if axis is not None:
        return ops.gufunc(primitive, [ops.moved(x, axis, -1)], this.span, [1])

    def whole(value: Array) -> Array:
        return primitive.run(value.reshape((*value.shape[: value.ndim - x.ndim], -1)))

    return ops.gufunc(primitive.bound(whole), [x], this.span, [x.ndim])


def _named_axis(this: Call, x: Node) -> int | None:
    if this.axis is None and links.is_list_of_columns(x):
        raise this.misuse(
            f"This could be the {this.name} of everything, or of the list for each row. Add"
            f" `axis=0` for each row, and another `{this.name}` around it for everything."
        )
    return None if this.axis is None else this.place(x.ndim, 0)


def reduce(this: Call, primitive: Primitive) -> Node:
    """`sum`, `mean` and the other functions of kind "reduce"."""
    this.trees(1)
    return _reduced(this, primitive, partial(_named_axis, this))


def quantiles(this: Call) -> Node:
    """`quantile(x, q)`. The axis of a list of shares comes first, as in NumPy."""
    shares = this.read.number(this.trees(2)[1])
    if (
        not isinstance(shares, Input)
        or shares.ndim > 1
        or not np.all(abs(shares.value - 0.5) <= 0.5)
    ):
        raise this.misuse("`q` is a number from 0 to 1, or a list of those, known before sampling.")
    found = [
        _reduced(this, prim.quantile(q), partial(_named_axis, this), partial(np.nanquantile, q=q))
        for q in shares.value.ravel().tolist()
    ]
    return ops.moved(ops.stacked(found, this.span), -1, 0) if shares.ndim else found[0]


def scaled(this: Call) -> Node:
    """`center(x)` and `standardize(x)`."""
    (tree,), (x,) = this.trees(1), this.numbers(1)
    mean = _reduced(this, prim.MEAN, lambda v: this.place(v.ndim, 0))
    x = ops.gufunc(prim.SUBTRACT, [x, mean], this.span)
    if this.name == "center":
        return x
    sd = _reduced(this, prim.STD, lambda _: 0)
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
