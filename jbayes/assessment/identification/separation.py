"""Outcomes that some coefficients predict perfectly, so that no finite value is the best."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy

from jbayes.assessment.identification.columns import NEGLIGIBLE, Columns, gram_of, solver

_MOST_SEPARATED, _NEWTON_STEPS = 50, 20
"""A term of more entries is a population of effects, some of which have only one outcome."""
_LOOSE, _ROWS = 1.0, 1000
"""The posterior sd of the separated rows' log odds or log rates below which the priors have settled
them, and how many of those rows it is taken from."""


def separated(table: Columns) -> Iterator[str]:
    """The finding, by Newton's method for a logistic regression on the sides.

    That converges unless some direction improves rows and worsens none (Albert and Anderson 1984).
    """
    sides = np.concatenate([block.sides for block in table.design.blocks])
    columns = np.flatnonzero(table.judged & (table.sizes <= _MOST_SEPARATED))
    if not (sides.any() and len(columns)):
        return
    matrix, eta = table.matrix[:, columns], np.zeros(len(sides))
    for _ in range(_NEWTON_STEPS):
        p, q = scipy.special.expit(eta), scipy.special.expit(-eta)
        gram = gram_of(scipy.sparse.diags_array(np.sqrt(p * q)) @ matrix)
        step = solver(gram)(matrix.T @ (0.5 * ((1 + sides) * q - (1 - sides) * p)))
        change = matrix @ step
        if abs(change).max() < 0.5:  # Then weights exist that balance the two sides.
            return
        eta += change
    slack = NEGLIGIBLE * abs(change).max()
    if np.all(np.where(sides, -sides * change, abs(change)) < slack):
        if table.draws is not None:
            rows = np.flatnonzero(abs(change) > slack)[:_ROWS]
            if np.median((matrix[rows] @ table.scaled_draws(columns)).std(axis=1)) < _LOOSE:
                return
        moved = columns[abs(step) > 1e-3 * abs(step).max()]
        yield (
            f"The data are separated: some values of {table.terms(moved)} predict"
            f" {np.sum(abs(change) > slack):,} of the rows perfectly, and larger ones fit"
            " better without end, so only the priors limit them. Give priors that state how"
            " large an effect can be, such as `Normal(0, 1)` on a standardised column, or"
            " merge a level whose outcomes are all alike with another."
        )
