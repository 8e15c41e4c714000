"""The draws that a run keeps, in arrays that only grow, so that earlier snapshots stay true."""

from __future__ import annotations

import numpy as np

from jbayes.inference.chains import columns
from jbayes.inference.transitions import STATS
from jbayes.snapshot import Draws


def as_draws(rows: np.ndarray, centring: np.ndarray) -> Draws:
    """The kernel's rows under ArviZ's names and types."""
    named = columns(rows, len(centring))
    stats = {name: named[name] for name in STATS}
    stats["diverging"] = stats["diverging"] > 0
    stats["tree_depth"] = np.frexp(stats["n_steps"])[1]
    stats["n_steps"] = stats["n_steps"].astype(np.int32)
    return Draws(named["x"], named["z"], centring, stats)


class Record:
    """Starts from the `draws` so far, with room for `room` in all."""

    EXTRA = len(STATS) + 1
    """The columns of a row besides the position."""

    def __init__(self, draws: Draws | None, room: int, pending: np.ndarray) -> None:
        self.draws, self.count = draws, draws.x.shape[1] if draws else 0
        self.pending = pending
        """For each chain, the divergences since its last kept draw."""
        self._room = room
        self._arrays = {"x": draws.x, "z": draws.z, **draws.stats} if draws else {}

    def add(self, rows: np.ndarray, centring: np.ndarray, first: int, thin: int) -> None:
        """Keep `rows[:, first::thin]`. A draw is marked if any transition up to it diverged."""
        running = self.pending[:, None] + columns(rows, 0)["diverging"].cumsum(1)
        totals = running[:, first::thin]
        self.pending = running[:, -1] - totals.max(1, initial=0)
        if not totals.size:
            return
        new = as_draws(rows[:, first::thin], centring)
        parts = {"x": new.x, "z": new.z, **new.stats, "diverging": np.diff(totals, prepend=0) > 0}
        end = self.count + totals.shape[1]
        for name, part in parts.items():
            array = self._arrays.get(name, part[:, :0])
            if array.shape[1] < end:
                # Room comes by doubling, since a run of a billion draws may well be stopped early.
                length = min(
                    max(self._room, 2 * end) if end > self._room else self._room, 1000 + 2 * end
                )
                old, array = (
                    array[:, : self.count],
                    np.zeros((len(part), length, *part.shape[2:]), part.dtype),
                )
                array[:, : old.shape[1]] = old
            array[:, self.count : end] = part
            self._arrays[name] = array
        views = {name: self._arrays[name][:, :end] for name in parts}
        self.draws, self.count = Draws(views.pop("x"), views.pop("z"), centring, views), end
