"""Finding a Dirichlet process in a graph, however it was written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jbayes.graph.components import by_component, holding, indexed_by
from jbayes.graph.nodes import Dist, Node, Random, Take, is_op, randoms_in
from jbayes.graph.ops import gufunc
from jbayes.graph.rows import Along
from jbayes.library import primitives as prim


@dataclass(frozen=True)
class Process:
    """A stick-breaking measure. `cluster` is None where a `Mixture` sums the memberships out."""

    name: str
    weights: Node
    atoms: Node | None
    component_axis: int
    """The axis of `atoms` that runs over the components, counted from the right."""
    cluster: Random | None
    components: frozenset[Random]
    """The random variables whose values depend on how the components are labelled."""
    label_dependent: frozenset[Node]
    """Those, and the nodes that have an entry for each component or hold components' numbers."""


def _log_weights(dist: Dist) -> Node | None:
    node = dist.arguments.get("logit_p") or dist.arguments.get("logit_w")
    while isinstance(node, Take):
        node = node.source
    return node if is_op(node, prim.LOG_STICKS) else None


def find_processes(randoms: Sequence[Random], nodes: Sequence[Node]) -> Iterator[Process]:
    """The stick-breaking measures behind latent memberships and mixtures."""
    for random in randoms:
        for part in random.dist.parts():
            logs, mixture = _log_weights(part), part.traits.mixture
            if logs is not None and (mixture or random.data is None):
                yield _process(random, logs, part if mixture else None, nodes)


def _process(random: Random, logs: Node, mixture: Dist | None, nodes: Sequence[Node]) -> Process:
    if mixture is None:
        numbers = holding(random, nodes)
        atoms = list(indexed_by(numbers, nodes))
    else:
        numbers, atoms = set(), list(_component_arguments(mixture))
    found = {node for node, _ in by_component([(logs, -1), *atoms], nodes)}
    components = {node for node in found | numbers if isinstance(node, Random)}
    # With the atoms, the numbers can give what does not depend on them, as a one-hot product does.
    found.update(node for node in numbers if components & {*randoms_in([node])} == {random})
    return Process(
        name=random.name.removesuffix("_cluster"),
        weights=gufunc(prim.EXP, [logs], logs.span),
        atoms=atoms[0][0] if atoms else None,
        component_axis=atoms[0][1] if atoms else -1,
        cluster=random if mixture is None else None,
        components=frozenset(components),
        label_dependent=frozenset(found),
    )


def _component_arguments(mixture: Dist) -> Iterator[Along]:
    """The arguments of a mixture's components that differ between them, each with that axis."""
    for name, parts in mixture.arguments.items():
        if isinstance(parts, Dist):
            for leaf, core in parts.leaves():
                axis = -core - mixture.cores[name]
                if leaf.ndim >= -axis and leaf.shape[axis] > 1:
                    yield leaf, axis
