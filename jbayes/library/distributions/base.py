"""What every distribution offers.

A distribution holds evaluated arguments, NumPy's or JAX's, always float64 (counts and label
positions too). Their leading axes broadcast against each other and against the value's, as in a
gufunc; `Param.core` names the trailing axes that belong to one event. Callers silence NumPy's
floating-point warnings.

Before sampling, the checker passes NaN for each argument that depends on a parameter. So
`violations`, `outside` and `bounds` report only what is certain, and NaN is never a violation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from jbayes.library.xp import Array


@dataclass(frozen=True)
class Param:
    """One argument. Exactly one of its spellings is given, unless it is optional."""

    name: str
    others: tuple[str, ...] = ()
    """Other spellings, keyword-only: `sd` and `tau`, `logit_p`, `chol`."""
    core: str = ""
    """A letter for each trailing axis: `n` is the event's axis, `k` counts categories or
    components, and `c` counts cutpoints, of which there are k - 1."""
    kind: Literal["value", "distribution", "size"] = "value"
    keyword_only: bool = False
    optional: bool = False
    """Left out of the constructor's keywords when the model does not give it."""


class Distribution:
    """Built as `Family(size, **arguments)`, each argument under the spelling that the model used.

    `size` is the length of the event's axis, or None for a scalar event.
    """

    params: ClassVar[tuple[Param, ...]] = ()
    event_rank: int = 0
    """Of a class, the rank that it gives itself. One made from others takes theirs."""
    discrete: bool = False
    proper: bool = True

    def __init__(self, size: int | None = None, **arguments: Any) -> None:
        raise NotImplementedError

    def logpdf(self, x: Array) -> Array:
        """The normalised log density of each event; -inf outside the support or the domain."""
        raise NotImplementedError

    def logcdf(self, x: Array) -> Array:
        """log P(X <= x). Only families that define it can be truncated or censored."""
        raise NotImplementedError

    def logsf(self, x: Array) -> Array:
        """log P(X > x)."""
        raise NotImplementedError

    def mean(self) -> Array:
        """The expected value, NaN where there is none."""
        raise NotImplementedError

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Float64 draws of the whole `shape`, event axes included; NaN outside the domain."""
        raise NotImplementedError

    def violations(self) -> dict[str, Array]:
        """For each rule on the arguments ("`sigma` must be positive"), where it is broken."""
        raise NotImplementedError

    def bounds(self) -> tuple[Array, Array]:
        """The support's two ends for each entry, infinite where it has none."""
        raise NotImplementedError

    def outside(self, x: Array) -> Array:
        """Which events cannot be observed."""
        raise NotImplementedError

    def support(self) -> str:
        """What can be observed, in words that follow "must be": "a whole number from 0 to n"."""
        raise NotImplementedError

    def free_shape(self) -> tuple[int, ...]:
        """The unconstrained shape of one event: `()`, or `(size - 1,)` for a simplex."""
        raise NotImplementedError

    def from_free(self, u: Array) -> tuple[Array, Array, Array]:
        """The value at unconstrained `u`; each event's log density of `u`; its log Jacobian.

        The density includes the Jacobian, and stays exact where the value rounds to a bound.
        """
        raise NotImplementedError

    def to_free(self, x: Array) -> Array:
        """The inverse of `from_free`."""
        raise NotImplementedError

    def location_scale(self) -> tuple[Array, Array] | None:
        """`(loc, scale)` such that the law of `(u - loc) / scale` is free of both, if any.

        For `Normal` and `LogNormal` that is `(mu, sigma)`, for `HalfNormal` `(log(sigma), 1)`.
        `MvNormal` gives its mean and its Cholesky factor.
        """
        return None

    def marginal_logpdf(self, x: Array, known: np.ndarray) -> Array:
        """The log density of each event's `known` entries alone, 0 where there are none."""
        raise NotImplementedError

    def conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> np.ndarray:
        """`x` with its other entries drawn given the `known` ones, which lack its leading axis."""
        raise NotImplementedError
