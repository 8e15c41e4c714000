"""Draws crossed Gaussian effects a block at a time, between the transitions of NUTS.

Given the effects, a small scale could hardly move. So before a block is drawn, its scales take
Metropolis steps with the block integrated out.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.density import Density
from jbayes.compiler.gaussian.blocks import Block
from jbayes.compiler.gaussian.marginal import sparse_integral
from jbayes.compiler.gaussian.polynomials import check_size
from jbayes.compiler.gaussian.system import Analysis, System
from jbayes.compiler.plan import Gibbs, Plan
from jbayes.compiler.squares import NormalOutcome, sum_of_squares
from jbayes.compiler.terms import Term
from jbayes.graph.nodes import Node, Random, randoms_in
from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.sparse.cholesky import Entries, SparseCholesky
from jbayes.library.sparse.product import times
from jbayes.library.xp import Array

_MOST_MOVED, _SHORT_TRIES = 12, 2
"""A block's scales that take Metropolis steps, and the short steps of each that needs them."""
_STEP, _STEP_SPREAD = 0.5, 0.8
"""The typical long step of a log scale, and the sd of the steps' logs."""


class _Outcome(NamedTuple):
    """A Normal outcome as a term of its sum of squares and its one scale."""

    term: Term
    squares: Node
    scale: Node


def with_gibbs(
    plan: Plan,
    analysis: Analysis,
    randoms: Sequence[Random],
    system: System,
    blocks: Sequence[Block],
) -> Plan:
    """The plan in which a sweep over these blocks draws the system's unknowns."""
    whole = plan.as_terms(randoms)
    outcomes = {term: found for term in plan.terms if (found := _outcome(term, randoms))}
    sums, scales = [o.squares for o in outcomes.values()], [o.scale for o in outcomes.values()]
    behind = (analysis.entries_behind(analysis.expand(s).merged().symbols) for s in scales)
    # No block moves an outcome's scale, or one that an earlier block has taken.
    taken = set[tuple[Random, int]]().union(*behind)

    def coordinates(products: np.ndarray) -> list[int]:
        """Takes those behind some products that are not yet taken."""
        read = analysis.entries_behind(system.symbols[products]) - taken
        taken.update(read)
        return [
            site.start + place
            for site in whole.sites
            for place in range(site.size)
            if (site.random, place if site.size == site.random.size else 0) in read
        ]

    steps = [_Step(system, block, scales, coordinates) for block in blocks]
    ends = np.cumsum([block.normals for block in steps])

    def step(density: Density, x: Array, z: Array, centring: Array, normals: Array) -> Array:
        start = len(z) - system.size - len(sums)
        for block, own in zip(steps, xp.split(normals, ends[:-1]), strict=True):
            x, change = block.step(density, x, z, centring, own, z[start:][: system.size])
            z = z + xp.pad(change, (start, len(sums)))
        return xp.concatenate([x, density.with_sums(z)])

    def integrated(plan: Plan) -> Plan | None:
        stages = system.stages(randoms)
        plain = replace(plan, terms=whole.terms, gibbs=None)
        return plain.without_sites(sparse_integral(randoms, system, stages)) if stages else None

    sweep = Gibbs(randoms, sums, step, int(ends[-1]), integrated)
    terms = [outcomes[term].term if term in outcomes else term for term in whole.terms]
    return replace(whole, terms=terms, gibbs=sweep)


def _outcome(term: Term, randoms: Collection[Random]) -> _Outcome | None:
    if not (normal := NormalOutcome.of(term)):
        return None
    if not (read := randoms_in([normal.mean])) or not set(read) <= set(randoms):
        return None
    squares = sum_of_squares(normal.y, normal.mean, normal.weights)
    kept = Term(term.name, term.span, normal.log_density(squares), note="kept as a sum of squares")
    return _Outcome(kept, squares, normal.scale)


