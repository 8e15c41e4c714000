"""The finite mixtures of a model: the sites of their components, and those of their weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import depends_on
from jbayes.graph.nodes import Node, Take, ancestors, causes, randoms_in


@dataclass(frozen=True)
class Components:
    """One mixture, written with `Mixture` or with memberships that are summed out."""

    axes: Mapping[Site, int]
    """The sites that have entries for each component, and along which of their axes."""
    weights: Sequence[Site]

    @property
    def count(self) -> int:
        return next(site.random.shape[axis] for site, axis in self.axes.items())


def is_ordered(site: Site) -> bool:
    """Whether the site's entries are constrained to increase."""
    return site.dist.traits.increasing


def mixtures(plan: Plan) -> Iterator[Components]:
    """The mixtures whose components have parameters."""
    nodes = ancestors(term.node for term in plan.terms)
    for latent in plan.marginalised:
        picked = [
            (node.source, node.first + place)
            for node in nodes
            if isinstance(node, Take)
            for place, index in enumerate(node.indices)
            if depends_on(index, [latent.random])
        ]
        yield from _components(plan, picked, causes(latent.random))
    for dist in (part for random in plan.lines for part in random.dist.parts()):
        if dist.traits.mixture and not isinstance(dist.arguments["d"], list):
            arrays = [(leaf, leaf.ndim - 1 - core) for leaf, core in dist.arguments["d"].leaves()]
            weights = [node for node in dist.arguments.values() if isinstance(node, Node)]
            yield from _components(plan, arrays, weights)


def _components(
    plan: Plan, arrays: Iterable[tuple[Node, int]], weights: Iterable[Node]
) -> Iterator[Components]:
    """From arrays, each with the place of its axis of components."""
    axes = {
        site: site.random.axes.index(array.axes[place])
        for array, place in arrays
        if place >= 0 and array.shape[place] > 1
        for site in plan.sites
        if array.axes[place] in (site.random.axes if is_ordered(site) else site.random.events)
        if site.sampled is None and depends_on(array, [site.random])
    }
    if len({site.random.shape[axis] for site, axis in axes.items()}) == 1:
        behind = randoms_in(weights)
        yield Components(axes, [site for site in plan.sites if site.random in behind])
