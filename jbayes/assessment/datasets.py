"""Labelled arrays as a tree of xarray's Datasets, in which a name has one meaning."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

DRAWS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis's labels, and the name that it would like."""

    name: str
    labels: pd.Index
    repeated: pd.Index | None = None
    """The user's labels, if positions stand in for them."""

    @classmethod
    def of(cls, name: str, labels: pd.Index, picks: Any = slice(None)) -> Dimension:
        """Some of an axis's entries. ArviZ selects by label, so none may repeat."""
        with suppress(TypeError):  # Lists are no labels to select by either.
            if labels.is_unique:
                return cls(name, labels[picks])
        return cls(name, pd.RangeIndex(len(labels))[picks], labels[picks])


@dataclass(frozen=True, eq=False)
class Labelled:
    """Values whose last axes are these dimensions, after `chain` and `draw` if they have those."""

    values: np.ndarray
    dimensions: tuple[Dimension, ...] = ()
    attrs: Mapping[str, str] = field(default_factory=dict)


def datasets(groups: Mapping[str, Mapping[str, Labelled]]) -> dict[str, xr.Dataset]:
    """The groups under names that a tree can hold, the same in each. `long_name` keeps any other.

    Dimensions share a name only if they have the same labels: xarray would join them otherwise.
    """
    labels: dict[str, pd.Index] = {}
    arrays = [array for group in groups.values() for array in group.values()]
    dims = {array: _dimension_names(array, labels) for array in arrays}
    indexes = {dim: _numpy_backed(each).rename(dim) for dim, each in labels.items()}
    made = {}
    for title, group in groups.items():
        own = dict.fromkeys(dim for array in group.values() for dim in dims[array])
        coords = {dim: indexes[dim] for dim in own}
        variables: dict[str, xr.Variable] = {}
        for name, array in group.items():
            # A constant is never read beside another group's variable; the others must match.
            others = {*DRAWS, *(own if title == "constant_data" else labels), *variables}
            key = _free(name, others | (group.keys() - {name}))
            leading = DRAWS[: array.values.ndim - len(array.dimensions)]
            coords |= dict(zip(leading, map(pd.RangeIndex, array.values.shape), strict=False))
            attrs = {**array.attrs} if key == name else {**array.attrs, "long_name": name}
            variables[key] = xr.Variable((*leading, *dims[array]), array.values, attrs)
        made[title] = xr.Dataset(variables, coords)
    return made


def _dimension_names(array: Labelled, labels: dict[str, pd.Index]) -> list[str]:
    """Names for the array's dimensions. New ones are added to `labels`."""
    names: list[str] = []
    for dimension in array.dimensions:
        for name in _spellings(dimension.name):
            if name not in (*DRAWS, *names):
                known = labels.setdefault(name, dimension.labels)
                if known is dimension.labels or known.equals(dimension.labels):
                    names.append(name)
                    break
    return names


def _numpy_backed(labels: pd.Index) -> pd.Index:
    """The same labels without pandas's own types, which ArviZ's functions refuse."""
    if isinstance(labels.dtype, np.dtype | pd.StringDtype):
        return labels
    values = labels.to_numpy()
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False)


def _free(name: str, taken: Container[str]) -> str:
    return next(each for each in _spellings(name) if each not in taken)


def _spellings(name: str) -> Iterator[str]:
    """The name without what NetCDF forbids, and then with more and more underscores after it."""
    plain = re.sub(r"[/\x00-\x1f\ud800-\udfff]|^\.+$", "_", name)
    return (plain + "_" * count for count in itertools.count())
