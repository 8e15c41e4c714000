"""Discrete unknowns that form chains, summed out in time linear in their length.

Two unknown entries are neighbours if an entry of some term reads both. A breadth-first search from
one end sorts them into *steps*, so that neighbours are at most a step apart. Whatever its order,
and however many variables it couples, the model is then a first-order chain over the joint states
of the steps. Separate chains are laid end to end.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbayes import limits
from jbayes.compiler.elimination import (
    FEW_STATES,
    AtEachState,
    Grouping,
    Latent,
    StateTable,
    sum_by,
    varying,
)
from jbayes.compiler.terms import Term, filled
from jbayes.graph.dependence import owners
from jbayes.graph.evaluate import Evaluator, compute, stretched
from jbayes.graph.nodes import Input, Node, Take, ancestors
from jbayes.graph.rows import any_in_row, first_rows, take_rows
from jbayes.library import markov, xp
from jbayes.library.numerics import broadcast_against, times
from jbayes.library.xp import Array

_MOST_JOINT_STATES = 64
"""Of a step with several entries. The cost goes as the square: past this, Metropolis wins."""
_MOST_READ = 12
"""Entries that one entry of a term may read: two steps of so many states hold no more."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _View(Node):
    """Stands for entries of a latent at fixed positions, as in `z`, `lag(z)` or `z[day]`."""

    numbers: np.ndarray
    """Of each entry among the unknowns of all the latents, or -1 where it is known."""
    data: np.ndarray


@dataclass(frozen=True, eq=False)
class _Read:
    """One unknown that a term's entries read through a view. An entry may read several."""

    view: _View
    mask: np.ndarray
    """The view's entries that serve as this one."""
    numbers: np.ndarray
    """For each of the term's entries, the unknown's number, or -1."""


def _is_fixed_gather(node: Node) -> bool:
    return isinstance(node, Take) and all(isinstance(index, Input) for index in node.indices)


def _gathering_first(root: Node, randoms: Sequence[Node]) -> Node:
    """The same values, with `lag(P[z])` computed as `P[lag(z)]`."""
    new, moving = {random: random for random in randoms}, varying([root], randoms)
    for node in (n for n in ancestors([root]) if n in moving and n not in new):
        source, *rest = parents = [new.get(parent, parent) for parent in node.parents]
        if _is_fixed_gather(node) and [index.ndim for index in rest] == [1]:
            (new[node],) = take_rows([(source, node.first - source.ndim)], rest[0])  # type: ignore[attr-defined]
        else:
            new[node] = node.with_parents(parents)
    return new[root]


def _with_views(root: Node, latents: Sequence[Latent]) -> Node:
    """The node with a view in place of each latent, and of each fixed gather of one."""
    new: dict[Node, Node] = {}
    start = 0
    for latent in latents:
        random, numbers = latent.random, np.full(latent.random.shape, -1)
        numbers[latent.entries] = start + np.arange(latent.size)
        new[random] = _View(axes=random.axes, span=root.span, numbers=numbers, data=filled(random))
        start += latent.size
    root = _gathering_first(root, list(new))
    for node in (n for n in ancestors([root]) if not new.keys().isdisjoint(n.parents)):
        source, *rest = parents = [new.get(parent, parent) for parent in node.parents]
        if isinstance(source, _View) and _is_fixed_gather(node):
            at = [index.filled for index in rest]  # type: ignore[attr-defined]
            numbers, data = (
                stretched(compute(node, [each, *at]), node.shape)
                for each in (source.numbers, source.data)
            )
            new[node] = _View(axes=node.axes, span=node.span, numbers=numbers, data=data)
        else:
            new[node] = node.with_parents(parents)
    return new[root]


def _reads(node: Node) -> Iterator[_Read]:
    """What the node's entries read. One that reads several of a view's takes all between them."""
    for view in (each for each in ancestors([node]) if isinstance(each, _View)):
        unknown = view.numbers >= 0
        if not unknown.any() or (ends := owners([node], view, unknown).get(node)) is None:
            continue
        (first, last), ranks = ends, np.cumsum(unknown).reshape(view.shape) - 1
        width = int((last - first).max()) + 1
        for place in range(width):
            rank = first + (place - first) % width
            rank = np.where((last >= 0) & (rank <= last), rank, -1)
            numbers = np.append(view.numbers[unknown], -1)[rank]
            yield _Read(view, unknown & (ranks % width == place), np.asarray(numbers))


