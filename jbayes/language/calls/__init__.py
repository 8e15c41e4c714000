"""Calls of built-in functions."""

from __future__ import annotations

import ast
from collections.abc import Callable

import numpy as np

from jbayes.data.hints import as_date_part
from jbayes.errors import ModelError, did_you_mean
from jbayes.graph import ops
from jbayes.graph.nodes import Input, Node
from jbayes.language import user_functions
from jbayes.language.calls import arrays, groups, markov, ode, probabilities, reductions
from jbayes.language.calls.call import Call
from jbayes.language.calls.lag import lag
from jbayes.language.entrywise import entrywise_call
from jbayes.language.protocols import Reads
from jbayes.language.shorthands import SHORTHANDS
from jbayes.language.syntax import dotted, span_of, text_of
from jbayes.language.templates import Computed
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS

_ELSEWHERE = {
    "sigmoid": "invlogit", "expit": "invlogit", "logistic": "invlogit", "inv_logit": "invlogit",
    "ilogit": "invlogit", "plogis": "invlogit", "Phi": "invprobit", "pnorm": "invprobit",
    "sd": "std", "scale": "standardize", "length": "len", "range": "arange", "ifelse": "where",
    "maximum": "max", "minimum": "min", "ln": "log", "pow": "x ** y", "c": "[a, b]",
    "variance": "var", "inv_cloglog": "invcloglog", "ave": "mean(x, by=g)",
}  # fmt: skip
_UNPARSED = {"lag": lag, **markov.CALLS}
"""The calls that match their arguments themselves."""


def read_call(read: Reads, tree: ast.Call) -> Node:
    """A call of a built-in or of a notebook function."""
    if isinstance(tree, Computed):
        return tree.compute(read)
    name, span = dotted(tree.func) or text_of(tree.func), span_of(tree)
    if name in _UNPARSED:
        return _UNPARSED[name](read, tree)
    if name not in FUNCTIONS or (FUNCTIONS[name].yields and read.builder.names.function(name)):
        return _not_built_in(read, name, tree)
    function = FUNCTIONS[name]
    this = Call(read, name, tree.args, {str(k.arg): k.value for k in tree.keywords}, span)
    if unknown := [keyword for keyword in this.keywords if keyword not in function.keywords]:
        raise this.misuse(f"`{name}` has no argument `{unknown[0]}=`.")
    if function.kind == "special":
        return _SPECIAL[name](this)
    assert function.primitive is not None
    if name in ("min", "max") and len(tree.args) == 2 and this.axis is None:
        return read.each(prim.MINIMUM if name == "min" else prim.MAXIMUM, this.numbers(2), span)
    if function.kind == "reduce":
        grouped = "by" in this.keywords
        return groups.by_group(this) if grouped else reductions.reduce(this, function.primitive)
    if function.kind == "along":
        return reductions.cumulative(this, function.primitive)
    return read.each(function.primitive, this.numbers(function.call.count(",") + 1), span)


def _not_built_in(read: Reads, name: str, tree: ast.Call) -> Node:
    span = span_of(tree.func)
    if name in DISTRIBUTIONS or name in SHORTHANDS:
        remedy = f"Give it a line of its own, `x ~ {name}(...)`, and use `x` here."
        raise ModelError(f"`{name}` is a distribution, not a value.", remedy, span)
    function = read.builder.names.function(name)
    if function is not None:
        step = read.builder.definitions.takes_lag(tree) and entrywise_call(read, function, tree)
        return step or user_functions.call(read, name, function, tree)
    last = name.rpartition(".")[2]
    own = "Define it in another cell, or import it there from `jax.numpy` or `jax.scipy.special`."
    remedy = f"{did_you_mean(last, FUNCTIONS)} {own}".strip()
    if name in read.builder.definitions:
        remedy = f"A product needs its sign, `{name} * (...)`, and an index is `{name}[...]`."
    elif last in FUNCTIONS or last in _ELSEWHERE:
        remedy = f"Write `{_ELSEWHERE.get(last, last)}`."
    elif len(tree.args) == 1 and isinstance(column := tree.args[0], ast.Name):
        remedy = as_date_part(column.id, last) or remedy
    raise ModelError(f"`{name}` is not a function.", remedy, span)


def _dot(this: Call) -> Node:
    a, b = this.numbers(2)
    return ops.matmul(a, b, this.span)


def _isnan(this: Call) -> Node:
    x = this.read.as_given(this.trees(1)[0])
    if not isinstance(x, Input):
        raise this.misuse("Only data has gaps.")
    gaps = np.broadcast_to(False if x.missing is None else x.missing, x.shape)
    return ops.constant(gaps, this.span, x.axes, boolean=True, columns=x.columns)


_SPECIAL: dict[str, Callable[[Call], Node]] = {
    "softmax": reductions.softmax,
    "stick_breaking": reductions.stick_breaking,
    "diff": reductions.diff,
    "quantile": reductions.quantiles,
    "where": lambda this: this.read.where(this.numbers(3), this.span),
    "dot": _dot,
    "stack": arrays.stack,
    "concat": arrays.concat,
    "len": arrays.length,
    "levels": arrays.levels,
    "arange": arrays.arange,
    "eye": arrays.eye,
    "diag": arrays.diag,
    "cholesky": arrays.factor,
    "center": reductions.scaled,
    "standardize": reductions.scaled,
    "isnan": _isnan,
    "ode": ode.solution,
    "logpdf": probabilities.log_probability,
    "logcdf": probabilities.log_probability,
}
