"""Whether the priors of a model's coefficients contradict its data enough to make two modes.

In one mode the coefficients fit the data, at a cost to their priors. In the other they stay near
their priors, and an unknown dispersion grows to take up the misfit. A ridge regression passes from
one to the other as its penalty grows, and the dispersion plays the part of that penalty.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import filled
from jbayes.graph import Graph
from jbayes.graph.evaluate import Evaluator, before_sampling, with_unknown_arguments
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, causes, in_order, is_op, randoms_in
from jbayes.graph.rows import row_index, take_rows
from jbayes.library import primitives as prim

_LOCATIONS = "mu", "log_mu", "scale"
"""The spellings of a location. In a family with no `mu`, a `scale` is that of the logs."""
_MOST_COEFFICIENTS, _LONGEST = 150, 20_000
"""That move each by itself, and the entries of a variable that moves at all."""
_ROWS, _ROWS_A_COEFFICIENT = 100, 3
"""The rows of the regression. A misfit that matters is too gross to need more."""
_LEAST_DISTANCE, _LEAST_MISFIT = 4, 2
"""The two sides must be so many prior sds apart, and differ by this factor in their variance."""
_PENALTIES = np.geomspace(1e-7, 1e3, 41)[:, None]
_PRIOR_DRAWS, _STEP, _FLAT = 31, 1e-3, 1e6
"""From which a prior's spread is judged; a difference, in spreads; and the spread of `Flat`."""


class _Outcome(NamedTuple):
    """An observed line as a regression: `mean` should be near `y`, if need be after a log."""

    mean: Node
    y: np.ndarray
    logged: bool


