"""A map's neighbours, in any of their usual forms, as one column of pairs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from jbayes.data.column import Column, to_column
from jbayes.data.foreign import column_names, columns_of, is_table
from jbayes.data.hints import quoted
from jbayes.data.labels import as_labels, as_text
from jbayes.errors import ModelError, listing

PAIRS = ".<pairs>"
"""A map is kept under its name with this suffix, apart from any other use of the same value."""
_FORMS = "Give a table of two columns with a row for each pair, or a square matrix of 0 and 1."


def to_pairs(name: str, value: Any) -> Column:
    """Two areas in each row. An area beside a gap is listed alone: it is known to be on the map.

    The areas are labels, or positions if the value is a matrix without labels. The column is
    `listed` if the value names every area, as a matrix does.
    """
    if scipy.sparse.issparse(value):
        return _of_matrix(name, scipy.sparse.coo_array(value), None)
    if isinstance(value, pd.Series) and value.index.is_unique:
        value = value.to_dict()
    if isinstance(value, Mapping) and all(map(pd.api.types.is_list_like, value.values())):
        # Two areas could list only each other, so these are the columns of a table.
        sizes = [len(side) for side in value.values()]
        if len(sizes) == 2 and sizes[0] == sizes[1] > 1:
            return _of_labels(name, list(zip(*value.values(), strict=True)))
        return _of_labels(name, [(a, b) for a in value for b in (None, *value[a])], complete=True)
    if is_table(value) and len(column_names(value)) == 2:
        sides = [to_column(name, side).labels() for side in columns_of(value)]
        if not _is_square(ends := np.array(sides, dtype=object).T):
            return _of_labels(name, ends)
    if is_table(value) and len(value) != len(column_names(value)):
        shape = f"{len(value):,} rows and the columns {quoted(column_names(value))}"
        raise ModelError(f"`{name}` has {shape}, so it is not a map.", _FORMS)
    column = to_column(name, list(value) if isinstance(value, set) else value)
    if column.levels is None and _is_square(column.values):
        return _of_dense(name, column)
    if column.values.shape[1:] != (2,):
        raise ModelError(f"`{name}` has shape {column.values.shape}, so it is not a map.", _FORMS)
    return _of_labels(name, column.labels())


def _is_square(values: np.ndarray) -> bool:
    """Two pairs of labels are as square as a matrix of two areas, but are not all 0 and 1."""
    square = values.ndim == 2 and values.shape[0] == values.shape[1]
    return square and (len(values) != 2 or set(values.flat) <= {0, 1})


def _of_labels(name: str, pairs: Any, complete: bool = False) -> Column:
    ends = np.array(pairs, dtype=object).reshape(-1, 2)
    flat, labels = pd.factorize(ends.ravel())
    codes = flat.reshape(-1, 2)
    if len(alone := np.flatnonzero((codes[:, 0] == codes[:, 1]) & (codes[:, 0] >= 0))):
        rows = "" if complete else f", in row{'s' * (len(alone) > 1)} {listing(alone)}"
        raise ModelError(
            f"In `{name}`, {quoted(as_labels(list(ends[alone, 0])))} is its own neighbour{rows}.",
            "Drop such pairs. To list an area that has no neighbours, pair it with None.",
        )
    return Column(np.where(codes < 0, np.nan, codes), as_labels(list(labels)), listed=complete)


def _of_dense(name: str, matrix: Column) -> Column:
    """Its labels are those of the rows, or else of the columns. A bare count from 0 is none."""
    values, counted = matrix.values, pd.RangeIndex(len(matrix.values))
    rows, header = (counted if x is None else x for x in (matrix.index, (*matrix.inner, None)[0]))
    if list(header) == [f"column_{i}" for i in counted]:  # What Polars calls unnamed columns.
        header = counted
    labels = header if rows.equals(counted) else rows
    # A header that was read from a file is text, though the index beside it is numbers.
    same = set(as_text(rows)) == set(as_text(header))
    if labels.has_duplicates or not (same or counted.equals(rows) or counted.equals(header)):
        raise ModelError(
            f"The rows and the columns of `{name}` do not name the same areas, once each.",
            "Label both with the areas, as `pd.DataFrame(W, names, names)` does.",
        )
    if same and not header.equals(counted):
        labels, values = rows, values[:, as_text(header).get_indexer(as_text(rows))]
    bare = rows.equals(counted) and header.equals(counted)
    return _of_matrix(name, scipy.sparse.coo_array(values), None if bare else labels)


def _of_matrix(name: str, matrix: Any, labels: pd.Index | None) -> Column:
    if matrix.shape != (size := matrix.shape[0], size):
        raise ModelError(f"`{name}` has shape {matrix.shape}, so it is not a map.", _FORMS)
    matrix = matrix.tocsr().astype(float)
    names = pd.RangeIndex(size) if labels is None else labels
    if len(odd := np.setdiff1d(matrix.data, (0, 1))):
        raise ModelError(
            f"`{name}` must be 1 for neighbours and 0 for other pairs, but holds {quoted(odd, 3)}.",
            f"Make it so in the notebook: `{name} = {name} > 0`.",
        )
    if len(alone := np.flatnonzero(matrix.diagonal())):
        cause = f"In `{name}`, {quoted(names[alone])} is its own neighbour."
        raise ModelError(cause, "Set the diagonal to 0.")
    first, second = (matrix > matrix.T).nonzero()
    if len(first):
        a, b = quoted(names[first[:1]]), quoted(names[second[:1]])
        more = f", one of {len(first):,} such pairs" if len(first) > 1 else ""
        raise ModelError(
            f"`{name}` is not symmetric: row {a} has {b}, but row {b} lacks {a}{more}.",
            f"If either is enough, make it so in the notebook: `{name} = ({name} + {name}.T) > 0`.",
        )
    every = np.column_stack([np.arange(size), np.full(size, np.nan)])
    pairs = np.column_stack(scipy.sparse.triu(matrix).nonzero())
    return Column(np.concatenate([every, pairs]), labels, listed=True)
