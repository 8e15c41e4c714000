"""Entries of an array at positions that are known to lie within it."""

from __future__ import annotations

import numpy as np

from jbayes.library.xp import Array, traced


def gathered(x: Array, positions: np.ndarray, core: int = 0) -> Array:
    """`x` at these positions along the axis before its last `core`, with no check in a trace."""
    if not traced(x):
        return np.take(x, positions, axis=-1 - core)
    view = x.at[(..., positions.astype(np.int32), *[slice(None)] * core)]
    return view.get(mode="promise_in_bounds", wrap_negative_indices=False)
