"""A NumPyro distribution's tails, for one number.

Its `cdf` is a probability, so a far tail is lost in rounding. There the density is summed instead.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from jbayes.library.distributions.foreign import events
from jbayes.library.distributions.foreign.calls import Call, held
from jbayes.library.distributions.free import into_interval, out_of_interval
from jbayes.library.distributions.tails import Tails, beta_tails, certain
from jbayes.library.numerics import log, log1m, logsumexp, tolerance
from jbayes.library.xp import Array

_T = np.arange(-3.25, 3.26, 0.125)
_NODES = np.exp(np.pi / 2 * np.sinh(_T))
_LOG_WEIGHTS = np.log(_NODES * np.pi / 16 * np.cosh(_T))
"""Double-exponential quadrature from 0 to infinity (Takahasi and Mori 1974)."""
_COUNTS = np.arange(256.0)
"""The terms of a count's tail that are added up. The rest are taken to fall geometrically."""
_NEGLIGIBLE = 50.0
"""A term so far below the largest, in logs, is left out. Its gradient may have overflowed."""


def from_cdf(call: Call, x: Array) -> tuple[Tails, Array]:
    """Both tails, and whether the smaller is too small to be had in this way."""
    (lower, upper), d, invalid = events.ends(call.d), call.d, events.invalid(call)
    below, above = x < lower if d.support.is_discrete else x <= lower, x >= upper
    unused = below | above | invalid
    x = jnp.where(unused, d.support.feasible_like(x), x)
    p = jax.lax.stop_gradient(_cdf(call, x))
    far = (jnp.minimum(p, 1 - p) < tolerance(p)) & ~unused
    p = _cdf(call.held(far | unused), held(far | unused, x))
    tails = certain((log(p), log1m(p)), below, above)
    return (jnp.where(invalid, -np.inf, tails[0]), jnp.where(invalid, -np.inf, tails[1])), far


def _cdf(call: Call, x: Array) -> Array:
    def cdf(x: Array, *arrays: Array) -> Array:
        return call.recipe(arrays).cdf(events.typed(call.d, x)).astype(float)

    closed = _with_own_beta(jax.make_jaxpr(cdf)(x, *call.arrays))
    return jax.extend.core.jaxpr_as_fun(closed)(x, *call.arrays)[0]


def _with_own_beta(closed: Any) -> Any:
    """With the library's Beta function, as JAX's is slow and has no gradient in its shapes."""

    def betainc(a: Array, b: Array, x: Array) -> Array:
        return jnp.exp(beta_tails(a, b, log(x), log1m(x))[0])

    def changed(eqn: Any) -> Any:
        if eqn.primitive is jax.lax.regularized_incomplete_beta_p:
            specs = (jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars)
            (own,) = jax.make_jaxpr(jax.jit(betainc))(*specs).eqns
            return own.replace(invars=eqn.invars, outvars=eqn.outvars)
        if eqn.primitive is jax.extend.core.primitives.jit_p:
            return eqn.replace(params=eqn.params | {"jaxpr": _with_own_beta(eqn.params["jaxpr"])})
        return eqn

    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=list(map(changed, closed.eqns))))


def from_density(call: Call, x: Array, upward: Array, wanted: Array) -> Array:
    """The log of the upper or the lower tail at `x`, where the density falls away from `x`."""
    call, x, sign = call.held(~wanted), held(~wanted, x), jnp.where(upward, 1.0, -1.0)
    fixed = Call(call.recipe, jax.lax.stop_gradient(call.arrays))
    if call.d.support.is_discrete:
        density, start, steps = events.logpdf, x + upward, _COUNTS
    else:
        density, start = _free_density, out_of_interval(x, *events.ends(call.d))
        unit = -sign / jax.grad(_free_density, 1)(fixed, jax.lax.stop_gradient(start))
        steps, log_weights = unit * _NODES, jnp.log(unit) + _LOG_WEIGHTS
    points = start + sign * steps
    terms = jax.vmap(functools.partial(density, fixed))(jax.lax.stop_gradient(points))
    if call.d.support.is_discrete:
        ratio = jnp.nan_to_num(jnp.exp(terms[-1] - terms[-2]))
        log_weights = jnp.zeros_like(terms).at[-1].set(-jnp.log1p(-ratio * (ratio < 1)))
    sizes = jnp.nan_to_num(terms + log_weights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    counted = sizes > sizes.max() - _NEGLIGIBLE
    terms = jax.vmap(functools.partial(density, call))(jnp.where(counted, points, start))
    return logsumexp(jnp.where(counted, terms + log_weights, -np.inf))


def _free_density(call: Call, x: Array) -> Array:
    """The log density of an unconstrained `x`."""
    value, jacobian = into_interval(x, *events.ends(call.d))
    return events.logpdf(call, value) + jacobian
