"""The columns and expressions that a formula names, read as the model will read them."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.hints import blank_labels, quoted, why_no_column, why_not_numbers
from jbayes.data.sources import has_columns
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.formulas.spellings import require_function, translated
from jbayes.formulas.text import as_word, label, spelled
from jbayes.graph.axes import Axis, describe, where_in
from jbayes.graph.nodes import Input
from jbayes.language.builder import Builder
from jbayes.language.definitions import Definitions
from jbayes.language.names import Names
from jbayes.language.reader import Reader
from jbayes.language.smooths.inputs import data_points
from jbayes.language.syntax import called_name, dotted, names_in, parse_expression, text_of

FACTOR_CALLS = ("C", "factor", "as.factor", "ordered", "as.ordered", "relevel")
_NUMERAL = r"\W*\d[\d.,'\s]*\W*"
_MANY_NUMERALS = 12
"""Text with more distinct numbers than there are months is a misread column, not a factor."""


@dataclass(frozen=True)
class Number:
    """A numeric variable. `text` can stand in a product."""

    text: str
    word: str = field(compare=False)
    values: np.ndarray = field(compare=False)


@dataclass(frozen=True)
class Factor:
    """A variable of labels. `codes` are positions in `levels`, and -1 at a gap."""

    text: str
    word: str = field(compare=False)
    levels: pd.Index = field(compare=False)
    codes: np.ndarray = field(compare=False)
    reference: int = field(compare=False)
    is_flag: bool = field(compare=False, default=False)
    """Whether it is true or false, and so can stand in a product."""

    @cached_property
    def used(self) -> list[int]:
        """The levels that have rows."""
        return np.unique(self.codes[self.codes >= 0]).tolist()

    def label(self, level: int) -> str:
        """As the language spells it. A number or a truth among other labels goes as text."""
        are_numbers = self.levels.inferred_type in ("integer", "floating")
        return label(self.levels[level] if are_numbers else str(self.levels[level]))


def arguments(call: ast.expr, usage: str, count: int | None, *keywords: str) -> Any:
    """A call's positional arguments, of which there are `count`, and then its named ones."""
    assert isinstance(call, ast.Call)
    named = {str(each.arg): each.value for each in call.keywords}
    if unknown := [name for name in named if name not in keywords]:
        cause = f"`{called_name(call)}` has no argument `{unknown[0]}=`."
        raise ModelError(cause, f"Write {usage}.")
    if len(call.args) != (max(1, len(call.args)) if count is None else count):
        cause = f"`{called_name(call)}` has the wrong number of arguments."
        raise ModelError(cause, f"Write {usage}.")
    return *call.args, named


def operand(tree: ast.expr) -> str:
    """An expression's text, in brackets unless it is a name or a call."""
    plain = isinstance(tree, ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.Constant)
    return text_of(tree) if plain else f"({text_of(tree)})"


def without_identity(tree: ast.expr) -> ast.expr:
    """`x` for `I(x)`."""
    return arguments(tree, "`I(x^2)`", 1)[0] if called_name(tree) == "I" else tree


def without_factor_call(tree: ast.expr) -> tuple[ast.expr, dict[str, ast.expr]]:
    """`x` for `C(x)`, and the call's named arguments."""
    named: dict[str, ast.expr] = {}
    while called_name(tree) in FACTOR_CALLS:
        tree, own = arguments(tree, '`C(x)` or `C(x, ref="control")`', 1, "ref")
        named = own | named
    return tree, named


def require_varied(text: str, distinct: Sequence[str]) -> None:
    """Refuses a variable that has fewer than two values."""
    if len(distinct) < 2:
        raise ModelError(
            f"`{text}` is {(*distinct, 'missing')[0]} in every row that has an outcome.",
            "Leave it out, or check the filter that made the table.",
        )


