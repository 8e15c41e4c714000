"""The log density of a plan, in NumPy and under a trace."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from jbayes.compiler.elimination import StateTable
from jbayes.compiler.gradients import gated, guarded_operations
from jbayes.compiler.plan import Plan, tables_for
from jbayes.compiler.sites import Placed, Site, total
from jbayes.compiler.terms import Term, filled
from jbayes.graph.evaluate import Evaluator, arguments_of, compute
from jbayes.graph.nodes import Node, Op, Random, ancestors, is_op
from jbayes.graph.ops import constant
from jbayes.graph.rows import take_rows
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.gather import LEAST_STORED, stored
from jbayes.library.xp import Array


class Evaluation(Evaluator):
    """The model's nodes at one position, or at a batch of them."""

    def __init__(self, density: Density, lead: int) -> None:
        # Not through `self`: that cycle would keep a spent batch's arrays until a collection.
        super().__init__(lead, lambda random: Evaluator(lead).constant(density.filled(random)))
        self.guarded = density.guarded
        self.placed: dict[Site, Placed] = {}
        self._means = density.means

    def _needs(self, node: Node) -> Iterable[Node]:
        return () if node in self._means else super()._needs(node)

    def _value(self, node: Node) -> Array:
        return self(self._means[node]) if node in self._means else super()._value(node)

    def apply(self, node: Node, values: Sequence[Array]) -> Array:
        if is_op(node, prim.DENSITY):
            values = [_stored(*each) for each in zip(node.args, values, strict=True)]
        if node not in self.guarded or not xp.traced(values):
            return compute(node, values)
        assert isinstance(node, Op)
        return gated(node, arguments_of(node, values), self.guarded[node])


class Density:
    """Evaluates a plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.terms = terms = plan.terms
        self.means = plan.means
        self.tables: list[StateTable] = tables_for(plan.marginalised, terms)
        self.loose = [t for t in terms if not any(t in table.terms for table in self.tables)]
        self.nodes = ancestors(plan.roots)
        summed = (node for table in self.tables for node in table.nodes)
        self.guarded = guarded_operations(ancestors([*plan.roots, *summed]))
        self.filled = functools.cache(filled)

    def begin(self, z: Array) -> Evaluation:
        """A state in which only the unknowns of `z` have their values."""
        state = Evaluation(self, z.ndim - 1)
        for latent, part in self.plan.discrete_parts():
            state.values[latent.random] = latent.value(z[..., part])
        for node, part in self.plan.gibbs_parts():
            state.values[node] = z[..., part].reshape(*z.shape[:-1], *node.shape)
        return state

    def with_sums(self, z: Array) -> Array:
        """`z` with the sums that follow from the sweep's unknowns."""
        if not (self.plan.gibbs and (sums := self.plan.gibbs.sums)):
            return z
        state = self.begin(z)
        for node in sums:
            del state.values[node]
        return xp.concatenate([z[..., : -len(sums)], *(state(s)[..., None] for s in sums)], axis=-1)

    def state(
        self, x: Array, z: Array, centring: Array, *, sites: Sequence[Site] | None = None
    ) -> Evaluation:
        """At a position, or at a (batch, size) array of them; of all the sites, or of some."""
        state = self.begin(z)
        if sites is not None:
            state.resolve = None  # To read any other is then an error.
        with np.errstate(all="ignore"):
            for site in self.plan.sites if sites is None else sites:
                state.placed[site] = site.place(state, x, centring)
        assert state.values.keys().isdisjoint(self.means), "A mean was read before it was settled."
        return state

    def __call__(self, state: Evaluation, rows: Array = None) -> Array:
        """The log density, or its estimate from some `rows` of the largest terms."""
        with np.errstate(all="ignore"):
            parts = [placed.density for placed in state.placed.values()]
            parts += [table.log_density(state) for table in self.tables]
            for term in self.loose:
                if rows is not None and term in self.batchable():
                    parts.append(_estimate(term, state, rows))
                else:
                    parts.append(total(state(term.node), term.node.shape))
            return sum(parts[1:], parts[0]) if parts else np.zeros((1,) * state.lead)

    def batchable(self) -> list[Term]:
        """The terms along the longest axis of rows, which a minibatch can stand for."""
        by_row = [t for t in self.loose if t.node.ndim and t.node.axes[0].kind == "rows"]
        longest = max((term.node.shape[0] for term in by_row), default=0)
        return [term for term in by_row if term.node.shape[0] == longest]

    def cost(self) -> int:
        """Roughly how many entries one evaluation touches."""
        own = sum(node.size for node in self.nodes if isinstance(node, Op | Random) or node.parents)
        own += sum(n.size * n.args[0].shape[-1] for n in self.nodes if is_op(n, prim.DOT))
        own += sum(integral.cost for integral in self.plan.integrals)
        return own + sum(3 * sum(table.sizes()) for table in self.tables)

    def widest(self, nodes: Sequence[Node] | None = None) -> int:
        """The entries of the largest array in an evaluation of one position."""
        if nodes is None:
            tables = [size for table in self.tables for size in table.sizes()]
            tables += [integral.width for integral in self.plan.integrals]
            return max([self.widest([*self.nodes, *(s.random for s in self.plan.sites)]), *tables])
        sizes = (n.size for n in ancestors(nodes) if n.parents or isinstance(n, Random))
        return max(sizes, default=1)


def _stored(node: Node, value: Array) -> Array:
    """The value, which is kept in memory if it is long, and so is its gradient.

    XLA would otherwise compute a likelihood's slope afresh for each coefficient of its predictor.
    """
    return stored(value) if node.parents and np.size(value) >= LEAST_STORED else value


def _estimate(term: Term, state: Evaluation, rows: Array) -> Array:
    """A term's total, scaled up from that of some of its rows."""
    index = Node(axes=constant(np.zeros(len(rows)), term.span).axes, span=term.span)
    state.values[index] = rows
    (node,) = take_rows([(term.node, -term.node.ndim)], index)
    return term.node.shape[0] / len(rows) * total(state(node), node.shape)
