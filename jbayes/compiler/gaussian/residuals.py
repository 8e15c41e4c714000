"""A Gaussian density as a sum of squares: the residuals that it makes standard and independent."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from jbayes.compiler.gaussian.polynomials import Expander, Polynomials
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.nodes import Dist, Input, Node, Scoring
from jbayes.graph.ops import gufunc
from jbayes.library import linalg, xp
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.distributions.autoregression import predictor
from jbayes.library.xp import Array

_LONGEST_VECTOR = 12
"""Of an `MvNormal` with an unknown covariance. Its products of symbols grow as the cube of this."""
_WHITENING = prim.Primitive("whitening")

Residuals = Iterator[Polynomials]


def is_gaussian(dist: Dist) -> bool:
    """Whether `residuals` knows the distribution."""
    if dist.family is DISTRIBUTIONS["MvNormal"]:
        known = all(isinstance(v, Input) for k, v in dist.arguments.items() if k != "mu")
        return known or dist.event[0].size <= _LONGEST_VECTOR
    return all(part.family in _RULES for part in dist.parts())


def residuals(expand: Expander, density: Scoring) -> Residuals:
    """Arrays whose squares add up to -2 times the log density, but for what is free of the value.

    Each has the density's axes, and then those of the event.
    """
    value, dist = density.args[0], density.dist
    shape = density.shape + tuple(axis.size for axis in dist.event)
    return (each.broadcast(shape) for each in _RULES[dist.family](expand, value, dist))


def _sd(expand: Expander, dist: Dist) -> Polynomials:
    ((spelling, node),) = ((k, v) for k, v in dist.arguments.items() if k != "mu")
    if spelling != "tau":
        return expand.monomials(node)
    root = expand.monomials(gufunc(prim.SQRT, [node], node.span))
    return Polynomials.of_numbers(np.ones(())).times(root, -1)


def _normal(expand: Expander, value: Node, dist: Dist) -> Residuals:
    yield (expand(value) - expand(dist.arguments["mu"])).times(_sd(expand, dist), -1)


def _log_normal(expand: Expander, value: Node, dist: Dist) -> Residuals:
    return _normal(expand, gufunc(prim.LOG, [value], value.span), dist)


def _flat(expand: Expander, value: Node, dist: Dist) -> Residuals:
    return iter(())


def _multivariate(expand: Expander, value: Node, dist: Dist) -> Residuals:
    ((spelling, matrix),) = ((k, v) for k, v in dist.arguments.items() if k != "mu")
    size = dist.event[0].size

    def inverse_factor(matrix: Array) -> Array:
        lower = dist.family(size, mu=np.zeros(size), **{spelling: matrix}).chol
        return linalg.solve_lower(lower[..., None, :, :], np.eye(size)).mT

    node = gufunc(_WHITENING.bound(inverse_factor), [matrix], dist.span, [2], matrix.axes[-2:])
    distance = expand(value) - expand(dist.arguments["mu"])
    yield distance[..., None, :].times(expand(node).scaled(np.tri(size))).sum()


def _walk(expand: Expander, value: Node, dist: Dist) -> Residuals:
    given, previous = dist.arguments, dist.series.previous
    steps = expand(value) - expand(value)[..., previous]
    steps = steps - expand(given["mu"]) if "mu" in given else steps
    yield steps.times(expand.monomials(given["sigma"]), -1).scaled(previous >= 0)
    if start := given.get("init_dist"):
        firsts = list(_RULES[start.family](expand, value, start))
    else:
        default = with_unknown_arguments(dist).start
        firsts = [(expand(value) - Polynomials.of_numbers(default.mu)).scaled(1 / default.sigma)]
    yield from (first.scaled(previous < 0) for first in firsts)


def _autoregression(expand: Expander, value: Node, dist: Dist) -> Residuals:
    given, series = dist.arguments, dist.series
    lags = np.arange(given["phi"].shape[-1] + 1)

    def weights(phi: Array) -> Array:
        """Of an entry and of those before it, for each number of earlier entries."""
        own = predictor(phi[..., None, :], lags.reshape((1,) * (phi.ndim - 1) + (-1,)))
        first = xp.pad(-own.weights, [(0, 0)] * phi.ndim + [(1, 0)], constant_values=1.0)
        return first * xp.sqrt(own.precision)[..., None]

    axes = (Axis(len(lags)),) * 2
    table = expand(gufunc(_WHITENING.bound(weights), [given["phi"]], dist.span, [1], axes))
    table = table.broadcast((len(series.step), *table.shape[-2:]))
    own = table[..., np.arange(len(series.step)), series.step.clip(max=lags[-1]), :]
    earlier = np.stack([series.earlier(lag) for lag in lags], axis=-1)
    distance = expand(value) - expand(given["mu"]) if "mu" in given else expand(value)
    innovations = distance[..., earlier].times(own.scaled(earlier >= 0)).sum()
    yield innovations.times(expand.monomials(given["sigma"]), -1)


_RULES: dict[object, Callable[[Expander, Node, Dist], Residuals]] = {
    DISTRIBUTIONS["Normal"]: _normal,
    DISTRIBUTIONS["LogNormal"]: _log_normal,
    DISTRIBUTIONS["Flat"]: _flat,
    DISTRIBUTIONS["MvNormal"]: _multivariate,
    DISTRIBUTIONS["GaussianRandomWalk"]: _walk,
    DISTRIBUTIONS["AR"]: _autoregression,
}
