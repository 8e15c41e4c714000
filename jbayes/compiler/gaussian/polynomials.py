"""The entries of a node as sparse polynomials in those of the unknowns.

An *atom* is a node that is not taken apart: a random variable, or the result of an operation such
as `exp`. Each entry of an atom has a positive number, its *symbol*. The negative of that stands for
the entry's reciprocal, and 0 for the number 1.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.graph.evaluate import compute
from jbayes.graph.nodes import Input, Node, Op, Take, ancestors, in_order, is_op
from jbayes.library import primitives as prim
from jbayes.library.smooths.banded import BANDED_DOT, as_sparse

_MOST_COEFFICIENTS = 10_000_000
"""In one matrix: with its copies, a few hundred megabytes."""
_MOST_PARTS = 50
"""Past this, a sum's parts are merged: shared subexpressions could double them at every step."""


class TooLarge(Exception):
    """The polynomials would take too much memory."""


class Part(NamedTuple):
    """A row of coefficients for each entry, and the symbols that each column multiplies."""

    coefficients: scipy.sparse.csr_array
    symbols: np.ndarray


@dataclass(frozen=True, eq=False)
class Polynomials:
    """An array of polynomials: the sum of its parts. The operators broadcast as NumPy's do."""

    shape: tuple[int, ...]
    parts: Sequence[Part]

    @staticmethod
    def of_numbers(values: np.ndarray) -> Polynomials:
        column = scipy.sparse.csr_array(np.reshape(values, (-1, 1)).astype(float))
        return Polynomials(np.shape(values), [Part(column, np.zeros((1, 0), int))])

    @property
    def positions(self) -> np.ndarray:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def at(self, positions: np.ndarray) -> Polynomials:
        """The entries at these flat positions."""
        rows = positions.ravel()
        if len(rows) == math.prod(self.shape) and np.array_equal(rows, np.arange(len(rows))):
            return Polynomials(positions.shape, self.parts)
        for matrix, _ in self.parts:
            check_size(np.diff(matrix.indptr)[rows].sum())
        return Polynomials(positions.shape, [Part(m[rows], symbols) for m, symbols in self.parts])

    def __getitem__(self, index: object) -> Polynomials:
        return self.at(self.positions[index])  # type: ignore[call-overload]

    def broadcast(self, shape: tuple[int, ...]) -> Polynomials:
        shape = np.broadcast_shapes(self.shape, shape)
        if shape == self.shape:
            return self
        check_size(math.prod(shape))
        return self.at(np.broadcast_to(self.positions, shape))

    def mapped(self, matrix: scipy.sparse.csr_array, shape: tuple[int, ...]) -> Polynomials:
        """The product of a matrix and the flat entries."""
        for own, _ in self.parts:
            check_size(
                min(np.diff(own.indptr)[matrix.indices].sum(), matrix.shape[0] * own.shape[1])
            )
        return Polynomials(shape, [Part(matrix @ own, symbols) for own, symbols in self.parts])

    def sum(self) -> Polynomials:
        """Over the last axis."""
        size, length = math.prod(self.shape), self.shape[-1]
        ones = np.ones(size), np.arange(size), np.arange(0, size + 1, length)
        return self.mapped(scipy.sparse.csr_array(ones), self.shape[:-1])

    def __add__(self, other: Polynomials) -> Polynomials:
        one, other = self.broadcast(other.shape), other.broadcast(self.shape)
        total = Polynomials(one.shape, [*one.parts, *other.parts])
        return (
            total if len(total.parts) <= _MOST_PARTS else Polynomials(one.shape, [total.merged()])
        )

    def __sub__(self, other: Polynomials) -> Polynomials:
        return self + other.scaled(-1.0)

    def scaled(self, weights: np.ndarray | float) -> Polynomials:
        """Each entry times a number."""
        whole = self.broadcast(np.shape(weights))
        flat = np.broadcast_to(weights, whole.shape).ravel()
        return Polynomials(whole.shape, [Part(_rows_scaled(m, flat), s) for m, s in whole.parts])

    @property
    def is_monomial(self) -> bool:
        """Whether no entry is a sum."""
        return bool(np.all(sum(np.diff(matrix.indptr) for matrix, _ in self.parts) <= 1))

    def times(self, monomials: Polynomials, power: int = 1) -> Polynomials:
        """Each entry times one that is no sum, or with a `power` of -1 divided by it."""
        whole, (matrix, factors) = self.broadcast(monomials.shape), monomials.merged()
        present = np.diff(matrix.indptr) > 0
        weights, kinds = np.zeros(len(present)), np.zeros(len(present), int)
        weights[present], kinds[present] = matrix.data**power, matrix.indices
        rows = np.broadcast_to(monomials.positions, whole.shape).ravel()
        weights, kinds, parts = weights[rows], kinds[rows], []
        for own, symbols in whole.parts if len(factors) else ():
            own, columns = _rows_scaled(own, weights), np.arange(len(symbols))
            if len(factors) > 1:
                pairs = own.indices + len(symbols) * np.repeat(kinds, np.diff(own.indptr))
                columns, indices = np.unique(pairs, return_inverse=True)
                shape = len(rows), len(columns)
                own = scipy.sparse.csr_array((own.data, indices, own.indptr), shape)
            kind, column = np.divmod(columns, max(len(symbols), 1))
            parts.append(Part(own, np.hstack([symbols[column], power * factors[kind]])))
        return Polynomials(whole.shape, parts) if parts else whole.scaled(0.0)

    def merged(self) -> Part:
        """One part, with a column for each distinct product of symbols that some entry has."""
        check_size(sum(matrix.nnz for matrix, _ in self.parts))
        whole = scipy.sparse.hstack([matrix for matrix, _ in self.parts], format="csr")
        used = np.bincount(whole.indices, whole.data != 0, whole.shape[1]) > 0
        symbols, kinds = distinct(stacked([symbols for _, symbols in self.parts])[used])
        joining = np.ones(len(kinds)), (np.flatnonzero(used), kinds)
        return Part(whole @ scipy.sparse.csr_array(joining, (len(used), len(symbols))), symbols)


