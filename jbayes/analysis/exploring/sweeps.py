"""Predictions along one predictor, with the others held at a chosen point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.analysis.exploring import checks
from jbayes.analysis.exploring.predictors import Predictor, new_rows
from jbayes.analysis.exploring.replication import pooled
from jbayes.analysis.prediction import Simulation
from jbayes.analysis.selection import Selection
from jbayes.graph.nodes import Random, causes, in_order, mixes_rows

if TYPE_CHECKING:
    from jbayes.graph import Graph, Variable

MOST_GROUPS = 100
MOST_ROWS = 150
MOST_ENTRIES = 12

Point = Mapping[Predictor, float]
"""A value for each predictor: NaN if it is unknown, and past a group's levels for a new group."""
Simulate = Callable[[Any], Simulation]
"""From new data, or None for the fitted rows, to a lazy simulation."""


@dataclass(frozen=True)
class Response:
    """A variable with a value for each row, or one column of it."""

    variable: Variable
    place: int

    @property
    def observed(self) -> np.ndarray | None:
        data = self.variable.data
        return (
            None if data is None else np.atleast_2d(data.T).T.reshape(self.rows, -1)[:, self.place]
        )

    @property
    def rows(self) -> int:
        return self.variable.shape[0] if self.variable.shape else 1


def responses(graph: Graph) -> dict[str, Response]:
    """What can be explored, by name: the outcomes, then whatever else varies from row to row."""

    found = {}
    for variable in sorted(graph.variables.values(), key=lambda each: not each.is_outcome):
        kinds = [axis.kind for axis in variable.axes]
        rowwise = kinds[:1] == ["rows"] and "rows" not in kinds[1:]
        if variable.is_outcome or (rowwise and variable.role in ("derived", "parameter")):
            inner = variable.axes[1:]
            count = min(int(np.prod(variable.shape[1:])), MOST_ENTRIES)
            names = Selection(variable.name, variable.node, inner, np.arange(count)).names()
            found |= {name: Response(variable, place) for place, name in enumerate(names)}
    return found


def goes_by_position(variable: Variable) -> bool:
    """Whether its rows depend on their order, so that new rows would come after the fitted ones.

    A Gaussian process ties its rows together too, but by their inputs.
    """

    if variable.axes and variable.axes[0].kind != "rows":
        return True
    tied = [node for node in in_order([variable.node], causes) if mixes_rows(node)]
    families = [node.dist.family.__name__ for node in tied if isinstance(node, Random)]
    return bool(tied) and "MvNormal" not in families


@dataclass(frozen=True)
class Sweep:
    """(draw, place) values at the places `x`, and in the last column at the chosen point."""

    x: np.ndarray
    predicted: np.ndarray | None
    """None for a quantity that has no distribution of its own."""
    expected: np.ndarray
    even: bool = False
    """Whether the places are an even grid, along which curves are smooth but for steps."""

    def centre(self) -> np.ndarray:
        """The expected value at each place."""
        values = self.expected[:, :-1]
        return self._steady(values.mean(axis=0), 3 * values.std(axis=0) / len(values) ** 0.5)

    def bands(
        self, values: np.ndarray, masses: np.ndarray, whole: bool = False
    ) -> list[np.ndarray]:
        """The (mass, place) ends of the intervals of `predicted` or of `expected`."""
        low, high = checks.intervals(values[:, :-1], masses)
        if whole:
            return [self._median(end) for end in (low, high)]
        # Three standard errors of a Normal's quantile, nearly, at each of the masses.
        error = 0.85 * (high - low) / np.sqrt(len(values) * masses * (1 - masses) ** 0.7)[:, None]
        return [self._steady(end, 0.6 * error) for end in (low, high)]

    def chances(self, labels: int) -> np.ndarray:
        """The (label, place) predictive probabilities."""
        assert self.predicted is not None
        count = len(self.predicted)
        shares = checks.tallies(self.predicted[:, :-1].T, labels).T / count
        return self._steady(shares, 3 * np.sqrt(shares * (1 - shares) / count))

    def _steady(self, curves: np.ndarray, error: np.ndarray) -> np.ndarray:
        return checks.steadied(curves, error) if self.even else curves

    def _median(self, curves: np.ndarray) -> np.ndarray:
        """A quantile of counts flickers between two neighbours; a running median keeps it whole."""
        if not self.even or curves.shape[1] < 15:
            return curves
        padded = np.pad(curves, [(0, 0), (2, 2)], "edge")
        middle = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1), axis=-1)
        return np.where(np.abs(middle - curves) <= 1, middle, curves)


def sweep(
    simulate: Simulate, graph: Graph, response: Response, point: Point, along: Predictor | None
) -> Sweep:
    """Predictions for new rows that differ from the point in `along` alone."""
    x = np.empty(0) if along is None else _places(along)
    values = {each: np.full(len(x) + 1, value) for each, value in point.items()}
    if along is not None and not np.isnan(point[along]):
        values[along][:-1] = x
    _keep_levels_whole(values, along)
    simulation = simulate(new_rows(graph, list(point), values))
    even = along is not None and along.levels is None
    return Sweep(x, *_draws(simulation, response, response.variable.name, len(x) + 1), even)


def over_rows(simulate: Simulate, response: Response, rows: np.ndarray, chosen: int) -> Sweep:
    """Predictions for some of the fitted rows, and for a chosen one."""
    simulation, name = simulate(None), response.variable.name
    wanted, places = np.unique(np.r_[rows, chosen].astype(int), return_inverse=True)
    node = simulation.rows(name, wanted)
    predicted, expected = _draws(simulation, response, node, len(wanted))
    return Sweep(rows, None if predicted is None else predicted[:, places], expected[:, places])


def _places(along: Predictor) -> np.ndarray:
    if along.levels is None:
        return along.grid()
    return np.array(list(along.choices(MOST_GROUPS).values()))


def _keep_levels_whole(values: dict[Predictor, np.ndarray], along: Predictor | None) -> None:
    """A predictor that is read once for each level of a group cannot vary within that level.

    A fitted level has its own value, and along such a predictor each row is another new level.
    """
    groups: Mapping[str, Predictor] = {each.column: each for each in values}
    chain: Sequence[Predictor] = [each for each in values if each.within in groups]
    if along in chain:
        group = along
        while group in chain:
            group = groups[group.within]
            values[group] = len(group.levels) + np.arange(len(values[group]), dtype=float)  # type: ignore[arg-type]
    for each in [*chain] * len(chain):
        group = groups[each.within]
        known = ~np.isnan(each.values + group.values)
        own = np.full(len(group.levels) + 1, np.nan)  # type: ignore[arg-type]
        own[group.values[known].astype(int)] = each.values[known]
        codes = np.minimum(np.nan_to_num(values[group], nan=len(own)), len(own) - 1).astype(int)
        values[each] = np.where(codes < len(own) - 1, own[codes], values[each])


def _draws(
    simulation: Simulation, response: Response, node: Any, rows: int
) -> tuple[np.ndarray | None, np.ndarray]:
    def column(values: np.ndarray) -> np.ndarray:
        table = pooled(values)
        return table.reshape(len(table), rows, -1)[..., response.place]

    values = column(simulation.values(node))
    if response.variable.role == "derived" and response.variable.labels is None:
        return None, values
    drawn = hasattr(response.variable.node, "dist")
    return values, column(simulation.mean(node)) if drawn else values
