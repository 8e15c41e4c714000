"""Continuous unknowns as stretches of the sampler's position, partly centred.

Partial centring follows Gorinova, Moore and Hoffman (2020), "Automatic reparameterisation of
probabilistic programs".
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jbayes.graph.evaluate import Evaluator, instantiate, stretched
from jbayes.graph.nodes import Dist, Node, Random
from jbayes.library import linalg, quick_log, xp
from jbayes.library.distributions import Distribution
from jbayes.library.numerics import broadcast_against, log, log_sigmoids, reshaped, select
from jbayes.library.xp import Array


class Placed(NamedTuple):
    """A site at one position. Its log Jacobian is in `density`, and alone in `jacobian`."""

    density: Array
    jacobian: Array
    free: Array
    """The unconstrained value, which does not depend on the choice of coordinates."""
    stretch: Array
    """The log Jacobian from the coordinates to `free`."""
    u: Array
    loc: Array
    log_scale: Array


def total(value: Array, shape: tuple[int, ...]) -> Array:
    """The sum over a value's last axes, of which those held at length 1 count in full."""
    if not shape:
        return value
    repeats = math.prod(shape) // math.prod(value.shape[-len(shape) :])
    summed = xp.sum(value, axis=tuple(range(-len(shape), 0)))
    return summed if repeats == 1 else repeats * summed


@dataclass(frozen=True, eq=False)
class Site:
    """The coordinates of one variable's sampled entries, from `start` on."""

    random: Random
    dist: Dist
    """Whose `from_free` gives the value."""
    start: int
    free: tuple[int, ...]
    """The unconstrained shape of the whole variable."""
    chosen: np.ndarray | None = None
    """Which of those coordinates are sampled, if the variable is partly observed."""
    filled: np.ndarray | None = None
    sampled: np.ndarray | None = None
    in_terms: bool = False
    """Whether a term has its density, so that only the Jacobian is counted here."""
    centring: Literal["centred", "adaptive", "non-centred", "circular"] = "centred"
    """A circular site's interval has its ends joined, and is cut open where `centring` says."""
    logits: tuple[Node, ...] = ()
    """Nodes for its logit, which the coordinates give exactly where the value rounds to 1."""
    mirror: np.ndarray | None = None
    """The unit normal of a reflection along the first axis, in whose image it is centred."""
    basis: np.ndarray | None = None
    """For a few levels, the orthogonal matrix that takes the reflection's place."""
    shifts: tuple[tuple[int, Node, np.ndarray], ...] = ()
    """Entries whose coordinates include the mean of a node, with its entries' weights."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.free) if self.chosen is None else int(self.chosen.sum())

    @property
    def part(self) -> slice:
        return slice(self.start, self.start + self.size)

    @cached_property
    def _sources(self) -> np.ndarray:
        assert self.chosen is not None
        return np.maximum(np.cumsum(self.chosen) - 1, 0).astype(np.int32)

    def distribution(self, evaluate: Evaluator) -> Distribution:
        return instantiate(self.dist, len(self.random.events), evaluate)

    def _shaped(self, flat: Array) -> Array:
        if self.size == 1 and not self.free:
            return flat[..., self.start]
        part = flat[..., self.part]
        part = part if self.chosen is None else part[..., self._sources]
        return reshaped(part, part.shape[:-1] + self.free)

    def flat(self, value: Array) -> Array:
        """A (..., *free) array as (..., size) coordinates."""
        lead = value.shape[: value.ndim - len(self.free)]
        rows = stretched(value, self.free).reshape(*lead, -1)
        return rows if self.chosen is None else rows[..., np.flatnonzero(self.chosen)]

    def _pull(self, centring: Array, size: int) -> _Pull | None:
        if self.centring != "adaptive":
            return None
        if centring.shape[-1] == size:
            return _Pull(self._shaped(centring), 0.0, 0.0)
        return _Pull(*(self._shaped(centring[..., block * size :]) for block in range(3)))

    def _family(self, dist: Distribution) -> tuple[Array, Array, bool]:
        loc, scale = dist.location_scale()  # type: ignore[misc]
        return loc if self.mirror is None else np.zeros(()), scale, dist.matrix_scale

    def _reflected(self, u: Array, back: bool = False) -> Array:
        if self.basis is not None:
            product = "ij,...jk->...ik" if len(self.free) > 1 else "ij,...j->...i"
            return xp.einsum(product, self.basis.T if back else self.basis, u)
        along = xp.sum(self.mirror * u, axis=-len(self.free), keepdims=True)
        return u - (self.mirror + self.mirror) * along  # type: ignore[operator]

    def _shift(self, evaluate: Evaluator) -> Array:
        means = [(at, xp.sum(evaluate.full(node) * w, axis=-1)) for at, node, w in self.shifts]
        if not self.free:
            return sum(mean for _, mean in means)
        return sum((np.arange(self.size) == entry) * mean[..., None] for entry, mean in means)

    def place(self, evaluate: Evaluator, x: Array, centring: Array) -> Placed:
        """Give the evaluator this variable's value at the position `x`."""
        random, dist = self.random, self.distribution(evaluate)
        u, loc, log_scale, stretch = self._shaped(x), np.zeros(()), np.zeros(()), None
        if self.centring == "circular":
            u, stretch = _rotated(u, self._shaped(centring) - 1)
            stretch = stretch if self.chosen is None else xp.where(self.chosen, stretch, 0.0)
        elif self.centring != "centred":
            pull = self._pull(centring, x.shape[-1])
            u, loc, log_scale, stretch = _uncentred(*self._family(dist), u, pull)
        free = u if self.mirror is None else dist.mu + self._reflected(u)
        free = free - self._shift(evaluate) if self.shifts else free
        value, density, jacobian = dist.from_free(free)
        events = random.shape[: density.ndim - evaluate.lead]
        if self.sampled is not None:
            value = xp.where(self.sampled, value, self.filled)
            counted = self.sampled.any(axis=tuple(range(len(events), random.ndim)))
            jacobian = xp.where(counted, jacobian, 0.0)
        evaluate.values[random] = value
        for node in self.logits:
            evaluate.values[node] = getattr(dist, "logit", lambda u: u)(u)
        jacobian = total(jacobian, events)
        density = jacobian if self.in_terms else total(density, events)
        if stretch is None:
            return Placed(density, jacobian, free, 0.0, u, loc, log_scale)
        stretch = total(broadcast_against(stretch, (1,) * u.ndim), self.free)
        return Placed(density + stretch, jacobian + stretch, free, stretch, u, loc, log_scale)

    def locate(self, evaluate: Evaluator, free: Array, centring: Array, size: int) -> Array:
        """The coordinates at which `place` gives this unconstrained value, of `size` in all."""
        if self.centring == "centred":
            return self.flat(free + self._shift(evaluate) if self.shifts else free)
        if self.centring == "circular":
            return self.flat(_rotated(free, 1 - self._shaped(centring))[0])
        dist = self.distribution(evaluate)
        u = free if self.mirror is None else self._reflected(free - dist.mu, back=True)
        loc, scale, matrix = self._family(dist)
        if matrix:
            white, scale = linalg.solve_lower(scale, u - loc), linalg.diagonal(scale)
            loc = u - scale * white
        pull = self._pull(centring, size) or _Pull(0.0, 0.0, 0.0)
        share, log_left = pull.given(scale)
        loc = loc + share * (pull.anchor - loc)
        return self.flat(pull.weights * loc + (u - loc) * xp.exp((pull.weights - 1) * log_left))


