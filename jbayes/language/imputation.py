"""One value for each gap: a column takes it from the `~` line that observes a copy of the entry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jbayes.errors import ModelError, Span
from jbayes.graph.datums import Datums, Part
from jbayes.graph.filling import chosen, filled_from
from jbayes.graph.gaps import GapError, uncovered_gaps
from jbayes.graph.nodes import Input, Node, Random
from jbayes.graph.ops import label_traits
from jbayes.graph.overlaps import Observation, check_overlaps
from jbayes.graph.provenance import Copy, copies_in
from jbayes.graph.recurrence import Lagged, Recurrence
from jbayes.graph.ties import Tied, tied
from jbayes.language import lines

if TYPE_CHECKING:
    from jbayes.language.builder import Builder


@dataclass(frozen=True)
class Imputers:
    """Which lines impute which columns. A graph for other data keeps to the fitted one's."""

    lines: dict[str, list[str]] = field(default_factory=dict)
    """For a column with no `~` line of its own, the lines that impute gaps of it."""
    recurrent: dict[str, np.ndarray | None] = field(default_factory=dict)
    """The lines that read their own gaps, with a mask of those once it is known."""
    columns: dict[Part, int] = field(default_factory=dict)
    """Equal numbers mark the names of one column."""


class CycleError(ModelError):
    """A line depends on itself. The cycle begins at `start` among the lines being built."""

    def __init__(self, cause: str, remedy: str, span: Span | None, start: int = 0) -> None:
        super().__init__(cause, remedy, span)
        self.start = start


class RecurrenceError(Exception):
    """A line turns out to read its own gaps. The model must be built again, knowing that."""

    def __init__(self, line: str) -> None:
        self.line = line


