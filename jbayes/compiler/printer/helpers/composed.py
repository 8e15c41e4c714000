"""Distributions that are made from others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from numpyro.distributions import constraints, transforms

from jbayes.compiler.printer.helpers.tails import (
    Custom,
    between,
    by_inversion,
    certain,
    ends,
    log_density,
    log_mass,
    log_tails,
    pairwise,
)


def draw(d: Any, key: Any, shape: tuple[int, ...]) -> Any:
    """Draws that fill a shape, to which the distribution's own broadcasts."""
    return d.expand(shape[: len(shape) - d.event_dim]).sample(key)


def is_atom(d: Any, x: Any) -> Any:
    """Where `x` has a probability, and not a density."""
    if hasattr(d, "atom"):
        return d.atom(x)
    return d.is_discrete or ("Hurdle" in type(d).__name__ and x == 0)


def continuous_part(d: Any, x: Any) -> Any:
    """The log density of `d` less its point masses."""
    return d.continuous(x) if hasattr(d, "continuous") else log_density(d, x)


class Truncated(Custom):
    """`d`, given that it lies from `lower` to `upper`."""

    def __init__(self, d: Any, lower: Any = -np.inf, upper: Any = np.inf) -> None:
        self.d, self.lower, self.upper = d, lower, upper
        low, high = pairwise("maximum", ends(d)[0], lower), pairwise("minimum", ends(d)[1], upper)
        self.support = between(low, high, d.is_discrete)
        super().__init__(d, lower, upper)

    def _scaled(self, x: Any, density: Any) -> Any:
        density = density - log_mass(self.d, self.lower, self.upper)
        return jnp.where((x >= self.lower) & (x <= self.upper), density, -jnp.inf)

    def log_prob(self, x: Any) -> Any:
        return self._scaled(x, log_density(self.d, x))

    def continuous(self, x: Any) -> Any:
        return self._scaled(x, continuous_part(self.d, x))

    def atom(self, x: Any) -> Any:
        return is_atom(self.d, x)

    def tails(self, x: Any, strict: bool) -> Any:
        mass = log_mass(self.d, self.lower, self.upper)
        left = log_mass(self.d, self.lower, jnp.minimum(x, self.upper), strict) - mass
        inner = (left < 0) & (left > -jnp.inf)
        right = jnp.log(-jnp.expm1(jnp.where(inner, left, -1.0)))
        return certain(left, right, left == -jnp.inf, (left >= 0) | (x > self.upper))

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        return by_inversion(self, key, self.shape(sample_shape))


class Censored(Custom):
    """`d`, held within bounds. Where `left` or `right`, it is at most or at least the value."""

    def __init__(
        self, d: Any, lower: Any = -np.inf, upper: Any = np.inf, left: Any = 0, right: Any = 0
    ) -> None:
        self.d, self.lower, self.upper, self.left, self.right = d, lower, upper, left, right
        self.support = d.support if d.is_discrete else constraints.real
        super().__init__(d, lower, upper, left, right)

    def _sides(self, x: Any) -> Any:
        return (x == self.lower) | (self.left == 1), (x == self.upper) | (self.right == 1)

    def log_prob(self, x: Any) -> Any:
        left, right = self._sides(x)
        at_most = log_tails(self.d, jnp.where(left, x, jnp.inf))[0]
        at_least = log_tails(self.d, jnp.where(right, x, -jnp.inf), strict=True)[1]
        density = jnp.where(left | right, at_most + at_least, log_density(self.d, x))
        return jnp.where((x < self.lower) | (x > self.upper), -jnp.inf, density)

    def continuous(self, x: Any) -> Any:
        hidden = (x < self.lower) | (x > self.upper) | (self.left == 1) | (self.right == 1)
        return jnp.where(hidden, -jnp.inf, continuous_part(self.d, x))

    def atom(self, x: Any) -> Any:
        left, right = self._sides(x)
        return left | right | is_atom(self.d, x)

    def tails(self, x: Any, strict: bool) -> Any:
        below = x <= self.lower if strict else x < self.lower
        above = x > self.upper if strict else x >= self.upper
        return certain(*log_tails(self.d, x, strict), below, above)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        return jnp.clip(draw(self.d, key, self.shape(sample_shape)), self.lower, self.upper)


