"""Slopes whose columns are nearly collinear."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.assessment.identification.columns import FLAT, Columns

_MOST_VIF, _MOST_COLLINEAR = 400, 50
"""A variance inflation factor. A column beside its square or its product with another has tens.
So many nearly collinear columns are a spectrum or a basis, which the prior is meant to tame."""
_MOST_SLOPES = 1000
"""The time grows as their cube."""
_SETTLED = 4
"""A slope that is so many sds from 0 is told apart from the others well enough."""


def nearly_collinear(table: Columns, usable: np.ndarray) -> Iterator[str]:
    """Among the slopes of the longest predictor, centred, since an intercept absorbs means."""
    matrix = max((block.matrix for block in table.design.blocks), key=lambda each: each.nnz)
    rows, filled = matrix.shape[0], np.bincount(matrix.indices, minlength=len(usable))
    columns = np.flatnonzero(usable & (filled > rows / 2))
    if not 1 < len(columns) < min(rows - 1, _MOST_SLOPES):
        return
    dense = matrix[:, columns].toarray() / table.lengths[columns]
    dense -= dense.mean(axis=0)
    covariance = dense.T @ dense
    varying = np.diag(covariance) > FLAT
    suspects = columns[varying][_inflation(covariance[varying][:, varying]) > _MOST_VIF]
    if not 1 < len(suspects) <= _MOST_COLLINEAR:
        return
    if table.draws is not None:
        draws = table.scaled_draws(suspects)
        unsettled = draws[abs(draws.mean(axis=1)) < _SETTLED * draws.std(axis=1)]
        if len(unsettled) < 2 or _inflation(np.cov(unsettled)).max() < _MOST_VIF / 4:
            return
    yield (
        f"The columns of {table.entries(suspects)} are nearly collinear, so the data say little"
        " about each alone. Try dropping one, or using their mean and their difference. Centre"
        " a column before taking its powers or products."
    )


def _inflation(covariance: np.ndarray) -> np.ndarray:
    """Each variance over what is left of it given the others."""
    unit = np.diag(covariance) ** -0.5
    regular = unit[:, None] * covariance * unit + FLAT * np.eye(len(unit))
    return np.diag(np.linalg.inv(regular))
