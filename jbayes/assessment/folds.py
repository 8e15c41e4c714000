"""Which observations each refit of a cross-validation leaves out."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.graph.row_groups import RowValues
from jbayes.posterior.likelihood import Observations


def folds_of(
    graph: Graph, scored: Sequence[Observations], k: int, by: Any, given: Any
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """For each variable, the fold of each point; and with `by`, the groups of all the points.

    The folds depend on the data alone, so fits share them.
    """
    if not isinstance(k, numbers.Integral) or k < 2:
        raise ModelError(f"`k` must be a whole number from 2 up, not {k!r}.")
    if by is not None and given is not None:
        raise ModelError("`by=` and `folds=` both say which rows go together.", "Give one of them.")
    if by is None and given is None:
        return [_dealt(len(each.flat), k) for each in scored], None
    option, column = ("folds", given) if by is None else ("by", by)
    codes = np.concatenate([_codes(graph, each, column, option) for each in scored])
    found, codes = np.unique(codes, return_inverse=True)
    if len(found) < 2:
        cause = f"`{option}=` puts all the observations together, so none would be left to fit."
        raise ModelError(cause, "Give a column with two values or more.")
    folds = codes if by is None else _dealt(len(found), k)[codes]
    ends = np.cumsum([len(each.flat) for each in scored])
    return np.split(folds, ends[:-1]), None if by is None else codes


def _dealt(count: int, k: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count) % k


def _codes(graph: Graph, scored: Observations, column: Any, option: str) -> np.ndarray:
    """For each point, the cell of its row."""
    name, axes = scored.variable.name, scored.axes
    place = next((place for place, axis in enumerate(axes) if axis.kind == "rows"), None)
    if place is None:
        cause = f"`{name}` has no value for each row of a table, so `{option}=` cannot divide it."
        raise ModelError(cause, "Leave the option out, or choose another outcome with `var=`.")
    try:
        cells = RowValues(axes[place], graph.inputs, graph.expression).cells(column, option)
    except ModelError as error:
        raise ModelError(f"For `{name}`: {error.cause}", error.remedy, error.span) from None
    inner = math.prod(axis.size for axis in axes[place + 1 :])
    return cells.codes[scored.flat // inner % axes[place].size]
