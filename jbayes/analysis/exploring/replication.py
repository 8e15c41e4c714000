"""An outcome's observations beside their replicates, for few enough rows to answer at once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from jbayes.analysis.exploring import checks
from jbayes.analysis.posterior import Posterior
from jbayes.analysis.prediction import Simulation, thinned
from jbayes.errors import ModelError
from jbayes.graph.evaluate import probe
from jbayes.graph.nodes import Random

if TYPE_CHECKING:
    from jbayes.graph import Variable

Kind = Literal["continuous", "counts", "binary", "labels"]
MOST_ENTRIES = 4000


def kind_of(variable: Variable) -> tuple[Kind, pd.Index | None]:
    """What sort of values a variable takes, and their labels if they have any."""

    node, labels = variable.node, variable.labels
    if labels is None and isinstance(node, Random) and node.dist.discrete:
        low, high = probe(node).bounds()
        if node.dist.categories:
            labels = pd.RangeIndex(node.dist.categories.size)
        elif np.all(low == 0) and np.all(high == 1):
            labels = pd.RangeIndex(2)
        else:
            return "counts", None
    if labels is None:
        return ("binary", pd.RangeIndex(2)) if node.boolean else ("continuous", None)
    return "binary" if len(labels) == 2 else "labels", labels


def event(name: str, labels: pd.Index) -> str:
    """In words, the second value of a binary variable."""
    return f"{name} = {labels[1]}"


def subsample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows, in order. They are drawn at random, but the same each time."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def draws_for(entries: int) -> int:
    """How many replicates of so many values can be made and summarised while a user waits."""
    return 1000 if entries <= 500 else 500 if entries <= 1500 else 250


def exactly(posterior: Posterior, count: int) -> Posterior:
    """So many evenly spaced draws. If there are fewer, such as one mode, they are repeated."""
    few = thinned(posterior, count)
    again = np.arange(count) % few.shape[1]
    draws = replace(few.draws, x=few.draws.x[:, again], z=few.draws.z[:, again])
    return Posterior(few.compiled, draws, few.seed)


def pooled(values: np.ndarray) -> np.ndarray:
    """(chain, draw, ...) values as a (draw, entry) matrix."""
    return values.reshape(values.shape[0] * values.shape[1], -1)


@dataclass(frozen=True, eq=False)
class Replication:
    """The present values of some rows of an outcome, and (draw, value) replicates of them."""

    name: str
    kind: Kind
    labels: Any
    ordered: bool
    rows: np.ndarray
    """The row of each value."""
    entries: np.ndarray
    """Each value's flat position in the outcome."""
    observed: np.ndarray
    replicates: np.ndarray
    expected: np.ndarray | None
    """For a binary outcome, the (draw, value) chances of its second value."""
    legend: str
    notes: list[str]

    @cached_property
    def chances(self) -> np.ndarray:
        """The (value, label) predictive probabilities."""
        if self.expected is None:
            return checks.tallies(self.replicates.T, len(self.labels)) / len(self.replicates)
        chance = self.expected.mean(axis=0)
        return np.stack([1 - chance, chance], axis=1)

    @property
    def event(self) -> str:
        return event(self.name, self.labels)


def replicate(
    simulation: Simulation,
    name: str,
    among: np.ndarray | None = None,
    legend: str = "observed",
    most: int = MOST_ENTRIES,
) -> Replication:
    """Replicates of the rows that the mask `among` chooses, or of a sample if they are many."""
    variable = simulation.graph.variables[name]
    given = np.atleast_1d(simulation.observed(name))
    table = given.reshape(len(given), -1)
    rows = np.flatnonzero(~np.isnan(table).all(axis=1) & (True if among is None else among))
    if not len(rows):
        raise ModelError(f"There is no value of `{name}` here to compare with replicates.")
    some = subsample(rows, max(most // table.shape[1], 1))
    notes = list(simulation.notes)
    if len(some) < len(rows):
        notes.append(f"This uses a random sample of {len(some):,} of the {len(rows):,} rows.")
    node = simulation.rows(name, some)
    present = subsample(np.flatnonzero(~np.isnan(table[some])), most)
    replicates = pooled(simulation.values(node))[:, present]
    usable = np.isfinite(replicates).all(axis=1)
    if not usable.any():
        cause = f"No replicate of `{name}` is finite: its arguments overflow or leave their domain."
        raise ModelError(cause, "Narrow the priors.")
    if not usable.all():
        notes.append(
            f"{np.sum(~usable):,} of {len(usable):,} replicates are left out, because the"
            f" arguments of `{name}` overflow or leave their domain."
        )
    kind, labels = kind_of(variable)
    expected = pooled(simulation.mean(node))[usable][:, present] if kind == "binary" else None
    at, inner = np.divmod(present, table.shape[1])
    return Replication(
        name,
        kind,
        labels,
        ordered=kind != "labels" or variable.node.ordered,
        rows=some[at],
        entries=some[at] * table.shape[1] + inner,
        observed=table[some[at], inner],
        replicates=replicates[usable],
        expected=expected if expected is not None and np.isfinite(expected).all() else None,
        legend=legend,
        notes=notes,
    )
