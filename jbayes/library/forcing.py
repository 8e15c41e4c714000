"""When the inputs of a differential equation switch or turn, read from the trace of its rates.

A solver sees the rates at a few times in each step, and so can miss a pulse between them. But a
pulse is computed from the time, and on the way some comparison flips, some `floor` moves on, or
some value changes its sign or its direction. So these facts are compared at two times, and where
they differ, a search finds the time at which the solver must stop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jbayes.backend.releases import operation_of
from jbayes.library.xp import Array

_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "lt_to", "le_to", "bitcast_convert_type")
"""A float's bits are read for its sign, which is a comparison with 0."""
_ROUNDINGS = ("floor", "ceil", "round", "sign", "convert_element_type")
_LEVEL = 1e-9
"""A value that would grow by less than this share over the whole span may only be rounding."""
_NEWTON_STEPS = 8
"""Before bisection takes over. A threshold on the time itself takes two or three."""


class _Reads(IntEnum):
    """What a value of the trace depends on. One that reads the state is left to error control."""

    ARGUMENTS, TIME, STATE = range(3)


class Facts(NamedTuple):
    """Of the values that depend on the time alone."""

    value: Array
    """Less the threshold that it may pass next."""
    side: Array
    """A whole number that changes where the value passes a threshold."""
    jumps: Array
    """Whether the rates may jump there."""


FactsAt = Callable[[Array], Facts]


class _Look(NamedTuple):
    """The facts at one time."""

    time: Array
    side: Array
    rising: Array
    zero: Array
    """When each value would pass its threshold, if it kept its slope."""

    def differs(self, other: _Look) -> Array:
        return ((self.side != other.side) | (self.rising != other.rising)).any()


def facts(closed: Any, time: Array, state: Array, args: Sequence[Array]) -> Facts:
    """The facts of the rates whose jaxpr this is, in the order in which they are computed."""
    found = [_facts(time, 0.0)]
    reads = [_Reads.TIME, _Reads.STATE, *[_Reads.ARGUMENTS] * len(args)]
    _follow(closed, [time, state, *args], reads, found)
    return jax.tree.map(lambda *parts: jnp.concatenate([*map(jnp.ravel, parts)]), *found)


def switch_between(facts_at: FactsAt, ends: Array, span: float, width: Array) -> Array:
    """A time within `width` after the first switch between two times, or else the second."""

    def look(time: Array) -> _Look:
        own, slopes = jax.jvp(facts_at, (time,), (jnp.ones_like(time),))
        rising = slopes.value * span > _LEVEL * abs(own.value)
        return _Look(time, jnp.nan_to_num(own.side), rising, time - own.value / slopes.value)

    def apart(search: tuple[_Look, _Look, Array]) -> Array:
        low, high, _ = search
        return (high.time - low.time > width) & low.differs(high)

    def narrowed(search: tuple[_Look, _Look, Array]) -> tuple[_Look, _Look, Array]:
        low, high, count = search
        due = (low.side != high.side) & (low.zero > low.time - width)
        guess = jnp.where(due, low.zero, np.inf).min()
        trusted = (count < _NEWTON_STEPS) & (guess < high.time + width)
        time = jnp.where(trusted, guess, (low.time + high.time) / 2)
        tried = look(time.clip(low.time + width / 2, high.time - width / 2))
        pick = functools.partial(jnp.where, low.differs(tried))
        return *jax.tree.map(pick, (low, tried), (tried, high)), count + 1

    return lax.while_loop(apart, narrowed, (look(ends[0]), look(ends[1]), np.int32(0)))[1].time


def delay(facts_at: FactsAt, ends: Array) -> Array:
    """Zero, with the derivative of the time of any jump between two times that nearly meet."""
    own, slopes = jax.jvp(facts_at, (ends[0],), (jnp.ones(()),))
    value, slope = own.value, lax.stop_gradient(slopes.value)
    crossed = own.jumps & (abs(own.side - facts_at(ends[1]).side) > 0) & jnp.isfinite(value / slope)
    first = crossed.argmax()  # Whatever else changes with the first follows from it.
    return jnp.where(crossed[first], (lax.stop_gradient(value) - value)[first] / slope[first], 0)


def _facts(value: Array, side: Array, jumps: bool = False) -> Facts:
    return Facts(*jnp.broadcast_arrays(jnp.asarray(value, float), jnp.asarray(side, float), jumps))


def _is_continuous(value: Array) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jnp.inexact)


