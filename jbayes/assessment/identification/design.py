"""A model's design matrix, read from its graph: what the data see of the coefficients.

A *coefficient* is a parameter that may be negative and has a fixed prior. Each row of the matrix is
an entry of some linear predictor, so a change of the coefficients that leaves every row as it was
leaves the likelihood as it was. An effect with a learnt location moves with that location.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.gaussian.polynomials import Expander, Polynomials
from jbayes.graph import Graph
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import (
    Dist,
    Input,
    Node,
    Op,
    Random,
    ancestors,
    causes,
    in_order,
    is_op,
    randoms_in,
)
from jbayes.graph.rows import any_in_row, row_index, select_dist
from jbayes.library import primitives as prim

_CHUNK_VALUES = 2_000_000
"""Values of the data to expand at once."""
_SAMPLED_ROWS = 10_000
"""Of each line, for a first look."""
_MOST_LEVELS, _MOST_SLOPES, _MOST_TIED = 10_000, 1000, 500
"""Entries of one variable: of any, of `b` in `X @ b`, and of one with a fixed sum. The last two
take time as their cube."""


class Block(NamedTuple):
    """Some rows of one predictor, with a column for each entry of the coefficients."""

    matrix: scipy.sparse.csr_array
    sides: np.ndarray
    """1 where the outcome is the largest that it can be, -1 where it is the least, and else 0."""


@dataclass(frozen=True, eq=False)
class Design:
    coefficients: Sequence[Random]
    blocks: Sequence[Block]
    linear: np.ndarray
    """The columns of the coefficients that the data depend on, and that multiply only data."""
    whole: bool
    """False if some rows were left out."""

    @property
    def owners(self) -> np.ndarray:
        """For each column, the position of its coefficient."""
        return np.repeat(np.arange(len(self.coefficients)), [c.size for c in self.coefficients])


def design_of(graph: Graph, value: Callable[[Node], np.ndarray], sample: bool) -> Design:
    """Of all rows or a `sample`. `value` fills the predictors' gaps. It may raise `TooLarge`."""
    lines = [random for random in graph.randoms if random.scored.any()]
    arguments = [*(cause for line in lines for cause in causes(line)), *graph.potentials]
    coefficients = _coefficients(graph, in_order(arguments, _unobserved_causes))
    if not coefficients:
        return Design([], [], np.zeros(0, bool), True)
    blocks, hidden, whole = list[Block](), set[Node](), True
    parts: list[tuple[Dist | None, np.ndarray | None]] = [(None, None)]
    for line in lines:
        chunks = list(_chunks(line, sample))
        whole &= all(complete for _, _, complete in chunks)
        parts += [(dist, sides) for dist, sides, _ in chunks]
    for dist, sides in parts:
        roots = graph.potentials if dist is None else [leaf for leaf, _ in dist.leaves()]
        reader = _Reader(graph, coefficients, roots, value)
        blocks += reader.blocks(dist, sides, roots)
        hidden |= reader.hidden
    sizes = [c.size for c in coefficients]
    blocks += _fixed_sums(coefficients)
    return Design(
        coefficients, blocks, np.repeat([c not in hidden for c in coefficients], sizes), whole
    )


def _coefficients(graph: Graph, read: Sequence[Node]) -> list[Random]:
    """In the order written. With more slopes than rows, a prior is meant to choose among them."""
    left_out = {smooth.white for smooth in graph.smooths.values()}
    for node in read:
        if is_op(node, prim.DOT) and node.ndim:
            most = min(node.size, _MOST_SLOPES)
            if node.args[0].shape[-1] >= most:
                left_out.update(randoms_in([node]))

    def counts(random: Random) -> bool:
        if random.data is not None or random.dist.discrete or random.dist.opaque:
            return False
        if random in left_out or not all(isinstance(cause, Input) for cause in causes(random)):
            return False
        prior = before_sampling(random)
        # Under any other joint prior, the data on one entry bear on the rest.
        plain = not random.dist.event or prior.singular or prior.increasing
        small = random.size <= (_MOST_TIED if prior.singular else _MOST_LEVELS)
        return plain and small and bool(np.all(prior.bounds()[0] < 0))

    found = [node for node in read if isinstance(node, Random) and counts(node)]
    return sorted(found, key=lambda random: (random.span.line, random.span.start))


def _fixed_sums(coefficients: Sequence[Random]) -> Iterator[Block]:
    """Rows for what a prior such as `ZeroSumNormal` holds fixed."""
    ends = np.cumsum([c.size for c in coefficients])
    for random, end in zip(coefficients, ends, strict=True):
        if (prior := before_sampling(random)).singular:
            draws = prior.sample(np.random.default_rng(0), (2 * random.size, *random.shape))
            fixed = scipy.linalg.null_space(draws.reshape(len(draws), -1), rcond=1e-9).T
            rows = np.pad(fixed, [(0, 0), (end - random.size, ends[-1] - end)])
            yield Block(scipy.sparse.csr_array(rows), np.zeros(len(rows)))


def _chunks(line: Random, sample: bool) -> Iterator[tuple[Dist, np.ndarray | None, bool]]:
    """The distributions of a line's observed rows, their sides, and whether no row is left out."""
    sides = _sides(line)
    if not line.events:
        yield line.dist, sides, True
        return
    rows = np.flatnonzero(any_in_row(line.scored))
    data = (node for node in ancestors(causes(line)) if isinstance(node, Input))
    width = sum(node.size for node in data if node.size >= line.shape[0]) / line.shape[0]
    length = math.ceil(_CHUNK_VALUES / max(width, 1))
    if few := sample and len(rows) > (count := min(length, _SAMPLED_ROWS)):
        rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    for part in np.split(rows, range(length, len(rows), length)):
        dist = line.dist
        if len(part) < line.shape[0]:
            dist = select_dist(dist, line.events, row_index(part, line.span))
        yield dist, None if sides is None else sides[part], not few


