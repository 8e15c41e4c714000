"""The log density at many points, with no gradient: in NumPy, or compiled where that is quicker."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from jbayes.backend.gradients import Gradients
from jbayes.inference.method import Job

CHEAP = 20_000
"""Below this cost, ten thousand evaluations more are hardly noticed. What is compiled never counts
as cheap, since it may hold a solver whose steps no estimate knows."""
_NUMPY = 12
"""About how many times longer an evaluation takes in NumPy."""
_WORK_A_STEP = 4e8
"""Compiled array entries between two reports: about a tenth of a second."""

Values = Callable[[np.ndarray], np.ndarray]
"""From points with any leading axes to their log densities, which are -inf where not finite."""


class Density:
    """The `Values` of a job's target, under its initial centring."""

    def __init__(self, job: Job) -> None:
        self.target, self._job = job.target, job
        self._uncompiled = self.target.cost_in_numpy
        self.cost = _NUMPY * self._uncompiled if self._uncompiled else max(self.target.cost, CHEAP)
        """Of one evaluation, in compiled array entries."""
        self.stride = int(_WORK_A_STEP / self.cost) + 1
        """The points between two reports."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        target, rows = self.target, x.reshape(-1, x.shape[-1])
        evaluate = target.log_density if self._uncompiled else self._compiled
        found = np.reshape(evaluate(rows, rows[:, :0], target.initial_centring), x.shape[:-1])
        return np.where(np.isfinite(found), found, -np.inf)

    @cached_property
    def _compiled(self) -> Gradients:
        target, each = self.target, self._job.each
        return Gradients.of(target.density(), target.cost, target.size, each=each, slopes=False)
