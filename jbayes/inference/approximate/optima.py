"""Multi-start optimisation, which is the search for modes where a model may have several."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.inference import modes
from jbayes.inference.approximate.climb import Search, Step, race
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian

_NEGLIGIBLE = 6.0
"""An optimum whose objective is this far below the best stands for next to no mass."""


def optima(
    density: BatchedDensity,
    search_from: Callable[[np.ndarray], Search[Gaussian]],
    starts: np.ndarray,
    rng: np.random.Generator,
    grace: float = np.inf,
) -> Generator[Step[Any], None, list[Step[Gaussian]]]:
    """The ends of the searches, best first. `grace` is `race`'s."""
    if not density.explores:
        return (yield from race([search_from(x) for x in starts], grace))

    def search(x: np.ndarray) -> Search[Gaussian]:
        end = yield from search_from(x)
        spike = density.target.on_spike(end.q.mean, x[:0])
        return replace(end, value=-np.inf, converged=False) if spike else end

    def climb(x: np.ndarray, _: np.ndarray) -> Generator[Step[Any], None, list[modes.Peak]]:
        ends = yield from race([search(row) for row in x], grace)
        return list(map(_peak, ends))

    scanner = density.scanner(rng)
    peaks = yield from modes.find_peaks(scanner, starts, starts[:, :0], climb, modes.CANDIDATES)
    return [peak.result for peak in peaks]


def _peak(end: Step[Gaussian]) -> modes.Peak:
    return modes.Peak(end.q.mean, np.zeros(0), end.q.sd, end.value, end.converged, end)


def count_optima(ends: list[Step[Gaussian]]) -> int:
    """How many different places are nearly as good as the best end, which comes first."""
    distinct, _ = modes.by_mode(list(map(_peak, ends)), _NEGLIGIBLE, modes.SAME_MODE)
    return max(len(distinct), 1) if ends[0].density.target.may_be_multimodal else 1
