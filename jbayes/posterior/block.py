"""A block of draws: as many as can be computed at once in bounded memory."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from jbayes.compiler.density import Evaluation
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Node, Random, Take, in_order

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior

_LENGTHS = (1000, 500, 250, 125, 25, 5, 1)
"""Each divides the one before, so that blocks of different lengths nest."""
_BLOCK_ENTRIES = 2_000_000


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


class Block(Evaluator):
    """Some consecutive draws of one chain."""

    def __init__(self, posterior: Posterior, chain: int, draws: slice) -> None:
        super().__init__(1)
        self.posterior, self.chain, self.draws = posterior, chain, draws
        self.count = draws.stop - draws.start

    def _needs(self, node: Node) -> Iterable[Node]:
        return () if _picks_rows(node) else super()._needs(node)

    def _value(self, node: Node) -> np.ndarray:
        # Not through `resolve`: that cycle would keep spent blocks alive until a collection.
        if isinstance(node, Random):
            return self.entries(node)
        if _picks_rows(node):
            source, rows = node.parents
            return self.entries(source, rows.filled.astype(int))  # type: ignore[attr-defined, arg-type]
        return super()._value(node)

    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        """A random variable, or its entries at the `flat` positions: data, or else draws."""
        known = random.known if flat is None else random.known.flat[flat]
        data = (
            None if random.data is None else random.data if flat is None else random.data.flat[flat]
        )
        if data is not None and known.all():
            return np.asarray(data)[None]
        unknown = self.posterior.unknowns(random, self)
        if not random.known.any():
            return unknown.reshape(self.count, *random.shape) if flat is None else unknown[:, flat]
        places = self.posterior.unknowns.places(random)
        return np.where(
            known, np.asarray(data), unknown[:, places if flat is None else places.flat[flat]]
        )

    def value(self, node: Node) -> np.ndarray:
        """The (draw, *shape) values of a node."""
        value = node.value if isinstance(node, Input) else self(node)
        return np.broadcast_to(value, (self.count, *node.shape))

    def rng(self, name: str) -> np.random.Generator:
        """A generator that depends on the seed, the name and the block's start alone."""
        key = [self.posterior.seed, zlib.crc32(name.encode()), self.chain, self.draws.start]
        return np.random.default_rng(key)

    def state(self, plain: bool = False) -> Evaluation:
        """The sampler's own view of these draws."""
        compiled, draws = self.posterior.compiled, self.posterior.draws
        x, z = (each[self.chain, self.draws] for each in (draws.x, draws.z))
        return (compiled.plain if plain else compiled.fast).state(x, z, draws.centring)
