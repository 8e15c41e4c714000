"""How well a fit predicts its own rows, where they share discrete unknowns that are summed out.

The effective number of parameters is that score less the cross-validated one. The log-likelihood of
a row sums its group's class out given the *other* rows, which is right for leaving it out. But it
would then count none of the classes, as of a Dirichlet process, among the parameters.
"""

from __future__ import annotations

import math

import numpy as np

from jbayes.graph.dependence import owners
from jbayes.posterior.draws import Posterior
from jbayes.posterior.likelihood import Observations
from jbayes.posterior.selection import thinned

_MOST_VALUES, _FEWEST_DRAWS = 2**26, 100
"""Draws times rows. Of a large table, fewer draws are scored."""


def draws_of_shared_classes(posterior: Posterior, scored: Observations) -> Posterior | None:
    """The draws at which to score the fitted rows, if they share such unknowns.

    A class of one row alone is no parameter: a new row would have its own, as under `Mixture`.
    """
    if scored.linked or not _shares_classes(posterior, scored):
        return None
    draws = max(_FEWEST_DRAWS, _MOST_VALUES // scored.node.size)
    return thinned(posterior, draws) if draws < math.prod(posterior.shape) else posterior


def _shares_classes(posterior: Posterior, scored: Observations) -> bool:
    _, summed = posterior.likelihood(scored.variable.name)
    if summed is None:
        return False
    table, term = summed
    for latent in table.latents:
        read = owners([term.node], latent.random, latent.entries).get(term.node)
        if read is not None and not latent.random.known.any():
            entries = read[1][read[1] >= 0]
            if len(np.unique(entries)) < len(entries):
                return True
    return False
