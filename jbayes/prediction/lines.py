"""Where each entry of a `~` line comes from: a given value, the fit's draws, or the line itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jbayes.data import to_column
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, did_you_mean
from jbayes.graph import Dist, Graph, Node, Random
from jbayes.graph.axes import describe
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.labels import comparable, unknown_labels
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import per_event
from jbayes.graph.ops import constant
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.posterior.ancestral import Conditional


@dataclass(frozen=True, eq=False)
class Line:
    """A random variable in a prediction.

    Each entry is *given* by data or a fixed value, *carried* over from the fit's draws, or else
    *fresh*: drawn from its distribution.
    """

    random: Random
    values: np.ndarray | None = None
    """Data or fixed values, with NaN for the other entries."""
    fitted: Random | None = None
    origins: tuple[np.ndarray, ...] = ()
    """For each axis, where its first entries stand in `fitted`."""
    measures: bool = False
    """Whether it is an outcome whose `values` are taken as known, and so not predicted."""
    centred: bool = False
    """Whether its fresh entries are at the centre of their distribution, and not drawn."""

    @cached_property
    def given(self) -> np.ndarray:
        blank = np.zeros(self.random.shape, bool)
        return blank if self.values is None else np.asarray(~np.isnan(self.values))

    @cached_property
    def sources(self) -> np.ndarray:
        """Each entry's flat position in `fitted`, or -1."""
        found = np.full(self.random.shape, -1)
        if self.fitted is not None:
            corner = tuple(slice(len(positions)) for positions in self.origins)
            grid = np.ix_(*self.origins)
            found[corner] = np.ravel_multi_index(grid, self.fitted.shape) if grid else 0
        return found

    @cached_property
    def fresh(self) -> np.ndarray:
        return np.asarray(~self.given & (self.sources < 0))

    @cached_property
    def places(self) -> np.ndarray:
        """Where each entry stands among the fresh ones."""
        return np.cumsum(self.fresh) - 1

    @property
    def by_row(self) -> bool:
        """Whether entries along its first axis can be drawn one by one."""
        return bool(self.random.events) and not self.random.dist.opaque

    @cached_property
    def conditional(self) -> Conditional:
        """The distribution of the fresh entries."""
        dist = uncensored(self.random.dist)
        # The intervals of an outcome describe its data, and those of a predictor its gaps.
        dist = dist if self.values is not self.random.data else of_gaps(self.random, dist)
        return Conditional(self.random, self.fresh, dist)


class LineBlock(Protocol):
    """A block of draws in which each variable's entries come from where its `Line` says."""

    count: int

    def __call__(self, node: Node) -> np.ndarray: ...

    def line(self, random: Random) -> Line: ...

    def settled(self, line: Line, flat: np.ndarray) -> np.ndarray: ...


def uncensored(dist: Dist) -> Dist:
    """The distribution without its flags of censoring, which describe recorded values alone."""
    censored = (part for part in dist.parts() if part.family is DISTRIBUTIONS["Censored"])
    flags = [part.arguments.get(side) for part in censored for side in ("left", "right")]
    leaves = [constant(0, leaf.span) if leaf in flags else leaf for leaf, _ in dist.leaves()]
    return dist.with_leaves(leaves, dist.axes) if flags else dist


def fixed_values(graph: Graph, name: str, value: Any) -> np.ndarray:
    """A parameter's fixed values in its own shape and terms, with NaN for entries left free.

    Those of a variable with a baseline are for its `free_part`.
    """
    value = pd.Series(value) if isinstance(value, Mapping) else value
    if free := graph.free_part(name):
        whole = replace(free.node, name=name, axes=graph.variables[name].axes)  # type: ignore[call-arg]
        name, value = free.name, graph.without_baseline(name, _shaped(whole, value))  # type: ignore[arg-type]
    parameters = [random.name for random in graph.randoms if random.data is None]
    if name not in parameters:
        role = graph.variables[name].role if name in graph.variables else None
        what = {None: "not in the model", "parameter": "made of other parameters"}.get(role, role)
        known_as = [graph.variables[each].owner or each for each in parameters]
        remedy = did_you_mean(name, known_as, f"The parameters are {quoted(known_as, 12)}.")
        raise ModelError(f"`{name}` cannot be fixed: it is {what}.", remedy)
    random = graph.variables[name].node
    assert isinstance(random, Random)
    values = _shaped(random, value)
    known = ~np.isnan(values)
    complete = ~per_event(random, ~known)
    with np.errstate(all="ignore"):
        dist = before_sampling(random)
        if np.any(dist.outside(np.where(known, values, 1.0)) & complete):
            cause = f"`{name}` must be {dist.support()}, so it cannot be fixed at {value!r:.60}."
            raise ModelError(cause, "Choose a value that its prior allows.", random.span)
    return values


def _shaped(random: Random, value: Any) -> np.ndarray:
    column = to_column(random.name, value)
    values = column.values
    if random.levels is not None or column.levels is not None:
        present, values = ~np.isnan(values), values.copy()
        known = pd.Index([]) if random.levels is None else random.levels
        values[present] = _positions(random, pd.Index(np.asarray(column.labels())[present]), known)
    axes = random.axes[random.ndim - values.ndim :] if values.ndim <= random.ndim else ()
    for place, (labels, axis) in enumerate(zip((column.index, *column.inner), axes, strict=False)):
        if labels is not None:
            spread = np.full((axis.size, *np.delete(values.shape, place)), np.nan)
            spread[_positions(random, labels, axis.coordinates())] = np.moveaxis(values, place, 0)
            values = np.moveaxis(spread, 0, place)
    try:
        return np.broadcast_to(values, random.shape)
    except ValueError:
        raise ModelError(
            f"`{random.name}` is {describe(random.axes)}, but its value has shape {values.shape}.",
            "Give one number, an array of that shape, or a mapping from labels to numbers.",
            random.span,
        ) from None


def _positions(random: Random, labels: pd.Index, known: pd.Index) -> np.ndarray:
    found = known.get_indexer(comparable(labels, known))
    if (found < 0).any():
        raise unknown_labels(labels[found < 0], known, f"`{random.name}`", random.span)
    return found
