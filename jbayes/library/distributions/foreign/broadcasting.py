"""Whether a call treats each event by itself, so that it can be made for any choice of rows.

NumPyro's own classes do, but a notebook's code may take a mean or a running sum across the rows. So
the density is traced with a symbol for the length of each loop axis, and no operation may act along
such an axis or read its length.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import export

from jbayes.backend.threads import own_settings
from jbayes.errors import ModelError
from jbayes.library.distributions.base import Shape
from jbayes.library.distributions.foreign.calls import Recipe
from jbayes.library.distributions.foreign.description import Description, describe

_MOST_TRIED = 16
"""Of the ways to part the arguments' axes that fit their shapes. The first is nearly always it."""
_NOT_FOLLOWED = (
    "conv_general",
    "dynamic",
    "fft",
    "pad",
    "pure_callback",
    "reduce_window",
    "scatter",
)
"""How the names begin of the operations that can move entries along an axis and keep its length."""


@functools.lru_cache(maxsize=64)
def cores_of(recipe: Recipe, shapes: tuple[Shape, ...]) -> tuple[int, ...] | None:
    """How many of each array's last axes belong to one event. None if the call mixes events."""
    whole = describe(recipe, shapes)
    for cores in itertools.islice(_splits(shapes, whole.batch_shape), _MOST_TRIED):
        own = tuple(shape[len(shape) - core :] for shape, core in zip(shapes, cores, strict=True))
        with contextlib.suppress(ModelError):
            one = describe(recipe, own)
            alike = not one.batch_shape and one.event_shape == whole.event_shape
            if alike and _keeps_events_apart(recipe, shapes, cores, whole):
                return cores
    return None


def _splits(shapes: Sequence[Shape], batch: Shape) -> Iterator[tuple[int, ...]]:
    """The numbers of core axes that leave loop axes which broadcast to `batch`, fewest first."""
    each = (range(max(len(shape) - len(batch), 0), len(shape) + 1) for shape in shapes)
    for cores in itertools.product(*each):
        loops = (shape[: len(shape) - core] for shape, core in zip(shapes, cores, strict=True))
        with contextlib.suppress(ValueError):
            if np.broadcast_shapes(*loops) == batch:
                yield cores


def _keeps_events_apart(
    recipe: Recipe, shapes: Sequence[Shape], cores: Sequence[int], whole: Description
) -> bool:
    if math.prod(whole.batch_shape) == 1:
        return True
    symbols = export.symbolic_shape(",".join(f"n{k}" for k in range(len(whole.batch_shape))))

    def spec(shape: Shape, core: int, kind: type = float) -> Any:
        loop = shape[: len(shape) - core]
        pairs = zip(loop, symbols[len(symbols) - len(loop) :], strict=True)
        return jax.ShapeDtypeStruct(
            (*(n if n == 1 else s for n, s in pairs), *shape[len(loop) :]), kind
        )

    event = whole.event_shape
    value = spec(whole.batch_shape + event, len(event), int if whole.discrete else float)
    try:
        with own_settings():
            trace = jax.make_jaxpr(lambda x, *arrays: recipe(arrays).log_prob(x))
            jaxpr = trace(value, *map(spec, shapes, cores)).jaxpr
    except Exception:  # It needs the length, or holds an array of that length.
        return False
    return not _mixes(jaxpr, symbols)


def _mixes(jaxpr: Any, symbols: Sequence[Any]) -> bool:
    def spanned(variable: Any, power: int = 1) -> set[Any]:
        size = math.prod(getattr(variable.aval, "shape", ()))
        return {s for s in symbols if export.is_symbolic_dim(size) and size % s**power == 0}

    for eqn in jaxpr.eqns:
        name, read = eqn.primitive.name, set().union(*map(spanned, eqn.invars))
        if name == "dim_as_value" or (read and name.startswith(_NOT_FOLLOWED)):
            return True
        if any(map(export.is_symbolic_dim, _lengths_acted_along(eqn))):
            return True
        if inner := [each for each in jax.tree.leaves(eqn.params) if hasattr(each, "eqns")]:
            if any(_mixes(each, symbols) for each in inner):
                return True
        elif any(read - spanned(out) or spanned(out, 2) for out in eqn.outvars):
            return True
    return False


def _lengths_acted_along(eqn: Any) -> list[Any]:
    """Of the axes along which an operation that keeps them reads, counts or reorders."""
    name, params = eqn.primitive.name, eqn.params
    if name == "scan":
        return [params["length"]]
    axes = [params[key] for key in ("axis", "dimension") if isinstance(params.get(key), int)]
    if name == "rev":
        axes = params["dimensions"]
    elif name == "gather":
        axes = params["dimension_numbers"].start_index_map
    array = eqn.outvars[0] if name in ("iota", "stack") else eqn.invars[0] if axes else None
    return [array.aval.shape[axis] for axis in axes] if array is not None else []
