"""What a spline and a Gaussian process have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    """At some points the function is `design(points) @ matrix @ coefficients`."""

    matrix: np.ndarray
    triangular: ClassVar[bool] = False
    """Whether the coefficients have a Cholesky factor, and are not independent."""
    has_level: ClassVar[bool] = False
    """Whether the first function is constant. Beside an intercept the data say nothing of it."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.matrix.shape[1]

    @property
    def typical_scales(self) -> np.ndarray:
        """Roughly how the coefficients' sds compare."""
        return np.ones(self.size)

    @abstractmethod
    def design(self, points: np.ndarray) -> scipy.sparse.csr_array:
        """For each of the (row, input) points, its weights on the rows of `matrix`."""
