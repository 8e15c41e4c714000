"""What every distribution offers.

A distribution holds evaluated arguments, NumPy's or JAX's, always float64 (counts and label
positions too). Their leading axes broadcast against each other and against the value's, as in a
gufunc; `Param.core` names the trailing axes that belong to one event. Callers silence NumPy's
floating-point warnings.

Before sampling, the checker passes NaN for each argument that depends on a parameter. So
`violations`, `outside` and `bounds` report only what is certain, and NaN is never a violation.
`readings` reports all that is possible.

A family writes `_logpdf`, `_sample`, `_mean` and `_from_free` for valid arguments and values. The
public methods put stand-ins in place of the others, so that gradients stay finite, and mask the
results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.domains import LOG_WEIGHTS, SIMPLEX, Domain
from jbayes.library.distributions.readings import DENSITY, EXACT
from jbayes.library.numerics import broadcast_against, either, masked, never, select, trailing
from jbayes.library.xp import Array, traced

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Param:
    """One argument. Exactly one of its spellings is given, unless it is optional."""

    name: str
    others: tuple[str, ...] = ()
    """Other spellings, keyword-only: `sd` and `tau`, `logit_p`, `chol`."""
    core: str = ""
    """A letter for each trailing axis: `n` is the event's axis, `k` counts categories or
    components, and `c` counts cutpoints, of which there are k - 1. `t` is the axis of a series, and
    may have length 1; `p` counts lags. Of an argument that is a distribution, these are its last
    loop axes, and may have length 1."""
    kind: Literal["value", "distribution", "size", "rank", "map", "series", "interval"] = "value"
    """The arguments of other kinds than the first two are no arrays: they are fixed by the data."""
    keyword_only: bool = False
    optional: bool = False
    """Left out of the constructor's keywords when the model does not give it."""
    domain: Domain | None = None
    decides: Literal["branch", "bound", "flag", "weight"] | None = None
    """How it bears on point masses: it chooses a distribution, places a mass, says that a value is
    censored, or can leave a mass no probability."""

    def domain_of(self, spelling: str) -> Domain | None:
        """The rule on this spelling. A log or a logit can be any number."""
        if spelling.startswith(("log_", "logit_")):
            return LOG_WEIGHTS if self.domain is SIMPLEX else None
        return self.domain


