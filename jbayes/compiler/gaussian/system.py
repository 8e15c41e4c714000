"""The unknowns that are jointly Normal given the others, and the linear system for their mean."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy

from jbayes.compiler.gaussian.polynomials import (
    Expander,
    Part,
    Polynomials,
    check_size,
    distinct,
    stacked,
)
from jbayes.compiler.gaussian.residuals import is_gaussian, residuals
from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import Term, prior_of
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Node, Random, Scoring, ancestors, causes, randoms_in
from jbayes.graph.ops import gufunc
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.sparse import ordering
from jbayes.library.sparse.cholesky import Entries, SparseCholesky
from jbayes.library.xp import Array

_FULL = 0.2
"""The share of entries from which a dense product is the quicker."""
_A_FACTOR = 5
"""Roughly the nanoseconds for a gather, a product and the scatter in their gradient."""
_LEAST_PIVOT = 1e-12
"""Beside the largest. A smaller one may be a 0 that was rounded."""
N = TypeVar("N", bound=Node)
_PRODUCTS = prim.Primitive("products of symbols")


class Analysis:
    """Which of some unknowns only Gaussian terms read, and those only linearly."""

    def __init__(self, plan: Plan, wanted: Collection[Node], with_priors: bool = True) -> None:
        self.expand, self._with_priors = Expander(wanted), with_priors
        self._placed = [site.random for site in plan.sites]
        self._with_own_prior = [site.random for site in plan.sites if not site.in_terms]
        self._terms, self._prior = plan.terms, functools.cache(prior_of)
        self._discrete = {latent.random for latent in plan.latents}
        self._integrated = list(plan.means)
        self._squares: dict[Term, list[Part] | None] = {}

    def terms(self, randoms: Collection[Node]) -> list[Term]:
        """Those that read any of the unknowns, with the priors that their sites now hold."""
        own = [r for r in self._with_own_prior if r in randoms and self._with_priors]
        every = [*self._terms, *map(self._prior, own)]
        return [term for term in every if not set(randoms).isdisjoint(ancestors([term.node]))]

    def linear(self, randoms: Collection[N]) -> list[N]:
        """As many of the unknowns as are jointly Normal, largest first."""
        kept = sorted(randoms, key=lambda random: -random.size)
        while ruled_out := next(filter(None, self._objections(kept)), None):
            kept = [random for random in kept if random not in ruled_out]
        return kept

    def _objections(self, kept: list[N]) -> Iterator[set[N]]:
        """Sets of the unknowns that must go. The cheaper checks come first."""
        # To place a site takes its line's arguments, even where a term has its density.
        others = (cause for r in self._placed if r not in kept for cause in causes(r))
        yield set(kept).intersection(ancestors(others))
        terms = self.terms(kept)
        # The terms of an earlier integral hold a mean that does not follow these unknowns.
        yield set(kept).intersection(ancestors(t.node for t in self.terms(self._integrated)))
        for term in terms:
            nodes = ancestors([term.node])
            if self._discrete.intersection(nodes):
                yield set(kept).intersection(nodes)
            for node in nodes:
                if isinstance(node, Scoring) and not is_gaussian(node.dist):
                    yield set(kept).intersection(ancestors([node]))
        for term in terms:
            if (parts := self.squares(term)) is None:
                yield set(kept).intersection(ancestors([term.node]))
            for _, symbols in parts or ():
                hidden = (atom for atom in self.atoms_of(symbols) if atom not in kept)
                yield set(kept).intersection(ancestors(hidden))
                owners = np.repeat(np.arange(len(kept)), [random.size for random in kept])
                places = self.places(kept)[np.abs(symbols)]
                yield {kept[i] for i in np.unique(owners[places[(symbols < 0) & (places >= 0)]])}
                # Of two that multiply each other, the smaller goes.
                last = places[np.sum(places >= 0, axis=1) > 1].max(axis=1, initial=0)
                yield {kept[i] for i in np.unique(owners[last])}

    def is_scaled(self, random: Random) -> bool:
        """Whether its prior scale is unknown, be that written as an argument or as a factor."""
        if random.size == 1:
            return False
        for term in self.terms([random]):
            own = term.name == random.name or term.dist is None
            parts = self.squares(term) or ()
            inside = self.places([random]) >= 0
            for _, symbols in parts:
                beside = symbols[inside[np.abs(symbols)].any(axis=1)]
                if np.any(~inside[np.abs(beside)] & ((beside != 0) if own else (beside > 0))):
                    return True
        return False

    def entries_behind(self, symbols: np.ndarray) -> set[tuple[Random, int]]:
        """The unknowns that some symbols rest on, each with the flat position of an entry."""
        found = set()
        for atom in self.atoms_of(symbols):
            if isinstance(atom, Random):
                own = np.flatnonzero(np.isin(self.expand.symbols(atom), abs(symbols)))
                found |= {(atom, int(entry)) for entry in own}
            else:
                found |= {(r, entry) for r in randoms_in([atom]) for entry in range(r.size)}
        return found

    def never_zero(self, symbols: np.ndarray) -> np.ndarray:
        """Which products have only reciprocals and continuous unknowns for their factors."""
        sure = np.arange(self.expand.count) == 0
        for atom in self.atoms_of(symbols):
            sure[self.expand.symbols(atom)] = atom in self._with_own_prior
        return np.all(sure[np.abs(symbols)] | (symbols < 0), axis=1)

    def atoms_of(self, symbols: np.ndarray) -> list[Node]:
        atoms, starts = list(self.expand.atoms), list(self.expand.atoms.values())
        return [
            atoms[i - 1] for i in np.unique(np.searchsorted(starts, abs(symbols), "right")) if i
        ]

    def places(self, randoms: Sequence[Node]) -> np.ndarray:
        """For each symbol, its place among the entries of these unknowns, end to end; or -1."""
        symbols = [self.expand.symbols(random).ravel() for random in randoms]
        found = np.full(self.expand.count, -1)
        found[np.concatenate(symbols)] = np.arange(sum(map(len, symbols)))
        return found

    def squares(self, term: Term) -> list[Part] | None:
        """The residuals of a term, if it adds up Gaussian densities with known weights."""
        if term not in self._squares:
            self._squares[term] = self._of_sum(self.expand(term.node))
        return self._squares[term]

    def _of_sum(self, term: Polynomials) -> list[Part] | None:
        coefficients, symbols = term.merged()
        totals, found = coefficients.sum(axis=0), []
        if symbols.shape[1] != 1 or np.any(symbols < 0):
            return None
        weights = np.bincount(symbols[:, 0], totals, self.expand.count)
        for atom in self.atoms_of(symbols):
            own = weights[self.expand.symbols(atom)]
            if not (isinstance(atom, Scoring) and is_gaussian(atom.dist) and np.all(own >= 0)):
                return None
            roots = np.sqrt(own)[(..., *[None] * len(atom.dist.event))]
            found += [each.scaled(roots).merged() for each in residuals(self.expand, atom)]
        return found


@dataclass(frozen=True, eq=False)
class System:
    """The precision of some unknowns, and its product with their mean, given the other unknowns.

    Each entry of either is a fixed combination of a few *products* of those others' functions,
    such as `1 / sigma^2`. So no row of data is read again.
    """

    randoms: Sequence[Node]
    entries: Entries
    products: Node
    symbols: np.ndarray
    """Those of each product."""

    @cached_property
    def places(self) -> Mapping[Node, np.ndarray]:
        """Of each unknown's entries in the system, in its own shape."""
        ends = np.cumsum([random.size for random in self.randoms])
        return {
            random: np.arange(end - random.size, end).reshape(random.shape)
            for random, end in zip(self.randoms, ends, strict=True)
        }

    @property
    def size(self) -> int:
        return sum(random.size for random in self.randoms)

    @property
    def cost(self) -> int:
        """Of the products and their gradient, roughly in nanoseconds."""
        return _A_FACTOR * self.symbols.size

    @cached_property
    def pattern(self) -> scipy.sparse.csr_array:
        """Positive where the precision has an entry."""
        inner = self.entries.column < self.size
        places = self.entries.row[inner], self.entries.column[inner]
        return scipy.sparse.csr_array((np.ones(inner.sum()), places), (self.size,) * 2)

    def stages(self, randoms: Sequence[Node], budget: float = math.inf) -> list[ordering.Stage]:
        """The cheapest that eliminate these unknowns, largest first, if within the budget."""
        sets = [self.places[random].ravel() for random in randoms if random.size > 1]
        singles = [self.places[random].item() for random in randoms if random.size == 1]
        sets += [np.array(singles)] if singles else []
        return ordering.cheapest_stages(self.pattern, sets, budget)


