"""A model with its draws. Only positions are stored; all else is computed on demand, in blocks."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import pandas as pd

from jbayes import limits
from jbayes.backend.threads import one_blas_thread
from jbayes.compiler import Compiled
from jbayes.compiler.elimination import StateTable
from jbayes.compiler.terms import Term, filled
from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.graph.likelihood import log_likelihood
from jbayes.graph.nodes import Input, Node, Random, ancestors, per_event
from jbayes.graph.ops import constant
from jbayes.graph.rows import first_rows
from jbayes.posterior.block import BaseBlock, Block, block_length, width_of
from jbayes.posterior.unknowns import Unknowns
from jbayes.progress import in_parallel, walk
from jbayes.snapshot import Draws

if TYPE_CHECKING:
    import xarray as xr

B = TypeVar("B", bound=BaseBlock)


class Quantities(ABC, Generic[B]):
    """The draws of every variable and expression of a graph, as a fit or a prediction has them."""

    def __init__(self, graph: Graph, shape: tuple[int, int], seed: int) -> None:
        self.graph, self.seed = graph, seed
        self.shape = shape
        """The numbers of chains and of draws in each."""

    @abstractmethod
    def block(self, chain: int, draws: slice) -> B:
        """An evaluator for these draws of a chain."""

    def blocks(self, nodes: Sequence[Node] | None = None, width: int = 0) -> Iterator[B]:
        """All the draws, in blocks that are small enough for these nodes, or for any."""
        for chain, draws in walk(self.places(nodes, width)):
            yield self.block(chain, draws)

    def places(
        self, nodes: Sequence[Node] | None = None, width: int = 0
    ) -> list[tuple[int, slice]]:
        """The chain and the draws of each of those blocks."""
        length = block_length(max(width, self._widest() if nodes is None else width_of(nodes)))
        chains, draws = self.shape
        starts = itertools.product(range(chains), range(0, draws, length))
        return [(chain, slice(start, min(start + length, draws))) for chain, start in starts]

    def _widest(self) -> int:
        return width_of(self.graph.nodes)

    def node(self, what: str | Node) -> Node:
        return self.graph.expression(what) if isinstance(what, str) else what

    def values(self, what: str | Node, entries: Any = None) -> np.ndarray:
        """(chain, draw, *shape) values, or (chain, draw, n) for n flat `entries`, as numbers."""
        node = self.node(what)
        shape = node.shape if entries is None else (len(entries),)
        check_result(node, self.shape + shape)
        if isinstance(node, Input):
            value = node.value if entries is None else node.value.flat[entries]
            return np.broadcast_to(value, self.shape + shape).copy()
        flat = None if entries is None else np.asarray(entries, dtype=int)
        if flat is not None and len(flat) == node.size and (np.diff(flat) == 1).all():
            return self.values(node).reshape(self.shape + shape)
        if flat is not None and node.ndim and not isinstance(node, Random):
            rows, places = np.unique(
                flat // (inner := node.size // node.shape[0]), return_inverse=True
            )
            if 0 < len(rows) < node.shape[0]:
                node, flat = first_rows(node, rows), places * inner + flat % inner
        found = np.empty(self.shape + shape)
        direct = flat is not None and isinstance(node, Random)

        def fill(block: B) -> None:
            if direct:
                value = block.entries(node, flat)  # type: ignore[arg-type]
            else:
                value = block.value(node)
                value = value if flat is None else value.reshape(block.count, -1)[:, flat]
            found[block.chain, block.draws] = value

        self._each(fill, node, self.blocks([] if direct else [node], found[0, :1].size))
        return found

    def _each(self, fill: Callable[[B], None], node: Node, blocks: Iterable[B]) -> None:
        for block in blocks:
            fill(block)


class Posterior(Quantities[Block]):
    """A compiled model with the sampler's draws."""

    def __init__(self, compiled: Compiled, draws: Draws, seed: int) -> None:
        super().__init__(compiled.graph, draws.x.shape[:2], seed)
        self.compiled, self.draws = compiled, draws
        self.unknowns = Unknowns(compiled)
        self.computed: dict[Hashable, Any] = {}
        """Finished parts of summaries and criteria. The views and the diagnosis ask for the same
        ones, and a call that was interrupted goes on from them."""

    def block(self, chain: int, draws: slice) -> Block:
        return Block(self, chain, draws)

    def _each(self, fill: Callable[[Block], None], node: Node, blocks: Iterable[Block]) -> None:
        if set(self.compiled.plan.integrated).isdisjoint(ancestors([node])):
            return super()._each(fill, node, blocks)
        # Each draw takes a factorisation, which is worth several threads.
        with one_blas_thread():
            in_parallel(fill, blocks)
        return None

    def _widest(self) -> int:
        return max(super()._widest(), self.compiled.plain.widest())

    def array(self, what: str | Node, name: str | None = None) -> xr.DataArray:
        """The values with their coordinates: labels as labels, and counts as integers."""
        name = name or (what if isinstance(what, str) else "value")
        node = self.node(what)
        return labelled(self.values(node), node, name, self.graph.dims(node, name))

    def likelihood(self, name: str) -> tuple[Node, tuple[StateTable, Term] | None]:
        """The node of a variable's pointwise log density, and its table if it is in one."""
        random = self.graph.variables[name].node
        assert isinstance(random, Random)
        value = constant(filled(random), random.span, random.axes)
        known = None if random.scored.all() else constant(random.scored, random.span, random.axes)
        node = log_likelihood(random, value, known)
        tables = self.compiled.plain.tables
        return node, next(
            ((t, term) for t in tables for term in t.terms if term.name == name), None
        )

    def log_likelihood(
        self, name: str, entries: Any, out: np.ndarray | None = None, copies: Any = 1.0
    ) -> np.ndarray:
        """The (chain, draw, n) log densities of n flat events of an observed variable.

        It is 0 at a gap. Discrete unknowns are summed out, given the other rows that share them;
        then the result goes into `out`, if that is given, which must hold zeros. An event that
        stands for several `copies` has the density of one.
        """
        node, summed = self.likelihood(name)
        random, entries = self.graph.variables[name].node, np.asarray(entries, dtype=int)
        assert isinstance(random, Random)
        scored = per_event(random, random.scored)
        if summed is None:
            values = self.values(node, entries)
            values[..., ~scored.flat[entries]] = 0.0
            return values / copies if np.any(copies != 1) else values
        table, term = summed
        # Where each event stands in the term, which leaves out rows that have nothing known.
        places = np.full(node.shape, -1)
        places[... if term.rows is None else term.rows] = np.arange(term.node.size).reshape(
            term.node.shape
        )
        places = np.where(scored, places, -1).flat[entries]
        found, present = np.zeros((*self.shape, len(entries))) if out is None else out, places >= 0
        if present.any():
            table, term, places = table.around(term, places[present])
            counts = np.ones(term.node.shape)
            counts.flat[places] = np.broadcast_to(copies, len(entries))[present]
            for block in self.blocks([], max(table.sizes())):
                with np.errstate(all="ignore"):
                    own = table.pointwise(block.state(plain=True), term, counts)
                found[block.chain, block.draws][:, present] = own.reshape(len(own), -1)[:, places]
        return found


