"""A function as a `Program`: traced once, with its data and literals taken out as arguments."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jbayes.backend.threads import own_settings
from jbayes.compiler.batching import batched
from jbayes.target import Program

_CALLBACK = "a call back into Python"


def trace(
    function: Callable[..., Any], *shapes: Any, salt: str = "", batch: bool = False
) -> Program:
    """Trace a function of float64 arrays of these shapes, or of `ShapeDtypeStruct`s.

    The trace does not show custom derivative rules, so `salt` stands for them in the key. With
    `batch`, like operations become one.
    """
    closed = _jaxpr(function, shapes)
    if batch:
        closed = _jaxpr(batched(closed, _parameters), shapes)
    jaxpr, constants = _lifted(closed)
    keys = {at: jax.random.key_impl(c) for at, c in enumerate(closed.consts) if _is_key(c)}
    words = list(_words(jaxpr))
    if any(word.startswith("custom_") for word in words):
        words.append(salt)
    if _CALLBACK in words:
        # Nothing identifies a Python callback from one process, or one cell, to the next.
        words.append(uuid.uuid4().hex)

    def run(constants: list[Any], *inputs: Any) -> Any:
        given = [
            jax.random.wrap_key_data(c, impl=keys[at]) if at in keys else c
            for at, c in enumerate(constants)
        ]
        return jax.core.eval_jaxpr(jaxpr, [], *given, *inputs)[0]

    return Program(hashlib.sha256("\n".join(words).encode()).hexdigest(), run, constants)


def computation(function: Callable[..., Any], *shapes: Any) -> list[str]:
    """What a function computes, with its constants, as text to compare. Callbacks are all alike."""
    return list(_words(_jaxpr(function, shapes)))


def has_open_loop(function: Callable[..., Any], *shapes: Any) -> bool:
    """Whether a function has a `while` loop or calls back into Python, and so may take any time."""
    return not {"while", _CALLBACK}.isdisjoint(computation(function, *shapes))


def _jaxpr(function: Callable[..., Any], shapes: tuple[Any, ...]) -> Any:
    specs = [jax.ShapeDtypeStruct(s, np.float64) if isinstance(s, tuple) else s for s in shapes]
    with own_settings():
        return jax.make_jaxpr(function)(*specs)


def _parameters(eqn: Any) -> tuple[str, ...] | None:
    """An operation's settings, unless it must run alone: side by side, loops wait for the last."""
    words = tuple(_words(sorted(eqn.params.items())))
    alone = eqn.effects or "callback" in eqn.primitive.name
    return None if alone or {"while", _CALLBACK} & {eqn.primitive.name, *words} else words


def _lifted(closed: Any) -> tuple[Any, list[np.ndarray]]:
    """The jaxpr with its constants and real literals as its first arguments, and their values."""
    jaxpr = closed.jaxpr
    variables, values = list(jaxpr.constvars), [_on_host(value) for value in closed.consts]

    def lift(atom: Any) -> Any:
        kind = atom.aval
        if not isinstance(atom, core.Literal) or not (kind.dtype.kind == "f" or kind.shape):
            return atom
        variables.append(core.Var(kind))
        values.append(np.asarray(atom.val, dtype=kind.dtype))
        return variables[-1]

    eqns = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in jaxpr.eqns]
    outvars = [lift(atom) for atom in jaxpr.outvars]
    debug = jaxpr.debug_info.with_unknown_names()
    return core.Jaxpr([], [*variables, *jaxpr.invars], outvars, eqns, jaxpr.effects, debug), values


def _words(value: Any) -> Iterator[str]:
    """All that decides what a jaxpr computes. Its printed form leaves out inner constants."""
    if hasattr(value, "eqns"):
        yield from _words(list(getattr(value, "consts", ())))
        yield from _equations(getattr(value, "jaxpr", value))
    elif isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        for item in (*value, ";"):
            yield from _words(item)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        yield hashlib.sha256(_on_host(value).tobytes()).hexdigest()
    else:
        text = str(value)
        yield type(value).__name__ if " at 0x" in text or "\n" in text else text


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _on_host(value: Any) -> np.ndarray:
    """A constant as a NumPy array. A random key becomes its bits."""
    return np.asarray(jax.random.key_data(value) if _is_key(value) else value)


def _equations(jaxpr: Any) -> Iterator[str]:
    numbers: dict[Any, str] = {}

    def declared(variables: Any) -> str:
        numbers.update((variable, str(i)) for i, variable in enumerate(variables, len(numbers)))
        return str(
            [(v.aval.shape, v.aval.dtype.name) for v in variables if hasattr(v.aval, "dtype")]
        )

    def used(atoms: Any) -> Iterator[str]:
        for atom in atoms:
            yield from (
                _words(np.asarray(atom.val)) if isinstance(atom, core.Literal) else [numbers[atom]]
            )

    yield declared([*jaxpr.constvars, *jaxpr.invars])
    for eqn in jaxpr.eqns:
        yield _CALLBACK if "callback" in eqn.primitive.name else eqn.primitive.name
        yield from used(eqn.invars)
        yield from _words(sorted(eqn.params.items()))
        yield declared(eqn.outvars)
    yield from used(jaxpr.outvars)
