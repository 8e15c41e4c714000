"""One call of a built-in, and the checks on its arguments."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jbayes.errors import ModelError, Span
from jbayes.graph.labels import whole_number
from jbayes.graph.nodes import Node
from jbayes.library.functions import FUNCTIONS

if TYPE_CHECKING:
    from jbayes.language.reader import Reader


@dataclass(frozen=True)
class Call:
    """One call of a built-in, its arguments not yet read."""

    read: Reader
    name: str
    args: list[ast.expr]
    axis: ast.expr | None
    span: Span

    def misuse(self, cause: str) -> ModelError:
        function = FUNCTIONS[self.name]
        return ModelError(cause, f"It is `{function.call}`: {function.doc}", self.span)

    def trees(self, count: int) -> list[ast.expr]:
        if len(self.args) != count:
            raise self.misuse(f"`{self.name}` takes {count} unnamed here, not {len(self.args)}.")
        return self.args

    def numbers(self, count: int) -> list[Node]:
        return [self.read.number(tree) for tree in self.trees(count)]

    def place(self, rank: int, default: int) -> int:
        """The axis that the call names, counted from 0."""
        axis = default
        if self.axis is not None:
            axis = whole_number(self.read(self.axis), "`axis`", -math.inf)
        if not -rank <= axis < rank:
            raise self.misuse(f"There is no axis {axis} here, among {rank}.")
        return axis % rank
