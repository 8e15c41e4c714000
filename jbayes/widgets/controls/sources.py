"""What a picker chooses among: the variables of a fit, or a user's own arrays of draws."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from jbayes.assessment.summary import arrays_of, rows, unwrapped
from jbayes.data import as_labels, as_text, to_column
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph
from jbayes.graph.centred import usual_names, working_lines
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import (
    Selection,
    default_variables,
    entries,
    entry_named,
    selection_of,
    uncertain_entries,
)
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import draws_so_far

if TYPE_CHECKING:
    import xarray as xr

Names = str | Iterable[str] | None
MOST_COORDINATES = 3
"""Of a table's columns, so many stand in the label of a row."""


def as_list(var_names: Names) -> list[str]:
    if var_names is None:
        return []
    return [var_names] if isinstance(var_names, str) else list(var_names)


def asked_for(graph: Graph, var_names: Names) -> list[Selection] | None:
    """What `var_names` names, if it is given. It needs no draws, so mistakes show at once."""
    return None if var_names is None else [selection_of(graph, name) for name in as_list(var_names)]


class Source(ABC):
    """Named draws. Their names can be read at any time, and their values from `now()`."""

    is_point: bool
    """Whether it is one estimate, with no spread."""
    reads_expressions: ClassVar[bool] = False

    @property
    @abstractmethod
    def asked(self) -> list[Selection] | None:
        """What to show, if the user has said."""

    @abstractmethod
    def select(self, text: str, rows_by_label: bool = False) -> Selection:
        """The entries that a name stands for."""

    @abstractmethod
    def values(self, part: Selection) -> np.ndarray:
        """Their (chain, draw, entry) values."""

    def means(self, part: Selection) -> np.ndarray:
        return self.values(part).mean(axis=(0, 1))

    def now(self) -> Self:
        """With the draws that there are at this moment."""
        return self

    def offered(self) -> list[str]:
        """The names to choose among."""
        return [chosen.name for chosen in self.asked or ()]

    def everything(self) -> list[Selection]:
        """All that may be shown."""
        return self.asked or []

    def listed(self) -> list[Selection]:
        """What is worth showing unasked."""
        return self.everything()

    def varying(self, part: Selection) -> Selection:
        """A variable's entries, less those that are known to be constant or to repeat another."""
        return part


class FitSource(Source):
    """The variables of a fit, and any expression of them."""

    reads_expressions = True
    posterior: Posterior

    def __init__(self, fit: ViewedFit, var_names: Names = None) -> None:
        self.fit, self.is_point = fit, fit.options.traits.mode
        names = None if var_names is None else as_list(var_names)
        self._asked = lru_cache(1)(partial(asked_for, var_names=names))
        self._asked(fit.graph)

    @property
    def graph(self) -> Graph:
        """That of its draws. Until it has some, the fit's, which a larger basis replaces."""
        return getattr(self, "posterior", self.fit).graph

    @property
    def asked(self) -> list[Selection] | None:
        return self._asked(self.graph)

    def select(self, text: str, rows_by_label: bool = False) -> Selection:
        return selection_of(self.graph, text, rows_by_label)

    def values(self, part: Selection) -> np.ndarray:
        return np.asarray(unwrapped(self.posterior, part.node, part.flat), dtype=float)

    def means(self, part: Selection) -> np.ndarray:
        # The summary of a mode is the mean alone, and costs no sorting of draws.
        return rows(self.posterior, part, "map")["mean"].to_numpy()

    def now(self, posterior: Posterior | None = None) -> Self:
        found = copy.copy(self)
        found.posterior = posterior or draws_so_far(self.fit)
        return found

    def offered(self) -> list[str]:
        if self.asked is not None:
            return super().offered()
        every, usual = self.graph.variables.values(), usual_names(self.graph)
        names = (each.name for each in every if uncertain_entries(each) and not each.internal)
        working = working_lines(self.graph)
        return list(dict.fromkeys(usual.get(name, name) for name in names if name not in working))

    def everything(self) -> list[Selection]:
        uncertain = filter(uncertain_entries, self.graph.variables.values())
        return self.asked or list(map(entries, uncertain))

    def listed(self) -> list[Selection]:
        # Single numbers lead, since a model's headline results are usually among them.
        every = default_variables(self.posterior)
        every.sort(key=lambda each: (each.gaps is not None, uncertain_entries(each)))
        return list(map(entries, every))

    def varying(self, part: Selection) -> Selection:
        return part.varying(self.graph)


