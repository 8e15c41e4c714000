"""The centre and the scale of each linear predictor, less its offset. The priors follow them."""

from __future__ import annotations

import math

import numpy as np

from jbayes.formulas.families import Argument
from jbayes.formulas.outcome import Outcome
from jbayes.formulas.variables import Table

_LOGISTIC_SD = 2.0
"""The scale of log odds: about that of the noise which they stand against."""
_RANGE_IN_SDS = 5
"""That of a usual sample. An outcome with a longer one may have a rare level as far out."""


def of_mean(outcome: Outcome, table: Table, offset: np.ndarray) -> tuple[float, float]:
    """From the outcome, on the scale of its link."""
    kind, link = outcome.family.outcome, outcome.family.link
    if link == "logit":
        return -_middle(offset), _LOGISTIC_SD
    y, offset = np.broadcast_arrays(table.values(outcome.tree), offset)
    with np.errstate(all="ignore"):
        linked = (y if kind == "real" else np.log(y + 0.5 * (kind == "count"))) - offset
    if not (usable := np.isfinite(linked)).any():
        return 0.0, 1.0
    linked, y, offset = linked[usable], y[usable], offset[usable]
    centre, scale = linked.mean(), max(linked.std(), np.ptp(linked) / _RANGE_IN_SDS)
    if kind == "count":
        centre = np.log(max(y.sum(), 0.5)) - np.logaddexp.reduce(offset)
    if outcome.wrappers.keys() & {"Censored", "Truncated"}:
        scale *= 2  # Some of the spread is hidden.
    # A log link needs room for a doubling, however alike the outcomes are.
    least = 1 if link == "log" else 0
    return float(centre), float(max(scale, least) or abs(centre) or 1)


def of_argument(argument: Argument, scale: float, offset: np.ndarray) -> tuple[float, float]:
    """For a further line, given the scale of the mean's predictor."""
    centre = argument.typical if argument.prior else math.log(scale)
    return centre - _middle(offset), 1 if argument.link == "exp" else _LOGISTIC_SD


def _middle(offset: np.ndarray) -> float:
    finite = offset[np.isfinite(offset)]
    return float(finite.mean()) if finite.size else 0.0