def system_of(analysis: Analysis, randoms: Sequence[Node]) -> System | None:
    """For unknowns that are `linear`. None if there are none, or they have no mean."""
    terms = analysis.terms(randoms)
    parts = [part for term in terms for part in analysis.squares(term) or ()]
    if not parts:
        return None
    places, size = analysis.places(randoms), sum(random.size for random in randoms)
    columns, products, count = [], [], 0
    for coefficients, symbols in parts:
        own = places[np.abs(symbols)]
        unknown = own.max(axis=1, initial=-1)
        factors, kinds = distinct(np.where(own < 0, symbols, 0))
        gram = _gram(coefficients, np.flatnonzero(unknown >= 0))
        one, other = np.flatnonzero(unknown >= 0)[gram.row], gram.col
        pairs, source = np.unique(kinds[one] * len(factors) + kinds[other], return_inverse=True)
        products.append(np.hstack([factors[pairs // len(factors)], factors[pairs % len(factors)]]))
        weight = np.where(unknown[other] < 0, -gram.data, gram.data)
        columns.append((unknown[one], unknown[other] % (size + 1), count + source, weight))
        count += len(pairs)
    row, column, source, weight = map(np.concatenate, zip(*columns, strict=True))
    symbols, kinds = distinct(stacked(products))
    entries = Entries(row, column, kinds[source], weight, len(symbols))
    system = System(randoms, entries, _products(analysis, symbols, terms[0]), symbols)
    return system if np.isfinite(weight).all() and _is_identified(system) else None


def _is_identified(system: System) -> bool:
    """Whether the data settle every combination of the unknowns that have improper priors."""
    randoms = [r for r in system.randoms if isinstance(r, Random)]
    if not (improper := [r for r in randoms if not before_sampling(r).proper]):
        return True
    if not (stages := system.stages(improper)):
        return False
    # With every atom at 1, the precision is still a Gram matrix of the same pattern.
    ones = np.ones((system.entries.length, 1))
    tables = SparseCholesky(stages, system.size, system.entries).eliminated(ones)
    pivots = np.concatenate([table[:, 0].ravel() for table in tables])
    return bool(np.all(pivots > _LEAST_PIVOT * pivots.max()))


def _gram(matrix: scipy.sparse.csr_array, some: np.ndarray) -> scipy.sparse.coo_array:
    """The products of some columns with all of them."""
    if matrix.nnz > _FULL * math.prod(matrix.shape):
        check_size(len(some) * matrix.shape[1])
        dense = matrix.toarray()
        return scipy.sparse.coo_array(dense[:, some].T @ dense)
    left = matrix[:, some]
    beside = np.repeat(np.diff(matrix.indptr), np.diff(left.indptr))
    check_size(np.bincount(left.indices, beside).clip(max=matrix.shape[1]).sum())
    return (left.T.tocsr() @ matrix).tocoo()


def _products(analysis: Analysis, symbols: np.ndarray, term: Term) -> Node:
    """The node of the products' values."""
    atoms = analysis.atoms_of(symbols)
    places = (analysis.places(atoms)[np.abs(symbols)] if atoms else symbols) + 1

    def run(*values: Array) -> Array:
        leads = (v.shape[: v.ndim - atom.ndim] for v, atom in zip(values, atoms, strict=True))
        flat = [value.reshape(*lead, -1) for value, lead in zip(values, leads, strict=True)]
        pool = prim.CONCAT.run(np.ones(1), *flat)
        found = np.ones(len(symbols))
        for factor, inverted in zip(places.T, (symbols < 0).T, strict=True):
            own = gathered(pool, factor)
            found = found * xp.where(inverted, 1 / xp.where(inverted, own, 1.0), own)
        return found

    cores, out = [atom.ndim for atom in atoms], (Axis(len(symbols)),)
    return gufunc(_PRODUCTS.bound(run), atoms, term.span, cores, out)
