"""What a table of `compare` says, in words."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from jbayes.assessment.comparison import BayesFactor
from jbayes.errors import listing

_ERRORS, _LEAST_ELPD = 2, 4
"""A difference is clear past so many standard errors and this size. The error of a smaller one is
unreliable."""


class Verdict(NamedTuple):
    headline: str = ""
    """A few plain words."""
    sentences: tuple[str, ...] = ()
    """Which fit is best and how clearly, and then what the weights mean."""


def verdict(table: pd.DataFrame) -> Verdict:
    """Of a table in any order. One that lacks the best fit or the differences has none."""
    if len(table) < 2 or not {"difference", "difference_se"} <= {*table}:
        return Verdict()
    table = table.sort_values("difference", key=abs, kind="stable")
    names = [f"`{name}`" for name in table.index]
    gaps, errors = table[["difference", "difference_se"]].abs().to_numpy(float).T
    if gaps[0] != 0:
        return Verdict()
    if "log_z" in table:
        return _by_evidence(names, gaps, errors)
    return _by_prediction(names, gaps, errors, "DIC" if "dic" in table else "elpd")


def _by_evidence(names: list[str], gaps: np.ndarray, errors: np.ndarray) -> Verdict:
    others = zip(gaps[1:], errors[1:], names[1:], strict=True)
    factors = [BayesFactor(gap, error, (names[0], name)) for gap, error, name in others]
    readings = [
        each.reading + ("" if names[0] in each.reading else f" between {listing(each.names)}")
        for each in factors
    ]
    weights = "A weight is the model's posterior probability, if one of these models is true."
    return Verdict(factors[0].reading.replace("`", ""), (f"There is {listing(readings)}.", weights))


def _by_prediction(names: list[str], gaps: np.ndarray, errors: np.ndarray, unit: str) -> Verdict:
    least = _LEAST_ELPD * (2 if unit == "DIC" else 1)
    best = names[0]
    alike: list[str] = []
    worse: list[str] = []
    for name, gap, error in zip(names[1:], gaps[1:], errors[1:], strict=True):
        clear = math.isinf(gap) or (gap > least and gap > _ERRORS * error)
        (worse if clear else alike).append(f"{name} ({_difference(gap, error, unit)})")
    ahead = f"{best} predicts clearly better than {listing(worse)}." if worse else ""
    weights = "The weights are by stacking: they give the mixture of these fits that predicts best."
    if not alike:
        weights += " They are not the chances that each model is true."
        return Verdict(f"{best.strip('`')} predicts best", (ahead, weights))
    weights += (
        " Of fits that predict alike one may take it all, so a weight near 0% is no evidence"
        " against the other."
    )
    tie = f"The data cannot tell {best} from {listing(alike)}. {ahead}".strip()
    return Verdict("no clear winner", (tie, weights))


def _difference(gap: float, error: float, unit: str) -> str:
    size = f"{gap:,.1f} ± {error:,.1f}" if math.isfinite(error) else f"{gap:,.1f}"
    return f"{unit} {'higher' if unit == 'DIC' else 'lower'} by {size}"
