"""Statements to nodes: each name is built when it is first needed."""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph import gaps, masses
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.nodes import Input, Node, Random, ancestors
from jbayes.graph.ops import constant, label_traits, take
from jbayes.graph.support import check_support
from jbayes.graph.ties import Tied
from jbayes.language import lines
from jbayes.language.cycles import Stage, Step, entering
from jbayes.language.declarations import declared_axes, grouping_of
from jbayes.language.definitions import Definitions
from jbayes.language.grouping import Grouping
from jbayes.language.learned import Learned
from jbayes.language.missing.imputation import Imputation
from jbayes.language.missing.imputers import Imputers
from jbayes.language.names import Names
from jbayes.language.reader import Reader
from jbayes.language.syntax import Statement, dotted, names_in
from jbayes.language.undefined import undefined


class Builder:
    """Resolves names for the readers, and remembers the node of each line.

    `fitted` is what an earlier graph learned. `hidden` masks observed entries to treat as missing.
    `recurrent` has the lines that are known to read their own gaps.
    """

    def __init__(
        self,
        definitions: Definitions,
        names: Names,
        fitted: Learned | None,
        hidden: Mapping[str, Any],
        checks_gaps: bool = True,
        recurrent: Sequence[str] = (),
    ) -> None:
        self.definitions, self.names, self.hidden = definitions, names, hidden
        self.derived_lines, self.random_lines = definitions.derived, definitions.random
        self.checks_gaps = checks_gaps
        self.fitted = fitted or Learned()
        if fitted is None:
            self.learned = Learned(
                imputers=Imputers(recurrent=dict.fromkeys(recurrent)), names=names
            )
        else:
            self.learned = replace(fitted.copy(), calls={}, levels={}, labels={})
        self.imputation = Imputation(names, self.learned.imputers, fixed=fitted is not None)
        self.finished = False
        """Whether it reads an expression of a model that can take no more lines."""
        self.drawn: frozenset[str] = frozenset()
        """Outcomes whose statistics, in a later expression, are of their draws and not of data."""
        self.path: list[Step] = []
        """The lines that are being built, outermost first."""
        self.depth = 0
        """How deeply the expressions that are being read are nested, over all those lines."""
        self.randoms: dict[str, Random] = {}
        self.given: dict[str, Input] = {}
        """For each observed line, its data as the distribution reads it."""
        self.grouped: dict[str, tuple[Grouping, ...]] = {}
        """The groupings of each column that is observed once for each level."""
        self.reads: dict[str, set[str]] = defaultdict(set)
        """For each line, the names whose values it reads. Those in declarations are under ""."""
        self.arguments: list[tuple[str, str, ast.expr]] = []
        """The line, the spelling and the expression of each argument of a distribution."""
        self._derived: dict[Step, Node] = {}
        self._axes: dict[str, Axis] = {}

    def for_expression(self) -> Self:
        """A copy for reading a later expression. It shares the nodes, and nothing that changes."""
        twin = copy.copy(self)
        twin.names, twin.learned = self.names.copy(), self.learned.copy()
        twin.imputation = self.imputation.copy(twin.names, twin.learned.imputers)
        twin.randoms, twin.given, twin.grouped = {**self.randoms}, {**self.given}, {**self.grouped}
        twin._derived, twin._axes = {**self._derived}, {**self._axes}
        twin.reads, twin.path, twin.arguments = defaultdict(set), [], []
        twin.finished = True
        return twin

    def on_fitted_data(self) -> Reader | None:
        """In a later expression of a graph for other data, a reader of the fitted data."""
        if not self.finished or self.fitted.names is None:
            return None
        names, recurrent = self.fitted.names.copy(), list(self.fitted.imputers.recurrent)
        return Reader(Builder(self.definitions, names, None, {}, False, recurrent))

    @property
    def line(self) -> str:
        """The name of the line that is being built, or "" in a later expression."""
        return self.path[-1].name if self.path else ""

    def inside(self, line: Statement, stage: Stage = "value") -> AbstractContextManager[None]:
        """Marks a line as being built, so that a cycle is noticed."""
        return entering(self.path, line, stage)

    def note_read(self, name: str) -> None:
        """Records that the line being built reads the value of this name."""
        if self.path:
            self.reads["" if self.path[-1].stage == "axes" else self.line].add(name)

    def is_data(self, tree: ast.expr) -> bool:
        """Whether an expression is made of data and notebook values alone."""
        return all(self.definitions.is_data(n) and n not in self.drawn for n in names_in(tree))

    def value(self, name: str, span: Span, raw: bool) -> Node:
        """What a name means in an expression. With `raw`, a column is as it was given."""
        node = self._value(name, span, raw)
        if name in self.grouped and not raw:
            return take(node, [grouping.positions() for grouping in self.grouped[name]], 0, span)
        return node

    def per_level_variable(self, name: str, span: Span, raw: bool) -> Node | None:
        """A column that is observed once for each level, on those levels."""
        line = self.random_lines.get(name)
        if line is None or not line.axes or not self.definitions.is_data(name):
            return None
        return self.observations(line) if raw else self._value(name, span, raw)

    def _value(self, name: str, span: Span, raw: bool) -> Node:
        raw = raw and self.definitions.is_data(name)
        if not raw:
            self.note_read(name)
            if name in self.learned.imputers.recurrent:
                return self.imputation.recurrent_value(self, name)
            if name in self.random_lines:
                return self._random_value(name, span)
        if name in self.derived_lines:
            return self.derived(name, raw)
        if (number := self.names.constant(name, span)) is not None:
            return constant(number, span)
        if (column := self.names.read(name, span)) is None:
            raise undefined(name, span, self.names, self.definitions, self.finished)
        return column if raw else self.imputation.filled(self, column)

    def _random_value(self, name: str, span: Span) -> Node:
        random = self.random(name)
        if random.data is None or not random.known.all():
            return random.value if isinstance(random, Tied) else random
        columns = self.given[name].columns
        return constant(random.data, span, random.axes, columns=columns, **label_traits(random))

    def name_over(self, node: Node, axis: Axis) -> str | None:
        """A variable on this axis from which the node is computed."""
        named = {node: step.name for step, node in self._derived.items()}
        named.update((random, name) for name, random in self.randoms.items())
        found = (named[n] for n in reversed(ancestors([node])) if n in named and axis in n.axes)
        return next(found, None)

    def levels(self, trees: Sequence[ast.expr]) -> Grouping:
        """The axis of the labels in these columns."""
        return grouping_of(Reader(self), trees, self._axes)

    def reader(self, line: Statement, raw: bool = False) -> Reader:
        """A reader for the line, with its declared axes."""
        with self.inside(line, "axes"):
            return Reader(self, *declared_axes(Reader(self), line), raw)

    def axes_of(self, tree: ast.expr) -> Axes:
        """The declared axes of the variable that a tree names, found without building it."""
        name = str(dotted(tree))
        line = self.derived_lines.get(name) or self.random_lines.get(name)
        return self.reader(line).axes if line and not self.definitions.is_data(name) else ()

    def derived(self, name: str, raw: bool = False) -> Node:
        """The node of an `=` line."""
        stage: Stage = "gaps open" if self.imputation.leaves_gaps_open else "value"
        step, line = Step(name, "raw" if raw else stage), self.derived_lines[name]
        if step not in self._derived:
            with self.inside(line, step.stage):
                self._derived[step] = lines.derived(self.reader(line, raw), line)
        return self._derived[step]

    def random(self, name: str) -> Random:
        """The node of a `~` line."""
        if name not in self.randoms:
            line, is_data = self.random_lines[name], self.definitions.is_data(name)
            if name in self.derived_lines and not is_data:
                raise ModelError(
                    f"`{name}` is computed from parameters, so it cannot also have a `~` line.",
                    "Put the prior on those parameters, or use `target += logpdf(...)`.",
                    line.span,
                )
            with self.inside(line), self.imputation.leaving_gaps_open(False):
                random = (
                    self.observed(line) if is_data else lines.parameter(self.reader(line), line)
                )
            for node, used in gaps.needed(random.dist):
                self.require_present(node, used)
            check_support(random)
            self.randoms[name] = masses.for_line(random, self.given.get(name))
        return self.randoms[name]

    def observations(self, line: Statement) -> Input:
        """The data that a `~` line observes: as given, or once for each declared level."""
        read = self.reader(line)
        data, by_level = lines.observations(read, line)
        if by_level:
            self.grouped[line.name] = read.groupings
        return data

    def observed(self, line: Statement) -> Random:
        """A new node for a `~` line whose name is data."""
        name, data = line.name, self.observations(line)
        random, self.given[name] = lines.observed(
            self.reader(line), line, data, self.hidden.get(name)
        )
        self.learned.labels[name] = random.levels
        return self.imputation.with_ties(self, random, data)

    def require_present(self, node: Node, used: Any = np.True_) -> None:
        """Refuse a node that needs entries which are missing."""
        try:
            if self.checks_gaps:
                gaps.require_present(node, self.names.copies(), used)
        except gaps.GapError as error:
            raise self.imputation.reworded(self, error) from None
