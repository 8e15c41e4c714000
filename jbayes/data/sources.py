"""The names that a fit's data offers. A column is copied only when the model reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from jbayes.data.column import Column, to_column
from jbayes.data.foreign import column_names, columns_of, conversion_hint, is_table
from jbayes.errors import ModelError, listing


class Data:
    """A table, a mapping or a list of them, by name.

    A table inside a mapping gives its columns, both bare and as `table.column`, and its matrix
    under its own name.
    """

    def __init__(self, data: Any) -> None:
        self._columns: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        self._tables: dict[str, Any] = {}
        items = [] if data is None else data if isinstance(data, list | tuple) else [data]
        for number, item in enumerate(items, 1):
            if not has_columns(item):
                remedy = 'Pass a table or a mapping such as `{"y": values}`.'
                remedy += " Read files with pandas."
                if hint := conversion_hint(item):
                    remedy = f"Convert it{hint}. {remedy}"
                cause = f"The data is a {type(item).__name__}, which gives its values no names."
                raise ModelError(cause, remedy)
            self._add(f"table {number}", item)

    def _add(self, owner: str, table: Any) -> None:
        for name, value in members(table):
            if not has_columns(value):
                self._columns[name].append((owner, value))
            elif self._tables.get(name) is not value:
                self._tables[name] = value
                self._add(name, value)

    def names(self) -> list[str]:
        """Every bare name, columns first."""
        return list({**self._columns, **self._tables})

    def __contains__(self, name: str) -> bool:
        table, _, column = name.partition(".")
        if name in self._columns or name in self._tables:
            return True
        return table in self._tables and column in attributes(self._tables[table])

    def options(self, table: str) -> list[str]:
        """The names that can follow `table.`, spelled in full."""
        found = attributes(self._tables[table]) if table in self._tables else {}
        return [f"{table}.{column}" for column in found]

    def read(self, name: str) -> Column:
        """A copy of the column, or of the table as a matrix."""
        column = to_column(name, value := self.value(name))
        dotted = "." in name and name in self._columns and column is not value
        return replace(column, dotted=True) if dotted else column

    def value(self, name: str) -> Any:
        """The user's own object."""
        owners = self._columns.get(name, [])
        if len(owners) > 1:
            tables = list(dict.fromkeys(owner for owner, _ in owners))
            named = [f"`{table}.{name}`" for table in tables if table in self._tables]
            raise ModelError(
                f"`{name}` names {len(owners)} columns, in {listing(tables)}.",
                f"Write {' or '.join(named)}." if len(named) > 1 else "Rename or drop all but one.",
            )
        if owners:
            return owners[0][1]
        if name in self._tables:
            return self._tables[name]
        table, _, column = name.partition(".")
        return attributes(self._tables[table])[column]


def has_columns(value: Any) -> bool:
    """Whether a value is a table, a mapping or a Dataset."""
    return is_table(value) or isinstance(value, Mapping)


def members(table: Any) -> list[tuple[str, Any]]:
    """A table's columns by name. A named index and a Dataset's coordinates count as columns."""
    if isinstance(table, pd.DataFrame):
        found = [(str(name), column) for name, column in table.items()]
        for level, name in enumerate(table.index.names):
            if name is not None and name not in table.columns:
                column = pd.Series(table.index.get_level_values(level), table.index)
                found.append((str(name), column))
        return found
    if is_table(table):
        return list(zip(column_names(table), columns_of(table), strict=True))
    return [(str(name), table[name]) for name in (*table, *getattr(table, "coords", ()))]


def attributes(table: Any) -> dict[str, Any]:
    """What can follow a table's name and a dot."""
    return ({"columns": column_names(table)} if is_table(table) else {}) | dict(members(table))
