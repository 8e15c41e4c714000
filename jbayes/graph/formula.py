"""Chosen entries of some nodes, as a formula that can be computed a few entries at a time.

A series is computed step by step, and a step must not cost a pass over the whole series. So the
choice of entries is pushed up through the operations, as far as the *states*, which are being
filled in, and the nodes that do not depend on those. Every gather on the way is done once, here.

An `Index` has an array of positions for each axis of a node. The arrays broadcast, and their first
axis runs over the *events*, among which a step chooses. Any further axes are those of one event.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph.axes import UNIT
from jbayes.graph.evaluate import stretched
from jbayes.graph.nodes import Input, Node, Op, Take, ancestors, is_op
from jbayes.graph.ops import constant, gufunc, repeated, take
from jbayes.graph.provenance import origins
from jbayes.graph.rows import picked
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.xp import Array

Index = tuple[np.ndarray, ...]

_MOST_READS = 20_000_000
"""Entries of states that one operation may read. Only one that reads a whole series needs more."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """Values that depend on no state. The node's first axis is the events', or has length 1."""

    node: Node


@dataclass(frozen=True, eq=False)
class Read:
    """The entries of a state at `flat` positions. Those that are not `used` have no effect."""

    state: Node
    flat: np.ndarray
    used: np.ndarray


@dataclass(frozen=True, eq=False)
class Apply:
    """A function of other parts."""

    run: Callable[..., Array]
    args: tuple[Part, ...]


Part = Fixed | Read | Apply


def whole_series(node: Node) -> ModelError:
    """The error for an operation through which an entry may read itself."""
    return ModelError(
        "A line reads its own past through this, which takes the series as a whole, so it is not"
        " known that each entry depends on earlier ones alone.",
        "Write it with operators and functions that work entry by entry; a notebook function must"
        " use `jax.numpy`. A running sum is `total = x + lag(total, init=0)`.",
        node.span,
    )


class Formula:
    """The parts from which entries of the `roots` are computed, each after its arguments."""

    def __init__(self, states: Collection[Node], roots: Iterable[Node]) -> None:
        self.states, self.moving = states, set[Node]()
        for node in ancestors(roots):
            if node in states or not self.moving.isdisjoint(node.parents):
                self.moving.add(node)
        self.parts: list[Part] = []
        self._made: dict[Any, Part] = {}

    def of_kind(self, kind: type) -> list[Any]:
        return [part for part in self.parts if isinstance(part, kind)]

    def values(self, leaf: Callable[[Any], Array]) -> dict[Part, Array]:
        """Every part's value, from those that `leaf` gives for the `Fixed` and the `Read` ones."""
        found: dict[Part, Array] = {}
        for part in self.parts:
            if isinstance(part, Apply):
                found[part] = part.run(*[found[arg] for arg in part.args])
            else:
                found[part] = leaf(part)
        return found

    def argument(self, node: Node, loops: Index, core: int, used: np.ndarray) -> Part:
        """A gufunc's argument at some positions of its loop, with its last `core` axes whole."""
        own = min(core, node.ndim)
        shape, rank = node.shape[node.ndim - own :], used.ndim + core
        if node in self.moving and used.size * math.prod(shape) > _MOST_READS:
            raise whole_series(node)
        outer = [_padded(each, rank) for each in _broadcast_from(loops, node.shape[: -own or None])]
        inner = [np.arange(n).reshape(n, *[1] * (own - 1 - i)) for i, n in enumerate(shape)]
        index = (*outer, *(each[(None,) * (rank - each.ndim)] for each in inner))
        part = self.at(node, index, _padded(used, rank))
        return self.apply(partial(stretched, shape=shape), [part]) if own else part

    def at(self, node: Node, index: Index, used: np.ndarray) -> Part:
        """The node's entries. `used` has an entry for each event at least."""
        key = (node, *((each.shape, each.tobytes()) for each in (*index, used)))
        if key not in self._made:
            self._made[key] = self._at(node, index, used)
        return self._made[key]

    def apply(self, run: Callable[..., Array], args: Iterable[Part]) -> Part:
        return self.added(Apply(run, tuple(args)))

    def added(self, part: Part) -> Part:
        self.parts.append(part)
        return part

    def table(self, values: np.ndarray, span: Span) -> Part:
        """Numbers that are known now."""
        return self.added(Fixed(constant(values, span)))

    def _at(self, node: Node, index: Index, used: np.ndarray) -> Part:
        if node in self.states:
            flat = np.ravel_multi_index(index, node.shape) if index else 0
            return self.added(Read(node, *np.broadcast_arrays(flat, used)))
        if node not in self.moving:
            return self.added(Fixed(_gathered(node, index, used)))
        if isinstance(node, Take):
            return self._take(node, index, used)
        assert isinstance(node, Op)
        if node.primitive.moves:
            options = [
                (arg, np.unravel_index(np.maximum(at, 0), arg.shape) if arg.ndim else (), at >= 0)
                for arg, at in zip(node.args, origins(node, index), strict=True)
            ]
            return self._one_of(options, used, node.span)
        loops, inner = index[: node.ndim - node.core], index[node.ndim - node.core :]
        if is_op(node, prim.WHERE) and isinstance(condition := node.args[0], Input):
            chosen = condition.value[_broadcast_from(loops, condition.shape)]
            if not np.isnan(chosen).any():
                sides = zip(node.args[1:], (chosen != 0, chosen == 0), strict=True)
                options = [(x, _broadcast_from(loops, x.shape), mask) for x, mask in sides]
                return self._one_of(options, used, node.span)
        if node.primitive.opaque:
            raise whole_series(node)
        args = [
            self.argument(a, loops, n, used) for a, n in zip(node.args, node.cores, strict=True)
        ]
        result = self.apply(node.primitive.run, args)
        if not node.core:
            return result
        picks = [self.table(each, node.span) for each in inner]
        return self.apply(partial(_pick, node.shape[-node.core :]), [result, *picks])

    def _one_of(
        self, options: list[tuple[Node, Index, np.ndarray]], used: np.ndarray, span: Span
    ) -> Part:
        """Each entry from the node in whose mask it is."""
        options = [each for each in options if (used & each[2]).any()] or options[:1]
        *others, (result, _) = [(self.at(x, at, used & mask), mask) for x, at, mask in options]
        for part, mask in others:
            condition = self.table(np.broadcast_to(mask, (used & mask).shape), span)
            result = self.apply(prim.WHERE.run, [condition, part, result])
        return result

    def _take(self, node: Take, index: Index, used: np.ndarray) -> Part:
        end = node.ndim - node.after
        before, loops, after = index[: node.first], index[node.first : end], index[end:]
        places = [_broadcast_from(loops, each.shape) for each in node.indices]
        if all(isinstance(i, Input) and i.filled is i.value for i in node.indices):
            values = (i.value[at].astype(int) for i, at in zip(node.indices, places, strict=True))  # type: ignore[attr-defined]
            middle = [np.reshape(v, np.shape(v) or (1,) * used.ndim) for v in values]
            return self.at(node.source, (*before, *middle, *after), used)
        sizes = node.source.shape[node.first :][: len(places)]
        if node.source in self.moving and used.size * math.prod(sizes) > _MOST_READS:
            raise whole_series(node)
        rank = used.ndim + len(sizes)
        grids = [grid[(None,) * used.ndim] for grid in np.indices(sizes, sparse=True)]
        every = tuple(_padded(each, rank) for each in (*before, *grids, *after))
        picks = [self.at(i, at, used) for i, at in zip(node.indices, places, strict=True)]
        source = self.at(node.source, every, _padded(used, rank))
        return self.apply(partial(_pick, sizes), [source, *picks])


