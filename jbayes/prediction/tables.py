"""New data, read as further rows of the fitted tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, Data, as_labels, joined_labels, sorted_labels, to_column
from jbayes.data.hints import lookalikes, quoted, why_not_numbers
from jbayes.errors import ModelError, listing
from jbayes.graph import Axis, Graph
from jbayes.graph.axes import same_rows
from jbayes.graph.labels import comparable
from jbayes.prediction import matrices


@dataclass(frozen=True, eq=False)
class NewTable:
    """New rows for a fitted table. A column that was not supplied is all gaps."""

    fitted: Axis
    rows: Axis
    columns: dict[str, Column]
    absent: frozenset[str]
    supplied: Mapping[str, Column]
    """The columns that were supplied, whose gaps stay gaps."""

    def after(self, old: Mapping[str, Column], context: np.ndarray) -> dict[str, Column]:
        """The columns, with the fitted rows at the positions `context` in front."""
        index = self.rows.coordinates()
        if len(context):
            index = self.fitted.coordinates()[context].append(index)
        return {
            name: replace(new, index=index,
                          values=np.concatenate([old[name].like(new).values[context], new.values]))
            for name, new in self.columns.items()
        }  # fmt: skip


@dataclass(frozen=True, eq=False)
class NewData:
    """What new data replaces in a fit's."""

    tables: list[NewTable]
    scalars: dict[str, Column]
    offered: list[str]
    """Every name in it, used or not."""
    unreadable: dict[str, ModelError] = field(default_factory=dict)
    """What is wrong with the outcome's column, if it was set aside as a placeholder."""
    unread: Callable[[], dict[str, Column]] = dict
    """The columns that the model does not read, such as identifiers."""

    def table_of(self, axis: Axis) -> NewTable | None:
        """The table that replaces these fitted rows."""
        return next((table for table in self.tables if same_rows(table.fitted, axis)), None)

    def without(self, names: Collection[str]) -> NewData:
        """The same, with these absent columns left as they were fitted."""
        tables = [
            replace(
                table,
                columns={k: column for k, column in table.columns.items() if k not in names},
                absent=table.absent.difference(names),
            )
            for table in self.tables
        ]
        return replace(self, tables=tables)


def _rows(column: Column) -> Axis:
    return Axis(len(column.values), "rows", labels=column.index)


def read_new(graph: Graph, new: Any) -> NewData:
    """Match new data to the columns that the model read, by name."""
    fitted = graph.inputs
    new = _as_table(new, fitted) if isinstance(new, pd.Series) else new
    data = Data(new)
    fitted = {name: column for name, column in fitted.items() if not name.endswith(".columns")}
    outcomes = [name for name, variable in graph.variables.items() if variable.is_outcome]
    rows = {name: _rows(column) for name, column in fitted.items() if column.values.ndim}
    main = [rows[k] for name in outcomes for k in graph.given[name].columns if k in rows]
    given, unreadable = {}, {}
    for name, column in _given(graph, data, fitted, main).items():
        labels = graph.variables[name].labels if name in outcomes else None
        try:
            if column.values.ndim == fitted[name].values.ndim > 1:
                matrices.require_same_columns(graph, name, column, fitted[name])
            given[name] = like_fitted(name, column, fitted[name], name in outcomes, labels)
        except ModelError as error:
            # The only outcome is seldom read, so a placeholder in it is no mistake until it is.
            if [name] != outcomes:
                raise
            unreadable[name] = error
    # A notebook's list of labels is an axis, however long it happens to be.
    lists = {k for k in rows.keys() & graph.notebook.keys() - given.keys() if fitted[k].listed}
    rows = {k: axis for k, axis in rows.items() if k not in lists or k not in graph.levels}
    tables: list[NewTable] = []
    for axis in [rows[name] for name in given if name in rows] or main[:1]:
        if not any(same_rows(axis, table.fitted) for table in tables):
            old = {name: fitted[name] for name in rows if same_rows(rows[name], axis)}
            own = {name: given[name] for name in old if name in given}
            whole = {k: _rows(c) for k, c in own.items() if c.values.ndim == old[k].values.ndim}
            tables.append(_table(axis, old, own, _common(whole) if whole else _any_rows(new)))
    scalars = {name: column for name, column in given.items() if name not in rows}
    return NewData(tables, scalars, data.names(), unreadable, cache(partial(_unread, data, fitted)))


