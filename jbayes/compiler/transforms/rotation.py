"""Rotates an angle's coordinate, so that it wraps around far from the posterior's mass."""

from __future__ import annotations

import numpy as np

from jbayes.compiler.transforms.base import Context, Image, TunedTransform
from jbayes.library import xp
from jbayes.library.numerics import log, log_sigmoids, select
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring


class Rotation(TunedTransform):
    """From the logit of a share of a turn past the cut, to that of the share past the lower end."""

    def forward(self, x: Array, context: Context) -> Image:
        u, log_jacobian = _rotated(x, context.centring.cut)
        return Image(u, log_jacobian, Centred(u, np.zeros(()), np.zeros(())))

    def inverse(self, u: Array, context: Context) -> Array:
        return _rotated(u, -context.centring.cut)[0]

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        return _rotated(point.u, -centring.cut)[0]


def _rotated(logit: Array, turns: Array) -> tuple[Array, Array]:
    """The logit of a share of a circle after so many more `turns`, and the log Jacobian."""
    log_p, log_q = log_sigmoids(logit)
    # Each is measured from its own end, so that a share near 1 keeps its digits.
    ahead, behind = log((xp.exp(log_p) + turns) % 1), log((xp.exp(log_q) - turns) % 1)
    ahead, behind = select(turns == 0, log_p, ahead), select(turns == 0, log_q, behind)
    return ahead - behind, log_p + log_q - ahead - behind
