"""The draws that a run keeps, in arrays that only grow, so that earlier snapshots stay true."""

from __future__ import annotations

import numpy as np

from jbayes.snapshot import Draws

_LEAST_ROOM = 1000
"""Draws of a chain, so that a usual run is never copied to make room."""


class Record:
    """Starts from the `draws` so far."""

    def __init__(self, draws: Draws | None) -> None:
        self.draws, self.count = draws, draws.x.shape[1] if draws else 0
        self._arrays = {"x": draws.x, "z": draws.z, **draws.stats} if draws else {}

    def append(self, new: Draws, wanted: int) -> None:
        """Keep these too, towards so many `wanted`. A statistic is 0 before it is first given."""
        parts, end = {"x": new.x, "z": new.z, **new.stats}, self.count + new.x.shape[1]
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
