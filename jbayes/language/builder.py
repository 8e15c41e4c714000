"""Statements to nodes: each name is built when it is first needed."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.hints import why_no_column
from jbayes.errors import ModelError, Span, did_you_mean, listing
from jbayes.graph import gaps, masses, observed
from jbayes.graph.axes import Axes, Axis, check_size, describe
from jbayes.graph.datums import Datums
from jbayes.graph.labels import whole_number
from jbayes.graph.nodes import Input, Node, Random, ancestors, in_order
from jbayes.graph.ops import constant, label_traits, take
from jbayes.graph.ties import Tied
from jbayes.language import lines
from jbayes.language.grouping import Grouping, levels_axis
from jbayes.language.imputation import CycleError, Imputation, Imputers
from jbayes.language.names import Names
from jbayes.language.reader import Reader
from jbayes.language.syntax import Statement, dotted, span_of, text_of
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS

_CONSTANTS = {"pi": math.pi, "inf": math.inf}


@dataclass(frozen=True)
class Learned:
    """What the fitted data taught, which a graph for other data reuses."""

    calls: dict[Span, Any] = field(default_factory=dict)
    """The `notebook.Invocation` at each place where a notebook function is called."""
    levels: dict[str, pd.Index] = field(default_factory=dict)
    labels: dict[str, pd.Index | None] = field(default_factory=dict)
    statistics: dict[tuple[Span, str], Input] = field(default_factory=dict)
    codes: dict[Span, pd.Index | None] = field(default_factory=dict)
    """For each `logpdf` and `logcdf`, the labels that its distribution's values stand for."""
    imputers: Imputers = field(default_factory=Imputers)


def names_in(tree: ast.expr) -> Iterator[str]:
    """The names whose values an expression reads. A length or a list of levels reads none."""
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr) and (name := dotted(node)):
            yield name
        elif not isinstance(node, ast.Call):
            pending += ast.iter_child_nodes(node)
        elif dotted(node.func) not in ("len", "levels"):
            pending += [*node.args, *node.keywords]


def _declared(tree: ast.expr, name: str) -> ast.expr:
    """An axis in a declaration, where other languages would pick a part of the variable."""
    label = isinstance(tree, ast.Constant) and (isinstance(tree.value, str) or tree.value == 0)
    if isinstance(tree, ast.Slice) or label:
        raise ModelError(
            f"On the left, `[ ]` declares the axes of `{name}`; it cannot pick a part of it.",
            "Name a part of the data first, `later = y[1:]`; give a size as `a[J]` and crossed"
            " groups as `a[g, h]`; build a vector with `concat` or `x if condition else y`.",
            span_of(tree),
        )
    return tree


