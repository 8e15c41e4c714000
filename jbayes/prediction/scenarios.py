"""A quantity for the same rows and draws, had some of their predictors been otherwise.

The model is built again on the changed columns, with the fitted levels and statistics, so whatever
is derived from those follows them. Its random variables are then replaced by those of the
prediction for the rows as they are.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, joined_labels, to_column
from jbayes.errors import ModelError
from jbayes.graph import Axis, Graph, Node, Op, Random, ops
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.nodes import causes
from jbayes.graph.rebuilding import rebuilt
from jbayes.graph.smooths import Smooth
from jbayes.library import primitives as prim
from jbayes.library.distributions.scalar import quantile
from jbayes.prediction.expectation import centre_of_symmetry
from jbayes.prediction.predictors import Predictor, Reads, expected_value, is_dated
from jbayes.prediction.refusals import require_inputs
from jbayes.prediction.simulation import Simulation
from jbayes.prediction.tables import like_fitted


@dataclass(frozen=True, eq=False)
class Shift:
    """A change by `step`, which is one number or one for each row. Dates move by days."""

    step: np.ndarray


Changes = Sequence[tuple[Predictor, Any]]
"""In order, each predictor with its value in every row, or with a `Shift`."""


class Scenarios:
    """Makes the nodes of a quantity's mean under changes, to be drawn in the `base` prediction."""

    def __init__(self, base: Simulation, text: str, every: Iterable[Changes]) -> None:
        self.base, self.text, self.every = base, text, list(every)
        self._changed = {predictor.column for predictor, _ in self.every[0]}
        self._shifts = any(isinstance(value, Shift) for _, value in self.every[0])
        self._noise: dict[str, Node] = {}
        self._processes = [
            name
            for name, smooth in base.graph.smooths.items()
            if smooth.length is not None and self._changed.intersection(smooth.columns)
        ]
        self._points: dict[str, np.ndarray] = {}
        if self._processes and not self._shifts:
            # A process is drawn jointly at the inputs of all the scenarios.
            graphs = list(map(self.graph, self.every))
            self._points = {
                name: np.vstack([graph.smooths[name].points for graph in graphs])
                for name in self._processes
            }

    def graph(self, changes: Changes) -> Graph:
        """The model under these changes."""
        graph = self.base.graph
        # A count that is shifted would be refused as an observation.
        counts = [r.name for r in graph.randoms if r.dist.discrete and self._is_changed(r)]
        return self.base.extension.with_columns(changed(self.base, changes), counts, self._points)

    def node(self, graph: Graph, changes: Changes) -> Node:
        """The quantity's mean in that model, for the rows that were asked about."""
        node, made = expected_value(graph, self.text), dict[Node, Node]()
        reads = Reads(graph, node)
        whites = {smooth.white: smooth for smooth in graph.smooths.values()}
        for random in graph.randoms:
            old = self.base.graph.variables[random.name].node
            assert isinstance(old, Random)
            if random in whites and whites[random].name in self._processes:
                made[random] = self._coefficients(whites[random], old)
            elif random.shape != old.shape:
                name = graph.written(random.name)
                raise ModelError(
                    f"`{name}` has no entry for a value that was asked for.",
                    "Use values that the fit has.",
                    random.span,
                )
            elif self._is_changed(random):
                made[random] = self._observed(graph, old, changes, random in reads.behind)
            elif random.data is None and self._changed & reads.behind.get(random, set()):
                made[random] = _following(random, old, reads, self._changed, made)
            else:
                made[random] = old
        node = rebuilt([node], made)[0]
        old = expected_value(self.base.graph, self.text)
        node = self.base.extension.new_part(ops.repeated(node, old.axes))
        require_inputs(self.base.sampler, node)
        return node

    def _is_changed(self, random: Random) -> bool:
        """Whether it is a covariate with a `~` line, whose values are among the changes."""
        graph = self.base.graph
        given = graph.given.get(random.name)
        is_covariate = given is not None and not graph.variables[random.name].is_outcome
        return is_covariate and bool(given.columns & self._changed)  # type: ignore[union-attr]

    def _observed(self, graph: Graph, old: Random, changes: Changes, read: bool) -> Node:
        """A covariate's changed data. The values that are drawn in its gaps are shifted too."""
        data, drawn = graph.given[old.name], old
        gaps = np.isnan(data.value)
        for predictor, shift in changes if gaps.any() and read else ():
            if isinstance(shift, Shift) and predictor.column in data.columns:
                if predictor.column != old.name or predictor.place is not None:
                    raise ModelError(
                        f"The gaps of `{predictor.name}` are imputed as part of `{old.name}`, so it"
                        " has no slope in those rows.",
                        "Give two `values=` to compare, or complete rows as `new=`.",
                        old.span,
                    )
                step = ops.constant(np.broadcast_to(shift.step, old.shape), old.span, old.axes)
                drawn = ops.gufunc(prim.ADD, [old, step], old.span)  # type: ignore[assignment]
        known = ops.constant(np.nan_to_num(data.value), old.span, old.axes)
        return ops.chosen(gaps, drawn, known) if gaps.any() else known

    def _coefficients(self, smooth: Smooth, old: Random) -> Node:
        """A process's fitted coefficients, and its noise at the inputs that those do not settle.

        Over the tiny step of a slope, that noise would be rounding error, so it is left out.
        """
        white, span = smooth.white, smooth.white.span
        fitted = ops.take(
            old, [ops.constant(np.arange(smooth.basis.size), span)], old.ndim - 1, span
        )
        if not (count := white.shape[-1] - smooth.basis.size):
            return fitted
        axes = (*old.axes[:-1], Axis(count))
        noise: Node = ops.constant(np.zeros([axis.size for axis in axes]), span, axes)
        if not self._shifts:
            further = replace(white, name=f"{white.name} further", axes=axes)
            noise = self._noise.setdefault(white.name, further)
        return ops.concatenated([fitted, noise], span)


