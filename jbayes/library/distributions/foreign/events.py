"""What is asked of a NumPyro distribution, for one event. All of it is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.distributions import biject_to, constraints

from jbayes.errors import ModelError
from jbayes.library.distributions import readings as bits
from jbayes.library.distributions.base import Shape
from jbayes.library.distributions.foreign.calls import Call
from jbayes.library.numerics import either, trailing
from jbayes.library.xp import Array


def innermost(constraint: Any) -> Any:
    """The constraint on the smallest part of a value."""
    inner = getattr(constraint, "base_constraint", None)
    return constraint if inner is None else innermost(inner)


def ends(d: Any) -> tuple[Array, Array]:
    """Of its support."""
    support = innermost(d.support)
    if isinstance(support, type(constraints.boolean) | type(constraints.simplex)):
        return 0.0, 1.0
    lower, upper = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return 1.0 * lower, 1.0 * upper


def typed(d: Any, x: Array) -> Array:
    """A value as NumPyro takes it."""
    return x.astype(int) if d.support.is_discrete else x


def _per_event(d: Any, value: Array, rank: int, reduce: Callable[..., Array]) -> Array:
    """Finishes a reduction that has covered only `rank` of the event's axes."""
    return reduce(value, axis=tuple(range(rank - len(d.event_shape), 0)))


def _parts(d: Any) -> Iterator[Any]:
    """Itself and the distributions that it is made from."""
    yield d
    for value in vars(d).values():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, distributions.Distribution):
                yield from _parts(item)


def violations(call: Call) -> dict[str, Array]:
    d, rules = call.d, dict[str, Array]()
    for part in _parts(d):
        for name, rule in part.arg_constraints.items():
            if name in vars(part) and not constraints.is_dependent(rule):
                value = jnp.asarray(getattr(part, name))
                broken = ~rule(value) & ~jnp.isnan(value).any(tuple(range(-rule.event_dim, 0)))
                kept = len(d.batch_shape) if part.batch_shape == d.batch_shape else 0
                broken = broken.any(tuple(range(min(kept - broken.ndim, 0), 0)))
                words = f"`{name}` must satisfy {rule}"
                rules[words] = rules.get(words, False) | broken
    lower, upper = ends(d)
    if isinstance(crossed := lower > upper, jax.Array) and not d.event_shape:
        rules["its lower bound must not be above its upper bound"] = crossed
    return rules


def invalid(call: Call) -> Array:
    """Where an argument breaks a rule."""
    return jnp.asarray(either(*violations(call).values()))


def outside(call: Call, x: Array) -> Array:
    d = call.d
    off = _per_event(d, ~d.support(x), d.support.event_dim, jnp.any)
    for end in jax.tree.leaves(d.support):
        off &= ~jnp.isnan(end).any()
    return (off | _per_event(d, jnp.isinf(x), 0, jnp.any)) & ~_per_event(
        d, jnp.isnan(x), 0, jnp.any
    )


def _is_a(d: Any, *names: str) -> bool:
    return any(isinstance(d, getattr(distributions, name, ())) for name in names)


def has_masses(d: Any) -> bool:
    """NumPyro declares no point masses, so its classes that have them are listed here."""
    sides = ("LeftCensoredDistribution", "RightCensoredDistribution")
    return _is_a(d, "HurdleProbs", "HurdleLogits", *sides)


def readings(call: Call, x: Array) -> Array:
    d = call.d
    found = jnp.array(bits.EXACT if d.support.is_discrete else bits.DENSITY)
    if _is_a(d, "LeftCensoredDistribution"):
        return jnp.where(d.censored, bits.AT_MOST, found)
    if _is_a(d, "RightCensoredDistribution"):
        return jnp.where(d.censored, bits.AT_LEAST, found)
    if has_masses(d):
        return jnp.where(x == 0, bits.EXACT, jnp.where(outside(call, x), 0, found))
    return jnp.where(outside(call, x), 0, found)


def _or_impossible(call: Call, bad: Array, density: Array, x: Array) -> Array:
    """The density, and -inf where it is `bad`, or undefined although no input is."""
    gaps = either(*(jnp.isnan(v).any() for v in (x, *call.arrays)))
    return jnp.where(bad | (jnp.isnan(density) & ~gaps), -jnp.inf, density)


def logpdf(call: Call, x: Array) -> Array:
    x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, call.d.shape()))
    bad = invalid(call) | outside(call, x)
    feasible = jax.lax.stop_gradient(call.d.support.feasible_like(x))
    inside = jnp.where(trailing(bad, call.d.event_dim), feasible, x)
    return _or_impossible(call, bad, call.held(bad).d.log_prob(typed(call.d, inside)), x)


def mean(call: Call) -> Array:
    try:
        found = jnp.asarray(call.d.mean, float)
    except NotImplementedError:
        return np.full(call.d.shape(), np.nan)
    return jnp.where(_undefined(call) | jnp.isinf(found), np.nan, found)


def _undefined(call: Call) -> Array:
    """Where an argument is invalid, or is a number that is not known."""
    gaps = (jnp.isnan(v) for v in call.arrays if not v.ndim)
    return trailing(either(invalid(call), *gaps), call.d.event_dim)


def sample(call: Call, *seed: Array, shape: Shape) -> Array:
    d, key = call.d, jax.random.wrap_key_data(jnp.stack(seed), impl="threefry2x32")
    try:
        draw = d.expand(shape[: len(shape) - d.event_dim]).sample(key)
    except NotImplementedError:
        raise ModelError(
            f"Nothing can be drawn from `{type(d).__name__}`.", "Give the class a `sample` method."
        ) from None
    return jnp.where(_undefined(call), np.nan, draw.astype(float))


def bounds(call: Call) -> tuple[Array, Array]:
    return ends(call.d)


def _direction(d: Any) -> float:
    """NumPyro's map onto the numbers below a bound decreases, and `Ordered` needs it to rise."""
    return -1.0 if isinstance(innermost(d.support), constraints.less_than) else 1.0


def from_free(call: Call, u: Array) -> tuple[Array, Array, Array]:
    d = call.held(bad := invalid(call)).d
    transform, u = biject_to(d.support), _direction(d) * u
    x = transform(u)
    jacobian = _per_event(d, transform.log_abs_det_jacobian(u, x), d.support.event_dim, jnp.sum)
    density = _or_impossible(call, bad, d.log_prob(x) + jacobian, u)
    return x, density, jnp.broadcast_to(jacobian, density.shape)


def to_free(call: Call, x: Array) -> Array:
    return _direction(call.d) * biject_to(call.d.support).inv(x)
