"""How far to centre each group effect, judged from a mean-field fit.

An effect that owes the share `w` of its precision to the data follows its prior's mean and scale to
the extent `1 - w` (Papaspiliopoulos et al. 2007). A coordinate that does the same is nearly
independent of them, which is what a Gaussian approximation needs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.inference.approximate.density import Density
from jbayes.inference.approximate.gaussian import Gaussian


def under(weights: np.ndarray, u: np.ndarray, loc: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
    """The position, under these weights, of what `Target.to_centred` gave."""
    return weights * loc + (u - loc) * np.exp((weights - 1) * log_scale)


@dataclass(frozen=True)
class Effects:
    """Draws of a mean-field fit `q`, as `Target.to_centred` describes them."""

    density: Density
    q: Gaussian
    u: np.ndarray
    loc: np.ndarray
    log_scale: np.ndarray

    @classmethod
    def of(cls, density: Density, q: Gaussian, rng: np.random.Generator) -> Effects:
        x, z = q.draw(rng, 32), np.zeros((32, 0))
        return cls(density, q, *density.target.to_centred(x, z, density.centring))

    def data_share(self) -> np.ndarray:
        """`w`. As weights, it puts the joint mode where the scales' marginal mode is."""
        level = self.log_scale.mean(axis=0)
        return 1 - np.clip((self.q.root * np.exp(-self.density.centring * level)) ** 2, 1e-12, 1)

    def least_correlated(self) -> np.ndarray:
        """The weights that lose least when the correlations that remain are ignored."""
        c, w = np.linspace(0, 1, 11)[:, None], self.data_share()
        level, spread = self.log_scale.mean(axis=0), self.log_scale.var(axis=0)
        drift = (w - c * np.exp((1 - c) * level)) ** 2 * self.loc.var(axis=0)
        drift += ((2 * w - c - 1) * (self.u - self.loc).mean(axis=0)) ** 2 * spread
        loss = drift / ((1 - w) * np.exp(2 * level)) + 2 * (c - w) ** 2 * spread
        return np.where(
            np.ptp(loss, axis=0) > 1e-12, c[loss.argmin(axis=0), 0], self.density.centring
        )

    def hidden_curvature(self, weights: np.ndarray, frame: Gaussian) -> np.ndarray:
        """What integrating the effects out adds to the scales' Hessian, in `frame`'s coordinates.

        Weights of `w` absorb only the slope of the effects' own log volume, and this is its bend.
        """
        x = frame.place(1e-3 * np.eye(len(weights) + 1, len(weights)))
        log_scale = self.density.target.to_centred(x, x[:, :0], weights)[2]
        slopes = (log_scale[:-1] - log_scale[-1]) / 1e-3
        return 2 * (slopes * weights * (1 - weights)) @ slopes.T

    def moved(self, weights: np.ndarray) -> tuple[np.ndarray, Gaussian]:
        """The weights that have an effect, and about the same distribution as `q` under them."""
        before = self.density.centring
        weights = np.where(self.density.target.recentrable, weights, before)
        moved = under(weights, self.u, self.loc, self.log_scale)
        root = self.q.root * np.exp((weights - before) * self.log_scale.mean(axis=0))
        return weights, Gaussian(np.where(weights != before, moved.mean(axis=0), self.q.mean), root)
