"""What the writers of one linear predictor's lines share."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from jbayes.formulas.contrasts import Block
from jbayes.formulas.text import Sheet, as_list
from jbayes.formulas.variables import Factor, Table

WEAK = 2.5
"""A coefficient's prior sd, in units of the largest effect that the outcome leaves room for."""


@dataclass(frozen=True)
class Predictor:
    """A linear predictor, whose values are roughly `centre`, give or take `scale`."""

    sheet: Sheet
    table: Table
    centre: float
    scale: float
    argument: str = ""
    """What it models, such as `sigma`, if that is not the mean."""
    categories: Factor | None = None
    """An unordered outcome, each of whose labels has a predictor of its own."""
    cutpoints: int = 0
    """How many stand in for the intercept of an ordered outcome."""

    def reaching(self, blocks: Sequence[Block]) -> Predictor:
        """With no intercept, the other terms or the noise must reach the centre from zero."""
        if all(block.numbers or block.contrasts for block in blocks):
            return replace(self, scale=math.hypot(self.centre, self.scale))
        return self

    def declared(self, name: str, axes: Sequence[Factor]) -> str:
        """The left side of a parameter's line."""
        return indexed(name, [*axes, *filter(None, [self.categories])])

    def with_references(
        self, distribution: str, axes: Sequence[Factor], contrasts: Collection[Factor] = ()
    ) -> str:
        """The distribution, but 0 at the reference of each contrast and of the categories."""
        levels = [(factor, factor in contrasts) for factor in axes]
        levels += [(self.categories, True)] if self.categories else []
        if not any(has_one for _, has_one in levels):
            return distribution
        if all(has_one and factor.reference == 0 for factor, has_one in levels):
            return f"Baseline({distribution})"
        named = [each.label(each.reference) if has_one else "None" for each, has_one in levels]
        return f"Baseline({distribution}, level={as_list(named) if named[1:] else named[0]})"

    def product(self, coefficient: str, columns: Sequence[str]) -> str:
        """A summand of the predictor."""
        return " * ".join([coefficient, *(self._by_row(column) for column in columns)])

    def _by_row(self, column: str) -> str:
        if not self.categories:
            return column
        base, power = column.rpartition("^")[::2]
        return f"{base}[:, None]^{power}" if base and power.isdigit() else f"{column}[:, None]"


def indexed(name: str, axes: Sequence[Factor]) -> str:
    """`name[f, g]`, or the bare name."""
    return name + as_list(factor.text for factor in axes) if axes else name
