"""Draws of a model's variables that are made on demand, from a fit's draws or from the prior."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.data.frozen import digest
from jbayes.errors import ModelError
from jbayes.graph import Axis, Input, Node, Random
from jbayes.graph.evaluate import instantiate
from jbayes.graph.nodes import causes
from jbayes.graph.ops import constant
from jbayes.graph.recurrence import Lagged
from jbayes.graph.rows import select_dist
from jbayes.posterior.block import Block, block_length, width_of
from jbayes.posterior.draws import Posterior, check_result, labelled
from jbayes.posterior.unknowns import Entries, Remembered, Source, step_by_step
from jbayes.prediction import conditioning, noise, refusals
from jbayes.prediction.extension import Extension, picked
from jbayes.prediction.lines import Line, uncensored
from jbayes.prediction.measurement import Measured
from jbayes.prediction.outcomes import Outcomes

if TYPE_CHECKING:
    import xarray as xr

_CACHE_BYTES = 24_000_000
_LONGER = 10
"""Blocks of new levels may be this many times larger than others, so that most have one length."""


class _Remembered(Remembered, threading.local):
    """Each thread has a cache of its own."""


class Simulation(Posterior):
    """Like a posterior, but a name stands for the new rows alone."""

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
        self.remembered = _Remembered(_CACHE_BYTES)
        self.notes: list[str] = []
        """What was done that the user may not expect, in words."""
        self.wanted: list[str] = []
        """The names that were asked for and checked."""
        self.key = key
        """What the new rows' noise depends on, besides the seed."""
        self.reader = Outcomes(extension.fitted, extension.graph, extension.new)
        self.totals: set[str] = set()
        """The quantities that sum over rows, and from which the context has been taken out."""
        self._sources: dict[Any, Source] = {}
        self._expressions: dict[str, Node] = {}

    @property
    def outcomes(self) -> list[str]:
        """The outcomes that are drawn: a supplied measurement is not one."""
        variables = self.graph.variables.values()
        return [v.name for v in variables if v.is_outcome and self.line(v.node).values is None]

    @property
    def continues(self) -> bool:
        """Whether the new rows are read as following all the fitted ones."""
        return self.extension.continues

    def line(self, random: Any) -> Line:
        """How a variable gets its values. A line that is not the model's own is drawn afresh."""
        if random not in self.lines:
            self.lines[random] = Line(random)
        return self.lines[random]

    @cached_property
    def _recurrence(self) -> Source:
        return step_by_step(self.graph.recurrence)

    def source(self, random: Random) -> Source:
        """What makes the variable's fresh entries."""
        if isinstance(random, Lagged):
            return self._recurrence
        group = self.measured.get(random)
        if (key := group or random) not in self._sources:
            if group:
                length = block_length(conditioning.ARRAYS * group.width)
                self._sources[key] = Source(length, partial(conditioning.draw, group))
            else:
                self._sources[key] = self._own_line(random)
        return self._sources[key]

    def _own_line(self, random: Random) -> Source:
        line = self.line(random)
        dist, flat = line.part
        width = max(flat.size, width_of(leaf for leaf, _ in dist.leaves()))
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

    def blocks(self, nodes: Sequence[Node] | None = None, width: int = 0) -> Iterator[Simulated]:
        length = block_length(max(width, width_of(self.graph.nodes if nodes is None else nodes)))
        for chain in range(self.shape[0]):
            for start in range(0, self.shape[1], length):
                yield Simulated(self, chain, slice(start, min(start + length, self.shape[1])))

    def expression(self, what: str | Node) -> Node:
        """A quantity for the context's rows and the new ones."""
        if not isinstance(what, str):
            return what
        if what not in self._expressions:
            node = self.reader.expression(what)
            if (total := self.extension.over_new_rows(node)) is not None:
                self.totals.add(what)
            self._expressions[what] = total or node
        return self._expressions[what]

    def node(self, what: str | Node) -> Node:
        return self.extension.new_part(self.expression(what)) if isinstance(what, str) else what

    def values(self, what: str | Node, entries: Any = None) -> np.ndarray:
        node = self.node(what)
        refusals.require_inputs(self, node)
        return super().values(node, entries)

    def array(self, what: str | Node, name: str | None = None) -> xr.DataArray:
        name = name or (what if isinstance(what, str) else "value")
        return self.label(self.values(what), what, name)

    def label(self, values: np.ndarray, what: str | Node, name: str) -> xr.DataArray:
        """The values of a quantity, with their coordinates."""
        whole = self.expression(what)
        counts = whole.boolean or (isinstance(whole, Random) and whole.dist.discrete)
        axes = tuple(self.extension.new_rows.get(axis, axis) for axis in whole.axes)
        like = Node(axes=axes, span=whole.span, levels=whole.levels, boolean=counts)
        return labelled(values, like, name, self.graph.dims(whole, name))

    def observed(self, name: str) -> np.ndarray:
        """An observed variable's values in the data, as numbers with NaN at the gaps."""
        variable = self.graph.variables[name]
        part = self.extension.new_part(constant(variable.data, variable.span, variable.axes))
        assert isinstance(part, Input)
        return part.value

    def rows(self, name: str, positions: Any = None) -> Node:
        """A node for some rows alone. An observed variable is replicated from its `~` line."""
        variable = self.graph.variables[name]
        random = self.expression(name)
        if not random.ndim:
            return random
        axis = random.axes[0]
        size = self.extension.new_rows.get(axis, axis).size
        chosen = np.arange(axis.size - size, axis.size)[... if positions is None else positions]
        if not isinstance(random, Random) or variable.role != "observed":
            return picked(random, 0, chosen)
        if not self.line(random).by_row:
            return picked(random if variable.is_outcome else replace(random, data=None), 0, chosen)
        rows = constant(chosen, random.span, (Axis(len(chosen), "rows"),))
        dist = select_dist(uncensored(random.dist), random.events, rows)
        return replace(random, dist=dist, axes=(*rows.axes, *random.axes[1:]), data=None)

    def mean(self, what: str | Node) -> np.ndarray:
        """The (chain, draw, *shape) expected values of a `~` line, NaN where none is known."""
        node = self.expression(what)
        node = self.rows(what) if isinstance(what, str) and self.extension.appends else node
        check_result(node, self.shape + node.shape)
        found = np.full(self.shape + node.shape, np.nan)
        if isinstance(node, Random):
            node = replace(node, dist=uncensored(node.dist), data=None)
            refusals.require_inputs(self, node)
            del self.lines[node]
            for block in self.blocks(causes(node), node.size):
                with np.errstate(all="ignore"):
                    found[block.chain, block.draws] = block.distribution(node).mean()
        return found


