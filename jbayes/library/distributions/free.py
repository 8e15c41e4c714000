"""Maps between unconstrained coordinates and intervals or zero-sum vectors."""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import both, broadcast_against, log, log_sigmoids, masked, never
from jbayes.library.xp import Array


def into_interval(u: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """An increasing map onto the interval, whose ends may be infinite, and its log Jacobian."""
    no_lower, no_upper = xp.isinf(lower), xp.isinf(upper)
    lower, upper = masked(no_lower, lower, 0.0), masked(no_upper, upper, 0.0)
    x, jacobian = u, np.zeros(())
    for sign, end, case in (
        (1, lower, both(~no_lower, no_upper)),
        (-1, upper, both(no_lower, ~no_upper)),
    ):
        if not never(case):
            log_distance = xp.where(case, sign * u, 0.0)
            x = xp.where(case, end + sign * xp.exp(log_distance), x)
            jacobian = xp.where(case, log_distance, jacobian)
    if not never(case := both(~no_lower, ~no_upper)):
        log_p, log_q = log_sigmoids(u)
        inside = xp.clip(lower * xp.exp(log_q) + upper * xp.exp(log_p), lower, upper)
        x = xp.where(case, inside, x)
        jacobian = xp.where(case, log(upper - lower) + log_p + log_q, jacobian)
    return x, broadcast_against(jacobian, np.shape(x))


def out_of_interval(x: Array, lower: Array, upper: Array) -> Array:
    """The inverse of `into_interval`."""
    no_lower, no_upper = xp.isinf(lower), xp.isinf(upper)
    u = log(masked(no_lower, x - lower, 1.0)) - log(masked(no_upper, upper - x, 1.0))
    return masked(both(no_lower, no_upper), u, x)


def into_zero_sum(u: Array) -> Array:
    """An isometry from n - 1 coordinates onto the n-vectors that sum to 0: a reflection."""
    root = math.sqrt(np.shape(u)[-1] + 1)
    total = xp.sum(u, axis=-1, keepdims=True)
    return xp.concatenate([u - total / (root * (root + 1)), total / -root], axis=-1)


def out_of_zero_sum(x: Array) -> Array:
    """The inverse of `into_zero_sum`."""
    return x[..., :-1] - x[..., -1:] / (math.sqrt(np.shape(x)[-1]) + 1)
