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

from jbayes.data import Column, as_text
from jbayes.data.frozen import digest
from jbayes.graph import Axis
from jbayes.library.distributions import Distribution
from jbayes.library.distributions.real import Normal
from jbayes.library.numerics import either
from jbayes.prediction.tables import NewData

MOST_LEVELS_APART = 5000
"""Each new level has a generator of its own, at up to a millisecond for 4,000 draws. More
than this many are drawn together, and agree only between calls that have the same new levels."""


def generator(seed: int, key: str, chain: int, start: int) -> np.random.Generator:
    """The random numbers for a key in one block. Among thousands of labels, 32 bits would clash."""
    stream = int.from_bytes(hashlib.sha256(key.encode()).digest()[:16])
    return np.random.default_rng([seed, stream, chain, start])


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


def drawn_apart(
    events: Distribution, names: list[str], shape: tuple[int, ...], rng: Callable[[str], Any]
) -> np.ndarray:
    """(draw, name, *event) draws of `events`, with a separate random generator for each name."""
    if type(events) is Normal:
        # The usual prior of a group, several times faster without an instance for each name.
        standard = np.stack([rng(name).standard_normal(shape) for name in names], axis=1)
        (mean, sd), invalid = events.location_scale(), either(*events.violations().values())
        return np.where(invalid, np.nan, mean + sd * standard.ravel()).reshape(standard.shape)

    def own(place: int) -> Distribution:
        return events.map(lambda v, core: v[place :: len(names)] if v.ndim > core else v)

    return np.stack([own(i).sample(rng(name), shape) for i, name in enumerate(names)], axis=1)
