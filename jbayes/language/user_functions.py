"""Calls of the notebook's own functions: on the host for data, through JAX for parameters."""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.data import Column, to_column
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.nodes import Input, Node, Op
from jbayes.graph.ops import constant
from jbayes.graph.rows import first_rows
from jbayes.language.conversions import numeric
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.language.syntax import span_of
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.functions import FUNCTIONS
from jbayes.library.xp import Array


def read_arguments(read: Reads, tree: ast.Call) -> tuple[list[Any], list[str]]:
    """The arguments as nodes, or as Python values where they are settings, and the keywords."""
    names, lines = read.builder.names, read.builder.definitions

    def one(item: ast.expr) -> Any:
        if isinstance(item, ast.Constant) and not isinstance(item.value, float):
            return item.value
        if not isinstance(item, ast.Name) or item.id in lines or item.id in names.data:
            return read(item)
        return names.function(item.id) or read(item)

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


Place = tuple[int, int]
"""The position of an argument, and of one of its axes."""


@dataclass(frozen=True, eq=False)
class Invocation:
    """A notebook function with its arguments, which can be called again on others."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: tuple[str, ...]
    whole: tuple[bool, ...]
    """Which arguments are whole numbers that were made from integers alone."""
    span: Span
    line: str
    """The name of the line that it is in, or "" in a later expression."""
    result: Node | None = None
    """Its node in the fit. A call on other arguments takes its axes from the same places."""
    origins: tuple[Place | None, ...] = ()
    """For each axis of `result`, the argument's axis that it is."""
    redirect: Callable[[Invocation], Node] | None = None
    """What a graph for new data does in place of calling the function."""

    def axes(self) -> dict[Place, Axis]:
        """Every axis of the arguments."""
        nodes = ((i, arg) for i, arg in enumerate(self.args) if isinstance(arg, Node))
        return {(i, j): axis for i, node in nodes for j, axis in enumerate(node.axes)}

    def at(self, places: Iterable[Place], positions: np.ndarray) -> Invocation:
        """The call on the entries at these positions along some axes of its arguments."""
        args, axes = list(self.args), self.axes()
        rows = Axis(len(positions), "rows")
        for i, j in places:
            axis = rows if axes[i, j].kind == "rows" else Axis(len(positions))
            args[i] = first_rows(args[i], positions, axis, j)
        return replace(self, args=tuple(args))

    def node(self) -> Node:
        """The result. Whatever the function raises becomes a `ModelError`."""
        node = self._on_plain_axes()
        return self._labelled(node, self._origins(node.shape))

    def recorded(self) -> Invocation:
        """The same call with its `result`."""
        node = self._on_plain_axes()
        origins = self._origins(node.shape)
        return replace(self, result=self._labelled(node, origins), origins=origins)

    def _on_plain_axes(self) -> Node:
        fixed = not any(map(_is_unknown, self.args))
        try:
            return self._made(_on_host if fixed else _traced)
        except ModelError:
            # What was data in the fit, and so could go to any Python, may be drawn in a prediction.
            if fixed or self.result is None:
                raise
            return self._made(_draw_by_draw)

    def _made(self, make: Callable[..., Node]) -> Node:
        try:
            try:
                return make(self.name, self.function, self.args, self.keywords, self.span)
            except (IndexError, TypeError):
                # Codes are floats in a model, and the function may index or count with them.
                return make(self.name, self._with_integers, self.args, self.keywords, self.span)
        except ModelError as error:
            raise ModelError(error.cause, error.remedy, error.span or self.span) from None
        except Exception as error:
            raise failure(self.name, error, self.span) from None

    def _with_integers(self, *values: Any, **named: Any) -> Any:
        given = zip(self.whole, (*values, *named.values()), strict=True)
        return invoke(self.function, [np.int64(v) if to else v for to, v in given], self.keywords)

    def _labelled(self, node: Node, origins: Sequence[Place | None]) -> Node:
        offered = self.axes()
        pairs = zip(origins, node.axes, strict=True)
        node = replace(node, axes=tuple(own if at is None else offered[at] for at, own in pairs))
        return _with_gaps(node, self.args) if isinstance(node, Input) else node

    def _origins(self, shape: tuple[int, ...]) -> tuple[Place | None, ...]:
        """For each axis of a result, the argument's axis that it is, if any."""
        offered = {at: axis for at, axis in self.axes().items() if axis.kind != "positions"}
        if self.result is not None and self.result.ndim == len(shape):
            return tuple(
                self._as_fitted(at, axis.kind, size)
                for at, axis, size in zip(self.origins, self.result.axes, shape, strict=True)
            )
        alike: dict[tuple[int, str, str | None], list[Place]] = defaultdict(list)
        for at, axis in offered.items():
            alike[axis.size, axis.kind, axis.name].append(at)
        has_rows = any(size in shape and kind == "rows" for size, kind, _ in alike)
        resized = functools.cache(lambda key: self._shape_if_resized(alike[key], len(shape)))
        origins: list[Place | None] = []
        for place, size in enumerate(shape):
            keys = [key for key in alike if key[0] == size]
            beside_rows = has_rows and any(kind == "levels" for _, kind, _ in keys)
            if len(keys) > 1 or (keys and (shape.count(size) > 1 or beside_rows)):
                # Lengths may be equal by chance. An axis is an argument's if it changes with it.
                known = [key for key in keys if resized(key) is not None]
                follows = [key for key in known if resized(key)[place] != size]
                keys = follows or [key for key in keys if key not in known]
                keys = [key for key in keys if key[1] == "rows"][:1] or keys
            origins.append(alike[keys[0]][0] if len(keys) == 1 else None)
        return tuple(origins)

    def _as_fitted(self, origin: Place | None, kind: str, size: int) -> Place | None:
        """The axis that a fitted one has become. Another argument's may have been as long then."""
        alike = [at for at, axis in self.axes().items() if (axis.kind, axis.size) == (kind, size)]
        return origin if origin is None or origin in alike else next(iter(alike), None)

    def _shape_if_resized(self, places: Sequence[Place], rank: int) -> Any:
        """The result's shape with these axes one entry longer or shorter; None if both fail."""
        size = self.axes()[places[0]].size
        for positions in (np.r_[:size, size - 1], np.arange(size - 1)):
            with suppress(ModelError):
                shape = self.at(places, positions)._on_plain_axes().shape if positions.size else ()
                if len(shape) == rank:
                    return shape
        return None


