"""The interface of a jump: a Metropolis proposal that moves several variables at once.

It is defined on the sites' unconstrained values, so it holds under any transforms and any tuning.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from jbayes.compiler.sites import Site
from jbayes.graph.evaluate import Evaluator
from jbayes.library.xp import Array

UNIFORMS = 2
"""The random numbers that a proposal is given."""

Change = Callable[[Site, Evaluator], tuple[Array, Array]]
"""A site's new unconstrained value, given the new values before it, and its log Jacobian."""


class Origin(NamedTuple):
    """The point that a jump leaves."""

    evaluate: Evaluator
    free: Mapping[Site, Array]
    z: Array


class Jump(Protocol):
    """A Metropolis proposal that `rewrites/jumps.py` adds to a plan."""

    @property
    def note(self) -> str:
        """What it does, for `fit.model`."""

    def propose(self, old: Origin, uniforms: Array) -> tuple[Array, Change]:
        """The new `z`, and what becomes of each site."""
