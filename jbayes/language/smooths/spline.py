"""`Spline(x, sigma, k, period=, by=)`."""

from __future__ import annotations

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.nodes import Node, Random
from jbayes.graph.ops import constant, expanded, gufunc
from jbayes.language.conversions import whole_number
from jbayes.language.smooths.curves import Curve
from jbayes.language.smooths.inputs import read_period, read_points
from jbayes.language.syntax import span_of
from jbayes.library import primitives as prim
from jbayes.library.smooths.penalised import MOST_KNOTS, SplineBasis, spline_basis

_KNOTS, _LEAST_KNOTS = 20, 3
"""By default, and the fewest that can bend."""


class SplineCurve(Curve[SplineBasis]):
    """A gap in its input may be imputed, since a spline has a value everywhere."""

    def learn(self, present: np.ndarray) -> SplineBasis:
        read, given = self.read, self.given
        if self.data.shape[1] > 1:
            remedy = "Add a `Spline` for each, or use `GP([a, b], length, sigma)` for a surface."
            raise ModelError("A spline has one input.", remedy, span_of(given["x"]))
        k = whole_number(read(given["k"]), "`k`", _LEAST_KNOTS) if "k" in given else _KNOTS
        if k > MOST_KNOTS:
            cause = f"`k` is {k:,}; the limit is {MOST_KNOTS:,}."
            raise ModelError(cause, "For a rougher curve, use a `GP`.", span_of(given["k"]))
        periods = read_period(read, given.get("period"), 1)
        x, period = self.data.value[present, 0], None if periods is None else float(periods[0])
        if not len(x) or not np.ptp(x % period if period else x):
            raise self.does_not_vary()
        return spline_basis(x, self.groups[present], k, period)

    def value(self, white: Random) -> Node:
        basis, span, sigma = self.basis, self.span, self.of_curves("sigma")
        coefficients = gufunc(prim.MULTIPLY, [sigma, white], span)
        table = self.times(constant(basis.matrix, span), coefficients)
        if self.grouping:
            # B-splines add up to 1. A group with no fitted rows stays centred over all the rows.
            means = np.pad(basis.means, ((0, white.shape[0] - len(basis.means)), (0, 0)))
            own = gufunc(prim.DOT, [constant(means, span, white.axes), coefficients], span, [1, 1])
            table = gufunc(prim.SUBTRACT, [table, expanded(own, 1)], span)
        self.record(white=white, scale=sigma, coefficients=coefficients)
        return self.interpolated(table, basis.grid, read_points(self.read, self.given["x"]))
