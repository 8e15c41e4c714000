"""One NUTS transition, cut into steps that need one gradient call and no recursion.

This is multinomial NUTS with Stan's three U-turn checks (Betancourt 2017, arXiv 1701.02434).
Momenta and forces are whitened by the metric, so the kinetic energy is a plain sum of squares.
Leaves are numbered from the starting point, 0. Leaf `n` completes one subtree for each trailing
1 in its binary form, and `stack[k]` holds the subtree of 2**k leaves that awaits its sibling.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any
"""A traced array, or the NumPy scalar that it starts as."""

MOST_DEPTH = 10
DIVERGENCE = 1000.0
T = TypeVar("T")


class Point(NamedTuple):
    """A candidate for the next draw."""

    x: Array
    force: Array
    lp: Array
    energy: Array


class End(NamedTuple):
    """One end of the trajectory."""

    x: Array
    force: Array
    p: Array


class Subtree(NamedTuple):
    """What the U-turn checks need of a stretch of leaves: its end momenta and their sum."""

    first: Array
    last: Array
    total: Array


class Tree(NamedTuple):
    """A trajectory that grows at its `near` end, and the subtree being added there."""

    near: End
    far: End
    step: Array
    """Negative while the trajectory grows backwards in time."""
    chosen: Point
    offered: Point
    stack: Subtree
    energy: Array
    random: Array
    uniform: Array
    """Drawn a step ahead, or XLA would compile the generator into each choice that it decides."""
    weight: Any = np.float64(1)
    offered_weight: Any = np.float64(0)
    accepted: Any = np.float64(0)
    leaves: Any = np.int32(1)
    level: Any = np.int32(0)
    """The latest leaf completed a subtree of 2**level leaves."""
    turned: Any = np.False_
    diverged: Any = np.False_

    @property
    def whole(self) -> Array:
        """Whether the latest leaf completed the doubling."""
        return lax.shift_left(np.int32(1), self.level) == self.leaves

    @property
    def failed(self) -> Array:
        return self.turned | self.diverged


def plant(point: Point, p: Array, step: Array, random: Array, stack: Subtree) -> Tree:
    """The trajectory of one leaf."""
    energy = 0.5 * dot(p, p) - point.lp
    point, end = point._replace(energy=energy), End(point.x, point.force, p)
    stack = stack._replace(total=put(stack.total, np.int32(0), p))
    return Tree(end, end, step, point, point, stack, energy, **_draw(random))


def aim(tree: Tree) -> Tree:
    """Choose the end at which to double the trajectory."""
    flip = tree.uniform < 0.5
    near, far = pick(flip, tree.far, tree.near), pick(flip, tree.near, tree.far)
    first, last, total = tree.stack
    return tree._replace(
        near=near,
        far=far,
        step=lax.select(flip, -tree.step, tree.step),
        stack=Subtree(put(first, tree.level, far.p), put(last, tree.level, near.p), total),
        offered_weight=np.float64(0),
        **_draw(tree.random),
    )


def grow(
    tree: Tree,
    evaluate: Callable[[Array], tuple[Array, Array]],
    colour: Callable[[Array], Array],
    merge: Callable[[Subtree, Array, Array], tuple[Array, Subtree, Array]],
) -> Tree:
    """Add one leaf by a leapfrog step. A step of 0 only evaluates, and is always taken."""
    half = tree.near.p + 0.5 * tree.step * tree.near.force
    x = tree.near.x + tree.step * colour(half)
    lp, force = evaluate(x)
    p = half + 0.5 * tree.step * force
    energy = 0.5 * dot(p, p) - lp
    error = lax.select(tree.step == 0, 0.0, energy - tree.energy)
    sound = lax.is_finite(error) & (error < DIVERGENCE)
    # The bound matters only far from the posterior, where it keeps the sums finite.
    weight = lax.select(sound, lax.exp(lax.min(-error, 600.0)), 0.0)
    offered_weight = tree.offered_weight + weight
    level, subtree, turned = merge(tree.stack, tree.leaves, p)
    return tree._replace(
        near=End(x, force, p),
        offered=pick(
            tree.uniform * offered_weight < weight, Point(x, force, lp, energy), tree.offered
        ),
        offered_weight=offered_weight,
        stack=jax.tree.map(lambda rows, row: put(rows, level, row), tree.stack, subtree),
        leaves=tree.leaves + 1,
        level=level,
        accepted=tree.accepted + lax.min(weight, 1.0),
        turned=turned,
        diverged=~sound,
        **_draw(tree.random),
    )


def join(tree: Tree) -> Tree:
    """Move to the new subtree's candidate by its weight, if the subtree was completed."""
    take = tree.whole & ~tree.diverged & (tree.uniform * tree.weight < tree.offered_weight)
    return tree._replace(
        chosen=pick(take, tree.offered, tree.chosen),
        weight=tree.weight + tree.offered_weight,
        **_draw(tree.random),
    )


