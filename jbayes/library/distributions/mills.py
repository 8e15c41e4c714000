"""The tails of the skew-normal, ex-Gaussian and Wald laws, by Mills' ratio M(t) = P(Z > t) / φ(t).

Their textbook forms subtract Normal probabilities that are almost equal, or that underflow. With
the Gaussian factor taken out, what is left varies slowly.
"""

from __future__ import annotations

import math

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.tails import (
    Tails,
    far_edge,
    far_mills,
    from_smaller,
    normal_beyond,
    symmetric,
)
from jbayes.library.numerics import (
    LOG_2,
    LOG_ROOT_2PI,
    log1mexp,
    log_difference,
    logaddexp,
    select,
    tolerance,
    trailing,
)
from jbayes.library.xp import Array, traced

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_DROP = 36.0
"""The quadrature ends where the log of its integrand has fallen so far."""


def _mills(t: Array) -> Array:
    """M(t), for t >= 0."""
    if not traced(t):
        return math.sqrt(math.pi / 2) * xp.erfcx(t * 0.5**0.5)
    is_far = t > (edge := far_edge(t))
    near = select(is_far, edge, t)
    exact = math.sqrt(math.pi / 2) * xp.erfc(near * 0.5**0.5) * xp.exp(0.5 * near * near)
    return select(is_far, far_mills(select(is_far, t, edge)), exact)


def _log_phi(z: Array) -> Array:
    return -0.5 * xp.square(z) - LOG_ROOT_2PI


def _log_mills(t: Array) -> tuple[Array, Array]:
    """log M(t) for any t, and log P(Z < |t|)."""
    mirrored = xp.log(_mills(select(t < 0, -t, t)))
    within = log1mexp(mirrored + _log_phi(t))
    return select(t < 0, within - _log_phi(t), mirrored), within


def exponentially_modified(z: Array, k: Array) -> Array:
    """log(φ(z) M(k - z)). Times `k`, it is the density of Z plus an exponential of that rate."""
    ratio, within = _log_mills(k - z)
    return select(k < z, k * (0.5 * k - z) + within, ratio + _log_phi(z))


def exponentially_modified_tails(z: Array, k: Array) -> Tails:
    """The tails of that sum, which are φ(z) (M(-z) - M(k - z)) and P(Z > z) + φ(z) M(k - z)."""
    below, above = symmetric(z, normal_beyond)
    # Over a very short step, log M falls at the rate that a longer one about it shows.
    least = 100 * tolerance(z) * (1 + abs(z))
    step = select(k < least, least, k)
    start = -z - 0.5 * (step - k)
    fall = (_log_mills(start + step)[0] - _log_mills(start)[0]) * (k / step)
    lower, upper = below + log1mexp(fall), logaddexp(above, exponentially_modified(z, k))
    return from_smaller(lower < upper, select(lower < upper, lower, upper))


def skew_normal_tails(z: Array, alpha: Array) -> Tails:
    """The tails of the density 2 φ(z) Φ(alpha z), from the one that lies beyond `z` from 0."""
    left = z < 0
    distance, against = select(left, -z, z), select(left, alpha, -alpha)
    thin = _thin_tail(distance, select(against < 0, -against, against))
    thick = log_difference(normal_beyond(distance) + LOG_2, thin)
    return from_smaller(left, select(against < 0, thick, thin))


def _thin_tail(h: Array, a: Array) -> Array:
    """The log of the integral of 2 φ(u) Φ(-a u) above h, for h and a from 0.

    With s² = 1 + a² and v = s u, the integrand is exp(-v² / 2) M(a v / s) / (π s).
    """
    s = xp.sqrt(1 + a * a)
    v = s * h
    half = _DROP / (xp.sqrt(v * v + 2 * _DROP) + v)

    def integrand(node: Array, v: Array, half: Array, share: Array) -> Array:
        step = half * (1 + node)
        return xp.exp(-step * (v + 0.5 * step)) * _mills(share * (v + step))

    if traced(v):
        total = xp.sum(_WEIGHTS * integrand(_NODES, *map(trailing, (v, half, a / s))), axis=-1)
    else:  # A node at a time, so that no array is larger than the arguments.
        total = sum(w * integrand(n, v, half, a / s) for n, w in zip(_NODES, _WEIGHTS, strict=True))
    return xp.log(total * half / (math.pi * s)) - 0.5 * v * v
