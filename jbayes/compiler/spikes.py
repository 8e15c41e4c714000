"""Telling a mode from a spike: a component that has shrunk onto one value that the data repeat.

Rounded data have ties, so the density of a mixture or of hidden states grows without limit as a
component's scale goes to 0 on one of them. That says how the data were rounded, and nothing more.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.compiler.density import Density, Evaluation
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


def on_spike(model: Density, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> bool:
    """Whether at this position a component holds one tied value, and no prior stops its scale."""
    positive = [s for s in model.plan.sites if np.all(before_sampling(s.random).bounds()[0] >= 0)]
    wider = x.copy()
    for site in positive:
        wider[site.part] = np.clip(x[site.part], -_RESOLVED, _RESOLVED)
    with np.errstate(all="ignore"):
        for point in np.unique([x, wider], axis=0) if positive else ():
            state = model.state(point, z, centring)
            for term, narrowness in _narrowness(model, state):
                scales = [s.part for s in positive if depends_on(term.node, [s.random])]
                if not (scales and narrowness > _NARROW):
                    continue
                # Both ways, since a scale may be a precision.
                steps = (way * (np.arange(len(x)) == k) for k in np.r_[*scales] for way in (-1, 1))
                moved = (model(model.state(point + _STEP * step, z, centring)) for step in steps)
                if narrowness > _VANISHING or max(moved) > model(state) + 2 * _STEP:
                    return True
    return False


def _narrowness(model: Density, state: Evaluation) -> Iterator[tuple[Term, float]]:
    """For each observed line with ties, the most that any state gives any of them."""
    for term in model.terms:
        variable = model.plan.graph.variables.get(term.name)
        line = variable and variable.node
        if not isinstance(line, Random) or line.data is None or line.dist.discrete:
            continue
        room = _room(line.data if term.rows is None else line.data[term.rows], term.node.shape)
        if np.isfinite(room).any():
            table = next((table for table in model.tables if term in table.terms), None)
            values = table.entries(state)[term] if table else state(term.node)
            yield term, np.fmax.reduce(stretched(values, room.shape) + room, axis=None)


def _room(data: np.ndarray, events: tuple[int, ...]) -> np.ndarray:
    """For each event that is repeated, the log of the volume around it that holds no other."""
    columns, room = data.reshape(int(np.prod(events)), -1).T, 0.0
    for column in columns:
        values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        gaps = np.diff(values, prepend=np.nan, append=np.nan)
        room += np.log(np.fmin(gaps[:-1], gaps[1:]) * (counts > 1))[places]
    return np.reshape(room, events)
