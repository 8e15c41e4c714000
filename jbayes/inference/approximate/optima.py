"""Multi-start optimisation: from several starts, then from `Target.rivals` of the best result."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.inference.approximate.climb import Search, Step, race
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian

_MOST_ROUNDS = 5
"""Of rivals. Another round follows only one that found a better optimum."""
_RIVALS = 6
"""The most in a round, since each costs a whole search."""
_NEGLIGIBLE = 6.0
"""An optimum whose objective is this far below the best stands for next to no mass."""
_APART = 3.0
"""In standard deviations of some coordinate: the distance past which optima count as two."""


def optima(
    density: BatchedDensity,
    search_from: Callable[[np.ndarray], Search[Gaussian]],
    starts: np.ndarray,
    rng: np.random.Generator,
    grace: float = np.inf,
) -> Generator[Step[Any], None, list[Step[Gaussian]]]:
    """The ends of the searches, best first."""

    def search(x: np.ndarray) -> Search[Gaussian]:
        end = yield from search_from(x)
        if density.explores and density.target.on_spike(end.q.mean, x[:0]):
            return replace(end, value=-np.inf, converged=False)
        return end

    ends = yield from race([search(x) for x in starts], grace)
    for _ in range(_MOST_ROUNDS if density.explores else 0):
        best = next((end for end in ends if end.converged), ends[0])
        x = best.q.mean
        rivals = density.target.rivals(rng, x, x[:0], lambda x, _: density(x)[0])
        if not len(rivals := rivals[: min(_RIVALS, len(starts))]):
            break
        more = yield from race([search(x) for x in rivals], grace)
        ends = sorted([*ends, *more], key=lambda end: -end.value)
        if not any(end.converged and end.value > best.value + 1 for end in more):
            break
    return ends


def count_optima(density: BatchedDensity, ends: list[Step[Gaussian]]) -> int:
    """How many different places are nearly as good as the best end, which comes first."""
    if not density.target.may_be_multimodal:
        return 1
    distinct: list[Gaussian] = []
    for q in (end.q for end in ends if end.value >= ends[0].value - _NEGLIGIBLE):
        if all(np.any(np.abs(q.mean - p.mean) > _APART * np.fmax(q.sd, p.sd)) for p in distinct):
            distinct.append(q)
    return max(len(distinct), 1)
