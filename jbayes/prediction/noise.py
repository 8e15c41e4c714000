"""Which random numbers a prediction uses, so that the results of separate calls can be joined.

Rows of different tables get independent noise. An unseen level gets the same draws in every call
that names it, as it would if the tables were one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.random.bit_generator import ISeedSequence

from jbayes.data import Column, as_text
from jbayes.data.frozen import digest
from jbayes.graph import Axis
from jbayes.library.distributions import Distribution
from jbayes.prediction.tables import NewData

MOST_LEVELS_APART = 5000
"""Each new level has a generator of its own, at up to a millisecond for 4,000 draws. More
than this many are drawn together, and agree only between calls that have the same new levels."""


class _Hash(ISeedSequence):
    """The SHA-256 of a text as a seed. NumPy's own mixing takes several times as long."""

    def __init__(self, text: str) -> None:
        self.bytes = hashlib.sha256(text.encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(self.bytes, dtype, n_words)


def generator(*key: object) -> np.random.Generator:
    """The random numbers for a key."""
    return np.random.Generator(np.random.PCG64(_Hash(repr(key))))  # type: ignore[arg-type]


def table_key(new: NewData, ignored: Collection[str]) -> str:
    """A hash of the new rows' labels and values. It is the same for every form of one table."""
    columns = dict(new.scalars)
    parts: list[Any] = []
    for table in new.tables:
        columns |= {name: c for name, c in table.columns.items() if name not in table.absent}
        # An index that the model reads is among the columns.
        positions = table.rows.coordinates()
        if positions.name in table.columns or positions.equals(pd.RangeIndex(table.rows.size)):
            parts.append(table.rows.size)
        else:
            parts.append(as_text(positions.to_flat_index()))
    columns |= new.unread()
    # Without covariates, only the outcomes tell two tables apart.
    kept = columns.keys() - ignored or columns.keys()
    return digest([parts, {k: _content(c) for k, c in columns.items() if k in kept}])


def _content(column: Column) -> Any:
    if column.levels is None:
        return np.where(np.isnan(column.values), np.nan, column.values + 0.0)
    codes, used = pd.factorize(np.nan_to_num(column.values.ravel(), nan=-1).astype(int))
    return codes, np.append(as_text(column.levels).to_numpy(object), "")[used]


def level_names(axes: tuple[Axis, ...], chosen: np.ndarray) -> list[str]:
    """The labels of each entry that a mask over these axes chooses."""
    places = zip(axes, np.nonzero(chosen), strict=True)
    labels = [map(str, axis.coordinates()[positions]) for axis, positions in places]
    return [repr(each) for each in zip(*labels, strict=True)]


class _UnevenError(Exception):
    """Some events need more random numbers than others, as in rejection sampling."""


class _SideBySide:
    """Passes for a generator of (draw, *loops, ...) arrays, in which each event has its own."""

    def __init__(self, generators: list[np.random.Generator], lead: tuple[int, ...]) -> None:
        self._generators, self._lead = generators, lead

    def __getattr__(self, method: str) -> Callable[..., np.ndarray]:
        def draw(*args: Any, size: Any = None) -> np.ndarray:
            *params, shape = args if size is None else (*args, size)
            if not isinstance(shape, tuple) or shape[: len(self._lead)] != self._lead:
                raise _UnevenError
            own = (shape[0], *shape[len(self._lead) :])
            split = (shape[0], len(self._generators), *own[1:])
            params = [np.broadcast_to(each, shape).reshape(split) for each in params]
            found = np.empty((split[1], *own))
            for i, rng in enumerate(self._generators):
                found[i] = getattr(rng, method)(*(each[:, i] for each in params), size=own)
            return found.swapaxes(0, 1).reshape(shape)

        return draw


def drawn_apart(
    dist: Distribution, wanted: np.ndarray, names: list[str], rng: Callable[[str], Any]
) -> np.ndarray:
    """Draws of the events in a (draw, ...) mask, with a separate generator for each one's name."""
    count, event = len(wanted), dist.event_shape
    if not wanted.all():
        dist, wanted = dist.at(wanted), np.ones((count, len(names)), bool)
        dist = dist.map(lambda v, core: v.reshape(count, -1, *v.shape[1:]) if v.ndim > core else v)
    try:
        together: Any = _SideBySide([rng(name) for name in names], wanted.shape)
        return dist.sample(together, wanted.shape + event)
    except _UnevenError:
        events = dist.at(wanted)

    def own(place: int) -> Distribution:
        return events.map(lambda v, core: v[place :: len(names)] if v.ndim > core else v)

    return np.stack([own(i).sample(rng(x), (count, *event)) for i, x in enumerate(names)], axis=1)
