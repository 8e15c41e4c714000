"""Calls of built-in functions."""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jbayes.errors import ModelError, Span, did_you_mean
from jbayes.graph import notebook, ops, stable
from jbayes.graph.axes import Axis, check_size, describe, join
from jbayes.graph.grouping import per_level
from jbayes.graph.indexing import sliced
from jbayes.graph.labels import name_of, numeric, unordered, whole_number
from jbayes.graph.nodes import Input, Node
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS, log_softmax, log_sticks
from jbayes.library.linalg import cholesky
from jbayes.library.xp import Array
from jbayes.syntax import dotted, span_of, text_of

if TYPE_CHECKING:
    from jbayes.graph.reader import Reader

_STATISTICS: dict[str, Callable[..., Array]] = {
    "mean": np.nanmean,
    "std": lambda x, axis: np.nanstd(x, axis=axis, ddof=1),
    "min": np.nanmin,
    "max": np.nanmax,
}
_ELSEWHERE = {
    "sigmoid": "invlogit", "expit": "invlogit", "logistic": "invlogit", "inv_logit": "invlogit",
    "ilogit": "invlogit", "plogis": "invlogit", "Phi": "invprobit", "pnorm": "invprobit",
    "sd": "std", "scale": "standardize", "length": "len", "range": "arange", "ifelse": "where",
    "maximum": "max", "minimum": "min", "ln": "log", "pow": "x ** y", "c": "[a, b]",
}  # fmt: skip


@dataclass(frozen=True)
class Call:
    """One call of a built-in, its arguments not yet read."""

    read: Reader
    name: str
    args: list[ast.expr]
    axis: ast.expr | None
    span: Span

    def misuse(self, cause: str) -> ModelError:
        function = FUNCTIONS[self.name]
        return ModelError(cause, f"It is `{function.call}`: {function.doc}", self.span)

    def trees(self, count: int) -> list[ast.expr]:
        if len(self.args) != count:
            raise self.misuse(f"`{self.name}` takes {count} unnamed here, not {len(self.args)}.")
        return self.args

    def numbers(self, count: int) -> list[Node]:
        return [self.read.number(tree) for tree in self.trees(count)]

    def place(self, rank: int, default: int) -> int:
        """The axis that the call names, counted from 0."""
        axis = default
        if self.axis is not None:
            axis = whole_number(self.read(self.axis), "`axis`", -math.inf)
        if not -rank <= axis < rank:
            raise self.misuse(f"There is no axis {axis} here, among {rank}.")
        return axis % rank


def call(read: Reader, tree: ast.Call) -> Node:
    """A call of a built-in or of a notebook function."""
    name, span = dotted(tree.func) or text_of(tree.func), span_of(tree)
    if name not in FUNCTIONS:
        return _not_built_in(read, name, tree)
    function = FUNCTIONS[name]
    keywords = {keyword.arg: keyword.value for keyword in tree.keywords}
    axis = keywords.pop("axis", None) if "axis" in function.call else None
    this = Call(read, name, tree.args, axis, span)
    if keywords:
        raise this.misuse(f"`{name}` has no argument `{next(iter(keywords))}=`.")
    if function.kind == "special":
        return _SPECIAL[name](this)
    assert function.run is not None
    if name in ("min", "max") and len(tree.args) == 2 and axis is None:
        return read.each(f"{name}imum", getattr(xp, f"{name}imum"), this.numbers(2), span)
    if function.kind == "reduce":
        return _reduce(this, function.run)
    if function.kind == "along":
        return _cumulative(this, function.run)
    return read.each(name, function.run, this.numbers(function.call.count(",") + 1), span)


def _not_built_in(read: Reader, name: str, tree: ast.Call) -> Node:
    span = span_of(tree.func)
    if name in DISTRIBUTIONS or name == "DP":
        remedy = f"Give it a line of its own, `x ~ {name}(...)`, and use `x` here."
        raise ModelError(f"`{name}` is a distribution, not a value.", remedy, span)
    function = read.builder.names.function(name)
    if function is not None:
        return notebook.call(read, name, function, tree)
    last = name.rpartition(".")[2]
    remedy = did_you_mean(last, FUNCTIONS, "Define it in another cell, or index with `[ ]`.")
    if last in FUNCTIONS or last in _ELSEWHERE:
        remedy = f"Write `{_ELSEWHERE.get(last, last)}`."
    raise ModelError(f"`{name}` is not a function.", remedy, span)


def product(read: Reader, a: Node, b: Node, span: Span) -> Node:
    """`a @ b`."""
    if not (a.ndim and b.ndim):
        raise ModelError("`@` needs vectors or matrices.", "Multiply a number with `*`.", span)
    return ops.matmul(a, b, span)


