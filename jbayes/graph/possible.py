"""What some nodes can come to before sampling, at each joint state of the unknowns behind them.

An entry that rests on an unknown whose states are not listed, such as a continuous one, is NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jbayes.graph.dependence import owners, propagate
from jbayes.graph.labels import states
from jbayes.graph.nodes import Input, Node, Random, ancestors, is_op
from jbayes.graph.ops import folded
from jbayes.library import primitives as prim

_FEW_STATES, _MOST_STATES = 16, 1024
"""Joint states that are listed for any number of rows, and at all. Each takes a pass in Python."""
_MOST_CELLS = 20_000_000
"""States times entries, between those two. It holds the time to a fraction of a second."""


@dataclass(frozen=True, eq=False)
class Source:
    """A discrete unknown, or a condition on others, of which each entry of a reader reads one."""

    node: Node
    states: np.ndarray
    entries: np.ndarray
    """For each of the reader's entries, the number of the unknown entry that it reads, or -1."""


def sources_of(reader: Node) -> list[Source]:
    """What can be listed behind a node.

    All of a source's entries take each state together. No entry of the reader can tell.
    """
    sources: list[Source] = []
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
                sources.append(Source(node, options, ends[0]))
                continue
        unlisted.add(node)
    return sources


def _affordable(sources: Sequence[Source], more: int, entries: int) -> bool:
    count = more * math.prod(len(source.states) for source in sources)
    return count <= _FEW_STATES or (count <= _MOST_STATES and count * entries <= _MOST_CELLS)


def joint_states(sources: Sequence[Source]) -> Iterator[dict[Node, float]]:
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
