"""Arithmetic in log space whose gradients stay finite at the edges.

Reverse mode multiplies a zero cotangent by each local derivative, so one infinite derivative in a
branch that was not taken makes the whole gradient NaN. Each function here therefore replaces a bad
input before it uses it, and the result afterwards.
"""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.xp import Array, traced

LOG_2 = math.log(2)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
TINY = float(np.finfo(float).tiny)


def never(mask: Array) -> bool:
    """Whether the host knows that the mask is false throughout."""
    return mask is np.False_ or not (traced(mask) or np.asarray(mask).any())


def either(*masks: Array) -> Array:
    """The union of the masks, which stays on the host while it can."""
    return functools.reduce(operator.or_, [m for m in masks if not never(m)] or [np.False_])


def both(first: Array, second: Array) -> Array:
    """The intersection of two masks, which stays on the host while it can."""
    return np.False_ if never(first) or never(second) else first & second


def select(condition: Array, yes: Array, no: Array) -> Array:
    """`where`, whose trace is the same whatever the data say, so new data need no compile."""
    if traced(condition, yes, no):
        import jax.numpy as jnp

        return jnp.where(condition, yes, no)
    return np.where(condition, yes, no)


def masked(bad: Array, value: Array, filler: Array = -np.inf) -> Array:
    """`value` with `filler` at the bad entries. It costs nothing if none can be bad."""
    return value if never(bad) else select(bad, filler, value)


def broadcast_against(value: Array, *shapes: tuple[int, ...]) -> Array:
    """`value` broadcast against the shapes."""
    shape = np.broadcast_shapes(np.shape(value), *shapes)
    return value if shape == np.shape(value) else xp.broadcast_to(value, shape)


def reshaped(value: Array, shape: tuple[int, ...]) -> Array:
    """`value.reshape`, which adds nothing to a trace if the shape is right already."""
    return value if value.shape == shape else value.reshape(shape)


def trailing(value: Array, rank: int = 1) -> Array:
    """`value` with `rank` more axes of length 1 at its end."""
    return xp.reshape(value, np.shape(value) + (1,) * rank) if rank and np.ndim(value) else value


def constant(value: Array) -> Array:
    """`value`, with no gradient flowing through it."""
    if traced(value):
        import jax

        return jax.lax.stop_gradient(value)
    return value


def tolerance(value: Array) -> float:
    """How far from exact a sum to one or a symmetry may be, in the value's precision."""
    return 1e-4 if getattr(value, "dtype", None) == np.float32 else 1e-6


def pick(table: Array, position: Array) -> Array:
    """`table[..., position]` for each row, where the positions are whole floats within range."""
    count = np.shape(table)[-1]
    if traced(table) and not traced(position) and count <= 8:
        # The gradient of a gather is a scatter, which is slower than a few selections.
        chosen = table[..., 0]
        for k in range(1, count):
            chosen = select(position == k, table[..., k], chosen)
        return broadcast_against(chosen, np.shape(position))
    index = position.astype("int32") if traced(position) else np.nan_to_num(position).astype(int)
    if np.ndim(index) == 1 and np.shape(table)[-2:-1] == (1,) and not traced(table, index):
        return np.take(table[..., 0, :], index, axis=-1)  # One table for all rows is far quicker.
    rank = max(np.ndim(table), np.ndim(index) + 1)
    table = xp.reshape(table, (1,) * (rank - np.ndim(table)) + np.shape(table))
    index = xp.reshape(index, (1,) * (rank - np.ndim(index) - 1) + (*np.shape(index), 1))
    options = {"mode": "clip"} if traced(table, index) else {}
    return xp.take_along_axis(table, index, axis=-1, **options)[..., 0]


def exp(t: Array) -> Array:
    """The exponential, with a slope of 0 where it overflows."""
    huge = t > (88.0 if getattr(t, "dtype", None) == np.float32 else 709.0)
    return masked(huge, xp.exp(masked(huge, t, 0.0)), np.inf)


