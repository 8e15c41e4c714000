"""The likelihood of a line's data as they were recorded, with their weights and intervals."""

from __future__ import annotations

import numpy as np

from jbayes.graph.nodes import Dist, Node, Random, per_event
from jbayes.graph.ops import constant, density, gufunc
from jbayes.library import primitives as prim
from jbayes.library.distributions.base import Distribution
from jbayes.library.distributions.limited import Truncated
from jbayes.library.distributions.recorded import IntervalCensored


def log_likelihood(random: Random, value: Node, known: Node | None = None) -> Node:
    """Each event's term at this value, given which of its entries are `known`."""
    dist = random.dist
    if random.intervals is not None:
        dist = _around(random, dist, IntervalCensored, **_bounds(random))
    node = density(dist, value, "logpdf" if known is None else "marginal_logpdf", known)
    if random.weights is None:
        return node
    weights = constant(_counts(random), random.span, random.events)
    return gufunc(prim.MULTIPLY, [weights, node], random.span)


def log_likelihood_under(random: Random, distribution: Distribution) -> np.ndarray:
    """The same as (draw, *events) numbers, at the data and under an instance of the line."""
    values = np.nan_to_num(np.asarray(random.data))[None]
    if random.intervals is not None:
        distribution = IntervalCensored(None, d=distribution, **_bounds(random))
    with np.errstate(all="ignore"):
        if random.dist.event and not random.known.all():
            found = distribution.marginal_logpdf(values, random.known)
        else:
            found = distribution.logpdf(values)
    return found if random.weights is None else _counts(random) * found


def of_gaps(random: Random, dist: Dist | None = None) -> Dist:
    """The distribution of the line's gaps: its own, or `dist`, truncated to their intervals."""
    dist = dist or random.dist
    if random.intervals is None or random.data is None:
        return dist
    return _around(random, dist, Truncated, lower=random.intervals[0], upper=random.intervals[1])


def _counts(random: Random) -> np.ndarray:
    """The weights. A gap is one draw from the line, whatever its row's weight."""
    assert random.weights is not None
    return np.where(per_event(random, random.scored), random.weights, 1.0)


def _bounds(random: Random) -> dict[str, np.ndarray]:
    assert random.intervals is not None
    return {"low": random.intervals[0], "high": random.intervals[1], "censored": random.censored}


def _around(random: Random, dist: Dist, family: type[Distribution], **values: np.ndarray) -> Dist:
    nodes = {name: constant(value, dist.span, random.axes) for name, value in values.items()}
    return dist.as_family(family, random.axes, d=dist, **nodes)
