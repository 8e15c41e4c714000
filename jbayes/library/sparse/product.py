"""The product of a constant sparse matrix and a vector."""

from __future__ import annotations

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.xp import Array

_DENSE_GAIN = 5
"""An entry of a dense product costs this many times less than one that is gathered."""
_MOST_VECTORS = 12
"""In the sum for a run. With more, most would be padding."""
_TINY = 256
"""Entries of a matrix that costs nothing either way. The dense product compiles sooner."""
_CHUNK_COST = 3
"""Of adding one chunk to its row, in gathered entries."""


def times(matrix: scipy.sparse.csr_array, x: Array, run: int = 1) -> Array:
    """`matrix @ x`. It is quickest if the rows come in runs, each of which reads a few columns."""
    if not xp.traced(x):
        return matrix @ x
    rows, columns = matrix.shape
    if run > 1 and (found := _in_runs(matrix.tocoo(), x, run)) is not None:
        return found
    if rows * columns <= _DENSE_GAIN * matrix.nnz + _TINY:
        return x @ matrix.T.toarray() if rows > columns else matrix.toarray() @ x
    return _in_chunks(matrix, x)


def _in_runs(matrix: scipy.sparse.coo_array, x: Array, run: int) -> Array | None:
    """Each run is a sum of a few whole vectors, times an entry of `x` each."""
    (rows, columns), (runs, places) = matrix.shape, np.divmod(matrix.row, run)
    pairs, kinds = np.unique(runs.astype(int) * columns + matrix.col, return_inverse=True)
    turns = np.arange(len(pairs)) - np.searchsorted(pairs, pairs - pairs % columns)
    if (count := turns.max() + 1) > _MOST_VECTORS:
        return None
    weights, read = np.zeros((count, rows // run, run)), np.zeros((count, rows // run))
    weights[turns[kinds], runs, places] = matrix.data
    read[turns, pairs // columns] = pairs % columns
    return xp.sum(gathered(x, read)[..., None] * weights, axis=0).ravel()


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
