"""The terms of the log density, and which unknown entries they need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.errors import Span
from jbayes.graph.axes import Axis
from jbayes.graph.dependence import owners
from jbayes.graph.likelihood import log_likelihood, of_gaps
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, Scoring, ancestors, is_op, per_event
from jbayes.graph.ops import chosen, constant, density, gufunc
from jbayes.graph.possible import states
from jbayes.graph.rebuilding import rebuilt
from jbayes.graph.rows import first_rows
from jbayes.graph.ties import Free, Tied
from jbayes.library import primitives as prim


@dataclass(frozen=True, eq=False)
class Term:
    """A node whose entries add to the log density."""

    name: str
    span: Span
    node: Node
    dist: Dist | None = None
    """If the node is no more than `dist`'s log density; its arguments are then `node`'s own."""
    rows: np.ndarray | None = None
    """The variable's rows that the node's stand for, if they are not all of them."""
    note: str = ""
    """What a rewrite did to it, in words."""

    def parts(self) -> tuple[Node, dict[str, Node]]:
        """The value and the arguments by spelling, for a family that takes plain values."""
        assert self.dist is not None and isinstance(self.node, Op)
        value, *arguments = self.node.args
        return value, dict(zip(self.dist.arguments, arguments, strict=True))

    def at(self, rows: np.ndarray) -> Term:
        """The term of some of its rows."""
        labels = self.node.axes[0].coordinates()[rows]
        node = first_rows(self.node, rows, Axis(len(rows), "rows", labels=labels))
        dist = self.dist if isinstance(node, Op) else None
        kept = rows if self.rows is None else self.rows[rows]
        return replace(self, node=node, dist=dist, rows=kept)

    def rearranged(self, node: Node, note: str) -> Term:
        """The term as another node of the same total."""
        return Term(self.name, self.span, node, note=", and ".join(filter(None, [self.note, note])))

    def weighted(self, weights: np.ndarray) -> Term:
        """The term with each row counted so many times."""
        shape = (-1,) + (1,) * (self.node.ndim - 1)
        factors = [self.node, constant(weights.reshape(shape), self.span)]
        return Term(self.name, self.span, gufunc(prim.MULTIPLY, factors, self.span))

    def unweighted(self) -> tuple[Term, np.ndarray]:
        """A density without the known weights that multiply it, and those; or the term and 1."""
        match self.node.args if is_op(self.node, prim.MULTIPLY) else ():
            case Input(filled=weights), Scoring() as inner if inner.shape == self.node.shape:
                if np.all(weights > 0):
                    return replace(self, node=inner, dist=inner.dist), weights
        return self, np.ones(())


def filled(random: Random) -> np.ndarray:
    """The data, with a harmless value wherever it is unknown."""
    possible = states(random)
    filler = 1.0 if possible is None else possible[0]
    return (
        np.full(random.shape, filler)
        if random.data is None
        else np.where(random.known, random.data, filler)
    )


def own_term(random: Random, sampled: np.ndarray) -> Term | None:
    """The density of a variable's known and `sampled` entries. The rest integrate to 1."""
    if isinstance(random, Free):
        return None
    if isinstance(random, Tied):
        value = random.value if sampled.any() else random.completed
        term = Term(random.name, random.span, log_likelihood(random, value))
        return _at_events(term, random.scored | sampled | random.tied)
    live, span = random.scored | sampled, random.span
    events = per_event(random, live)
    if not events.any():
        return None
    value = random if sampled.any() else constant(filled(random), span, random.axes)
    if (per_event(random, ~live) & events).any():
        known = constant(live, span, random.axes)
        return _at_events(Term(random.name, span, log_likelihood(random, value, known)), events)
    node, plain = log_likelihood(random, value), random.weights is None and random.intervals is None
    if (within := random.censored & sampled).any():
        own = chosen(within, density(of_gaps(random), value), constant(0 * within, span, node.axes))
        node = gufunc(prim.ADD, [node, own], span)
    return _at_events(Term(random.name, span, node, random.dist if plain else None), events)


def prior_of(random: Random) -> Term:
    """The density of a parameter, all of whose entries are needed."""
    return Term(random.name, random.span, density(random.dist, random), random.dist)


def _at_events(term: Term, events: np.ndarray) -> Term:
    """The term of the events in a mask."""
    span = term.span
    rows = events.reshape(len(events), -1).any(axis=1) if events.ndim else np.ones(1, bool)
    if not rows.all():
        term, events = term.at(np.flatnonzero(rows)), events[rows]
    if events.all():
        return term
    args = [constant(events, span, term.node.axes), term.node]
    node = gufunc(prim.WHERE, [*args, constant(0, span)], span)
    return replace(term, node=node, dist=None)


def with_nodes(terms: Sequence[Term], replacements: Mapping[Node, Node]) -> list[Term]:
    """The terms with some of the nodes that they are computed from replaced."""
    made = rebuilt((term.node for term in terms), replacements)
    return [replace(term, node=node) for term, node in zip(terms, made, strict=True)]


def depends_on(node: Node, randoms: Iterable[Node]) -> bool:
    """Whether the node is computed from any of these."""
    return not set(randoms).isdisjoint(ancestors([node]))


def covered(first: np.ndarray, last: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` positions lie in any of the ranges from `first` up to, not at, `last`."""
    opened = np.bincount(first, minlength=count + 1) - np.bincount(last, minlength=count + 1)
    return np.cumsum(opened)[:count] > 0


def needed_gaps(random: Random, terms: Sequence[Term]) -> np.ndarray:
    """The gaps of an observed variable on which some term depends."""
    gaps = ~random.known
    found = np.zeros(int(gaps.sum()), bool)
    for first, last in owners([term.node for term in terms], random, gaps).values():
        found |= covered(first[last >= 0], last[last >= 0] + 1, len(found))
    needed = np.zeros(random.shape, bool)
    needed[gaps] = found
    if random.dist.event and found.any():
        needed = gaps & _whole_events(random, needed | random.known)
    return needed


def _whole_events(random: Random, mask: np.ndarray) -> np.ndarray:
    return per_event(random, mask)[(..., *[None] * len(random.dist.event))]