def call(read: Reads, name: str, function: Callable[..., Any], tree: ast.Call) -> Node:
    """The node for a call of a notebook function."""
    builder, span = read.builder, span_of(tree)
    args, keywords = read_arguments(read, tree)
    if any(map(_is_unknown, args)):
        # A function that is given what varies within a level must be one that sums over rows.
        with suppress(ModelError):
            args = [per_level(a, read.groupings) if isinstance(a, Node) else a for a in args]
    whole = tuple(_is_whole(arg, builder.names.copies()) for arg in args)
    this = Invocation(name, function, tuple(args), tuple(keywords), whole, span, builder.line)
    if (fitted := builder.fitted.calls.get(span)) is not None:
        this = replace(this, result=fitted.result, origins=fitted.origins)
        if fitted.redirect is not None:
            return fitted.redirect(this)
    this = builder.learned.calls[span] = this.recorded()
    assert this.result is not None
    return this.result


def _is_whole(arg: Any, columns: Mapping[str, Column]) -> bool:
    return (
        isinstance(arg, Input)
        and (arg.levels is None or arg.levels.dtype.kind == "i")
        and all(columns[name].integer or columns[name].levels is not None for name in arg.columns)
        and bool(np.all(np.round(arg.value) == arg.value))
    )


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


def _on_host(
    name: str, function: Any, args: Sequence[Any], keywords: Sequence[str], span: Span
) -> Node:
    from jbayes.backend.threads import own_settings

    with own_settings(), np.errstate(all="ignore"):
        result = to_column(name, invoke(function, [*map(_host_value, args)], keywords))
    if not result.values.size:
        raise ModelError(f"`{name}` returned nothing.", "Return a number or an array.")
    nodes = [arg for arg in args if isinstance(arg, Input)]
    return constant(
        result.values,
        span,
        columns=frozenset().union(*(node.columns for node in nodes)),
        mixes_rows=any(
            node.mixes_rows or any(axis.kind == "rows" for axis in node.axes) for node in nodes
        ),
        levels=result.levels,
        ordered=result.ordered,
        boolean=result.boolean,
    )


