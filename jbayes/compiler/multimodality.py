"""Which parameters can give a posterior separate modes, judged from the form of the model.

A generalised linear model with group effects has one mode, and is not worth a search. Modes come
from heavy tails, from mixtures and other discrete unknowns, and from curves that are not linear in
their parameters.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.tracing import has_open_loop
from jbayes.graph.evaluate import before_sampling, compute
from jbayes.graph.nodes import (
    Dist,
    Input,
    Node,
    Op,
    Random,
    Scoring,
    ancestors,
    causes,
    in_order,
    is_op,
    randoms_in,
)
from jbayes.library import primitives as prim
from jbayes.library.xp import Array


def multimodal_sites(plan: Plan) -> dict[Site, bool]:
    """The sites that can have several modes, and those that their locations rest on.

    Each comes with whether its peaks may be many and narrow, as those of a frequency are.
    """
    nonlinear = list(_nonlinear(plan))
    suspects = set(randoms_in([*nonlinear, *_awkward_locations(plan)]))
    for site in reversed(plan.sites):
        if site.random in suspects:
            suspects.update(randoms_in(_locations(site.dist, strictly=True)))
    # An adaptive solver may never finish at the absurd values that a scan tries.
    solvers = [node for node in ancestors(_roots(plan)) if _loops_until_done(node)]
    suspects -= set(in_order(solvers, causes))
    # Sums, products and ratios of monotone curves have few peaks, and so have choices among them.
    broad = (prim.DIVIDE, prim.WHERE)
    turning = [
        node
        for node in nonlinear
        if not (node.primitive.linear or node.primitive.bilinear or node.primitive in broad)
    ]
    opaque = [random for random in plan.lines if random.dist.foreign]
    rugged = set(randoms_in([*turning, *opaque, *(c for line in opaque for c in causes(line))]))
    return {site: site.random in rugged for site in plan.sites if site.random in suspects}


def _roots(plan: Plan) -> list[Node]:
    penalised = (node for potential in plan.potentials for node in _under_gaussians(potential))
    return [*(cause for random in plan.lines for cause in causes(random)), *penalised]


def _under_gaussians(term: Node, sign: float = 1) -> Iterator[Node]:
    """A term's parts. A Normal `logpdf` or a subtracted square counts as a `~` line would."""
    if is_op(term, prim.SUM) or (isinstance(term, Op) and term.primitive.signs):
        for arg, own in zip(term.parents, term.primitive.signs or (1,), strict=True):
            yield from _under_gaussians(arg, sign * own)
        return
    if is_op(term, prim.MULTIPLY):
        factor, other = sorted(term.args, key=lambda arg: not isinstance(arg, Input))
        if isinstance(factor, Input) and len(signs := np.unique(np.sign(factor.value))) == 1:
            yield from _under_gaussians(other, sign * signs[0])
            return
    square = is_op(term, prim.integer_power(2))
    normal = isinstance(term, Scoring) and term.written.traits.gaussian
    yield from term.parents if (square and sign < 0) or (normal and sign > 0) else [term]


def _loops_until_done(node: Node) -> bool:
    """Whether it is somebody else's code, whose running time may depend on its arguments."""
    if not (isinstance(node, Op) and node.primitive.opaque):
        return False
    free = [arg for arg in node.args if not isinstance(arg, Input)]

    def run(*values: Array) -> Array:
        given = dict(zip(free, values, strict=True))
        return compute(node, [a.filled if isinstance(a, Input) else given[a] for a in node.args])

    return has_open_loop(run, *(arg.shape for arg in free))


def _locations(dist: Dist, strictly: bool = False) -> list[Node]:
    """The arguments that can be any number; or, unless `strictly`, all if a family has none.

    Scales are left out on purpose. Where data are rounded, the density of a mixture grows without
    limit as a component shrinks onto tied values, and nobody wants that spike to be found.
    """
    found: list[Node] = []
    for part in dist.parts():
        given = {name: node for name, node in part.arguments.items() if isinstance(node, Node)}
        if len(given) < len(part.arguments) and len(list(part.parts())) > 1:
            continue
        params = () if part.traits.foreign else part.traits.params
        free = [given[p.name] for p in params if p.domain is None and p.name in given]
        found += free if free or strictly else given.values()
    return found


def _awkward_locations(plan: Plan) -> Iterator[Node]:
    """The locations of densities that are not log-concave, and what is drawn from those."""
    discrete = {latent.random for latent in (*plan.marginalised, *plan.metropolis)}
    for random in plan.lines:
        mixed = not discrete.isdisjoint(ancestors(causes(random)))
        if mixed or any(map(_has_several_peaks, random.dist.parts())):
            yield from (random, *_locations(random.dist))


def _has_several_peaks(dist: Dist) -> bool:
    """Whether a product of such densities can have several peaks in their location."""
    traits = dist.traits
    return traits.foreign or traits.mixture or traits.circular or traits.heavy_tailed


def _nonlinear(plan: Plan) -> Iterator[Op]:
    """The operations that are neither linear in the parameters, nor a link, nor of scales alone."""
    signed: set[Node] = set()  # Depends on a parameter that may have either sign.
    by_row: set[Node] = set()  # Depends on a parameter and on a column of data.
    linked: set[Node] = set()  # Has passed through a link.
    for node in ancestors(_roots(plan)):
        if isinstance(node, Random):
            known = before_sampling(node)
            if node in plan.needed and not (known.discrete or np.all(known.bounds()[0] >= 0)):
                signed.add(node)
            continue
        moving = [parent for parent in node.parents if not isinstance(parent, Input)]
        for marked in (signed, by_row, linked):
            if not marked.isdisjoint(moving):
                marked.add(node)
        if not isinstance(node, Op) or node.primitive.moves:
            continue
        if any(isinstance(arg, Input) and arg.columns and arg.ndim for arg in node.args):
            by_row.add(node)
        if node not in signed and node not in by_row:
            continue
        if node.primitive.monotone:
            linked.add(node)
            if node.primitive.positive:
                signed.discard(node)
        elif not _stays_linear(node, moving, signed | by_row, linked & by_row):
            yield node


def _stays_linear(node: Op, moving: list[Node], varied: set[Node], curves: set[Node]) -> bool:
    if len(moving) > 1 and not curves.isdisjoint(moving):
        return False
    if node.primitive.linear:
        return True
    if node.primitive == prim.WHERE:
        return isinstance(node.args[0], Input)
    if node.primitive == prim.DIVIDE:
        return node.args[1] not in varied
    # An effect times its scale is a hierarchy, written non-centred.
    return node.primitive.bilinear and sum(arg in varied for arg in moving) < 2
