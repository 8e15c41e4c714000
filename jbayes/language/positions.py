"""An index, of labels or of numbers, as checked positions along an axis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data import as_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph.axes import Axis
from jbayes.graph.labels import comparable, require_exact, unknown_labels
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.graph.ops import constant, gufunc
from jbayes.graph.possible import possible_values
from jbayes.language.conversions import numeric, recoded
from jbayes.library import primitives as prim


def positions(index: Node, axis: Axis, owner: str) -> Node:
    """The index as checked positions along an axis of `owner`."""
    if axis.kind == "levels" or _by_row_label(index, axis, owner):
        return label_positions(index, axis.coordinates(), f"`{owner}`")
    column = name_of(index)
    declare = f"Declare `{owner}[{column}]` in place of a size, and it is indexed by label."
    if not owner.isidentifier():
        declare = f"Name it on a line that labels its entries: `effect[{column}] = {owner}`."
    if index.levels is not None and not pd.api.types.is_numeric_dtype(index.levels):
        cause = f"`{owner}` is indexed by position, but `{column}` holds labels."
        raise ModelError(cause, declare, index.span)
    index = numeric(index)
    values = _checkable(index)
    from_end = isinstance(index, Input) and not index.columns and not index.mixes_rows
    least = -axis.size if from_end else 0
    wrong = values[(values < least) | (values >= axis.size) | (np.floor(values) != values)]
    if wrong.size:
        cause = f"`{owner}` has positions 0 to {axis.size - 1}, but `{column}` can be"
        remedy = "Positions count from 0."
        if index.ndim and list(wrong) == [axis.size] and values.min() >= 1:
            remedy = f"The codes look 1-based. {declare}"
        raise ModelError(f"{cause} {quoted(as_labels(np.sort(wrong)))}.", remedy, index.span)
    return replace(index, value=index.value % axis.size) if isinstance(index, Input) else index


def label_positions(index: Node, labels: pd.Index, owner: str) -> Node:
    """Where the index's labels, or its numbers taken as labels, stand among `labels`."""
    values = _checkable(index)
    if index.levels is not None:
        given = comparable(index.levels, labels)
        used = given[values.astype(int)]
    elif isinstance(index, Input):
        require_exact(index)
        # Coded by the axis, so that the table of positions does not depend on which values occur.
        given, used = labels, as_labels(values)
        codes = pd.Index(values).get_indexer(pd.Index(index.value.ravel())).reshape(index.shape)
        places = np.append(labels.get_indexer(used), np.nan)
        index = replace(index, value=np.asarray(places[codes]))
    else:
        used, least = as_labels(values), values.min()
        given = as_labels(np.arange(least, values.max() + 1))
        index = gufunc(prim.SUBTRACT, [index, constant(least, index.span)], index.span)
    absent = used[labels.get_indexer(used) < 0]
    if len(absent):
        raise unknown_labels(absent, labels, owner, index.span)
    return recoded(index, np.maximum(labels.get_indexer(given), 0)) if len(given) else index


def _checkable(index: Node) -> np.ndarray:
    values = possible_values(index)
    if values is None or not (isinstance(index, Input) or np.all(values % 1 == 0)):
        raise ModelError(
            f"`{name_of(index)}` is used as an index, but its values cannot be checked before"
            " sampling.",
            "An index is data, or a discrete parameter with fixed bounds such as `Categorical`.",
            index.span,
        )
    return values


def _by_row_label(index: Node, axis: Axis, owner: str) -> bool:
    """Whether the index picks rows by their labels, as in a Series with a value for each group."""
    labels = axis.labels
    if labels is None or not labels.is_unique:
        return False
    if index.levels is not None:
        return True
    is_column = isinstance(index, Input) and bool(index.ndim and index.columns)
    if not (pd.api.types.is_numeric_dtype(labels) and (axis.name or is_column)):
        return False
    if axis.name and is_column:
        return True
    values = _checkable(index)
    places = labels.get_indexer(as_labels(values))
    if (places >= 0).all() and (places != values).any():
        raise ModelError(
            f"`{name_of(index)}` could be a label in the index of `{owner}` ({quoted(labels, 3)}),"
            " or a position from 0.",
            "For labels, name the index with `.rename_axis(...)` and pick by a column. For"
            " positions, use `.reset_index(drop=True)`.",
            index.span,
        )
    return False
