"""Chooses how far to centre each entry of a hierarchical model (Gorinova et al. 2020)."""

from __future__ import annotations

import numpy as np

from jbayes.target import Target

_GRID = np.linspace(0, 1, 11)
_MOST_DRAWS = 400


def best_weights(target: Target, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
    """The weights under which (chain, draw, size) positions are closest to independent Normals.

    An entry's distance is the log of its spread within chains, less its mean log Jacobian.
    """
    free = np.flatnonzero(target.recentrable)
    if not free.size:
        return centring
    every = -(-x.shape[0] * x.shape[1] // _MOST_DRAWS)
    centred = target.to_centred(x[:, ::every], z[:, ::every], centring)
    u, loc, log_scale = (np.broadcast_to(a, centred[0].shape)[..., free] for a in centred)
    # Measured from its mean, the log scale carries no Jacobian; `shift` keeps `loc` in proportion.
    shift = log_scale.mean((0, 1))
    ratio = np.exp((log_scale - shift) * _GRID[1])
    residual = (u - loc) * np.exp(shift - log_scale)
    loc = loc - loc.mean(1, keepdims=True)
    distances = []
    for weight in _GRID:
        moved = residual - residual.mean(1, keepdims=True)
        moved += loc * (weight * np.exp((1 - weight) * shift))
        distances.append(np.einsum("cdm,cdm->m", moved, moved))
        residual *= ratio
    table = np.nan_to_num(np.array(distances), nan=np.inf)
    weights = centring.copy()
    known = np.isfinite(table.min(0)) & (table.min(0) > 0)
    weights[free] = np.where(known, _GRID[table.argmin(0)], centring[free])
    return weights


def recentre(
    target: Target, x: np.ndarray, z: np.ndarray, old: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """The positions that stand under the `new` weights for what `x` does under the `old`."""
    if np.array_equal(old, new):
        return x
    u, loc, log_scale = target.to_centred(x, z, old)
    return np.where(old == new, x, new * loc + (u - loc) * np.exp((new - 1) * log_scale))
