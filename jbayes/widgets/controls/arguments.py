"""Checks of the arguments that users give to the plotting methods."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from jbayes.errors import ModelError, did_you_mean, listing

_ELSEWHERE = {
    "ref_val": "ref", "reference": "ref", "lines": "ref", "point_estimate": "point",
    "ci_prob": "hdi_prob", "prob": "hdi_prob", "hdi_prob": "mass", "mass": "hdi_prob",
    "pars": "var_names", "variables": "var_names", "newdata": "new", "data": "new",
}  # fmt: skip
"""What ArviZ, bayesplot and the other plots here call the arguments."""
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def checks_keywords(plot: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A plot that answers a keyword that it lacks with those that it has."""
    every = list(inspect.signature(plot).parameters)

    @wraps(plot)
    def checked(*args: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        for name in (name for name in named if name not in every):
            known = every[1:]  # The first is the fit.
            takes = listing((f"`{each}`" for each in known), len(known)) or "none"
            remedy = did_you_mean(name, known, f"It takes {takes}.")
            if _ELSEWHERE.get(name) in known:
                remedy = f"Here it is `{_ELSEWHERE[name]}`."
            raise ModelError(f"`{plot.__name__}` has no argument `{name}`.", remedy)
        return plot(*args, **named)

    return checked


def one_of(value: Any, options: Sequence[str], what: str) -> str:
    """A user's argument, which must be among the options."""
    if str(value) not in options:
        otherwise = f"Choose among {listing(options, 12)}." if options else "This model has none."
        raise ModelError(f"`{value}` is not {what}.", did_you_mean(str(value), options, otherwise))
    return str(value)


def is_number(value: Any) -> bool:
    """Whether it is a finite number, of any type that a table holds."""
    real = isinstance(value, numbers.Real | np.bool_ | Decimal)
    return real and not isinstance(value, np.timedelta64) and math.isfinite(value)


def number(name: str, value: Any) -> float:
    if not is_number(value):
        raise ModelError(f"`{name}` takes a number, not {value!r}.")
    return float(value)
