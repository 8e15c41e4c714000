"""A distribution that is one of two, by a condition."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape
from jbayes.library.distributions.mixtures import OneOf
from jbayes.library.distributions.tails import Tails
from jbayes.library.numerics import both, either, masked, never, select, trailing
from jbayes.library.xp import Array, traced


class Choice(OneOf):
    """`yes if condition else no`, for each event."""

    params = (
        Param("condition", decides="branch"),
        Param("yes", kind="distribution"),
        Param("no", kind="distribution"),
    )

    def _prepare(self) -> None:
        self._join([self.yes, self.no])
        self._is_yes, self._is_no = abs(self.condition) > 0, self.condition == 0
        self._inherit(self.yes, lambda broken: broken & self._is_yes)
        self._inherit(self.no, lambda broken: broken & self._is_no)

    def _either(self, f: Callable[[Distribution], Array], rank: int = 0) -> Array:
        return select(trailing(self._is_no, rank), f(self.no), f(self.yes))

    def bounds(self) -> tuple[Array, Array]:
        ends = []
        hulls = (xp.minimum, xp.maximum)
        for yes, no, hull in zip(self.yes.bounds(), self.no.bounds(), hulls, strict=True):
            end = select(trailing(self._is_no, self.event_rank), no, yes)
            if never(yes != no):
                end = yes
            elif not traced(self.condition):
                unsure = trailing(np.isnan(self.condition), self.event_rank)
                end = masked(unsure, end, hull(yes, no) if self.discrete else np.nan)
            ends.append(end)
        return ends[0], ends[1]

    def outside(self, x: Array) -> Array:
        return (self.yes.outside(x) | self._is_no) & (self.no.outside(x) | self._is_yes)

    def atom(self, x: Array) -> Array:
        return either(both(self._is_yes, self.yes.atom(x)), both(self._is_no, self.no.atom(x)))

    def continuous_logpdf(self, x: Array) -> Array:
        return self._either(lambda d: d.continuous_logpdf(x))

    def readings(self, x: np.ndarray) -> np.ndarray:
        yes, no = self.yes.readings(x), self.no.readings(x)
        return np.where(self._is_no, 0, yes) | np.where(self._is_yes, 0, no)

    def _logpdf(self, x: Array) -> Array:
        return self._either(lambda d: d.logpdf(x))

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        yes, no = self.yes.tails(x, strict), self.no.tails(x, strict)
        return select(self._is_no, no[0], yes[0]), select(self._is_no, no[1], yes[1])

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        yes, no = self.yes.from_free(u), self.no.from_free(u)
        x = yes[0] if self.coordinates else select(self._is_no, no[0], yes[0])
        return x, select(self._is_no, no[1], yes[1]), select(self._is_no, no[2], yes[2])

    def to_free(self, x: Array) -> Array:
        return self.yes.to_free(x) if self.coordinates else self._either(lambda d: d.to_free(x))

    def _mean(self) -> Array:
        return self._either(lambda d: d.mean(), self.event_rank)

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        # Each branch marks its own failures, which count only where it is taken.
        draws = self._either(lambda d: d.sample(rng, shape), self.event_rank)
        return masked(trailing(np.isnan(self.condition), self.event_rank), draws, np.nan)

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        return self._either(lambda d: d.marginal_logpdf(x, known))

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        return self._either(lambda d: d.conditional(rng, x, known), self.event_rank)
