"""A jump between the modes of a sparse regression, such as a horseshoe, with correlated columns.

Any of several like predictors may carry a large coefficient, and NUTS passes from one to another
only through states with both or neither.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.proposals import Change, Origin
from jbayes.compiler.sites import Site, total
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import Evaluator, before_sampling
from jbayes.graph.nodes import Input, Node, ancestors, is_op
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.numerics import logsumexp
from jbayes.library.xp import Array

_LEAST_CORRELATION = 0.7
"""Below this, two predictors can be in the model together, and trade places by themselves."""
_MOST_ENTRIES, _FEWEST_RIVALS = 4096, 4
"""Rows times rivals that one try looks at, which then costs about a leapfrog step."""
_MOST_PREDICTORS, _BLOCK = 10_000, 500
"""Their correlations take time as the square of the first, and are found so many at once."""


def add_substitutions(plan: Plan) -> Plan:
    """Adds the jump for each matrix with near copies whose coefficients have a scale each."""
    return replace(plan, jumps=[*plan.jumps, *_substitutions(plan)])


@dataclass(frozen=True, eq=False)
class Substitution:
    """Swaps a large coefficient, and its scale, with those of one of the most similar columns.

    That column is chosen by the likelihood after the swap.
    """

    product: Node
    coefficients: Node
    columns: np.ndarray
    """The matrix, transposed."""
    sites: Sequence[Site]
    """Those with an entry for each column. The first has the coefficients' signs."""
    terms: Sequence[Term]
    rivals: np.ndarray
    """A row for each column. The column itself stands in for one that does not list it in turn."""
    ratios: np.ndarray
    """What the column's coefficient is worth as one of each rival."""

    @property
    def note(self) -> str:
        return f"`{self.sites[0].random.name}`: predictors that are near copies also trade places."

    def propose(self, old: Origin, uniforms: Array) -> tuple[Array, Change]:
        before = _evaluator(old, old.free)
        first = _drawn(self._shares(before), uniforms[0])
        forth = self._chances(before, first)
        choice = _drawn(xp.exp(forth), uniforms[1])
        second, ratio = (
            xp.take(each, first, axis=0)[choice] for each in (self.rivals, self.ratios)
        )

        places = np.arange(len(self.columns))
        factors = xp.where(places == first, 1 / ratio, xp.where(places == second, ratio, 1.0))
        free = dict(old.free)
        for site in self.sites:
            own = free[site]
            free[site] = own.at[first].set(own[second]).at[second].set(own[first])
        free[self.sites[0]] *= factors

        after = _evaluator(old, free)
        way_back = xp.take(self.rivals, second, axis=0) == first
        back = xp.max(xp.where(way_back, self._chances(after, second), -np.inf))
        picked = self._shares(after)[second] / self._shares(before)[first]
        hastings = xp.where(first == second, -np.inf, xp.log(picked) + back - forth[choice])
        return old.z, lambda site, _: (free[site], hastings if site is self.sites[0] else 0.0)

    def _shares(self, evaluate: Evaluator) -> Array:
        """Each column's share of the predictor's variance, were they uncorrelated."""
        variances = self.columns.var(axis=1) * xp.square(evaluate.full(self.coefficients))
        return variances / xp.sum(variances)

    def _chances(self, evaluate: Evaluator, column: Array) -> Array:
        """The log probability with which each of a column's rivals is chosen."""
        rivals, ratios = (xp.take(each, column, axis=0) for each in (self.rivals, self.ratios))
        coefficients = evaluate.full(self.coefficients)
        moved = coefficients[column] - coefficients[rivals] / ratios
        own, theirs = (xp.take(self.columns, each, axis=0) for each in (column, rivals))
        batch = Evaluator(1, lambda random: evaluate(random)[None])
        change = moved[:, None] * (ratios[:, None] * theirs - own)
        batch.values[self.product] = evaluate(self.product) + change
        scores = sum(total(batch(term.node), term.node.shape) for term in self.terms)
        scores = xp.where((rivals == column) | xp.isnan(scores), -np.inf, scores)
        return scores - logsumexp(scores)


def _evaluator(old: Origin, free: Mapping[Site, Array]) -> Evaluator:
    """At these unconstrained values."""
    evaluate = Evaluator(0, old.evaluate.resolve)
    for site, u in free.items():
        evaluate.values[site.random] = site.distribution(evaluate).from_free(u)[0]
    return evaluate


def _drawn(chances: Array, uniform: Array) -> Array:
    """A position, with these probabilities. Whatever they are, it lies within the array."""
    return xp.sum(xp.cumsum(chances[:-1]) <= uniform)


def _substitutions(plan: Plan) -> Iterator[Substitution]:
    if plan.marginalised or plan.z_size or plan.integrals:
        return  # Indicators have `jumps.Exchange`.
    nodes = ancestors(term.node for term in plan.terms)
    for product in (node for node in nodes if is_op(node, prim.DOT)):
        matrix, vector = sorted(product.parents, key=lambda arg: -arg.ndim)
        if not isinstance(matrix, Input) or (matrix.ndim, vector.ndim) != (2, 1):
            continue
        read = set(behind([vector]))
        alike = [s for s in plan.sites if s.random in read and s.free == vector.shape]
        alike = [s for s in alike if s.sampled is None and not s.random.dist.event]
        signed = [s for s in alike if before_sampling(s.random).coordinates == "real"]
        if not (len(signed) == 1 < len(alike) and 1 < vector.size <= _MOST_PREDICTORS):
            continue
        columns = np.ascontiguousarray(matrix.filled.T)
        if found := _rivals(columns):
            sites = sorted(alike, key=lambda site: site not in signed)
            terms = [term for term in plan.terms if depends_on(term.node, [product])]
            yield Substitution(product, vector, columns, sites, terms, *found)


def _rivals(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A `Substitution`'s rivals and ratios, if some columns are near copies."""
    (size, rows), spread = columns.shape, columns.std(axis=1)
    count = min(size - 1, max(_FEWEST_RIVALS, _MOST_ENTRIES // rows))
    spread = np.where(spread > 0, spread, 1)
    standard = (columns - columns.mean(axis=1, keepdims=True)) / spread[:, None]
    rivals, correlations = np.empty((size, count), np.int32), np.empty((size, count))
    for block in np.array_split(np.arange(size), -(-size // _BLOCK)):
        whole = standard[block] @ standard.T / rows
        whole[np.arange(len(block)), block] = 0
        rivals[block] = np.argpartition(-np.abs(whole), count - 1, axis=1)[:, :count]
        correlations[block] = np.take_along_axis(whole, rivals[block], axis=1)
    if np.abs(correlations).max() < _LEAST_CORRELATION:
        return None
    own = np.arange(size)[:, None]
    mutual = np.isin(own * size + rivals, rivals * size + own) & (np.abs(correlations) > 1e-9)
    ratios = np.sign(correlations) * spread[own] / spread[rivals]
    return np.where(mutual, rivals, own).astype(np.int32), np.where(mutual, ratios, 1)