def interval_censored(d: Any, x: Any, low: Any, high: Any, censored: Any) -> Any:
    """The log likelihood of values, some of which are only known to lie from `low` to `high`."""
    return jnp.where(censored, log_mass(d, low, high), log_density(d, x))


def in_common_measure(d: Any, x: Any, mass_at: Any = None, density_at: Any = None) -> Any:
    """The log likelihood, where some values must come from a point mass, or must not."""
    found = log_density(d, x)
    if mass_at is not None:
        found = jnp.where((x == mass_at) & jnp.logical_not(is_atom(d, x)), -jnp.inf, found)
    return found if density_at is None else jnp.where(x == density_at, continuous_part(d, x), found)


def log_sum(terms: Any, axis: int = 0) -> Any:
    """`logsumexp`, with a finite gradient where every term is -inf."""
    none = (terms == -jnp.inf).all(axis, keepdims=True)
    return jnp.where(
        none.squeeze(axis), -jnp.inf, special.logsumexp(jnp.where(none, 0.0, terms), axis)
    )


class Mixture(Custom):
    """One of some distributions, whose log weights are on the last axis. A value that can come
    from a point mass does come from one."""

    def __init__(self, log_weights: Any, parts: Sequence[Any]) -> None:
        self.parts, event = parts, parts[0].event_shape
        log_weights = log_weights * jnp.ones(len(parts))
        self.log_weights = jnp.moveaxis(jax.nn.log_softmax(log_weights), -1, 0)
        lowers, uppers = zip(*map(ends, parts), strict=True)
        lower = functools.reduce(functools.partial(pairwise, "minimum"), lowers)
        upper = functools.reduce(functools.partial(pairwise, "maximum"), uppers)
        self.support = parts[0].support if event else between(lower, upper, parts[0].is_discrete)
        shape = jnp.broadcast_shapes(log_weights.shape[:-1], *(d.batch_shape for d in parts))
        super().__init__(np.broadcast_to(0, shape + event), event=event)

    def weighted(self, terms: Any) -> Any:
        pairs = zip(self.log_weights, terms, strict=True)
        each = [w + jnp.where(w == -jnp.inf, 0.0, term) for w, term in pairs]
        return log_sum(jnp.stack(jnp.broadcast_arrays(*each)))

    def log_prob(self, x: Any) -> Any:
        atom = self.atom(x)
        return self.weighted(
            jnp.where(atom == is_atom(d, x), log_density(d, x), -jnp.inf) for d in self.parts
        )

    def continuous(self, x: Any) -> Any:
        return self.weighted(continuous_part(d, x) for d in self.parts)

    def atom(self, x: Any) -> Any:
        return functools.reduce(jnp.logical_or, (is_atom(d, x) for d in self.parts))

    def tails(self, x: Any, strict: bool) -> Any:
        sides = zip(*(log_tails(d, x, strict) for d in self.parts), strict=True)
        return tuple(map(self.weighted, sides))

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        shape, keys = self.shape(sample_shape), jax.random.split(key, len(self.parts) + 1)
        which = jax.random.categorical(
            keys[-1], jnp.moveaxis(self.log_weights, 0, -1), shape=sample_shape + self.batch_shape
        ).reshape(sample_shape + self.batch_shape + (1,) * self.event_dim)
        draws = [draw(d, keys[k], shape) for k, d in enumerate(self.parts)]
        return jnp.select([which == k for k in range(len(draws))], draws)


