"""Lines with placeholders, which stand in for one line of a model."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jbayes.language.syntax import Statement, dotted, generated, parse, span_of, text_of

_NAME = "NAME"


class Computed(ast.Call):
    """A call in a shorthand's lines whose node Python makes, from the reader of its line.

    Its arguments only show which names it reads.
    """

    compute: Callable[[Any], Any]


def computed(line: Statement, compute: Callable[[Any], Any], *reads: ast.expr) -> ast.expr:
    """An expression to fill a placeholder with. It is shown as the right-hand side of `line`."""
    tree = Computed(getattr(line.value, "func", line.value), list(reads), [])
    tree.compute = compute
    return generated(tree, span_of(line.value), text_of(line.value))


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
        groups, span = {"AXES": line.axes, **(axes or {})}, span_of(line.value)
        given = {
            name: x if isinstance(x, ast.expr) else generated(ast.Constant(x), span, str(x))
            for name, x in arguments.items()
        }

        def renamed(name: str) -> str:
            return line.name + name.removeprefix(_NAME) if name.split("_")[0] == _NAME else name

        def spelled(match: re.Match[str]) -> str:
            if (word := match[0]) in given:
                return text_of(given[word])
            return word if renamed(word) == word else f"`{renamed(word)}`"

        def fill(tree: Any) -> Any:
            if not isinstance(tree, ast.expr | ast.keyword):
                return [*map(fill, tree)] if isinstance(tree, list) else tree
            if isinstance(tree, ast.Name) and tree.id in given:
                return given[tree.id]
            copy = type(tree)(**{field: fill(value) for field, value in ast.iter_fields(tree)})
            if isinstance(copy, ast.Name):
                copy.id = renamed(copy.id)
            # A word before `=` is a keyword, and no placeholder.
            return generated(copy, span, re.sub(r"\w+\b(?!=)", spelled, text_of(tree)))

        def statement(each: Statement) -> Statement:
            own = (groups[name] if (name := dotted(x)) in groups else [fill(x)] for x in each.axes)
            axes, value = tuple(itertools.chain(*own)), fill(each.value)
            return replace(line, kind=each.kind, name=renamed(each.name), axes=axes, value=value)

        return [*map(statement, self.statements)]