class Imputation:
    """A builder's record of gaps that are shared between a column and a line of another name."""

    def __init__(self, datums: Datums, imputers: Imputers, fixed: bool) -> None:
        self.datums, self.imputers, self.fixed = datums, imputers, fixed
        self.recurrence = Recurrence()
        self.lagged: dict[str, Lagged] = {}
        self._observations: dict[str, Input] = {}

    def observations(self, builder: Builder) -> dict[str, Input]:
        """The data of every observed line, as it was given."""
        if not self._observations:
            outer, builder.path = builder.path, []
            try:
                self._observations = {
                    name: lines.observations(builder.reader(line), line)
                    for name, line in builder.random_lines.items()
                    if builder.name_is_data(name)
                }
            finally:
                builder.path = outer
        return self._observations

    def _copies(self, builder: Builder, column: Input, line: str) -> Iterator[Copy]:
        """The entries of a column that a line observes, under whichever of their names."""
        name, data = str(column.name), self.observations(builder)[line]
        numbers = set(self.datums.columns(name))
        if not any(numbers.intersection(self.datums.columns(other)) for other in data.columns):
            return
        own = pd.Index(self.datums(name))
        for copy in copies_in(data):
            entries = own.get_indexer(pd.Index(self.datums(str(copy.column.name))[copy.entries]))
            if (entries >= 0).any():
                yield replace(copy, column=column, entries=entries).only(entries >= 0)

    def lines_of(self, builder: Builder, column: Input) -> list[str]:
        """The lines that impute gaps of the column."""
        name, known = str(column.name), self.imputers.lines
        if name not in known and not self.fixed and column.missing is not None:
            known[name] = [
                line
                for line in self.observations(builder)
                if any(
                    column.missing.flat[copy.entries].any()
                    for copy in self._copies(builder, column, line)
                )
            ]
        return known.get(name, [])

    def filled(self, builder: Builder, column: Input) -> Node:
        """The column, with what other lines impute in its gaps."""
        node: Node = column
        for line in self.lines_of(builder, column):
            recurrent = line in self.imputers.recurrent
            if recurrent and builder.leaves_gaps_open:
                continue
            with _watching(builder, line, recurrent):
                random = self.lagged_of(builder, line) if recurrent else builder.random(line)
            if builder.path and not recurrent:
                builder.reads[builder.path[-1]].add(line)
            for copy in self._copies(builder, column, line):
                # New data may supply a value under one of its names only.
                wanted = ~random.known.flat[copy.places]
                if not recurrent:
                    wanted |= np.isnan(column.value.flat[copy.entries])
                if wanted.any():
                    value = random.value if isinstance(random, Tied) else random
                    node = filled_from(node, value, copy.only(wanted))
        return node

    def with_ties(self, builder: Builder, random: Random, data: Input) -> Random:
        """An observed line in which a gap that spoils several entries has one value.

        A graph for other data, or with rows held out, treats those entries as unrelated gaps.
        """
        if self.fixed:
            return random
        recurrent = random.name in self.imputers.recurrent
        name = None if recurrent else _unused(builder, f"{random.name}_free")
        return tied(Observation(random, data, self.datums), name)

    def stand_in(self, random: Random) -> Random | None:
        """The variable that the sampler moves in place of a line's gaps, if there is one."""
        return random.free if isinstance(random, Tied) else self.lagged.get(random.name)

    def lagged_of(self, builder: Builder, name: str) -> Lagged:
        """The variable that holds the gaps of a line which reads them."""
        if name not in self.lagged:
            line = builder.random_lines[name]
            with builder.inside(line, f"[{name}]"), builder.leaving_gaps_open(True):
                provisional = lines.observed(builder.reader(line), line)
            data, gaps = builder.given[name].value, self.imputers.recurrent[name]
            if gaps is None:
                self.imputers.recurrent[name] = np.isnan(data)
            else:
                data = _with_fitted_gaps(data, gaps)
            self.lagged[name] = Lagged(
                name=_unused(builder, f"{name}_lagged"),
                dist=provisional.dist,
                data=data,
                axes=provisional.axes,
                span=provisional.span,
                recurrence=self.recurrence,
                **label_traits(provisional),
            )
        return self.lagged[name]

    def recurrent_value(self, builder: Builder, name: str) -> Node:
        """What the name of a line that reads its own gaps stands for."""
        if name in builder.path:
            return builder.random(name)  # It refuses the cycle.
        if builder.leaves_gaps_open:
            return self.observations(builder)[name]
        lagged = self.lagged_of(builder, name)
        if not self.fixed:
            return lagged
        random = builder.random(name)
        return random if builder.hidden.get(name) is True else chosen(~lagged.known, lagged, random)

    def finish(self, builder: Builder) -> None:
        """Completes the record once every line is built, and checks that each gap has one value."""
        for name in self.imputers.recurrent:
            self.recurrence.lines[self.lagged_of(builder, name)] = builder.random(name)
        if self.fixed:
            return
        check_overlaps([
            Observation(builder.random(name), data, self.datums)
            for name, data in self.observations(builder).items()
        ])  # fmt: skip
        self.recurrence.check()
        # A later expression may read any column, and must do so alike in graphs for other data.
        gappy = [data for data in self.observations(builder).values() if data.missing is not None]
        for name in builder.names.copies() if gappy else ():
            if name not in builder.random_lines:
                self.lines_of(builder, builder.names.read(name, gappy[0].span))  # type: ignore[arg-type]

    def reworded(self, builder: Builder, error: GapError) -> GapError:
        """The error for an open gap, with a remedy that gives no datum a second `~` line."""
        name, span = error.column, error.span
        column = builder.names.read(name, span) if name and span else None
        if column is None or column.missing is None:
            return error
        numbers = set(self.datums.columns(name))
        readers = [
            line
            for line, data in self.observations(builder).items()
            if any(numbers.intersection(self.datums.columns(other)) for other in data.columns)
        ]
        if not readers:
            if builder.path[-1:] != ["+="]:
                return error
            remedy = (
                f"If this term is the likelihood of `{name}`, write `{name} ~ ...` in place of the"
                f" term, and the gaps are imputed. If it is not:\n{error.remedy}"
            )
            return GapError(error.cause, remedy, span, name)
        if by_level := next((line for line in readers if line in builder.grouped), None):
            remedy = f"`{by_level}` imputes it once for each level. Write this in terms of that."
            return GapError(error.cause, remedy, span, name)
        covered = np.zeros(column.shape, bool)
        for line in readers:
            for copy in self._copies(builder, column, line):
                covered.flat[copy.entries] = True
        return uncovered_gaps(column, covered, readers[0], span)


def _unused(builder: Builder, name: str) -> str:
    while name in builder.random_lines or name in builder.derived_lines:
        name += "_"
    return name


@contextmanager
def _watching(builder: Builder, line: str, recurrent: bool) -> Iterator[None]:
    """Notices a cycle that passes through the gaps of this line."""
    depth = len(builder.path)
    try:
        yield
    except CycleError as error:
        if error.start < depth and not recurrent:
            raise RecurrenceError(line) from None
        raise


def _with_fitted_gaps(data: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The data, missing only where the fit imputed it. A gap in a new row stays open."""
    corner = tuple(map(slice, np.minimum(data.shape, gaps.shape)))
    fitted = np.zeros(data.shape, bool)
    fitted[corner] = gaps[corner]
    present = data[~np.isnan(data)]
    return np.where(np.isnan(data) & ~fitted, present[0] if present.size else 1.0, data)
