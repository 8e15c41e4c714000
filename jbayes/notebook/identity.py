"""Tells whether a `%%model` cell that is run again asks for the run that it already has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jbayes.compiler.tracing import computation
from jbayes.data.frozen import digest, is_opaque
from jbayes.graph import Graph
from jbayes.graph.evaluate import instantiate
from jbayes.graph.nodes import Input, Node, Random, is_op
from jbayes.library import primitives as prim
from jbayes.options import Options


def identity(graph: Graph, options: Options) -> tuple[Any, ...]:
    """A key that is equal for two cells if they can share one run."""
    where = options.device, options.executor, options.cache
    functions = [value for value in graph.notebook.values() if callable(value)]
    if any(map(is_opaque, functions)):
        return (object(),)  # Nothing shows that they are unchanged, so it equals no other.
    results = digest(list(_results(graph))) if functions else None
    return graph.fingerprint, results, digest(options.decisive()), *where


def _results(graph: Graph) -> Iterator[Any]:
    """What the notebook's functions gave. It also shows a change in a file that one reads."""
    for node in graph.nodes:
        if isinstance(node, Input):
            yield node.value, node.levels
        elif is_op(node, prim.NOTEBOOK):
            yield computation(node.primitive.run, *(argument.shape for argument in node.args))
        elif is_op(node, prim.ODE):
            yield node.primitive.run.key  # type: ignore[attr-defined]
        elif isinstance(node, Random) and node.dist.foreign:
            dist = instantiate(node.dist, len(node.events), _value_or_ones)
            yield computation(dist.logpdf, node.shape)


def _value_or_ones(node: Node) -> np.ndarray:
    return node.value if isinstance(node, Input) else np.ones(node.shape)
