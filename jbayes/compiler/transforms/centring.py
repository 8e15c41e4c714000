"""Non-centring of a location-scale family, in full or in part.

Partial centring follows Gorinova, Moore and Hoffman (2020), "Automatic reparameterisation of
probabilistic programs". `jbayes.target.Centring` explains the pseudo-observation that is added.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.compiler.transforms.base import Context, Image, Transform, TunedTransform
from jbayes.graph.evaluate import aligned
from jbayes.graph.nodes import Node
from jbayes.library import linalg, quick_log, xp
from jbayes.library.distributions import Distribution
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring

_BOUND_WIDTH = 4.0
"""On the scale of a logit or a log: how far from the prior's mean outcomes bound an effect."""
_MOST_COLUMNS, _LEAST_VECTORS = 4, 32
"""So many vectors, of up to so many entries, are worked a column at a time."""


class NonCentring(Transform):
    """`u = loc + scale * x`."""

    def forward(self, x: Array, context: Context) -> Image:
        loc, scale = _location_scale(context.dist)
        matrix = context.dist.matrix_scale
        log_scale = xp.log(linalg.diagonal(scale) if matrix else scale)
        return Image(loc + (linalg.multiply(scale, x) if matrix else scale * x), log_scale)

    def inverse(self, u: Array, context: Context) -> Array:
        _, loc, log_scale = _conditionals(u, context.dist)
        return (u - loc) * xp.exp(-log_scale)


@dataclass(frozen=True)
class PartialCentring(TunedTransform):
    """`u = weight * x + (1 - weight) * (mean + sd * x)`, for each entry.

    `mean` and `sd` are those of the entry given its prior and its pseudo-observation.
    """

    zero_mean: bool = False
    """Whether the prior's location is left out, for a later transform to add."""

    def forward(self, x: Array, context: Context) -> Image:
        return self.image(x, context.dist, *_tuning(context.centring))

    def image(
        self, x: Array, dist: Distribution, weights: Array, precision: Array, anchor: Array
    ) -> Image:
        """`forward`, under this distribution and this centring."""
        (loc, scale), matrix = _location_scale(dist, self.zero_mean), dist.matrix_scale
        if matrix and 1 < x.shape[-1] <= _MOST_COLUMNS and x.size >= _LEAST_VECTORS * x.shape[-1]:
            return _by_columns(x, loc, scale, weights, precision, anchor)
        diagonal = linalg.diagonal(scale) if matrix else scale
        jacobian, kept, pull = _partly(diagonal, weights, precision, anchor)
        log_scale, log_jacobian = xp.log(diagonal), quick_log.log(jacobian)
        offset = jacobian * x + pull
        if not matrix:
            u = kept * loc + offset
            return Image(u, log_jacobian, Centred(u, loc, log_scale))
        # Each entry's location depends on the entries before it, which makes a triangular system.
        rest = 1 - kept
        system = xp.where(np.eye(diagonal.shape[-1], dtype=bool), scale, rest[..., None] * scale)
        white = linalg.solve_lower(system, offset - rest * loc)
        u = loc + linalg.multiply(scale, white)
        return Image(u, log_jacobian, Centred(u, u - diagonal * white, log_scale))

    def inverse(self, u: Array, context: Context) -> Array:
        return self.from_centred(_conditionals(u, context.dist, self.zero_mean), context.centring)

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        jacobian, kept, pull = _partly(xp.exp(point.log_scale), *_tuning(centring))
        return (point.u - kept * point.loc - pull) / jacobian


def _partly(scale: Array, weights: Array, precision: Array, anchor: Array) -> tuple[Array, ...]:
    """The terms of `u = jacobian * x + kept * loc + pull`."""
    shrinkage = 1 / xp.sqrt(1 + precision * (scale * scale))
    moving = (1 - weights) * shrinkage
    kept = moving * shrinkage
    return weights + moving * scale, kept, (1 - weights - kept) * anchor


def _by_columns(x: Array, loc: Array, scale: Array, *tuning: Array) -> Image:
    """The image of many short vectors, by columns: a loop over a short axis is not vectorised."""
    whites: list[Array] = []
    found = []
    columns = (_columns(each, x.shape[-1]) for each in (x, loc, *tuning))
    for i, (own, mean, *given) in enumerate(zip(*columns, strict=True)):
        mean, sd = sum((scale[..., i, j] * whites[j] for j in range(i)), mean), scale[..., i, i]
        jacobian, kept, pull = _partly(sd, *given)
        change = jacobian * own + pull - (1 - kept) * mean
        whites.append(change * (1 / sd))
        found.append((mean + change, mean, quick_log.log(jacobian)))
    u, means, logs = (
        xp.stack(xp.broadcast_arrays(*each), axis=-1) for each in zip(*found, strict=True)
    )
    return Image(u, logs, Centred(u, means, xp.log(linalg.diagonal(scale))))


