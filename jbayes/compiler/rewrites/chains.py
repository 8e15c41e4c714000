"""Non-centring a latent series that is written with `lag`, so that its step makes no funnel.

Each entry is partly centred on its distribution given the entries before it, which takes a loop.
The pseudo-observation that warm-up learns for an entry stands for its data and for all later data.
"""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import Context, PartialCentring, TunedTransform
from jbayes.compiler.transforms.base import Image
from jbayes.errors import ModelError
from jbayes.graph.evaluate import Evaluator, before_sampling, stretched
from jbayes.graph.loops import solved
from jbayes.graph.nodes import Node, Op, Random, causes, randoms_in
from jbayes.library import xp
from jbayes.library.primitives import Primitive
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring

_EACH = PartialCentring()


def centre_chains(plan: Plan) -> Plan:
    """Gives a transform to each parameter that reads its own past and no other cycle."""
    return replace(plan, sites=[_centred(site, plan) for site in plan.sites])


def _centred(site: Site, plan: Plan) -> Site:
    random = site.random
    recurrence, known = plan.graph.recurrences.get(random), before_sampling(random)
    if recurrence is None or len(recurrence.lines) > 1 or random.data is not None:
        return site
    if site.transforms or site.free != random.shape or known.coordinates is None:
        return site
    discrete = any(r.dist.discrete and r in plan.needed for r in randoms_in(causes(random)))
    if not discrete and known.location_scale() is not None:
        # A series that no single loop can follow stays as it was written.
        with suppress(ModelError):
            note = "centred on its past as far as its data call for"
            return replace(site, transforms=(ChainCentring.of(random),), note=note)
    return site


@dataclass(frozen=True, eq=False)
class ChainCentring(TunedTransform):
    """`PartialCentring`, one step at a time."""

    random: Random
    inputs: tuple[Node, ...]
    """Stand-ins for the coordinates, and for the three parts of the centring."""
    path: Node
    """The variable's value, computed from those."""

    @classmethod
    def of(cls, random: Random) -> ChainCentring:
        dist, rank = random.dist, len(random.dist.event)
        inputs = tuple(Node(axes=random.axes, span=random.span) for _ in range(4))

        def step(x: Array, weights: Array, precision: Array, anchor: Array, *args: Array) -> Array:
            given = dist.instance(args)
            return given.from_free(_EACH.image(x, given, weights, precision, anchor).value)[0]

        body = Op(
            primitive=Primitive("centring", step),
            args=(*inputs, *causes(random)),
            cores=(*[rank] * len(inputs), *(core for _, core in dist.leaves())),
            core=rank,
            axes=random.axes,
            span=random.span,
        )
        return cls(random, inputs, *solved({random: body}, random.span))

    def forward(self, x: Array, context: Context) -> Image:
        centring, evaluate = context.centring, _apart(context.evaluate)
        if _as_written(centring):
            return _EACH.forward(x, self._given(context.dist.from_free(x)[0], context))
        given = (x, centring.weights, centring.precision, centring.anchor)
        for node, value in zip(self.inputs, given, strict=True):
            evaluate.values[node] = xp.reshape(
                value, (1,) * (x.ndim - np.ndim(value)) + np.shape(value)
            )
        return _EACH.forward(x, self._given(evaluate(self.path), context))

    def inverse(self, u: Array, context: Context) -> Array:
        u = stretched(np.reshape(u, np.shape(u) or (1,) * (1 + self.random.ndim)), context.shape)
        if _as_written(context.centring):
            return u
        return _EACH.inverse(u, self._given(context.dist.from_free(u)[0], context))

    def from_centred(self, point: Centred, centring: Centring) -> Array:
        return _EACH.from_centred(point, centring)

    def _given(self, value: Array, context: Context) -> Context:
        """The context with each entry's distribution given this path."""
        evaluate = _apart(context.evaluate)
        evaluate.values[self.random] = value
        return context._replace(dist=evaluate.distribution(self.random))


def _as_written(centring: Centring) -> bool:
    """Whether the transform is known to do nothing, as in the search for starting points."""
    return not xp.traced(centring.flat) and bool(np.all(centring.weights == 1))


def _apart(evaluate: Evaluator) -> Evaluator:
    """An evaluator that knows the same, and keeps what it learns to itself."""
    twin = copy.copy(evaluate)
    twin.values = dict(evaluate.values)
    return twin
