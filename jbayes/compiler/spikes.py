"""Telling a mode from a spike: a component that has shrunk onto one value that the data repeat.

Rounded data have ties, so the density of a mixture or of hidden states grows without limit as a
component's scale goes to 0 on one of them. That says how the data were rounded, and nothing more.
"""

from __future__ import annotations

import numpy as np

from jbayes.compiler.density import Density
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.evaluate import before_sampling, stretched
from jbayes.graph.nodes import Random

_NARROW, _VANISHING = np.log(30), np.log(1e8)
"""Logs of a tied value's density times its distance from any other value. Past the first, its
component holds that value alone. Past the second, no prior is meant to allow it."""
_STEP = np.log(2)
"""A scale that is still shrinking gains this much density for each tie when it is halved."""
_RESOLVED = 22
"""The log of a scale is also tried within this, since a narrower spike is lost in rounding."""


class Spikes:
    """Whether at a position a component holds one tied value, and no prior stops its scale."""

    def __init__(self, model: Density) -> None:
        self.model = model
        positive = [
            s for s in model.plan.sites if np.all(before_sampling(s.random).bounds()[0] >= 0)
        ]
        self.tied: list[tuple[Term, np.ndarray, np.ndarray]] = []
        """The observed lines with ties, the room around those, and the scales' coordinates."""
        for term in model.terms:
            variable = model.plan.graph.variables.get(term.name)
            line = variable and variable.node
            if isinstance(line, Random) and line.data is not None and not line.dist.discrete:
                scales = [s.part for s in positive if depends_on(term.node, [s.random])]
                data = line.data if term.rows is None else line.data[term.rows]
                if scales and np.isfinite(room := _room(data, term.node.shape)).any():
                    self.tied.append((term, room, np.r_[*scales]))

    def __call__(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> bool:
        model = self.model
        for term, room, scales in self.tied:
            table = next((table for table in model.tables if term in table.terms), None)
            wider = x.copy()
            wider[scales] = np.clip(x[scales], -_RESOLVED, _RESOLVED)
            for point in [x] if np.array_equal(x, wider) else [x, wider]:
                state = model.state(point, z, centring)
                values = table.entries(state)[term] if table else state(term.node)
                with np.errstate(all="ignore"):
                    narrowness = np.fmax.reduce(stretched(values, room.shape) + room, axis=None)
                # Both ways, since a scale may be a precision.
                steps = (way * (np.arange(len(x)) == k) for k in scales for way in (-_STEP, _STEP))
                moved = (model(model.state(point + step, z, centring)) for step in steps)
                if narrowness > _VANISHING or (
                    narrowness > _NARROW and max(moved) > model(state) + 2 * _STEP
                ):
                    return True
        return False


@np.errstate(all="ignore")
def _room(data: np.ndarray, events: tuple[int, ...]) -> np.ndarray:
    """For each event that is repeated, the log of the volume around it that holds no other."""
    columns, room = data.reshape(int(np.prod(events)), -1).T, 0.0
    for column in columns:
        values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        gaps = np.diff(values, prepend=np.nan, append=np.nan)
        room += np.log(np.fmin(gaps[:-1], gaps[1:]) * (counts > 1))[places]
    return np.reshape(room, events)
