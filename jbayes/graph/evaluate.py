"""The meaning of the nodes, in NumPy and under a JAX trace alike.

Every value starts with `lead` extra axes (draws, or the states of a discrete parameter), of length
1 where it does not vary. Any of its own axes may be held at length 1 in the same way, so a value
that is the same for every row costs nothing until it meets one that is not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jbayes.errors import pointing_at
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, Take, in_order
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution
from jbayes.library.gather import gathered
from jbayes.library.numerics import reshaped
from jbayes.library.xp import Array


def stretched(value: Array, shape: tuple[int, ...]) -> Array:
    """The value with its last axes at their full lengths, `shape`."""
    full = value.shape[: value.ndim - len(shape)] + shape
    return value if value.shape == full else xp.broadcast_to(value, full)


def aligned(value: Array, node: Node, core: int, loops: int) -> Array:
    """A node's value as a gufunc's argument: `loops` loop axes, then `core` whole ones."""
    lead = value.ndim - node.ndim
    value = stretched(value, node.shape[max(0, node.ndim - core) :])
    padding = (1,) * (loops + core - node.ndim)
    return reshaped(value, value.shape[:lead] + padding + value.shape[lead:])


def arguments_of(node: Op, values: Sequence[Array]) -> list[Array]:
    """The values of an operation's arguments, aligned for it."""
    loops = node.ndim - node.core
    return [aligned(*each, loops) for each in zip(values, node.args, node.cores, strict=True)]


def compute(node: Node, values: Sequence[Array]) -> Array:
    """A node's value from its parents'."""
    if isinstance(node, Take):
        return _gather(node, values[0], values[1:])
    assert isinstance(node, Op)
    result = node.primitive.run(*arguments_of(node, values))
    return result if xp.traced(result) else np.asarray(result)


def _gather(node: Take, source: Array, indices: Sequence[Array]) -> Array:
    lead = source.ndim - node.source.ndim
    start, rank = lead + node.first, node.ndim - node.first - node.after
    lengths = source.shape[start : start + len(indices)]
    if set(lengths) == {1}:
        return reshaped(
            source, source.shape[:start] + (1,) * rank + source.shape[start + len(lengths) :]
        )
    picks = []
    for index, parent, length in zip(indices, node.indices, lengths, strict=True):
        index = aligned(index, parent, 0, rank)
        index = index if xp.traced(index) else np.nan_to_num(index)
        picks.append((index if length > 1 else 0 * index).astype(np.int32))
    if all(set(pick.shape[:lead]) <= {1} for pick in picks):
        before: list[Any] = [slice(None)] * start
        picks = [reshaped(pick, pick.shape[lead:]) for pick in picks]
        if len(picks) == 1 and not xp.traced(picks):
            return gathered(source, picks[0], node.after)
        picks = [pick if xp.traced(pick) or pick.ndim else int(pick) for pick in picks]
    else:
        grids = np.indices(source.shape[:start], np.int32, sparse=True)
        before = [grid.reshape(grid.shape + (1,) * rank) for grid in grids]
        picks = [p.reshape(p.shape[:lead] + (1,) * node.first + p.shape[lead:]) for p in picks]
    if not xp.traced(source, picks):
        return np.asarray(source[(*before, *picks)])
    import jax.numpy as jnp

    # Positions were checked when the graph was built.
    view = jnp.asarray(source).at[(*before, *picks)]
    return view.get(mode="promise_in_bounds", wrap_negative_indices=False)


class Evaluator:
    """Computes nodes on demand and remembers them.

    `resolve` gives the value of a random variable that is not yet in `values`.
    """

    def __init__(self, lead: int, resolve: Callable[[Random], Array] | None = None) -> None:
        self.lead, self.resolve = lead, resolve
        self.values: dict[Node, Array] = {}

    def __call__(self, node: Node) -> Array:
        if node not in self.values:
            with np.errstate(all="ignore"):
                for each in in_order([node], self._needs):
                    if each not in self.values:
                        self.values[each] = self._value(each)
        return self.values[node]

    def _needs(self, node: Node) -> Iterable[Node]:
        return () if node in self.values else node.parents

    def _value(self, node: Node) -> Array:
        if isinstance(node, Input):
            return self.constant(node.filled)
        if isinstance(node, Random):
            assert self.resolve is not None, node.name
            return self.resolve(node)
        return self.apply(node, [self.values[parent] for parent in node.parents])

    def apply(self, node: Node, values: Sequence[Array]) -> Array:
        """A node's value from its parents'."""
        return compute(node, values)

    def constant(self, value: np.ndarray) -> np.ndarray:
        """An array as a value that does not vary along the leading axes."""
        # Always a new view: JAX remembers the precision in which it last traced an array object.
        return value.reshape((1,) * self.lead + value.shape)

    def full(self, node: Node) -> Array:
        """A node's value with its own axes at their full lengths."""
        return stretched(self(node), node.shape)

    def distribution(self, random: Random) -> Distribution:
        """The distribution of a random variable, aligned with its value."""
        return instantiate(random.dist, len(random.events), self)


def instantiate(dist: Dist, loops: int, value: Callable[[Node], Array]) -> Distribution:
    """A distribution for events along `loops` axes, with its arguments' values from `value`."""
    loops = 0 if dist.opaque else loops
    with np.errstate(all="ignore"):
        return dist.instance(aligned(value(n), n, core, loops) for n, core in dist.leaves())


def before_sampling(random: Random) -> Distribution:
    """What is known of a distribution before sampling: NaN stands for every unknown argument."""

    def value(node: Node) -> np.ndarray:
        return node.value if isinstance(node, Input) else np.full((1,) * node.ndim, np.nan)

    return instantiate(random.dist, len(random.events), value)


def with_unknown_arguments(dist: Dist) -> Distribution:
    """An instance with nothing known of its arguments, to ask about its kind."""
    with pointing_at(dist.span):
        return instantiate(dist, len(dist.axes), lambda node: np.full((1,) * node.ndim, np.nan))
