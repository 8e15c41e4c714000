"""The family that stands for one call of a NumPyro class."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions import readings
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.foreign import events, tails
from jbayes.library.distributions.foreign.calls import Call, Recipe, for_each_event
from jbayes.library.distributions.foreign.description import describe
from jbayes.library.distributions.tails import Tails, from_smaller
from jbayes.library.numerics import broadcast_against, either, masked, select
from jbayes.library.xp import Array, traced


def family_of(name: str, recipe: Recipe, cores: Sequence[int], loops: int = 0) -> type[Foreign]:
    """The family whose arguments are a blank `lead`, and the recipe's arrays with these core axes.

    A call that mixes events takes its arrays whole, and so the `loops` axes of its values too.
    """
    params = (Param("lead"), *(Param(f"_{k}", core="n" * core) for k, core in enumerate(cores)))
    return type(name, (Foreign,), {"params": params, "recipe": recipe, "loops": loops})


class Foreign(Distribution):
    """Its support, its checks and its transform come from NumPyro's constraints."""

    foreign = True
    without_cdf = "Give the class a `cdf` method, or use a built-in distribution."
    recipe: ClassVar[Recipe]
    loops: ClassVar[int]

    def _prepare(self) -> None:
        self._inputs = list(self._leaves())
        shapes = tuple(np.shape(v)[np.ndim(v) - core :] for v, core in self._inputs[1:])
        self._about = about = describe(self.recipe, shapes)
        self.discrete, self.mixed, self.proper = about.discrete, about.mixed, about.proper
        self.event_rank, self.coordinates = len(about.event_shape), about.coordinates
        self.has_cdf = about.has_cdf and not self.loops
        self.singular = math.prod(about.free_shape) < math.prod(about.event_shape)
        self._rank = self.loops + self.event_rank

    def _run(
        self, task: Callable[..., Any], *values: Array, core: int = 0, rank: int = 0, **static: Any
    ) -> Any:
        """A task's results, each with `rank` core axes at least, for values that have `core`."""
        given = (v if traced(v) else np.asarray(v) for v in values)
        inputs = [*self._inputs, *((broadcast_against(v, (1,) * core), core) for v in given)]
        static |= {"each": task, "rank": rank}
        return for_each_event(self.recipe, _padded, inputs, not self._rank, **static)

    def _at(self, task: Callable[..., Any], x: Array) -> Any:
        """One result for each event of `x`."""
        return self._run(task, _floats(x), core=self._rank, rank=self.loops)

    @property
    def event_shape(self) -> Shape:
        return self._about.event_shape

    def logpdf(self, x: Array) -> Array:
        return self._at(events.logpdf, x)

    def outside(self, x: Array) -> Array:
        return self._at(events.outside, x)

    def readings(self, x: np.ndarray) -> np.ndarray:
        return self._at(events.readings, x)

    def atom(self, x: Array) -> Array:
        return (self.readings(x) & readings.MASS) != 0 if self.mixed else super().atom(x)

    def continuous_logpdf(self, x: Array) -> Array:
        return masked(self.atom(x), self.logpdf(x))

    def violations(self) -> dict[str, Array]:
        return self._run(events.violations, rank=self.loops)

    def bounds(self) -> tuple[Array, Array]:
        return self._about.ends or self._run(events.bounds, rank=self._rank)

    def support(self) -> str:
        return f"within the distribution's support ({self._about.support})"

    def mean(self) -> Array:
        return self._run(events.mean, rank=self._rank)

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.array(self.drawn(lambda size: rng.integers(2**32, size=size, dtype="u4"), shape))

    def drawn(self, bits: Callable[[Shape], Array], shape: Shape) -> Array:
        """Draws, under a trace too, from a source of random 32-bit words."""
        split = len(shape) - self._rank
        return self._run(events.sample, *bits((2, *shape[:split])), shape=tuple(shape[split:]))

    def free_shape(self) -> Shape:
        return self._about.free_shape

    def from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return self._run(events.from_free, _floats(u), core=self.loops + len(self.free_shape()))

    def to_free(self, x: Array) -> Array:
        return self._run(events.to_free, _floats(x), core=self._rank)

    def tails(self, x: Array, strict: bool = False) -> Tails:
        if not self.has_cdf:
            cause = f"`{type(self).__name__}` has no cumulative distribution function here."
            raise ModelError(cause, self.without_cdf)
        x = _floats(x)
        if self.discrete:
            x = xp.ceil(x) - 1 if strict else xp.floor(x)
        (lower, upper), far = self._run(tails.from_cdf, x)
        smaller = self._far_tail(x, upper < lower, far)
        far = far & ~either(xp.isinf(smaller), xp.isnan(smaller))
        exact = from_smaller(lower <= upper, select(far, smaller, -1.0))
        return select(far, exact[0], lower), select(far, exact[1], upper)

    def _far_tail(self, x: Array, upward: Array, far: Array) -> Array:
        """The smaller tail where it is `far`. It costs nothing if none is."""
        if traced(far):
            return jax.lax.cond(
                far.any(),
                # Or the other branch would fill in zeros for all that the gradient keeps of this.
                jax.checkpoint(lambda: self._run(tails.from_density, x, upward, far)),
                lambda: jnp.zeros(far.shape),
            )
        found = np.zeros(far.shape)
        if far.any():
            values = (np.broadcast_to(v, far.shape)[far] for v in (x, upward, far))
            found[far] = self.at(far)._run(tails.from_density, *values)
        return found


def _floats(x: Array) -> Array:
    return x if traced(x) else np.asarray(x, dtype=float)


def _padded(call: Call, *values: Array, each: Any, rank: int, **static: Any) -> Any:
    return jax.tree.map(lambda v: jnp.array(v, ndmin=rank), each(call, *values, **static))
