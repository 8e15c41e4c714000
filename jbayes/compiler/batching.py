"""Like operations of a traced function as one operation on arrays.

XLA compiles each operation by itself, so a model of a hundred like lines would take a hundred times
as long as one. Two operations are alike if they apply one primitive to the results of like ones.
None of them can then depend on another, and `jax.vmap` can do them all at once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jbayes.backend.releases import operation_of
from jbayes.library.gather import gathered
from jbayes.library.xp import Array, traced

_LEAST = 4
"""Fewer operations compile as fast one by one."""
_MOST_ENTRIES = 2**14
"""A larger array takes longer to compute with than to compile, and many would leave the cache."""
_MOST_GATHERED = 2**9
"""Side by side, gathers take about twice as long."""


class _Batch:
    """The results of like operations, along the first axis of an array."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @functools.cached_property
    def rows(self) -> Sequence[Array]:
        """Parted at once, since the gradient of each row by itself is as large as the array."""
        return jnp.unstack(self.array)

    def at(self, rows: Sequence[_Row]) -> Array:
        return gathered(self.array, np.array([row.place for row in rows]), self.array.ndim - 1)


class _Row(NamedTuple):
    batch: _Batch
    place: int


class _Sum(NamedTuple):
    """Rows and other values that have yet to be added up."""

    items: tuple[Any, ...]


def batched(closed: Any, parameters: Callable[[Any], Hashable]) -> Callable[..., Array]:
    """A jaxpr's function. `parameters` gives an operation's settings, or None to leave it."""
    jaxpr = closed.jaxpr
    groups, same = _groups(jaxpr, parameters)

    def function(*inputs: Array) -> Array:
        given = [*closed.consts, *inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[same.get(atom, atom)]

        for eqns in groups:
            args = [[read(atom) for atom in eqn.invars] for eqn in eqns]
            most = _MOST_GATHERED if eqns[0].primitive.name == "gather" else _MOST_ENTRIES
            if len(eqns) >= _LEAST and all(v.aval.size <= most for v in eqns[0].outvars):
                batches = list(map(_Batch, _together(eqns, args)))
                results = [[_Row(batch, i) for batch in batches] for i in range(len(eqns))]
            else:
                results = list(map(_alone, eqns, args))
            for eqn, result in zip(eqns, results, strict=True):
                values.update(zip(eqn.outvars, result, strict=True))
        return _value(read(jaxpr.outvars[0]))

    return function


def _groups(jaxpr: Any, parameters: Callable[[Any], Hashable]) -> tuple[list[Any], dict[Any, Any]]:
    """Like equations, in an order to run them; and for a repeated one's results, the first's."""
    groups: dict[Hashable, tuple[int, list[Any]]] = {}
    kinds: dict[Any, Hashable] = {variable: variable for variable in jaxpr.invars}
    firsts: dict[Hashable, Any] = {}
    same: dict[Any, Any] = {}
    for eqn in jaxpr.eqns:
        atoms = [id(a) if isinstance(a, core.Literal) else same.get(a, a) for a in eqn.invars]
        settings = parameters(eqn)
        operation = id(eqn) if settings is None else (eqn.primitive, settings)
        # Equal literals are not taken for one, or a new constant would be a new program.
        fresh = any(isinstance(atom, core.Literal) for atom in eqn.invars)
        if not fresh and (first := firsts.setdefault((operation, *atoms), eqn)) is not eqn:
            same.update(zip(eqn.outvars, first.outvars, strict=True))
            continue
        if _is_run(eqn):
            key: Hashable = atoms[0], eqn.outvars[0].aval.shape
        else:
            avals = (atom.aval for atom in eqn.invars)
            key = operation, *map(kinds.get, atoms, avals)
        number, members = groups.setdefault(key, (len(groups), []))
        members.append(eqn)
        kinds.update((variable, (number, i)) for i, variable in enumerate(eqn.outvars))
    return [members for _, members in groups.values()], same


def _is_run(eqn: Any) -> bool:
    """Whether it picks a run of a vector's entries, as a parameter does from the position."""
    plain = eqn.primitive.name == "slice" and eqn.params["strides"] in (None, (1,))
    return plain and eqn.invars[0].aval.ndim == 1


def _apply(eqn: Any, *args: Array) -> list[Array]:
    results = operation_of(eqn)(*args)
    return results if eqn.primitive.multiple_results else [results]


def _alone(eqn: Any, args: list[Any]) -> list[Any]:
    """One operation. A sum or a stack of rows is taken from their arrays directly."""
    name, alike = eqn.primitive.name, len({atom.aval.shape for atom in eqn.invars}) == 1
    if alike and any(isinstance(arg, _Row | _Sum) for arg in args):
        if name == "add" and eqn.outvars[0].aval.dtype == np.float64:
            first, second = args[::-1] if isinstance(args[1], _Sum) else args
            last = _value(second) if isinstance(second, _Sum) else second
            return [_Sum((*(first.items if isinstance(first, _Sum) else [first]), last))]
        if name in ("stack", "concatenate"):
            axis = eqn.params["axis" if name == "stack" else "dimension"]
            return [jnp.moveaxis(_stacked(args), 0, axis).reshape(eqn.outvars[0].aval.shape)]
    return _apply(eqn, *map(_value, args))


def _together(eqns: list[Any], args: list[list[Any]]) -> list[Array]:
    if _is_run(eqns[0]):
        starts = np.array([eqn.params["start_indices"] for eqn in eqns])
        return [gathered(_value(args[0][0]), starts + np.arange(eqns[0].outvars[0].aval.size))]
    columns = list(zip(*args, strict=True))
    axes = [
        None if isinstance(atom, core.Var) and all(each is column[0] for each in column) else 0
        for atom, column in zip(eqns[0].invars, columns, strict=True)
    ]
    arrays = [
        _value(column[0]) if axis is None else _stacked(column, atom.aval.dtype)
        for atom, column, axis in zip(eqns[0].invars, columns, axes, strict=True)
    ]
    apply = functools.partial(_apply, eqns[0])
    return jax.vmap(lambda each: apply(*each), (axes,), axis_size=len(eqns))(arrays)


def _value(item: Any) -> Array:
    if isinstance(item, _Row):
        return item.batch.rows[item.place]
    if not isinstance(item, _Sum):
        return item
    parts: list[Array] = []
    for batch, places in _by_batch(item.items).items():
        own = [item.items[place] for place in places]
        if batch and len(own) >= _LEAST:
            # XLA adds along a first axis many times faster as a product.
            parts.append(jnp.tensordot(np.ones(len(own)), batch.at(own), 1))
        else:
            parts += map(_value, own)
    return sum(parts[1:], parts[0])


def _stacked(items: Sequence[Any], dtype: Any = None) -> Array:
    """The items along a new first axis, with one gather for each batch of which they are rows."""
    sources, parts = _by_batch(items), []
    for batch, places in sources.items():
        own = [items[place] if batch else _value(items[place]) for place in places]
        parts.append(
            batch.at(own) if batch else jnp.stack(own) if traced(own) else np.array(own, dtype)
        )
    whole = parts[0] if len(parts) == 1 else jnp.concatenate(parts)
    return gathered(whole, np.argsort([*itertools.chain(*sources.values())]), whole.ndim - 1)


def _by_batch(items: Sequence[Any]) -> dict[_Batch | None, list[int]]:
    """The places of the items that are rows of each batch, and under None of the rest."""
    places: dict[_Batch | None, list[int]] = {}
    for place, item in enumerate(items):
        places.setdefault(item.batch if isinstance(item, _Row) else None, []).append(place)
    return places
