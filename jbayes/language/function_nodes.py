"""The node for a notebook function: run on the host for data, and through JAX for parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from jbayes.data import Column, to_column
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Input, Node, Op
from jbayes.graph.ops import constant
from jbayes.language.conversions import numeric
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.xp import Array

Caller = Callable[[Sequence[Any]], Any]
"""A notebook function, which takes a list of the values of all its arguments."""


def own_settings() -> AbstractContextManager[None]:
    """JAX as jbayes needs it. A model with no notebook function is checked without importing it."""
    from jbayes.backend import threads

    return threads.own_settings()


def trace_of(function: Callable[..., Array], shapes: Iterable[tuple[int, ...]]) -> Any:
    """The function's jaxpr, for floats of these shapes."""
    import jax

    with own_settings():
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, np.float64) for s in shapes))


def for_numpy_too(function: Callable[..., Array]) -> Callable[..., Array]:
    """A JAX function, which outside a trace is compiled and gives NumPy's arrays."""
    import jax

    compiled = jax.jit(function)

    def run(*values: Array) -> Array:
        if xp.traced(*values):
            return function(*values)
        with own_settings():
            return np.asarray(compiled(*values))

    return run


def invoke(function: Callable[..., Any], values: Sequence[Any], keywords: Sequence[str]) -> Any:
    """Call with the last of the values under the keywords."""
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def is_unknown(arg: Any) -> bool:
    """Whether an argument depends on a random variable."""
    return isinstance(arg, Node) and not isinstance(arg, Input)


def host_value(arg: Any) -> Any:
    """Data as a notebook function gets it. Any other argument comes back as it is."""
    if not isinstance(arg, Input):
        return arg
    value = np.array(Column(arg.value, arg.levels).labels())
    if value.ndim:
        return value.astype(bool) if arg.boolean and arg.missing is None else value
    item = value.item()
    is_count = isinstance(item, float) and item.is_integer() and (arg.counts or arg.columns)
    return int(item) if is_count else item


def on_host(name: str, call: Caller, args: Sequence[Any], span: Span) -> Node:
    """The result of a function of data alone, computed now."""
    with own_settings(), np.errstate(all="ignore"):
        result = to_column(name, call([*map(host_value, args)]))
    if not result.values.size:
        raise ModelError(f"`{name}` returned nothing.", "Return a number or an array.")
    nodes = [arg for arg in args if isinstance(arg, Input)]
    return constant(
        result.values,
        span,
        columns=frozenset().union(*(node.columns for node in nodes)),
        mixes_rows=any(n.mixes_rows or any(a.kind == "rows" for a in n.axes) for n in nodes),
        levels=result.levels,
        ordered=result.ordered,
        boolean=result.boolean,
    )


def _filled(args: Sequence[Any], values: Iterable[Array]) -> list[Any]:
    """The arguments, with these values for the unknown ones.

    Data goes in as NumPy arrays, so the function may loop over it or index with it.
    """
    unknown = iter(values)
    return [next(unknown) if is_unknown(arg) else host_value(arg) for arg in args]


def traced(name: str, call: Caller, args: Sequence[Any], span: Span) -> Node:
    """A function of unknowns, as an operation that JAX traces."""
    import jax

    def mapped(*values: Array) -> Array:
        """It takes leading axes too."""
        if values[0].ndim == len(shapes[0]):
            return jax.numpy.asarray(call(_filled(args, values)), dtype=float)
        axes = [0 if len(value) > 1 else None for value in values]
        inner = [value if len(value) > 1 else value[0] for value in values]
        return jax.vmap(mapped, axes)(*inner) if 0 in axes else mapped(*inner)[None]

    shapes = [arg.shape for arg in args if is_unknown(arg)]
    return _op(for_numpy_too(mapped), args, trace_of(mapped, shapes).out_avals[0].shape, span)


def draw_by_draw(name: str, call: Caller, args: Sequence[Any], span: Span) -> Node:
    """A function that JAX cannot trace, called on the host for each draw."""

    def single(values: Iterable[np.ndarray]) -> np.ndarray:
        with own_settings(), np.errstate(all="ignore"):
            return np.asarray(call(_filled(args, values)), dtype=float)

    nodes = list(filter(is_unknown, args))
    shape = single(np.ones(node.shape) for node in nodes).shape

    def run(*values: np.ndarray) -> np.ndarray:
        if xp.traced(*values):
            cause = f"`{name}` gets values that are unknown here, and JAX cannot trace it."
            raise ModelError(cause, "Write it with `jax.numpy`, and `jnp.where` for `if`.", span)
        pairs = list(zip(values, nodes, strict=True))
        lead = np.broadcast_shapes(*(value.shape[: value.ndim - n.ndim] for value, n in pairs))
        whole = [np.broadcast_to(value, lead + node.shape) for value, node in pairs]
        found = [single(np.array(value[at]) for value in whole) for at in np.ndindex(lead)]
        return np.reshape(found, lead + shape)

    return _op(run, args, shape, span)


def _op(run: Callable[..., Array], args: Sequence[Any], shape: tuple[int, ...], span: Span) -> Op:
    nodes = [numeric(arg) for arg in args if is_unknown(arg)]
    # The data is among the arguments too, so that its gaps are noticed.
    data = [arg for arg in args if isinstance(arg, Input)]
    return Op(
        primitive=prim.NOTEBOOK.bound(lambda *values: run(*values[: len(nodes)])),
        args=(*nodes, *data),
        cores=tuple(node.ndim for node in (*nodes, *data)),
        core=len(shape),
        axes=tuple(map(Axis, shape)),
        span=span,
    )
