"""Saved draws that a loaded fit serves as they are."""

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

    draws: Draws
    named: Named

    def posterior(self, compiled: Compiled, draws: Draws, seed: int) -> Posterior:
        """The posterior of these draws, which has the saved values if it begins with the saved."""
        begins = np.array_equal(draws.x[:, : self.draws.x.shape[1]], self.draws.x)
        return _Remembering(compiled, draws, seed, self.named if begins else {})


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
