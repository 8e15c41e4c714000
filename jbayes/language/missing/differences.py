"""Lines on differences of data, in which one gap leaves several entries missing.

The two steps on either side of a gap in `diff(y)` have a known sum. Only as many of such entries
are unknown as the gaps leave free, and the others are linear functions of those.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from jbayes.errors import ModelError, listing
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Node, Random
from jbayes.graph.ops import chosen, constant, gufunc, take
from jbayes.graph.provenance import Linear, linear_in_gaps
from jbayes.graph.ties import Free, Tied
from jbayes.language.missing.overlaps import Observation
from jbayes.library import primitives as prim

_MOST_ENTRIES = 2000
"""Entries that share gaps are solved as one dense system, whose cost is cubic in their number."""


@dataclass(frozen=True)
class _Constraint:
    """The entry at `place` is `offset` plus the weighted sum of those at `free`."""

    place: int
    free: np.ndarray
    weights: np.ndarray
    offset: float


def tied(observation: Observation, free_name: str | None) -> Random:
    """The line, with one value for each gap. Without `free_name`, tied entries are refused."""
    random = observation.random
    if not observation.spreads_gaps:
        return random
    linear = linear_in_gaps(observation.data, observation.entry_ids)
    if linear is None or (constraints := _constraints(linear)) is None:
        raise _several_values(observation)
    if not constraints:
        return random
    unbounded = not (random.dist.discrete or random.dist.event or random.dist.opaque) and all(
        np.isinf(end).all() for end in before_sampling(random).bounds()
    )
    if free_name is None or random.censored.any() or not (unbounded and random.known.any()):
        raise _several_values(observation)
    is_free, follows = np.zeros((2, *random.shape), bool)
    is_free.flat[np.concatenate([each.free for each in constraints])] = True
    follows.flat[[each.place for each in constraints]] = True
    own = {each.name: getattr(random, each.name) for each in fields(random) if each.init}
    data = np.where(is_free, np.nan, np.nan_to_num(observation.data.value))
    free = replace(Free(**own), name=free_name, data=data)
    completed = chosen(follows, _following(free, constraints), free)
    return Tied(**own, tied=is_free | follows, free=free, completed=completed)


def _following(free: Random, constraints: list[_Constraint]) -> Node:
    """A node on the line's axes that has the value of each constraint at its place."""
    span, width = free.span, max(len(each.free) for each in constraints)
    places, weights = np.zeros((len(constraints), width), int), np.zeros((len(constraints), width))
    for row, each in enumerate(constraints):
        places[row], weights[row, : len(each.free)] = np.resize(each.free, width), each.weights
    picks = [constant(index, span) for index in np.unravel_index(places, free.shape)]
    parts = [take(free, picks, 0, span), constant(weights, span)]
    sums = gufunc(prim.DOT, parts, span, [1, 1])
    values = gufunc(prim.ADD, [sums, constant([each.offset for each in constraints], span)], span)
    rows = np.zeros(free.shape)
    rows.flat[[each.place for each in constraints]] = np.arange(len(constraints))
    return take(values, [constant(rows, span, free.axes)], 0, span)


def _constraints(linear: Linear) -> list[_Constraint] | None:
    """The entries that others determine, or None if there are too many to find out."""
    from scipy import linalg

    constraints = []
    for places, matrix in _blocks(linear):
        if matrix is None:
            return None
        rank = np.linalg.matrix_rank(matrix)
        if not 0 < rank < len(places):
            continue
        order = linalg.qr(matrix.T, mode="r", pivoting=True)[1]
        free, rest = np.sort(order[:rank]), order[rank:]
        weights = np.linalg.lstsq(matrix[free].T, matrix[rest].T)[0].T
        offsets = linear.offsets[places[rest]] - weights @ linear.offsets[places[free]]
        constraints += [
            _Constraint(place, places[free], own, offset)
            for place, own, offset in zip(places[rest], weights, offsets, strict=True)
        ]
    return constraints


def _blocks(linear: Linear) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each set of several entries that gaps connect, with its coefficients if they are few."""
    from scipy import sparse

    places, rows = np.unique(linear.places, return_inverse=True)
    columns = np.unique(linear.gaps, return_inverse=True)[1]
    whole = sparse.csr_array((linear.coefficients, (rows, columns)))
    labels = sparse.csgraph.connected_components(abs(whole) @ abs(whole).T, directed=False)[1]
    order = np.argsort(labels, kind="stable")
    for block in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(block) > _MOST_ENTRIES:
            yield places[block], None
        elif len(block) > 1:
            part = whole[block]
            yield places[block], part[:, np.unique(part.indices)].toarray()


def _several_values(observation: Observation) -> ModelError:
    names = listing(f"`{name}`" for name in sorted(observation.gaps))
    return ModelError(
        f"One gap of {names} leaves several entries of `{observation.random.name}` missing. Each"
        " would be imputed apart, which gives the gap several values.",
        "Observe each value once, and move the arithmetic to the right. For the steps of a series,"
        " write `y ~ Normal(lag(y) + drift, s)`. Or compute"
        f" `{observation.random.name}` in the notebook, to treat its gaps as unrelated.",
        observation.random.span,
    )
