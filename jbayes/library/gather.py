"""Entries of an array at positions that are known to lie within it."""

from __future__ import annotations

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import reshaped
from jbayes.library.xp import Array, traced

MANY_LOOKUPS = 2000
"""Fewer are so quick that other positions had better need no compile than have a pattern used."""
LEAST_STORED = 256
"""Entries. A shorter array costs less to compute again than a kernel of its own does to compile."""
TABLES_FROM_JAX = 0, 12
"""An earlier XLA fuses a broadcast into all that follows from it, which then does not vectorise."""


def gathered(x: Array, positions: np.ndarray, core: int = 0) -> Array:
    """`x` at these positions along the axis before its last `core`, with no check in a trace.

    The gradient of a gather is a scatter, which adds one entry after another. So a run of positions
    is a slice, and a table's row or column numbers are a broadcast.
    """
    flat, rest = positions.ravel(), [slice(None)] * core
    before, after = x.shape[: x.ndim - 1 - core], x.shape[x.ndim - core :]
    if flat.size and flat[-1] - flat[0] == flat.size - 1 and np.all(np.diff(flat) == 1):
        found = x[(..., slice(int(flat[0]), int(flat[-1]) + 1), *rest)]
    elif not traced(x):
        return np.take(x, positions, axis=-1 - core)
    elif pattern := as_table(flat):
        margin, shape = pattern
        found = xp.broadcast_to(gathered(x, margin, core), before + shape + after)
    else:
        # XLA would otherwise compute an entry afresh for each row that reads it.
        x = stored(x) if flat.size >= max(LEAST_STORED, x.shape[len(before)]) else x
        view = x.at[(..., positions.astype(np.int32), *rest)]
        return view.get(mode="promise_in_bounds", wrap_negative_indices=False)
    return reshaped(found, before + positions.shape + after)


def stored(x: Array) -> Array:
    """The array. A trace keeps it and its gradient in memory, and fuses neither into a reader."""
    if not traced(x):
        return x
    import jax

    return jax.lax.optimization_barrier(x)


def as_table(positions: np.ndarray) -> tuple[np.ndarray, tuple[int, int]] | None:
    """A column or a row, and the shape to which it broadcasts, if many positions are just that."""
    import jax

    count = len(positions)
    if count < MANY_LOOKUPS or jax.__version_info__ < TABLES_FROM_JAX:
        return None
    run = int(np.gcd.reduce(np.flatnonzero(np.diff(positions)) + 1, initial=count))
    if 1 < run < count:
        return positions[::run, None], (count // run, run)
    period = int(np.argmax(positions[1:] == positions[0])) + 1
    if (
        period > 1
        and count % period == 0
        and np.array_equal(positions[period:], positions[:-period])
    ):
        return positions[None, :period], (count // period, period)
    return None
