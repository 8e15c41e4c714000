"""Ancestral sampling: each variable is drawn from its `~` line, given the values of its parents.

The parents' values come from an evaluator, which asks for them on demand. Gaps, parameters that
nothing observed depends on, predictions and the prior are all drawn by `Conditional`.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.compiler.terms import filled
from jbayes.errors import pointing_at
from jbayes.graph.evaluate import Evaluator, instantiate
from jbayes.graph.nodes import Dist, Node, Random, causes
from jbayes.graph.recurrence import Lagged, Recurrence
from jbayes.graph.rows import any_in_row, row_index, select_dist
from jbayes.library.distributions import Distribution
from jbayes.library.numerics import trailing
from jbayes.posterior.block import BaseBlock, block_length, width_of

_MODE_CANDIDATES = 100
"""Draws that are compared with the mean, to find the mode of any distribution cheaply."""

Entries = dict[Random, np.ndarray]
"""For some variables, the (draw, n) values of n of their entries."""


class Conditional:
    """The distribution of a variable's `wanted` entries, given its parents and its other entries.

    Only rows that have such entries are computed, so the cost goes with the gaps and not with the
    rows. `dist` replaces the variable's own.
    """

    def __init__(self, random: Random, wanted: np.ndarray, dist: Dist | None = None) -> None:
        self.random, self.dist, self.wanted = random, dist or random.dist, wanted
        self.rows: Any = ...
        """An index of the rows that are computed, which `dist` and `wanted` are cut down to."""
        if random.events and not random.dist.opaque and not (rows := any_in_row(wanted)).all():
            self.rows, self.wanted = np.flatnonzero(rows), wanted[rows]
            self.dist = select_dist(self.dist, random.events, row_index(self.rows, random.span))

    @property
    def parents(self) -> list[Node]:
        return [leaf for leaf, _ in self.dist.leaves()]

    @property
    def width(self) -> int:
        """The entries of the largest array that one draw needs."""
        return max(self.wanted.size, width_of(self.parents))

    def instance(self, value: Callable[[Node], np.ndarray]) -> Distribution:
        """The distribution of the `rows`, at these values of the parents."""
        return instantiate(self.dist, len(self.random.events), value)

    def draw(
        self,
        value: Callable[[Node], np.ndarray],
        rng: np.random.Generator | None,
        count: int,
        others: Callable[[Any], np.ndarray],
    ) -> np.ndarray:
        """The (draw, n) values of the n wanted entries; without `rng`, their most probable ones.

        `others` gives the variable's (draw, row, ...) values in some rows. It is called only if an
        event is wanted in part.
        """
        dist, shape = self.instance(value), (count, *self.wanted.shape)
        event = tuple(range(len(self.random.events), self.random.ndim))
        with pointing_at(self.random.span):
            if event and not np.array_equal(self.wanted.any(event), self.wanted.all(event)):
                given = others(self.rows)
                drawn = dist.conditional(rng or np.random.default_rng(0), given, ~self.wanted)
            else:
                drawn = _mode(dist, shape) if rng is None else dist.sample(rng, shape)
        return drawn.reshape(count, -1) if self.wanted.all() else drawn[:, self.wanted]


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
    return lambda rows: values[:, rows]


@dataclass(frozen=True, eq=False)
class Source:
    """Makes entries in blocks of `length` draws.

    The length depends on the model alone, so random draws do not depend on who asks for them.
    """

    length: int
    make: Callable[[Any], Entries]


class SourceCache:
    """What sources make for any block, with up to `most` bytes of the latest kept."""

    def __init__(self, most: int) -> None:
        self._cache: OrderedDict[tuple[Source, int, int], Entries] = OrderedDict()
        self._bytes, self._most = 0, most

    def __call__(self, source: Source, random: Random, block: BaseBlock) -> np.ndarray:
        draws = block.draws
        first = draws.start - draws.start % source.length
        parts = []
        for start in range(first, draws.stop, source.length):
            key = (source, block.chain, start)
            if key not in self._cache:
                with np.errstate(all="ignore"):
                    self._remember(key, source.make(block.of_same_chain(start, source.length)))
            parts.append(self._cache[key][random])
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole[draws.start - first : draws.stop - first]

    def _remember(self, key: tuple[Source, int, int], entries: Entries) -> None:
        while self._cache and self._bytes > self._most:
            self._bytes -= sum(each.nbytes for each in self._cache.popitem(last=False)[1].values())
        self._cache[key] = entries
        self._bytes += sum(each.nbytes for each in entries.values())


def step_by_step(
    recurrence: Recurrence,
    needed: Mapping[Random, np.ndarray] | None = None,
    sampled: Callable[[Random, Any], np.ndarray] | None = None,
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
            steps.append((lagged, np.flatnonzero(wanted), Conditional(lagged.line, wanted)))

    def make(block: BaseBlock) -> Entries:
        values = {lagged: repeated_data(lagged, block.count) for lagged in recurrence.lines}
        for lagged, whole in values.items():
            if sampled and lagged in needed:
                whole[:, needed[lagged]] = sampled(lagged, block)
        for number, (lagged, flat, step) in enumerate(steps):
            value = Evaluator(1, lambda x: values[x] if isinstance(x, Lagged) else block(x))
            rng = None if mode else block.rng(f"{lagged.name} {number}")
            drawn = step.draw(value, rng, block.count, rows_of(values[lagged]))
            values[lagged].reshape(block.count, -1)[:, flat] = drawn
        return {lagged: whole[:, ~lagged.known] for lagged, whole in values.items()}

    nodes = [node for line in recurrence.lines.values() for node in (line, *causes(line))]
    return Source(block_length(width_of(nodes)), make)
