"""Both tails, `(log P(X <= x), log P(X > x))`, of the Normal, Gamma and Beta laws.

The smaller tail is computed in log space, so it never underflows, and the larger follows from it.
The continued fractions are those of DLMF §8.9 and of DiDonato and Morris (1992, ACM TOMS 18).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import (
    LOG_2,
    LOG_ROOT_2PI,
    either,
    exp,
    log1mexp,
    log_beta,
    log_gamma,
    logsumexp,
    masked,
    select,
    trailing,
)
from jbayes.library.xp import Array, traced

Tails = tuple[Array, Array]
Terms = Callable[..., tuple[Array, Array]]


def from_smaller(is_lower: Array, smaller: Array) -> Tails:
    """Both tails, given one of them and which one it is."""
    larger = log1mexp(smaller)
    return select(is_lower, smaller, larger), select(is_lower, larger, smaller)


def symmetric(z: Array, beyond: Callable[[Array], Array]) -> Tails:
    """The tails of a law symmetric about 0, whose log mass beyond `|z|` is given."""
    return from_smaller(z < 0, beyond(select(z < 0, -z, z)))


def certain(tails: Tails, below: Array, above: Array) -> Tails:
    """The tails, corrected where the point lies below or above all of the mass."""
    lower, upper = tails
    return masked(below, masked(above, lower, 0.0)), masked(below, masked(above, upper), 0.0)


def far_edge(z: Array) -> float:
    """Where `far_mills` takes over from `erfc`, which would soon underflow."""
    return 8.0 if z.dtype == np.float32 else 25.0


def far_mills(z: Array) -> Array:
    """P(Z > z) / φ(z), by its asymptotic series."""
    s = 1 / (z * z)
    return (1 - s * (1 - 3 * s * (1 - 5 * s * (1 - 7 * s * (1 - 9 * s))))) / z


def normal_beyond(z: Array) -> Array:
    """log P(Z > z) for z >= 0."""
    if not traced(z):
        return xp.log_ndtr(-z)
    is_far = z > (edge := far_edge(z))
    near, far = select(is_far, edge, z), select(is_far, z, edge)
    rest = xp.log(select(is_far, far_mills(far), xp.erfc(near * 0.5**0.5)))
    return rest - select(is_far, 0.5 * far * far + LOG_ROOT_2PI, LOG_2)


def summed_tails(log_p: Array, x: Array) -> Tails:
    """The tails of a law whose log probabilities of 0, 1, 2... are on the last axis."""
    reached = np.arange(np.shape(log_p)[-1]) <= trailing(x)
    return logsumexp(select(reached, log_p, -np.inf)), logsumexp(select(reached, -np.inf, log_p))


def extreme_tails(t: Array) -> Tails:
    """The tails at `t` of the log of an Exponential(1) variable."""
    upper = -exp(t)
    return select(t < -36, t, log1mexp(upper)), upper


def gamma_tails(a: Array, log_x: Array) -> Tails:
    """The tails of Gamma(a, 1) at `exp(log_x)`."""
    if traced(a, log_x):
        return _gamma_tails(a, log_x)
    x = np.exp(log_x)
    return _mended(xp.gammainc(a, x), xp.gammaincc(a, x), _gamma_tails, a, log_x)


def beta_tails(a: Array, b: Array, log_x: Array, log_y: Array) -> Tails:
    """The tails of Beta(a, b) at x, given the logs of x and of y = 1 - x."""
    if traced(a, b, log_x, log_y):
        return _beta_tails(a, b, log_x, log_y)
    left = log_x < log_y
    p, q, x = np.where(left, a, b), np.where(left, b, a), np.exp(np.minimum(log_x, log_y))
    near, far = xp.betainc(p, q, x), xp.betaincc(p, q, x)
    lower, upper = np.where(left, near, far), np.where(left, far, near)
    return _mended(lower, upper, _beta_tails, a, b, log_x, log_y)


def _mended(lower: Array, upper: Array, exact: Callable[..., Tails], *args: Array) -> Tails:
    """The logs of SciPy's quick probabilities, with `exact` values where they underflow."""
    smaller = np.minimum(lower, upper)
    tails = from_smaller(lower < upper, np.log(smaller))
    lost = ~(smaller > 1e-280)
    if lost.any():
        values = exact(*(np.broadcast_to(arg, lost.shape)[lost] for arg in args))
        tails[0][lost], tails[1][lost] = values
    return tails


