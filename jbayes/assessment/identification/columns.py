"""A design's columns on one scale, with their names and their coefficients' draws."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from jbayes.assessment.identification.design import Design
from jbayes.errors import listing
from jbayes.graph import Graph
from jbayes.graph.nodes import Random
from jbayes.posterior.selection import Selection

FLAT, NEGLIGIBLE = 1e-12, 1e-5
"""With columns of length 1, a direction is flat if its eigenvalue is below the first. An entry of
such a direction counts as 0 below the second."""
_POPULATION = 10
"""A term of more entries may be a population of effects, which its prior is meant to pin. Only
draws can tell, so without them it is left out."""


class Columns:
    """`draws` gives a coefficient's (draw, entry) values, if the posterior was sampled."""

    def __init__(
        self, design: Design, graph: Graph, draws: Callable[[Random], np.ndarray] | None
    ) -> None:
        self.design, self.graph, self.draws = design, graph, draws
        self.owners = design.owners
        matrix = scipy.sparse.vstack([block.matrix for block in design.blocks], format="csr")
        self.lengths = np.sqrt(np.bincount(matrix.indices, matrix.data**2, len(self.owners)))
        matrix.data /= np.where(self.lengths, self.lengths, 1)[matrix.indices]
        self.matrix, self.read = matrix, design.linear & (self.lengths > 0)
        self.sizes = np.bincount(self.owners)[self.owners]
        """For each column, the entries of its term."""
        self.judged = self.read & (draws is not None or self.sizes <= _POPULATION)

    def name(self, owner: int) -> str:
        """A `Baseline` keeps its free entries in an internal variable."""
        return self.graph.written(self.design.coefficients[owner].name)

    def entries(self, columns: np.ndarray) -> str:
        names: list[str] = []
        for owner in np.unique(self.owners[columns]):
            random = self.design.coefficients[owner]
            flat = columns[self.owners[columns] == owner] - np.argmax(self.owners == owner)
            names += Selection(self.name(owner), random, random.axes, flat).names()
        return listing(f"`{name}`" for name in names)

    def terms(self, columns: np.ndarray) -> str:
        """Each whole term by its name, and others by their entries."""
        names = []
        for owner in np.unique(self.owners[columns]):
            own = columns[self.owners[columns] == owner]
            whole = len(own) == np.sum(self.read & (self.owners == owner))
            names.append(f"`{self.name(owner)}`" if whole else self.entries(own))
        return listing(names, 8)

    def scaled_draws(self, columns: np.ndarray) -> np.ndarray:
        """(column, draw), in the units of the matrix."""
        assert self.draws is not None
        owners = np.unique(self.owners[columns])
        draws = np.hstack([self.draws(self.design.coefficients[owner]) for owner in owners])
        draws = draws[:, np.isin(np.flatnonzero(np.isin(self.owners, owners)), columns)]
        return (draws * self.lengths[columns]).T


def gram_of(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """The products of the columns. Those that are mostly filled are multiplied as a dense table."""
    filled = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 4
    dense, sparse = matrix[:, filled].toarray(), matrix[:, ~filled]
    mixed = scipy.sparse.csr_array(sparse.T @ dense)
    parts = [[scipy.sparse.csr_array(dense.T @ dense), mixed.T], [mixed, sparse.T @ sparse]]
    places = np.argsort(np.argsort(~filled, kind="stable"))
    return scipy.sparse.block_array(parts, format="csr")[places][:, places]


def solver(gram: scipy.sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Solves with the Gram matrix, made regular by adding `FLAT` to its diagonal."""
    regular = (gram + FLAT * scipy.sparse.eye_array(gram.shape[0])).tocsc()
    return scipy.sparse.linalg.splu(regular, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
