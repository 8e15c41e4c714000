"""The draws that a run keeps, in arrays that only grow, so that earlier snapshots stay true."""

from __future__ import annotations

import numpy as np

from jbayes.inference.nuts.chains import ChainState, columns
from jbayes.inference.nuts.transitions import STATS
from jbayes.snapshot import Draws

_LEAST_ROOM = 1000
"""Draws of a chain, so that a usual run is never copied to make room."""


def as_draws(rows: np.ndarray, state: ChainState) -> Draws:
    """The kernel's rows under ArviZ's names and types."""
    named = columns(rows, state.size)
    stats = {name: named[name] for name in STATS}
    stats["diverging"] = stats["diverging"] > 0
    stats["undefined"], stats["step_size"] = stats["step_size"] < 0, abs(stats["step_size"])
    stats["tree_depth"] = np.frexp(stats["n_steps"])[1]
    stats["n_steps"] = stats["n_steps"].astype(np.int32)
    return Draws(named["x"], named["z"], state.centring, stats)


class Record:
    """Starts from the `draws` so far."""

    EXTRA = len(STATS) + 1
    """The columns of a row besides the position."""

    def __init__(self, draws: Draws | None, pending: np.ndarray) -> None:
        self.draws, self.count = draws, draws.x.shape[1] if draws else 0
        self.pending = pending
        """For each chain, the divergences since its last kept draw."""
        self._arrays = {"x": draws.x, "z": draws.z, **draws.stats} if draws else {}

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
        parts = {"x": new.x, "z": new.z, **new.stats, "diverging": np.diff(totals, prepend=0) > 0}
        if not (parts["undefined"].any() or "undefined" in self._arrays):
            del parts["undefined"]  # Few runs ever meet an undefined gradient.
        end = self.count + totals.shape[1]
        room = max(end, min(wanted, max(2 * end, _LEAST_ROOM)))
        for name, part in parts.items():
            array = self._arrays.get(name, part[:, :0])
            if array.shape[1] < end:
                old, shape = array[:, : self.count], (len(part), room, *part.shape[2:])
                array = np.zeros(shape, part.dtype)
                array[:, : old.shape[1]] = old
            array[:, self.count : end] = part
            self._arrays[name] = array
        views = {name: self._arrays[name][:, :end] for name in parts}
        self.draws, self.count = Draws(views.pop("x"), views.pop("z"), new.centring, views), end
