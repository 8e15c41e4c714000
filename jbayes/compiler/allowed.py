"""Starting values for discrete unknowns, chosen entry by entry to make the density finite."""

from __future__ import annotations

import numpy as np

from jbayes.compiler.density import Density
from jbayes.compiler.elimination import sum_by
from jbayes.compiler.faults import faults
from jbayes.graph.dependence import owners

_SHIFTS = sorted(range(-16, 17), key=abs)
"""Enough to reach every state of an indicator between distributions. The nearest come first."""


def allowed_states(
    density: Density, x: np.ndarray, z: np.ndarray, centring: np.ndarray
) -> np.ndarray:
    """`z`, with each entry at the nearest state that makes the fewest of its own rows impossible.

    One row may need its indicator to be 0 and the next row 1, which no shift of them all can give.
    """
    z = z.copy()
    for latent, part in density.plan.discrete_parts():
        read = owners([term.node for term in density.terms], latent.random, latent.entries)
        own = {node: np.where(first == last, last, -1) for node, (first, last) in read.items()}
        ends = (-np.inf, np.inf) if latent.states is None else latent.states[[0, -1]]
        options = np.clip(z[part] + np.array(_SHIFTS)[:, None], *ends)
        options = options[np.sort(np.unique(options, axis=0, return_index=True)[1])]
        counts = np.zeros(options.shape)
        for count, option in zip(counts, options, strict=True):
            z[part] = option
            pending = dict(own)
            for term, fault in faults(density, density.state(x[None], z[None], centring)):
                if (entries := pending.pop(term.node, None)) is not None:
                    count += sum_by(1.0 * fault.reshape(entries.shape), entries, latent.size)
        z[part] = options[counts.argmin(axis=0), np.arange(latent.size)]
    return z