class Choice(Mixture):
    """`yes` where the condition holds, and `no` elsewhere."""

    def __init__(self, condition: Any, yes: Any, no: Any) -> None:
        self.condition = condition != 0
        chosen = jnp.stack([self.condition, jnp.logical_not(self.condition)], -1)
        super().__init__(jnp.where(chosen, 0.0, -jnp.inf), [yes, no])

    def log_prob(self, x: Any) -> Any:
        return jnp.where(self.condition, *(log_density(d, x) for d in self.parts))

    def atom(self, x: Any) -> Any:
        return jnp.where(self.condition, *(is_atom(d, x) for d in self.parts))


class Zero(Custom):
    """A point mass at 0."""

    def __init__(self, discrete: bool) -> None:
        self.support = between(0, 0, discrete)
        super().__init__()

    def log_prob(self, x: Any) -> Any:
        return jnp.where(x == 0, 0.0, -jnp.inf)

    def continuous(self, x: Any) -> Any:
        return -jnp.inf

    def atom(self, x: Any) -> Any:
        return (x == 0) | self.is_discrete

    def tails(self, x: Any, strict: bool) -> Any:
        passed = x > 0 if strict else x >= 0
        return jnp.where(passed, 0.0, -jnp.inf), jnp.where(passed, -jnp.inf, 0.0)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        return jnp.zeros(sample_shape, int)


def zero_inflated(d: Any, p_zero: Any) -> Any:
    """0 with probability `p_zero`, and otherwise a draw from `d`, which may be continuous."""
    mixture = Mixture(log_of(jnp.stack([p_zero, 1 - p_zero], -1)), [Zero(d.is_discrete), d])
    mixture.support = mixture.support if d.is_discrete else constraints.real
    return mixture


def log_of(p: Any) -> Any:
    """The logarithm, with a finite gradient at 0."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1.0, p)))


class Shifted(Custom):
    """A draw from `d`, plus `by`."""

    def __init__(self, d: Any, by: Any) -> None:
        self.d, self.by = d, by
        moved = (x if isinstance(x, float) and np.isinf(x) else x + by for x in ends(d))
        self.support = between(next(moved), next(moved), d.is_discrete)
        super().__init__(d, by)

    def log_prob(self, x: Any) -> Any:
        return log_density(self.d, x - self.by)

    def continuous(self, x: Any) -> Any:
        return continuous_part(self.d, x - self.by)

    def atom(self, x: Any) -> Any:
        return is_atom(self.d, x - self.by)

    def tails(self, x: Any, strict: bool) -> Any:
        return log_tails(self.d, x - self.by, strict)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        return draw(self.d, key, self.shape(sample_shape)) + self.by


class Image(constraints.Constraint):
    """The vectors that a transform reaches."""

    event_dim = 1

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        transforms.biject_to.register(Image, lambda image: image.transform)

    def __call__(self, x: Any) -> Any:
        return jnp.isfinite(self.transform.inv(x)).all(-1)

    def feasible_like(self, x: Any) -> Any:
        return self.transform(jnp.zeros(self.transform.inverse_shape(jnp.shape(x))))

    def tree_flatten(self) -> Any:
        return (self.transform,), (("transform",), {})


class Ordered(Custom):
    """So many entries from `d`, given that they are in increasing order."""

    def __init__(self, d: Any, size: int) -> None:
        self.d, self.alike = d, d.batch_shape[-1:] in ((), (1,))
        lower, upper = ends(d)
        if not self.alike:
            lower, upper = pairwise("min", lower), pairwise("max", upper)
        into = transforms.biject_to(between(lower, upper))
        self.support = Image(transforms.ComposeTransform([transforms.OrderedTransform(), into]))
        super().__init__(d, event=(size,))

    def log_prob(self, x: Any) -> Any:
        ways = special.gammaln(self.event_shape[0] + 1.0) if self.alike else 0.0
        increasing = (jnp.diff(x) >= 0).all(-1)
        return jnp.where(increasing, log_density(self.d, x).sum(-1) + ways, -jnp.inf)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        if not self.alike:
            raise NotImplementedError("Ordered entries of different distributions have no draws.")
        return jnp.sort(draw(self.d, key, self.shape(sample_shape)))
