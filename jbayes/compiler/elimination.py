"""Summing out discrete unknowns, exactly.

Entries that meet in a term form a group, and groups are independent given everything else. All
groups are evaluated together at each joint state, which gives a table of states by groups.
`switches.py` and `chains.py` do without that table where it would be large.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbayes import limits
from jbayes.compiler.terms import Term, covered, filled
from jbayes.graph.dependence import owners
from jbayes.graph.evaluate import Evaluator, stretched
from jbayes.graph.masses import require_unflagged
from jbayes.graph.nodes import Node, Random, ancestors
from jbayes.graph.possible import states
from jbayes.library import xp
from jbayes.library.markov import log_total, pick
from jbayes.library.numerics import broadcast_against, reshaped
from jbayes.library.xp import Array

FEW_STATES = 16
"""A table of so few states is affordable for any number of rows: Metropolis would cost as much."""
_MANY_JOINT_STATES = 256
"""The states of several entries multiply quickly, and past this Metropolis is the faster..."""
_SMALL_TABLE = 100_000
"""...unless the table has so few cells in all that its cost does not matter."""
_MOST_LOG_STATES = 100
"""Far past any table that is affordable. It keeps the count from overflowing."""

Grouping = tuple[list[np.ndarray], dict[Term, np.ndarray], int]


@dataclass(frozen=True, eq=False)
class Latent:
    """The entries of a discrete variable that the density needs and the data lacks."""

    random: Random
    entries: np.ndarray

    def __post_init__(self) -> None:
        require_unflagged(self.random, self.entries)

    @cached_property
    def size(self) -> int:
        return int(self.entries.sum())

    @cached_property
    def states(self) -> np.ndarray | None:
        return states(self.random)

    @cached_property
    def _filled(self) -> np.ndarray:
        return filled(self.random)

    def value(self, own: Array) -> Array:
        """The whole variable from (..., size) entries, or from (..., 1) if they are all equal."""
        shape = self.random.shape
        if own.shape[-1] == 1:
            own = own.reshape(own.shape[:-1] + (1,) * len(shape))
        elif self.size == self.random.size:
            own = reshaped(own, own.shape[:-1] + shape)
        else:
            own = own[..., np.maximum(np.cumsum(self.entries) - 1, 0).reshape(shape)]
        return own if self.size == self.random.size else xp.where(self.entries, own, self._filled)

    def blocks(self, terms: Sequence[Term]) -> tuple[np.ndarray, dict[Term, np.ndarray]]:
        """A block for each entry, shared by those that meet in a term; each term entry's block."""
        found = owners([term.node for term in terms], self.random, self.entries)
        linked = np.zeros(self.size, bool)
        for first, last in found.values():
            linked |= covered(first[last >= 0], last[last >= 0], self.size)
        blocks = np.concatenate([[0], np.cumsum(~linked)[:-1]])
        owned = {t: np.append(blocks, -1)[found[t.node][1]] for t in terms if t.node in found}
        return blocks, owned


def sum_by(values: Array, groups: np.ndarray, count: int) -> Array:
    """Sums of the last axes' entries by their group; those of group -1 are left out."""
    values = stretched(values, groups.shape)
    values = reshaped(values, (*values.shape[: values.ndim - groups.ndim], groups.size))
    groups = groups.ravel()
    each = groups.size // count
    if np.array_equal(groups, np.repeat(np.arange(count), each)):
        return values if each == 1 else values.reshape((*values.shape[:-1], count, each)).sum(-1)
    if xp.traced(values):
        from jax.ops import segment_sum

        by_row = xp.moveaxis(values, -1, 0)
        return xp.moveaxis(segment_sum(by_row, groups.astype(np.int32), count), 0, -1)
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    present, starts = np.unique(groups[order], return_index=True)
    summed = np.zeros((*values.shape[:-1], count))
    if len(order):
        summed[..., present] = np.add.reduceat(values[..., order], starts, axis=-1)
    return summed


