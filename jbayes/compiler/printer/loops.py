"""A cycle of `=` lines as a `scan`."""

from __future__ import annotations

import numpy as np

from jbayes.compiler.elimination import varying
from jbayes.compiler.printer.protocols import Prints
from jbayes.compiler.printer.source import ATOM, Code
from jbayes.graph.loops import Cycle
from jbayes.graph.nodes import Input, Loop, Node, Op, Take, is_op
from jbayes.library import primitives as prim


def unpacked(show: Prints, node: Take) -> Code | None:
    """The line of a cycle that the node is, if it is one."""
    if not isinstance(node.source, Loop):
        return None
    cycle: Cycle = node.source.primitive.settings
    for state, places in cycle.places.items():
        pairs = zip(node.indices, places, strict=True)
        if all(
            isinstance(i, Input) and np.array_equal(i.value.ravel(), p.ravel()) for i, p in pairs
        ):
            return _solved(show, node.source)[state]
    return None


def packed(show: Prints, loop: Loop) -> Code:
    """All the lines of a cycle, with a row for each step."""
    text = f"jnp.zeros({loop.shape})"
    for state, code in _solved(show, loop).items():
        places = loop.primitive.settings.places[state]
        at = (
            show.source.array(*each, "int").text
            for each in zip(("step", "column"), places, strict=True)
        )
        text += f".at[{', '.join(at)}].set({code})"
    return Code(text)


def _solved(show: Prints, loop: Loop) -> dict[Node, Code]:
    cycle: Cycle = loop.primitive.settings
    # Each is remembered as a node that is forgotten whenever the loop's arguments change.
    memos = {state: _memo(show, loop, state) for state in cycle.bodies}
    if not all(memo in show.codes for memo in memos.values()):
        show.codes |= dict(zip(memos.values(), _scan(show, cycle), strict=True))
    return {state: show.codes[memo] for state, memo in memos.items()}


def _memo(show: Prints, loop: Loop, state: Node) -> Node:
    found = (n for n in show.codes if isinstance(n, Op) and n.args == (loop, state))
    new = Op(primitive=prim.LOOP, args=(loop, state), cores=(0, 0), axes=(), span=loop.span)
    return next(found, new)


def _scan(show: Prints, cycle: Cycle) -> list[Code]:
    source, bodies = show.source, cycle.bodies
    names = [source.name("series") for _ in bodies]
    step, t, carry = source.name("step"), source.name("t"), source.name("so_far")
    moving = varying(bodies.values(), bodies)
    size = len(cycle.series.order)
    by_row = all(_goes_by_row(node, moving, size) for node in moving)
    with show.function(step, [carry, t], list(bodies.values()), bodies):
        source.add(f"[{', '.join(names)}] = {carry}")
        show.codes |= {state: Code(name) for state, name in zip(bodies, names, strict=True)}
        if by_row:
            pairs = zip(names, bodies.values(), strict=True)
            new = [f"{name}.at[{t}].set({_at(show, body, t, moving)})" for name, body in pairs]
        else:
            # Each pass over the whole arrays settles one more step.
            shapes = (source.shape(state.axes) for state in bodies)
            values = (show(body).as_kind("float") for body in bodies.values())
            new = [f"jnp.broadcast_to({v}, {s})" for v, s in zip(values, shapes, strict=True)]
        source.add(f"return [{', '.join(new)}], None")
    start = ", ".join(f"jnp.ones({source.shape(state.axes)})" for state in bodies)
    if by_row:
        order = source.array("in_order", cycle.series.order, "int").text
    else:
        order = f"jnp.arange({cycle.series.step.max() + 1})"
    source.add(f"[{', '.join(names)}], _ = lax.scan({step}, [{start}], {order})")
    return [Code(name) for name in names]


def _goes_by_row(node: Node, moving: set[Node], size: int) -> bool:
    """Whether a row of the node can be had from single rows of its parents."""
    if node.shape[:1] != (size,) or [*node.shape].count(size) > 1:
        return False
    if is_op(node, prim.LOOP):
        return not isinstance(node, Loop)
    if isinstance(node, Take):
        fixed = all(isinstance(index, Input) for index in node.indices)
        return fixed and (node.first > 0 or [index.ndim for index in node.indices] == [1])
    assert isinstance(node, Op)
    special = is_op(node, prim.DENSITY, prim.ODE, prim.REPEAT) or node.primitive.opaque
    loops = node.ndim - node.core
    own = [
        arg.ndim - core for arg, core in zip(node.args, node.cores, strict=True) if arg in moving
    ]
    return not special and loops > 0 and set(own) == {loops}


def _at(show: Prints, node: Node, row: str, moving: set[Node]) -> Code:
    """One row of a node."""
    if node not in moving or is_op(node, prim.LOOP):
        code = show(node)
        text = code.text if node in moving else f"jnp.asarray({code})"
        return Code(f"{text}[{row if node.shape[0] > 1 else 0}]", ATOM, code.kind)
    if isinstance(node, Take) and node.first:
        inner = _at(show, node.source, row, moving)
        picks = [":"] * (node.first - 1) + [show.index(index).text for index in node.indices]
        return Code(f"{inner.within(ATOM)}[{', '.join(picks)}]", ATOM, inner.kind)
    if isinstance(node, Take):
        return _at(show, node.source, f"jnp.asarray({show.index(node.indices[0])})[{row}]", moving)
    assert isinstance(node, Op)
    pairs = zip(node.args, node.cores, strict=True)
    has_rows = {arg: arg.ndim - core == node.ndim - node.core for arg, core in pairs}
    args = [_at(show, arg, row, moving) if has_rows[arg] else show(arg) for arg in node.args]
    return show.applied(node, args, [arg.ndim - has_rows[arg] for arg in node.args])