def _steps(reads: Sequence[Sequence[_Read]], count: int) -> np.ndarray:
    """Each unknown's step, by the level structure of Gibbs, Poole and Stockmeyer (1976)."""
    from scipy.sparse import coo_array, csgraph

    pairs = (pair for each in reads for pair in itertools.combinations(each, 2))
    ends = np.hstack(
        [np.zeros((2, 0), int), *([a.numbers.ravel(), b.numbers.ravel()] for a, b in pairs)]
    )
    ends = ends[:, (ends >= 0).all(axis=0)].astype(np.int32)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count)).tocsr()
    chains, chain = csgraph.connected_components(graph, directed=False)

    def levels(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = csgraph.dijkstra(graph, False, starts, unweighted=True, min_only=True).astype(int)
        deepest = np.zeros(chains, int)
        np.maximum.at(deepest, chain, found)
        return found, deepest

    def one_of_each(among: np.ndarray) -> np.ndarray:
        return among[np.unique(chain[among], return_index=True)[1]]

    # From anywhere to one end, from there to all of the other end, and from that back.
    level, deepest = levels(one_of_each(np.arange(count)))
    level, deepest = levels(one_of_each(np.flatnonzero(level == deepest[chain])))
    level, deepest = levels(np.flatnonzero(level == deepest[chain]))
    return (np.cumsum(deepest + 1) - deepest - 1)[chain] + level


class _Alike(AtEachState):
    """Holds data that is the same in every row at length 1, so that `P[lag(z)]` has no rows."""

    def _value(self, node: Node) -> Array:
        value = super()._value(node)
        if isinstance(node, Input) and node.ndim and np.all(node.filled == node.filled[:1]):
            return value[(slice(None),) * self.lead + (slice(1),)]
        return value


@dataclass(frozen=True, eq=False)
class _Piece:
    """The entries of a term that read the same places in their step and the one before."""

    node: Node
    steps: np.ndarray
    """For each of the node's entries, its step, or -1 if it is not of this piece."""
    entries: np.ndarray
    """For each of the node's entries, the flat position in the term."""
    views: Mapping[Node, np.ndarray]
    """The (state before, state, *shape) value of each."""

    def values(self, evaluate: Evaluator) -> Array:
        """(state before, state, ..., *shape)."""
        each = _Alike(evaluate, varying([self.node], self.views), axes=2)
        for view, value in self.views.items():
            each.values[view] = value[:, :, *[None] * evaluate.lead]
        return each(self.node)

    def by_step(self, evaluate: Evaluator, count: int) -> Array:
        """(state before, state, ..., step)."""
        values, steps = self.values(evaluate), self.steps
        if values.shape[values.ndim - steps.ndim :] == (1,):
            rows = np.bincount(steps[steps >= 0], minlength=count)
            return times(1.0 * rows, values) if rows.max() > 1 else xp.where(rows > 0, values, 0.0)
        if steps.shape == (count,) and np.all((steps == np.arange(count)) | (steps < 0)):
            return xp.where(steps < 0, 0.0, values)
        return sum_by(values, steps, count)


class Chain(StateTable):
    """A table whose groups are steps, so that a term's entry may also read the group before."""

    divisible = False
    last_states: np.ndarray | None = None
    """The (draw, end) states at the `ends`, if paths are drawn given those."""

    def __init__(
        self, latents: Sequence[Latent], reads: Mapping[Term, tuple[Node, Sequence[_Read]]]
    ) -> None:
        self._reads = reads
        self._steps = _steps([own for _, own in reads.values()], sum(x.size for x in latents))
        super().__init__(latents, list(reads))
        # The groups are the steps in the order of `markov.log_sum`. Those added stay in state 0.
        self.lanes = markov.lanes_for(self.count, self.states)
        self.count += -self.count % self.lanes
        places = markov.transposed(np.arange(self.count), self.lanes)
        self.in_order = np.argsort(places)
        """The step that each group is."""
        self.groups = [places[steps] for steps in self.groups]
        self.terms = {term: np.asarray(places[steps]) for term, steps in self.terms.items()}

    def _grouped(self, terms: Sequence[Term]) -> Grouping:
        """An entry of a term belongs to the last step that it reads, or else to the first."""
        steps, owned = np.append(self._steps, 0), {}
        for term, (node, reads) in self._reads.items():
            owned[term] = np.max([np.zeros(node.shape, int), *(steps[r.numbers] for r in reads)], 0)
        ends = np.cumsum([latent.size for latent in self.latents])
        return np.split(self._steps, ends[:-1]), owned, int(steps.max()) + 1

    @cached_property
    def ends(self) -> np.ndarray:
        """The steps that no later one reads."""
        steps, going_on = np.append(self._steps, self.count), []
        for term, (_, reads) in self._reads.items():
            later = self.in_order[self.terms[term]]
            going_on += [steps[read.numbers][steps[read.numbers] < later] for read in reads]
        return np.setdiff1d(self._steps, np.concatenate(going_on))

    def at_steps(self, steps: np.ndarray) -> Chain:
        """A copy whose `links` are those of some steps alone, in this order."""
        groups, numbers = np.argsort(self.in_order)[steps], np.full(self.count + 1, -1)
        numbers[groups] = np.arange(len(steps))
        part = copy.copy(self)
        part.count = len(steps)
        part._repeated = None if self._repeated is None else self._repeated[:, groups]
        part._pieces = {
            term: [
                part._piece(p.node, at, p.views) for p in own if (at := numbers[p.steps]).max() >= 0
            ]
            for term, own in self._pieces.items()
        }
        return part

    def given(self, last_states: np.ndarray) -> Chain:
        """A copy that draws the paths to these states."""
        twin = copy.copy(self)
        twin._pieces, twin.last_states = self._pieces, last_states
        return twin

    @cached_property
    def _pieces(self) -> dict[Term, list[_Piece]]:
        return {term: list(self._pieces_of(term)) for term in self.terms}

    def _pieces_of(self, term: Term) -> Iterator[_Piece]:
        (node, reads), steps = self._reads[term], self.terms[term]
        step = np.concatenate(self.groups)
        starts, columns = np.cumsum([0, *self.widths]), np.hstack(self.settings).T
        column = np.concatenate([s + own for s, own in zip(starts, self.slots, strict=False)])
        # The states of each slot in the step before, and then in the step itself.
        states = [*columns[:, :, None], *columns[:, None, :]]
        places = [
            np.where(n < 0, -1, column[n] + len(columns) * (step[n] == steps)).ravel()
            for n in (read.numbers for read in reads)
        ]
        kinds = np.zeros(node.size, int)
        for each in places:
            kinds = np.unique(kinds * (len(states) + 1) + each, return_inverse=True)[1]
        for kind, first in enumerate(np.unique(kinds, return_index=True)[1]):
            views: dict[Node, np.ndarray] = {
                view: view.data[None, None] for view in ancestors([node]) if isinstance(view, _View)
            }
            for read, place in zip(reads, places, strict=True):
                if place[first] >= 0:
                    value = states[place[first]][:, :, *[None] * read.view.ndim]
                    alone = sum(other.view is read.view for other in reads) == 1
                    view = read.view
                    views[view] = value if alone else np.where(read.mask, value, views[view])
            yield self._piece(node, np.where(kinds.reshape(node.shape) == kind, steps, -1), views)

    def _piece(self, node: Node, steps: np.ndarray, views: Mapping[Node, np.ndarray]) -> _Piece:
        """Only its own rows are computed; in the order of the steps, if that spares a scatter."""
        entries = np.arange(node.size).reshape(node.shape)
        if not node.ndim:
            return _Piece(node, steps, entries, views)
        rows = np.flatnonzero(any_in_row(steps >= 0))
        steps = steps[rows]
        if node.ndim == 1 and 2 * len(rows) > self.count and np.bincount(steps).max() == 1:
            in_order, own = np.full(self.count, rows[0]), np.full(self.count, -1)
            in_order[steps], own[steps] = rows, steps
            rows, steps = in_order, own
        return _Piece(first_rows(node, rows), steps, entries[rows], views)

    @property
    def nodes(self) -> list[Node]:
        return [piece.node for pieces in self._pieces.values() for piece in pieces]

    def sizes(self) -> list[int]:
        return [self.states**2 * max(term.node.size, self.count) for term in self.terms]

    def affordable(self) -> bool:
        if sum(self.widths) > 1 and self.states > _MOST_JOINT_STATES:
            return False
        return self.states <= FEW_STATES or sum(self.sizes()) <= limits.ENUMERATION

    def links(self, evaluate: Evaluator, without: Term | None = None) -> Array:
        """The (state before, state, ..., step) log densities, if need be without one term."""
        pieces = (p for term, own in self._pieces.items() if term is not without for p in own)
        links: Array = sum(piece.by_step(evaluate, self.count) for piece in pieces)
        if self._repeated is not None:
            links = xp.where(self._repeated[:, *[None] * evaluate.lead], -np.inf, links)
        return broadcast_against(links, (self.states,) * 2 + (1,) * (evaluate.lead + 1))

    def _entries(self, evaluate: Evaluator, term: Term) -> Array:
        parts, places = [], []
        for piece in self._pieces[term]:
            values, own = stretched(piece.values(evaluate), piece.steps.shape), piece.steps >= 0
            parts.append(values.reshape((*values.shape[: 2 + evaluate.lead], -1)))
            places.append(np.where(own, piece.entries, term.node.size).ravel())
        lead = np.broadcast_shapes(
            (1, self.states, *parts[0].shape[2:-1]), *(p.shape[:-1] for p in parts)
        )
        whole = xp.concatenate([xp.broadcast_to(p, lead + p.shape[-1:]) for p in parts], axis=-1)
        order = np.argsort(np.concatenate(places), kind="stable")[: term.node.size]
        return xp.take(whole, order, axis=-1).reshape((-1, *lead[2:], *term.node.shape))

    def entries(self, evaluate: Evaluator) -> dict[Term, Array]:
        """The cases are the states, or the pairs of them for a term that reads the step before."""
        return {term: self._entries(evaluate, term) for term in self.terms}

    def log_density(self, evaluate: Evaluator) -> Array:
        return markov.log_sum(self.links(evaluate), self.lanes)

    def _picked(self, evaluate: Evaluator, uniforms: Array, best: bool) -> Array:
        links = broadcast_against(
            markov.transposed(self.links(evaluate), self.lanes), uniforms.shape
        )
        if self.last_states is not None:
            links, others = (
                np.array(links),
                np.arange(self.states)[:, None, None] != self.last_states,
            )
            links[..., self.ends] += np.where(others, -np.inf, 0.0)
        path = markov.path(links, uniforms, best)
        return markov.transposed(path, self.count // self.lanes)

    def pointwise(self, evaluate: Evaluator, term: Term, copies: Array = 1.0) -> np.ndarray:
        others = self.links(evaluate, without=term)
        links = others + sum(piece.by_step(evaluate, self.count) for piece in self._pieces[term])
        around = markov.surroundings(markov.transposed(links, self.lanes))
        others = others + markov.transposed(around, self.count // self.lanes)
        own = self._entries(evaluate, term)
        cases = others.reshape(-1, len(own), *others.shape[2:])
        others = markov.log_total(cases) if len(cases) > 1 else cases[0]
        return self._left_out(term, own, others, copies)


def as_chain(latents: Sequence[Latent], terms: Sequence[Term]) -> Chain | None:
    """The latents as a chain, if its steps have few enough states."""
    reads = {}
    for term in terms:
        node = _with_views(term.node, latents)
        reads[term] = node, list(itertools.islice(_reads(node), _MOST_READ + 1))
        if len(reads[term][1]) > _MOST_READ:
            return None
    chain = Chain(latents, reads)
    return chain if chain.affordable() else None