def log(x: Array) -> Array:
    """The logarithm, and -inf from 0 down."""
    empty = x <= 0
    return masked(empty, quick_log.log(masked(empty, x, 1.0)))


def log1m(x: Array) -> Array:
    """log(1 - x), and -inf from 1 up."""
    full = x >= 1
    return masked(full, quick_log.log1p(-masked(full, x, 0.0)))


def log1mexp(a: Array) -> Array:
    """log(1 - exp(a)), and -inf from 0 up."""
    a = masked(a > 0, a, 0.0)
    return select(a > -LOG_2, log(-xp.expm1(a)), log1m(xp.exp(a)))


def log_difference(a: Array, b: Array) -> Array:
    """log(exp(a) - exp(b)), and -inf unless a > b."""
    return a + log1mexp(b - masked(a == -np.inf, a, 0.0))


def logaddexp(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b))."""
    first = a > b
    high, low = select(first, a, b), select(first, b, a)
    return high + quick_log.log1p(xp.exp(low - masked(high == -np.inf, high, 0.0)))


def logsumexp(a: Array, axis: int = -1) -> Array:
    """The log of the sum of exponentials along an axis."""
    top = xp.max(constant(a), axis=axis, keepdims=True)
    top = masked(xp.isinf(top), top, 0.0)
    return log(xp.sum(xp.exp(a - top), axis=axis)) + top.squeeze(axis)


def log_sigmoids(t: Array) -> tuple[Array, Array]:
    """log(p) and log(1 - p) for the log odds `t`, from one exponential and one logarithm."""
    above = t > 0
    shared = quick_log.log1p(xp.exp(select(above, -t, t)))
    return select(above, 0.0, t) - shared, select(above, -t, 0.0) - shared


def times(count: Array, log_p: Array) -> Array:
    """`count * log_p`, where no occurrence of an impossible event costs nothing."""
    return count * select(count == 0, 0.0, log_p)


def _stirling_rest(z: Array) -> Array:
    """log Γ(z) less `(z - 1/2) log(z + 8) - (z + 8) + log √(2π)`: Stirling's series at z + 8."""
    r = 1 / (z + 8)
    s = r * r
    series = 1 / 1260 + s * (-1 / 1680 + s * (1 / 1188 + s * (-691 / 360360 + s / 156)))
    t = (z * r) * ((z + 7) * r)
    steps = t * (t + 6 * s) * (t + 10 * s) * (t + 12 * s)  # z (z + 1) ... (z + 7) / (z + 8)^8
    return r * (1 / 12 + s * (-1 / 360 + s * series)) - quick_log.log(steps)


def log_gamma(z: Array) -> Array:
    """log Γ(z) for positive z. XLA's own also serves negative z, at several times the cost."""
    if not traced(z):
        return xp.gammaln(z)
    return (z - 0.5) * quick_log.log(z + 8) - z + (LOG_ROOT_2PI - 8) + _stirling_rest(z)


def log_rising(a: Array, x: Array) -> Array:
    """log Γ(a + x) - log Γ(a), without the cancellation that a large `a` brings."""
    growth = (a + x - 0.5) * quick_log.log1p(x * (1 / (a + 8))) + x * (quick_log.log(a + 8) - 1)
    return growth + (_stirling_rest(a + x) - _stirling_rest(a))


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b)."""
    first = a < b
    small, large = select(first, a, b), select(first, b, a)
    return log_gamma(small) - log_rising(large, small)


def log_choose(n: Array, x: Array) -> Array:
    """The log of the binomial coefficient."""
    return log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1)


def log_gamma_draws(rng: np.random.Generator, alpha: Array, shape: tuple[int, ...]) -> np.ndarray:
    """Logs of Gamma(alpha, 1) draws, which a small `alpha` does not round to -inf."""
    return np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / alpha
