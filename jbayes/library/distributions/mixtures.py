"""Finite mixtures and zero inflation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from jbayes.errors import ModelError
from jbayes.library import xp
from jbayes.library.distributions.base import Distribution, Param, Shape, not_a_parameter
from jbayes.library.distributions.counts import log_chances
from jbayes.library.distributions.domains import PROBABILITY, SIMPLEX
from jbayes.library.distributions.labels import choose, log_weights
from jbayes.library.distributions.readings import EXACT
from jbayes.library.distributions.scalar import Cumulative
from jbayes.library.distributions.tails import Tails
from jbayes.library.numerics import both, logaddexp, logsumexp, masked, never, select, trailing
from jbayes.library.xp import Array


class OneOf(Cumulative):
    """One of some `parts`, which must be values of one kind."""

    sound_outside = True

    def _join(self, parts: Sequence[Distribution]) -> None:
        first = parts[0]
        if any((d.discrete, d.event_shape) != (first.discrete, first.event_shape) for d in parts):
            raise ModelError(
                "These distributions are not of one kind.",
                "They must all be discrete or all continuous, and their values of one shape. "
                "For extra zeros there is `ZeroInflated`.",
            )
        self.parts, self.size = parts, first.size
        self.discrete, self.event_rank = first.discrete, first.event_rank
        self.has_cdf = all(d.has_cdf for d in parts)
        if all(d.coordinates == first.coordinates for d in parts):
            self.coordinates = first.coordinates

    @property
    def event_shape(self) -> Shape:
        return self.parts[0].event_shape

    def require_comparable(self) -> None:
        """Refuse parts whose densities cannot be weighed against each other."""
        if not self.proper or not self.normalised:
            raise ModelError(
                "The odds between distributions mean nothing unless each integrates to 1.",
                "Use proper distributions, such as a wide `Normal` in place of `Flat`.",
            )
        if len({d.singular for d in self.parts}) > 1:
            raise ModelError(
                "One of these distributions ties its entries together, as by a fixed sum, and"
                " another does not, so their densities have different dimensions.",
                "Use distributions of one family.",
            )

    def support(self) -> str:
        return ", or ".join(dict.fromkeys(d.support() for d in self.parts))

    def free_shape(self) -> Shape:
        shapes = [d.free_shape() for d in self.parts]
        if self.event_rank and not self.coordinates and not self.discrete:
            raise ModelError(
                "These multivariate distributions have different supports, so a parameter cannot "
                "be sampled from their combination.",
                "Use distributions of one family.",
            )
        return shapes[0]


class Mixture(OneOf):
    """One of the components `d`, with probabilities `w`. They are a list, or on the last axis."""

    params = (
        Param("w", ("logit_w",), core="k", domain=SIMPLEX, decides="weight"),
        Param("d", core="k", kind="distribution"),
    )
    mixture = True

    def _prepare(self) -> None:
        self._listed = isinstance(self.d, list | tuple)
        self._join(self.d if self._listed else [self.d])
        for part in self.parts:
            self._inherit(part, lambda broken: broken if self._listed else _any(broken))
        self.require_comparable()

    @cached_property
    def _log_w(self) -> Array:
        return log_weights(self.w, self.logit_w)

    def _each(self, f: Callable[..., Array], *values: Array) -> Array:
        """`f(component, *values)`, with the components on the last axis."""
        if self._listed:
            return xp.stack(xp.broadcast_arrays(*(f(d, *values) for d in self.parts)), axis=-1)
        axis = -1 - self.event_rank
        return xp.atleast_1d(f(self.d, *(xp.expand_dims(v, axis) for v in values)))

    def _component(self, position: np.ndarray) -> Distribution:
        """Of components on an axis, the one at each event's `position`."""

        def chosen(value: np.ndarray, core: int) -> np.ndarray:
            if value.ndim <= core:
                return value
            value = np.broadcast_to(value, position.shape + value.shape[-1 - core :])
            index = position.astype(int) if value.shape[position.ndim] > 1 else 0
            return value[(*np.indices(position.shape, sparse=True), index)]

        return self.d.map(chosen)

    def _draw(self, position: np.ndarray, draw: Callable[[Distribution], Array]) -> Array:
        if not self._listed:
            return draw(self._component(position))
        which, draws = trailing(position, self.event_rank), [draw(d) for d in self.parts]
        return np.select([which == k for k in range(len(draws))], draws)

    def bounds(self) -> tuple[Array, Array]:
        lowers, uppers = zip(*(d.bounds() for d in self.parts), strict=True)
        if self._listed:
            return functools.reduce(xp.minimum, lowers), functools.reduce(xp.maximum, uppers)
        lower, upper = (
            reduce(end, axis=-1 - self.event_rank) if np.ndim(end) > self.event_rank else end
            for end, reduce in ((lowers[0], xp.min), (uppers[0], xp.max))
        )
        return lower, upper

    def outside(self, x: Array) -> Array:
        return xp.all(self._each(lambda d, v: d.outside(v), x), axis=-1)

    def atom(self, x: Array) -> Array:
        return _any(self._each(lambda d, v: d.atom(v), x))

    def continuous_logpdf(self, x: Array) -> Array:
        return logsumexp(self._log_w + self._each(lambda d, v: d.continuous_logpdf(v), x))

    def readings(self, x: np.ndarray) -> np.ndarray:
        each = np.where(self._log_w == -np.inf, 0, self._each(lambda d, v: d.readings(v), x))
        return np.bitwise_or.reduce(each, axis=-1)

    def _logpdf(self, x: Array) -> Array:
        # Where one component has a point mass, the others' densities count for nothing.
        atom = np.False_ if self.discrete else self.atom(x)

        def term(d: Distribution, x: Array, atom: Array) -> Array:
            return masked(both(atom, ~d.atom(x)), d.logpdf(x))

        if not self._listed:
            rows = xp.expand_dims(x, -1 - self.event_rank)
            return logsumexp(self._log_w + term(self.d, rows, trailing(atom)))
        # Stacking the terms would stop XLA from vectorising along the rows.
        terms = (self._log_w[..., k] + term(d, x, atom) for k, d in enumerate(self.parts))
        return functools.reduce(logaddexp, terms)

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        if self._listed:
            sides = zip(*(d.tails(x, strict) for d in self.parts), strict=True)
            lower, upper = (xp.stack(xp.broadcast_arrays(*side), axis=-1) for side in sides)
        else:
            lower, upper = self.d.tails(trailing(x), strict)
        return logsumexp(self._log_w + lower), logsumexp(self._log_w + upper)

    def _from_free(self, u: Array) -> tuple[Array, Array, Array]:
        if not self.coordinates:
            return super()._from_free(u)
        x, _, jacobian = self._first().from_free(u)
        if self._listed:
            terms = self._each(lambda d, v: d.from_free(v)[1], u)
        else:
            terms = self.d.from_free(xp.expand_dims(u, -1 - len(self.free_shape())))[1]
        return x, logsumexp(self._log_w + terms), jacobian

    def _first(self) -> Distribution:
        if self._listed:
            return self.parts[0]
        return self.d.map(lambda v, core: v[..., 0, *[slice(None)] * core] if v.ndim > core else v)

    def to_free(self, x: Array) -> Array:
        return self._first().to_free(x) if self.coordinates else super().to_free(x)

    def _mean(self) -> Array:
        axis, means = -1 - self.event_rank, [d.mean() for d in self.parts]
        mean = xp.stack(xp.broadcast_arrays(*means), axis=axis) if self._listed else means[0]
        return xp.sum(trailing(xp.exp(self._log_w), self.event_rank) * mean, axis=axis)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        position = choose(rng, self._log_w, shape[: len(shape) - self.event_rank])
        return self._draw(position, lambda d: d.sample(rng, shape))

    def _terms_given(self, x: Array, known: np.ndarray) -> Array:
        return self._log_w + self._each(lambda d, v, k: d.marginal_logpdf(v, k), x, known)

    def _marginal(self, x: Array, known: np.ndarray) -> Array:
        return logsumexp(self._terms_given(x, known))

    def _conditional(self, rng: np.random.Generator, x: np.ndarray, known: np.ndarray) -> Array:
        log_p = log_weights(None, self._terms_given(x, known))
        position = choose(rng, log_p, x.shape[: x.ndim - self.event_rank])
        return self._draw(position, lambda d: d.conditional(rng, x, known))


