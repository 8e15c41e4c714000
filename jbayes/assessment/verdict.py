"""What a table of `compare` says, in words."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from jbayes.assessment.comparison import BayesFactor
from jbayes.errors import listing

_ERRORS, _LEAST_ELPD = 2, 4
"""A difference is clear past so many standard errors and this size. The error of a smaller one is
unreliable (Sivula, Magnusson, Matamoros and Vehtari 2020)."""


def verdict(table: pd.DataFrame) -> list[str]:
    """Which fit is best and how clearly, and then what the weights mean."""
    if len(table) < 2 or not {"difference", "difference_se"} <= {*table}:
        return []
    table = table.sort_values("difference", ascending="dic" in table, kind="stable")
    names = [f"`{name}`" for name in table.index]
    gaps, errors = table["difference"].abs().to_numpy(float), table["difference_se"].to_numpy(float)
    if gaps[0] or errors[0] > 0:
        return []  # The best fit's row was taken out, and the errors are of differences from it.
    if "log_z" in table:
        return _by_evidence(names, gaps, errors)
    return _by_prediction(names, gaps, errors, "DIC" if "dic" in table else "elpd")


def _by_evidence(names: list[str], gaps: np.ndarray, errors: np.ndarray) -> list[str]:
    factors = [
        BayesFactor(gap, error, (names[0], name))
        for name, gap, error in zip(names[1:], gaps[1:], errors[1:], strict=True)
    ]
    readings = [
        f"{factor.reading} for {listing(factor.names)}"
        if factor.reading.endswith("either way")
        else factor.reading
        for factor in factors
    ]
    return [
        f"There is {listing(readings, len(readings))}.",
        "A weight is the model's posterior probability, if one of these models is true.",
    ]


def _by_prediction(names: list[str], gaps: np.ndarray, errors: np.ndarray, unit: str) -> list[str]:
    least = _LEAST_ELPD * (2 if unit == "DIC" else 1)
    clear = np.isinf(gaps) | ((gaps > least) & (gaps > _ERRORS * errors))
    alike, worse = (
        [
            f"{names[n]} ({_difference(gaps[n], errors[n], unit)})"
            for n in range(1, len(names))
            if clear[n] == side
        ]
        for side in (False, True)
    )
    weights = "The weights are by stacking: they give the mixture of these fits that predicts best."
    if not alike:
        found = f"{names[0]} predicts best. It is clearly ahead of {listing(worse)}."
        return [found, f"{weights} They are not the chances that each model is true."]
    found = f"No clear winner: the data cannot tell {names[0]} from {listing(alike)}."
    if worse:
        found += f" It is clearly ahead of {listing(worse)}."
    return [
        found,
        f"{weights} Of fits that predict alike one may take it all, so a weight near 0% is no"
        " evidence against the other.",
    ]


def _difference(gap: float, error: float, unit: str) -> str:
    size = f"{gap:,.1f} ± {error:,.1f}" if math.isfinite(error) else f"{gap:,.1f}"
    return f"{unit} {'higher' if unit == 'DIC' else 'lower'} by {size}"