def _follow(
    closed: Any, values: Sequence[Array], reads: Sequence[_Reads], found: list[Facts]
) -> list[tuple[Array, _Reads]]:
    """Evaluates a jaxpr, and adds its facts to those `found`."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = {v: (c, _Reads.ARGUMENTS) for v, c in zip(jaxpr.constvars, constants, strict=True)}
    known.update(zip(jaxpr.invars, zip(values, reads, strict=True), strict=True))

    def look_up(atom: Any) -> tuple[Array, _Reads]:
        return (atom.val, _Reads.ARGUMENTS) if isinstance(atom, Literal) else known[atom]

    for eqn in jaxpr.eqns:
        values, reads = ([look_up(atom)[i] for atom in eqn.invars] for i in (0, 1))
        known.update(zip(eqn.outvars, _apply(eqn, values, reads, found), strict=True))
    return [*map(look_up, jaxpr.outvars)]


def _apply(
    eqn: Any, values: Sequence[Array], reads: Sequence[_Reads], found: list[Facts]
) -> list[tuple[Array, _Reads]]:
    name, params, most = eqn.primitive.name, eqn.params, max(reads, default=_Reads.ARGUMENTS)
    if name == "jit" and params["name"] == "searchsorted":
        name = "searchsorted"  # Its own trace differs with each release of JAX.
    if _Reads.TIME in reads:
        if name in _CALLS:
            return _follow(params.get("jaxpr") or params["call_jaxpr"], values, reads, found)
        if name == "scan":
            return [(each, most) for each in _follow_scan(eqn, values, reads, found)]
        for branch in params["branches"] if name == "cond" else ():
            _follow(branch, values[1:], reads[1:], found)
    bind = operation_of(eqn)
    try:
        results = bind(*(lax.stop_gradient(values) if most is _Reads.STATE else values))
    except (NotImplementedError, ValueError):  # It has no derivative, like a callback.
        results = bind(*lax.stop_gradient(values))
    results = results if eqn.primitive.multiple_results else [results]
    if most is _Reads.TIME and any(map(_is_continuous, values)):
        found += [each for result in results for each in _facts_of(name, values, result)]
    return [(result, most) for result in results]


def _follow_scan(
    eqn: Any, values: Sequence[Array], reads: Sequence[_Reads], found: list[Facts]
) -> list[Array]:
    """A loop, as over doses. What it does not scan or stack has the same rank in its body."""
    body = eqn.params["jaxpr"]
    carried, whole = (
        sum(outer.aval.ndim == inner.ndim for outer, inner in zip(atoms, avals, strict=True))
        for atoms, avals in ((eqn.outvars, body.out_avals), (eqn.invars, body.in_avals))
    )
    fixed = whole - carried
    reads = [*reads[:fixed], *[max(reads)] * carried, *reads[whole:]]

    def step(carry: list[Array], scanned: list[Array]) -> Any:
        own: list[Facts] = []
        results = [
            each for each, _ in _follow(body, [*values[:fixed], *carry, *scanned], reads, own)
        ]
        return results[:carried], (results[carried:], own)

    start, scanned, settings = [*values[fixed:whole]], [*values[whole:]], eqn.params
    last, (stacked, own) = lax.scan(step, start, scanned, settings["length"], settings["reverse"])
    found += own
    return last + stacked


def _facts_of(name: str, values: Sequence[Array], result: Array) -> list[Facts]:
    if any(map(jnp.iscomplexobj, (*values, result))):
        return [_facts(result.real, result.real > 0)]
    x, other = values[0], values[1] if len(values) > 1 else 0.0
    if name in _COMPARISONS:
        return [_facts(x - other, x > other, jumps=True)]
    if name in _ROUNDINGS and not (name == "convert_element_type" and _is_continuous(result)):
        return [_facts(x - jnp.ceil(x), result, jumps=True)]
    if name == "searchsorted":
        return [_facts(other - jnp.take(x, result, mode="clip"), result, jumps=True)]
    if not _is_continuous(result):
        return [_facts(0.0, result)]
    own = _facts(result, result > 0)
    if name == "rem":
        return [*_facts_of("floor", [x / other], jnp.trunc(x / other)), own]
    if name in ("sin", "cos", "tan"):
        # Signs and directions alone would be the same again after a whole period.
        return [_facts(x / np.pi - jnp.ceil(x / np.pi), jnp.ceil(x / np.pi)), own]
    return [own]
