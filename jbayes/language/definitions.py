"""A model's lines by name, and what their text shows without building a node."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from jbayes.data import Data
from jbayes.graph.nodes import in_order
from jbayes.language.syntax import Statement, names_in


class Definitions:
    """The `=` lines and the `~` lines. It never changes."""

    def __init__(self, statements: Sequence[Statement], data: Data) -> None:
        self.derived = {s.name: s for s in statements if s.kind == "="}
        self.random = {s.name: s for s in statements if s.kind == "~"}
        # A derived line counts as unknown until it is shown to be data, which none in a cycle is.
        self._unknown = {name for name in self.random if name not in data} | self.derived.keys()
        for name in self.through_derived(self.derived):
            if name in self.derived and self._unknown.isdisjoint(self._read_by_derived(name)):
                self._unknown.remove(name)

    def __contains__(self, name: str) -> bool:
        return name in self.derived or name in self.random

    def is_data(self, name: str) -> bool:
        """Whether a name stands for data and notebook values alone."""
        return name not in self._unknown

    def observed(self) -> list[Statement]:
        """The `~` lines whose names are data."""
        return [line for line in self.random.values() if self.is_data(line.name)]

    def _read_by_derived(self, name: str) -> Iterable[str]:
        return names_in(self.derived[name].value) if name in self.derived else ()

    def through_derived(self, names: Iterable[str]) -> list[str]:
        """These names and all that they read through `=` lines, each after those that it reads."""
        return in_order(names, self._read_by_derived)

    def behind(self, names: Iterable[str]) -> list[str]:
        """These names and all that they read through lines of either kind."""

        def read(name: str) -> Iterator[str]:
            yield from self._read_by_derived(name)
            if name in self.random:
                yield from names_in(self.random[name].value)

        return in_order(names, read)

    def parameters_behind(self, tree: ast.expr) -> set[str]:
        """The parameters that an expression depends on."""
        return self._unknown & self.random.keys() & set(self.behind(names_in(tree)))

    def unused(self, name: str) -> str:
        """The name, lengthened until no line has it."""
        while name in self:
            name += "_"
        return name
