"""Logarithms in plain arithmetic, for long traced arrays.

On a CPU, JAX 0.10 calls the C library once for each float64 logarithm, which is most of the cost of
a logistic regression's gradient. Arithmetic vectorises, and is as exact. Other devices keep their
own logarithm: a TPU emulates float64, and cannot read its bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.library import xp
from jbayes.library.xp import Array, traced

SHORT = 64
"""Up to this many entries, the longer compile would cost more than it saves."""

_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))


def log(x: Array) -> Array:
    """log(x), for x > 0."""
    return _arithmetic(0)(x) if _pays(x) else xp.log(x)


def log1p(x: Array) -> Array:
    """log(1 + x), for x > -1."""
    return _arithmetic(1)(x) if _pays(x) else xp.log1p(x)


def _pays(x: Array) -> bool:
    return traced(x) and x.size > SHORT and x.dtype == np.float64


@functools.cache
def _arithmetic(shift: int) -> Callable[[Array], Array]:
    import jax
    from jax import lax

    def by_series(x: Array) -> Array:
        # x + shift = 2^k (1 + f), with 1 + f between √½ and √2, and log(1 + f) = 2 artanh(s).
        bits = lax.bitcast_convert_type(x + 1 if shift else x, np.int64)
        k = (bits - _ROOT_HALF) >> 52
        f = lax.bitcast_convert_type(bits - (k << 52), np.float64) - 1
        f = lax.select(k == 0, x, f) if shift else f
        s = f / (2 + f)
        square = s * s
        series: Array = 2 / 19
        for n in range(17, 0, -2):
            series = series * square + 2 / n
        return lax.select(
            x < np.inf, k.astype(np.int32).astype(x.dtype) * math.log(2) + s * series, x
        )

    @jax.custom_jvp
    def logarithm(x: Array) -> Array:
        return lax.platform_dependent(x, cpu=by_series, default=lax.log1p if shift else lax.log)

    @logarithm.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return logarithm(*primals), tangents[0] / (primals[0] + 1 if shift else primals[0])

    return logarithm
