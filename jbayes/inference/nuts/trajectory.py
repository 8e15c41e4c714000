"""One NUTS transition, cut into steps that need one gradient call and no recursion.

This is multinomial NUTS with Stan's three U-turn checks (Betancourt 2017, arXiv 1701.02434).
Momenta and gradients are whitened by the metric, so the kinetic energy is a plain sum of squares.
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

from jbayes.inference.nuts.integrators import Array, IntegratorState

MAX_TREE_DEPTH = 10
"""As in Stan: at most 1,023 leapfrog steps a draw."""
DIVERGENCE_THRESHOLD = 1000.0
"""The error in energy that marks a divergence, as in Stan."""
_MOST_LOG_WEIGHT = 600.0
"""It matters only far from the posterior, where it keeps the sums of weights finite."""
T = TypeVar("T")


class Proposal(NamedTuple):
    """A candidate for the next draw."""

    x: Array
    gradient: Array
    logdensity: Array
    energy: Array


class Subtree(NamedTuple):
    """What the U-turn checks need of a run of leaves: its end momenta and their sum."""

    first: Array
    last: Array
    total: Array


class Tree(NamedTuple):
    """A trajectory that grows at its `near` end, and the subtree being added there."""

    near: IntegratorState
    far: IntegratorState
    step: Array
    """Negative while the trajectory grows backwards in time."""
    proposal: Proposal
    subtree_proposal: Proposal
    stack: Subtree
    energy: Array
    rng_state: Array
    uniform: Array
    """Drawn a step ahead, or XLA would compile the generator into each choice that it decides."""
    weight: Any = np.float64(1)
    subtree_weight: Any = np.float64(0)
    acceptance_sum: Any = np.float64(0)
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


def init_tree(
    point: Proposal, momentum: Array, step: Array, rng_state: Array, stack: Subtree
) -> Tree:
    """The trajectory of one leaf."""
    energy = 0.5 * dot(momentum, momentum) - point.logdensity
    point, end = point._replace(energy=energy), IntegratorState(point.x, point.gradient, momentum)
    stack = stack._replace(total=put(stack.total, np.int32(0), momentum))
    return Tree(end, end, step, point, point, stack, energy, **_next_uniform(rng_state))


def choose_direction(tree: Tree) -> Tree:
    """Choose the end at which to double the trajectory."""
    flip = tree.uniform < 0.5
    near, far = pick(flip, tree.far, tree.near), pick(flip, tree.near, tree.far)
    first, last, total = tree.stack
    return tree._replace(
        near=near,
        far=far,
        step=lax.select(flip, -tree.step, tree.step),
        stack=Subtree(
            put(first, tree.level, far.momentum), put(last, tree.level, near.momentum), total
        ),
        subtree_weight=np.float64(0),
        **_next_uniform(tree.rng_state),
    )


def add_leaf(
    tree: Tree,
    integrate: Callable[[IntegratorState, Array], tuple[IntegratorState, Array]],
    merge: Callable[[Subtree, Array, Array], tuple[Array, Subtree, Array]],
) -> Tree:
    """Add one leaf by a step of the integrator. A step of 0 only evaluates, and is always taken."""
    (x, gradient, momentum), logdensity = integrate(tree.near, tree.step)
    energy = 0.5 * dot(momentum, momentum) - logdensity
    error = lax.select(tree.step == 0, 0.0, energy - tree.energy)
    sound = lax.is_finite(error) & (error < DIVERGENCE_THRESHOLD)
    weight = lax.select(sound, lax.exp(lax.min(-error, _MOST_LOG_WEIGHT)), 0.0)
    subtree_weight = tree.subtree_weight + weight
    level, subtree, turned = merge(tree.stack, tree.leaves, momentum)
    return tree._replace(
        near=IntegratorState(x, gradient, momentum),
        subtree_proposal=pick(
            tree.uniform * subtree_weight < weight,
            Proposal(x, gradient, logdensity, energy),
            tree.subtree_proposal,
        ),
        subtree_weight=subtree_weight,
        stack=jax.tree.map(lambda rows, row: put(rows, level, row), tree.stack, subtree),
        leaves=tree.leaves + 1,
        level=level,
        acceptance_sum=tree.acceptance_sum + lax.min(weight, 1.0),
        turned=turned,
        diverged=~sound,
        **_next_uniform(tree.rng_state),
    )


def accept_subtree(tree: Tree) -> Tree:
    """Biased progressive sampling: take a completed subtree's proposal by its weight."""
    take = tree.whole & ~tree.diverged & (tree.uniform * tree.weight < tree.subtree_weight)
    return tree._replace(
        proposal=pick(take, tree.subtree_proposal, tree.proposal),
        weight=tree.weight + tree.subtree_weight,
        **_next_uniform(tree.rng_state),
    )


