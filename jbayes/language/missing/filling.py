"""A column whose gaps hold the values that a `~` line on a copy of it imputes."""

from __future__ import annotations

import numpy as np

from jbayes.data import joined_labels
from jbayes.graph.axes import same_rows
from jbayes.graph.nodes import Node
from jbayes.graph.ops import constant, expanded, gufunc, label_traits, take
from jbayes.graph.provenance import Copy
from jbayes.language.conversions import numeric, recoded
from jbayes.library import primitives as prim


def filled_from(column: Node, variable: Node, copy: Copy) -> Node:
    """The column with the copy's entries taken from the line's variable."""
    span, axes = column.span, column.axes

    def spread(values: np.ndarray, otherwise: float) -> np.ndarray:
        whole = np.full(column.size, otherwise, dtype=float)
        whole[copy.entries] = values
        return whole.reshape(column.shape)

    values = _aligned(variable, column, copy)
    for step in copy.inverses:
        others = [constant(spread(other, other[0]), span, axes) for other in step.others]
        values = gufunc(prim.INVERSE.bound(step.run, step.undoes), [numeric(values), *others], span)
    column, values, traits = _on_same_labels(column, values)
    taken = constant(spread(np.ones(len(copy.entries)), 0), span, axes)
    return gufunc(prim.WHERE, [taken, values, column], span, **traits)


def _aligned(variable: Node, column: Node, copy: Copy) -> Node:
    """The variable's entries, each where its copy stands in the column."""
    if not variable.ndim:
        return variable
    if column.ndim and same_rows(variable.axes[0], column.axes[0]):
        rows, inner = np.divmod(copy.entries, column.size // column.shape[0])
        own_rows, own_inner = np.divmod(copy.places, variable.size // variable.shape[0])
        places = np.zeros(column.size // column.shape[0], int)
        places[inner] = own_inner
        # Rows that stay in place are left alone, so that each still depends on itself only.
        if np.array_equal(rows, own_rows) and np.array_equal(places[inner], own_inner):
            if variable.ndim > 1:
                return _picked(variable, places.reshape(column.shape[1:]), column, 1)
            node = variable
            while node.ndim < column.ndim:
                node = expanded(node, 1)
            return node
    places = np.zeros(column.size, int)
    places[copy.entries] = copy.places
    return _picked(variable, places.reshape(column.shape), column, 0)


def _picked(variable: Node, places: np.ndarray, column: Node, first: int) -> Node:
    """The variable at flat positions among its axes from `first` on."""
    indices = np.unravel_index(places, variable.shape[first:])
    picks = [constant(index, column.span, column.axes[first:]) for index in indices]
    return take(variable, picks, first, column.span)


def _on_same_labels(column: Node, values: Node) -> tuple[Node, Node, dict]:
    """Both as numbers, or as positions among one list of labels; and what they then stand for."""
    if column.levels is None or values.levels is None:
        whole = column.boolean and values.boolean
        return numeric(column), numeric(values), {"boolean": whole}
    levels = joined_labels([column.levels, values.levels]).unique()
    traits = label_traits(column) | {"levels": levels}
    return column, recoded(values, levels.get_indexer(values.levels)), traits
