"""A Normal outcome with one scale, whose density reads the rows only through a sum of squares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.compiler.terms import Term
from jbayes.graph.nodes import Input, Node
from jbayes.graph.ops import constant, gufunc
from jbayes.library import primitives as prim
from jbayes.library.distributions.real import Normal
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False)
class NormalOutcome:
    """The term of `y ~ Normal(mean, scale)`, in which each row counts `weights` times."""

    y: Input
    mean: Node
    scale: Node
    spelling: str
    """Of the scale, such as `sigma` or `tau`."""
    weights: np.ndarray

    @classmethod
    def of(cls, term: Term) -> NormalOutcome | None:
        """If the term is that of a vector of data with one scale."""
        term, weights = term.unweighted()
        if term.dist is None or term.dist.family is not Normal or term.node.ndim != 1:
            return None
        y, arguments = term.parts()
        mean = arguments.pop("mu")
        ((spelling, scale),) = arguments.items()
        if not isinstance(y, Input) or scale.size != 1:
            return None
        return cls(y, mean, scale, spelling, weights)

    def log_density(self, squares: Node) -> Node:
        """The term's total, from the weighted sum of the squared residuals."""
        spelling, span = self.spelling, self.scale.span

        def run(squares: Array, count: Array, scale: Array) -> Array:
            dist = Normal(None, mu=0.0, **{spelling: scale})
            return count * dist.logpdf(0.0) - squares * (0.5 / dist.sigma**2)

        count = constant(np.broadcast_to(self.weights, self.y.shape).sum(), span)
        return gufunc(prim.DENSITY.bound(run), [squares, count, self.scale], span)


def sum_of_squares(one: Node, other: Node, weights: Array = 1.0) -> Node:
    """Of the differences between two vectors, each counted so many times."""
    span = one.span
    squared = gufunc(prim.integer_power(2), [gufunc(prim.SUBTRACT, [one, other], span)], span)
    if np.any(weights != 1):
        squared = gufunc(prim.MULTIPLY, [constant(weights, span), squared], span)
    return gufunc(prim.SUM, [squared], span, [1])
