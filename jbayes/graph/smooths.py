"""What a graph knows of each `Spline` and `GP` line."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.graph.axes import Axis
from jbayes.graph.nodes import Node, Random
from jbayes.library.smooths.basis import Basis


@dataclass(frozen=True, eq=False)
class Smooth:
    """A function of some columns that is linear in Gaussian coefficients: `scale` times `white`."""

    name: str
    columns: tuple[str, ...]
    """The data and notebook names from which its inputs are computed."""
    by: Axis | None
    """The levels that have a curve each. The axis has the name of their column."""
    rows: Axis
    """Those of its inputs. The variable has them too, unless it is declared over levels."""
    points: np.ndarray
    """The (row, input) inputs, with dates as days and NaN at the gaps."""
    groups: np.ndarray
    """Each row's position on `by`: 0 without it, and -1 at a gap."""
    basis: Basis
    white: Random
    """Standard Normals. On new data, those for inputs that a process does not cover come last."""
    scale: Node
    """The coefficients' sds, or for a `triangular` basis their Cholesky factor."""
    coefficients: Node
    length: Node | None = None
    """Of a process, with the inputs along its last axis."""
    lengths: np.ndarray | None = None
    """The shortest, a typical and the longest that a fit asked its basis to serve, if one did."""
    exact: tuple[Node, Node, Node] | None = None
    """Of one process whose basis is its distinct inputs, and whose length is unknown: its values
    there, their covariance, and the matrix that makes them from `white`."""

    @property
    def complete_rows(self) -> np.ndarray:
        """A mask of the rows whose inputs and group are known."""
        return ~np.isnan(self.points).any(axis=1) & (self.groups >= 0)
