"""How data were recorded: in rows that count several times, or as lying within intervals.

Neither changes the distribution of an outcome, so a `Random` holds both beside its `Dist`.
"""

from __future__ import annotations

from jbayes.errors import ModelError
from jbayes.library.distributions.base import Distribution, Param
from jbayes.library.distributions.limited import D, log_between
from jbayes.library.numerics import select
from jbayes.library.xp import Array


class Weighted(Distribution):
    """Row i of the data counts `w[i]` times. Predictions are of one observation from `d`."""

    params = (D, Param("w"))

    def _prepare(self) -> None:
        # The front end takes it off a line that observes data, so any instance is misplaced.
        raise ModelError(
            "`Weighted` counts rows of data, so it stands outermost, on a line that observes them.",
            "Write `y ~ Weighted(Censored(d, ...), w)`. To weigh any other term, write"
            " `target += w * logpdf(d, x)`.",
        )


class IntervalCensored(Distribution):
    """The likelihood of `d`: P(`low` <= X <= `high`) where `censored`, and elsewhere its density.

    No model names it: `jbayes.graph.likelihood` puts it around a line that has intervals.
    """

    params = (D, Param("low"), Param("high"), Param("censored"))
    sound_outside = True

    def _prepare(self) -> None:
        self._inherit(self.d)

    def _logpdf(self, x: Array) -> Array:
        mass = log_between(self.d.tails(self.low, strict=True), self.d.tails(self.high))
        return select(self.censored != 0, mass, self.d.logpdf(x))
