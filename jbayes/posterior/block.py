"""A block of draws: as many as can be computed at once in bounded memory."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self

import numpy as np

from jbayes.compiler import Compiled
from jbayes.compiler.density import Evaluation
from jbayes.compiler.sites import Site
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Node, Random, Take, in_order
from jbayes.snapshot import Draws

_LENGTHS = (1000, 500, 250, 125, 25, 5, 1)
"""Each divides the one before, so that blocks of different lengths nest."""
_BLOCK_ENTRIES = 2_000_000
"""In a block's widest array: 16 MB, so that a few threads' temporaries stay small."""


def block_length(width: int) -> int:
    """How many draws to compute at once, when the widest array has so many entries."""
    return next((n for n in _LENGTHS if n * width <= _BLOCK_ENTRIES), 1)


def _picks_rows(node: Node) -> bool:
    """Whether the node is some rows of a random vector, which then need not be built whole."""
    if not (isinstance(node, Take) and isinstance(node.source, Random)):
        return False
    return (
        node.source.ndim == 1
        and isinstance(node.indices[0], Input)
        and node.size < node.source.size
    )


def width_of(nodes: Iterable[Node]) -> int:
    """The entries of the largest array that one draw of these nodes needs."""
    every = in_order(nodes, lambda node: () if _picks_rows(node) else node.parents)
    return max((node.size for node in every if not isinstance(node, Input)), default=1)


class BaseBlock(Evaluator, ABC):
    """Evaluates nodes at some consecutive draws of one chain, of the `total` that it has."""

    def __init__(self, chain: int, draws: slice, total: int, seed: int) -> None:
        super().__init__(1)
        self.chain, self.draws, self.total, self.seed = chain, draws, total, seed
        self.count = draws.stop - draws.start

    @abstractmethod
    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        """The values of a random variable, or of its entries at the `flat` positions."""

    @abstractmethod
    def _at(self, draws: slice) -> Self: ...

    def of_same_chain(self, start: int, length: int) -> Self:
        """Another block, of up to `length` draws."""
        return self._at(slice(start, min(start + length, self.total)))

    def _needs(self, node: Node) -> Iterable[Node]:
        return () if _picks_rows(node) else super()._needs(node)

    def _value(self, node: Node) -> np.ndarray:
        # Not through `resolve`: that cycle would keep spent blocks alive until a collection.
        if isinstance(node, Random):
            return self.entries(node)
        if _picks_rows(node):
            source, rows = node.parents
            if source in self.values:
                return self.apply(node, [self.values[source], self(rows)])
            return self.entries(source, rows.filled.astype(int))  # type: ignore[attr-defined, arg-type]
        return super()._value(node)

    def value(self, node: Node) -> np.ndarray:
        """The (draw, *shape) values of a node."""
        value = node.value if isinstance(node, Input) else self(node)
        return np.broadcast_to(value, (self.count, *node.shape))

    def rng(self, name: str) -> np.random.Generator:
        """A generator that depends on the seed, the name and the block's start alone."""
        key = [self.seed, zlib.crc32(name.encode()), self.chain, self.draws.start]
        return np.random.default_rng(key)


class _Posterior(Protocol):
    """What a block reads of its posterior."""

    compiled: Compiled
    draws: Draws
    shape: tuple[int, int]
    seed: int
    unknowns: Any


class Block(BaseBlock):
    """A block of a posterior: a variable is its data where it has any, and else its draws."""

    def __init__(self, posterior: _Posterior, chain: int, draws: slice) -> None:
        super().__init__(chain, draws, posterior.shape[1], posterior.seed)
        self._posterior = posterior

    def _at(self, draws: slice) -> Self:
        return type(self)(self._posterior, self.chain, draws)

    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        def picked(values: Any) -> Any:
            return values if flat is None else values.flat[flat]

        known, unknowns = picked(random.known), self._posterior.unknowns
        if random.data is not None and known.all():
            return np.asarray(picked(random.data))[None]
        if not random.known.any():
            if flat is None:
                return unknowns(random, self).reshape(self.count, *random.shape)
            return unknowns(random, self, flat)
        drawn = unknowns(random, self, picked(unknowns.places(random)))
        return np.where(known, picked(random.data), drawn)

    def state(self, plain: bool = False, sites: Sequence[Site] | None = None) -> Evaluation:
        """The sampler's own view of these draws."""
        compiled, draws = self._posterior.compiled, self._posterior.draws
        x, z = (each[self.chain, self.draws] for each in (draws.x, draws.z))
        return (compiled.plain if plain else compiled.fast).state(x, z, draws.centring, sites=sites)