def conflicting(plan: Plan) -> dict[Random, np.ndarray]:
    """Each coefficient of such a line, with its values on the data's side and on the priors'."""
    found: dict[Random, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for line in () if plan.graph.prior else plan.lines:
            # A mixture's components have an axis of their own, and are searched as it is.
            parts = [part for part in line.dist.parts() if part.axes == line.dist.axes]
            for part in parts if line.scored.any() else ():
                if mean := _location(part):
                    found = _sides(plan.graph, line, part, mean) | found
    return found


def _location(dist: Dist) -> Node | None:
    """Its mean or the like, or the log of that."""
    given = {} if dist.traits.sequential or dist.foreign else dist.arguments
    return next((given[spelling] for spelling in _LOCATIONS if spelling in given), None)


def _inputs(graph: Graph, node: Node) -> Sequence[Node]:
    """What a node's value rests on while each effect stands at its prior's location."""
    if not isinstance(node, Random):
        return node.parents
    mean = _location(node.dist) if node.data is None else None
    return [mean] if mean and node not in graph.recurrences else []


def _sides(graph: Graph, line: Random, dist: Dist, mean: Node) -> dict[Random, np.ndarray]:
    nodes = in_order([mean], partial(_inputs, graph))
    unknowns = [node for node in nodes if isinstance(node, Random) and node.data is None]
    if any(map(_is_out_of_reach, nodes)):
        return {}
    multiplied = set(randoms_in(_products(nodes)))
    plain = [r for r in unknowns if r not in multiplied and _has_known_prior(r)]
    # A dispersion is that of the rows, or of the levels of an effect.
    counts = [r.size for r in unknowns if r.size > 1 and (r in multiplied or _is_dispersed(r.dist))]
    counts += [int(line.scored.sum())] * _is_dispersed(dist)
    if not (plain and counts):
        return {}
    coefficients = _Coefficients(plain)
    if not (outcome := _outcome(line, dist, mean, coefficients.size)):
        return {}
    points = _STEP * np.eye(coefficients.size + 1, coefficients.size, -1)
    means = _at_locations(graph, outcome.mean, coefficients(points))
    means = np.log(means) if outcome.logged else means
    lead = (len(means), *[1] * (outcome.y.ndim - outcome.mean.ndim), *outcome.mean.shape)
    means = np.broadcast_to(means.reshape(lead), (len(points), *outcome.y.shape))
    usable = np.isfinite(outcome.y) & np.isfinite(means).all(axis=0)
    y, (first, *others) = outcome.y[usable], means[:, usable]
    moves = _far_fit((np.array(others) - first).T / _STEP, y - first, min(counts))
    if moves is None:
        return {}
    sides = coefficients(np.stack([moves, 0 * moves]))
    return {random: _allowed(random, values) for random, values in sides.items()}


class _Coefficients:
    """Their values, from moves in prior sds. Past the first few, a variable moves only as one."""

    def __init__(self, randoms: Sequence[Random]) -> None:
        self.size, self._parts = 0, dict[Random, slice]()
        for random in sorted(randoms, key=lambda random: random.size):
            count = random.size if self.size + random.size <= _MOST_COEFFICIENTS else 1
            self._parts[random], self.size = slice(self.size, self.size + count), self.size + count
        self._bulk = {random: _prior_bulk(random) for random in randoms}

    def __call__(self, moves: np.ndarray) -> dict[Random, np.ndarray]:
        found = {}
        for random, part in self._parts.items():
            (centre, spread), own = self._bulk[random], moves[:, part]
            values = centre + spread * own * np.sqrt(own.shape[1] / random.size)
            found[random] = values.reshape(-1, *random.shape)
        return found


def _is_out_of_reach(node: Node) -> bool:
    """Whether it is discrete, or may be dear to evaluate. Such models are searched as it is."""
    if isinstance(node, Random):
        return node.data is None and node.dist.discrete
    return is_op(node, prim.LOOP, prim.ODE) or (isinstance(node, Op) and node.primitive.opaque)


def _products(nodes: Sequence[Node]) -> Iterator[Node]:
    """Those of two unknowns, such as a scale and standard effects. `nodes` are parents first."""
    moving: set[Node] = set()
    for node in nodes:
        count = sum(parent in moving for parent in node.parents)
        if count or (isinstance(node, Random) and node.data is None):
            moving.add(node)
        if count > 1 and isinstance(node, Op) and node.primitive.bilinear:
            yield node


def _has_known_prior(random: Random) -> bool:
    known = all(isinstance(cause, Input) for cause in causes(random))
    known = known and random.size <= _LONGEST
    return known and not (random.dist.traits.sequential or random.dist.foreign)


def _is_dispersed(dist: Dist) -> bool:
    """Whether it has an unknown argument besides its location."""
    return any(not isinstance(n, Input) and n is not _location(dist) for n, _ in dist.leaves())


def _outcome(line: Random, dist: Dist, mean: Node, coefficients: int) -> _Outcome | None:
    """Some rows of the line, on the scale on which its mean is usually linear."""
    lower, upper = with_unknown_arguments(dist).bounds()
    if np.any(np.isfinite(upper)) or mean.ndim > line.ndim:
        return None
    logged = any(p.domain and dist.arguments.get(p.name) is mean for p in dist.traits.params)
    y = np.where(line.scored, filled(line), np.nan)
    if y.ndim and mean.ndim == y.ndim and len(y) == mean.shape[0]:
        rows = np.flatnonzero(line.scored.reshape(len(y), -1).any(axis=1))
        count = min(len(rows), _ROWS + _ROWS_A_COEFFICIENT * coefficients)
        rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
        (mean,), y = take_rows([(mean, -mean.ndim)], row_index(rows, line.span)), y[rows]
    elif y.size > _ROWS and not mean.ndim:
        y = np.random.default_rng(0).choice(y[line.scored], _ROWS)
    positive = logged or np.all(lower == 0)
    return _Outcome(mean, np.log(y + dist.discrete / 2) if positive else y, logged)


def _prior_bulk(random: Random) -> np.ndarray:
    """A row of its entries' centres, and one of their spreads."""
    dist, shape = before_sampling(random), (2, random.size)
    if not (dist.proper and dist.normalised):
        return np.broadcast_to([[1.0], [_FLAT]], shape)
    if dist.gaussian and (own := dist.location_scale()) and not random.dist.event:
        return np.reshape([np.broadcast_to(each, random.shape) for each in own], shape)
    draws = dist.sample(np.random.default_rng(0), (_PRIOR_DRAWS, *random.shape))
    low, middle, high = np.quantile(draws, [1 / 6, 1 / 2, 5 / 6], axis=0)
    return np.reshape([middle, (high - low) / 2], shape)


def _at_locations(graph: Graph, mean: Node, coefficients: dict[Random, np.ndarray]) -> np.ndarray:
    """The mean for each of the coefficients' values, with no effect away from its location."""
    evaluate = Evaluator(1)
    nodes = in_order([mean], partial(_inputs, graph))
    for random in (node for node in nodes if isinstance(node, Random)):
        if random in coefficients:
            value = coefficients[random]
        elif random.data is not None:
            value = evaluate.constant(filled(random))
        elif location := next(iter(_inputs(graph, random)), None):
            value = evaluate(location)
            value = np.expand_dims(value, tuple(range(1, 1 + random.ndim - location.ndim)))
        else:
            positive = np.all(before_sampling(random).bounds()[0] >= 0)
            value = np.full((1,) * (1 + random.ndim), float(positive))
        evaluate.values[random] = value
    return evaluate.full(mean)


def _far_fit(design: np.ndarray, residuals: np.ndarray, count: int) -> np.ndarray | None:
    """The fit in prior sds, if a dispersion of `count` values can hold the coefficients back.

    That takes a penalty at which the misfit, as a variance, calls for as much of a penalty again.
    """
    rows = len(residuals)
    if not rows:
        return None
    left, sizes, right = np.linalg.svd(design / np.sqrt(rows), full_matrices=False)
    kept = sizes > 1e-9 * sizes[0]
    along, sizes = left[:, kept].T @ residuals / np.sqrt(rows), sizes[kept]
    if not 0 < len(sizes) < rows:
        return None
    noise = max(np.mean(residuals**2) - along @ along, 0) * rows / (rows - len(sizes))
    penalties = _PENALTIES * (along @ along)
    misfits = noise + np.sum((along * penalties / (sizes**2 + penalties)) ** 2, axis=1)
    held = (misfits > _LEAST_MISFIT * noise) & (2 * misfits > count * penalties[:, 0])
    moves = along * sizes / (sizes**2 + noise / rows)
    far = moves @ moves > _LEAST_DISTANCE**2 + 2 * len(sizes)
    return moves @ right[kept] if far and held.any() else None


def _allowed(random: Random, sides: np.ndarray) -> np.ndarray:
    """The priors' side stands in for entries of the data's that the prior rules out."""
    outside = np.asarray(before_sampling(random).outside(sides[0]))
    return np.where(outside[(..., *[None] * len(random.dist.event))], sides[1], sides)
