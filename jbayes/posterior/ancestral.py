"""Ancestral sampling: each variable is drawn from its `~` line, given the values of its parents.

The parents' values come from an evaluator, which asks for them on demand. Gaps, parameters that
nothing observed depends on, predictions and the prior are all drawn by `Conditional`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jbayes.compiler.terms import filled
from jbayes.errors import pointing_at
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import Evaluator, instantiate
from jbayes.graph.formula import Fixed, Read
from jbayes.graph.nodes import Dist, Loop, Node, Op, Random, ancestors, randoms_in
from jbayes.graph.ops import constant
from jbayes.graph.recurrence import Schedule
from jbayes.graph.rows import any_in_row, dist_rows, row_index, select_dist, take_rows
from jbayes.library.distributions import Distribution
from jbayes.library.numerics import trailing
from jbayes.library.series import Series
from jbayes.posterior.block import BaseBlock, block_length, width_of
from jbayes.posterior.source_cache import Entries, Source

_MODE_CANDIDATES = 100
"""Draws that are compared with the mean, to find the mode of any distribution cheaply."""

_LONGER = 10
"""A series is drawn in blocks this many times larger than others: each takes every step again."""


class Conditional:
    """The distribution of a variable's `wanted` entries, given its parents and its other entries.

    Only rows that have such entries are computed, and of a series only the steps next to them. So
    the cost goes with the gaps and not with the rows. `dist` replaces the variable's own.
    """

    def __init__(self, random: Random, wanted: np.ndarray, dist: Dist | None = None) -> None:
        self.random, self.dist, self.wanted = random, dist or random.dist, wanted
        self.flat = np.arange(random.size).reshape(random.shape) if random.dist.event else None
        """The positions of the entries that `dist` and `wanted` are cut down to."""
        if random.events and not random.dist.opaque and not (rows := any_in_row(wanted)).all():
            index = row_index(np.flatnonzero(rows), random.span)
            self._cut(rows, select_dist(self.dist, random.events, index))
        if random.dist.traits.sequential and not (steps := _nearby(self.dist, wanted)).all():
            self._cut(np.s_[..., steps], _at_steps(self.dist, np.flatnonzero(steps)))

    def _cut(self, index: Any, dist: Dist) -> None:
        self.dist, self.wanted = dist, self.wanted[index]
        self.flat = None if self.flat is None else self.flat[index]

    @property
    def parents(self) -> list[Node]:
        return [leaf for leaf, _ in self.dist.leaves()]

    @property
    def width(self) -> int:
        """The entries of the largest array that one draw needs."""
        return max(self.wanted.size, width_of(self.parents))

    def instance(self, value: Callable[[Node], np.ndarray]) -> Distribution:
        """The distribution at these values of the parents."""
        return instantiate(self.dist, len(self.random.events), value)

    def draw(
        self,
        value: Callable[[Node], np.ndarray],
        rng: np.random.Generator | None,
        count: int,
        others: Callable[[Any], np.ndarray],
    ) -> np.ndarray:
        """The (draw, n) values of the n wanted entries; without `rng`, their most probable ones.

        `others` gives the variable's values at some flat positions. It is called only if an event
        is wanted in part.
        """
        given = partial(others, self.flat)
        with pointing_at(self.random.span):
            drawn = _draws(self.instance(value), rng, count, self.wanted, given)
        return drawn.reshape(count, -1) if self.wanted.all() else drawn[:, self.wanted]


def _nearby(dist: Dist, wanted: np.ndarray) -> np.ndarray:
    """The steps of a series given which the `wanted` ones are independent of the rest."""
    series, near = dist.series, np.zeros(wanted.shape[-1], bool)
    order = dist.arguments["phi"].shape[-1] if "phi" in dist.arguments else 1
    ranks = series.rank[wanted.reshape(-1, len(near)).any(axis=0)]
    near[series.order.take(ranks[:, None] + np.arange(-order, order + 1), mode="clip")] = True
    return near


def _at_steps(dist: Dist, steps: np.ndarray) -> Dist:
    """A sequential distribution of these steps, as if there were none between them."""
    series, axis = dist.series, Axis(len(steps))
    index = constant(steps, dist.span, (axis,))
    leaves = dist_rows(dist, dist.event[-1].size, 0)
    own = (take_rows([leaf], index)[0] if isinstance(leaf, tuple) else leaf for leaf in leaves)
    along = Series.sorted_by(series.step[steps], series.first[steps])
    dist = dist.with_leaves(own, dist.axes)
    return replace(dist, arguments={**dist.arguments, "along": along}, event=(axis,))


def _draws(
    dist: Distribution,
    rng: np.random.Generator | None,
    count: int,
    wanted: np.ndarray,
    given: Callable[[], np.ndarray],
) -> np.ndarray:
    """Whole events. One that is `wanted` in part keeps its other entries as they are `given`."""
    event, shape = tuple(range(-dist.event_rank, 0)), (count, *wanted.shape)
    if event and not np.array_equal(wanted.any(event), wanted.all(event)):
        return dist.conditional(rng or np.random.default_rng(0), given(), ~wanted)
    return _mode(dist, shape) if rng is None else dist.sample(rng, shape)


def _mode(dist: Distribution, shape: tuple[int, ...]) -> np.ndarray:
    """The most probable of the mean and of many draws that no seed changes."""
    rng, best = np.random.default_rng(0), np.broadcast_to(dist.mean(), shape)
    for _ in range(_MODE_CANDIDATES):
        other = dist.sample(rng, shape)
        # A point mass is more probable than any value that has only a density.
        ours, theirs = dist.atom(best), dist.atom(other)
        kept = np.where(ours == theirs, dist.logpdf(best) >= dist.logpdf(other), ours)
        best = np.where(trailing(kept, dist.event_rank), best, other)
    return best


def repeated_data(random: Random, count: int) -> np.ndarray:
    """A copy of the data for each draw, with a harmless value wherever it is unknown."""
    return np.repeat(filled(random)[None], count, axis=0)


def rows_of(values: np.ndarray) -> Callable[[Any], np.ndarray]:
    """These (draw, ...) values as the `others` of `Conditional.draw`."""
    return lambda flat: values.reshape(len(values), -1)[:, flat]


Settled = Callable[[Random, np.ndarray, Any], np.ndarray]
"""A block's (draw or 1, n) values at n flat positions of a line. Those to be drawn are ignored."""


