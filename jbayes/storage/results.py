"""The posterior of a run's draws, worked out once for the fit, its views and its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.compiler import Compiled
from jbayes.graph import Graph, Random
from jbayes.language import build
from jbayes.posterior.block import Block
from jbayes.posterior.draws import Posterior
from jbayes.posterior.unknowns import Unknowns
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
        """`compiled` is replaced if the run starts again on another density."""
        self._latest: Posterior | None = None

    def __call__(self, draws: Draws) -> Posterior:
        posterior, kept = self._latest, self._kept
        if posterior is None or posterior.draws.x is not draws.x:
            posterior = Posterior(self.compiled, draws, self._seed)
            if kept and np.array_equal(draws.x[:, : kept.x.shape[1]], kept.x):
                posterior.unknowns = _Remembered(self.compiled, kept.named)
            self._latest = posterior
        return posterior


def with_lengths(graph: Graph, lengths: Named) -> Graph:
    """The same model, with bases for some `GP` lines that serve these lengths."""
    lengths = {**graph.lengths, **lengths}
    return build(graph.source, graph.columns, graph.notebook, graph.prior, lengths=lengths)


class _Remembered(Unknowns):
    def __init__(self, compiled: Compiled, named: Named) -> None:
        super().__init__(compiled)
        self._named = named

    def __call__(self, random: Random, block: Block, places: Any = ...) -> np.ndarray:
        if random.name not in self._named:
            return super().__call__(random, block, places)
        kept = self._named[random.name][block.chain, block.draws][:, places].astype(float)
        if len(kept) == block.count:
            return kept
        return np.concatenate([kept, super().__call__(random, block, places)[len(kept) :]])