def _statistic(this: Call, name: str, x: Node, place: int | None) -> Node | None:
    """A statistic over the rows of data: of the values present, and fixed at the fit."""
    over = x.axes if place is None else x.axes[place : place + 1]
    if not isinstance(x, Input) or all(axis.kind != "rows" for axis in over):
        return None
    learned = this.read.builder.learned.statistics
    if (this.span, name) not in learned:
        if (np.isnan(x.value) != (False if x.missing is None else x.missing)).any():
            cause = f"`{name_of(x)}` is not a number for some rows, so it has no {name}."
            raise ModelError(cause, "Look for the log or root of a negative value.", x.span)
        with warnings.catch_warnings(action="ignore"):
            value = _STATISTICS[name](x.value, axis=place)
        axes = () if place is None else x.axes[:place] + x.axes[place + 1 :]
        learned[this.span, name] = ops.constant(value, this.span, axes)
    return learned[this.span, name]


def _reduced(this: Call, name: str, tree: ast.expr, place: Callable[[Node], int | None]) -> Node:
    if name in _STATISTICS and this.read.builder.is_data(tree):
        x = numeric(this.read.as_given(tree))
        if (found := _statistic(this, name, x, place(x))) is not None:
            return found
    x, run = this.read.number(tree), FUNCTIONS[name].run
    assert run is not None
    axis = place(x)
    if axis is not None:
        return ops.gufunc(name, run, [ops.moved(x, axis, -1)], this.span, [1])

    def whole(value: Array) -> Array:
        return run(value.reshape((*value.shape[: value.ndim - x.ndim], -1)))

    return ops.gufunc(name, whole, [x], this.span, [x.ndim])


def _reduce(this: Call, run: Callable[..., Array]) -> Node:
    def place(x: Node) -> int | None:
        if this.axis is None and stable.is_list_of_columns(x):
            raise this.misuse(
                f"This could be the {this.name} of everything, or of the list for each row. Add"
                f" `axis=0` for each row, and another `{this.name}` around it for everything."
            )
        return None if this.axis is None else this.place(x.ndim, 0)

    return _reduced(this, this.name, this.trees(1)[0], place)


def _scaled(this: Call) -> Node:
    (tree,), (x,) = this.trees(1), this.numbers(1)
    x = ops.gufunc(
        "-",
        operator.sub,
        [x, _reduced(this, "mean", tree, lambda v: this.place(v.ndim, 0))],
        this.span,
    )
    if this.name == "center":
        return x
    sd = _reduced(this, "std", tree, lambda _: 0)
    if isinstance(sd, Input) and not np.all(sd.value > 0):
        cause = f"`{text_of(tree)}` has a column that does not vary, so it cannot be standardized."
        raise ModelError(cause, "Leave that column out; the intercept covers it.", this.span)
    return ops.gufunc("/", operator.truediv, [x, sd], this.span)


def _in_order(this: Call, x: Node, default: int) -> int:
    place = this.place(x.ndim, default)
    if x.axes[place].kind == "levels" and not (x.axes[place].ordered or x.axes[place].listed):
        raise unordered(str(x.axes[place].name), this.span)
    return place


def _along(this: Call, name: str, run: Callable[..., Array], x: Node, place: int) -> Node:
    done = ops.gufunc(name, run, [ops.moved(x, place, -1)], this.span, [1], (x.axes[place],))
    return ops.moved(done, -1, place)


def _cumulative(this: Call, run: Callable[..., Array]) -> Node:
    (x,) = this.numbers(1)
    if x.ndim > 1 and this.axis is None:
        raise this.misuse("This could run down the columns (`axis=0`) or along rows (`axis=1`).")
    return _along(this, this.name, run, x, _in_order(this, x, 0))


def _softmax(this: Call) -> Node:
    (x,) = this.numbers(1)
    place = this.place(x.ndim, 0 if stable.is_list_of_columns(x) else -1)
    return ops.gufunc(
        "exp", xp.exp, [_along(this, "log_softmax", log_softmax, x, place)], this.span
    )


def _stick_breaking(this: Call) -> Node:
    (v,) = this.numbers(1)
    out = (Axis(v.shape[this.place(v.ndim, -1)] + 1),)
    logits = stable.logit_of(v) or ops.gufunc("logit", xp.logit, [v], this.span)
    logs = ops.gufunc("log_sticks", log_sticks, [logits], this.span, [1], out)
    return ops.gufunc("exp", xp.exp, [logs], this.span)


def _diff(this: Call) -> Node:
    (x,) = this.numbers(1)
    place = _in_order(this, x, -1)
    steps = np.arange(1, x.shape[place])
    if not steps.size:
        raise this.misuse("There is only one entry, so no difference.")
    ends = [sliced(x, place, picked, this.span) for picked in (steps, steps - 1)]
    return ops.gufunc("-", operator.sub, ends, this.span)


def _items(this: Call) -> list[Node]:
    one = this.args[0] if len(this.args) == 1 else None
    trees = one.elts if isinstance(one, ast.List | ast.Tuple) else this.args
    if not trees or (
        trees is this.args
        and isinstance(this.args[0], ast.List)
        and len(trees) == 2
        and isinstance(trees[1], ast.Constant)
    ):
        raise this.misuse(f"`{this.name}` takes one list, and `axis=` by name.")
    return [this.read.number(tree) for tree in trees]