def _any(mask: Array) -> Array:
    return np.False_ if never(mask) else xp.any(xp.atleast_1d(mask), axis=-1)


class ZeroInflated(Cumulative):
    """0 with probability `p_zero`, and otherwise a draw from `d`, which may be continuous."""

    params = (
        Param("d", kind="distribution"),
        Param("p_zero", ("logit_p_zero",), keyword_only=True, domain=PROBABILITY, decides="weight"),
    )
    sound_outside = True

    def _prepare(self) -> None:
        if self.d.event_rank:
            raise ModelError(
                "`ZeroInflated` needs a distribution of single numbers.",
                "For example `ZeroInflated(Poisson(mu), p_zero=p)`.",
            )
        self.discrete, self.has_cdf = self.d.discrete, self.d.has_cdf
        self._inherit(self.d)
        self.mixed = not self.discrete

    @cached_property
    def _chances(self) -> tuple[Array, Array]:
        return log_chances(self.p_zero, self.logit_p_zero)

    def bounds(self) -> tuple[Array, Array]:
        lower, upper = self.d.bounds()
        return xp.minimum(lower, 0.0), xp.maximum(upper, 0.0)

    def outside(self, x: Array) -> Array:
        return self.d.outside(x) & (x != 0)

    def support(self) -> str:
        return f"0, or {self.d.support()}"

    def atom(self, x: Array) -> Array:
        return self.d.atom(x) | (x == 0)

    def continuous_logpdf(self, x: Array) -> Array:
        return self._chances[1] + self.d.continuous_logpdf(x)

    def readings(self, x: np.ndarray) -> np.ndarray:
        log_zero, log_rest = self._chances
        zero = np.where((x == 0) & (log_zero != -np.inf), EXACT, 0)
        return zero | np.where(log_rest == -np.inf, 0, self.d.readings(x))

    def _logpdf(self, x: Array) -> Array:
        log_zero, log_rest = self._chances
        rest, atom = log_rest + self.d.logpdf(x), self.d.atom(x)
        at_zero = log_zero if never(atom) else logaddexp(log_zero, masked(~atom, rest))
        return select(x == 0, at_zero, rest)

    def _tails_anywhere(self, x: Array, strict: bool) -> Tails:
        (log_zero, log_rest), (lower, upper) = self._chances, self.d.tails(x, strict)
        passed = x > 0 if strict else x >= 0
        return (
            logaddexp(log_rest + lower, select(passed, log_zero, -np.inf)),
            logaddexp(log_rest + upper, select(passed, -np.inf, log_zero)),
        )

    def free_shape(self) -> Shape:
        if self.discrete:
            return ()
        raise not_a_parameter(
            "A continuous value with extra zeros",
            "Multiply a `Bernoulli` parameter by a continuous one.",
        )

    def _mean(self) -> Array:
        return xp.exp(self._chances[1]) * self.d.mean()

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        zero = rng.random(shape) < np.exp(self._chances[0])
        return np.where(zero, 0.0, self.d.sample(rng, shape))