def _names(fitted: Mapping[str, Column]) -> set[str]:
    """The names by which new data may give these columns."""
    return {*fitted, *(column.split(name)[1] for name, column in fitted.items())}


def _unread(data: Data, fitted: Mapping[str, Column]) -> dict[str, Column]:
    """The single columns of the new data that stand for nothing in the model."""
    headers = [column.inner[0] for column in fitted.values() if column.inner]
    read = {str(label) for header in headers if header is not None for label in header}
    read |= _names(fitted)
    found = {}
    for name in data.names():
        if name not in read and not data.options(name):
            with suppress(ModelError, TypeError, ValueError):
                found[name] = data.read(name)
    return found


def _as_table(series: pd.Series, fitted: Mapping[str, Column]) -> Any:
    """One column, `df["x"]`, or one row, `df.loc[3]`, as a table."""
    names = _names(fitted)
    if series.name in names:
        return series.to_frame()
    return series.to_frame().T.infer_objects() if series.index.isin(names).any() else series


def _given(
    graph: Graph, data: Data, fitted: Mapping[str, Column], main: list[Axis]
) -> dict[str, Column]:
    """The new values by the model's names. A bare table stands for `df.x`, or for a matrix."""
    given = {name: data.read(name) for name in fitted if name in data}
    parted = {name: column.split(name) for name, column in fitted.items()}
    if any(table and table in data for table, _ in parted.values()):
        return given
    bare = {
        name: own if table else "" for name, (table, own) in parted.items() if name not in given
    }
    for name, own in bare.items():
        column = fitted[name]
        header = column.inner[0] if len(column.inner) == 1 else None
        shared = list(bare.values()).count(own) > 1 and column.values.ndim
        if own and own in data and (not shared or any(same_rows(_rows(column), a) for a in main)):
            given[name] = data.read(own)
        elif header is not None and any(str(label) in data for label in header):
            parts = {label: data.read(str(label)) for label in header if str(label) in data}
            size = max(part.values.size for part in parts.values())
            index = next((part.index for part in parts.values() if part.index is not None), None)
            values = {label: part.labels()[()] for label, part in parts.items()}
            table = to_column(name, pd.DataFrame(values, index=range(size)))
            given[name] = replace(table, index=index)
            matrices.require_no_new_dummy(graph, name, table, column, _unread(data, fitted))
    return given


def _common(rows: Mapping[str, Axis]) -> Axis:
    """The rows that the new columns of one table share."""
    if len({axis.size for axis in rows.values()}) > 1:
        lengths = listing(f"`{name}` has {axis.size:,}" for name, axis in rows.items())
        raise ModelError(
            f"The new columns of one table differ in length: {lengths}.",
            "Give each the same number of rows, or a single value for all rows.",
        )
    indexed = {name: axis for name, axis in rows.items() if axis.labels is not None}
    first = next(iter((indexed or rows).values()))
    if not all(same_rows(first, axis) for axis in indexed.values()):
        raise ModelError(
            f"The new columns {quoted(indexed)} have different indexes.",
            "Join them into one table, or pass `.to_numpy()` if their rows already correspond.",
        )
    return first


def _any_rows(new: Any) -> Axis:
    """The new rows, where no column that the model reads says how many there are."""
    if isinstance(new, pd.DataFrame):
        return Axis(len(new), "rows", labels=as_labels(new.index))
    data = Data(new)
    columns = (data.read(name) for name in data.names())
    return next((_rows(column) for column in columns if column.values.ndim), Axis(1, "rows"))


def _table(
    fitted: Axis, old: Mapping[str, Column], own: Mapping[str, Column], rows: Axis
) -> NewTable:
    if not rows.size:
        raise ModelError("The new data has no rows.", "Check the filter that made it.")
    columns = {}
    for name, column in old.items():
        values = own[name].values if name in own else np.nan
        values = np.broadcast_to(values, (rows.size, *column.values.shape[1:]))
        columns[name] = replace(own.get(name, column), values=values)
    rows = replace(rows, labels=rows.coordinates())
    supplied = {name: replace(columns[name], index=None) for name in old if name in own}
    return NewTable(fitted, rows, columns, frozenset(old.keys() - own.keys()), supplied)


