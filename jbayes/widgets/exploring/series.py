"""The part of a series that is shown, and its draws: of the past, at the gaps and ahead."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jbayes.errors import ModelError
from jbayes.graph import Graph, Random, Variable
from jbayes.graph.axes import same_axis
from jbayes.language.new_data import names_behind
from jbayes.posterior.draws import Posterior
from jbayes.prediction import Simulation
from jbayes.widgets.estimates import pooled, spaced
from jbayes.widgets.exploring.conditional import Response
from jbayes.widgets.exploring.replication import kind_of
from jbayes.widgets.exploring.timeline import Timeline, timeline

MOST_TIMES = 600
"""As many as a saved picture holds."""
_MOST_VALUES, _DRAWS = 4_000_000, (200, 1000)
"""Draws times entries that a drag can wait for, and the least and the most draws."""


def affordable_draws(variable: Variable) -> int:
    return int(np.clip(_MOST_VALUES // variable.node.size, *_DRAWS))


@dataclass(frozen=True, eq=False)
class Track:
    """The last `length` times of one of a timeline's series."""

    line: Timeline
    name: str
    length: int

    @cached_property
    def steps(self) -> np.ndarray:
        """An entry for each time of the whole series."""
        entries = self.line.series[self.name]
        return entries[~self.line.times[entries].duplicated("last")]

    @cached_property
    def entries(self) -> np.ndarray:
        """All the entries at the times that are shown."""
        entries = self.line.series[self.name]
        return entries[self.line.times[entries] >= self.line.times[self.steps[-self.length]]]

    @cached_property
    def drawn(self) -> np.ndarray:
        """An entry for each time that is drawn."""
        return self.steps[-self.length :][spaced(self.length, MOST_TIMES)]

    def outline(self, response: Response) -> np.ndarray:
        """The entries whose data are drawn: of many, the least and the greatest of each stretch."""
        if len(self.entries) <= MOST_TIMES:
            return self.entries
        y, kept = self.observed(response), []
        for part in np.array_split(self.entries, MOST_TIMES // 2):
            ends = [np.nan_to_num(sign * y[part], nan=np.inf).argmin() for sign in (1, -1)]
            kept.append(part[np.unique(ends)])
        return np.concatenate(kept)

    def observed(self, response: Response) -> np.ndarray:
        """The data at every entry of the timeline, with NaN where there is none."""
        data, size = response.variable.data, len(self.line.times)
        return np.full(size, np.nan) if data is None else data.reshape(size, -1)[:, response.place]


@dataclass(frozen=True)
class Stretch:
    """(draw, time) values."""

    times: pd.Index
    draws: np.ndarray


def by_row(response: Response) -> bool:
    return response.variable.axes[0].kind == "rows"


@dataclass(frozen=True)
class History:
    """What the model says of a track's past."""

    values: Stretch | None
    """The quantity's draws; for an observed one, its replicates."""
    expected: Stretch | None
    gaps: Stretch | None


def history(
    simulation: Simulation, posterior: Posterior, response: Response, track: Track
) -> History:
    """From a simulation of the fitted rows."""
    variable, entries = response.variable, track.drawn
    if variable.data is None:
        values = pooled(simulation.values(variable.name, _flat(response, track, entries)))
        return History(Stretch(track.line.times[entries], values), None, None)
    gaps = imputed(posterior, response, track)
    entries = entries[~response.unscored[entries]] if by_row(response) else entries[:0]
    if not len(entries) or kind_of(variable)[1] is not None:
        return History(None, None, gaps)
    node, times = simulation.rows(variable.name, entries, paths=False), track.line.times[entries]
    if not isinstance(node, Random):
        # Rows that are drawn jointly would be another series altogether.
        return History(None, None, gaps)
    values, means = (pooled(each(node)) for each in (simulation.values, simulation.mean))
    replicates, expected = (Stretch(times, response.column(v, entries)) for v in (values, means))
    return History(replicates, expected if np.isfinite(means).any() else None, gaps)


def imputed(posterior: Posterior, response: Response, track: Track) -> Stretch | None:
    """The draws at the gaps of an observed series."""
    gaps = track.entries[np.isnan(track.observed(response)[track.entries])]
    if response.variable.data is None or not len(gaps):
        return None
    gaps = gaps[spaced(len(gaps), MOST_TIMES)]
    values = posterior.values(response.variable.name, _flat(response, track, gaps))
    return Stretch(track.line.times[gaps], pooled(values))


def _flat(response: Response, track: Track, entries: np.ndarray) -> np.ndarray:
    return entries * (response.variable.node.size // len(track.line.times)) + response.place


def ahead(simulation: Simulation, response: Response, track: Track, times: pd.Index) -> Stretch:
    """The forecast, from a simulation of the rows at these later times."""
    name = response.variable.name
    if by_row(response):
        return Stretch(times, response.draws(simulation, np.arange(len(times))))
    longer = timeline(simulation.graph, name)
    entries = longer.series[track.name][len(track.steps) :] if longer else track.steps[:0]
    if len(entries) != len(times):
        raise ModelError(f"The steps of `{name}` are fixed.", "Declare it over a column of times.")
    return Stretch(times, pooled(simulation.values(name, entries)))


def hidden_states(graph: Graph, name: str) -> Mapping[str, Response]:
    """The series of unknown labels that a variable is computed from, entry for entry."""
    axes = graph.variables[name].axes
    behind = (graph.variables.get(other) for other in names_behind(graph, name, True))
    return {
        each.name: Response(each, 0)
        for each in behind
        if each and each.name != name and each.role == "parameter" and len(each.axes) == 1
        if same_axis(each.axes[0], axes[0]) and kind_of(each)[1] is not None
        if timeline(graph, each.name)
    }