def varying(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of the nodes and their ancestors that are computed from them."""
    found = set(sources)
    for node in ancestors(nodes):
        if not found.isdisjoint(node.parents):
            found.add(node)
    return found


class AtEachState(Evaluator):
    """Evaluates the `varying` nodes along more leading `axes`, and borrows the rest."""

    def __init__(self, parent: Evaluator, varying: set[Node], axes: int = 1) -> None:
        super().__init__(parent.lead + axes)
        self.parent, self.varying, self.axes = parent, varying, axes

    def _needs(self, node: Node) -> Iterable[Node]:
        return super()._needs(node) if node in self.varying else ()

    def _value(self, node: Node) -> Array:
        if node not in self.varying:
            return self.parent(node)[(None,) * self.axes]
        return self.parent.apply(node, [self.values[parent] for parent in node.parents])


class StateTable:
    """Latents that share terms, and those terms."""

    divisible = True
    """Whether `around` can cut it down to some rows."""

    def __init__(self, latents: Sequence[Latent], terms: Sequence[Term]) -> None:
        self.latents = latents
        self.groups, self.terms, self.count = self._grouped(terms)
        """Each latent's entries' groups; each term's entries' groups, or -1; how many."""
        self.slots = [_rank_within(groups) for groups in self.groups]
        self.widths = [int(slots.max()) + 1 for slots in self.slots]

    def _grouped(self, terms: Sequence[Term]) -> Grouping:
        return _joined([latent.blocks(terms) for latent in self.latents])

    def log_states(self) -> list[float]:
        """The log of how many joint states each latent brings."""
        pairs = zip(self.latents, self.widths, strict=True)
        return [width * math.log(len(latent.states)) for latent, width in pairs]  # type: ignore[arg-type]

    @property
    def states(self) -> int:
        return round(math.exp(min(sum(self.log_states()), _MOST_LOG_STATES)))

    @property
    def nodes(self) -> list[Node]:
        """The nodes that are evaluated for the terms."""
        return [term.node for term in self.terms]

    def sizes(self) -> list[int]:
        """How many cells each term takes."""
        return [self.states * term.node.size for term in self.terms]

    def affordable(self) -> bool:
        """Whether summing is likely to be faster than Metropolis steps."""
        cost = sum(self.sizes())
        if sum(self.widths) > 1 and self.states > _MANY_JOINT_STATES:
            return cost <= _SMALL_TABLE
        return self.states <= FEW_STATES or cost <= limits.ENUMERATION

    @cached_property
    def settings(self) -> list[np.ndarray]:
        """For each latent, its (state, slot) values."""
        sets = [
            x.states
            for x, width in zip(self.latents, self.widths, strict=True)
            for _ in range(width)
        ]
        axes = np.meshgrid(*sets, indexing="ij")  # type: ignore[arg-type, type-var]
        joint: np.ndarray = np.reshape(axes, (len(sets), -1)).T
        return np.split(joint, np.cumsum(self.widths)[:-1], axis=1)

    @cached_property
    def _repeated(self) -> np.ndarray | None:
        """The (state, group) cells that differ only in a slot which the group does not have."""
        repeated = np.zeros((self.states, self.count), bool)
        for settings, groups in zip(self.settings, self.groups, strict=True):
            moved = settings != settings[0]
            highest = (moved * np.arange(1, settings.shape[1] + 1)).max(axis=1)
            repeated |= highest[:, None] > np.bincount(groups, minlength=self.count)
        return repeated if repeated.any() else None

    @cached_property
    def _varying(self) -> set[Node]:
        return varying(self.nodes, (latent.random for latent in self.latents))

    def at_each_state(self, evaluate: Evaluator) -> Evaluator:
        """An evaluator whose values start with an axis of joint states."""
        each = AtEachState(evaluate, self._varying)
        for latent, settings, slots in zip(self.latents, self.settings, self.slots, strict=True):
            own = settings if settings.shape[1] == 1 else settings[:, slots]
            each.values[latent.random] = latent.value(own[:, *[None] * evaluate.lead])
        return each

    def entries(self, evaluate: Evaluator) -> dict[Term, Array]:
        """Each term's (case, ..., *shape) values, in all the cases that the states give rise to."""
        each = self.at_each_state(evaluate)
        return {term: each(term.node) for term in self.terms}

    def _summed(self, term: Term, values: Array) -> Array:
        return sum_by(values, self.terms[term], self.count)

    def _cells(self, entries: dict[Term, Array]) -> Array:
        """The (state, ..., group) log densities of these terms."""
        parts = [self._summed(term, values) for term, values in entries.items()]
        table = sum(parts[1:], parts[0])
        if self._repeated is None:
            return table
        return xp.where(self._repeated[:, *[None] * (table.ndim - 2)], -np.inf, table)

    def log_density(self, evaluate: Evaluator) -> Array:
        """The log of the sum over all states, with the entries that belong to no group."""
        entries = self.entries(evaluate)
        density = xp.sum(log_total(self._cells(entries)), axis=-1)
        for term, groups in self.terms.items():
            if (groups < 0).any():
                unowned = xp.where(groups < 0, stretched(entries[term][0], groups.shape), 0.0)
                density = density + xp.sum(unowned, axis=tuple(range(-groups.ndim, 0)))
        return density

    def draw(
        self, evaluate: Evaluator, uniform: Callable[..., Array] | None, lead: tuple[int, ...]
    ) -> list[Array]:
        """For each latent, (*lead, size) entries given all else: drawn, or the most probable.

        `uniform` gives uniform draws of a shape.
        """
        state = self._picked(evaluate, (uniform or np.zeros)((*lead, self.count)), not uniform)
        parts = zip(self.settings, self.groups, self.slots, strict=True)
        return [
            xp.take(settings.ravel(), state[..., groups] * settings.shape[1] + slots)
            for settings, groups, slots in parts
        ]

    def _picked(self, evaluate: Evaluator, uniforms: Array, best: bool) -> Array:
        return pick(
            broadcast_against(self._cells(self.entries(evaluate)), uniforms.shape), uniforms, best
        )

    def around(self, term: Term, entries: np.ndarray) -> tuple[StateTable, Term, np.ndarray]:
        """The table of only those groups that some of a term's flat entries belong to.

        The term and the entries come back as they stand in it.
        """
        if not self.divisible or any(each.node.ndim != 1 for each in self.terms):
            return self, term, entries
        kept = np.union1d(self.terms[term][entries], self.terms[term].max())
        kept = kept[kept >= 0]
        numbers = np.full(self.count + 1, -1)
        numbers[kept] = np.arange(len(kept))
        rows = {each: np.flatnonzero(numbers[groups] >= 0) for each, groups in self.terms.items()}
        rows[term] = np.union1d(rows[term], entries)
        parts = {each: each.at(some) for each, some in rows.items() if len(some)}
        table = copy.copy(self)
        table.terms = {part: numbers[self.terms[each][rows[each]]] for each, part in parts.items()}
        table.count = len(kept)
        table._repeated = None if self._repeated is None else self._repeated[:, kept]
        vars(table).pop("_varying", None)
        return table, parts[term], np.searchsorted(rows[term], entries)

    def pointwise(self, evaluate: Evaluator, term: Term, copies: Array = 1.0) -> np.ndarray:
        """The log density of each of a term's entries, given all else in its group.

        Of an entry that stands for several equal `copies`, it is that of one, given the others too.
        """
        entries = self.entries(evaluate)
        others = self._cells(entries | {term: np.zeros((1,) * entries[term].ndim)})
        return self._left_out(term, entries[term], others, copies)

    def _left_out(
        self, term: Term, own: np.ndarray, others: np.ndarray, copies: Array
    ) -> np.ndarray:
        """The same from the term's values and the cells of all else."""
        groups = self.terms[term]
        own = stretched(own, groups.shape)
        # An impossible state cannot be subtracted, so those are counted apart.
        impossible = own == -np.inf
        finite = np.where(impossible, 0.0, own)
        rest = (others + sum_by(finite, groups, self.count))[..., groups]
        if impossible.any():
            others = sum_by(impossible * 1.0, groups, self.count)[..., groups] - impossible
            rest = np.where(others > 0, -np.inf, rest)
        return one_given_rest(rest - finite, own, copies, groups)


def one_given_rest(
    rest: np.ndarray, own: np.ndarray, copies: Array, groups: np.ndarray
) -> np.ndarray:
    """One copy's log density, from each case's log mass without the entry, and the entry's own."""
    others = rest + np.where(copies > 1, own * (1 - 1 / copies), 0.0)
    return np.where(groups < 0, own[0] / copies, log_total(rest + own) - log_total(others))


def _rank_within(groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(groups)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _joined(found: Sequence[tuple[np.ndarray, dict[Term, np.ndarray]]]) -> Grouping:
    """Joins the blocks of different latents that meet in a term."""
    starts = np.cumsum([0, *(blocks[-1] + 1 for blocks, _ in found)])
    terms: dict[Term, np.ndarray] = {}
    links = [np.zeros((2, 0), int)]
    for start, (_, owned) in zip(starts, found, strict=False):
        for term, blocks in owned.items():
            blocks = np.where(blocks < 0, -1, blocks + start)
            earlier = terms.get(term, blocks)
            links.append(np.stack([earlier, blocks])[:, (earlier >= 0) & (blocks >= 0)])
            terms[term] = np.maximum(earlier, blocks)
    labels = np.arange(starts[-1])
    if len(found) > 1:
        from scipy.sparse import coo_array, csgraph

        ends = np.hstack(links)
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(starts[-1],) * 2)
        labels = csgraph.connected_components(graph, directed=False)[1].astype(int)
    groups = [labels[blocks + start] for start, (blocks, _) in zip(starts, found, strict=False)]
    terms = {term: np.asarray(np.append(labels, -1)[blocks]) for term, blocks in terms.items()}
    return groups, terms, int(labels.max()) + 1
