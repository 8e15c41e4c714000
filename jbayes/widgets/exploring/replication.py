"""An outcome's observations beside their replicates, for few enough rows to answer at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.errors import ModelError, listing
from jbayes.graph import Variable
from jbayes.graph.axes import where_in
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random
from jbayes.graph.ops import constant
from jbayes.graph.rows import any_in_row
from jbayes.prediction import Simulation
from jbayes.prediction.outcomes import require_possible
from jbayes.widgets.estimates import count_positions, pooled, subsample
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.censoring import FollowUp, flags_of
from jbayes.widgets.exploring.spacing import is_skewed
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Omission

Kind = Literal["continuous", "counts", "binary", "labels"]
MOST_ENTRIES = 2500
"""Of more values than this, a random sample is replicated."""
_MOST_COPIES = 1_000_000
HUGE = 1e150
"""Past this, a value's square overflows."""
_CENSORED_ALIKE = (
    "For survival and the statistic, the replicates are censored as the data is. Elsewhere,"
)


def kind_of(variable: Variable) -> tuple[Kind, pd.Index | None]:
    """What sort of values a variable takes, and their labels if they have any."""
    node, labels = variable.node, variable.labels
    if labels is None and isinstance(node, Random) and node.dist.discrete:
        low, high = before_sampling(node).bounds()
        if node.dist.categories:
            labels = pd.RangeIndex(node.dist.categories.size)
        elif np.all(low == 0) and np.all(high == 1):
            labels = pd.RangeIndex(2)
        else:
            return "counts", None
    if labels is None:
        return ("binary", pd.RangeIndex(2)) if node.boolean else ("continuous", None)
    return "binary" if len(labels) == 2 else "labels", labels


def on_log_axis(variable: Variable, drawn: np.ndarray | None = None) -> bool:
    """Whether an outcome's data is skewed, and a log axis would hold its predictions.

    Counts can be 0, and censoring hides a tail, so for those it depends on what is `drawn`.
    """
    node, data = variable.node, variable.data
    if data is None or not isinstance(node, Random) or np.isnan(data).all():
        return False
    if node.dist.discrete:
        positive = kind_of(variable)[0] == "counts" and drawn is not None and drawn.min() > 0
    else:
        positive = bool(np.all(before_sampling(node).bounds()[0] >= 0))
    low, median, high = np.nanquantile(data, [0, 0.5, 1])
    if positive and flags_of(node) and drawn is not None:
        high = np.fmax(high, np.quantile(drawn, 0.99, method="lower"))
    return positive and is_skewed(low, median, high)


def event(name: str, labels: pd.Index) -> str:
    """The event whose probability a binary variable models, as text: "survived = yes"."""
    return f"{axis_label(name)} = {as_text(labels)[1]}"


def draws_for(entries: int) -> int:
    """How many replicates of so many values can be made and summarised while a user waits."""
    return 1000 if entries <= 500 else 500 if entries <= 1200 else 200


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
    log: bool = False
    follow_up: FollowUp | None = None
    """The values as they were recorded, if some are censored and all of those on the right."""

    @cached_property
    def replicated_follow_up(self) -> FollowUp:
        assert self.follow_up is not None
        return self.follow_up.applied_to(self.replicates)

    @cached_property
    def chances(self) -> np.ndarray:
        """The (value, label) predictive probabilities."""
        if self.expected is None:
            return count_positions(self.replicates.T, len(self.labels)) / len(self.replicates)
        chance = self.expected.mean(axis=0)
        return np.stack([1 - chance, chance], axis=1)

    @property
    def event(self) -> str:
        return event(self.name, self.labels)


def require_held_out(simulation: Simulation, name: str) -> None:
    """Refuse held-out values that the fit would have refused, or that lack censoring flags."""
    variable = simulation.graph.variables[name]
    require_possible(simulation.graph, simulation.extension.new, name)
    present = ~np.isnan(simulation.observed(name))
    recorded = np.atleast_1d(present | np.isfinite(simulation.intervals(name)).any(axis=0))
    if (weights := simulation.weights(name)) is not None:
        unsound = any_in_row(recorded) & ~(np.isfinite(weights) & (weights >= 0))
        if unsound.any():
            raise ModelError(
                f"In the new data, the weight of `{name}` is missing, negative or infinite"
                f"{where_in(simulation.node(name).axes[:1], unsound)}.",
                "Give each row a finite weight from 0 up, or leave the column out.",
                variable.span,
            )
    if not recorded.any():
        remedy = "Add the held-out values, or call `predict` to predict without them."
        raise ModelError(f"The new data has no values of `{name}` to check.", remedy)
    sides = _censoring(simulation, variable)
    if sides is not None and (unknown := present & np.isnan(sides)).any():
        flags = sorted({column for flag, _ in flags_of(variable.node) for column in flag.columns})
        raise ModelError(
            f"The new data does not say whether `{name}` is censored"
            f"{where_in(simulation.node(name).axes, unknown)}.",
            f"Give it {listing(f'`{flag}`' for flag in flags)} for each value, as in the fit.",
            variable.span,
        )


