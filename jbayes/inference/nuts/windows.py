"""The schedule of warm-up: windows of iterations, between which the sampler is tuned.

There are three stages, each of which lasts until the draws show that it is done:

1. Initial windows. Each chain climbs from its own start, under its own diagonal metric.
2. Metric windows. The chains pool their draws for the centring and the metric. Only the spread
   within a chain counts, so chains in different modes stay there for R-hat to see.
3. Step-size windows. Only the step size adapts, and divergences raise the acceptance target.

From the third metric window, the trajectories may have a set duration (see `duration.py`).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from jbayes.inference.nuts.trajectory import MAX_TREE_DEPTH

INITIAL, METRIC, STEP_SIZE, SAMPLING = range(4)

INITIAL_LENGTHS = 5, 5, 10
"""The fewest initial windows; the last repeats. Far from the posterior, scales soon go stale."""
METRIC_LENGTHS = 20, 40, 100, 150, 250, 400
"""They grow, as Stan's do, since each runs under a better metric than the last."""
LEAST_METRIC_WINDOWS = 3
"""The first two are too short to show whether the chains have mixed."""
STEP_SIZE_LENGTH = 75
"""Enough for the step size to settle, and for frequent divergences to show."""

_SHORTEST = 5
"""No scale can be learnt from fewer iterations."""
_STEP_SIZE_PARTS, _LEAST_STEP_SIZE = 5, 10
"""Of a fixed budget, one part in so many is kept for the step size, and at least so many."""
_INITIAL_DEPTH, _MOST_INITIAL_DEPTH, _METRIC_DEPTH = 4, 8, 6
"""Trees start shallow in these stages: long trajectories are wasted under a poor metric."""
_SETTLED_OFFSET = 12
"""Under the final metric the step is nearly right, so it starts to adapt at a low gain."""


@dataclass(frozen=True)
class Window:
    """The window of warm-up that the chains are in. Sampling counts as the last."""

    budget: int
    """The iterations that warm-up must take in all, or 0 for as many as it needs."""
    repair: bool
    """Whether the acceptance target may be raised."""
    stage: int = INITIAL
    number: int = 0
    """Windows before this one."""
    index: int = 0
    """Windows of this stage before this one."""
    length: int = INITIAL_LENGTHS[0]
    spent: int = 0
    """Iterations before this window."""
    divergent: float = 1.0
    """The share of transitions that diverged before the target was last raised."""
    moved: int = 0
    """Chains that were taken out of a mode of no weight."""

    @property
    def depth(self) -> int:
        """Of the deepest tree. It grows from window to window."""
        if self.stage == INITIAL:
            return min(_INITIAL_DEPTH + self.index // 2, _MOST_INITIAL_DEPTH)
        if self.stage == METRIC:
            return min(_METRIC_DEPTH + 2 * self.index, MAX_TREE_DEPTH)
        return MAX_TREE_DEPTH

    @property
    def iteration_offset(self) -> float:
        """For `Segment`. The less the metric has changed, the more gently the step adapts."""
        return (1, 2 * (1 + self.index), _SETTLED_OFFSET, math.inf)[self.stage]

    @property
    def total(self) -> int:
        """How long warm-up will be if nothing more goes wrong."""
        end = self.spent + self.length
        if self.budget or self.stage >= STEP_SIZE:
            return self.budget or end
        to_come = METRIC_LENGTHS[
            self.index + 1 if self.stage == METRIC else 0 : LEAST_METRIC_WINDOWS
        ]
        return max(end, sum(INITIAL_LENGTHS)) + sum(to_come) + STEP_SIZE_LENGTH

    def next_initial(self) -> Window:
        return self.then(INITIAL, INITIAL_LENGTHS[min(self.index + 1, len(INITIAL_LENGTHS) - 1)])

    def then(self, stage: int, length: int) -> Window:
        """The next window, cut to the budget, of which initial windows take about half at most."""
        spent = self.spent + self.length
        if self.budget:
            left = self.budget - spent
            room = left - max(_LEAST_STEP_SIZE, self.budget // _STEP_SIZE_PARTS)
            if room < _SHORTEST:
                stage, length = STEP_SIZE if left else SAMPLING, left
            elif stage != INITIAL or spent > self.budget // 2:
                stage, length = METRIC, room if room < 2 * length else length
            else:
                length = min(length, room)
        index = self.index + 1 if stage == self.stage else 0
        return replace(
            self, stage=stage, number=self.number + 1, index=index, length=length, spent=spent
        )


def first_window(budget: int, repair: bool) -> Window:
    length = INITIAL_LENGTHS[0]
    return Window(budget, repair, length=min(length, budget or length))
