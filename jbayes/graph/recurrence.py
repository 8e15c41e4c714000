"""`~` lines that read their own earlier entries, directly or through each other.

Such a line's distribution is computed from the line's own node. A random variable's value is not
computed from its distribution, so the density needs no loop. Drawing the entries does: each is
drawn after those that it reads.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from jbayes.errors import ModelError
from jbayes.graph.axes import where_in
from jbayes.graph.dependence import behind, reach
from jbayes.graph.evaluate import before_sampling, instantiate
from jbayes.graph.formula import Formula, Part, Read, whole_series
from jbayes.graph.nodes import Dist, Input, Loop, Node, Op, Random, ancestors, causes, randoms_in
from jbayes.graph.ops import constant
from jbayes.graph.rows import any_in_row


def tie(random: Random, dist: Dist) -> None:
    """Gives a line the distribution that reads it. No other change is ever made to a node."""
    object.__setattr__(random, "dist", dist)


def find_recurrences(randoms: Sequence[Random], names: Collection[str]) -> Iterator[Recurrence]:
    """The cycles among the lines. Each has a line with one of these names."""
    done: set[Random] = set()
    for random in randoms:
        if random.name in names and random not in done:
            before = set(behind(causes(random)))
            lines = [r for r in randoms if r in before and random in behind(causes(r))]
            done.update(lines)
            yield from [Recurrence(tuple(lines))] if lines else []


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Lines that each depend on all the others' entries, or one that depends on its own."""

    lines: tuple[Random, ...]

    def reads_itself(self, node: Node) -> bool:
        """Whether a node is computed from any of the lines."""
        return any(random in self.lines for random in randoms_in([node]))

    def opened(self, line: Random) -> Random:
        """The line with blanks for the arguments that read the series. It has the same support."""
        leaves = (
            constant(np.broadcast_to(np.nan, leaf.shape), leaf.span, leaf.axes)
            if self.reads_itself(leaf)
            else leaf
            for leaf in causes(line)
        )
        return replace(line, dist=line.dist.with_leaves(leaves, line.dist.axes))

    @cached_property
    def unknown(self) -> Schedule:
        """The schedule of all the entries that have no data."""
        return Schedule(self, {line: ~line.known for line in self.lines})

    def informed(self, entries: Mapping[Random, np.ndarray]) -> dict[Random, np.ndarray]:
        """The unknown entries that a density needs if it has these. A parameter is needed whole."""
        if not any(mask.any() for mask in entries.values()):
            return dict(entries)
        whole = {line: mask | (line.data is None) for line, mask in entries.items()}
        return self.unknown.with_their_past(whole)

    def check(self) -> None:
        """Refuse lines that do not define their entries one after another, on a fixed support."""
        for line in self.lines:
            if not (line.dist.discrete or line.dist.opaque) and self._bounds_move(line):
                raise ModelError(
                    f"The bounds of `{line.name}` depend on its own unknown entries.",
                    "Use fixed bounds, or model the steps and add them up with `cumsum`."
                    if line.data is None
                    else "Use fixed bounds, or fill its gaps in.",
                    line.span,
                )
        _ = self.unknown.steps

    def _bounds_move(self, line: Random) -> bool:
        def value(node: Node) -> np.ndarray:
            if isinstance(node, Input):
                return node.filled
            return np.full((1,) * node.ndim, np.nan if self.reads_itself(node) else 1.0)

        if before_sampling(line).coordinates is not None:
            return False
        with np.errstate(all="ignore"):
            bounds = instantiate(line.dist, len(line.events), value).bounds()
        return any(np.isnan(end).any() for end in bounds)


@dataclass(frozen=True, eq=False)
class Stage:
    """The events of one line or loop that are to be filled in, and their arguments."""

    state: Random | Loop
    flat: np.ndarray
    """The (event, *shape of one) flat positions of their entries."""
    wanted: np.ndarray
    """Which of those are to be filled in."""
    formula: Formula
    args: Sequence[Part]
    start: int
    """The number of its first event, among those of all the stages."""


