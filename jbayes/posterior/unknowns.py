"""Where unknown entries get their draws: the sampler's position, a table, or their own line."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from jbayes.compiler import Compiled
from jbayes.compiler.chains import Chain
from jbayes.compiler.elimination import StateTable
from jbayes.compiler.plan import Integral
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import filled
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Node, Random, randoms_in
from jbayes.graph.recurrence import Recurrence, Schedule
from jbayes.posterior.ancestral import (
    Conditional,
    Stepper,
    repeated_data,
)
from jbayes.posterior.block import Block, block_length, width_of
from jbayes.posterior.chain_ends import ChainEnds
from jbayes.posterior.source_cache import Entries, Source, SourceCache

_CACHE_BYTES = 200_000_000
"""Enough for all the draws of most models, so that a summary and its plots compute them once."""
_SMALL = 100
"""Entries of a variable whose draws cost next to nothing."""


class Unknowns:
    """The unknown entries of each variable, with the latest blocks remembered."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.needed = compiled, compiled.plan.needed
        self._from = SourceCache(_CACHE_BYTES)
        self._lock = threading.RLock()
        self._sources: dict[Random, Source] = {}
        self._places: dict[Random, np.ndarray] = {}
        self._ends: dict[Random, tuple[ChainEnds, Source]] = {}

    def __call__(self, random: Random, block: Block, places: Any = ...) -> np.ndarray:
        """The (draw, ...) values of a variable's unknown entries, or of those at some `places`."""
        with self._lock:
            if random not in self._sources:
                whole = random in self.needed and np.all(self.needed[random] | random.known)
                self._sources[random] = self._sampled[random] if whole else self._rest(random)
        source = self._sources[random]
        if random in self._ends and source is self._sampled[random] and places is not ...:
            ends, last = self._ends[random]
            if found := ends.entries(random, np.ravel(places)):
                values = np.take_along_axis(found[1], self._from(last, ends, block)[:, found[0]], 0)
                return values.reshape(block.count, *np.shape(places)).astype(float)
        return np.asarray(self._from(source, random, block, places), float)

    def _rest(self, random: Random) -> Source:
        if recurrence := self.compiled.graph.recurrences.get(random):
            return self._step_by_step(recurrence)
        shared = self.compiled.graph.shared_gaps(random)
        return self._afterwards(random) if shared is None else self._partly_from(random, *shared)

    def _partly_from(self, random: Random, source: Node, mask: np.ndarray) -> Source:
        """Gaps in the mask have the values of the source. Any others are drawn afterwards."""
        shared = mask[~random.known]
        own = None if shared.all() else self._afterwards(random)
        length = block_length(width_of([source]))

        def make(block: Block) -> Entries:
            values = np.empty((block.count, len(shared)))
            if own:
                values[:] = own.make(block)[random]
            values[:, shared] = block.value(source)[:, mask]
            return {random: values}

        return Source(min(own.length, length) if own else length, make)

    def _step_by_step(self, recurrence: Recurrence) -> Source:
        """Draws of a series' entries that nothing observed depends on, given the sampled ones."""
        lines = recurrence.lines
        wanted = {x: ~(x.known | self.needed.get(x, np.False_)) for x in lines}

        def settled(random: Random, flat: np.ndarray, block: Block) -> np.ndarray:
            values = filled(random).flat[flat][None]
            if random in self.needed:
                values = np.repeat(values, block.count, axis=0)
                sampled, places = self.needed[random].flat[flat], np.cumsum(self.needed[random]) - 1
                values[:, sampled] = self._from_sampler(random, block)[:, places[flat[sampled]]]
            return values

        stepper, unknown = (
            Stepper(Schedule(recurrence, wanted, of_gaps), settled),
            sum(np.sum(~x.known) for x in lines),
        )
        drawn = stepper.source(lambda block: self._rng(block, lines[0]), int(unknown))

        def make(block: Block) -> Entries:
            fresh, found = drawn.make(block), {}
            for random in (random for random in lines if random in fresh):
                own = settled(random, np.flatnonzero(~random.known), block)
                found[random] = np.array(np.broadcast_to(own, (block.count, own.shape[1])))
                found[random][:, wanted[random][~random.known]] = fresh[random]
            return found

        source = Source(drawn.length, make)
        self._sources |= {x: source for x in lines if wanted[x].any()}
        return source

    def _from_sampler(self, random: Random, block: Block) -> np.ndarray:
        return self._from(self._sampled[random], random, block)

    def _rng(self, block: Block, random: Random) -> np.random.Generator | None:
        """None for a mode, whose unknowns take their most probable values."""
        return None if self.compiled.plan.mode else block.rng(random.name)

    def places(self, random: Random) -> np.ndarray:
        """Where each entry stands among the variable's unknown ones."""
        if random not in self._places:
            self._places[random] = np.maximum(np.cumsum(~random.known) - 1, 0).reshape(random.shape)
        return self._places[random]

    @cached_property
    def _sampled(self) -> dict[Random, Source]:
        density = self.compiled.fast
        width = width_of([node for site in density.plan.sites for node in site.reads])
        sources = dict.fromkeys(self.needed, Source(block_length(width), self._positions))
        # So a scale's draws need not wait for those of its thousands of effects.
        if few := _small_sites(density.plan.sites):
            source = Source(block_length(_SMALL), partial(self._some_positions, few))
            sources |= dict.fromkeys((site.random for site in few), source)
        for table in density.tables:
            source = Source(block_length(density.widest()), partial(self._memberships, table))
            sources |= dict.fromkeys((latent.random for latent in table.latents), source)
            long = isinstance(table, Chain) and (ends := ChainEnds(table)).pays()
            if long and not self.compiled.plan.mode:
                last = Source(block_length(max(width, ends.width)), partial(self._last, ends))
                self._ends |= {latent.random: (ends, last) for latent in table.latents}
        for integral in density.plan.integrals:
            source = Source(block_length(integral.width), partial(self._effects, integral))
            sources |= dict.fromkeys(integral.randoms, source)
        return sources

    def _last(self, ends: ChainEnds, block: Block) -> Entries:
        rng = block.rng(f"last {ends.chain.latents[0].random.name}")
        return {ends: ends.draw(block.state(), rng.random((block.count, len(ends.steps))))}

    def _effects(self, integral: Integral, block: Block) -> Entries:
        return integral.draw(block.state(), block.rng(integral.randoms[0].name), block.count)

    def _positions(self, block: Block) -> Entries:
        state, plan = block.state(), self.compiled.plan
        moved = [*plan.sampled, *plan.by_gibbs]
        return {random: state.full(random)[:, self.needed[random]] for random in moved}

    def _some_positions(self, sites: Sequence[Site], block: Block) -> Entries:
        state = block.state(sites=sites)
        return {s.random: state.full(s.random)[:, self.needed[s.random]] for s in sites}

    def _memberships(self, table: StateTable, block: Block) -> Entries:
        randoms = [latent.random for latent in table.latents]
        rng = self._rng(block, randoms[0])
        if randoms[0] in self._ends:
            ends, last = self._ends[randoms[0]]
            table = ends.chain.given(self._from(last, ends, block))
        drawn = table.draw(block.state(), rng.random if rng else None, (block.count,))
        # As bytes, all the paths of a long chain fit in the cache.
        small = (own.astype(np.int8) if np.abs(own).max() < 2**7 else own for own in drawn)
        return dict(zip(randoms, small, strict=True))

    def _afterwards(self, random: Random) -> Source:
        """Draws from the variable's own line, given its known and its sampled entries."""
        unknown = ~random.known
        wanted = unknown & ~self.needed.get(random, np.False_)
        conditional = Conditional(random, wanted, of_gaps(random))
        sampled = self.needed[random][unknown] if random in self.needed else None

        def others(block: Block, flat: np.ndarray) -> np.ndarray:
            values = repeated_data(random, block.count)
            if sampled is not None:
                values[:, self.needed[random]] = self._from_sampler(random, block)
            return values.reshape(block.count, -1)[:, flat]

        def make(block: Block) -> Entries:
            rng = self._rng(block, random)
            drawn = conditional.draw(block, rng, block.count, partial(others, block))
            if sampled is None:
                return {random: drawn}
            values = np.empty((block.count, len(sampled)))
            values[:, ~sampled], values[:, sampled] = drawn, self._from_sampler(random, block)
            return {random: values}

        # The whole variable is copied for an event that is drawn in part.
        width = random.size if random.dist.event else int(unknown.sum())
        return Source(block_length(max(conditional.width, width)), make)


def _small_sites(sites: Sequence[Site]) -> list[Site]:
    """Those that can be placed without any large one, if there is a large one."""
    small: list[Site] = []
    for site in sites:
        read = site.reads
        placed = {site.random, *(each.random for each in small)}
        if width_of(read) <= _SMALL and placed.issuperset(randoms_in(read)) and not site.in_terms:
            small.append(site)
    return small if any(site.size > _SMALL for site in sites) else []