def _sides(line: Random) -> np.ndarray | None:
    """`Block.sides`, for a count that has one predictor."""
    *wrappers, _ = line.dist.parts()
    if not line.dist.discrete or line.dist.event or len(wrappers) > 1:
        return None
    if any(wrapper.traits.mixture for wrapper in wrappers):
        return None
    lower, upper = before_sampling(line).bounds()
    return np.asarray(1.0 * (line.data == upper) - (line.data == lower))


class _Reader(Expander):
    """Expands what depends on the coefficients, whose symbols are the first."""

    def __init__(
        self,
        graph: Graph,
        coefficients: Sequence[Random],
        roots: Sequence[Node],
        value: Callable[[Node], np.ndarray],
    ) -> None:
        self._graph, self._coefficients, self._value = graph, coefficients, value
        nodes = in_order(roots, _unobserved_causes)
        readers = defaultdict[Node, list[Node]](list)
        for node in nodes:
            for cause in _unobserved_causes(node):
                readers[cause].append(node)
        latent = [node for node in nodes if isinstance(node, Random) and node.data is None]
        self._live = set(in_order(list[Node](coefficients), readers.__getitem__))
        self._unknown = set(in_order(list[Node](latent), readers.__getitem__))
        super().__init__([node for node in nodes if node not in self._live])
        for coefficient in coefficients:
            self.symbols(coefficient)
        self._width, self._pending = self.count - 1, list[tuple[Polynomials, np.ndarray | None]]()
        self.hidden: set[Node] = set()
        """The coefficients that an unknown multiplies, as a learnt scale does."""

    def blocks(
        self, dist: Dist | None, sides: np.ndarray | None, roots: Sequence[Node]
    ) -> Iterator[Block]:
        """Of a distribution's arguments or else the roots, and of the predictors behind them."""
        if dist is None:
            self._note(*roots)
        else:
            self._note_arguments(dist, sides)
        starts = [self.atoms[coefficient] for coefficient in self._coefficients]
        while self._pending:
            predictor, sides = self._pending.pop()
            matrix, symbols = predictor.merged()
            symbols = np.pad(symbols, [(0, 0), (0, 1)])
            first, alone = symbols[:, 0], ~symbols[:, 1:].any(axis=1) & (symbols[:, 0] >= 0)
            others = abs(symbols[~alone])
            others = others[(others > 0) & (others <= self._width)]
            places = np.unique(np.searchsorted(starts, others, "right") - 1)
            self.hidden.update(self._coefficients[place] for place in places)
            if len(own := np.flatnonzero(alone & (first > 0) & (first <= self._width))):
                joining = np.ones(len(own)), (own, first[own] - 1)
                matrix = matrix @ scipy.sparse.csr_array(joining, (len(first), self._width))
                matrix.data[~np.isfinite(matrix.data)] = 1.0
                yield Block(matrix, np.zeros(matrix.shape[0]) if sides is None else sides.ravel())

    def _note(self, *nodes: Node) -> None:
        self._pending += [(self(node), None) for node in nodes if node in self._live]

    def _note_contrasts(self, node: Node) -> None:
        """Of log weights, only the differences count."""
        if node in self._live:
            self._pending.append((self(node)[..., 1:] - self(node)[..., :1], None))

    def _note_arguments(self, dist: Dist, sides: np.ndarray | None = None, but: str = "") -> None:
        for part in dist.parts():
            given = {k: v for k, v in part.arguments.items() if isinstance(v, Node) and k != but}
            if part.traits.ordinal:
                eta, cutpoints = given.pop("eta"), given.pop("cutpoints")
                self._pending.append((self(eta) - self(cutpoints)[..., 0], None))
                self._note_contrasts(cutpoints)
            for spelling, node in given.items():
                if spelling.startswith("logit_") and part.cores[spelling]:
                    self._note_contrasts(node)
                elif spelling in ("logit_p", "log_mu") and sides is not None:
                    while isinstance(node, Op) and node.primitive.monotone and not node.core:
                        node = node.args[0]
                    self._pending.append((self(node).broadcast(sides.shape), sides))
                else:
                    self._note(node)

    def monomials(self, node: Node) -> Polynomials:
        if not self(node).is_monomial:
            self._note(node)
        return super().monomials(node)

    def _expanded(self, node: Node) -> Polynomials:
        if not isinstance(node, Input) and node not in self._unknown:
            return Polynomials.of_numbers(self._value(node))
        found = super()._expanded(node)
        if node not in self._live or node not in self.atoms:
            return found
        if not isinstance(node, Random):
            note = self._note_contrasts if is_op(node, prim.LOG_SOFTMAX) else self._note
            for parent in node.parents:
                note(parent)
        elif _is_located(node) and node not in self._graph.recurrences:
            self._note_arguments(node.dist, but="mu")
            return found + self(node.dist.arguments["mu"])
        elif node not in self._coefficients:
            self._found[node] = found  # Its arguments may read it.
            self._note_arguments(node.dist)
        return found


def _unobserved_causes(node: Node) -> Sequence[Node]:
    return () if isinstance(node, Random) and node.data is not None else causes(node)


def _is_located(random: Random) -> bool:
    """Whether it is `mu` plus noise that does not depend on `mu`."""
    dist = random.dist
    return "mu" in dist.arguments and dist.traits.coordinates == "real"