class _Step:
    """Moves a block's scales and then draws the block, as a change that its slopes call for."""

    def __init__(
        self,
        system: System,
        block: Block,
        scales: Sequence[Node],
        coordinates: Callable[[np.ndarray], list[int]],
    ) -> None:
        self._products, self._scales, self._directions = system.products, scales, block.directions
        self._sources, shares, matrix = _projected(system, block)
        count = shares.shape[0] // len(self._sources)
        self._cholesky = cholesky = SparseCholesky(block.stages, count, matrix)
        rows = count * np.arange(len(self._sources))[:, None] + cholesky.rows.clip(0)
        self._shares = scipy.sparse.csr_array(shares[rows.ravel()])
        # NUTS makes the short moves of a centred scale. One that multiplies its effects is stuck.
        lengths = [_STEP] if scales else [_STEP, *[len(cholesky.rows) ** -0.5] * _SHORT_TRIES]
        tries = itertools.product(coordinates(np.unique(matrix.source))[:_MOST_MOVED], lengths)
        self._tries = np.array([(-1, 0.0), *tries])
        """A coordinate and a step each. The first only evaluates, so that one copy is compiled."""
        self.normals = 4 * len(self._tries) + len(cholesky.rows)

    def step(
        self, density: Density, x: Array, z: Array, centring: Array, normals: Array, effects: Array
    ) -> tuple[Array, Array]:
        """The next `x`, and the change in the effects."""
        import jax

        cholesky, tries = self._cholesky, len(self._tries)
        shares = times(self._shares, xp.pad(effects, (0, 1), constant_values=1.0))
        shares = shares.reshape(len(self._sources), -1)

        def attempt(last: Array, given: Array) -> tuple[Array, None]:
            (x, before, scales, _), ((coordinate, length), noise) = last, given
            length = length * noise[0] * xp.exp(_STEP_SPREAD * noise[1])
            x = x + xp.where(np.arange(len(x)) == coordinate, length, 0.0)
            state = density.state(x, z, centring)
            products = state(self._products)
            slopes = gathered(products, self._sources) @ shares * (cholesky.rows >= 0)
            tables = cholesky.eliminated(products, slopes)
            after = density(state) + 0.5 * (cholesky.squares(tables) - cholesky.log_det(tables))
            own = xp.concatenate([np.zeros(1), *(state(s).ravel() for s in self._scales)])
            new = x, after, own, tables
            # The sums of squares are those before the sweep, which cancel only at the same scales.
            rise = xp.where(xp.all(own == scales), after - before, -np.inf)
            accepted = (rise > -0.5 * (noise[2] ** 2 + noise[3] ** 2)) & (after < np.inf)
            taken = accepted | (coordinate < 0)
            return jax.tree.map(lambda a, b: xp.where(taken, a, b), new, last), None

        tables = [np.zeros(stage.shape) for stage in cholesky.stages]
        first = x, np.zeros(()), np.zeros(1 + len(self._scales)), tables
        given = self._tries, normals[: 4 * tries].reshape(tries, 4)
        x, _, _, tables = jax.lax.scan(attempt, first, given)[0]
        change = cholesky.solution(tables, normals[4 * tries :])
        change = change if self._directions is None else times(self._directions, change)
        # Where the factorisation fails, which depends on `x` alone, the block stays as it is.
        return x, xp.where(xp.all(xp.isfinite(change)), change, 0.0)


def _projected(system: System, block: Block) -> tuple[np.ndarray, scipy.sparse.csr_array, Entries]:
    """The products that bear on a block; their shares in its slopes; and its precision.

    The shares have a row for each product and direction, and a column for each unknown and for 1.
    """
    (row, column, source, weight, length), size = system.entries, system.size
    if (directions := block.directions) is None:
        pivots = np.concatenate([stage.pivots.ravel() for stage in block.stages])
        directions = scipy.sparse.diags_array(1.0 * np.isin(np.arange(size), pivots)).tocsr()
    mine = np.diff(directions.indptr)[row] > 0
    sources, kinds = np.unique(source[mine], return_inverse=True)
    check_size(len(sources) * size)
    signed = np.where(column == size, weight, -weight)[mine]
    places = kinds * size + row[mine], column[mine]
    shares = scipy.sparse.csr_array((signed, places), (len(sources) * size, size + 1))
    shares = scipy.sparse.block_diag([directions.T] * len(sources), "csr") @ shares
    own = (shares[:, :size] @ directions).tocoo()
    kind, row = np.divmod(own.row, directions.shape[1])
    return sources, shares, Entries(row, own.col, sources[kind], -own.data, length)