class Simulated(Block):
    """A block of a simulation."""

    posterior: Simulation

    @cached_property
    def fitted(self) -> Block:
        """The same draws of the fit."""
        assert self.posterior.base is not None
        return Block(self.posterior.base, self.chain, self.draws)

    def noise(self, random: Random, key: str | None = None) -> np.random.Generator:
        """A generator for a variable's fresh entries, by default under the simulation's key."""
        key = self.posterior.key_of(random) if key is None else key
        if not key:
            # The fit drew its own gaps under the plain name.
            return self.rng(f"new {random.name}")
        # Among thousands of labels, two would share the 32-bit checksum that `rng` takes.
        stream = int.from_bytes(hashlib.sha256(f"{random.name} {key}".encode()).digest()[:16])
        return np.random.default_rng([self.posterior.seed, stream, self.chain, self.draws.start])

    def entries(self, random: Random, flat: np.ndarray | None = None) -> np.ndarray:
        line = self.posterior.line(random)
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
        return self.posterior.remembered(self.posterior.source(random), random, self)


def _drawn(random: Random, block: Any) -> Entries:
    """A variable's fresh entries, from its own line given its other entries."""
    line = block.posterior.line(random)
    dist, flat = line.part
    instance = instantiate(dist, len(random.events), block)
    rng = block.noise(random)
    fresh = line.fresh.ravel()[flat]
    try:
        if not fresh.all():
            return {random: instance.conditional(rng, block.settled(line, flat), ~fresh)[:, fresh]}
        return {random: instance.sample(rng, (block.count, *flat.shape)).reshape(block.count, -1)}
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, error.span or random.span) from None


def _shared(make: Callable[[Block], Entries]) -> Callable[[Block], Entries]:
    """The same, made once for all the threads that are at work on one block's draws."""
    lock, latest = threading.Lock(), OrderedDict[tuple[int, int], Entries]()

    def once(block: Block) -> Entries:
        with lock:
            if (key := (block.chain, block.draws.start)) not in latest:
                latest[key] = make(block)
                if len(latest) > 2:
                    latest.popitem(last=False)
            return latest[key]

    return once


def _drawn_by_label(random: Random, names: list[str], block: Any) -> Entries:
    """The entries for unseen labels, each from random numbers that depend on its label alone."""
    line, rank = block.posterior.line(random), len(random.events)
    dist, flat = line.part
    chosen = line.fresh.ravel()[flat].reshape(*flat.shape[:rank], -1)[..., 0]
    events = instantiate(dist, rank, block).at(
        np.broadcast_to(chosen, (block.count, *chosen.shape))
    )
    shape = (block.count, *random.shape[rank:])
    try:
        values = noise.drawn_apart(events, names, shape, partial(block.noise, random))
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, error.span or random.span) from None
    return {random: values.reshape(block.count, -1)}
