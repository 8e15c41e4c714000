"""Non-centring of a location-scale family, in full or in part.

Partial centring follows Gorinova, Moore and Hoffman (2020), "Automatic reparameterisation of
probabilistic programs". `jbayes.target.Centring` explains the pseudo-observation that is added.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jbayes.compiler.transforms.base import Context, Image, Transform, TunedTransform
from jbayes.graph.evaluate import aligned
from jbayes.graph.nodes import Node
from jbayes.library import linalg, quick_log, xp
from jbayes.library.distributions import Distribution
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring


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
    """`x = weight * mean + (u - mean) / (weight + (1 - weight) * sd)`, for each entry.

    `mean` and `sd` are those of the entry given its prior and its pseudo-observation.
    """

    zero_mean: bool = False
    """Whether the prior's location is left out, for a later transform to add."""

    def forward(self, x: Array, context: Context) -> Image:
        own = context.centring
        return self.image(x, context.dist, own.weights, own.precision, own.anchor)

    def image(
        self, x: Array, dist: Distribution, weights: Array, precision: Array, anchor: Array
    ) -> Image:
        """`forward`, under this distribution and this centring."""
        (loc, scale), matrix = _location_scale(dist, self.zero_mean), dist.matrix_scale
        diagonal = linalg.diagonal(scale) if matrix else scale
        ratio = precision * diagonal * diagonal
        shrinkage = 1 / xp.sqrt(1 + ratio)
        anchor_share = ratio * shrinkage * shrinkage
        jacobian = weights + (1 - weights) * diagonal * shrinkage
        log_scale, log_jacobian = xp.log(diagonal), quick_log.log(jacobian)
        mean_share = 1 - weights * jacobian
        offset = jacobian * x + mean_share * anchor_share * anchor
        if not matrix:
            u = mean_share * (1 - anchor_share) * loc + offset
            return Image(u, log_jacobian, Centred(u, loc, log_scale))
        # Each entry's location depends on the entries before it, which makes a triangular system.
        rest = 1 - mean_share * (1 - anchor_share)
        system = xp.where(np.eye(diagonal.shape[-1], dtype=bool), scale, rest[..., None] * scale)
        white = linalg.solve_lower(system, offset - rest * loc)
        u = loc + linalg.multiply(scale, white)
        return Image(u, log_jacobian, Centred(u, u - diagonal * white, log_scale))

    def inverse(self, u: Array, context: Context) -> Array:
        return self.from_centred(_conditionals(u, context.dist, self.zero_mean), context.centring)

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        weights, scale = centring.weights, xp.exp(point.log_scale)
        ratio = centring.precision * scale * scale
        mean = (point.loc + ratio * centring.anchor) / (1 + ratio)
        jacobian = weights + (1 - weights) * scale / xp.sqrt(1 + ratio)
        return weights * mean + (point.u - mean) / jacobian


class LocationScale(NamedTuple):
    """What `PartialCentring` reads of a distribution."""

    loc: Array
    scale: Array
    matrix_scale: bool = False

    def location_scale(self) -> tuple[Array, Array]:
        return self.loc, self.scale


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalCentring(PartialCentring):
    """The same for `offset + factor * u`, a vector of which the data inform each entry by itself."""

    offset: Node
    factor: Node
    """A positive number."""

    @property
    def reads(self) -> list[Node]:
        return [self.offset, self.factor]

    def forward(self, x: Array, context: Context) -> Image:
        offset, factor, of_sums = self._sums(context)
        sums, log_jacobian, centred = super().forward(x, of_sums)
        return Image((sums - offset) * (1 / factor), log_jacobian - xp.log(factor), centred)

    def inverse(self, u: Array, context: Context) -> Array:
        offset, factor, of_sums = self._sums(context)
        return super().inverse(offset + factor * u, of_sums)

    def _sums(self, context: Context) -> tuple[Array, Array, Context]:
        """The offset, the factor, and the context with the distribution of the sums."""
        offset, factor = (aligned(context.evaluate(node), node, 0, 1) for node in self.reads)
        loc, scale = _location_scale(context.dist)
        dist: Any = LocationScale(offset + factor * loc, factor * scale)
        return offset, factor, context._replace(dist=dist)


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
