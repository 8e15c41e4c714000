"""Calling a NumPyro class for each event, under a trace or from NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.backend.threads import own_settings
from jbayes.library.xp import Array, traced

_BATCH = 2048
"""Single numbers from NumPy go through so many at a time, so that no new shape needs a compile."""


@dataclass(frozen=True)
class Recipe:
    """A call that lacks only its arrays. Positional arguments are keyed by their position."""

    function: Callable[..., Any]
    settings: tuple[tuple[int | str, Any], ...]
    """The arguments, such as a dimension, that reach the class as they are."""
    slots: tuple[int | str, ...]
    reals: tuple[int | str, ...] = ()
    """The settings that were made floats, which a cache must tell from the equal integers."""

    def __call__(self, arrays: Sequence[Array]) -> Any:
        given = dict([*self.settings, *zip(self.slots, arrays, strict=True)])
        args = [given.pop(k) for k in range(sum(isinstance(k, int) for k in given))]
        return self.function(*args, **{str(k): v for k, v in given.items()})


@dataclass(frozen=True, eq=False)
class Call:
    """A recipe with the arrays of one event."""

    recipe: Recipe
    arrays: Sequence[Array]

    @functools.cached_property
    def d(self) -> Any:
        """NumPyro's distribution."""
        return self.recipe(self.arrays)

    def held(self, where: Array) -> Call:
        """With no gradient into its numbers `where` the result is not used, as it may be NaN.

        Vectors and matrices are left alone, so that events which share one still share its work.
        """
        return Call(self.recipe, [v if v.ndim else held(jnp.all(where), v) for v in self.arrays])


def held(where: Array, value: Array) -> Array:
    """`value`, through which no gradient flows in some places."""
    return jnp.where(where, jax.lax.stop_gradient(value), value)


def for_each_event(
    recipe: Recipe,
    task: Callable[..., Any],
    inputs: Sequence[tuple[Array, int]],
    scalar: bool,
    **static: Any,
) -> Any:
    """`task(call, *values, **static)`, as a gufunc of a blank, the arrays and the values.

    Each input comes with its number of core axes. The blank gives the loop axes that no other
    input may have. `scalar` says that an event is one number.
    """
    arrays, cores = zip(*inputs, strict=True)
    own = [np.shape(v)[: np.ndim(v) - core] for v, core in inputs]
    loop = np.broadcast_shapes(*own)
    compiled = functools.partial(_compiled, recipe, task, tuple(static.items()))

    def mapped() -> Any:
        padded = [(1,) * (len(loop) - len(shape)) + shape for shape in own]
        long = [k for k, n in enumerate(loop) if n != 1]
        axes = tuple(tuple(0 if shape[k] != 1 else None for shape in padded) for k in long)
        squeezed = (
            v.reshape((*(n for n in shape if n != 1), *np.shape(v)[len(shape) :]))
            for v, shape in zip(arrays, own, strict=True)
        )
        host = (lambda r: r) if traced(arrays) else np.asarray
        found = compiled(axes)(*squeezed)
        return jax.tree.map(lambda r: host(r).reshape(loop + r.shape[len(long) :]), found)

    def in_batches() -> Any:
        size, run = math.prod(loop), compiled(((0,) * len(arrays),))
        columns = [np.broadcast_to(v, loop).flat for v in arrays]
        found = [
            run(*(np.resize(column[start : start + _BATCH], _BATCH) for column in columns))
            for start in range(0, max(size, 1), _BATCH)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size].reshape(loop), *found)

    if traced(arrays):
        return mapped()
    with own_settings(), jax.core.eval_context():
        return in_batches() if scalar and not any(cores) else mapped()


@functools.lru_cache(maxsize=128)
def _compiled(recipe: Recipe, task: Any, static: tuple, axes: tuple) -> Callable[..., Any]:
    def one(_lead: Array, *inputs: Array) -> Any:
        count = len(recipe.slots)
        return task(Call(recipe, inputs[:count]), *inputs[count:], **dict(static))

    return jax.jit(functools.reduce(jax.vmap, reversed(axes), one))
