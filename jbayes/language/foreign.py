"""A NumPyro class from the notebook, as a line's distribution."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes.errors import pointing_at
from jbayes.graph.axes import Axes, Axis
from jbayes.graph.nodes import Dist, Node
from jbayes.graph.ops import constant
from jbayes.language.conversions import numeric
from jbayes.language.function_nodes import invoke
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.language.result_axes import Place, argument_axes, origins_of
from jbayes.language.syntax import span_of, text_of
from jbayes.language.user_functions import read_arguments
from jbayes.library.distributions.foreign import Description, Foreign


def read_foreign(read: Reads, function: Any, tree: ast.Call, axes: Axes) -> Dist:
    """The distribution that `function` returns, for a variable on `axes`."""
    values, keywords = read_arguments(read, tree)
    values = [per_level(numeric(v), read.groupings) if isinstance(v, Node) else v for v in values]
    offered = argument_axes(values)

    def describe(resized: Sequence[Place] = (), size: int = 0) -> Description:
        blanks = list(values)
        for i, value in enumerate(values):
            if isinstance(value, Node):
                sizes = [size if (i, j) in resized else n for j, n in enumerate(value.shape)]
                blanks[i] = np.broadcast_to(1.0, sizes)
        with pointing_at(span_of(tree)):
            return invoke(lambda *a, **k: Foreign.describe(function, a, k), blanks, keywords)

    about = describe()
    sizes = _shape(about)
    origins = origins_of(sizes, offered, lambda places, size: _shape(describe(places, size)))
    pairs = zip(sizes, origins, strict=True)
    shape = tuple(Axis(size) if at is None else offered[at] for size, at in pairs)
    rank = max(len(axes), len(shape))

    def family(size: int | None, lead: np.ndarray, **given: Any) -> Foreign:
        def make(*args: Any, **kwargs: Any) -> Foreign:
            about = {"family": function, "batched": bool(lead.ndim), "rank": rank}
            return Foreign(size, args=args, kwargs=kwargs, **about)

        return invoke(make, list(given.values()), keywords)

    family.__name__ = text_of(tree.func)
    # The blank argument shows whether values have a leading axis.
    arguments = {"lead": constant(0, span_of(tree))} | {f"_{i}": v for i, v in enumerate(values)}
    return Dist(
        family=family,
        arguments=arguments,
        cores={name: v.ndim if isinstance(v, Node) else 0 for name, v in arguments.items()},
        axes=shape[: len(about.batch_shape)],
        event=shape[len(about.batch_shape) :],
        span=span_of(tree),
        text=text_of(tree),
        discrete=about.discrete,
        opaque=True,
    )


def _shape(about: Description) -> tuple[int, ...]:
    return (*about.batch_shape, *about.event_shape)
