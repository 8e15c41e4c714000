"""Integrates Gaussian unknowns out, by a sparse Cholesky factor of their conditional precision.

The marginal density is the joint one at their conditional mean, over the conditional one there. So
every term stays as it is, and one more holds the determinant. An error in the mean enters only by
its square, and no gradient need pass through it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from jbayes.compiler.gaussian.system import System
from jbayes.compiler.plan import Integral
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Node, Random
from jbayes.graph.ops import constant, gufunc, take
from jbayes.library import numerics, xp
from jbayes.library import primitives as prim
from jbayes.library.sparse import ordering
from jbayes.library.sparse.cholesky import SparseCholesky
from jbayes.library.xp import Array

_ROUNDING = 2 * np.finfo(float).eps
SOLUTION = prim.Primitive("conditional mean")
_FIXED = prim.Primitive("fixed", numerics.constant)


def sparse_integral(
    randoms: Sequence[Random], system: System, stages: Sequence[ordering.Stage]
) -> Integral:
    """The integral over the system's unknowns, which the stages eliminate."""
    cholesky, span = SparseCholesky(stages, system.size, system.entries), system.products.span

    def solve(products: Array) -> Array:
        lead, traced = products.shape[:-1], xp.traced(products)
        flat = products.ravel() if traced else products.reshape(-1, products.shape[-1]).T
        tables = cholesky.eliminated(numerics.constant(flat))
        log_det, mean = cholesky.log_det(tables), cholesky.solution(tables)
        if traced:
            log_det = with_gradient(log_det, (flat, cholesky.log_det_gradient(tables)))
        else:
            # The terms then show which rows are at fault.
            mean = np.nan_to_num(mean)
        volume = system.size * numerics.LOG_ROOT_2PI - 0.5 * log_det
        return xp.concatenate([mean, volume[None]]).T.reshape(*lead, -1)

    def draw(state: Evaluator, rng: np.random.Generator, count: int) -> dict[Random, np.ndarray]:
        products = np.broadcast_to(state(system.products), (count, system.entries.length))
        noise = rng.standard_normal((count, len(cholesky.rows)))
        drawn = cholesky.solution(cholesky.eliminated(products.T), noise.T)
        return {random: drawn[system.places[random].ravel()].T for random in randoms}

    def rounding(state: Evaluator, rng: np.random.Generator, count: int) -> np.ndarray:
        """What an error of `_ROUNDING` in the diagonal does to the determinant and to the mean."""
        products = np.broadcast_to(state(system.products), (count, system.entries.length)).T
        row, column, source, weight, length = system.entries
        own = weight * (row == column), (row, source)
        errors = _ROUNDING * (scipy.sparse.csr_array(own, (system.size, length)) @ products)
        mean = cholesky.solution(tables := cholesky.eliminated(products))
        spread = cholesky.solution(tables, rng.standard_normal((len(cholesky.rows), count))) - mean
        return (np.sum(errors * spread**2, 0) + np.sum(errors * mean * spread, 0) ** 2) / 2

    solved = gufunc(SOLUTION.bound(solve), [system.products], span, [1], (Axis(system.size + 1),))
    means, volume = means_and_volume(solved, system)
    cost, setup = int(ordering.cost(stages)), ordering.STAGE * len(stages)
    return Integral(randoms, means, volume, draw, cost, cholesky.width, rounding, setup)


def means_and_volume(solved: Node, system: System) -> tuple[dict[Node, Node], Node]:
    """From a node that has them end to end."""

    def at(places: np.ndarray | int) -> Node:
        return take(solved, [constant(places, solved.span)], 0, solved.span)

    means = {node: gufunc(_FIXED, [at(own)], node.span) for node, own in system.places.items()}
    return means, at(system.size)


def with_gradient(value: Array, *slopes: tuple[Array, Array]) -> Array:
    """A value that was computed from constants, given each array that it rests on and its slope."""
    return _with_gradient()(value, slopes)


@functools.cache
def _with_gradient() -> Any:
    """As a rule of its own, so that a program with no gradient does not compute the slopes."""
    import jax

    attached = jax.custom_jvp(lambda value, _: value)

    @attached.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        pairs = zip(primals[1], tangents[1], strict=True)
        return primals[0], tangents[0] + sum(xp.sum(slope * dx) for (_, slope), (dx, _) in pairs)

    return attached