def _columns(x: Array, size: int) -> list[Array]:
    """The entries along a last axis of this size, against which `x` broadcasts."""
    if np.shape(x)[-1:] != (size,):
        return [x[..., 0] if np.ndim(x) else x] * size
    return [x[..., i] for i in range(size)]


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalCentring(PartialCentring):
    """The same for `offset + factor * u`, of which the data inform each entry by itself."""

    offset: Node
    factor: Node
    """A positive number."""

    @property
    def reads(self) -> list[Node]:
        return [self.offset, self.factor]

    def forward(self, x: Array, context: Context) -> Image:
        offset, factor, loc, scale = self._given(context)
        weights, precision, anchor = _tuning(context.centring)
        # All is measured from the offset, beside which a tiny effect would lose its digits.
        jacobian, kept, pull = _partly(scale, weights, precision, anchor - offset)
        effect = jacobian * x + kept * loc + pull - weights * offset
        centred = Centred(offset + effect, offset + loc, xp.log(scale))
        return Image(effect * (1 / factor), quick_log.log(jacobian) - xp.log(factor), centred)

    def inverse(self, u: Array, context: Context) -> Array:
        offset, factor, loc, scale = self._given(context)
        weights, precision, anchor = _tuning(context.centring)
        jacobian, kept, pull = _partly(scale, weights, precision, anchor - offset)
        return (factor * u - kept * loc - pull + weights * offset) / jacobian

    def _given(self, context: Context) -> tuple[Array, ...]:
        """The offset, the factor, and the location and scale of `factor * u`."""
        offset, factor = (aligned(context.evaluate(node), node, 0, 1) for node in self.reads)
        loc, scale = _location_scale(context.dist, self.zero_mean)
        return offset, factor, factor * loc, factor * scale


@dataclass(frozen=True, eq=False, kw_only=True)
class OneSidedCentring(PartialCentring):
    """For entries that their data bound on one side only, `u - loc` is `sinh` of a multiple of `x`.

    Such a bound is as sharp at any scale, so that non-centring makes it a wall as the scale grows.
    This is non-centring at small scales, and at large ones it samples the effect's logarithm.
    """

    one_sided: np.ndarray

    def forward(self, x: Array, context: Context) -> Image:
        image, (loc, scale) = super().forward(x, context), _location_scale(context.dist)
        chosen, rate = self._chosen(context.centring), xp.arcsinh(scale / _BOUND_WIDTH)
        angle = rate * xp.where(chosen, x, 0.0)
        sinh = 0.5 * (xp.expm1(angle) - xp.expm1(-angle))
        u = xp.where(chosen, loc + _BOUND_WIDTH * sinh, image.value)
        log_slope = xp.log(_BOUND_WIDTH * rate) + 0.5 * xp.log1p(sinh * sinh)
        log_jacobian = xp.where(chosen, log_slope, image.log_jacobian)
        return Image(u, log_jacobian, Centred(u, loc, xp.log(scale)))

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        rate = xp.arcsinh(xp.exp(point.log_scale) / _BOUND_WIDTH)
        x = xp.arcsinh((point.u - point.loc) / _BOUND_WIDTH) / rate
        return xp.where(self._chosen(centring), x, super().from_centred(point, centring))

    def _chosen(self, centring: Centring) -> Array:
        return self.one_sided & (centring.weights < 1)


def _tuning(centring: Centring) -> tuple[Array, Array, Array]:
    return centring.weights, centring.precision, centring.anchor


def _location_scale(dist: Distribution, zero_mean: bool = False) -> tuple[Array, Array]:
    loc, scale = dist.location_scale()  # type: ignore[misc]
    return np.zeros(()) if zero_mean else loc, scale


def _conditionals(u: Array, dist: Distribution, zero_mean: bool = False) -> Centred:
    """`u`, with each entry's location and log scale given the entries before it."""
    loc, scale = _location_scale(dist, zero_mean)
    if dist.matrix_scale:
        white, scale = linalg.solve_lower(scale, u - loc), linalg.diagonal(scale)
        loc = u - scale * white
    return Centred(u, loc, xp.log(scale))
