"""The product of a constant sparse matrix and a vector."""

from __future__ import annotations

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.xp import Array

_DENSE_GAIN = 5
"""An entry of a dense product costs this many times less than one that is gathered."""
_TINY = 256
"""Entries of a matrix that costs nothing either way. The dense product compiles sooner."""
_CHUNK_COST = 3
"""Of adding one chunk to its row, in gathered entries."""


def times(matrix: scipy.sparse.csr_array, x: Array) -> Array:
    """`matrix @ x`."""
    if not xp.traced(x):
        return matrix @ x
    rows, columns = matrix.shape
    if rows * columns <= _DENSE_GAIN * matrix.nnz + _TINY:
        return x @ matrix.T.toarray() if rows > columns else matrix.toarray() @ x
    return _in_chunks(matrix, x)


def _in_chunks(matrix: scipy.sparse.csr_array, x: Array) -> Array:
    """Cuts the rows into chunks of one length, since a scatter is far dearer than a gather."""
    import jax

    counts = np.diff(matrix.indptr)
    longest = int(counts.max(initial=1))

    def cost(length: int) -> int:
        if length == longest:
            return length * len(counts)
        return (length + _CHUNK_COST) * int(np.sum(-(-counts // length)))

    length = min([longest, *(2 ** np.arange(longest.bit_length() - 1)).tolist()], key=cost)
    chunks = np.ones_like(counts) if length == longest else -(-counts // length)
    starts = length * (np.cumsum(chunks) - chunks)
    places = np.arange(matrix.nnz) + np.repeat(starts - matrix.indptr[:-1], counts)
    weights, columns = np.zeros((2, chunks.sum() * length))
    weights[places], columns[places] = matrix.data, matrix.indices
    weights, columns = weights.reshape(-1, length), columns.reshape(-1, length)
    sums = xp.sum(weights * gathered(x, columns), axis=1)
    if length == longest:
        return sums
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), chunks)
    return jax.ops.segment_sum(
        sums, owners, len(counts), indices_are_sorted=True, mode="promise_in_bounds"
    )
