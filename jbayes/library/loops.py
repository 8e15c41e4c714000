"""A loop over the steps of some series, in NumPy and under a JAX trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jbayes.library import xp
from jbayes.library.xp import Array


def run_loop(
    step: Callable[..., Array],
    steps: np.ndarray,
    lags: Sequence[int],
    width: int,
    ranks: Sequence[int],
    *args: Array,
) -> Array:
    """The (..., row, width) values of `step(*arguments at a row, *its values so many rows back)`.

    The series lie end to end, and `steps` counts the rows before each in its own. The last `ranks`
    axes of an argument start with the rows', or with one of length 1.
    """
    pairs = list(zip(args, ranks, strict=True))
    shape = (*np.broadcast_shapes(*(arg.shape[: arg.ndim - rank] for arg, rank in pairs)), width)
    by_row = [xp.moveaxis(arg, -rank, 0) for arg, rank in pairs]
    run = _scanned if xp.traced(args) else _stepped
    return xp.moveaxis(run(step, steps, lags, shape, by_row), 0, -2)


def _stepped(
    step: Callable[..., Array],
    steps: np.ndarray,
    lags: Sequence[int],
    shape: tuple[int, ...],
    args: Sequence[np.ndarray],
) -> np.ndarray:
    """All the series take each step together."""
    values, args = np.ones((len(steps), *shape)), [np.ascontiguousarray(arg) for arg in args]
    order = np.argsort(steps, kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(steps))[:-1]):
        past = [values[np.maximum(rows - k, 0)] for k in lags]
        values[rows] = step(*[arg[rows] if len(arg) > 1 else arg for arg in args], *past)
    return values


def _scanned(
    step: Callable[..., Array],
    steps: np.ndarray,
    lags: Sequence[int],
    shape: tuple[int, ...],
    args: Sequence[Array],
) -> Array:
    """Only the latest values are carried, so that the gradient takes linear time too."""
    import jax
    import jax.numpy as jnp

    def advance(latest: Array, row: Sequence[Array]) -> tuple[Array, Array]:
        given = [arg[0] if own is None else own for arg, own in zip(args, row, strict=True)]
        value = jnp.broadcast_to(step(*given, *[latest[k - 1] for k in lags]), shape)
        return jnp.concatenate([value[None], latest[:-1]]), value

    rows = [arg if len(arg) > 1 else None for arg in args]
    start = jnp.ones((max(lags, default=1), *shape))
    return jax.lax.scan(advance, start, rows, len(steps))[1]
