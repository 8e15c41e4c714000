"""A function as a `Program`: traced once, with its data and literals taken out as arguments."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jbayes.target import Program


def trace(function: Callable[..., Any], *shapes: Any, salt: str = "") -> Program:
    """Trace a function of float64 arrays of these shapes, or of `ShapeDtypeStruct`s.

    The trace does not show custom derivative rules, so `salt` stands for them in the key.
    """
    specs = [jax.ShapeDtypeStruct(s, np.float64) if isinstance(s, tuple) else s for s in shapes]
    with jax.enable_x64():
        closed = jax.make_jaxpr(function)(*specs)
    jaxpr, constants = _lifted(closed)
    words = list(_words(jaxpr))
    words += [salt] if any(word.startswith("custom_") for word in words) else []

    def run(constants: list[Any], *inputs: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, [], *constants, *inputs)[0]

    return Program(hashlib.sha256("\n".join(words).encode()).hexdigest(), run, constants)


def _lifted(closed: Any) -> tuple[Any, list[np.ndarray]]:
    """The jaxpr with its constants and real literals as its first arguments, and their values."""
    jaxpr = closed.jaxpr
    variables, values = list(jaxpr.constvars), [np.asarray(value) for value in closed.consts]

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
        yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    else:
        text = str(value)
        yield type(value).__name__ if " at 0x" in text or "\n" in text else text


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
        # Nothing identifies a Python callback from one process, or one cell, to the next.
        yield uuid.uuid4().hex if "callback" in eqn.primitive.name else eqn.primitive.name
        yield from used(eqn.invars)
        yield from _words(sorted(eqn.params.items()))
        yield declared(eqn.outvars)
    yield from used(jaxpr.outvars)
