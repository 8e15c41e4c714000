"""Coefficients that the data do not determine: collinear terms, empty cells and separation."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from jbayes.assessment.identification.aliasing import aliased
from jbayes.assessment.identification.collinearity import nearly_collinear
from jbayes.assessment.identification.columns import Columns
from jbayes.assessment.identification.design import design_of
from jbayes.assessment.identification.separation import separated
from jbayes.compiler.gaussian.polynomials import TooLarge
from jbayes.graph.nodes import Random
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import thinned

_DRAWS = 200
"""To weigh a finding by."""


def unidentified_terms(posterior: Posterior, sampled: bool) -> list[str]:
    """The findings. Only `sampled` draws show whether the priors have settled the matter."""
    few = thinned(posterior, _DRAWS)
    first = few.block(0, slice(0, 1))

    @functools.cache
    def draws(random: Random) -> np.ndarray:
        return few.values(random).reshape(-1, random.size)

    # What some of the rows determine, all of them do.
    for sample in (True, False):
        try:
            with np.errstate(all="ignore"):
                design = design_of(posterior.graph, lambda node: first.value(node)[0], sample)
        except TooLarge:
            break
        if not design.blocks:
            break
        found = _findings(Columns(design, posterior.graph, draws if sampled else None))
        if design.whole:
            return list(found)
        if not any(found):
            break
    return []


def _findings(table: Columns) -> Iterator[str]:
    if len(unread := np.flatnonzero(table.design.linear & ~table.read)):
        yield (
            f"The data say nothing about {table.entries(unread)}, so the posterior there is the"
            " prior. No observed row has that level or cell, or the column is 0 throughout."
            " Try merging levels, dropping the term, or a prior with a learnt scale, such as"
            " `Normal(0, s)`."
        )
    others = table.judged.copy()
    for columns, finding in aliased(table):
        others[columns] = False
        yield finding
    yield from nearly_collinear(table, others)
    yield from separated(table)
