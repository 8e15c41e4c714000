"""Ancestral sampling for a prediction: each `~` line's fresh entries, drawn on demand."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from jbayes.data.frozen import digest
from jbayes.errors import pointing_at
from jbayes.graph import Random
from jbayes.graph.recurrence import Recurrence, Schedule
from jbayes.posterior.ancestral import Entries, Source, SourceCache, Stepper
from jbayes.posterior.block import BaseBlock, Block, block_length
from jbayes.posterior.draws import Posterior
from jbayes.prediction import conditioning, noise
from jbayes.prediction.extension import Extension
from jbayes.prediction.lines import Line, uncensored
from jbayes.prediction.measurement import Measured

_CACHE_BYTES = 24_000_000
"""For each thread: a block or two, since a prediction goes through its draws once."""
_LONGER = 10
"""Blocks of new levels may be this many times larger than others, so that most have one length."""


class _ThreadCache(SourceCache, threading.local):
    """Each thread has a cache of its own."""


class Sampler:
    """Draws the variables of the model on new data. Without a `base` fit, it draws the prior."""

    def __init__(
        self,
        extension: Extension,
        base: Posterior | None,
        shape: tuple[int, int],
        seed: int,
        lines: Mapping[Random, Line],
        measured: Sequence[Measured] = (),
        key: str = "",
    ) -> None:
        self.extension, self.base, self.lines = extension, base, dict(lines)
        self.graph, self.shape, self.seed = extension.graph, shape, seed
        self.measured = {latent: group for group in measured for latent in group.latents}
        self.key = key
        """What the new rows' noise depends on, besides the seed."""
        self.cache = _ThreadCache(_CACHE_BYTES)
        self._sources: dict[Any, Source] = {}

    def line(self, random: Any) -> Line:
        """How a variable gets its values. A line that is not the model's own is drawn afresh."""
        if random not in self.lines:
            self.lines[random] = Line(random)
        return self.lines[random]

    def source(self, random: Random) -> Source:
        """What makes the variable's fresh entries."""
        group, recurrence = self.measured.get(random), self.graph.recurrences.get(random)
        if (key := recurrence or group or random) not in self._sources:
            if recurrence:
                self._sources[key] = self._step_by_step(recurrence)
            elif group:
                length = block_length(conditioning.ARRAYS * group.width)
                self._sources[key] = Source(length, partial(_drawn_given, group))
            else:
                self._sources[key] = self._own_line(random)
        return self._sources[key]

    def _step_by_step(self, recurrence: Recurrence) -> Source:
        fresh = {random: self.line(random).fresh for random in recurrence.lines}
        schedule = Schedule(recurrence, fresh, lambda random: uncensored(random.dist))
        stepper = Stepper(schedule, lambda x, flat, block: block.settled(block.line(x), flat))
        return stepper.source(lambda block: block.noise(recurrence.lines[0]))

    def _own_line(self, random: Random) -> Source:
        line = self.line(random)
        width = line.conditional.width
        if self._on_new_levels(random) and line.by_row:
            fresh = line.fresh.reshape(*random.shape[: len(random.events)], -1)
            events = np.asarray(fresh.all(axis=-1))
            # Two calls agree only if they cut the draws into the same blocks.
            length = block_length(width // _LONGER)
            affordable = events.sum() * block_length(1) <= noise.MOST_LEVELS_APART * length
            if affordable and np.array_equal(events, fresh.any(axis=-1)):
                names = noise.level_names(random.events, events)
                return Source(length, _shared(partial(_drawn_by_label, random, names)))
        return Source(block_length(width), partial(_drawn, random))

    def _on_new_levels(self, random: Random) -> bool:
        """Whether it has entries for unseen labels, and none for rows."""
        rows = any(a.kind == "rows" or a in self.extension.new_rows for a in random.axes)
        return not rows and any(map(self.extension.grown, random.axes))

    def key_of(self, random: Random) -> str:
        """What a variable's fresh entries depend on, besides the seed."""
        if not self._on_new_levels(random):
            return self.key
        grown = filter(self.extension.grown, random.axes)
        return digest([self.extension.unseen[str(axis.name)] for axis in grown])


class SampledBlock(BaseBlock):
    """A block of a prediction: an entry is given, carried from the fit, or drawn afresh."""

    def __init__(self, sampler: Sampler, chain: int, draws: slice) -> None:
        super().__init__(chain, draws, sampler.shape[1], sampler.seed)
        self.sampler = sampler

    def _at(self, draws: slice) -> Self:
        return type(self)(self.sampler, self.chain, draws)

    @cached_property
    def fitted(self) -> Block:
        """The same draws of the fit."""
        assert self.sampler.base is not None
        return self.sampler.base.block(self.chain, self.draws)

    def line(self, random: Random) -> Line:
        return self.sampler.line(random)

    def noise(self, random: Random, key: str | None = None) -> np.random.Generator:
        """A generator for a variable's fresh entries, by default under the simulation's key."""
        key = self.sampler.key_of(random) if key is None else key
        if not key:
            # The fit drew its own gaps under the plain name.
            return self.rng(f"new {random.name}")
        return noise.generator(self.seed, f"{random.name} {key}", self.chain, self.draws.start)

    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        line = self.line(random)
        if flat is not None:
            values, fresh = self.settled(line, flat), line.fresh.flat[flat]
            if fresh.any():
                values[:, fresh] = self._fresh(random)[:, line.places[flat[fresh]]]
            return values
        if line.fresh.all():
            return self._fresh(random).reshape(self.count, *random.shape)
        if line.values is not None and line.given.all():
            return line.values[None]
        return self.entries(random, np.arange(random.size)).reshape(self.count, *random.shape)

    def settled(self, line: Line, flat: np.ndarray) -> np.ndarray:
        """The given and the carried values at these flat positions, with 1 for the fresh."""
        values, given = np.ones((self.count, *flat.shape)), line.given.flat[flat]
        if line.values is not None:
            values[:, given] = line.values.flat[flat[given]]
        if line.fitted is not None and (carried := ~given & (line.sources.flat[flat] >= 0)).any():
            values[:, carried] = self.fitted.entries(line.fitted, line.sources.flat[flat[carried]])
        return values

    def _fresh(self, random: Random) -> np.ndarray:
        return self.sampler.cache(self.sampler.source(random), random, self)


def _drawn(random: Random, block: SampledBlock) -> Entries:
    """A variable's fresh entries, from its own line given its other entries."""
    line = block.line(random)

    def others(rows: Any) -> np.ndarray:
        return block.settled(line, np.arange(random.size).reshape(random.shape)[rows])

    return {random: line.conditional.draw(block, block.noise(random), block.count, others)}


def _drawn_given(group: Measured, block: SampledBlock) -> Entries:
    return conditioning.draw(group, block, block.noise(group.latents[0]))


def _shared(make: Callable[[SampledBlock], Entries]) -> Callable[[SampledBlock], Entries]:
    """The same, made once for all the threads that are at work on one block's draws."""
    lock, latest = threading.Lock(), OrderedDict[tuple[int, int], Entries]()

    def once(block: SampledBlock) -> Entries:
        with lock:
            if (key := (block.chain, block.draws.start)) not in latest:
                latest[key] = make(block)
                if len(latest) > 2:
                    latest.popitem(last=False)
            return latest[key]

    return once


def _drawn_by_label(random: Random, names: list[str], block: SampledBlock) -> Entries:
    """The entries for unseen labels, each from random numbers that depend on its label alone."""
    conditional, rank = block.line(random).conditional, len(random.events)
    chosen = conditional.wanted.reshape(*conditional.wanted.shape[:rank], -1)[..., 0]
    events = conditional.instance(block).at(np.broadcast_to(chosen, (block.count, *chosen.shape)))
    shape = (block.count, *random.shape[rank:])
    with pointing_at(random.span):
        values = noise.drawn_apart(events, names, shape, partial(block.noise, random))
    return {random: values.reshape(block.count, -1)}
