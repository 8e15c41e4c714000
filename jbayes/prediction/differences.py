"""Slopes and contrasts of a quantity's mean, averaged over rows, on each scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.graph import Graph, Input, Node, Random, ops
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import is_op
from jbayes.graph.row_groups import Cells
from jbayes.library import primitives as prim
from jbayes.prediction.averaging import totals
from jbayes.prediction.expectation import has_categories, unwrapped
from jbayes.prediction.predictors import Predictor, Reads, expected_value, is_dated
from jbayes.prediction.results import rows_first
from jbayes.prediction.scenarios import Changes, Scenarios, Shift, changed
from jbayes.prediction.simulation import Simulation
from jbayes.progress import walk

SCALES = ("difference", "ratio", "odds")
_STEP = 1e-5
"""Of a central difference, in sds of the predictor. Its error is then about 1e-10."""
_SMALLEST = 1e-4
"""A step is at least this share of the usual one, or rounding would show in the slope."""
_ROUGH = 30
"""A step is so much wider through a solver or a notebook function, whose values are less exact."""
_AGREEMENT = 0.01
_MILLISECONDS = 86_400_000


@dataclass(frozen=True, eq=False)
class Differences:
    """Gives (chain, draw, comparison, setting, *cells, ...) effects on the quantity `name`.

    A predictor comes with its `aliases`, and each setting of the others is one of a `grid`.
    """

    base: Simulation
    name: str
    scale: str
    cells: Cells
    shares: np.ndarray

    def contrasts(
        self, aliases: Sequence[Predictor], grid: Sequence[Changes], values: Sequence[Any]
    ) -> np.ndarray:
        """Each value against the first."""
        every = [[*at, *((each, value) for each in aliases)] for value in values for at in grid]
        means = np.stack([sums[0] for sums in self._sums(every, self.shares[None])], 2)
        means = means.reshape(*means.shape[:2], len(values), len(grid), *means.shape[3:])
        with np.errstate(all="ignore"):
            means = means / (1 - means) if self.scale == "odds" else means
            compare = np.subtract if self.scale == "difference" else np.divide
            return compare(means[:, :, 1:], means[:, :, :1])

    def slopes(
        self, aliases: Sequence[Predictor], grid: Sequence[Changes], reads: Reads
    ) -> np.ndarray:
        """On the other scales, the factor for one unit: the exponential of the slope of the log."""
        x, found = aliases[0], []
        for at in walk(grid):
            column = {**self.base.graph.inputs, **changed(self.base, at)}[x.column]
            step = _step(x, x.of(column), reads)
            steps = [step, 4 * step] if reads.calls(x.column) else [step]
            (slope, mean), *wider = [self._slope(aliases, at, each) for each in walk(steps)]
            for other, _ in wider:
                # The graph cannot tell whether a notebook function jumps.
                rounding = 1e-12 * np.nansum(abs(mean)) / step.min()
                if np.nansum(abs(slope - other)) > _AGREEMENT * np.nansum(abs(slope)) + rounding:
                    raise no_slope(x)
            with np.errstate(all="ignore"):
                spread = mean * (1 - mean) if self.scale == "odds" else mean
                found.append(slope if self.scale == "difference" else np.exp(slope / spread))
        return np.stack(found, 2)[:, :, None]

    def _slope(
        self, aliases: Sequence[Predictor], at: Changes, step: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The average slope by a central difference, and the average itself."""
        every = [[*at, *((each, Shift(sign * step)) for each in aliases)] for sign in (-1, 1)]
        if step.ndim:
            weights = np.array([self.shares / step[-len(self.shares) :], self.shares])
        else:
            weights = self.shares[None]
        below, above = self._sums(every, weights)
        return (above[0] - below[0]) / (2 if step.ndim else 2 * step), (above[-1] + below[-1]) / 2

    def _sums(self, every: Sequence[Changes], weights: np.ndarray) -> list[np.ndarray]:
        """Each scenario's weighted sums of the mean. For odds, as shares of the most it can be."""
        scenarios, found = Scenarios(self.base, self.name, every), []
        for changes in walk(every):
            graph = scenarios.graph(changes)
            node = rows_first(scenarios.node(graph, changes))
            most = self._most(graph) if self.scale == "odds" else None
            sums = totals(self.base, node, self.cells, weights)
            if most is not None:
                sums /= totals(self.base, most, self.cells, self.shares[None])
            if self.scale != "difference" and (sums[-1] < 0).any():
                cause = f"The mean of `{self.name}` is negative in some draws, so it has no ratio."
                raise ModelError(cause, 'Use `scale="difference"`.')
            if most is not None and (sums[-1] > 1 + _STEP).any():
                raise self._no_odds()
            found.append(sums)
        return found

    def _most(self, graph: Graph) -> Node:
        """The upper end of each row's mean: 1 for a chance, and the trials for a count of them."""
        node, lower, upper = graph.expression(self.name), 0.0, 1.0
        if isinstance(node, Random) and node.data is not None and not has_categories(node):
            with np.errstate(all="ignore"):
                lower, upper = before_sampling(replace(node, dist=unwrapped(node.dist))).bounds()
        mean = expected_value(self.base.graph, self.name)
        most = ops.constant(np.broadcast_to(upper, mean.shape), mean.span, mean.axes)
        own = self.base.extension.new_part(most)
        assert isinstance(own, Input)
        if np.any(lower != 0) or not np.isfinite(own.value).all():
            raise self._no_odds()
        return rows_first(own)

    def _no_odds(self) -> ModelError:
        cause = f"`{self.name}` is not a chance, a share or a count of trials, so it has no odds."
        return ModelError(cause, 'Use `scale="ratio"` or `scale="difference"`.')


def no_slope(x: Predictor) -> ModelError:
    cause = f"The outcome does not change smoothly with `{x.name}`, so it has no slope."
    return ModelError(cause, "Give the two values to compare: `values=(low, high)`.")


def _step(x: Predictor, column: Column, reads: Reads) -> np.ndarray:
    """Half the width of a central difference, for all rows or for each.

    A column that cannot be negative may span decades, so its small values get smaller steps.
    """
    fitted = x.of(reads.graph.inputs[x.column])
    if is_dated(fitted):
        days = np.asarray((fitted.levels - fitted.levels[0]) / pd.Timedelta(days=1))  # type: ignore[index]
        return np.asarray(np.ceil(10 * _STEP * (days.std() or 1) * _MILLISECONDS) / _MILLISECONDS)
    known, sizes = fitted.values[np.isfinite(fitted.values)], np.abs(column.values)
    spread = (known.std() or abs(known[0]) or 1.0) if len(known) else 1.0
    least = spread * _SMALLEST if (known >= 0).all() else spread
    if least < spread and reads.nears_a_pole(x.column):
        least = sizes[sizes > 0].min(initial=least)
    steps = _STEP * np.fmax(np.clip(np.nan_to_num(sizes, nan=spread), least, spread), _STEP * sizes)
    solved = any(is_op(node, prim.ODE) for node in reads.following(x.column))
    steps *= _ROUGH if solved or reads.calls(x.column) else 1
    uniform = reads.across_rows(x.column) or np.ptp(steps) == 0
    return np.asarray(np.median(steps)) if uniform else steps