class ArraySource(Source):
    """A copy of a `DataArray` or a `Dataset`. The `node` of each selection is its values."""

    def __init__(self, draws: Any, var_names: Names = None, numbers_only: bool = False) -> None:
        self._arrays, self._copies = arrays_of(draws), dict[str, Selection]()
        self.is_point = all(math.prod(each.shape[:2]) == 1 for each in self._arrays.values())
        chosen = list(map(self.select, map(str, as_list(var_names)) if var_names else self._arrays))
        labelled = [each for each in chosen if numbers_only and each.labels is not None]
        self._chosen = [each for each in chosen if each not in labelled]
        if labelled and (var_names or not self._chosen):
            raise ModelError(
                f"The draws of `{labelled[0].name}` are labels, which have no interval.",
                "Use `plot_posterior`, or plot the chances that `predict(expected=True)` gives.",
            )

    @property
    def asked(self) -> list[Selection]:
        return self._chosen

    def select(self, text: str, rows_by_label: bool = False) -> Selection:
        if text in self._arrays:
            if text not in self._copies:
                self._copies[text] = _whole(text, self._arrays[text])
            return self._copies[text]
        for name in (name for name in self._arrays if text.startswith(f"{name}[")):
            whole, array = self.select(name), self._arrays[name]
            # An entry goes by its name here, or by that in `jbayes.summary`.
            for axes in whole.axes, [_axis(array, dim) for dim in array.dims[2:]]:
                if (flat := entry_named(name, axes, text)) is not None:
                    return replace(whole, flat=flat)
        has = listing(f"`{name}`" for name in self._arrays)
        remedy = f"They have {has}. Select or compute with xarray, and plot the result."
        raise ModelError(f"These draws have no `{text}`.", did_you_mean(text, self._arrays, remedy))

    def values(self, part: Selection) -> np.ndarray:
        return part.node[..., part.flat].astype(float, copy=False)


def _whole(name: str, array: xr.DataArray) -> Selection:
    axes = tuple(_described(_axis(array, dim), array, dim) for dim in array.dims[2:])
    size, levels = math.prod(array.shape[2:]), None
    values = np.array(array.values, order="C").reshape(*array.shape[:2], size)
    discrete = values.dtype.kind in "biu"
    if values.dtype.kind not in "biuf":
        column = to_column(name, values)
        values, levels, discrete = column.values, column.levels, column.levels is not None
    return Selection(name, values, axes, np.arange(size), discrete, levels)


def _axis(array: xr.DataArray, dim: Any) -> Axis:
    return Axis(array.sizes[dim], "levels", str(dim), as_labels(array.get_index(dim)))


def _described(axis: Axis, array: xr.DataArray, dim: Any) -> Axis:
    """Numbered rows gain the columns that tell them apart: `0: arm=drug, age=50`."""
    along = (each for name, each in array.coords.items() if name != dim and each.dims == (dim,))
    columns = ((each.name, as_labels(each.values)) for each in along)
    varied = [(name, values) for name, values in columns if values.nunique(dropna=False) > 1]
    if not varied or axis.coordinates().dtype.kind not in "iu":
        return axis
    labels = as_text(axis.coordinates()) + ":"
    for place, (name, values) in enumerate(varied[:MOST_COORDINATES]):
        short = values.map("{:.6g}".format) if values.dtype.kind == "f" else values
        labels = labels + f"{',' * bool(place)} {name}=" + as_text(short).fillna("nan")
    return replace(axis, labels=labels)
