"""Calls of the notebook's own functions: their arguments, their failures and their axes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.data import Column
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axis
from jbayes.graph.dependence import reach_through_data
from jbayes.graph.nodes import Input, Node, Op
from jbayes.graph.rows import first_rows
from jbayes.graph.series import NoStart
from jbayes.language.function_nodes import (
    draw_by_draw,
    host_value,
    invoke,
    is_unknown,
    on_host,
    traced,
)
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.language.result_axes import Place, argument_axes, origins_of
from jbayes.language.syntax import span_of
from jbayes.library.functions import FUNCTIONS
from jbayes.library.primitives import NotebookCall

_MOST_CHARACTERS = 200
"""Of another library's message. JAX's can hold a whole array on their first line."""


def read_argument(read: Reads, item: ast.expr) -> Any:
    """An argument as a node, or as a Python value if it is a setting."""
    names, lines = read.builder.names, read.builder.definitions
    if isinstance(item, ast.Constant) and not isinstance(item.value, float):
        return item.value
    if not isinstance(item, ast.Name) or item.id in lines or item.id in names.data:
        return read(item)
    return names.function(item.id) or read(item)


def read_arguments(read: Reads, tree: ast.Call) -> tuple[list[Any], list[str]]:
    """A call's arguments, and the keywords of the last of them."""
    items = [*tree.args, *(keyword.value for keyword in tree.keywords)]
    return [read_argument(read, item) for item in items], [str(k.arg) for k in tree.keywords]


def failure(name: str, error: Exception, span: Span) -> ModelError:
    """What went wrong inside the user's function."""
    remedy = "Try it in another cell, with arguments of the same shapes."
    if type(error).__module__.startswith("jax") or "Tracer" in str(error):
        remedy = "It gets parameters, so write it with `jax.numpy`, and `jnp.where` for `if`."
        last = name.rpartition(".")[2]
        remedy = f"Write the built-in `{last}`." if last in FUNCTIONS else remedy
    first_line = str(error).partition("\n")[0][:_MOST_CHARACTERS]
    return ModelError(f"`{name}` failed with {type(error).__name__}: {first_line}", remedy, span)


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
        return argument_axes(self.args)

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
        return self.recorded()[0]

    def recorded(self) -> tuple[Node, Invocation]:
        """The result, and the same call with that as its `result`."""
        node, offered = self._on_plain_axes(), self.axes()
        origins = self._origins(node.shape)
        pairs = zip(origins, node.axes, strict=True)
        node = replace(node, axes=tuple(own if at is None else offered[at] for at, own in pairs))
        node = _with_gaps(node, self.args) if isinstance(node, Input) else node
        return node, replace(self, result=node, origins=origins)

    def _on_plain_axes(self) -> Node:
        fixed = not any(map(is_unknown, self.args))
        try:
            return self._made(on_host if fixed else traced)
        except ModelError:
            # What was data in the fit, and so could go to any Python, may be drawn in a prediction.
            if fixed or self.result is None:
                raise
            return self._made(draw_by_draw)

    def _made(self, make: Callable[..., Node]) -> Node:
        try:
            try:
                return self._described(make(self.name, self._call, self.args, self.span), False)
            except (IndexError, TypeError):
                # Codes are floats in a model, and the function may index or count with them.
                node = make(self.name, self._with_integers, self.args, self.span)
                return self._described(node, True)
        except ModelError as error:
            raise ModelError(error.cause, error.remedy, error.span or self.span) from None
        except Exception as error:
            raise failure(self.name, error, self.span) from None

    def _described(self, node: Node, integers: bool) -> Node:
        """The result, with the call as its operation's settings."""
        if not isinstance(node, Op):
            return node
        values = tuple(
            ...
            if is_unknown(arg)
            else np.int64(host_value(arg))
            if whole and integers
            else host_value(arg)
            for arg, whole in zip(self.args, self.whole, strict=True)
        )
        call = NotebookCall(self.name, self.function, values, self.keywords)
        return replace(node, primitive=replace(node.primitive, settings=call))

    def _call(self, values: Sequence[Any]) -> Any:
        return invoke(self.function, values, self.keywords)

    def _with_integers(self, values: Sequence[Any]) -> Any:
        given = zip(self.whole, values, strict=True)
        return self._call([np.int64(value) if whole else value for whole, value in given])

    def _origins(self, shape: tuple[int, ...]) -> tuple[Place | None, ...]:
        """For each axis of a result, the argument's axis that it is, if any."""
        if self.result is not None and self.result.ndim == len(shape):
            return tuple(
                self._as_fitted(at, axis.kind, size)
                for at, axis, size in zip(self.origins, self.result.axes, shape, strict=True)
            )
        return origins_of(shape, self.axes(), self._shape_if_resized)

    def _as_fitted(self, origin: Place | None, kind: str, size: int) -> Place | None:
        """The axis that a fitted one has become. Another argument's may have been as long then."""
        alike = [at for at, axis in self.axes().items() if (axis.kind, axis.size) == (kind, size)]
        return origin if origin is None or origin in alike else next(iter(alike), None)

    def _shape_if_resized(self, places: Sequence[Place], size: int) -> tuple[int, ...]:
        positions = np.minimum(np.arange(size), self.axes()[places[0]].size - 1)
        return self.at(places, positions)._on_plain_axes().shape


def call(read: Reads, name: str, function: Callable[..., Any], tree: ast.Call) -> Node:
    """The node for a call of a notebook function."""
    builder, span = read.builder, span_of(tree)
    args, keywords = read_arguments(read, tree)
    if any(map(is_unknown, args)):
        # A function that is given what varies within a level must be one that sums over rows.
        with suppress(ModelError):
            args = [per_level(a, read.groupings) if isinstance(a, Node) else a for a in args]
    whole = tuple(_is_whole(arg, builder.names.copies()) for arg in args)
    this = Invocation(name, function, tuple(args), tuple(keywords), whole, span, builder.line)
    if (fitted := builder.fitted.calls.get(span)) is not None:
        this = replace(this, result=fitted.result, origins=fitted.origins)
        if fitted.redirect is not None:
            return fitted.redirect(this)
    result, builder.learned.calls[span] = this.recorded()
    undefined = isinstance(result, Input) and np.isnan(result.value).any()
    data = (arg for arg in args if isinstance(arg, Input))
    if undefined and any(reach_through_data(arg, NoStart) is not None for arg in data):
        raise ModelError(
            f"`{name}` gets a `lag` that has no value in its first rows.",
            f"Give that `lag` an `init=`, or put it outside: `lag({name}(x))`.",
            span,
        )
    return result


def _is_whole(arg: Any, columns: Mapping[str, Column]) -> bool:
    return (
        isinstance(arg, Input)
        and (arg.levels is None or arg.levels.dtype.kind == "i")
        and all(columns[name].integer or columns[name].levels is not None for name in arg.columns)
        and bool(np.all(np.round(arg.value) == arg.value))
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
