"""Changes that make a model cheaper or easier to sample, and leave its density as it was."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from jbayes.compiler.rewrites.merging import merge_rows, sufficient_statistics
from jbayes.compiler.rewrites.regression import qr_reduction
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.nodes import Node

# A term takes the first of these that applies to it, so the greater savings come first.
_OF_TERMS: tuple[tuple[str, Callable[[Term], tuple[Term, str] | None]], ...] = (
    ("qr", qr_reduction),
    ("statistics", sufficient_statistics),
    ("qr", partial(qr_reduction, within_groups=True)),
    ("merging", merge_rows),
)

REWRITES = ("centring", "sticks", "sweep", "jumps", *dict(_OF_TERMS))
"""The names that `without=` switches off. `plan.py` and `jumps.py` apply the first four."""


def rewritten(term: Term, without: Collection[str], summed: Collection[Node]) -> tuple[Term, str]:
    """The term in its cheapest form, and what was done to it, if anything."""
    if depends_on(term.node, summed):
        # QR mixes the rows, and summing out needs each to keep its own latents.
        without = {*without, "qr"}
    for name, rewrite in _OF_TERMS:
        if name not in without and (done := rewrite(term)):
            return done[0], f"`{term.name}`: {done[1]}."
    return term, ""