def check_result(node: Node, shape: tuple[int, ...]) -> None:
    """Refuse an array of results past the limit."""
    if math.prod(shape) > limits.RESULT_ENTRIES:
        raise ModelError(
            f"All the draws of this would take {8e-9 * math.prod(shape):,.0f} GB; the limit is"
            f" {8e-9 * limits.RESULT_ENTRIES:,.0f} GB.",
            'Ask for some rows or for a summary of them: `fit["mu[:100]"]`, `fit["mean(mu)"]`.',
            node.span,
        )


def labelled(values: np.ndarray, node: Node, name: str, dims: Sequence[str]) -> xr.DataArray:
    """A node's (chain, draw, ...) values with their coordinates."""
    import xarray as xr

    whole = node.boolean or (isinstance(node, Random) and node.dist.discrete)
    if node.levels is not None:
        gaps = np.isnan(values).any()
        values = (
            Column(values, node.levels).labels()
            if gaps
            else node.levels.to_numpy()[values.astype(int)]
        )
    elif whole and np.all(np.abs(values) < 2**62):
        values = values.astype(np.int64)
    coords: dict[str, Any] = {"chain": np.arange(len(values)), "draw": np.arange(values.shape[1])}
    for dim, axis in zip(dims, node.axes, strict=True):
        labels = axis.coordinates()
        # NumPy has no periods, and as objects they could not be selected by text such as "2001".
        periods = isinstance(labels, pd.PeriodIndex)
        coords[dim] = labels.rename(dim) if periods else labels.to_numpy()
    return xr.DataArray(values, coords, ["chain", "draw", *dims], name=name)
