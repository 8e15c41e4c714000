"""Conditional predictions: along one predictor, with the others held at a chosen point."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph, Variable
from jbayes.graph.nodes import Random, causes, in_order, mixes_rows
from jbayes.graph.rows import any_in_row
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.prediction import Simulation, predictive
from jbayes.widgets.estimates import count_positions, intervals, pooled
from jbayes.widgets.exploring.predictors import (
    FINE_GRID,
    GRID,
    MOST_LEVELS,
    Predictor,
    groups_above,
    new_rows,
    predictors,
    smooths_behind,
)
from jbayes.widgets.exploring.replication import kind_of
from jbayes.widgets.exploring.timeline import timeline

# A drag must be answered within a fraction of a second, which limits what is predicted for it.
MOST_GROUPS, MOST_ROWS, MOST_COUNTS = 100, 150, 60
LEAST_DRAWS, MOST_DRAWS = 100, 2000
_MOST_TERMS = 600_000
"""Draws times places times values of a discrete outcome."""
_MOST_COVARIANCES = 1.5e6
"""Draws times entries of a Gaussian process's matrix."""
_PROCESS_DRAWS = 400
"""A `GP` may have to be drawn at a fine grid of new points, given its fitted ones."""
_LEAST_SMOOTHED = 15
"""A grid with fewer points is too coarse to smooth."""

Point = Mapping[Predictor, float]
"""A value for each predictor: NaN if it is unknown, and past a group's levels for a new group."""
Simulate = Callable[[Any], Simulation]
"""From new data, or None for the fitted rows, to a lazy simulation."""


def simulator(posterior: Posterior, names: list[str], fixed: Any = None) -> Simulate:
    """With one seed for every position of the sliders, the bands move and do not flicker."""
    return partial(predictive, posterior, fixed=fixed, var_names=names, seed=posterior.seed)


