"""Lines with placeholders, which stand in for one line of a model."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jbayes.language.syntax import Statement, parse, span_of, text_of

_NAME = "NAME"


class Computed(ast.Call):
    """A call in a shorthand's lines whose node Python makes, from the reader of its line.

    Its arguments only show which names it reads.
    """

    compute: Callable[[Any], Any]


def computed(line: Statement, compute: Callable[[Any], Any], *reads: ast.expr) -> ast.expr:
    """An expression to fill a placeholder with. It is shown as the right-hand side of `line`."""
    assert isinstance(line.value, ast.Call)
    tree = Computed(line.value.func, list(reads), [])
    vars(tree).update(compute=compute, span=span_of(line.value), generated_text=text_of(line.value))
    return tree


class Template:
    """Lines of the model language, parsed once.

    `NAME` is the name on the left of the line that is replaced, and `NAME_part` is that name with a
    suffix. `AXES` is its declared axes. Other placeholders are given to `filled`.
    """

    def __init__(self, source: str) -> None:
        self.statements = parse(source)

    def filled(
        self,
        line: Statement,
        arguments: Mapping[str, ast.expr | float],
        axes: Mapping[str, Sequence[ast.expr]] | None = None,
    ) -> list[Statement]:
        """The lines that stand for `line`.

        `arguments` has an expression or a number for some names. `axes` has any number of axes for
        names that stand in the `[ ]` on the left. An error in an expression that the user wrote
        points at that expression, and any other points at `line`.
        """
        groups = {"AXES": line.axes, **(axes or {})}
        fill = _Filler(line, arguments)

        def declared(tree: ast.expr) -> Sequence[ast.expr]:
            return (
                groups[tree.id]
                if isinstance(tree, ast.Name) and tree.id in groups
                else [fill(tree)]
            )

        return [
            replace(
                each,
                name=fill.name(each.name),
                axes=tuple(axis for tree in each.axes for axis in declared(tree)),
                value=fill(each.value),
                span=line.span,
                text=line.text,
            )
            for each in self.statements
        ]


class _Filler:
    """Copies a template's trees, with the placeholders filled in."""

    def __init__(self, line: Statement, arguments: Mapping[str, ast.expr | float]) -> None:
        self.line = line
        self.arguments = {
            name: each if isinstance(each, ast.expr) else self._made(ast.Constant(each), str(each))
            for name, each in arguments.items()
        }

    def name(self, name: str) -> str:
        prefix, _, _ = name.partition("_")
        return self.line.name + name.removeprefix(_NAME) if prefix == _NAME else name

    def __call__(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self(item) for item in tree]
        if not isinstance(tree, ast.expr | ast.keyword):
            return tree
        if isinstance(tree, ast.Name) and tree.id in self.arguments:
            return self.arguments[tree.id]
        copy = type(tree)(**{field: self(value) for field, value in ast.iter_fields(tree)})
        if isinstance(copy, ast.Name):
            copy.id = self.name(copy.id)
        # A word before `=` is a keyword, and no placeholder.
        return self._made(copy, re.sub(r"\w+\b(?!=)", self._spelled, text_of(tree)))

    def _spelled(self, match: re.Match[str]) -> str:
        word = match[0]
        if word in self.arguments:
            return text_of(self.arguments[word])
        return word if self.name(word) == word else f"`{self.name(word)}`"

    def _made(self, tree: Any, text: str) -> Any:
        vars(tree).update(span=span_of(self.line.value), generated_text=text)
        return tree