class Stepper:
    """Draws a schedule's entries in turn, and feeds each back in, as a forecast does.

    Only the entries that are drawn or read are held, so a long past costs no memory.
    """

    def __init__(self, schedule: Schedule, settled: Settled) -> None:
        self.schedule, self.settled = schedule, settled
        stages = schedule.stages
        parts = [*stages, *(read for stage in stages for read in stage.formula.of_kind(Read))]
        self.held: dict[Any, np.ndarray] = {
            state: np.unique(np.concatenate(own))
            for state in schedule.states
            if (own := [part.flat.ravel() for part in parts if part.state is state])
        }
        self.places = {part: np.searchsorted(self.held[part.state], part.flat) for part in parts}
        self._pasts: dict[Loop, Callable[[BaseBlock], np.ndarray]] = {}
        self.fixed = [part for stage in stages for part in stage.formula.of_kind(Fixed)]

    def source(
        self, rng: Callable[[Any], np.random.Generator | None], width: int = 0, joined: int = 1
    ) -> Source:
        """Each line's drawn entries and each loop's `held` ones. `rng` is a block's generator.

        So many of the longest blocks may be `joined` into one.
        """
        width = max(
            width, width_of(part.node for part in self.fixed), *map(len, self.held.values())
        )
        length = joined * block_length(joined * width // _LONGER)
        return Source(length, lambda block: self.draw(block, rng(block)))

    def draw(self, block: BaseBlock, rng: np.random.Generator | None) -> Entries:
        # Draws lie side by side in memory, since a step takes all the draws of a few entries.
        held = {x: np.ones((block.count, len(at)), order="F") for x, at in self.held.items()}
        for state in held:
            self._settle(state, held[state], block)
        fixed = {part: np.asfortranarray(block(part.node)) for part in self.fixed}

        def leaf(events: Any, part: Fixed | Read) -> np.ndarray:
            if isinstance(part, Read):
                return held[part.state][:, self.places[part][events]]
            return fixed[part] if fixed[part].shape[1] == 1 else fixed[part][:, events]

        for stage, events in self.schedule.steps:
            values = stage.formula.values(partial(leaf, events))
            state, args = stage.state, [values[part] for part in stage.args]
            own = np.s_[:, self.places[stage][events]]
            if isinstance(state, Loop):
                held[state][own] = state.recursion.step(*args)
                continue
            dist, given = self.schedule.dists[state], partial(held[state].__getitem__, own)
            with pointing_at(state.span):
                wanted = stage.wanted[events]
                held[state][own] = _draws(dist.instance(args), rng, block.count, wanted, given)
        for stage in self.schedule.stages:
            if isinstance(stage.state, Random):
                held[stage.state] = _columns(held[stage.state], self.places[stage][stage.wanted])
        return {stage.state: held[stage.state] for stage in self.schedule.stages}

    def _settle(self, state: Random | Loop, values: np.ndarray, block: BaseBlock) -> None:
        """Fills in a state's entries that depend on nothing that is to be drawn."""
        others = np.ones(values.shape[1], bool)
        for stage in (stage for stage in self.schedule.stages if stage.state is state):
            others[self.places[stage][stage.wanted]] = False
        if not len(flat := self.held[state][others]):
            return
        if isinstance(state, Random):
            values[:, others] = self.settled(state, flat, block)
            return
        length = block_length(width_of([state]))
        for start in range(0, block.count, length):
            some = block.of_same_chain(block.draws.start + start, min(length, block.count - start))
            for line in self.schedule.dists:
                whole = self.settled(line, np.arange(line.size), some)
                some.values[line] = whole.reshape(-1, *line.shape)
            if state not in self._pasts:
                self._pasts[state] = _entries_of(state, flat, some.count)
            values[start : start + length, others] = self._pasts[state](some)


def _entries_of(loop: Loop, flat: np.ndarray, count: int) -> Callable[[BaseBlock], np.ndarray]:
    """A few entries of a loop. A long one is compiled with its arguments, which saves passes."""
    rows, columns = np.divmod(flat, loop.shape[1])
    opaque = any(isinstance(node, Op) and node.primitive.opaque for node in ancestors([loop]))
    if opaque or not loop.recursion.is_long(count):
        return lambda block: block.value(loop)[:, rows, columns]
    import jax

    from jbayes.backend.threads import own_settings

    randoms = randoms_in([loop])

    @jax.jit
    def run(*values: np.ndarray) -> Any:
        return Evaluator(1, dict(zip(randoms, values, strict=True)).__getitem__).full(loop)[
            :, rows, columns
        ]

    def entries(block: BaseBlock) -> np.ndarray:
        values = [block(random) for random in randoms]
        with own_settings():
            return np.asarray(run(*values))

    return entries


def _columns(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The columns at rising places, with no copy if they are consecutive."""
    consecutive = places[-1] - places[0] == len(places) - 1
    return values[:, places[0] : places[-1] + 1] if consecutive else values[:, places]