@dataclass(frozen=True)
class Response:
    """A variable with a value for each row, or one column of it."""

    variable: Variable
    place: int

    @property
    def observed(self) -> np.ndarray | None:
        data = self.variable.data
        return None if data is None else data.reshape(self.rows, -1)[:, self.place]

    @property
    def rows(self) -> int:
        return self.variable.shape[0] if self.variable.shape else 1

    @property
    def unscored(self) -> np.ndarray:
        """A mask of the rows that a series is conditioned on, and which have no prediction."""
        node = self.variable.node
        mask = node.unscored if isinstance(node, Random) else None
        return np.zeros(self.rows, bool) if mask is None else any_in_row(mask)

    def column(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Its (k, row) part of the variable's (k, ...) values at these rows."""
        return values.reshape(len(values), len(rows), -1)[..., self.place]

    def draws(self, simulation: Simulation, rows: np.ndarray) -> np.ndarray:
        """(draw, row) values."""
        node = simulation.rows(self.variable.name, rows)
        return self.column(pooled(simulation.values(node)), rows)


def responses(graph: Graph) -> dict[str, Response]:
    """What can be explored: the outcomes, the last written first, then other rows and series."""
    found: dict[str, Response] = {}
    for variable in sorted(graph.variables.values(), key=lambda each: each.is_outcome)[::-1]:
        kinds = [axis.kind for axis in variable.axes]
        rowwise = kinds[:1] == ["rows"] and "rows" not in kinds[1:]
        latent = variable.role in ("derived", "parameter") and not variable.internal
        rowless = kinds and "rows" not in kinds
        if rowless and (latent or variable.is_outcome) and timeline(graph, variable.name):
            found[variable.name] = Response(variable, 0)
        elif variable.is_outcome or (rowwise and latent):
            inner = variable.axes[1:]
            count = min(int(np.prod(variable.shape[1:])), MOST_LEVELS)
            names = Selection(variable.name, variable.node, inner, np.arange(count)).names()
            found |= {name: Response(variable, place) for place, name in enumerate(names)}
    return found


def _jointly_drawn_rows(variable: Variable) -> int:
    """How many rows a Gaussian process behind the variable ties together, or 0."""
    lines = [node for node in in_order([variable.node], causes) if isinstance(node, Random)]
    joint = (line for line in lines if line.dist.traits.gaussian)
    return max((line.size for line in joint if mixes_rows(line)), default=0)


def can_vary(simulate: Simulate, graph: Graph, variable: Variable) -> bool:
    """Whether new rows can lie among the fitted ones.

    In a series they would come after them. A Gaussian process places them by their inputs.
    """
    if not variable.axes or variable.axes[0].kind != "rows":
        return not variable.axes
    inputs = predictors(graph, variable.name)
    values = {each: np.full(2, each.typical) for each in inputs}
    _fill_group_predictors(values, None)
    try:
        trial = simulate(new_rows(graph, inputs, values))
    except ModelError:
        return False
    return not trial.continues or bool(inputs and _jointly_drawn_rows(variable))


def affordable_draws(graph: Graph, variable: Variable) -> int:
    """How many draws a drag can wait for. A Gaussian process factorises a matrix for each."""
    tied = _jointly_drawn_rows(variable)
    draws = _MOST_COVARIANCES / (tied + GRID) ** 2 if tied else MOST_DRAWS
    if any(smooth.length is not None for smooth in smooths_behind(graph, variable.name)):
        draws = min(draws, _PROCESS_DRAWS)
    return int(np.clip(draws, LEAST_DRAWS, MOST_DRAWS))


@dataclass(frozen=True)
class Probabilities:
    """The (value, place) predictive probabilities of a run of whole numbers."""

    values: np.ndarray
    table: np.ndarray
    draws: np.ndarray | None = None
    """Those of some of the draws, along a first axis, if they are known."""

    def at(self, places: np.ndarray) -> Probabilities:
        draws = None if self.draws is None else self.draws[..., places]
        return Probabilities(self.values, self.table[:, places], draws)

    def intervals(self, masses: np.ndarray) -> list[np.ndarray]:
        """The (mass, place) ends of the equal-tailed intervals."""
        below = self.table.cumsum(axis=0)[:-1] / self.table.sum(axis=0)
        levels = ((1 + side * masses)[:, None, None] / 2 for side in (-1, 1))
        return [self.values[np.sum(below < level, axis=1)] for level in levels]


@dataclass(frozen=True)
class Predictions:
    """(draw, place) values at the places `x`, and in the last column at the chosen point."""

    x: np.ndarray
    predicted: np.ndarray | None
    """None for a quantity that has no distribution of its own."""
    expected: np.ndarray
    """The very same array as `predicted`, if only the mean of that is known."""
    chances: Probabilities | None = None
    """For a quantity that takes few values."""
    on_axis: np.ndarray | None = None
    """If curves are smooth along the places but for steps: those, or their logs."""
    chosen: int | None = None
    """Which of the places is the chosen point, if one is."""

    @property
    def outcomes(self) -> np.ndarray:
        """The quantity's own draws."""
        return self.expected if self.predicted is None else self.predicted

    def centre(self) -> np.ndarray:
        """The expected value at each place."""
        values = self.expected[:, :-1]
        curve = self._smooth(values.mean(axis=0), 3 * values.std(axis=0) / len(values) ** 0.5)
        if self.chosen is not None:
            curve[self.chosen] = self.expected[:, -1].mean()
        return curve

    def through(self, at: float) -> Predictions:
        """The same with the chosen point, which lies `at` a value or nowhere, among the places."""
        if np.isnan(at):
            return self
        before, after = np.flatnonzero(self.x < at), np.flatnonzero(self.x > at)
        order = np.r_[before, -1, after, -1]
        expected = self.expected[:, order]
        predicted = self.predicted
        if predicted is not None:
            predicted = expected if predicted is self.expected else predicted[:, order]
        chances = self.chances and self.chances.at(order)
        x = np.r_[self.x[before], at, self.x[after]]
        return Predictions(x, predicted, expected, chances, chosen=len(before))

    def bands(self, values: np.ndarray, masses: np.ndarray) -> list[np.ndarray]:
        """The (mass, place) ends of the intervals of `predicted` or of `expected`."""
        if self.chances and values is self.predicted:
            return [end[:, :-1] for end in self.chances.intervals(masses)]
        # The draws' own quantiles, two standard errors to either side, bound the Monte Carlo error.
        slack = 4 * np.sqrt((1 - masses**2) / 4 / len(values))
        ends = intervals(values[:, :-1], np.stack([masses, masses + slack, masses - slack]))
        return [self._smooth(end, np.abs(outer - inner) / 2) for end, outer, inner in ends]

    def _smooth(self, curves: np.ndarray, error: np.ndarray) -> np.ndarray:
        return curves if self.on_axis is None else smoothed(self.on_axis, curves, error)


def smoothed(x: np.ndarray, curves: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """Curves along `x` without their Monte Carlo jitter. No point moves more than `error`.

    A local quadratic keeps a smooth curve as it is, and the limit keeps a step sharp.
    """
    if len(x) < _LEAST_SMOOTHED:
        return curves
    with np.errstate(invalid="ignore"):
        change = np.clip(curves @ _smoother(tuple(x)).T - curves, -error, error)
    return curves + np.nan_to_num(change)


@lru_cache(2)
def _smoother(places: tuple[float, ...]) -> np.ndarray:
    x, size = np.array(places), len(places)
    weights = np.exp(-0.25 * ((np.arange(size) - np.arange(size)[:, None]) / (size / 10)) ** 2)
    apart = x - x[:, None]
    apart /= np.abs(weights * apart).max(axis=1, keepdims=True)
    powers = weights[..., None] * apart[..., None] ** np.arange(3)
    return np.linalg.pinv(powers)[:, 0] * weights


def predict_along(
    simulate: Simulate,
    graph: Graph,
    response: Response,
    point: Point,
    along: Predictor | None,
    log: bool | None = None,
) -> Predictions:
    """Predictions for new rows that differ from the point in `along` alone.

    `log` says whether they are for a log axis. By default that is up to the predictor.
    """
    log = bool(along and along.log) if log is None else log
    x = np.empty(0) if along is None else _places(along, point[along], log)
    values = {each: np.full(len(x) + 1, value) for each, value in point.items()}
    if along is not None:
        values[along][:-1] = x
    _fill_group_predictors(values, along)
    simulation = simulate(new_rows(graph, list(point), values))
    found = _predictions(simulation, response, x, np.arange(len(x) + 1))
    if along is None:
        return found
    found = found.through(np.nan if point[along] == along.new else point[along])
    if along.levels is not None:
        return replace(found, x=along.placed(found.x))
    return replace(found, on_axis=np.log(found.x) if log else found.x)


def predict_rows(
    simulate: Simulate, response: Response, rows: np.ndarray, chosen: int
) -> Predictions:
    """Predictions for some of the fitted rows, and for a chosen one."""
    return _predictions(simulate(None), response, rows, np.r_[rows, chosen].astype(int))


def _places(along: Predictor, at: float, log: bool) -> np.ndarray:
    if along.levels is None:
        return along.grid(at, log)
    return along.some(MOST_GROUPS if along.calendar is None else FINE_GRID)


def _fill_group_predictors(values: dict[Predictor, np.ndarray], along: Predictor | None) -> None:
    """A predictor that is read once for each level of a group cannot vary within that level.

    A fitted level has its own value, and along such a predictor each row is another new level.
    """
    groups: Mapping[str, Predictor] = {each.column: each for each in values}
    chain: Sequence[Predictor] = [each for each in values if each.within in groups]
    for group in groups_above(along, list(values)) if along else ():
        values[group] = group.new + np.arange(len(values[group]), dtype=float)
    # Groups may nest as deep as the chain is long, and each pass settles one more depth.
    for _, each in itertools.product(chain, chain):
        group = groups[each.within]
        known = ~np.isnan(each.values + group.values)
        own = np.full(len(group.levels) + 1, np.nan)  # type: ignore[arg-type]
        own[group.values[known].astype(int)] = each.values[known]
        codes = np.minimum(np.nan_to_num(values[group], nan=len(own)), len(own) - 1).astype(int)
        values[each] = np.where(codes < len(own) - 1, own[codes], values[each])


def _predictions(
    simulation: Simulation, response: Response, x: np.ndarray, rows: np.ndarray
) -> Predictions:
    variable, node = response.variable, simulation.rows(response.variable.name, rows)
    values = response.draws(simulation, rows)
    if not isinstance(variable.node, Random) and not variable.discrete:
        return Predictions(x, None, values)
    # Rows that are drawn jointly have no expected values apart from their draws.
    expected = values
    if isinstance(node, Random):
        expected = response.column(pooled(simulation.mean(node)), rows)
    support = _support(variable, values)
    if support is None:
        return Predictions(x, values, expected)
    draws = None
    if isinstance(node, Random) and not (node.dist.event or node.dist.opaque):
        every = _probabilities(simulation, node, support)
        draws = response.column(every.reshape(-1, *node.shape), rows)
        draws = draws.reshape(*every.shape[:2], -1)
        table = draws.mean(axis=0)
    else:
        table = count_positions(np.nan_to_num(values.T, nan=-1) - support[0], len(support)).T
    table = table / table.sum(axis=0).clip(1e-300)
    return Predictions(x, values, expected, Probabilities(support, table, draws))


def _support(variable: Variable, values: np.ndarray) -> np.ndarray | None:
    """The values that a discrete variable takes, if they are few."""
    kind, labels = kind_of(variable)
    if labels is not None:
        return np.arange(float(len(labels)))
    few = kind == "counts" and np.isfinite(values).all() and np.ptp(values) < MOST_COUNTS
    return np.arange(values.min(), values.max() + 1) if few else None


def _probabilities(simulation: Simulation, node: Random, support: np.ndarray) -> np.ndarray:
    """Each (draw, value)'s probability. Counting replicates would make steps flicker."""
    stride = -(-simulation.shape[1] * node.size * len(support) // _MOST_TERMS)
    found = []
    for block in simulation.blocks(causes(node), node.size):
        with np.errstate(all="ignore"):
            dist = block.distribution(node).map(lambda argument, _: argument[::stride])
            terms = np.exp(dist.logpdf(support.reshape(-1, 1, *[1] * node.ndim)))
        shape = len(support), -(-block.count // stride), *node.shape
        found.append(np.broadcast_to(np.nan_to_num(terms), shape).swapaxes(0, 1))
    return np.concatenate(found)