class Builder:
    """Resolves names for the readers.

    `hidden` masks observed entries to treat as missing. `recurrent` has the lines that are known to
    read their own gaps.
    """

    leaves_gaps_open = False
    """Whether the gaps of recurrent lines are read as gaps, before those have a variable."""

    finished = False
    """Whether it reads an expression of a model that can take no more lines."""

    def __init__(
        self,
        statements: Sequence[Statement],
        names: Names,
        fitted: Learned | None,
        hidden: Mapping[str, Any],
        checks_gaps: bool = True,
        recurrent: Sequence[str] = (),
    ) -> None:
        self.checks_gaps = checks_gaps
        self.drawn: frozenset[str] = frozenset()
        """Outcomes whose statistics, in a later expression, are of their draws and not of data."""
        self.names, self.fitted, self.hidden = names, fitted or Learned(), hidden
        imputers = fitted.imputers if fitted else Imputers(recurrent=dict.fromkeys(recurrent))
        self.learned = Learned(
            statistics=dict(self.fitted.statistics),
            codes=dict(self.fitted.codes),
            imputers=imputers,
        )
        self.imputation = Imputation(
            Datums(names.copies, imputers.columns), imputers, fitted is not None
        )
        self.derived_lines = {s.name: s for s in statements if s.kind == "="}
        self.random_lines = {s.name: s for s in statements if s.kind == "~"}
        self.randoms: dict[str, Random] = {}
        self.given: dict[str, Input] = {}
        self.reads: dict[str, set[str]] = defaultdict(set)
        self.arguments: list[tuple[str, str, ast.expr]] = []
        self.depth = 0
        self.path: list[str] = []
        self._derived: dict[tuple[str, bool, bool], Node] = {}
        self.grouped: dict[str, tuple[Grouping, ...]] = {}
        self._axes: dict[str, Axis] = {}
        self._is_data: dict[str, bool] = {}

    @contextmanager
    def inside(self, statement: Statement, key: str | None = None) -> Iterator[None]:
        """Marks a line as being built, so that a cycle is noticed."""
        key = key or statement.name
        if key in self.path:
            cycle = " → ".join(
                f"`{k.strip('=[]')}`" for k in [*self.path[self.path.index(key) :], key]
            )
            raise CycleError(
                f"`{statement.name}` depends on itself: {cycle}.",
                "Give the new quantity a new name. A series on its own past is `later = y[1:]`"
                " with `later ~ Normal(rho * y[:-1], s)`; a latent one is built with `cumsum`,"
                " `GaussianRandomWalk` or a notebook function.",
                statement.span,
                self.path.index(key),
            )
        self.path.append(key)
        try:
            yield
        finally:
            self.path.pop()

    @contextmanager
    def leaving_gaps_open(self, leaves: bool) -> Iterator[None]:
        """Sets `leaves_gaps_open` for a while."""
        outer, self.leaves_gaps_open = self.leaves_gaps_open, leaves
        try:
            yield
        finally:
            self.leaves_gaps_open = outer

    def note_argument(self, spelling: str, tree: ast.expr) -> None:
        """Records an argument of the distribution that is being read."""
        self.arguments.append((self.path[-1] if self.path else "", spelling, tree))

    def is_data(self, tree: ast.expr) -> bool:
        """Whether an expression is made of data and notebook values alone."""
        return all(self.name_is_data(name) and name not in self.drawn for name in names_in(tree))

    def name_is_data(self, name: str) -> bool:
        if name not in self.derived_lines:
            return name in self.names.data or name not in self.random_lines
        if name not in self._is_data:
            self._is_data[name] = False
            self._is_data[name] = self.is_data(self.derived_lines[name].value)
        return self._is_data[name]

    def reads_own_line(self, tree: ast.expr) -> bool:
        """Whether an expression is of data alone, among it the variable that is being built."""
        lines = self.derived_lines
        read = in_order(names_in(tree), lambda n: names_in(lines[n].value) if n in lines else ())
        return bool(self.path) and self.path[-1].strip("[]") in read and self.is_data(tree)

    def _behind(self, names: Iterable[str]) -> list[str]:
        """These names, and all that their lines read."""

        def read(name: str) -> Iterator[str]:
            for line in (self.derived_lines.get(name), self.random_lines.get(name)):
                yield from names_in(line.value) if line else ()

        return in_order(names, read)

    def parameters_behind(self, tree: ast.expr) -> set[str]:
        """The parameters that an expression rests on, found without building them."""
        behind = self._behind(names_in(tree))
        return {
            name for name in behind if name in self.random_lines and not self.name_is_data(name)
        }

    def rests_on_path(self, name: str) -> bool:
        """Whether a line reads one that is being built, and so cannot be built yet."""
        return not {key.strip("=[]") for key in self.path}.isdisjoint(self._behind([name]))

    def function_named(self, name: str) -> Any:
        """The notebook's function, if that is what a bare name means."""
        taken = name in self.derived_lines or name in self.random_lines or name in self.names.data
        return None if taken else self.names.function(name)

    def value(self, name: str, span: Span, raw: bool) -> Node:
        """What a name means in an expression."""
        node = self._value(name, span, raw)
        if name in self.grouped and not raw:
            return take(node, [grouping.positions() for grouping in self.grouped[name]], 0, span)
        return node

    def per_level_variable(self, name: str | None, span: Span, raw: bool) -> Node | None:
        """A column that is observed once for each level, on those levels."""
        line = self.random_lines.get(str(name))
        if line is None or not line.axes or not self.name_is_data(line.name):
            return None
        return (
            lines.observations(self.reader(line), line)
            if raw
            else self._value(line.name, span, raw)
        )

    def _value(self, name: str, span: Span, raw: bool) -> Node:
        raw = raw and self.name_is_data(name)
        if not raw and self.path:
            self.reads[self.path[-1]].add(name)
        if name in self.learned.imputers.recurrent and not raw:
            return self.imputation.recurrent_value(self, name)
        if name in self.random_lines and not raw:
            random = self.random(name)
            if random.data is None or not random.known.all():
                return random.value if isinstance(random, Tied) else random
            columns = self.given[name].columns
            return constant(random.data, span, random.axes, columns=columns, **label_traits(random))
        if name in self.derived_lines:
            return self.derived(name, raw)
        if name in _CONSTANTS and name not in self.names.data:
            own = self.names.scope.get(name, _CONSTANTS[name])
            if not (np.isscalar(own) and own == _CONSTANTS[name]):
                cause = f"`{name}` could be the constant, or the notebook's own `{name}`."
                remedy = f"Rename the notebook's value, or `del {name}` to use the constant."
                raise ModelError(cause, remedy, span)
            return constant(_CONSTANTS[name], span)
        if (column := self.names.read(name, span)) is None:
            return self._undefined(name, span)
        return column if raw else self.imputation.filled(self, column)

    def _undefined(self, name: str, span: Span) -> Node:
        known = [*self.names.options(name), *self.derived_lines, *self.random_lines]
        otherwise = f"Give it a prior, `{name} ~ ...`, or add it to the data."
        if self.finished:
            usable = dict.fromkeys([*self.random_lines, *self.derived_lines, *self.names.columns])
            otherwise = f"An expression can use the model's names: {listing(usable, 12)}."
        elif table := self.names.table_with(name):
            otherwise = f"It is a column of `{table}`: add `--data {table}`, or pass that as data."
        if name in FUNCTIONS or name in DISTRIBUTIONS:
            otherwise = f"To call the built-in, write `{name}(...)`. {otherwise}"
        if name.endswith(".shape"):
            otherwise = "The rows are counted by `len(X)`, and the columns by `len(X.T)`."
        elif name == "e" and span.text[span.end :].lstrip().startswith(("^", "**")):
            otherwise = "Write `exp(...)`."
        elif name in ("i", "j") and span.text[: span.start].rstrip().endswith(("[", ",")):
            otherwise = f"A line stands for all the rows at once: drop each `[{name}]`."
        remedy = did_you_mean(name, known, "") or why_no_column(name, self.names.data.names())
        raise ModelError(f"`{name}` is not defined.", remedy or otherwise, span)

    def name_over(self, node: Node, axis: Axis) -> str | None:
        """A variable on this axis from which the node is computed."""
        named = {node: name for (name, *_), node in self._derived.items()}
        named.update((random, name) for name, random in self.randoms.items())
        found = (named[n] for n in reversed(ancestors([node])) if n in named and axis in n.axes)
        return next(found, None)

    def levels(self, trees: Sequence[ast.expr]) -> Grouping:
        """The axis of the labels in these columns."""
        name = ", ".join(dotted(tree) or text_of(tree) for tree in trees)
        name = f"levels({name})" if len(trees) > 1 else name
        columns = []
        for tree in trees:
            column = Reader(self).as_given(tree)
            if not isinstance(column, Input) or column.ndim != 1:
                what = describe(column.axes) if isinstance(column, Input) else "not data"
                cause = f"An axis is a size, or a column or list of labels; this is {what}."
                raise ModelError(cause, "Write `a[3]`, `a[group]` or `a[len(x)]`.", span_of(tree))
            columns.append(column)
        if name not in self._axes:
            source = self.names.copies().get(str(dotted(trees[0])))
            listed = len(trees) == 1 and (
                isinstance(trees[0], ast.List) or bool(source and source.listed)
            )
            self._axes[name] = levels_axis(name, columns, listed, self.fitted.levels.get(name))
            self.learned.levels[name] = self._axes[name].coordinates()
        return Grouping(self._axes[name], columns[0])

    def reader(self, statement: Statement, raw: bool = False) -> Reader:
        """A reader for the line, with its declared axes."""
        axes, groupings = [], []
        with self.inside(statement, f"{statement.name}[]"):
            for tree in statement.axes:
                node = Reader(self).as_given(_declared(tree, statement.name))
                if isinstance(node, Input) and node.ndim == 0:
                    axes.append(node.counts or Axis(whole_number(node, "A size")))
                elif isinstance(tree, ast.Call) and dotted(tree.func) == "levels":
                    axes.append(node.axes[0])
                    groupings += [self.levels(tree.args)] if len(tree.args) == 1 else []
                else:
                    groupings.append(self.levels([tree]))
                    axes.append(groupings[-1].axis)
        check_size(tuple(axes), statement.span)
        by_row = any(axis.kind == "rows" for axis in axes)
        return Reader(self, tuple(axes), () if by_row else tuple(groupings), raw)

    def axes_of(self, tree: ast.expr) -> Axes:
        """The declared axes of the variable that a tree names, found without building it."""
        name = str(dotted(tree))
        line = self.derived_lines.get(name) or self.random_lines.get(name)
        return self.reader(line).axes if line and not self.name_is_data(name) else ()

    def derived(self, name: str, raw: bool = False) -> Node:
        """The node of an `=` line."""
        key = name, raw, self.leaves_gaps_open and not raw
        if key not in self._derived:
            line = self.derived_lines[name]
            with self.inside(line, f"={name}" if raw else f"[={name}]" if key[2] else name):
                self._derived[key] = lines.derived(self.reader(line, raw), line)
        return self._derived[key]

    def random(self, name: str) -> Random:
        """The node of a `~` line."""
        if name not in self.randoms:
            line = self.random_lines[name]
            if name in self.derived_lines and not self.name_is_data(name):
                raise ModelError(
                    f"`{name}` is computed from parameters, so it cannot also have a `~` line.",
                    "Put the prior on those parameters, or use `target += logpdf(...)`.",
                    line.span,
                )
            with self.inside(line), self.leaving_gaps_open(False):
                make = lines.observed if self.name_is_data(name) else lines.parameter
                random = make(self.reader(line), line)
            for node, used in gaps.needed(random.dist):
                self.require_present(node, used)
            observed.check_support(random)
            self.randoms[name] = masses.for_line(random, self.given.get(name))
        return self.randoms[name]

    def require_present(self, node: Node, used: Any = np.True_) -> None:
        """Refuse a node that needs entries which are missing."""
        try:
            if self.checks_gaps:
                gaps.require_present(node, self.names.copies(), used)
        except gaps.GapError as error:
            raise self.imputation.reworded(self, error) from None
