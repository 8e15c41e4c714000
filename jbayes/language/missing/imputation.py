"""One value for each gap: a column takes it from the `~` line that observes a copy of the entry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.graph.gaps import GapError, uncovered_gaps
from jbayes.graph.nodes import Input, Node, Random
from jbayes.graph.provenance import Copy, copies_in
from jbayes.graph.ties import Tied
from jbayes.language.cycles import POTENTIAL, CycleError, Step
from jbayes.language.learned import Learned
from jbayes.language.missing.differences import tied
from jbayes.language.missing.filling import filled_from
from jbayes.language.missing.identity import EntryIds
from jbayes.language.missing.overlaps import Observation, check_overlaps
from jbayes.language.names import Names
from jbayes.language.protocols import Resolver


class RecurrenceError(Exception):
    """A line turns out to read its own gaps. The model must be built again, knowing that."""

    def __init__(self, line: str) -> None:
        self.line = line


class Imputation:
    """A builder's record of gaps that are shared between a column and a line of another name."""

    def __init__(self, names: Names, learned: Learned) -> None:
        self.entry_ids, self.learned = EntryIds(names.copies, learned.column_numbers), learned
        self._observations: dict[str, Input] = {}

    def copy(self, names: Names, learned: Learned) -> Imputation:
        """The same finished record, for copies of its names and what was learned."""
        twin = Imputation(names, learned)
        twin._observations = dict(self._observations)
        return twin

    def observations(self, builder: Resolver) -> dict[str, Input]:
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

    def _copies(self, builder: Resolver, column: Input, line: str) -> Iterator[Copy]:
        """The entries of a column that a line observes, under whichever of their names."""
        name, data = str(column.name), self.observations(builder)[line]
        if not self._reads(data, name):
            return
        own = pd.Index(self.entry_ids(name))
        for copy in copies_in(data):
            entries = own.get_indexer(pd.Index(self.entry_ids(str(copy.column.name))[copy.entries]))
            if (entries >= 0).any():
                yield replace(copy, column=column, entries=entries).only(entries >= 0)

    def lines_of(self, builder: Resolver, column: Input) -> list[str]:
        """The lines that impute gaps of the column."""
        name, known = str(column.name), self.learned.imputers
        # The rows to come are gaps too, and a `lag` reads them in a forecast.
        ahead = name in builder.definitions.lagged
        if name not in known and not builder.rebuilding and (ahead or column.missing is not None):
            known[name] = [
                line
                for line in self.observations(builder)
                if any(
                    ahead or np.isnan(column.value.flat[copy.entries]).any()
                    for copy in self._copies(builder, column, line)
                )
            ]
        return known.get(name, [])

    def filled(self, builder: Resolver, column: Input) -> Node:
        """The column, with what other lines impute in its gaps."""
        node: Node = column
        for line in self.lines_of(builder, column):
            recurrent = line in self.learned.recurrent
            if recurrent and builder.provisional:
                continue
            random = builder.declared(line) if recurrent else _imputer(builder, line)
            for copy in self._copies(builder, column, line):
                # New data may supply a value under one of its names only.
                wanted = ~random.known.flat[copy.places] | np.isnan(column.value.flat[copy.entries])
                if wanted.any():
                    value = random.value if isinstance(random, Tied) else random
                    node = filled_from(node, value, copy.only(wanted))
        return node

    def with_ties(self, builder: Resolver, random: Random, data: Input) -> Random:
        """An observed line in which a gap that spoils several entries has one value.

        A graph for other data, or with rows held out, treats those entries as unrelated gaps.
        """
        if builder.rebuilding:
            return random
        recurrent = random.name in self.learned.recurrent
        name = None if recurrent else builder.definitions.unused(f"{random.name}_free")
        return tied(Observation(random, data, self.entry_ids), name)

    def finish(self, builder: Resolver) -> None:
        """Once every line is built, checks that each gap has one value."""
        if builder.rebuilding:
            return
        check_overlaps([
            Observation(builder.random(name), data, self.entry_ids)
            for name, data in self.observations(builder).items()
        ])  # fmt: skip
        # A later expression may read any column, and must do so alike in graphs for other data.
        gappy = [data for data in self.observations(builder).values() if data.missing is not None]
        for name in builder.names.copies() if gappy else ():
            if name not in builder.definitions.random:
                self.lines_of(builder, builder.names.read(name, gappy[0].span))  # type: ignore[arg-type]

    def reworded(self, builder: Resolver, error: GapError) -> GapError:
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


def _imputer(builder: Resolver, line: str) -> Random:
    """Reads a line for its gaps, and notices a cycle that passes through those."""
    try:
        random = builder.random(line)
    except CycleError as error:
        if error.start < len(builder.path):
            raise RecurrenceError(line) from None
        raise
    builder.note_read(line)
    return random