class Schedule:
    """The order in which the `wanted` entries of a recurrence can be drawn.

    The steps of `=` cycles that read those entries are computed in their turn. `dist` gives the
    distribution that a line is drawn from.
    """

    def __init__(
        self,
        recurrence: Recurrence,
        wanted: Mapping[Random, np.ndarray],
        dist: Callable[[Random], Dist] = lambda line: line.dist,
    ) -> None:
        self.dists = {line: dist(line) for line in recurrence.lines}
        leaves = [leaf for each in self.dists.values() for leaf, _ in each.leaves()]
        loops = [n for n in ancestors(leaves) if isinstance(n, Loop) and recurrence.reads_itself(n)]
        marks = reach(loops, {line: mask for line, mask in wanted.items() if mask.any()})
        self.states: list[Random | Loop] = [*recurrence.lines, *loops]
        self.stages: list[Stage] = []
        self.size = 0
        """The number of events in all the stages."""
        for state in (state for state in self.states if state in marks):
            self.stages.append(self._stage(state, marks[state]))
            self.size += len(self.stages[-1].flat)

    def _stage(self, state: Random | Loop, mask: np.ndarray) -> Stage:
        rank = len(state.events) if isinstance(state, Random) else 1
        by_event = mask.reshape(-1, *state.shape[rank:])
        events = np.flatnonzero(any_in_row(by_event))
        flat = np.arange(state.size).reshape(by_event.shape)[events]
        used = np.ones(len(events), bool)
        if isinstance(state, Loop):
            formula = Formula(self.states, state.args)
            args = [formula.argument(arg, (events,), arg.ndim - 1, used) for arg in state.args]
            for k in state.recursion.lags:
                within = (state.recursion.steps[events] >= k)[:, None]
                past = np.broadcast_arrays(np.where(within, flat - k * flat.shape[1], flat), within)
                args.append(formula.added(Read(state, *past)))
        else:
            dist = self.dists[state]
            if dist.opaque:
                raise ModelError(
                    f"`{state.name}` reads its own past through a NumPyro class that reads across"
                    " rows, so it cannot be drawn one step at a time.",
                    "Give the class only each row's own values.",
                    dist.span,
                )
            formula = Formula(self.states, (leaf for leaf, _ in dist.leaves()))
            index = np.unravel_index(events, state.shape[:rank]) if rank else ()
            args = [formula.argument(leaf, index, core, used) for leaf, core in dist.leaves()]
        return Stage(state, flat, by_event[events], formula, args, self.size)

    @cached_property
    def _reads(self) -> Any:
        """A sparse matrix of the events, in which each row marks those that it reads."""
        owners = {state: np.full(state.size, -1) for state in self.states}
        for stage in self.stages:
            owners[stage.state][stage.flat[stage.wanted]] = stage.start + stage.wanted.nonzero()[0]
        links = [np.zeros((2, 0), int)]
        for stage in self.stages:
            for read in stage.formula.of_kind(Read):
                sources = owners[read.state][read.flat]
                linked = read.used & (sources >= 0)
                links.append(np.stack([stage.start + linked.nonzero()[0], sources[linked]]))
        ends = np.hstack(links)
        return scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(self.size,) * 2)

    def with_their_past(self, entries: Mapping[Random, np.ndarray]) -> dict[Random, np.ndarray]:
        """These of the wanted entries, with all that their distributions read in turn."""
        stages = {s.state: s for s in self.stages if isinstance(s.state, Random)}
        seeds = [s.start + entries[x].flat[s.flat].nonzero()[0] for x, s in stages.items()]
        found = {line: np.zeros(line.shape, bool) for line in entries}
        if sum(map(len, seeds)):
            starts = np.concatenate(seeds)
            distances = scipy.sparse.csgraph.dijkstra(self._reads, indices=starts, min_only=True)
            for line, stage in stages.items():
                read = np.isfinite(distances[stage.start :][: len(stage.flat)])
                found[line].flat[stage.flat[read]] = stage.wanted[read]
        return found

    @cached_property
    def steps(self) -> list[tuple[Stage, slice | np.ndarray]]:
        """Batches of one stage's events, each of which reads only those of earlier batches."""
        if not self.size:
            return []
        depths = _depths(self._reads)
        if (depths < 0).any():
            raise self._circular(depths < 0)
        stages = np.repeat(np.arange(len(self.stages)), [len(s.flat) for s in self.stages])
        keys = depths * len(self.stages) + stages
        order = np.argsort(keys, kind="stable")
        cuts = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), self.size]
        steps: list[tuple[Stage, slice | np.ndarray]] = []
        for start, stop in itertools.pairwise(cuts):
            stage = self.stages[stages[order[start]]]
            first, last = (int(order[at]) - stage.start for at in (start, stop - 1))
            in_a_row = last - first == stop - start - 1
            events = slice(first, last + 1) if in_a_row else order[start:stop] - stage.start
            steps.append((stage, events))
        return steps

    def _circular(self, stuck: np.ndarray) -> ModelError:
        stage = next(s for s in self.stages if stuck[s.start :][: len(s.flat)].any())
        line = stage.state
        assert isinstance(line, Random)
        for node in ancestors(causes(line)):
            whole = type(node) is Op and any(node.cores) and not node.primitive.moves
            if whole and node in stage.formula.moving and node.ndim == node.core:  # type: ignore[attr-defined]
                return whole_series(node)
        entries = np.zeros(line.shape, bool)
        entries.flat[stage.flat[stuck[stage.start :][: len(stage.flat)]]] = True
        return ModelError(
            f"The unknown entries of `{line.name}`{where_in(line.axes, entries)} are among the"
            " arguments of their own distribution, so the line does not define them.",
            "Let each entry depend on earlier ones alone, as in `y ~ Normal(rho * lag(y), s)`, with"
            " one order for every `lag`; or model them jointly, with `MvNormal`.",
            line.span,
        )


def _depths(reads: Any) -> np.ndarray:
    """The longest chain of events before each, or -1 if it follows a cycle (Kahn, 1962)."""
    readers = reads.T.tocsr()
    starts, targets = readers.indptr.tolist(), readers.indices.tolist()
    waiting = np.diff(reads.indptr).tolist()
    ready = [event for event, count in enumerate(waiting) if not count]
    depths = [-1 if count else 0 for count in waiting]
    for event in ready:
        for reader in targets[starts[event] : starts[event + 1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                depths[reader] = depths[event] + 1
                ready.append(reader)
    return np.array(depths)
