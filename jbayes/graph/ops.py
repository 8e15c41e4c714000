"""Making nodes. Whatever depends on data alone is computed at once, gaps and all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph.axes import UNIT, Axes, Axis, broadcast, join
from jbayes.graph.dependence import propagate
from jbayes.graph.evaluate import compute
from jbayes.graph.nodes import Dist, Input, Node, Op, Scoring, Take, head, is_op, mixes_rows
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.primitives import Primitive
from jbayes.library.xp import Array


def constant(value: Any, span: Span, axes: Axes | None = None, **traits: Any) -> Input:
    """An array as a node, by default on plain positions."""
    array = np.asarray(value, dtype=float)
    axes = tuple(map(Axis, array.shape)) if axes is None else axes
    return Input(value=array, axes=axes, span=span, **traits)


def label_traits(node: Node) -> dict[str, Any]:
    """What a node's values stand for, to pass on to a node that only moves them."""
    return {"levels": node.levels, "ordered": node.ordered, "boolean": node.boolean}


def folded(node: Node) -> Node:
    """The node, or its value if all its parents are data."""
    parents = [parent for parent in node.parents if isinstance(parent, Input)]
    if len(parents) < len(node.parents):
        return node
    with np.errstate(all="ignore"):
        value = np.asarray(compute(node, [parent.value for parent in parents]), dtype=float)
    # A comparison would otherwise turn a NaN into an innocent 0.
    nans = [np.isnan(parent.value) for parent in parents]
    spoiled = propagate(node, [mask if mask.any() else None for mask in nans])
    value = value if spoiled is None else np.where(spoiled, np.nan, value)
    columns = frozenset().union(*(parent.columns for parent in parents))
    mixes = any(map(mixes_rows, (node, *parents)))
    return Input(
        value=np.broadcast_to(value, node.shape),
        missing=propagate(node, [parent.missing for parent in parents]),
        columns=columns,
        recipe=node if columns or mixes else None,
        mixes_rows=mixes,
        axes=node.axes,
        span=node.span,
        **label_traits(node),
    )


def axes_to_match(node: Node) -> Axes:
    """A node's axes, marked `uniform` if it is one number repeated: `Dirichlet([1, 1, 1])`."""
    if isinstance(node, Input) and node.ndim == 1 and node.axes[0].kind == "positions":
        return (replace(node.axes[0], uniform=bool(np.all(node.value == node.value[0]))),)
    return node.axes


def gufunc(
    primitive: Primitive,
    args: Sequence[Node],
    span: Span,
    cores: Sequence[int] | None = None,
    out: Axes = (),
    **traits: Any,
) -> Node:
    """The primitive over the arguments' last `cores` axes, which it replaces with `out`."""
    cores = tuple(cores or [0] * len(args))
    loops = broadcast(
        [head(axes_to_match(a), core) for a, core in zip(args, cores, strict=True)], span
    )
    loops = tuple(replace(axis, uniform=False) if axis.uniform else axis for axis in loops)
    op = Op(
        primitive=primitive,
        args=tuple(args),
        cores=cores,
        core=len(out),
        axes=loops + out,
        span=span,
        **traits,
    )
    return folded(op)


def take(source: Node, indices: Sequence[Node], first: int, span: Span) -> Node:
    """The source at checked positions along its axes from `first` on."""
    picked = broadcast([index.axes for index in indices], span)
    axes = source.axes[:first] + picked + source.axes[first + len(indices) :]
    traits = label_traits(source)
    return folded(
        Take(source=source, indices=tuple(indices), first=first, axes=axes, span=span, **traits)
    )


def rearranged(primitive: Primitive, x: Node, core: int, out: Axes) -> Node:
    """A node whose last `core` axes are rearranged into `out`."""
    return gufunc(primitive, [x], x.span, [core], out, **label_traits(x))


def permuted(x: Node, order: Sequence[int]) -> Node:
    """`numpy.transpose`. Leading axes that stay in place remain loop axes."""
    kept = next((i for i, axis in enumerate(order) if i != axis), x.ndim)
    if kept == x.ndim:
        return x
    if x.ndim == 2 and is_op(x, prim.TRANSPOSE):
        return x.args[0]
    origins, places = [axis - x.ndim for axis in order[kept:]], list(range(kept - x.ndim, 0))
    out = tuple(x.axes[axis] for axis in origins)
    return rearranged(
        prim.TRANSPOSE.bound(lambda v: xp.moveaxis(v, origins, places), origins), x, len(out), out
    )


