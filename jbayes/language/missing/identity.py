"""An id for each entry of the data, the same under every name that the entry goes by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from jbayes.data import Column

Part = tuple[str, int | None]
"""A name of the data or the notebook, and for a table the position of one of its columns."""

_STRIDE = 2**32
"""More than any array's entries, so that the numbers of different columns never meet."""


class EntryIds:
    """`y`, `table.y` and the column `y` of a matrix are one column, if they hold the same values.

    A graph for other data is given the `numbers` of the fitted one, and so agrees with it.
    """

    def __init__(
        self, columns: Callable[[], Mapping[str, Column]], numbers: dict[Part, int]
    ) -> None:
        self.copies, self.numbers = columns, numbers
        self._by_label: dict[str, list[Part]] = defaultdict(list)

    def __call__(self, name: str) -> np.ndarray:
        """The flat ids of a value's entries."""
        column = self.copies()[name]
        starts = _STRIDE * np.array(self.columns(name))
        return (np.arange(column.values.size // len(starts))[:, None] + starts).ravel()

    def columns(self, name: str) -> list[int]:
        """The number of each of a value's columns. Anything but a table is one column."""
        inner = self.copies()[name].inner
        is_table = len(inner) == 1 and inner[0] is not None
        parts = [(name, place) for place in (range(len(inner[0])) if is_table else [None])]  # type: ignore[arg-type]
        for part in parts:
            if part not in self.numbers:
                namesakes = self._by_label[self._spelling(part)[1]]
                same = (self.numbers[other] for other in namesakes if self._same(part, other))
                self.numbers[part] = next(same, len(self.numbers))
                namesakes.append(part)
        return [self.numbers[part] for part in parts]

    def _spelling(self, part: Part) -> tuple[str, str, Column]:
        """The table if one is named, the column's own name, and the value that holds it."""
        name, place = part
        column = self.copies()[name]
        if place is not None:
            return name, str(column.inner[0][place]), column  # type: ignore[index]
        return (*column.split(name), column)

    def _same(self, a: Part, b: Part) -> bool:
        (table_a, _, column_a), (table_b, _, column_b) = map(self._spelling, (a, b))
        values_a, values_b = (
            column.values if place is None else column.values[:, place]
            for column, (_, place) in ((column_a, a), (column_b, b))
        )
        # Two small tables can hold equal counts by chance, but hardly with equal gaps too.
        if table_a and table_b and table_a != table_b and not np.isnan(values_a).any():
            return False
        return np.array_equal(values_a, values_b, equal_nan=True)
