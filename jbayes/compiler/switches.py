"""A switch point, summed out in one pass over the rows.

A term that reads the latent only through comparisons with data, as in `early if year < switch else
late`, has two values in each row: one below some state, the row's *cut*, and one from there on.
Running sums over the cuts then give its total at every state.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbayes.compiler.elimination import (
    AtEachState,
    Latent,
    StateTable,
    one_given_rest,
    sum_by,
    varying,
)
from jbayes.compiler.terms import Term
from jbayes.graph.dependence import reach
from jbayes.graph.evaluate import Evaluator, stretched
from jbayes.graph.nodes import Input, Node, Op, ancestors, in_order, is_op, randoms_in
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.xp import Array

_ORDERS = (prim.LESS, prim.AT_MOST, prim.GREATER, prim.AT_LEAST)


class _Comparison(NamedTuple):
    cuts: np.ndarray
    """For each entry, the number of the first state at which it has its `last` value."""
    last: bool


def _comparison(node: Op, latent: Latent) -> _Comparison | None:
    """Where an order between data and a monotone function of the latent turns, if it is one."""
    left, right = node.args
    if is_op(left, prim.SUBTRACT) and isinstance(right, Input) and not right.value.any():
        left, right = left.args
    data, side = (left, right) if isinstance(left, Input) else (right, left)
    if not isinstance(data, Input) or randoms_in([side]) != [latent.random]:
        return None

    def at(states: np.ndarray) -> np.ndarray:
        return Evaluator(1, lambda _: latent.value(states[:, None]))(side)

    assert latent.states is not None
    if at(latent.states[:1]).size > 1:  # The function differs by row.
        return None
    values = at(latent.states).ravel()
    sign = 1 if values[-1] >= values[0] else -1
    if not np.all(sign * np.diff(values) >= 0):
        return None
    tie, last = (
        bool(node.primitive.run(*np.array([0, x] if data is left else [x, 0]))) for x in (0, sign)
    )
    cuts = np.searchsorted(sign * values, sign * data.filled, "left" if tie == last else "right")
    return _Comparison(np.broadcast_to(cuts, node.shape), last)


class SwitchPoint(StateTable):
    """The table of one latent with an entry in each group, whose terms may have cuts."""

    divisible = False

    def __init__(self, latents: Sequence[Latent], terms: Sequence[Term]) -> None:
        super().__init__(latents, terms)
        self.comparisons: dict[Node, bool] = {}
        """Each with its value at and after its cuts."""
        self.cuts: dict[Term, np.ndarray] = {}
        for term in () if latents[0].random.known.any() else self.terms:
            self._find_cuts(term)

    def _find_cuts(self, term: Term) -> None:
        (latent,), root = self.latents, term.node
        orders = (node for node in ancestors([root]) if is_op(node, *_ORDERS))
        found: dict[Node, _Comparison] = {n: c for n in orders if (c := _comparison(n, latent))}
        if latent.random in in_order([root], lambda node: () if node in found else node.parents):
            return
        top = self.states + 1
        latest = reach([root], {node: each.cuts + 1 for node, each in found.items()})[root]
        earliest = reach([root], {node: top - each.cuts for node, each in found.items()})[root]
        if np.all((latest == 0) | (latest - 1 == top - earliest)):
            self.cuts[term] = np.maximum(latest.astype(int) - 1, 0)
            self.comparisons |= {node: each.last for node, each in found.items()}

    def sizes(self) -> list[int]:
        return [
            2 * (t.node.size + self.states * self.count) if t in self.cuts else size
            for t, size in zip(self.terms, super().sizes(), strict=True)
        ]

    def entries(self, evaluate: Evaluator) -> dict[Term, Array]:
        """A term with cuts has two cases: below its cuts, and from them on."""
        sides = AtEachState(evaluate, varying(self.nodes, self.comparisons))
        for node, last in self.comparisons.items():
            both = np.array([not last, last], float)
            sides.values[node] = both[:, *[None] * (evaluate.lead + node.ndim)]
        each = self.at_each_state(evaluate)
        return {term: (sides if term in self.cuts else each)(term.node) for term in self.terms}

    def _summed(self, term: Term, values: Array) -> Array:
        if term not in self.cuts:
            return super()._summed(term, values)
        groups, cuts, states = self.terms[term], self.cuts[term], self.states

        def running(values: Array, starts: np.ndarray) -> Array:
            bins = np.where((groups < 0) | (starts == states), -1, groups * states + starts)
            binned = sum_by(values, bins, self.count * states)
            return xp.cumsum(binned.reshape((*binned.shape[:-1], self.count, states)), axis=-1)

        # Not the total less one sum, which an impossible row would turn into NaN.
        both = running(values[0], states - cuts)[..., ::-1] + running(values[-1], cuts)
        return xp.moveaxis(both, -1, 0)

    def pointwise(self, evaluate: Evaluator, term: Term, copies: Array = 1.0) -> np.ndarray:
        if term not in self.cuts:
            return super().pointwise(evaluate, term, copies)
        entries, groups, cuts = self.entries(evaluate), self.terms[term], self.cuts[term]
        own = stretched(entries[term], groups.shape)
        # An impossible row cannot be subtracted, so those are counted apart.
        impossible = own == -np.inf
        finite = np.where(impossible, 0.0, own)
        cells, faults = self._cells(entries | {term: finite}), self._summed(term, 1.0 * impossible)

        def sides(count: int) -> np.ndarray:
            """The log mass of the states with so many faults, below each cut and from it on."""
            kept = np.moveaxis(np.where(faults == count, cells, -np.inf), 0, -1)
            ends = np.stack([kept, kept[..., ::-1]])
            ends = np.concatenate([np.full((*ends.shape[:-1], 1), -np.inf), ends], axis=-1)
            below, above = np.logaddexp.accumulate(ends, axis=-1)
            return np.stack([below[..., groups, cuts], above[..., groups, self.states - cuts]])

        rest = (np.where(impossible, sides(1), sides(0)) if impossible.any() else sides(0)) - finite
        return one_given_rest(rest, own, copies, groups)
