"""Refusing models in which one datum is observed twice, or one gap gets two values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.dependence import behind
from jbayes.graph.nodes import Input, Random, causes
from jbayes.graph.provenance import copies_in, gaps_behind
from jbayes.language.missing.identity import EntryIds

_BY_NAME = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Observation:
    """A `~` line, and the data on its left as it was given."""

    random: Random
    data: Input
    entry_ids: EntryIds

    @cached_property
    def copied(self) -> _BY_NAME:
        """By column, the entries that it observes, as they are or transformed one to one."""
        found: dict[str, np.ndarray] = {}
        for copy in copies_in(self.data):
            name = str(copy.column.name)
            found[name] = np.append(found.get(name, _NONE), self.entry_ids(name)[copy.entries])
        return found

    @cached_property
    def events(self) -> np.ndarray:
        """For each entry, the number of its event, counted from 1."""
        shape = [axis.size for axis in self.random.events]
        numbers = np.arange(1, math.prod(shape) + 1).reshape(shape)
        return numbers[(..., *[None] * len(self.random.dist.event))]

    @cached_property
    def gaps(self) -> _BY_NAME:
        """By column, the gaps for which it imputes a value, or something computed from one."""
        found: dict[str, np.ndarray] = {}
        for source, marks in gaps_behind(self.data, self.events).items():
            for name in source.columns if marks.any() else ():
                # Which gaps a notebook function read is not known, so all of them count.
                gaps = np.isnan(self.entry_ids.copies()[name].values)
                used = np.ravel(gaps if source.name is None else marks > 0)
                found[name] = np.append(found.get(name, _NONE), self.entry_ids(name)[used])
        return found

    @cached_property
    def spreads_gaps(self) -> bool:
        """Whether some gap leaves entries of several events missing."""
        if self.data.recipe is None or self.data.missing is None:
            return False
        top = int(self.events.max()) + 1
        last, first = (gaps_behind(self.data, marks) for marks in (self.events, top - self.events))
        ids, events = [_NONE], [_NONE]
        for source, marks in last.items():
            used = np.ravel(marks > 0)
            # The entries of a notebook function's result stand for themselves.
            own = self.entry_ids(source.name) if source.name else -1 - np.arange(source.size)
            ids += [own[used], own[used]]
            events += [marks.ravel()[used], top - first[source].ravel()[used]]
        pairs = np.unique(np.stack([np.concatenate(ids), np.concatenate(events)]), axis=1)
        return len(np.unique(pairs[0])) < pairs.shape[1]

    @cached_property
    def unknowns(self) -> set[Random]:
        """The parameters that its distribution rests on."""
        read = behind(causes(self.random))
        return {node for node in read if isinstance(node, Random) and node.data is None}

    def columns(self) -> set[int]:
        return {number for name in self.data.columns for number in self.entry_ids.columns(name)}


_NONE = np.zeros(0, np.int64)


def check_overlaps(observations: list[Observation]) -> None:
    """Refuse two values for a gap, and a datum that informs one parameter through two lines."""
    if len(observations) < 2:
        return
    columns = {observation: observation.columns() for observation in observations}
    for a, b in itertools.combinations(observations, 2):
        if columns[a].isdisjoint(columns[b]):
            continue
        if name := _shared(a.gaps, b.gaps):
            fault = f"impute the same gaps of `{name}`, which would get two values"
            raise _twice(a, b, name, fault)
        if a.unknowns & b.unknowns and (name := _shared(a.copied, b.copied)):
            fault = f"observe the same values of `{name}`, which would count twice"
            raise _twice(a, b, name, fault)


def _shared(a: _BY_NAME, b: _BY_NAME) -> str | None:
    """A column that has entries in both."""
    others = np.concatenate([_NONE, *b.values()])
    return next((name for name, own in a.items() if np.isin(own, others).any()), None)


def _twice(a: Observation, b: Observation, name: str, fault: str) -> ModelError:
    remedy = (
        f"Keep one `~` line for each value. Wherever else `{name}` is used, its gaps take the"
        " values that that line imputes."
    )
    if not all(name in each.copied or each.data.name for each in (a, b)):
        remedy = (
            "Observe each column once, and move the arithmetic to the right: `after ~ Normal(before"
            " + change, s)`. Or drop the rows with gaps yourself."
        )
    cause = f"`{a.random.name}` on line {a.random.span.line} and `{b.random.name}` both {fault}."
    return ModelError(cause, remedy, b.random.span)
