"""Labels in one canonical form, whichever container they came in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.foreign import to_pandas
from jbayes.errors import ModelError, Span

EXACT_INTEGERS = 2**53
"""From here on, a float64 stands for more than one integer."""


def require_apart(values: np.ndarray, exact: int, name: str, span: Span | None = None) -> None:
    """Refuse floats that stand for identifiers, if they reach `exact` and so may have merged."""
    if len(lost := values[np.isfinite(values) & (np.abs(values) >= exact)]):
        fault = "have become one. A gap or arithmetic turns integers into floats"
        remedy = "make them labels with `.astype(str)`"
        if exact < EXACT_INTEGERS:
            fault = f"may have become one: its type is exact to {exact:,}"
            remedy = "convert them with `.astype(float)`"
        raise ModelError(
            f"{name} holds floats such as {lost[0]:.17g}, so large that different identifiers"
            f" {fault}.",
            'Read the column again with `dtype="Int64"` or `dtype=str`, and write identifiers out'
            f" in full. If these are measurements, {remedy}.",
            span,
        )


def as_text(labels: pd.Index) -> pd.Index:
    """Labels as strings. Bytes that are not UTF-8, such as a UUID's, keep their escapes."""
    if labels.dtype == object:
        labels = labels.map(
            lambda v: v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v)
        )
    return labels.astype(str)


def as_labels(values: Any) -> pd.Index:
    """Values as labels. Whole floats become integers, since a gap makes a column of codes float."""
    index = pd.Index(values, tupleize_cols=False)
    tuples = isinstance(values, list) and {*map(type, values)} == {tuple}
    if tuples or isinstance(index, pd.MultiIndex):
        return pd.Index([", ".join(map(str, parts)) for parts in index])
    if isinstance(index.dtype, pd.ArrowDtype):
        index = pd.Index(to_pandas(pd.Series(index)))
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index)) if index.hasnans else index.categories[index.codes]
    signed = isinstance(index.dtype, np.dtype) and index.dtype.kind == "i"
    if index.dtype.kind == "f":
        if np.all((np.abs(index) < EXACT_INTEGERS) & (np.round(index) == index)):
            index = index.astype(np.int64)
    elif not signed and index.inferred_type == "integer" and not index.hasnans:
        index = _integers(index.tolist())
    return index.rename(None)


def _integers(values: list[int]) -> pd.Index:
    """In the first type that holds them all exactly."""
    least, most = min(values, default=0), max(values, default=0)
    for kind in (np.int64, np.uint64):
        if np.iinfo(kind).min <= least and most <= np.iinfo(kind).max:
            return pd.Index(values, dtype=kind)
    return pd.Index(values, dtype=object)


def joined_labels(parts: Sequence[pd.Index]) -> pd.Index:
    """Labels end to end. Pandas would join signed and unsigned integers as floats."""
    if len({part.dtype for part in parts}) > 1 and any(map(has_long_integers, parts)):
        parts = [part.astype(object) for part in parts]
    return as_labels(parts[0].append(list(parts[1:])))


def has_long_integers(labels: pd.Index | None) -> bool:
    """Whether these are integers of which a float64 cannot hold some."""
    if labels is None or not len(labels) or labels.inferred_type != "integer":
        return False
    return max(-int(labels.min()), int(labels.max())) >= EXACT_INTEGERS


def sorted_labels(labels: Any) -> pd.Index:
    """The distinct labels in order. Labels of mixed types go by their text."""
    distinct = as_labels(labels).unique()
    try:
        return distinct.sort_values()
    except TypeError:
        return distinct[np.argsort([str(label) for label in distinct], kind="stable")]