def merge_in_turn(stack: Subtree, leaf: Array, momentum: Array) -> tuple[Array, Subtree, Array]:
    """Merge a leaf with the subtrees that await it, until one turns: level, subtree, turned."""

    def waiting(state: tuple[Array, ...]) -> Array:
        return (lax.shift_right_logical(leaf, state[0]) & 1 == 1) & ~state[3]

    def merge(state: tuple[Array, ...]) -> tuple[Array, ...]:
        level, first, total, _ = state
        left = jax.tree.map(lambda rows: get(rows, level), stack)
        return (
            level + 1,
            left.first,
            left.total + total,
            _is_turning(left, Subtree(first, momentum, total)),
        )

    level, first, total, turned = lax.while_loop(
        waiting, merge, (np.int32(0), momentum, momentum, np.False_)
    )
    return level, Subtree(first, momentum, total), turned


def merge_at_once(stack: Subtree, leaf: Array, momentum: Array) -> tuple[Array, Subtree, Array]:
    """The same with no loop: more arithmetic in fewer steps, which suits an accelerator."""
    firsts = jnp.concatenate([momentum[None], stack.first[:-1]])
    levels = np.arange(MAX_TREE_DEPTH + 1, dtype=np.int32)
    below = (levels < levels[:, None])[..., None]
    totals = momentum + jnp.where(below, stack.total, 0).sum(1)
    turns = jax.vmap(_is_turning, (0, Subtree(0, None, 0)))(
        stack, Subtree(firsts, momentum, totals)
    )  # type: ignore[arg-type]
    ones = lax.population_count(leaf & ~(leaf + 1))
    level = jnp.where(turns & (levels < ones), levels + 1, MAX_TREE_DEPTH + 1).min()
    turned, level = level <= ones, lax.min(level, ones)
    return level, Subtree(get(firsts, level), momentum, get(totals, level)), turned


def _is_turning(left: Subtree, right: Subtree) -> Array:
    """Whether the two together turn back, or either does with the other's nearest leaf."""
    spans = [
        (left.total + right.total, left.first, right.last),
        (left.total + right.first, left.first, right.first),
        (left.last + right.total, left.last, right.last),
    ]
    return reduce(lax.min, [dot(total, end) for total, *ends in spans for end in ends]) <= 0


def _next_uniform(state: Array) -> dict[str, Any]:
    """SplitMix64 (Steele et al. 2014), which compiles and runs far faster than Threefry."""
    bits = state = lax.add(state, np.uint64(0x9E3779B97F4A7C15))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        shifted = lax.shift_right_logical(bits, np.uint64(shift))
        bits = lax.mul(lax.bitwise_xor(bits, shifted), np.uint64(factor))
    top = lax.shift_right_logical(bits, np.uint64(11))
    return {"rng_state": state, "uniform": lax.convert_element_type(top, np.float64) * 2.0**-53}


def dot(a: Array, b: Array) -> Array:
    return lax.reduce_sum(lax.mul(a, b), [0])


def get(rows: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def put(rows: Array, index: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


def pick(condition: Array, yes: T, no: T) -> T:
    """`yes` if `condition` else `no`, for trees of arrays."""
    return jax.tree.map(lambda a, b: a if a is b else lax.select(condition, a, b), yes, no)
