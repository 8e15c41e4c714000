"""A `~` line's distribution, wrapped as a NumPyro distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.distributions import constraints, transforms

from jbayes.graph.evaluate import Evaluator, aligned
from jbayes.graph.nodes import Random
from jbayes.graph.possible import states
from jbayes.library.distributions import Distribution
from jbayes.library.xp import Array, traced

_SUPPORTS = {
    "real": constraints.real,
    "cosines": constraints.real,
    "log": constraints.positive,
    "logit": constraints.unit_interval,
    "simplex": constraints.simplex,
    "partial correlations": constraints.corr_cholesky,
    "correlations": constraints.corr_matrix,
    "ordered real": constraints.ordered_vector,
    "ordered log": constraints.positive_ordered_vector,
}


class Adapter(distributions.Distribution):
    """The distribution of `random`, with the arguments that `evaluate` gives."""

    pytree_data_fields = ("leaves",)
    pytree_aux_fields = ("random",)

    def __init__(self, random: Random, evaluate: Evaluator) -> None:
        loops = len(random.events)
        self.random = random
        self.leaves = [
            aligned(evaluate(node), node, core, 0 if random.dist.opaque else loops)
            for node, core in random.dist.leaves()
        ]
        super().__init__(random.shape[:loops], random.shape[loops:], validate_args=False)

    def ask(self, question: Callable[[Distribution], Any]) -> Any:
        """Something about the library's own distribution."""
        with np.errstate(all="ignore"):
            return question(self.random.dist.instance(self.leaves))

    @property
    def support(self) -> Any:
        supports = _SUPPORTS | {"zero sum": constraints.zero_sum(self.event_dim)}
        support = supports.get(self.ask(lambda d: d.coordinates))
        if support is None or self.random.dist.discrete:
            return Support(self)
        extra = self.event_dim - support.event_dim
        return constraints.independent(support, extra) if extra else support

    def log_prob(self, value: Array) -> Array:
        density = self.ask(lambda d: d.logpdf(jnp.asarray(value, float)))
        return jnp.broadcast_to(density, jnp.broadcast_shapes(density.shape, self.batch_shape))

    @property
    def mean(self) -> Array:
        return self._on_host(lambda d: d.mean(), (), self.shape())

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        possible = None if self.event_dim else states(self.random)
        return possible is not None and possible[0] == 0

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.asarray(states(self.random)).reshape((-1,) + (1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, values.shape[:1] + self.batch_shape) if expand else values

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = self.shape(sample_shape)
        if not self.ask(lambda d: d.proper):
            raise NotImplementedError(f"`{self.random.name}` has an improper prior.")
        if self.random.dist.traits.foreign:
            return self.ask(lambda d: d.drawn(lambda size: jax.random.bits(key, size, "u4"), shape))
        return self._on_host(lambda d, seed: d.sample(_rng(seed), shape), [_seed(key)], shape)

    def completed(self, key: Any, value: Array, known: np.ndarray) -> Array:
        """`value`, with its other entries drawn given the `known` ones."""
        if self.random.dist.traits.foreign or not known.any():
            return jnp.where(known, value, self.sample(key))

        def draw(d: Distribution, seed: np.ndarray, value: np.ndarray) -> np.ndarray:
            return d.conditional(_rng(seed), value, known)

        return self._on_host(draw, [_seed(key), jnp.asarray(value, float)], self.shape())

    def _on_host(self, f: Callable[..., Array], more: Sequence[Array], shape: Any) -> Array:
        """`f(distribution, *more)` in NumPy, from inside a JAX program.

        Numbers cross as 32-bit words, since the callback's thread may not share `enable_x64`.
        """
        inputs = [*self.leaves, *more]
        kinds = {i: value.dtype for i, value in enumerate(inputs) if traced(value)}
        fixed = [value.shape if traced(value) else value for value in inputs]
        dist, count, kind = self.random.dist, len(self.leaves), jnp.result_type(float)

        def call(*words: Array) -> np.ndarray:
            values = list(fixed)
            for (i, own), each in zip(kinds.items(), words, strict=True):
                values[i] = np.array(each).view(own).reshape(fixed[i]).astype(float)
            with np.errstate(all="ignore"):
                result = f(dist.instance(values[:count]), *values[count:])
                return np.broadcast_to(result, shape).astype(kind).ravel().view(np.uint32)

        words = [jax.lax.stop_gradient(inputs[i]).ravel().view(np.uint32) for i in kinds]
        spec = jax.ShapeDtypeStruct((int(np.prod(shape)) * kind.itemsize // 4,), np.uint32)
        result = jax.pure_callback(call, spec, *words, vmap_method="sequential")
        return result.view(kind).reshape(shape)


def _seed(key: Any) -> Array:
    return jax.random.bits(key, (4,), np.uint32)


def _rng(seed: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(seed.astype(np.uint32))


class Support(constraints.Constraint):
    """A support that NumPyro has no name for, or one that moves with the arguments."""

    def __init__(self, of: Adapter) -> None:
        self.of = of

    @property
    def event_dim(self) -> int:
        return self.of.event_dim

    @property
    def is_discrete(self) -> bool:
        return self.of.random.dist.discrete

    def __call__(self, x: Array) -> Array:
        return ~self.of.ask(lambda d: d.outside(jnp.asarray(x, float)))

    def __repr__(self) -> str:
        return f"Support({self.of.ask(lambda d: d.support())})"

    def feasible_like(self, prototype: Array) -> Array:
        if self.is_discrete:
            return self.of.sample(jax.random.key(0)) + jnp.zeros_like(prototype)
        return FromFree(self.of)(jnp.zeros(FromFree(self.of).inverse_shape(jnp.shape(prototype))))

    def tree_flatten(self) -> Any:
        return (self.of,), (("of",), {})


class FromFree(transforms.Transform):
    """The library's own map onto a support."""

    def __init__(self, of: Adapter) -> None:
        self.of = of

    @property
    def _free(self) -> tuple[int, ...]:
        return self.of.ask(lambda d: d.free_shape())

    @property
    def domain(self) -> Any:
        return constraints.independent(constraints.real, len(self._free))

    @property
    def codomain(self) -> Any:
        return Support(self.of)

    def __call__(self, x: Array) -> Array:
        return self.of.ask(lambda d: d.from_free(jnp.asarray(x))[0])

    def _inverse(self, y: Array) -> Array:
        return self.of.ask(lambda d: d.to_free(jnp.asarray(y)))

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: Any = None) -> Array:
        return jnp.asarray(self.of.ask(lambda d: d.from_free(jnp.asarray(x))[2]))

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: len(shape) - len(self._free)] + self.of.event_shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: len(shape) - self.of.event_dim] + self._free

    def tree_flatten(self) -> Any:
        return (self.of,), (("of",), {})


transforms.biject_to.register(Support, lambda support: FromFree(support.of))
