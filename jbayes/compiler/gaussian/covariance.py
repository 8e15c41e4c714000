"""Integrates out a long `MvNormal` whose covariance is unknown, such as a Gaussian process.

Its precision would cost an inverse, and is often all but singular. If the data inform each entry
by itself, they amount to one noisy reading of each, and one Cholesky factor of the readings'
covariance does all the work.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.gaussian.marginal import SOLUTION, means_and_volume, with_gradient
from jbayes.compiler.gaussian.system import Analysis, System
from jbayes.compiler.plan import Integral, Plan
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Node, Random, in_order, is_op
from jbayes.graph.ops import constant, gufunc, repeated
from jbayes.library import linalg, numerics, xp
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.gather import gathered
from jbayes.library.sparse.product import times
from jbayes.library.xp import Array

_LEAST_POINTS = 6
"""NUTS samples fewer with ease."""


class LongVector(NamedTuple):
    """Jointly Normal `values`, which are a random variable or an invertible product with it."""

    random: Random
    values: Node
    mean: Node
    covariance: Node
    factor: Node | None = None
    """What the variable is multiplied by to give the values, unless they are the variable."""


def long_vectors(plan: Plan, parameters: Sequence[Random]) -> Iterator[LongVector]:
    """Each `MvNormal` vector and each exact `GP` among the parameters, of unknown covariance."""
    for random in parameters:
        given, single = random.dist.arguments, random.ndim == 1 and random.size >= _LEAST_POINTS
        factor = given.get("chol")
        matrix = factor.args[0] if is_op(factor, prim.CHOLESKY) else given.get("cov")
        known = isinstance(matrix, Input)
        if random.dist.family is DISTRIBUTIONS["MvNormal"] and single and matrix and not known:
            yield LongVector(random, random, repeated(given["mu"], random.axes), matrix)
    for smooth in plan.graph.smooths.values():
        if smooth.exact and smooth.white in parameters and smooth.white.size >= _LEAST_POINTS:
            values, covariance, factor = smooth.exact
            if smooth.white not in _short_of(values, plan.roots):
                mean = constant(np.zeros(values.size), values.span)
                yield LongVector(smooth.white, values, mean, covariance, factor)


def _short_of(end: Node, roots: Sequence[Node]) -> list[Node]:
    """What the roots are computed from, other than through `end`."""
    return in_order(roots, lambda node: () if node is end else node.parents)


def covariance_integral(vector: LongVector, analysis: Analysis, system: System) -> Integral | None:
    """The integral with the prior in it, if the other terms' precision is diagonal and never 0."""
    (row, column, source, weight, length), size = system.entries, system.size
    seen, places = np.unique(row, return_inverse=True)
    informed = row[(row == column) & analysis.never_zero(system.symbols)[source]]
    if np.any((row != column) & (column < size)) or not np.isin(seen, informed).all():
        return None
    shape = 2 * len(seen), length
    both = scipy.sparse.csr_array((weight, (places + len(seen) * (column == size), source)), shape)

    def readings(products: Array) -> tuple[Array, Array]:
        """Their values and their variances."""
        lead, traced = products.shape[:-1], xp.traced(products)
        flat = products.ravel() if traced else products.reshape(-1, length).T
        precision, weighted = xp.split(times(both, flat).T.reshape(*lead, -1), 2, axis=-1)
        return weighted / precision, 1 / precision

    def at_seen(x: Array, core: int = 0) -> Array:
        return x if len(seen) == size else gathered(x, seen, core)

    def solve(products: Array, mean: Array, matrix: Array) -> Array:
        values, variances = readings(products)
        distance, across = values - at_seen(mean), at_seen(matrix)
        total = at_seen(across, 1) + variances[..., None] * np.eye(len(seen))
        fixed = [numerics.constant(each) for each in (total, distance, variances, across)]
        pull, log_det, inverse = linalg.solved(fixed[0], fixed[1])
        # The terms count the readings' density at the mean, so that is taken out again.
        volume = -0.5 * (log_det + xp.sum(pull * (fixed[1] - fixed[2] * pull), axis=-1))
        volume = volume + 0.5 * xp.sum(xp.log(variances), axis=-1)
        if xp.traced(total, distance):
            outer = pull[..., None] * pull[..., None, :]
            slopes = (total, 0.5 * (outer - inverse)), (variances, -0.5 * pull**2)
            volume = with_gradient(volume, *slopes, (at_seen(mean), pull))
        else:
            volume = volume + np.where(linalg.factor(matrix)[1], -np.inf, 0.0)
        found = mean + linalg.multiply(fixed[3], pull)
        return prim.CONCAT.run(found, volume[..., None])

    def draw(state: Evaluator, rng: np.random.Generator, count: int) -> dict[Random, np.ndarray]:
        parts = *readings(state(system.products)), state.full(vector.mean)
        values, variances, mean = (np.broadcast_to(p, (count, p.shape[-1])) for p in parts)
        matrices = np.broadcast_to(state.full(vector.covariance), (count, size, size))
        noise = rng.standard_normal((count, size + len(seen)))
        each = map(_drawn, matrices, values - at_seen(mean), variances, noise, repeat(seen))
        drawn = mean + np.stack(list(each))
        if vector.factor:
            drawn = np.linalg.solve(state.full(vector.factor), drawn[..., None])[..., 0]
        return {vector.random: drawn}

    def rounding(state: Evaluator, rng: np.random.Generator, count: int) -> np.ndarray:
        """NaN for an invalid covariance, which the traced density can miss, and otherwise 0."""
        return 0 * draw(state, rng, count)[vector.random].sum(axis=1)

    args, span = [system.products, vector.mean, vector.covariance], vector.random.span
    solved = gufunc(SOLUTION.bound(solve), args, span, [1, 1, 2], (Axis(size + 1),))
    means, volume = means_and_volume(solved, system)
    return Integral([vector.random], means, volume, draw, size**3 // 8, 4 * size**2, rounding)


def _drawn(
    matrix: np.ndarray,
    values: np.ndarray,
    variances: np.ndarray,
    noise: np.ndarray,
    seen: np.ndarray,
) -> np.ndarray:
    """Matheron's rule: a draw of the prior, moved by the regression on what it got wrong."""
    lower, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True)
    prior, across = lower @ noise[: len(matrix)], matrix[seen]
    miss = values - prior[seen] - np.sqrt(variances) * noise[len(matrix) :]
    total = across[:, seen]
    total.flat[:: len(seen) + 1] += variances
    _, pull, unsolved = scipy.linalg.lapack.dposv(total, miss, lower=True, overwrite_a=True)
    return np.full(len(matrix), np.nan) if failed or unsolved else prior + pull @ across
