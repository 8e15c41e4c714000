"""Notebook functions whose traced code works entry by entry, and so can be a step of a series."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.graph.nodes import Node
from jbayes.language.function_nodes import for_numpy_too, invoke, trace_of
from jbayes.language.protocols import Reads
from jbayes.language.syntax import span_of, text_of
from jbayes.language.user_functions import read_arguments
from jbayes.library import xp
from jbayes.library.primitives import NotebookCall, Primitive
from jbayes.library.xp import Array

_ENTRYWISE = frozenset((
    "abs", "add", "and", "atan", "atan2", "convert_element_type", "cos", "div", "eq", "erf", "exp",
    "expm1", "ge", "gt", "integer_pow", "le", "lgamma", "log", "log1p", "logistic", "lt", "max",
    "min", "mul", "ne", "neg", "not", "or", "pow", "rsqrt", "select_n", "sign", "sin", "sqrt",
    "square", "sub", "tan", "tanh",
))  # fmt: skip
"""JAX's operations on single entries. Any that is left out only costs a refusal."""


def entrywise_call(read: Reads, function: Callable[..., Any], tree: ast.Call) -> Node | None:
    """The call as an elementwise operation, if its trace shows that it is one."""
    import jax

    args, keywords = read_arguments(read, tree)
    nodes = [arg for arg in args if isinstance(arg, Node)]

    def plain(*values: Array) -> Array:
        given = iter(map(jax.numpy.asarray, values))
        filled = [next(given) if isinstance(arg, Node) else arg for arg in args]
        return jax.numpy.asarray(invoke(function, filled, keywords), dtype=float)

    try:
        # On single numbers, it cannot be reading the length of its arguments.
        (single,) = trace_of(plain, [()] * len(nodes)).out_avals
        trace = trace_of(plain, [node.shape for node in nodes])
    except Exception:
        return None  # An ordinary call reports it.
    if single.shape or any(node.levels is not None for node in nodes) or not _is_entrywise(trace):
        return None
    either = for_numpy_too(plain)

    def run(*values: Array) -> Array:
        return xp.broadcast_to(either(*values), np.broadcast_shapes(*(v.shape for v in values)))

    values = tuple(... if isinstance(arg, Node) else arg for arg in args)
    call = NotebookCall(text_of(tree.func), function, values, tuple(keywords))
    return read.each(Primitive("entrywise", run, settings=call), nodes, span_of(tree))


def _is_entrywise(closed: Any) -> bool:
    def passes(eqn: Any) -> bool:
        name = eqn.primitive.name
        if name in ("jit", "custom_jvp_call"):
            return _is_entrywise(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"])
        return name in _ENTRYWISE or (name == "broadcast_in_dim" and not eqn.invars[0].aval.shape)

    return not any(map(np.ndim, closed.consts)) and all(map(passes, closed.jaxpr.eqns))