def _rotated(logit: Array, turns: Array) -> tuple[Array, Array]:
    """The logit of a share of a circle after so many more `turns`, and the log Jacobian."""
    log_p, log_q = log_sigmoids(logit)
    # Each is measured from its own end, so that a share near 1 keeps its digits.
    ahead, behind = log((xp.exp(log_p) + turns) % 1), log((xp.exp(log_q) - turns) % 1)
    ahead, behind = select(turns == 0, log_p, ahead), select(turns == 0, log_q, behind)
    return ahead - behind, log_p + log_q - ahead - behind


class _Pull(NamedTuple):
    """How a pseudo-observation draws an entry away from its prior, and how the entry is centred."""

    weights: Array
    precision: Array
    anchor: Array

    def given(self, scale: Array) -> tuple[Array, Array]:
        """The anchor's share in the entry's location, and the log scale that the entry is left."""
        ratio = self.precision * scale * scale
        return ratio / (1 + ratio), xp.log(scale) - 0.5 * quick_log.log(1 + ratio)


def _uncentred(
    loc: Array, scale: Array, matrix: bool, x: Array, pull: _Pull | None
) -> tuple[Array, Array, Array, Array]:
    """The centred `u`, each entry's location and log scale given those before it, and log du/dx."""
    own = linalg.diagonal(scale) if matrix else scale
    log_scale = xp.log(own)
    if pull is None:
        return loc + (linalg.multiply(scale, x) if matrix else scale * x), loc, log_scale, log_scale
    share, log_left = pull.given(own)
    log_stretch = (1 - pull.weights) * log_left
    stretch = xp.exp(log_stretch)
    followed = 1 - pull.weights * stretch
    offset = stretch * x + followed * share * pull.anchor
    if not matrix:
        return followed * (1 - share) * loc + offset, loc, log_scale, log_stretch
    ignored = 1 - followed * (1 - share)
    mixed = xp.where(np.eye(own.shape[-1], dtype=bool), scale, ignored[..., None] * scale)
    white = linalg.solve_lower(mixed, offset - ignored * loc)
    u = loc + linalg.multiply(scale, white)
    return u, u - own * white, log_scale, log_stretch