def stacked(products: Sequence[np.ndarray]) -> np.ndarray:
    """Several tables of products of symbols as one."""
    depth = max(each.shape[1] for each in products)
    return np.vstack([np.pad(each, [(0, 0), (0, depth - each.shape[1])]) for each in products])


def distinct(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different products of symbols, and which of them each is."""
    products = np.take_along_axis(products, np.lexsort((products, products == 0)), axis=1)
    products = products[:, products.any(axis=0)]
    first, kinds = np.zeros(min(len(products), 1), int), np.zeros(len(products), int)
    for column in products.T:
        keys = kinds * (np.ptp(column) + 1) + column
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return products[first], kinds


def _rows_scaled(matrix: scipy.sparse.csr_array, weights: np.ndarray) -> scipy.sparse.csr_array:
    """A weight of 0 also clears what is infinite, as in a branch that is not taken."""
    weights = np.repeat(weights, np.diff(matrix.indptr))
    data = np.where(weights == 0, 0.0, matrix.data * weights)
    scaled = scipy.sparse.csr_array(
        (data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
    )
    scaled.eliminate_zeros()
    return scaled


def check_size(coefficients: float) -> None:
    """Raises `TooLarge` before so many are made, if they are too many."""
    if coefficients > _MOST_COEFFICIENTS:
        raise TooLarge


class Expander:
    """Gives the polynomials of nodes. Each `wanted` one is an atom, and in no other if possible."""

    def __init__(self, wanted: Collection[Node]) -> None:
        self.atoms: dict[Node, int] = {}
        """Each with its first symbol."""
        self.count = 1
        """One more than the last symbol."""
        self._wanted, self._found = set(wanted), dict[Node, Polynomials]()

    def __call__(self, node: Node) -> Polynomials:
        for each in in_order(
            [node], lambda n: () if n in self._found or n in self._wanted else _operands(n)
        ):
            if each not in self._found:
                self._found[each] = self._expanded(each)
        return self._found[node]

    def symbols(self, atom: Node) -> np.ndarray:
        """Of its entries, in its own shape."""
        if atom not in self.atoms:
            self.atoms[atom], self.count = self.count, self.count + atom.size
        return self.atoms[atom] + np.arange(atom.size).reshape(atom.shape)

    def atom(self, node: Node) -> Polynomials:
        identity = scipy.sparse.eye_array(node.size, format="csr")
        return Polynomials(node.shape, [Part(identity, self.symbols(node).reshape(-1, 1))])

    def monomials(self, node: Node) -> Polynomials:
        """The node's entries, each as one product."""
        return self(node) if self(node).is_monomial else self.atom(node)

    def _expanded(self, node: Node) -> Polynomials:
        if isinstance(node, Input):
            return Polynomials.of_numbers(node.filled)
        if node in self._wanted or not _operands(node):
            return self.atom(node)
        if isinstance(node, Take) or (isinstance(node, Op) and node.primitive.moves):
            return self._moved(node)
        assert isinstance(node, Op)
        first, *others = node.args
        if node.primitive.signs:
            signed = zip(node.args, node.primitive.signs, strict=True)
            parts = [self(arg) if sign > 0 else self(arg).scaled(-1.0) for arg, sign in signed]
            return sum(parts[1:], parts[0]).broadcast(node.shape)
        if is_op(node, prim.SUM, prim.MEAN):
            return self(first).sum().scaled(1 / first.shape[-1] if is_op(node, prim.MEAN) else 1.0)
        if is_op(node, prim.DIVIDE):
            return self(first).times(self.monomials(others[0]), -1)
        if is_op(node, prim.WHERE):
            mask = _numbers(first) != 0
            return self(others[0]).scaled(mask) + self(others[1]).scaled(~mask)
        if is_op(node, BANDED_DOT):
            matrix = as_sparse(*map(_numbers, others), columns=first.size)
            return self(first).mapped(matrix, node.shape)
        factor, other = sorted(node.args, key=self._reluctance)
        if is_op(node, prim.DOT) and isinstance(factor, Input) and other.ndim == 1:
            check_size(int(np.count_nonzero(factor.filled)))
            matrix = scipy.sparse.csr_array(factor.filled.reshape(-1, other.size))
            return self(other).mapped(matrix, node.shape)
        product = self(other).times(self.monomials(factor))
        return product.sum() if is_op(node, prim.DOT) else product

    def _reluctance(self, node: Node) -> tuple[bool, bool, bool]:
        """To make a factor of a product into monomials, which may take an atom."""
        hides = not self._wanted.isdisjoint(ancestors([node]))
        return not isinstance(node, Input), not self(node).is_monomial, hides

    def _moved(self, node: Node) -> Polynomials:
        """Runs the operation on the positions of its operands' entries, end to end."""
        operands = _operands(node)
        starts = np.cumsum([0, *(each.size for each in operands)])
        values = [self(each).positions + starts[i] for i, each in enumerate(operands)]
        values += [_numbers(index) for index in node.parents[len(operands) :]]
        origins, parts = np.broadcast_to(compute(node, values), node.shape), []
        for each, start in zip(operands, starts, strict=False):
            own = (origins >= start) & (origins < start + each.size)
            picked = self(each).at(np.where(own, origins - start, 0))
            parts.append(picked if own.all() else picked.scaled(own))
        return sum(parts[1:], parts[0])


def _numbers(node: Node) -> np.ndarray:
    assert isinstance(node, Input)
    return node.filled


def _operands(node: Node) -> Sequence[Node]:
    """The parents in which the node is a polynomial. An atom has none."""
    fixed = [isinstance(parent, Input) for parent in node.parents]
    if isinstance(node, Take) or is_op(node, BANDED_DOT):
        return node.parents[:1] if all(fixed[1:]) and node.parents[0].size else ()
    if is_op(node, prim.WHERE):
        return node.args[1:] if fixed[0] else ()
    if is_op(node, prim.MULTIPLY, prim.DIVIDE, prim.DOT, prim.SUM, prim.MEAN):
        return node.args
    plain = isinstance(node, Op) and (node.primitive.signs or node.primitive.moves)
    return node.parents if plain else ()