def moved(x: Node, origin: int, place: int) -> Node:
    """`numpy.moveaxis`."""
    order = list(range(x.ndim))
    order.insert(place % x.ndim, order.pop(origin))
    return permuted(x, order)


def expanded(x: Node, place: int) -> Node:
    """The node with a new axis of length 1 at `place`."""
    core = x.ndim - place
    out = (UNIT, *x.axes[place:])
    return rearranged(prim.EXPAND.bound(lambda v: xp.expand_dims(v, -core - 1)), x, core, out)


def repeated(x: Node, axes: Axes) -> Node:
    """The node on these axes, to which its own broadcast."""
    if x.axes == axes:
        return x
    traits = label_traits(x)
    op = Op(primitive=prim.REPEAT, args=(x,), cores=(0,), axes=axes, span=x.span, **traits)
    return folded(op)


def chosen(mask: np.ndarray, yes: Node, no: Node) -> Node:
    """`where(mask, yes, no)`, for two nodes that have the same axes and labels."""
    args = [constant(mask, no.span, no.axes), yes, no]
    return gufunc(prim.WHERE, args, no.span, **label_traits(no))


def combined(primitive: prim.Primitive, items: Iterable[Node], span: Span) -> Node:
    """The sum or the product of one node or more, from left to right."""
    return functools.reduce(lambda a, b: gufunc(primitive, [a, b], span), items)


def stacked(items: Sequence[Node], span: Span) -> Node:
    """The items along a new last axis."""
    return gufunc(prim.STACK, items, span, out=(Axis(len(items), listed=True),))


def concatenated(items: Sequence[Node], span: Span) -> Node:
    """The items end to end along their last axes. A single number counts as one entry."""
    items = [item if item.ndim else expanded(item, 0) for item in items]
    out = (Axis(sum(item.shape[-1] for item in items)),)
    return gufunc(prim.CONCAT, items, span, [1] * len(items), out)


def matmul(a: Node, b: Node, span: Span) -> Node:
    """`a @ b`."""
    if not (a.ndim and b.ndim):
        raise ModelError("`@` needs vectors or matrices.", "Multiply a number with `*`.", span)
    if b.ndim > 1:
        b = moved(b, -2, -1)
        if a.ndim > 1:
            a, b = expanded(a, a.ndim - 1), b if b.ndim == 2 else expanded(b, b.ndim - 2)
    if a.shape[-1] != b.shape[-1]:
        cause = f"`@` cannot multiply along an axis of {a.axes[-1]} and one of {b.axes[-1]}."
        raise ModelError(cause, "Give one coefficient for each column.", span)
    join(axes_to_match(a)[-1], axes_to_match(b)[-1], span)
    return gufunc(prim.DOT, [a, b], span, [1, 1])


def density(
    dist: Dist,
    x: Node,
    method: str = "logpdf",
    known: Node | None = None,
    make: Callable[..., Op] = Scoring,
) -> Node:
    """One of the distribution's methods at each event of `x`, given which entries are `known`."""
    events = [x] if known is None else [x, known]
    rank = len(dist.event)
    leaves = dist.leaves()

    def run(*values: Array) -> Array:
        masks = [value != 0 for value in values[1 : len(events)]]
        return getattr(dist.instance(values[len(events) :]), method)(values[0], *masks)

    loops = broadcast([head(x.axes, rank), dist.axes], dist.span)
    if dist.opaque:
        events = [repeated(event, loops + dist.event) for event in events]
        rank += len(loops)
    primitive = prim.FOREIGN_DENSITY if dist.opaque else prim.DENSITY
    make = functools.partial(make, written=dist) if method == "logpdf" else Op
    op = make(
        primitive=replace(primitive.bound(run, (dist, method)), masks=len(list(dist.parts())) > 1),
        args=(*events, *(leaf for leaf, _ in leaves)),
        cores=(*[rank] * len(events), *(core for _, core in leaves)),
        core=len(loops) if dist.opaque else 0,
        axes=loops,
        span=dist.span,
    )
    return folded(op)
