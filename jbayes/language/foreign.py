"""A NumPyro class from the notebook, as a distribution."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from jbayes.errors import pointing_at
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.nodes import Dist, Node, head
from jbayes.graph.ops import constant
from jbayes.language.conversions import numeric
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.language.result_axes import Place, argument_axes, origins_of
from jbayes.language.syntax import span_of, text_of
from jbayes.language.user_functions import read_arguments
from jbayes.library.distributions.foreign import Recipe, cores_of, describe, family_of, with_reals


def read_foreign(
    read: Reads, function: Any, tree: ast.Call, axes: Axes, arrange: Callable[[Node], Node]
) -> Dist:
    """The distribution that `function` returns, for a variable on `axes`.

    `arrange` lays an argument out as the distribution around this one needs it.
    """
    span, (values, keywords) = span_of(tree), read_arguments(read, tree)
    given = dict(zip([*range(len(tree.args)), *keywords], values, strict=True))
    slots = tuple(key for key, value in given.items() if isinstance(value, Node))
    nodes = [per_level(arrange(numeric(given.pop(key))), read.groupings) for key in slots]
    shapes = tuple(node.shape for node in nodes)
    with pointing_at(span):
        recipe = with_reals(Recipe(function, tuple(given.items()), slots), shapes)
    about, cores = describe(recipe, shapes), cores_of(recipe, shapes)
    own, split = _result_axes(recipe, nodes), len(about.batch_shape)
    if opaque := cores is None:
        cores, batch = tuple(node.ndim for node in nodes), own[:split]
        loops = max(len(axes) - len(about.event_shape), split)
    else:
        each = [head(node.axes, core) for node, core in zip(nodes, cores or (), strict=True)]
        batch, loops = read.check_axes(each, nodes, span), 0
    family = family_of(text_of(tree.func), recipe, cores or (), loops)
    leaves = (constant(0, span), *nodes)
    return Dist(
        family=family,
        arguments={param.name: leaf for param, leaf in zip(family.params, leaves, strict=True)},
        cores={param.name: len(param.core) for param in family.params},
        axes=batch,
        event=own[split:],
        span=span,
        text=text_of(tree),
        discrete=about.discrete,
        opaque=opaque,
    )


def _result_axes(recipe: Recipe, nodes: Sequence[Node]) -> Axes:
    """The axes of the distribution's batch and then its event, taken from its arguments'."""

    def shape_with(resized: Sequence[Place], size: int) -> tuple[int, ...]:
        shapes = tuple(
            tuple(size if (i, j) in resized else n for j, n in enumerate(node.shape))
            for i, node in enumerate(nodes)
        )
        about = describe(recipe, shapes)
        return (*about.batch_shape, *about.event_shape)

    offered, sizes = argument_axes(nodes), shape_with((), 0)
    pairs = zip(sizes, origins_of(sizes, offered, shape_with), strict=True)
    return tuple(Axis(size) if at is None else offered[at] for size, at in pairs)
