"""The kernel's rows as draws, thinned without losing a divergence."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.inference.nuts.chains import ChainState, columns
from jbayes.inference.nuts.transitions import STATS
from jbayes.inference.record import Record
from jbayes.snapshot import Draws


def as_draws(rows: np.ndarray, state: ChainState) -> Draws:
    """The kernel's rows under ArviZ's names and types."""
    named = columns(rows, state.size)
    stats = {name: named[name] for name in STATS}
    stats["diverging"] = stats["diverging"] > 0
    stats["undefined"], stats["step_size"] = stats["step_size"] < 0, abs(stats["step_size"])
    stats["tree_depth"] = np.frexp(stats["n_steps"])[1]
    stats["n_steps"] = stats["n_steps"].astype(np.int32)
    return Draws(named["x"], named["z"], state.centring, stats)


class RowRecord(Record):
    """A record that is given the kernel's rows."""

    EXTRA = len(STATS) + 1
    """The columns of a row besides the position."""

    def __init__(self, draws: Draws | None, pending: np.ndarray) -> None:
        super().__init__(draws)
        self.pending = pending
        """For each chain, the divergences since its last kept draw."""

    def add(self, rows: np.ndarray, state: ChainState, first: int, thin: int, wanted: int) -> None:
        """Keep `rows[:, first::thin]`, towards so many `wanted` draws.

        A draw is marked if any transition up to it diverged.
        """
        running = self.pending[:, None] + columns(rows, 0)["diverging"].cumsum(1)
        totals = running[:, first::thin]
        self.pending = running[:, -1] - totals.max(1, initial=0)
        if not totals.size:
            return
        new = as_draws(rows[:, first::thin], state)
        stats = {**new.stats, "diverging": np.diff(totals, prepend=0) > 0}
        if not (stats["undefined"].any() or (self.draws and "undefined" in self.draws.stats)):
            del stats["undefined"]  # Few runs ever meet an undefined gradient.
        self.append(replace(new, stats=stats), wanted)
