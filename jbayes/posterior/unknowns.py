"""Where unknown entries get their draws: the sampler's position, a table, or their own line."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from jbayes.compiler import Compiled
from jbayes.compiler.elimination import StateTable
from jbayes.compiler.terms import filled
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import Evaluator, instantiate
from jbayes.graph.nodes import Dist, Node, Random, causes
from jbayes.graph.ops import constant
from jbayes.graph.recurrence import Lagged, Recurrence
from jbayes.graph.rows import select_dist
from jbayes.library.distributions import Distribution
from jbayes.library.numerics import trailing
from jbayes.posterior.block import Block, block_length, width_of

_CACHE_BYTES = 200_000_000

Entries = dict[Random, np.ndarray]


@dataclass(frozen=True, eq=False)
class Source:
    """Makes (draw, n) entries in blocks of `length` draws.

    The length depends on the model alone, so random draws do not depend on who asks for them.
    """

    length: int
    make: Callable[[Block], Entries]


class Remembered:
    """What sources make for any block, with up to `most` bytes of the latest kept."""

    def __init__(self, most: int) -> None:
        self._cache: OrderedDict[tuple[Source, int, int], Entries] = OrderedDict()
        self._bytes, self._most = 0, most

    def __call__(self, source: Source, random: Random, block: Block) -> np.ndarray:
        draws, total = block.draws, block.posterior.shape[1]
        first = draws.start - draws.start % source.length
        parts = []
        for start in range(first, draws.stop, source.length):
            key = (source, block.chain, start)
            if key not in self._cache:
                own = type(block)(
                    block.posterior, block.chain, slice(start, min(start + source.length, total))
                )
                with np.errstate(all="ignore"):
                    self._remember(key, source.make(own))
            parts.append(self._cache[key][random])
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole[draws.start - first : draws.stop - first]

    def _remember(self, key: tuple[Source, int, int], entries: Entries) -> None:
        while self._cache and self._bytes > self._most:
            self._bytes -= sum(each.nbytes for each in self._cache.popitem(last=False)[1].values())
        self._cache[key] = entries
        self._bytes += sum(each.nbytes for each in entries.values())


class Unknowns:
    """The unknown entries of each variable, with the latest blocks remembered."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.needed = compiled, compiled.plan.needed
        self._from = Remembered(_CACHE_BYTES)
        self._lock = threading.RLock()
        self._sources: dict[Random, Source] = {}
        self._places: dict[Random, np.ndarray] = {}

    def __call__(self, random: Random, block: Block) -> np.ndarray:
        """The (draw, n) values of a variable's n unknown entries."""
        with self._lock:
            if random not in self._sources:
                whole = random in self.needed and np.all(self.needed[random] | random.known)
                self._sources[random] = self._sampled[random] if whole else self._rest(random)
            return self._from(self._sources[random], random, block)

    def _rest(self, random: Random) -> Source:
        if isinstance(random, Lagged):
            return self._step_by_step
        shared = self.compiled.graph.shared_gaps(random)
        return self.afterwards(random) if shared is None else self._partly_from(random, *shared)

    def _partly_from(self, random: Random, source: Node, mask: np.ndarray) -> Source:
        """Gaps in the mask have the values of the source. Any others are drawn afterwards."""
        own, shared = self.afterwards(random), mask[~random.known]

        def make(block: Block) -> Entries:
            values = np.empty((block.count, len(shared)))
            if not shared.all():
                values[:] = own.make(block)[random]
            values[:, shared] = block.value(source)[:, mask]
            return {random: values}

        return Source(min(own.length, block_length(width_of([source]))), make)

    @cached_property
    def _step_by_step(self) -> Source:
        def sampled(lagged: Random, block: Block) -> np.ndarray:
            return self._from(self._sampled[lagged], lagged, block)

        compiled = self.compiled
        return step_by_step(compiled.graph.recurrence, self.needed, sampled, compiled.plan.mode)

    def places(self, random: Random) -> np.ndarray:
        """Where each entry stands among the variable's unknown ones."""
        if random not in self._places:
            self._places[random] = np.maximum(np.cumsum(~random.known) - 1, 0).reshape(random.shape)
        return self._places[random]

    @cached_property
    def _sampled(self) -> dict[Random, Source]:
        density = self.compiled.fast
        sites = [site.random for site in density.plan.sites]
        width = width_of([*sites, *(cause for random in sites for cause in causes(random))])
        sources = dict.fromkeys(self.needed, Source(block_length(width), _positions))
        for table in density.tables:
            source = Source(block_length(density.widest()), partial(_memberships, table))
            sources |= dict.fromkeys((latent.random for latent in table.latents), source)
        return sources

    def afterwards(self, random: Random) -> Source:
        """Draws from the variable's own line, given its known and its sampled entries."""
        if random.ndim and not (random.dist.event or random.dist.opaque) and random.known.any():
            return self._in_gappy_rows(random)

        def make(block: Block) -> Entries:
            dist, given = block.distribution(random), random.known | self.needed.get(random, False)
            if not given.any():
                drawn = _drawn(dist, block, random.name, random.shape)
                return {random: drawn.reshape(block.count, -1)}
            values = np.repeat(filled(random)[None], block.count, axis=0)
            if random in self.needed:
                values[:, self.needed[random]] = self._from(self._sampled[random], random, block)
            drawn = dist.conditional(block.rng(random.name), values, given)
            return {random: drawn[:, ~random.known]}

        return Source(block_length(width_of([random, *causes(random)])), make)

    def _in_gappy_rows(self, random: Random) -> Source:
        """The same for single values, at a cost that goes with the gaps and not with the rows."""
        dist, _, gaps = _rows_of(random, ~random.known)

        def make(block: Block) -> Entries:
            instance = instantiate(dist, random.ndim, block)
            values = _drawn(instance, block, random.name, gaps.shape)[:, gaps]
            if random in self.needed:
                sampled = self.needed[random][~random.known]
                values[:, sampled] = self._from(self._sampled[random], random, block)
            return {random: values}

        return Source(block_length(max(gaps.size, width_of(n for n, _ in dist.leaves()))), make)


