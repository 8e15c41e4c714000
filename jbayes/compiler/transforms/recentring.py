"""Rotations and shifts that give a group effect's mean a coordinate and add it to an intercept."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.compiler.transforms.base import Context, Image, Transform
from jbayes.graph.evaluate import stretched
from jbayes.graph.nodes import Node
from jbayes.library import cosines, xp
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False)
class Reflection(Transform):
    """A Householder reflection along the first axis, after which the prior's mean is added."""

    rigid = True
    normal: np.ndarray
    """Of unit length."""

    def forward(self, x: Array, context: Context) -> Image:
        return Image(context.dist.mu + self._reflected(x, context))

    def inverse(self, u: Array, context: Context) -> Array:
        return self._reflected(u - context.dist.mu, context)

    def _reflected(self, x: Array, context: Context) -> Array:
        along = xp.sum(self.normal * x, axis=-len(context.shape), keepdims=True)
        return x - 2 * self.normal * along


@dataclass(frozen=True, eq=False)
class ChangeOfBasis(Transform):
    """The same with any orthogonal matrix, for a vector or for the rows of a matrix."""

    rigid = True
    basis: np.ndarray

    def forward(self, x: Array, context: Context) -> Image:
        return Image(context.dist.mu + self._product(self.basis, x, context))

    def inverse(self, u: Array, context: Context) -> Array:
        return self._product(self.basis.T, u - context.dist.mu, context)

    @staticmethod
    def _product(matrix: np.ndarray, x: Array, context: Context) -> Array:
        return xp.einsum(
            "ij,...jk->...ik" if len(context.shape) > 1 else "ij,...j->...i", matrix, x
        )


class Cosines(Transform):
    """The same with the cosine basis, for a vector."""

    rigid = True

    def forward(self, x: Array, context: Context) -> Image:
        return Image(context.dist.mu + cosines.from_cosines(x))

    def inverse(self, u: Array, context: Context) -> Array:
        return cosines.to_cosines(stretched(u - context.dist.mu, context.shape))


@dataclass(frozen=True, eq=False)
class Shift(Transform):
    """Subtracts weighted means of other variables from entries of a number or a vector."""

    rigid = True
    means: tuple[tuple[int, Node, np.ndarray], ...]
    """Each is an entry, the vector whose mean its coordinate includes, and that mean's weights."""

    @property
    def reads(self) -> list[Node]:
        return [vector for _, vector, _ in self.means]

    def forward(self, x: Array, context: Context) -> Image:
        return Image(x - self._amount(context))

    def inverse(self, u: Array, context: Context) -> Array:
        return u + self._amount(context)

    def _amount(self, context: Context) -> Array:
        means = [
            (entry, xp.sum(context.evaluate.full(vector) * weights, axis=-1))
            for entry, vector, weights in self.means
        ]
        if not context.shape:
            return sum(mean for _, mean in means)
        entries = np.arange(context.shape[0])
        return sum((entries == entry) * mean[..., None] for entry, mean in means)
