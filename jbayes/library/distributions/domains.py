"""The values that an argument may take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import masked, tolerance, trailing
from jbayes.library.xp import Array


@dataclass(frozen=True)
class Domain:
    """A rule on one argument, and a harmless value to compute with where the rule is broken."""

    rule: str
    """Words that follow "must"."""
    broken: Callable[[Array], Array]
    """Never true of NaN, which stands for a value that is not known yet."""
    stand_in: float | Callable[[int], Array] = 1.0
    """A number, or a vector for a given length if the rule is on whole vectors."""

    def repair(self, value: Array, broken: Array) -> Array:
        if callable(self.stand_in):
            return masked(trailing(broken), value, self.stand_in(np.shape(value)[-1]))
        return masked(broken, value, self.stand_in)


def fractional(x: Array) -> Array:
    """Where `x` is not a whole number."""
    return xp.floor(x) < x


def off_one(x: Array) -> Array:
    """Where the last axis does not sum to 1."""
    return abs(xp.sum(x, axis=-1) - 1) > tolerance(x)


def not_positive(x: Array) -> Array:
    return (x <= 0) | (x == np.inf)


POSITIVE = Domain("be positive and finite", not_positive)
NON_NEGATIVE = Domain("be finite and at least 0", lambda v: (v < 0) | (v == np.inf))
FINITE = Domain("be finite", lambda v: abs(v) == np.inf)
PROBABILITY = Domain("be between 0 and 1", lambda v: (v < 0) | (v > 1), 0.5)
CHANCE = Domain("be above 0 and at most 1", lambda v: (v <= 0) | (v > 1), 0.5)
WHOLE = Domain("be a whole number", lambda v: fractional(v) | (abs(v) == np.inf))
COUNT = Domain("be a whole number from 0", lambda v: fractional(v) | (v < 0) | (v == np.inf))
FLAG = Domain("be true or false", lambda v: fractional(v) | (v < 0) | (v > 1), 0.0)
ALL_POSITIVE = Domain(POSITIVE.rule, lambda v: xp.any(not_positive(v), axis=-1), np.ones)
SIMPLEX = Domain(
    "be probabilities that sum to 1",
    lambda v: xp.any(v < 0, axis=-1) | off_one(v),
    lambda k: np.full(k, 1 / k),
)
LOG_WEIGHTS = Domain("have a finite largest entry", lambda v: xp.isinf(xp.max(v, axis=-1)), np.ones)
INCREASING = Domain(
    "be increasing",
    lambda v: xp.any(v[..., 1:] <= v[..., :-1], axis=-1),
    lambda k: np.arange(k, dtype=float),
)
