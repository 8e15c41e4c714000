"""The nodes of a line whose missing entries are tied together by linear constraints.

In `steps = diff(y)`, one gap of `y` leaves two steps missing, and their sum is known. The sampler
moves one of them, in a `Free`, and the other is computed from it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.graph.nodes import Node, Random
from jbayes.graph.ops import chosen


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Tied(Random):
    """A line whose entries in the mask `tied` have the values of `completed`."""

    tied: np.ndarray
    free: Random
    """Has a gap at each tied entry that is unknown in its own right. Its density is this line's."""
    completed: Node

    @property
    def value(self) -> Node:
        """What the line's name stands for."""
        return chosen(self.tied, self.completed, self)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Free(Random):
    """The variable that holds the sampled entries of a `Tied`. It adds no density of its own."""
