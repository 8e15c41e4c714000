"""The levels and statistics of the fitted data, which a graph for new data reuses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.errors import Span
from jbayes.graph.nodes import Input
from jbayes.graph.series import Previous
from jbayes.graph.smooths import Smooth
from jbayes.language.names import Names
from jbayes.library.smooths.basis import Basis


@dataclass(frozen=True)
class Learned:
    """The levels, statistics and codings of one graph."""

    calls: dict[Span, Any] = field(default_factory=dict)
    """The `Invocation` at each place where a notebook function is called.

    Later expressions add theirs, for prediction to repeat. Reading on this graph never consults it.
    """
    levels: dict[str, pd.Index] = field(default_factory=dict)
    """The labels of each axis of levels."""
    steps: Mapping[str, Callable[[pd.Index], pd.Index]] = field(default_factory=dict)
    """For an axis that a series goes along: from its labels in new data, those of every step."""
    labels: dict[str, pd.Index | None] = field(default_factory=dict)
    """For each observed line, the labels that its distribution's values stand for."""
    statistics: dict[Hashable, Input] = field(default_factory=dict)
    """Each statistic of data, such as a mean or a table of groups' means, by its expression."""
    codes: dict[Hashable, pd.Index | None] = field(default_factory=dict)
    """The same as `labels` for each `logpdf` and `logcdf`, by its expression."""
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    """For a `GP` by name, the lengths that its basis must serve, if a fit has shown those."""
    points: dict[str, np.ndarray] = field(default_factory=dict)
    """For a `GP` by name, all the inputs at which it is drawn, if the data has only some."""
    bases: dict[str, Basis] = field(default_factory=dict)
    """Of each `Spline` and `GP`."""
    smooths: dict[str, Smooth] = field(default_factory=dict)
    """Their nodes on this graph's own data."""
    series: dict[Span, Previous] = field(default_factory=dict)
    """The order of the entries, at each place where a line goes along them."""
    imputers: dict[str, list[str]] = field(default_factory=dict)
    """For a column with no `~` line of its own, the lines that impute gaps of it."""
    column_numbers: dict[Any, int] = field(default_factory=dict)
    """Equal numbers mark the names of one column (see `missing/identity.py`)."""
    recurrent: frozenset[str] = frozenset()
    """The lines that read their own past."""
    names: Names | None = None
    """The fitted data itself, for a statistic that only a later expression asks for."""

    def copy(self) -> Learned:
        """A copy that can learn more, and leave this one as it is, `calls` aside."""
        own = {k: v for k, v in vars(self).items() if isinstance(v, dict) and v is not self.calls}
        copies: dict[str, Any] = {name: dict(table) for name, table in own.items()}
        return replace(self, **copies)
