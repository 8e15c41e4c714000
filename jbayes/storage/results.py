"""The posterior of a run's draws, worked out once for the fit, its views and its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jbayes.analysis.posterior import Posterior
from jbayes.compiler import Compiled
from jbayes.graph import Random
from jbayes.snapshot import Draws

Named = Mapping[str, np.ndarray]
"""For each variable, the (chain, draw, n) values of its n unknown entries."""


@dataclass(frozen=True)
class Kept:
    """The saved values of what is drawn from the positions at random, such as a summed-out `z`.

    Another release of jbayes or of NumPy would draw other values from the same seed.
    """

    x: np.ndarray
    named: Named


class Results:
    """Gives the posterior of some draws, and remembers the latest."""

    def __init__(self, compiled: Compiled, seed: int | None, kept: Kept | None = None) -> None:
        self.compiled, self._seed, self._kept = compiled, seed or 0, kept
        self._latest: Posterior | None = None

    def __call__(self, draws: Draws) -> Posterior:
        posterior, kept = self._latest, self._kept
        if posterior is None or posterior.draws.x is not draws.x:
            if kept and np.array_equal(draws.x[:, : kept.x.shape[1]], kept.x):
                posterior = _Remembering(self.compiled, draws, self._seed, kept.named)
            else:
                posterior = Posterior(self.compiled, draws, self._seed)
            self._latest = posterior
        return posterior


class _Remembering(Posterior):
    def __init__(self, compiled: Compiled, draws: Draws, seed: int, named: Named) -> None:
        super().__init__(compiled, draws, seed)
        self._named = named

    def unknown(self, random: Random, chain: int, draws: slice) -> np.ndarray:
        if random.name not in self._named:
            return super().unknown(random, chain, draws)
        kept = self._named[random.name][chain, draws].astype(float)
        if len(kept) == draws.stop - draws.start:
            return kept
        return np.concatenate([kept, super().unknown(random, chain, draws)[len(kept) :]])
