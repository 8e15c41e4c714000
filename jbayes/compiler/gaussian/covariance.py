"""Integrates out a long `MvNormal` whose covariance is unknown, such as a Gaussian process.

Its precision would cost an inverse, and is often all but singular. If the data inform each entry
by itself, they amount to one noisy reading of each, and one Cholesky factor of the readings'
covariance does all the work.
"""

from __future__ import annotations

import numpy as np
import scipy

from jbayes.compiler.gaussian.marginal import integral_of, with_gradient
from jbayes.compiler.gaussian.system import System
from jbayes.compiler.plan import Integral
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Node, Random, is_op
from jbayes.graph.ops import gufunc, repeated
from jbayes.library import linalg, numerics, xp
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.gather import gathered
from jbayes.library.sparse.product import times
from jbayes.library.xp import Array

_SOLUTION = prim.Primitive("conditional mean")


def unknown_covariance(random: Random) -> Node | None:
    """The covariance of a variable that is one `MvNormal` vector, unless it is known."""
    if random.dist.family is not DISTRIBUTIONS["MvNormal"] or random.ndim != 1:
        return None
    matrix, factor = (random.dist.arguments.get(name) for name in ("cov", "chol"))
    matrix = factor.args[0] if is_op(factor, prim.CHOLESKY) else matrix
    return None if isinstance(matrix, Input) else matrix


def covariance_integral(system: System) -> Integral | None:
    """The integral with the prior in it, from the system of the other terms, if that is diagonal."""
    (random,), (row, column, source, weight, length) = system.randoms, system.entries
    size, covariance = random.size, unknown_covariance(random)
    if covariance is None or np.any((row != column) & (column < size)):
        return None
    seen, places = np.unique(row, return_inverse=True)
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
        inverse, log_det = linalg.inverse(fixed[0])
        pull = linalg.multiply(inverse, fixed[1])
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
        # Matheron's rule: a draw of the prior, moved by the regression on what it got wrong.
        values, variances = readings(state(system.products))
        matrix, noise = state.full(covariance), rng.standard_normal((count, size + len(seen)))
        prior = state.distribution(random).mu + linalg.multiply(
            linalg.cholesky(matrix), noise[:, :size]
        )
        miss = values - at_seen(prior) - np.sqrt(variances) * noise[:, size:]
        across = at_seen(matrix)
        lower = linalg.cholesky(at_seen(across, 1) + variances[..., None] * np.eye(len(seen)))
        pull = linalg.solve_transposed(lower, linalg.solve_lower(lower, miss))
        return {random: prior + linalg.multiply(across, pull)}

    args = [system.products, repeated(random.dist.arguments["mu"], random.axes), covariance]
    solved = gufunc(_SOLUTION.bound(solve), args, random.span, [1, 1, 2], (Axis(size + 1),))
    return integral_of(solved, system, draw, size**3 // 8, 4 * size**2)
