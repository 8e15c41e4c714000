"""One value for each gap: a column takes it from the `~` line that observes a copy of the entry."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jbayes.graph.gaps import GapError, uncovered_gaps
from jbayes.graph.nodes import Input, Node, Random
from jbayes.graph.ops import chosen, label_traits
from jbayes.graph.provenance import Copy, copies_in
from jbayes.graph.recurrence import Lagged, Recurrence
from jbayes.graph.ties import Tied
from jbayes.language.cycles import POTENTIAL, CycleError, Stage, Step
from jbayes.language.definitions import Definitions
from jbayes.language.grouping import Grouping
from jbayes.language.missing.differences import tied
from jbayes.language.missing.filling import filled_from
from jbayes.language.missing.identity import EntryIds
from jbayes.language.missing.imputers import Imputers
from jbayes.language.missing.overlaps import Observation, check_overlaps
from jbayes.language.names import Names
from jbayes.language.syntax import Statement


class LineBuilder(Protocol):
    """What imputation needs of the `Builder`, which documents each member."""

    names: Names
    definitions: Definitions
    path: list[Step]
    hidden: Mapping[str, Any]
    given: dict[str, Input]
    grouped: dict[str, tuple[Grouping, ...]]

    def inside(self, line: Statement, stage: Stage) -> AbstractContextManager[None]: ...
    def note_read(self, name: str) -> None: ...
    def random(self, name: str) -> Random: ...
    def observed(self, line: Statement) -> Random: ...
    def observations(self, line: Statement) -> Input: ...


class RecurrenceError(Exception):
    """A line turns out to read its own gaps. The model must be built again, knowing that."""

    def __init__(self, line: str) -> None:
        self.line = line


class Imputation:
    """A builder's record of gaps that are shared between a column and a line of another name."""

    def __init__(self, names: Names, imputers: Imputers, fixed: bool) -> None:
        self.entry_ids, self.imputers = EntryIds(names.copies, imputers.columns), imputers
        self.fixed = fixed
        """Whether `imputers` is that of a fitted graph, and so takes no more lines."""
        self.leaves_gaps_open = False
        """Whether the gaps of recurrent lines are read as gaps, before those have a variable."""
        self.recurrence = Recurrence()
        self.lagged: dict[str, Lagged] = {}
        self._observations: dict[str, Input] = {}

    def copy(self, names: Names, imputers: Imputers) -> Imputation:
        """The same finished record, for copies of its names and its imputers."""
        twin = Imputation(names, imputers, self.fixed)
        twin.recurrence, twin.lagged = self.recurrence, dict(self.lagged)
        twin._observations = dict(self._observations)
        return twin

    @contextmanager
    def leaving_gaps_open(self, leaves: bool) -> Iterator[None]:
        """Sets `leaves_gaps_open` for a while."""
        outer, self.leaves_gaps_open = self.leaves_gaps_open, leaves
        try:
            yield
        finally:
            self.leaves_gaps_open = outer

    def observations(self, builder: LineBuilder) -> dict[str, Input]:
        """The data of every observed line, as it was given."""
        if not self._observations:
            outer, builder.path = builder.path, []
            try:
                lines = builder.definitions.observed()
                self._observations = {line.name: builder.observations(line) for line in lines}
            finally:
                builder.path = outer
        return self._observations

    def _reads(self, data: Input, name: str) -> bool:
        """Whether a line's data is computed from a column, under whichever of its names."""
        numbers = set(self.entry_ids.columns(name))
        return any(numbers.intersection(self.entry_ids.columns(other)) for other in data.columns)

    def _copies(self, builder: LineBuilder, column: Input, line: str) -> Iterator[Copy]:
        """The entries of a column that a line observes, under whichever of their names."""
        name, data = str(column.name), self.observations(builder)[line]
        if not self._reads(data, name):
            return
        own = pd.Index(self.entry_ids(name))
        for copy in copies_in(data):
            entries = own.get_indexer(pd.Index(self.entry_ids(str(copy.column.name))[copy.entries]))
            if (entries >= 0).any():
                yield replace(copy, column=column, entries=entries).only(entries >= 0)

    def lines_of(self, builder: LineBuilder, column: Input) -> list[str]:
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

    def filled(self, builder: LineBuilder, column: Input) -> Node:
        """The column, with what other lines impute in its gaps."""
        node: Node = column
        for line in self.lines_of(builder, column):
            recurrent = line in self.imputers.recurrent
            if recurrent and self.leaves_gaps_open:
                continue
            with _watching(builder, line, recurrent):
                random = self.lagged_of(builder, line) if recurrent else builder.random(line)
            if not recurrent:
                builder.note_read(line)
            for copy in self._copies(builder, column, line):
                # New data may supply a value under one of its names only.
                wanted = ~random.known.flat[copy.places]
                if not recurrent:
                    wanted |= np.isnan(column.value.flat[copy.entries])
                if wanted.any():
                    value = random.value if isinstance(random, Tied) else random
                    node = filled_from(node, value, copy.only(wanted))
        return node

    def with_ties(self, builder: LineBuilder, random: Random, data: Input) -> Random:
        """An observed line in which a gap that spoils several entries has one value.

        A graph for other data, or with rows held out, treats those entries as unrelated gaps.
        """
        if self.fixed:
            return random
        recurrent = random.name in self.imputers.recurrent
        name = None if recurrent else builder.definitions.unused(f"{random.name}_free")
        return tied(Observation(random, data, self.entry_ids), name)

    def stand_in(self, random: Random) -> Random | None:
        """The variable that the sampler moves in place of a line's gaps, if there is one."""
        return random.free if isinstance(random, Tied) else self.lagged.get(random.name)

    def lagged_of(self, builder: LineBuilder, name: str) -> Lagged:
        """The variable that holds the gaps of a line which reads them."""
        if name not in self.lagged:
            line = builder.definitions.random[name]
            with builder.inside(line, "gaps open"), self.leaving_gaps_open(True):
                provisional = builder.observed(line)
            data, gaps = builder.given[name].value, self.imputers.recurrent[name]
            if gaps is None:
                self.imputers.recurrent[name] = np.isnan(data)
            else:
                data = _with_fitted_gaps(data, gaps)
            self.lagged[name] = Lagged(
                name=builder.definitions.unused(f"{name}_lagged"),
                dist=provisional.dist,
                data=data,
                axes=provisional.axes,
                span=provisional.span,
                recurrence=self.recurrence,
                **label_traits(provisional),
            )
        return self.lagged[name]

    def recurrent_value(self, builder: LineBuilder, name: str) -> Node:
        """What the name of a line that reads its own gaps stands for."""
        if Step(name) in builder.path:
            return builder.random(name)  # It refuses the cycle.
        if self.leaves_gaps_open:
            return self.observations(builder)[name]
        lagged = self.lagged_of(builder, name)
        if not self.fixed:
            return lagged
        random = builder.random(name)
        return random if builder.hidden.get(name) is True else chosen(~lagged.known, lagged, random)

    def finish(self, builder: LineBuilder) -> None:
        """Completes the record once every line is built, and checks that each gap has one value."""
        for name in self.imputers.recurrent:
            self.recurrence.lines[self.lagged_of(builder, name)] = builder.random(name)
        if self.fixed:
            return
        check_overlaps([
            Observation(builder.random(name), data, self.entry_ids)
            for name, data in self.observations(builder).items()
        ])  # fmt: skip
        self.recurrence.check()
        # A later expression may read any column, and must do so alike in graphs for other data.
        gappy = [data for data in self.observations(builder).values() if data.missing is not None]
        for name in builder.names.copies() if gappy else ():
            if name not in builder.definitions.random:
                self.lines_of(builder, builder.names.read(name, gappy[0].span))  # type: ignore[arg-type]

    def reworded(self, builder: LineBuilder, error: GapError) -> GapError:
        """The error for an open gap, with a remedy that gives no datum a second `~` line."""
        name, span = error.column, error.span
        column = builder.names.read(name, span) if name and span else None
        if column is None or column.missing is None:
            return error
        readers = [n for n, data in self.observations(builder).items() if self._reads(data, name)]
        if not readers:
            if builder.path[-1:] != [Step(POTENTIAL)]:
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


@contextmanager
def _watching(builder: LineBuilder, line: str, recurrent: bool) -> Iterator[None]:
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
