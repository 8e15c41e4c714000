"""Ancestral sampling for a prediction: each `~` line's fresh entries, drawn on demand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from jbayes.data.frozen import digest
from jbayes.errors import pointing_at
from jbayes.graph import Node, Random
from jbayes.graph.evaluate import aligned, compute
from jbayes.graph.nodes import Input, Loop, Take, per_event, randoms_in
from jbayes.graph.ops import chosen
from jbayes.graph.recurrence import Recurrence, Schedule
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.posterior.ancestral import Stepper
from jbayes.posterior.block import BaseBlock, Block, block_length
from jbayes.posterior.draws import Posterior
from jbayes.posterior.source_cache import Entries, Source, SourceCache
from jbayes.prediction import conditioning, noise
from jbayes.prediction.expectation import centre_of_symmetry
from jbayes.prediction.extension import Extension
from jbayes.prediction.lines import Line, uncensored
from jbayes.prediction.measurement import Measured

_CACHE_BYTES = 96_000_000
"""A block or two for each thread, since a prediction goes through its draws once."""
_LONGER = 10
"""Blocks of new levels may be this many times larger than others, so that most have one length."""
_JOINED = 4
"""Blocks that a forecast steps through together: a step of 4,000 draws costs two of 1,000."""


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
        self.cache = SourceCache(_CACHE_BYTES)
        self._past = 0 if base is None else base.draws.x.shape[-1]
        """The width of the fit's draws. A block of them must stay in its cache while it is read."""
        self._sources: dict[Any, Source] = {}
        self._steppers: dict[Recurrence, Stepper] = {}

    def line(self, random: Any) -> Line:
        """How a variable gets its values. A line that is not the model's own is drawn afresh."""
        if random not in self.lines:
            self.lines[random] = Line(random)
        return self.lines[random]

    @cached_property
    def replicates(self) -> dict[Node, Node]:
        """For an outcome that reads its own past, the node with a draw for each value that it has.

        Each is one step ahead: its line goes on reading the values themselves.
        """
        found: dict[Node, Node] = {}
        for random in self.graph.recurrences if self.base is not None else ():
            line = self.line(random)
            again = ~line.fresh & (line.sources < 0 if self.extension.new.tables else True)
            again = again if random.unscored is None else again & ~random.unscored
            if self.graph.variables[random.name].is_outcome and again.any() and not line.measures:
                twin = replace(random, data=None)
                events = per_event(random, again)[(..., *[None] * len(random.dist.event))]
                self.lines[twin] = Line(twin, np.where(events, np.nan, np.ones(random.shape)))
                found[random] = chosen(again, twin, random)
        return found

    def source(self, random: Random) -> Source:
        """What makes the variable's fresh entries."""
        group, recurrence = self.measured.get(random), self.graph.recurrences.get(random)
        if (key := recurrence or group or random) in self._sources:
            return self._sources[key]
        if recurrence:
            first = recurrence.lines[0]
            rng = partial(SampledBlock.noise, random=first, key=f"steps {self.key_of(first)}")
            source = self.stepper(recurrence).source(rng, self._past, _JOINED)
        elif group:
            length = block_length(conditioning.ARRAYS * group.width)
            source = Source(length, partial(_drawn_given, group))
        else:
            source = self._own_line(random)
        # Another thread may have been first.
        return self._sources.setdefault(key, source)

    def stepper(self, recurrence: Recurrence) -> Stepper:
        """What draws the fresh entries of lines that read their own past."""
        if recurrence not in self._steppers:
            fresh = {random: self.line(random).fresh for random in recurrence.lines}
            schedule = Schedule(recurrence, fresh, lambda random: uncensored(random.dist))
            self._steppers[recurrence] = Stepper(schedule, _settled)
        return self._steppers[recurrence]

    def stepped(self, node: Node) -> tuple[Random, np.ndarray] | None:
        """If a forecast computes all these entries of a loop: a line of it, and their columns."""
        if not (isinstance(node, Take) and isinstance(loop := node.source, Loop)):
            return None
        if not all(isinstance(index, Input) for index in node.indices):
            return None
        for line in randoms_in([loop]):
            recurrence = self.graph.recurrences.get(line)
            stepper = self.stepper(recurrence) if recurrence else None
            if stepper and any(stage.state is loop for stage in stepper.schedule.stages):
                numbers = np.full(loop.size, -1)
                numbers[stepper.held[loop]] = np.arange(len(stepper.held[loop]))
                indices = [index.value for index in node.indices]  # type: ignore[attr-defined]
                columns = compute(node, [numbers.reshape(loop.shape), *indices])
                return (line, columns) if (columns >= 0).all() else None
        return None

    def _own_line(self, random: Random) -> Source:
        line = self.line(random)
        width = line.conditional.width
        if line.centred:
            return Source(block_length(width), partial(_centred, random))
        if self._on_new_levels(random) and line.by_row:
            fresh = line.fresh.reshape(*random.shape[: len(random.events)], -1)
            events = np.asarray(fresh.all(axis=-1))
            # Two calls agree only if they cut the draws into the same blocks.
            length = block_length(width // _LONGER)
            affordable = events.sum() * block_length(1) <= noise.MOST_LEVELS_APART * length
            if affordable and np.array_equal(events, fresh.any(axis=-1)):
                names = noise.level_names(random.events, events)
                return Source(length, partial(_drawn_by_label, random, names))
        return Source(block_length(max(width, self._past // _LONGER)), partial(_drawn, random))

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

    def _needs(self, node: Node) -> Iterable[Node]:
        return () if self.sampler.stepped(node) else super()._needs(node)

    def _value(self, node: Node) -> np.ndarray:
        if not (found := self.sampler.stepped(node)):
            return super()._value(node)
        line, columns = found
        if line in self.values:
            return self.apply(node, [self(parent) for parent in node.parents])
        # This spares a second pass over the past.
        return self.sampler.cache(self.sampler.source(line), node.parents[0], self, columns)

    def line(self, random: Random) -> Line:
        return self.sampler.line(random)

    def noise(self, random: Random, key: str | None = None) -> np.random.Generator:
        """A generator for a variable's fresh entries, by default under the simulation's key."""
        key = self.sampler.key_of(random) if key is None else key
        if not key:
            # The fit drew its own gaps under the plain name.
            return self.rng(f"new {random.name}")
        return noise.generator(int(self.seed), random.name, key, self.chain, int(self.draws.start))

    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        line = self.line(random)
        if flat is not None:
            values, fresh = self.settled(line, flat), line.fresh.flat[flat]
            if fresh.any():
                values[:, fresh] = self._fresh(random, line.places[flat[fresh]])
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

    def _fresh(self, random: Random, places: Any = ...) -> np.ndarray:
        return self.sampler.cache(self.sampler.source(random), random, self, places)


def _drawn(random: Random, block: SampledBlock) -> Entries:
    """A variable's fresh entries, from its own line given its other entries."""
    line = block.line(random)
    others = partial(block.settled, line)
    return {random: line.conditional.draw(block, block.noise(random), block.count, others)}


class _NoNoise:
    """Passes for a generator, and makes a Gaussian's draw its mean."""

    def standard_normal(self, size: Any) -> np.ndarray:
        return np.zeros(size)


def _centred(random: Random, block: SampledBlock) -> Entries:
    """The fresh entries at the centre of their line. A Gaussian's is given its other entries."""
    line = block.line(random)
    conditional = line.conditional
    if random.dist.traits.gaussian:
        rng: Any = _NoNoise()
        return {random: conditional.draw(block, rng, block.count, partial(block.settled, line))}
    dist = conditional.instance(block)
    if (location := centre_of_symmetry(conditional.dist)) is not None:
        centre = aligned(block(location), location, 0, random.ndim)
    else:
        # So `LogNormal(m, s)` agrees with `exp(m + s * z)`.
        centre = (
            np.exp(dist.mu) if random.dist.family is DISTRIBUTIONS["LogNormal"] else dist.mean()
        )
    wanted = conditional.wanted
    return {random: np.broadcast_to(centre, (block.count, *wanted.shape))[:, wanted]}


def _settled(random: Random, flat: np.ndarray, block: SampledBlock) -> np.ndarray:
    line = block.line(random)
    if line.values is not None and np.all((line.given | line.fresh).flat[flat]):
        return np.nan_to_num(line.values.flat[flat], nan=1.0)[None]
    return block.settled(line, flat)


def _drawn_given(group: Measured, block: SampledBlock) -> Entries:
    return conditioning.draw(group, block, block.noise(group.latents[0]))


def _drawn_by_label(random: Random, names: list[str], block: SampledBlock) -> Entries:
    """The entries for unseen labels, each from random numbers that depend on its label alone."""
    conditional, rank = block.line(random).conditional, len(random.events)
    wanted = conditional.wanted.reshape(*conditional.wanted.shape[:rank], -1)[..., 0]
    wanted = np.broadcast_to(wanted, (block.count, *wanted.shape))
    with pointing_at(random.span):
        dist = conditional.instance(block)
        values = noise.drawn_apart(dist, wanted, names, partial(block.noise, random))
    return {random: values.reshape(block.count, -1)}
