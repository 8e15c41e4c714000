"""Calls of the notebook's own functions: on the host for data, through JAX for parameters."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.data import Column, to_column
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.grouping import per_level
from jbayes.graph.labels import numeric
from jbayes.graph.nodes import Input, Node, Op
from jbayes.graph.ops import constant
from jbayes.library import xp
from jbayes.library.functions import FUNCTIONS
from jbayes.library.xp import Array
from jbayes.syntax import span_of

if TYPE_CHECKING:
    from jbayes.graph.reader import Reader


def read_arguments(read: Reader, tree: ast.Call) -> tuple[list[Any], list[str]]:
    """The arguments as nodes, or as Python values where they are settings, and the keywords."""

    def one(item: ast.expr) -> Any:
        if isinstance(item, ast.Constant) and not isinstance(item.value, float):
            return item.value
        function = isinstance(item, ast.Name) and read.builder.function_named(item.id)
        return function or read(item)

    items = [*tree.args, *(keyword.value for keyword in tree.keywords)]
    return [one(item) for item in items], [str(keyword.arg) for keyword in tree.keywords]


def invoke(function: Callable[..., Any], values: Sequence[Any], keywords: Sequence[str]) -> Any:
    """Call with the last of the values under the keywords."""
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def failure(name: str, error: Exception, span: Span) -> ModelError:
    """What went wrong inside the user's function."""
    remedy = "Try it in another cell, with arguments of the same shapes."
    if type(error).__module__.startswith("jax") or "Tracer" in str(error):
        remedy = "It gets parameters, so write it with `jax.numpy`, and `jnp.where` for `if`."
        last = name.rpartition(".")[2]
        remedy = f"Write the built-in `{last}`." if last in FUNCTIONS else remedy
    first_line = str(error).partition("\n")[0][:200]
    return ModelError(f"`{name}` failed with {type(error).__name__}: {first_line}", remedy, span)


def call(read: Reader, name: str, function: Callable[..., Any], tree: ast.Call) -> Node:
    """The node for a call of a notebook function."""
    args, keywords = read_arguments(read, tree)
    fixed = all(isinstance(arg, Input) or not isinstance(arg, Node) for arg in args)
    make = _on_host if fixed else _traced
    if not fixed:
        # A function that is given what varies within a level must be one that sums over rows.
        with suppress(ModelError):
            args = [per_level(a, read.groupings) if isinstance(a, Node) else a for a in args]
    try:
        try:
            return make(name, function, args, keywords, span_of(tree))
        except (IndexError, TypeError):
            # Codes are floats in a model, and the function may index or count with them.
            function = _with_integers(read, function, args, keywords)
            return make(name, function, args, keywords, span_of(tree))
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, error.span or span_of(tree)) from None
    except Exception as error:
        raise failure(name, error, span_of(tree)) from None


def _with_integers(
    read: Reader, function: Callable[..., Any], args: list[Any], keywords: list[str]
) -> Callable[..., Any]:
    """The function, given integers for the whole numbers that were made from integers alone."""
    copies = read.builder.names.copies()
    whole = [
        isinstance(arg, Input)
        and (arg.levels is None or arg.levels.dtype.kind == "i")
        and all(copies[name].integer or copies[name].levels is not None for name in arg.columns)
        and bool(np.all(np.round(arg.value) == arg.value))
        for arg in args
    ]

    def converting(*values: Any, **named: Any) -> Any:
        given = zip(whole, (*values, *named.values()), strict=True)
        return invoke(function, [np.int64(v) if to else v for to, v in given], keywords)

    return converting


def _host_value(arg: Any) -> Any:
    if not isinstance(arg, Input):
        return arg
    value = np.array(Column(arg.value, arg.levels).labels())
    if value.ndim:
        return value.astype(bool) if arg.boolean and arg.missing is None else value
    item = value.item()
    return (
        int(item)
        if isinstance(item, float) and item.is_integer() and (arg.counts or arg.columns)
        else item
    )


