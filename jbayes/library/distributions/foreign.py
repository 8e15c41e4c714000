"""A notebook's NumPyro distribution class, standing after `~`.

It loads JAX and NumPyro, so it is imported only once a model has such a line.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.distributions import biject_to, constraints

from jbayes.backend.threads import own_settings
from jbayes.errors import ModelError
from jbayes.library.distributions import readings
from jbayes.library.distributions.base import Distribution, Shape
from jbayes.library.numerics import broadcast_against, either
from jbayes.library.xp import Array, traced

_SETTING = (int, str, tuple, type(None))
"""Arguments of these types, such as a dimension or a shape, reach the class as they are."""


@dataclass(frozen=True)
class Description:
    batch_shape: Shape
    event_shape: Shape
    discrete: bool
    free_shape: Shape
    support: str
    fixed_support: bool
    proper: bool


@dataclass(frozen=True)
class _Recipe:
    """A call that lacks only its arrays. Positional arguments are keyed by their position."""

    family: Callable[..., Any]
    settings: tuple[tuple[int | str, Any], ...]
    slots: tuple[int | str, ...]
    reals: tuple[int | str, ...] = ()
    """The settings that were made floats, which a cache must tell from the equal integers."""

    @staticmethod
    def of(family: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[_Recipe, list]:
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        settings = tuple((k, v) for k, v in given if isinstance(v, _SETTING))
        arrays = {k: v for k, v in given if not isinstance(v, _SETTING)}
        values = [v if traced(v) else np.asarray(v, dtype=float) for v in arrays.values()]
        return _Recipe(family, settings, tuple(arrays)), values

    def __call__(self, arrays: Sequence[Array]) -> Any:
        given = dict([*self.settings, *zip(self.slots, arrays, strict=True)])
        args = [given.pop(k) for k in range(sum(isinstance(k, int) for k in given))]
        return self.family(*args, **{str(k): v for k, v in given.items()})


class Foreign(Distribution):
    """`family(*args, **kwargs)`, with its support and its transform taken from its constraints.

    If `batched`, each array has one leading axis of draws, of length 1 or more, and a value has
    that axis and the `rank` axes of its variable. It cannot be a part of another distribution.
    """

    def __init__(
        self,
        size: int | None = None,
        *,
        family: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        batched: bool = False,
        rank: int = 0,
    ) -> None:
        super().__init__(size)
        self._recipe, self._arrays = _Recipe.of(family, args, kwargs or {})
        self._batched, self._rank = batched, rank
        shapes = tuple(np.shape(v)[batched:] for v in self._arrays)
        about, self._recipe = _describe(self._recipe, shapes), _with_reals(self._recipe, shapes)
        self._about, self.discrete, self.proper = about, about.discrete, about.proper
        self.event_rank = len(about.event_shape)
        self.coordinates = about.support if about.fixed_support else None

    @staticmethod
    def describe(family: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Description:
        """The shapes and the kind of `family(*args, **kwargs)`, found without computing it."""
        recipe, arrays = _Recipe.of(family, args, kwargs)
        return _describe(recipe, tuple(np.shape(v) for v in arrays))

    def original(self) -> Any:
        """NumPyro's own distribution, if there is no axis of draws."""
        return self._recipe(self._arrays)

    def _run(self, task: Callable[..., Any], *values: Array, rank: int = 0, **static: Any) -> Any:
        """`task(distribution, *values)`. Results are padded to `rank` axes, besides the draws'."""
        inputs = [*self._arrays, *values]
        axes = tuple(0 if len(v) > 1 else None for v in inputs) if self._batched else ()
        if self._batched:
            inputs = [v[0] if axis is None else v for v, axis in zip(inputs, axes, strict=True)]
        run = _compiled(self._recipe, task, axes, self._batched, rank, tuple(static.items()))
        if traced(inputs):
            return run(*inputs)
        with own_settings(), jax.core.eval_context():
            return jax.tree.map(np.asarray, run(*inputs))

    def _aligned(self, x: Array, rank: int) -> Array:
        return broadcast_against(x, (1,) * (rank + self._batched)) if not traced(x) else x

    @property
    def event_shape(self) -> Shape:
        return self._about.event_shape

    @property
    def _loop_rank(self) -> int:
        return self._rank - self.event_rank

    def logpdf(self, x: Array) -> Array:
        return self._run(_logpdf, self._aligned(x, self._rank), rank=self._loop_rank)

    def mean(self) -> Array:
        return self._run(_mean, rank=self._rank)

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        seeds = rng.integers(2**62, size=shape[: self._batched])
        return np.array(self._run(_sample, seeds, shape=tuple(shape[self._batched :])), dtype=float)

    def violations(self) -> dict[str, Array]:
        return self._run(_violations, rank=self._loop_rank)

    def bounds(self) -> tuple[Array, Array]:
        return self._run(_bounds, rank=self._rank)

    def outside(self, x: Array) -> Array:
        return self._run(_outside, self._aligned(x, self._rank), rank=self._loop_rank)

    def readings(self, x: np.ndarray) -> np.ndarray:
        return self._run(_readings, self._aligned(x, self._rank), rank=self._loop_rank)

    def support(self) -> str:
        return f"within the distribution's support ({self._about.support})"

    def free_shape(self) -> Shape:
        return self._about.free_shape

    def from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return self._run(_from_free, self._aligned(u, self._loop_rank + len(self.free_shape())))

    def to_free(self, x: Array) -> Array:
        return self._run(_to_free, self._aligned(x, self._rank))