def changed(base: Simulation, changes: Changes) -> dict[str, Column]:
    """The columns that differ. The past of a forecast stays as it was."""
    found, extension = dict[str, Column](), base.extension
    for predictor, value in changes:
        name = predictor.column
        column = found.get(name, base.graph.inputs[name])
        tables = (t for t in extension.new.tables if name in t.columns and extension.continues)
        first = next((len(extension.context.rows[table]) for table in tables), 0)
        own = _with_value(predictor, predictor.of(column), value)
        values = np.array(column.values)
        place = () if predictor.place is None else (predictor.place,)
        values[first:, *place] = np.broadcast_to(own.values, len(values))[first:]
        whole = column.integer and not np.any(np.nan_to_num(values) % 1)
        found[name] = replace(column, values=values, levels=own.levels, integer=whole)
    return found


def _with_value(predictor: Predictor, column: Column, value: Any) -> Column:
    """A column with a `Shift`, or one value in its terms."""
    if not isinstance(value, Shift):
        new = to_column(predictor.name, value)
        if new.values.ndim or not np.isfinite(new.values):
            raise ModelError(f"`{predictor.name}` cannot be set to {value!r:.60}.", "Give a value.")
        return like_fitted(predictor.name, new, column, closed=not is_dated(column))
    if column.levels is None:
        return replace(column, values=column.values + value.step)
    dates: Any = column.levels
    later = dates + pd.Timedelta(days=float(value.step))
    levels = joined_labels([column.levels, later]).unique()
    codes = np.append(levels.get_indexer(later), np.nan)
    return Column(codes[np.nan_to_num(column.values, nan=-1).astype(int)], levels)


def _following(
    new: Random, old: Random, reads: Reads, columns: set[str], made: Mapping[Node, Node]
) -> Node:
    """A parameter whose line reads a predictor. Each entry keeps its quantile in that line."""
    moved = [leaf for leaf in causes(new) if reads.behind[leaf] & columns]
    centre, span = centre_of_symmetry(new.dist), new.span
    in_cycle = new in reads.graph.recurrences
    if moved == [centre] and not in_cycle:
        before, after = centre_of_symmetry(old.dist), rebuilt(moved, made)[0]
        assert before is not None
        after = ops.repeated(after, old.axes)
        return ops.gufunc(prim.ADD, [old, ops.gufunc(prim.SUBTRACT, [after, before], span)], span)
    kind = with_unknown_arguments(new.dist)
    if in_cycle or kind.discrete or kind.mixed or not kind.has_cdf:
        raise ModelError(
            f"The predictor acts through `{new.name}`, whose draws cannot be made to follow it.",
            "Sum a discrete parameter out with `Mixture` or `ZeroInflated`, and add the predictor"
            " to a series in an `=` line. Or compare two calls of `predict`.",
            span,
        )
    count = len(causes(old))

    def run(value: np.ndarray, *leaves: np.ndarray) -> np.ndarray:
        lower, upper = old.dist.instance(leaves[:count]).tails(value)
        shape = np.broadcast_shapes(
            lower.shape, (after := new.dist.instance(leaves[count:])).loop_shape
        )
        return quantile(after, np.minimum(lower, upper), upper < lower, shape)

    args = (old, *causes(old), *rebuilt(causes(new), made))
    cores = (0, *(core for line in (old, new) for _, core in line.dist.leaves()))
    return Op(primitive=prim.DENSITY.bound(run), args=args, cores=cores, axes=old.axes, span=span)
