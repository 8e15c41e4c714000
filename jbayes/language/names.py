"""The names outside the model: data, then the notebook. Each is copied when it is first read."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, Data, to_column
from jbayes.data.foreign import column_names, is_table
from jbayes.data.frozen import freeze
from jbayes.data.hints import lookalikes, quoted
from jbayes.data.labels import EXACT_INTEGERS
from jbayes.data.neighbours import PAIRS, to_pairs
from jbayes.data.sources import has_columns
from jbayes.errors import ModelError, Span, pointing_at
from jbayes.graph.axes import Axis, same_rows
from jbayes.graph.labels import Narrow
from jbayes.graph.nodes import Input

_ABSENT = object()
_CONSTANTS = {"pi": math.pi, "inf": math.inf}


class Names:
    """Looks names up, and keeps the copies: `columns` from the data, `notebook` from the scope."""

    def __init__(self, data: Any, scope: Mapping[str, Any] | None) -> None:
        self.data, self.scope = Data(data), scope or {}
        self.columns: dict[str, Column] = {}
        self.notebook: dict[str, Any] = {}
        self.row_axes: list[Axis] = []
        self.confusable: list[str] = []
        """Remarks on the names and labels that may be slips."""

    def close(self) -> None:
        """Let go of the user's own objects; only the copies remain."""
        self.confusable = [*dict.fromkeys(self.confusable)] + [
            f"The columns {quoted(group)} differ only by case or spaces. The model reads"
            f" {quoted(used)}; check that it is the right one."
            for group in lookalikes(self.data.names())
            if len(used := [name for name in group if name in self.columns]) == 1
        ]
        self.data, self.scope = Data(self.columns), dict(self.notebook)

    def copy(self) -> Names:
        """The same names, with a record of its own of what is read."""
        twin = copy.copy(self)
        twin.columns, twin.notebook = dict(self.columns), dict(self.notebook)
        twin.row_axes, twin.confusable = list(self.row_axes), list(self.confusable)
        return twin

    def constant(self, name: str, span: Span) -> float | None:
        """The value of `pi` or `inf`, unless the data has that name."""
        if name not in _CONSTANTS or name in self.data:
            return None
        own = self.scope.get(name, _CONSTANTS[name])
        if not (np.isscalar(own) and own == _CONSTANTS[name]):
            cause = f"`{name}` could be the constant, or the notebook's own `{name}`."
            remedy = f"Rename the notebook's value, or `del {name}` to use the constant."
            raise ModelError(cause, remedy, span)
        return _CONSTANTS[name]

    def copies(self) -> dict[str, Column]:
        """Every value read so far, from the data or the notebook."""
        return {k: v for k, v in self.notebook.items() if isinstance(v, Column)} | self.columns

    def options(self, name: str) -> list[str]:
        """The names that `name` may be a slip for."""
        table = name.partition(".")[0]
        own = [other for other in self.scope if not other.startswith("_")]
        dotted = self.data.options(table) or self._notebook_table(table).options(table)
        return [*own, *self.data.names(), *dotted]

    def table_with(self, column: str) -> str | None:
        """A table of the notebook that has this column."""
        tables = [k for k, value in self.scope.items() if k[:1] != "_" and is_table(value)]
        return next((k for k in tables if column in column_names(self.scope[k])), None)

    def is_column(self, table: str, column: str) -> bool:
        """Whether `table.column` is a column of a table or a mapping, or the copy of one."""
        name = f"{table}.{column}"
        return name in self.data or name in self.scope or name in self._notebook_table(table)

    def _notebook_table(self, name: str) -> Data:
        return Data({name: self.scope[name]} if has_columns(self.scope.get(name)) else None)

    def _in_notebook(self, name: str) -> Any:
        if name in self.scope:
            return self.scope[name]
        owner, *path = name.split(".")
        if has_columns(self.scope.get(owner)):
            table = self._notebook_table(owner)
            return table.read(name) if name in table else _ABSENT
        start = self.scope.get(owner, _ABSENT)
        return functools.reduce(lambda value, key: getattr(value, key, _ABSENT), path, start)

    def function(self, name: str) -> Any:
        """A frozen copy of the notebook's function, or None if it has none of that name."""
        if name not in self.notebook:
            found = self._in_notebook(name)
            if not callable(found):
                return None
            self.notebook[name] = freeze(found)
        return self.notebook[name] if callable(self.notebook[name]) else None

    def _copy(self, name: str, key: str, convert: Callable[[str, Any], Column]) -> Column | None:
        """A value of the data or the notebook, kept under `key`, as a fit's copies are already."""
        if key not in self.columns and (key in self.data or name in self.data):
            kept = self.data.read(key) if key in self.data else None
            self.columns[key] = kept or convert(name, self.data.value(name))
        if key in self.columns:
            return self.columns[key]
        if not isinstance(self.notebook.get(key), Column):
            if key in self.scope:
                self.notebook[key] = to_column(key, self.scope[key])
            elif (found := self._in_notebook(name)) is not _ABSENT:
                self.notebook[key] = convert(name, found)
        return self.notebook.get(key)

    def neighbours(self, name: str, span: Span) -> Column | None:
        """The copy of a map, as `to_pairs` gives it, if the data or the notebook has it."""
        with pointing_at(span):
            return self._copy(name, name + PAIRS, to_pairs)

    def read(self, name: str, span: Span) -> Input | None:
        """The value as a node."""
        with pointing_at(span):
            column = self._copy(name, name, to_column)
        if column is None:
            return None
        if column.values.size == 0:
            raise ModelError(f"`{name}` is empty.", "Check the filter that made it.", span)
        gaps = np.isnan(column.values)
        narrow = functools.partial(Narrow, exact=column.exact)
        return (narrow if column.exact < EXACT_INTEGERS else Input)(
            value=column.values,
            missing=gaps if gaps.any() else None,
            columns=frozenset([name]),
            name=name,
            axes=self._axes(name, column),
            span=span,
            levels=column.levels,
            ordered=column.ordered,
            boolean=column.boolean,
        )

    def _axes(self, name: str, column: Column) -> tuple[Axis, ...]:
        if column.values.ndim == 0:
            return ()
        rows, *sizes = column.values.shape
        inner = [*column.inner, *[None] * (len(sizes) - len(column.inner))]
        rest = [
            Axis(size)
            if labels is None
            else Axis(size, "levels", f"{name}.columns" + "_" * i, labels, listed=True, header=True)
            for i, (size, labels) in enumerate(zip(sizes, inner, strict=True))
        ]
        return (self._rows(rows, column.index), *rest)

    def _rows(self, size: int, labels: pd.Index | None) -> Axis:
        if size == 1 and labels is None:
            return Axis(1)
        axis = Axis(size, "rows", getattr(labels, "name", None), labels)
        for other in self.row_axes:
            alike = other.name == axis.name and (other.labels is None) == (labels is None)
            if alike and same_rows(axis, other):
                return other
        self.row_axes.append(axis)
        return axis
