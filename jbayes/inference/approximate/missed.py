"""Looks for a posterior mode that no chain found, by rough variational fits from fresh starts."""

from __future__ import annotations

import numpy as np

from jbayes.inference.approximate.climb import finish
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.elbo import few_draws, rough_search
from jbayes.snapshot import Draws
from jbayes.target import Target

_NEGLIGIBLE = 4.0
"""A peak whose ELBO is this much lower holds about 2% as much."""
_STARTS_BUDGET, _STARTS = 2**15, (4, 8)
"""Array entries for one evaluation at every fresh start, and the range of their number."""


def missed_peak(target: Target, draws: Draws, rng: np.random.Generator) -> int | None:
    """The index of a coordinate in which a missed mode of comparable mass differs, or None.

    R-hat cannot see that four chains all chose the same order for a mixture's components.
    """
    if target.discrete_size or not target.size:
        return None
    density = BatchedDensity.of(target, target.density())
    count = density.afford(_STARTS_BUDGET, *_STARTS)
    density, starts = density.centred(density.starts(rng, count)[:count])
    seen = target.to_centred(draws.x, draws.z, draws.centring)[0]
    noise = few_draws(density, rng)
    own, *others = (finish(rough_search(density, noise, x)) for x in (seen[0, -1], *starts))
    low, high = seen.min(axis=(0, 1)), seen.max(axis=(0, 1))
    for other in others:
        beyond = np.maximum(low - other.q.mean, other.q.mean - high) / (high - low)
        if other.value > own.value - _NEGLIGIBLE and beyond.max() > 0:
            return int(np.argmax(beyond))
    return None
