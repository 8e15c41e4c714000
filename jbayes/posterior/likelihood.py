"""The log-likelihood of each observation, a batch of rows at a time."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Random, Variable
from jbayes.graph.likelihood import log_likelihood_under
from jbayes.graph.nodes import causes
from jbayes.library.distributions import Distribution
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.progress import stages, walk
from jbayes.statistics.convergence import by_entry

Names = str | Iterable[str] | None
Score = Callable[[np.ndarray], list[np.ndarray]]
"""Figures for each point, from (point, draw) log-likelihoods. The first two add up."""

_FETCHED = 2**22
"""Draws times rows that are computed at once."""
_SUMMED_FACTOR = 8
"""So many more are fetched where each fetch takes a pass over all the rows."""


@dataclass(frozen=True, eq=False)
class Observations:
    """The present values of one observed variable, as the points that a criterion scores."""

    variable: Variable

    @property
    def node(self) -> Random:
        assert isinstance(self.variable.node, Random)
        return self.variable.node

    @property
    def linked(self) -> bool:
        """Whether the points are the rows of one multivariate draw, as of a Gaussian process."""
        dist = self.node.dist
        rows = self.node.ndim == 1 and self.node.axes[0].kind == "rows"
        rows &= self.node.weights is None
        return rows and bool(dist.event) and (dist.traits.gaussian or dist.traits.sequential)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.node.axes if self.linked else self.node.events

    @cached_property
    def flat(self) -> np.ndarray:
        """The flat positions of the points that have any value."""
        count = math.prod(axis.size for axis in self.axes)
        return np.flatnonzero(self.node.scored.reshape(count, -1).any(axis=1))

    def index(self) -> pd.Index:
        """The points' row labels."""
        labels = [axis.coordinates() for axis in self.axes] or [pd.RangeIndex(1)]
        if len(labels) > 1:
            labels = [pd.MultiIndex.from_product([label.to_flat_index() for label in labels])]
        return labels[0][self.flat]

    def names(self, part: Any) -> list[str]:
        """What these of the points are called: `y[17]`."""
        return Selection(self.variable.name, self.node, self.axes, self.flat).names(part)

    def log_density(self, distribution: Distribution) -> np.ndarray:
        """(draw, event): the log density of the observed values."""
        found = log_likelihood_under(self.node, distribution)
        return np.reshape(found, (len(found), -1))

    def copies(self, flat: np.ndarray) -> np.ndarray:
        """How many equal observations each point stands for, of which a criterion leaves one out.

        That is its weight, if it is over 1.
        """
        if self.node.weights is None:
            return np.ones(len(flat))
        return np.maximum(self.node.weights.flat[flat], 1.0)

    def given_others(self, distribution: Any, known: np.ndarray) -> np.ndarray:
        """(draw, row): the log density of each `linked` value given the other `known` ones."""
        values = np.nan_to_num(np.asarray(self.variable.data))[None]
        with np.errstate(all="ignore"):
            return distribution.given_others(values, known)

    def log_likelihood(
        self,
        posterior: Posterior,
        flat: np.ndarray,
        out: np.ndarray | None = None,
        copies: Any = 1.0,
    ) -> np.ndarray:
        """(chain, draw, point), of the points at `flat`. An `out` of zeros may be used for it."""
        if not self.linked:
            return posterior.log_likelihood(self.variable.name, flat, out, copies)
        found = np.empty((*posterior.shape, len(flat))) if out is None else out
        for block in posterior.blocks([self.node, *causes(self.node)]):
            values = self.given_others(block.distribution(self.node), self.node.known)
            found[block.chain, block.draws] = values[:, flat]
        return found

    def scores(self, posterior: Posterior, score: Score, points: Any = ...) -> np.ndarray:
        """The (figure, point) scores of some points, as many at a time as memory allows."""
        flat, summed = self.flat[points], posterior.likelihood(self.variable.name)[1]
        fetched = _FETCHED * _SUMMED_FACTOR if summed or self.linked else _FETCHED
        most = max(1, fetched // math.prod(posterior.shape))
        # Any of a series' points take a pass over all of it, so the others wait on disk.
        spill = len(flat) > most and (self.linked or bool(summed and not summed[0].divisible))

        def pooled(batch: np.ndarray) -> list[np.ndarray]:
            return score(batch.reshape(len(batch), -1))

        found = []
        for part in walk(np.split(flat, [] if spill else range(most, len(flat), most))):
            key = (score, self.variable.name, hash(part.tobytes()))
            if key not in posterior.computed:
                shape = (*posterior.shape, len(part))
                with _on_disk(shape) if spill else nullcontext() as out, stages([1, 1]) as then:
                    copies = self.copies(part)
                    values = self.log_likelihood(posterior, part, out, copies)
                    then()
                    figures = by_entry(pooled, values)
                    figures[:2] *= copies
                    posterior.computed[key] = figures
            found.append(posterior.computed[key])
        return np.hstack(found)


@contextmanager
def _on_disk(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    with tempfile.TemporaryFile() as file:
        # A full disk is an OSError here, where a write to the map would end the process.
        for _ in np.ndindex(shape[:-1]):
            file.write(bytes(8 * shape[-1]))
        yield np.memmap(file, float, "r+", shape=shape)


def observations(graph: Graph, var: Names = None) -> list[Observations]:
    """The outcomes, or the observed variables that `var` names, in alphabetical order."""
    observed = {n: v for n, v in graph.variables.items() if v.role == "observed"}
    names = [var] if isinstance(var, str) else var
    names = [n for n, v in observed.items() if v.is_outcome] if names is None else list(names)
    for name in (name for name in names if name not in observed):
        otherwise = f"This model observes {listing(f'`{n}`' for n in observed) or 'nothing'}."
        raise ModelError(f"`{name}` is not observed.", did_you_mean(name, observed, otherwise))
    found = [Observations(observed[name]) for name in sorted(set(names))]
    found = [each for each in found if each.node.scored.any() and not graph.prior]
    if not found:
        raise ModelError(
            "This fit has no observed outcome to score.",
            "Criteria need a `~` line for data. A `target +=` term has no rows to tell apart.",
        )
    return found
