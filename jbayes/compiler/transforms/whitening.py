"""Partial centring for standard Normals that a smooth scales into its coefficients.

The coordinates are those of the coefficients, each standardised given the ones before it and its
pseudo-observation, as in `PartialCentring`. That is right where the data inform each by itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from jbayes.compiler.transforms.base import Context, Image, Transform
from jbayes.compiler.transforms.centring import PartialCentring
from jbayes.graph.nodes import Node
from jbayes.library import linalg, xp
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring

_CLEAR_ANCHOR = 6
"""In its own sds. A pseudo-observation that is farther from 0 is the work of the data."""


class _Normals(NamedTuple):
    """What `PartialCentring` reads of a distribution."""

    loc: Array
    scale: Array
    matrix_scale: bool = False

    def location_scale(self) -> tuple[Array, Array]:
        return self.loc, self.scale


@dataclass(frozen=True, eq=False)
class Information:
    """What the design says of each coefficient's data, which corrects what warm-up learns.

    A coefficient whose scale ranges over decades has too few telling draws to learn from.
    """

    held: np.ndarray
    """A mask of those that stay centred whatever is learnt."""
    precisions: np.ndarray
    """In proportion to the precision that the data give each; 0 where that is not known."""
    leads: np.ndarray
    """Three that are well informed, whose learnt precisions give the factor."""

    def corrected(self, centring: Centring) -> Any:
        shape = centring.weights.shape
        weights, learnt, anchor = (
            xp.broadcast_to(each, shape).reshape(*shape[:-1], -1, len(self.held))
            for each in (centring.weights, centring.precision, centring.anchor)
        )
        a, b, c = (learnt[..., i, None] / (self.precisions[i] or 1) for i in self.leads)
        implied = self.precisions * xp.clip(c, xp.minimum(a, b), xp.maximum(a, b))
        vague = (learnt * anchor * anchor < _CLEAR_ANCHOR**2) & (self.precisions > 0)
        precision = xp.where(vague, implied, learnt)
        # A stronger pseudo-observation must not pull harder than the learnt one did.
        anchor = anchor * learnt / xp.maximum(xp.maximum(precision, learnt), np.finfo(float).tiny)
        found = xp.maximum(weights, self.held), precision, anchor
        return _Tuning(*(each.reshape(shape) for each in found))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Whitening(PartialCentring):
    scale: Node
    information: Information

    @property
    def reads(self) -> list[Node]:
        return [self.scale]

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        return super().from_centred(point, self.information.corrected(centring))


class FactorWhitening(_Whitening):
    """For coefficients that are a Cholesky factor times the variable."""

    def _factor(self, context: Context) -> Any:
        return _Normals(0.0, _beside(context, self.scale, 1), matrix_scale=True)

    def forward(self, x: Array, context: Context) -> Image:
        tuning = self.information.corrected(context.centring)
        image = super().forward(x, context._replace(dist=self._factor(context), centring=tuning))
        assert image.centred is not None
        u, loc, log_scale = image.centred
        return Image((u - loc) * xp.exp(-log_scale), image.log_jacobian - log_scale, image.centred)

    def inverse(self, u: Array, context: Context) -> Array:
        factor = self._factor(context)
        return super().inverse(linalg.multiply(factor.scale, u), context._replace(dist=factor))


@dataclass(frozen=True, eq=False, kw_only=True)
class ShearedWhitening(_Whitening):
    """For coefficients that are sds times the variable, of functions that are far from orthogonal.

    What is centred is each coefficient plus a fixed sum of earlier ones, which the data do inform
    by itself. Otherwise a change of scale would have to be undone, exactly, by all the others.
    """

    order: np.ndarray
    """The coefficients, from the least informed to the most."""
    shear: np.ndarray
    """Row i has the weights of that sum for coefficient i."""

    def forward(self, x: Array, context: Context) -> Image:
        scale = _beside(context, self.scale)
        weights, precision, anchor = self.information.corrected(context.centring)
        # Each entry's image is an offset plus a multiple of its location, which is not yet known.
        at_0, at_1 = (cast(Any, _Normals(loc, scale)) for loc in (0.0, 1.0))
        offset, log_jacobian, _ = self.image(x, at_0, weights, precision, anchor)
        kept, log_scale = self.image(0.0, at_1, weights, precision, 0.0).value, xp.log(scale)
        coefficients = self._solved(*xp.broadcast_arrays(1 - kept, offset))
        loc = coefficients @ self.shear.T
        centred = Centred(coefficients + loc, loc, log_scale)
        return Image(coefficients / scale, log_jacobian - log_scale, centred)

    def _solved(self, shares: Array, offsets: Array) -> Array:
        """The coefficients `b` for which `b + shares * (shear @ b)` is `offsets`."""
        shares, offsets = (xp.moveaxis(each, -1, 0) for each in (shares, offsets))
        if not xp.traced(shares, offsets):
            found = np.zeros((len(offsets), offsets[0].size))
            for i in self.order:
                found[i] = offsets[i].ravel() - shares[i].ravel() * (self.shear[i] @ found)
            return np.moveaxis(found.reshape(offsets.shape), 0, -1)
        from jax import lax

        def step(found: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
            i, weights, share, offset = row
            value = offset - share * xp.sum(found * weights, axis=-1)
            return lax.dynamic_update_index_in_dim(found, value, i, -1), None

        rows = (self.order, self.shear[self.order], shares[self.order], offsets[self.order])
        return lax.scan(step, xp.zeros_like(xp.moveaxis(offsets, 0, -1)), rows)[0]

    def inverse(self, u: Array, context: Context) -> Array:
        scale = _beside(context, self.scale)
        loc = (u * scale) @ self.shear.T
        return self.from_centred(Centred(u * scale + loc, loc, xp.log(scale)), context.centring)


class _Tuning(NamedTuple):
    """What `PartialCentring` reads of a `Centring`."""

    weights: Array
    precision: Array
    anchor: Array


def _beside(context: Context, node: Node, further: int = 0) -> Array:
    """A node's value, with as many axes as the variable and so many further ones."""
    value, lead = context.evaluate(node), context.evaluate.lead
    absent = (1,) * (len(context.shape) + further - node.ndim)
    return value.reshape(value.shape[:lead] + absent + value.shape[lead:])


@dataclass(frozen=True, eq=False)
class Absorption(Transform):
    """Makes the coordinates of a number or a vector include a linear function of another node."""

    rigid = True
    node: Node
    matrix: np.ndarray

    @property
    def reads(self) -> list[Node]:
        return [self.node]

    def forward(self, x: Array, context: Context) -> Image:
        return Image(x - self._amount(context))

    def inverse(self, u: Array, context: Context) -> Array:
        return u + self._amount(context)

    def _amount(self, context: Context) -> Array:
        found = context.evaluate.full(self.node) @ self.matrix.T
        return found if context.shape else found[..., 0]
