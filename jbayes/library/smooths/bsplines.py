"""Cubic B-splines in one input, and their products in several."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.smooths.banded import as_sparse
from jbayes.library.xp import Array

DEGREE = 3


@dataclass(frozen=True, eq=False)
class BSplines:
    """They repeat if they are `periodic`, and otherwise go on as straight lines past their ends."""

    origin: float
    knots: np.ndarray
    """Less the origin, and with three more before the first break and after the last."""
    periodic: bool = False

    @classmethod
    def even(cls, low: float, width: float, cells: int, periodic: bool = False) -> BSplines:
        """With equal cells from `low` on."""
        return cls(low, np.arange(-DEGREE, cells + DEGREE + 1) * (width / cells), periodic)

    @property
    def size(self) -> int:
        return len(self.knots) - DEGREE - 1

    @property
    def breaks(self) -> np.ndarray:
        """The ends of the cells, from 0."""
        return self.knots[DEGREE:-DEGREE]

    def within(self, x: Array) -> Array:
        """The place among the breaks of an input, or of the nearest that has one."""
        x, end = x - self.origin, self.breaks[-1]
        return x % end if self.periodic else xp.clip(x, 0, end)

    def cell(self, x: Array) -> Array:
        """The cell of each input, which is also the first of its four B-splines."""
        return xp.searchsorted(self.breaks[1:-1], self.within(x), side="right")

    def values(self, x: Array) -> list[Array]:
        """The four B-splines at each input, by the recursion of Cox and de Boor."""
        inside, cell = self.within(x), self.cell(x)
        ahead = [xp.take(self.knots, cell + DEGREE + 1 + j) - inside for j in range(DEGREE)]
        behind = [inside - xp.take(self.knots, cell + DEGREE - j) for j in range(DEGREE)]
        values: list[Array] = [1.0]
        for degree in range(DEGREE):
            spans = [(ahead[j], behind[degree - j]) for j in range(degree + 1)]
            shares = [value / (a + b) for value, (a, b) in zip(values, spans, strict=True)]
            rising = [0.0, *(share * b for share, (_, b) in zip(shares, spans, strict=True))]
            falling = [*(share * a for share, (a, _) in zip(shares, spans, strict=True)), 0.0]
            values = [up + down for up, down in zip(rising, falling, strict=True)]
        if self.periodic:
            return values
        # A cubic's slope is the difference of two scaled quadratics, which are the last shares.
        past, shares = DEGREE * (x - self.origin - inside), [0.0, *shares, 0.0]
        return [value + past * (shares[j] - shares[j + 1]) for j, value in enumerate(values)]


@dataclass(frozen=True, eq=False)
class Grid:
    """The products of B-splines in each input. Points have the inputs along their last axis."""

    sides: tuple[BSplines, ...]

    @property
    def size(self) -> int:
        return math.prod(side.size for side in self.sides)

    @property
    def offsets(self) -> np.ndarray:
        """Where the products that are not 0 at a point stand, counted from the first of them."""
        corners = np.indices((DEGREE + 1,) * len(self.sides)).reshape(len(self.sides), -1)
        return np.asarray(np.ravel_multi_index(tuple(corners), [side.size for side in self.sides]))

    def start(self, points: Array) -> Array:
        """The first of those products."""
        start: Array = 0.0
        for place, side in enumerate(self.sides):
            start = start * side.size + side.cell(points[..., place])
        return start

    def weights(self, points: Array) -> Array:
        """Their values."""
        each = (side.values(points[..., place]) for place, side in enumerate(self.sides))
        products = functools.reduce(lambda a, b: [u * v for u in a for v in b], each)
        return xp.stack(products, axis=-1)

    def design(self, points: np.ndarray) -> scipy.sparse.csr_array:
        """The value of every product at each point."""
        return as_sparse(self.start(points), self.offsets, self.weights(points), columns=self.size)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Whether each point lies between the ends."""
        ends = [side.breaks[-1] for side in self.sides]
        shifted = points - [side.origin for side in self.sides]
        return ((shifted >= 0) & (shifted <= ends) | self.sides[0].periodic).all(axis=-1)
