"""The groups and the weights of rows, as `by=`, `folds=` and `weights=` give them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_labels, to_column
from jbayes.errors import ModelError, did_you_mean
from jbayes.graph.axes import Axes, Axis, same_rows, where_in
from jbayes.graph.nodes import Input, Node


@dataclass(frozen=True, eq=False)
class Cells:
    """Rows in the cells of a table, which has an axis for each column that groups them."""

    axes: Axes
    codes: np.ndarray
    """Each row's flat position in the table."""

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


@dataclass(frozen=True, eq=False)
class RowValues:
    """Reads an option that has a value for each row: a name, an expression, or the values."""

    rows: Axis
    columns: Mapping[str, Column]
    expression: Callable[[str], Node]

    def cells(self, by: Any, option: str = "by") -> Cells:
        """The rows by one column, or by several. Without any, all are in one cell."""
        axes, codes = [], np.zeros(self.rows.size, int)
        for each in [] if by is None else self._groupings(by):
            column = self._column(each, option)
            own, found = pd.factorize(column.values, sort=True)
            labels = as_labels(found) if column.levels is None else column.levels[found.astype(int)]
            name = each if isinstance(each, str) else getattr(each, "name", None)
            labels = labels.astype(bool) if column.boolean else labels
            axes.append(Axis(len(labels), "levels", str(name or "group"), labels))
            codes = codes * len(labels) + own
        return Cells(tuple(axes), codes)

    def weights(self, weights: Any) -> np.ndarray:
        """Checked weights, by default all 1."""
        if weights is None:
            return np.ones(self.rows.size)
        column = self._column(weights, "weights")
        if column.levels is not None and not pd.api.types.is_numeric_dtype(column.levels):
            raise ModelError("`weights` holds labels.", "Give a number for each row.")
        values = np.asarray(column.labels(), float)
        if (wrong := (values < 0) | np.isinf(values)).any():
            cause = f"`weights` is negative or infinite{where_in((self.rows,), wrong)}."
            raise ModelError(cause, "Give each row a count or a share, from 0 up.")
        return values

    def _groupings(self, by: Any) -> list[Any]:
        """The columns in `by`. A list of text names some, unless it is a label for each row."""
        if isinstance(by, pd.DataFrame):
            return [column for _, column in by.items()]
        if not (isinstance(by, list | tuple) and all(isinstance(x, str | pd.Series) for x in by)):
            return [by]
        are_columns = (isinstance(each, pd.Series) or each in self.columns for each in by)
        return list(by) if len(by) != self.rows.size or all(are_columns) else [by]

    def _column(self, given: Any, option: str) -> Column:
        named = isinstance(given, str)
        column = self._named(given, option) if named else to_column(option, given)
        what, rows = f"`{given if named else option}`", self.rows
        if column.values.shape != (rows.size,):
            found = f"has shape {column.values.shape}" if column.values.ndim else "is one value"
            cause = f"`{option}=` needs a value for each of the {rows}, and {what} {found}."
            raise ModelError(cause, "Give a column of the table that has those rows.")
        if rows.kind == "rows" and not same_rows(
            Axis(rows.size, "rows", labels=column.index), rows
        ):
            raise ModelError(
                f"{what} has another index than the rows.",
                "Take it from the same table, or pass `.to_numpy()` if the rows correspond.",
            )
        if (gaps := np.isnan(column.values)).any():
            cause = (
                f"{what} is missing{where_in((rows,), gaps)}, and `{option}=` needs every row's."
            )
            raise ModelError(cause, "Fill it in, or drop those rows.")
        return column

    def _named(self, text: str, option: str) -> Column:
        if text in self.columns:
            return self.columns[text]
        try:
            node = self.expression(text)
        except ModelError as error:
            remedy = (
                "A fit keeps only the columns that its model read. Pass any other as it is:"
                f' `{option}=df["..."]`.'
            )
            cause = f"`{option}=` cannot be read. {error.cause}"
            raise ModelError(cause, did_you_mean(text, self.columns, remedy), error.span) from None
        if not isinstance(node, Input):
            cause = f"`{text}` differs between draws, so it cannot serve as `{option}=`."
            raise ModelError(cause, "Give a column, or an expression of columns.")
        return Column(node.value, node.levels, boolean=node.boolean)