def _stack(this: Call) -> Node:
    joined = ops.stacked(this.read.together(_items(this), this.span), this.span)
    return ops.moved(joined, -1, this.place(joined.ndim, 0))


def _concat(this: Call) -> Node:
    items = [item if item.ndim else ops.expanded(item, 0) for item in _items(this)]
    if len({item.ndim for item in items}) > 1:
        shapes = " and ".join(describe(item.axes) for item in items)
        raise this.misuse(f"These have different numbers of axes: {shapes}.")
    place = this.place(items[0].ndim, 0)
    joined = ops.concatenated([ops.moved(item, place, -1) for item in items], this.span)
    return ops.moved(joined, -1, place)


def _len(this: Call) -> Node:
    (tree,) = this.trees(1)
    axes = this.read.builder.axes_of(tree) or this.read.as_given(tree).axes
    if not axes:
        raise this.misuse(f"`{text_of(tree)}` is a single value, which has no length.")
    return ops.constant(axes[0].size, this.span, counts=axes[0], mixes_rows=axes[0].kind == "rows")


def _levels(this: Call) -> Node:
    if not this.args:
        raise this.misuse("`levels` needs a column.")
    axis = this.read.builder.levels(this.args).axis
    traits = {"levels": axis.labels, "ordered": axis.ordered}
    return ops.constant(np.arange(axis.size), this.span, (axis,), **traits)


def _counted(size: Node) -> tuple[Axis, bool]:
    assert isinstance(size, Input)
    return size.counts or Axis(int(size.value)), size.mixes_rows


def _arange(this: Call) -> Node:
    ends = this.numbers(min(max(len(this.args), 1), 3))
    values = [float(e.value) if isinstance(e, Input) and not e.ndim else math.nan for e in ends]
    start, stop, step = (*([0] if len(ends) == 1 else []), *values, 1)[:3]
    count = (stop - start) / step if step else math.nan
    if not 0 < count < math.inf:
        raise this.misuse("The ends must be numbers known before sampling, and span something.")
    mixes = any(isinstance(end, Input) and end.mixes_rows for end in ends)
    axis = Axis(math.ceil(count))
    axis = _counted(ends[0])[0] if len(ends) == 1 and count.is_integer() else axis
    check_size((axis,), this.span)
    return ops.constant(start + step * np.arange(axis.size), this.span, (axis,), mixes_rows=mixes)


def _identity(axis: Axis, span: Span) -> Input:
    check_size((axis, axis), span)
    return ops.constant(np.eye(axis.size), span, (axis, axis), mixes_rows=axis.kind == "rows")


def _eye(this: Call) -> Node:
    (size,) = this.numbers(1)
    whole_number(size, "The size of `eye`")
    return _identity(_counted(size)[0], this.span)


def _square(this: Call, x: Node) -> Axis:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise this.misuse(f"This needs a square matrix, not {describe(x.axes)}.")
    return join(x.axes[-2], x.axes[-1], this.span)


def _diag(this: Call) -> Node:
    (x,) = this.numbers(1)
    if x.ndim == 1:
        return ops.gufunc("*", operator.mul, [_identity(x.axes[0], this.span), x], this.span)
    axis = _square(this, x)
    index = ops.constant(np.arange(axis.size), this.span, (axis,))
    return ops.take(x, [index, index], x.ndim - 2, this.span)


def _cholesky(this: Call) -> Node:
    (x,) = this.numbers(1)
    axis = _square(this, x)
    return ops.gufunc("cholesky", cholesky, [x], this.span, [2], (axis, axis))


def _isnan(this: Call) -> Node:
    x = this.read.as_given(this.trees(1)[0])
    if not isinstance(x, Input):
        raise this.misuse("Only data has gaps.")
    gaps = np.broadcast_to(False if x.missing is None else x.missing, x.shape)
    return ops.constant(gaps, this.span, x.axes, boolean=True, columns=x.columns)


def _log_probability(this: Call) -> Node:
    from jbayes.graph.dists import read_distribution, require_cdf

    tree, value = this.trees(2)
    x = per_level(this.read.number(value), this.read.groupings)
    dist = read_distribution(this.read, tree, x.axes)
    if this.name == "logcdf":
        require_cdf(dist)
    return ops.density(
        dist, ops.repeated(x, ops.broadcast([x.axes, dist.event], this.span)), this.name
    )


_SPECIAL: dict[str, Callable[[Call], Node]] = {
    "softmax": _softmax,
    "stick_breaking": _stick_breaking,
    "diff": _diff,
    "where": lambda this: this.read.where(this.numbers(3), this.span),
    "dot": lambda this: product(this.read, *this.numbers(2), this.span),  # type: ignore[call-arg, arg-type]
    "stack": _stack,
    "concat": _concat,
    "len": _len,
    "levels": _levels,
    "arange": _arange,
    "eye": _eye,
    "diag": _diag,
    "cholesky": _cholesky,
    "center": _scaled,
    "standardize": _scaled,
    "isnan": _isnan,
    "logpdf": _log_probability,
    "logcdf": _log_probability,
}