@functools.lru_cache(maxsize=64)
def _compiled(
    recipe: _Recipe, task: Any, axes: tuple, batched: bool, rank: int, static: tuple
) -> Callable[..., Any]:
    def one(*inputs: Array) -> Any:
        count = len(recipe.slots)
        result = task(recipe(inputs[:count]), *inputs[count:], **dict(static))
        return jax.tree.map(lambda v: jnp.array(v, ndmin=rank), result)

    if batched:
        return jax.jit(jax.vmap(one, axes) if 0 in axes else jax.vmap(one, None, axis_size=1))
    return jax.jit(one)


@functools.lru_cache(maxsize=64)
def _describe(recipe: _Recipe, shapes: tuple[Shape, ...]) -> Description:
    found = []

    def look(arrays: list[Array]) -> None:
        d = recipe(arrays)
        if not isinstance(d, distributions.Distribution):
            raise TypeError(f"it returned a {type(d).__name__}, not a NumPyro distribution")
        discrete, event, support = bool(d.support.is_discrete), tuple(d.event_shape), d.support
        free = event if discrete else tuple(biject_to(support).inverse_shape(event))
        name = type(_innermost(support)).__name__.strip("_")
        fixed = not any(isinstance(v, jax.core.Tracer) for v in jax.tree.leaves(support))
        proper = not isinstance(d, distributions.ImproperUniform)
        found.append(Description(tuple(d.batch_shape), event, discrete, free, name, fixed, proper))
        _logpdf(d, jnp.zeros(d.shape()))

    try:
        with own_settings():
            jax.eval_shape(look, [jax.ShapeDtypeStruct(shape, float) for shape in shapes])
    except Exception as error:
        raise ModelError(
            f"`{getattr(recipe.family, '__name__', 'This')}` cannot be used with these arguments: "
            f"{type(error).__name__}: {str(error).partition(chr(10))[0]}",
            "It must give a NumPyro distribution, with a `support` and a `log_prob` that JAX can "
            "trace.",
        ) from error
    return found[0]


@functools.lru_cache(maxsize=64)
def _with_reals(recipe: _Recipe, shapes: tuple[Shape, ...]) -> _Recipe:
    """Makes a float of each integer that is no size, since JAX cannot differentiate beside some."""
    about = _describe(recipe, shapes)
    for key, value in recipe.settings:
        if type(value) is int:
            settings = dict(recipe.settings) | {key: float(value)}
            tried = replace(recipe, settings=tuple(settings.items()), reals=(*recipe.reals, key))
            with contextlib.suppress(ModelError):
                recipe = tried if _describe(tried, shapes) == about else recipe
    return recipe