def axes_like(shape: Sequence[int], nodes: Sequence[Node]) -> Axes:
    """Axes for a result of which only the shape is known: its arguments', where lengths match."""
    offered = [axis for node in nodes for axis in node.axes if axis.kind != "positions"]
    matching = [[axis for axis in offered if axis.size == size] for size in shape]
    return tuple(
        found[0] if len({(axis.kind, axis.name) for axis in found}) == 1 else Axis(size)
        for size, found in zip(shape, matching, strict=True)
    )


def _on_host(name: str, function: Any, args: list[Any], keywords: list[str], span: Span) -> Node:
    jax = sys.modules.get("jax")
    with jax.enable_x64() if jax else nullcontext(), np.errstate(all="ignore"):
        result = to_column(name, invoke(function, [*map(_host_value, args)], keywords))
    nodes = [arg for arg in args if isinstance(arg, Input)]
    gaps = np.zeros(result.values.shape, bool)
    for node in nodes:
        if node.missing is not None:
            by_row = node.ndim and gaps.ndim and len(gaps) == node.shape[0]
            rows = node.missing.reshape(len(gaps), -1).any(axis=1) if by_row else True
            gaps[rows] = True
    if not gaps.size:
        raise ModelError(f"`{name}` returned nothing.", "Return a number or an array.")
    return constant(
        np.where(gaps, np.nan, result.values),
        span,
        axes_like(gaps.shape, nodes),
        missing=gaps if gaps.any() else None,
        columns=frozenset().union(*(node.columns for node in nodes)),
        mixes_rows=any(axis.kind == "rows" for node in nodes for axis in node.axes),
        levels=result.levels,
        ordered=result.ordered,
        boolean=result.boolean,
    )


def over_leading_axes(single: Callable[..., Array], ranks: Sequence[int]) -> Callable[..., Array]:
    """A JAX function of arrays of these ranks, made to take leading axes, and NumPy's arrays."""
    import jax

    def mapped(*values: Array) -> Array:
        if values[0].ndim == ranks[0]:
            return single(*values)
        axes = [0 if len(value) > 1 else None for value in values]
        inner = [value if len(value) > 1 else value[0] for value in values]
        return jax.vmap(mapped, axes)(*inner) if 0 in axes else mapped(*inner)[None]

    compiled = jax.jit(mapped)

    def run(*values: Array) -> Array:
        if xp.traced(*values):
            return mapped(*values)
        with jax.enable_x64():
            return np.asarray(compiled(*values))

    return run


def _traced(name: str, function: Any, args: list[Any], keywords: list[str], span: Span) -> Node:
    import jax
    import jax.numpy as jnp

    nodes = [numeric(arg) for arg in args if isinstance(arg, Node) and not isinstance(arg, Input)]
    given = [arg for arg in args if isinstance(arg, Node)]

    def single(*values: Array) -> Array:
        # Data goes in as NumPy arrays, so the function may loop over it or index with it.
        unknown = iter(values)
        filled = [
            next(unknown) if isinstance(a, Node) and not isinstance(a, Input) else _host_value(a)
            for a in args
        ]
        return jnp.asarray(invoke(function, filled, keywords), dtype=float)

    with jax.enable_x64():
        shapes = [jax.ShapeDtypeStruct(node.shape, np.float64) for node in nodes]
        shape = jax.eval_shape(single, *shapes).shape
    run = over_leading_axes(single, [node.ndim for node in nodes])
    # The data is among the arguments too, so that its gaps are noticed.
    data = [node for node in given if isinstance(node, Input)]
    return Op(
        name=f"notebook {name}",
        run=functools.partial(_first_arguments, run, len(nodes)),
        args=(*nodes, *data),
        cores=tuple(node.ndim for node in (*nodes, *data)),
        core=len(shape),
        axes=axes_like(shape, given),
        span=span,
    )


def _first_arguments(run: Callable[..., Array], count: int, *values: Array) -> Array:
    return run(*values[:count])
