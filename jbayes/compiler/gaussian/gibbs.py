"""Draws crossed Gaussian effects a block at a time, between the transitions of NUTS.

Small sets of unknowns, such as an intercept, are in every block that can afford them, which takes
away their correlation with each factor (Papaspiliopoulos, Roberts and Zanella 2020). Given the
effects, a small scale could hardly move. So before a block is drawn, its scales take Metropolis
steps with the block integrated out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.density import Density
from jbayes.compiler.gaussian.marginal import sparse_integral
from jbayes.compiler.gaussian.polynomials import check_size
from jbayes.compiler.gaussian.system import Analysis, System
from jbayes.compiler.plan import Gibbs, Plan
from jbayes.compiler.terms import Term, normal_of_squares, sum_of_squares
from jbayes.graph.nodes import Input, Node, Random, randoms_in
from jbayes.library import xp
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.gather import gathered
from jbayes.library.sparse import ordering
from jbayes.library.sparse.cholesky import Entries, SparseCholesky
from jbayes.library.sparse.product import times
from jbayes.library.xp import Array

_MOST_TRIES = 12
"""Of a block's scales, each of which takes one Metropolis step."""
_STEP, _STEP_SPREAD = 0.5, 0.8
"""The typical step of a log scale, and the sd of the steps' logs. NUTS makes the short moves."""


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
    blocks: Sequence[list[ordering.Stage]],
) -> Plan:
    """The plan in which a sweep over these blocks draws the system's unknowns."""
    whole = plan.as_terms(randoms)
    outcomes = {term: found for term in plan.terms if (found := _outcome(term, randoms))}
    sums, scales = [o.squares for o in outcomes.values()], [o.scale for o in outcomes.values()]
    behind = (analysis.entries_behind(analysis.expand(s).merged().symbols) for s in scales)
    fixed = set[tuple[Random, int]]().union(*behind)

    def coordinates(products: np.ndarray) -> list[int]:
        read = analysis.entries_behind(system.symbols[products]) - fixed
        return [
            site.start + place
            for site in whole.sites
            for place in range(site.size)
            if (site.random, place if site.size == site.random.size else 0) in read
        ]

    steps = [_Block(system, stages, scales, coordinates) for stages in blocks]
    ends = np.cumsum([block.normals for block in steps])

    def step(density: Density, x: Array, z: Array, centring: Array, normals: Array) -> Array:
        start = len(z) - system.size - len(sums)
        for block, own in zip(steps, xp.split(normals, ends[:-1]), strict=True):
            x, change = block.step(density, x, z, centring, own, z[start:][: system.size])
            z = z + xp.pad(change, (start, len(sums)))
        return xp.concatenate([x, density.with_sums(z)])

    def integrated(plan: Plan) -> Plan | None:
        stages = system.stages(
            [r for r in randoms if r.size > 1], last=[r for r in randoms if r.size == 1]
        )
        plain = replace(plan, terms=whole.terms, gibbs=None)
        return plain.without_sites(sparse_integral(randoms, system, stages)) if stages else None

    cost = sum(map(ordering.cost, blocks)) + len(system.entries.row)
    sweep = Gibbs(randoms, sums, step, int(ends[-1]), int(cost), integrated)
    terms = [outcomes[term].term if term in outcomes else term for term in whole.terms]
    return replace(whole, terms=terms, gibbs=sweep)


def _outcome(term: Term, randoms: Collection[Random]) -> _Outcome | None:
    if term.dist is None or term.dist.family is not DISTRIBUTIONS["Normal"] or term.node.ndim != 1:
        return None
    y, arguments = term.parts()
    mean, span = arguments.pop("mu"), term.span
    ((_, scale),), read = arguments.items(), randoms_in([mean])
    if not (isinstance(y, Input) and scale.size == 1 and read and set(read) <= set(randoms)):
        return None
    squares = sum_of_squares(y, mean)
    node = normal_of_squares(squares, y.size, arguments)
    return _Outcome(Term(term.name, span, node, note="kept as a sum of squares"), squares, scale)


class _Block:
    """It solves for the change in its unknowns, so the right-hand side is the density's slope."""

    def __init__(
        self,
        system: System,
        stages: list[ordering.Stage],
        scales: Sequence[Node],
        coordinates: Callable[[np.ndarray], list[int]],
    ) -> None:
        (row, column, source, weight, length), size = system.entries, system.size
        inside = np.isin(np.arange(size + 1), np.concatenate([s.pivots.ravel() for s in stages]))
        own, mine = inside[row] & inside[column], inside[row]
        matrix = Entries(row[own], column[own], source[own], weight[own], length)
        self._cholesky = cholesky = SparseCholesky(stages, size, matrix)
        self._sources, kinds = np.unique(source[mine], return_inverse=True)
        check_size(count := len(self._sources) * len(cholesky.rows))
        signed = np.where(column == size, weight, -weight)[mine]
        places = np.zeros(size + 1, int)
        places[cholesky.rows] = np.arange(len(cholesky.rows))
        at = kinds * len(cholesky.rows) + places[row[mine]], column[mine]
        self._shares = scipy.sparse.csr_array((signed, at), (count, size + 1))
        """From the unknowns and a 1, what each product is multiplied by in each row's slope."""
        self._products, self._scales = system.products, scales
        self._moved = np.array([-1, *coordinates(np.unique(source[own]))[:_MOST_TRIES]])
        """The coordinate of each try. The first only evaluates, so that one copy is compiled."""
        self.normals = 4 * len(self._moved) + len(cholesky.rows)

    def step(
        self, density: Density, x: Array, z: Array, centring: Array, normals: Array, effects: Array
    ) -> tuple[Array, Array]:
        """The next `x`, and the change in the effects."""
        import jax

        cholesky, tries = self._cholesky, len(self._moved)
        shares = times(self._shares, xp.pad(effects, (0, 1), constant_values=1.0))
        shares = shares.reshape(len(self._sources), -1)

        def attempt(last: Array, given: Array) -> tuple[Array, None]:
            (x, level, scales, _), (coordinate, noise) = last, given
            length = _STEP * noise[0] * xp.exp(_STEP_SPREAD * noise[1])
            x = x + xp.where(np.arange(len(x)) == coordinate, length, 0.0)
            state = density.state(x, z, centring)
            products = state(self._products)
            tables = cholesky.eliminated(products, gathered(products, self._sources) @ shares)
            height = density(state) + 0.5 * (cholesky.squares(tables) - cholesky.log_det(tables))
            own = xp.concatenate([np.zeros(1), *(state(s).ravel() for s in self._scales)])
            new = x, height, own, tables
            # The sums of squares are those before the sweep, which cancel only at the same scales.
            rise = xp.where(xp.all(own == scales), height - level, -np.inf)
            accepted = (rise > -0.5 * (noise[2] ** 2 + noise[3] ** 2)) & (height < np.inf)
            taken = accepted | (coordinate < 0)
            return jax.tree.map(lambda a, b: xp.where(taken, a, b), new, last), None

        tables = [np.zeros(stage.shape) for stage in cholesky.stages]
        first = x, np.zeros(()), np.zeros(1 + len(self._scales)), tables
        given = self._moved, normals[: 4 * tries].reshape(tries, 4)
        x, _, _, tables = jax.lax.scan(attempt, first, given)[0]
        change = cholesky.solution(tables, normals[4 * tries :])
        # Where the factorisation fails, which depends on `x` alone, the block stays as it is.
        return x, xp.where(xp.all(xp.isfinite(change)), change, 0.0)