def merge_in_turn(stack: Subtree, leaf: Array, p: Array) -> tuple[Array, Subtree, Array]:
    """Merge a leaf with the subtrees that await it, until one turns: level, subtree, turned."""

    def waiting(state: tuple[Array, ...]) -> Array:
        return (lax.shift_right_logical(leaf, state[0]) & 1 == 1) & ~state[3]

    def merge(state: tuple[Array, ...]) -> tuple[Array, ...]:
        level, first, total, _ = state
        left = jax.tree.map(lambda rows: get(rows, level), stack)
        return level + 1, left.first, left.total + total, _turns(left, Subtree(first, p, total))

    level, first, total, turned = lax.while_loop(waiting, merge, (np.int32(0), p, p, np.False_))
    return level, Subtree(first, p, total), turned


def merge_at_once(stack: Subtree, leaf: Array, p: Array) -> tuple[Array, Subtree, Array]:
    """The same with no loop: more arithmetic in fewer steps, which suits an accelerator."""
    firsts = jnp.concatenate([p[None], stack.first[:-1]])
    levels = np.arange(MOST_DEPTH + 1, dtype=np.int32)
    below = (levels < levels[:, None])[..., None]
    totals = p + jnp.where(below, stack.total, 0).sum(1)
    turns = jax.vmap(_turns, (0, Subtree(0, None, 0)))(stack, Subtree(firsts, p, totals))  # type: ignore[arg-type]
    ones = lax.population_count(leaf & ~(leaf + 1))
    level = jnp.where(turns & (levels < ones), levels + 1, MOST_DEPTH + 1).min()
    turned, level = level <= ones, lax.min(level, ones)
    return level, Subtree(get(firsts, level), p, get(totals, level)), turned


def _turns(left: Subtree, right: Subtree) -> Array:
    """Whether the two together turn back, or either does with the other's nearest leaf."""
    spans = [
        (left.total + right.total, left.first, right.last),
        (left.total + right.first, left.first, right.first),
        (left.last + right.total, left.last, right.last),
    ]
    return reduce(lax.min, [dot(total, end) for total, *ends in spans for end in ends]) <= 0


def _draw(state: Array) -> dict[str, Any]:
    """SplitMix64 (Steele et al. 2014), which compiles and runs far faster than Threefry."""
    bits = state = lax.add(state, np.uint64(0x9E3779B97F4A7C15))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        shifted = lax.shift_right_logical(bits, np.uint64(shift))
        bits = lax.mul(lax.bitwise_xor(bits, shifted), np.uint64(factor))
    top = lax.shift_right_logical(bits, np.uint64(11))
    return {"random": state, "uniform": lax.convert_element_type(top, np.float64) * 2.0**-53}


def dot(a: Array, b: Array) -> Array:
    return lax.reduce_sum(lax.mul(a, b), [0])


def get(rows: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def put(rows: Array, index: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


def pick(condition: Array, yes: T, no: T) -> T:
    """`yes` if `condition` else `no`, for trees of arrays."""
    return jax.tree.map(lambda a, b: a if a is b else lax.select(condition, a, b), yes, no)
