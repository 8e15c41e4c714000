"""The nodes that say how the entries of an axis follow one another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from jbayes.graph.nodes import Input
from jbayes.library.series import Series


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Previous(Input):
    """For each entry of its one axis, the position of the entry before it, or -1 for none."""

    times: pd.Index
    """Each entry's value of `along`, or else its label on the axis."""
    groups: pd.Index | None = None
    """Each entry's value of `by`."""
    along: str | None = None
    """The `along=` expression, as written."""
    by: tuple[str, ...] = ()
    """The `by=` expressions, as written."""

    @cached_property
    def series(self) -> Series:
        return Series(self.value.astype(int))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Earlier(Input):
    """The index of a `lag`: the position of the entry `k` steps before, or else the entry's own."""

    previous: Previous
    k: int


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class NoStart(Input):
    """The NaN that a `lag` without `init` has at the start of a series."""
