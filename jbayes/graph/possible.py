"""The possible values of nodes: overall, and at each joint state of their discrete unknowns.

An entry that rests on an unknown whose states are not listed, such as a continuous one, is NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jbayes.graph.dependence import owners, propagate
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Op, Random, Take, ancestors, in_order, is_op
from jbayes.graph.ops import folded
from jbayes.library import primitives as prim

_FEW_STATES, _MOST_STATES = 16, 1024
"""Joint states that are listed for any number of rows, and at all. Each takes a pass in Python."""
_MOST_CELLS = 20_000_000
"""States times entries, between those two. It holds the time to a fraction of a second."""
_MOST_VALUES = 1_000_000
"""A larger set of one node's values counts as infinite, which holds the list to a few megabytes."""


@dataclass(frozen=True, eq=False)
class Enumerable:
    """A discrete unknown or a boolean node, whose states can be enumerated.

    Each entry of the node that reads it depends on at most one of its entries.
    """

    node: Node
    states: np.ndarray
    entries: np.ndarray
    """For each of the reader's entries, the number of the unknown entry that it reads, or -1."""


def sources_of(reader: Node) -> list[Enumerable]:
    """The ancestors of `reader` whose states can be enumerated at an affordable cost.

    All of a source's entries take each state together. No entry of the reader can tell.
    """
    sources: list[Enumerable] = []
    unlisted: set[Node] = set()
    for node in ancestors([reader]):
        if isinstance(node, Random):
            options, unknown = states(node), ~node.known
        elif unlisted.isdisjoint(node.parents):
            continue
        else:
            options, unknown = np.arange(2.0) if node.boolean else None, np.ones(node.shape, bool)
        if options is not None and _affordable(sources, len(options), reader.size):
            ends = owners([reader], node, unknown).get(reader)
            if ends is not None and np.array_equal(*ends):
                sources.append(Enumerable(node, options, ends[0]))
                continue
        unlisted.add(node)
    return sources


def _affordable(sources: Sequence[Enumerable], more: int, entries: int) -> bool:
    count = more * math.prod(len(source.states) for source in sources)
    return count <= _FEW_STATES or (count <= _MOST_STATES and count * entries <= _MOST_CELLS)


def joint_states(sources: Sequence[Enumerable]) -> Iterator[dict[Node, float]]:
    """Each joint state, with the last source changing fastest."""
    for state in itertools.product(*(source.states for source in sources)):
        yield dict(zip((source.node for source in sources), state, strict=True))


def values_at(nodes: Sequence[Node], state: Mapping[Node, float]) -> dict[Node, np.ndarray]:
    """The nodes' values at a joint state."""
    found: dict[Node, Input] = {}
    for node in ancestors(nodes):
        if isinstance(node, Input):
            value = node.filled
        elif isinstance(node, Random):
            value = np.array(np.nan) if node.data is None else node.data
        else:
            value = _computed(node, [found[parent] for parent in node.parents])
        if node in state:
            value = np.where(np.isnan(value), state[node], value)
        found[node] = Input(
            value=np.broadcast_to(value, node.shape), axes=node.axes, span=node.span
        )
    return {node: found[node].value for node in nodes}


def _computed(node: Node, parents: Sequence[Input]) -> np.ndarray:
    known = node.with_parents(parents)
    unknown = propagate(known, [np.isnan(parent.value) for parent in parents])
    # A notebook function, such as a solver, is spared a call from which nothing would be kept.
    spared = unknown is not None and unknown.all()
    value = np.array(np.nan) if spared else folded(known).value  # type: ignore[attr-defined]
    if is_op(node, prim.MULTIPLY):
        value = np.where((parents[0].value == 0) | (parents[1].value == 0), 0.0, value)
    return value


def states(random: Random) -> np.ndarray | None:
    """Every value that a discrete random variable's entries can take, if they are finitely many."""
    if not random.dist.discrete:
        return None
    lower, upper = (np.asarray(end, dtype=float) for end in before_sampling(random).bounds())
    if not upper.max() - lower.min() < _MOST_VALUES:
        return None
    return np.arange(math.ceil(lower.min()), upper.max() + 0.5)


def possible_values(node: Node) -> np.ndarray | None:
    """A finite set that holds every value of the node, if one is known."""
    found: dict[Node, np.ndarray | None] = {}
    for each in in_order([node], lambda n: () if n.boolean else n.parents):
        found[each] = _from_parents(each, [found.get(parent) for parent in each.parents])
    return found[node]


def _from_parents(node: Node, parents: list[Any]) -> np.ndarray | None:
    if isinstance(node, Input):
        return pd.unique(node.value[~np.isnan(node.value)])
    if node.boolean:
        return np.arange(2.0)
    if isinstance(node, Random):
        return states(node)
    if isinstance(node, Take):
        return parents[0]
    assert isinstance(node, Op)
    parents = parents[1:] if node.primitive == prim.WHERE else parents
    if any(values is None for values in parents):
        return None
    if node.primitive.moves or node.primitive == prim.WHERE:
        return np.unique(np.concatenate(parents))
    if node.primitive == prim.SUM and set(parents[0]) <= {0, 1}:
        return np.arange(node.args[0].size // node.size + 1.0)
    if any(node.cores) or math.prod(map(len, parents)) > _MOST_VALUES:
        return None
    with np.errstate(all="ignore"):
        return np.unique(node.primitive.run(*np.meshgrid(*parents)))