def _padded(array: np.ndarray, rank: int) -> np.ndarray:
    return array[(..., *[None] * (rank - array.ndim))]


def _broadcast_from(index: Index, shape: tuple[int, ...]) -> Index:
    """The index of an array of this shape, which is broadcast to the one that `index` is of."""
    own = index[len(index) - len(shape) :]
    return tuple(
        each if size > 1 else np.zeros((1,) * each.ndim, int)
        for each, size in zip(own, shape, strict=True)
    )


def _gathered(node: Node, index: Index, used: np.ndarray) -> Node:
    """The entries as a node. It reads no unknown and no gap in the events that do not use it."""
    span = node.span
    if not node.ndim:
        return repeated(node, (UNIT,) * used.ndim)
    rows, places = np.unique(index[0], return_inverse=True)
    if not isinstance(node, Input) and 2 * len(rows) < node.shape[0]:
        node, index = picked(node, 0, rows), (places.reshape(index[0].shape), *index[1:])
    node = take(node, [constant(each, span) for each in index], 0, span)
    whole = isinstance(node, Input) and node.filled is node.value
    if used.all() or whole or node.shape[0] == 1:
        return node
    return gufunc(prim.SELECT, [constant(used, span), node, constant(1, span)], span)


def _pick(sizes: Sequence[int], value: Array, *positions: Array) -> Array:
    """The entries of the value's last axes, which have these sizes, at these positions."""
    value = stretched(value, tuple(sizes))
    value = value.reshape((*value.shape[: value.ndim - len(sizes)], -1))
    flat = sum(each * math.prod(sizes[i + 1 :]) for i, each in enumerate(positions))
    flat = xp.where(xp.isnan(flat), 0, flat).astype(np.int32)
    return xp.take_along_axis(value, flat[..., None], axis=-1)[..., 0]
