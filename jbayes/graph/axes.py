"""Axes, and the rule that says which of them combine."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from jbayes import limits
from jbayes.data import as_text
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span, listing


@dataclass(frozen=True, eq=False)
class Axis:
    """The rows of a table, the levels of a column, or plain positions."""

    size: int
    kind: Literal["rows", "levels", "positions"] = "positions"
    name: str | None = None
    labels: pd.Index | None = None
    ordered: bool = False
    """Whether the levels' order has a meaning."""
    listed: bool = False
    """Whether the user wrote the entries down in this order, so that positions match them."""
    header: bool = False
    """Whether the levels are a table's column names, which any unlabelled array may match."""
    uniform: bool = False
    """Whether all values along it are equal, so that their order cannot matter."""

    def __str__(self) -> str:
        if self.kind == "levels":
            return f"{self.size:,} levels of `{self.name}`"
        return f"{self.size:,} rows" if self.kind == "rows" else f"{self.size:,}"

    def coordinates(self) -> pd.Index:
        """The entries' labels, or their positions."""
        return pd.RangeIndex(self.size) if self.labels is None else self.labels

    def name_entries(self, positions: np.ndarray) -> str:
        """A few of the entries at these positions, in words."""
        few = positions[:5] if self.labels is None else self.labels[positions[:5]]
        more = [f"{len(positions) - 5:,} more"] if len(positions) > 5 else []
        return listing([*(repr(x) if isinstance(x, str) else x for x in few), *more], 6)


Axes = tuple[Axis, ...]
UNIT = Axis(1)


def describe(axes: Axes) -> str:
    """A shape in words: "(919 rows, 2)"."""
    return f"({', '.join(map(str, axes))})" if axes else "a single value"


def check_size(axes: Axes, span: Span) -> None:
    """Refuse an array past the limits."""
    entries = math.prod(axis.size for axis in axes)
    if entries > limits.ARRAY_ENTRIES or len(axes) > limits.ARRAY_AXES:
        raise ModelError(
            f"This would be an array of shape {describe(axes)}. The limits are"
            f" {limits.ARRAY_ENTRIES:,} entries and {limits.ARRAY_AXES} axes.",
            "Check the sizes. A column of shape (n, 1) and one of shape (n,) broadcast to n × n.",
            span,
        )


def same_rows(a: Axis, b: Axis) -> bool:
    """Whether two axes can be the rows of one table."""
    if not (a.kind == b.kind == "rows" and a.size == b.size):
        return False
    return a.labels is None or b.labels is None or a.labels.equals(b.labels)


def same_axis(a: Axis, b: Axis) -> bool:
    """Whether two labelled axes are the same rows, or the same levels."""
    if a.kind == b.kind == "levels":
        return (a.name == b.name or a.listed or b.listed) and a.coordinates().equals(
            b.coordinates()
        )
    return same_rows(a, b)


def join(a: Axis, b: Axis, span: Span) -> Axis:
    """The axis that two axes make together, the first's if both are labelled."""
    if a is b or _stretches(b):
        return a
    if _stretches(a):
        return b
    if (a.kind, b.kind) in (("positions", "rows"), ("positions", "levels"), ("rows", "levels")):
        a, b = b, a
    if a.kind == "levels":
        _check_levels(a, b, span)
    elif a.size != b.size:
        raise ModelError(
            f"An axis of {a} meets one of {b}.",
            "Lengths must be equal. Axes line up from the right; `x[:, None]` adds one.",
            span,
        )
    elif b.kind == "rows" and not same_rows(a, b):
        assert a.labels is not None and b.labels is not None
        at = int(np.argmax(as_text(a.labels) != as_text(b.labels)))
        raise ModelError(
            f"Two columns here have different indexes: row {at} is labelled"
            f" {quoted(a.labels[at : at + 1])} in one and {quoted(b.labels[at : at + 1])} in the"
            " other.",
            "Join them into one table, or pass `.to_numpy()` if their rows already correspond.",
            span,
        )
    return b if a.kind == b.kind and a.labels is None and (b.kind == "rows" or a.uniform) else a


def _stretches(axis: Axis) -> bool:
    return axis.size == 1 and axis.kind == "positions"


def _check_levels(a: Axis, b: Axis, span: Span) -> None:
    if b.kind == "levels":
        if same_axis(a, b):
            return
        remedy = f"Index each by its own column, `u[{a.name}]` and `v[{b.name}]`, or declare both"
        remedy += " over the same labels in the same order."
        if a.header or b.header:
            remedy = "Declare it over the table's `X.columns`, or pick those: `X[:, names]`."
    elif b.kind == "rows":
        if a.header and a.size == b.size and b.labels is None:
            return
        remedy = (
            f"Pick each row's level by its label: `{a.name}` goes in square brackets. Values for"
            " each level need their labels: make them a Series or a table indexed by those."
        )
    elif (a.listed or b.uniform) and a.size == b.size:
        return
    else:
        remedy = (
            f"Declare both over `{a.name}`, or over a list of the labels in the order that you"
            " mean. Axes line up from the right; `x[:, None]` adds one."
        )
    raise AxisError(f"An axis of {a} meets one of {b}.", remedy, span, a, b)


class AxisError(ModelError):
    """A labelled axis met another. Whoever knows the names at hand can word a better remedy."""

    def __init__(self, cause: str, remedy: str, span: Span, levels: Axis, other: Axis) -> None:
        super().__init__(cause, remedy, span)
        self.levels, self.other = levels, other


def broadcast(shapes: Sequence[Axes], span: Span) -> Axes:
    """NumPy's broadcasting, of axes that have identity."""
    rank = max(map(len, shapes), default=0)
    padded = [(UNIT,) * (rank - len(axes)) + axes for axes in shapes]
    return tuple(
        functools.reduce(lambda a, b: join(a, b, span), group)
        for group in zip(*padded, strict=True)
    )


def where_in(axes: Axes, mask: np.ndarray) -> str:
    """Where a mask holds, in words: " in rows 3, 7 and 9"."""
    shape = tuple(axis.size for axis in axes)
    if not axes or np.ndim(mask) == 0:
        return ""
    found = np.flatnonzero(np.broadcast_to(mask, shape).reshape(shape[0], -1).any(axis=1))
    plural = "s" if len(found) > 1 else ""
    word = {"rows": f"in row{plural}", "positions": f"at position{plural}"}
    return f" {word.get(axes[0].kind, f'for {axes[0].name}')} {axes[0].name_entries(found)}"
