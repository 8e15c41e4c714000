"""A model's lines by name, and what their text shows without building a node."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from jbayes.data import Data
from jbayes.graph.nodes import in_order
from jbayes.language.syntax import Statement, called_name, lags_in, names_in
from jbayes.library.distributions import DISTRIBUTIONS, Distribution


class Definitions:
    """The `=` lines and the `~` lines. It never changes."""

    def __init__(self, statements: Sequence[Statement], data: Data) -> None:
        self.derived = {s.name: s for s in statements if s.kind == "="}
        self.random = {s.name: s for s in statements if s.kind == "~"}
        self._unknown = {name for name in self.random.keys() - self.derived if name not in data}
        order, before = self.through_derived(self.derived), None
        while before != len(self._unknown):
            before = len(self._unknown)
            for name in order:
                if not self._unknown.isdisjoint(self._read_by_derived(name)):
                    self._unknown.add(name)
        lags = [(s.name, n) for s in statements for x in lags_in(s.value) for n in names_in(x)]
        self.autoregressions = [s for s in self.observed() if _is_stepwise(s)]
        """The lines that observe an `AR`, and so read their own past."""
        lags += [(line.name, line.name) for line in self.autoregressions]
        self.lagged = frozenset(self.through_derived(name for _, name in lags))
        """The names of which some line reads earlier values, directly or through `=` lines."""
        self.recurrent = frozenset(_on_cycles(lags, self.behind).keys() & self.random.keys())
        """The `~` lines that are on a cycle through `lag`."""
        self.loops = _on_cycles(lags, self._through_plain)
        """For each `=` line on a cycle of those through `lag`, all the lines of such cycles."""
        self.states = frozenset(n for line, n in lags if n in self.loops.get(line, ()))
        """The lines of which their own loop reads earlier values."""

    def __contains__(self, name: str) -> bool:
        return name in self.derived or name in self.random

    def line(self, name: str) -> Statement | None:
        """The name's `=` line, or else its `~` line."""
        return self.derived.get(name) or self.random.get(name)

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

    def _through_plain(self, names: Iterable[str]) -> list[str]:
        """The same, but only the `=` lines, and only through those that have no `~` line."""
        plain = self.derived.keys() - self.random.keys()
        found = in_order(names, lambda name: self._read_by_derived(name) if name in plain else ())
        return [name for name in found if name in plain]

    def takes_lag(self, tree: ast.expr) -> bool:
        """Whether an expression has a `lag`, or reads a `=` line that has one."""
        trees = [tree, *(self.derived[name].value for name in self._through_plain(names_in(tree)))]
        return any(next(lags_in(each), None) for each in trees)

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


def _is_stepwise(line: Statement) -> bool:
    return DISTRIBUTIONS.get(called_name(line.value), Distribution).stepwise


def _on_cycles(
    lags: Iterable[tuple[str, str]], behind: Callable[[Iterable[str]], list[str]]
) -> dict[str, tuple[str, ...]]:
    """For each name on a cycle through one of the (line, name) lags, all that it is on one with."""
    found: dict[str, tuple[str, ...]] = {}
    for line, name in lags:
        if line not in found and line in behind([name]):
            cycle = tuple(each for each in behind([line]) if line in behind([each]))
            found |= dict.fromkeys(cycle, cycle)
    return found
