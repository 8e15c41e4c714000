"""The four kinds of node of a checked model, and `Dist`, the distribution of a `Random`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeGuard, TypeVar

import numpy as np
import pandas as pd

from jbayes.errors import Span
from jbayes.graph.axes import Axes, Axis, check_size
from jbayes.library.distributions.base import Distribution
from jbayes.library.loops import Recursion
from jbayes.library.primitives import Primitive
from jbayes.library.series import Series
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Node:
    """An array of float64."""

    axes: Axes
    span: Span
    levels: pd.Index | None = None
    """If the values are labels, they are positions in these."""
    ordered: bool = False
    boolean: bool = False

    def __post_init__(self) -> None:
        check_size(self.axes, self.span)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def parents(self) -> tuple[Node, ...]:
        """What its value is computed from. A random variable's is not computed."""
        return ()

    def with_parents(self, parents: Sequence[Node], **changes: Any) -> Node:
        """The same operation on other nodes."""
        return replace(self, **changes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Input(Node):
    """A literal, data, or any expression of those alone."""

    value: np.ndarray
    missing: np.ndarray | None = None
    """The gaps. Any other NaN in `value` was made from present values."""
    columns: frozenset[str] = frozenset()
    """The data and notebook names whose entries it was computed from, statistics aside."""
    counts: Axis | None = None
    """The axis whose length it is, for `len(x)`."""
    mixes_rows: bool = False
    """Whether an entry depends on a row's position or on other rows."""
    name: str | None = None
    """The name in the data or the notebook, if it is that value itself."""
    recipe: Node | None = None
    """The operation on other inputs that gave it, if it was computed from named values."""

    @cached_property
    def filled(self) -> np.ndarray:
        """The value with 1 for NaN. The checks leave NaN only in branches that are not taken."""
        nans = np.isnan(self.value)
        return np.where(nans, 1.0, self.value) if nans.any() else self.value


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Op(Node):
    """A gufunc: it reads the last `cores` axes of its arguments whole, and loops over the rest.

    It gets arguments of equal loop rank, so it uses negative axes and allows any leading ones.
    """

    primitive: Primitive
    args: tuple[Node, ...]
    cores: tuple[int, ...]
    core: int = 0

    @property
    def parents(self) -> tuple[Node, ...]:
        return self.args

    def with_parents(self, parents: Sequence[Node], **changes: Any) -> Node:
        return replace(self, args=tuple(parents), **changes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Loop(Op):
    """The (row, column) values of a cycle of `=` lines. Its primitive runs the `recursion`."""

    recursion: Recursion


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Scoring(Op):
    """The log density of its first argument, under a distribution of the others."""

    written: Dist
    """The distribution with the arguments that it was made with."""

    @property
    def dist(self) -> Dist:
        return self.written.with_leaves(self.args[1:], self.axes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Take(Node):
    """The only gather. The indices broadcast, and replace the source's axes from `first` on."""

    source: Node
    indices: tuple[Node, ...]
    first: int = 0

    @property
    def parents(self) -> tuple[Node, ...]:
        return (self.source, *self.indices)

    @property
    def after(self) -> int:
        """How many of the source's axes follow the indexed ones."""
        return self.source.ndim - self.first - len(self.indices)

    def with_parents(self, parents: Sequence[Node], **changes: Any) -> Node:
        return replace(self, source=parents[0], indices=tuple(parents[1:]), **changes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Dist:
    """A family and its arguments by spelling: nodes, other `Dist`s, lists of those, or sizes."""

    family: Any
    arguments: Mapping[str, Any]
    cores: Mapping[str, int]
    """How many of an argument's axes lie beyond this distribution's `axes`."""
    axes: Axes
    event: Axes
    span: Span
    text: str = ""
    """As written, with every argument named."""
    discrete: bool = False
    categories: Axis | None = None
    """The axis whose positions it draws, if it draws labels."""
    opaque: bool = False
    """Whether it is a NumPyro class that reads across events, and so takes its arguments whole."""

    @property
    def traits(self) -> type[Distribution]:
        """The class whose attributes say what kind of family this is."""
        return self.family

    @property
    def foreign(self) -> bool:
        """Whether it, or a part of it, is a NumPyro class."""
        return any(part.traits.foreign for part in self.parts())

    @property
    def series(self) -> Series:
        """The order of its event's entries, if it is sequential."""
        return self.arguments.get("along") or Series.single(self.event[-1].size)

    def parts(self) -> Iterator[Dist]:
        """Itself and the distributions that it is made from."""
        yield self
        for argument in self.arguments.values():
            for item in argument if isinstance(argument, list) else [argument]:
                if isinstance(item, Dist):
                    yield from item.parts()

    def leaves(self) -> list[tuple[Node, int]]:
        """Every node among the arguments, with how many of its axes belong to one event."""
        found = []
        for name, argument in self.arguments.items():
            for item in argument if isinstance(argument, list) else [argument]:
                inner = item.leaves() if isinstance(item, Dist) else [(item, 0)]
                found += [(n, c + self.cores[name]) for n, c in inner if isinstance(n, Node)]
        return found

    def _filled(self, leaves: Iterator[Any], make: Callable[[Dist, dict[str, Any]], Any]) -> Any:
        arguments = {name: _fill(item, leaves, make) for name, item in self.arguments.items()}
        return make(self, arguments)

    def instance(self, values: Iterable[Array]) -> Distribution:
        """The distribution whose leaves have these values."""
        return self._filled(
            iter(values), lambda d, given: d.family(d.event[-1].size if d.event else None, **given)
        )

    def with_leaves(self, leaves: Iterable[Node], axes: Axes) -> Dist:
        """The same distribution with other nodes for leaves."""
        dist = self._filled(iter(leaves), lambda d, given: replace(d, arguments=given))
        return replace(dist, axes=axes)

    def as_family(self, family: type[Distribution], axes: Axes, **arguments: Node | Dist) -> Dist:
        """A distribution of single numbers to stand in this one's place, as one around it."""
        cores = dict.fromkeys(arguments, 0)
        return replace(
            self, family=family, arguments=arguments, cores=cores, axes=axes, opaque=False
        )


def _fill(item: Any, leaves: Iterator[Any], make: Callable[[Dist, dict[str, Any]], Any]) -> Any:
    # As a recursive closure, this would keep the leaves' arrays alive until a collection.
    if isinstance(item, list):
        return [_fill(part, leaves, make) for part in item]
    if isinstance(item, Dist):
        return item._filled(leaves, make)
    return next(leaves) if isinstance(item, Node) else item


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Random(Node):
    """A `~` line. Its value is `data` where that is not NaN, and unknown elsewhere."""

    name: str
    dist: Dist
    data: np.ndarray | None = None
    unscored: np.ndarray | None = None
    """The entries that it conditions on, as they read a `lag` that has no `init`."""
    weights: np.ndarray | None = None
    """How many times each event of the data counts."""
    intervals: np.ndarray | None = None
    """The lower and the upper bounds of its gaps, on a first axis. All others are infinite."""
    recorded_intervals: np.ndarray | None = None
    """The same, with those of the entries that are held out."""
    known: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        known = np.broadcast_to(False, self.shape) if self.data is None else ~np.isnan(self.data)
        object.__setattr__(self, "known", np.asarray(known))

    @property
    def censored(self) -> np.ndarray:
        """The gaps that are known to lie within an interval."""
        if self.intervals is None or self.data is None:
            return np.broadcast_to(False, self.shape)
        return (self.intervals[0] > -np.inf) | (self.intervals[1] < np.inf)

    @property
    def scored(self) -> np.ndarray:
        """The entries that have a part in the likelihood, by their value or by their interval."""
        found = self.known if self.intervals is None else self.known | self.censored
        if self.weights is not None and self.data is not None:
            found = found & (self.weights != 0)[(..., *[None] * len(self.dist.event))]
        return found if self.unscored is None else found & ~self.unscored

    @property
    def events(self) -> Axes:
        """The axes along which it repeats its distribution's event."""
        return self.axes[: self.ndim - len(self.dist.event)]


def per_event(random: Random, mask: np.ndarray) -> np.ndarray:
    """The events in which a mask over entries holds anywhere."""
    return np.asarray(mask.any(axis=tuple(range(len(random.events), random.ndim))))


T = TypeVar("T", bound=Hashable)


def in_order(roots: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and all that they rest on, parents first, without recursion."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        item, expanded = pending.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            pending += [(item, True), *((parent, False) for parent in reversed([*parents(item)]))]
    return order


def ancestors(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they are computed from, as far as the random variables."""
    return in_order(nodes, lambda node: node.parents)


def is_op(node: Node | None, *primitives: Primitive) -> TypeGuard[Op]:
    """Whether the node applies one of these primitives."""
    return isinstance(node, Op) and node.primitive in primitives


def causes(node: Node) -> Sequence[Node]:
    """A node's parents, or the arguments of a random variable's distribution."""
    return [leaf for leaf, _ in node.dist.leaves()] if isinstance(node, Random) else node.parents


def randoms_in(nodes: Iterable[Node]) -> list[Random]:
    """The random variables that these nodes are computed from."""
    return [node for node in ancestors(nodes) if isinstance(node, Random)]


def core_axes(node: Node) -> list[Axis]:
    """The axes that the node does not loop over: those that it takes whole, or picks along."""
    if isinstance(node, Op):
        return [a for arg, c in zip(node.args, node.cores, strict=True) for a in tail(arg.axes, c)]
    if isinstance(node, Take):
        return list(node.source.axes[node.first : node.first + len(node.indices)])
    return list(node.dist.event) if isinstance(node, Random) else []


def mixes_rows(node: Node) -> bool:
    """Whether this node itself makes one row depend on other rows, or on its position."""
    if isinstance(node, Input):
        return node.mixes_rows
    return any(axis.kind == "rows" for axis in core_axes(node))


def tail(axes: Axes, count: int) -> Axes:
    """The last `count` axes, or all if there are fewer."""
    return axes[max(0, len(axes) - count) :]


def head(axes: Axes, count: int) -> Axes:
    """All but the last `count` axes."""
    return axes[: max(0, len(axes) - count)]


_LONGEST_NAME = 60
"""A longer expression is called "this" in a message, which shows it under a caret anyway."""


def name_of(node: Node) -> str:
    """The node as the user wrote it, if that is short."""
    text = node.span.text[node.span.start : node.span.end]
    return text.strip("`") if len(text) < _LONGEST_NAME else "this"
