"""The columns of a new matrix, against those that the fit has coefficients for."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph import Graph, Input, Node, Take
from jbayes.graph.dependence import unfolded
from jbayes.graph.nodes import causes
from jbayes.language.new_data import notebook_calls

_AS_LABELS = (
    "To predict for a level that the fit has not seen, keep the labels in one column, write"
    " `b[column]` in place of dummies, and fit again."
)


def require_same_columns(graph: Graph, name: str, new: Column, old: Column) -> None:
    """Refuse a further column that holds anything, and an absent one that nothing imputes."""
    if _read_by_column(graph, name):
        return
    for place, (now, then) in enumerate(zip(new.inner, old.inner, strict=False), 1):
        if now is None or then is None:
            continue
        filled = np.moveaxis(new.values != 0, place, 0).reshape(len(now), -1).any(axis=1)
        if len(further := now[filled & (then.get_indexer(now) < 0)]):
            raise _no_coefficient(name, further, "Drop it if it is no part of the model.")
        absent = then[now.get_indexer(then) < 0]
        if len(absent) and name not in graph.variables:
            raise ModelError(
                f"The new `{name}` lacks the column {quoted(absent)}.",
                "Add it. A dummy for a level that no new row has is all zeros:"
                f" `.reindex(columns={name}.columns, fill_value=0)`, with the fitted `{name}`.",
            )


def require_no_new_dummy(
    graph: Graph, name: str, new: Column, old: Column, others: Mapping[str, Column]
) -> None:
    """Refuse a bare table that stands for a matrix, if another of its columns is a new dummy.

    That is an indicator whose rows belong to no level of some factor among the matrix's dummies.
    """
    if _read_by_column(graph, name):
        return
    dummies = np.isin(old.values, (0, 1)).all(axis=0)
    fitted = old.values[:, dummies]
    exclusive = fitted.T @ fitted == 0
    places = new.inner[0].get_indexer(old.inner[0][dummies])  # type: ignore[index, union-attr]
    for label, column in others.items():
        flags = column.values
        indicator = column.levels is None and np.isin(flags, (0, 1)).all() and flags.any()
        if indicator and flags.size == len(new.values):
            active = np.append(new.values[flags.ravel() == 1].any(axis=0), False)[places]
            if np.any(~active & ~(exclusive & active).any(axis=1)):
                remedy = "Drop it if it is no dummy of the same kind."
                raise _no_coefficient(name, pd.Index([label]), remedy)


def _no_coefficient(name: str, columns: pd.Index, remedy: str) -> ModelError:
    cause = (
        f"The new data has a column {quoted(columns)} that the fitted `{name}` lacks, so the fit"
    )
    return ModelError(f"{cause} knows nothing of its effect.", f"{_AS_LABELS} {remedy}")


def _read_by_column(graph: Graph, name: str) -> bool:
    """Whether the model only picks columns of the matrix by name, as in `X[:, names]`."""

    def is_matrix(node: object) -> bool:
        return isinstance(node, Input) and node.name == name

    def picks_columns(node: Node) -> bool:
        return isinstance(node, Take) and is_matrix(node.source) and not node.after

    arguments = [arg for call in notebook_calls(graph).values() for arg in call.args]
    whole = [node for node in (*arguments, *graph.given.values()) if isinstance(node, Node)]
    readers = (n for n in unfolded([*graph.nodes, *whole]) if any(map(is_matrix, causes(n))))
    if name in graph.variables or any(map(is_matrix, whole)):
        return False
    return all(map(picks_columns, readers))
