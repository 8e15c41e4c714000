"""Cycles of `=` lines, solved by one loop over their series."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axis, same_axis
from jbayes.graph.evaluate import stretched
from jbayes.graph.formula import Fixed, Formula, Part, Read
from jbayes.graph.nodes import Loop, Node, Op, Take, ancestors
from jbayes.graph.ops import constant, folded, label_traits
from jbayes.graph.series import Earlier
from jbayes.library import primitives as prim
from jbayes.library.loops import Recursion
from jbayes.library.series import Series
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False)
class Cycle:
    """The lines that a `Loop` solves, as they were written."""

    bodies: Mapping[Node, Node]
    """For the stand-in of each line, what it equals."""
    places: Mapping[Node, tuple[np.ndarray, np.ndarray]]
    """For each entry of each, its row and its column in the loop."""
    series: Series


def unsolved(like: Node) -> Op:
    """A stand-in for a line's value in its own cycle, about which nothing can be assumed."""
    blank = constant([1.0], like.span)
    return Op(
        primitive=prim.LOOP,
        args=(blank,),
        cores=(1,),
        core=like.ndim,
        axes=like.axes,
        span=like.span,
        **label_traits(like),
    )


def solved(bodies: Mapping[Node, Node], span: Span) -> list[Node]:
    """The values of the states at which each equals its body, which reads them through `lag`."""
    formula = Formula(bodies.keys(), bodies.values())
    moving = (node for node in ancestors(bodies.values()) if node in formula.moving)
    lags = [i for node in moving for i in node.parents if isinstance(i, Earlier)]
    series, axis = lags[0].previous.series, lags[0].axes[0]
    # A step's values lie side by side. For each entry of each state, its step and its column.
    places: dict[Node, tuple[np.ndarray, np.ndarray]] = {}
    results, width = [], 0
    for state, body in bodies.items():
        along = [i for i, a in enumerate(state.axes) if a is axis or same_axis(a, axis)]
        along = along or [i for i, a in enumerate(state.axes) if a.size == axis.size]
        if not along:
            raise _several_orders(span)
        inner = state.shape[: along[0]] + state.shape[along[0] + 1 :]
        columns = np.arange(math.prod(inner))
        index = [each[None] for each in np.unravel_index(columns, inner)] if inner else []
        index.insert(along[0], series.order[:, None])
        result = formula.at(body, tuple(index), np.ones((axis.size, 1), bool))
        results.append((result, len(columns)))
        grids = series.rank.reshape(-1, *[1] * len(inner)), width + columns.reshape(1, *inner)
        step, column = (np.moveaxis(grid, 0, along[0]) for grid in grids)
        places[state], width = (step, column), width + len(columns)
    steps = series.step[series.order]
    pasts = {read: _past(read, places[read.state], steps, span) for read in formula.of_kind(Read)}
    fixed, ks = formula.of_kind(Fixed), tuple(sorted({k for k, _ in pasts.values()}))
    ranks = tuple(part.node.ndim for part in fixed)
    step_of = partial(_step, formula, results, fixed, pasts, ks)
    recursion = Recursion(step_of, ks, steps, width, ranks)
    masks = any(isinstance(node, Op) and node.primitive.masks for node in formula.moving)
    loop = folded(
        Loop(
            primitive=replace(
                prim.LOOP.bound(recursion, Cycle(bodies, places, series)), masks=masks
            ),
            args=tuple(part.node for part in fixed),
            cores=ranks,
            core=2,
            axes=(Axis(axis.size), Axis(width)),
            span=span,
            recursion=recursion,
        )
    )
    return [_unpacked(loop, state, *places[state]) for state in bodies]


def _past(
    read: Read, places: tuple[np.ndarray, np.ndarray], steps: np.ndarray, span: Span
) -> tuple[int, np.ndarray]:
    """How many steps back a part reads, and which columns. Both must be alike at every step."""
    step, column = (np.broadcast_to(each, read.state.shape).flat[read.flat] for each in places)
    events = read.used.nonzero()[0]
    back, columns = events - step[read.used], np.where(read.used, column, 0).max(axis=0)
    alike = np.all(back == back[:1]) and np.all((column == columns)[read.used])
    if not (alike and np.all((back > 0) & (back <= steps[events]))):
        raise _several_orders(span)
    return int(back.max(initial=1)), columns


def _several_orders(span: Span) -> ModelError:
    return ModelError(
        "These `=` lines depend on each other, but not on earlier steps of one series alone.",
        "Give every `lag` in the cycle the same `by=` and `along=`, and keep sums and indices that"
        " run along the series out of it.",
        span,
    )


def _step(
    formula: Formula,
    results: Sequence[tuple[Part, int]],
    fixed: Sequence[Fixed],
    pasts: Mapping[Read, tuple[int, np.ndarray]],
    ks: Sequence[int],
    *values: Array,
) -> Array:
    """One step's values, from its arguments and then the values `ks` steps before."""
    given = dict(zip(itertools.chain(fixed, ks), values, strict=True))

    def leaf(part: Fixed | Read) -> Array:
        if isinstance(part, Fixed):
            return given[part]
        k, columns = pasts[part]
        return given[k] if given[k].shape[-1:] == columns.shape == (1,) else given[k][..., columns]

    found = formula.values(leaf)
    sides = [stretched(found[part], (width,)) for part, width in results]
    return sides[0] if len(sides) == 1 else prim.CONCAT.run(*sides)


def _unpacked(loop: Node, state: Node, step: np.ndarray, column: np.ndarray) -> Node:
    """A state's entries, from among the loop's."""
    span, traits = state.span, label_traits(state)
    indices = tuple(
        constant(each.squeeze() if each.size == 1 else each, span) for each in (step, column)
    )
    return folded(Take(source=loop, indices=indices, axes=state.axes, span=span, **traits))