def step_by_step(
    recurrence: Recurrence,
    needed: Mapping[Random, np.ndarray] | None = None,
    sampled: Callable[[Random, Block], np.ndarray] | None = None,
    mode: bool = False,
) -> Source:
    """The gaps of lines that read them, each drawn after those that it reads, as in a forecast.

    Entries that are `needed` are not drawn, but come from `sampled`.
    """
    needed, steps = needed or {}, []
    for lagged, flat in (pair for step in recurrence.steps for pair in step.items()):
        wanted = np.zeros(lagged.shape, bool)
        wanted.flat[flat] = True
        wanted &= ~needed.get(lagged, np.False_)
        if wanted.any():
            steps.append((lagged, *_rows_of(recurrence.lines[lagged], wanted)))

    def make(block: Block) -> Entries:
        values = {x: np.repeat(filled(x)[None], block.count, axis=0) for x in recurrence.lines}
        for lagged, whole in values.items():
            if sampled and lagged in needed:
                whole[:, needed[lagged]] = sampled(lagged, block)
        for number, (lagged, dist, rows, wanted) in enumerate(steps):
            value = Evaluator(1, lambda x: values[x] if isinstance(x, Lagged) else block(x))
            instance = instantiate(dist, len(lagged.events), value)
            now, key = values[lagged][:, rows], f"{lagged.name} {number}"
            if dist.event:
                drawn = instance.conditional(block.rng(key), now, ~wanted)
            elif mode:
                drawn = _drawn(instance, block, key, wanted.shape)
            else:
                drawn = instance.sample(block.rng(key), now.shape)
            values[lagged][:, rows] = np.where(wanted, drawn, now)
        return {lagged: whole[:, ~lagged.known] for lagged, whole in values.items()}

    nodes = [node for line in recurrence.lines.values() for node in (line, *causes(line))]
    return Source(block_length(width_of(nodes)), make)


def _rows_of(random: Random, wanted: np.ndarray) -> tuple[Dist, Any, np.ndarray]:
    """The distribution of the rows that have wanted entries, those rows, and the mask in them."""
    if not random.events or random.dist.opaque:
        return random.dist, ..., wanted
    rows = np.flatnonzero(wanted.reshape(len(wanted), -1).any(axis=1))
    picked = constant(rows, random.span, (Axis(len(rows), "rows"),))
    return select_dist(random.dist, random.events, picked), rows, wanted[rows]


def _drawn(dist: Distribution, block: Block, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Draws; for a mode, the most probable of the mean and of many draws that no seed changes."""
    if not block.posterior.compiled.plan.mode:
        return dist.sample(block.rng(name), (block.count, *shape))
    rng, best = np.random.default_rng(0), np.broadcast_to(dist.mean(), (block.count, *shape))
    for _ in range(100):
        other = dist.sample(rng, best.shape)
        # A point mass is more probable than any value that has only a density.
        ours, theirs = dist.atom(best), dist.atom(other)
        kept = np.where(ours == theirs, dist.logpdf(best) >= dist.logpdf(other), ours)
        best = np.where(trailing(kept, dist.event_rank), best, other)
    return best


def _positions(block: Block) -> Entries:
    state, compiled = block.state(), block.posterior.compiled
    moved = [*(site.random for site in state.placed), *(x.random for x in compiled.plan.metropolis)]
    return {random: state.full(random)[:, compiled.plan.needed[random]] for random in moved}


def _memberships(table: StateTable, block: Block) -> Entries:
    randoms = [latent.random for latent in table.latents]
    rng = None if block.posterior.compiled.plan.mode else block.rng(randoms[0].name)
    drawn = table.draw(block.state(), rng, block.count)
    return dict(zip(randoms, drawn, strict=True))
