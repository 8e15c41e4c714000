"""The product of a vector and a matrix that has a few entries in each row, all in one pattern."""

from __future__ import annotations

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.primitives import Primitive
from jbayes.library.xp import Array

_LONGEST_BLOCK = 64
"""Rows that share one gather. More would save nothing, and add to the padding."""


def as_sparse(
    start: np.ndarray, offsets: np.ndarray, weights: np.ndarray, *, columns: int
) -> scipy.sparse.csr_array:
    """The matrix whose rows have their `weights` at these `offsets` from their `start`."""
    places = start.reshape(-1, 1).astype(np.int32) + offsets.ravel().astype(np.int32)
    ends = np.arange(0, places.size + 1, offsets.size)
    return scipy.sparse.csr_array((weights.ravel(), places.ravel(), ends), (len(places), columns))


def _banded_dot(vector: Array, start: Array, offsets: Array, weights: Array) -> Array:
    rows = start.shape[-1]
    fixed = not xp.traced(start, weights) and start.size == rows == weights.size // offsets.size
    if fixed and not xp.traced(vector) and vector.shape[-2] == 1:
        matrix = as_sparse(start, offsets, weights, columns=vector.shape[-1])
        return (matrix @ vector.reshape(-1, vector.shape[-1]).T).T.reshape(*vector.shape[:-2], rows)
    if fixed and vector.size == vector.shape[-1]:
        found = _in_blocks(
            vector.ravel(), start.ravel(), offsets.ravel(), weights.reshape(rows, -1)
        )
        return found.reshape(start.shape)
    places = (start[..., None] + offsets).astype(np.int32)
    return xp.sum(weights * xp.take_along_axis(vector, places, axis=-1), axis=-1)


def _in_blocks(vector: Array, start: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> Array:
    """Under a trace: rows with one start share their gather, and the gradient its scatter."""
    starts, kinds, counts = np.unique(start, return_inverse=True, return_counts=True)
    length = int(np.clip(len(start) // (2 * len(starts)), 1, _LONGEST_BLOCK))
    blocks = -(-counts // length)
    padding = blocks * length - counts
    places = np.argsort(np.argsort(kinds, kind="stable")) + (np.cumsum(padding) - padding)[kinds]
    padded = np.zeros((blocks.sum() * length, len(offsets)))
    padded[places] = weights
    read = gathered(vector, np.repeat(starts, blocks)[:, None] + offsets)
    stacked = np.ascontiguousarray(padded.reshape(-1, length, len(offsets)).mT)
    return gathered(xp.sum(stacked * read[..., None], axis=1).ravel(), places)


BANDED_DOT = Primitive("banded dot", _banded_dot, bilinear=True)
"""Of `vector, start, offsets, weights`: the sum of `weights * vector[start + offsets]`."""