def _with_gaps(result: Input, args: Sequence[Any]) -> Input:
    """The result with a gap in each row in which an argument has one, or else everywhere."""
    gaps = np.zeros(result.shape, bool)
    for node in args:
        if isinstance(node, Input) and node.missing is not None:
            by_row = node.ndim and gaps.ndim and len(gaps) == node.shape[0]
            gaps[node.missing.reshape(len(gaps), -1).any(axis=1) if by_row else True] = True
    if not gaps.any():
        return result
    return replace(result, value=np.where(gaps, np.nan, result.value), missing=gaps)


def over_leading_axes(single: Callable[..., Array], ranks: Sequence[int]) -> Callable[..., Array]:
    """A JAX function of arrays of these ranks, made to take leading axes, and NumPy's arrays."""
    import jax

    from jbayes.backend.threads import own_settings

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
        with own_settings():
            return np.asarray(compiled(*values))

    return run


def _filled(args: Sequence[Any], values: Iterable[Array]) -> list[Any]:
    """The arguments, with these values for the unknown ones.

    Data goes in as NumPy arrays, so the function may loop over it or index with it.
    """
    unknown = iter(values)
    return [next(unknown) if _is_unknown(arg) else _host_value(arg) for arg in args]


def _is_unknown(arg: Any) -> bool:
    return isinstance(arg, Node) and not isinstance(arg, Input)


def _traced(
    name: str, function: Any, args: Sequence[Any], keywords: Sequence[str], span: Span
) -> Node:
    import jax
    import jax.numpy as jnp

    from jbayes.backend.threads import own_settings

    def single(*values: Array) -> Array:
        return jnp.asarray(invoke(function, _filled(args, values), keywords), dtype=float)

    nodes = list(filter(_is_unknown, args))
    with own_settings():
        shapes = [jax.ShapeDtypeStruct(node.shape, np.float64) for node in nodes]
        shape = jax.eval_shape(single, *shapes).shape
    return _op(over_leading_axes(single, [node.ndim for node in nodes]), args, shape, span)


def _draw_by_draw(
    name: str, function: Any, args: Sequence[Any], keywords: Sequence[str], span: Span
) -> Node:
    """A function that JAX cannot trace, called on the host for each draw."""
    from jbayes.backend.threads import own_settings

    def single(values: Iterable[np.ndarray]) -> np.ndarray:
        with own_settings(), np.errstate(all="ignore"):
            return np.asarray(invoke(function, _filled(args, values), keywords), dtype=float)

    nodes = list(filter(_is_unknown, args))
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
    nodes = [numeric(arg) for arg in args if _is_unknown(arg)]
    # The data is among the arguments too, so that its gaps are noticed.
    data = [arg for arg in args if isinstance(arg, Input)]
    return Op(
        primitive=prim.NOTEBOOK.bound(functools.partial(_first_arguments, run, len(nodes))),
        args=(*nodes, *data),
        cores=tuple(node.ndim for node in (*nodes, *data)),
        core=len(shape),
        axes=tuple(map(Axis, shape)),
        span=span,
    )


def _first_arguments(run: Callable[..., Array], count: int, *values: Array) -> Array:
    return run(*values[:count])