class Distribution:
    """Built as `Family(size, **arguments)`, each argument under the spelling that the model used.

    `size` is the length of the event's axis, or None for a scalar event. Each spelling becomes an
    attribute, None if it was not given. Parts that cannot be combined raise `ModelError`.
    """

    params: ClassVar[tuple[Param, ...]] = ()
    event_rank: int = 0
    """Of a class, the rank that it gives itself. One made from others takes theirs."""
    discrete: bool = False
    mixed: bool = False
    """Whether it can have both point masses and a density."""
    singular: bool = False
    """Whether its density is on a surface, with fewer dimensions than the value has entries."""
    proper: bool = True
    normalised: bool = True
    """False if the density lacks a constant, which may depend on the arguments."""
    has_cdf: bool = False
    without_cdf = "Choose another distribution. For flat priors there are `HalfFlat` and `Uniform`."
    """The remedy where one is needed."""
    ends: tuple[float, float] = -np.inf, np.inf
    """Of the support. A family whose ends depend on its arguments writes `bounds` instead."""
    in_words: str = "finite"
    """The same for `support`."""
    sound_outside: ClassVar[bool] = False
    """Whether `_logpdf` may be given any value, and so needs no stand-ins."""
    coordinates: str | None = None
    """A name for the map of `from_free`, or None if the value depends on the arguments."""
    matrix_scale: bool = False
    """Whether `location_scale` gives a triangular factor, and not one scale for each entry."""

    gaussian: ClassVar[bool] = False
    """Whether it is a Normal distribution with the mean `mu`, of one number or of several."""
    heavy_tailed: ClassVar[bool] = False
    """Whether an outlier can give the likelihood of its location a peak of its own."""
    circular: ClassVar[bool] = False
    """Whether its values, and its location `mu`, are angles."""
    sequential: ClassVar[bool] = False
    """Whether its event is a series, in which each entry follows from those before it."""
    stepwise: ClassVar[bool] = False
    """Whether its data is scored entry by entry, as a line that reads its own past."""
    increasing: ClassVar[bool] = False
    """Whether the entries of its event are in increasing order."""
    ordinal: ClassVar[bool] = False
    """Whether its values are categories whose order has a meaning."""
    mixture: ClassVar[bool] = False
    """Whether it is a weighted sum of components `d`."""
    foreign: ClassVar[bool] = False
    """Whether it is a NumPyro class from the notebook, of whose density nothing is known."""

    if TYPE_CHECKING:

        def __getattr__(self, spelling: str) -> Any: ...

    def __init__(self, size: int | None = None, **arguments: Any) -> None:
        self.size: Any = size
        self.arguments: dict[str, Any] = {}
        self._broken: dict[str, Array] = {}
        for param in self.params:
            for spelling in (param.name, *param.others):
                value = arguments.get(spelling)
                setattr(
                    self, spelling, value if value is None else self._take(param, spelling, value)
                )
        self._prepare()

    def _take(self, param: Param, spelling: str, value: Any) -> Any:
        if param.kind == "value" and not traced(value):
            value = np.asarray(value, dtype=float)
        self.arguments[spelling] = value
        if (domain := param.domain_of(spelling)) is None:
            return value
        broken = domain.broken(value)
        self._require(f"`{spelling}` must {domain.rule}", broken)
        return domain.repair(value, broken)

    def _prepare(self) -> None:
        """Settles the spellings and checks the rules that join several arguments."""

    def _require(self, rule: str, broken: Array) -> None:
        self._broken[rule] = either(self._broken[rule], broken) if rule in self._broken else broken

    def _inherit(
        self, part: Distribution, relevant: Callable[[Array], Array] = lambda m: m
    ) -> None:
        """Takes on a part's traits, and its violations where they are `relevant`."""
        self.mixed |= part.mixed
        self.singular |= part.singular
        self.proper &= part.proper
        self.normalised &= part.normalised
        for rule, broken in part.violations().items():
            self._require(rule, np.False_ if never(broken) else relevant(broken))

    def _given(self) -> Iterator[tuple[str, Any, int]]:
        """Each argument's spelling and value, and how many of its last axes are no loop axes."""
        for param in self.params:
            for spelling in (param.name, *param.others):
                if spelling in self.arguments and param.kind in ("value", "distribution"):
                    value = self.arguments[spelling]
                    yield spelling, value, 0 if isinstance(value, list | tuple) else len(param.core)

    def _leaves(self, inner: int = 0) -> Iterator[tuple[Array, int]]:
        for _, value, core in self._given():
            for part in value if isinstance(value, list | tuple) else [value]:
                if isinstance(part, Distribution):
                    yield from part._leaves(inner + core)
                else:
                    yield part, inner + core

    def map(self, change: Callable[[Array, int], Array], inner: int = 0) -> Self:
        """The same family, with `change(array, number of core axes)` in place of each array."""

        def changed(value: Any, core: int) -> Any:
            if isinstance(value, list | tuple):
                return [changed(part, core) for part in value]
            return (
                value.map(change, core) if isinstance(value, Distribution) else change(value, core)
            )

        arguments = {name: changed(value, inner + core) for name, value, core in self._given()}
        return type(self)(self.size, **{**self.arguments, **arguments})

    def at(self, chosen: np.ndarray) -> Self:
        """The distributions of the events that a mask over the loop axes chooses, in a row."""

        def entries(value: Array, core: int) -> Array:
            if value.ndim <= core:
                return value
            return np.broadcast_to(value, chosen.shape + value.shape[value.ndim - core :])[chosen]

        return self.map(entries)

    @cached_property
    def loop_shape(self) -> Shape:
        """The broadcast shape of the arguments, without their core axes."""
        return np.broadcast_shapes(*(_loop(value, core) for value, core in self._leaves()))

    @property
    def event_shape(self) -> Shape:
        return (self.size,) * self.event_rank

    @cached_property
    def _invalid(self) -> Array:
        return either(*self._broken.values())

    def _finish(self, density: Array, loop: Shape) -> Array:
        """The density for every event, and -inf where an argument breaks a rule."""
        if not never(self._invalid):
            density = density + select(self._invalid, -np.inf, 0.0)
        return broadcast_against(density, loop, self.loop_shape)

    def logpdf(self, x: Array) -> Array:
        """The normalised log density of each event; -inf outside the support or the domain."""
        x = x if traced(x) else np.asarray(x, dtype=float)
        outside = self._excluded(x)
        inside = masked(trailing(outside, self.event_rank), x, self._filler())
        return self._finish(masked(outside, self._logpdf(inside)), _loop(x, self.event_rank))

    def _logpdf(self, x: Array) -> Array:
        raise NotImplementedError

    def _excluded(self, x: Array) -> Array:
        """The events that `_logpdf` must not see."""
        return np.False_ if self.sound_outside else self.outside(x)

    def _filler(self) -> Array:
        """An event at which `_logpdf` has a finite gradient."""
        return 0.0 if self.discrete else 0.5

    def atom(self, x: Array) -> Array:
        """Where `logpdf` is the log of a probability, and not of a density."""
        return np.bool_(self.discrete)

    def continuous_logpdf(self, x: Array) -> Array:
        """The log density of what is left without the point masses. Not for a discrete family."""
        return self.logpdf(x)

    def readings(self, x: np.ndarray) -> np.ndarray:
        """For each event, the bits of `readings.py` that can account for it; 0 if none can.

        Unlike `atom`, it leaves out a point mass that is certain to have no probability.
        """
        return np.where(self.outside(x), 0, EXACT if self.discrete else DENSITY)

    def logcdf(self, x: Array) -> Array:
        """log P(X <= x). Only those with `has_cdf` can be truncated or censored."""
        return self.tails(x)[0]

    def logsf(self, x: Array) -> Array:
        """log P(X > x)."""
        return self.tails(x)[1]

    def tails(self, x: Array, strict: bool = False) -> tuple[Array, Array]:
        """`logcdf` and `logsf`; if `strict`, the logs of P(X < x) and P(X >= x)."""
        raise ModelError(
            f"`{type(self).__name__}` has no cumulative distribution function here.",
            "Choose another distribution, or write the term with `target +=`.",
        )

    def mean(self) -> Array:
        """The expected value, NaN where there is none."""
        mean = masked(trailing(self._invalid, self.event_rank), self._mean(), np.nan)
        return broadcast_against(mean, self.loop_shape + self.event_shape)

    def _mean(self) -> Array:
        return np.nan

    def sample(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Float64 draws of the whole `shape`, event axes included; NaN outside the domain."""
        gaps = [
            np.isnan(v).any(axis=tuple(range(v.ndim))[len(_loop(v, c)) :])
            for v, c in self._leaves()
        ]
        # NumPy's generators raise on some NaN arguments.
        usable = (
            self if never(either(*gaps)) else self.map(lambda v, _: masked(np.isnan(v), v, 0.0))
        )
        failed = trailing(either(self._invalid, *gaps), self.event_rank)
        return np.asarray(masked(failed, usable._sample(rng, tuple(shape)), np.nan), dtype=float)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        """A family that writes `_conditional` has this already, with no entry known."""
        if self.proper:
            return self._conditional(rng, np.zeros(shape), np.zeros(self.event_shape, bool))
        raise ModelError(
            f"`{type(self).__name__}` is improper, so nothing can be drawn from it.",
            "Give the variable a proper prior, such as a wide `Normal` or `HalfNormal`.",
        )

    def violations(self) -> dict[str, Array]:
        """For each rule on the arguments ("`sigma` must be positive"), where it is broken."""
        return self._broken

    def bounds(self) -> tuple[Array, Array]:
        """The support's two ends for each entry, infinite where it has none."""
        return self.ends

    def outside(self, x: Array) -> Array:
        """Which events cannot be observed."""
        return xp.any(xp.isinf(x), axis=tuple(range(-self.event_rank, 0)))

    def support(self) -> str:
        """What can be observed, in words that follow "must be": "a whole number from 0 to n"."""
        return self.in_words

    def free_shape(self) -> Shape:
        """The unconstrained shape of one event: `()`, or `(size - 1,)` for a simplex."""
        return self.event_shape

    def from_free(self, u: Array) -> tuple[Array, Array, Array]:
        """The value at unconstrained `u`; each event's log density of `u`; its log Jacobian.

        The density includes the Jacobian, and stays exact where the value rounds to a bound.
        """
        x, density, jacobian = self._from_free(u)
        density = self._finish(density, _loop(u, len(self.free_shape())))
        return x, density, broadcast_against(jacobian, np.shape(density))

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        return u, self._logpdf(u), np.zeros(())

    def to_free(self, x: Array) -> Array:
        """The inverse of `from_free`."""
        return x

    def location_scale(self) -> tuple[Array, Array] | None:
        """`(loc, scale)` such that the law of `(u - loc) / scale` is free of both, if any.

        For `Normal` and `LogNormal` that is `(mu, sigma)`, for `HalfNormal` `(log(sigma), 1)`.
        `MvNormal` gives its mean and its Cholesky factor. Others broadcast against `u`.
        """
        return None

    def marginal_logpdf(self, x: Array, known: np.ndarray) -> Array:
        """The log density of each event's `known` entries alone, 0 where there are none."""
        known = broadcast_against(np.asarray(known), self.event_shape)
        axes = tuple(range(-self.event_rank, 0))
        some, whole = known.any(axes), known.all(axes)
        if np.array_equal(some, whole):
            return masked(~some, self.logpdf(x), 0.0)
        return masked(~some, self._finish(self._marginal(x, known), ()), 0.0)

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        raise self._partly_missing()

    def conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        """`x` with its other entries drawn given the `known` ones, which lack its leading axis."""
        known = broadcast_against(np.asarray(known), self.event_shape)
        axes = tuple(range(-self.event_rank, 0))
        x = broadcast_against(x, self.loop_shape + self.event_shape, known.shape)
        if np.array_equal(known.any(axes), known.all(axes)):
            return np.where(known, x, self.sample(rng, x.shape))
        drawn = self._conditional(rng, x, known)
        return np.where(known, x, masked(trailing(self._invalid, self.event_rank), drawn, np.nan))

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        raise self._partly_missing()

    def _partly_missing(self) -> ModelError:
        return ModelError(
            f"Only some entries of a `{type(self).__name__}` value are missing, and it has no "
            "formula for the others alone.",
            "Fill those entries in, or mark the whole of that value as missing.",
        )


def not_a_parameter(what: str, parts: str) -> ModelError:
    """The error for sampling a value of mixed kind. `parts` says how to make it from others."""
    return ModelError(
        f"{what} cannot be sampled as a parameter, or as a gap that another line depends on,"
        " because some of its values have a probability and others a density.",
        f"{parts} For gaps in `x`, keep its line, make such a `value` for each row, and let the"
        " other lines use `value if isnan(x) else x`.",
    )


def _loop(value: Array, core: int) -> Shape:
    return np.shape(value)[: max(np.ndim(value) - core, 0)]
