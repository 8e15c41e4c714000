"""One call of a built-in, and the checks on its arguments."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from jbayes.errors import ModelError, Span
from jbayes.graph.nodes import Node
from jbayes.language.conversions import whole_number
from jbayes.language.protocols import Reads
from jbayes.language.syntax import structure_of
from jbayes.library.functions import FUNCTIONS


@dataclass(frozen=True)
class Call:
    """One call of a built-in, its arguments not yet read."""

    read: Reads
    name: str
    args: list[ast.expr]
    keywords: Mapping[str, ast.expr]
    span: Span

    @property
    def axis(self) -> ast.expr | None:
        return self.keywords.get("axis")

    def misuse(self, cause: str) -> ModelError:
        function = FUNCTIONS[self.name]
        return ModelError(cause, f"It is `{function.call}`: {function.doc}", self.span)

    def trees(self, count: int) -> list[ast.expr]:
        if len(self.args) != count:
            raise self.misuse(f"`{self.name}` takes {count} unnamed here, not {len(self.args)}.")
        return self.args

    def numbers(self, count: int) -> list[Node]:
        return [self.read.number(tree) for tree in self.trees(count)]

    def key(self, *trees: ast.expr) -> Hashable:
        """What identifies a value that is learned from these expressions, wherever they stand.

        It includes the line's levels, since in a line over `g`, `w[g]` has no rows.
        """
        levels = tuple(axis.name for axis in self.read.axes if axis.kind == "levels")
        return levels, *map(structure_of, trees)

    def place(self, rank: int, default: int) -> int:
        """The axis that the call names, counted from 0."""
        axis = default
        if self.axis is not None:
            axis = whole_number(self.read(self.axis), "`axis`", -math.inf)
        if not -rank <= axis < rank:
            raise self.misuse(f"There is no axis {axis} here, among {rank}.")
        return axis % rank