def like_fitted(
    name: str, new: Column, old: Column, closed: bool, allowed: pd.Index | None = None
) -> Column:
    """New values in the fitted column's terms: its levels first, and its order of columns.

    A `closed` column takes no further labels, but for those that its line has `allowed`.
    """
    old = old.like(new)
    values, levels = _in_order(name, new, old), old.levels
    if old.levels is not None:
        values, levels = _on_levels(name, replace(new, values=values), old)
        allowed = old.levels if allowed is None else allowed
        further = levels[len(old.levels) :]
        if closed and len(stray := further[allowed.get_indexer(further) < 0]):
            cause = f"The fit has no {name} {quoted(stray)}."
            raise ModelError(cause, f"Its labels are {quoted(allowed)}. A gap is None or NaN.")
    elif new.levels is not None:
        if not pd.api.types.is_numeric_dtype(new.levels):
            cause, remedy = why_not_numbers(name, new.levels)
            remedy = "Give numbers, as in the fit." if "holds labels" in cause else remedy
            raise ModelError(f"In the new data, {cause}", remedy)
        values = Column(values, new.levels).labels().astype(float)
    return replace(old, values=values, levels=levels, index=new.index)


def _in_order(name: str, new: Column, old: Column) -> np.ndarray:
    values, inner = new.values, old.values.shape[1:]
    if values.ndim == old.values.ndim:
        for place, (now, then) in enumerate(zip(new.inner, old.inner, strict=False), 1):
            if now is not None and then is not None:
                found = now.get_indexer(then)
                values = np.take(np.insert(values, 0, np.nan, place), found + 1, place)
    if values.shape[1:] == (1,) and not inner:
        values = values[:, 0]
    if values.ndim and not (old.values.ndim and inner in (values.shape, values.shape[1:])):
        raise ModelError(
            f"`{name}` had shape {old.values.shape} in the fit, and has shape {values.shape} in the"
            " new data. Only the number of rows may differ.",
            "Give it as in the fit. A matrix of distances between rows is computed in the model,"
            " from coordinates: `x[:, None] - x`.",
        )
    return values


def _on_levels(name: str, new: Column, old: Column) -> tuple[np.ndarray, pd.Index]:
    assert old.levels is not None
    present = ~np.isnan(new.values)
    codes, found = pd.factorize(new.values[present], sort=True)
    labels = as_labels(found) if new.levels is None else new.levels[found.astype(int)]
    labels = comparable(labels, old.levels)
    unseen = labels[old.levels.get_indexer(labels) < 0]
    levels = old.levels
    if len(unseen):
        _check_unseen(name, unseen, new, old)
        levels = joined_labels([levels, unseen if new.ordered else sorted_labels(unseen)])
    values = np.full(new.values.shape, np.nan)
    values[present] = levels.get_indexer(labels)[codes]
    return values, levels


def _check_unseen(name: str, unseen: pd.Index, new: Column, old: Column) -> None:
    """Refuse a label that is a slip for a fitted one, or has no place in their order."""
    assert old.levels is not None
    texts = [str(label) for label in unseen]
    for group in lookalikes([*texts, *map(str, old.levels)]):
        if group[0] in texts and (group[-1] not in texts or group.count(group[0]) > 1):
            fitted = next(label for label in old.levels if str(label) == group[-1])
            raise ModelError(
                f"The new `{name}` has the label {quoted([unseen[texts.index(group[0])]])}, where"
                f" the fit has {quoted([fitted])}.",
                "Spell it as in the fit. If it is another group, give it a distinct label.",
            )
    if old.ordered and old.levels.inferred_type == "string":
        order = new.levels if new.ordered and new.levels is not None else unseen[:0]
        last = order.get_indexer(old.levels[-1:])[0]
        if last < 0 or (order.get_indexer(unseen) < last).any():
            raise ModelError(
                f"The labels of `{name}` are ordered, and {quoted(unseen)} has no place in that"
                " order.",
                f"Use the fitted labels ({quoted(old.levels)}), or an ordered categorical in which"
                " the new ones come after them.",
            )
