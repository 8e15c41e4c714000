"""The log-likelihood of each observation, a batch of rows at a time."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Random, Variable
from jbayes.library.distributions import Distribution
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection

Names = str | Iterable[str] | None

_FETCHED, _BATCH = 2**22, 2**17
"""Draws times rows: computed at once, and then scored at once, in the processor's cache."""
_SUMMED_FACTOR = 8
"""So many more are fetched where summing out takes a pass over all the rows for each fetch."""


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

    def log_density(
        self, distribution: Distribution, known: np.ndarray | None = None
    ) -> np.ndarray:
        """(draw, event): the log density of the observed values, or of the `known` ones."""
        known = self.node.known if known is None else known
        values = np.nan_to_num(np.asarray(self.variable.data))[None]
        with np.errstate(all="ignore"):
            if self.node.dist.event and not known.all():
                found = distribution.marginal_logpdf(values, known)
            else:
                found = distribution.logpdf(values)
        return np.reshape(found, (len(found), -1))

    def batches(self, posterior: Posterior) -> Iterator[np.ndarray]:
        """(point, draw) log-likelihoods, all draws of a few points at a time."""
        if self.linked:
            parts = [self._given_others(b.distribution(self.node)) for b in posterior.blocks()]
            yield np.concatenate(parts).T
            return
        draws = math.prod(posterior.shape)
        step = max(1, _BATCH // draws)
        for values in self._fetched(posterior):
            values = values.reshape(draws, -1)
            for first in range(0, values.shape[1], step):
                yield np.array(values[:, first : first + step].T, order="C")

    def _fetched(self, posterior: Posterior) -> Iterator[np.ndarray]:
        """(chain, draw, point) log-likelihoods, as many points at a time as memory allows."""
        name, flat = self.variable.name, self.flat
        summed = posterior.likelihood(name)[1]
        fetched = _FETCHED * _SUMMED_FACTOR if summed else _FETCHED
        most = max(1, fetched // math.prod(posterior.shape))
        if summed and not summed[0].divisible and len(flat) > most:
            # Any of a chain's points take a pass over all of it, so the others wait on disk.
            with tempfile.TemporaryFile() as file:
                # A full disk is an OSError here, where a write to the map would end the process.
                for _ in np.ndindex(posterior.shape):
                    file.write(bytes(8 * len(flat)))
                spilled = np.memmap(file, float, "r+", shape=(*posterior.shape, len(flat)))
                yield posterior.log_likelihood(name, flat, spilled)
            return
        for start in range(0, len(flat), most):
            yield posterior.log_likelihood(name, flat[start : start + most])

    def _given_others(self, distribution: Any) -> np.ndarray:
        known, flat = self.node.known, self.flat
        if not hasattr(distribution, "chol"):
            values = np.nan_to_num(np.asarray(self.variable.data))[None]
            return distribution.given_others(values, known)[..., flat]
        # Sundararajan and Keerthi (2001): one inverse serves every row.
        factor = distribution.chol[..., flat, :]
        precision = np.linalg.inv(factor @ factor.mT)
        residual = (self.variable.data - distribution.mu)[..., flat]
        pull, own = (precision @ residual[..., None])[..., 0], precision.diagonal(0, -2, -1)
        return 0.5 * (np.log(own / (2 * np.pi)) - pull**2 / own)


def observations(graph: Graph, var: Names = None) -> list[Observations]:
    """The outcomes, or the observed variables that `var` names, in alphabetical order."""
    observed = {n: v for n, v in graph.variables.items() if v.role == "observed"}
    names = [var] if isinstance(var, str) else var
    names = [n for n, v in observed.items() if v.is_outcome] if names is None else list(names)
    for name in (name for name in names if name not in observed):
        otherwise = f"This model observes {listing(f'`{n}`' for n in observed) or 'nothing'}."
        raise ModelError(f"`{name}` is not observed.", did_you_mean(name, observed, otherwise))
    found = [Observations(observed[name]) for name in sorted(set(names))]
    found = [each for each in found if each.node.known.any() and not graph.prior]
    if not found:
        raise ModelError(
            "This fit has no observed outcome to score.",
            "Criteria need a `~` line for data. A `target +=` term has no rows to tell apart.",
        )
    return found


def log_likelihood(posterior: Posterior, scored: Observations) -> np.ndarray:
    """The (chain, draw, point) log-likelihoods of one variable."""
    values, done = np.empty((*posterior.shape, len(scored.flat))), 0
    for batch in scored.batches(posterior):
        values[..., done : done + len(batch)] = batch.T.reshape(*posterior.shape, -1)
        done += len(batch)
    return values
