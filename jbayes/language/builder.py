"""Statements to nodes: each name is built when it is first needed."""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph import gaps, loops, masses
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.nodes import Input, Node, Random, ancestors, per_event
from jbayes.graph.ops import constant, label_traits, take
from jbayes.graph.support import check_support
from jbayes.graph.ties import Tied
from jbayes.language import lines
from jbayes.language.baseline import FREE
from jbayes.language.cycles import Stage, Step, entering
from jbayes.language.declarations import declared_axes, grouping_of
from jbayes.language.definitions import Definitions
from jbayes.language.grouping import Grouping
from jbayes.language.learned import Learned
from jbayes.language.missing.imputation import Imputation
from jbayes.language.names import Names
from jbayes.language.reader import Reader
from jbayes.language.syntax import Statement, dotted, names_in
from jbayes.language.undefined import undefined


class Builder:
    """Resolves names for the readers, and remembers the node of each line.

    `fitted` is what an earlier graph learned. `hidden` masks observed entries to treat as missing.
    `recurrent` has further lines that are known to read their own past, under other names.
    """

    def __init__(
        self,
        definitions: Definitions,
        names: Names,
        fitted: Learned | None,
        hidden: Mapping[str, Any],
        checks_gaps: bool = True,
        recurrent: Iterable[str] = (),
    ) -> None:
        self.definitions, self.names, self.hidden = definitions, names, hidden
        self.checks_gaps, self.fitted = checks_gaps, fitted or Learned()
        self.rebuilding = fitted is not None
        """Whether it builds a fitted model again, as on new data or with rows held out."""
        if fitted is None:
            self.learned = Learned(recurrent=definitions.recurrent.union(recurrent), names=names)
        else:
            self.learned = replace(fitted.copy(), calls={}, levels={}, labels={}, series={})
        self.imputation = Imputation(names, self.learned)
        self.finished = False
        """Whether it reads an expression of a model that can take no more lines."""
        self.drawn: frozenset[str] = frozenset()
        """Outcomes whose statistics, in a later expression, are of their draws and not of data."""
        self.path: list[Step] = []
        """The lines that are being built, outermost first."""
        self.depth = 0
        """How deeply the expressions that are being read are nested, over all those lines."""
        self.provisional = False
        """Whether the lines of a cycle are read as blanks, as they have no node yet."""
        self.sizing = False
        """Whether that is so of a cycle of `=` lines."""
        self.lagged = False
        """Whether what is being read is inside a `lag` of the line that is being built."""
        self.randoms: dict[str, Random] = {}
        self.given: dict[str, Input] = {}
        """For each observed line, its data as the distribution reads it."""
        self.grouped: dict[str, tuple[Grouping, ...]] = {}
        """The groupings of each column that is observed once for each level."""
        self.reads: dict[str, set[str]] = defaultdict(set)
        """For each line, the names whose values it reads. Those in declarations are under ""."""
        self.reads_now: dict[str, dict[str, None]] = defaultdict(dict)
        """Those of them that it reads outside any `lag`."""
        self.arguments: list[tuple[str, str, ast.expr]] = []
        """The line, the spelling and the expression of each argument of a distribution."""
        self.sizes: list[Input] = []
        """The declared sizes that are computed from a number of rows, as `len(y) - 1` is."""
        self.unbuilt: set[str] = set()
        """The `=` lines that new data leaves without a value, as it may `mu[9]`."""
        self._derived: dict[Step, Node] = {}
        self._axes: dict[str, Axis] = {}
        self._declared: dict[str, Random] = {}
        self._states: dict[Step, Node] = {}

    def for_expression(self) -> Self:
        """A copy for reading a later expression. It shares the nodes, and nothing that changes."""
        twin = copy.copy(self)
        vars(twin).update({k: v.copy() for k, v in vars(self).items() if isinstance(v, dict)})
        twin.names, twin.learned = self.names.copy(), self.learned.copy()
        twin.imputation = self.imputation.copy(twin.names, twin.learned)
        twin.reads, twin.reads_now = defaultdict(set), defaultdict(dict)
        twin.path, twin.arguments, twin.finished = [], [], True
        return twin

    def on_fitted_data(self) -> Reader | None:
        """In a later expression of a graph for other data, a reader of the fitted data."""
        if not self.finished or self.fitted.names is None:
            return None
        names, recurrent = self.fitted.names.copy(), self.fitted.recurrent
        return Reader(Builder(self.definitions, names, None, {}, False, recurrent))

    @property
    def line(self) -> str:
        """The name of the line that is being built, or "" in a later expression."""
        return self.path[-1].name if self.path else ""

    @property
    def observing(self) -> bool:
        """Whether the distribution of a `~` line for data is being read."""
        own = self.line in self.definitions.random and self.path[-1].stage in (
            "value",
            "provisional",
        )
        return own and self.definitions.is_data(self.line)

    @contextmanager
    def _setting(self, name: str, value: Any) -> Iterator[None]:
        outer = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, outer)

    @contextmanager
    def inside(self, line: Statement, stage: Stage = "value") -> Iterator[None]:
        """Marks a line as being built, so that a cycle is noticed."""
        with entering(self.path, line, stage), self._setting("lagged", False):
            yield

    def lagging(self) -> AbstractContextManager[None]:
        """Marks what is read as being of earlier steps, so that it may close a cycle."""
        return self._setting("lagged", True)

    def note_read(self, name: str) -> None:
        """Records that the line being built reads the value of this name."""
        if self.path:
            line = "" if self.path[-1].stage == "axes" else self.line
            self.reads[line].add(name)
            if not self.lagged:
                self.reads_now[line][name] = None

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
        line = self.definitions.random.get(name)
        if line is None or not line.axes or not self.definitions.is_data(name):
            return None
        return self.observations(line) if raw else self._value(name, span, raw)

    def _value(self, name: str, span: Span, raw: bool) -> Node:
        raw = raw and self.definitions.is_data(name)
        if not raw:
            self.note_read(name)
            if name in self.definitions.random:
                return self._random_value(name, span)
        if name in self.definitions.derived:
            return self.derived(name, raw)
        if (number := self.names.constant(name, span)) is not None:
            return constant(number, span)
        if (column := self.names.read(name, span)) is None:
            raise undefined(name, span, self.names, self.definitions, self.finished)
        return column if raw else self.imputation.filled(self, column)

    def _random_value(self, name: str, span: Span) -> Node:
        if name not in self.learned.recurrent:
            random = self.random(name)
        elif name in self._declared or not self.provisional:
            random = self.declared(name)
        elif self.definitions.is_data(name):
            return self.imputation.observations(self)[name]
        else:
            return self._blank(self.definitions.random[name])
        if random.data is None or not random.known.all():
            return random.value if isinstance(random, Tied) else random
        columns = self.given[name].columns
        return constant(random.data, span, random.axes, columns=columns, **label_traits(random))

    def _blank(self, line: Statement, axes: Axes | None = None) -> Input:
        """All gaps, on these axes or the line's declared ones."""
        axes = self.reader(line).axes if axes is None else axes
        return constant(np.full([axis.size for axis in axes], np.nan), line.span, axes)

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
        line = self.definitions.line(name)
        return self.reader(line).axes if line and not self.definitions.is_data(name) else ()

    def derived(self, name: str, raw: bool = False) -> Node:
        """The node of an `=` line."""
        stage: Stage = "raw" if raw else "provisional" if self.provisional else "value"
        step, line = Step(name, stage), self.definitions.derived[name]
        if name in self.definitions.loops:
            if not any(Step(each, stage) in self._states for each in self.definitions.loops[name]):
                self._solve(self.definitions.loops[name], stage)
            if self.lagged and step in self._states:
                return self._states[step]
        if step not in self._derived:
            with self.inside(line, stage):
                self._derived[step] = lines.derived(self.reader(line, raw), line)
        return self._derived[step]

    def _solve(self, names: Sequence[str], stage: Stage) -> None:
        """Finds the values that `lag` reads of a cycle of `=` lines."""
        own = [self.definitions.derived[name] for name in names if name in self.definitions.states]
        steps = [Step(line.name, stage) for line in own]

        def bodies(states: Iterable[Node]) -> list[Node]:
            self._states.update(zip(steps, states, strict=True))
            with self._setting("lagged", False):
                found = [self.derived(line.name, stage == "raw") for line in own]
            self.forget(names, stage)
            return found

        # Each reading passes the axes on to the lines that read those of the last.
        shapes: Sequence[Node] = [self._blank(line) for line in own]
        with self._setting("sizing", True):
            for _ in range(len(own) + 1):
                shapes = bodies(self._blank(s, x.axes) for s, x in zip(own, shapes, strict=True))
        if stage == "provisional":
            values: list[Node] = [self._blank(s, x.axes) for s, x in zip(own, shapes, strict=True)]
        else:
            states = [loops.unsolved(shape) for shape in shapes]
            values = loops.solved(dict(zip(states, bodies(states), strict=True)), own[0].span)
        self._states.update(zip(steps, values, strict=True))
        # Of several, one may read the present step of a `~` line that reads another's.
        if len(own) == 1 and stage != "provisional":
            self._derived[steps[0]] = values[0]

    def forget(self, names: Iterable[str], stage: Stage = "value") -> None:
        """Has these `=` lines read again when they are next needed."""
        for name in names:
            self._derived.pop(Step(name, stage), None)
            self._states.pop(Step(name, stage), None)

    def declared(self, name: str) -> Random:
        """The node of a `~` line that reads its own past. `random` gives it its distribution."""
        if name not in self._declared:
            self._declared[name] = self._line(name, "provisional")
        return self._declared[name]

    def random(self, name: str) -> Random:
        """The node of a `~` line."""
        if name not in self.randoms:
            random = self._line(name, "value")
            unscored = random.unscored
            scored = np.array(True) if unscored is None else ~per_event(random, unscored)
            for node, used in gaps.needed(random.dist, scored):
                self.require_present(node, used)
            line = self.definitions.random[name]
            check_support(replace(random, name=name.removesuffix(FREE)) if line.part else random)
            random = masses.for_line(random, self.given.get(name))
            if name in self.learned.recurrent:
                random = lines.closed(self.declared(name), random)
            self.randoms[name] = random
        return self.randoms[name]

    def _line(self, name: str, stage: Stage) -> Random:
        line, is_data = self.definitions.random[name], self.definitions.is_data(name)
        if name in self.definitions.derived and not is_data:
            raise ModelError(
                f"`{name}` is computed from parameters, so it cannot also have a `~` line.",
                "Put the prior on those parameters, or use `target += logpdf(...)`.",
                line.span,
            )
        with self.inside(line, stage), self._setting("provisional", stage == "provisional"):
            if not is_data:
                return lines.parameter(self.reader(line), line)
            data, hidden = self.observations(line), self.hidden.get(name)
            random, self.given[name] = lines.observed(self.reader(line), line, data, hidden)
            self.learned.labels[name] = random.levels
            return self.imputation.with_ties(self, random, data)

    def observations(self, line: Statement) -> Input:
        """The data that a `~` line observes: as given, or once for each declared level."""
        read = self.reader(line)
        data, by_level = lines.observations(read, line)
        if by_level:
            self.grouped[line.name] = read.groupings
        return data

    def require_present(self, node: Node, used: Any = np.True_) -> None:
        """Refuse a node that needs entries which are missing."""
        try:
            if self.checks_gaps:
                gaps.require_present(node, self.names.copies(), used)
        except gaps.GapError as error:
            raise self.imputation.reworded(self, error) from None