def _gamma_tails(a: Array, log_x: Array) -> Tails:
    below, above = log_x == -np.inf, xp.exp(log_x) == np.inf
    log_x = masked(either(below, above), log_x, 0.0)
    x = xp.exp(log_x)
    is_lower, fraction = x < a + 1, _fraction(_gamma_terms, a, x)
    ratio = select(is_lower, (1 + x / fraction) / a, 1 / fraction)
    smaller = a * log_x - x - log_gamma(a) + xp.log(ratio)
    return certain(from_smaller(is_lower, smaller), below, above)


def _gamma_terms(k: Array, a: Array, x: Array) -> tuple[Array, Array]:
    """The fraction of γ(a + 1, x) left of the mode, and that of Γ(a, x) right of it."""
    is_lower = x < a + 1
    return k * select(is_lower, x, a - k), 1 + k + select(is_lower, a - x, x - a + k)


def _beta_tails(a: Array, b: Array, log_x: Array, log_y: Array) -> Tails:
    below, above = log_x == -np.inf, log_y == -np.inf
    log_x, log_y = (masked(either(below, above), v, -LOG_2) for v in (log_x, log_y))
    x, y = xp.exp(log_x), xp.exp(log_y)
    is_lower = x * (b + 1) < y * (a + 1)
    swapped = [select(is_lower, p, q) for p, q in ((a, b), (b, a), (x, y), (y, x))]
    smaller = a * log_x + b * log_y - log_beta(a, b) - xp.log(_fraction(_beta_terms, *swapped))
    return certain(from_smaller(is_lower, smaller), below, above)


def _beta_terms(k: Array, a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    middle = select(k == 0, 1.0, a + (2 * k - 1))
    even = k * (b - k) * x / middle
    odd = (a + k) / (a + (2 * k + 1)) * (a * y - b * x + 1 + k * (1 + y))
    return even * ((a + (k - 1)) / middle) * (a + b + (k - 1)) * x, k + even + odd


def _fraction(terms: Terms, *args: Array) -> Array:
    """b0 + a1 / (b1 + a2 / (b2 + ...)), where `terms(k, *args)` is `(ak, bk)`."""
    full = xp.broadcast_arrays(*args)
    return _differentiable(terms)(*full) if traced(*full) else _steed(terms, *full)


def _steed(terms: Terms, *args: Array) -> Array:
    def unsettled(state: Any) -> Array:
        k, value, _, _, bound = state
        return xp.any(bound > 1e-15 * abs(value)) & (k < 100_000)

    def step(state: Any) -> Any:
        k, value, change, inverse, bound = state
        above, below = terms(k, *args)
        following = 1 / (below + above * inverse)
        ratio = -above * inverse * following
        # A whole shape ends the fraction early, but not its derivative in that shape.
        bound = bound * xp.maximum(abs(ratio), 0.1)
        return k + 1, value + change * ratio, change * ratio, following, bound

    above, below = terms(1.0, *args)
    change = above / below
    value = terms(0.0, *args)[1] + change
    state = 2.0, value, change, 1 / below, abs(change) + abs(value)
    if traced(*args):
        import jax

        return jax.lax.while_loop(unsettled, step, state)[1]
    while unsettled(state):
        state = step(state)
    return state[1]


@functools.cache
def _differentiable(terms: Terms) -> Callable[..., Array]:
    """Reverse mode cannot pass an open-ended loop, so the loop carries its partials forward."""
    import jax
    import jax.numpy as jnp

    def derivative(args: Any, tangents: Any) -> tuple[Array, Array]:
        still = jax.custom_derivatives.SymbolicZero
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, still)]

        def shifted(by: Array) -> tuple[Array, Array]:
            moved = [v + by[moving.index(i)] if i in moving else v for i, v in enumerate(args)]
            value = _steed(terms, *moved)
            return value, value

        partials, value = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(len(moving), args[0].dtype))
        return value, sum(partials[..., j] * tangents[i] for j, i in enumerate(moving))

    fraction = jax.custom_jvp(lambda *args: _steed(terms, *args))
    fraction.defjvp(derivative, symbolic_zeros=True)
    return fraction