def _innermost(constraint: Any) -> Any:
    inner = getattr(constraint, "base_constraint", None)
    return constraint if inner is None else _innermost(inner)


def _per_event(d: Any, value: Array, rank: int, reduce: Callable[..., Array]) -> Array:
    """Finishes a reduction that has covered only `rank` of the event's axes."""
    return reduce(value, axis=tuple(range(rank - len(d.event_shape), 0)))


def _violations(d: Any) -> dict[str, Array]:
    rules = {}
    for name, rule in d.arg_constraints.items():
        if name in vars(d) and not constraints.is_dependent(rule):
            value = jnp.asarray(getattr(d, name))
            broken = ~rule(value) & ~jnp.isnan(value).any(tuple(range(-rule.event_dim, 0)))
            extra = range(min(len(d.batch_shape) - broken.ndim, 0), 0)
            rules[f"`{name}` must satisfy {rule}"] = broken.any(tuple(extra))
    return rules


def _outside(d: Any, x: Array) -> Array:
    off = _per_event(d, ~d.support(x), d.support.event_dim, jnp.any)
    for end in jax.tree.leaves(d.support):
        off &= ~jnp.isnan(end).any()
    return off & ~_per_event(d, jnp.isnan(x), 0, jnp.any)


def _readings(d: Any, x: Array) -> Array:
    """NumPyro declares no point masses, so its classes that have them are listed here."""

    def is_a(name: str) -> bool:
        return isinstance(d, getattr(distributions, name, ()))

    usual = readings.EXACT if d.support.is_discrete else readings.DENSITY
    if is_a("HurdleProbs"):
        return jnp.where(x == 0, readings.EXACT, usual)
    if is_a("LeftCensoredDistribution"):
        return jnp.where(d.censored, readings.AT_MOST, usual)
    if is_a("RightCensoredDistribution"):
        return jnp.where(d.censored, readings.AT_LEAST, usual)
    return jnp.array(usual)


def _checked(d: Any, x: Array) -> Array:
    invalid = either(*_violations(d).values())
    return jnp.where(invalid, -jnp.inf, d.log_prob(x.astype(int) if d.support.is_discrete else x))


def _logpdf(d: Any, x: Array) -> Array:
    x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, d.shape()))
    off = _outside(d, x)
    inside = jnp.where(off.reshape(off.shape + (1,) * d.event_dim), d.support.feasible_like(x), x)
    return jnp.where(off, -jnp.inf, _checked(d, inside))


def _mean(d: Any) -> Array:
    try:
        return d.mean
    except NotImplementedError:
        return np.full(d.shape(), np.nan)


def _sample(d: Any, seed: Array, shape: Shape) -> Array:
    key = jax.random.key(seed, impl="threefry2x32")
    try:
        return d.expand(shape[: len(shape) - d.event_dim]).sample(key)
    except NotImplementedError:
        raise ModelError(
            f"Nothing can be drawn from `{type(d).__name__}`.", "Give the class a `sample` method."
        ) from None


def _bounds(d: Any) -> tuple[Array, Array]:
    support = _innermost(d.support)
    if isinstance(support, type(constraints.boolean) | type(constraints.simplex)):
        return 0.0, 1.0
    lower, upper = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return 1.0 * lower, 1.0 * upper


def _from_free(d: Any, u: Array) -> tuple[Array, Array, Array]:
    transform = biject_to(d.support)
    x = transform(u)
    jacobian = _per_event(d, transform.log_abs_det_jacobian(u, x), d.support.event_dim, jnp.sum)
    density = _checked(d, x) + jacobian
    return x, density, jnp.broadcast_to(jacobian, density.shape)


def _to_free(d: Any, x: Array) -> Array:
    return biject_to(d.support).inv(x)
