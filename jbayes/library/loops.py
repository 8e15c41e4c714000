"""A loop over the steps of some series, in NumPy and under a JAX trace."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jbayes.library import xp
from jbayes.library.xp import Array

_MANY_STEPS, _MANY_ENTRIES = 500, 200_000
"""Past both, arrays from NumPy go through a compiled loop. Such a call is one of many, for all
the blocks of draws, and a step in Python costs as much for a few draws as for a thousand."""
_WIDE_STEP = 1000
"""So a step of this many entries gains nothing by compiling."""


@dataclass(frozen=True, eq=False)
class Recursion:
    """Gives the (..., row, width) values of a rule that reads earlier rows, from its arguments.

    The last `ranks` axes of an argument start with the rows', or with one of length 1.
    """

    step: Callable[..., Array]
    """A row's values, from the arguments at that row and then the values `lags` rows before."""
    lags: tuple[int, ...]
    steps: np.ndarray
    """For each row, how many come before it in its series. The series lie end to end."""
    width: int
    ranks: tuple[int, ...]

    def __call__(self, *args: Array) -> Array:
        return xp.moveaxis(self._rows(args), 0, -2)

    def is_long(self, draws: int) -> bool:
        """Whether it is worth compiling for blocks of so many draws."""
        entries, steps = draws * self.width * len(self.steps), int(self.steps.max()) + 1
        return entries >= _MANY_ENTRIES and steps > _MANY_STEPS and entries < _WIDE_STEP * steps

    def _rows(self, args: Sequence[Array]) -> Array:
        """The values, with the rows' axis first."""
        if xp.traced(args):
            return self._scanned(*args)
        if not self.is_long(math.prod(self._row_shape(args)[:-1])):
            return self._stepped(*args)
        from jbayes.backend.threads import own_settings

        with own_settings():
            return np.asarray(self._compiled(*args))

    def _row_shape(self, args: Sequence[Array]) -> tuple[int, ...]:
        leads = (arg.shape[: arg.ndim - rank] for arg, rank in zip(args, self.ranks, strict=True))
        return (*np.broadcast_shapes(*leads), self.width)

    def _by_row(self, args: Sequence[Array]) -> list[Array]:
        return [xp.moveaxis(arg, -rank, 0) for arg, rank in zip(args, self.ranks, strict=True)]

    def _stepped(self, *args: np.ndarray) -> np.ndarray:
        """All the series take each step together."""
        values, by_row = np.ones((len(self.steps), *self._row_shape(args))), self._by_row(args)
        order = np.argsort(self.steps, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(self.steps))[:-1]):
            past = [values.take(rows - k, axis=0, mode="clip") for k in self.lags]
            values[rows] = self.step(*[arg[rows] if len(arg) > 1 else arg for arg in by_row], *past)
        return values

    @cached_property
    def _compiled(self) -> Callable[..., Array]:
        import jax

        return jax.jit(self._scanned)

    def _scanned(self, *args: Array) -> Array:
        """Only the latest values are carried, so that the gradient takes linear time too."""
        import jax
        import jax.numpy as jnp

        shape, by_row = self._row_shape(args), self._by_row(args)

        def advance(latest: Any, row: Sequence[Array]) -> tuple[Any, Array]:
            given = [arg[0] if own is None else own for arg, own in zip(by_row, row, strict=True)]
            value = jnp.broadcast_to(self.step(*given, *[latest[k - 1] for k in self.lags]), shape)
            return jnp.concatenate([value[None], latest[:-1]]), value

        rows = [arg if len(arg) > 1 else None for arg in by_row]
        start = jnp.ones((max(self.lags, default=1), *shape))
        return jax.lax.scan(advance, start, rows, len(self.steps))[1]