def replicate(
    simulation: Simulation, name: str, among: np.ndarray | None, legend: str
) -> Replication:
    """Replicates of the rows or entries that the mask `among` chooses, or of a sample of them."""
    variable = simulation.graph.variables[name]
    if simulation.extension.new.tables:
        require_held_out(simulation, name)
    given, ends, copies = _as_recorded(simulation, name)
    table = given.reshape(len(given), -1)
    if among is not None:
        table = np.where(among.reshape(len(table), -1), table, np.nan)
    rows = np.flatnonzero(~np.isnan(table).all(axis=1))
    if not len(rows):
        raise ModelError(f"There is no value of `{name}` here to compare with replicates.")
    rows = np.repeat(rows, copies[rows])
    some = subsample(rows, max(MOST_ENTRIES // table.shape[1], 1))
    notes = list(simulation.notes)
    if len(some) < len(rows):
        notes.append(
            Omission(f"This uses a random sample of {len(some):,} of the {len(rows):,} rows.")
        )
    node = simulation.rows(name, some)
    present = subsample(np.flatnonzero(~np.isnan(table[some])), MOST_ENTRIES)
    replicates = pooled(simulation.values(node))[:, present]
    usable = (np.abs(replicates) < HUGE).all(axis=1)
    if not usable.any():
        cause = f"No replicate of `{name}` is finite: its arguments overflow or leave their domain."
        raise ModelError(cause, "Narrow the priors.")
    if not usable.all():
        notes.append(
            Omission(
                f"{np.sum(~usable):,} of {len(usable):,} replicates are left out, because the"
                f" arguments of `{name}` overflow or leave their domain."
            )
        )
    kind, labels = kind_of(variable)
    expected = pooled(simulation.mean(node))[usable][:, present] if kind == "binary" else None
    at, inner = np.divmod(present, table.shape[1])
    entries, replicates = some[at] * table.shape[1] + inner, replicates[usable]
    sides = _censoring(simulation, variable)
    sides = np.zeros(len(entries)) if sides is None else np.nan_to_num(sides.ravel()[entries])
    low, high = (end.ravel()[entries] for end in ends)
    sides = np.where(np.isfinite(low), 1, np.where(np.isfinite(high), -1, sides))
    recorded, follow_up = table.ravel()[entries], None
    if sides.any():
        note = (
            f"each of the {np.count_nonzero(sides):,} censored values is completed by a draw from"
            " the model beyond its bound."
        )
        if kind == "continuous" and sides.min() >= 0 and not np.isfinite(high).any():
            follow_up = FollowUp(recorded, sides > 0)
        notes.append(Omission(f"{_CENSORED_ALIKE} {note}" if follow_up else note.capitalize()))
    return Replication(
        name,
        kind,
        labels,
        ordered=kind != "labels" or variable.node.ordered,
        rows=some[at],
        entries=entries,
        observed=checks.impute_censored(recorded, sides, replicates, high),
        replicates=replicates,
        expected=expected if expected is not None and np.isfinite(expected).all() else None,
        legend=legend,
        notes=notes,
        log=on_log_axis(variable, replicates),
        follow_up=follow_up,
    )


def _as_recorded(simulation: Simulation, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, with a bound for any that has an interval; the intervals; and each row's copies.

    Only whole weights stand for copies, and their number is held to what a sample of them needs.
    """
    given = np.atleast_1d(simulation.observed(name))
    ends, copies = simulation.intervals(name).reshape(2, *given.shape), np.ones(len(given), int)
    given = np.where(np.isfinite(ends).any(axis=0), np.where(np.isfinite(ends[0]), *ends), given)
    if (weights := simulation.weights(name)) is not None:
        weights = np.where(np.isfinite(weights) & (weights > 0), weights, 0)
        weights = weights if np.all(weights % 1 == 0) else 1.0 * (weights > 0)
        totals = np.cumsum([0, *weights]) * min(1, _MOST_COPIES / max(weights.sum(), 1))
        copies = np.diff(np.round(totals)).astype(int)
    return given, ends, copies


def _censoring(simulation: Simulation, variable: Variable) -> np.ndarray | None:
    """1 where a recorded value is only a lower bound, -1 where an upper one, and NaN if unknown."""
    flags = [sign * flag.value for flag, sign in flags_of(variable.node)]
    if not flags:
        return None
    sides = constant(np.broadcast_to(sum(flags), variable.shape), variable.span, variable.axes)
    return simulation.extension.new_part(sides).value  # type: ignore[attr-defined]
