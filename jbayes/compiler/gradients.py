"""Keeping gradients finite where the density is smooth but a step in computing it is not.

Reverse mode multiplies derivatives along each path. A zero in the data under a root, as in
`sqrt(b * dose)` with a control group, makes one factor infinite and the next zero, and their
product NaN. So does a branch that is not taken. Such an entry does not move with the parameters,
and its true share of the gradient is 0.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbayes.graph.nodes import Input, Node, Op, Take, ancestors, is_op
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.xp import Array

_PRIMITIVES = {
    "mul",
    "div",
    "pow",
    "integer_pow",
    "sqrt",
    "rsqrt",
    "cbrt",
    "log",
    "exp",
    "logistic",
}
"""JAX's elementwise operations that meet a zero or an infinity in such models."""


def guarded_operations(nodes: Sequence[Node]) -> dict[Node, bool]:
    """The operations that need `gated`, and whether each is in a branch. Parents come first."""
    masking = [node for node in nodes if isinstance(node, Op) and node.primitive.masks]
    exposed = set(ancestors(parent for node in masking for parent in node.parents))
    zeros: set[Node] = set()
    singular: set[Node] = set()
    for node in nodes:
        if isinstance(node, Input):
            zeros.update([node] if not node.value.all() else [])
            singular.update([node] if np.isinf(node.value).any() else [])
        elif not singular.isdisjoint(node.parents) or _is_singular(node, zeros):
            singular.add(node)
        if not zeros.isdisjoint([node.source] if isinstance(node, Take) else node.parents):
            zeros.add(node)
    return {
        node: node in exposed
        for node in nodes
        if isinstance(node, Op) and not _passes_gradients(node.primitive)
        # A sum over entries would lose the sound ones' gradients too, and nobody would know.
        if node in exposed
        or (node in singular and (node.primitive == prim.NOTEBOOK or not any(node.cores)))
    }


def _passes_gradients(primitive: prim.Primitive) -> bool:
    """Whether it hands a gradient on as it is, and so can make no NaN."""
    return primitive.moves or bool(primitive.signs) or primitive == prim.WHERE


def _is_singular(node: Node, zeros: set[Node]) -> bool:
    """Whether the operation's value or derivative can be infinite at an entry fixed at 0."""
    if not isinstance(node, Op):
        return False
    if node.primitive == prim.NOTEBOOK:
        return not zeros.isdisjoint(node.args)
    if (place := node.primitive.singular) is None:
        return False
    # A matrix of distances between parameters has zeros on its diagonal.
    return node.args[place] in zeros or (is_op(node, prim.SQRT, prim.POWER) and node.ndim > 1)


def gated(node: Op, args: Sequence[Array], in_branch: bool) -> Array:
    """The operation's value. Entries whose gradient is not finite pass none back."""
    if node.primitive == prim.NOTEBOOK:
        import jax

        traced = [place for place, arg in enumerate(args) if xp.traced(arg)]

        def run(*values: Array) -> Array:
            given = dict(zip(traced, values, strict=True))
            return node.primitive.run(*(given.get(place, arg) for place, arg in enumerate(args)))

        values = [_gate()(args[place]) if in_branch else args[place] for place in traced]
        return _gated_jaxpr(jax.make_jaxpr(run)(*values), values)[0]
    return _gated_call(node.primitive.run, args, elementwise=not any(node.cores))


def _gated_call(run: Callable[..., Array], args: Sequence[Array], elementwise: bool) -> Array:
    if elementwise:
        # Before the entries' gradients are summed, so that one does not take the rest with it.
        shape = np.broadcast_shapes(*map(np.shape, args))
        args = [xp.broadcast_to(arg, shape) if xp.traced(arg) else arg for arg in args]
    return run(*(_gate()(arg) if xp.traced(arg) else arg for arg in args))


def _gated_jaxpr(closed: Any, inputs: Sequence[Array]) -> list[Array]:
    """Evaluates a traced function, with a gate before each of `_PRIMITIVES`."""
    from jax.extend import core

    from jbayes.backend.releases import operation_of

    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atoms: Any) -> list[Array]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        primitive, args = eqn.primitive, read(eqn.invars)
        run = operation_of(eqn)
        if primitive is core.primitives.jit_p:
            results = _gated_jaxpr(eqn.params["jaxpr"], args)
        elif primitive.name in _PRIMITIVES and all(v.aval.dtype.kind == "f" for v in eqn.invars):
            results = [_gated_call(run, args, elementwise=True)]
        else:
            results = run(*args) if primitive.multiple_results else [run(*args)]
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


@functools.cache
def _gate() -> Any:
    """The identity, whose gradient turns NaN and infinity into 0."""
    import jax

    gate = jax.custom_vjp(lambda x: x)
    gate.defvjp(lambda x: (x, None), lambda _, g: (xp.where(xp.isfinite(g), g, 0.0),))
    return gate
