"""A continuous unknown as a slice of the sampler's position and a chain of transforms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jbayes.compiler.transforms import Context, Entries, Transform, TunedTransform
from jbayes.graph.evaluate import Evaluator, instantiate
from jbayes.graph.nodes import Dist, Node, Op, Random, causes
from jbayes.library import xp
from jbayes.library.distributions import Distribution
from jbayes.library.gather import LEAST_STORED, stored
from jbayes.library.numerics import broadcast_against
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring


class Placed(NamedTuple):
    """A site at one position. Its log Jacobian is in `density`, and alone in `jacobian`."""

    density: Array
    jacobian: Array
    free: Array
    """The unconstrained value, which does not depend on the transforms."""
    transform_jacobian: Array
    """The part of `jacobian` that is the transforms': from the coordinates to `free`."""
    centred: Centred | None
    """If the site has a tuned transform."""


def total(value: Array, shape: tuple[int, ...]) -> Array:
    """The sum over a value's last axes, of which those held at length 1 count in full."""
    if not shape:
        return value
    repeats = math.prod(shape) // math.prod(value.shape[-len(shape) :])
    summed = xp.sum(value, axis=tuple(range(-len(shape), 0)))
    return summed if repeats == 1 else repeats * summed


@dataclass(frozen=True, eq=False)
class Site:
    """A variable, whose value is `dist.from_free` of the `transforms` of its `entries`."""

    random: Random
    dist: Dist
    start: int
    """Where its coordinates begin in the position."""
    entries: Entries
    transforms: tuple[Transform, ...] = ()
    in_terms: bool = False
    """Whether a term has its density, so that only the Jacobian is counted here."""
    shortcuts: tuple[Op, ...] = ()
    """Nodes for its logit or its Cholesky factor, which the coordinates give cheaply and exactly.

    The distribution's method for each has the primitive's name. Without one, it is the coordinates.
    """
    note: str = ""
    """What rewrites did to it, in words."""

    @property
    def size(self) -> int:
        return self.entries.size

    @property
    def part(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def free(self) -> tuple[int, ...]:
        """The unconstrained shape of the whole variable."""
        return self.entries.shape

    @property
    def sampled(self) -> np.ndarray | None:
        """A mask of the variable's sampled entries, unless they are all of them."""
        return self.entries.sampled

    @property
    def centred(self) -> bool:
        """Whether its coordinates keep the scale in which the model wrote it."""
        return all(transform.rigid for transform in self.transforms)

    @property
    def tuned(self) -> TunedTransform | None:
        """The transform whose `Centring` inference learns, if there is one."""
        return next((t for t in self.transforms if isinstance(t, TunedTransform)), None)

    @property
    def reads(self) -> list[Node]:
        """The variable, and the nodes that are evaluated to place it."""
        return [self.random, *causes(self.random), *(n for t in self.transforms for n in t.reads)]

    def has(self, kind: type[Transform]) -> bool:
        return any(isinstance(transform, kind) for transform in self.transforms)

    def distribution(self, evaluate: Evaluator) -> Distribution:
        return instantiate(self.dist, len(self.random.events), evaluate)

    def place(self, evaluate: Evaluator, x: Array, centring: Array) -> Placed:
        """Give the evaluator this variable's value at the position `x`."""
        context = self._context(evaluate, centring, x.shape[-1])
        free, log_jacobians, centred = self.entries.forward(x, self.start), [], None
        # XLA would otherwise work out every site's gradient in one loop, which is not vectorised.
        free = stored(free) if LEAST_STORED <= self.size < x.shape[-1] else free
        for transform in self.transforms:
            image = transform.forward(free, context)
            free, centred = image.value, centred or image.centred
            if not transform.rigid:
                log_jacobians.append(self.entries.counted(image.log_jacobian))
        density, jacobian = self._constrain(context, free)
        if not log_jacobians:
            return Placed(density, jacobian, free, 0.0, centred)
        by_entry = broadcast_against(sum(log_jacobians[1:], log_jacobians[0]), (1,) * free.ndim)
        own = total(by_entry, self.free)
        return Placed(density + own, jacobian + own, free, own, centred)

    def locate(self, evaluate: Evaluator, free: Array, centring: Array, size: int) -> Array:
        """The coordinates at which `place` gives this unconstrained value, of `size` in all."""
        if self.transforms:
            context = self._context(evaluate, centring, size)
            for transform in reversed(self.transforms):
                free = transform.inverse(free, context)
        return self.entries.inverse(free)

    def _context(self, evaluate: Evaluator, centring: Array, size: int) -> Context:
        own = Centring(centring, size, lambda flat: self.entries.forward(flat, self.start))
        return Context(evaluate, self.distribution(evaluate), self.free, own)

    def _constrain(self, context: Context, free: Array) -> tuple[Array, Array]:
        """Sets the value, and gives the log density of `free` and the constraint's log Jacobian."""
        evaluate, dist = context.evaluate, context.dist
        value, density, jacobian = dist.from_free(free)
        events = self.random.shape[: density.ndim - evaluate.lead]
        evaluate.values[self.random], jacobian = self.entries.completed(
            value, jacobian, len(events)
        )
        for node in self.shortcuts:
            evaluate.values[node] = getattr(dist, node.primitive.name, lambda u: u)(free)
        jacobian = total(jacobian, events)
        return jacobian if self.in_terms else total(density, events), jacobian