class Table:
    """The data, as far as a formula reads it. Its errors point nowhere; the caller knows where."""

    def __init__(self, data: Any, scope: Mapping[str, Any] | None) -> None:
        self.names = Names(data, scope)
        builder = Builder(Definitions([], self.names.data), self.names, None, {}, False)
        self._reader = Reader(builder, raw=True)
        self.rows: Axis | None = None
        """Those of the first variable, which is the outcome."""
        self.left: set[str] = set()
        """The columns on the left of the `~`."""
        self.outcome = ""
        self.observed: np.ndarray | slice = slice(None)
        """The rows that have an outcome. Only those choose references, origins and units."""

    def other_columns(self) -> list[str]:
        """What `.` stands for."""
        data = self.names.data
        names = [n for n in data.names() if n not in self.left and not has_columns(data.value(n))]
        return [*map(spelled, names)]

    def parse(self, text: str) -> ast.expr:
        """An expression of the formula, in the model's language."""
        tree = parse_expression(translated(text, self.names.data))
        for node in ast.walk(tree):
            if (name := called_name(node)) and not self.names.function(name):
                require_function(name)
        return tree

    def read(self, tree: ast.expr, single: bool = False) -> Input:
        """A value for each row, or with `single` perhaps one for all."""
        self.require_known(tree)
        node = self._reader(tree)
        assert isinstance(node, Input)
        if single and not node.ndim:
            return node
        if node.ndim != 1:
            raise ModelError(
                f"`{text_of(tree)}` is {describe(node.axes)}, not a column.",
                "Name each column, without quotes. The only numbers among terms are 0 and 1, and"
                " arithmetic goes inside `I(...)`.",
            )
        self.rows = self.rows or node.axes[0]
        if node.size != self.rows.size:
            cause = f"`{text_of(tree)}` has {node.size:,} rows, and the outcome {self.rows.size:,}."
            raise ModelError(cause, "Put all the variables in one table.")
        if np.isnan(node.value).all():
            remedy = "Look at how it was read, and for the log or root of a negative value."
            raise ModelError(f"`{text_of(tree)}` has no values.", remedy)
        return node

    def require_known(self, tree: ast.expr) -> None:
        """Refuses a name that neither the data nor the notebook has."""
        columns = self.names.data.names()
        for name in names_in(tree):
            if name in self.names.data or name in ("pi", "inf"):
                continue
            if name.partition(".")[0] not in self.names.scope:
                remedy = why_no_column(name, columns) or did_you_mean(name, columns)
                if table := self.names.table_with(name):
                    remedy = f"It is a column of `{table}`: add `--data {table}`."
                known = f"The data has {listing((f'`{each}`' for each in columns), 12)}."
                otherwise = known if columns else "Pass the table: `--data df`."
                raise ModelError(f"There is no column `{name}`.", remedy or otherwise)

    def values(self, tree: ast.expr, single: bool = False) -> np.ndarray:
        """Numbers, with NaN at the gaps."""
        node = self.read(tree, single)
        if node.levels is None:
            return node.value
        if not pd.api.types.is_numeric_dtype(node.levels):
            raise ModelError(*why_not_numbers(text_of(tree), node.levels))
        return self._reader.number(tree).value  # type: ignore[attr-defined]

    def points(self, tree: ast.expr) -> np.ndarray:
        """The input of a smooth: numbers, or dates as days."""
        self.read(tree)
        return data_points(self._reader, tree).value

    def number(self, tree: ast.expr) -> Number:
        """A numeric predictor."""
        values, text = self.values(tree), text_of(tree)
        if (infinite := np.isinf(values)).any():
            assert self.rows is not None
            cause = f"`{text}` is infinite{where_in((self.rows,), infinite)}."
            raise ModelError(cause, "Look for the log of 0, or drop those rows.")
        values = values[self.observed]
        require_varied(text, [f"{x:g}" for x in np.unique(values[~np.isnan(values)])[:2]])
        return Number(operand(tree), as_word(text), values)

    def factor(self, tree: ast.expr) -> Factor:
        """Any variable as labels. The reference is the first that has rows, unless it is named."""
        tree, named = without_factor_call(tree)
        self.read(tree := without_identity(tree))
        grouping, text = self._reader.builder.levels([tree]), text_of(tree)
        levels, codes = grouping.axis.coordinates(), grouping.codes()[self.observed]
        used = np.unique(codes[codes >= 0]).tolist()
        require_varied(text, [label(levels[level]) for level in used[:2]])
        if "ref" in named:
            wanted = label(getattr(named["ref"], "value", text_of(named["ref"]))).strip('"')
            matches = [level for level in used if label(levels[level]).strip('"') == wanted]
            if not matches:
                cause = f"No row has {text_of(named['ref'])} for `{text}`."
                raise ModelError(cause, f"Choose from {quoted(levels[used], 12)}.")
            used = matches
        return Factor(operand(tree), as_word(text), levels, codes, used[0])

    def variable(self, tree: ast.expr) -> Number | Factor:
        """Labels, tests and `C(x)` are factors, and the rest numbers."""
        if called_name(tree) in FACTOR_CALLS:
            return self.factor(tree)
        node = self.read(tree := without_identity(tree))
        if node.levels is None and not node.boolean:
            return self.number(tree)
        if node.levels is not None and self._is_misread(tree, node.levels, node.size):
            cause, remedy = why_not_numbers(text_of(tree), node.levels)
            raise ModelError(cause, f"{remedy} If they are labels, write `C({text_of(tree)})`.")
        found = self.factor(tree)
        return replace(found, is_flag=node.boolean)

    def _is_misread(self, tree: ast.expr, levels: pd.Index, rows: int) -> bool:
        """Whether labels are dates, or numbers that were left as text."""
        if isinstance(levels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
            return True
        name = dotted(tree) or ""
        given = self.names.data.value(name) if name in self.names.data else None
        if isinstance(getattr(given, "dtype", None), pd.CategoricalDtype):
            return False
        numerals = sum(bool(re.fullmatch(_NUMERAL, str(x))) for x in levels)
        many = numerals > min(_MANY_NUMERALS, rows / 2)
        return numerals > len(levels) / 2 and (many or bool(blank_labels(levels)))
