"""Refusing to compare fits that take the same recorded value for different events.

A density changes with the unit of the value and a probability does not, so the winner between the
two is a matter of units. And "at least 5" is more probable than "exactly 5" under any model.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import where_in
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.masses import deciding, scoring
from jbayes.graph.nodes import Random
from jbayes.graph.ops import constant
from jbayes.library.distributions import FixedMeasure
from jbayes.library.distributions.readings import AT_LEAST, AT_MOST, CENSORED
from jbayes.posterior.likelihood import Observations

_SAME_MASSES = (
    "Give both models the same point masses: put each distribution in `Censored(d, ...)` with the"
    " same bounds or flags, or in `ZeroInflated(d, p_zero=p)` for exact zeros."
)


@dataclass(frozen=True, eq=False)
class _Events:
    """What one fit takes a variable's values for. Each array has the variable's shape."""

    fit: str
    random: Random
    mass: np.ndarray
    sides: np.ndarray
    """The bits `AT_MOST` and `AT_LEAST`, where the value is censored."""
    ends: np.ndarray
    """Those bits where censoring would be the same event, as nothing lies beyond the value."""

    def words(self, entry: int) -> str:
        """How it scores a flat entry."""
        relation = {AT_MOST: "≤", AT_LEAST: "≥"}.get(int(self.sides.flat[entry]), "=")
        value = np.asarray(self.random.data).flat[entry]
        event = f"the probability P({self.random.name} {relation} {value:g})"
        return f"{self.fit} scores {event if self.mass.flat[entry] else 'a density'}"


def require_same_events(fits: Mapping[str, Observations]) -> None:
    """Raise unless the fits score each value of one variable as the same event."""
    every = [_events(name, scored.node) for name, scored in fits.items()]
    for a, b in itertools.combinations(every, 2):
        if before_sampling(a.random).singular != before_sampling(b.random).singular:
            raise ModelError(
                f"Only one of {a.fit} and {b.fit} ties the entries of `{a.random.name}` together,"
                " as by a fixed sum, so their densities have different dimensions.",
                "Use distributions with the same support in both, such as two of `Dirichlet`.",
            )
        known = a.random.known
        if (rows := known & (a.mass != b.mass)).any():
            remedy = _SAME_MASSES
            if a.random.dist.discrete != b.random.dist.discrete:
                remedy = (
                    "Use distributions of counts in both, such as `Poisson` against"
                    " `NegativeBinomial`, or continuous ones in both."
                )
            why = "A density changes with the unit of the data, and so would the winner."
            raise _refusal(a, b, rows, why, remedy)
        if all(e.random.dist.discrete and not deciding(e.random.dist, "flag") for e in (a, b)):
            continue  # Each gives the recorded count a probability, which has no unit.
        unmatched = (a.sides & ~(b.sides | b.ends)) | (b.sides & ~(a.sides | a.ends))
        if (rows := known & (unmatched != 0)).any():
            remedy = "Give both models the same bounds or flags in `Censored(d, ...)`."
            raise _refusal(a, b, rows, "Those are different events.", remedy)


def _events(fit: str, random: Random) -> _Events:
    assert random.data is not None
    dist = random.dist.arguments["d"] if random.dist.family is FixedMeasure else random.dist
    if dist.event or not random.known.any():
        # A multivariate value is all counts or all continuous, and is never censored.
        neither = np.zeros(random.shape, int)
        return _Events(fit, random, np.full(random.shape, dist.discrete), neither, neither)
    found = scoring(dist, constant(random.data, random.span, random.axes), random.known)
    sides, present = found.ways & CENSORED, random.data[random.known]
    # A point mass in a continuous distribution stands for all that was recorded at that value.
    with np.errstate(all="ignore"):
        lower, upper = (
            before_sampling(random).bounds() if dist.discrete else (present.min(), present.max())
        )
    ends = np.where(random.data <= lower, AT_MOST, 0) | np.where(random.data >= upper, AT_LEAST, 0)
    return _Events(fit, random, found.mass, sides, np.where(sides == 0, ends, 0))


def _refusal(a: _Events, b: _Events, rows: np.ndarray, why: str, remedy: str) -> ModelError:
    first = int(np.argmax(rows))
    return ModelError(
        f"These fits score `{a.random.name}` differently{where_in(a.random.axes, rows)}. At the"
        f" first, {a.words(first)}, and {b.words(first)}. {why}",
        remedy,
    )
