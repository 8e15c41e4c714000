"""Densities and tail probabilities of any distribution, anywhere on the line."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy import special
from numpyro.distributions import constraints


def log_density(d: Any, x: Any) -> Any:
    """`d.log_prob(x)`, which is -inf outside the support, with a finite gradient there."""
    if isinstance(d, Custom):
        return d.log_prob(x)
    halves = dist.HalfNormal | dist.HalfCauchy | dist.FoldedDistribution
    if isinstance(d, halves | dist.Exponential | dist.Gompertz | dist.Pareto):
        lower = ends(d)[0]  # It has a density there, though NumPyro's support leaves it out.
        x = jnp.where(x == lower, lower * (1 + jnp.finfo(jnp.result_type(float)).eps) + 1e-30, x)
    inside = d.support(x := jnp.asarray(x))
    kept = jnp.expand_dims(inside, tuple(range(-d.event_dim, 0)))
    x = jnp.where(kept, x, lax.stop_gradient(d.support.feasible_like(x * jnp.ones(d.shape()))))
    whole = isinstance(d, dist.CategoricalProbs | dist.CategoricalLogits)
    return jnp.where(inside, d.log_prob(x.astype(int) if whole else x), -jnp.inf)


class Custom(dist.Distribution):
    """A distribution whose batch shape is that of its arguments together."""

    support: Any = constraints.real

    def __init__(self, *parts: Any, event: tuple[int, ...] = ()) -> None:
        shapes = [p.batch_shape if hasattr(p, "batch_shape") else jnp.shape(p) for p in parts]
        shape = jnp.broadcast_shapes(*shapes, event)
        super().__init__(shape[: len(shape) - len(event)], event, validate_args=False)


def ends(d: Any) -> tuple[Any, Any]:
    """The lower and the upper end of the support."""
    support = getattr(d.support, "base_constraint", d.support)
    if support is constraints.boolean:
        return 0, 1
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def between(lower: Any, upper: Any, discrete: bool = False) -> Any:
    """The constraint with these ends, either of which may be infinite."""
    below, above = (not isinstance(x, jax.Array) and np.isinf(x).all() for x in (lower, upper))
    if discrete:
        return constraints.integer_interval(lower, upper)
    if below:
        return constraints.real if above else constraints.less_than(upper)
    return constraints.greater_than(lower) if above else constraints.interval(lower, upper)


def pairwise(name: str, *values: Any) -> Any:
    """A function such as `maximum` of two ends. It leaves known ends known under `jit`."""
    return getattr(jnp if any(isinstance(v, jax.Array) for v in values) else np, name)(*values)


def log_tails(d: Any, x: Any, strict: bool = False) -> tuple[Any, Any]:
    """The log probabilities of at most `x` (if `strict`, of less), and of the rest."""
    if hasattr(d, "tails"):
        return d.tails(x, strict)
    lower, upper = ends(d)
    if d.is_discrete:
        x = jnp.ceil(x) - 1 if strict else jnp.floor(x)
    below, above = x < lower if d.is_discrete else x <= lower, x >= upper
    inside = lower if d.is_discrete else d.support.feasible_like(x * jnp.ones(d.batch_shape))
    left, right = inner_tails(d, jnp.where(below | above, lax.stop_gradient(1.0 * inside), x))
    return certain(left, right, below, above)


def certain(left: Any, right: Any, below: Any, above: Any) -> tuple[Any, Any]:
    """The log tails, where some points lie below or above all of the distribution."""
    left = jnp.where(below, -jnp.inf, jnp.where(above, 0.0, left))
    return left, jnp.where(below, 0.0, jnp.where(above, -jnp.inf, right))


def inner_tails(d: Any, x: Any) -> tuple[Any, Any]:
    """Within the support. `1 - cdf` loses its digits far out, so it is the last resort."""
    if isinstance(d, dist.Normal | dist.LogNormal | dist.Logistic):
        z = ((jnp.log(x) if isinstance(d, dist.LogNormal) else x) - d.loc) / d.scale
        tail = jax.nn.log_sigmoid if isinstance(d, dist.Logistic) else special.log_ndtr
        return tail(z), tail(-z)
    if isinstance(d, dist.Exponential | dist.Weibull):
        hazard = (x / d.scale) ** d.concentration if isinstance(d, dist.Weibull) else d.rate * x
        return jnp.log(-jnp.expm1(-hazard)), -hazard
    if isinstance(d, dist.Gompertz):
        hazard = d.concentration * jnp.expm1(d.rate * x)
        return jnp.log(-jnp.expm1(-hazard)), -hazard
    if isinstance(d, dist.Gamma):
        at = 1.0 * d.concentration, d.rate * x
        return jnp.log(special.gammainc(*at)), jnp.log(special.gammaincc(*at))
    if isinstance(d, dist.Poisson):
        at = x + 1, 1.0 * d.rate
        return jnp.log(special.gammaincc(*at)), jnp.log(special.gammainc(*at))
    if isinstance(d, dist.StudentT):
        z = (x - d.loc) / d.scale
        odds = d.df / jnp.maximum(z**2, 1e-30)
        far = jnp.log(0.5 * beta_cdf(d.df / 2, 0.5, odds / (1 + odds)))
        near = jnp.log1p(-jnp.exp(far))
        return jnp.where(z < 0, far, near), jnp.where(z < 0, near, far)
    if isinstance(d, dist.FoldedDistribution):
        beyond = inner_tails(d.base_dist, x)[1] + jnp.log(2)
        return jnp.log(-jnp.expm1(beyond)), beyond
    if isinstance(d, dist.Beta):
        a, b, p = d.concentration1, d.concentration0, x
    elif isinstance(d, dist.GammaPoisson):
        a, b, p = d.concentration, x + 1, d.rate / (1 + d.rate)
    elif isinstance(d, dist.GeometricProbs | dist.GeometricLogits):
        a, b, p = 1, x + 1, d.probs
    elif isinstance(d, dist.BinomialProbs | dist.BinomialLogits):
        a, b, p = jnp.maximum(d.total_count - x, 1), x + 1, 1 - d.probs
    elif d.has_enumerate_support and not isinstance(d, dist.DiscreteUniform):
        values = jnp.arange(np.max(ends(d)[1]) + 1).reshape(-1, *[1] * jnp.ndim(x + d.mean))
        each = log_density(d, values)
        sides = values <= x, values > x
        left, right = (special.logsumexp(jnp.where(side, each, -1e30), 0) for side in sides)
        return left, right
    else:
        return jnp.log(d.cdf(x)), jnp.log1p(-d.cdf(x))
    return jnp.log(beta_cdf(a, b, p)), jnp.log(beta_cdf(b, a, 1 - p))


def beta_cdf(a: Any, b: Any, x: Any) -> Any:
    """`betainc`. JAX has no gradient for `a` and `b`, so those are by central differences."""
    a0, b0, x0 = (lax.stop_gradient(1.0 * v) for v in (a, b, x))
    h = jnp.finfo(jnp.result_type(float)).eps ** (1 / 3)
    by_a = special.betainc(a0 * (1 + h), b0, x0) - special.betainc(a0 * (1 - h), b0, x0)
    by_b = special.betainc(a0, b0 * (1 + h), x0) - special.betainc(a0, b0 * (1 - h), x0)
    return special.betainc(a0, b0, x) + (by_a * (a / a0 - 1) + by_b * (b / b0 - 1)) / (2 * h)


def log_mass(d: Any, lower: Any, upper: Any, strict: bool = False) -> Any:
    """The log probability from `lower` to `upper`, which is left out if `strict`."""
    start, end = log_tails(d, lower, True), log_tails(d, upper, strict)
    far_right = start[0] > -jnp.log(2)
    more, less = jnp.where(far_right, start[1], end[0]), jnp.where(far_right, end[1], start[0])
    some = more > less
    rest = jnp.log(-jnp.expm1(jnp.where(some, less - more, -1.0)))
    return jnp.where(some, more + rest, -jnp.inf)


def by_inversion(d: Any, key: Any, shape: tuple[int, ...]) -> Any:
    """Draws, by bisection on the tails."""
    target = jnp.log(jax.random.uniform(key, shape, minval=1e-30))

    def halve(_: int, ends: Any) -> Any:
        middle = (ends[0] + ends[1]) / 2
        reached = log_tails(d, jnp.sinh(middle))[0] >= target
        return jnp.where(reached, ends[0], middle), jnp.where(reached, middle, ends[1])

    x = jnp.sinh(lax.fori_loop(0, 64, halve, (jnp.full(shape, -50.0), jnp.full(shape, 50.0)))[1])
    return jnp.round(x).astype(int) if d.is_discrete else jnp.clip(x, *ends(d))
