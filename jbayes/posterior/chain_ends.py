"""The last states of long chains, which are all that a forecast needs of their paths.

The distribution of a last state is a mixture of those given each state some steps before it. The
forward algorithm is run from ever earlier steps until those agree, which bounds the error whatever
came before. A path is then drawn given its last state, so a forecast continues the fit's own draw.
"""

from __future__ import annotations

import functools

import numpy as np

from jbayes.compiler.chains import Chain
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Random
from jbayes.library.markov import log_total, pick

_STRETCH = 64
"""Steps that are added at a time. Most chains forget their state within so many."""
_FORGOTTEN = 1e-10
"""A difference between probabilities that no number of draws could show."""


class ChainEnds:
    """Draws the joint state of the last step of each series in a `Chain`."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.steps = chain, chain.ends
        self.width = chain.states**3 * _STRETCH * len(self.steps)
        """The operations that one stretch takes for each draw."""
        self._stretch = functools.cache(self._before)

    def pays(self) -> bool:
        """Whether a stretch costs at most half of a pass over the whole chain."""
        return 2 * self.width <= self.chain.states**2 * self.chain.count

    def _before(self, distance: int) -> tuple[Chain, np.ndarray]:
        """The stretch that stops so far from each end, and its (step, end) places, latest first."""
        wanted = np.maximum(self.steps - distance - np.arange(_STRETCH)[:, None], 0)
        steps, places = np.unique(wanted, return_inverse=True)
        return self.chain.at_steps(steps), places.reshape(wanted.shape)

    def draw(self, evaluate: Evaluator, uniforms: np.ndarray) -> np.ndarray:
        """The (draw, end) states, from as many uniform draws."""
        ways = np.where(np.eye(self.chain.states), 0.0, -np.inf)[..., None, None]
        for distance in range(0, self.chain.count, _STRETCH):
            part, places = self._stretch(distance)
            links = part.links(evaluate)
            for step in np.minimum(places, links.shape[-1] - 1):
                ways = log_total(links[..., step].swapaxes(0, 1)[:, :, None] + ways[:, None])
            ways -= ways.max(axis=(0, 1))
            # A state from which the data is impossible has NaN, which these pass over.
            chances = np.exp(ways - log_total(ways.swapaxes(0, 1))[:, None])
            if not np.any(np.fmax.reduce(chances) - np.fmin.reduce(chances) > _FORGOTTEN):
                break
        return pick(log_total(ways), uniforms, best=False)

    def entries(self, random: Random, places: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """If these entries of a latent lie in last steps: their ends, and values in each state."""
        own = [latent.random for latent in self.chain.latents].index(random)
        steps = self.chain.in_order[self.chain.groups[own][places]]
        if not np.isin(steps, self.steps).all():
            return None
        values = self.chain.settings[own][:, self.chain.slots[own][places]]
        return np.searchsorted(self.steps, steps), values
